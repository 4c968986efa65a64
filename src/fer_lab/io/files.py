"""Atomic writes, which leave no incomplete file after a crash, and SHA-256 digests."""

import errno
import hashlib
import io
import json
import os
import shutil
import uuid
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from fer_lab.errors import DamagedFileError, UnwritableDirectoryError

PARTIAL_PREFIX = ".partial-"
_UNWRITABLE_CODES = (errno.EACCES, errno.EPERM, errno.EROFS)


@contextmanager
def report_unwritable(directory: Path) -> Iterator[None]:
    """Re-raise a denied write under `directory` with the settings that choose another one."""
    try:
        yield
    except OSError as error:
        if error.errno not in _UNWRITABLE_CODES:
            raise
        raise UnwritableDirectoryError(
            f"{directory} is not writable ({error.strerror}). Make it writable, or choose another "
            "directory: the key cache moves the cache, the variable FER_LAB_DATA moves the "
            "weights and the cache, and the key out moves the results."
        ) from error


def make_partial_path(directory: Path) -> Path:
    """Create `directory`, and return an unused temporary path in it."""
    with report_unwritable(directory):
        directory.mkdir(parents=True, exist_ok=True)
    return directory / (PARTIAL_PREFIX + uuid.uuid4().hex)


@contextmanager
def open_atomic_file(path: Path) -> Iterator[BinaryIO]:
    """Yield a temporary file, which is then synced to disk and atomically replaces `path`."""
    partial = make_partial_path(path.parent)
    with report_unwritable(path.parent):
        file = partial.open("wb")
    try:
        with file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes | str) -> None:
    """Replace `path` with `content`. Text is encoded as UTF-8, with surrogates escaped."""
    if isinstance(content, str):
        content = content.encode(errors="backslashreplace")
    with open_atomic_file(path) as file:
        file.write(content)


def write_json(path: Path, value: object) -> None:
    """Write `value` atomically as strict JSON. NaN and infinity raise ValueError."""
    write_atomically(path, json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


@contextmanager
def open_atomic_directory(path: Path) -> Iterator[Path]:
    """Yield a temporary directory, then rename it to `path`, unless another writer was first."""
    partial = make_partial_path(path.parent)
    with report_unwritable(path.parent):
        partial.mkdir()
    try:
        yield partial
        try:
            partial.rename(path)
        except OSError:
            if not path.is_dir():
                raise
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def hash_file(path: Path) -> str:
    """Return the SHA-256 of the file's content, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_value(value: object) -> str:
    """Return the SHA-256 of a JSON-serializable value, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def read_files(directory: Path, excluded: tuple[str, ...] = ()) -> dict[str, bytes]:
    """Return the content of each file under `directory`, by its relative POSIX path.

    Files that lie directly in one of the subdirectories named by `excluded` are excluded.
    """
    excluded_directories = [directory / name for name in excluded]
    return {
        path.relative_to(directory).as_posix(): path.read_bytes()
        for path in directory.rglob("*")
        if path.is_file() and path.parent not in excluded_directories
    }


def write_files(directory: Path, files: dict[str, bytes]) -> None:
    """Write the output of `read_files` under `directory`, each file atomically."""
    for name, content in files.items():
        write_atomically(directory / name, content)


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    """Write `arrays` atomically as a compressed .npz archive."""
    buffer = io.BytesIO()
    np.savez_compressed(buffer, **arrays)
    write_atomically(path, buffer.getvalue())


def read_arrays(path: Path) -> dict[str, Any]:
    """Read an .npz archive, and raise DamagedFileError if a member fails its CRC-32 check."""
    try:
        with np.load(path) as arrays:
            return dict(arrays)
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, NotImplementedError) as error:
        raise DamagedFileError(f"{path} is damaged: {error}.") from error
