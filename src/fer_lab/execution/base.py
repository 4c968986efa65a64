"""The interfaces through which the rest of the package runs tasks."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import ClassVar

from fer_lab.errors import TransientError
from fer_lab.execution.shared import Shared


class WorkerLostError(TransientError):
    """Every attempt at one task crashed its worker or exceeded `executor.timeout`."""


class Workers(ABC):
    """Runs tasks, up to `count` at a time.

    Example:
        with closing(LocalExecutor().start(2)) as workers:
            table = workers.share(large_array)
            sums = list(workers.map(lambda row: table.get()[row].sum(), range(10)))
    """

    count: int
    is_synchronous: ClassVar[bool] = False
    """Whether `submit` runs the task before it returns."""

    @property
    def local(self) -> "Workers":
        """Workers on this machine, for tasks that read its disk and need no GPU.

        `close` closes them too.
        """
        return self

    @abstractmethod
    def share[T](self, value: T) -> Shared[T]:
        """Return a handle to `value`, which is sent once to each worker and must not change."""

    @abstractmethod
    def submit[T, R](self, function: Callable[[T], R], item: T) -> Future[R]:
        """Schedule `function(item)`.

        Returns:
            A future with the task's result or exception. It raises `WorkerLostError` if no attempt
            at the task returns, and a plain `TransientError` if the cluster fails.
        """

    def map[T, R](self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """Return an iterator over `function(item)` for each of `items`, in order.

        All tasks are submitted at once, and those still queued are cancelled when the iteration
        ends early. Synchronous workers run each task only when its result is requested.
        """
        if self.is_synchronous:
            return (self.submit(function, item).result() for item in items)
        return _iterate_results(deque(self.submit(function, item) for item in items))

    @abstractmethod
    def close(self) -> None:
        """Kill all workers, and cancel the tasks that have not finished."""


def _iterate_results[R](futures: deque[Future[R]]) -> Iterator[R]:
    """Yield each result in order, and keep no reference to it afterwards."""
    try:
        while futures:
            yield futures.popleft().result()
    finally:
        for future in futures:
            future.cancel()


class Executor(ABC):
    """The component that an `executor` config builds."""

    @abstractmethod
    def start(self, workers: int | None) -> Workers:
        """Return `workers` workers, or the executor's default number if that is None."""

    @property
    def gpus(self) -> int | None:
        """The number of GPUs that the workers on one machine divide among themselves."""
        return None
