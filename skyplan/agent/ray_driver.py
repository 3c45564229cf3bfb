"""Runs on its own under Ray's Python: ray_driver.py ADDRESS wait LABEL... | ray_driver.py ADDRESS relay PIPES"""

from __future__ import annotations

import contextlib
import json
import logging
import os
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import Any

import ray
from ray.util.placement_group import placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

_SHARE = 0.01
_PLACEMENT_SECONDS = 300


class RankPipe:
    """An actor that starts a rank on its node. If it goes, the rank's input ends, and so does the job."""

    def __init__(self, command: list[str]) -> None:
        self._pipe, far_end = socket.socketpair()
        environment = json.loads(os.environ["SKYPLAN_NODE_ENVIRONMENT"])
        with far_end:
            end = far_end.fileno()
            subprocess.Popen(command, stdin=end, stdout=end, env=environment, start_new_session=True)

    def send(self, data: bytes) -> None:
        self._pipe.sendall(data)

    def receive(self) -> bytes:
        data = self._pipe.recv(1 << 20)
        # Each call is costly, so it takes all that there is.
        with contextlib.suppress(BlockingIOError):
            while data and len(data) < 1 << 20 and (more := self._pipe.recv(1 << 20, socket.MSG_DONTWAIT)):
                data += more
        return data


def _to_rank(pipe: socket.socket, actor: Any) -> None:
    with contextlib.suppress(OSError, ray.exceptions.RayError):
        while data := pipe.recv(1 << 16):
            ray.get(actor.send.remote(data))


def _from_rank(pipe: socket.socket, actor: Any) -> None:
    with contextlib.suppress(OSError, ray.exceptions.RayError):
        while data := ray.get(actor.receive.remote()):
            pipe.sendall(data)
    with contextlib.suppress(OSError):
        pipe.shutdown(socket.SHUT_RDWR)


def relay(pipes: dict[str, int]) -> None:
    group = placement_group([{label: _SHARE} for label in pipes], strategy="STRICT_SPREAD")
    if not group.wait(_PLACEMENT_SECONDS):
        sys.exit("skyplan: not every node is in the Ray cluster")
    command = ["sh", "-c", Path(__file__).with_name("enter.sh").read_text(), "skyplan", "rank"]
    remote: Any = ray.remote(RankPipe)
    senders = []
    for index, (label, descriptor) in enumerate(pipes.items()):
        place = PlacementGroupSchedulingStrategy(group, placement_group_bundle_index=index)
        options = {"num_cpus": 0, "resources": {label: _SHARE}, "max_concurrency": 2, "scheduling_strategy": place}
        ends = socket.socket(fileno=descriptor), remote.options(**options).remote(command)
        ends[0].setblocking(True)
        threading.Thread(target=_from_rank, args=ends, daemon=True).start()
        senders.append(threading.Thread(target=_to_rank, args=ends))
        senders[-1].start()
    for thread in senders:
        thread.join()


def wait(labels: list[str]) -> None:
    while not set(labels) <= {label for node in ray.nodes() if node["Alive"] for label in node["Resources"]}:
        time.sleep(0.3)


if __name__ == "__main__":
    address, verb, *words = sys.argv[1:]
    ray.init(_node_ip_address=address, logging_level=logging.ERROR, log_to_driver=False)
    if verb == "wait":
        wait(words)
    else:
        relay(json.loads(words[0]))
    os._exit(0)
