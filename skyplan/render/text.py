"""A plan for a person: what matters first, and one block a cluster however many nodes it has."""

import difflib
from collections.abc import Iterator, Sequence

from rich.text import Text

from skyplan_schemas.plan import Action, Change, DiffItem, Plan

from . import words
from .terminal import line

SYMBOLS = {
    Action.CREATE: ("+", "green"),
    Action.UPDATE: ("~", "yellow"),
    Action.START: (">", "green"),
    Action.STOP: ("!", "yellow"),
    Action.REPLACE: ("-/+", "red"),
    Action.TERMINATE: ("-", "red"),
}
_INDENT = " " * 6
_MOST_SCRIPT_LINES = 12


def _diff(item: DiffItem) -> Iterator[Text]:
    scripts = isinstance(item.before, str) and isinstance(item.after, str) and "\n" in item.before + item.after
    if not scripts:
        yield line(_INDENT, (words.diff_line(item), "red" if item.forces_replace else ""))
        return
    yield line(f"{_INDENT}{item.path}:")
    changed = list(difflib.unified_diff(item.before.split("\n"), item.after.split("\n"), n=0, lineterm=""))[2:]
    changed = [text for text in changed if not text.startswith("@@")]
    for text in changed[:_MOST_SCRIPT_LINES]:
        yield line(f"{_INDENT}  ", (f"{text[0]} {text[1:]}", "green" if text[0] == "+" else "red"))
    if len(changed) > _MOST_SCRIPT_LINES:
        yield line(f"{_INDENT}  ... {len(changed) - _MOST_SCRIPT_LINES} more lines")


def _blocks(changes: Sequence[Change]) -> Iterator[Text]:
    width = min(max(len(change.name) for change in changes), 30)
    for change in sorted(changes, key=lambda change: not change.destructive):
        symbol, colour = SYMBOLS[change.action]
        facts = [
            words.size(change),
            change.placement.infra if change.placement else "",
            words.cost_change(change.hourly_cost),
        ]
        danger = words.danger(change)
        yield line(
            (f"{symbol:>3} {change.name:{width}}", f"bold {colour}"),
            (f"  {change.action:9}", colour),
            f"  {'  '.join(filter(None, facts))}",
            (danger and f"  {danger}", "bold red"),
        )
        for item in change.diff:
            yield from _diff(item)
        yield from (line(_INDENT, text) for text in words.work_lines(change))


def plan_lines(plan: Plan) -> list[Text]:
    sections: list[list[Text]] = []
    if plan.speculative:
        sections.append([line((f"This plan cannot be applied: {plan.speculative}.", "bold"))])
    if plan.destructive:
        names = ", ".join(change.name for change in plan.changes if change.destructive)
        sections.append([line((f"This plan is destructive: {words.value(names, 200)}", "bold red"))])
    if plan.drift:
        found = [line("  ", words.drift_line(item)) for item in plan.drift]
        sections.append([line(("Changed outside skyplan:", "bold")), *found])
    if plan.changes:
        sections.append(list(_blocks(plan.changes)))
    if plan.pending:
        sections.append([line(("Pending, and not part of this plan:", "bold")), *_blocks(plan.pending)])
    kinds = (("Warning", "yellow", plan.warnings), ("Error", "red", plan.errors), ("Policy", "red", plan.violations))
    notices = [
        line((f"{label}: ", f"bold {colour}"), f"{notice.name}: " if notice.name else "", notice.message)
        for label, colour, found_notices in kinds
        for notice in found_notices
    ]
    if notices:
        sections.append(notices)
    summary = f"Plan: {words.tally(plan.changes)}." if plan.changes else "No changes."
    sections.append([line((summary, "bold"), f"   Cost: {words.cost_line(plan)}")])
    return [text for section in sections for text in (*section, line())][:-1]
