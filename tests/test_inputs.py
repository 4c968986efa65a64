"""`crop=auto`, equal results for each form of an image, and a dataset's overlap with training."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from helpers import PLUG_INS, ROOT, TOY, compose_config, draw_scene, plan_run, run_inline
from PIL import Image, ImageOps

import fer_lab
from fer_lab.components import build_component
from fer_lab.data.crop_selection import select_crop
from fer_lab.data.images import read_image
from fer_lab.data.readers.synthetic.drawn_dogs import DrawnDogs
from fer_lab.data.samples import Dataset, Sample, Store
from fer_lab.errors import DataError, MissingWeightsError, UserError
from fer_lab.faces.boxes import InputSpec, crop_box
from fer_lab.faces.detectors import UNALIGNED_CROPS
from fer_lab.faces.viola_jones import ViolaJones
from fer_lab.faces.yunet import YUNET_WEIGHTS
from fer_lab.inference.training_data import find_training_images
from fer_lab.io.tables import read_table
from fer_lab.reporting.summary import format_headline

DIRECTORY_RUN = [*TOY, "optimizer=none", "figures=false", "data=folder", "data.root=images"]


def save_images(images, root="images"):
    """Save them under `root`, alternating between the classes `a` and `b`."""
    for index, image in enumerate(images):
        class_directory = Path(root, "ab"[index % 2])
        class_directory.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.asarray(image)).save(class_directory / f"{index}.png")


@pytest.fixture
def read_real_images(real, weights_directory):
    """A function that reads the first images of a real dataset. Also installs the detectors."""

    def read_images(name, count):
        return [read_image(path) for path in sorted(real(name).iterdir())[:count]]

    return read_images


@pytest.fixture
def scene_run():
    save_images(draw_scene(seed) for seed in range(20))
    return run_inline(*DIRECTORY_RUN, "crop=none")


@pytest.mark.parametrize(
    ("dataset_name", "detector_name", "species"),
    [("genki/smile", "yunet", "human"), ("dog_emotion/happy", "dog", "dog")],
)
def test_auto_crop_identifies_species_and_cropped_faces(
    read_real_images, dataset_name, detector_name, species
):
    images = read_real_images(dataset_name, 12)
    save_images(images)
    inputs = plan_run(*DIRECTORY_RUN).inputs
    assert inputs.detector.signature["detector"] == detector_name
    assert f"chose crop={detector_name}" in inputs.crop.describe()

    detector = UNALIGNED_CROPS[species].create_detector(Store.from_environment().weights)
    crops = []
    for image in images:
        if faces := detector(image):
            crops.append(crop_box(image, faces[0].box, InputSpec(160, colour=True)))
    save_images(crops, "crops")
    selection = plan_run(*DIRECTORY_RUN, "data.root=crops").inputs.crop
    assert (selection.setting, selection.cropped, selection.species) == ("crop=none", True, species)


def test_auto_crop_falls_back_to_viola_jones_and_says_so(read_real_images, weights_directory):
    save_images(read_real_images("genki/smile", 12))
    (weights_directory / YUNET_WEIGHTS.name).unlink()
    description = plan_run(*DIRECTORY_RUN).inputs.crop.describe()
    assert "chose crop=viola_jones" in description
    assert str(weights_directory / YUNET_WEIGHTS.name) in description
    with pytest.raises(MissingWeightsError, match="yunet"):
        plan_run(*DIRECTORY_RUN, "crop=yunet")


@pytest.mark.parametrize(
    "experiment",
    sorted(
        path.stem
        for path in ROOT.glob("configs/experiment/*.yaml")
        if "tuning: published" in path.read_text()
    ),
)
def test_paper_experiment_keeps_viola_jones(experiment):
    config = compose_config(f"experiment={experiment}", "data=folder", "data.root=images")
    crop = build_component(config["crop"], "crop")
    dataset = Dataset((Sample("a", "happy", draw_scene(0)),), species="human")
    selection = select_crop(dataset, crop, Store.from_environment())
    assert (selection.crop, selection.reason) == (ViolaJones(), None)


def test_auto_crop_treats_small_images_as_cropped_without_weights(dogs, monkeypatch):
    monkeypatch.setenv("FER_LAB_DATA", "empty")
    assert plan_run(*DIRECTORY_RUN, "data.root=dogs").inputs.crop.cropped


def test_detector_that_misses_most_faces_stops_run(read_real_images):
    save_images(read_real_images("genki/smile", 12))
    with pytest.raises(UserError, match=r"only \d of 12 images\. Use crop=yunet"):
        run_inline(*DIRECTORY_RUN, "crop=dog", "out=run")
    assert not Path("run/trials.jsonl").exists()
    assert run_inline(*DIRECTORY_RUN, "crop=dog", "crop.on_miss=whole").is_finished


def test_headline_gives_fraction_of_test_images(read_real_images):
    images_without_face = [draw_scene(seed, (120, 120)) for seed in range(20)]
    save_images([*read_real_images("london/smiling", 30), *images_without_face])
    run = run_inline(*DIRECTORY_RUN, "crop=viola_jones")
    rows = [row for row in read_table(run.split) if row["assigned"] == "test"]
    scored_count = sum(row["part"] == "test" for row in rows)
    assert scored_count < len(rows)
    expected = f"on {scored_count} of {len(rows)} test images ({scored_count / len(rows):.1%})"
    assert format_headline(run.read_metrics()).endswith(expected)


def test_large_jpeg_gives_equal_predictions_as_path_pil_image_and_array(scene_run):
    predictor = fer_lab.load(scene_run.path, plug_ins=PLUG_INS)
    Image.fromarray(draw_scene(99)).resize((2800, 2600)).save("large.jpg")
    [expected] = predictor.predict("large.jpg")
    for image in (Image.open("large.jpg"), np.asarray(Image.open("large.jpg"))):
        [actual] = predictor.predict(image)
        assert actual.probabilities == expected.probabilities
        assert actual.box == expected.box

    channels_first = draw_scene(0).transpose(2, 0, 1)
    with pytest.raises(DataError, match=r"shape \(3, 240, 320\)"):
        predictor.predict(channels_first)
    assert len(predictor.predict(list(channels_first))) == 3


@pytest.mark.parametrize(
    ("dtype", "full_scale"),
    [("float32", 1), ("float32", 255), ("int32", 255), ("uint16", 4095), ("uint16", 65535)],
)
def test_high_bit_depth_tiff_equals_its_8_bit_form(dtype, full_scale):
    grey = draw_scene(0)[..., 0]
    values = grey * (full_scale / 255)
    if dtype != "float32":
        values = np.rint(values)
    Image.fromarray(values.astype(dtype)).save("a.tif")
    assert (read_image(Path("a.tif"))[..., 0] == grey).all()


def test_second_dataset_excludes_near_duplicates_of_training_images(scene_run, cache):
    paths = [row["path"] for row in read_table(scene_run.split) if row["part"] == "train"]
    originals = [Image.open(f"images/{path}") for path in paths[:3]]
    duplicates = [
        originals[0].resize((200, 150)),
        ImageOps.mirror(originals[1]),
        originals[2].crop((40, 20, 300, 220)),
    ]
    unrelated_images = [draw_scene(seed) for seed in range(50, 55)]
    save_images([*duplicates, *unrelated_images], "second")
    dataset = plan_run(*DIRECTORY_RUN, "data.root=second", "crop=none").dataset

    def find_overlap(root=None):
        """Return the file numbers of the excluded images, and the missing training images."""
        store = Store.from_environment()
        overlap = find_training_images(scene_run.get_model_path(), dataset, cache, store, root)
        excluded = [dataset.samples[index] for index in np.flatnonzero(overlap.mask)]
        return sorted(int(Path(sample.path).stem) for sample in excluded), overlap.missing_count

    assert find_overlap() == ([0, 1, 2], 0)
    moved_root = Path("images").rename("moved")
    assert find_overlap(moved_root) == ([0, 1, 2], 0)
    assert find_overlap() == ([0, 1], 16)  # by the stored hashes alone


def find_overlap_with_other_dogs(run, cache, root=None):
    """Search a dataset that shares no image with the runs in `saved_runs`."""
    store = Store.from_environment()
    dataset = DrawnDogs(dogs=3, seed=7).read(store)
    return find_training_images(run / "model", dataset, cache, store, root)


@pytest.mark.parametrize(
    "run_name", ["format_1", "format_2", "format_3", "format_4", "format_5", "format_6"]
)
def test_training_images_of_earlier_format_are_found(run_name, cache):
    overlap = find_overlap_with_other_dogs(ROOT / "tests/saved_runs" / run_name, cache)
    assert overlap.missing_count == 0
    assert not overlap.mask.any()


@pytest.mark.parametrize("target", ["arrays", "my_plug_in.Reader"])
def test_training_images_of_in_memory_or_plug_in_reader_are_missing(target, cache):
    run = shutil.copytree(ROOT / "tests/saved_runs/format_3", Path("run"))
    config = yaml.safe_load((run / "config.yaml").read_text())
    config["data"] = {"name": target, "_target_": target}
    (run / "config.yaml").write_text(yaml.safe_dump(config))
    training_image_count = len(np.load(run / "model/seen.npy"))
    # With a root, a failure to build the reader would be raised.
    overlap = find_overlap_with_other_dogs(run, cache, root=Path("moved"))
    assert overlap.missing_count == training_image_count
