"""Lists the files of a directory tree, for the readers and for `predict`."""

import filecmp
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Container, Iterator
from itertools import islice
from pathlib import Path

from fer_lab.data.cache import CACHE_TAG
from fer_lab.data.images import IMAGE_SUFFIXES, has_image_header
from fer_lab.data.samples import MAX_SAMPLES
from fer_lab.errors import MissingFileError

# A directory with one of these files is a cache or an output, whose images are not input data.
_OUTPUT_MARKER_FILES = {CACHE_TAG, "run.json", "audit.json", "compare.json"}
# Camera raw files, thumbnails, backups and partial downloads, which have an image's header and
# lie beside the image itself.
_DERIVED_FILE_NAME = re.compile(
    r"(\.(3fr|arw|cr2|dcr|dng|erf|iiq|kdc|mef|mos|nef|nrw|orf|pef|rw2|sr2|srf|srw"
    r"|thm|bak|old|orig|tmp|part|crdownload)|_original|~)$",
    re.IGNORECASE,
)
_FILE_HINT = " For a table, use data=table. Extract any archive other than a .zip."


def list_files(root: Path, suffixes: Container[str] = IMAGE_SUFFIXES) -> list[Path]:
    """Return the files that `iterate_files` yields, up to one more than a `Dataset` accepts."""
    if not root.is_dir():
        hint = _FILE_HINT if root.is_file() else ""
        raise MissingFileError(f"data.root: there is no directory {root}.{hint}")
    return list(islice(iterate_files(root, suffixes), MAX_SAMPLES + 1))


def iterate_files(
    directory: Path, suffixes: Container[str] = IMAGE_SUFFIXES, ancestors: tuple[Path, ...] = ()
) -> Iterator[Path]:
    """Yield the files under `directory` recursively, sorted by name.

    Hidden entries, and subdirectories that fer_lab wrote, are skipped. Symbolic links are followed.

    Args:
        directory: The directory to traverse.
        suffixes: The suffixes of the files to yield, in lower case. If they include
            `IMAGE_SUFFIXES`, images with any other suffix, or none, are recognised by content.
        ancestors: The resolved directories that the recursion has entered.
    """
    resolved_directory = directory.resolve()
    if resolved_directory in ancestors:  # a cycle of symbolic links
        return
    entries = sorted(os.scandir(directory), key=lambda entry: entry.name)
    if ancestors and _OUTPUT_MARKER_FILES.intersection(entry.name for entry in entries):
        return
    lists_images = all(suffix in suffixes for suffix in IMAGE_SUFFIXES)
    for entry in entries:
        if entry.name.startswith(".") or entry.name == "__MACOSX":
            continue
        path = directory / entry.name
        if entry.is_dir():
            yield from iterate_files(path, suffixes, (*ancestors, resolved_directory))
        elif path.suffix.lower() in suffixes or (
            lists_images and entry.is_file() and _is_misnamed_image(path)
        ):
            yield path


def _is_misnamed_image(path: Path) -> bool:
    return not _DERIVED_FILE_NAME.search(path.name) and has_image_header(path)


def remove_second_copy(files: list[Path], root: Path) -> tuple[list[Path], list[str]]:
    """Keep the outer of two equal trees, such as `CK+48/` and `ck/CK+48/` in Kaggle's archives.

    Returns:
        The remaining files, and a note for the user if a copy was found.
    """
    file_counts = Counter[Path]()
    for directory, count in Counter(file.parent for file in files).items():
        for ancestor in (directory, *directory.parents):
            file_counts[ancestor] += count
    inner_directories = [path for path, count in file_counts.items() if 2 * count == len(files)]
    for inner in sorted(inner_directories, key=lambda path: -len(path.parts)):
        outer_files = [file for file in files if inner.parts != file.parts[: len(inner.parts)]]
        outer = Path(os.path.commonpath({file.parent for file in outer_files}))
        if (
            len(outer.parts) < len(inner.parts)
            and any(file.parent != outer for file in outer_files)  # a dataset, not one class
            and all(_are_equal(file, inner / file.relative_to(outer)) for file in outer_files)
        ):
            note = f"{inner.relative_to(root)} is a second copy of the images, and was left out."
            return outer_files, [note]
    return files, []


def _are_equal(file: Path, other: Path) -> bool:
    return file.is_file() and other.is_file() and filecmp.cmp(file, other, shallow=False)


def get_sample_path(file: Path, root: Path) -> str:
    """Return the name of `file` within the dataset at `root`."""
    return normalize_path(file.relative_to(root).as_posix())


def normalize_path(name: str) -> str:
    """Return `name` in Unicode form NFC, with undecodable bytes escaped.

    macOS stores file names in form NFD, so this gives one string on every system.
    """
    return unicodedata.normalize("NFC", name.encode(errors="backslashreplace").decode())
