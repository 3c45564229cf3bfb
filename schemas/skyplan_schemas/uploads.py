"""The bundle in which a client sends a team server its files.

A bundle is a plain tar archive. It may begin with an index that names further archives, its parts, so that a part
which has not changed is not sent again.
"""

import tarfile
from typing import Annotated

from pydantic import AfterValidator, Field, ValidationError

from .base import Model
from .errors import SkyplanError
from .remote import Digest

INDEX_NAME = ".skyplan/index.json"
MOST_ENTRIES = 200_000
"""Files, folders and links in one bundle."""
MOST_PARTS = 20_000
MOST_DEPTH = 100
NEVER_UPLOADED = frozenset({".skyplan", ".git"})
MOST_INDEX_BYTES = 32 * 2**20
STATE_VERSION_HEADER = "Skyplan-State-Version"


def _check_key(key: str) -> str:
    if "\0" in key or not {"", ".", ".."}.isdisjoint(key.split("/")):
        raise ValueError("it is not a plain relative path")
    return key


# Of a file that is kept with a state. It becomes a path in a cache.
BlobKey = Annotated[str, AfterValidator(_check_key)]


class Folder(Model):
    """A `workdir` or a mounted folder. Its paths are percent-encoded, since they need not be UTF-8."""

    path: str
    is_workdir: bool
    left_out: list[str]
    """What the bundle holds in it for another purpose, and its ignore rules leave out."""


class Index(Model):
    parts: list[Digest] = Field(max_length=MOST_PARTS)
    folders: list[Folder]


class Offer(Model):
    sizes: dict[Digest, Annotated[int, Field(ge=0)]] = Field(max_length=MOST_PARTS + 1)
    """Of a bundle and each of its parts, in bytes."""


def damaged(why: str) -> SkyplanError:
    return SkyplanError(f"the uploaded files were refused: {why}", "Upload them with the `skyplan` command.")


def index_of(archive: tarfile.TarFile) -> Index | None:
    """For an archive that has just been opened."""
    first = archive.next()
    if first is None or first.name != INDEX_NAME:
        return None
    content = archive.extractfile(first) if first.isreg() and first.size <= MOST_INDEX_BYTES else None
    try:
        return Index.model_validate_json(content.read() if content else b"")
    except ValidationError:
        raise damaged("their index cannot be read") from None


def link_stays_inside(name: str, target: str) -> bool:
    """A target may go up only before it goes down. That holds through any chain of such links, with no look at them."""
    steps = [step for step in target.split("/") if step not in ("", ".")]
    ups = steps.count("..")
    is_plain = steps[:ups] == [".."] * ups and NEVER_UPLOADED.isdisjoint(steps)
    return bool(target) and not target.startswith("/") and is_plain and ups <= name.count("/")
