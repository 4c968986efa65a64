"""The part that local and Dask workers have in common: a queue of tasks, and their futures."""

import threading
from abc import abstractmethod
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, cast
from weakref import WeakValueDictionary

import cloudpickle

from fer_lab.execution.base import WorkerLostError, Workers
from fer_lab.execution.process import ProcessExitError, TaskTimeoutError
from fer_lab.execution.shared import Shared, Task, serialize_task

MAX_ATTEMPTS = 3


class WorkerPool(Workers):
    """Runs tasks in other processes. Each of `count` threads waits for one task at a time."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._threads = ThreadPoolExecutor(count)
        self._shared_by_id: WeakValueDictionary[int, Shared[Any]] = WeakValueDictionary()
        self._start_lock = threading.Lock()
        self._is_started = False
        self._is_closed = False

    @abstractmethod
    def _start_workers(self) -> None:
        """Set up the workers before the first task, and raise if they cannot run tasks."""

    @abstractmethod
    def _run_task(self, task: Task) -> bytes:
        """Run `task` up to `MAX_ATTEMPTS` times, and return the pickled pair (result, error).

        Raises:
            ProcessExitError, TaskTimeoutError: The last attempt failed too.
        """

    @abstractmethod
    def _stop_workers(self) -> None:
        """Make every `_run_task` in progress raise CancelledError."""

    def share[T](self, value: T) -> Shared[T]:
        return self._shared_by_id.setdefault(id(value), Shared(value))

    def submit[T, R](self, function: Callable[[T], R], item: T) -> Future[R]:
        with self._start_lock:
            if not self._is_started and not self._is_closed:
                self._start_workers()
                self._is_started = True
        return self._threads.submit(self._call_in_worker, partial(function, item))

    def _call_in_worker[R](self, call: Callable[[], R]) -> R:
        failure = f"Task failed after {MAX_ATTEMPTS} attempts"
        try:
            reply = self._run_task(serialize_task(call))
        except ProcessExitError as error:
            raise WorkerLostError(
                f"{failure}: {error}. If it ran out of memory, reduce `workers` (now {self.count})."
            ) from None
        except TaskTimeoutError as error:
            raise WorkerLostError(f"{failure}: {error}.") from None
        result, task_error = cloudpickle.loads(reply)
        if task_error is not None:
            raise task_error
        return cast(R, result)

    def close(self) -> None:
        self._is_closed = True
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._stop_workers()
        self._threads.shutdown()
