"""A content-addressed disk cache of per-image records, which are computed in parallel.

Each step has its own directory of pack files. A pack holds all of its keys, followed by a checksum
and a value for each key. Packs are written atomically and never modified, so concurrent runs can
share one cache.
"""

import hashlib
import time
import uuid
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fer_lab.data.images import UnreadableImageError
from fer_lab.data.samples import Dataset
from fer_lab.errors import DataError
from fer_lab.execution import Workers
from fer_lab.io.files import hash_value, write_atomically
from fer_lab.progress import Progress
from fer_lab.types import ImageArray, IntArray, RecordArray

CACHE_VERSION = 4
CACHE_TAG = "CACHEDIR.TAG"
_CACHE_TAG_CONTENT = "Signature: 8a477f597d28d172789f06886806bc55\n"
_PATH_DIGEST_LENGTH = 32
_KEY_BYTES = 32
_CHECKSUM_BYTES = 4
_CHUNKS_PER_WORKER = 32
_MAX_CHUNK_SIZE = 128
_MAX_PACK_SECONDS = 5
_MAX_PACK_BYTES = 2**24

ImageSource = Path | ImageArray
_Arguments = tuple[Any, ...]
_Result = bytes | UnreadableImageError


@dataclass(frozen=True)
class CacheStep:
    """A cacheable function of one image.

    Attributes:
        title: The label of the progress bar.
        compute: Maps an image's source and its per-image arguments to the fields of one record.
        dtype: The structured type of that record.
        signature: Everything else that determines the record. It is part of the cache path.
    """

    title: str
    compute: Callable[..., tuple[Any, ...]]
    dtype: np.dtype[np.void]
    signature: object


def open_cache(root: Path) -> Path:
    """Create and tag `root`, so that backup tools and `data=folder` skip it. Return `root`."""
    if not (root / CACHE_TAG).exists():
        write_atomically(root / CACHE_TAG, _CACHE_TAG_CONTENT)
    return root


def _compute_chunk(step: CacheStep, jobs: Sequence[_Arguments]) -> list[_Result]:
    results: list[_Result] = []
    for job in jobs:
        try:
            results.append(np.array(step.compute(*job), step.dtype).tobytes())
        except UnreadableImageError as error:
            results.append(error)
    return results


def _compute_checksum(key: bytes, value: bytes) -> bytes:
    return zlib.crc32(value, zlib.crc32(key)).to_bytes(_CHECKSUM_BYTES)


def _group_rows_by_key(
    dataset: Dataset, indices: IntArray, get_arguments: Callable[[int], _Arguments]
) -> dict[bytes, list[int]]:
    """Return the rows of `indices` for each cache key. Identical images share a key."""
    rows_by_key = defaultdict(list)
    for row, index in enumerate(indices.tolist()):
        key_text = f"{dataset.digests[index]}{get_arguments(index)}"
        rows_by_key[hashlib.sha256(key_text.encode()).digest()].append(row)
    return rows_by_key


def _read_packs(
    directory: Path, missing_rows: dict[bytes, list[int]], buffer: NDArray[np.uint8]
) -> None:
    """Copy each cached value into its rows of `buffer`, and remove its key from `missing_rows`.

    An entry with an invalid checksum is ignored, so that it is computed again.
    """
    value_size = buffer.shape[1]
    entry_size = _CHECKSUM_BYTES + value_size
    for pack_path in directory.glob("*.pack"):
        if not missing_rows:
            return
        entry_count = pack_path.stat().st_size // (_KEY_BYTES + entry_size)
        with pack_path.open("rb") as file:
            keys = file.read(entry_count * _KEY_BYTES)
            for entry_index, start in enumerate(range(0, len(keys), _KEY_BYTES)):
                key = keys[start : start + _KEY_BYTES]
                if key not in missing_rows:
                    continue
                file.seek(len(keys) + entry_index * entry_size)
                checksum = file.read(_CHECKSUM_BYTES)
                value = file.read(value_size)
                if checksum == _compute_checksum(key, value):
                    buffer[missing_rows.pop(key)] = np.frombuffer(value, np.uint8)


class _PackWriter:
    """Buffers new entries, and flushes them periodically, so that an interruption loses few."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._entries: dict[bytes, bytes] = {}
        self._last_flush_time = time.monotonic()

    def add_entry(self, key: bytes, value: bytes) -> None:
        self._entries[key] = value
        is_due = time.monotonic() > self._last_flush_time + _MAX_PACK_SECONDS
        is_full = len(self._entries) * len(value) > _MAX_PACK_BYTES
        if is_due or is_full:
            self.flush()

    def flush(self) -> None:
        if not self._entries:
            return
        values = (_compute_checksum(key, value) + value for key, value in self._entries.items())
        content = b"".join(chain(self._entries, values))
        write_atomically(self._directory / f"{uuid.uuid4().hex}.pack", content)
        self._entries.clear()
        self._last_flush_time = time.monotonic()


@dataclass(frozen=True)
class Cache:
    """The cache directory `root`, and the workers that compute its missing entries."""

    root: Path
    workers: Workers
    progress: Progress

    def get_path(self, *signature: object) -> Path:
        """Return the path under `root` for the result that `signature` identifies."""
        return self.root / hash_value([CACHE_VERSION, *signature])[:_PATH_DIGEST_LENGTH]

    def apply_step(
        self,
        step: CacheStep,
        dataset: Dataset,
        indices: IntArray,
        get_arguments: Callable[[int], _Arguments] = lambda index: (),
    ) -> tuple[RecordArray, dict[int, str]]:
        """Return the records of `step`, computing and storing those that are not cached.

        Args:
            step: The function to apply.
            dataset: The dataset that holds the images.
            indices: The samples to process.
            get_arguments: Maps a sample index to further arguments for `step.compute`. They must
                have a stable repr, because it is part of the cache key.

        Returns:
            A record for each of `indices`, and the reason for each unreadable image by sample
            index. The record of an unreadable image is all zeros.

        Raises:
            DataError: An image changed after the dataset's digests were computed.
        """
        directory = self.get_path(step.signature, str(step.dtype))
        buffer = np.zeros((len(indices), step.dtype.itemsize), np.uint8)
        missing_rows = _group_rows_by_key(dataset, indices, get_arguments)
        _read_packs(directory, missing_rows, buffer)

        job_indices = [int(indices[rows[0]]) for rows in missing_rows.values()]
        jobs = [(dataset.samples[index].source, *get_arguments(index)) for index in job_indices]
        results = self._run_jobs(step, jobs)
        unreadable: dict[int, str] = {}
        writer = _PackWriter(directory)
        for key, index, result in zip(missing_rows, job_indices, results, strict=True):
            rows = missing_rows[key]
            if isinstance(result, UnreadableImageError):
                unreadable |= dict.fromkeys(indices[rows].tolist(), f"unreadable: {result}")
                continue
            sample = dataset.samples[index]
            if sample.hash_content() != dataset.digests[index]:
                raise DataError(f"{sample.path} changed during the run. Start the run again.")
            buffer[rows] = np.frombuffer(result, np.uint8)
            writer.add_entry(key, result)
        writer.flush()
        return buffer.view(step.dtype)[:, 0], dict(sorted(unreadable.items()))

    def _run_jobs(self, step: CacheStep, jobs: list[_Arguments]) -> Iterator[_Result]:
        """Yield the result of each job, in order."""
        if not jobs:
            return
        open_cache(self.root)
        workers = self.workers.local
        chunk_size = min(len(jobs) // (_CHUNKS_PER_WORKER * workers.count) + 1, _MAX_CHUNK_SIZE)
        chunks = [jobs[start : start + chunk_size] for start in range(0, len(jobs), chunk_size)]
        results = chain.from_iterable(workers.map(partial(_compute_chunk, step), chunks))
        yield from self.progress.track(results, step.title, len(jobs))
