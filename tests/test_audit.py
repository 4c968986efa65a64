"""`fer_lab.audit`, and the checks of it that every run repeats."""

import json
import shutil
from collections import defaultdict
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from helpers import TOY, compose_config, draw_scene, run_command, run_inline
from PIL import ExifTags, Image, ImageOps

import fer_lab
from fer_lab.cli.config import read_dataset
from fer_lab.data.dataset_index import index_dataset
from fer_lab.data.images import read_image
from fer_lab.data.readers.directory import DirectoryReader
from fer_lab.data.readers.fer2013 import Fer2013
from fer_lab.data.readers.lab_sets import CmuFaces
from fer_lab.data.readers.table import TableReader
from fer_lab.data.samples import Dataset, Sample, Store
from fer_lab.evaluation.audit import Audit
from fer_lab.evaluation.shortcuts import probe_shortcuts
from fer_lab.execution import LocalWorkers
from fer_lab.faces.boxes import InputSpec
from fer_lab.faces.framing import crop_face
from fer_lab.faces.viola_jones import ViolaJones
from fer_lab.io.tables import read_table, write_table
from fer_lab.pipeline.audit import run_audit
from fer_lab.progress import Progress

SMALL_SIZE = (48, 48)


def save_image(path, image, capture_time=None, camera="Phone"):
    path.parent.mkdir(parents=True, exist_ok=True)
    exif = Image.Exif()
    if capture_time:
        exif[ExifTags.Base.Model] = camera
        exif_ifd = exif.get_ifd(ExifTags.IFD.Exif)
        exif_ifd[ExifTags.Base.DateTimeOriginal] = f"2024:05:01 {capture_time}"
    Image.fromarray(np.asarray(image)).save(path, exif=exif)


def create_audit(dataset, cache):
    """Return the audit of `dataset`, as if a face were found in every image."""
    has_face = np.ones(len(dataset.samples), bool)
    return Audit(dataset, index_dataset(dataset, cache), "none", has_face)


def create_audit_in_parallel(dataset, cache):
    with closing(LocalWorkers(2)) as workers:
        return create_audit(dataset, replace(cache, workers=workers))


def write_defective_dataset(root):
    """Write 48 files with one defect of each kind. The class names need escaping in HTML or CSV."""
    class_names = ("<b>", "=x")
    for index in range(40):
        split_name = "train" if index < 32 else "test"
        path = root / split_name / class_names[index % 2] / f"{index:02}.png"
        save_image(path, draw_scene(index))
    shutil.copy(root / "train/<b>/00.png", root / "test/<b>/duplicate.png")
    save_image(root / "train/=x/flip.jpg", ImageOps.mirror(Image.fromarray(draw_scene(2))))
    save_image(root / "train/=x/blank.png", np.full((240, 320), 7, np.uint8))
    save_image(root / "train/=x/burst_1.jpg", draw_scene(50), "10:00:58")
    save_image(root / "train/=x/burst_2.jpg", draw_scene(51), "10:01:02")
    save_image(root / "train/=x/later.jpg", draw_scene(52), "10:01:20")
    save_image(root / "train/=x/other_camera.jpg", draw_scene(53), "10:01:01", camera="Reflex")
    (root / "train/=x/broken.jpg").write_text("no")


def test_audit_finds_defects_and_run_trains_from_edited_table(tmp_path, no_report):
    root = tmp_path / "my dataset"
    write_defective_dataset(root)
    overrides = ["data=folder", f"data.root={root}", "crop=none", "out=audit"]
    output = run_command(*overrides, module="audit", plug_ins=None)
    assert "experiment=best data=table data.root=audit/groups.csv crop=none" in output

    record = json.loads((tmp_path / "audit/audit.json").read_text())
    assert record["exact_copies"] == [["test/<b>/duplicate.png", "train/<b>/00.png"]]
    assert record["conflicting_labels"] == [["train/<b>/02.png", "train/=x/flip.jpg"]]
    assert record["bursts"] == [["train/=x/burst_1.jpg", "train/=x/burst_2.jpg"]]
    assert record["blank"] == ["train/=x/blank.png"]
    assert list(record["unreadable"]) == ["train/=x/broken.jpg"]
    assert record["held_out_in_training"]["exact"] == {"validation": 0, "test": 1}
    assert not any(probe["found"] for probe in record["shortcuts"])
    page = (tmp_path / "audit/report.html").read_text()
    assert "<b>" not in page
    assert "&lt;b&gt;" in page

    # Edit the table: give three images one group, and delete the blank image.
    table_path = tmp_path / "audit/groups.csv"
    grouped_paths = {"train/<b>/04.png", "train/<b>/06.png", "train/<b>/08.png"}
    rows = [row for row in read_table(table_path) if "blank" not in row["note"]]
    for row in rows:
        if row["path"] in grouped_paths:
            row["group"] = "rex"
    write_table(table_path, rows)
    edited_content = table_path.read_bytes()

    directory = run_inline(*TOY, "data=table", f"data.root={table_path}", "crop=none")
    split_rows = read_table(directory.split)
    assert len(split_rows) == 47
    grouped_rows = [row for row in split_rows if row["path"] in grouped_paths]
    assert len({(row["group"], row["part"]) for row in grouped_rows}) == 1

    assert "groups-2.csv" in run_command(*overrides, module="audit", plug_ins=None)
    assert table_path.read_bytes() == edited_content


@pytest.mark.parametrize("crop", ["auto", "dog"])
def test_audit_suggests_setting_that_works_for_cropped_people(real, weights_directory, crop):
    for index, path in enumerate(sorted(real("london").glob("neutral/*"))[:6]):
        image = read_image(path)
        face = crop_face(image, ViolaJones()(image)[0], InputSpec(160, colour=True))
        save_image(Path("faces", "ab"[index % 2], f"{index}.png"), face)
    config = compose_config("data.root=faces", f"crop={crop}", "workers=1", name="audit")
    output = run_audit(config, partial(read_dataset, config["data"]), Progress())
    assert output.crop_overrides == ["data.cropped=true"]


def test_audit_of_zipped_table_lists_missing_image(tmp_path):
    rows = [{"path": f"{index}.png", "label": "ab"[index % 2]} for index in range(8)]
    for index in range(7):
        save_image(tmp_path / f"set/{index}.png", draw_scene(index, SMALL_SIZE))
    write_table(tmp_path / "set/labels.csv", rows)
    shutil.make_archive("set", "zip", "set")
    overrides = {"data": "table", "data.root": "set.zip", "crop": "none", "workers": 1}
    result = fer_lab.audit_dataset(overrides, verbose=False)
    assert list(result.summary["unreadable"]) == ["7.png"]


def test_audit_rejects_output_directory_with_other_files(dogs):
    output = run_command(
        f"data.root={dogs}", f"out={dogs}", module="audit", status=1, plug_ins=None
    )
    assert "holds other files" in output


@pytest.mark.parametrize(
    ("transform", "expected_cues"),
    [
        pytest.param(lambda image: image, set(), id="unchanged"),
        pytest.param(lambda image: image.resize((60, 60)), {"size"}, id="resized"),
        pytest.param(lambda image: image.rotate(20), {"black_corners", "borders"}, id="rotated"),
    ],
)
def test_probes_find_only_cues_that_distinguish_a_class(cache, transform, expected_cues):
    samples = []
    for index in range(120):
        label = "ab"[index % 2]
        image = Image.fromarray(draw_scene(index, SMALL_SIZE))
        if label == "b":
            image = transform(image)
        samples.append(Sample(str(index), label, np.array(image)))
    dataset_index = index_dataset(Dataset(tuple(samples)), cache)
    probes = probe_shortcuts(dataset_index, np.arange(len(samples)))
    assert {probe.cue for probe in probes if probe.found} == expected_cues


def test_run_reports_shortcut_and_scores_images_with_and_without_it(tmp_path, no_report):
    for index in range(150):
        label = "ab"[index % 2]
        is_rotated = label == "b" and index % 10 != 1  # four in five images of class b
        image = Image.fromarray(draw_scene(index, SMALL_SIZE)).rotate(20 if is_rotated else 0)
        save_image(tmp_path / "dataset" / label / f"{index}.png", image)
    directory = run_inline(*TOY, "data=folder", "data.root=dataset", "crop=none", "optimizer=none")
    metrics = directory.read_metrics()
    assert any("black corners alone predicts" in note for note in metrics["data"]["notes"])
    assert metrics["test"]["by_attribute"]["black_corners"].keys() == {"yes", "no"}


def test_audit_names_subjects_across_given_split(cache):
    samples = (
        Sample("0", "a", draw_scene(0, SMALL_SIZE), "rex", "train"),
        Sample("1", "b", draw_scene(1, SMALL_SIZE), "rex", "test"),
        Sample("2", "a", draw_scene(2, SMALL_SIZE), "bo", "train"),
    )
    assert create_audit(Dataset(samples), cache).subjects_across_splits == ["rex"]


def test_expressions_posed_for_a_fixed_camera_are_grouped_but_not_copies(cache, tmp_path):
    scene = draw_scene(0)
    posed = scene.copy()
    posed[130:150, 150:175] = scene[135:155, 150:175] // 2
    save_image(tmp_path / "set/neutral/posed.png", scene)
    save_image(tmp_path / "set/happy/posed.png", posed)
    original = Image.fromarray(draw_scene(1))
    save_image(tmp_path / "set/neutral/copy.png", original)
    save_image(tmp_path / "set/happy/copy.jpg", original)
    audit = create_audit(DirectoryReader(tmp_path / "set").read(None), cache)
    record = audit.to_json()
    assert record["conflicting_labels"] == [["happy/copy.jpg", "neutral/copy.png"]]
    assert record["alike"] == [["happy/posed.png", "neutral/posed.png"]]
    assert record["groups"] == 2


def test_cmu_faces_has_no_conflicting_labels(real, cache):
    audit = create_audit(CmuFaces(real("cmu_faces") / "ch4f").read(Store.from_environment()), cache)
    assert audit.warnings == {}
    assert audit.similar_images


def test_london_audit_has_no_warning_and_no_group_of_two_subjects(real, cache):
    audit = create_audit_in_parallel(DirectoryReader(real("london")).read(None), cache)
    subjects = [sample.source.name[:3] for sample in audit.dataset.samples]
    groups = audit.index.groups
    assert audit.warnings == {}
    assert len(set(zip(groups, subjects, strict=True))) == len(set(groups))


@pytest.mark.slow
def test_dog_emotion_audit_finds_copies_and_black_corners(real, cache):
    audit = create_audit_in_parallel(DirectoryReader(real("dog_emotion")).read(None), cache)
    paths = [sample.path for sample in audit.dataset.samples]
    groups_by_path = dict(zip(paths, audit.index.groups, strict=True))
    groups_by_reference_group = defaultdict(list)
    for row in read_table(real("dog_emotion_copies.csv")):
        groups_by_reference_group[row["group"]].append(groups_by_path[row["path"]])
    is_recovered = [
        len(set(groups)) == 1 for groups in groups_by_reference_group.values() if len(groups) > 1
    ]
    assert np.mean(is_recovered) >= 0.9
    assert np.bincount(audit.index.groups).max() < 15
    assert "shortcut_black_corners" in audit.warnings


@pytest.mark.slow
def test_fer2013_audit_finds_known_defects(real, cache):
    dataset = Fer2013(real("fer2013")).read(Store.from_environment())
    record = create_audit_in_parallel(dataset, cache).to_json()
    assert record["held_out_in_training"]["exact"] == {"validation": 280, "test": 288}
    assert sum(len(cluster) - 1 for cluster in record["exact_copies"]) == 1853
    assert len(record["blank"]) == 12


def test_group_table_keeps_labels_of_equal_in_memory_images():
    images = [draw_scene(seed, SMALL_SIZE) for seed in (0, 0, 1, 2)]
    labels = ["sad", "happy", "sad", "happy"]
    overrides = {"data.cropped": True, "workers": 1}
    table_path = fer_lab.audit_dataset(overrides, images=images, labels=labels).groups_table
    dataset = TableReader(table_path).read(Store.from_environment())
    assert sorted(sample.label for sample in dataset.samples) == sorted(labels)
