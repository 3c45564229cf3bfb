"""Runs one stage on one node, detached, so that it outlives the connection."""

import codecs
import math
import re
import time
import uuid
from collections import deque
from collections.abc import Callable, Mapping

from skyplan.concurrency.retry import retry, setting
from skyplan.transport.base import Transport, detach_script
from skyplan.transport.watchdog import WithoutHeartbeats, connection_patience
from skyplan_schemas.cluster import Stage
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.provider_errors import SilentError, UnreachableError

from .environment.variables import exports
from .link import Link, flag, node_script
from .steps.step import Step

LAST_LINES = 15
_LONGEST_LINE = 1 << 16
# A stage outlives the shell that follows it. These are SIGHUP, SIGKILL, SIGTERM, and any signal as SSH reports it.
_KILLED = (129, 137, 143, 255)
_MOST_FOLLOWERS = 20
_GOES_ON = "The stage goes on, and the next apply attaches to it."
_STATUS = re.compile(r"status (\d+|timeout|lost|prepared)$", re.MULTILINE)


class StageError(SkyplanError):
    pass


class StageFailedError(StageError):
    """The script itself failed, or took too long."""


class CutOffError(StageError):
    """The connection broke, and then the node stayed away or the stage was gone, as after a reboot."""


class FrozenError(StageError):
    """The node stopped answering, and did not come back."""


class Deadline:
    """The node enforces a stage's `timeout`. This is for a node that fails to, as when the stage cannot be killed."""

    def __init__(self, stage: Stage, script: str) -> None:
        self._stage = stage
        # As in stage.sh: the pauses between attempts, and a few seconds to end each.
        pauses = sum(min(2**failures, 30) for failures in range(stage.retries))
        # A script that names the package manager may first wait ten minutes for its lock.
        lock = 600 if re.search(r"\b(apt|dpkg)\b", script, re.ASCII) else 0
        attempts = (stage.retries + 1) * ((stage.timeout or math.inf) + 5)
        self._at = time.monotonic() + lock + attempts + pauses + connection_patience()

    def check(self) -> None:
        if time.monotonic() > self._at:
            raise StageError(
                f'stage "{self._stage.name}" timed out after {self._stage.timeout:g}s, and the node has not ended it',
                "Look at the node with `skyplan ssh`. The next apply resumes at this stage.",
            )


class Lines:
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


def _failure(stage: Stage, status: str) -> str:
    if status == "lost":
        return "was ended from outside"
    how = f"timed out after {stage.timeout:g}s" if status == "timeout" else f"failed with exit code {status}"
    if status == "137":
        how += " (killed, as when a node runs out of memory)"
    return f"{how}, on the last of {stage.retries + 1} attempts" if stage.retries else how


def run_stage(
    link: Link, step: Step, script: str, envs: Mapping[str, str], show: Callable[[str], str], *, again: bool
) -> None:
    """`show` gets each line of output and returns it masked. With `again`, a marker does not stop the stage."""
    stage, host = step.stage, link.host
    assert stage
    deadline = Deadline(stage, script)
    lines = Lines(show)
    runner = node_script("launch.sh", "stage.sh")
    options = f"{math.ceil(stage.timeout or 0)} {stage.retries} {flag(step.every_boot)}"
    # The token makes a call that is repeated after a broken connection the same call.
    what = [uuid.uuid4().hex, str(step.digest), flag(again), options, script, exports(envs)]

    def ensure(detach: str) -> str:
        for _ in range(_MOST_FOLLOWERS):
            args = [runner, "ensure", step.name, str(lines.offset), detach, *what]
            # The script is also its own last argument, which the node keeps as the runner.
            log = WithoutHeartbeats(lines.take)
            result = host.ask('text=$1; shift; set -- "$@" "$text"; eval "$text"', args, stdout=log)
            if result.status not in _KILLED:
                log.flush()
                break
        result.check(f'run the stage "{step.name}"')
        # A program that the login left in the background may write to the same stream.
        return ["lost", *_STATUS.findall(result.stderr.decode(errors="replace"))][-1]

    def to_the_end() -> str:
        # Where detaching is plain shell, it needs no call of its own.
        plain = type(host.transport).spawn is Transport.spawn
        if (status := ensure(detach_script() if plain else "client")) != "prepared":
            return status
        host.transport.spawn(["sh", f"{link.runtime}/stages/{step.name}/runner", "run", step.name])
        return ensure("done")

    with link.checking(deadline.check):
        status, broke = _reconnecting(to_the_end, link)
    lines.flush()
    if status != "0":
        output = "".join(f"\n  | {line}" for line in lines.last)
        ended_from_outside = CutOffError if broke else StageError
        kind = ended_from_outside if status == "lost" else StageFailedError
        raise kind(f'stage "{step.name}" {_failure(stage, status)}{output}', "The next apply resumes at this stage.")


def _reconnecting(follow: Callable[[], str], link: Link) -> tuple[str, bool]:
    """The status, and whether the connection broke. The time allowed counts from the last break."""
    broke = False
    while True:
        try:
            return follow(), broke
        except SilentError as error:
            try:
                if not error.retry_for:
                    raise
                retry(link.markers, min(error.retry_for, setting("SKYPLAN_SSH_TIMEOUT", 60)), link.pause)
            except UnreachableError:
                raise FrozenError(error.message, f"{error.hint} {_GOES_ON}") from None
        except UnreachableError:
            if broke:
                link.pause(1)
            try:
                retry(link.markers, setting("SKYPLAN_SSH_TIMEOUT", 60), link.pause)
            except UnreachableError as error:
                raise CutOffError(error.message, _GOES_ON) from None
        broke = True
