"""`executor=local`: worker processes on this machine.

loky's pool does not fit: it restarts a worker that grows by 300 MB, as importing TensorFlow does,
and one crash fails every task in the pool.
"""

from contextlib import suppress
from dataclasses import dataclass
from queue import PriorityQueue

from fer_lab.execution.allocation import count_cpus, make_gpu_environment
from fer_lab.execution.base import Executor, Workers
from fer_lab.execution.pool import MAX_ATTEMPTS, WorkerPool
from fer_lab.execution.process import ProcessExitError, TaskTimeoutError, WorkerProcess
from fer_lab.execution.shared import Task
from fer_lab.types import PositiveFloat, PositiveInt


class LocalWorkers(WorkerPool):
    """Up to `count` processes, each started by its first task. See `LocalExecutor`."""

    def __init__(self, count: int, timeout: float | None = None, gpus: int | None = None) -> None:
        super().__init__(count)
        self._timeout = timeout
        self._gpu_count = gpus
        self._processes: list[WorkerProcess] = []
        # The lowest index comes first: that process has imported and built the most already.
        self._idle_indices: PriorityQueue[int] = PriorityQueue()
        self._cpu_workers = LocalWorkers(count_cpus(), timeout) if gpus else None

    @property
    def local(self) -> Workers:
        return self._cpu_workers or self

    def _start_workers(self) -> None:
        self._processes = [
            WorkerProcess(make_gpu_environment(self._gpu_count, index), self._timeout)
            for index in range(self.count)
        ]
        for index in range(self.count):
            self._idle_indices.put(index)

    def _run_task(self, task: Task) -> bytes:
        index = self._idle_indices.get()
        process = self._processes[index]
        try:
            for _ in range(MAX_ATTEMPTS - 1):
                with suppress(ProcessExitError, TaskTimeoutError):
                    return process.run_task(task)
            return process.run_task(task)
        finally:
            self._idle_indices.put(index)

    def _stop_workers(self) -> None:
        for process in self._processes:
            process.close()
        if self._cpu_workers:
            self._cpu_workers.close()


@dataclass(frozen=True)
class LocalExecutor(Executor):
    """Starts one worker per GPU if `gpus` is set, and otherwise one per CPU.

    Args:
        timeout: Seconds after which a task is killed and retried.
        gpus: The number of GPUs to assign to the workers, round-robin.
    """

    timeout: PositiveFloat | None = None
    gpus: PositiveInt | None = None

    def start(self, workers: int | None) -> Workers:
        return LocalWorkers(workers or self.gpus or count_cpus(), self.timeout, self.gpus)
