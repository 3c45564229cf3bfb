"""What can still be read from a spec that does not load: where its state is, and what it guards."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from skyplan_schemas.base import is_off
from skyplan_schemas.caller import Caller
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.spec import Backend

from .document import Document, open_document
from .files import top_level_block
from .includes import included_texts
from .inputs import Inputs
from .members import Members
from .tree import Map, items_of

EVERYTHING = "*"
_COMMENT = re.compile(r"(?<!\S)#.*")
# A nested key of that name, such as an env, is not the project's backend, unless it has one of these under it.
_NESTED_BACKEND = re.compile(r"""backend["']?\W*\b(url\b|(server|workspace)["']?\s*:)""")
_GUARD = re.compile(r"""prevent_destroy["']?+[ \t]*+(?!:[ \t]*["']?(?:false|no|off)\b)""", re.IGNORECASE)


@dataclass(frozen=True)
class StatePlace:
    project: str
    backend: Backend | None
    backend_unknown: bool = False
    """The spec seems to name a backend, and which one cannot be read."""


def _read_blocks(path: Path, text: str, blocks: str, inputs: Inputs) -> Document | None:
    if "${{" in blocks:
        blocks += top_level_block(text, "variables")
    else:
        # A missing or broken var file has no bearing on these blocks.
        inputs = Inputs(inputs.caller, inputs.project)
    with suppress(SkyplanError):
        return open_document(path, inputs, f"{blocks}clusters: {{}}\n")
    return None


def find_state(path: Path, text: str, inputs: Inputs) -> StatePlace | None:
    """Reads `project` and `backend` apart from the rest. Returns `None` if not even the project's name is known."""
    project = "" if inputs.project else top_level_block(text, "project")
    if (named := _read_blocks(path, text, project, inputs)) is None:
        return None
    found = _read_blocks(path, text, project + top_level_block(text, "backend"), inputs)
    backend = found.backend if found else None
    named_one = top_level_block(text, "backend") or _NESTED_BACKEND.search(_COMMENT.sub("", text))
    return StatePlace(named.project, backend, backend_unknown=backend is None and bool(named_one))


def guards_in_text(text: str) -> frozenset[str]:
    """In a file that does not parse, nothing says whose a guard is, so it covers everything."""
    return frozenset({EVERYTHING}) if _GUARD.search(_COMMENT.sub("", text)) else frozenset()


def guards_in_files(text: str, folder: Path, caller: Caller) -> frozenset[str]:
    """The same, for a spec's text and the files that it includes. A file that cannot be read may hold a guard."""
    for found in included_texts(text, folder, caller):
        if found is None or guards_in_text(found[1]):
            return frozenset({EVERYTHING})
    return guards_in_text(text)


def _guards(body: object) -> bool:
    # An expression with no value counts as true.
    return isinstance(body, Map) and not is_off(body.get("prevent_destroy"))


def guards_in_document(document: Document, text: str) -> frozenset[str]:
    """The addresses with `prevent_destroy` in a spec that parses and does not load."""
    tree = document.joined.tree
    members = Members(document, [])
    members.read()
    addresses: set[str] = set()
    for member in members.by_name.values():
        if _guards(member.body):
            unresolved = "${{" in member.key or "${{" in repr(member.matrix)
            addresses.add(EVERYTHING if unresolved else member.address)
            if earlier := member.body.get("moved_from"):
                addresses.add(EVERYTHING if "${{" in str(earlier) else f"{member.kind}/{earlier}")
    for name, body in items_of(tree.get("volumes")):
        if _guards(body):
            addresses.add(EVERYTHING if "${{" in name else f"volume/{name}")
    if addresses and members.is_whole and not document.joined.problems:
        return frozenset(addresses)
    return guards_in_files(text, document.path.parent, document.caller) | addresses
