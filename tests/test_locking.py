"""The run directory's lock, on a file system without `flock`."""

import errno
import socket

import pytest

from fer_lab.execution import locking


@pytest.fixture(autouse=True)
def _disable_flock(monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr("fcntl.flock", refuse)
    monkeypatch.setattr(locking, "LEASE_SECONDS", 0.6)


def test_renewed_lease_excludes_a_second_holder(tmp_path):
    lock = locking.acquire_lock(tmp_path)
    assert locking.acquire_lock(tmp_path) is None
    lock.release()
    locking.acquire_lock(tmp_path).release()


def test_lease_of_a_job_killed_on_another_node_expires(tmp_path):
    lock = locking.acquire_lock(tmp_path)
    lease = tmp_path / locking.LEASE_FILE
    claim = lease.read_text()
    lock.release()
    assert socket.gethostname() in claim
    lease.write_text(claim.replace(socket.gethostname(), "another-node"))
    locking.acquire_lock(tmp_path).release()
