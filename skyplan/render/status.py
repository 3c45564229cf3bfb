"""Status, and the end of an apply, for a person."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich.text import Text

from skyplan.engine.events import Outcome
from skyplan.engine.kind import Table
from skyplan_schemas.plan import NoticeCode

from . import words
from .blocks import notice_lines
from .terminal import line, table

if TYPE_CHECKING:
    from skyplan_schemas.status import Status

PAST = {"create": "created", "update": "updated", "start": "started", "stop": "stopped", "replace": "replaced"}
PAST |= {"terminate": "terminated"}


def status_lines(status: "Status", tables: Sequence[Table]) -> list[Text]:
    lines = [text for each in tables for text in (line(), *table(each.columns, each.rows))][1:]
    if not tables and not any(notice.code == NoticeCode.NO_STATE for notice in status.warnings):
        lines.append(line(f'The project "{status.project}" has no clusters.'))
    lines += [line(note) for each in tables for note in each.notes]
    return lines + [line(("Warning: ", "bold yellow"), text) for text in notice_lines(status.warnings)]


def output_lines(outputs: dict[str, str | None]) -> list[Text]:
    return [
        line(f"{name} = {'(not known yet)' if value is None else words.value(value, 10_000)}")
        for name, value in outputs.items()
    ]


def failure_lines(outcome: Outcome) -> list[Text]:
    """Many failures with one cause are said once."""
    names: dict[tuple[str, str], list[str]] = {}
    for change, error in outcome.failed:
        for problem in error.problems:
            names.setdefault((change.action, str(problem)), []).append(change.name)
    lines = []
    for (action, cause), failed in names.items():
        lines += [line(), line(("Error: ", "bold red"), f"cannot {action} {words.some(sorted(failed), 5)}: {cause}")]
    return lines


def outcome_lines(outcome: Outcome) -> list[Text]:
    actions = [change.action.value for change in outcome.done]
    counts = [f"{actions.count(action)} {past}" for action, past in PAST.items() if action in actions]
    counts += [
        f"{len(found)} {word}" for word, found in (("failed", outcome.failed), ("skipped", outcome.skipped)) if found
    ]
    verdict = ("Done: ", "bold green") if outcome.ok else ("Not finished: ", "bold red")
    lines = [line(), line(verdict, f"{', '.join(counts)}.")] if counts else []
    if not outcome.ok:
        lines += [line(f"  {PAST[change.action]}: {change.name}") for change in outcome.done]
        lines += [line(f"  failed: {change.name}") for change, _ in outcome.failed]
        lines += [line(f"  skipped: {change.name} ({reason})") for change, reason in outcome.skipped]
    if outcome.billing:
        lines += [line(), line(("Still there, and billing where the provider charges:", "bold yellow"))]
    for item in outcome.billing:
        machines = [*item.ids, "perhaps more, from a create with no known outcome"] if item.unsettled else item.ids
        lines.append(line(f"  {item.name} on {item.infra}, {words.rate(item.hourly_cost)}: {', '.join(machines)}"))
    if outcome.outputs:
        lines += [line(), line(("Outputs:", "bold")), *(Text("  ") + text for text in output_lines(outcome.outputs))]
    return lines
