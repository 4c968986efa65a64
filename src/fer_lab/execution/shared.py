"""Serializes tasks, so that a shared value is sent to each worker process only once.

A worker caches a value for as long as its parent holds a reference to it.
"""

import io
import pickle
import platform
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

import cloudpickle

from fer_lab.errors import MissingDependencyError


class Shared[T]:
    """A handle to a value. A task that refers to it is serialized with only its key."""

    def __init__(self, value: T) -> None:
        self.key = uuid.uuid4().hex
        self._value = value

    def get(self) -> T:
        """Return the value. All tasks in one worker get the same object."""
        return self._value

    def serialize(self) -> bytes:
        return bytes(cloudpickle.dumps(self))


@dataclass(frozen=True, repr=False)
class SerializedShared:
    """A `Shared` in transit through a process that must not deserialize it."""

    key: str
    payload: bytes

    def serialize(self) -> bytes:
        return self.payload


type SharedValue = Shared[Any] | SerializedShared


@dataclass(frozen=True, repr=False)
class Task:
    """A pickled call, and the shared values that it refers to."""

    payload: bytes
    shared_values: Sequence[SharedValue]


class _TaskPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Replaces each `Shared` with a lookup by key, and collects them in `shared_values`."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.shared_values: dict[str, Shared[Any]] = {}

    def reducer_override(self, obj: object) -> Any:
        if not isinstance(obj, Shared):
            return super().reducer_override(obj)
        self.shared_values[obj.key] = obj
        return _load_shared, (obj.key,)


def serialize_task(call: Callable[[], object]) -> Task:
    """Pickle `call`. Lambdas, and whatever `__main__` defines, are pickled by value."""
    buffer = io.BytesIO()
    pickler = _TaskPickler(buffer)
    pickler.dump(call)
    return Task(buffer.getvalue(), list(pickler.shared_values.values()))


class RequestPacker:
    """Builds the requests to one worker process, and tracks which values it has cached."""

    def __init__(self) -> None:
        self._cached_keys: set[str] = set()
        self._live_values: WeakValueDictionary[str, SharedValue] = WeakValueDictionary()

    def pack(self, task: Task) -> bytes:
        """Return `task` with the values that the worker lacks, and the keys that it can evict."""
        new_values = {
            value.key: value.serialize()
            for value in task.shared_values
            if value.key not in self._cached_keys
        }
        self._live_values.update({value.key: value for value in task.shared_values})
        live_keys = set(self._live_values)
        evicted_keys = self._cached_keys - live_keys
        self._cached_keys = live_keys
        return pickle.dumps((evicted_keys, new_values, task.payload))


# A value stays serialized until a task refers to it, so that an error is raised in that task.
_worker_cache: dict[str, bytes | Shared[Any]] = {}


def _load_shared(key: str) -> Shared[Any]:
    cached = _worker_cache[key]
    if not isinstance(cached, bytes):
        return cached
    shared: Shared[Any] = cloudpickle.loads(cached)
    _worker_cache[key] = shared
    return shared


def unpack_request(request: bytes) -> Any:
    """Update this worker's cache from the output of `RequestPacker.pack`, and return the call."""
    evicted_keys, new_values, payload = pickle.loads(request)
    for key in evicted_keys:
        del _worker_cache[key]
    _worker_cache.update(new_values)
    try:
        return cloudpickle.loads(payload)
    except ModuleNotFoundError as error:
        raise MissingDependencyError(
            f"A worker on {platform.node()} cannot import {error.name}. Install it there, or put "
            "the plug-in directory on a file system that the workers can read."
        ) from error
