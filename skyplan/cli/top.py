"""The view of `skyplan top`."""

import gc
import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from skyplan_schemas.errors import SkyplanError

from .common import Common, Format, duration
from .prices import project_if_any

if TYPE_CHECKING:
    from rich.text import Text

    from skyplan_schemas.use import Use


def _look(common: Common, *, everything: bool) -> "Use":
    from skyplan.operations.known_projects import known_states
    from skyplan.operations.use import use_of

    if not everything:
        return use_of([common.open()])
    states, warnings = known_states(common.caller, project_if_any(common))
    return use_of([project for project, state in states if state.clusters], warnings)


def _lines(use: "Use", *, everything: bool) -> list["Text"]:
    from skyplan.render.terminal import screen_width
    from skyplan.render.top import top_lines

    unicode = sys.stdout.encoding.lower().startswith("utf")
    return top_lines(use, with_projects=everything, screen=screen_width(), unicode=unicode)


def _watch(common: Common, pause: float, *, everything: bool) -> None:
    from rich.live import Live
    from rich.text import Text

    from skyplan.render.terminal import console, line

    lines = _lines(_look(common, everything=everything), everything=everything)
    status, looked_at = line(), time.localtime()
    with Live(console=console(), auto_refresh=False, redirect_stdout=False) as live:
        while True:
            footer = line((f"As of {time.strftime('%H:%M:%S', looked_at)}. Ctrl-C ends this view.", "dim"))
            live.update(Text("\n").join([*lines, status, footer]), refresh=True)
            # The command line collects seldom, which suits only a short run.
            gc.collect()
            time.sleep(pause)
            try:
                lines = _lines(_look(common, everything=everything), everything=everything)
                status, looked_at = line(), time.localtime()
            except SkyplanError as error:
                status = line(("These figures are old: ", "bold yellow"), error.message)


def show_use(common: Common, interval: str, format: Format, *, once: bool, everything: bool) -> None:
    from skyplan.render.as_json import dumps
    from skyplan.render.terminal import show

    if (pause := duration("--interval", interval)) < 1:
        raise SkyplanError("--interval is under a second", "Each look logs in to every node. Give 1s or more.")
    if format == Format.JSON:
        print(dumps(_look(common, everything=everything).model_dump(mode="json")))
    elif once or not sys.stdout.isatty():
        show(_lines(_look(common, everything=everything), everything=everything))
    else:
        with suppress(KeyboardInterrupt):
            _watch(common, pause, everything=everything)
