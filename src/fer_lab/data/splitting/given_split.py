"""Reads a split that the user gave through directories, file names or lists of paths."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from fer_lab.data.images import IMAGE_SUFFIXES
from fer_lab.data.samples import SPLIT_NAMES, Sample, SplitName, parse_split_alias
from fer_lab.io.tables import MAX_BYTES

Directories = tuple[str, ...]
"""The directory names in a path, outermost first."""

_WORD = re.compile(r"[^\W\d_]+")
_LIST_SUFFIXES = (".txt", ".csv")
_IMAGE_SUFFIXES = "|".join(map(re.escape, sorted(IMAGE_SUFFIXES)))
_LISTED_IMAGE_PATH = re.compile(rf"""[^,;\t"]+?(?:{_IMAGE_SUFFIXES})(?![^\s,;"])""")
_FIRST_FIELD = re.compile(r'[^\s,;"]+')


class _ParsedName(NamedTuple):
    """For `happy_train`, `split` is train and `remainder` is happy."""

    split: SplitName
    remainder: str


class SeparatedPath(NamedTuple):
    """For `train/happy/rex`, `split` is train and `directories` are happy and rex."""

    split: SplitName | None
    directories: Directories


def _parse_split_name(name: str) -> _ParsedName | None:
    """Return None unless all of `name`, or exactly one word of it, denotes a split."""
    if split := parse_split_alias(name):
        return _ParsedName(split, "")
    candidates = []
    for word in _WORD.finditer(name):
        if split := parse_split_alias(word[0]):
            remainder = name[: word.start()] + name[word.end() :]
            candidates.append(_ParsedName(split, remainder.strip("-_. ")))
    return candidates[0] if len(candidates) == 1 else None


def _find_split_directories(paths: Iterable[Directories]) -> dict[Directories, _ParsedName]:
    """Return the parsed name of each directory, at any depth of `paths`, that denotes a split.

    A name counts only if a sibling denotes another split, or if every name in its parent is a
    split alias. So an individual called Val is not a split.
    """
    children_by_parent = defaultdict(set)
    for path in paths:
        for depth, name in enumerate(path):
            children_by_parent[path[:depth]].add(name)
    split_directories = {}
    for parent, names in children_by_parent.items():
        candidates = {}
        for name in names:
            if parsed_name := _parse_split_name(name):
                candidates[(*parent, name)] = parsed_name
        splits = {parsed_name.split for parsed_name in candidates.values()}
        if len(splits) > 1 or all(map(parse_split_alias, names)):
            split_directories.update(candidates)
    return split_directories


def _separate_path(
    path: Directories, split_directories: Mapping[Directories, _ParsedName]
) -> SeparatedPath:
    split: SplitName | None = None
    remaining_names = []
    for depth, name in enumerate(path, 1):
        parsed_name = split_directories.get(path[:depth])
        if parsed_name is None:
            remaining_names.append(name)
            continue
        split = parsed_name.split
        # The remainder of `happy_train/` may be the class, unlike that of `seg_train/happy/`.
        if parsed_name.remainder and depth == len(path):
            remaining_names.append(parsed_name.remainder)
    return SeparatedPath(split, tuple(remaining_names))


def separate_split_directories(paths: Iterable[Directories]) -> dict[Directories, SeparatedPath]:
    """Map each of `paths` to its split, and to its directories that do not denote a split."""
    distinct_paths = set(paths)
    split_directories = _find_split_directories(distinct_paths)
    return {path: _separate_path(path, split_directories) for path in distinct_paths}


def get_directories(sample: Sample) -> Directories:
    return tuple(sample.path.split("/")[:-1])


def _find_directory_splits(samples: Sequence[Sample]) -> list[SplitName | None] | None:
    """Return each sample's split, or None if the directories do not define a split."""
    separated_paths = separate_split_directories(map(get_directories, samples))
    splits = [separated_paths[get_directories(sample)].split for sample in samples]
    if len(set(splits) - {None}) > 1:
        return splits
    # A single split directory beside unassigned files counts only if it covers every class.
    covered_labels = {sample.label for sample, split in zip(samples, splits, strict=True) if split}
    if None in splits and covered_labels == {sample.label for sample in samples}:
        return splits
    return None


def _find_file_name_splits(samples: Sequence[Sample]) -> list[SplitName | None] | None:
    """Return each sample's split, or None unless every file name has one and they differ."""
    splits: list[SplitName | None] = []
    for sample in samples:
        parsed_name = _parse_split_name(PurePosixPath(sample.path).stem)
        if parsed_name is None:
            return None
        splits.append(parsed_name.split)
    return splits if len(set(splits)) > 1 else None


def _set_splits(samples: Sequence[Sample], splits: Iterable[SplitName | None]) -> list[Sample]:
    return [replace(sample, part=split) for sample, split in zip(samples, splits, strict=True)]


def assign_splits_from_paths(samples: list[Sample]) -> tuple[list[Sample], list[str]]:
    """Apply a split given by directories at any depth, or by a word in every file name.

    Returns:
        The samples, and a note for the user if a split was found.
    """
    if splits := _find_directory_splits(samples):
        return _set_splits(samples, splits), ["The split that the directories give is kept."]
    if splits := _find_file_name_splits(samples):
        return _set_splits(samples, splits), ["The split that the file names give is kept."]
    return samples, []


def select_split_files(files: Iterable[Path], suffixes: Sequence[str]) -> dict[Path, SplitName]:
    """Return the split of each file whose stem denotes one and whose suffix is in `suffixes`."""
    split_files = {}
    for file in sorted(files):
        if file.suffix.lower() in suffixes and (split := parse_split_alias(file.stem)):
            split_files[file] = split
    return split_files


def list_trailing_paths(path: str) -> list[str]:
    """For `a/b/c`, return `a/b/c`, `b/c` and `c`."""
    components = path.split("/")
    return ["/".join(components[start:]) for start in range(len(components))]


def _read_listed_paths(file: Path) -> list[str]:
    """Return each line's image path, or else its first field, in lower case."""
    with file.open(encoding="utf-8-sig", errors="replace") as stream:
        text = stream.read(MAX_BYTES)
    paths = []
    for line in text.replace("\\", "/").casefold().splitlines():
        if match := _LISTED_IMAGE_PATH.search(line) or _FIRST_FIELD.search(line):
            paths.append(match[0].strip().removeprefix("./"))
    return paths


class _SplitListIndex:
    """Looks up paths in lists such as `test.txt`, which may start at another directory level."""

    def __init__(self, list_files: Mapping[Path, SplitName]) -> None:
        self._splits_by_path: dict[str, SplitName] = {}
        self._splits_by_trailing_path: dict[str, SplitName] = {}
        # An image in several lists goes to the last split, so that it is never trained on.
        for file, split in sorted(list_files.items(), key=lambda item: SPLIT_NAMES.index(item[1])):
            for path in _read_listed_paths(file):
                self._splits_by_path[path] = split
                for trailing_path in list_trailing_paths(path):
                    self._splits_by_trailing_path[trailing_path] = split

    def find_split(self, path: str) -> SplitName | None:
        """Match an entry that ends in `path`, or else the end of `path`, with or without suffix."""
        path = path.casefold()
        if path in self._splits_by_trailing_path:
            return self._splits_by_trailing_path[path]
        path_without_suffix = path.rpartition(".")[0]
        for candidate in list_trailing_paths(path) + list_trailing_paths(path_without_suffix):
            if candidate in self._splits_by_path:
                return self._splits_by_path[candidate]
        return None


def _assign_splits_from_lists(samples: list[Sample], root: Path) -> tuple[list[Sample], list[str]]:
    """Apply a split given by lists such as `test.txt`, in `root` or one directory below it.

    Returns:
        The samples, and a note for the user if a list names any of them.
    """
    # The second pattern matches .txt and .csv in any case, and skips the many images.
    candidates = [*root.glob("*.*"), *root.glob("[!.]*/*.[tTcC]??")]
    return apply_split_lists(samples, select_split_files(candidates, _LIST_SUFFIXES))


def apply_split_lists(
    samples: list[Sample], list_files: Mapping[Path, SplitName]
) -> tuple[list[Sample], list[str]]:
    """Give each sample the split of the file that lists it. Also return a note if any does."""
    if not list_files:
        return samples, []
    index = _SplitListIndex(list_files)
    splits = [index.find_split(sample.path) for sample in samples]
    if not any(splits):
        return samples, []
    file_names = ", ".join(file.name for file in list_files)
    return _set_splits(samples, splits), [f"The split in {file_names} is kept."]


def assign_given_splits(samples: list[Sample], root: Path) -> tuple[list[Sample], list[str]]:
    """Apply the split that the paths give, or else lists in `root`. Also return a note on it."""
    samples, notes = assign_splits_from_paths(samples)
    return (samples, notes) if notes else _assign_splits_from_lists(samples, root)
