"""Tests of the table reader. test_grouping.py covers the inference of column roles."""

import numpy as np
import pytest
from helpers import TOY, draw_scene, run_inline
from PIL import Image

from fer_lab.data.detections import detect_faces
from fer_lab.data.readers.table import TableReader
from fer_lab.errors import UserError
from fer_lab.faces.boxes import InputSpec
from fer_lab.faces.crop import WholeFrame
from fer_lab.io.tables import read_table


def format_table(dogs):
    """Return CSV text for the `dogs` fixture. Dogs 0 to 9 are of breed A, and the others of B."""
    lines = ["path,label,subject,Breed"]
    for file in sorted(dogs.glob("*/*.png")):
        label = file.parent.name
        dog_number = file.stem[-2:]
        breed = "A" if int(dog_number) < 10 else "B"
        lines.append(f"dogs/{label}/{file.name},{label},dog{dog_number},{breed}")
    return "\n".join(lines) + "\n"


def read_csv_text(directory, text, **options):
    (directory / "t.csv").write_bytes(text.encode())
    return TableReader(directory / "t.csv", **options).read(None)


def add_title_and_blank_rows(text):
    return "\ufeffMy dogs;;;\r\n" + text.replace(",", ";").replace("\n", "\r\n;;;\r\n")


def use_aliases_and_backslashes(text):
    return text.replace("path,label", "Filename,CLASS").replace("/", "\\")


def use_padding_and_carriage_returns(text):
    return text.replace(",", ", ").replace("\n", "\r")


def use_tabs_and_mixed_case(text):
    text = text.replace(",", "\t").replace("0.png\thappy", "0.png\t Happy ")
    return text.replace("Happy", "happy", 1)  # the first occurrence names the class


def reverse_and_repeat_rows(text):
    header, *rows = text.splitlines()
    return "\n".join([header, *reversed(rows), rows[0]])


@pytest.mark.parametrize(
    "transform",
    [
        add_title_and_blank_rows,
        use_aliases_and_backslashes,
        use_padding_and_carriage_returns,
        use_tabs_and_mixed_case,
        reverse_and_repeat_rows,
    ],
)
def test_spreadsheet_formatting_does_not_change_digest(dogs, tmp_path, transform):
    text = format_table(dogs)
    assert read_csv_text(tmp_path, transform(text)).digest == read_csv_text(tmp_path, text).digest


def test_annotation_tool_columns_are_recognized(dogs, tmp_path):
    header = "filename,width,height,class,xmin,ymin,xmax,ymax,Subject ID,set"
    row = "dogs/sad/synthetic_dog_00000.png,96,96,a,1,2,50,60,rex,Test"
    dataset = read_csv_text(tmp_path, f"{header}\n{row}")
    [sample] = dataset.samples
    assert (sample.box, sample.subject, sample.part) == ((1, 2, 50, 60), "rex", "test")
    assert dataset.notes == ("These columns of t.csv were ignored: width, height.",)


def test_file_name_without_directory_is_found_in_class_directory(dogs):
    files = sorted(dogs.glob("*/*.png"))
    rows = [f"{index},{file.name},{file.parent.name}" for index, file in enumerate(files)]
    (dogs / "labels.csv").write_text("\n".join([",filename,label", *rows]))
    samples = TableReader(dogs).read(None).samples
    assert len({sample.path for sample in samples}) == 100
    assert all(sample.source.parent.name == sample.label for sample in samples)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,mood\na.png,x", r"column\(s\) label\. Its header has path, mood"),
        ("path,label,Label\na.png,x,y", "two columns named label"),
        ("path,label\na.png,x\nb,c.png,y", "line 3: it has more cells"),
        ('path,label\n"a.png,x\nb.png,y', "line 2: unexpected end"),
        ("path,label,split\na.png,x,spare", "a.png: the split is 'spare'"),
        ("path,label,box\na.png,x,0.1 0.1 0.8 0.8", "data.box_units=fraction"),
        ("path,label,box\na.png,x,50 50 20 20", "is empty when read as left, top"),
        ("path,label\na.png,x\na.png,y", "lists a.png twice"),
        ("path,label\na.png,x\nb.png,y", "2 of the 2 images .* are missing"),
        ("path,label\na.png,", "no row with both"),
    ],
)
def test_invalid_table_error_names_the_cause(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        read_csv_text(tmp_path, text)


def test_box_is_in_full_resolution_pixels_despite_downscaled_decoding(tmp_path, cache):
    image = np.asarray(Image.fromarray(draw_scene(0)).resize((3200, 2400)))
    Image.fromarray(image).save(tmp_path / "a.jpg", quality=95)
    text = "path;label;x;y;w;h\na.jpg;one;400;800;960,0;960\na.jpg;two;4000;0;90;90"
    detections = detect_faces(read_csv_text(tmp_path, text), WholeFrame(), cache)
    crops, unreadable = detections.crop_images(np.arange(2), InputSpec(48, colour=True))
    expected = image[800:1760, 400:1360].reshape(48, 20, 48, 20, 3).mean(axis=(1, 3))
    assert np.abs(crops[0] - expected).mean() < 2
    assert unreadable == {1: "unreadable: its box lies outside the image"}


def test_report_gives_accuracy_per_attribute_value(dogs, tmp_path):
    (tmp_path / "t.csv").write_text(format_table(dogs))
    run_directory = run_inline(
        *TOY, "data=table", "data.root=t.csv", "crop=none", "optimizer=none", "seed=1"
    )
    scores_by_breed = run_directory.read_metrics()["test"]["by_attribute"]["breed"]
    assert scores_by_breed.keys() == {"A", "B"}
    predictions = read_table(run_directory.predictions)
    for breed, tens_digit in (("A", "0"), ("B", "1")):
        rows = [row for row in predictions if row["path"].removesuffix(".png")[-2] == tens_digit]
        expected_accuracy = np.mean([row["label"] == row["predicted"] for row in rows])
        assert scores_by_breed[breed]["accuracy"] == expected_accuracy
    assert "<td>breed</td><td>B</td>" in run_directory.report.read_text()
