"""Tests of the directory reader, and of decoding the images that it lists."""

import shutil
import struct
import zlib

import numpy as np
import pytest
from helpers import draw_scene
from PIL import ExifTags, Image

from fer_lab.data.images import UnreadableImageError, read_image
from fer_lab.data.readers.directory import DirectoryReader
from fer_lab.data.readers.dog_emotion import DogEmotion
from fer_lab.data.readers.synthetic.drawn_dogs import DrawnDogs
from fer_lab.data.samples import Store
from fer_lab.errors import ConfigError, DataError, MissingFileError

ROTATE_CLOCKWISE = 6  # a value of the EXIF orientation tag


def read_directory(root, **options):
    return DirectoryReader(root, **options).read(Store.from_environment())


def create_empty_files(root, *paths):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).touch()


def test_directory_reader_ignores_metadata_outputs_and_link_cycles(dogs):
    expected_digest = read_directory(dogs).digest
    for path in (
        "happy/.DS_Store",
        "happy/._x.png",
        "sad/Thumbs.db",
        "labels.csv",
        "__MACOSX/a.png",
    ):
        (dogs / path).parent.mkdir(exist_ok=True)
        (dogs / path).write_text("metadata")
    (dogs / "sad/loop").symlink_to(dogs)
    create_empty_files(dogs, "results/run/run.json", "results/run/figures/curves.png")
    assert read_directory(dogs).digest == expected_digest


def test_wrapper_directory_is_not_a_class(dogs, tmp_path):
    (tmp_path / "download").mkdir()
    shutil.move(dogs, tmp_path / "download/Dog Emotion")
    dataset = read_directory(tmp_path / "download")
    assert dataset.classes == ("angry", "fear", "happy", "normal", "sad")


def test_split_directories_are_not_classes(tmp_path):
    create_empty_files(
        tmp_path, "Train/Happy/a.JPG", "Train/sad/b.png", "val/happy/c.png", "test_set/sad/x/d.png"
    )
    samples = read_directory(tmp_path).samples
    assert [(sample.path, sample.label, sample.part) for sample in samples] == [
        ("Train/Happy/a.JPG", "Happy", "train"),
        ("Train/sad/b.png", "sad", "train"),
        ("test_set/sad/x/d.png", "sad", "test"),
        ("val/happy/c.png", "Happy", "validation"),
    ]


def test_images_outside_class_directories_are_reported(tmp_path):
    create_empty_files(tmp_path, "a/1.png", "b/1.png", "cover.png")
    dataset = read_directory(tmp_path)
    assert len(dataset.samples) == 2
    assert "cover.png" in dataset.notes[0]


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        (["a.png"], "no subdirectories with images"),
        (["happy/a.png", "happy/b.png"], "the dataset has 1: happy"),
        (
            ["happy/a.png", "happy/b.png", "happy/rex/b.png", "happy/bo/c.png"],
            "the dataset has 1: happy",
        ),
        (["train/a/1.png", "happy/1.png"], "mixes split directories"),
        ([f"{index}/a.png" for index in range(101)], "2 to 100 classes"),
    ],
)
def test_invalid_layout_is_rejected(tmp_path, paths, message):
    create_empty_files(tmp_path, *paths)
    with pytest.raises(DataError, match=message):
        read_directory(tmp_path).validate_class_count()


def test_subject_pattern_must_match_every_path(tmp_path):
    create_empty_files(tmp_path, "a/rex_1.png", "b/rex_2.png", "b/bo_1.png")
    samples = read_directory(tmp_path, subject=r"/(\w+)_").samples
    assert [sample.subject for sample in samples] == ["rex", "bo", "rex"]
    with pytest.raises(ConfigError, match=r"1 of 3 paths, such as b/bo_1\.png"):
        read_directory(tmp_path, subject="rex")
    with pytest.raises(ConfigError, match="not a regular expression"):
        read_directory(tmp_path, subject="(")


def test_documented_subject_pattern_takes_first_word_ignoring_case(tmp_path):
    create_empty_files(tmp_path, "very_happy/Rex_03.png", "very_happy/rex_04_b.png", "sad/bo_1.png")
    samples = read_directory(tmp_path, subject="([^/_]+)_[^/]*$").samples
    assert sorted(sample.subject for sample in samples) == ["bo", "rex", "rex"]


def test_missing_dog_emotion_error_names_the_source():
    with pytest.raises(MissingFileError, match="danielshanbalico/dog-emotion"):
        DogEmotion().read(Store.from_environment())


def test_drawn_dogs_are_determined_by_seed(tmp_path):
    def compute_digest(seed, cache_name):
        return DrawnDogs(5, seed).read(Store(tmp_path, tmp_path / cache_name)).digest

    digest = compute_digest(0, "a")
    assert compute_digest(0, "b") == digest
    assert compute_digest(1, "a") != digest


@pytest.mark.parametrize(
    ("file_format", "mode"),
    [
        ("PNG", "RGBA"),
        ("PNG", "P"),
        ("JPEG", "CMYK"),
        ("WEBP", "RGB"),
        ("HEIF", "RGB"),
        ("BMP", "RGB"),
    ],
)
def test_image_is_decoded_by_content_not_suffix(tmp_path, file_format, mode):
    image = draw_scene(0)
    Image.fromarray(image).convert(mode).save(tmp_path / "x.jpg", file_format, quality=95)
    assert np.abs(read_image(tmp_path / "x.jpg") - image.astype(int)).mean() < 16


@pytest.mark.parametrize("file_name", ["x.png", "x.tiff", "x.pgm"])
def test_16_bit_image_is_scaled_to_8_bits(tmp_path, file_name):
    grey = draw_scene(0)[..., 0]
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / file_name)
    assert np.array_equal(read_image(tmp_path / file_name)[..., 1], grey)


def test_exif_orientation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = ROTATE_CLOCKWISE
    Image.fromarray(np.rot90(draw_scene(0))).save(tmp_path / "x.png", exif=exif)
    assert np.array_equal(read_image(tmp_path / "x.png"), draw_scene(0))


@pytest.mark.parametrize("tag", [ExifTags.Base.XResolution, ExifTags.Base.ResolutionUnit])
def test_exif_orientation_is_applied_despite_mistyped_tag(tmp_path, tag):
    # An entry is the tag, the type (3 for SHORT, 2 for ASCII), the value count and the value.
    orientation_entry = struct.pack("<HHIHH", ExifTags.Base.Orientation, 3, 1, ROTATE_CLOCKWISE, 0)
    mistyped_entry = struct.pack("<HHI4s", tag, 2, 3, b"72")
    header = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2)  # the entries' offset and count
    exif = header + orientation_entry + mistyped_entry + bytes(4)
    Image.fromarray(np.rot90(draw_scene(0))).save(tmp_path / "x.jpg", exif=exif, quality=95)
    assert np.abs(read_image(tmp_path / "x.jpg") - draw_scene(0).astype(int)).mean() < 3


def test_damaged_image_error_gives_the_reason(tmp_path):
    path = tmp_path / "x.jpg"
    Image.fromarray(draw_scene(0)).save(path)
    for content, reason in ((path.read_bytes()[:3000], "truncated"), (b"", "empty")):
        path.write_bytes(content)
        with pytest.raises(UnreadableImageError, match=reason):
            read_image(path)


@pytest.mark.parametrize("side", [12_000, 60_000])
def test_oversized_image_is_rejected_from_its_header(tmp_path, side):
    path = tmp_path / "x.png"
    Image.new("L", (1, 1)).save(path)
    content = path.read_bytes()
    # Bytes 12 to 33 are the IHDR chunk's type, width, height, five other fields and checksum.
    chunk = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    checksum = struct.pack(">I", zlib.crc32(chunk))
    path.write_bytes(content[:12] + chunk + checksum + content[33:])
    with pytest.raises(UnreadableImageError, match="megapixels"):
        read_image(path)
