"""Tests of the named datasets' readers, and of class selection.

A dataset that needs a licence agreement is tested on empty files in its layout.
"""

import shutil
from collections import Counter

import numpy as np
import pytest
from helpers import compose_config
from hypothesis import given
from hypothesis import strategies as st
from test_readers import create_empty_files

from fer_lab.cli.arguments import quote_for_hydra
from fer_lab.cli.config import read_dataset
from fer_lab.data.readers.fer2013 import find_majority_label
from fer_lab.data.readers.fer2013_csv import parse_pixels
from fer_lab.data.samples import Store
from fer_lab.errors import ConfigError, DataError, MissingFileError, UserError

PIXEL_COUNT = 48 * 48
PIXELS = np.random.default_rng(0).integers(0, 256, (150, 48, 48), np.uint8)
USAGES = ["Training"] * 100 + ["PublicTest"] * 25 + ["PrivateTest"] * 25
RAF_DB_LABEL_FILE = "EmoLabel/list_patition_label.txt"
RAF_DB_IMAGES = ["Image/aligned/train_00001_aligned.jpg", "Image/aligned/test_0001_aligned.jpg"]


def load_dataset(name, root=None, *overrides):
    root_overrides = [f"data.root='{root}'"] if root else []
    config = compose_config(f"data={name}", *root_overrides, *overrides)
    return read_dataset(config["data"], Store.from_environment())


def list_fields(dataset, *fields):
    """Return a tuple per sample, with the values of `fields`."""
    return [tuple(getattr(sample, field) for field in fields) for sample in dataset.samples]


def list_file_names(dataset):
    return [sample.path.rpartition("/")[2] for sample in dataset.samples]


def format_fer2013_csv():
    lines = ["emotion,pixels,Usage"]
    for index, (image, usage) in enumerate(zip(PIXELS, USAGES, strict=True)):
        pixel_cell = " ".join(map(str, image.ravel()))
        lines.append(f"{index % 7},{pixel_cell},{usage}")
    return "\n".join(lines) + "\n"


def add_title_and_blank_rows(text):
    return "\ufeffFER 2013;;\r\n" + text.upper().replace(",", ";").replace("\n", "\r\n;;\r\n")


def quote_cells(text):
    return '"' + text.strip().replace(",", '","').replace("\n", '"\n"') + '"'


@pytest.mark.parametrize("transform", [str, add_title_and_blank_rows, quote_cells])
def test_fer2013_reads_any_csv_dialect_with_and_without_cache(tmp_path, transform):
    (tmp_path / "fer2013.csv").write_bytes(transform(format_fer2013_csv()).encode())
    for root in (tmp_path, tmp_path / "fer2013.csv"):
        dataset = load_dataset("fer2013", root)
        assert np.array_equal([sample.source for sample in dataset.samples], PIXELS)
        assert list_fields(dataset, "path", "label", "part")[3] == ("row_00003", "happy", "train")
        split_sizes = Counter(sample.part for sample in dataset.samples)
        assert split_sizes == {"train": 100, "validation": 25, "test": 25}


def test_fer2013_edit_invalidates_cache(tmp_path):
    file = tmp_path / "fer2013.csv"
    file.write_text(format_fer2013_csv())
    assert load_dataset("fer2013", file).samples[0].label == "angry"
    file.write_text(format_fer2013_csv().replace("\n0,", "\n4,", 1))
    assert load_dataset("fer2013", file).samples[0].label == "sad"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("3,1 2 3,Training", "line 152: the row does not have 2304 pixels"),
        (f"3,{'256 ' * PIXEL_COUNT},Training", "line 152: the pixels are not integers"),
        (f"3,{'1001 ' * PIXEL_COUNT},Training", "not integers from 0 to 255"),
        (f"3,{'-1 ' * PIXEL_COUNT},Training", "not integers from 0 to 255"),
        (f"9,{'1 ' * PIXEL_COUNT},Training", "emotion is '9'"),
        (f"3,{'1 ' * 900}", "usage is ''"),
    ],
    ids=["pixel_count", "over_255", "four_digits", "negative", "unknown_emotion", "truncated"],
)
def test_fer2013_invalid_row_error_names_the_cause(tmp_path, line, message):
    (tmp_path / "fer2013.csv").write_text(format_fer2013_csv() + line)
    with pytest.raises(DataError, match=message):
        load_dataset("fer2013", tmp_path)


@given(st.lists(st.integers(0, 255), min_size=1, max_size=9), st.sampled_from([" ", "  "]))
def test_parse_pixels_inverts_formatting(values, separator):
    expected = np.resize(values, PIXEL_COUNT).tolist()
    cell = separator.join(map(str, expected)).encode()
    assert parse_pixels([cell, cell])[1].ravel().tolist() == expected


def test_fer2013_directories_keep_official_split(tmp_path):
    create_empty_files(
        tmp_path,
        "train/sad/Training_1.jpg",
        "test/Sad/PublicTest_2.jpg",
        "test/fear/PrivateTest_3.jpg",
    )
    assert list_fields(load_dataset("fer2013", tmp_path), "label", "part") == [
        ("sad", "validation"),
        ("fear", "test"),
        ("sad", "train"),
    ]


def test_majority_label_ignores_single_votes_and_needs_over_half():
    assert find_majority_label({"a": 4, "b": 3, "c": 1, "d": 1, "e": 1}) == "a"
    assert find_majority_label({"a": 5, "b": 3, "c": 2}) is None


def test_real_fer2013_and_ferplus_have_published_sizes(real):
    fer2013 = load_dataset("fer2013", real("fer2013"))
    split_sizes = Counter(sample.part for sample in fer2013.samples)
    assert split_sizes == {"train": 28_709, "validation": 3_589, "test": 3_589}
    ferplus = load_dataset("ferplus", real("fer2013"))
    assert len(ferplus.classes) == 8
    assert "173 with no name" in ferplus.notes[0]
    assert f"leaves out {35_887 - len(ferplus.samples):,}" in ferplus.notes[0]


def write_ck_plus_sequence(root, subject, sequence, label_text):
    """Write frames 10 to 12, and a label file unless `label_text` is None."""
    prefix = f"{subject}/{sequence}/{subject}_{sequence}"
    for frame in (10, 11, 12):
        create_empty_files(root, f"cohn-kanade-images/{prefix}_{frame:08}.png")
    (root / "Emotion" / subject / sequence).mkdir(parents=True)
    if label_text is not None:
        (root / f"Emotion/{prefix}_00000012_emotion.txt").write_text(label_text)


def test_ck_plus_takes_last_frames_of_labelled_sequences(tmp_path):
    write_ck_plus_sequence(tmp_path / "CK+", "S005", "001", "3.0000000e+00")
    write_ck_plus_sequence(tmp_path / "CK+", "S010", "002", " 7.0\n")
    write_ck_plus_sequence(tmp_path / "CK+", "S010", "003", None)
    dataset = load_dataset("ckplus", tmp_path)
    assert list_file_names(dataset) == ["S005_001_00000012.png", "S010_002_00000012.png"]
    assert list_fields(dataset, "label", "subject") == [("disgust", "S005"), ("surprise", "S010")]
    dataset = load_dataset("ckplus", tmp_path, "data.frames=3", "data.neutral=true")
    assert [sample.label for sample in dataset.samples[:3]] == ["neutral", "disgust", "disgust"]
    with pytest.raises(ConfigError, match="Use data=ckplus"):
        load_dataset("folder", tmp_path)


@pytest.mark.parametrize(
    ("content", "message"), [(b"8", "one class number from 0 to 7"), (b"\xff", "UTF-8")]
)
def test_ck_plus_invalid_label_file_error_names_the_cause(tmp_path, content, message):
    (tmp_path / "S005_001_00000012_emotion.txt").write_bytes(content)
    with pytest.raises(UserError, match=message):
        load_dataset("ckplus", tmp_path)


@pytest.mark.parametrize("name", ["ckplus48", "folder"])
def test_ck_plus_48_file_names_give_subjects(tmp_path, name):
    create_empty_files(
        tmp_path, "CK+48/anger/S010_004_00000017.png", "CK+48/happy/S011_006_00000011.png"
    )
    dataset = load_dataset(name, tmp_path)
    assert list_fields(dataset, "label", "subject") == [("anger", "S010"), ("happy", "S011")]


@pytest.mark.parametrize("name", ["jaffe", "folder"])
def test_jaffe_file_names_give_subjects_and_labels(tmp_path, name):
    create_empty_files(tmp_path, "KA.AN1.39.tiff", "YM.SU3.60.TIFF", "README.txt")
    dataset = load_dataset(name, tmp_path)
    assert list_fields(dataset, "label", "subject") == [("anger", "KA"), ("surprise", "YM")]


def test_oulu_casia_takes_last_frame_under_strong_visible_light(tmp_path):
    for condition in ("VL/Strong", "VL/Dark", "NI/Strong"):
        for frame in ("Anger/000", "Anger/021", "Fear/009", "Fear/010"):
            create_empty_files(tmp_path, f"OriginalImg/{condition}/P012/{frame}.jpeg")
    dataset = load_dataset("oulu_casia", tmp_path)
    assert list_file_names(dataset) == ["021.jpeg", "010.jpeg"]
    assert list_fields(dataset, "label", "subject") == [("anger", "P012"), ("fear", "P012")]
    assert all("VL/Strong" in sample.path for sample in dataset.samples)


def write_raf_db(directory, label=5):
    """Write two images, under the file names that the basic and the compound subset both use."""
    create_empty_files(directory, RAF_DB_LABEL_FILE, *RAF_DB_IMAGES)
    (directory / RAF_DB_LABEL_FILE).write_text(f"train_00001.jpg {label}\ntest_0001.jpg 1\n")


def test_raf_db_keeps_official_split(tmp_path):
    write_raf_db(tmp_path / "basic")
    label_text = "train_00001.jpg 5\r\n\r\ntest_0001.jpg 1\r\n"
    (tmp_path / "basic" / RAF_DB_LABEL_FILE).write_text(label_text)
    dataset = load_dataset("raf_db", tmp_path)
    assert list_file_names(dataset) == ["train_00001_aligned.jpg", "test_0001_aligned.jpg"]
    assert list_fields(dataset, "label", "part") == [("sad", "train"), ("surprise", "test")]


@pytest.mark.parametrize(
    ("basic_directory", "other_directory"),
    [
        ("basic", "compound"),
        ("RAF-DB/basic", "RAF-DB/compound"),
        ("a/b/Basic", "a/b/COMPOUND"),
        ("BASIC", "Compound"),
        ("z/basic", "a/compound"),
        ("RAF-DB/basic", "RAF-DB/renamed"),
        ("basic", "basic/compound"),
        (".", "compound"),
    ],
)
def test_raf_db_reads_only_basic_subset(basic_directory, other_directory, tmp_path):
    write_raf_db(tmp_path / basic_directory)
    write_raf_db(tmp_path / other_directory, label=2)
    expected_sources = [tmp_path / basic_directory / path for path in RAF_DB_IMAGES]
    samples = load_dataset("raf_db", tmp_path).samples
    assert [sample.source for sample in samples] == expected_sources
    assert [sample.path for sample in samples] == RAF_DB_IMAGES
    assert [sample.label for sample in samples] == ["sad", "surprise"]


@pytest.mark.parametrize(
    ("directories", "root", "label", "message"),
    [
        (["RAF-DB/Compound"], ".", 5, "only RAF-DB's compound subset"),
        (["basic", "compound"], "compound", 5, "only RAF-DB's compound subset"),
        (["renamed"], ".", 11, "line 1, has label 11 of RAF-DB's compound subset"),
        (["a/basic", "b/basic"], ".", 5, "ambiguous.*a/basic/EmoLabel.*b/basic/EmoLabel"),
        (["a", "b"], ".", 5, "ambiguous.*a/EmoLabel.*b/EmoLabel"),
    ],
)
def test_raf_db_requires_exactly_one_basic_subset(directories, root, label, message, tmp_path):
    for directory in directories:
        write_raf_db(tmp_path / directory, label)
    with pytest.raises(UserError, match=message):
        load_dataset("raf_db", tmp_path / root)


def test_raf_db_rejects_duplicate_file_names(tmp_path):
    write_raf_db(tmp_path / "basic")
    create_empty_files(tmp_path, "basic/Image/other/test_0001_aligned.jpg")
    with pytest.raises(ConfigError, match=r"ambiguous.*aligned/test_0001.*other/test_0001"):
        load_dataset("raf_db", tmp_path)


def test_raf_db_does_not_fall_back_to_compound_images(tmp_path):
    write_raf_db(tmp_path / "RAF-DB/basic")
    write_raf_db(tmp_path / "RAF-DB/compound")
    shutil.rmtree(tmp_path / "RAF-DB/basic/Image")
    with pytest.raises(MissingFileError, match=r"basic needs .* Image/aligned"):
        load_dataset("raf_db", tmp_path)


def test_cmu_faces_has_subjects_and_attributes(real):
    samples = load_dataset("cmu_faces", real("cmu_faces")).samples
    assert len(samples) == 624
    assert len({sample.subject for sample in samples}) == 20
    assert samples[0].attributes == {"pose": "left", "eyes": "open"}


@pytest.mark.parametrize("name", ["ckplus", "ckplus48", "jaffe", "oulu_casia", "raf_db"])
def test_missing_dataset_error_names_source_and_destination(name, tmp_path):
    message = f"There is no .*{name}. Apply for .* unpack it there"
    with pytest.raises(MissingFileError, match=message):
        load_dataset(name)
    with pytest.raises(UserError, match=str(tmp_path)):
        load_dataset(name, tmp_path)


def test_human_dataset_selects_human_detector_unless_overridden():
    assert compose_config("experiment=iwoa_cnn_dogs", "data=jaffe")["crop"]["name"] == "viola_jones"
    assert compose_config("data=jaffe", "crop=none")["crop"]["name"] == "none"


def test_classes_are_renamed_before_selection(dogs):
    rename = "data.rename={Sad: low, fear: low}"
    dataset = load_dataset("folder", dogs, rename, "data.classes=[low,HAPPY]")
    assert Counter(sample.label for sample in dataset.samples) == {"low": 40, "happy": 20}
    assert dataset.notes == ("Left out by data.classes: angry 20, normal 20.",)
    with pytest.raises(ConfigError, match="no class 'sad' in angry, happy, low, normal"):
        load_dataset("folder", dogs, rename, "data.classes=[sad,happy]")


def test_non_ascii_class_names_are_accepted_on_command_line(dogs):
    (dogs / "happy").rename(dogs / "fröhlich")
    arguments = ["data.rename={sad: 悲}", "data.classes=[fröhlich,悲]"]
    overrides = [quote_for_hydra(argument, False) for argument in arguments]
    assert load_dataset("folder", dogs, *overrides).classes == ("fröhlich", "悲")


@pytest.mark.parametrize("wrapper", [".", "archive"])
def test_ck_plus_48_is_read_once_and_keeps_its_notes(tmp_path, wrapper):
    paths = ["anger/S010_004_00000017.png", "happy/S011_006_00000011.png", "cover.png"]
    for copy in ("CK+48", "ck/CK+48"):
        create_empty_files(tmp_path / wrapper / copy, *paths)
    dataset = load_dataset("ckplus48", tmp_path)
    assert list_fields(dataset, "label", "subject") == [("anger", "S010"), ("happy", "S011")]
    assert "cover.png" in dataset.notes[0]


def test_jaffe_is_read_once(tmp_path):
    paths = ["jaffe/KA.AN1.39.tiff", "jaffe/YM.SU3.60.tiff"]
    create_empty_files(tmp_path, *paths, "a/jaffe/KA.AN1.39.tiff", "a/sad/YM.SU3.60.jpg")
    dataset = load_dataset("jaffe", tmp_path)
    assert [sample.path for sample in dataset.samples] == paths
    assert "left out: 2" in dataset.notes[0]


def test_oulu_casia_reads_ready_crops_only_without_original_frames(tmp_path):
    for directory in ("OriginalImg/VL", "PreProcessImg/VL_Acropped", "PreProcessImg/NI_Acropped"):
        create_empty_files(tmp_path / directory / "Strong/P012/Anger", "000.jpeg", "021.jpeg")
    for root, directory, cropped in (
        (".", "OriginalImg/VL/", False),
        ("PreProcessImg", "VL_Acropped/", True),
        ("PreProcessImg/VL_Acropped", "", True),
    ):
        dataset = load_dataset("oulu_casia", tmp_path / root)
        assert list_fields(dataset, "path") == [(f"{directory}Strong/P012/Anger/021.jpeg",)]
        assert dataset.cropped == cropped


def test_raf_db_numbered_directories_are_named(tmp_path):
    paths = ["test/1/test_0002_aligned.jpg", "train/4/train_00003_aligned.jpg", "train/7/a.jpg"]
    create_empty_files(tmp_path / "DATASET", *paths, "../train_labels.csv")
    assert list_fields(load_dataset("raf_db", tmp_path), "label", "part") == [
        ("surprise", "test"),
        ("happy", "train"),
        ("neutral", "train"),
    ]
    create_empty_files(tmp_path, "DATASET/train/0/a.jpg")
    with pytest.raises(DataError, match="0, 1, 4, 7, but RAF-DB's basic subset numbers them"):
        load_dataset("raf_db", tmp_path)


def test_dog_emotion_ignores_the_table_beside_its_classes(tmp_path):
    create_empty_files(tmp_path / "Dog Emotion", "angry/a.jpg", "sad/b.jpg")
    (tmp_path / "Dog Emotion/labels.csv").write_text(
        ",filename,label\n0,a.jpg,angry\n1,b.jpg,sad\n"
    )
    dataset = load_dataset("dog_emotion", tmp_path)
    assert (dataset.classes, dataset.notes) == (("angry", "sad"), ())


def test_ferplus_class_directories_keep_official_split(tmp_path):
    paths = ["test/anger/fer0032219.png", "test/fear/fer0032220.png", "train/fear/fer0028637.png"]
    create_empty_files(tmp_path / "fer2013plus/fer2013", *paths)
    assert list_fields(load_dataset("ferplus", tmp_path), "label", "part") == [
        ("anger", "validation"),
        ("fear", "test"),
        ("fear", "train"),
    ]


def test_ferplus_does_not_take_fer2013_directories(tmp_path):
    create_empty_files(tmp_path, "train/sad/Training_1.jpg", "test/fear/PublicTest_2.jpg")
    with pytest.raises(MissingFileError, match=r"no fer2013new\.csv"):
        load_dataset("ferplus", tmp_path)


@pytest.mark.parametrize("has_single_table", [False, True])
def test_ferplus_image_files_are_labelled_by_their_votes(tmp_path, has_single_table):
    header = "Usage,Image name,neutral,happiness,surprise,sadness,anger,disgust,fear,contempt"
    lines = [f"{header},unknown,NF"]
    for directory, usage, name, votes in (
        ("FER2013Test", "PrivateTest", "fer0032220.png", "0,0,0,0,0,0,0,0,0,10"),
        ("FER2013Train", "Training", "fer0000000.png", "1,0,0,9,0,0,0,0,0,0"),
        ("FER2013Valid", "PublicTest", "fer0028638.png", "0,6,4,0,0,0,0,0,0,0"),
    ):
        create_empty_files(tmp_path / directory, name)
        lines.append(f"{usage},{name},{votes}")
        if not has_single_table:
            (tmp_path / directory / "label.csv").write_text(f'{name},"(0, 0, 48, 48)",{votes}\n')
    if has_single_table:
        (tmp_path / "fer2013new.csv").write_text("\n".join(lines))
    assert list_fields(load_dataset("ferplus", tmp_path), "path", "label", "part") == [
        ("FER2013Train/fer0000000.png", "sadness", "train"),
        ("FER2013Valid/fer0028638.png", "happiness", "validation"),
    ]
