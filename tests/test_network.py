"""Tests the training loop with the built-in networks, in one process to import TensorFlow once."""

import shutil
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from helpers import ROOT, compose_config
from omegaconf import OmegaConf

import fer_lab
from fer_lab.cli.config import read_settings, resolve_config
from fer_lab.data.augmentation import Augment
from fer_lab.data.task import Examples, Task
from fer_lab.errors import DataError
from fer_lab.io.tables import read_table
from fer_lab.models.slim_vgg import SlimVgg, SlimVggArchitecture
from fer_lab.reporting.run_page import write_report
from fer_lab.runs.directory import RunDirectory
from fer_lab.search.objective import Objective
from fer_lab.search.trial import Trial

pytestmark = pytest.mark.xdist_group("tensorflow")

MODEL = SlimVgg(width=0.125, epochs=2)
ONE_STEP_MODEL = replace(MODEL, epochs=1, epoch_images=32)
PARAMS = {"learning_rate": 0.02, "decay": 0.9, "keep_probability": 0.8, "l2": 0.0, "batch_size": 32}
SAVED_RUNS = ROOT / "tests/saved_runs"


def never_stop(curve, epochs):
    return None


@pytest.fixture(scope="module")
def task():
    """Class k has a bright band in the k-th fifth of its rows."""
    labels = np.arange(96) % 5
    images = np.random.default_rng(0).integers(0, 100, (96, 48, 48, 1), np.uint8)
    for image, label in zip(images, labels, strict=True):
        image[9 * label : 9 * label + 9] += 150
    train = Examples(images[:64], labels[:64])
    validation = Examples(images[64:], labels[64:])
    return Task(train, validation, 5, Augment(), seed=0)


def train_weights(model, task, **overrides):
    return model.fit(PARAMS | overrides, task, never_stop).classifier.network.get_weights()


def get_initial_weights(model, task):
    return train_weights(model, task, learning_rate=1e-30)


def build_stock_network(model, task):
    """Return the model's initial network without its dropout layers."""
    import keras

    network = SlimVggArchitecture(model.width).build(5)
    network.set_weights(get_initial_weights(model, task))
    return keras.Sequential(
        [layer for layer in network.layers if not isinstance(layer, keras.layers.Dropout)]
    )


def read_saved_settings(directory):
    return read_settings(resolve_config(OmegaConf.create(directory.read_config())))


def test_paper_scale_builds_published_network():
    settings = read_settings(compose_config("model=slim_vgg", "scale=paper"))
    network = SlimVggArchitecture(settings.model.width).build(5)
    kernels = [weight for weight in network.get_weights() if weight.ndim == 4]
    shapes = [(kernel.shape[0], kernel.shape[3]) for kernel in kernels]
    assert network.count_params() == 2_599_653
    assert shapes[::2] == shapes[1::2] == [(5, 32), (5, 64), (3, 128), (3, 256)]
    assert (settings.model.epochs, settings.model.decay_steps) == (200, 10)
    assert settings.scaled_down == ""
    quick_settings = read_settings(compose_config("model=slim_vgg"))
    assert "width 0.25 (paper: 1.0)" in quick_settings.scaled_down


def test_mirrored_layers_are_initially_linear():
    first_layer, second_layer = SlimVggArchitecture(0.125).build(5).layers[1:3]
    a, b = np.random.default_rng(0).normal(size=(2, 1, 48, 48, 1)).astype("float32")

    def compute_signal(x):
        positive, negative = np.split(np.asarray(second_layer(first_layer(x))), 2, axis=-1)
        return positive - negative

    difference = compute_signal(a) - compute_signal(b)
    np.testing.assert_allclose(difference, compute_signal(a - b), atol=1e-4)
    assert 0.5 < compute_signal(a).std() < 1.5


def test_learning_rate_follows_equation_6(task):
    rates = MODEL.fit(PARAMS, task, never_stop).curve["learning_rate"]
    assert rates == pytest.approx([0.02 * 0.9**0.1, 0.02 * 0.9**0.3])
    rates = replace(MODEL, max_decays=0.2).fit(PARAMS, task, never_stop).curve["learning_rate"]
    assert rates == pytest.approx([0.02 * 0.9**0.05, 0.02 * 0.9**0.15])


def test_l2_follows_equation_5_on_dense_kernels_only(task):
    initial_weights = get_initial_weights(ONE_STEP_MODEL, task)
    unpenalized_weights = train_weights(ONE_STEP_MODEL, task, l2=0.0)
    penalized_weights = train_weights(ONE_STEP_MODEL, task, l2=16.0)
    for initial, unpenalized, penalized in zip(
        initial_weights, unpenalized_weights, penalized_weights, strict=True
    ):
        expected = 0.02 * 16 / 32 * initial if initial.ndim == 2 else 0 * initial
        np.testing.assert_allclose(unpenalized - penalized, expected, atol=1e-6)


def test_sgd_step_matches_stock_keras(task):
    import keras

    stock_network = build_stock_network(ONE_STEP_MODEL, task)
    stock_network.compile(keras.optimizers.SGD(0.02), "sparse_categorical_crossentropy")
    batch = next(task.batches(32))
    stock_network.train_on_batch(batch.images.astype("float32"), batch.labels)
    weights = train_weights(ONE_STEP_MODEL, task, keep_probability=1.0)
    for actual, expected in zip(weights, stock_network.get_weights(), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_adamw_with_label_smoothing_matches_stock_keras(task):
    import keras

    model = replace(ONE_STEP_MODEL, optimizer="adamw", label_smoothing=0.2)
    stock_network = build_stock_network(model, task)
    optimizer = keras.optimizers.AdamW(0.02, weight_decay=0.5)
    stock_network.compile(optimizer, keras.losses.CategoricalCrossentropy(label_smoothing=0.2))
    batch = next(task.batches(32))
    stock_network.train_on_batch(batch.images.astype("float32"), np.eye(5)[batch.labels])
    weights = train_weights(model, task, keep_probability=1.0, l2=0.5)
    for actual, expected in zip(weights[-2:], stock_network.get_weights()[-2:], strict=True):
        np.testing.assert_allclose(actual, expected, atol=2e-4)


def test_dropout_keeps_requested_fraction_and_mean():
    import keras

    from fer_lab.training.step import Trainer

    network = keras.Sequential([keras.Input((20_000,)), keras.layers.Dropout(0.5)])
    trainer = Trainer(network, overrides_dropout=True)
    trainer.keep_probability.assign(0.8)
    outputs = np.asarray(trainer(np.ones((1, 20_000), "float32")))
    assert (outputs > 0).mean() == pytest.approx(0.8, abs=0.01)
    assert outputs.mean() == pytest.approx(1, abs=0.02)


def test_trial_is_independent_of_earlier_trials(task):
    objective = Objective(MODEL, (task,))
    first = objective.evaluate(Trial(0, PARAMS)).trial
    diverging_params = PARAMS | {"learning_rate": 1e9, "keep_probability": 0.5}
    diverged = objective.evaluate(Trial(1, diverging_params)).trial
    other_seed = Objective(MODEL, (replace(task, seed=1),)).evaluate(Trial(0, PARAMS)).trial
    assert (diverged.status, diverged.score) == ("diverged", None)
    assert other_seed.curve != first.curve
    assert objective.evaluate(Trial(0, PARAMS)).trial.curve == first.curve


def test_network_learns_and_reloads_with_equal_predictions(task, tmp_path):
    fit = replace(MODEL, epochs=40).fit(PARAMS | {"decay": 0.99}, task, never_stop)
    assert fit.curve["validation_accuracy"][-1] > 0.9
    fit.classifier.save(tmp_path)
    images = task.validation.images
    np.testing.assert_array_equal(
        MODEL.load(tmp_path).predict(images), fit.classifier.predict(images)
    )


def test_impossible_candidate_is_recorded(task):
    trial = Objective(MODEL, (task,)).evaluate(Trial(0, PARAMS | {"keep_probability": 1.2})).trial
    assert (trial.status, trial.score) == ("impossible", None)
    assert trial.reason == "keep_probability is 1.2 and must be above 0 and at most 1"


def test_format_1_run_is_fully_readable(tmp_path):
    directory = RunDirectory(shutil.copytree(SAVED_RUNS / "format_1", tmp_path / "moved"))
    assert [trial.trial for trial in directory.trials.read()] == list(range(4))
    directory.report.unlink()  # it has no ownership record, so fer_lab would not replace it
    write_report(directory)
    accuracy = directory.read_metrics()["test"]["accuracy"]
    assert f"{100 * accuracy:.1f}%" in directory.report.read_text()

    manifest = directory.read_manifest()
    rows = read_table(directory.predictions)
    arrays = directory.read_report_arrays()
    expected = [
        [float(rows[index][f"p_{name}"]) for name in manifest["classes"]]
        for index in arrays["mistake_rows"]
    ]
    classifier = MODEL.load(directory.get_model_path())
    np.testing.assert_allclose(classifier.predict(arrays["mistakes"]), expected, atol=1e-4)
    assert read_saved_settings(directory).model.width == manifest["model"]["width"]


@pytest.mark.parametrize("run_name", ["format_2", "format_3", "format_4", "format_5", "format_6"])
def test_saved_run_is_fully_readable(run_name, tmp_path):
    directory = RunDirectory(shutil.copytree(SAVED_RUNS / run_name, tmp_path / "moved"))
    directory.report.unlink()
    write_report(directory)
    assert "What the model looks at" in directory.report.read_text()
    assert read_saved_settings(directory).model.width == 0.0625


@pytest.mark.parametrize(
    "run_name", ["format_1", "format_2", "format_3", "format_4", "format_5", "format_6"]
)
def test_saved_run_reproduces_its_predictions(run_name, dogs):
    rows = read_table(SAVED_RUNS / run_name / "predictions.csv")
    predictions = fer_lab.load(SAVED_RUNS / run_name).predict([dogs / row["path"] for row in rows])
    for row, prediction in zip(rows, predictions, strict=True):
        assert prediction.probabilities["sad"] == pytest.approx(float(row["p_sad"]), abs=1e-4)


def test_network_with_unknown_layer_is_refused(tmp_path):
    run = shutil.copytree(SAVED_RUNS / "format_1", tmp_path / "run")
    with zipfile.ZipFile(run / "model/network.keras", "w") as archive:
        archive.writestr("config.json", '{"module": "my_layers", "class_name": "Mine"}')
    with pytest.raises(DataError, match="Mine, which is not a stock layer"):
        fer_lab.load(run)


def test_resumed_training_reaches_identical_weights(task, tmp_path, monkeypatch):
    monkeypatch.setattr("fer_lab.training.checkpoint.SAVE_INTERVAL_SECONDS", 0)
    model = replace(MODEL, epochs=4, batch_norm=True, optimizer="adamw", schedule="cosine")
    task = replace(task, augment=Augment(rotation=10))
    expected_weights = train_weights(model, task)
    checkpointed_task = replace(task, checkpoint=tmp_path / "checkpoint")
    finished_epochs = []

    def interrupt_in_epoch_3(curve, epochs):
        finished_epochs.append(len(curve["loss"]))
        if finished_epochs == [1, 2, 3]:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        model.fit(PARAMS, checkpointed_task, interrupt_in_epoch_3)
    network = model.fit(PARAMS, checkpointed_task, interrupt_in_epoch_3).classifier.network
    assert finished_epochs == [1, 2, 3, 3, 4]
    for actual, expected in zip(network.get_weights(), expected_weights, strict=True):
        assert np.array_equal(actual, expected)


def test_vgg16_has_published_parameter_count():
    """The published count is for ImageNet: 224 pixels, 1,000 classes and two more channels."""
    import keras

    from fer_lab.models import vgg16

    model = read_settings(compose_config("model=vgg16", "scale=paper")).model
    architecture = vgg16.Vgg16Architecture(model.width, 224, model.kernels, model.dense, 0.9)
    with keras.StatelessScope(initialize_variables=False), pytest.MonkeyPatch.context() as patch:
        patch.setattr(vgg16, "mirror_weights", lambda network: None)
        assert architecture.build(1000).count_params() == 138_357_544 - 2 * 9 * 64


@pytest.mark.parametrize("input_count", [1, 3, 33])
def test_prediction_never_uses_a_batch_of_one(input_count):
    """oneDNN convolves a single image 1000 times more slowly than a pair."""
    from fer_lab.training.classifier import run_network

    class DoublingNetwork:
        def predict_on_batch(self, batch):
            assert len(batch) > 1
            return 2 * batch

    inputs = np.arange(input_count, dtype=np.float32)[:, None]
    np.testing.assert_array_equal(run_network(DoublingNetwork(), inputs), 2 * inputs)
