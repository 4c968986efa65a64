"""A lock on a directory, which a process killed on any node does not leave behind."""

import errno
import fcntl
from pathlib import Path

import filelock

LOCK_FILE = ".lock"
LEASE_FILE = ".lease"
LEASE_SECONDS = 30.0
_NO_FLOCK_ERRORS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


def _supports_flock(path: Path) -> bool:
    with path.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_UN)
        except OSError as error:
            return error.errno not in _NO_FLOCK_ERRORS
    return True


def acquire_lock(directory: Path) -> filelock.BaseFileLock | None:
    """Return the acquired lock of `directory`, or None if another process holds it.

    Without `flock`, as on some Lustre mounts, the holder keeps renewing a lease. Telling an expired
    lease from a live one takes `LEASE_SECONDS`.
    """
    lock: filelock.BaseFileLock
    if _supports_flock(directory / LOCK_FILE):
        lock = filelock.FileLock(directory / LOCK_FILE, timeout=0)
    else:
        lock = filelock.SoftFileLease(
            directory / LEASE_FILE, lease_duration=LEASE_SECONDS, timeout=1.5 * LEASE_SECONDS
        )
    try:
        lock.acquire()
    except filelock.Timeout:
        return None
    return lock
