"""Timeouts, stop conditions, initial points, and the extension of a run."""

import json
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
from helpers import TOY, plan_run, read_outcome, run_inline
from toy_plug_ins import Neighbours

from fer_lab.errors import ConfigError, OutputConflictError
from fer_lab.execution import InlineWorkers, LocalExecutor
from fer_lab.pipeline.experiment import run_plan
from fer_lab.pipeline.run_summary import estimate_training_seconds
from fer_lab.progress import Progress
from fer_lab.reporting.summary import list_findings
from fer_lab.runs.directory import RunDirectory
from fer_lab.search.clock import SearchClock
from fer_lab.search.objective import Objective
from fer_lab.search.trial import TrialStatus

JOB = [*TOY, "data=stripes", "figures=false", "search.population=4"]


@pytest.fixture
def trial_fits(monkeypatch):
    """The parameters of each training of a trial. Refits have no validation split."""
    fits = []
    fit = Neighbours.fit

    def record_fit(self, params, task, should_stop):
        if task.validation is not None:
            fits.append(tuple(params.values()))
        return fit(self, params, task, should_stop)

    monkeypatch.setattr(Neighbours, "fit", record_fit)
    return fits


@pytest.fixture
def counting_clock(monkeypatch, trial_fits):
    """Each trial takes one second."""
    monkeypatch.setattr(SearchClock, "elapsed_seconds", property(lambda self: len(trial_fits)))


@pytest.mark.parametrize("optimizer", ["woa", "bayes"])
def test_larger_timeout_continues_to_result_of_unbroken_run(optimizer, trial_fits, counting_clock):
    job = [*JOB, f"optimizer={optimizer}", "search.budget=12"]
    directory = run_inline(*job, "search.timeout=5", "out=run")
    assert len(trial_fits) == 5
    assert directory.read_metrics()["search"]["stopped_by"] == "timeout"
    assert any("search.timeout ended" in finding for finding in list_findings(directory))
    assert plan_run(*job, "search.timeout=5", "out=run").is_finished

    run_inline(*job, "search.timeout=100", "out=run")
    assert len(trial_fits) == len(set(trial_fits))
    archive = RunDirectory(directory.path / ".previous/1")
    assert archive.read_metrics()["best"]["params"] == archive.read_manifest()["params"]
    assert archive.predictions.exists()
    assert any("had scored 1 earlier result" in finding for finding in list_findings(directory))
    assert read_outcome(directory.path) == read_outcome(run_inline(*job, "out=unbroken").path)


def test_timeout_saves_single_winner_without_refit(monkeypatch, counting_clock):
    monkeypatch.setattr("fer_lab.search.selection.select_ensemble_size", lambda *_: 1)
    job = [*JOB, "optimizer=random", "search.budget=12", "out=run"]
    with monkeypatch.context() as patch:
        patch.delattr(Objective, "refit")
        directory = run_inline(*job, "search.timeout=5")
    assert "ensemble" not in directory.read_metrics()
    assert directory.read_manifest()["trained_on"] == "train"
    assert any("were not refitted" in finding for finding in list_findings(directory))

    run_inline(*job, "search.timeout=100")
    assert directory.read_manifest()["trained_on"] == "train+validation"
    assert not any("were not refitted" in finding for finding in list_findings(directory))


@pytest.mark.parametrize(("ensemble_size", "refit_count"), [(8, 0), (1, 3)])
def test_estimate_counts_refits_only_where_timeout_leaves_them(
    monkeypatch, ensemble_size, refit_count
):
    monkeypatch.setattr(Neighbours, "estimate_seconds", lambda *_: 10, raising=False)
    plan = plan_run(*JOB, "search.timeout=15", f"search.ensemble_size={ensemble_size}")
    assert estimate_training_seconds(plan, worker_count=1) == 15 + 10 + 10 * refit_count


def test_timeout_cancels_queued_trials():
    job = [*JOB, "optimizer=woa", "model.pause=0.3", "search.population=40", "search.budget=40"]
    plan = plan_run(*job, "search.timeout=1", "evaluate_test=false")
    with closing(LocalExecutor().start(1)) as workers:
        run_plan(plan, lambda: workers, Progress())
    assert 1 <= len(plan.directory.trials.read()) <= 4
    assert plan.directory.read_timings()["search_seconds"] >= 1


@pytest.mark.parametrize("out", [["out=run"], []], ids=["out", "default directory"])
def test_zero_timeout_finishes_interrupted_search(out, trial_fits):
    class InterruptingWorkers(InlineWorkers):
        def submit(self, function, item):
            if len(trial_fits) == 7:
                raise KeyboardInterrupt
            return super().submit(function, item)

    job = [*JOB, "optimizer=woa", "search.budget=20", *out]
    plan = plan_run(*job)
    with pytest.raises(KeyboardInterrupt):
        run_plan(plan, InterruptingWorkers, Progress())
    recorded = plan.directory.trials.read()
    directory = run_inline(*job, "search.timeout=0")
    assert len(trial_fits) == 7
    assert directory.trials.read() == recorded
    assert directory == plan.directory and directory.read_metrics()["test"]
    assert plan_run(*job, "search.timeout=0").is_finished
    assert len(run_inline(*job).trials.read()) == 20


def test_lost_trial_is_retried_after_timeout(trial_fits, counting_clock):
    job = [*JOB, "optimizer=random", "search.budget=20", "search.timeout=8", "out=run"]
    directory = run_inline(*job)
    expected = read_outcome(directory.path)
    trials = directory.trials.read()
    directory.trials.path.unlink()
    directory.report.unlink()
    for trial in trials:
        lost = replace(trial, status=TrialStatus.LOST, score=None)
        directory.trials.append(lost if trial.trial == 1 else trial)
    assert read_outcome(run_inline(*job).path) == expected
    assert len(trial_fits) == 8 + 1


def test_timeout_waits_for_first_score():
    points = "search.initial_points=[{sharpness:-1},{sharpness:-2},{sharpness:3}]"
    space = "model.space.sharpness={kind:linear,low:-9,high:9}"
    trials = run_inline(*JOB, "optimizer=woa", space, points, "search.timeout=0").trials.read()
    assert [trial.status for trial in trials] == ["impossible", "impossible", "complete"]


def test_extension_scores_test_split_only_on_request():
    run_inline(*JOB, "search.budget=4")
    assert run_inline(*JOB, "search.budget=6", "evaluate_test=false").read_metrics()["test"] is None


@pytest.mark.parametrize("optimizer", ["random", "bayes", "woa search.surrogate=true"])
def test_larger_budget_equals_unbroken_run_without_schedule(optimizer, trial_fits):
    job = [*JOB, *f"optimizer={optimizer}".split()]
    first = run_inline(*job, "search.budget=6")
    extended = run_inline(*job, "search.budget=9")
    assert len(trial_fits) == len(set(trial_fits))
    assert len(first.trials.read()) == 6 and first.is_finished
    unbroken = run_inline(*job, "search.budget=9", "out=unbroken")
    assert read_outcome(extended.path) == read_outcome(unbroken.path)


def test_larger_budget_restarts_schedule_and_reports_it(trial_fits):
    job = [*JOB, "optimizer=gwo", "out=run"]
    first_trials = run_inline(*job, "search.budget=12").trials.read()
    directory = run_inline(*job, "search.budget=20")
    trials = directory.trials.read()
    assert (trials[:12], len(trials)) == (first_trials, 20)
    assert len(trial_fits) == len(set(trial_fits))
    assert not {t.key for t in trials[12:16]} <= {t.key for t in first_trials}
    assert directory.read_metrics()["search"]["restarted_at"] == 12
    assert any("was extended" in finding for finding in list_findings(directory))

    expected = read_outcome(directory.path)
    lines = directory.trials.path.read_text().splitlines(keepends=True)
    directory.trials.path.write_text("".join(lines[:17]))
    directory.report.unlink()
    assert read_outcome(run_inline(*job, "search.budget=20").path) == expected
    assert run_inline(*job, "search.budget=26").trials.read()[:12] == first_trials


def test_larger_budget_extends_each_outer_fold():
    job = [*JOB, "optimizer=random", "split.folds=2", "out=run"]
    run_inline(*job, "search.budget=4")
    directory = run_inline(*job, "search.budget=6")
    assert directory.read_metrics()["search"]["evaluations"] == 12


@pytest.mark.parametrize("change", ["search.budget=5", "search.timeout=9", "search.population=3"])
def test_finished_run_refuses_lower_limit_or_other_setting(change):
    job = [*JOB, "search.budget=6", "out=run"]
    run_inline(*job)
    with pytest.raises(OutputConflictError, match="holds another run"):
        plan_run(*job, change)


def test_target_score_ends_search_with_its_generation():
    directory = run_inline(*JOB, "optimizer=woa", "search.budget=20", "search.target_score=0.6")
    search = directory.read_metrics()["search"]
    assert (search["stopped_by"], search["evaluations"]) == ("target_score", 4)


def test_search_ends_after_trials_without_improvement():
    job = [*JOB, "optimizer=bayes", "optimizer.ahead=0", "search.budget=30"]
    directory = run_inline(*job, "search.max_trials_without_improvement=3")
    scores = [trial.score for trial in directory.trials.read()]
    assert len(scores) == scores.index(max(scores)) + 1 + 3


def test_model_above_max_parameter_count_is_impossible(monkeypatch, trial_fits):
    def count_parameters(self, params, task):
        return 1000 // params["coarseness"]

    monkeypatch.setattr(Neighbours, "count_parameters", count_parameters, raising=False)
    job = [*JOB, "optimizer=random", "search.budget=8", "search.max_parameter_count=500"]
    directory = run_inline(*job)
    for trial in directory.trials.read():
        assert (trial.status == "impossible") == (trial.params["coarseness"] == 1)
    assert {coarseness for _, coarseness in trial_fits} == {2, 4}


@pytest.mark.parametrize("optimizer", ["woa", "bayes", "tpe", "random", "climber"])
def test_initial_points_are_first_trials(optimizer):
    points = "search.initial_points=[{sharpness:7,coarseness:4},{coarseness:2}]"
    trials = run_inline(*JOB, f"optimizer={optimizer}", points).trials.read()
    assert [list(trial.params.values()) for trial in trials[:2]] == [[7, 4], [100, 2]]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("search.initial_points=[{sharpnes:7}]", "sharpnes is not in model.params"),
        ("search.initial_points=[{},{sharpness:301}]", r"\[1\]: sharpness=301 lies outside"),
        ("search.initial_points=[{},{},{},{},{}]", "search.population"),
        ("search.target_score=90", "at most 1"),
        ("search.timeout=-1", "search.timeout"),
        ("search.repeats=2", "needs search.folds"),
        ("search.surrogate=true", "requires a swarm"),
    ],
)
def test_invalid_search_setting_is_named(override, message):
    with pytest.raises(ConfigError, match=message):
        plan_run(*JOB, override)


def test_portfolio_starts_search_except_with_published_tuning():
    portfolio = "+model.portfolio=[{},{sharpness:900}]"
    trials = run_inline(*JOB, "optimizer=woa", portfolio).trials.read()
    assert [trial.params["sharpness"] for trial in trials[:2]] == [100, 300]
    without, with_portfolio = (
        plan_run(*JOB, *extra).identity.settings for extra in ([], [portfolio])
    )
    assert {key for key in with_portfolio if with_portfolio[key] != without.get(key)} == {
        "model.portfolio"
    }
    assert plan_run(*JOB, portfolio, "tuning=published").settings.search.initial_points == ()


def test_surrogate_is_labelled_as_variant():
    directory = run_inline(*JOB, "optimizer=climber", "search.surrogate=true", "out=run")
    metrics = json.loads(Path("run/metrics.json").read_text())
    assert metrics["search"]["optimizer"] == "climber+surrogate"
    assert "climber+surrogate" in RunDirectory(directory.path).report.read_text()
