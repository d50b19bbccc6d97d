"""Fits y = 3x with DistributedDataParallel. A run that is cut short goes on from its last checkpoint."""

import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist

CHECKPOINT = Path("torch.ckpt")


def main(epochs: int) -> None:
    dist.init_process_group("gloo")  # "nccl" on GPUs
    model = torch.nn.Linear(1, 1, bias=False)
    first = 0
    if CHECKPOINT.exists():
        saved = torch.load(CHECKPOINT)
        model.load_state_dict(saved["model"])
        first = saved["epoch"] + 1
    shared = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(shared.parameters(), lr=0.1)
    x = torch.tensor([[dist.get_rank() + 1.0]])
    for epoch in range(first, epochs):
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(shared(x), 3 * x).backward()
        optimizer.step()
        if dist.get_rank() == 0:
            # A rename is all or nothing, so a job that is killed now leaves a whole checkpoint.
            torch.save({"model": model.state_dict(), "epoch": epoch}, "torch.ckpt.new")
            os.replace("torch.ckpt.new", CHECKPOINT)
    if dist.get_rank() == 0:
        print(f"ranks {dist.get_world_size()} from epoch {first} weight {model.weight.item():.2f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 20)
