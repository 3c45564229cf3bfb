"""The helper process. It ends when it is idle for long, when its session ends, or when its code is out of date."""

import atexit
import json
import os
import select
import signal
import socket
import sys
import threading
import time
from contextlib import suppress

from .code import LoadedCode
from .meeting import READY, address, idle_seconds, session_goes_on, trusted_peer

_TICK_SECONDS = 1
_SIGNAL_SECONDS = 0.1


def _become(connection: socket.socket, client: int) -> None:
    """Takes the client's streams, folder, arguments and variables."""
    # In its process group, Ctrl-Z works, and programs such as a ProxyCommand can ask questions on the terminal.
    os.setpgid(0, os.getpgid(client))
    connection.sendall(READY)
    _, descriptors, _, _ = socket.recv_fds(connection, 1, 4)
    *streams, folder = descriptors
    with connection.makefile("rb") as file:
        request = file.readline()
    sys.argv, variables = json.loads(request[: request.index(b"\n")])
    os.environ.clear()
    os.environ.update(variables)
    os.fchdir(folder)
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        os.dup2(streams[number], number)
        before = getattr(sys, name)
        by_line = os.isatty(number) or name == "stderr" or before.write_through
        mode, buffering = "w" if number else "r", 1 if by_line else -1
        setattr(sys, name, open(number, mode, buffering, before.encoding, before.errors, closefd=False))  # noqa: SIM115
    for descriptor in descriptors:
        os.close(descriptor)


def _follow_client(connection: socket.socket) -> None:
    """This process is interrupted once for each interrupt of the client, and dies with it."""
    received, noted = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(noted)
    main_thread = threading.get_ident()

    def was_interrupted() -> bool:
        while select.select([received], [], [], _SIGNAL_SECONDS)[0]:
            if os.read(received, 1)[0] == signal.SIGINT:
                return True
        return False

    def listen() -> None:
        with suppress(OSError):
            while connection.recv(1):
                # Ctrl-C reaches both processes, and `kill` reaches the client alone.
                if not was_interrupted():
                    signal.pthread_kill(main_thread, signal.SIGINT)
                    was_interrupted()
        os.kill(os.getpid(), signal.SIGKILL)

    threading.Thread(target=listen, daemon=True).start()


class Helper:
    def __init__(self) -> None:
        self._client: socket.socket | None = None
        self._status = 1
        # It comes before the imports, so that it runs after all that they register.
        atexit.register(self._report)

    def _report(self) -> None:
        """Spares the client the time that Python takes to put everything away."""
        if self._client is None:
            return
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError):
                stream.flush()
        os.closerange(0, 3)
        with suppress(OSError):
            self._client.send(bytes([self._status & 0xFF]))
        os._exit(self._status)

    def _run_command(self, connection: socket.socket, client: int) -> None:
        from skyplan.cli.main import run_as_program

        _become(connection, client)
        self._client = connection
        _follow_client(connection)
        self._status = run_as_program()

    def serve(self) -> None:
        with socket.socket(socket.AF_UNIX) as listener:
            # Of two helpers only one gets the address. Until it listens, commands run by themselves.
            listener.bind(address())
            code = LoadedCode()
            listener.listen()
            used_at = time.monotonic()
            while time.monotonic() < used_at + idle_seconds() and session_goes_on():
                with suppress(ChildProcessError):
                    os.waitpid(-1, os.WNOHANG)
                if not select.select([listener], [], [], _TICK_SECONDS)[0]:
                    continue
                connection, _ = listener.accept()
                if client := trusted_peer(connection):
                    if not code.is_current():
                        return
                    if os.fork() == 0:
                        listener.close()
                        self._run_command(connection, client)
                        return
                    used_at = time.monotonic()
                connection.close()


if __name__ == "__main__":
    Helper().serve()
