"""A Dask client whose calls fail, and never hang, once the scheduler or a worker is lost."""

import asyncio
import logging
import os
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import CancelledError, Future, wait
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import dask
import distributed

from fer_lab.errors import TransientError
from fer_lab.execution.relay import WorkerRemovedError

type DaskFuture = Any

_POLL_SECONDS = 0.5
_CLOSE_TIMEOUT_SECONDS = 2


def _start_loopback_cluster(worker_count: int) -> Any:
    """Start a cluster whose workers are threads, since they only relay tasks to processes."""
    return distributed.LocalCluster(
        n_workers=worker_count,
        threads_per_worker=1,
        processes=False,
        memory_limit=None,
        protocol="tcp://",
        host="127.0.0.1",
        dashboard_address=None,
        # Even without a dashboard the scheduler serves HTTP, by default on a fixed port.
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        silence_logs=False,
    )


def _connect_client(address: str, timeout: float) -> Any:
    """Connect in a thread, since Dask hangs on a peer that accepts a connection and is silent."""
    client: Future[Any] = Future()

    def connect() -> None:
        try:
            client.set_result(distributed.Client(address, timeout=timeout, set_as_default=False))
        except Exception as error:
            client.set_exception(error)

    threading.Thread(target=connect, daemon=True).start()
    if not wait([client], timeout).done:
        raise TimeoutError(f"no reply within executor.patience={timeout:g} s")
    return client.result()


def _silence_dask_logs() -> None:
    for name in ("distributed", "distributed.client"):
        logger = logging.getLogger(name)
        logger.handlers = [logging.NullHandler()]
        logger.propagate = False


class SchedulerConnection:
    """A connection to a Dask scheduler. Its methods raise TransientError once that is lost.

    Args:
        address: The scheduler's address, or None to start a cluster on loopback.
        worker_count: The size of that loopback cluster.
        timeout: Seconds to wait for a reply from the scheduler.
    """

    def __init__(self, address: str | None, worker_count: int, timeout: float) -> None:
        self._timeout = timeout
        self._is_lost = False
        self._exit_stack = ExitStack()
        if not os.environ.get("FER_LAB_DEBUG"):
            _silence_dask_logs()
        # A shared value is uploaded as a task, which Dask would report as a large graph.
        no_size_warning = {"distributed.admin.large-graph-warning-threshold": "1PB"}
        self._exit_stack.enter_context(dask.config.set(no_size_warning))
        if address is None:
            cluster = self._exit_stack.enter_context(_start_loopback_cluster(worker_count))
            address = str(cluster.scheduler_address)
        self.address = address
        try:
            self._client = _connect_client(address, timeout)
        except Exception as error:  # another service on that port can cause any error
            self._exit_stack.close()
            raise TransientError(
                f"No Dask scheduler answers at {address} ({error}). Start it, or change "
                "executor.address."
            ) from error
        self._event_loop = self._client.loop.asyncio_loop

    def _run_request(
        self, request: Callable[..., Awaitable[Any]], check_abort: Callable[[], None]
    ) -> Any:
        """Return the result of a client method, unless `check_abort` raises in the meantime.

        Dask's blocking calls would keep reconnecting to a dead peer.
        """

        async def send_request() -> Any:
            return await request(asynchronous=True)

        response = asyncio.run_coroutine_threadsafe(send_request(), self._event_loop)
        try:
            while not wait([response], _POLL_SECONDS).done:
                check_abort()
            return response.result()
        finally:
            response.cancel()

    def list_workers(self) -> list[str]:
        """Return the sorted addresses of the workers that are connected now."""
        deadline = time.monotonic() + self._timeout

        def check_connection() -> None:
            if self._is_lost or self._client.status != "running" or time.monotonic() > deadline:
                raise ConnectionError

        try:
            check_connection()
            return sorted(self._run_request(self._client.nthreads, check_connection))
        except (OSError, CancelledError) as error:
            self._is_lost = True
            raise TransientError(f"The Dask scheduler at {self.address} was lost.") from error

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Raise WorkerRemovedError for a task that the cluster dropped."""
        try:
            yield
        except (
            CancelledError,
            distributed.KilledWorker,
            distributed.client.ClosedClientError,
            distributed.comm.CommClosedError,
        ) as error:
            self.list_workers()  # raises if the cause is a lost scheduler
            raise WorkerRemovedError from error

    def submit(
        self, function: Callable[..., object], *dependencies: DaskFuture, **options: Any
    ) -> DaskFuture:
        """Call `distributed.Client.submit`."""
        with self._translate_errors():
            return self._client.submit(function, *dependencies, pure=False, **options)

    def get_result(self, future: DaskFuture, check_abort: Callable[[], None]) -> Any:
        """Wait for the result of `future`, and call `check_abort` periodically meanwhile."""
        with self._translate_errors():
            error = self._run_request(future.exception, check_abort)
            if error is not None:
                raise error
            return self._run_request(partial(self._client.gather, future), check_abort)

    def close(self) -> None:
        with suppress(TimeoutError):
            self._client.close(timeout=_CLOSE_TIMEOUT_SECONDS)
        self._exit_stack.close()
