"""Data-parallel gradient descent, with an all-reduce over plain sockets."""

import json
import os
import socket
import time

RANK, WORLD_SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
MASTER = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])


def meet():
    """Rank 0 gets a stream to each other rank, and they get one to it."""
    if RANK == 0:
        with socket.create_server(MASTER) as server:
            return [server.accept()[0].makefile("rw") for _ in range(WORLD_SIZE - 1)]
    while True:
        try:
            return [socket.create_connection(MASTER).makefile("rw")]
        except ConnectionRefusedError:
            time.sleep(0.1)


def mean(values, peers):
    if RANK:
        print(json.dumps(values), file=peers[0], flush=True)
        return json.loads(peers[0].readline())
    rows = [values, *(json.loads(peer.readline()) for peer in peers)]
    result = [sum(row[index] for row in rows) / WORLD_SIZE for index in range(len(values))]
    for peer in peers:
        print(json.dumps(result), file=peer, flush=True)
    return result


peers = meet()
shard = [(x / 100, 3 * x / 100 + 1) for x in range(-100, 100)][RANK::WORLD_SIZE]
slope = offset = 0.0
for _ in range(100):
    errors = [(x, slope * x + offset - y) for x, y in shard]
    own = [sum(x * error for x, error in errors) / len(shard), sum(error for _, error in errors) / len(shard)]
    gradient = mean(own, peers)
    slope, offset = slope - gradient[0], offset - gradient[1]
print(f"y = {slope:.2f} x + {offset:.2f}")
