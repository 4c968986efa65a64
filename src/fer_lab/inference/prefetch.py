"""An ordered, lazy `map` that computes a bounded number of results ahead, on other threads."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor


def map_ahead[T, R](
    function: Callable[[T], R], items: Iterable[T], thread_count: int
) -> Iterator[R]:
    """Yield `function(item)` for each item. With no threads, nothing is read ahead."""
    if thread_count == 0:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(thread_count)
    futures: deque[Future[R]] = deque()
    try:
        for item in items:
            futures.append(pool.submit(function, item))
            if len(futures) >= 2 * thread_count:
                yield futures.popleft().result()
        while futures:
            yield futures.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
