"""`data=raf_db`: the aligned faces of RAF-DB's basic subset, with its official split.

The compound subset has the same file names as the basic one, so only a `basic` or `compound`
directory, or a label above 7, distinguishes them.
"""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from fer_lab.data.names import is_expression_name
from fer_lab.data.readers.directory import read_class_directories
from fer_lab.data.readers.listing import get_sample_path, list_files
from fer_lab.data.samples import Dataset, Sample, SplitName, Store, parse_split_alias
from fer_lab.errors import ConfigError, DataError, MissingFileError
from fer_lab.io.tables import read_text

_DOWNLOAD_HINT = "Apply for RAF-DB at whdeng.cn/RAF/model1.html"
_CLASSES = "surprise fear disgust happy sad anger neutral".split()  # labels 1 to 7
_LABEL_FILE = "list_patition_label.txt"  # misspelt in the dataset
_EXPECTED_LAYOUT = f"EmoLabel/{_LABEL_FILE} and the images in Image/aligned"
_LABEL_LINE = re.compile(
    r"(?P<name>(?P<split>train|test)_\d+)(?:_aligned)?\.\w+[\s,;]+(?P<label>[1-9]|1[01])[\s,;]*"
)


class _Annotation(NamedTuple):
    image_stem: str
    label: str
    split: SplitName | None


def _find_subset_directory(file: Path, root: Path) -> Path:
    """Return the innermost `basic` or `compound` directory between `root` and `file`, or `root`."""
    for parent in file.relative_to(root).parents:
        directory = root / parent
        if directory.name.lower() in ("basic", "compound"):
            return directory
    return root


def _get_subset_name(file: Path, root: Path) -> str:
    return _find_subset_directory(file, root).absolute().name.lower()


def _get_only_file(files: list[Path]) -> Path:
    if len(files) > 1:
        raise ConfigError(
            f"data.root is ambiguous: it contains both {files[0]} and {files[1]}. Set it to a "
            "directory with one copy of RAF-DB's basic subset."
        )
    return files[0]


def _select_label_file(files: list[Path], root: Path) -> Path:
    """Return the basic subset's label file."""
    candidates = [file for file in files if _get_subset_name(file, root) != "compound"]
    if not candidates:
        raise DataError(
            f"{root} contains only RAF-DB's compound subset. data=raf_db needs the basic subset."
        )
    basic_files = [file for file in candidates if _get_subset_name(file, root) == "basic"]
    return _get_only_file(basic_files or candidates)


def _index_aligned_images(root: Path) -> dict[str, list[Path]]:
    """Return the aligned images outside the compound subset, by their stem in lower case."""
    files_by_stem: dict[str, list[Path]] = {}
    for file in list_files(root):
        stem = file.stem.lower()
        if stem.endswith("_aligned") and _get_subset_name(file, root) != "compound":
            files_by_stem.setdefault(stem, []).append(file)
    if not files_by_stem:
        raise MissingFileError(f"{root} needs {_EXPECTED_LAYOUT}.")
    return files_by_stem


def _read_annotations(label_file: Path) -> list[_Annotation]:
    annotations = []
    for line_number, line in enumerate(read_text(label_file).lower().splitlines(), 1):
        if not line.strip():
            continue
        match = _LABEL_LINE.fullmatch(line.strip())
        if match is None:
            raise DataError(
                f"{label_file}, line {line_number}, does not have the form 'train_00001.jpg 5'."
            )
        label_number = int(match["label"])
        if label_number > len(_CLASSES):
            raise DataError(
                f"{label_file}, line {line_number}, has label {label_number} of RAF-DB's compound "
                "subset. data=raf_db needs the basic subset, with labels 1 to 7."
            )
        label = _CLASSES[label_number - 1]
        split = parse_split_alias(match["split"])
        annotations.append(_Annotation(f"{match['name']}_aligned", label, split))
    return annotations


def _read_numbered_directories(root: Path) -> Dataset:
    """Read Kaggle's copy, which has a directory per split and label number, or per class name."""
    names = {file.parent.name for file in list_files(root)}
    if not any(name.isdecimal() or is_expression_name(name) for name in names):
        raise MissingFileError(
            f"{root} needs {_EXPECTED_LAYOUT}, or directories from train/1 to test/7."
        )
    samples, notes = read_class_directories(root)
    labels = {sample.label for sample in samples}
    classes_by_number = {str(number): name for number, name in enumerate(_CLASSES, 1)}
    if not (labels <= set(classes_by_number) or all(map(is_expression_name, labels))):
        raise DataError(
            f"{root} has the class directories {', '.join(sorted(labels))}, but RAF-DB's basic "
            "subset numbers them from 1 to 7. Use data=folder, and name them with data.rename."
        )
    named_samples = (
        replace(sample, label=classes_by_number.get(sample.label, sample.label.lower()))
        for sample in samples
    )
    return Dataset(tuple(named_samples), cropped=True, notes=notes, species="human")


@dataclass(frozen=True)
class RafDb:
    """Reads the basic subset, at any depth under `root`."""

    root: Path | None = None

    def read(self, store: Store) -> Dataset:
        root = store.locate_dataset("raf_db", self.root, _DOWNLOAD_HINT)
        files = [file for file in list_files(root, {".txt"}) if file.name.lower() == _LABEL_FILE]
        if not files:
            return _read_numbered_directories(root)
        label_file = _select_label_file(files, root)
        directory = _find_subset_directory(label_file, root)
        files_by_stem = _index_aligned_images(directory)
        samples_by_path = {}
        for stem, label, split in _read_annotations(label_file):
            # A missing image stays in the dataset, and is reported later as unreadable.
            default_file = directory / "Image" / "aligned" / f"{stem}.jpg"
            file = _get_only_file(files_by_stem.get(stem, [default_file]))
            path = get_sample_path(file, directory)
            samples_by_path[path] = Sample(path, label, file, part=split)
        return Dataset(tuple(samples_by_path.values()), cropped=True, species="human")
