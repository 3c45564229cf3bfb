"""Installs the agent on a node, and speaks to it."""

import hashlib
import io
import json
import tarfile
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import Field, field_serializer

import skyplan.agent
from skyplan.agent import AFTER_STREAM, PROTOCOL
from skyplan.setup.boot import start_at_boot
from skyplan.setup.environment import install_environment
from skyplan.setup.link import Link, node_script, script_text
from skyplan.setup.runtime import python_on
from skyplan.transport.base import Sink, shell_file
from skyplan_schemas.base import Model
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.provider_errors import ProviderError, UnreachableError
from skyplan_schemas.states import JobState

_NOT_INSTALLED = 90
_HINTS = {
    "older": "Run `skyplan apply`, which upgrades it without harming its jobs.",
    "newer": "A newer skyplan set this cluster up. Upgrade yours.",
    "resting": "Wait until it is parked, and then run `skyplan start`.",
    "no-job": "`skyplan jobs list` shows its jobs.",
    "failed": "Check that the node's disk has room.",
}


class AgentError(SkyplanError):
    def __init__(self, code: str, message: str) -> None:
        if code in ("older", "newer"):
            message = f"the agent on the node is {code} than this skyplan, and cannot do that"
        super().__init__(message, _HINTS.get(code, ""))
        self.code = code


class NoAgentError(SkyplanError):
    def __init__(self) -> None:
        super().__init__("it has no jobs", "Give it a `run`, or use `skyplan exec`.")


class AgentJob(Model):
    """A row of the head's job table."""

    id: int
    name: str
    """`run`, `exec`, or `job` for an attempt of a job that the controller runs. JSON has `shown_name` here."""
    title: str = Field(default="", exclude=True)
    """The name that a person gave it."""
    priority: int = 0
    status: JobState
    exit_code: int | None = None
    reason: str = ""
    task_id: str = ""
    summary: str = ""
    num_nodes: int = 1
    gpus: int = 0
    submitted_at: float | None = None
    started_at: float | None = None
    ended_at: float | None = None
    token: str = Field(default="", exclude=True)
    places: dict[int, list[int]] = Field(default_factory=dict, exclude=True)
    record: dict[str, Any] = Field(default_factory=dict, exclude=True)
    """For `run`, what the state holds of it, so that a lost state can be rebuilt."""

    @property
    def active(self) -> bool:
        return self.status.active

    @property
    def shown_name(self) -> str:
        return self.title or self.name

    @field_serializer("name", when_used="json")
    def _show_name(self, name: str) -> str:
        return self.shown_name

    @property
    def log_folder(self) -> str:
        """Under the head's home. It has run.log, and rank-N.log for a job of several nodes."""
        return f"sky_logs/{self.id}-{self.name}"


class AgentStatus(Model):
    run: AgentJob | None = None
    jobs: list[AgentJob] = Field(default_factory=list)
    """Those that have not ended."""
    resting: dict[str, Any] | None = None
    daemon: bool = True
    """Whether the daemon runs, or is being started again."""
    armed: bool = True
    """Whether it has been told when to park."""
    held_up: str = ""
    """Why it has not parked the cluster, although that is due."""

    @property
    def unguarded(self) -> str:
        """For a cluster that asks for autostop or `max_lifetime`: why nothing would park it."""
        if not self.armed:
            return "autostop is not armed on the head"
        return "" if self.daemon else "the agent on the head is not running"


def agent_script(name: str) -> str:
    return node_script() + shell_file(skyplan.agent.__file__, name)


@cache
def _bundle() -> tuple[str, bytes]:
    folder = Path(skyplan.agent.__file__).parent
    files = {f"agent/{path.name}": path.read_bytes() for path in sorted(folder.iterdir()) if path.is_file()}
    files["agent/enter.sh"] = agent_script("enter.sh").encode()
    files["agent/job.sh"] = node_script("launch.sh").encode() + files["agent/job.sh"]
    files["agent/buckets.sh"] = script_text("buckets.sh").encode()
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w", format=tarfile.USTAR_FORMAT) as tar:
        for name, content in (files | {"complete": b""}).items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return hashlib.sha256(archive.getvalue()).hexdigest()[:16], archive.getvalue()


class _Reply:
    """The first line is JSON, and whatever follows it goes to the sink."""

    def __init__(self, sink: Sink | None) -> None:
        self._sink = sink
        self._line = bytearray()
        self.value: dict[str, Any] = {}

    def __call__(self, data: bytes) -> None:
        if not self.value:
            line, newline, data = data.partition(b"\n")
            self._line += line
            if newline:
                self.value.update(json.loads(self._line))
        if data and self._sink:
            self._sink(data)


class Agent:
    """It runs outside any container, so that it outlives one and can stop the machine."""

    def __init__(self, link: Link) -> None:
        self.link = link.host

    def install(self) -> bool:
        """Returns whether the node has never had an agent."""
        version, archive = _bundle()
        install_environment(self.link)
        said = self.link.run(agent_script("install.sh"), [version, python_on(self.link)], [archive])
        return "new" in said.check("install the agent")

    def install_unless_current(self) -> None:
        if "yes" not in self.link.run(agent_script("is_current.sh"), [_bundle()[0]]).check("look for the agent"):
            self.install()

    def is_up_to_date(self) -> bool:
        """Whether it is there, and gives jobs the environment that stages and sessions get."""
        try:
            return bool(self.peek("has_environment")["found"])
        except NoAgentError:
            return False
        except AgentError as error:
            if error.code != "older":
                raise
            return False

    def start_at_boot(self) -> bool:
        start_at_boot(self.link)
        return "yes" in self.link.run(agent_script("at_boot.sh"), []).check("have the agent start at boot")

    def mark(self, name: str, digest: str | None) -> None:
        self.link.run(agent_script("mark.sh"), [name, digest or "", "every boot"]).check("record a step")

    def stream(self, verb: str, arguments: Mapping[str, object], sink: Sink | None, reply: dict[str, Any]) -> None:
        """`reply` is filled in as soon as it comes, so that it is known even if the connection then breaks."""
        request = json.dumps({"protocol": PROTOCOL, "verb": verb, "arguments": arguments}).encode() + b"\n"
        reader = _Reply(sink)
        try:
            result = self.link.run(agent_script("enter.sh"), ["request"], [request], reader)
        finally:
            reply.update(reader.value)
        if result.status == _NOT_INSTALLED:
            raise NoAgentError
        if result.status > 128:
            raise UnreachableError(f"node {self.link.rank} ended the request, and may be stopping")
        result.check("ask the agent")
        if not reply:
            raise ProviderError("the agent gave no answer")
        if "error" in reply:
            raise AgentError(reply["error"], reply["message"])
        if last := result.stderr.partition(f"\n{AFTER_STREAM}".encode())[2].partition(b"\n")[0]:
            # A line that was cut short only costs a request.
            with suppress(ValueError):
                reply.update(json.loads(last))

    def peek(self, verb: str, **arguments: object) -> dict[str, Any]:
        """Ask, and start nothing."""
        reply: dict[str, Any] = {}
        self.stream(verb, arguments, None, reply)
        return reply

    def ask(self, verb: str, **arguments: object) -> dict[str, Any]:
        """Ask, and start the daemon if it is not there."""
        reply = self.peek(verb, **arguments)
        if not reply["daemon"]:
            self.start_daemon()
        return reply

    def start_daemon(self) -> None:
        self.link.transport.spawn(["sh", "-c", agent_script("enter.sh"), "skyplan", "daemon"])

    def jobs(self, verb: str, **arguments: object) -> list[AgentJob]:
        return [AgentJob(**job) for job in self.ask(verb, **arguments)["jobs"]]

    def look(self) -> AgentStatus:
        """The status, with nothing started. A head that has no agent is not armed."""
        try:
            return AgentStatus(**self.peek("status"))
        except NoAgentError:
            return AgentStatus(armed=False, daemon=False)

    def status(self) -> AgentStatus:
        return AgentStatus(**self.ask("status"))
