"""Counts the primes in this node's share of the numbers below LIMIT."""

import math
import os

limit = int(os.environ["LIMIT"])
rank, nodes = int(os.environ["SKYPILOT_NODE_RANK"]), int(os.environ["SKYPILOT_NUM_NODES"])
first, end = max(2, limit * rank // nodes), limit * (rank + 1) // nodes

prime = bytearray([1]) * end
for factor in range(2, math.isqrt(end) + 1):
    prime[factor * factor :: factor] = bytes(len(range(factor * factor, end, factor)))
print(f"node {rank} of {nodes} found {sum(prime[first:end]):,} primes from {first:,} to {end - 1:,}")
