"""`data=fer2013`, from its CSV file or class directories, and `data=ferplus`, its relabelling."""

import csv
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fer_lab.data.names import is_expression_name
from fer_lab.data.readers.directory import read_class_directories
from fer_lab.data.readers.fer2013_csv import CLASSES, USAGES, read_rows
from fer_lab.data.readers.listing import get_sample_path, iterate_files, list_files
from fer_lab.data.samples import SPLIT_NAMES, Dataset, Sample, Store, parse_split_alias
from fer_lab.errors import DataError, MissingFileError
from fer_lab.io.tables import read_edited_table, read_text

_DOWNLOAD_HINT = "Download fer2013.csv from Kaggle's 'Challenges in Representation Learning' (2013)"
_FERPLUS_CLASSES = "neutral happiness surprise sadness anger disgust fear contempt".split()
_EXCLUSION_REASONS = {"unknown": "voted unknown", "nf": "voted not a face"}  # by vote column
_VOTE_COLUMNS = (*_FERPLUS_CLASSES, *_EXCLUSION_REASONS)
_FERPLUS_FILE_NAME = re.compile(r"fer(\d{7})\.\w+")
_FERPLUS_PUBLIC_TEST_NUMBERS = range(28_638, 32_220)  # in those file names
# The directories that Microsoft's generate_training_data.py fills. Each has a label.csv.
_FERPLUS_USAGES = {"fer2013train": "train", "fer2013valid": "valid", "fer2013test": "test"}

_VoteRows = Sequence[Mapping[str, str]]


def _find_csv_file(root: Path, *file_names: str) -> Path | None:
    """Return the first file under `root` whose name, in lower case, is among `file_names`."""
    for file in iterate_files(root, {".csv"}):
        if file.name.lower() in file_names:
            return file
    return None


def _find_pixel_table(root: Path) -> Path | None:
    return root if root.is_file() else _find_csv_file(root, "fer2013.csv", "icml_face_data.csv")


def _read_pixel_table(table: Path, store: Store) -> list[Sample]:
    """Return a sample per row, whose path contains the row index, from 0."""
    rows = read_rows(table, store.cache)
    columns = zip(rows.pixels, rows.emotions.tolist(), rows.usages.tolist(), strict=True)
    return [
        Sample(f"row_{index:05}", CLASSES[emotion], pixels, part=SPLIT_NAMES[usage])
        for index, (pixels, emotion, usage) in enumerate(columns)
    ]


def _restore_official_split(sample: Sample) -> Sample:
    """Return `sample` with the split that its file name gives, and its label in lower case.

    The common directory version puts both PublicTest and PrivateTest in `test/`, but starts each
    file name with the usage.
    """
    usage = Path(sample.path).name.partition("_")[0]
    split = parse_split_alias(usage) if usage in USAGES else sample.part
    return replace(sample, label=sample.label.lower(), part=split)


@dataclass(frozen=True)
class Fer2013:
    """Reads `fer2013.csv` at or under `root`, or else the class directories under `root`."""

    root: Path | None = None

    def read(self, store: Store) -> Dataset:
        root = store.locate_dataset("fer2013", self.root, _DOWNLOAD_HINT)
        if table := _find_pixel_table(root):
            return Dataset(tuple(_read_pixel_table(table, store)), cropped=True, species="human")
        samples, notes = read_class_directories(root)
        samples = [_restore_official_split(sample) for sample in samples]
        return Dataset(tuple(samples), cropped=True, notes=notes, species="human")


def find_majority_label(votes: Mapping[str, int]) -> str | None:
    """Return the label that wins by Microsoft's rule, or None.

    Single votes are discarded as outliers, and the winner needs over half of the remainder.
    """
    valid_votes = {label: count for label, count in votes.items() if count > 1}
    total_count = sum(valid_votes.values())
    for label, count in valid_votes.items():
        if 2 * count > total_count:
            return label
    return None


def _parse_votes(row: Mapping[str, str], vote_table: Path, row_name: str) -> dict[str, int]:
    try:
        return {column: int(row[column]) for column in _VOTE_COLUMNS}
    except ValueError:
        raise DataError(f"{vote_table}: a vote count of {row_name} is not an integer.") from None


def _read_vote_table(table: Path) -> _VoteRows:
    return read_edited_table(table, ["usage", "image name", *_VOTE_COLUMNS])


def _read_split_vote_tables(root: Path) -> _VoteRows:
    """Read each `FER2013<split>/label.csv`, which has no header."""
    columns = ("image name", "box", *_VOTE_COLUMNS)
    rows = []
    for table in iterate_files(root, {".csv"}):
        usage = _FERPLUS_USAGES.get(table.parent.name.lower())
        if usage and table.name == "label.csv":
            for cells in filter(None, csv.reader(read_text(table).splitlines())):
                if len(cells) != len(columns):
                    raise DataError(f"{table}: the row of {cells[0]} needs {len(columns)} cells.")
                rows.append({"usage": usage, **dict(zip(columns, cells, strict=True))})
    return rows


def _label_by_votes(samples: list[Sample], rows: _VoteRows, source: Path) -> Dataset:
    """Label each sample by its row of `rows`, which were read from `source`."""
    labelled_samples = []
    exclusion_counts = Counter[str]()
    for sample, row in zip(samples, rows, strict=True):
        label = find_majority_label(_parse_votes(row, source, sample.path))
        if not row["image name"].strip():
            exclusion_counts["with no name"] += 1
        elif label is None:
            exclusion_counts["with no majority"] += 1
        elif label in _EXCLUSION_REASONS:
            exclusion_counts[_EXCLUSION_REASONS[label]] += 1
        else:
            labelled_samples.append(Sample(sample.path, label, sample.source, part=sample.part))
    note = _describe_exclusions(exclusion_counts)
    return Dataset(tuple(labelled_samples), cropped=True, notes=(note,), species="human")


def _read_ferplus_tables(pixel_table: Path, vote_table: Path, store: Store) -> Dataset:
    samples = _read_pixel_table(pixel_table, store)
    rows = _read_vote_table(vote_table)
    if len(rows) != len(samples):
        raise DataError(
            f"{vote_table} has {len(rows):,} rows, but {pixel_table} has {len(samples):,}."
        )
    for sample, row in zip(samples, rows, strict=True):
        if parse_split_alias(row["usage"]) != sample.part:
            raise DataError(
                f"The rows of {vote_table} and {pixel_table} do not correspond: their usage "
                f"differs at {sample.path}."
            )
    return _label_by_votes(samples, rows, vote_table)


def _is_in_ferplus_class_directory(file: Path) -> bool:
    """FER2013's own class directories have neither these file names nor the class contempt."""
    class_name = file.parent.name.lower()
    has_ferplus_name = _FERPLUS_FILE_NAME.fullmatch(file.name)
    return class_name == "contempt" or bool(has_ferplus_name and is_expression_name(class_name))


def _restore_validation_split(sample: Sample) -> Sample:
    match = _FERPLUS_FILE_NAME.fullmatch(Path(sample.path).name)
    is_public_test = match and int(match[1]) in _FERPLUS_PUBLIC_TEST_NUMBERS
    return replace(sample, part="validation") if is_public_test else sample


def _read_ferplus_directories(root: Path) -> Dataset:
    samples, notes = read_class_directories(root)
    samples = [replace(sample, label=sample.label.lower()) for sample in samples]
    if {sample.part for sample in samples} == {"train", "test"}:  # PublicTest lies in `test/`
        samples = list(map(_restore_validation_split, samples))
    notes += ("The labels are this copy's directories, and not a majority vote by fer_lab.",)
    return Dataset(tuple(samples), cropped=True, notes=notes, species="human")


def _read_ferplus_images(root: Path, images: list[Path], rows: _VoteRows) -> Dataset:
    files_by_name = {file.name: file for file in images}
    samples = []
    for row in rows:
        # A missing image stays in the dataset, and is reported later as unreadable.
        file = files_by_name.get(row["image name"]) or root / Path(row["image name"]).name
        split = parse_split_alias(row["usage"])
        samples.append(Sample(get_sample_path(file, root), "", file, part=split))
    return _label_by_votes(samples, rows, root)


@dataclass(frozen=True)
class FerPlus:
    """Labels the images of `fer2013.csv` by majority vote, from `fer2013new.csv`.

    `root` is either file, or their directory. Without `fer2013.csv`, it may instead contain image
    files such as `fer0000000.png`, with their votes or in class directories.
    """

    root: Path | None = None

    def read(self, store: Store) -> Dataset:
        root = self.root
        if root is None and (store.root / "ferplus").is_dir():
            root = store.root / "ferplus"
        root = store.locate_dataset("fer2013", root, _DOWNLOAD_HINT)
        directory = root.parent if root.is_file() else root
        vote_table = _find_csv_file(directory, "fer2013new.csv")
        pixel_table = _find_pixel_table(directory if root == vote_table else root)
        if vote_table and pixel_table:
            return _read_ferplus_tables(pixel_table, vote_table, store)
        images = [] if root == pixel_table else list_files(directory)
        if any(map(_is_in_ferplus_class_directory, images)):
            return _read_ferplus_directories(directory)
        if any(_FERPLUS_FILE_NAME.fullmatch(file.name) for file in images):
            rows = (
                _read_vote_table(vote_table) if vote_table else _read_split_vote_tables(directory)
            )
            if rows:
                return _read_ferplus_images(directory, images, rows)
        if vote_table is None:
            raise MissingFileError(
                f"{directory} has no fer2013new.csv. Download it from GitHub's microsoft/FERPlus."
            )
        raise MissingFileError(
            f"{directory} has no fer2013.csv, whose rows FER+ labels. {_DOWNLOAD_HINT}."
        )


def _describe_exclusions(counts: Counter[str]) -> str:
    summary = ", ".join(f"{count:,} {reason}" for reason, count in counts.most_common())
    return f"FER+ by majority vote leaves out {counts.total():,} images: {summary or 'none'}."
