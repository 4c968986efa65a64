"""The search stage: evaluates the optimizer's candidates and the baselines, and selects a model."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass

from fer_lab.errors import TransientError
from fer_lab.execution import Workers
from fer_lab.execution.allocation import is_jax_requested
from fer_lab.pipeline.config import Settings
from fer_lab.pipeline.validation import ValidationPlan
from fer_lab.progress import Progress
from fer_lab.runs.directory import RunDirectory
from fer_lab.runs.extension import read_history
from fer_lab.search.candidate_store import CandidateStore
from fer_lab.search.clock import SearchClock
from fer_lab.search.loop import SearchHistory, run_search
from fer_lab.search.objective import Objective
from fer_lab.search.runner import TrialRunner
from fer_lab.search.selection import BaselineName, Selection, list_finalists, select_model
from fer_lab.search.storage import JournalFile
from fer_lab.search.trial import Trial


@dataclass(frozen=True, eq=False)
class TuningResult:
    """`kept_weights` is set if the trials' own weights are saved, with no refit."""

    history: SearchHistory
    baselines: Mapping[BaselineName, Trial]
    selection: Selection
    kept_weights: CandidateStore | None

    @property
    def models(self) -> dict[str, list[Trial]]:
        """The models to save and score by name, each as the trials that it averages."""
        models = {"best": [member.trial for member in self.selection.members]}
        if self.selection.is_ensemble:
            models["single"] = [self.selection.winner.trial]
        return models | {name: [trial] for name, trial in self.baselines.items()}


def _list_baseline_trials(settings: Settings) -> list[Trial]:
    return [Trial(index, params) for index, params in enumerate(settings.baselines.values())]


def _open_store(settings: Settings, directory: RunDirectory) -> CandidateStore:
    baseline_keys = {trial.key for trial in _list_baseline_trials(settings)}
    kept_count = settings.search.ensemble_size
    return CandidateStore(directory.candidates, directory.outputs, kept_count, baseline_keys)


def _evaluate_candidates(
    objective: Objective,
    settings: Settings,
    synthetic: bool,
    directory: RunDirectory,
    workers: Workers,
    progress: Progress,
) -> tuple[SearchHistory, dict[BaselineName, Trial]]:
    """The baselines start first, so that they count towards the timeout and never miss it."""
    directory.checkpoints.mkdir(exist_ok=True)
    if settings.search.timeout != 0:
        directory.remove_lost_trials()
    timings = directory.read_timings()
    clock = SearchClock(
        settings.search.timeout,
        earlier_seconds=timings.get("search_seconds", 0),
        save_seconds=lambda seconds: directory.update_timings({"search_seconds": seconds}),
        min_trial_count=timings.get("min_trial_count", 1),
    )

    batch_trials = settings.model.supports_population and is_jax_requested()

    def open_runner(journal: JournalFile, known_trials: Sequence[Trial]) -> TrialRunner:
        store = _open_store(settings, directory) if settings.compares_predictions else None
        pending = directory.pending_trials
        return TrialRunner(
            objective,
            workers,
            journal,
            synthetic,
            known_trials,
            pending,
            store,
            clock,
            batch_trials,
        )

    baseline_trials = _list_baseline_trials(settings)
    known_trials = [*directory.superseded_trials.read(), *directory.baseline_trials.read()]
    with closing(open_runner(directory.trials, known_trials)) as runner:
        runner.start_required_trials(baseline_trials)
        history = run_search(
            settings.search_optimizer,
            settings.space,
            settings.search,
            settings.options.seed,
            runner,
            progress,
            read_history(directory).extensions,
        )
        runner.wait_until_idle()
    with closing(open_runner(directory.baseline_trials, list(runner.results.values()))) as runner:
        runner.start_required_trials(baseline_trials)
        baselines = dict(zip(settings.baselines, runner.run_trials(baseline_trials), strict=True))
    clock.save()
    directory.archive_pending_trials()
    return history, baselines


def _restore_missing_files(
    trials: Sequence[Trial], objective: Objective, store: CandidateStore, workers: Workers
) -> None:
    """Train again those of `trials` whose predictions or weights have been deleted."""
    missing = {
        trial.key: Trial(trial.trial, trial.params)
        for trial in trials
        if trial.score is not None and not store.is_complete(trial, objective.keeps_weights)
    }
    shared = workers.share(objective)
    for evaluation in workers.map(lambda trial: shared.get().evaluate(trial), missing.values()):
        if evaluation.probabilities is None:
            raise TransientError(
                f"The kept files of trial {evaluation.trial.trial} are missing, and training it "
                f"again failed: {evaluation.trial.reason}."
            )
        store.write(evaluation)


def tune_model(
    plan: ValidationPlan,
    settings: Settings,
    synthetic: bool,
    directory: RunDirectory,
    workers: Workers,
    progress: Progress,
) -> TuningResult:
    """Run or resume the search and the baselines, whose journals are in `directory`."""
    objective = plan.objective
    history, baselines = _evaluate_candidates(
        objective, settings, synthetic, directory, workers, progress
    )
    store = _open_store(settings, directory)
    if settings.compares_predictions:
        finalists = list_finalists(history.trials, baselines, settings.search)
        needed = [*(finalist.trial for finalist in finalists), *baselines.values()]
        _restore_missing_files(needed, objective, store, workers)
    selection = select_model(
        history.trials, baselines, settings.search, plan.validation, store.read_predictions
    )
    # After a timeout, a refit would delay the model by the length of another trial, or more.
    skips_refit = selection.is_ensemble or history.stopped_by == "timeout"
    uses_kept_weights = skips_refit and objective.keeps_weights
    return TuningResult(history, baselines, selection, store if uses_kept_weights else None)
