"""Ignore files, read as git reads them."""

import os
import re
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

_TOKEN = re.compile(rb"\\.|\*+|\?|\[[!^]?+\]?+(?:\[:[a-z]+:\]|\\.|[^\]\\])*\]|.", re.DOTALL)
_IN_BRACKETS = re.compile(rb"\[:([a-z]+):\]|\\?(.)(?:-\\?(.))?", re.DOTALL)
_CLASSES = {
    b"alnum": rb"a-zA-Z0-9",
    b"alpha": rb"a-zA-Z",
    b"blank": rb" \t",
    b"cntrl": rb"\x00-\x1f\x7f",
    b"digit": rb"0-9",
    b"graph": rb"!-~",
    b"lower": rb"a-z",
    b"print": rb" -~",
    b"punct": rb"!-/:-@\[-`{-~",
    b"space": rb"\s",
    b"upper": rb"A-Z",
    b"xdigit": rb"0-9a-fA-F",
}
# Git, too, lets a pattern that it cannot read match nothing.
_NOTHING = rb"(?!)"


def _brackets(inside: bytes) -> bytes:
    negated = inside[:1] in (b"!", b"^")
    members = b""
    for name, first, last in _IN_BRACKETS.findall(inside[negated:]):
        if name and name not in _CLASSES:
            return _NOTHING
        members += _CLASSES[name] if name else re.escape(first) + (b"-" + re.escape(last) if last > first else b"")
    return (b"(?!/)[^" if negated else b"(?!/)[") + members + b"]"


def _expression(pattern: bytes) -> bytes:
    """It is tried on "NAME/PATH", so that a pattern for a name alone need not search the path for its last part."""
    anchored = b"/" in pattern
    tokens = _TOKEN.findall(pattern.removeprefix(b"/"))
    parts = [rb"[^/]*+/"] if anchored else []
    swallow_slash = False
    for before, token, after in zip([b"/", *tokens], tokens, [*tokens[1:], b""], strict=False):
        if swallow_slash:
            swallow_slash = False
        elif token.startswith(b"**") and anchored and before == b"/" and after in (b"/", b""):
            parts.append(rb"(?:.*/)?" if after else rb".*")
            swallow_slash = True
        elif token.startswith(b"*"):
            parts.append(rb"[^/]*")
        elif token in (b"[", b"\\"):
            return _NOTHING
        elif token.startswith(b"["):
            parts.append(_brackets(token[1:-1]))
        else:
            parts.append(rb"[^/]" if token == b"?" else re.escape(token[-1:]))
    return b"".join(parts) + (b"" if anchored else b"/.*")


class Rules:
    """One file's patterns. Each is tried on a path itself and never on its parents, which is where pathspec differs."""

    def __init__(self, lines: Iterable[bytes], base: str = "", prefix: str = "") -> None:
        """A path is judged with `base` taken off its front, and `prefix` put on."""
        self._base, self._prefix = len(base), prefix
        rules = []
        for line in lines:
            pattern = b"".join(re.findall(rb"\\.| +(?=[^ ])|[^ ]", line.removesuffix(b"\r"), re.DOTALL))
            if pattern and not pattern.startswith(b"#"):
                bare = pattern.removeprefix(b"!")
                rules.append((_expression(bare.removesuffix(b"/")), bare.endswith(b"/"), bare == pattern))
        # The last pattern that matches decides, and one expression is much quicker than many. The empty group after
        # each says which it was.
        rules.reverse()
        self._ignores = [ignores for _, _, ignores in rules]
        self._matchers = [
            re.compile(
                b"|".join(b"%b()" % (text if is_folder or not only else _NOTHING) for text, only, _ in rules)
                or _NOTHING,
                re.DOTALL,
            )
            for is_folder in (False, True)
        ]

    @classmethod
    def read(cls, path: Path, base: str = "", prefix: str = "") -> "Rules":
        return cls(path.read_bytes().removeprefix(b"\xef\xbb\xbf").split(b"\n"), base, prefix)

    def verdict(self, path: str, *, is_folder: bool) -> bool | None:
        path = self._prefix + path[self._base :]
        match = self._matchers[is_folder].fullmatch(os.fsencode(f"{path.rpartition('/')[2]}/{path}"))
        return self._ignores[match.lastindex - 1] if match and match.lastindex else None

    def covers(self, path: str) -> bool:
        """Whether a file matches, by its own name or else by that of the nearest folder that a pattern names."""
        is_folder = False
        while path and (verdict := self.verdict(path, is_folder=is_folder)) is None:
            path, is_folder = path.rpartition("/")[0], True
        return bool(path and verdict)


def is_ignored(path: str, nearest_first: Iterable[Rules], *, is_folder: bool) -> bool:
    for rules in nearest_first:
        if (verdict := rules.verdict(path, is_folder=is_folder)) is not None:
            return verdict
    return False


def _repository(folder: Path) -> Path | None:
    return next((parent for parent in (folder, *folder.parents) if (parent / ".git").exists()), None)


def rules_above(folder: Path) -> list[Rules]:
    """What the rest of its repository says about a folder's files, unless that is to ignore the folder itself."""
    if (top := _repository(folder)) is None:
        return []
    files = [(top / ".git/info/exclude", top)]
    for parent in reversed([folder, *folder.parents][: len(folder.relative_to(top).parts) + 1]):
        if parent != top and is_ignored("", _read_all(files, parent, ""), is_folder=True):
            return []
        if parent != folder:
            files.insert(0, (parent / ".gitignore", parent))
    return _read_all(files, folder, "/")


def _read_all(files: list[tuple[Path, Path]], folder: Path, separator: str) -> list[Rules]:
    return [
        Rules.read(file, prefix="" if folder == base else folder.relative_to(base).as_posix() + separator)
        for file, base in files
        if file.is_file()
    ]


def tracked_though_ignored(folder: Path) -> list[str]:
    """Git ignores no file that it tracks."""
    if _repository(folder):
        with suppress(OSError):
            command = ["git", "-c", "core.fsmonitor=false", "ls-files", "-z", "-c", "-i", "--exclude-standard"]
            said = subprocess.run(command, cwd=folder, capture_output=True, stdin=subprocess.DEVNULL).stdout
            return [os.fsdecode(path) for path in said.split(b"\0") if path]
    return []
