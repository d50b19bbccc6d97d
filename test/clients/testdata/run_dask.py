"""Two workers, each a job, that compute a sum and are then cancelled."""

import os

from dask_jobqueue import SLURMCluster
from distributed import Client


def square(n: int) -> int:
    return n * n


def job_id() -> str:
    return os.environ["SLURM_JOB_ID"]


if __name__ == "__main__":
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with SLURMCluster(
        cores=1,
        memory="1GB",
        queue="cpu",
        walltime="00:10:00",
        log_directory="logs",
        nanny=False,
        scheduler_options=options,
        worker_extra_args=["--host", "127.0.0.1", "--no-dashboard"],
    ) as cluster:
        cluster.scale(jobs=2)
        with Client(cluster) as client:
            client.wait_for_workers(2)
            total = sum(client.gather(client.map(square, range(10))))
            jobs = set(client.run(job_id).values())
    print("sum", total, "jobs", len(jobs))
