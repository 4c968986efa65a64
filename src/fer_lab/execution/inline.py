"""Runs tasks in the calling thread, as a run must if it is itself a worker's task."""

from collections.abc import Callable
from concurrent.futures import Future

from fer_lab.execution.base import Workers
from fer_lab.execution.shared import Shared


class InlineWorkers(Workers):
    """Runs each task inside `submit`, with no isolation, timeout or retry."""

    count = 1
    is_synchronous = True

    def share[T](self, value: T) -> Shared[T]:
        return Shared(value)

    def submit[T, R](self, function: Callable[[T], R], item: T) -> Future[R]:
        future: Future[R] = Future()
        try:
            future.set_result(function(item))
        except Exception as error:
            future.set_exception(error)
        return future

    def close(self) -> None:
        pass
