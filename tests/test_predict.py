"""`fer_lab.load` and `python -m fer_lab.predict`, on images, clips and a second dataset."""

import json
import shutil
import signal
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    PLUG_INS,
    ROOT,
    TOY,
    compose_config,
    draw_scene,
    run_command,
    run_inline,
    write_clip,
)
from PIL import ExifTags, Image

import fer_lab
from fer_lab.cli.config import read_dataset
from fer_lab.data.images import UnreadableImageError, read_image
from fer_lab.data.samples import Store
from fer_lab.errors import (
    ConfigError,
    DataError,
    MissingFileError,
    OutputConflictError,
    UntrustedPlugInError,
    UserError,
)
from fer_lab.faces.video import read_frames
from fer_lab.inference.batch import predict_sources
from fer_lab.inference.config import PredictSettings
from fer_lab.inference.prediction import Prediction
from fer_lab.inference.saved_model import SavedModel
from fer_lab.inference.timeline import Timeline
from fer_lab.io.tables import read_table
from fer_lab.progress import Progress

pytestmark = pytest.mark.usefixtures("no_report")
UNTUNED = [*TOY, "optimizer=none"]
DIRECTORY_RUN = [*UNTUNED, "data=folder"]
DOG_RUN = [*DIRECTORY_RUN, "data.root=dogs", "crop=none"]
EXIF_ROTATE_CLOCKWISE = 6


@pytest.fixture
def dog_run(dogs):
    return run_inline(*DOG_RUN, "out=run")


@pytest.fixture
def human_run(real, tmp_path):
    for image_path in real("london").glob("*/0[012]*.jpg"):
        class_directory = tmp_path / "people" / image_path.parent.name
        class_directory.mkdir(parents=True, exist_ok=True)
        shutil.copy(image_path, class_directory)
    return run_inline(
        *DIRECTORY_RUN, "data.root=people", "crop=viola_jones", "crop.align=true", "out=run"
    )


def load_predictor(run, **options):
    return fer_lab.load(run.path, plug_ins=PLUG_INS, **options)


def predict_rows(run, source, **options):
    """Do the work of the command in this process, and return the rows of its table."""
    settings = PredictSettings(run.path, Path(source), Path("out.csv"), **options)
    sources = settings.list_sources()
    settings.check_outputs(sources)
    predict_sources(load_predictor(run), sources, settings, Progress())
    return read_table(settings.out)


def assert_matches_test_predictions(run, rows):
    rows_by_path = {row["path"]: row for row in rows}
    for expected in read_table(run.predictions):
        del expected["label"]
        actual = rows_by_path[expected["path"]]
        assert {column: actual[column] for column in expected} == expected


def copy_saved_model(**model_settings):
    """Copy a model in format 2, which has no checksums, and change its stored settings."""
    directory = shutil.copytree(ROOT / "tests/saved_runs/format_2/model", Path("model"))
    manifest = json.loads((directory / "manifest.json").read_text())
    manifest["model"] |= model_settings
    (directory / "manifest.json").write_text(json.dumps(manifest))
    return directory


def test_command_reproduces_run_and_lists_every_file(dog_run, dogs, tmp_path):
    (dogs / "sad/=broken.jpg").write_text("no")
    (dogs / "sad/broken.mp4").write_text("no")
    output = run_command("run=run", "input=dogs", "annotated=marked", module="predict")
    rows = read_table(tmp_path / "predictions.csv")
    assert_matches_test_predictions(dog_run, rows)
    assert len(rows) == 102
    assert [row["status"] for row in rows].count("unreadable") == 2
    with pytest.raises(UnreadableImageError, match="empty, or not") as decoding_error:
        read_image(dogs / "sad/=broken.jpg")
    assert f"=broken.jpg: {decoding_error.value}" in output
    assert len(list(tmp_path.glob("marked/*/*.jpg"))) == 100


def test_prediction_uses_crop_and_alignment_of_run(human_run):
    assert_matches_test_predictions(human_run, predict_rows(human_run, "people", faces="largest"))


@pytest.mark.parametrize(
    ("crop", "class_directories"),
    [
        ("dog", ["dog_emotion/happy", "dog_emotion/relaxed"]),
        ("yunet", ["genki/smile", "genki/no_smile"]),
    ],
)
def test_detector_weights_are_saved_with_run(real, weights_directory, crop, class_directories):
    for name in class_directories:
        directory = Path("images", Path(name).name)
        directory.mkdir(parents=True)
        for image_path in sorted(real(name).iterdir())[:10]:
            shutil.copy(image_path, directory)
    Image.fromarray(np.full((200, 200, 3), 128, np.uint8)).save(directory / "blank.png")
    run = run_inline(*DIRECTORY_RUN, "data.root=images", f"crop={crop}", "crop.on_miss=whole")
    shutil.rmtree(weights_directory)
    rows = predict_rows(run, "images", faces="largest")
    assert_matches_test_predictions(run, rows)
    assert {row["status"] for row in rows} == {"ok", "whole_frame"}


def test_clip_has_row_per_face_and_no_class_without_face(human_run, tmp_path):
    image_paths = sorted(tmp_path.glob("people/*/*"))[:2]
    first_face, second_face = (read_image(path)[::2, ::2][:224, :224] for path in image_paths)
    blank = np.full_like(first_face, 128)
    frames = [
        np.hstack([blank, blank]),
        np.hstack([first_face, blank]),
        np.hstack([first_face, second_face]),
    ]
    write_clip(tmp_path / "clip.avi", frames, fps=2)
    outputs = ["annotated=marked.mp4", "plot=time.png", "clips=clips.csv"]
    run_command("run=run", "input=clip.avi", *outputs, module="predict")

    rows = read_table(tmp_path / "predictions.csv")
    assert [(row["frame"], row["seconds"], row["face"], row["status"]) for row in rows] == [
        ("0", "0.0", "", "no_face"),
        ("1", "0.5", "0", "ok"),
        ("2", "1.0", "0", "ok"),
        ("2", "1.0", "1", "ok"),
    ]
    assert rows[0]["predicted"] == rows[0]["p_smiling"] == ""
    [clip_row] = read_table(tmp_path / "clips.csv")
    expected_mean = np.mean([float(row["p_smiling"]) for row in rows[1:3]])
    assert float(clip_row["p_smiling"]) == pytest.approx(expected_mean, abs=1e-6)
    assert len(list(read_frames(tmp_path / "marked.mp4"))) == 3
    assert Image.open(tmp_path / "time.png").width > 500
    assert len(predict_rows(human_run, "clip.avi", key_frame=True, faces="largest")) == 1


def test_real_clip_without_face_has_no_class(human_run, real):
    rows = predict_rows(human_run, real("video/no_face.mp4"), duration=1)
    assert {(row["status"], row["predicted"]) for row in rows} == {("no_face", "")}


def test_interrupted_clip_keeps_rows_and_annotated_frames(dog_run, monkeypatch):
    clip = write_clip(Path("clip.avi"), [draw_scene(seed) for seed in range(4)], fps=2)

    def interrupt_after_two_frames(*arguments):
        for frame in read_frames(*arguments):
            if frame.index == 2:
                signal.raise_signal(signal.SIGINT)
            yield frame

    monkeypatch.setattr("fer_lab.inference.batch.read_frames", interrupt_after_two_frames)
    # A shell's background job inherits an ignored SIGINT.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        rows = predict_rows(dog_run, clip, annotated=Path("marked.mp4"), bouts=Path("bouts.csv"))
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    assert [row["frame"] for row in rows] == ["0", "1"]
    assert len(list(read_frames(Path("marked.mp4")))) == 2
    assert max(float(bout["end"]) for bout in read_table(Path("bouts.csv"))) == 1


def test_predict_takes_paths_arrays_and_pil_images_and_abstains(dog_run, dogs):
    predictor = load_predictor(dog_run)
    path = dogs / read_table(dog_run.predictions)[0]["path"]
    inputs = [path, str(path), read_image(path), Image.open(path)]
    predictions = predictor.predict(inputs)
    assert [prediction.image for prediction in predictions] == [0, 1, 2, 3]
    for image, prediction in zip(inputs, predictions, strict=True):
        assert predictor.predict(image)[0].probabilities == pytest.approx(prediction.probabilities)

    [abstention] = predictor.predict(path, min_confidence=predictions[0].confidence + 1e-6)
    assert abstention.status == "abstained"
    assert abstention.predicted is None
    assert len(abstention.probabilities) == 5
    with pytest.raises(DataError, match="uint8 array"):
        predictor.predict(np.zeros((9, 9), float))


def test_model_trained_on_crops_detects_faces_in_larger_images_and_frames():
    predictor = load_predictor(run_inline(*UNTUNED, "data=drawn_faces"))
    crop_sized_image = draw_scene(0, (96, 96))
    predictions = predictor.predict([crop_sized_image, draw_scene(0)])
    assert [prediction.status for prediction in predictions] == ["ok", "no_face"]
    assert predictor.predict_frame(crop_sized_image)[0].status == "no_face"


def test_model_trained_on_given_boxes_requires_crop_setting(dogs):
    rows = [f"{path},{path.parent.name},10 10 80 80" for path in dogs.glob("*/*")]
    (dogs / "t.csv").write_text("\n".join(["path,label,box", *rows]))
    run = run_inline(*UNTUNED, "data=table", "data.root=dogs")
    with pytest.raises(ConfigError, match=r"no face detector .* Set crop=dog"):
        load_predictor(run).predict(draw_scene(0))
    assert load_predictor(run, crop="none").predict(draw_scene(0))[0].status == "ok"


def test_renamed_model_takes_directories_clips_and_exif_rotated_images(dog_run, dogs, tmp_path):
    write_clip(dogs / "sad/z.avi", [draw_scene(0), draw_scene(1)], fps=2)
    shutil.copytree(dog_run.get_model_path(), tmp_path / "renamed")
    predictor = fer_lab.load("renamed", plug_ins=PLUG_INS)
    predictions = predictor.predict(dogs / "sad")
    assert [(prediction.path.name, prediction.frame) for prediction in predictions[19:]] == [
        ("synthetic_dog_00019.png", None),
        ("z.avi", 0),
        ("z.avi", 1),
    ]

    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = EXIF_ROTATE_CLOCKWISE
    Image.fromarray(np.rot90(draw_scene(0))).save("phone.png", exif=exif)
    upright, rotated = predictor.predict([draw_scene(0), Image.open("phone.png")])
    assert rotated.probabilities == pytest.approx(upright.probabilities)


def test_run_cannot_name_code_to_import(dog_run, tmp_path):
    with pytest.raises(UntrustedPlugInError, match="plug_ins must name the directory"):
        fer_lab.load(dog_run.path)
    output = run_command("run=run", "input=dogs", module="predict", plug_ins=None, status=1)
    assert "--config-dir" in output

    (dog_run.path / "planted.py").write_text("open('ran', 'w')")
    manifest = dog_run.read_manifest()
    manifest["model"]["_target_"] = "planted.Model"
    (dog_run.get_model_path() / "manifest.json").write_text(json.dumps(manifest))
    output = run_command(
        "run=.", "input=../dogs", "out=../x.csv", module="predict", status=1, cwd=dog_run.path
    )
    assert "does not hold the plug-in" in output
    assert not list(tmp_path.rglob("ran"))


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("unregistered", "unregistered is not registered"),
        ("json.JSONDecoder", "does not hold the plug-in"),
        ("fer_lab.models.base.Fit", "does not hold the plug-in"),
        ("__main__.Model", "does not hold the plug-in"),
        (".relative.Model", "not trusted to name code"),
    ],
)
def test_target_outside_registry_and_plug_in_directory_is_refused(target, message):
    with pytest.raises(ConfigError, match=message):
        SavedModel.open(copy_saved_model(_target_=target), PLUG_INS)


def test_unknown_stored_model_setting_is_refused():
    with pytest.raises(UserError, match=r"no setting model\.removed_setting"):
        fer_lab.load(copy_saved_model(removed_setting=3))


@pytest.mark.parametrize(
    ("options", "error_class", "message"),
    [
        ({"input": "nothing"}, MissingFileError, "there is no"),
        ({"out": "run/predictions.csv"}, UserError, "not unedited output"),
        ({"out": "dogs/sad/synthetic_dog_00000.png"}, ConfigError, r"ends in \.csv"),
        ({"annotated": "dogs"}, OutputConflictError, "among the input"),
        ({"plot": "time.png"}, ConfigError, "one clip"),
    ],
)
def test_invalid_or_destructive_settings_are_refused(
    dog_run, tmp_path, options, error_class, message
):
    names = {"input": "dogs", "out": "a.csv"} | options
    paths = {key: tmp_path / name for key, name in names.items()}
    settings = PredictSettings(dog_run.path, **paths)
    with pytest.raises(error_class, match=message):
        settings.check_outputs(settings.list_sources())


def test_second_dataset_is_scored_without_training_images(dog_run, dogs, tmp_path):
    (dogs / "sad").rename(dogs / "Low")
    arguments = ["run=run", "data=folder", "data.root=dogs"]
    assert "also has Low" in run_command(*arguments, module="predict", status=1)
    output = run_command(*arguments, "data.rename={low: Sad}", module="predict")
    assert "80 seen_in_training" in output
    scores = json.loads((tmp_path / "predictions.metrics.json").read_text())["test"]
    assert scores["confusion"] == dog_run.read_metrics()["test"]["confusion"]


def test_second_table_names_bad_rows_and_keeps_rare_class_of_model(dog_run, dogs):
    paths = [*sorted(dogs.glob("happy/*.png")), *sorted(dogs.glob("sad/*.png"))[:2]]
    rows = [f"{path.relative_to(dogs)},{path.parent.name}\n" for path in paths]
    (dogs / "labels.csv").write_text("path,label\n" + "".join(rows) + "happy/absent.png,\n")
    output = run_command("run=run", "data=table", "data.root=dogs", module="predict")
    assert f"line {len(rows) + 2}" in output
    assert len(read_table(Path("predictions.csv"))) == len(rows)
    known_path = dogs / "known.csv"
    known_path.write_text("path,label\n" + "".join(rows).replace(",sad", ",playful"))
    node = compose_config("data=table", f"data.root={known_path}")["data"]
    assert read_dataset(node, Store.from_environment(), ["playful"]).classes == ("happy", "playful")


def test_second_dataset_table_is_never_overwritten(dog_run, dogs):
    rows = [f"{path.relative_to(dogs)},{path.parent.name}\n" for path in dogs.glob("*/*.png")]
    table = "path,label\n" + "".join(rows)
    (dogs / "labels.csv").write_text(table)
    arguments = ["run=run", "data=table", "data.root=dogs", "out=dogs/labels.csv"]
    assert "the dataset's own table" in run_command(*arguments, module="predict", status=1)
    assert (dogs / "labels.csv").read_text() == table


def test_refit_all_keeps_held_out_model_and_metrics(dog_run, dogs):
    held_out_metrics = dog_run.read_metrics()
    rows = read_table(dog_run.predictions)
    run_inline(*DOG_RUN, "out=run", "refit_all=true")
    assert dog_run.read_metrics() == held_out_metrics
    assert held_out_metrics["test"]["accuracy"] < 0.9

    def predict_classes(**options):
        test_images = [dogs / row["path"] for row in rows]
        predictions = load_predictor(dog_run, **options).predict(test_images)
        return [prediction.predicted for prediction in predictions]

    # The refit has trained on the test images, so it predicts their labels.
    assert predict_classes() == [row["label"] for row in rows]
    assert predict_classes(held_out=True) == [row["predicted"] for row in rows]


def test_directory_of_clips_trains_on_key_frames(dogs):
    for image_path in list(dogs.glob("[hs]*/*")):
        pixels = read_image(image_path)
        black = np.zeros_like(pixels)
        write_clip(image_path.with_suffix(".avi"), [black, black, pixels, pixels], fps=5)
    overrides = [*DOG_RUN, "data.classes=[happy,sad]"]
    notes = run_inline(*overrides).read_metrics()["data"]["notes"]
    assert "Video clips were left out: 40" in notes[0]

    rows = read_table(run_inline(*overrides, "data.clips=true").split)
    assert len(rows) == 80
    for clip_row, image_row in zip(rows[::2], rows[1::2], strict=True):
        assert clip_row["group"] == image_row["group"]


def test_timeline_has_bounded_memory_and_keeps_its_mean():
    timeline = Timeline(("a", "b"))
    tracemalloc.start()
    for index in range(20_001):
        prediction = Prediction("ok", probabilities={"a": index / 20_000, "b": 0.4})
        timeline.add_frame(index / 30, prediction)
    allocated_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert allocated_bytes < 10**6
    assert timeline.summarize()["p_a"] == pytest.approx(0.5)
    seconds, probabilities = timeline.compute_curves()
    np.testing.assert_allclose(probabilities[:, 0], seconds * 30 / 20_000)


def test_damaged_clip_gives_one_unreadable_prediction(dog_run, tmp_path):
    (tmp_path / "damaged.mp4").write_bytes(b"no video")
    predictions = load_predictor(dog_run).predict([draw_scene(0), "damaged.mp4", draw_scene(1)])
    assert [prediction.status for prediction in predictions] == ["ok", "unreadable", "ok"]
