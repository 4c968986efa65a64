"""Which model a run saves, and what it says about that."""

import json
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from helpers import PLUG_INS, ROOT, TOY, plan_run, read_outcome, run_command, run_inline
from toy_plug_ins import Neighbours

import fer_lab
from fer_lab.cli.study_request import read_request
from fer_lab.data.images import read_image
from fer_lab.data.readers.synthetic.drawn_dogs import DrawnDogs
from fer_lab.errors import TransientError
from fer_lab.faces.boxes import Face
from fer_lab.faces.framing import crop_face
from fer_lab.inference.export import export_model
from fer_lab.inference.saved_model import SavedModel
from fer_lab.io.tables import read_table
from fer_lab.models.class_weights import apply_class_weights, estimate_class_weights
from fer_lab.reporting.summary import format_headline, list_findings

QUICK = [*TOY, "figures=false"]


class ResourceExhaustedError(Exception):
    """Named as TensorFlow's."""


@dataclass(frozen=True)
class FaultyModel(Neighbours):
    """Runs out of memory at the sharpness given in `oom.txt`, and collapses on large sets."""

    collapses_above: int = 1000

    def fit(self, params, task, should_stop):
        with Path("fits.txt").open("a") as log:
            log.write(f"{params}\n")
        if Path("oom.txt").exists() and params["sharpness"] > float(Path("oom.txt").read_text()):
            raise ResourceExhaustedError("Graph execution error")
        if len(task.train) > self.collapses_above:
            task = replace(task, train=task.train.select(np.arange(1)))
        return super().fit(params, task, should_stop)


FAULTY = [*QUICK, "model._target_=test_selection.FaultyModel"]


def test_baseline_that_beats_every_trial_is_saved():
    job = [*QUICK, "optimizer=random", "search.metric=neg_log_loss"]
    job += ["model.params.sharpness=2", "model.space.sharpness.low=200"]  # overconfident trials
    directory = run_inline(*job)
    metrics = directory.read_metrics()
    assert metrics["validation"]["score"] > max(trial.score for trial in directory.trials.read())
    assert metrics["best"]["source"] == "defaults"
    assert directory.read_manifest()["params"]["sharpness"] == 2
    assert "No trial beat the untuned defaults" in directory.report.read_text()
    assert (
        run_inline(*job, "search.baselines_compete=false").read_manifest()["params"]["sharpness"]
        > 2
    )


def test_collapsed_refit_on_every_image_is_not_deployed():
    job = [*FAULTY, "optimizer=none", "+model.collapses_above=80", "refit_all=true"]
    directory = run_inline(*job)
    assert directory.read_manifest()["trained_on"] == "train+validation"
    assert not directory.get_model_path("all").exists() and plan_run(*job).is_finished
    assert "The refit on every image was rejected" in directory.report.read_text()


def test_fallbacks_are_reported_with_their_subset():
    job = [*FAULTY, "optimizer=random", "+model.collapses_above=60", "search.subset=50"]
    notes = [note for note in list_findings(run_inline(*job)) if "did worse than its trial" in note]
    assert all("at most 50 images" in note for note in notes)
    assert "the winner" in notes[0] and "the untuned defaults" in notes[1]


@pytest.mark.parametrize("optimizer", ["random", "woa"])
def test_lost_trials_are_counted_and_retried_to_same_result(optimizer):
    job = [*FAULTY, f"optimizer={optimizer}", "search.budget=10"]
    expected = read_outcome(run_inline(*job, "out=unbroken").path)
    Path("oom.txt").write_text("10")
    directory = run_inline(*job, "out=run")
    trials = [*directory.trials.read(), *directory.baseline_trials.read()]
    lost = [trial for trial in trials if trial.status == "lost"]
    assert 2 < len(lost) < len(trials) and {trial.score for trial in lost} == {None}
    assert f"{len(lost)} trial(s) were lost" in directory.report.read_text()
    Path("oom.txt").unlink()
    Path("fits.txt").unlink()
    assert read_outcome(run_inline(*job, "out=run").path) == expected
    finished = {str(trial.params) for trial in trials if trial.status == "complete"}
    refitted = {str(directory.read_manifest(name)["params"]) for name in ("best", "centre")}
    assert not finished & set(Path("fits.txt").read_text().splitlines()) - refitted


def test_killed_worker_loses_trial_and_terminal_says_so():
    job = [*QUICK, "optimizer=random", "search.budget=3", "search.baselines=false", "out=run"]
    assert "1 trial(s) were lost" in run_command(*job, "model.crash_above=100", "workers=1")


def test_machine_fault_in_refit_is_not_saved(monkeypatch):
    fit = Neighbours.fit

    def fit_small_sets(self, params, task, should_stop):
        if len(task.train) > 60:
            raise RuntimeError("RESOURCE_EXHAUSTED: while trying to allocate 8 GB")
        return fit(self, params, task, should_stop)

    job = [*QUICK, "search.ensemble_size=1"]
    with monkeypatch.context() as patch, pytest.raises(TransientError, match="A refit was lost"):
        patch.setattr(Neighbours, "fit", fit_small_sets)
        run_inline(*job)
    assert run_inline(*job).read_manifest("centre")["trained_on"]


def test_class_weights_equal_bayes_rule_by_hand():
    probabilities = np.array([[0.99, 0.01], [0.81, 0.19]])
    weights = estimate_class_weights(probabilities)  # the priors are 0.9 and 0.1
    assert apply_class_weights(probabilities, weights)[:, 1] == pytest.approx(
        [0.1 / 1.2, 1.9 / 2.8]
    )


@pytest.fixture(scope="module")
def imbalanced(tmp_path_factory):
    root = tmp_path_factory.mktemp("imbalanced")
    DrawnDogs(dogs=300).write(root)
    for label in ("angry", "fear", "happy"):
        shutil.rmtree(root / label)
    for path in sorted(root.glob("sad/*"))[30:]:
        path.unlink()
    return ["data=folder", f"data.root={root}", "crop=none", "optimizer=none", "scale=smoke"]


def test_rare_class_is_predicted_unless_accuracy_is_requested(imbalanced):
    job = [*imbalanced, "model=hog_svm", "figures=false"]
    metrics = run_inline(*job).read_metrics()
    by_accuracy = run_inline(*job, "search.metric=accuracy").read_metrics()
    assert metrics["test"]["confusion"][1][1] > by_accuracy["test"]["confusion"][1][1]
    assert "balanced" in format_headline(metrics) and "balanced" not in format_headline(by_accuracy)


def test_explicit_settings_are_not_adapted(imbalanced):
    def resolve_settings(*overrides):
        settings = plan_run(*TOY, *overrides).settings
        return settings.search.metric, settings.augment.balance, settings.equal_priors

    assert resolve_settings() == ("accuracy", False, False)
    assert resolve_settings(*imbalanced) == ("balanced_accuracy", True, True)
    assert resolve_settings(*imbalanced, "augment.balance=false") == (
        "balanced_accuracy",
        False,
        True,
    )
    assert resolve_settings(*imbalanced, "search.metric=neg_log_loss") == (
        "neg_log_loss",
        False,
        False,
    )
    for study in read_request("all", [], ROOT / "experiments").studies.values():
        overrides = " ".join(study.settings).split()
        assert resolve_settings(*imbalanced, *overrides) == ("accuracy", False, False)


@pytest.mark.slow
def test_saved_and_exported_network_keep_class_weights(imbalanced):
    pytest.importorskip("tf2onnx", reason="needs the export extra")
    directory = run_inline(*imbalanced, "model=lenet5", "figures=false")
    rows, saved = read_table(directory.predictions), SavedModel.open(directory.path)
    paths = [Path(imbalanced[1].partition("=")[2], row["path"]) for row in rows]
    expected = [float(row["p_sad"]) for row in rows]
    actual = [
        reading.probabilities["sad"] for reading in fer_lab.load(directory.path).predict(paths)
    ]
    assert actual == pytest.approx(expected, abs=1e-4)
    crops = np.array(
        [crop_face(read_image(path), Face(), saved.input_spec) for path in paths], "f4"
    )
    assert saved.model.load(saved.directory).predict(crops)[:, 1] != pytest.approx(
        expected, abs=1e-3
    )
    session = onnxruntime.InferenceSession(export_model(saved, Path("exported")))
    [exported] = session.run(None, {session.get_inputs()[0].name: crops})
    assert exported[:, 1] == pytest.approx(expected, abs=1e-4)


@pytest.mark.slow
def test_caveats_follow_scores_into_sweep_and_comparison(dogs):
    for path in dogs.glob("*/*1?.png"):
        path.unlink()
    job = ["-m", *QUICK, "optimizer=none", "data=folder", "data.root=dogs", "seed=0,1", "out=runs"]
    sweep, comparison = run_command(*job), run_command("runs=runs", "out=page", module="compare")
    assert "Classes: angry 10, fear 10," in sweep
    record = json.loads(Path("page/compare.json").read_text())["problems"][0]["methods"]["none"]
    for text in (sweep, comparison, Path("page/report.html").read_text(), str(record)):
        assert "In 2 of 2 runs: The test split holds only 10 image(s)" in text
        assert "subjects are unknown" in text
    assert "small test split; subjects unknown" in Path("page/tables/summary.tex").read_text()


def test_unused_augmentation_is_not_drawn():
    directory = run_inline("model=hog_svm", "model.enlarge_to=0", "optimizer=none", "scale=smoke")
    assert not directory.read_metrics()["model"]["augmented"]
    assert {"crops", "augmentations"} & {path.stem for path in directory.figures.iterdir()} == {
        "crops"
    }


def test_variant_is_labelled_as_one():
    for option in (path.stem for path in (ROOT / "configs/optimizer").glob("*.yaml")):
        assert plan_run(*TOY, f"optimizer={option}").settings.optimizer_label == option
    variant = plan_run(*TOY, "optimizer=iwoa", "optimizer.mutation=false")
    assert variant.settings.optimizer_label == "iwoa (mutation=False)"


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("optimizer=mine benchmark.optimizers=[mine,woa]", "mine, woa on"),
        ("optimizer=mine benchmark.optimizers=[woa]", "woa, mine on"),
        ("optimizer.mutation=false benchmark.optimizers=[iwoa]", "iwoa, iwoa (mutation=False) on"),
    ],
)
def test_benchmark_lists_each_optimizer_once(overrides, expected):
    plug_ins = shutil.copytree(PLUG_INS, Path("plug_ins"))
    shutil.copy(plug_ins / "optimizer/climber.yaml", plug_ins / "optimizer/mine.yaml")
    job = ["experiment=benchmark_functions", "dry_run=true", *overrides.split()]
    lines = run_command(*job, plug_ins=plug_ins).splitlines()
    assert any(line.startswith(expected) for line in lines)
