"""Gives any reader a zip archive as a directory, which is extracted into the cache.

Every file is checked against the archive's CRC-32 on each use, and is replaced atomically if it
differs. So an interrupted or damaged extraction is repaired, and processes need no lock.
"""

import os
import shutil
import stat
import unicodedata
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields, replace
from pathlib import Path, PureWindowsPath
from typing import Any

from fer_lab.adapter import adapt_plug_in, unwrap_plug_in
from fer_lab.data.cache import open_cache
from fer_lab.data.names import format_examples
from fer_lab.data.samples import MAX_SAMPLES, Dataset, Reader, Store, parse_split_alias
from fer_lab.errors import DataError, MissingFileError, UserError
from fer_lab.io.files import hash_file, make_partial_path, report_unwritable

MAX_MEMBERS = 2 * MAX_SAMPLES + 100_000  # an image may have a label file
MAX_MEMBER_BYTES = 5 * 10**9
MAX_TOTAL_BYTES = 200 * 10**9
MAX_COMPRESSION_RATIO = 100
_MIN_BYTES_FOR_RATIO = 10**9
_MAX_INDEX_BYTES = 300 * 10**6
_MAX_PATH_DEPTH = 50
_MAX_NAME_BYTES = 255
_CHUNK_BYTES = 2**20
_PATH_FIELDS = ("root", "images")
# `zipfile` bounds the output of one read only for these methods.
_COMPRESSION_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_ENCRYPTED_FLAG = 1
_INDEX_ENTRY_SIGNATURE = b"PK\x01\x02"
_ARCHIVE_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeError)
_EXTRACT_HINT = "Extract it with another program, and set data.root to the directory."

_Members = Mapping[str, zipfile.ZipInfo]
"""The files of an archive, by relative POSIX path."""


def is_archive(value: object) -> bool:
    """Return whether `value` is a path that ends in `.zip`, and is not a directory."""
    return isinstance(value, Path) and value.suffix.lower() == ".zip" and not value.is_dir()


def run_reader(reader: Reader, store: Store) -> Dataset:
    """Return the dataset of `reader`, after extracting its `root` or `images` if it is a zip."""
    component = unwrap_plug_in(reader)
    values = {field.name: getattr(component, field.name) for field in fields(component)}
    archives = {name: values[name] for name in _PATH_FIELDS if is_archive(values.get(name))}
    if not archives:
        return reader.read(store)
    directories: dict[str, Path] = {}
    notes = []
    for name, archive in archives.items():
        directories[name], archive_notes = extract_archive(archive, store.cache)
        notes += archive_notes

    def name_archives(message: str) -> str:
        for name, directory in directories.items():
            message = message.replace(str(directory), str(archives[name]))
        return message

    try:
        dataset: Dataset = adapt_plug_in(replace(component, **directories), Reader).read(store)
    except UserError as error:
        error.args = (" ".join([name_archives(str(error)), *notes]),)
        raise
    return replace(dataset, notes=(*notes, *map(name_archives, dataset.notes)))


def extract_archive(path: Path, cache_directory: Path) -> tuple[Path, list[str]]:
    """Return the directory with the files of the zip archive `path`, and notes for the user.

    If one directory wraps all files, that directory is returned.

    Raises:
        DataError: The archive is damaged, encrypted or over a limit, or the cache has no room.
    """
    if not path.is_file():
        raise MissingFileError(f"There is no archive {path}.")
    with _open_archive(path) as archive:
        members, notes = _select_members(path, archive.infolist())
        _validate_members(path, members)
        directories = _list_directories(path, members)
        target = open_cache(cache_directory) / "archives" / hash_file(path)[:32]
        with report_unwritable(target.parent):
            _remove_foreign_entries(target, members, directories)
            missing = {
                name: info for name, info in members.items() if not _is_intact(target / name, info)
            }
            _require_free_space(path, missing, cache_directory)
            for name, info in missing.items():
                _extract_member(archive, info, target / name, target.parent)
    return target / _find_wrapper_directory(members), notes


def _require_within_limit(path: Path, value: int, limit: int, quantity: str) -> None:
    if value > limit:
        raise DataError(f"{path} has {value:,} {quantity}, over the limit of {limit:,}.")


def _validate_index_size(path: Path) -> None:
    """Apply the member limit before `zipfile` parses the index, which takes time and memory."""
    with path.open("rb") as file:
        module: Any = zipfile  # it has no public function that reads only the end record
        end_record = module._EndRecData(file)
        if end_record is None:
            raise zipfile.BadZipFile("it has no index")
        index_size = end_record[module._ECD_SIZE]
        _require_within_limit(path, index_size, _MAX_INDEX_BYTES, "bytes of index")
        # The record's member count may be false, and `zipfile` ignores it.
        file.seek(max(end_record[module._ECD_LOCATION] - index_size, 0))
        member_count = file.read(index_size).count(_INDEX_ENTRY_SIGNATURE)
    _require_within_limit(path, member_count, MAX_MEMBERS, "members")


@contextmanager
def _open_archive(path: Path) -> Iterator[zipfile.ZipFile]:
    """Yield the open archive, and raise DataError for any damage that is found in it."""
    try:
        _validate_index_size(path)
        try:  # macOS and Linux write UTF-8 names without the flag that declares them
            archive = zipfile.ZipFile(path, metadata_encoding="utf-8")
        except UnicodeDecodeError:
            archive = zipfile.ZipFile(path)
        with archive:
            yield archive
    except _ARCHIVE_ERRORS as error:
        raise DataError(
            f"{path} is truncated, damaged or not a zip archive "
            f"({str(error) or 'a member ends early'}). Download it again."
        ) from error


def _select_members(path: Path, infos: list[zipfile.ZipInfo]) -> tuple[_Members, list[str]]:
    """Return the regular files that lie inside the archive's root, and a note on any others."""
    members = {}
    unsafe_names = []
    for info in infos:
        name = info.filename.replace("\\", "/")
        parts = [part for part in name.split("/") if part not in ("", ".")]
        file_type = stat.S_IFMT(info.external_attr >> 16)
        if not parts or name.endswith("/") or file_type == stat.S_IFDIR or "__MACOSX" in parts:
            continue
        is_absolute = name.startswith("/") or PureWindowsPath(name[:3]).is_absolute()
        if is_absolute or ".." in parts or file_type == stat.S_IFLNK:
            unsafe_names.append(info.filename)
        else:
            members["/".join(parts)] = info  # the last of equal names, as `unzip -o` leaves
    notes = []
    if unsafe_names:
        notes.append(
            f"Members of {path.name} that are symbolic links, or have an absolute path or '..', "
            f"were left out: {format_examples(unsafe_names)}."
        )
    if not members:
        raise DataError(" ".join([f"{path} contains no files.", *notes]))
    return members, notes


def _validate_members(path: Path, members: _Members) -> None:
    """Check the declared sizes. Extraction fails for a member that exceeds its declared size."""
    for name, info in members.items():
        if info.flag_bits & _ENCRYPTED_FLAG:
            raise DataError(f"{path} is encrypted with a password. {_EXTRACT_HINT}")
        if info.compress_type not in _COMPRESSION_METHODS:
            raise DataError(
                f"{path} uses compression method {info.compress_type}, and only Deflate is "
                f"supported. {_EXTRACT_HINT}"
            )
        if info.header_offset < 0:
            raise zipfile.BadZipFile(f"{name} starts before the file")
        _require_within_limit(path, info.file_size, MAX_MEMBER_BYTES, f"bytes in {name}")
        _require_within_limit(path, name.count("/"), _MAX_PATH_DEPTH, "directory levels")
        longest_name = max(map(len, name.encode().split(b"/")))
        _require_within_limit(path, longest_name, _MAX_NAME_BYTES, "bytes in one file name")
    total_size = sum(info.file_size for info in members.values())
    _require_within_limit(path, total_size, MAX_TOTAL_BYTES, "bytes when extracted")
    if total_size > _MIN_BYTES_FOR_RATIO:
        ratio = total_size // path.stat().st_size
        _require_within_limit(path, ratio, MAX_COMPRESSION_RATIO, "times its size when extracted")


def _list_directories(path: Path, members: _Members) -> set[str]:
    """Return the directories that contain `members`, which count towards the member limit."""
    directories: set[str] = set()
    for name in members:
        while (name := name.rpartition("/")[0]) and name not in directories:
            if name in members:
                raise DataError(f"{path} contains {name} both as a file and as a directory.")
            directories.add(name)
        entry_count = len(members) + len(directories)
        _require_within_limit(path, entry_count, MAX_MEMBERS, "or more files and directories")
    return directories


def _find_wrapper_directory(members: _Members) -> str:
    """Return the only top-level entry if it is a directory and not a split, or else ""."""
    top_entries = {name.partition("/")[:2] for name in members if not name.startswith(".")}
    if len(top_entries) != 1:
        return ""
    name, separator = top_entries.pop()
    return name if separator and not parse_split_alias(name) else ""


def _fold_name(name: str) -> str:
    """Return a key that is equal for names that macOS treats as one file."""
    return unicodedata.normalize("NFC", name).casefold()


def _remove_foreign_entries(target: Path, members: _Members, directories: set[str]) -> None:
    """Delete whatever under `target` is not from the archive, so that it is not read as data."""
    file_names = set(map(_fold_name, members))
    directory_names = set(map(_fold_name, directories))
    prefixes = [""] if target.is_dir() else []
    while prefixes:
        prefix = prefixes.pop()
        for entry in list(os.scandir(target / prefix)):
            name = prefix + entry.name
            if not entry.is_dir(follow_symlinks=False):
                if entry.is_symlink() or _fold_name(name) not in file_names:
                    Path(entry).unlink(missing_ok=True)
            elif _fold_name(name) in directory_names:
                prefixes.append(f"{name}/")
            else:
                shutil.rmtree(entry, ignore_errors=True)


def _is_intact(file: Path, info: zipfile.ZipInfo) -> bool:
    checksum = 0
    try:
        with file.open("rb") as stream:
            while chunk := stream.read(_CHUNK_BYTES):
                checksum = zlib.crc32(chunk, checksum)
            return (stream.tell(), checksum) == (info.file_size, info.CRC)
    except FileNotFoundError:
        return False


def _require_free_space(path: Path, members: _Members, cache_directory: Path) -> None:
    required_size = sum(info.file_size for info in members.values())
    free_size = shutil.disk_usage(cache_directory).free
    if required_size > free_size:
        raise DataError(
            f"{path} needs {required_size:,} bytes in {cache_directory}, which has {free_size:,} "
            "free. Free some space, or set cache to a directory on another disk."
        )


def _extract_member(
    archive: zipfile.ZipFile, info: zipfile.ZipInfo, file: Path, staging_directory: Path
) -> None:
    """Write `file` atomically. It is not synced to disk, since every use verifies it."""
    partial = make_partial_path(staging_directory)
    try:
        # `zipfile` stops at the declared size, and then checks the CRC-32.
        with archive.open(info) as source, partial.open("wb") as destination:
            shutil.copyfileobj(source, destination, _CHUNK_BYTES)
            if destination.tell() != info.file_size:
                raise zipfile.BadZipFile(f"{info.filename} is shorter than its declared size")
        file.parent.mkdir(parents=True, exist_ok=True)
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)
