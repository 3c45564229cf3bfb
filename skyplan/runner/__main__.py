"""The launcher: it does the imports once, and forks a runner for each set of descriptors that the server sends."""

import gc
import os
import signal
import socket

os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")

from .child import DESCRIPTORS, run_child
from .warm import warm_up


def main() -> None:
    server = socket.socket(fileno=0)
    warm_up()
    # Runners then share these pages, and do not walk them.
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while descriptors := socket.recv_fds(server, 1, DESCRIPTORS)[1]:
        if os.fork() == 0:
            server.detach()
            run_child(descriptors)
        for descriptor in descriptors:
            os.close(descriptor)


if __name__ == "__main__":
    main()
