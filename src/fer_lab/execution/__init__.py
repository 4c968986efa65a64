"""Single-threaded worker processes, on this machine or on a Dask cluster."""

from fer_lab.execution.base import Executor, WorkerLostError, Workers
from fer_lab.execution.inline import InlineWorkers
from fer_lab.execution.local import LocalExecutor, LocalWorkers
from fer_lab.execution.shared import Shared

__all__ = [
    "Executor",
    "InlineWorkers",
    "LocalExecutor",
    "LocalWorkers",
    "Shared",
    "WorkerLostError",
    "Workers",
]
