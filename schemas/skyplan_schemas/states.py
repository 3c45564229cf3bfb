"""The states of machines and jobs. The values are stored, and some come from the agent, so none may change."""

from enum import StrEnum


class Power(StrEnum):
    PENDING = "pending"
    RUNNING = "running"
    STOPPING = "stopping"
    STOPPED = "stopped"
    HALTED = "halted"
    """Shut down from inside, and still billed. It can be started, or stopped properly."""
    TERMINATING = "terminating"
    TERMINATED = "terminated"


class JobState(StrEnum):
    PENDING = "pending"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
    LOST = "lost"
    """Its node stopped or went away before it ended."""
    UNKNOWN = "unknown"
    """Its head is gone, and it may or may not have ended first."""

    @property
    def active(self) -> bool:
        return self in (JobState.PENDING, JobState.RUNNING)


class ParkReason(StrEnum):
    STOP = "stop"
    AUTOSTOP = "autostop"
    AUTODOWN = "autodown"
    MAX_LIFETIME = "max_lifetime"


class Unsaved(StrEnum):
    """What went wrong as a head parked its cluster."""

    HOOK = "hook"
    FLUSH = "flush"
    LOGS = "logs"
    COPY = "copy"
    WORKER = "worker"
    REFUSED = "refused"
