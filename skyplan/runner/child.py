"""The life of one runner, from the fork to its exit."""

import gc
import os
import signal
import sys
import threading
import traceback
from contextlib import ExitStack
from functools import partial
from multiprocessing.connection import Connection
from typing import NoReturn

from skyplan.cli.main import exit_status_of
from skyplan.cli.output import watch_output
from skyplan.server.channel import CONTROLLER, Task, receive

from .commands import carry_out
from .context import Context
from .host import Host
from .limits import limited
from .setting import enter

# Its input, output and errors, its requests to the server, and its lifeline.
DESCRIPTORS = 5


def _end() -> NoReturn:
    """With the programs that it has started, such as ssh. Whatever it began is in the state."""
    os.killpg(0, signal.SIGKILL)
    raise AssertionError


def _watch(lifeline: int) -> None:
    try:
        while os.read(lifeline, 1):
            os.kill(os.getpid(), signal.SIGINT)
    finally:
        _end()


def _work(task: Task, host: Host, lifeline: int) -> None:
    try:
        caller, root = enter(task, host)
    finally:
        # A thread that began before the confinement would stay outside it.
        threading.Thread(target=_watch, args=[lifeline], daemon=True).start()
    with ExitStack() as limits:
        if not task.own_root:
            # A controller loads no spec, and works for as long as there is work.
            seconds = None if task.request.command == CONTROLLER else task.cpu_seconds
            limits.enter_context(limited(task.memory_bytes, seconds))
        carry_out(Context(task, host, caller, root))


def run_child(descriptors: list[int]) -> NoReturn:
    os.setsid()
    try:
        gc.set_threshold(1_000_000)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        *streams, requests, lifeline = descriptors
        for number, descriptor in enumerate(streams):
            os.dup2(descriptor, number)
            os.close(descriptor)
        os.set_inheritable(requests, False)
        os.set_inheritable(lifeline, False)
        sys.stdin = open(0, closefd=False)  # noqa: SIM115
        sys.stdout = open(1, "w", 1, "utf-8", closefd=False)  # noqa: SIM115
        sys.stderr = open(2, "w", 1, "utf-8", closefd=False)  # noqa: SIM115
        watch_output()
        connection = Connection(requests)
        host, task = Host(connection), Task.model_validate_json(receive(connection)[1])
        try:
            code = exit_status_of(partial(_work, task, host, lifeline))
        except Exception as error:
            # The error's own text may hold a secret.
            place = traceback.extract_tb(error.__traceback__)[-1]
            where = f"{os.path.basename(place.filename)}:{place.lineno}"
            print(
                f"Error: unexpected {type(error).__name__} on the server, at {where}.\nThis is a bug.", file=sys.stderr
            )
            code = 1
        host.ask("exit", code=code)
    finally:
        _end()
