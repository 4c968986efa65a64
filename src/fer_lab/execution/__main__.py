"""The main loop of a worker process: run each task, and reply with its result or its error."""

import os
import sys
import threading
import time
import traceback
from multiprocessing.connection import Connection

import cloudpickle

from fer_lab.execution.shared import unpack_request

_PARENT_POLL_SECONDS = 0.1


def _exit_when_orphaned(parent_pid: int) -> None:
    while os.getppid() == parent_pid:
        time.sleep(_PARENT_POLL_SECONDS)
    os._exit(1)


def _handle_request(request: bytes) -> bytes:
    """Run the task in `request`, and return the pickled pair (result, error)."""
    try:
        call = unpack_request(request)
        return bytes(cloudpickle.dumps((call(), None)))
    except Exception as error:
        error.add_note("In a worker:\n" + traceback.format_exc())
        return bytes(cloudpickle.dumps((None, error)))


def serve_requests(connection: Connection, parent_pid: int) -> None:
    """Receive the parent's `sys.path`, then handle requests until the process is killed."""
    threading.Thread(target=_exit_when_orphaned, args=[parent_pid], daemon=True).start()
    sys.path[:] = connection.recv()
    while True:
        connection.send_bytes(_handle_request(connection.recv_bytes()))


if __name__ == "__main__":
    serve_requests(Connection(int(sys.argv[1])), parent_pid=int(sys.argv[2]))
