"""Runs one of the agent's programs in a copy of this process, which is much quicker than starting Python again."""

from __future__ import annotations

import contextlib
import gc
import os
import signal
import subprocess
import sys
import time
import traceback
from typing import Callable


def _run_in_child(program: Callable[[], None], pipe: int, errors: int) -> int:
    # The collector must not close one of the parent's files by a number that has been given out again.
    gc.freeze()
    os.setsid()
    for source, target in ((pipe, 0), (pipe, 1), (errors, 2)):
        os.dup2(source, target)
    # Among them are the locks that show whether the parent lives.
    for descriptor in map(int, os.listdir("/dev/fd")):
        if descriptor > 2:
            with contextlib.suppress(OSError):
                os.close(descriptor)
    try:
        program()
    except SystemExit as ending:
        if isinstance(ending.code, str):
            print(ending.code, file=sys.stderr, flush=True)
        return 1
    except Exception:
        traceback.print_exc()
        sys.stderr.flush()
        return 1
    return 0


class Forked:
    """It has a session of its own, and `pipe` for its input and output. The parent must have no other thread."""

    def __init__(self, program: Callable[[], None], pipe: int, errors: int) -> None:
        self._pid = os.fork()
        if not self._pid:
            status = 1
            try:
                status = _run_in_child(program, pipe, errors)
            finally:
                os._exit(status)

    def wait(self, timeout: float) -> None:
        began = time.monotonic()
        while self._pid and not os.waitpid(self._pid, os.WNOHANG)[0]:
            if time.monotonic() > began + timeout:
                raise subprocess.TimeoutExpired("a rank", timeout)
            time.sleep(0.001 + (time.monotonic() - began) / 4)
        self._pid = 0

    def kill(self) -> None:
        if self._pid:
            os.kill(self._pid, signal.SIGKILL)
