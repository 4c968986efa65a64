"""Collects the results of tasks in the order in which they finish."""

from collections.abc import Callable, Generator, Iterable
from concurrent.futures import as_completed

from fer_lab.execution.base import Workers


def iter_completed[T, R](
    workers: Workers, function: Callable[[T], R], items: Iterable[T]
) -> Generator[tuple[int, R], None, None]:
    """Yield each item's index with `function(item)`, as soon as that result is ready.

    Tasks that are still queued are cancelled if the iteration ends early.
    """
    indices = {}
    try:
        for index, item in enumerate(items):
            future = workers.submit(function, item)
            if workers.is_synchronous:
                yield index, future.result()
            else:
                indices[future] = index
        for future in as_completed(indices):
            yield indices.pop(future), future.result()
    finally:
        for future in indices:
            future.cancel()
