"""Tests of tables as spreadsheets and annotation tools write them, and of their bad rows."""

import csv
import json
import os
import re
import zipfile
from collections import Counter
from pathlib import Path

import openpyxl
import pytest
from PIL import Image

from fer_lab.cli.compose import compose_config
from fer_lab.cli.config import read_dataset
from fer_lab.data.class_selection import ClassSelection
from fer_lab.data.readers.table import TableReader
from fer_lab.data.readers.tables.labels import find_stray_labels
from fer_lab.errors import ConfigError, DataError, UserError
from fer_lab.io import tables, workbooks

HEADER = ("path", "label")
LABEL_STUDIO_HEADER = ("annotation_id", "annotator", "id", "image", "lead_time", "updated_at")


def create_images(*paths):
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (400, 200)).save(path, "PNG")


def create_rows(count=20, labels=("happy", "sad")):
    rows = [(f"photos/{index:03}.png", labels[index % 2]) for index in range(count)]
    create_images(*(path for path, _ in rows))
    return rows


def write_csv(rows, path="t.csv", encoding="utf-8", **options):
    with open(path, "w", newline="", encoding=encoding) as file:
        csv.writer(file, **options).writerows(rows)
    return Path(path)


def create_workbook(**sheets):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return workbook


def write_workbook(**sheets):
    create_workbook(**sheets).save("t.xlsx")
    return Path("t.xlsx")


def read_table(path, **options):
    return ClassSelection()(TableReader(Path(path), **options).read(None))


def list_pairs(dataset):
    return [(sample.path, sample.label) for sample in dataset.samples]


def join_notes(dataset):
    return " ".join(dataset.notes)


@pytest.mark.parametrize(
    ("encoding", "labels"),
    [
        ("cp1252", ("fröhlich", "müde")),
        ("cp1252", ("énervé", "colère")),
        ("cp1252", ("satisfação", "søvnig")),
        ("utf-16", ("радость", "грусть")),
        ("utf-8-sig", ("喜び", "悲しみ")),
        ("utf-8", ("喜", "a")),
    ],
)
def test_excel_encodings_need_no_setting(encoding, labels):
    rows = create_rows(4, labels)
    dataset = read_table(write_csv([HEADER, *rows], encoding=encoding, delimiter=";"))
    assert list_pairs(dataset) == rows
    assert ("read as cp1252" in join_notes(dataset)) == (encoding == "cp1252")


@pytest.mark.parametrize(
    ("encoding", "labels"),
    [
        ("cp1250", ("wesoły", "smutny")),
        ("cp1250", ("radość", "smutek")),
        ("cp1250", ("překvapený", "veselý")),
        ("cp1251", ("да", "нет")),
        ("cp1251", ("радость", "грусть")),
        ("cp1253", ("χαρά", "λύπη")),
        ("cp1254", ("mutlu", "üzgün değil")),
        ("cp932", ("笑顔", "真顔")),
        ("gbk", ("高兴", "悲伤")),
        ("cp949", ("기쁨", "슬픔")),
        ("mac_roman", ("fröhlich", "müde")),
    ],
)
def test_other_code_page_is_refused_until_it_is_named(encoding, labels):
    rows = create_rows(4, labels)
    path = write_csv([HEADER, *rows], encoding=encoding)
    with pytest.raises(DataError, match=r"data\.encoding="):
        read_table(path)
    assert list_pairs(read_table(path, encoding=encoding)) == rows


def test_wrong_encoding_is_refused():
    path = write_csv([HEADER, *create_rows(2, ("müde", "wach"))], encoding="cp1252")
    with pytest.raises(DataError, match="is not utf-8 text"):
        read_table(path, encoding="utf-8")
    with pytest.raises(ValueError, match="encoding=western"):
        read_table(path, encoding="western")


def test_workbook_equals_csv():
    header = ("Path", "Label", "Subject")
    rows = [(*row, index // 4) for index, row in enumerate(create_rows(labels=(0, 1)))]
    sheet = [("My dogs",), (), *((None, *row) for row in [header, *rows[:5], (), *rows[5:]])]
    dataset = read_table(write_workbook(Notes=[("path",), ("Taken in May",)], Data=sheet))
    assert dataset.digest == read_table(write_csv([header, *rows])).digest
    assert dataset.classes == ("0", "1")


def test_workbook_names_a_bad_row_by_its_row_number():
    rows = [(*row, "train") for row in create_rows(4)]
    sheet = [
        (),
        (*HEADER, "split", "note"),
        (*rows[0], "a\nb"),
        (),
        ("x.png", "sad", "?!"),
        rows[1],
    ]
    assert "line 5, x.png" in join_notes(read_table(write_workbook(Data=sheet)))


def test_cell_merged_over_rows_applies_to_each():
    rows = create_rows(4)
    workbook = create_workbook(Data=[(*HEADER, "subject"), (*rows[0], "rex"), *rows[1:]])
    workbook.active.merge_cells("C2:C4")
    workbook.save("t.xlsx")
    assert [sample.subject for sample in read_table("t.xlsx").samples] == ["rex"] * 3 + [None]


def test_several_sheets_are_splits_or_need_a_name():
    rows = create_rows(4)
    first, second = [HEADER, *rows[:2]], [HEADER, *rows[2:]]
    samples = read_table(write_workbook(Train=first, Test=second)).samples
    assert [sample.part for sample in samples] == ["train", "train", "test", "test"]
    path = write_workbook(May=first, June=second)
    with pytest.raises(ConfigError, match=r"several sheets: May, June.*data\.sheet"):
        read_table(path)
    assert list_pairs(read_table(path, sheet="june")) == rows[2:]
    with pytest.raises(DataError, match="no sheet July, only May, June"):
        read_table(path, sheet="July")


def test_formula_is_read_by_its_stored_value():
    rows = [(*row, '="rex"') for row in create_rows(2)]
    path = write_workbook(Data=[(*HEADER, "subject"), *rows])
    with pytest.raises(DataError, match="formula for its subject has no stored value"):
        read_table(path)
    with zipfile.ZipFile(path) as source, zipfile.ZipFile("saved.xlsx", "w") as target:
        for name in source.namelist():  # store the values, as a spreadsheet program does
            xml = source.read(name).replace(b"><f>", b' t="str"><f>')
            target.writestr(name, re.sub(rb"<v ?/>|<v></v>", b"<v>rex</v>", xml))
    assert [sample.subject for sample in read_table("saved.xlsx").samples] == ["rex", "rex"]


def test_damaged_or_oversized_workbook_is_refused(monkeypatch):
    path = write_workbook(Data=[HEADER, *create_rows(2)])
    Path("cut.xlsx").write_bytes(path.read_bytes()[:2000])
    with pytest.raises(DataError, match="cannot be read as an xlsx"):
        read_table("cut.xlsx")
    monkeypatch.setattr(workbooks, "MAX_CELLS", 5)
    with pytest.raises(DataError, match="limit of 5 cells"):
        read_table(path)
    monkeypatch.setattr(workbooks, "MAX_XML_BYTES", path.stat().st_size)
    with pytest.raises(DataError, match="uncompressed"):
        read_table(path)


def test_row_limit_applies_before_any_image_is_looked_up(monkeypatch):
    rows = create_rows(4)
    monkeypatch.setattr(tables, "MAX_ROWS", 3)
    assert len(read_table(write_csv([HEADER, *rows[:3], ()])).samples) == 3
    with pytest.raises(DataError, match="limit of 3 rows"):
        read_table(write_csv([HEADER, *rows]), images=Path("absent"))


def test_columns_are_named_by_the_user():
    rows = create_rows(4)
    header = ("Foto", "Gefühl", "Hund (Name)", "label")
    write_csv([header, *((*row, "rex", "x") for row in rows)])
    columns = {"path": "foto", "label": "Gefühl", "subject": "Hund (Name)"}
    overrides = {"data": "table", "data.root": "t.csv", "data.columns": columns}
    dataset = read_dataset(compose_config("audit", overrides)["data"], None)
    assert list_pairs(dataset) == rows
    assert {sample.subject for sample in dataset.samples} == {"rex"}
    with pytest.raises(DataError, match=r"column\(s\) mood.*has Foto, Gefühl"):
        read_table("t.csv", columns={"label": "mood"})


@pytest.mark.parametrize("header", [[("Foto", "Stimmung")], [("path", "mood")], []])
def test_unrecognised_table_names_the_key(header):
    with pytest.raises(DataError, match=r"data\.columns=\{label: NAME\}"):
        read_table(write_csv([*header, *create_rows(4)]))


@pytest.mark.parametrize(
    "pattern",
    ["photos/{:03}", "photos/{:03}.PNG", "{:03}", "{}", "C:\\dogs\\photos\\{:03}.png"],
)
def test_path_is_completed(pattern):
    rows = create_rows(4)
    cells = [(pattern.format(index), label) for index, (_, label) in enumerate(rows)]
    assert list_pairs(read_table(write_csv([("id", "label"), *cells]))) == rows


def test_directory_is_listed_once_for_paths_without_suffix(monkeypatch):
    cells = [(path.removesuffix(".png"), label) for path, label in create_rows()]
    listed_directories = []
    list_directory = os.listdir
    monkeypatch.setattr(
        os, "listdir", lambda path: listed_directories.append(path) or list_directory(path)
    )
    assert len(read_table(write_csv([HEADER, *cells])).samples) == 20
    assert len(listed_directories) == 1


def test_ambiguous_or_missing_image_is_not_replaced_by_duplicate_name():
    rows = create_rows(4)
    create_images("photos/a.png", "photos/a.jpg", "other/b.png")
    dataset = read_table(write_csv([HEADER, *rows, ("photos/a", "sad"), ("b.png", "calm")]))
    assert list_pairs(dataset) == rows
    assert "line 6, photos/a: it matches several files" in join_notes(dataset)
    assert "missing were left out: 1 (line 7, b.png)" in join_notes(dataset)


def test_competition_download_is_read():
    create_images(
        *(f"set/{name}_images/{index}.png" for name in ("train", "test") for index in (1, 2))
    )
    write_csv([("image_id", "target"), (1, "happy"), (2, "sad")], "set/train.csv")
    write_csv([("image_id",), (1,), (2,)], "set/test.csv")
    write_csv([("image_id", "target"), (1, "sad")], "set/sample_submission.csv")
    expected = [("set/train_images/1.png", "happy"), ("set/train_images/2.png", "sad")]
    assert list_pairs(read_table(".")) == expected


def test_one_hot_tables_in_split_directories():
    create_images(*(f"{split}/{name}.png" for split in ("train", "valid") for name in "abcd"))
    text = "filename, Unlabeled, No smile, x\na.png, 0, 1, 0\nb.png, 0, 0, 1\n"
    Path("train/_classes.csv").write_text(text + "c.png, 1, 0, 0\nd.png, 0, 1, 1\n")
    Path("valid/_classes.csv").write_text(text)
    dataset = read_table(".")
    assert [(sample.path, sample.label, sample.part) for sample in dataset.samples] == [
        ("train/a.png", "No smile", "train"),
        ("train/b.png", "x", "train"),
        ("valid/a.png", "No smile", "validation"),
        ("valid/b.png", "x", "validation"),
    ]
    assert "line 5, d.png: it has several labels: No smile, x" in join_notes(dataset)


def test_binary_columns_are_classes_only_if_one_is_set():
    rows = create_rows(8)
    cells = [(path, label == "happy", label == "sad") for path, label in rows]
    assert list_pairs(read_table(write_csv([("file", "happy", "sad"), *cells]))) == rows
    cells = [(path, index % 2, index // 4) for index, (path, _) in enumerate(rows)]
    with pytest.raises(DataError, match=r"data\.columns"):
        read_table(write_csv([("file", "smile", "glasses"), *cells]))


def test_roboflow_annotations_are_in_pixels():
    create_images("a.png")
    header = "filename,width,height,class,xmin,ymin,xmax,ymax".split(",")
    path = write_csv([header, ("a.png", 400, 200, "sad", 5, 6, 70, 80)], "_annotations.csv")
    assert read_table(path).samples[0].box == (5, 6, 70, 80)


def write_label_studio_export(tags, annotations):
    """Write a row for each (URL, *cells) of `annotations`, which are in order of time."""
    urls = [url for url, *_ in annotations]
    rows = [
        (index, index % 3, urls.index(url), url, 1.5, f"2026-01-01T10:{index:02}:00Z", *cells)
        for index, (url, *cells) in enumerate(annotations)
    ]
    return write_csv([(*LABEL_STUDIO_HEADER, *tags), *rows], quoting=csv.QUOTE_NONNUMERIC)


def format_rectangles(*labels, **fields):
    size = {"original_width": 400, "original_height": 200}
    box = {"x": 25, "y": 10, "width": 20, "height": 20, "rotation": 0, **size}
    return json.dumps(
        [
            {**box, "x": 25 + 30 * index, "rectanglelabels": [label], **fields}
            for index, label in enumerate(labels)
        ]
    )


@pytest.mark.parametrize("tag", ["choice", "sentiment", "mood"])
@pytest.mark.parametrize(
    "url",
    [
        "/data/upload/1/0a1b2c3d-caf%C3%A9_1.png",
        "http://localhost:8080/data/upload/12/0a1b2c3d-café_1.png",
        "/data/local-files/?d=home/me/photos/caf%C3%A9%20%281%29.png",
        "/data/local-files/?d=photos%5Ccaf%C3%A9%20(1).png",
        "s3://bucket/café (1).png",
    ],
)
def test_label_studio_url_finds_the_local_file(url, tag):
    create_images("photos/café (1).png", "photos/café (2).png")
    dataset = read_table(write_label_studio_export([tag], [(url, "happy")]))
    assert list_pairs(dataset) == [("photos/café (1).png", "happy")]


def test_label_studio_duplicate_names_need_its_upload_directory():
    create_images("photos/happy/a.png", "photos/sad/a.png")
    path = write_label_studio_export(["choice"], [("/data/upload/1/0a1b2c3d-a.png", "sad")])
    with pytest.raises(DataError, match="matches several files"):
        read_table(path)
    create_images("media/0a1b2c3d-a.png", "media/ffffffff-a.png")
    [sample] = read_table(path, images=Path("media")).samples
    assert (sample.path, sample.source.name) == ("a.png", "0a1b2c3d-a.png")


def test_label_studio_annotations_are_votes():
    votes = {
        "a": ["sad", "happy", "happy"],
        "b": ["sad", "happy"],
        "c": [""],
        "d": ["", "sad"],
        "e": ['{"choices": ["sad", "happy"]}'],
        "f": ['[{"taxonomy": [["negative", "sad"]]}]'],
    }
    create_images(*(f"{name}.png" for name in votes))
    annotations = [
        (f"/data/upload/1/0a1b2c3d-{name}.png", vote) for name in votes for vote in votes[name]
    ]
    dataset = read_table(write_label_studio_export(["choice"], annotations))
    assert list_pairs(dataset) == [("a.png", "happy"), ("d.png", "sad"), ("f.png", "sad")]
    assert "several labels: sad, happy" in join_notes(dataset)
    assert not any(sample.subject for sample in dataset.samples)


def test_label_studio_rectangles_are_converted_from_per_cent():
    create_images("a.png", "b.png", "c.png")
    annotations = [
        ("a.png", format_rectangles("sad", x=26)),
        ("a.png", format_rectangles("happy", "sad")),
        ("b.png", format_rectangles("sad", rotation=90)),
        ("c.png", ""),
    ]
    dataset = read_table(write_label_studio_export(["label"], annotations))
    assert list_pairs(dataset) == [("a.png", "happy"), ("a.png#2", "sad"), ("b.png", "sad")]
    # The last is 80 by 40 pixels, turned clockwise about (100, 20).
    expected_boxes = [(100, 20, 180, 60), (220, 20, 300, 60), (60, 20, 100, 100)]
    assert [sample.box for sample in dataset.samples] == expected_boxes


@pytest.mark.parametrize("options", [{}, {"label_column": "choice"}])
def test_label_studio_choices_label_the_face_rectangles(options):
    create_images("a.png", "b.png")
    annotations = [
        ("a.png", format_rectangles("face", "face"), '["sad", "happy"]'),
        ("b.png", format_rectangles("face"), "sad"),
    ]
    dataset = read_table(write_label_studio_export(["label", "choice"], annotations), **options)
    assert list_pairs(dataset) == [("a.png", "sad"), ("a.png#2", "happy"), ("b.png", "sad")]
    assert dataset.has_boxes


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("x.png,sad,train,1,1,ca. 300,150", "not four numbers"),
        ("x.png,sad,train,300,1,200,150", "is empty"),
        ("x.png,sad,train,1,1,2,150", "under 2 pixels"),
        ("x.png,sad,trian,1,1,300,150", "the split is 'trian'"),
        ("x.png,sad,train,1,1,300,150,9", "more cells"),
        ("x.png,train,1,1,300,150", "fewer cells"),
        ('"x.png,sad,train,1,1,300,150', "check its quotes"),
        ('x.png,sad,train,1,1,"1,300",150', "thousands separators"),
        ("path,label,subset,left,top,right,bottom", "the split is 'subset'"),
        ("Total,20,,,,,", "image is missing"),
        ("x.png,,train,1,1,300,150", "without a path or a label"),
        ("x.png,hapy,train,1,1,300,150", "typo for 'happy'"),
        ("x.png,sda,train,1,1,300,150", "typo for 'sad'"),
        ("x.png,happy?,train,1,1,300,150", "typo for 'happy'"),
        ("x.png,not sure,train,1,1,300,150", "too few rows"),
    ],
)
def test_bad_row_is_named_and_left_out(line, reason):
    create_images("x.png")
    lines = ["path,label,subset,left,top,right,bottom"]
    lines += [f"{path},{label},train,1,1,300,150" for path, label in create_rows()]
    Path("clean.csv").write_text("\n".join(lines))
    Path("t.csv").write_text("\n".join([*lines[:3], line, *lines[3:]]))
    dataset = read_table("t.csv")
    assert dataset.digest == read_table("clean.csv").digest
    assert any("line 4" in note and reason in note for note in dataset.notes)


def test_conflicting_rows_are_both_left_out():
    rows = create_rows()
    dataset = read_table(write_csv([HEADER, *rows, (rows[0][0], "sad")]))
    assert list_pairs(dataset) == rows[1:]
    assert "line 2: " in join_notes(dataset) and "line 22: " in join_notes(dataset)


def test_row_whose_label_columns_disagree_is_left_out():
    rows = create_rows()
    cells = [(path, label, label[0]) for path, label in rows]
    cells[0] = (*rows[0], "s")
    assert list_pairs(read_table(write_csv([(*HEADER, "class"), *cells]))) == rows[1:]


@pytest.mark.parametrize(
    ("column", "values", "message"),
    [
        ("box", ["1 1 300 150"] * 9 + ["1 1"] * 11, "11 of the 20 rows.*not four numbers"),
        ("split", ["train"] * 15 + ["public"] * 5, "In 5 rows.*the split is 'public'"),
    ],
)
def test_systematic_error_is_refused(column, values, message):
    cells = [(*row, value) for row, value in zip(create_rows(), values, strict=True)]
    with pytest.raises(UserError, match=message):
        read_table(write_csv([(*HEADER, column), *cells]))


def test_mistyped_label_is_kept_by_rename():
    rows = create_rows(40)
    rows[:3] = [(path, "hapy") for path, _ in rows[:3]]
    dataset = TableReader(write_csv([HEADER, *rows])).read(None)
    assert "'hapy' (t.csv, lines 2, 3, 4)" in join_notes(ClassSelection()(dataset))
    renamed = ClassSelection(rename={"hapy": "happy"})(dataset)
    assert (len(renamed.samples), renamed.classes, renamed.notes) == (40, ("happy", "sad"), ())


@pytest.mark.parametrize(
    ("common", "rare", "count"),
    [("happy", "unhappy", 3), ("sad", "mad", 3), ("level_a", "level_b", 3), ("1", "7", 1),
     ("pain1", "pain2", 3), ("happy", "fear", 1), ("smile", "no_smile", 1), ("1", "-1", 3),
     ("pain+", "pain", 3), ("typeA", "typeB", 3), ("typical", "atypical", 3)],
)  # fmt: skip
def test_rare_class_is_not_a_typo(common, rare, count):
    assert find_stray_labels(Counter({common: 100, rare: count})) == {}


@pytest.mark.parametrize(
    "cells",
    [
        ("10.5", "1,100", "1,200.25"),
        ("10,5", "1.100", "1.200,25"),
        ("10,5", "1\xa0100", "1 200,25"),
    ],
)
def test_thousands_separator_follows_from_the_decimal_mark(cells):
    create_images("a.png")
    rows = [(*HEADER, "x1", "y1", "x2", "y2"), ("a.png", "sad", cells[0], *cells)]
    assert read_table(write_csv(rows)).samples[0].box == (10.5, 10.5, 1100, 1200.25)


@pytest.mark.parametrize(
    ("directories", "header", "cells"),
    [
        (("train", "test"), (*HEADER, "split"), ("happy", "train")),
        (("set/happy", "set/sad"), HEADER, ("happy",)),
    ],
)
def test_same_name_in_another_split_or_class_is_not_the_missing_image(directories, header, cells):
    create_images(*(f"{directory}/{index}.png" for directory in directories for index in range(4)))
    Path(directories[0], "0.png").unlink()
    dataset = read_table(write_csv([header, *((index, *cells) for index in range(4))]))
    assert list_pairs(dataset) == [(f"{directories[0]}/{i}.png", "happy") for i in (1, 2, 3)]
    assert f"line 2, 0: its image is missing; {directories[1]}/0.png" in join_notes(dataset)


def test_unique_name_is_found_despite_a_corrected_label_or_split():
    create_images("train/happy/a.png", "train/sad/b.png")
    rows = [(*HEADER, "split"), ("a.png", "sad", "test"), ("b.png", "sad", "train")]
    expected = [("train/happy/a.png", "sad"), ("train/sad/b.png", "sad")]
    assert list_pairs(read_table(write_csv(rows))) == expected


def test_validation_rows_come_from_the_training_directory():
    create_images("train/1.png", "test/1.png")
    dataset = read_table(write_csv([(*HEADER, "split"), ("1", "sad", "val")]))
    assert list_pairs(dataset) == [("train/1.png", "sad")]


def test_test_table_with_empty_labels_is_left_out():
    rows = create_rows(4)
    write_csv([HEADER, *rows[:2]], "train.csv")
    write_csv([HEADER, *((path, "") for path, _ in rows[2:])], "test.csv")
    dataset = read_table(".")
    assert list_pairs(dataset) == rows[:2]
    assert "test.csv has no labels" in join_notes(dataset)


def test_roboflow_class_may_be_named_like_a_label_column():
    create_images("a.png", "b.png")
    Path("_classes.csv").write_text("filename, emotion, sad\na.png, 1, 0\nb.png, 0, 1\n")
    assert list_pairs(read_table(".")) == [("a.png", "emotion"), ("b.png", "sad")]


def test_binary_attributes_are_not_classes():
    rows = create_rows(9, ("happy", "sad"))
    cells = [(path, label == "happy", label == "sad", False, True) for path, label in rows[:8]]
    cells.append((rows[8][0], False, False, True, False))
    dataset = read_table(write_csv([("file", "happy", "sad", "playful", "outdoor"), *cells]))
    assert list_pairs(dataset) == [*rows[:8], (rows[8][0], "playful")]
    assert "read as classes: 3 (happy, sad, playful)" in join_notes(dataset)
    cells = [(*row, index < 4, index >= 4) for index, row in enumerate(rows)]
    with pytest.raises(DataError, match=r"data\.columns=\{label"):
        read_table(write_csv([("file", "mood", "male", "female"), *cells]))


def test_named_box_column_replaces_four_columns():
    [row] = create_rows(1)
    rows = [(*HEADER, "x", "y", "w", "h", "face"), (*row, 0, 0, 400, 200, "10 20 150 160")]
    [sample] = read_table(write_csv(rows), columns={"box": "face"}).samples
    assert sample.box == (10, 20, 150, 160)


def test_header_cell_may_have_a_line_break():
    rows = [(path, index // 2, label) for index, (path, label) in enumerate(create_rows(4))]
    table = [("path", "Age\n(years)", "label"), *rows]
    for path in (write_csv(table), write_workbook(Data=table)):
        dataset = read_table(path)
        assert [sample.attributes["age (years)"] for sample in dataset.samples] == list("0011")
        assert dataset.notes == ()


def test_unclosed_quote_in_header_consumes_no_row():
    rows = create_rows(4)
    Path("t.csv").write_text('path,label,"note\n' + "".join(f"{a},{b},\n" for a, b in rows))
    assert list_pairs(read_table("t.csv")) == rows


@pytest.mark.parametrize("note", ["© Anna", "640\xd7480", "±2 µm"])
def test_symbols_are_western_text(note):
    rows = create_rows(2, ("müde", "wach"))
    path = write_csv([(*HEADER, "note"), *((*row, note) for row in rows)], encoding="cp1252")
    assert list_pairs(read_table(path)) == rows


def test_label_studio_annotations_are_not_overridden_by_imported_labels():
    rows = create_rows(4)
    header = ("image", "choice", "label", "annotator", "lead_time")
    path = write_csv([header, *((*row, "happy", 1, 2.5) for row in rows)])
    with pytest.raises(ConfigError, match=r"data\.label_column=choice"):
        read_table(path)
    assert list_pairs(read_table(path, label_column="choice")) == rows
