"""Annotations and the step summary of GitHub Actions. Elsewhere, these do nothing."""

import os
import sys
from contextlib import suppress
from typing import TYPE_CHECKING

from skyplan_schemas.errors import Place, SkyplanError

if TYPE_CHECKING:
    from skyplan_schemas.plan import Plan

# A step's summary may hold 1 MiB, and one step may plan several projects.
_SUMMARY_LIMIT = 250_000
_MOST_ANNOTATIONS = 50


def _in_actions() -> bool:
    return os.environ.get("GITHUB_ACTIONS") == "true"


def _escape(text: str, also: str = "") -> str:
    from skyplan.render.words import printable

    return "".join(f"%{ord(letter):02X}" if letter in f"%\n{also}" else letter for letter in printable(text))


def annotate(level: str, message: str, place: Place | None = None) -> None:
    if not _in_actions():
        return
    where = ""
    if place:
        file = os.path.relpath(place.file, os.environ.get("GITHUB_WORKSPACE") or ".")
        where = f" file={_escape(file, ':,')},line={place.line},col={place.column}"
    # The runner reads both streams, and standard output may be JSON.
    print(f"::{level}{where}::{_escape(message)}", file=sys.stderr)


def _summarise(markdown: str) -> None:
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        with suppress(OSError), open(path, "a", encoding="utf-8") as file:
            file.write(f"{markdown}\n")


def report_plan(plan: "Plan") -> None:
    if _in_actions():
        from skyplan.render.markdown import plan_markdown

        _summarise(plan_markdown(plan, _SUMMARY_LIMIT))


def report_error(error: SkyplanError) -> None:
    if _in_actions():
        from skyplan.render.markdown import error_markdown

        for problem in error.problems[:_MOST_ANNOTATIONS]:
            annotate("error", "\n".join(filter(None, [problem.message, problem.hint])), problem.place)
        _summarise(error_markdown(error))
