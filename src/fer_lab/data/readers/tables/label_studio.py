"""Converts the rows of Label Studio's CSV export to a row per face.

The export has a row per annotation, and a column per control tag. The cell of a `Choices` tag is
the choice itself if there is one, and otherwise JSON. That of a `RectangleLabels` tag is a JSON
list of rectangles, in per cent of the image.
"""

import json
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from fer_lab.data.readers.tables.row_log import RowLog, format_value
from fer_lab.io.tables import Row

METADATA_COLUMNS = (
    *("id", "annotation_id", "annotator", "created_at", "updated_at", "lead_time"),
    *("agreement", "history"),
)
_RECTANGLES = re.compile(r'\s*\[\s*\{.*"(rectanglelabels|original_width)"', re.DOTALL)
_JSON_START = re.compile(r'\s*(\{\s*"|\[\s*[{"\]])')
_JSON_ERRORS = (ValueError, KeyError, TypeError, IndexError, AttributeError, ArithmeticError)


def is_export(columns: Sequence[str]) -> bool:
    return len({"annotation_id", "annotator", "lead_time"}.intersection(columns)) > 1


def has_json_labels(rows: Sequence[Row]) -> bool:
    return any(_JSON_START.match(row["label"]) for row in rows)


def find_rectangle_column(rows: Sequence[Row]) -> str | None:
    """Return the first column that has a list of rectangles."""
    for column in rows[0]:
        if column not in METADATA_COLUMNS:
            cells = (row[column] for row in rows)
            if any('"width"' in cell and _RECTANGLES.match(cell) for cell in cells):
                return column
    return None


def _list_labels(result: Any) -> list[str]:
    if isinstance(result, str):
        return [result]
    if "taxonomy" in result:
        return [branch[-1] for branch in result["taxonomy"]]
    return list(result.get("choices") or result.get("rectanglelabels") or [])


def parse_labels(cell: str) -> list[str]:
    """Return the label of each result in `cell`, or "" for a result that has none.

    Raises:
        ValueError: A result has several labels, or the JSON is not Label Studio's.
    """
    if not _JSON_START.match(cell):
        return [cell]
    try:
        results = json.loads(cell)
        labels = [
            _list_labels(item) for item in (results if isinstance(results, list) else [results])
        ]
        joined_labels = [", ".join(names) for names in labels]
    except _JSON_ERRORS:
        raise ValueError(f"the label {format_value(cell)} is not a choice or a rectangle") from None
    for names, joined_names in zip(labels, joined_labels, strict=True):
        if len(names) > 1:
            raise ValueError(f"it has several labels: {format_value(joined_names)}")
    return joined_labels or [""]


def has_rectangle_classes(rows: Sequence[Row], column: str) -> bool:
    """Return whether the rectangles have several distinct labels, and not only `face`."""
    labels = set()
    for row in rows:
        with suppress(ValueError):  # reported when the row is converted
            labels.update(parse_labels(row[column]))
    return len(labels - {""}) > 1


def _format_box(rectangle: dict[str, float]) -> str:
    """Return the edges, in per cent, of the upright box around a rectangle.

    The rectangle is rotated clockwise about its top left corner, in pixel coordinates.
    """
    angle = math.radians(rectangle.get("rotation") or 0)
    cosine, sine = math.cos(angle), math.sin(angle)
    aspect_ratio = rectangle["original_width"] / rectangle["original_height"] if angle else 1
    corners = [(x, y) for x in (0, rectangle["width"]) for y in (0, rectangle["height"])]
    xs = [rectangle["x"] + x * cosine - y * sine / aspect_ratio for x, y in corners]
    ys = [rectangle["y"] + x * sine * aspect_ratio + y * cosine for x, y in corners]
    return " ".join(f"{edge:.10f}" for edge in (min(xs), min(ys), max(xs), max(ys)))


def _expand_row(row: Row, has_rectangles: bool) -> list[Row]:
    labels = parse_labels(row["label"])
    if not has_rectangles:
        if len(set(labels)) > 1:
            raise ValueError(f"it has several labels: {format_value(', '.join(labels))}")
        row["label"] = labels[0]
        return [row]
    cell = row["box"]
    try:
        boxes = [_format_box(rectangle) for rectangle in json.loads(cell.strip() or "[]")] or [""]
    except _JSON_ERRORS:
        raise ValueError(f"{format_value(cell)} is not a list of rectangles") from None
    if labels != [""] and len(labels) != len(boxes):
        raise ValueError(f"it has {len(labels)} label(s) for {len(boxes)} rectangle(s)")
    return [
        Row({**row, "label": label, "box": box}.items(), row.line)
        for label, box in zip(labels, boxes, strict=False)
    ]


def _keep_latest_annotations(rows: list[Row], log: RowLog) -> list[Row]:
    """Keep one row per image, since two annotators' rectangles of one face never coincide."""
    labelled_rows = [row for row in rows if row["label"].strip()]
    labelled_rows.sort(key=lambda row: row.get("updated_at", ""))
    latest_rows = {row["path"]: row for row in labelled_rows}
    if older_count := len(labelled_rows) - len(latest_rows):
        log.notes.append(
            f"Where {log.table} has several annotations of an image, the latest one's rectangles "
            f"are used. Earlier annotations left out: {older_count:,}."
        )
    return [row for row in rows if latest_rows.get(row["path"], row) is row]


def expand_annotations(rows: list[Row], has_rectangles: bool, log: RowLog) -> list[Row]:
    """Return a row per face, with a plain `label`. Each rectangle in `box` becomes four edges."""
    if has_rectangles and "annotation_id" in rows[0]:
        rows = _keep_latest_annotations(rows, log)
    expanded_rows = log.convert_rows(rows, lambda row: _expand_row(row, has_rectangles))
    return [row for face_rows in expanded_rows for row in face_rows]
