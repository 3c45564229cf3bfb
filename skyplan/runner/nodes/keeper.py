"""Starts every command of one workspace's `local` nodes, and lives for as long as any of them does.

A process behind one Landlock wall cannot look into those behind another. Nodes are found and ended by the variables of
their processes, so all of them must descend from one process, whichever runner asks.
"""

import hmac
import json
import os
import select
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

from skyplan.agent.processes import adopt_orphans, end_tree
from skyplan.runner.wall import raise_wall

from .relay import KEY

_POLL_SECONDS = 0.2
_GREETING_SECONDS = 30
_CANNOT_RUN = 127


class _Keeper:
    def __init__(self, key: bytes) -> None:
        self._key = key
        self._mutex = threading.Lock()
        self._running: dict[int, subprocess.Popen[bytes]] = {}

    def _run(self, connection: socket.socket, argv: list[str], environ: dict[str, str], streams: list[int]) -> int:
        into, out, err = streams
        with self._mutex:
            try:
                process = subprocess.Popen(
                    argv, stdin=into, stdout=out, stderr=err, env=environ, cwd="/", start_new_session=True
                )
            except OSError as error:
                os.write(err, f"cannot run {argv[0]}: {error.strerror}\n".encode())
                return _CANNOT_RUN
            self._running[process.pid] = process
        ended, watched = os.pidfd_open(process.pid), select.poll()
        watched.register(ended, select.POLLIN)
        watched.register(connection, select.POLLIN)
        while ended not in dict(watched.poll()):
            # With no signal, the runner has died. A step that it began is not cut short.
            if number := connection.recv(1):
                os.killpg(process.pid, number[0])
            else:
                watched.unregister(connection)
        os.close(ended)
        with self._mutex:
            status = self._running.pop(process.pid).wait()
        return 128 - status if status < 0 else status

    def _serve(self, connection: socket.socket) -> None:
        streams: list[int] = []
        with connection, suppress(OSError, ValueError):
            try:
                connection.settimeout(_GREETING_SECONDS)
                key, streams, _, _ = socket.recv_fds(connection, len(self._key), 3)
                if not hmac.compare_digest(key, self._key):
                    return
                request = json.loads(connection.makefile("rb").readline())
                connection.settimeout(None)
                if request:
                    connection.send(bytes([self._run(connection, request["argv"], request["environ"], streams)]))
                else:
                    # A runner keeps this open, so that the keeper stays while it works.
                    connection.send(b"\0")
                    connection.recv(1)
            finally:
                for stream in streams:
                    os.close(stream)

    def _has_children(self) -> bool:
        """It also collects the orphans that have ended."""
        try:
            with self._mutex:
                while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                    if ended.si_pid in self._running:
                        break
                    os.waitpid(ended.si_pid, 0)
        except ChildProcessError:
            return False
        return True

    def work(self, listening: socket.socket) -> None:
        adopt_orphans()
        while True:
            if select.select([listening], [], [], _POLL_SECONDS)[0]:
                threading.Thread(target=self._serve, args=[listening.accept()[0]], daemon=True).start()
            elif not self._has_children() and threading.active_count() == 1:
                return


def main() -> None:
    """It gets the listening socket as its input, and `raise_wall`'s arguments as JSON."""
    keeper, listening = _Keeper(Path(KEY).read_bytes()), socket.socket(fileno=0)
    adopt_orphans()
    if (inner := os.fork()) == 0:
        raise_wall(**json.loads(sys.argv[1]))
        keeper.work(listening)
        return
    # This half stays outside the wall. If a job kills the keeper, it ends what no later keeper could find.
    listening.close()
    os.waitpid(inner, 0)
    end_tree(f"keeper-{inner}")


if __name__ == "__main__":
    main()
