"""The two consoles. Nothing that is printed is ever read as markup."""

import os
import sys
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.text import Text

from skyplan_schemas.errors import SkyplanError

from .words import printable


def console(*, stderr: bool = False) -> Console:
    return Console(
        file=sys.stderr if stderr else sys.stdout,
        color_system=None if os.environ.get("NO_COLOR") else "auto",
        markup=False,
        highlight=False,
        emoji=False,
        soft_wrap=True,
    )


def line(*parts: str | tuple[str, str]) -> Text:
    return Text.assemble(*(printable(p) if isinstance(p, str) else (printable(p[0]), p[1]) for p in parts))


def show(lines: Iterable[Text | str], *, stderr: bool = False) -> None:
    target = console(stderr=stderr)
    texts = [line(item) if isinstance(item, str) else item for item in lines]
    if target.color_system is None:
        # rich takes seconds over thousands of lines.
        target.file.write("".join(f"{text.plain}\n" for text in texts))
        target.file.flush()
    elif texts:
        target.print(Text("\n").join(texts))


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[Text]:
    widths = [max(len(row[column]) for row in (header, *rows)) for column in range(len(header))]

    def padded(row: Sequence[str]) -> str:
        return "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()

    return [line((padded(header), "bold")), *(line(padded(row)) for row in rows)]


def error_lines(error: SkyplanError, most: int = 50) -> list[Text]:
    lines = []
    for problem in error.problems[:most]:
        lines += [line(("Error: ", "bold red"), str(problem)), line()]
    if len(error.problems) > most:
        lines += [line(f"... and {len(error.problems) - most} more."), line()]
    return lines[:-1]
