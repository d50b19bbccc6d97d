"""A block of workers that Parsl submits, starts with srun, polls and cancels."""

import parsl
from parsl.config import Config
from parsl.executors import HighThroughputExecutor
from parsl.launchers import SrunLauncher
from parsl.providers import SlurmProvider


@parsl.python_app
def double(n: int) -> tuple[int, bool]:
    import os

    return 2 * n, "SLURM_STEP_ID" in os.environ


if __name__ == "__main__":
    provider = SlurmProvider(partition="cpu", walltime="00:10:00", launcher=SrunLauncher(), init_blocks=1, max_blocks=1)
    executor = HighThroughputExecutor(address="127.0.0.1", max_workers_per_node=1, provider=provider)
    with parsl.load(Config(executors=[executor], strategy_period=0.5, usage_tracking=0)):
        results = [future.result() for future in [double(n) for n in range(4)]]
    print("doubles", [value for value, _ in results], "in a job", all(inside for _, inside in results))
