"""The one error that reaches a user, and the place, cause and way out that it carries."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches


@dataclass(frozen=True)
class Place:
    file: str
    line: int
    column: int
    text: str = ""


@dataclass(frozen=True)
class Problem:
    message: str
    hint: str = ""
    place: Place | None = None
    path: str = ""

    def __str__(self) -> str:
        lines = [self.message]
        within = f"in {self.path}" if self.path else ""
        if self.place:
            lines.append(f"  {self.place.file}:{self.place.line}:{self.place.column}" + (within and f", {within}"))
            if self.place.text:
                lines.append(f"  {self.place.line} | {self.place.text}")
        elif within:
            lines.append(f"  {within}")
        return "\n".join([*lines, self.hint] if self.hint else lines)


class SkyplanError(Exception):
    """Something that the user can put right. It is shown without a traceback."""

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint
        self.problems = [Problem(message, hint)]

    def __str__(self) -> str:
        return "\n\n".join(map(str, self.problems))


class ProblemsError(SkyplanError):
    """Every problem that one pass found."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        distinct = list(dict.fromkeys(problems))
        super().__init__(distinct[0].message, distinct[0].hint)
        self.problems = distinct


def did_you_mean(word: str, choices: Iterable[str], otherwise: str = "") -> str:
    by_folded = {choice.lower(): choice for choice in choices}
    close = get_close_matches(word.lower(), by_folded, n=1, cutoff=0.7)
    # In a short word, two swapped letters leave too little in common.
    close = close or [choice for choice in by_folded if sorted(choice) == sorted(word.lower())]
    return f'Did you mean "{by_folded[close[0]]}"?' if close else otherwise
