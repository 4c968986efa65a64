"""Tests of zip archives as `data.root`."""

import shutil
import stat
import struct
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
from test_named_datasets import format_fer2013_csv, list_fields, load_dataset

from fer_lab.data.readers import archive
from fer_lab.data.readers.archive import extract_archive, run_reader
from fer_lab.data.readers.directory import DirectoryReader
from fer_lab.data.samples import Store
from fer_lab.errors import DataError, MissingFileError
from fer_lab.io.files import read_files

FILES = {"happy/a.png": b"first image", "sad/b.png": b"second image"}
# Offsets in an entry of the archive's index.
FLAGS_OFFSET = 8
METHOD_OFFSET = 10
SIZE_OFFSET = 24


def write_zip(members, name="data.zip"):
    with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as file:
        for member, content in members.items():
            file.writestr(member, content)
    return Path(name).absolute()


def patch_index_entry(path, offset, field_format, value):
    content = bytearray(path.read_bytes())
    struct.pack_into(field_format, content, content.index(b"PK\x01\x02") + offset, value)
    path.write_bytes(content)
    return path


def extract(path):
    return extract_archive(path, Path("cache").absolute())[0]


def read_zip(path):
    return run_reader(DirectoryReader(path), Store.from_environment(Path("cache")))


@pytest.mark.parametrize("base", ["dogs", "."])
def test_zip_equals_its_directory(dogs, base):
    expected = load_dataset("folder", dogs)
    path = shutil.make_archive("dogs", "zip", dogs.parent if base == "dogs" else dogs, base)
    with zipfile.ZipFile(path, "a") as file:
        file.writestr("__MACOSX/dogs/happy/._a.png", "resource fork")
        file.writestr(".DS_Store", "metadata")
    dataset = load_dataset("folder", path)
    assert (dataset.digest, dataset.notes) == (expected.digest, expected.notes)


def test_named_dataset_and_table_are_read_from_zip():
    path = write_zip({"fer2013/fer2013.csv": format_fer2013_csv()}, "fer.ZIP")
    assert len(load_dataset("fer2013", path).samples) == 150
    table = "path,label\nhappy/a.png,x\nsad/b.png,y\n"
    Path("labels.csv").write_text(table)
    for dataset in (
        load_dataset("table", write_zip({**FILES, "labels.csv": table}, "all.zip")),
        load_dataset("table", "labels.csv", f"data.images={write_zip(FILES)}"),
    ):
        assert [sample.source.read_bytes() for sample in dataset.samples] == list(FILES.values())


def test_only_split_directory_is_not_a_wrapper():
    path = write_zip({f"train/{name}": content for name, content in FILES.items()})
    assert read_zip(path).samples[0].path == "train/happy/a.png"


def test_backslashes_separate_directories():
    path = write_zip({"set\\": b"", "set\\happy\\a.png": b"1", "./set//sad/b.png": b"2"})
    assert list_fields(read_zip(path), "path") == [("happy/a.png",), ("sad/b.png",)]


@pytest.mark.parametrize("encoding", ["utf-8", "cp437"])
def test_names_without_utf_8_flag_are_decoded(encoding):
    name = "müde".encode(encoding)
    path = write_zip({"happy/a.png": b"1", f"{'X' * len(name)}/b.png": b"2"})
    path.write_bytes(path.read_bytes().replace(b"X" * len(name), name))
    assert read_zip(path).classes == ("happy", "müde")


def test_unsafe_members_are_named_and_never_written(tmp_path):
    link = zipfile.ZipInfo("link")
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    unsafe_names = ["../x.png", "a\\..\\..\\x.png", f"{tmp_path}/x.png", "C:\\x.png"]
    members = {link: str(tmp_path), "link/c.txt": b"", **dict.fromkeys(unsafe_names, b"x")}
    dataset = read_zip(write_zip(members | FILES))
    assert [sample.path for sample in dataset.samples] == list(FILES)
    assert "left out: 5 (link, ../x.png," in dataset.notes[0]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["cache", "data.zip"]
    assert not [path for path in tmp_path.rglob("*") if path.is_symlink() or path.name == "x.png"]


@pytest.mark.parametrize(
    ("limit", "value", "message"),
    [
        ("MAX_MEMBERS", 1, "2 members"),
        ("MAX_MEMBERS", 3, "4 or more files and directories"),
        ("MAX_MEMBER_BYTES", 11, "12 bytes in sad/b.png"),
        ("MAX_TOTAL_BYTES", 22, "23 bytes when extracted"),
    ],
)
def test_archive_over_limit_is_refused_before_extraction(monkeypatch, limit, value, message):
    monkeypatch.setattr(archive, limit, value)
    with pytest.raises(DataError, match=f"{message}, over the limit of {value}"):
        extract(write_zip(FILES))
    assert not Path("cache").exists()


def test_false_member_count_is_refused_quickly():
    entry = b"PK\x01\x02" + bytes(42)
    index = entry * (archive.MAX_MEMBERS + 1)
    end_record = struct.pack("<4s4H2LH", b"PK\x05\x06", 0, 0, 1, 1, len(index), 0, 0)
    Path("many.zip").write_bytes(index + end_record)
    start = time.process_time()
    with pytest.raises(DataError, match="1,100,001 members"):
        extract(Path("many.zip"))
    assert time.process_time() - start < 2


@pytest.mark.parametrize(
    ("offset", "field_format", "value", "message"),
    [
        (FLAGS_OFFSET, "<H", 1, "encrypted"),
        (METHOD_OFFSET, "<H", 9, "compression method 9"),
        (SIZE_OFFSET, "<L", 4 * 10**9, "times its size"),
        (SIZE_OFFSET, "<L", 100, "damaged.*CRC-32.*happy/a.png"),
        (SIZE_OFFSET, "<L", 2 * 10**6, "damaged.*shorter"),
    ],
)
def test_invalid_member_is_refused_and_leaves_no_file(offset, field_format, value, message):
    path = write_zip({"happy/a.png": bytes(10**6)})
    with pytest.raises(DataError, match=message):
        extract(patch_index_entry(path, offset, field_format, value))
    assert not read_files(Path("cache/archives"))


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({}, "no files"),
        ({"/a.png": b""}, r"no files.*absolute path.*\(/a.png\)"),
        ({"a": b"", "a/b.png": b""}, "both as a file and as a directory"),
        ({"a" * 256: b""}, "256 bytes in one file name"),
        ({"a/" * 51 + "b": b""}, "51 directory levels"),
        ({"a.png": b""}, r"data\.zip has no subdirectories"),
    ],
)
def test_invalid_content_error_names_the_cause(members, message):
    with pytest.raises(DataError, match=message):
        read_zip(write_zip(members))


def test_truncated_or_missing_archive_is_refused():
    path = write_zip(FILES)
    content = path.read_bytes()
    for damaged in (b"", b"<html>", content[:-30], content[20:]):
        path.write_bytes(damaged)
        with pytest.raises(DataError, match="truncated, damaged or not a zip"):
            extract(path)
    with pytest.raises(MissingFileError, match="no archive"):
        read_zip(Path("absent.zip"))


def test_full_disk_is_reported_before_extraction(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=22))
    with pytest.raises(DataError, match="needs 23 bytes"):
        extract(write_zip(FILES))


def test_changed_archive_is_extracted_again():
    first_directory = extract(write_zip(FILES))
    changed_files = {"happy/a.png": b"other image", "sad/c.png": b"third image"}
    assert read_files(extract(write_zip(changed_files))) == changed_files
    assert read_files(first_directory) == FILES


def test_damaged_extraction_is_repaired(tmp_path):
    files = FILES | {"calm/c.png": b"3", "calm/d.png": b"4"}
    path = write_zip(files)
    directory = extract(path)
    intact_inode = (directory / "calm/d.png").stat().st_ino
    (directory / "happy/a.png").write_bytes(b"first imagE")
    (directory / "calm/c.png").rename(directory / "calm/extra.png")
    (directory / "sad").rename(tmp_path / "outside")
    (tmp_path / "outside/b.png").write_bytes(b"the user's")
    (directory / "sad").symlink_to(tmp_path / "outside")
    assert read_files(extract(path)) == files
    assert (directory / "calm/d.png").stat().st_ino == intact_inode
    assert (tmp_path / "outside/b.png").read_bytes() == b"the user's"


def test_interrupted_extraction_is_completed(monkeypatch):
    def interrupt_second_member(source, destination, length):
        destination.write(source.read(None if source.name == "happy/a.png" else 3))
        if source.name != "happy/a.png":
            raise KeyboardInterrupt

    path = write_zip(FILES)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(shutil, "copyfileobj", interrupt_second_member)
        extract(path)
    assert list(read_files(Path("cache/archives")).values()) == [b"first image"]
    assert read_files(extract(path)) == FILES


def test_concurrent_extractions_each_see_every_file():
    files = {f"{index % 5}/{index}.png": bytes([index]) * 999 for index in range(100)}
    path = write_zip(files)
    with ThreadPoolExecutor(4) as executor:
        results = list(executor.map(lambda _: read_files(extract(path)), range(4)))
    assert results == [files] * 4
