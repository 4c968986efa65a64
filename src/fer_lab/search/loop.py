"""The search loop: ask the optimizer for candidates, evaluate them, and tell it their costs.

To resume, the seeded optimizer starts again and is told the costs that the journal holds.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

from fer_lab.errors import ExecutionError, TransientError
from fer_lab.optimizers.base import Optimizer
from fer_lab.progress import Progress
from fer_lab.search.proposals import TrialProposer
from fer_lab.search.runner import TrialRunner
from fer_lab.search.settings import SearchSettings
from fer_lab.search.space import Space
from fer_lab.search.trial import Trial, TrialStatus

StopReason = Literal["budget", "timeout", "target_score", "max_trials_without_improvement"]
"""The key under `search` that ended a search."""


@dataclass(frozen=True)
class SearchHistory:
    """`restarted_at` is the trial at which a larger budget restarted the optimizer, or None."""

    trials: Sequence[Trial]
    stopped_by: StopReason = "budget"
    restarted_at: int | None = None


class _StopConditions:
    """Follows the best score, and sets `reason` once a condition in `settings` is met."""

    def __init__(self, settings: SearchSettings) -> None:
        self._settings = settings
        self._improved_index = -1
        self.best_score: float | None = None
        self.reason: StopReason | None = None

    def update(self, trial: Trial) -> None:
        if trial.score is not None and (self.best_score is None or trial.score > self.best_score):
            self.best_score = trial.score
            self._improved_index = trial.trial
        if self.reason or self.best_score is None:
            return
        target_score = self._settings.target_score
        max_count = self._settings.max_trials_without_improvement
        if target_score is not None and self.best_score >= target_score:
            self.reason = "target_score"
        elif max_count is not None and trial.trial - self._improved_index >= max_count:
            self.reason = "max_trials_without_improvement"


def _iter_trials(
    proposer: TrialProposer, runner: TrialRunner, conditions: _StopConditions
) -> Iterator[Trial]:
    """Yield finished trials in order, until the budget, the timeout or a stop condition.

    After a stop condition, the trials already proposed still finish, so that the last trial does
    not depend on the number of workers.
    """
    yield from runner.trials[: proposer.first_index]
    for batch in proposer.iter_batches(runner.submit_trials, lambda: bool(conditions.reason)):
        finished = []
        for proposed in batch:
            trial = runner.wait_for_trial(proposed.trial)
            if trial is None:
                conditions.reason = "timeout"
                return
            finished.append(trial)
            yield trial
        proposer.tell(finished)


def _find_restart_index(
    make_proposer: Callable[[Sequence[Trial]], TrialProposer],
    recorded: Sequence[Trial],
    extensions: Sequence[int],
) -> int:
    """Return the earliest trial from which the optimizer, under today's budget, repeats `recorded`.

    That is 0 unless the optimizer's schedule depends on its budget.
    """
    *earlier_indices, last_index = [0, *extensions]
    for index in earlier_indices:
        if make_proposer(recorded[:index]).can_replay(recorded):
            return index
    return last_index


def _make_failure_error(trials: Sequence[Trial]) -> ExecutionError:
    causes = Counter(
        f"{trial.status}, {trial.reason}" for trial in trials if trial.status != TrialStatus.CACHED
    )
    listed = "; ".join(f"{cause} ({count})" for cause, count in causes.most_common(3))
    message = f"All {len(trials)} trials failed: {listed}."
    if any(trial.status == TrialStatus.LOST for trial in trials):
        return TransientError(message)
    return ExecutionError(f"{message} Change model.space or the model.")


def run_search(
    optimizer: Optimizer | None,
    space: Space,
    settings: SearchSettings,
    seed: int,
    runner: TrialRunner,
    progress: Progress,
    extensions: Sequence[int] = (),
) -> SearchHistory:
    """Run or resume a search. Without an optimizer, evaluate only the defaults.

    Args:
        extensions: The number of recorded trials at each time that the budget was raised.

    Raises:
        ExecutionError: No trial has a score.
    """
    replayed_count = len(runner.trials)
    conditions = _StopConditions(settings)
    restart_index = 0
    if optimizer:
        make_proposer = partial(TrialProposer, optimizer, space, settings, seed)
        restart_index = _find_restart_index(make_proposer, runner.trials, extensions)
        trials = _iter_trials(make_proposer(runner.trials[:restart_index]), runner, conditions)
    else:
        trials = runner.run_trials([Trial(0, space.defaults)])
    trial_count = settings.budget if optimizer else 1
    timeout = runner.clock.remaining_seconds
    with progress.count_steps("Searching", trial_count, replayed_count, timeout=timeout) as advance:
        for trial in trials:
            conditions.update(trial)
            if trial.trial >= replayed_count:
                score = conditions.best_score
                advance("" if score is None else f"best validation score {score:.3f}")
    if conditions.best_score is None:
        raise _make_failure_error(runner.trials)
    reason = conditions.reason if len(runner.trials) < trial_count else None
    return SearchHistory(runner.trials, reason or "budget", restart_index or None)
