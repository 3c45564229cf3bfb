"""Encrypts what the database must not hold in the clear."""

import os
from pathlib import Path
from typing import TypeVar

from cryptography.fernet import Fernet, InvalidToken
from pydantic import BaseModel

from skyplan_schemas.errors import SkyplanError

from .config import Config
from .database import Database
from .tables import Setting

M = TypeVar("M", bound=BaseModel)
KEY_FILE = "secret.key"
_PROOF = "key-proof"


class Vault:
    def __init__(self, key: str) -> None:
        try:
            self._fernet = Fernet(key)
        except ValueError:
            hint = "Make one with: openssl rand -base64 32"
            raise SkyplanError("the server's key is not 32 bytes in base64", hint) from None

    def seal(self, data: bytes) -> bytes:
        return self._fernet.encrypt(data)

    def unseal(self, sealed: bytes) -> bytes:
        return self._fernet.decrypt(sealed)

    def seal_model(self, model: BaseModel) -> bytes:
        return self.seal(model.model_dump_json().encode())

    def unseal_model(self, kind: type[M], sealed: bytes) -> M:
        return kind.model_validate_json(self.unseal(sealed))


def _write_new_key(path: Path) -> None:
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(Fernet.generate_key())
        file.flush()
        os.fsync(file.fileno())


def open_vault(config: Config, database: Database) -> Vault:
    """Refuses any key but the database's own, since two keys in one database would lose secrets."""
    path = config.data / KEY_FILE
    hint = f"Put the first server's {KEY_FILE} in {config.data}, or its text in SKYPLAN_SERVER_KEY."
    with database.write() as session:
        proof = session.get(Setting, _PROOF)
        if config.key is None and not path.exists():
            if proof:
                raise SkyplanError("the database holds encrypted secrets, and this server has no key", hint)
            _write_new_key(path)
        vault = Vault(config.key or path.read_text().strip())
        if proof is None:
            session.add(Setting(name=_PROOF, value=vault.seal(b"")))
            return vault
    try:
        vault.unseal(proof.value)
    except InvalidToken:
        raise SkyplanError("the database was encrypted with another key", hint) from None
    return vault
