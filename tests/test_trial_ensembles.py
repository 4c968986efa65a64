"""The selection of a winner and of an ensemble, and the saved ensemble."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from helpers import ROOT, TOY, compose_config, plan_run, read_outcome, run_inline
from toy_plug_ins import Neighbours

from fer_lab.cli.config import read_settings
from fer_lab.data.cache import Cache
from fer_lab.execution import InlineWorkers
from fer_lab.inference.export import export_model
from fer_lab.inference.saved_model import SavedModel
from fer_lab.io.tables import read_table
from fer_lab.pipeline.stages import prepare_data
from fer_lab.pipeline.validation import plan_validation
from fer_lab.progress import Progress
from fer_lab.reporting.summary import list_findings, make_score_table
from fer_lab.runs.directory import RunDirectory
from fer_lab.search.ensembling import select_ensemble_size
from fer_lab.search.selection import select_model
from fer_lab.search.settings import SearchSettings
from fer_lab.search.trial import Trial, TrialStatus, rank_trials
from fer_lab.search.validation_set import ValidationSet

JOB = [*TOY, "data.dogs=20", "figures=false", "optimizer=random", "search.budget=8"]
IMAGE_COUNT = 100
VALIDATION = ValidationSet(np.zeros(IMAGE_COUNT, int), np.arange(IMAGE_COUNT))


def make_predictions(wrong_rows):
    """Return confident probabilities of two classes, where the first is always the label."""
    first = np.full(IMAGE_COUNT, 0.9)
    first[wrong_rows] = 0.2
    return np.column_stack([first, 1 - first])


def test_members_with_different_mistakes_are_averaged():
    predictions = [make_predictions(slice(start, start + 20)) for start in (0, 20, 40)]
    assert select_ensemble_size(predictions, VALIDATION) == 3


def test_slightly_worse_member_joins_only_a_helpful_ensemble_on_one_split():
    first, second = make_predictions(slice(0, 20)), make_predictions(slice(5, 25))
    slightly_worse = make_predictions(slice(0, 22))
    assert select_ensemble_size([first, slightly_worse], VALIDATION) == 1
    predictions = [first, second, slightly_worse]
    assert select_ensemble_size(predictions, VALIDATION) == 3
    assert select_ensemble_size(predictions, replace(VALIDATION, is_cross_validated=True)) == 2


def test_member_that_only_adds_mistakes_is_left_out():
    predictions = [make_predictions(slice(0, 20)), make_predictions(slice(0, 60))]
    assert select_ensemble_size(predictions, VALIDATION) == 1


@pytest.mark.parametrize(
    ("corrected_count", "groups", "expected"),
    [
        (3, np.arange(IMAGE_COUNT), "defaults"),  # by a sign test, p = 0.25
        (12, np.arange(IMAGE_COUNT), "search"),  # p = 0.0005
        (12, np.arange(IMAGE_COUNT) // 4, "defaults"),  # three groups of four
    ],
)
def test_defaults_stay_unless_beaten_by_more_than_chance(corrected_count, groups, expected):
    def make_trial(wrong_count):
        score = 1 - wrong_count / IMAGE_COUNT
        return Trial(0, {"wrong": wrong_count}, score, TrialStatus.COMPLETE, loss=1)

    selection = select_model(
        [make_trial(30 - corrected_count)],
        {"defaults": make_trial(30)},
        SearchSettings(1, 1, keep_defaults=True),
        ValidationSet(VALIDATION.labels, groups),
        lambda trial: make_predictions(slice(0, trial.params["wrong"])),
    )
    assert (selection.winner.source, selection.kept_defaults) == (expected, expected == "defaults")


@pytest.mark.parametrize(("is_cross_validated", "expected_size"), [(False, 2), (True, 1)])
def test_ensemble_on_folds_must_also_beat_defaults(is_cross_validated, expected_size):
    predictions = {
        "defaults": make_predictions(slice(0, 22)),
        "other": make_predictions(slice(2, 23)),
    }
    defaults = Trial(0, {"name": "defaults"}, 0.78, TrialStatus.COMPLETE, loss=1)
    selection = select_model(
        [Trial(0, {"name": "other"}, 0.79, TrialStatus.COMPLETE, loss=1)],
        {"defaults": defaults},
        SearchSettings(1, 1, keep_defaults=True, ensemble_size=2),
        replace(VALIDATION, is_cross_validated=is_cross_validated),
        lambda trial: predictions[trial.params["name"]],
    )
    assert (selection.winner.trial, len(selection.members)) == (defaults, expected_size)


def test_members_stay_within_max_parameter_count_together():
    trials = [
        Trial(index, {"start": 20 * index}, 0.8, TrialStatus.COMPLETE, loss=1, parameter_count=400)
        for index in range(3)
    ]
    selection = select_model(
        trials,
        {},
        SearchSettings(1, 1, ensemble_size=3, max_parameter_count=1000),
        VALIDATION,
        lambda trial: make_predictions(slice(trial.params["start"], trial.params["start"] + 20)),
    )
    assert len(selection.members) == 2


def test_best_of_many_needs_larger_gain_on_folds():
    """Seven corrections and no new mistake have p = 0.016 by a sign test, or 0.47 among 30."""
    validation = replace(VALIDATION, is_cross_validated=True)
    better, reference = make_predictions(slice(0, 23)), make_predictions(slice(0, 30))
    assert validation.is_significantly_better(better, reference, candidate_count=1)
    assert not validation.is_significantly_better(better, reference, candidate_count=30)


def test_image_scores_average_to_balanced_accuracy():
    validation = ValidationSet(np.array([0, 0, 0, 1]), np.arange(4), "balanced_accuracy")
    probabilities = np.eye(2)[[0, 1, 1, 1]]
    assert validation.score_images(probabilities).mean() == pytest.approx((1 / 3 + 1) / 2)


@pytest.fixture
def full_ensemble(monkeypatch):
    monkeypatch.setattr("fer_lab.search.selection.select_ensemble_size", lambda p, _: len(p))


def read_probabilities(path):
    rows = read_table(path)
    return np.array([[float(v) for k, v in row.items() if k.startswith("p_")] for row in rows])


def test_ensemble_is_mean_of_trials_own_models(full_ensemble, monkeypatch):
    job = [*JOB, "search.ensemble_size=3"]
    fit = Neighbours.fit

    def fit_only_trials(self, params, task, should_stop):
        assert task.validation is not None
        return fit(self, params, task, should_stop)

    monkeypatch.setattr(Neighbours, "fit", fit_only_trials)
    directory = run_inline(*job)
    metrics = directory.read_metrics()
    assert len(metrics["ensemble"]["members"]) == 3
    assert metrics["ensemble"]["members"][0] == metrics["best"]
    assert [row[0] for row in make_score_table(metrics)[1:3]] == [
        "Ensemble of 3, tuned by random",
        "Single winner",
    ]
    assert any(" ms a prepared image" in finding for finding in list_findings(directory))

    plan = plan_run(*job)
    data = prepare_data(plan, Cache(plan.settings.store.cache, InlineWorkers(), Progress()))
    [task] = plan_validation(plan.settings, data).objective.tasks
    expected = [
        fit(Neighbours(), member["params"], task, None).classifier.predict(
            data.get_examples("test").images
        )
        for member in metrics["ensemble"]["members"]
    ]
    actual = read_probabilities(directory.predictions)
    np.testing.assert_allclose(actual, np.mean(expected, axis=0), atol=1e-6)
    single = read_probabilities(directory.get_predictions_path("single"))
    np.testing.assert_allclose(single, expected[0], atol=1e-6)


def test_only_best_trials_and_baselines_keep_weights():
    directory = run_inline(*JOB, "search.ensemble_size=2")
    kept = [*rank_trials(directory.trials.read())[:2], *directory.baseline_trials.read()]
    actual = {path.name.partition("-")[0] for path in directory.candidates.glob("*-weights.npz")}
    assert actual == {trial.key for trial in kept}
    assert len(list(directory.candidates.glob("*-predictions.npz"))) == 8 + 2


def test_deleted_candidates_are_trained_again(full_ensemble):
    directory = run_inline(*JOB, "out=run", "search.budget=4")
    shutil.rmtree(directory.candidates)
    run_inline(*JOB, "out=run")
    assert read_outcome(directory.path) == read_outcome(run_inline(*JOB, "out=unbroken").path)


def test_members_are_refitted_after_inner_folds_and_on_all_images(full_ensemble):
    folds = ["search.folds=2", "search.repeats=2", "search.keep_defaults=false"]
    directory = run_inline(*JOB, *folds, "search.ensemble_size=2", "refit_all=true")
    assert directory.read_metrics()["ensemble"]["refitted"]
    for name, trained_on in (("best", "train+validation"), ("all", "train+validation+test")):
        manifest = directory.read_manifest(name)
        assert (manifest["trained_on"], len(manifest["members"])) == (trained_on, 2)


def test_cheap_trials_are_scored_on_repeated_folds():
    job = ["model=hog_svm", "scale=smoke", "data.dogs=20", "search.budget=2", "figures=false"]
    search = run_inline(*job).read_metrics()["search"]
    assert (search["folds"], search["repeats"]) == (5, 3)


def test_paper_experiments_keep_published_single_winner():
    names = {path.stem for path in ROOT.glob("configs/experiment/*.yaml")}
    names -= {"default", "best", "best_fer2013", "benchmark_functions"}
    names -= {"compact_cnn", "compact_cnn_fer2013"}
    assert len(names) == 8
    for name in names:
        search = read_settings(compose_config(f"experiment={name}")).search
        assert (search.ensemble_size, search.folds, search.initial_points) == (1, 1, ())
        assert not (search.keep_defaults or search.surrogate)


def test_exported_ensemble_matches_its_predictions(tmp_path):
    pytest.importorskip("tf2onnx", reason="needs the export extra")
    import onnxruntime

    directory = RunDirectory(ROOT / "tests/saved_runs/format_5")
    arrays = directory.read_report_arrays()
    session = onnxruntime.InferenceSession(export_model(SavedModel.open(directory.path), tmp_path))
    [actual] = session.run(None, {"pictures": arrays["mistakes"].astype(np.float32)})
    rows = arrays["mistake_rows"]
    np.testing.assert_allclose(actual, read_probabilities(directory.predictions)[rows], atol=1e-4)
    single = read_probabilities(directory.get_predictions_path("single"))[rows]
    assert np.abs(actual - single).max() > 1e-3
