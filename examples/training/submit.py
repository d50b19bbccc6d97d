"""Runs two functions as jobs with submitit. The second keeps its progress when it is preempted or out of time."""

import sys
import time
from pathlib import Path

import submitit


def add(a: int, b: int) -> int:
    return a + b


class Counter(submitit.helpers.Checkpointable):
    """On its warning signal, submitit pickles this object and requeues the job."""

    def __init__(self) -> None:
        self.done = 0
        self.runs = 0

    def __call__(self, steps: int) -> str:
        self.runs += 1
        Path(f"counting-{submitit.JobEnvironment().job_id}").touch()
        while self.done < steps:
            time.sleep(0.1)  # real work takes longer
            self.done += 1
        return f"steps {self.done} runs {self.runs}"


if __name__ == "__main__":
    executor = submitit.AutoExecutor(folder="logs")
    executor.update_parameters(timeout_min=1)
    total = executor.submit(add, 5, 7)
    executor.update_parameters(timeout_min=60, name="count")
    count = executor.submit(Counter(), int(sys.argv[1]) if len(sys.argv) > 1 else 10)
    print(total.result(), count.result())
