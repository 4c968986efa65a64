"""Finds the image file that a table's path, identifier or URL denotes."""

import os
import posixpath
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from fer_lab.data.images import IMAGE_SUFFIXES
from fer_lab.data.readers.listing import iterate_files, normalize_path
from fer_lab.data.samples import MAX_CLASSES, MAX_SAMPLES, SplitName, parse_split_alias

_URL = re.compile(r"[a-z][a-z\d+-]+://|/data/(?:upload|local-files)/|/storage-data/")
_URL_QUERY_PATH = re.compile(r"[?&](?:d|filepath)=([^&]*)")
_ABSOLUTE_PATH = re.compile(r"/|[a-zA-Z]:/")
# Label Studio stores an upload as upload/<project>/<8 hexadecimal digits>-<name>.
_UPLOAD = re.compile(r"(?:^|/)upload/(?:\d+/)?[0-9a-f]{8}-([^/]+)$")
_UPLOAD_PREFIX = re.compile(r"[0-9a-f]{8}-(?=[^/]+$)")
_MAX_INDEXED_FILES = 2 * MAX_SAMPLES
_MAX_CANDIDATES = 3 * MAX_CLASSES  # a name in each class of each split


class Location(NamedTuple):
    """An image file, and its name within the dataset."""

    path: str
    file: Path


def to_posix_path(text: str) -> str:
    return text.replace("\\", "/").removeprefix("./")


def clean_path(text: str) -> str:
    return normalize_path(to_posix_path(text).strip())


def is_url(path: str) -> bool:
    return bool(_URL.match(path))


def has_image_suffix(path: str) -> bool:
    return posixpath.splitext(path)[1].lower() in IMAGE_SUFFIXES


def _parse_url(url: str) -> str:
    query_path = _URL_QUERY_PATH.search(url)
    return clean_path(unquote(query_path[1] if query_path else url.partition("?")[0]))


def _to_upload_name(name: str) -> str:
    """Return `name` as Django, which stores Label Studio's uploads, rewrites it."""
    return re.sub(r"[^-\w.]", "", name.strip().replace(" ", "_"))


def _make_name_key(name: str) -> str:
    """Return a key that is equal for a file name and for all that `_select_by_name` accepts."""
    stem = posixpath.splitext(name)[0] if has_image_suffix(name) else name
    return _to_upload_name(unicodedata.normalize("NFC", stem)).casefold().lstrip("0")


def _select_by_name(name: str, paths: Sequence[str], is_upload: bool = False) -> list[str]:
    """Return the `paths` whose file name matches `name` most exactly."""
    paths_by_rank = defaultdict(list)
    for path in paths:
        file_name = unicodedata.normalize("NFC", posixpath.basename(path))
        stem = posixpath.splitext(file_name)[0]
        matches = (
            is_upload and name == _to_upload_name(file_name),
            name in (file_name, stem),
            name.casefold() in (file_name.casefold(), stem.casefold()),
            name.isdecimal() and name == (stem.lstrip("0") or "0"),  # a spreadsheet drops zeros
        )
        if any(matches):
            paths_by_rank[matches.index(True)].append(path)
    return paths_by_rank[min(paths_by_rank, default=0)]


def _list_keys(path: str) -> list[tuple[str, ...]]:
    """For `a/b/c.jpg`, return the keys of `a/b/c`, `b/c` and `c`."""
    *directories, name = unicodedata.normalize("NFC", path).split("/")
    key = (*(directory.casefold() for directory in directories), _make_name_key(name))
    return [key[start:] for start in range(len(key))]


def _list_splits(path: str) -> list[SplitName]:
    return list(filter(None, map(parse_split_alias, path.split("/")[:-1])))


def _get_parent_name(path: str) -> str:
    return posixpath.basename(posixpath.dirname(path)).casefold()


def _require_one_file(paths: Sequence[str]) -> str:
    if len(paths) > 1:
        raise ValueError(
            f"it matches several files, such as {paths[0]} and {paths[1]}; give the full name, or "
            "set data.images to the directory with the right one"
        )
    return paths[0]


class ImageLocator:
    """Looks up images under `root`. A directory is listed at most once for each method."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._listings: dict[str, dict[str, list[str]]] = {}

    def _list_directory(self, directory: str) -> dict[str, list[str]]:
        if directory not in self._listings:
            self._listings[directory] = defaultdict(list)
            names = sorted(os.listdir(directory)) if os.path.isdir(directory) else []
            for name in filter(has_image_suffix, names):
                self._listings[directory][_make_name_key(name)].append(name)
        return self._listings[directory]

    def locate(self, paths: Sequence[str], label: str, directory: Path) -> Location | None:
        """Return the first of `paths` that exists in `directory`, or else in `directory / label`.

        Each path is also tried without padding, and in both Unicode forms that file systems use.
        The last one, which names the sample, may lack its suffix or differ in letter case.

        Raises:
            ValueError: It matches several files.
        """
        sample_path = clean_path(paths[-1])
        variants = [to_posix_path(path) for path in paths]
        variants += [
            unicodedata.normalize(form, path.strip())
            for path in variants
            for form in ("NFC", "NFD")
        ]
        parents = (str(directory), os.path.join(directory, label))
        for parent in parents:
            for variant in dict.fromkeys(variants):
                if os.path.isfile(file := os.path.join(parent, variant)):
                    return Location(sample_path, Path(file))
        subdirectory, name = posixpath.split(sample_path)
        for parent in parents:
            listed_directory = os.path.join(parent, subdirectory)
            names = self._list_directory(listed_directory).get(_make_name_key(name), [])
            if names := _select_by_name(name, names):
                file_name = _require_one_file(names)
                path = clean_path(posixpath.join(subdirectory, file_name))
                return Location(path, Path(listed_directory, file_name))
        return None

    @cached_property
    def _paths_by_key(self) -> dict[tuple[str, ...], list[str]]:
        """The path of every image under `root`, by each of its keys."""
        files: Iterable[Path] = iterate_files(self.root) if self.root.is_dir() else ()
        paths_by_key = defaultdict(list)
        for file in islice(files, _MAX_INDEXED_FILES):
            path = "/".join(file.parts[len(self.root.parts) :])
            for key in _list_keys(path):
                paths_by_key[key].append(path)
        return paths_by_key

    @cached_property
    def _directory_names(self) -> set[str]:
        return {key[0] for key in self._paths_by_key if len(key) > 1}

    def _list_matches(self, path: str, is_foreign: bool, is_upload: bool = False) -> list[str]:
        """Return the files that share the longest ending with `path`.

        A relative path must be an ending of the file's, or the reverse. The leading directories of
        a path that `is_foreign` are ignored, unless one of that name exists under `root`.
        """
        keys = _list_keys(path)
        for index, key in enumerate(keys):
            candidates = self._paths_by_key.get(key, [])
            if len(candidates) > _MAX_CANDIDATES:
                return candidates[:2] if index == 0 else []
            if index and (not is_foreign or keys[index - 1][0] in self._directory_names):
                candidates = [item for item in candidates if item.count("/") == len(key) - 1]
            if matches := _select_by_name(posixpath.basename(path), candidates, is_upload):
                return matches
        return []

    @cached_property
    def _directories_with_duplicate_names(self) -> set[str]:
        """The directories whose file names mostly occur in others too, as restarted counters do."""
        balances = Counter[str]()
        for key, paths in self._paths_by_key.items():
            if len(key) == 1:
                directories = set(map(posixpath.dirname, paths))
                for directory in directories:
                    balances[directory] += 1 if len(directories) > 1 else -1
        return {directory for directory, balance in balances.items() if balance > 0}

    def _disambiguate_matches(
        self, path: str, matches: list[str], label: str, split: SplitName | None
    ) -> list[str]:
        """Return the `matches` of `path` in the directories of `split` and `label`, or else all.

        Raises:
            ValueError: The only match is another split's or class's image with the same name.
        """
        in_split = [match for match in matches if split in _list_splits(match)]
        if split == "validation" and not in_split:  # it is often drawn from the training images
            in_split = [match for match in matches if "train" in _list_splits(match)]
        matches = in_split or matches
        in_class = [match for match in matches if label.casefold() in match.casefold().split("/")]
        matches = in_class or matches
        if len(matches) == 1 and _get_parent_name(path) != _get_parent_name(matches[0]):
            in_other_split = split and not in_split and _list_splits(matches[0])
            in_other_class = not in_class and label.casefold() in self._directory_names
            has_duplicate_names = (
                posixpath.dirname(matches[0]) in self._directories_with_duplicate_names
            )
            if has_duplicate_names and (in_other_split or in_other_class):
                raise ValueError(f"its image is missing; {matches[0]} is of another split or class")
        return matches

    def search(self, path: str, label: str, split: SplitName | None) -> Location | None:
        """Find the image at any depth under `root`. `split` and `label` resolve duplicate names.

        Raises:
            ValueError: It matches several files.
        """
        is_foreign = is_url(path) or bool(_ABSOLUTE_PATH.match(path))
        if is_url(path):
            path = _parse_url(path)
        if upload := _UPLOAD.search(path):
            # The label cannot identify an upload's directory: the annotator may have changed it.
            if matches := self._list_matches(posixpath.basename(path), is_foreign):
                match = matches[0]  # the prefix is unique, so any others are copies
                return Location(clean_path(_UPLOAD_PREFIX.sub("", match, 1)), self.root / match)
            matches = self._list_matches(upload[1], is_foreign, is_upload=True)
        else:
            matches = self._disambiguate_matches(
                path, self._list_matches(path, is_foreign), label, split
            )
        if not matches:
            return None
        match = _require_one_file(matches)
        return Location(clean_path(match), self.root / match)
