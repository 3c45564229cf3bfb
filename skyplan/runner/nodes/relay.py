"""Has the keeper run a command with this process's variables and streams: relay.py FOLDER COMMAND...

It runs once for each command, so it imports little, and nothing of skyplan.
"""

import json
import os
import signal
import socket
import sys

SOCKET, KEY = "socket", "key"


def call(request: dict[str, object]) -> socket.socket:
    """From the keeper's folder, because a socket's whole path may be too long."""
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(SOCKET)
    # Landlock does not keep another workspace's jobs from the socket, but it does from this file.
    with open(KEY) as key:
        socket.send_fds(connection, [key.read().encode()], [0, 1, 2] if request else [])
    connection.sendall(json.dumps(request).encode() + b"\n")
    return connection


def main() -> int:
    os.chdir(sys.argv[1])
    try:
        connection = call({"argv": sys.argv[2:], "environ": dict(os.environ)})
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGWINCH):
            signal.signal(number, lambda caught, _: connection.send(bytes([caught])))
        return connection.recv(1)[0]
    except (OSError, IndexError):
        print("the process that keeps this workspace's local nodes has ended", file=sys.stderr)
        return 255


if __name__ == "__main__":
    sys.exit(main())
