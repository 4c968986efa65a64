"""Tests of inferring classes, splits, individuals and clips from paths and table columns."""

from collections import defaultdict
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from helpers import TOY, draw_scene, run_inline
from PIL import ExifTags, Image
from test_readers import ROTATE_CLOCKWISE, create_empty_files

from fer_lab.data.dataset_index import index_dataset
from fer_lab.data.duplicates.frame_sequences import pair_consecutive_frames
from fer_lab.data.readers.directory import DirectoryReader
from fer_lab.data.readers.table import TableReader
from fer_lab.data.splitting.assignment import join_groups, pair_equal_keys
from fer_lab.errors import ConfigError
from fer_lab.io.tables import read_table

ROOT = Path("dataset")  # in each test's own working directory
INDIVIDUALS = ["rex", "bo", "luna", "max", "kira", "otto"]
TEST_INDIVIDUALS = INDIVIDUALS[:2]
FRAME_COUNT = 3


class Row(NamedTuple):
    path: str
    label: str
    individual: str


def get_split(individual):
    return "test" if individual in TEST_INDIVIDUALS else "train"


def create_files(pattern, labels=("happy", "sad")):
    """Create an empty file per label, individual and frame, and return a `Row` for each.

    In the format string `pattern`, `name` is the individual, `number` is its index, and `row` is
    the file's index.
    """
    rows = []
    for label, individual, frame in product(labels, INDIVIDUALS, range(FRAME_COUNT)):
        path = pattern.format(
            label=label,
            name=individual,
            number=INDIVIDUALS.index(individual),
            frame=frame,
            split=get_split(individual),
            row=len(rows),
        )
        create_empty_files(ROOT, path)
        rows.append(Row(path, label, individual))
    return rows


def read_directory(**options):
    return DirectoryReader(ROOT, **options).read(None)


def read_csv(header, rows, **options):
    """Write `header` and `rows` as a table in `ROOT`, and return its dataset."""
    lines = [",".join(map(str, row)) for row in rows]
    (ROOT / "labels.csv").write_text("\n".join([header, *lines]))
    return TableReader(ROOT / "labels.csv", **options).read(None)


def read_paths_and_labels(rows):
    """Return the dataset of a table that has no column for the individual."""
    return read_csv("path,label", [(row.path, row.label) for row in rows])


def partition_by_key(items, keys):
    """Return the sets of `items` with equal keys, so that the keys' values do not matter."""
    items_by_key = defaultdict(set)
    for item, key in zip(items, keys, strict=True):
        items_by_key[key].add(item)
    return {frozenset(members) for members in items_by_key.values()}


def get_groups(dataset):
    """Return the sets of paths that a common subject or group connects."""
    subjects = [sample.subject for sample in dataset.samples]
    pairs = pair_equal_keys([sample.group for sample in dataset.samples])
    paths = [sample.path for sample in dataset.samples]
    return partition_by_key(paths, join_groups(subjects, pairs))


def get_expected_groups(rows):
    return partition_by_key([row.path for row in rows], [row.individual for row in rows])


@pytest.mark.parametrize(
    "pattern",
    [
        "{label}/{name}/{frame}.png",
        "{label}/{number:03}/{frame}.png",
        "{label}/{name}_{label}/{frame}.png",
        "{label}/batch{frame}/{name}/a.png",
        "{label}/{name}/take{frame}/a.png",
        "{name}/{label}/{frame}.png",
        "wrap/{split}/{label}/{name}/{frame}.png",
        "{label}/clip{number}_{frame:04}.jpg",
        "{label}/{name}_frame{frame}.jpg",
        "{label}/frame_{frame}_video_{number}.jpg",
        "{label}/{name}_{label}_{frame}.jpg",
        "{label}/{name}_mp4-{frame}_jpg.rf.{row:032x}.jpg",
        "{label}/subject{number}_{label}_{row}x.jpg",
        "{label}/S0{number}_take{row}x.jpg",
        "{label}/dog{number}_view{frame}.jpg",
        "{label}/IMG_100{number}/frame_{frame}.jpg",
        "{label}/VID_20240105_10{number}000_{frame}.jpg",
    ],
)
def test_individuals_and_clips_are_grouped(pattern):
    rows = create_files(pattern)
    for dataset in (read_directory(), read_paths_and_labels(rows)):
        assert dataset.classes == ("happy", "sad")
        assert get_groups(dataset) == get_expected_groups(rows)
        assert "data.infer_groups=false" in dataset.notes[-1]
    assert len(get_groups(read_directory(infer_groups=False))) == len(rows)


@pytest.mark.parametrize(
    "pattern",
    [
        "{label}/batch_{number}/{frame}.png",
        "{label}/Part {number}/{frame}.png",
        "{label}/2024-03-0{number}/{frame}.png",
        "{label}/201{number}/{frame}.png",
        "{label}/0{number}-05-2023/{frame}.png",
        "{label}/10{number}APPLE/{frame}.png",
        "{label}/unknown/{row}.png",
        "batch{number}/{label}/{frame}.png",
        "{label}/IMG_{row:04}.jpg",
        "{label}/IMG_2024030{number}_1200{frame}.jpg",
        "{label}/{label}_{row}.jpg",
        "{label}/image ({row}).jpg",
        "{label}/batch{number}_{frame}.jpg",
        "{label}/holiday_{row}.jpg",
        "{label}/video_{row}.jpg",
        "{label}/dog.{row}.jpg",
        "{label}/{row}_{name}.jpg",
    ],
)
def test_batches_and_counters_are_not_grouped(pattern):
    rows = create_files(pattern)
    dataset = read_directory()
    assert dataset.classes == ("happy", "sad")
    assert len(get_groups(dataset)) == len(rows)
    assert not dataset.notes


def test_too_few_directories_are_batches_with_caveat():
    rows = create_files("{label}/indoor/{row}.png") + create_files("{label}/outdoor/{row}.png")
    dataset = read_directory()
    assert len(get_groups(dataset)) == len(rows)
    assert "read as batches" in dataset.notes[0]


def test_ambiguous_class_level_is_rejected():
    create_files("{name}/{label}/{frame}.png", labels=("ears_up", "ears_down"))
    with pytest.raises(ConfigError, match=r"data\.class_level=2"):
        read_directory()
    assert read_directory(class_level=2).classes == ("ears_down", "ears_up")
    assert read_directory(class_level=1).classes == tuple(sorted(INDIVIDUALS))


@pytest.mark.parametrize(
    "pattern",
    [
        "{label}/{split}/{row}.png",
        "{label}/{split}_set/{name}/{row}.png",
        "{split}/images/{label}/{row}.png",
        "data_{split}/{label}/{row}.png",
        "{label}/{split}_{row}.png",
        "{label}/{row}_{split}.png",
        "seg_{split}/seg_{split}/{label}/{row}.png",
        "{split}2017/{label}/{row}.png",
        "{label}_{split}/{row}.png",
    ],
)
def test_split_in_paths_is_kept(pattern):
    rows = create_files(pattern)
    for dataset in (read_directory(), read_paths_and_labels(rows)):
        assert dataset.classes == ("happy", "sad")
        assert all(sample.part and sample.part in sample.path for sample in dataset.samples)


def assert_test_split(dataset, rows):
    expected = {row.path for row in rows if row.individual in TEST_INDIVIDUALS}
    assert {sample.path for sample in dataset.samples if sample.part == "test"} == expected
    assert len(dataset.samples) == len(rows)


@pytest.mark.parametrize(
    ("column", "test_value", "train_value"),
    [
        ("subset", "TEST", "train"),
        ("fold", "holdout", "dev"),
        ("is_test", 1, 0),
        ("group", "test", "train"),
        ("train", 0, 1),
    ],
)
def test_split_column_is_kept(column, test_value, train_value):
    rows = create_files("{row}.png")
    values_by_split = {"test": test_value, "train": train_value}
    cells = [(row.path, row.label, values_by_split[get_split(row.individual)]) for row in rows]
    assert_test_split(read_csv(f"path,label,{column}", cells), rows)


def test_table_or_list_per_split_is_kept():
    rows = create_files("{label}/{row}.png")
    for split in ("test", "train"):
        lines = [f"{row.path},{row.label}\n" for row in rows if get_split(row.individual) == split]
        (ROOT / f"{split}.csv").write_text("path,label\n" + "".join(lines))
    assert_test_split(TableReader(ROOT).read(None), rows)
    for split in ("test", "train"):
        list_file = (ROOT / f"{split}.csv").rename(ROOT / f"{split}.txt")
        list_file.write_text(list_file.read_text().replace(",", " "))
    assert_test_split(read_directory(), rows)


@pytest.mark.parametrize(
    "column",
    ["dog_id", "Dog Name", "AnimalID", "participant", "actor", "id", "video_id", "clip"],
)
def test_identifier_column_is_grouped(column):
    rows = create_files("{row}.png")
    dataset = read_csv(f"path,label,{column}", rows)
    assert get_groups(dataset) == get_expected_groups(rows)
    assert column.lower() in dataset.notes[0]
    assert not dataset.attributes
    assert len(get_groups(read_csv(f"path,label,{column}", rows, infer_groups=False))) == len(rows)


def test_category_and_row_number_are_not_identifiers():
    rows = create_files("{row}.png")
    animals = ("dog", "cat")
    cells = [(row.path, row.label, animals[index % 2], index) for index, row in enumerate(rows)]
    dataset = read_csv("path,label,animal,id", cells)
    assert len(get_groups(dataset)) == len(rows)
    assert not dataset.subjects_known


def test_clips_numbered_within_each_individual_do_not_join_them():
    rows = create_files("{row}.png")
    cells = [(*row, index % FRAME_COUNT) for index, row in enumerate(rows)]
    dataset = read_csv("path,label,dog_id,clip_id", cells)
    assert get_groups(dataset) == get_expected_groups(rows)


@pytest.mark.parametrize("column", ["subject", "group", "video_id"])
@pytest.mark.parametrize("placeholder", ["unknown", "Unknown ", "N/A", "NA", "?", "-1", "#N/A"])
def test_placeholder_is_not_an_identifier(column, placeholder):
    rows = [(row.path, row.label, placeholder) for row in create_files("{row}.png")]
    assert len(get_groups(read_csv(f"path,label,{column}", rows))) == len(rows)


def test_jaffe_subject_na_is_not_a_missing_value():
    rows = [(row.path, row.label, "NA") for row in create_files("NA.HA1.{row}.tiff")]
    assert len(get_groups(read_csv("path,label,subject", rows))) == 1


@pytest.mark.parametrize("error", ["#N/A", "#REF!", "#NAME?", "#DIV/0!", "#NV", "NaN", "Err:502"])
def test_spreadsheet_error_is_not_a_class(error):
    dataset = read_paths_and_labels(create_files("{row}.png", labels=("none", "#1", error)))
    assert dataset.classes == ("#1", "none")
    assert "left out: 18" in dataset.notes[0]


@pytest.mark.parametrize("first_column", ["class", "label"])
def test_conflicting_label_columns_are_rejected(first_column):
    rows = create_files("{row}.png")
    header = f"path,{first_column},emotion"
    conflicting_cells = [(row.path, row.individual, row.label) for row in rows]
    with pytest.raises(ConfigError, match=f"label: {first_column}, emotion"):
        read_csv(header, conflicting_cells)
    assert read_csv(header, conflicting_cells, label_column="Emotion").classes == ("happy", "sad")
    consistent_cells = [(row.path, row.label[0], row.label) for row in rows]
    assert read_csv(header, consistent_cells).classes == ("h", "s")


@pytest.mark.parametrize(
    ("units", "box"), [("percent", "25,10,50,80"), ("fraction", ".25,.1,.5,.8")]
)
def test_relative_box_is_not_read_as_pixels(units, box):
    ROOT.mkdir()
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = ROTATE_CLOCKWISE  # upright, it is 400 wide and 200 high
    Image.new("RGB", (200, 400)).save(ROOT / "a.jpg", exif=exif)
    header = "path,label,x,y,width,height"
    rows = [("a.jpg", "happy", box)]
    with pytest.raises(ConfigError, match=f"data.box_units={units}"):
        read_csv(header, rows)
    [sample] = read_csv(header, rows, box_units=units).samples
    assert sample.box == pytest.approx((100, 20, 300, 180))


@pytest.mark.parametrize("frames_per_clip", [1, 8])
def test_frames_numbered_across_clips_are_grouped_by_content(cache, frames_per_clip):
    (ROOT / "happy").mkdir(parents=True)
    rng = np.random.default_rng(0)
    indices = np.arange(32)
    clips = indices // frames_per_clip
    for index, clip in enumerate(clips):
        frame = np.roll(draw_scene(clip, (64, 64)), index % frames_per_clip, axis=1)
        noisy_frame = (frame + rng.normal(0, 12, (64, 64, 1))).clip(0, 255)
        Image.fromarray(noisy_frame.astype(np.uint8)).save(ROOT / f"happy/frame_{index:03}.png")
    dataset = read_directory()
    dataset_index = index_dataset(dataset, cache)
    thumbnails = dataset_index.fingerprints["thumbnail"]
    pairs = pair_consecutive_frames(dataset.samples, thumbnails, indices)
    groups = join_groups([None] * len(indices), pairs)
    assert partition_by_key(indices, groups) == partition_by_key(indices, clips)
    expected_note_count = 1 if frames_per_clip > 1 else 0
    assert len(dataset_index.notes) == expected_note_count
    assert not index_dataset(read_directory(infer_groups=False), cache).notes


def test_run_splits_by_inferred_individuals(dogs):
    for file in list(dogs.glob("*/*.png")):
        dog_directory = file.parent / f"dog{file.stem[-2:]}"
        dog_directory.mkdir()
        file.rename(dog_directory / "photo.png")
    run_directory = run_inline(
        *TOY, "optimizer=none", "figures=false", "data=folder", "data.root=dogs"
    )
    split_rows = read_table(run_directory.split)
    dog_and_split_pairs = {(row["path"].split("/")[1], row["part"]) for row in split_rows}
    assert len(dog_and_split_pairs) == 20  # one split per dog
    assert "were read as individuals" in run_directory.report.read_text()


def test_small_class_does_not_disable_grouping():
    create_files("{label}/{name}/{frame}.png")
    for index in range(9):
        create_empty_files(ROOT, f"fear/rex/{index}.png")
    assert len(get_groups(read_directory())) == len(INDIVIDUALS)


def test_numeric_labels_stay_in_identifiers():
    rows = create_files("{label}/dog_{number}/{frame}.png", labels=("0", "1"))
    assert get_groups(read_directory()) == get_expected_groups(rows)


@pytest.mark.parametrize("pattern", ["{label}/{name}/0.png", "{name}/{label}/0.png"])
def test_individuals_named_like_classes_or_splits_are_individuals(pattern):
    names = [*INDIVIDUALS, "Joy", "Happy", "Val"]
    for label, name in product(["happy", "sad"], names):
        create_empty_files(ROOT, pattern.format(label=label, name=name))
    dataset = read_directory()
    assert dataset.classes == ("happy", "sad")
    assert not any(sample.part for sample in dataset.samples)
    assert sorted(map(len, get_groups(dataset))) == [2] * len(names)


@pytest.mark.parametrize("pattern", ["{number:03}/{frame}.png", "clip{number}_{frame}.png"])
def test_numbering_that_restarts_in_each_split_is_not_joined(pattern):
    for split, group_count in (("train", 8), ("test", 3)):
        for label, number, frame in product(["happy", "sad"], range(group_count), range(2)):
            create_empty_files(ROOT / split / label, pattern.format(number=number, frame=frame))
    assert len(get_groups(read_directory())) == 8 + 3


def test_split_list_does_not_match_same_file_name_in_other_class():
    for label, index in product(["happy", "sad"], range(4)):
        create_empty_files(ROOT, f"{label}/{index}.jpg")
    (ROOT / "splits").mkdir()
    (ROOT / "splits/test.txt").write_text("data/happy/3.jpg 0\nsad/2.jpg 1\n")
    test_paths = [sample.path for sample in read_directory().samples if sample.part == "test"]
    assert test_paths == ["happy/3.jpg", "sad/2.jpg"]


@pytest.mark.parametrize(
    ("column", "get_value"),
    [
        ("user_id", lambda index: index % 5),
        ("animal", lambda index: index % 5),
        ("cat_id", lambda index: index % 5),
        ("track_id", lambda index: index % 5),
        ("is_valid", lambda index: int(index > 2)),
        ("subject", lambda index: ""),
    ],
)
def test_identifier_column_takes_precedence_over_weaker_candidate(column, get_value):
    rows = create_files("{row}.png")
    cells = [(*row, get_value(index)) for index, row in enumerate(rows)]
    dataset = read_csv(f"path,label,dog_id,{column}", cells)
    assert get_groups(dataset) == get_expected_groups(rows)
    assert not any(sample.part for sample in dataset.samples)


def test_minus_beside_plus_is_a_class():
    rows = create_files("{row}.png", labels=("+", "-", "0"))
    assert read_paths_and_labels(rows).classes == ("+", "-", "0")


@pytest.mark.parametrize(
    "directories",
    [("angry", "fear", "happy", "sad", "neutral"), ("wut", "angst", "froh", "mut", "ruhe")],
)
def test_class_directories_under_other_labels_are_not_individuals(directories):
    rows = create_files("{label}/{row}.png", labels=directories)
    cells = [(row.path, directories.index(row.label)) for row in rows]
    assert len(get_groups(read_csv("path,label", cells))) == len(rows)


def test_numbered_studio_portraits_among_other_images_are_not_frames(cache, real):
    portraits = [Image.open(file) for file in sorted(real("london/smiling").iterdir())[:30]]
    scenes = [Image.fromarray(draw_scene(seed)) for seed in range(15)]
    (ROOT / "happy").mkdir(parents=True)
    for index, image in enumerate(portraits + scenes):
        image.save(ROOT / f"happy/{index}.jpg")
    assert len(set(index_dataset(read_directory(), cache).groups)) == 45
