"""Minimises (x - 3)^2 at one learning rate."""

import os

rate, x = float(os.environ["RATE"]), 0.0
for _ in range(20):
    x -= rate * 2 * (x - 3)
print(f"rate {rate}: loss {(x - 3) ** 2:.4f}")
