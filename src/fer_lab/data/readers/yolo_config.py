"""Reads the class names and the splits of a YOLO export, from `data.yaml` or `classes.txt`."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from fer_lab.data.samples import SPLIT_NAMES, Sample, SplitName, parse_split_alias
from fer_lab.data.splitting.given_split import apply_split_lists, list_trailing_paths
from fer_lab.errors import DataError
from fer_lab.io.tables import read_text

YAML_SUFFIXES = (".yaml", ".yml")
_USUAL_YAML_STEMS = ("data", "dataset")
_NAME_LIST_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
_NAMES_KEY = re.compile(r"\b(names|nc)\b[\"']?\s*:")
_MAX_FILE_BYTES = 10**6


@dataclass(frozen=True)
class YoloConfig:
    """What an export declares.

    Attributes:
        file: The file that was read, if the export has one.
        names: The class names by index. None if they are not declared.
        has_keypoints: Whether keypoints follow each box, which otherwise resemble a polygon.
        split_paths: For each split, its directories or lists of images, as they are written.
    """

    file: Path | None = None
    names: Mapping[int, str] | None = None
    has_keypoints: bool = False
    split_paths: Mapping[SplitName, list[str]] = field(default_factory=dict)

    @classmethod
    def read(cls, file: Path | None) -> "YoloConfig":
        """Read a YAML file, or a list with one class name per line."""
        if file is None:
            return cls()
        if file.stat().st_size > _MAX_FILE_BYTES:
            raise DataError(f"{file} is over the limit of {_MAX_FILE_BYTES:,} bytes.")
        if file.suffix.lower() not in YAML_SUFFIXES:
            return cls(file, _index_names(file, read_text(file).rstrip().splitlines()))
        content = _load_yaml(file)
        names = _index_names(file, content["names"]) if "names" in content else None
        class_count = content.get("nc")
        if names and class_count and class_count != str(len(names)):
            raise DataError(f"{file}: nc differs from the number of names, which is {len(names)}.")
        split_paths = {}
        for key, value in content.items():
            if split := parse_split_alias(key):
                paths = value if isinstance(value, list) else [value]
                split_paths[split] = [path for path in paths if isinstance(path, str)]
        return cls(file, names, "kpt_shape" in content, split_paths)


def _load_yaml(file: Path) -> dict[str, Any]:
    try:
        # The base loader keeps every scalar as text, so that the class `no` is not False.
        content = yaml.load(read_text(file), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        message = f"{file} is not valid YAML"
        if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
            message += f" at line {error.problem_mark.line + 1}: {error.problem}"
        raise DataError(f"{message}.") from error
    if not isinstance(content, dict) or not {"names", "nc"} & set(content):
        raise DataError(f"{file} has no key 'names' with the classes, as in names: [happy, sad].")
    return content


def _index_names(file: Path, names: object) -> dict[int, str]:
    """Return the names in a list or a mapping by class index."""
    if isinstance(names, list):
        names = {str(index): name for index, name in enumerate(names)}
    if not isinstance(names, dict) or not names:
        raise DataError(f"{file} needs the class names as a list, or as a mapping from 0, 1, ...")
    for index, name in names.items():
        if not (index.isdecimal() and isinstance(name, str) and name.strip()):
            raise DataError(f"{file}: entry {index} is not a class name with an index from 0.")
    return {int(index): name.strip() for index, name in names.items()}


def _iterate_export_directories(directory: Path, root: Path) -> Iterator[Path]:
    """Yield `directory` and its parents up to `root`, or above it if `root` is only one split."""
    for parent in (directory, *directory.parents):
        yield parent
        is_layout_name = parent.name.lower() in ("images", "labels") or parse_split_alias(
            parent.name
        )
        if not is_layout_name and (parent == root or not parent.is_relative_to(root)):
            return


def _find_yaml_file(directory: Path) -> Path | None:
    files = sorted(directory.glob("[!.]*.[yY]*[mM][lL]"))
    files = [file for file in files if file.suffix.lower() in YAML_SUFFIXES]
    if usual_files := [file for file in files if file.stem.lower() in _USUAL_YAML_STEMS]:
        return usual_files[0]
    files = [file for file in files if _NAMES_KEY.search(read_text(file))]
    if len(files) > 1:
        raise DataError(
            f"{directory} has class names in both {files[0].name} and {files[1].name}. Set "
            "data.root to the right one, or rename it to data.yaml."
        )
    return files[0] if files else None


def _find_name_list(directory: Path) -> Path | None:
    return next(filter(Path.is_file, (directory / name for name in _NAME_LIST_FILES)), None)


def find_config_files(label_directories: Iterable[Path], root: Path) -> dict[Path, Path | None]:
    """Return each directory's nearest YAML file with class names, or else its nearest list."""
    finders = cache(_find_yaml_file), cache(_find_name_list)
    config_files = {}
    for directory in dict.fromkeys(label_directories):
        parents = list(_iterate_export_directories(directory, root))
        candidates = (find_file(parent) for find_file in finders for parent in parents)
        config_files[directory] = next(filter(None, candidates), None)
    return config_files


def _locate_split_path(text: str, directory: Path) -> Path | None:
    """Return the longest end of `text` that exists in `directory`. Its start is often stale."""
    relative_path = text.replace("\\", "/").rpartition("../")[2].strip("/")
    candidates = (directory / path for path in list_trailing_paths(relative_path) if path)
    return next(filter(Path.exists, candidates), None)


def apply_config_splits(
    samples: list[Sample], root: Path, config: YoloConfig
) -> tuple[list[Sample], list[str]]:
    """Apply the split that the YAML file gives through directories or lists of images.

    Returns:
        The samples, and a note for the user if there is such a split.
    """
    if config.file is None:
        return samples, []
    splits_by_path: dict[Path, SplitName] = {}
    # A repeated path keeps its first split: `val` often repeats `train`.
    for split in SPLIT_NAMES:
        for text in config.split_paths.get(split, ()):
            if path := _locate_split_path(text, config.file.parent):
                splits_by_path.setdefault(path, split)
    if len(set(splits_by_path.values())) < 2:
        return samples, []
    if list_files := {path: split for path, split in splits_by_path.items() if path.is_file()}:
        return apply_split_lists(samples, list_files)
    assigned_samples = []
    for sample in samples:
        splits = filter(None, map(splits_by_path.get, (root / sample.path).parents))
        assigned_samples.append(replace(sample, part=next(splits, None)))
    return assigned_samples, [f"The split in {config.file.name} is kept."]
