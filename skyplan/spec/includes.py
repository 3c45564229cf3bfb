"""`include`: joins the blocks of other files to the spec's own."""

import glob
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from skyplan_schemas.base import listed
from skyplan_schemas.caller import Caller
from skyplan_schemas.encoding import decoded
from skyplan_schemas.errors import Problem, ProblemsError, SkyplanError, did_you_mean

from .blocks import NAMED_BLOCKS
from .diagnostics import kind_of
from .expressions import Scope, Unresolved
from .files import read_documents, top_level_block
from .misplaced import where_it_goes, whole_spec
from .text import MAX_BYTES
from .tree import Map, key_in, marked, parse, place_of

MAX_DEPTH = 20
_JOINED = (*NAMED_BLOCKS, "volumes", "outputs")
_KEYS = (*_JOINED, "include", "defaults")
_COMMENT = re.compile(r"(?<!\S)#.*")


def _matches(pattern: str, folder: Path, caller: Caller) -> list[Path]:
    """Paths from the current folder, as messages show them. A name that exists is never read as a pattern."""
    if "\0" in pattern:
        return []
    written = str(caller.path(pattern))
    caller.check_inside(folder / written, pattern)
    if os.path.lexists(folder / written):
        found = [written]
    else:
        found = sorted(glob.glob(written, root_dir=folder, recursive=True))
    for name in found:
        caller.check_inside(folder / name, f"a match of {pattern}")
    return [Path(os.path.relpath(folder / name)) for name in found if not os.path.isdir(folder / name)]


@dataclass
class Joined:
    """A spec with all that it includes."""

    tree: Map
    problems: list[Problem] = field(default_factory=list)
    folders: dict[str, str] = field(default_factory=dict)
    """For each file by its name in messages, its folder from the spec's."""
    defaults: dict[str, list[Map]] = field(default_factory=dict)
    """For each included file, the `defaults` of the included files that lead to it, and last its own."""


class _Joiner:
    def __init__(self, path: Path, tree: Map, scope: Scope, caller: Caller) -> None:
        own = {key: marked(Map(value), value) if isinstance(value, Map) else value for key, value in tree.items()}
        self.joined = Joined(marked(Map(own), tree), scope.problems, {str(path): ""})
        self._path, self._scope, self._caller = path, scope, caller
        self._read: set[str] = set()

    def _problem(self, message: str, hint: str, holder: object) -> None:
        self.joined.problems.append(Problem(message, hint, place_of(holder)))

    def follow(self, tree: Map, chain: list[Path], defaults: list[Map]) -> None:
        """Reads what this tree includes. `chain` holds the files that lead to it, and last its own."""
        if "include" not in tree:
            return
        for pattern in listed(self._scope.fill(tree["include"], "include")):
            if not isinstance(pattern, str):
                message = f'"include" must list paths, not {kind_of(pattern)}'
                self._problem(message, "Write it like [teams/*.yaml].", key_in(tree, "include"))
            elif not isinstance(pattern, Unresolved):
                for path in self._files(pattern, chain[-1]):
                    self._include(path, pattern, chain, defaults)

    def _files(self, pattern: str, holder: Path) -> list[Path]:
        try:
            paths = _matches(pattern, holder.parent, self._caller)
        except SkyplanError as error:
            self._problem(error.message, error.hint, pattern)
            return []
        if set(pattern) & set("*?["):
            paths = [path for path in paths if os.path.realpath(path) != os.path.realpath(holder)]
        if not paths:
            hint = f"Paths start at the folder of {holder}. Mend the pattern, or remove it."
            if pattern and os.path.isdir(holder.parent / pattern):
                hint = f"It is a folder. Write {pattern.rstrip('/')}/*.yaml for the files in it."
            self._problem(f'"include" finds no file that matches "{pattern}"', hint, pattern)
        return paths

    def _include(self, path: Path, pattern: str, chain: list[Path], defaults: list[Map]) -> None:
        real, above = os.path.realpath(path), [*map(os.path.realpath, chain)]
        if real in above:
            cycle = " -> ".join(map(str, [*chain[above.index(real) :], path]))
            self._problem(f"files include each other in a cycle: {cycle}", "Remove one `include`.", pattern)
        elif len(chain) > MAX_DEPTH:
            self._problem(f"includes are nested more than {MAX_DEPTH} deep", "Include it from the spec.", pattern)
        elif real not in self._read:
            self._read.add(real)
            if (tree := self._open(path, pattern)) is not None:
                defaults = [*defaults, *self._own_defaults(tree)]
                self.joined.defaults[str(path)] = defaults
                self.joined.folders[str(path)] = os.path.relpath(path.parent, self._path.parent)
                for block in _JOINED:
                    if block in tree:
                        self._join(key_in(tree, block), tree[block])
                self.follow(tree, [*chain, path], defaults)

    def _open(self, path: Path, pattern: str) -> Map | None:
        problems = self.joined.problems
        try:
            tree, *more = read_documents(path, "included file", problems)
        except SkyplanError as error:
            problems += [Problem(p.message, p.hint, p.place or place_of(pattern)) for p in error.problems]
            return None
        if more:
            self._problem("an included file is one YAML document", "Put its blocks in one document.", more[0])
        unknown = [key for key in tree if key not in _KEYS]
        for key in unknown:
            if key in whole_spec().model_fields:
                self._problem(f'an included file cannot have "{key}"', f"Move it to {self._path}.", key)
            else:
                otherwise = where_it_goes(key) or f"The keys here are: {', '.join(sorted(_KEYS))}."
                self._problem(f'unknown key "{key}"', did_you_mean(key, _KEYS, otherwise), key)
        if not unknown and tree.keys() == {"defaults"}:
            hint = "Its `defaults` are only for its own tasks. Add those, or write `clusters: {}`."
            self._problem("the included file has nothing but `defaults`", hint, tree)
        return tree

    def _own_defaults(self, tree: Map) -> list[Map]:
        defaults = tree.get("defaults")
        if isinstance(defaults, Map):
            return [defaults]
        if defaults is not None:
            self._problem(f'"defaults" must be a mapping, not {kind_of(defaults)}', "", key_in(tree, "defaults"))
        return []

    def _join(self, block: str, entries: Any) -> None:
        if not isinstance(entries, Map):
            hint = f"For a file with none, write `{block}: {{}}`."
            self._problem(f'"{block}" must be a mapping from names, not {kind_of(entries)}', hint, block)
            return
        tree = self.joined.tree
        if block not in tree or (tree[block] is None and block not in NAMED_BLOCKS):
            tree[block] = marked(Map(), entries)
        if not isinstance(joined := tree[block], Map):
            # The spec's own block has its own error.
            return
        for name, body in entries.items():
            if name in joined:
                first = place_of(key_in(joined, name))
                hint = f"It is also in {first.file}, on line {first.line}. Rename one." if first else "Rename one."
                self._problem(f'the {block.removesuffix("s")} "{name}" is in two files', hint, name)
            else:
                joined[name] = body


def join(path: Path, tree: Map, scope: Scope, caller: Caller) -> Joined:
    joiner = _Joiner(path, tree, scope, caller)
    joiner.follow(tree, [path], [])
    return joiner.joined


def _patterns_in(text: str) -> list[str] | None:
    """Those of a file that may not parse, with `*` for each expression. `None` if they cannot be told."""
    block = top_level_block(text, "include")
    if not block:
        return None if re.search(r"""(?m)(^\s*|[{,]\s*)["']?includes?["']?\s*:""", _COMMENT.sub("", text)) else []
    try:
        (tree,) = parse(block, "", [])
    except (ProblemsError, ValueError):
        return None
    patterns = listed(tree.get("include") or []) if isinstance(tree, Map) else [None]
    # An expression may stand for a whole path, or for a list of them.
    if not all(isinstance(pattern, str) and not pattern.startswith("${{") for pattern in patterns):
        return None
    return [re.sub(r"\$\{\{.*?\}\}", "*", str(pattern)) for pattern in patterns]


def included_texts(text: str, folder: Path, caller: Caller) -> Iterator[tuple[str, str] | None]:
    """The real path and text of each file that a broken spec may include. `None` stands for any that are unknown."""
    waiting, seen = [(text, folder)], set()
    while waiting:
        text, folder = waiting.pop()
        if (patterns := _patterns_in(text)) is None:
            yield None
            continue
        try:
            paths = [path for pattern in patterns for path in _matches(pattern, folder, caller)]
        except SkyplanError:
            yield None
            continue
        for path in paths:
            if (real := os.path.realpath(path)) in seen:
                continue
            seen.add(real)
            try:
                found = loose_text(path)
            except OSError:
                yield None
                continue
            yield real, found
            waiting.append((found, path.parent))


def loose_text(path: Path) -> str:
    """As much as can be made of a file that may be too long, or in the wrong encoding."""
    with path.open("rb") as file:
        return decoded(file.read(MAX_BYTES), "replace")
