"""An array, a job of two tasks, and a job that requeues itself on submitit's signal."""

import os
import subprocess
import time
from pathlib import Path

import submitit


def square(n: int) -> int:
    return n * n


def rank() -> tuple[int, int]:
    environment = submitit.JobEnvironment()
    return environment.global_rank, environment.num_tasks


class Interrupted(submitit.helpers.Checkpointable):
    """Waits to be preempted in its first run, and returns in its second."""

    def __call__(self) -> int:
        restarts = int(os.environ.get("SLURM_RESTART_COUNT", "0"))
        if restarts == 0:
            Path("waiting").touch()
            time.sleep(600)
        return restarts


executor = submitit.AutoExecutor(folder="logs")
assert executor.cluster == "slurm"
executor.update_parameters(timeout_min=10, slurm_partition="cpu", mem_gb=1, slurm_array_parallelism=2)
interrupted = executor.submit(Interrupted())
squares = executor.map_array(square, range(4))
executor.update_parameters(tasks_per_node=2)
ranks = executor.submit(rank)

while not Path("waiting").exists():
    time.sleep(0.05)
subprocess.run(["scancel", interrupted.job_id, "--signal", "USR2"], check=True)

results = [job.result() for job in squares], ranks.results(), interrupted.result()
while {job.watcher.get_state(job.job_id, mode="force") for job in squares} != {"COMPLETED"}:
    time.sleep(0.1)
print("squares {} ranks {} restarts {}".format(*results))
