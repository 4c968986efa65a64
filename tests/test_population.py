"""The population trainer, on JAX's CPU back end, against the TensorFlow trainer in this process."""

from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from unittest.mock import patch

import cloudpickle
import numpy as np
import pytest
from helpers import (
    compose_config,
    count_lines,
    read_outcome,
    run_command,
    start_command,
    wait_until,
)

from fer_lab.data.augmentation import Augment
from fer_lab.data.task import Examples, Task
from fer_lab.execution.process import WorkerProcess
from fer_lab.execution.shared import serialize_task
from fer_lab.models.base import Stop
from fer_lab.models.compact_cnn import CompactCnn
from fer_lab.models.lenet5 import LeNet5
from fer_lab.models.recipe import Architecture
from fer_lab.models.slim_vgg import SlimVgg
from fer_lab.models.vgg16 import Vgg16
from fer_lab.search.early_stopping import EarlyStopping

pytestmark = pytest.mark.xdist_group("population")
TOLERANCE = 1e-4
CLASS_COUNT = 3


@pytest.fixture(scope="module")
def run_on_jax():
    """Calls a function in a process whose Keras runs on JAX, and which keeps its compilations."""
    environment = {"KERAS_BACKEND": "jax", "JAX_PLATFORMS": "cpu"}
    environment["XLA_FLAGS"] = "--xla_backend_optimization_level=0"  # which compiles sooner

    def call(function, *arguments):
        reply = process.run_task(serialize_task(partial(function, *arguments)))
        result, error = cloudpickle.loads(reply)
        if error:
            raise error
        return result

    with closing(WorkerProcess(environment, timeout=600)) as process:
        yield call


@dataclass(frozen=True)
class FixedWeights(Architecture):
    """Has equal initial weights on every back end."""

    architecture: Architecture

    @property
    def l2_everywhere(self):
        return self.architecture.l2_everywhere

    def build(self, classes):
        network = self.architecture.build(classes)
        rng = np.random.default_rng(0)
        for variable in network.trainable_weights:
            if len(variable.shape) > 1:
                deviation = np.sqrt(1.5 / np.prod(variable.shape[:-1]))
                variable.assign(rng.normal(0, deviation, variable.shape))
        return network

    def optimizer(self):
        return self.architecture.optimizer()


def make_task(model, augment=Augment(flip=True)):  # noqa: B008
    rng = np.random.default_rng(1)
    images = rng.integers(256, size=(20, *model.input.shape), dtype=np.uint8)
    labels = np.arange(20) % CLASS_COUNT
    train, validation = Examples(images[:12], labels[:12]), Examples(images[12:], labels[12:])
    return Task(train, validation, CLASS_COUNT, augment, seed=3)


def make_designs(model, candidates):
    """Return designs of two epochs of three steps, each on four images."""
    designs = [model.design(params, make_task(model)) for params in candidates]
    return [
        (FixedWeights(architecture), replace(recipe, epochs=2, steps_per_epoch=3, batch_size=4))
        for architecture, recipe in designs
    ]


def make_candidates(model_name, fixed, **ranges):
    """Return six candidates, each with its own value from every range."""
    defaults = dict(compose_config(f"model={model_name}")["model"]["params"])
    values = {name: np.linspace(*limits, 6).tolist() for name, limits in ranges.items()}
    return [defaults | fixed | {name: values[name][index] for name in values} for index in range(6)]


def never_stop(curve, planned_epochs):
    return None


def summarize_fit(fit, task):
    classifier = fit.classifier
    probabilities = classifier.predict(task.validation.images)
    if hasattr(classifier, "to_network_classifier"):
        classifier = classifier.to_network_classifier()
    weights = np.concatenate([value.ravel() for value in classifier.network.get_weights()])
    return {"weights": weights, "probabilities": probabilities, "stop": fit.stop, **fit.curve}


def train_alone(designs, task):
    from fer_lab.training.loop import train_network

    return [summarize_fit(train_network(*design, task, never_stop), task) for design in designs]


def train_together(designs, task, should_stop=never_stop):
    from fer_lab.training.population.loop import train_population

    fits = dict(train_population(designs, task, should_stop))
    return [summarize_fit(fits[index], task) for index in range(len(designs))]


def assert_results_match(actual, expected, tolerance=TOLERANCE):
    for member, reference in zip(actual, expected, strict=True):
        assert member.keys() == reference.keys()
        assert member["stop"] == reference["stop"]
        for name in member.keys() - {"stop"}:
            np.testing.assert_allclose(member[name], reference[name], 0, tolerance, err_msg=name)


COMPACT_CNN = CompactCnn(size=24, reference_width=4, epochs=2, batch_size=4)


@pytest.fixture(scope="module")
def compact_designs():
    candidates = make_candidates(
        "compact_cnn",
        {"width": 4, "depth": 0},
        learning_rate=(0.004, 0.02),
        weight_decay=(0.01, 0.2),
        label_smoothing=(0, 0.3),
    )
    return make_designs(COMPACT_CNN, candidates)


def test_members_match_serial_training_with_batch_norm_and_muon(run_on_jax, compact_designs):
    task = make_task(COMPACT_CNN)
    members = run_on_jax(train_together, compact_designs, task)
    assert_results_match(members, train_alone(compact_designs, task))
    assert all(min(member["learning_rate"]) > 0 for member in members)
    assert np.abs(members[0]["weights"] - members[1]["weights"]).max() > 10 * TOLERANCE


def test_member_is_independent_of_its_position_and_of_a_diverged_neighbour(
    run_on_jax, compact_designs
):
    task = make_task(COMPACT_CNN)
    should_stop = EarlyStopping(task.chance_level_loss, enabled=False)
    architecture, recipe = compact_designs[0]
    diverging = (architecture, replace(recipe, learning_rate=lambda step: 1e30))
    expected = run_on_jax(train_together, compact_designs, task, should_stop)
    reordered = [diverging, *compact_designs[::-1]]
    diverged, *members = run_on_jax(train_together, reordered, task, should_stop)
    assert diverged["stop"].status == "diverged"
    assert len(diverged["loss"]) == 1
    assert_results_match(members[::-1], expected, tolerance=0)


def record_calls(function, *arguments, max_lanes=None):
    """Return the result of `function`, and the number of lanes in each call to the device."""
    import jax

    from fer_lab.training.population.program import Program

    lane_counts = []
    original = Program.train_epoch

    def train_epoch(program, states, *others):
        if max_lanes and len(states) > max_lanes:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")
        lane_counts.append(len(states))
        return original(program, states, *others)

    with patch.object(Program, "train_epoch", train_epoch):
        return function(*arguments), lane_counts


def interrupt_second_epoch(designs, task):
    def interrupt(curve, planned_epochs):
        if len(curve["loss"]) == 2:
            raise KeyboardInterrupt

    save_always = patch("fer_lab.training.checkpoint.SAVE_INTERVAL_SECONDS", 0)
    with save_always, pytest.raises(KeyboardInterrupt):
        train_together(designs, task, interrupt)


def test_interrupted_population_resumes_to_equal_results(run_on_jax, compact_designs, tmp_path):
    task = make_task(COMPACT_CNN, Augment(rotation=10, flip=True))
    expected = run_on_jax(train_together, compact_designs, task)
    task = replace(task, checkpoint=tmp_path / "checkpoint")
    run_on_jax(interrupt_second_epoch, compact_designs, task)
    resumed, lane_counts = run_on_jax(record_calls, train_together, compact_designs, task)
    assert lane_counts == [10]
    assert_results_match(resumed, expected, tolerance=0)


@pytest.mark.slow
def test_stopped_members_are_not_trained_further(run_on_jax, compact_designs):
    task = make_task(COMPACT_CNN)
    expected = run_on_jax(train_together, compact_designs, task)
    threshold = expected[1]["learning_rate"][0]

    def stop_high_rates(curve, planned_epochs):
        return Stop("decayed", "test") if curve["learning_rate"][0] > threshold else None

    arguments = (train_together, compact_designs, task, stop_high_rates)
    members, lane_counts = run_on_jax(record_calls, *arguments)
    assert lane_counts == [10, 1, 1]
    assert [len(member["loss"]) for member in members] == [2, 2, 1, 1, 1, 1]
    assert_results_match(members[:2], expected[:2])


@pytest.mark.slow
def test_population_that_exhausts_memory_is_split(run_on_jax, compact_designs):
    task = make_task(COMPACT_CNN)
    expected = run_on_jax(train_together, compact_designs, task)
    train_in_little_memory = partial(record_calls, train_together, max_lanes=1)
    members, lane_counts = run_on_jax(train_in_little_memory, compact_designs, task)
    assert lane_counts == [1] * 12
    assert_results_match(members, expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "name", "ranges"),
    [
        (SlimVgg(width=0.125), "slim_vgg", {"learning_rate": (0.002, 0.01), "l2": (0, 0.1)}),
        (LeNet5(), "lenet5", {"learning_rate": (1e-4, 3e-4), "l2": (0, 0.01)}),
        (Vgg16(width=0.0625, size=55), "vgg16", {"weight_decay": (0, 0.1)}),
    ],
)
def test_members_match_serial_training(run_on_jax, model, name, ranges):
    """The back ends draw different dropout masks, so nothing is dropped."""
    designs = make_designs(model, make_candidates(name, {"keep_probability": 1.0}, **ranges))
    task = make_task(model)
    assert_results_match(run_on_jax(train_together, designs, task), train_alone(designs, task))


@pytest.mark.slow
def test_members_match_serial_training_with_dropout(run_on_jax):
    designs = make_designs(LeNet5(), make_candidates("lenet5", {}, keep_probability=(0.5, 0.9)))
    task = make_task(LeNet5())
    members = run_on_jax(train_together, designs, task)
    assert_results_match(members, run_on_jax(train_alone, designs, task))


def warp_on_device(task, recipe, input_size):
    import jax

    from fer_lab.training.population.batches import generate_epoch_plans, warp_images

    indices, warps = next(generate_epoch_plans(task, recipe, input_size))
    warp = jax.jit(warp_images, static_argnums=2)
    return np.asarray(warp(task.train.images[indices[-1]], warps[-1], input_size))


def test_device_augmentation_matches_opencv(run_on_jax, compact_designs):
    from fer_lab.training.loop import _generate_batches

    task = make_task(COMPACT_CNN, Augment(rotation=40, shift=0.2, zoom=0.2, crop=0.1, flip=True))
    _, recipe = compact_designs[0]
    batches = _generate_batches(task, recipe.batch_size, 20)
    *_, expected = (next(batches).images for _ in range(recipe.steps_per_epoch))
    errors = np.abs(run_on_jax(warp_on_device, task, recipe, 20) - expected)
    assert errors.max() <= 1
    assert errors.mean() < 0.01


def save_member(designs, task, directory):
    from fer_lab.training.population.loop import train_population

    classifier = dict(train_population(designs, task, never_stop))[2].classifier
    classifier.save(directory)
    return classifier.predict(task.validation.images), classifier.parameter_count


def test_saved_member_predicts_on_tensorflow(run_on_jax, compact_designs, tmp_path):
    task = make_task(COMPACT_CNN)
    expected, parameter_count = run_on_jax(save_member, compact_designs, task, tmp_path)
    classifier = COMPACT_CNN.load(tmp_path)
    np.testing.assert_allclose(classifier.predict(task.validation.images), expected, atol=1e-5)
    assert classifier.parameter_count == parameter_count
    assert {layer.compute_dtype for layer in classifier.network.layers} == {"float32"}


def get_selected_trainer(params, enabled):
    """Return the name of the trainer that `Model.fit` calls."""
    with (
        patch.dict("os.environ", FER_LAB_POPULATION=enabled),
        patch(
            "fer_lab.training.population.loop.train_population", return_value=[(0, "population")]
        ),
        patch("fer_lab.training.loop.train_network", return_value="step by step"),
    ):
        return COMPACT_CNN.fit(params, make_task(COMPACT_CNN), never_stop)


@pytest.mark.parametrize(("enabled", "expected"), [("", "step by step"), ("1", "population")])
def test_population_training_needs_its_variable_and_jax(run_on_jax, enabled, expected):
    params = make_candidates("compact_cnn", {})[0]
    assert run_on_jax(get_selected_trainer, params, enabled) == expected
    assert get_selected_trainer(params, enabled) == "step by step"


def train_in_mixed_precision(designs, task):
    with patch("fer_lab.training.population.loop.select_dtype_policy", lambda: "mixed_bfloat16"):
        return train_together(designs, task)


@pytest.mark.slow
def test_mixed_precision_differs_from_float32_by_rounding(run_on_jax, compact_designs):
    arguments = (compact_designs[:1], make_task(COMPACT_CNN))
    [mixed] = run_on_jax(train_in_mixed_precision, *arguments)
    [expected] = run_on_jax(train_together, *arguments)
    assert mixed["weights"].dtype == np.float32
    assert 1e-5 < np.abs(np.subtract(mixed["loss"], expected["loss"])).max() < 0.05


@pytest.mark.slow
def test_resumed_search_of_populations_has_equal_trials(tmp_path, monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "jax")
    monkeypatch.setenv("FER_LAB_POPULATION", "1")
    job = ["experiment=iwoa_cnn_dogs", "model=lenet5", "scale=smoke", "search.population=6"]
    job += ["search.budget=12", "search.baselines=false", "figures=false", "workers=1"]
    run_command(*job, "out=whole", plug_ins=None)
    process = start_command(*job, "out=resumed", plug_ins=None)
    wait_until(lambda: count_lines(tmp_path / "resumed/trials.jsonl") >= 6, seconds=300)
    process.kill()
    process.communicate()
    assert count_lines(tmp_path / "resumed/trials.jsonl") == 6
    run_command(*job, "out=resumed", plug_ins=None)
    assert read_outcome(tmp_path / "resumed") == read_outcome(tmp_path / "whole")


def draw_initial_weights():
    import keras

    from fer_lab.training.numpy_sampling import sample_in_numpy

    with sample_in_numpy():
        initializers = [keras.initializers.HeNormal(seed) for seed in (1, 1, 2)]
        initializers.append(keras.initializers.GlorotUniform(1))
        return [np.asarray(initializer((200, 100))) for initializer in initializers]


def test_numpy_initializers_keep_their_distributions(run_on_jax):
    he_normal, same_seed, other_seed, glorot = run_on_jax(draw_initial_weights)
    assert (he_normal == same_seed).all() and (he_normal != other_seed).any()
    assert he_normal.std() == pytest.approx(np.sqrt(2 / 200), rel=0.02)
    assert np.abs(he_normal).max() == pytest.approx(2 * np.sqrt(2 / 200) / 0.8796, rel=0.01)
    assert np.abs(glorot).max() == pytest.approx(np.sqrt(6 / 300), rel=0.01)
