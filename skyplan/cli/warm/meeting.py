"""How a command and its helper find each other. They must have the same rights, limits, terminal and code."""

import hashlib
import os
import socket
import struct
import sys
from contextlib import suppress

SETTING = "SKYPLAN_KEEP_WARM"
READY, INTERRUPT = b"+", b"!"
_DEFAULT_SECONDS = 600
# What Python and its libraries read as they start. The helper gets no other variable, and so no secret.
_AT_START = {SETTING, "HOME", "PATH", "LANG", "LANGUAGE", "TZ", "TMPDIR", "TEMP", "TMP"}
_AT_START_PREFIXES = ("PYTHON", "PYDANTIC_", "LC_", "LD_", "OPENSSL_", "CRYPTOGRAPHY_")
_INHERITED = ("Umask", "Uid", "Gid", "Groups", "Cap", "NoNewPrivs", "Seccomp", "Cpus_allowed")
# Whether the C library's own signals are ignored depends on how a process was started, and changes as it runs.
_STANDARD_SIGNALS = (1 << 31) - 1


def idle_seconds() -> int:
    """How long a helper waits for the next command. Anything but a whole number means that there is no helper."""
    text = os.environ.get(SETTING) or str(_DEFAULT_SECONDS)
    return int(text) if text.isdecimal() and len(text) < 9 else 0


def session_goes_on() -> bool:
    """A session ends with its leader. One whose leader is outside this container cannot be watched."""
    return os.path.exists(f"/proc/{os.getsid(0)}")


def start_variables() -> dict[str, str]:
    variables = sorted(os.environ.items())
    return {name: value for name, value in variables if name in _AT_START or name.startswith(_AT_START_PREFIXES)}


def circumstances(pid: int) -> list[object]:
    """What a process passes on to its children, and a command cannot hand to a helper."""
    folder = f"/proc/{pid}"
    root = os.stat(f"{folder}/root")
    found: list[object] = [os.getsid(pid), os.getpriority(os.PRIO_PROCESS, pid), root.st_dev, root.st_ino]
    found += [os.readlink(f"{folder}/ns/{name}") for name in sorted(os.listdir(f"{folder}/ns"))]
    with open(f"{folder}/status", errors="replace") as status:
        fields = dict(line.split(":", 1) for line in status)
    found += [value for name, value in fields.items() if name.startswith(_INHERITED)]
    found.append(int(fields["SigIgn"], 16) & _STANDARD_SIGNALS)
    for name in ("cgroup", "limits", "attr/current"):
        # Not every kernel has all of these.
        with suppress(OSError), open(f"{folder}/{name}", "rb") as file:
            found.append(file.read())
    return found


def address() -> str:
    """It is in Linux's abstract namespace, so it leaves no file behind."""
    facts = [sys.executable, __file__, sys.getfilesystemencoding(), start_variables(), circumstances(os.getpid())]
    return "\0skyplan-" + hashlib.sha256(ascii(facts).encode()).hexdigest()[:32]


def trusted_peer(connection: socket.socket) -> int | None:
    """The process at the other end, if it is the user's own and in the same circumstances as this one."""
    credentials = struct.Struct("iII")
    pid, user, _ = credentials.unpack(connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, credentials.size))
    with suppress(OSError):
        if user == os.geteuid() and circumstances(pid) == circumstances(os.getpid()):
            return int(pid)
    return None
