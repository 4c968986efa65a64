"""The contract of every model, on drawn faces. Each model is run once, and tests share that run."""

import json
import shutil
import subprocess
import sys
from functools import cache

import numpy as np
import pytest
from helpers import ROOT, compose_config, draw_scene, plan_run, run_command, run_inline
from PIL import Image
from tiny_backbone import write_backbone

from fer_lab.cli.config import read_settings
from fer_lab.data.encoding import encode_images
from fer_lab.data.images import read_image
from fer_lab.data.readers.synthetic.drawn_faces import DrawnFaces
from fer_lab.errors import ImpossibleCandidate, UserError
from fer_lab.faces.boxes import Face
from fer_lab.faces.framing import crop_face
from fer_lab.inference.export import export_model
from fer_lab.inference.saved_model import SavedModel
from fer_lab.io.tables import read_table
from fer_lab.models.base import create_encoder
from fer_lab.reporting.run_page import write_report

pytestmark = pytest.mark.xdist_group("tensorflow")

NETWORKS = ["slim_vgg", "modern_vgg", "lenet5", "bilstm", "vgg16", "improved_vgg16", "ferc"]
NETWORKS += ["compact_cnn"]
MODELS = [*NETWORKS, "hog_svm", "ebagging", "pretrained"]
# These share their code with `modern_vgg` and `improved_vgg16`, which the quick suite runs.
SLOW_MODELS = ("slim_vgg", "vgg16")
QUICK_MODELS = [name for name in MODELS if name not in SLOW_MODELS]
OPTIMIZERS = ["woa", "iwoa", "ngo", "pso", "gwo", "ssa", "random", "tpe", "cmaes"]
# These are not searched, since each new architecture needs a new trace.
FIXED_PARAMETERS = {
    "bilstm": ["layers"],
    "ferc": ["background_layers", "background_filters", "vector_layers", "vector_filters"],
}
BASE_OVERRIDES = ["data=drawn_faces", "scale=smoke", "search.budget=2", "search.baselines=false"]

PREDICTION_SCRIPT = """
import json, sys
import fer_lab

image_paths = json.loads(sys.argv[1])
for run in sys.argv[2:]:
    predictions = fer_lab.load(run).predict(image_paths)
    print(json.dumps([list(prediction.probabilities.values()) for prediction in predictions]))
"""


def parametrize_models(names):
    cases = [
        pytest.param(name, marks=pytest.mark.slow) if name in SLOW_MODELS else name
        for name in names
    ]
    return pytest.mark.parametrize("name", cases)


@pytest.fixture(scope="module")
def shared_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("models")
    DrawnFaces(people=15).write(directory / "faces")
    return directory


@cache
def prepare_overrides(name, shared_directory):
    """Return the overrides of the model's run. For `pretrained`, also write its backbone."""
    overrides = [*BASE_OVERRIDES, f"model={name}"]
    overrides += [f"model.space.{key}=null" for key in FIXED_PARAMETERS.get(name, ())]
    if name == "pretrained":
        pytest.importorskip("keras_hub")
        overrides.append(f"model.backbone={write_backbone(shared_directory / 'backbone')}")
    return overrides


@pytest.fixture
def get_finished_run(shared_directory, no_report):
    def get_run(name):
        optimizer = OPTIMIZERS[MODELS.index(name) % len(OPTIMIZERS)]
        overrides = prepare_overrides(name, shared_directory)
        return run_inline(*overrides, f"optimizer={optimizer}", f"out={shared_directory / name}")

    return get_run


def read_test_image_paths(run, shared_directory):
    return [shared_directory / "faces" / row["path"] for row in read_table(run.predictions)]


def read_test_probabilities(run):
    classes = run.read_manifest()["classes"]
    return [[float(row[f"p_{name}"]) for name in classes] for row in read_table(run.predictions)]


def test_every_model_is_listed_and_has_an_experiment():
    assert {path.stem for path in (ROOT / "configs/model").glob("*.yaml")} == set(MODELS)
    experiment_models = {
        compose_config(f"experiment={path.stem}", "data=drawn_faces")["model"]["name"]
        for path in (ROOT / "configs/experiment").glob("*.yaml")
    }
    assert experiment_models == set(MODELS)


@pytest.mark.parametrize("name", MODELS)
def test_check_accepts_search_space_and_rejects_negative_values(name):
    for scale in ("smoke", "quick", "paper"):
        settings = read_settings(compose_config(f"model={name}", f"scale={scale}"))
        for coordinate in (-1.0, 0.0, 1.0):
            settings.model.check(settings.space.decode(np.full(len(settings.space), coordinate)))
    for key in settings.space.defaults:
        with pytest.raises(ImpossibleCandidate, match=key):
            settings.model.check(settings.space.defaults | {key: -1})


@parametrize_models(MODELS)
def test_model_is_tuned_scored_and_saved_without_pickle(name, get_finished_run):
    run = get_finished_run(name)
    assert all(trial.score is not None for trial in run.trials.read())
    np.testing.assert_allclose(np.sum(read_test_probabilities(run), axis=1), 1, atol=1e-5)
    suffixes = {path.suffix for path in run.get_model_path().rglob("*.*")}
    assert suffixes <= {".json", ".keras", ".npz", ".npy", ".safetensors"}
    assert np.isfinite(run.read_report_arrays()["occlusion_maps"]).all()


@pytest.mark.parametrize("names", [QUICK_MODELS, pytest.param(SLOW_MODELS, marks=pytest.mark.slow)])
def test_moved_runs_reproduce_predictions_in_new_process(
    names, get_finished_run, shared_directory, tmp_path
):
    prepare_overrides("pretrained", shared_directory)
    for name in names:
        shutil.copytree(get_finished_run(name).path, tmp_path / name)
    image_paths = read_test_image_paths(get_finished_run(names[0]), shared_directory)
    paths_json = json.dumps([str(path) for path in image_paths])
    command = [sys.executable, "-c", PREDICTION_SCRIPT, paths_json, *names]
    # A saved model must not depend on the backbone's original directory.
    moved_backbone = (shared_directory / "backbone").rename(shared_directory / "moved_backbone")
    try:
        output = subprocess.check_output(command, timeout=400)
    finally:
        moved_backbone.rename(shared_directory / "backbone")
    for name, line in zip(names, output.splitlines(), strict=True):
        expected = read_test_probabilities(get_finished_run(name))
        np.testing.assert_allclose(json.loads(line), expected, atol=1e-5)


@parametrize_models(NETWORKS)
def test_onnx_export_matches_network(name, get_finished_run, shared_directory, tmp_path):
    pytest.importorskip("tf2onnx")
    import onnxruntime

    run = get_finished_run(name)
    saved = SavedModel.open(run.path)
    session = onnxruntime.InferenceSession(export_model(saved, tmp_path))
    images = [read_image(path) for path in read_test_image_paths(run, shared_directory)]
    inputs = np.array([crop_face(image, Face(), saved.input_spec) for image in images])
    if name == "ferc":
        inputs = encode_images(create_encoder(saved.model, tmp_path), inputs)["planes"][:, 0]
    input_name = json.loads((tmp_path / "manifest.json").read_text())["onnx"]["input"]
    probabilities = session.run(None, {input_name: np.float32(inputs)})[0]
    np.testing.assert_allclose(probabilities, read_test_probabilities(run), atol=1e-4)


@pytest.mark.parametrize("name", ["ferc", "pretrained"])
@pytest.mark.slow
def test_report_includes_diagnostic_figures(name, get_finished_run):
    run = get_finished_run(name)
    write_report(run)
    assert (run.figures / "occlusion.png").exists()
    assert (run.figures / "background.png").exists() == (name == "ferc")


@pytest.mark.usefixtures("no_report")
def test_augmented_features_leak_only_under_paper_protocol(tmp_path):
    for index in range(100):
        class_directory = tmp_path / "dataset" / "abcd"[index % 4]  # unrelated to the content
        class_directory.mkdir(parents=True, exist_ok=True)
        Image.fromarray(draw_scene(index, (48, 48))).save(class_directory / f"{index}.png")
    overrides = ["data=folder", "data.root=dataset", "crop=none", "augment.flip=false"]
    overrides += ["model=hog_svm", "model.enlarge_to=200", "optimizer=none"]
    strict = run_inline(*overrides, "protocol=strict").read_metrics()
    paper = run_inline(*overrides, "protocol=paper").read_metrics()
    assert paper["validation"]["accuracy"] > 0.7  # chance level is 0.25
    assert max(strict["validation"]["accuracy"], paper["test"]["accuracy"]) < 0.55


@pytest.mark.slow
@pytest.mark.usefixtures("no_report")
def test_ferc_cnns_beat_their_baselines():
    overrides = ["experiment=ferc_faces", "data.people=40", "model.epochs=5", "model.enlarge_to=0"]
    scores = run_inline(*overrides).read_metrics()["model"]["inspection"]
    assert scores["mask_iou"] > max(scores["skin_threshold_iou"], scores["mean_mask_iou"]) + 0.02
    assert scores["vector_r2"] > 0.15


@pytest.mark.slow
@pytest.mark.usefixtures("no_report")
@pytest.mark.parametrize("name", [name for name in MODELS if name != "pretrained"])
def test_default_parameters_learn_drawn_faces(name):
    metrics = run_inline("data=drawn_faces", f"model={name}", "optimizer=none").read_metrics()
    assert metrics["test"]["accuracy"] > 2 / 7


@pytest.mark.parametrize(
    "overrides", [["data=drawn_dogs"], ["data=folder", "data.root=dogs", "crop=dog"]]
)
def test_ferc_on_dogs_is_refused(overrides, dogs):
    with pytest.raises(UserError, match="model=ferc measures human faces"):
        plan_run("model=ferc", "scale=smoke", *overrides)


def test_invalid_backbone_is_refused_during_planning(tmp_path):
    (tmp_path / "mine").mkdir()
    with pytest.raises(UserError, match=r"has no config\.json"):
        plan_run("model=pretrained", "scale=smoke", "model.backbone=mine")
    (tmp_path / "mine/config.json").write_text('{"module": "mine", "model_type": "dinov2"}')
    (tmp_path / "mine/model.safetensors").touch()
    with pytest.raises(UserError, match="is not a DINOv2"):
        plan_run("model=pretrained", "scale=smoke", "model.backbone=mine")


@pytest.mark.slow
def test_trial_completes_on_jax_back_end(tmp_path, monkeypatch):
    pytest.importorskip("jax")
    monkeypatch.setenv("KERAS_BACKEND", "jax")
    run_command("scale=smoke", "model=modern_vgg", "optimizer=none", "out=jax", plug_ins=None)
    assert json.loads((tmp_path / "jax/trials.jsonl").read_text())["status"] == "complete"
    run_command("run=jax", "out=exported", module="export", plug_ins=None)
    assert (tmp_path / "exported/model.onnx").exists()
