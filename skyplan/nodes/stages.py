"""Runs one stage on one node, detached, so that it outlives the connection."""

import codecs
import re
import shlex
from collections import deque
from collections.abc import Callable, Mapping

from skyplan.planning.steps import Step
from skyplan.provider.retry import patiently, setting
from skyplan_schemas.errors import SkyplanError

from .link import Link, node_script

LAST_LINES = 15
_LONGEST_LINE = 1 << 16


class StageError(SkyplanError):
    pass


class _Lines:
    def __init__(self, show: Callable[[str], str]) -> None:
        self._show = show
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._partial = ""
        self.offset = 0
        self.last: deque[str] = deque(maxlen=LAST_LINES)

    def take(self, data: bytes) -> None:
        self.offset += len(data)
        *lines, self._partial = re.split(r"\r?\n|\r(?!$)", self._partial + self._decoder.decode(data))
        self.last.extend(map(self._show, lines))
        if len(self._partial) > _LONGEST_LINE:
            self.flush()

    def flush(self) -> None:
        if self._partial:
            self.last.append(self._show(self._partial))
        self._partial = ""


def run_stage(
    link: Link, step: Step, script: str, envs: Mapping[str, str], show: Callable[[str], str], *, again: bool
) -> None:
    """`show` gets each line of output and returns it masked. With `again`, a marker does not stop the stage."""
    exports = "\n".join(f"export {name}={shlex.quote(value)}" for name, value in envs.items())
    args = ["prepare", step.name, str(step.digest), "yes" * again, script, exports, node_script("stage.sh")]
    if link.script("stage.sh", args).check(f'prepare the stage "{step.name}"').strip() == "start":
        runner = f"{link.runtime}/stages/{step.name}/runner"
        link.transport.spawn(["sh", runner, "run", step.name, "yes" * step.every_boot])
    lines = _Lines(show)

    def attach() -> str:
        result = link.script("stage.sh", ["attach", step.name, str(lines.offset)], stdout=lines.take)
        result.check(f'follow the stage "{step.name}"')
        return result.stderr.decode(errors="replace").rpartition("status ")[2].strip()

    status = patiently(attach, setting("SKYPLAN_SSH_TIMEOUT", 60), link.sleep)
    lines.flush()
    if status != "0":
        how = "was ended from outside" if status == "lost" else f"failed with exit code {status}"
        output = "".join(f"\n  | {line}" for line in lines.last)
        raise StageError(f'stage "{step.name}" {how}{output}', "The next apply resumes at this stage.")
