"""A single-threaded worker process, which never outlives its parent.

It runs `python -m fer_lab.execution`. Unlike `multiprocessing`, this neither forks nor imports the
parent's `__main__`, so it works from a notebook, any thread, or a script without a main guard.
"""

import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import CancelledError
from multiprocessing.connection import Pipe

from fer_lab.execution.shared import RequestPacker, Task

_THREAD_LIMITS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "OPENCV_FOR_THREADS_NUM",
    "TF_NUM_INTRAOP_THREADS",
    "TF_NUM_INTEROP_THREADS",
)
WORKER_MARKER = "FER_LAB_WORKER"
"""An environment variable that is set in worker processes only."""
WORKER_ENVIRONMENT = dict.fromkeys(_THREAD_LIMITS, "1") | {
    WORKER_MARKER: "1",
    "TF_ENABLE_ONEDNN_OPTS": "1",
    "TF_CPP_MIN_LOG_LEVEL": "2",
    # glibc then reuses a large image's buffers, whose page faults cost more than its decoding.
    "MALLOC_MMAP_THRESHOLD_": str(2**26),
    "MALLOC_TRIM_THRESHOLD_": str(2**28),
}
_MAX_STDERR_CHARACTERS = 250


class ProcessExitError(Exception):
    """The worker process exited during one attempt at a task."""


class TaskTimeoutError(Exception):
    """One attempt at a task exceeded `executor.timeout`."""


class _Subprocess:
    """One operating-system process on its own pipe, so that a crash identifies its task."""

    def __init__(self, environment: Mapping[str, str], import_path: Sequence[str]) -> None:
        self._packer = RequestPacker()
        # TensorFlow's native code writes to stderr whatever its log level is.
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115
        self._connection, child_connection = Pipe()
        descriptor = child_connection.fileno()
        command = [
            sys.executable,
            "-P",
            "-m",
            "fer_lab.execution",
            str(descriptor),
            str(os.getpid()),
        ]
        # The child inherits the blocked signal, so Ctrl-C reaches only the parent, which kills it.
        signal_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            self._process = subprocess.Popen(
                command,
                pass_fds=[descriptor],
                env={**os.environ, **WORKER_ENVIRONMENT, **environment},
                stdin=subprocess.DEVNULL,
                stderr=None if os.environ.get("FER_LAB_DEBUG") else self._stderr,
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, signal_mask)
            child_connection.close()
        self._connection.send(list(dict.fromkeys([*sys.path, *import_path])))

    def run_task(self, task: Task, timeout: float | None) -> bytes:
        request = self._packer.pack(task)
        try:
            self._connection.send_bytes(request)
            if self._connection.poll(timeout):
                return self._connection.recv_bytes()
        except (EOFError, OSError):
            raise ProcessExitError(self._describe_exit()) from None
        raise TaskTimeoutError(f"it exceeded executor.timeout={timeout} s")

    def _describe_exit(self) -> str:
        description = f"the worker exited with code {self._process.wait()}"
        self._stderr.seek(0)
        lines = self._stderr.read().decode(errors="replace").strip().splitlines()
        if lines:
            description += f" (stderr: {lines[-1][:_MAX_STDERR_CHARACTERS]})"
        return description

    def kill(self) -> None:
        """Kill the process. A `run_task` in another thread raises ProcessExitError."""
        self._process.kill()
        self._process.wait()

    def close(self) -> None:
        """Kill the process and close its files. No `run_task` may be in progress."""
        self.kill()
        self._connection.close()
        self._stderr.close()


class WorkerProcess:
    """Runs one task at a time in a subprocess, which starts on demand and again after a failure.

    Args:
        environment: Variables to set on top of `WORKER_ENVIRONMENT`.
        timeout: Seconds after which a task's subprocess is killed, or None for no limit.
        import_path: Directories to search after this process's `sys.path`.
    """

    def __init__(
        self, environment: Mapping[str, str], timeout: float | None, import_path: Sequence[str] = ()
    ) -> None:
        self._environment = environment
        self._timeout = timeout
        self._import_path = import_path
        self._subprocess: _Subprocess | None = None
        self._is_closed = False
        self._task_lock = threading.Lock()  # held while a task runs
        self._start_lock = threading.Lock()  # so that no subprocess starts after `close`

    def run_task(self, task: Task) -> bytes:
        """Make one attempt at `task`, and return the pickled pair (result, error).

        Raises:
            ProcessExitError, TaskTimeoutError: The attempt failed.
            CancelledError: The worker is closed.
        """
        with self._task_lock:
            try:
                return self._ensure_subprocess().run_task(task, self._timeout)
            except BaseException:
                self._discard_subprocess()
                if self._is_closed:
                    raise CancelledError from None
                raise

    def _ensure_subprocess(self) -> _Subprocess:
        with self._start_lock:
            if self._is_closed:
                raise CancelledError
            if self._subprocess is None:
                self._subprocess = _Subprocess(self._environment, self._import_path)
            return self._subprocess

    def _discard_subprocess(self) -> None:
        with self._start_lock:
            if self._subprocess is not None:
                self._subprocess.close()
                self._subprocess = None

    def close(self) -> None:
        """Kill the subprocess, which cancels a task in progress. Any thread may call this."""
        with self._start_lock:
            self._is_closed = True
            if self._subprocess is not None:
                self._subprocess.kill()
        with self._task_lock:
            self._discard_subprocess()
