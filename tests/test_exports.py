"""Tests of `data=folder` on Roboflow's and YOLO's exports, and on files as they are downloaded."""

import errno
import io
import os
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import compose_config, draw_scene
from PIL import ExifTags, Image
from test_named_datasets import list_fields
from test_readers import ROTATE_CLOCKWISE, read_directory

from fer_lab.data.cache import open_cache
from fer_lab.data.class_selection import ClassSelection
from fer_lab.data.dataset_index import index_dataset
from fer_lab.data.images import read_image, read_image_size
from fer_lab.data.samples import Dataset, Sample
from fer_lab.data.splitting.assignment import assign_splits, join_groups
from fer_lab.errors import DataError, UnwritableDirectoryError
from fer_lab.io.checksums import fill_cache_directory

ROOT = Path("export")
NAMES = "names: [happy, sad]\n"
LINE = "0.5 0.5 0.5 0.5"
BOX = (50, 25, 150, 75)  # `LINE` in an image of 200 by 100 pixels


def write_files(files, root=ROOT):
    """Write text, or for None a PNG of 200 by 100 pixels."""
    for path, content in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            Image.new("L", (200, 100)).save(root / path, "PNG")
        else:
            (root / path).write_text(content)
    return root.absolute()


def read_single_image(label_text, config=NAMES):
    files = {"data.yaml": config, "images/a.jpg": None, "labels/a.txt": label_text}
    return read_directory(write_files(files))


@pytest.mark.parametrize(
    ("image", "label_file", "names_file"),
    [
        ("{}/images/a.b.jpg", "{}/labels/a.b.txt", "data.yaml"),
        ("images/{}/a", "labels/{}/a.txt", "faces.yml"),
        ("set/Images/{}/a.png", "set/Labels/{}/a.TXT", "set/classes.txt"),
        ("{}/a.jpg", "{}/a.txt", "{}/_darknet.labels"),
        ("obj_{}_data/a.jpg", "obj_{}_data/a.txt", "obj.names"),
    ],
)
def test_yolo_layouts_give_labels_boxes_and_splits(image, label_file, names_file):
    for index, split in enumerate(("train", "valid")):
        names = NAMES if names_file.endswith("ml") else "happy\r\nsad\r\n\r\n"
        files = {image: None, label_file: f"{index} {LINE}", names_file: names}
        root = write_files({path.format(split): content for path, content in files.items()})
    dataset = read_directory(root)
    assert list_fields(dataset, "path", "label", "part", "box") == [
        (image.format("train"), "happy", "train", BOX),
        (image.format("valid"), "sad", "validation", BOX),
    ]
    assert dataset.notes == ("The split that the directories give is kept.",)


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ("nc: 2\nnames: ['a', 'müde']", "müde"),
        ("names:\n- yes\n- no", "no"),
        ("names:\n  1: sad\n  0: happy\n", "sad"),
        ("names: {'1': 007}", "007"),
        ("nc: 2", "1"),
    ],
)
def test_yolo_names_are_text_by_index(config, expected):
    assert read_single_image(f"1 {LINE}", config).classes == (expected,)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("names: [a, b", "not valid YAML at line 1: expected"),
        ("train: images", "no key 'names'"),
        ("nc: 2\nnames: [a b]", "nc differs"),
        ("names: coco.names", "as a list"),
        ("names: {happy: 0}", "entry happy"),
        ("names: [[a], b]", "entry 0"),
        ("names: [a]", r"no box.*labels/a.txt, line 1: class 1 has no name"),
    ],
)
def test_invalid_yolo_config_error_names_the_cause(config, message):
    with pytest.raises(DataError, match=message):
        read_single_image(f"1 {LINE}", config)


def test_yolo_lines_are_boxes_or_polygons():
    polygon = "1 0.1 0.5 0.3 0.2 0.4 0.9"
    dataset = read_single_image(f"0 {LINE}\r\n\r\n{polygon}\n0.0\t{LINE} 0.87\n1 0,5 0,5 1 1")
    assert list_fields(dataset, "path", "label", "box") == [
        ("images/a.jpg", "happy", BOX),
        ("images/a.jpg#2", "sad", (20, 20, 80, 90)),
        ("images/a.jpg#3", "sad", (0, 0, 200, 100)),
    ]
    assert dataset.notes == ()


def test_yolo_keypoints_are_not_a_polygon():
    dataset = read_single_image(f"0 {LINE} 0.1 0.1 2 0.9 0.9 2", NAMES + "kpt_shape: [2, 3]")
    assert dataset.samples[0].box == BOX


def test_yolo_box_is_in_the_upright_image():
    root = write_files({"data.yaml": NAMES, "images/a.jpg": None, "labels/a.txt": f"0 {LINE}"})
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = ROTATE_CLOCKWISE
    Image.new("L", (100, 200)).save(root / "images/a.jpg", exif=exif)
    assert read_directory(root).samples[0].box == BOX


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (f"sad {LINE}", "not numbers"),
        (f"2 {LINE}", "class 2 has no name"),
        (f"-1 {LINE}", "-1 is not a class index"),
        (LINE, "0.5 is not a class index"),
        ("1 0.5 0.5 0.5", "3 coordinates"),
        ("1 100 50 40 40", "the coordinates are not fractions"),
        ("1 nan 0.5 0.5 0.5", "the coordinates are not fractions"),
        ("1 0.5 0.5 0 0.5", "the box is under 2 pixels"),
        ("0 0.2 0.2 0.2 0.2\n1 0.2 0.2 0.2 0.2", "another line gives its box another class"),
    ],
)
def test_invalid_yolo_line_is_named_and_left_out(line, reason):
    dataset = read_single_image(f"0 {LINE}\n{line}\n")
    assert list_fields(dataset, "label", "box") == [("happy", BOX)]
    assert f"(labels/a.txt, line 2: {reason}" in dataset.notes[0]


def test_yolo_files_without_a_counterpart_are_named():
    write_files(
        {"images/b.jpg": None, "labels/b.txt": "", "images/c.jpg": None, "labels/d.txt": ""}
    )
    assert read_single_image(f"0 {LINE}").notes == (
        "Images without a box were left out: 2 (images/b.jpg, images/c.jpg).",
        "Label files without an image were left out: 1 (labels/d.txt).",
    )


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ("train: [../images/lab]\nval: C:\\data\\images\\park\\", ["train", "validation"]),
        ("train: first.txt\ntest: ./second.txt", ["train", "test"]),
        ("train: images\nval: images\ntest:", [None, None]),
    ],
)
def test_yolo_config_gives_the_split(config, expected):
    files = {"data.yaml": NAMES + config}
    for name, list_name in (("lab", "first"), ("park", "second")):
        files |= {f"images/{name}/a.jpg": None, f"labels/{name}/a.txt": f"0 {LINE}"}
        files[f"{list_name}.txt"] = f"./images/{name}/a.jpg\n"
    assert [sample.part for sample in read_directory(write_files(files)).samples] == expected


@pytest.mark.parametrize("root", ["data.yaml", "test", "test/images"])
def test_yolo_root_may_be_the_config_or_one_split(root):
    files = {"data.yaml": NAMES, "test/images/a.jpg": None, "test/labels/a.txt": f"1 {LINE}"}
    assert read_directory(write_files(files) / root).classes == ("sad",)


def test_merged_yolo_exports_keep_their_own_names():
    for name, config in (("first", NAMES), ("second", "names: [Sad, Happy]")):
        files = {"data.yaml": config, "images/a.jpg": None, "labels/a.txt": f"1 {LINE}"}
        write_files(files, ROOT / name)
    assert read_directory(ROOT).classes == ("Happy", "sad")


@pytest.mark.parametrize("label_directory", ["images", "labels"])
def test_class_directories_with_face_boxes_keep_their_classes(label_directory):
    for name in ("calm", "tense"):
        files = {f"images/{name}/a.jpg": None, f"{label_directory}/{name}/a.txt": f"0 {LINE}"}
        root = write_files(files | {"classes.txt": "face"})
    assert list_fields(read_directory(root), "label", "box") == [("calm", None), ("tense", None)]


def test_roboflow_classes_tables_give_labels_and_splits():
    files = {
        "train/_classes.csv": "filename, happy, sad\na.jpg, 1, 0\nb.jpg, 0, 1\nc.jpg, 1, 1\n",
        "valid/_classes.csv": "filename,Sad,Happy\na.jpg, 1, 0\n",
        "README.roboflow.txt": "",
    }
    images = ["train/a.jpg", "train/b.jpg", "train/c.jpg", "valid/a.jpg", "test/a.jpg"]
    dataset = read_directory(write_files(files | dict.fromkeys(images)))
    assert list_fields(dataset, "path", "label", "part") == [
        ("train/a.jpg", "happy", "train"),
        ("train/b.jpg", "sad", "train"),
        ("valid/a.jpg", "sad", "validation"),
    ]
    assert "left out: 2 (test/a.jpg, train/c.jpg)" in dataset.notes[-1]


def test_roboflow_copies_are_grouped_by_name_within_a_class(cache):
    """The pixels are unrelated, as after a strong augmentation."""
    originals = ["test/happy/1", "train/Unlabeled/1", "train/happy/1", "train/happy/1"]
    originals += ["train/happy/2", "train/sad/1", "train/sad/1"]
    for index, original in enumerate(originals):
        path = ROOT / f"{original}_jpg.rf.{index:032x}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(draw_scene(index, (32, 32))).save(path)
    dataset = read_directory(ROOT)
    assert dataset.classes == ("happy", "sad")
    assert index_dataset(dataset, cache, join_copies=False).groups.tolist() == [0, 0, 0, 1, 2, 2]
    assert dataset.digest != read_directory(ROOT, infer_groups=False).digest


@pytest.mark.parametrize(("outer", "inner"), [("CK+48", "ck/CK+48"), ("images", "images/images")])
def test_second_copy_of_dataset_is_left_out(outer, inner):
    files = {"anger/1.png": "1", "happy/2.png": "2", "sad/3.png": "3"}
    write_files(files, ROOT / outer)
    expected_digest = read_directory(ROOT).digest
    write_files(files, ROOT / inner)
    dataset = read_directory(ROOT)
    assert dataset.digest == expected_digest
    assert dataset.notes == (f"{inner} is a second copy of the images, and was left out.",)
    write_files({"sad/3.png": "4"}, ROOT / inner)
    assert len(read_directory(ROOT).samples) == 6


def test_images_are_recognised_by_content():
    images = ["happy/clip1_01", "happy/clip1_02", "sad/a.dat", "sad/b.txt"]
    other_files = {"sad/notes": "BMW", "sad/P2": "P2 results", "sad/empty": "", "sad/a.json": "{}"}
    root = write_files(dict.fromkeys([*images, "sad/a.NEF", "sad/a.jpg~"]) | other_files)
    (root / "sad/dangling").symlink_to("absent")
    dataset = read_directory(root)
    assert [sample.path for sample in dataset.samples] == images
    assert dataset.samples[0].group == dataset.samples[1].group is not None


@pytest.mark.parametrize("file_name", ["a.png", "a.tiff", "a.ppm"])
@pytest.mark.parametrize("full_scale", [255, 4095, 65535])
def test_colour_image_in_16_bit_file_equals_its_8_bit_form(file_name, full_scale):
    image = draw_scene(0, (24, 32))
    cv2.imwrite(file_name, np.rint(image[..., ::-1] * (full_scale / 255)).astype(np.uint16))
    assert np.array_equal(read_image(Path(file_name)), image)
    assert np.array_equal(read_image(io.BytesIO(Path(file_name).read_bytes())), image)


def test_dark_8_bit_image_stays_dark():
    image = draw_scene(0, (24, 32)) // 20
    Image.fromarray(image).save("a.png")
    assert np.array_equal(read_image(Path("a.png")), image)


@pytest.mark.parametrize("layout", ["plain", "subjects", "given split"])
def test_limit_keeps_rare_class_in_every_split(layout):
    samples = []
    for label, count in (("common", 2000), ("other", 2000), ("rare", 60)):
        for index in range(count):
            subject = f"{label}{max(index - count + 5, 0)}" if layout == "subjects" else None
            part = ("train" if index else "test") if layout == "given split" else None
            samples.append(Sample(f"{label}/{index}", label, Path(), subject, part))
    small, large = (ClassSelection(limit=n)(Dataset(tuple(samples))).samples for n in (60, 200))
    assert set(small) < set(large)
    assert len(small) <= 84
    labels = np.unique([sample.label for sample in small], return_inverse=True)[1]
    groups = join_groups([sample.subject for sample in small], np.empty((0, 2), int))
    splits = assign_splits(labels, groups, [sample.part for sample in small], seed=0)
    assert len(Counter(zip(labels, splits, strict=True))) == 9


def test_second_dataset_takes_a_limit():
    config = compose_config("run=x", "data=drawn_dogs", "data.limit=30", name="predict")
    assert config["data"]["limit"] == 30


@pytest.mark.parametrize("code", [errno.EACCES, errno.EROFS])
@pytest.mark.parametrize(
    "write", [open_cache, lambda path: fill_cache_directory(path / "a", print)]
)
@pytest.mark.parametrize("name", ["existing", "absent"])
def test_read_only_directory_error_names_the_settings(monkeypatch, code, write, name):
    def deny_write(path, *arguments, **options):
        if not path.exists():
            raise OSError(code, os.strerror(code))

    Path("existing").mkdir()
    monkeypatch.setattr(Path, "mkdir", deny_write)  # file modes do not bind root
    monkeypatch.setattr(Path, "open", deny_write)
    monkeypatch.setattr("fer_lab.io.checksums.is_intact", lambda directory: False)
    with pytest.raises(UnwritableDirectoryError, match=f"{name} is not writable.*key cache"):
        write(Path(name))


def test_label_files_in_directories_of_individuals_give_the_classes():
    for index, name in enumerate(("bo", "rex")):
        files = {"a.jpg": None, "a.txt": f"{index} {LINE}", "classes.txt": "happy\nsad"}
        write_files(files, ROOT / name)
    expected = [("bo/a.jpg", "happy", BOX), ("rex/a.jpg", "sad", BOX)]
    assert list_fields(read_directory(ROOT), "path", "label", "box") == expected


@pytest.mark.parametrize(
    ("label_directory", "config"),
    [("labels", "names: [face, eye]"), ("images", NAMES), ("images", "title: My dogs")],
)
def test_expression_directories_keep_their_classes(label_directory, config):
    for name in ("calm", "tense"):
        files = {f"images/{name}/a.jpg": None, f"{label_directory}/{name}/a.txt": f"0 {LINE}"}
        root = write_files(files | {"data.yaml": config})
    assert list_fields(read_directory(root), "label", "box") == [("calm", None), ("tense", None)]


def test_yolo_config_that_is_the_root_gives_the_names():
    files = {"data.yaml": NAMES, "other.yaml": "names: [calm, tense]"}
    root = write_files(files | {"images/a.jpg": None, "labels/a.txt": f"1 {LINE}"})
    assert read_directory(root / "other.yaml").classes == ("tense",)


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_image_size_is_upright(file_format):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = ROTATE_CLOCKWISE
    Image.new("RGB", (20, 10)).save("a", file_format, exif=exif.tobytes())
    assert read_image_size(Path("a")) == (10, 20)
    assert read_image(Path("a")).shape == (20, 10, 3)


def test_faces_of_one_image_are_a_group_but_not_copies(cache):
    files = {"data.yaml": NAMES, "images/a.jpg": None, "images/b.jpg": None}
    files |= {"labels/a.txt": f"0 {LINE}\n1 0.2 0.2 0.2 0.2", "labels/b.txt": f"0 {LINE}"}
    index = index_dataset(read_directory(write_files(files)), cache)
    assert index.copy_pairs.tolist() == [[0, 2]]  # b.jpg has the pixels of a.jpg
    assert len(set(index.groups)) == 1
