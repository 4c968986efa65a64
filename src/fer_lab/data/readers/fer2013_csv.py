"""Parses `fer2013.csv`, and caches the arrays under the hash of the file."""

import io
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import batched, chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fer_lab.data.cache import CACHE_VERSION, open_cache
from fer_lab.errors import DataError
from fer_lab.io.checksums import fill_cache_directory
from fer_lab.io.files import hash_file
from fer_lab.io.tables import MAX_HEADER_LINE, Header, find_header
from fer_lab.types import ImageArray

CLASSES = ("angry", "disgust", "fear", "happy", "sad", "surprise", "neutral")
USAGES = ("Training", "PublicTest", "PrivateTest")  # in the order of SPLIT_NAMES

_IMAGE_SIZE = 48
_PIXEL_COUNT = _IMAGE_SIZE**2
_MAX_FILE_BYTES = 5 * 10**9
_READ_BUFFER_BYTES = 2**20
_THREAD_COUNT = 2
_ROWS_PER_CHUNK = 64  # a chunk's text and temporary arrays fit in the CPU cache
_MAX_PENDING_CHUNKS = 16 * _THREAD_COUNT  # bounds the text in memory
_BLANK_ROW_BYTES = b' ,;"\t\r\n'

_EMOTION_INDICES = {
    **{str(index): index for index in range(len(CLASSES))},
    **{name: index for index, name in enumerate(CLASSES)},
}
_USAGE_INDICES = {name.lower(): index for index, name in enumerate(USAGES)}

_NumberedLine = tuple[int, bytes]


class Fer2013Rows(NamedTuple):
    """The columns of `fer2013.csv`. The field names are also the cache's file names.

    Attributes:
        pixels: Grey images, with shape (row_count, 48, 48).
        emotions: Indices into `CLASSES`, with shape (row_count,).
        usages: Indices into `USAGES`, with shape (row_count,).
    """

    pixels: ImageArray
    emotions: NDArray[np.uint8]
    usages: NDArray[np.uint8]


def read_rows(path: Path, cache_directory: Path) -> Fer2013Rows:
    """Return the rows of the CSV file at `path`, which is parsed only on a cache miss."""
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise DataError(f"{path} exceeds the size limit of {_MAX_FILE_BYTES // 10**9} GB.")

    def write_arrays(directory: Path) -> None:
        for name, array in _parse_file(path)._asdict().items():
            np.save(directory / name, array)

    directory = open_cache(cache_directory) / f"fer2013-{CACHE_VERSION}-{hash_file(path)[:32]}"
    fill_cache_directory(directory, write_arrays)
    arrays = {name: np.load(directory / f"{name}.npy") for name in Fer2013Rows._fields}
    return Fer2013Rows(**arrays)


def parse_pixels(cells: list[bytes]) -> ImageArray:
    """Parse cells of space-separated integers, with array operations over all of their bytes.

    Every byte is treated as the last digit of a number, whose value follows from the two bytes
    before it. The values at the bytes that do end a number are then selected.

    Returns:
        The images, with shape (len(cells), 48, 48).

    Raises:
        ValueError: A cell does not consist of 2304 integers from 0 to 255.
    """
    # The padding gives every byte three predecessors and a successor.
    text = np.frombuffer(b"   " + b" ".join(cells) + b" ", np.uint8)
    thousands = slice(0, -4)
    hundreds = slice(1, -3)
    tens = slice(2, -2)
    units = slice(3, -1)
    successors = slice(4, None)

    digits = text - np.uint8(ord("0"))  # other characters wrap around to 10 or more
    is_digit = digits < 10
    digits *= is_digit
    number_ends = np.flatnonzero(is_digit[units] > is_digit[successors])
    # If the byte in the tens position is a space, the digit before it ends the previous number.
    values = (digits[hundreds] * is_digit[tens]) * np.uint16(100) + (
        digits[tens] * 10 + digits[units]
    )
    values = values.take(number_ends)

    cell_ends = np.cumsum([len(cell) + 1 for cell in cells]) - 1
    pixel_counts = np.diff(number_ends.searchsorted(cell_ends), prepend=0)
    if (pixel_counts != _PIXEL_COUNT).any():
        raise ValueError(f"the row does not have {_PIXEL_COUNT} pixels")
    has_four_digits = (
        is_digit[thousands] & is_digit[hundreds] & is_digit[tens] & is_digit[units]
    ).any()
    has_other_characters = not (is_digit | (text == ord(" "))).all()
    if has_four_digits or has_other_characters or values.max() > 255:
        raise ValueError("the pixels are not integers from 0 to 255")
    return np.asarray(values, np.uint8).reshape(-1, _IMAGE_SIZE, _IMAGE_SIZE)


def _parse_category(row: dict[str, bytes], column: str, indices: dict[str, int]) -> int:
    value = row[column].decode(errors="replace").lower()
    if value not in indices:
        raise ValueError(f"{column} is '{value[:20]}', and not one of {', '.join(indices)}")
    return indices[value]


def _parse_lines(lines: list[bytes], header: Header) -> Fer2013Rows:
    """Raise ValueError if any of `lines` is invalid."""
    separator = header.separator.encode()
    pixel_cells = []
    emotions = []
    usages = []
    for line in lines:
        row = {}
        remainder = line
        for name in header.names:  # partition scans a long cell many times faster than split
            cell, _, remainder = remainder.partition(separator)
            row[name] = cell.strip(b' "\r\n')
        pixel_cells.append(row["pixels"])
        emotions.append(_parse_category(row, "emotion", _EMOTION_INDICES))
        usages.append(_parse_category(row, "usage", _USAGE_INDICES))
    return Fer2013Rows(
        parse_pixels(pixel_cells), np.array(emotions, np.uint8), np.array(usages, np.uint8)
    )


def _parse_chunk(path: Path, header: Header, chunk: tuple[_NumberedLine, ...]) -> Fer2013Rows:
    """Raise DataError with the number of the first invalid line in `chunk`, if there is one."""
    try:
        return _parse_lines([line for _, line in chunk], header)
    except ValueError as error:
        if len(chunk) > 1:
            for numbered_line in chunk:  # the invalid line raises
                _parse_chunk(path, header, (numbered_line,))
        line_number, _ = chunk[0]
        raise DataError(f"{path}, line {line_number}: {error}.") from None


def _read_header(path: Path, lines: Iterator[bytes]) -> tuple[Header, Iterator[_NumberedLine]]:
    """Return the header, and an iterator over the non-blank lines after it."""
    first_lines = list(islice(lines, MAX_HEADER_LINE))
    candidates = [
        line.decode("utf-8-sig", errors="replace").splitlines()[0] for line in first_lines
    ]
    header = find_header(path, candidates, ("emotion", "pixels", "usage"))
    data_lines = chain(first_lines[header.line :], lines)
    numbered_lines = (
        (number, line)
        for number, line in enumerate(data_lines, header.line + 1)
        if line.lstrip(_BLANK_ROW_BYTES)
    )
    return header, numbered_lines


def _parse_file(path: Path) -> Fer2013Rows:
    pixel_buffer = io.BytesIO()  # grows in place, so the pixels are not held twice
    emotions = []
    usages = []
    with (
        path.open("rb", buffering=_READ_BUFFER_BYTES) as file,
        ThreadPoolExecutor(_THREAD_COUNT) as executor,
    ):
        header, numbered_lines = _read_header(path, file)
        chunks = batched(numbered_lines, _ROWS_PER_CHUNK)
        while pending_chunks := list(islice(chunks, _MAX_PENDING_CHUNKS)):
            for rows in executor.map(partial(_parse_chunk, path, header), pending_chunks):
                pixel_buffer.write(rows.pixels.data)
                emotions.append(rows.emotions)
                usages.append(rows.usages)
    if not emotions:
        raise DataError(f"{path} has no rows, or ends its lines with CR alone.")
    pixels = np.frombuffer(pixel_buffer.getbuffer(), np.uint8).reshape(-1, _IMAGE_SIZE, _IMAGE_SIZE)
    return Fer2013Rows(pixels, np.concatenate(emotions), np.concatenate(usages))
