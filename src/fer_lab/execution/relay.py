"""The functions that run on a Dask worker, and relay each task to a `WorkerProcess`.

Tasks cannot run in the Dask worker itself. Thread limits and oneDNN are fixed when a process
starts, and a crash or a timeout must not end a process that belongs to the cluster.
"""

import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from typing import Any

from fer_lab.errors import UserError
from fer_lab.execution.allocation import make_gpu_environment
from fer_lab.execution.process import WorkerProcess
from fer_lab.execution.shared import SerializedShared, Task

# The packages on which a trial's result depends most.
_CHECKED_PACKAGES = ("fer_lab", "keras", "numpy", "scikit-learn", "tensorflow")
_LEASE_POLL_SECONDS = 0.1

_processes_by_lease: dict[str, WorkerProcess] = {}


class IncompatibleWorkerError(Exception):
    """This machine lacks the package versions or the GPUs that the run requires."""


class WorkerRemovedError(Exception):
    """A Dask worker left the cluster, which does not count as an attempt at its task."""


@dataclass(frozen=True)
class WorkerConfig:
    """What a run requires of every Dask worker, and passes on to its process."""

    package_versions: dict[str, str]
    environment: dict[str, str]
    import_path: list[str]
    gpu_count: int | None
    timeout: float | None


@dataclass(frozen=True)
class Lease:
    """A task result, whose presence on a Dask worker keeps a run's process alive there.

    The scheduler frees a client's results when the client disconnects, even if it was killed.
    Dask itself cannot interrupt a running task, and knows nothing of the process.
    """

    key: str
    config: WorkerConfig
    gpu_environment: dict[str, str]


def get_package_versions() -> dict[str, str]:
    versions = {}
    for name in _CHECKED_PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def create_lease(key: str, config: WorkerConfig, gpu_index: int) -> Lease:
    """Check this machine against `config`. `key` must be the key of this Dask task."""
    for name, installed in get_package_versions().items():
        required = config.package_versions.get(name, installed)
        if installed != required:
            raise IncompatibleWorkerError(
                f"it has {name} {installed} and the run has {required}. Install the same version."
            )
    try:
        gpu_environment = make_gpu_environment(config.gpu_count, gpu_index, config.environment)
    except UserError as error:
        raise IncompatibleWorkerError(str(error)) from error
    return Lease(key, config, gpu_environment)


def run_task(payload: bytes, lease: Lease, *shared_values: SerializedShared) -> bytes:
    """Make one attempt at a task in the process of `lease`. See `WorkerProcess.run_task`."""
    from distributed import get_worker

    process = _processes_by_lease.get(lease.key)
    if process is None:
        config = lease.config
        environment = config.environment | lease.gpu_environment
        process = WorkerProcess(environment, config.timeout, config.import_path)
        _processes_by_lease[lease.key] = process
        threading.Thread(target=_watch_lease, args=(lease.key, get_worker()), daemon=True).start()
    return process.run_task(Task(payload, shared_values))


def _watch_lease(key: str, dask_worker: Any) -> None:
    """Kill the process of a lease once the scheduler frees the lease."""
    while key in dask_worker.data:
        time.sleep(_LEASE_POLL_SECONDS)
    _processes_by_lease.pop(key).close()
