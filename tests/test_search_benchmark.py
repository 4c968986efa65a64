"""The search benchmark, on recordings whose results can be computed by hand."""

import importlib
import sys
from dataclasses import dataclass, replace
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from helpers import ROOT

from fer_lab.data.samples import Dataset, Sample
from fer_lab.data.task import Examples, Task
from fer_lab.errors import ConfigError
from fer_lab.models.recipe import Architecture
from fer_lab.optimizers.bayes import Bayes
from fer_lab.search.selection import list_finalists
from fer_lab.search.settings import SearchSettings
from fer_lab.search.space import Dimension, Space
from fer_lab.search.trial import Trial, TrialStatus
from fer_lab.search.validation_set import ValidationSet

with mock.patch.object(sys, "path", [str(ROOT / "scripts"), *sys.path]):
    search = importlib.import_module("benchmarks.search")

SPACE = Space(
    {"width": 8, "rate": 0.2},
    {"width": Dimension("categorical", choices=(8, 16)), "rate": Dimension("linear", 0, 1)},
)
EPOCH_COUNT = 9
IMAGE_COUNT = 200


def make_table(count_per_shape=30, stalled=False):
    """A trial's accuracy rises with its rate. The defaults are recorded three times."""
    rng = np.random.default_rng(0)
    shapes = search.recorder.list_candidates(SPACE, count_per_shape)
    candidates = [*shapes[0], *shapes[1], SPACE.defaults, SPACE.defaults]
    labels = np.arange(IMAGE_COUNT) % 2
    trials, codes = [], []
    for params in candidates:
        accuracy = 0.55 + 0.4 * params["rate"]
        predicted = np.where(rng.random(IMAGE_COUNT) < accuracy, labels, 1 - labels)
        codes.append(search.recording.encode_probabilities(0.2 + 0.6 * np.eye(2)[predicted]))
        curve = {
            "loss": [1.0 if stalled else 0.1] * EPOCH_COUNT,
            "validation_accuracy": [accuracy] * EPOCH_COUNT,
        }
        trials.append({"params": params, "seed": 0, "curve": curve, "has_diverged": False})
    split = search.recording.Predictions(labels, np.arange(IMAGE_COUNT) // 2, np.array(codes))
    return search.table.TrialTable(search.recording.Recording(trials, 1.0, [split]), SPACE)


def make_timings():
    """A trial takes 9 s of epochs, 1 s to finish, and 2 s to trace where it must."""
    stock = search.timings.TrialSeconds(2, 2, epoch=1, epoch_validation=0, finish=1, refit=12)
    sides = {"stock": stock, "fer_lab": replace(stock, setup=0)}
    trials = {side: {"width=8": seconds, "width=16": seconds} for side, seconds in sides.items()}
    return search.timings.Timings({"stock": 5, "fer_lab": 5}, 3, trials)


def simulate_fer_lab(table, timeout):
    settings = SimpleNamespace(
        search=SearchSettings(100, 4, timeout=timeout),
        baselines={"defaults": SPACE.defaults, "centre": SPACE.centre},
        search_optimizer=Bayes(),
        space=SPACE,
    )
    objective = search.table.ReplayObjective(table, 0)
    return search.simulation.simulate_fer_lab(objective, make_timings(), settings)


def test_quantized_probabilities_keep_their_class_and_stay_close():
    probabilities = np.random.default_rng(0).dirichlet(np.full(7, 5.0), 2000)
    codes = search.recording.encode_probabilities(probabilities)
    decoded = search.recording.decode_probabilities(codes)
    assert np.array_equal(decoded.argmax(axis=1), probabilities.argmax(axis=1))
    assert np.abs(decoded - probabilities).max() < 0.03


@pytest.mark.parametrize("channel_count", [1, 3])
def test_image_compression_is_lossless(channel_count):
    images = np.random.default_rng(0).integers(256, size=(70, 8, 8, channel_count), dtype=np.uint8)
    content = search.tasks.compress_images(images)
    assert np.array_equal(search.tasks.decompress_images(content, images.shape), images)


def test_second_sample_shares_no_image_with_the_first():
    samples = tuple(
        Sample(f"row_{index}", "ab"[index % 2], np.full((2, 2), index % 20, np.uint8), part=part)
        for index, part in enumerate(["train"] * 40 + ["test"] * 10)
    )
    first = search.tasks.sample_training_images(Dataset(samples), 8)
    second = search.tasks.sample_training_images(Dataset(samples), 100, excluded=first)
    values = [{sample.source[0, 0] for sample in dataset.samples} for dataset in (first, second)]
    assert values[1] == set(range(20)) - values[0]
    assert all(int(sample.path[4:]) < 40 for sample in (*first.samples, *second.samples))


def test_seeds_split_the_held_out_images_differently_and_keep_groups_whole():
    groups = np.arange(100) // 4
    first, second = search.table.split_by_group(groups, 0.5, seed=0)
    assert (len(first), len(second)) == (48, 52)
    assert not set(groups[first]) & set(groups[second])
    assert not np.array_equal(first, search.table.split_by_group(groups, 0.5, seed=1)[0])


def test_close_candidates_get_distinct_trials_of_their_shape():
    objective = search.table.ReplayObjective(make_table(), seed=0)
    candidates = [Trial(index, {"width": 16, "rate": 0.9 + 1e-6 * index}) for index in range(3)]
    recorded = [objective.look_up(candidate).recorded["params"] for candidate in candidates]
    assert len({params["rate"] for params in recorded}) == 3
    assert all(params["width"] == 16 and abs(params["rate"] - 0.9) < 0.1 for params in recorded)
    assert objective.look_up(candidates[0]).recorded["params"] == recorded[0]


def test_recorded_trial_that_is_drawn_twice_is_no_second_finalist():
    objective = search.table.ReplayObjective(make_table(count_per_shape=2), seed=0)
    trials = [objective.look_up(Trial(i, {"width": 8, "rate": i / 10})).trial for i in range(7)]
    finalists = list_finalists(trials, {}, SearchSettings(7, 1, ensemble_size=7))
    predictions = {objective.predict_test(finalist.trial).tobytes() for finalist in finalists}
    assert all(trial.score for trial in trials)
    assert len(finalists) == len(predictions) == 4


def test_seeds_rotate_through_the_recorded_runs_of_the_defaults():
    table = make_table()
    runs = [
        search.table.ReplayObjective(table, seed).look_up(Trial(0, SPACE.defaults)).recorded
        for seed in range(4)
    ]
    assert len({id(run) for run in runs}) == 3
    assert runs[0] is runs[3]


def test_recording_without_the_defaults_is_refused():
    table = make_table()
    split = search.recording.Predictions(table.labels, table.groups, np.ones((62, 200, 2), "uint8"))
    recording = search.recording.Recording(table.trials, 1.0, [split])
    with pytest.raises(ConfigError, match="lack the model's defaults"):
        search.table.TrialTable(recording, replace(SPACE, defaults={"width": 8, "rate": 0.123}))


def test_worker_traces_a_shape_once_and_waits_for_the_search():
    workers = search.simulation.SimulatedWorkers(make_timings(), "fer_lab")
    shapes = ["width=8", "width=8", "width=8", "width=16"]
    assert [workers.schedule_trial(shape, EPOCH_COUNT) for shape in shapes] == [17, 17, 27, 29]
    workers.now = 40
    assert workers.schedule_trial("width=8", 1) == 42


def test_fer_lab_starts_no_trial_after_its_timeout():
    finished, baselines = simulate_fer_lab(make_table(), timeout=18)
    assert [entry.end_seconds for entry in baselines.values()] == [17, 17]
    assert len(finished) == 4
    assert {entry.end_seconds for entry in finished[2:]} <= {27, 29}


def test_stalled_trial_stops_early_and_is_never_deployed():
    result = search.table.ReplayObjective(make_table(stalled=True), 0).look_up(
        Trial(0, SPACE.defaults)
    )
    should_stop = search.simulation.EarlyStopping(chance_level_loss=1.0)
    trial, epoch_count = search.simulation.apply_early_stopping(result, should_stop)
    assert (trial.status, trial.score) == (TrialStatus.STALLED, None)
    assert epoch_count < EPOCH_COUNT


def test_optuna_starts_with_the_defaults_and_pruning_saves_time():
    def simulate(pruner_name):
        objective = search.table.ReplayObjective(make_table(), 0)
        return search.simulation.simulate_optuna(objective, make_timings(), pruner_name, 125)

    unpruned = simulate("no pruner")
    assert unpruned[0].trial.params == SPACE.defaults
    assert [entry.end_seconds for entry in unpruned] == sorted([*range(17, 126, 12)] * 2)
    for pruner_name in ("percentile", "hyperband"):
        indices = [entry.trial.trial for entry in simulate(pruner_name)]
        assert max(indices) >= len(unpruned) > len(indices)


def test_woa_waits_for_each_generation():
    timings = make_timings()
    timings.trials["stock"]["width=16"] = replace(timings.trials["stock"]["width=16"], epoch=2)
    objective = search.table.ReplayObjective(make_table(), 0)
    finished = search.simulation.simulate_mealpy(objective, timings, horizon=100)
    ends = {entry.trial.trial: entry.end_seconds for entry in finished}
    assert finished[0].trial.params == SPACE.defaults
    assert {ends[index] - max(ends[i] for i in range(6)) for index in (6, 7)} <= {12, 21}


def test_history_selects_on_validation_and_charges_the_refit_of_a_single_winner():
    labels = np.array([0, 1, 0, 1])
    test_classes = {0: [0, 1, 0, 1], 1: [0, 1, 0, 0], 2: [1, 0, 1, 0]}
    predictions = SimpleNamespace(
        validation=ValidationSet(labels, np.arange(4)),
        test_labels=labels,
        predict_validation=None,
        predict_test=lambda trial: np.eye(2)[test_classes[trial.trial]],
    )
    finished = [
        search.deployment.FinishedTrial(
            Trial(index, {"rate": index}, score, TrialStatus.COMPLETE, loss=1), end_seconds, 100
        )
        for index, (score, end_seconds) in enumerate([(0.5, 20), (0.7, 10), (0.6, 30)])
    ]
    history = search.deployment.compute_history(
        finished, SearchSettings(3, 1), predictions, None, 2
    )
    assert history == [(122, 1), (122, 0.75), (132, 0.75)]


def test_speedup_and_lead_compare_the_mean_curves():
    def sample(*histories):
        return np.array([search.deployment.sample_history(history, 100) for history in histories])

    peer = sample([(10, 0.5), (89.5, 0.7)], [(10, 0.5)])
    ours = sample([(20, 0.5), (30, 0.72)], [(20, 0.52), (101, 0.9)])
    comparison = search.summary.compare_curves(ours, peer)
    assert (comparison["peer_seconds"], comparison["our_seconds"]) == (90, 30)
    assert (comparison["speedup"][0], comparison["lead"][0]) == (3, 2)
    assert comparison["horizon_speedup"][0] == 3.33
    missed = search.summary.compare_curves(peer, ours)
    assert (missed["our_seconds"], missed["speedup"]) == (None, [0, 0, 0])


def test_portfolio_prefers_a_candidate_that_corrects_the_others_errors():
    labels = np.zeros(4, int)
    confidences = np.array([[0.9, 0.9, 0.9, 0.2], [0.9, 0.9, 0.9, 0.3], [0.6, 0.6, 0.6, 1.0]])
    probabilities = np.stack([confidences, 1 - confidences], axis=2)
    assert search.portfolio.select_greedily([(probabilities, labels)], [0], 1) == [0, 2]


@pytest.mark.parametrize("task_name", search.tasks.TASK_NAMES)
def test_published_recordings_hold_the_models_defaults_portfolio_and_shapes(task_name):
    task = search.replay.ReplayTask.read(task_name, ROOT / "results/published/search", 120, False)
    objective = search.table.ReplayObjective(task.table, seed=0)
    space = task.settings.space
    for point in task.settings.search.initial_points:
        params = space.defaults | point
        recorded = objective.look_up(Trial(0, params)).recorded
        assert recorded["params"] == pytest.approx(params, rel=0.01)
    assert set(task.table.shapes) == set(task.timings.trials["stock"])
    assert len(set(task.table.shapes)) == len(search.recorder.list_shapes(space))


@dataclass(frozen=True)
class FixedWeights(Architecture):
    """Draws the same initial weights under any trainer."""

    architecture: Architecture

    def build(self, classes):
        network = self.architecture.build(classes)
        rng = np.random.default_rng(0)
        for variable in network.trainable_weights:
            variable.assign(rng.normal(0, 0.02, variable.shape) + (variable.name == "gamma"))
        return network

    def optimizer(self):
        return self.architecture.optimizer()


@pytest.mark.slow
def test_stock_keras_peer_trains_what_fer_lab_trains():
    from fer_lab.training.loop import train_network

    settings = search.tasks.read_task_settings()
    rng = np.random.default_rng(0)
    images = rng.integers(256, size=(64, *settings.model.input.shape), dtype=np.uint8)
    task = Task(Examples(images, np.arange(64) % 3), None, 3, settings.augment, seed=0)
    architecture, recipe = settings.model.design(settings.space.centre, task)
    architecture = FixedWeights(architecture)
    recipe = replace(recipe, epochs=2, steps_per_epoch=2, learning_rate=lambda step: 0.02 * step)
    expected = train_network(architecture, recipe, task, lambda *_: None).classifier.predict(images)
    stock = search.live.stock_keras.fit_network(architecture, recipe, task, lambda *_: False)
    untrained = replace(stock, network=architecture.build(3))
    training_effect = np.abs(untrained.predict(images) - expected).max()
    assert np.abs(stock.predict(images) - expected).max() < 0.01 * training_effect
