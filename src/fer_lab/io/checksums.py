"""Checksums of a directory's files, for saved models and cache entries."""

import json
import shutil
from collections.abc import Callable
from pathlib import Path

from fer_lab.errors import DamagedFileError
from fer_lab.io.files import hash_file, open_atomic_directory, write_json

CHECKSUMS_FILE = "checksums.json"


def write_checksums(directory: Path) -> None:
    """Record the SHA-256 of every file under `directory`."""
    files = sorted(path for path in directory.rglob("*") if path.is_file())
    checksums = {path.relative_to(directory).as_posix(): hash_file(path) for path in files}
    checksums.pop(CHECKSUMS_FILE, None)
    write_json(directory / CHECKSUMS_FILE, checksums)


def verify_checksums(directory: Path) -> None:
    """Raise DamagedFileError for the first recorded file that is missing or changed."""
    checksums_path = directory / CHECKSUMS_FILE
    try:
        checksums = json.loads(checksums_path.read_bytes()).items()
    except (FileNotFoundError, NotADirectoryError, ValueError, AttributeError) as error:
        raise DamagedFileError(f"{checksums_path} is missing or damaged.") from error
    for name, expected in checksums:
        path = directory / name
        if not path.is_file():
            raise DamagedFileError(f"{path} is missing.")
        if hash_file(path) != expected:
            raise DamagedFileError(f"{path} is damaged: its SHA-256 differs from {CHECKSUMS_FILE}.")


def is_intact(directory: Path) -> bool:
    """Return whether `directory` has checksums, and all of its recorded files match them."""
    try:
        verify_checksums(directory)
    except DamagedFileError:
        return False
    return True


def fill_cache_directory(directory: Path, write: Callable[[Path], None]) -> Path:
    """Return `directory`, after filling it with `write` if it is absent or damaged."""
    if not is_intact(directory):
        with open_atomic_directory(directory) as staging:
            write(staging)
            write_checksums(staging)
            if directory.exists() and not is_intact(directory):  # another run may have filled it
                shutil.rmtree(directory, ignore_errors=True)
    return directory
