"""Runs one Ray task on each node of the job."""

import os
import time

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy


@ray.remote
def node_name() -> str:
    return os.environ["SLURMD_NODENAME"]


def main() -> None:
    ray.init(_node_ip_address=os.environ["RAY_ADDRESS"].split(":")[0])
    while len(ray.nodes()) < int(os.environ["SLURM_JOB_NUM_NODES"]):
        time.sleep(0.2)
    places = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in ray.nodes()]
    names = ray.get([node_name.options(scheduling_strategy=place).remote() for place in places])
    print("ran on", *sorted(names))


if __name__ == "__main__":
    main()
