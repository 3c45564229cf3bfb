"""The private key that skyplan logs in with. It is never in the state."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

from platformdirs import user_config_path

from skyplan.transport.callers import owns_process
from skyplan_schemas.caller import Caller
from skyplan_schemas.cluster import SshAccess
from skyplan_schemas.errors import SkyplanError


def explicit_key(ssh: SshAccess, folder: Path, caller: Caller) -> Path | None:
    # On a team server this is always set, to the workspace's key.
    caller = caller.credentials
    if given := caller.environ.get("SKYPLAN_SSH_KEY"):
        if "PRIVATE KEY" in given:
            raise SkyplanError(
                "SKYPLAN_SSH_KEY holds a key", "Write the key to a file, and set it to that file's path."
            )
        return caller.path(given).absolute()
    return folder / caller.path(ssh.identity_file) if ssh.identity_file else None


def default_key(caller: Caller) -> Path:
    if owns_process(caller):
        return user_config_path("skyplan") / "id_ed25519"
    return caller.path(caller.environ.get("XDG_CONFIG_HOME") or "~/.config") / "skyplan" / "id_ed25519"


def new_private_key() -> bytes:
    from cryptography.hazmat.primitives import serialization as formats
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    key = Ed25519PrivateKey.generate()
    return key.private_bytes(formats.Encoding.PEM, formats.PrivateFormat.OpenSSH, formats.NoEncryption())


def public_half(private: bytes) -> str:
    from cryptography.hazmat.primitives import serialization as formats

    openssh = b"OPENSSH PRIVATE KEY" in private
    key = formats.load_ssh_private_key(private, None) if openssh else formats.load_pem_private_key(private, None)
    return key.public_key().public_bytes(formats.Encoding.OpenSSH, formats.PublicFormat.OpenSSH).decode()


def _generate(path: Path) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent) as draft:
        draft.write(new_private_key())
        draft.flush()
        os.fsync(draft.fileno())
        # Of two runs that start together, the first one's key stands.
        with suppress(FileExistsError):
            os.link(draft.name, path)


def public_key(path: Path, caller: Caller) -> str:
    """The default key is made on first use."""
    from cryptography.exceptions import UnsupportedAlgorithm

    try:
        if path == default_key(caller) and not path.exists():
            _generate(path)
        data = path.read_bytes()
        with suppress(ValueError, TypeError, UnsupportedAlgorithm):
            return public_half(data)
        # A key with a passphrase is used through the agent, and its public half lies beside it.
        return " ".join(Path(f"{path}.pub").read_text().split()[:2])
    except OSError as error:
        raise SkyplanError(
            f"cannot use the SSH key {error.filename}: {error.strerror}",
            "`ssh.identity_file` or SKYPLAN_SSH_KEY names a private key. One with a passphrase needs its .pub file.",
        ) from None
