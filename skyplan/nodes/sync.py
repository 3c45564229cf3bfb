"""Sends the files that changed, as one tar stream, and deletes only what an earlier sync sent."""

import hashlib
import json
import os
import posixpath
import tarfile
from collections.abc import Iterator, Mapping

from skyplan.provider.pipes import CHUNK
from skyplan_schemas.errors import SkyplanError

from .link import Link
from .tree import Entry, Tree


def _member(name: str, entry: Entry) -> Iterator[bytes]:
    kind, _, content = entry.digest.partition(":")
    header = tarfile.TarInfo(name)
    facts = os.lstat(entry.source) if kind == "link" else os.stat(entry.source)
    header.mtime, header.mode = max(0, int(facts.st_mtime)), facts.st_mode & 0o777
    if kind == "link":
        header.type, header.linkname = tarfile.SYMTYPE, content
    else:
        header.size = facts.st_size
    yield header.tobuf(tarfile.GNU_FORMAT, errors="surrogateescape")
    if kind == "link":
        return
    digest, left = hashlib.sha256(), header.size
    with open(entry.source, "rb") as file:
        while left and (chunk := file.read(min(left, CHUNK))):
            digest.update(chunk)
            left -= len(chunk)
            yield chunk
    if digest.hexdigest()[:32] != content:
        raise SkyplanError(f"{entry.source} changed after the plan was made", "Plan and apply again.")
    yield bytes(-header.size % tarfile.BLOCKSIZE)


def _archive(members: Mapping[str, Entry]) -> Iterator[bytes]:
    """Small files are gathered, because each chunk costs a packet."""
    gathered = bytearray()
    for name, entry in members.items():
        try:
            for piece in _member(name, entry):
                gathered += piece
                if len(gathered) >= CHUNK:
                    yield bytes(gathered)
                    gathered.clear()
        except OSError as error:
            raise SkyplanError(f"cannot read {entry.source}: {error.strerror}", "Plan and apply again.") from None
    yield bytes(gathered) + bytes(tarfile.RECORDSIZE)


def _on_node(path: str) -> str:
    """Scripts start in the node's home."""
    return "." + path[1:] if path.startswith("~") else path


def _save_manifest(link: Link, manifest: Mapping[str, str], digest: str | None, delete: list[str]) -> None:
    args = ["save-manifest", digest or "", *map(_on_node, delete)]
    link.script("node.sh", args, [json.dumps(manifest).encode()]).check("record the files")


def sync_files(link: Link, tree: Tree, digest: str | None) -> str:
    """Returns what was done, in words."""
    present: dict[str, str] = json.loads(link.script("node.sh", ["manifest"]).check("list the files") or "{}")
    wanted = {path: entry.digest for path, entry in tree.entries.items()}
    changed = [path for path in wanted if present.get(path) != wanted[path]]
    gone = sorted(present.keys() - wanted.keys(), reverse=True)
    # Until the transfer ends, these may hold anything, and a later sync must know that they are ours.
    _save_manifest(link, present | dict.fromkeys([*changed, *gone], ""), None, gone)
    for root in ("~", "/"):
        paths = [path for path in changed if path.startswith(root)]
        folders = {_on_node(path) for path in paths if wanted[path] == "folder"}
        files = {path: tree.entries[path] for path in paths if wanted[path] != "folder"}
        if root == "/":
            folders |= {posixpath.dirname(path) for path in files}
        if paths:
            members = {"./" + path.lstrip("~").lstrip("/"): entry for path, entry in files.items()}
            args = ["unpack", _on_node(root), *sorted(folders)]
            link.script("node.sh", args, _archive(members)).check("unpack the files")
    _save_manifest(link, wanted, digest, [])
    sent = sum(wanted[path] != "folder" for path in changed)
    return f"{sent} sent" + (f", {len(gone)} deleted" if gone else "")
