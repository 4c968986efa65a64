"""Runs and models that earlier releases stored open unchanged."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from helpers import ROOT, plan_run, run_command
from omegaconf import OmegaConf

import fer_lab
from fer_lab import registry
from fer_lab.cli.config import resolve_config
from fer_lab.components import INTERFACES, build_component
from fer_lab.data.images import read_image
from fer_lab.data.readers.synthetic.drawn_faces import DrawnFaces
from fer_lab.errors import DamagedFileError
from fer_lab.faces.dog import DOG_WEIGHTS, DogCrop
from fer_lab.faces.mmod import MmodDetector
from fer_lab.faces.mmod_file import parse_mmod_weights
from fer_lab.io.files import hash_file
from fer_lab.io.tables import read_table
from fer_lab.runs import migrations
from fer_lab.runs.directory import RunDirectory

SAVED_RUNS = ROOT / "tests/saved_runs"
SAVED_JOB = "experiment=iwoa_cnn_dogs scale=smoke data.dogs=10 model.width=0.0625 search.budget=4"
NETWORKS = ["bilstm", "ferc", "improved_vgg16", "lenet5"]


@pytest.mark.parametrize("number", range(1, migrations.FORMAT + 1))
def test_records_of_every_format_have_current_schema(number):
    directory = RunDirectory(SAVED_RUNS / f"format_{number}")
    metrics = directory.read_metrics()
    assert metrics["format"] == number
    assert (metrics["test"]["assigned_images"], metrics["search"]["lost"]) == (10, 0)
    assert directory.read_manifest()["model"]["_target_"] == "slim_vgg"
    assert directory.read_config()["data"]["_target_"] == "drawn_dogs"
    settings = directory.read_identity().settings
    assert (settings["model.class"], settings["optimizer.class"]) == ("slim_vgg", "iwoa")


@pytest.mark.parametrize("number", [3, 4, 6])
def test_same_settings_have_stored_identity(number):
    stored = RunDirectory(SAVED_RUNS / f"format_{number}").read_identity()
    actual = plan_run(*SAVED_JOB.split()).identity
    assert (actual.digest, actual.settings) == (stored.digest, stored.settings)


def test_config_with_import_paths_repeats_its_run():
    run = shutil.copytree(SAVED_RUNS / "format_3", Path("run").absolute())
    assert "already finished" in run_command("--config-path", run, "out=run", "figures=false")


@pytest.mark.parametrize("name", ["dog", "auto"])
def test_format_5_config_keeps_its_crop(name):
    config = yaml.safe_load((SAVED_RUNS / "format_5/config.yaml").read_text())
    config["crop"]["_target_"] = name
    crop = build_component(
        resolve_config(OmegaConf.create(config | {"crop": config["crop"] | {"sides": [320]}}))[
            "crop"
        ],
        "crop",
    )
    dog_crop = crop.build_crop("dog") if name == "auto" else crop
    assert dog_crop == DogCrop(retry=False, align=False)


@pytest.mark.parametrize("has_own_file", [True, False])
def test_stored_dog_model_keeps_detector_box(real, weights_directory, has_own_file):
    """Format 1 stored no detector file, so the same network is taken from dlib's file."""
    old_file = real("weights/dogHeadDetector.dat")
    if has_own_file:
        shutil.copy(old_file, weights_directory)
        (weights_directory / DOG_WEIGHTS.name).unlink()
    path = shutil.copytree(SAVED_RUNS / "format_1/model", Path("model")) / "manifest.json"
    crop = {"detector": "dog", "weights": hash_file(old_file), "landmarks": None, "sides": [320]}
    path.write_text(json.dumps(json.loads(path.read_text()) | {"crop": crop | {"on_miss": "skip"}}))
    image_paths = sorted(real("dog_emotion").glob("happy/*"))[:4]
    predictions = fer_lab.load("model").predict(image_paths)
    detector = MmodDetector(parse_mmod_weights(old_file.read_bytes()))
    assert any(prediction.box for prediction in predictions)
    for image_path, prediction in zip(image_paths, predictions, strict=True):
        boxes = [detection.box for detection in detector(read_image(image_path))]
        assert prediction.box == max(boxes, key=lambda box: box.area, default=None)


def test_every_migrated_name_is_registered():
    groups = [*INTERFACES, "settings"]
    registered = {name for group in groups for name in registry.list_registered_names(group)}
    assert migrations.FORMAT_3_CLASS_NAMES.keys() <= registered


def test_plug_in_with_class_name_of_built_in_keeps_it():
    settings = {"optimizer.class": "Woa", "optimizer.source.mine": "0", "model.class": "HogSvm"}
    migrated = migrations.migrate_identity({"format": 3, "settings": settings})["settings"]
    assert (migrated["optimizer.class"], migrated["model.class"]) == ("Woa", "hog_svm")


def test_unknown_manifest_field_is_refused():
    path = shutil.copytree(SAVED_RUNS / "format_2/model", Path("model")) / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"temperature": 2}))
    with pytest.raises(DamagedFileError, match="temperature"):
        fer_lab.load("model")


@pytest.fixture(scope="module")
def drawn_faces(tmp_path_factory):
    directory = tmp_path_factory.mktemp("faces")
    DrawnFaces(people=15).write(directory)
    return directory


@pytest.mark.parametrize(
    "name", ["ebagging", "hog_svm", *(pytest.param(n, marks=pytest.mark.slow) for n in NETWORKS)]
)
def test_format_2_model_predicts_stored_probabilities(name, drawn_faces):
    directory = SAVED_RUNS / "format_2_models" / name
    rows = read_table(directory / "predictions.csv")
    model = fer_lab.load(directory)
    predictions = model.predict([drawn_faces / row["path"] for row in rows])
    expected = [[float(row[f"p_{label}"]) for label in model.classes] for row in rows]
    actual = [list(prediction.probabilities.values()) for prediction in predictions]
    np.testing.assert_allclose(actual, expected, atol=1e-4)
