"""`data=table`: paths and labels in CSV or xlsx, with subjects, splits, boxes and attributes."""

import codecs
from collections import Counter
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from typing import Annotated, NamedTuple

import yaml
from pydantic import BeforeValidator

from fer_lab.data.class_selection import NameCanonicalizer
from fer_lab.data.names import parse_identifier
from fer_lab.data.readers.tables.boxes import (
    MIN_BOX_SIDE,
    BoxUnits,
    convert_boxes,
    find_box_columns,
    find_thousands_separator,
    is_too_small,
    parse_box,
)
from fer_lab.data.readers.tables.columns import ColumnRoles, find_column_roles
from fer_lab.data.readers.tables.entries import (
    Entry,
    describe_stray_labels,
    drop_missing_classes,
    merge_repeated_entries,
)
from fer_lab.data.readers.tables.files import TableText, find_tables, read_table_texts
from fer_lab.data.readers.tables.images import (
    ImageLocator,
    Location,
    clean_path,
    is_url,
    to_posix_path,
)
from fer_lab.data.readers.tables.rows import (
    ALIASES_BY_COLUMN,
    DISPLACED_SUFFIX,
    LABEL_COLUMNS,
    MissingLabelsError,
    Role,
    RowParser,
)
from fer_lab.data.samples import (
    MAX_SAMPLES,
    Dataset,
    Sample,
    SplitName,
    Store,
    assign_subjects,
    number_repeated_paths,
    parse_split_alias,
    parse_subject,
)
from fer_lab.data.splitting.given_split import assign_splits_from_paths
from fer_lab.data.splitting.grouping import OPT_OUT_HINT, GroupKeys, infer_groups
from fer_lab.errors import ConfigError, DataError
from fer_lab.faces.boxes import Box
from fer_lab.io.tables import Row, normalize_column_name
from fer_lab.io.workbooks import UNCALCULATED

_MAX_INFERRED_ATTRIBUTE_VALUES = 20
_MAX_REQUESTED_ATTRIBUTE_VALUES = 100
# An unknown split value in more rows than this is a split under another name, and not a typo.
_MAX_MISTYPED_SPLIT_COUNT = 4
_MAX_MISTYPED_SPLIT_FRACTION = 0.05
# Columns with a fixed role. Beside `path`, `file` locates the image, and `note` is free text.
_RESERVED_COLUMNS = {"path", "file", "label", "group", "box", "note"}
_PIXEL_BOX_FILE = "_annotations.csv"  # Roboflow's


def _parse_mapping(value: object) -> object:
    """Hydra's grammar has no accents, so a mapping with one arrives as text."""
    try:
        return yaml.load(value, yaml.BaseLoader) if isinstance(value, str) else value
    except yaml.YAMLError:
        return value


class _ParsedRow(NamedTuple):
    row: Row
    split: SplitName | None
    box: Box | None


@dataclass(frozen=True)
class TableReader:
    """Reads a table with a row per face.

    Attributes:
        root: The CSV or xlsx file, or a directory with one such file or with one per split.
        images: The directory that the paths are relative to. None means the table's directory.
        subject: A regular expression that finds the subject in each path.
        attributes: The columns to read as attributes. None selects those with few values.
        cropped: Whether the images are face crops already.
        label_column: The column with the labels. None looks for `LABEL_COLUMNS`.
        box_units: The units of the boxes. None means pixels, after a plausibility check.
        infer_groups: Whether to infer individuals and clips from the columns and the paths.
        columns: The table's own column name for each role that has no usual one.
        sheet: The sheet of a workbook. None takes the one with a table.
        encoding: The code page of a CSV file. None means UTF-8, UTF-16 or cp1252.
    """

    root: Path
    images: Path | None = None
    subject: str | None = None
    attributes: tuple[str, ...] | None = None
    cropped: bool = False
    label_column: str | None = None
    box_units: BoxUnits | None = None
    infer_groups: bool = True
    columns: Annotated[dict[Role, str | int] | None, BeforeValidator(_parse_mapping)] = None
    sheet: str | int | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        if self.label_column and "label" in (self.columns or {}):
            raise ValueError("label_column and columns both name the label. Set only one")
        if len(set(self._columns_by_role.values())) < len(self._columns_by_role):
            raise ValueError("columns gives two roles to one column")
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            raise ValueError(f"encoding={self.encoding} is not a name such as cp1250") from None

    def read(self, store: Store) -> Dataset:
        entries, notes = self._read_entries()
        samples = assign_subjects(_list_samples(entries), self.subject)
        if not any(sample.part for sample in samples):
            samples, split_notes = assign_splits_from_paths(samples)
            notes += split_notes
        # Groups in the table are the user's decision, as in an audit's edited table.
        should_infer = self.infer_groups and not any(sample.group for sample in samples)
        if should_infer:
            samples, group_notes = infer_groups(samples)
            notes += group_notes
        distinct_notes = tuple(dict.fromkeys(notes))
        return Dataset(
            tuple(samples),
            cropped=self.cropped,
            notes=distinct_notes,
            group_video_frames=should_infer,
            stray_labels=describe_stray_labels(entries),
        )

    def read_samples(self) -> tuple[list[Sample], list[str]]:
        """Return the samples as the tables give them, sorted by path, and notes for the user."""
        entries, notes = self._read_entries()
        return _list_samples(entries), notes

    def find_tables(self) -> dict[Path, SplitName | None]:
        """Return a single table with None, or tables such as `train.csv` with their splits."""
        return find_tables(self.root)

    @property
    def _columns_by_role(self) -> dict[str, str]:
        columns: dict[str, str | int] = {**(self.columns or {})}  # type: ignore[dict-item]
        if self.label_column:
            columns["label"] = self.label_column
        return {role: normalize_column_name(str(name)) for role, name in columns.items()}

    @property
    def _requested_attributes(self) -> list[str]:
        return list(map(normalize_column_name, self.attributes or ()))

    def _read_entries(self) -> tuple[list[Entry], list[str]]:
        """Return the entries of all tables, and notes for the user."""
        parser = RowParser(self._columns_by_role, self._requested_attributes)
        sheet = None if self.sheet is None else str(self.sheet)
        texts = read_table_texts(self.root, parser.header_columns, self.encoding, sheet)
        tables = []
        for text in texts:
            try:
                tables.append((text, parser.parse(text)))
            except MissingLabelsError:
                if not _is_unlabelled_test_table(text, texts):
                    raise
                text.log.notes.append(f"{text.log.table} has no labels, and was left out.")
        if sum(len(table.rows) for _, table in tables) > MAX_SAMPLES:
            raise DataError(f"The tables in {self.root} exceed the limit of {MAX_SAMPLES:,} rows.")

        locator = ImageLocator(
            self.images or (self.root if self.root.is_dir() else self.root.parent)
        )
        in_several_directories = len({text.file.parent for text in texts}) > 1 and not self.images
        entries = []
        for text, table in tables:
            prefix = f"{text.file.parent.name}/" if in_several_directories else ""
            table_entries = self._create_entries(text, table.rows, locator, prefix)
            is_in_pixels = text.file.name.lower() == _PIXEL_BOX_FILE
            units = self.box_units or ("pixels" if is_in_pixels else None)
            entries += _convert_entry_boxes(
                table_entries, "percent" if table.has_rectangles else units
            )
        use_majority = all(table.has_annotators for _, table in tables)
        entries = merge_repeated_entries(_canonicalize_names(entries), use_majority)
        entries = drop_missing_classes(entries)
        return entries, [note for text in texts for note in text.log.list_notes()]

    def _select_attribute_columns(
        self, table: str, rows: list[Row], roles: ColumnRoles
    ) -> list[str]:
        """Return the requested attributes, or else the columns with no role and few values."""
        value_counts = {
            column: len({row[column].strip().casefold() for row in rows}) for column in rows[0]
        }
        if self.attributes is None:
            max_count = min(_MAX_INFERRED_ATTRIBUTE_VALUES, len(rows) // 2)
            excluded = {*_RESERVED_COLUMNS, *ALIASES_BY_COLUMN, *LABEL_COLUMNS, *astuple(roles)}
            return [
                column
                for column, count in value_counts.items()
                if column.removesuffix(DISPLACED_SUFFIX) not in excluded and 1 < count <= max_count
            ]
        for column in self._requested_attributes:
            if column not in value_counts:
                raise ConfigError(f"data.attributes: {table} has no column {column}.")
            if value_counts[column] > _MAX_REQUESTED_ATTRIBUTE_VALUES:
                raise ConfigError(
                    f"data.attributes: {column} has {value_counts[column]} values, and the limit "
                    f"is {_MAX_REQUESTED_ATTRIBUTE_VALUES}. Bin them."
                )
        return self._requested_attributes

    def _create_entries(
        self, text: TableText, rows: list[Row], locator: ImageLocator, prefix: str
    ) -> list[Entry]:
        """Return an entry per valid row, with its box in the table's units."""
        log = text.log
        reserved_columns = {*_RESERVED_COLUMNS, *self._requested_attributes} - {"subject", "split"}
        reserved_columns |= {column for column in rows[0] if column.endswith(DISPLACED_SUFFIX)}
        roles = find_column_roles(rows, reserved_columns, self.infer_groups)
        attribute_columns = self._select_attribute_columns(log.table, rows, roles)
        used_columns = {*astuple(roles), *find_box_columns(rows[0]), *attribute_columns}
        parsed_rows = _parse_cells(text, rows, roles, used_columns | _RESERVED_COLUMNS - {"note"})
        directory = self.images or text.file.parent
        locations = _locate_images(text, parsed_rows, locator, directory, prefix)

        canonicalizers = {column: NameCanonicalizer() for column in attribute_columns}
        group_has_other_role = "group" in attribute_columns or roles.split == "group"
        subjects, clips = _parse_identifiers([parsed.row for parsed in parsed_rows], roles)
        entries = []
        for (row, split, box), location, subject, clip in zip(
            parsed_rows, locations, subjects, clips, strict=True
        ):
            if isinstance(location, ValueError):
                log.reject_row(row, str(location))
                continue
            group = None if group_has_other_role else parse_identifier(row.get("group", ""))
            path, file = location or (
                prefix + clean_path(row["path"]),
                directory / to_posix_path(row.get("file") or row["path"]).replace("\0", ""),
            )
            attributes = {
                column: canonicalizer.canonicalize(row[column])
                for column, canonicalizer in canonicalizers.items()
            }
            sample = Sample(
                path, row["label"], file, subject, split, group or clip, box, None, attributes
            )
            entries.append(Entry(sample, log, row.line, is_missing=location is None))
        log.require_mostly_good_rows(len(entries))

        has_groups = any(entry.sample.group for entry in entries)
        log.notes += _describe_inferred_columns(roles if has_groups else replace(roles, clip=None))
        known_columns = used_columns | _RESERVED_COLUMNS
        if ignored_columns := [column for column in rows[0] if column not in known_columns]:
            log.notes.append(
                f"These columns of {log.table} were ignored: {', '.join(ignored_columns)}."
            )
        return entries


def _list_samples(entries: list[Entry]) -> list[Sample]:
    samples = number_repeated_paths([entry.sample for entry in entries])
    return sorted(samples, key=lambda sample: sample.path)


def _is_unlabelled_test_table(text: TableText, texts: list[TableText]) -> bool:
    """Return whether `text` is a competition's `test.csv`: the training table without labels."""
    names = set(text.header.names)
    return text.split == "test" and any(
        other.split == "train" and names <= set(other.header.names) for other in texts
    )


def _parse_cells(
    text: TableText, rows: list[Row], roles: ColumnRoles, used_columns: set[str]
) -> list[_ParsedRow]:
    """Return the split and the box of each row in which they are valid."""
    thousands_separator = find_thousands_separator(rows)
    unknown_splits = Counter[str]()

    def parse_row(row: Row) -> _ParsedRow:
        if UNCALCULATED in row.values():
            for column in row.keys() & used_columns:
                if row[column] == UNCALCULATED:
                    raise ValueError(
                        f"the formula for its {column} has no stored value; open the workbook in "
                        "a spreadsheet program and save it"
                    )
        try:
            split = roles.parse_split(row) or text.split
        except ValueError as error:
            unknown_splits[str(error)] += 1
            raise
        return _ParsedRow(row, split, parse_box(row, thousands_separator))

    parsed_rows = text.log.convert_rows(rows, parse_row)
    text.log.require_mostly_good_rows(len(parsed_rows))
    for reason, count in unknown_splits.items():
        if count > max(_MAX_MISTYPED_SPLIT_COUNT, _MAX_MISTYPED_SPLIT_FRACTION * len(rows)):
            raise DataError(
                f"In {count:,} rows of {text.log.table}, {reason}. Replace that value, or delete "
                "those rows."
            )
    return parsed_rows


def _locate_images(
    text: TableText, rows: list[_ParsedRow], locator: ImageLocator, directory: Path, prefix: str
) -> list[Location | ValueError | None]:
    """Return each row's image, or the reason that it is ambiguous, or None if it is missing."""
    results: list[Location | ValueError | None] = []
    for row, _, _ in rows:
        paths = [row["file"], row["path"]] if row.get("file") else [row["path"]]
        try:
            location = locator.locate(paths, row["label"].strip(), directory)
            results.append(location and Location(prefix + location.path, location.file))
        except ValueError as error:
            results.append(error)
    # If most images are where the table says, the same name elsewhere is another image.
    are_most_missing = results.count(None) > len(results) / 2
    table_split = parse_split_alias(text.file.stem)
    for index, (row, split, _) in enumerate(rows):
        if results[index] is not None:
            continue
        path = clean_path(row["path"])
        if are_most_missing or is_url(path):
            try:
                results[index] = locator.search(path, row["label"].strip(), split or table_split)
            except ValueError as error:
                results[index] = error
    if are_most_missing and (found := [item for item in results if isinstance(item, Location)]):
        text.log.notes.append(
            f"The images of {text.log.table} were found by name, such as {found[0].path}."
        )
    return results


def _convert_entry_boxes(entries: list[Entry], units: BoxUnits | None) -> list[Entry]:
    """Return one table's entries with their boxes in pixels, less those with a tiny box."""
    log = entries[0].log
    samples = convert_boxes(log.table, [entry.sample for entry in entries], units)
    converted_entries = []
    for entry, sample in zip(entries, samples, strict=True):
        if units in (None, "pixels") and is_too_small(sample.box):
            entry.reject(f"the box is under {MIN_BOX_SIDE} pixels wide or high")
        else:
            converted_entries.append(entry._replace(sample=sample))
    log.require_mostly_good_rows(len(converted_entries))
    return converted_entries


def _canonicalize_names(entries: list[Entry]) -> list[Entry]:
    """Make `Happy` in one table and `happy` in another one class, and likewise the subjects."""
    class_names = NameCanonicalizer()
    subject_names = NameCanonicalizer()
    canonical_entries = []
    for entry in entries:
        sample = entry.sample
        label = class_names.canonicalize(sample.label)
        subject = subject_names.canonicalize(sample.subject) if sample.subject else None
        if (label, subject) != (sample.label, sample.subject):
            entry = entry._replace(sample=replace(sample, label=label, subject=subject))
        canonical_entries.append(entry)
    return canonical_entries


def _parse_identifiers(rows: list[Row], roles: ColumnRoles) -> tuple[GroupKeys, GroupKeys]:
    """Return each row's subject, and each row's clip."""
    subjects = []
    clips = []
    for row in rows:
        subject_cell = row[roles.subject] if roles.subject else ""
        clip_cell = row[roles.clip] if roles.clip else ""
        subjects.append(parse_subject(subject_cell, to_posix_path(row["path"])))
        clips.append(parse_identifier(clip_cell.casefold()))
    # Clips are often numbered per subject, so a clip counts only if a row of it has no subject.
    used_clips = {clip for subject, clip in zip(subjects, clips, strict=True) if not subject}
    return subjects, [clip if clip in used_clips else None for clip in clips]


def _describe_inferred_columns(roles: ColumnRoles) -> list[str]:
    """Return a note for each column whose name differs from its role."""
    notes = []
    for column, role in ((roles.subject, "individual"), (roles.clip, "clip")):
        if column not in (None, "subject"):
            notes.append(
                f"The column {column} was read as each image's {role}, whose images stay in one "
                f"split. {OPT_OUT_HINT}"
            )
    if roles.split not in (None, "split"):
        notes.append(f"The split that the column {roles.split} gives is kept.")
    return notes
