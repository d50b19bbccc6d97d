"""Fits y = 3x with JAX, which finds the other processes in Slurm's variables. It goes on from its last checkpoint."""

import json
import os
import sys
from pathlib import Path

import jax
from jax.experimental.multihost_utils import process_allgather

CHECKPOINT = Path("jax.ckpt")


def loss(weight: float, x: float) -> float:
    return (weight * x - 3 * x) ** 2


def main(epochs: int) -> None:
    jax.distributed.initialize()
    first, weight = json.loads(CHECKPOINT.read_text()) if CHECKPOINT.exists() else (0, 0.0)
    x = jax.process_index() + 1.0
    for epoch in range(first, epochs):
        weight -= 0.1 * float(process_allgather(jax.grad(loss)(weight, x)).mean())
        if jax.process_index() == 0:
            Path("jax.ckpt.new").write_text(json.dumps([epoch + 1, weight]))
            os.replace("jax.ckpt.new", CHECKPOINT)
    if jax.process_index() == 0:
        print(f"ranks {jax.process_count()} from epoch {first} weight {weight:.2f}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 20)
