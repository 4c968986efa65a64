"""Reads a table's face bounding boxes, in pixels, or in per cent or fractions of the image."""

import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Literal

from fer_lab.data.images import read_image_size
from fer_lab.data.names import is_missing_value
from fer_lab.data.readers.tables.row_log import format_value
from fer_lab.data.samples import Sample
from fer_lab.errors import ConfigError
from fer_lab.faces.boxes import Box
from fer_lab.io.tables import Row

BoxUnits = Literal["pixels", "percent", "fraction"]
MIN_BOX_SIDE = 2  # pixels

_EDGE_COLUMNS = ("left", "top", "right", "bottom")
_CORNER_AND_SIZE_COLUMNS = ("left", "top", "width", "height")
_FULL_SCALES = {"percent": 100, "fraction": 1}  # the coordinate of an image's right or bottom edge
_MAX_RELATIVE_COORDINATE = 1.1  # times the full scale, since a box may extend past its image
_MAX_SAMPLED_IMAGES = 20
_AMBIGUOUS_NUMBER = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")
_DECIMAL_MARK = re.compile(r"\d([.,])\d+$")


def find_box_columns(row: Row) -> tuple[str, ...]:
    """Return the four columns that define the box, or () if `row` lacks any of them."""
    for columns in (_EDGE_COLUMNS, _CORNER_AND_SIZE_COLUMNS):
        if all(column in row for column in columns):
            return columns
    return ()


def _normalize_number(cell: str) -> str:
    return "".join(unicodedata.normalize("NFKC", cell).removesuffix("%").split())


def find_thousands_separator(rows: Sequence[Row]) -> str | None:
    """Return the separator that groups digits in the box columns, judged by their decimal mark.

    Returns:
        "," or ".", or "" if digits are not grouped, or None if `1,234` could be read either way.
    """
    columns = find_box_columns(rows[0])
    cells = set(map(_normalize_number, {row[column] for row in rows for column in columns}))
    decimal_marks = {
        match[1]
        for cell in cells
        if not _AMBIGUOUS_NUMBER.fullmatch(cell) and (match := _DECIMAL_MARK.search(cell))
    }
    if len(decimal_marks) == 1:
        return "," if "." in decimal_marks else "."
    # With three decimals in every cell, none is an integer.
    return None if not decimal_marks and any(map(str.isdecimal, cells)) else ""


def _parse_number(cell: str, thousands_separator: str | None) -> float:
    text = _normalize_number(cell)
    if thousands_separator and re.match(rf"-?[1-9]\d{{0,2}}[{thousands_separator}]\d{{3}}\b", text):
        text = text.replace(thousands_separator, "")
    return float(text.replace(",", "."))


def parse_box(row: Row, thousands_separator: str | None) -> Box | None:
    """Return the box in four columns or in the column `box`, in the table's units.

    Raises:
        ValueError: The box is not four numbers, or has no area.
    """
    columns = find_box_columns(row)
    if columns:
        cells = [row[column].strip() for column in columns]
    else:
        cells = re.findall(r"[^\s,;()\[\]]+", row.get("box", ""))
    if all(map(is_missing_value, cells)):
        return None
    text = format_value(" ".join(cells))
    if columns and thousands_separator is None and any(map(_AMBIGUOUS_NUMBER.fullmatch, cells)):
        raise ValueError(f"the box {text} may have decimals or thousands separators; remove them")
    try:
        left, top, right, bottom = (_parse_number(cell, thousands_separator) for cell in cells)
    except ValueError:
        raise ValueError(f"the box {text} is not four numbers") from None
    if columns == _CORNER_AND_SIZE_COLUMNS:  # the last two numbers are the width and the height
        right += left
        bottom += top
    if not all(map(math.isfinite, (left, top, right, bottom))):
        raise ValueError(f"the box {text} is not four finite numbers")
    if right <= left or bottom <= top:
        box_format = ", ".join(columns or _EDGE_COLUMNS)
        raise ValueError(f"the box {text} is empty when read as {box_format}")
    return Box(left, top, right, bottom)


def convert_boxes(table: str, samples: list[Sample], units: BoxUnits | None) -> list[Sample]:
    """Return `samples` with their boxes in pixels.

    If `units` is None, the boxes are read as pixels, and rejected if they appear to be relative.
    """
    if units in _FULL_SCALES:
        return [_scale_box(sample, _FULL_SCALES[units]) for sample in samples]
    if units is None:
        _reject_relative_boxes(table, samples)
    return samples


def is_too_small(box: Box | None) -> bool:
    return box is not None and min(box.right - box.left, box.bottom - box.top) < MIN_BOX_SIDE


def _read_size(sample: Sample) -> tuple[int, int] | None:
    """Return the image's width and height, or None if it is unreadable."""
    return read_image_size(sample.source) if isinstance(sample.source, Path) else None


def _are_images_larger(samples: list[Sample], side: float) -> bool:
    """Return whether the median longer side of some evenly spaced images exceeds `side`."""
    step = len(samples) // _MAX_SAMPLED_IMAGES + 1
    sizes = map(_read_size, samples[::step])
    longer_sides = [max(size) for size in sizes if size]
    return bool(longer_sides) and median(longer_sides) > side


def _reject_relative_boxes(table: str, samples: list[Sample]) -> None:
    """Raise ConfigError if all coordinates fit 0 to 1, or fit 0 to 100 in larger images."""
    boxes = [sample.box for sample in samples if sample.box]
    if not boxes:
        return
    max_coordinate = max(map(max, boxes))
    fraction_limit = _MAX_RELATIVE_COORDINATE * _FULL_SCALES["fraction"]
    percent_limit = _MAX_RELATIVE_COORDINATE * _FULL_SCALES["percent"]
    if max_coordinate <= fraction_limit:
        likely_units = "fraction"
    elif max_coordinate <= percent_limit and _are_images_larger(samples, percent_limit):
        likely_units = "percent"
    else:
        return
    raise ConfigError(
        f"No box in {table} has an edge beyond {max_coordinate:g}, so the boxes may not be in "
        f"pixels. Set data.box_units={likely_units}, or data.box_units=pixels."
    )


def _scale_box(sample: Sample, full_scale: int) -> Sample:
    """Return `sample` with its box converted from the range 0 to `full_scale` to pixels."""
    if sample.box is None:
        return sample
    size = _read_size(sample)
    if size is None:
        return sample  # an unreadable image is skipped and reported later
    width, height = size
    box = Box(
        sample.box.left * width / full_scale,
        sample.box.top * height / full_scale,
        sample.box.right * width / full_scale,
        sample.box.bottom * height / full_scale,
    )
    return replace(sample, box=box)
