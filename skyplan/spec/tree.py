"""YAML as a tree that remembers where each part was written, and keeps every scalar as typed."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import yaml

from skyplan_schemas.base import Bare
from skyplan_schemas.errors import Place, Problem, ProblemsError

from .credentials import hide_credential, lines_under_secrets

MAX_DEPTH = 64
MAX_VALUES = 2_000_000
MAX_ALIASED_VALUES = 500_000
_TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep", "Check the brackets and indentation."
_TOO_MANY = f"the file holds more than {MAX_VALUES:,} values", "Split it into projects."
_NULLS = ("", "~", "null", "Null", "NULL")
_ODD_SPACES = ("\xa0", "\u2002", "\u2003", "\u2007", "\u202f", "\u3000")
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


@dataclass(eq=False)
class Source:
    name: str
    text: str

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    @cached_property
    def under_secrets(self) -> set[int]:
        return lines_under_secrets(self.lines)


class Mark(NamedTuple):
    source: Source
    line: int
    column: int

    @property
    def place(self) -> Place:
        text = self.source.lines[self.line] if self.line < len(self.source.lines) else ""
        shown = hide_credential(text.rstrip(), secret=self.line in self.source.under_secrets)
        if len(shown) > 160:
            shown = f"{shown[:160]}..."
        return Place(self.source.name, self.line + 1, self.column + 1, shown)


class Text(str):
    __slots__ = ("mark",)
    mark: Mark


class BareText(Text, Bare):
    __slots__ = ()


class Map(dict[str, Any]):
    __slots__ = ("mark",)
    mark: Mark


class Seq(list[Any]):
    __slots__ = ("mark",)
    mark: Mark


Marked = TypeVar("Marked", Text, BareText, Map, Seq)
KeyT = TypeVar("KeyT")


def marked(value: Marked, like: object) -> Marked:
    if mark := getattr(like, "mark", None):
        value.mark = mark
    return value


def place_of(value: object, *, quoted: bool = True) -> Place | None:
    mark: Mark | None = getattr(value, "mark", None)
    return mark and (mark.place if quoted else Place(mark.source.name, mark.line + 1, mark.column + 1))


class Places(Mapping[KeyT, Place]):
    """Each is worked out when it is asked for, since quoting a line means looking for credentials in it."""

    def __init__(self) -> None:
        self._marks: dict[KeyT, Mark] = {}

    def note(self, key: KeyT, written: object) -> None:
        if mark := getattr(written, "mark", None):
            self._marks[key] = mark

    def __getitem__(self, key: KeyT) -> Place:
        return self._marks[key].place

    def __iter__(self) -> Iterator[KeyT]:
        return iter(self._marks)

    def __len__(self) -> int:
        return len(self._marks)


def file_of(value: object) -> str:
    """The name of the file in which it was written, if it was."""
    mark: Mark | None = getattr(value, "mark", None)
    return mark.source.name if mark else ""


def items_of(value: object) -> list[tuple[str, Any]]:
    """Those of a mapping. A value of another shape has none, and is left for the model to complain about."""
    return list(value.items()) if isinstance(value, Map) else []


def key_in(mapping: dict[str, Any], name: str) -> str:
    """The key as it was written, which knows its place."""
    return next((key for key in mapping if key == name), name)


def place_at(tree: Any, path: Sequence[str | int], otherwise: object) -> Place | None:
    """Where the key or item at this path is written, or else the nearest one above it."""
    nearest = otherwise
    for step in path:
        if isinstance(tree, dict) and isinstance(step, str) and step in tree:
            holder, tree = key_in(tree, step), tree[step]
        elif isinstance(tree, list) and isinstance(step, int) and step < len(tree):
            holder = tree = tree[step]
        else:
            break
        nearest = holder if hasattr(holder, "mark") else nearest
    return place_of(nearest)


def as_tree(value: Any, like: object = None) -> Any:
    """Plain data as a tree. What has no place of its own is taken to be written where `like` is."""
    if isinstance(value, Text | Map | Seq) or value is None:
        return value
    if isinstance(value, dict):
        return marked(Map({as_tree(key, like): as_tree(item, like) for key, item in value.items()}), like)
    if isinstance(value, list):
        return marked(Seq(as_tree(item, like) for item in value), like)
    return marked(Text(value) if isinstance(value, str) else BareText(value), like)


@dataclass
class _Open:
    container: Map | Seq
    anchor: str | None
    values_before: int
    key: Text | None = None
    merged: tuple[Map, ...] = ()
    height: int = 1


class _Builder:
    """Works from the parser's events: PyYAML's composer recurses, and would overflow the stack on deep input."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.problems: list[Problem] = []
        self.documents: list[Any] = []
        self._open: list[_Open] = []
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        self._values = self._aliased = 0

    def _fail(self, message: str, hint: str, mark: Mark) -> ProblemsError:
        return ProblemsError([*self.problems, Problem(message, hint, mark.place)])

    def take(self, event: Any) -> None:
        mark = Mark(self.source, event.start_mark.line, event.start_mark.column)
        if (tag := getattr(event, "tag", None)) and tag != "!" and not tag.startswith("tag:yaml.org,2002:"):
            raise self._fail(f'unknown YAML tag "{tag}"', 'Put the value in quotes if it begins with "!".', mark)
        if isinstance(event, yaml.ScalarEvent):
            bare = not event.style and tag != "tag:yaml.org,2002:str"
            text = BareText(event.value) if bare else Text(event.value)
            text.mark = mark
            self._count(1, 0, mark)
            if event.anchor:
                self._anchors[event.anchor] = text, 1, 0
            self._add(text, 0, mark)
        elif isinstance(event, yaml.CollectionStartEvent):
            container = Map() if isinstance(event, yaml.MappingStartEvent) else Seq()
            container.mark = mark
            self._count(1, 1, mark)
            self._open.append(_Open(container, event.anchor, self._values))
        elif isinstance(event, yaml.CollectionEndEvent):
            self._close(self._open.pop())
        elif isinstance(event, yaml.AliasEvent):
            self._alias(str(event.anchor), mark)

    def _count(self, values: int, height: int, mark: Mark) -> None:
        self._values += values
        if len(self._open) + height > MAX_DEPTH:
            raise self._fail(*_TOO_DEEP, mark)
        if self._values > MAX_VALUES:
            raise self._fail(*_TOO_MANY, mark)

    def _alias(self, anchor: str, mark: Mark) -> None:
        if anchor not in self._anchors:
            hint = f'Define &{anchor} earlier, and not around its own use. Put text that begins with "*" in quotes.'
            raise self._fail(f'unknown alias "*{anchor}"', hint, mark)
        value, size, height = self._anchors[anchor]
        self._aliased += size
        if self._aliased > MAX_ALIASED_VALUES:
            message = f"aliases expand to more than {MAX_ALIASED_VALUES:,} values"
            raise self._fail(message, "Use `defaults` or `matrix` for what clusters share.", mark)
        self._count(size, height, mark)
        self._add(value, height, mark)

    def _close(self, closed: _Open) -> None:
        if isinstance(closed.container, Map):
            for base in closed.merged:
                for key, value in base.items():
                    closed.container.setdefault(key, value)
        if closed.anchor:
            self._anchors[closed.anchor] = closed.container, self._values - closed.values_before + 1, closed.height
        self._add(closed.container, closed.height, closed.container.mark)

    def _add(self, value: Any, height: int, mark: Mark) -> None:
        parent = self._open[-1] if self._open else None
        if parent and isinstance(parent.container, Map) and parent.key is None:
            if not isinstance(value, Text):
                raise self._fail("a key must be text", 'Put the value in quotes if it begins with "{" or "[".', mark)
            if isinstance(value, BareText) and value[:1] in _ODD_SPACES:
                raise self._fail("a no-break space is used to indent", "Replace it with plain spaces.", mark)
            parent.key = value
            return
        if isinstance(value, BareText) and value in _NULLS:
            value = None
        if parent is None:
            self.documents.append(value)
            return
        parent.height = max(parent.height, height + 1)
        if isinstance(parent.container, Seq):
            parent.container.append(value)
            return
        key, parent.key = parent.key, None
        assert key is not None
        if key == "<<" and isinstance(key, BareText):
            bases = value if isinstance(value, Seq) else [value]
            if not all(isinstance(base, Map) for base in bases):
                raise self._fail('"<<" merges only mappings', "Point it at an anchor on a mapping.", key.mark)
            parent.merged += tuple(bases)
        elif key in parent.container:
            first = place_of(key_in(parent.container, key))
            hint = f"It is first given on line {first.line if first else '?'}. Keep one of them."
            self.problems.append(Problem(f'repeated key "{key}"', hint, key.mark.place))
        else:
            parent.container[key] = value


def _syntax_problem(error: yaml.YAMLError, source: Source) -> Problem:
    if isinstance(error, yaml.reader.ReaderError):
        found = re.search(r"[\x00-\x08\x0b-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]", source.text)
        before = source.text[: found.start() if found else 0]
        mark = Mark(source, before.count("\n"), len(before.rpartition("\n")[2]))
        return Problem("YAML cannot hold this control character", "Remove it.", mark.place)
    where = getattr(error, "problem_mark", None)
    place = Mark(source, where.line if where else 0, where.column if where else 0).place
    if "nesting depth" in str(getattr(error, "problem", "")):
        # The scanner reads ahead, and may reach a limit of its own first.
        return Problem(*_TOO_DEEP, place)
    if re.match(r" *\t", place.text):
        return Problem("a tab is used to indent", "YAML indents with spaces only. Replace the tab.", place)
    hint = "Check the indentation, quotes and brackets here and just above."
    above = "\n".join(source.lines[: place.line])
    if odd := re.search(f"(?m)^ *(?:[\\w.-]+:|-)?[{''.join(_ODD_SPACES)}]", above):
        line = above.count("\n", 0, odd.start()) + 1
        hint = f"Line {line} has a no-break space, as in text from a web page. Replace it with a plain one."
    elif place.text.startswith("```"):
        hint = "Remove the ``` lines of the Markdown that this was copied from."
    elif "${{" in place.text:
        hint = 'Within { } or [ ], put an expression in quotes: "${{ vars.name }}".'
    return Problem(f"not valid YAML: {getattr(error, 'problem', None) or error}", hint, place)


def _refuse_too_many_values(source: Source) -> None:
    """Counts them before any is kept, because a tree takes a hundred times the memory of its text."""
    # Each value but the first follows one of these, and one of them opens at most a mapping, a key and a value.
    if 3 * sum(map(source.text.count, ",:-?[{")) < MAX_VALUES:
        return
    values = depth = 0
    for event in iter(_Loader(source.text).get_event, None):
        kind = type(event)
        if kind in (yaml.SequenceStartEvent, yaml.MappingStartEvent):
            depth += 1
        elif kind in (yaml.SequenceEndEvent, yaml.MappingEndEvent):
            depth -= 1
            continue
        values += 1
        if depth > MAX_DEPTH:
            return
        # The stream and its document have an event each.
        if values > MAX_VALUES + 2:
            place = Place(source.name, event.start_mark.line + 1, event.start_mark.column + 1)
            raise ProblemsError([Problem(*_TOO_MANY, place)])


def parse(text: str, name: str, problems: list[Problem]) -> list[Any]:
    """The documents that are not empty. Faults that leave the rest readable are added to `problems`."""
    # Spaces at the end of a line come and go with the editor, and would otherwise change a script.
    text = "\n".join(line.rstrip(" \t") for line in text.split("\n"))
    builder = _Builder(Source(name, text))
    try:
        _refuse_too_many_values(builder.source)
        for event in yaml.parse(text, Loader=_Loader):
            builder.take(event)
    except yaml.YAMLError as error:
        raise ProblemsError([*builder.problems, _syntax_problem(error, builder.source)]) from None
    problems += builder.problems
    return [document for document in builder.documents if document is not None]
