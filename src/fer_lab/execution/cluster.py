"""`executor=dask`: a worker process behind each worker of a Dask cluster.

Dask transfers and frees the shared values, and retries a task that crashes or times out. This
module chooses each task's worker, because Dask's choice follows data and counts threads: it runs
two tasks on the multi-threaded worker that holds their data, while another worker is idle.
"""

import os
import re
import sys
import threading
import time
import uuid
from collections import Counter
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, cast
from urllib.parse import urlsplit
from weakref import WeakKeyDictionary

from fer_lab.errors import ExecutionError, MissingDependencyError, TransientError, UserError
from fer_lab.execution import relay
from fer_lab.execution.allocation import POPULATION_VARIABLE, count_cpus
from fer_lab.execution.base import Executor, Workers
from fer_lab.execution.local import LocalWorkers
from fer_lab.execution.pool import MAX_ATTEMPTS, WorkerPool
from fer_lab.execution.process import ProcessExitError
from fer_lab.execution.shared import SerializedShared, SharedValue, Task
from fer_lab.types import PositiveFloat, PositiveInt

if TYPE_CHECKING:
    from fer_lab.execution.scheduler import DaskFuture, SchedulerConnection

type _FuturesByValue = WeakKeyDictionary[SharedValue, DaskFuture]

_ADDRESS_PATTERN = re.compile(r"((tcp|tls|wss?)://)?[^/\s]+:\d{1,5}")
_FORWARDED_VARIABLES = (POPULATION_VARIABLE, "KERAS_BACKEND", "PYTHONDONTWRITEBYTECODE")
_EXTRA_WORKER_REMOVALS = 10  # a task survives the removal of every worker, and of this many more
_WORKER_POLL_SECONDS = 0.1
_SLOT_POLL_SECONDS = 0.5


@dataclass(eq=False)
class _WorkerSlot:
    """A Dask worker that this run uses. Dask frees its futures' results once they are dropped."""

    address: str
    gpu_index: int
    lease: "DaskFuture"
    is_verified: bool = False
    replicas: _FuturesByValue = field(default_factory=WeakKeyDictionary)


def _return_argument[T](value: T) -> T:
    return value


class DaskWorkers(WorkerPool):
    """Runs one task at a time on each of up to `count` Dask workers. See `DaskExecutor`."""

    _scheduler: "SchedulerConnection"

    def __init__(self, executor: "DaskExecutor", count: int | None) -> None:
        self._executor = executor
        self._config = relay.WorkerConfig(
            package_versions=relay.get_package_versions(),
            environment={key: os.environ[key] for key in _FORWARDED_VARIABLES if key in os.environ},
            import_path=list(sys.path),  # for plug-ins on a shared file system
            gpu_count=executor.gpus,
            timeout=executor.timeout,
        )
        self._slots: dict[str, _WorkerSlot] = {}
        self._idle_slots: list[_WorkerSlot] = []
        self._slots_changed = threading.Condition()
        self._uploads: _FuturesByValue = WeakKeyDictionary()
        self._upload_lock = threading.Lock()
        self._is_connected = False
        self._is_closed = False
        self._local = LocalWorkers(min(count or count_cpus(), count_cpus()), executor.timeout)
        if executor.address:
            default_count = self._count_remote_workers()
        else:
            default_count = executor.gpus or count_cpus()
        super().__init__(count or default_count)

    @property
    def local(self) -> Workers:
        return self._local

    def _connect(self, loopback_worker_count: int = 0) -> None:
        from fer_lab.execution.scheduler import SchedulerConnection

        if not self._is_connected:
            self._scheduler = SchedulerConnection(
                self._executor.address, loopback_worker_count, self._executor.patience
            )
            self._is_connected = True

    def _disconnect(self) -> None:
        if self._is_connected:
            self._is_connected = False
            self._scheduler.close()

    def _count_remote_workers(self) -> int:
        self._connect()
        try:
            return len(self._wait_for_workers())
        except BaseException:
            self._disconnect()
            raise

    def _wait_for_workers(self) -> list[str]:
        """Return the workers' addresses as soon as the cluster has any."""
        timeout = self._executor.patience
        deadline = time.monotonic() + timeout
        while not self._is_closed:
            if addresses := self._scheduler.list_workers():
                return addresses
            if time.monotonic() > deadline:
                raise TransientError(
                    f"The Dask cluster at {self._scheduler.address} has had no worker for "
                    f"executor.patience={timeout:g} s."
                )
            time.sleep(_WORKER_POLL_SECONDS)
        raise CancelledError

    def _start_workers(self) -> None:
        self._connect(loopback_worker_count=self.count)
        with self._slots_changed:
            self._add_slots()
        for slot in self._idle_slots:
            with suppress(relay.WorkerRemovedError):
                self._verify_slot(slot)

    def _add_slots(self) -> None:
        """Add idle slots for unused workers, up to `count` slots. The caller holds the lock."""
        unused = [address for address in self._wait_for_workers() if address not in self._slots]
        for address in unused[: self.count - len(self._slots)]:
            gpu_index = self._choose_gpu(address)
            key = f"fer_lab_lease-{uuid.uuid4().hex}"
            create_lease = partial(relay.create_lease, key, self._config, gpu_index)
            lease = self._scheduler.submit(create_lease, key=key, workers=[address])
            self._slots[address] = _WorkerSlot(address, gpu_index, lease)
            self._idle_slots.insert(0, self._slots[address])

    def _choose_gpu(self, address: str) -> int:
        """Return the index of the least used GPU on the machine of the worker at `address`."""
        host = urlsplit(address).hostname
        slot_counts = Counter(
            slot.gpu_index
            for slot in self._slots.values()
            if urlsplit(slot.address).hostname == host
        )
        return min(range(self._executor.gpus or 1), key=lambda index: slot_counts[index])

    def _verify_slot(self, slot: _WorkerSlot) -> None:
        """Wait for the slot's lease, and raise if its worker cannot run this job's tasks."""
        if slot.is_verified:
            return
        try:
            self._get_result(slot.lease, slot)
        except UserError:
            raise
        except relay.IncompatibleWorkerError as error:
            raise ExecutionError(f"The Dask worker at {slot.address}: {error}") from error
        except (ImportError, RuntimeError) as error:  # Dask cannot unpickle the task
            raise MissingDependencyError(
                "The Dask cluster cannot run this job. Its scheduler and its workers need the "
                f"same fer_lab installed. Dask reports: {str(error).strip().splitlines()[0]}"
            ) from error
        slot.is_verified = True

    def _acquire_slot(self) -> _WorkerSlot:
        with self._slots_changed:
            while not self._is_closed:
                if not self._idle_slots:
                    self._add_slots()
                if self._idle_slots:
                    return self._idle_slots.pop()  # the most recently used has its network built
                self._slots_changed.wait(_SLOT_POLL_SECONDS)
        raise CancelledError

    def _release_slot(self, slot: _WorkerSlot, is_reusable: bool) -> None:
        with self._slots_changed:
            if is_reusable:
                self._idle_slots.append(slot)
            else:
                del self._slots[slot.address]
                slot.lease.release()
            self._slots_changed.notify()

    def _run_task(self, task: Task) -> bytes:
        max_removals = self.count + _EXTRA_WORKER_REMOVALS
        for _ in range(max_removals + 1):
            with suppress(relay.WorkerRemovedError):
                return self._run_on_idle_worker(task)
        raise TransientError(
            f"{max_removals + 1} workers left the cluster during one task. Raise their time limit "
            "or their memory limit."
        )

    def _run_on_idle_worker(self, task: Task) -> bytes:
        slot = self._acquire_slot()
        is_reusable = False
        try:
            self._verify_slot(slot)
            replicas = [self._replicate_value(value, slot) for value in task.shared_values]
            future = self._scheduler.submit(
                partial(relay.run_task, task.payload),
                slot.lease,
                *replicas,
                workers=[slot.address],
                retries=MAX_ATTEMPTS - 1,
            )
            try:
                reply = self._get_result(future, slot)
            finally:
                future.release()
            is_reusable = True
            return cast(bytes, reply)
        except ProcessExitError:
            self._check_worker(slot)  # a worker that shuts down kills its process first
            raise
        finally:
            self._release_slot(slot, is_reusable)

    def _replicate_value(self, value: SharedValue, slot: _WorkerSlot) -> "DaskFuture":
        """Return a future for the copy of `value` on the worker of `slot`.

        The value is uploaded once, as a task: Dask recomputes that if its worker is lost, which it
        cannot do for scattered data. Each worker then copies it under a key of its own, since
        Dask's memory manager deletes all but one replica of a key that no task is waiting for.
        """
        with self._upload_lock:
            if value not in self._uploads:
                self._uploads[value] = self._scheduler.submit(
                    partial(SerializedShared, value.key, value.serialize()),
                    workers=[slot.address],
                    allow_other_workers=True,
                )
            upload = self._uploads[value]
        if value not in slot.replicas:
            slot.replicas[value] = self._scheduler.submit(
                _return_argument, upload, workers=[slot.address]
            )
        return slot.replicas[value]

    def _get_result(self, future: "DaskFuture", slot: _WorkerSlot) -> Any:
        return self._scheduler.get_result(future, partial(self._check_worker, slot))

    def _check_worker(self, slot: _WorkerSlot) -> None:
        """Raise if waiting for the worker of `slot` is futile."""
        if self._is_closed or slot.address not in self._scheduler.list_workers():
            raise relay.WorkerRemovedError

    def _stop_workers(self) -> None:
        self._local.close()
        with self._slots_changed:
            self._slots_changed.notify_all()

    def close(self) -> None:
        super().close()
        while self._slots:
            _, slot = self._slots.popitem()
            slot.lease.release()
        self._disconnect()


@dataclass(frozen=True)
class DaskExecutor(Executor):
    """Runs tasks on a Dask cluster, by default on all the workers that it has at the start.

    Args:
        address: The scheduler's address, or None to start a cluster on loopback.
        timeout: Seconds after which a task is killed and retried.
        gpus: The number of GPUs that each Dask worker must see. The workers of one machine are
            spread evenly over them.
        patience: Seconds to wait for a silent scheduler, or for a cluster's first worker.
    """

    address: str | None = None
    timeout: PositiveFloat | None = None
    gpus: PositiveInt | None = None
    patience: PositiveFloat = 60.0

    def __post_init__(self) -> None:
        if self.address is not None and not _ADDRESS_PATTERN.fullmatch(self.address):
            raise ValueError(f"address must have the form tcp://HOST:8786, not {self.address}")

    def start(self, workers: int | None) -> Workers:
        if not find_spec("distributed"):
            raise MissingDependencyError('executor=dask needs the extra: pip install ".[cluster]".')
        return DaskWorkers(self, workers)
