"""Joins standard input and output to a port of this node. The first byte of output says that it is connected."""

import os
import socket
import sys
import threading


def send(connection: socket.socket) -> None:
    for data in iter(lambda: os.read(0, 65536), b""):
        connection.sendall(data)
    connection.shutdown(socket.SHUT_WR)


def main(port: int) -> None:
    try:
        connection = socket.create_connection(("127.0.0.1", port))
    except OSError as error:
        sys.exit(error.strerror)
    threading.Thread(target=send, args=(connection,), daemon=True).start()
    data = b"+"
    while data:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
        data = connection.recv(65536)


if __name__ == "__main__":
    main(int(sys.argv[1]))
