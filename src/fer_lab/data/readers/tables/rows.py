"""Parses a table into rows with standard column names, each with a `path` and a plain `label`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, NamedTuple

from fer_lab.data.names import format_examples, is_missing_value
from fer_lab.data.readers.tables import label_studio
from fer_lab.data.readers.tables.columns import get_values
from fer_lab.data.readers.tables.files import TableText
from fer_lab.data.readers.tables.images import has_image_suffix, is_url
from fer_lab.data.readers.tables.labels import (
    decode_one_hot_row,
    drop_conflicting_rows,
    find_one_hot_columns,
)
from fer_lab.data.readers.tables.row_log import RowLog
from fer_lab.errors import ConfigError, DataError
from fer_lab.io.tables import Column, Row, parse_rows
from fer_lab.io.workbooks import UNCALCULATED

Role = Literal[
    "path", "label", "subject", "group", "split", "box",
    "left", "top", "right", "bottom", "width", "height",
]  # fmt: skip

LABEL_COLUMNS = ("label", "class", "emotion", "expression")
ALIASES_BY_COLUMN = {
    "path": ("filepath", "file_path", "image_path", "file", "filename", "file_name", "image"),
    "subject": ("subject_id", "subjectid", "person", "person_id", "individual"),
    "split": ("part", "usage", "set"),
    "left": ("xmin", "x_min", "x1", "x"),
    "top": ("ymin", "y_min", "y1", "y"),
    "right": ("xmax", "x_max", "x2"),
    "bottom": ("ymax", "y_max", "y2"),
    "width": ("w",),
    "height": ("h",),
}
# These apply only if the table has none of the names above.
_FALLBACK_LABEL_COLUMNS = ("choice", "sentiment", "labels", "class_name", "target")
_FALLBACK_PATH_COLUMNS = ("image_id", "imageid", "image_name", "img_id", "img_name", "img", "id")
DISPLACED_SUFFIX = " (replaced)"
_ONE_HOT_FILE = "_classes.csv"  # Roboflow's
_MAX_SAMPLED_ROWS = 100
_MIN_FILLED_FRACTION = 0.9


class MissingLabelsError(DataError):
    """A table has paths, and a label column that is absent or empty."""


class LabelledRows(NamedTuple):
    """The usable rows of a table.

    Attributes:
        rows: At least one row.
        has_rectangles: Whether the boxes are Label Studio's, which are in per cent.
        has_annotators: Whether the rows of one image are votes on its label.
    """

    rows: list[Row]
    has_rectangles: bool
    has_annotators: bool


def _list_spellings(names: Sequence[str]) -> tuple[str, ...]:
    return tuple(spelling for name in names for spelling in (name, name.replace("_", " ")))


@dataclass(frozen=True)
class RowParser:
    """Parses tables under the user's settings.

    Attributes:
        columns: The user's column name for each role, in lower case.
        attributes: The columns that the user requested as attributes, in lower case.
    """

    columns: Mapping[str, str]
    attributes: Sequence[str]

    @property
    def header_columns(self) -> list[Column]:
        """The columns by which the header row is recognised."""
        paths = ("path", *ALIASES_BY_COLUMN["path"], *_FALLBACK_PATH_COLUMNS)
        labels = (*LABEL_COLUMNS, *_FALLBACK_LABEL_COLUMNS)
        columns: dict[str, Column] = {
            "path": _list_spellings(paths),
            "label": _list_spellings(labels),
            **self.columns,
        }
        return list(columns.values())

    def _rename_columns(self, text: TableText) -> list[str]:
        """Return the header's names, with the user's names and the aliases replaced by roles."""
        header = text.header
        if missing := header.list_missing_columns(list(self.columns.values())):
            message = header.describe_missing_columns(text.log.table, missing)
            error_type = MissingLabelsError if missing == [self.columns.get("label")] else DataError
            raise error_type(f"{message} Check data.columns and data.label_column.")
        header.require_unique_names(text.log.table)
        roles = {name: role for role, name in self.columns.items()}
        # A column with the name of a role that the user gave to another column has no role.
        displaced = {*self.columns, "file"} if "path" in self.columns else self.columns
        names = [
            roles.get(name, name + DISPLACED_SUFFIX if name in displaced else name)
            for name in header.names
        ]
        for column, aliases in ALIASES_BY_COLUMN.items():
            for alias in _list_spellings(aliases):
                if alias in names and column not in names:
                    names[names.index(alias)] = column
        if "box" in self.columns:  # four columns would otherwise take precedence
            names = [name + DISPLACED_SUFFIX if name == "left" else name for name in names]
        return names

    def parse(self, text: TableText) -> LabelledRows:
        """Return the rows that have a path and a label. The others go to the table's log."""
        log = text.log
        header = replace(text.header, names=self._rename_columns(text))
        rows = parse_rows(log.table, text.lines, header, log.reject_line)
        if not rows:
            if missing := text.header.list_missing_columns(self.header_columns):
                raise DataError(_describe_missing_columns(text, missing))
            log.require_mostly_good_rows(0)
        last_column = next(reversed(rows[0]))
        last_cells = [row[last_column] for row in rows]
        if "path" not in header.names:
            _infer_path_column(text, rows, self.header_columns)
        # Where the last column is often empty, a short row has only omitted its empty cells.
        if sum(map(bool, last_cells)) >= _MIN_FILLED_FRACTION * len(rows):
            rows = _drop_short_rows(rows, log)
        is_export = label_studio.is_export(header.names)
        rectangle_column = label_studio.find_rectangle_column(rows)
        if rectangle_column:
            for row in rows:
                row["box"] = row[rectangle_column]
        label_columns = self._find_label_columns(rows, rectangle_column, is_export, log)
        # In Roboflow's table, a column such as `emotion` is one more class.
        is_one_hot_file = text.file.name.lower() == _ONE_HOT_FILE and "label" not in self.columns
        one_hot_columns = find_one_hot_columns(rows, is_expected=True) if is_one_hot_file else []
        if label_columns and len(one_hot_columns) < 2:
            rows = drop_conflicting_rows(rows, label_columns, log)
            _rename_cells(rows, label_columns[0], "label")
        else:
            titles = dict(zip(header.names, header.titles, strict=True))
            rows = _decode_one_hot_rows(text, rows, one_hot_columns, titles)
        if rows and (rectangle_column or label_studio.has_json_labels(rows)):
            rows = label_studio.expand_annotations(rows, bool(rectangle_column), log)
        if rows and all(is_missing_value(row["label"]) for row in rows) and not log.bad_rows:
            raise MissingLabelsError(f"{log.table} has no row with both a path and a label.")
        rows = _drop_incomplete_rows(rows, log)
        log.require_mostly_good_rows(len(rows))
        used_columns = {rectangle_column or "box"} - {"label", "box"}
        if is_export:  # a task's `id` repeats, and would be read as an individual
            used_columns |= set(label_studio.METADATA_COLUMNS) - {"annotator", *self.attributes}
        for column in used_columns & rows[0].keys():
            for row in rows:
                del row[column]
        has_annotators = is_export or not {"annotator", "rater"}.isdisjoint(header.names)
        return LabelledRows(rows, rectangle_column is not None, has_annotators)

    def _find_label_columns(
        self, rows: list[Row], rectangle_column: str | None, is_export: bool, log: RowLog
    ) -> list[str]:
        """Return the columns that could be the label, best first."""
        if "label" in self.columns:
            return ["label"]
        columns = [column for column in rows[0] if column not in (rectangle_column, "box")]
        candidates = [name for name in LABEL_COLUMNS if name in columns]
        fallbacks = [name for name in _list_spellings(_FALLBACK_LABEL_COLUMNS) if name in columns]
        if rectangle_column and label_studio.has_rectangle_classes(rows, rectangle_column):
            if candidates or fallbacks:
                other_column = [*candidates, *fallbacks][0]
                raise ConfigError(
                    f"{log.table} has several columns that could be the label: {rectangle_column}, "
                    f"{other_column}. Name one, as in data.label_column={other_column}."
                )
            return [rectangle_column]
        if not candidates and not fallbacks and is_export:
            excluded = {*label_studio.METADATA_COLUMNS, *ALIASES_BY_COLUMN}
            control_tags = [column for column in columns if column not in excluded]
            fallbacks = control_tags if len(control_tags) == 1 else []
        if candidates and is_export:  # a task may have been imported with a provisional label
            labels = set(get_values(rows, candidates[0])) - {""}
            candidates += [name for name in fallbacks if labels & set(get_values(rows, name))]
        # Prefer the columns that are not attributes, and of those the ones that are not empty.
        best = candidates or fallbacks
        best = [column for column in best if column not in self.attributes] or best
        best = [column for column in best if any(row[column].strip() for row in rows)] or best
        if best and not candidates:
            log.notes.append(f"The column {best[0]} was read as each image's label.")
        return best


def _describe_missing_columns(text: TableText, missing: Sequence[str]) -> str:
    example = ", ".join(f"{role}: NAME" for role in missing)
    return (
        f"{text.header.describe_missing_columns(text.log.table, missing)} Name its columns with "
        f"'data.columns={{{example}}}', or add a header row."
    )


def _infer_path_column(text: TableText, rows: list[Row], header_columns: Sequence[Column]) -> None:
    """Rename to `path` the one column of image names, or else a column of identifiers."""
    sampled_rows = rows[:: len(rows) // _MAX_SAMPLED_ROWS + 1]
    columns = []
    for column in rows[0]:
        cells = [row[column].strip() for row in sampled_rows]
        if sum(has_image_suffix(cell) or is_url(cell) for cell in cells) > len(cells) / 2:
            columns.append(column)
    if not columns:
        columns = [name for name in _list_spellings(_FALLBACK_PATH_COLUMNS) if name in rows[0]][:1]
    if len(columns) != 1:
        missing = ["path", *text.header.list_missing_columns(header_columns[1:2])]
        raise DataError(_describe_missing_columns(text, missing))
    _rename_cells(rows, columns[0], "path")
    text.log.notes.append(f"The column {columns[0]} was read as each image's path.")


def _rename_cells(rows: list[Row], old_name: str, new_name: str) -> None:
    for row in rows:
        row[new_name] = row.pop(old_name)


def _drop_short_rows(rows: list[Row], log: RowLog) -> list[Row]:
    for row in rows:
        if row.is_short:
            log.reject_row(row, "it has fewer cells than the header")
    return [row for row in rows if not row.is_short]


def _decode_one_hot_rows(
    text: TableText, rows: list[Row], columns: Sequence[str], titles: Mapping[str, str]
) -> list[Row]:
    """Set each row's label from the one-hot `columns`. If there are none, they are inferred."""
    if not columns:
        columns = find_one_hot_columns(rows, is_expected=False)
        if not columns:
            raise MissingLabelsError(_describe_missing_columns(text, ["label"]))
        text.log.notes.append(
            f"Columns of 0 and 1 were read as classes: {format_examples(columns)}."
        )
    classes_by_column = {column: titles[column] for column in columns}
    return text.log.convert_rows(
        rows, partial(decode_one_hot_row, classes_by_column=classes_by_column)
    )


def _drop_incomplete_rows(rows: list[Row], log: RowLog) -> list[Row]:
    """Return the rows that have both a path and a label."""
    labels = {row["label"].strip() for row in rows}
    missing_labels = set(filter(is_missing_value, labels)) - {UNCALCULATED}
    if "+" in labels:
        missing_labels.discard("-")  # it is then the negative class
    complete_rows = []
    for row in rows:
        if row["path"].strip() and row["label"].strip() not in missing_labels:
            complete_rows.append(row)
        else:
            log.unlabelled_lines.append(row.line)
    return complete_rows
