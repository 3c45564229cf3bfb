"""Hands a command to the helper. Whatever is in doubt, the command runs in this process instead."""

import json
import os
import signal
import socket
import sys
from contextlib import suppress

from .meeting import INTERRUPT, READY, address, idle_seconds, session_goes_on, start_variables, trusted_peer

_PATIENCE_SECONDS = 2
# Such a path means another file in another process.
_OWN_FILES = ("/dev/fd/", "/proc/self/")


def suits_helper() -> bool:
    if sys.platform != "linux" or not idle_seconds() or None in (sys.stdin, sys.stdout, sys.stderr):
        return False
    # A helper would end at once if this command led the session. A group of 0 is outside this container.
    if not session_goes_on() or os.getsid(0) == os.getpid() or not os.getpgrp():
        return False
    return not any(start in text for text in (*sys.argv, *os.environ.values()) for start in _OWN_FILES)


def _hand_over(connection: socket.socket) -> bool:
    """The command cannot begin before the last byte of the request has been sent."""
    try:
        connection.settimeout(_PATIENCE_SECONDS)
        connection.connect(address())
        if not trusted_peer(connection) or connection.recv(1) != READY:
            return False
        connection.settimeout(None)
        folder = os.open(".", os.O_PATH)
        socket.send_fds(connection, [READY], [0, 1, 2, folder])
        os.close(folder)
        connection.sendall(json.dumps([sys.argv, dict(os.environ)]).encode() + b"\n")
    except OSError:
        return False
    return True


def run_in_helper() -> int | None:
    """The command's exit status, or `None` if no helper has taken it."""
    with socket.socket(socket.AF_UNIX) as connection:
        if not _hand_over(connection):
            return None

        def pass_on(number: int, frame: object) -> None:
            with suppress(OSError):
                connection.send(INTERRUPT)

        if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
            signal.signal(signal.SIGINT, pass_on)
        with suppress(OSError):
            if status := connection.recv(1):
                return status[0]
    print("Error: the process that ran this command was killed.", file=sys.stderr)
    return 1


def start_helper() -> None:
    """It stays in this session, so that the commands that it runs have this terminal."""
    import subprocess

    with suppress(OSError):
        subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.helper"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env=start_variables(),
            process_group=0,
        )
