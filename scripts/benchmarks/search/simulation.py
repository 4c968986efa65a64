"""Runs each side's own search on a recording, and computes when two workers finish each trial."""

import heapq
import importlib
import importlib.util
import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import cast

import numpy as np

from benchmarks.search.deployment import FinishedTrial
from benchmarks.search.optuna_study import create_study, make_distributions
from benchmarks.search.table import ReplayObjective, ReplayResult
from benchmarks.search.tasks import WORKER_COUNT
from benchmarks.search.timings import Side, Timings
from fer_lab.execution.inline import InlineWorkers
from fer_lab.optimizers import METHODS, Optimizer
from fer_lab.optimizers.driver import run_optimizer
from fer_lab.pipeline.config import Settings
from fer_lab.progress import Progress
from fer_lab.search.clock import SearchClock
from fer_lab.search.early_stopping import EarlyStopping
from fer_lab.search.loop import run_search
from fer_lab.search.objective import Objective
from fer_lab.search.proposals import TrialProposer
from fer_lab.search.runner import TrialRunner
from fer_lab.search.selection import BaselineName
from fer_lab.search.settings import SearchSettings
from fer_lab.search.trial import Evaluation, Trial, TrialStatus
from fer_lab.types import FloatArray

_MEALPY_POPULATION = 6  # the smallest that mealpy accepts and that two workers divide evenly


class SimulatedWorkers:
    """Gives each trial to the worker that is idle first.

    Attributes:
        now: The time of the search itself, before which no new trial starts.
    """

    def __init__(self, timings: Timings, side: Side) -> None:
        self.now = 0.0
        self._seconds = timings.trials[side]
        self._scores_epochs = side == "fer_lab"
        self._idle_times = [timings.startup[side]] * WORKER_COUNT
        self._traced_shapes: list[set[str]] = [set() for _ in range(WORKER_COUNT)]

    @property
    def next_start_time(self) -> float:
        return max(self.now, min(self._idle_times))

    def schedule_trial(self, shape: str, epoch_count: int) -> float:
        """Return the time at which the trial ends."""
        worker = int(np.argmin(self._idle_times))
        seconds = self._seconds[shape]
        setup = seconds.setup if shape in self._traced_shapes[worker] else seconds.first_setup
        self._traced_shapes[worker].add(shape)
        epoch = seconds.epoch + self._scores_epochs * seconds.epoch_validation
        end_time = self.next_start_time + setup + epoch_count * epoch + seconds.finish
        self._idle_times[worker] = end_time
        return end_time

    def wait_until_idle(self) -> None:
        self.now = max(self._idle_times)


def apply_early_stopping(result: ReplayResult, should_stop: EarlyStopping) -> tuple[Trial, int]:
    """Return the trial and its epoch count. A stopped trial's predictions were not recorded."""
    curve = result.recorded["curve"]
    planned_count = len(curve["loss"])
    for count in range(1, planned_count):
        prefix = {name: values[:count] for name, values in curve.items()}
        if stop := should_stop(prefix, planned_count):
            stopped = replace(result.trial, status=TrialStatus(stop.status), score=None, loss=None)
            return stopped, count
    return result.trial, planned_count


class _NullJournal:
    def read(self) -> list[Trial]:
        return []

    def append(self, trial: Trial) -> None:
        pass


class _SimulatedClock(SearchClock):
    def __init__(self, workers: SimulatedWorkers, timeout: float) -> None:
        super().__init__(timeout)
        self._workers = workers

    @property
    def elapsed_seconds(self) -> float:
        return self._workers.next_start_time


class _SimulatedRunner(TrialRunner):
    """Is its own objective, which returns at once. Waiting for a trial advances the clock."""

    def __init__(self, objective: ReplayObjective, timings: Timings, settings: SearchSettings):
        self._replay = objective
        self._seconds = timings.trials["fer_lab"]
        self._simulation = SimulatedWorkers(timings, "fer_lab")
        self._should_stop = EarlyStopping(
            objective.table.chance_level_loss, settings.early_stopping, settings.stop_on_collapse
        )
        self.finished: dict[str, FinishedTrial] = {}
        clock = _SimulatedClock(self._simulation, settings.timeout or 0)
        super().__init__(cast(Objective, self), InlineWorkers(), _NullJournal(), False, clock=clock)

    def evaluate_batch(self, trials: Sequence[Trial]) -> list[Evaluation]:
        [result] = map(self._replay.look_up, trials)
        trial, epoch_count = apply_early_stopping(result, self._should_stop)
        end_time = self._simulation.schedule_trial(result.shape, epoch_count)
        seconds = self._seconds[result.shape]
        refit_seconds = seconds.setup + seconds.refit + seconds.finish
        self.finished[trial.key] = FinishedTrial(trial, end_time, refit_seconds)
        return [Evaluation(trial)]

    def wait_for_trial(self, index: int) -> Trial | None:
        trial = super().wait_for_trial(index)
        if trial:
            self._simulation.now = max(self._simulation.now, self.finished[trial.key].end_seconds)
        return trial


def simulate_fer_lab(
    objective: ReplayObjective, timings: Timings, settings: Settings
) -> tuple[list[FinishedTrial], dict[BaselineName, FinishedTrial]]:
    """Run the search of `fer_lab.run` until `search.timeout`. Return its trials and baselines."""
    runner = _SimulatedRunner(objective, timings, settings.search)
    baselines = {name: Trial(0, params) for name, params in settings.baselines.items()}
    runner.start_required_trials(list(baselines.values()))
    optimizer, space = settings.search_optimizer, settings.space
    run_search(optimizer, space, settings.search, objective.seed, runner, Progress())
    finished = runner.finished
    return (
        [finished[trial.key] for trial in runner.trials if trial.is_reusable],
        {name: finished[trial.key] for name, trial in baselines.items()},
    )


def _count_epochs(objective: ReplayObjective) -> int:
    table = objective.table
    return len(table.trials[table.defaults_indices[0]]["curve"]["loss"])


def simulate_optuna(
    objective: ReplayObjective, timings: Timings, pruner_name: str, horizon: float
) -> list[FinishedTrial]:
    """Return the trials that complete by `horizon`. The workers report epochs in order of time."""
    from optuna.trial import TrialState

    space = objective.table.space
    study = create_study(space, pruner_name, _count_epochs(objective), objective.seed)
    distributions = make_distributions(space)
    finished = []
    now = timings.startup["stock"]

    def run_worker() -> Iterator[float]:
        """Yield the duration of each piece of work."""
        while True:
            proposed = study.ask(distributions)
            result = objective.look_up(Trial(proposed.number, space.defaults | proposed.params))
            seconds = timings.trials["stock"][result.shape]
            accuracies = result.recorded["curve"]["validation_accuracy"]
            yield seconds.setup
            for epoch, accuracy in enumerate(accuracies, 1):
                yield seconds.epoch
                if pruner_name == "no pruner" or epoch == len(accuracies):
                    continue
                yield seconds.epoch_validation
                proposed.report(accuracy, epoch)
                if proposed.should_prune():
                    study.tell(proposed, state=TrialState.PRUNED)
                    objective.release_trial(result.trial)
                    break
            else:
                yield seconds.finish
                study.tell(proposed, result.trial.score or 0)
                finished.append(FinishedTrial(result.trial, now))

    workers = [run_worker() for _ in range(WORKER_COUNT)]
    events = [(now, index) for index in range(WORKER_COUNT)]
    while events[0][0] <= horizon:
        now, index = events[0]
        heapq.heapreplace(events, (now + next(workers[index]), index))
    return finished


def has_mealpy() -> bool:
    return importlib.util.find_spec("mealpy") is not None


def _run_woa(
    evaluate: Callable[[FloatArray], float], start: FloatArray, iteration_count: int, seed: int
) -> None:
    """Minimize `evaluate` with mealpy's WOA, or with fer_lab's if mealpy is not installed."""
    upper = np.ones(start.shape[1])
    if not has_mealpy():
        budget = len(start) * (iteration_count + 1)
        batches = run_optimizer(
            METHODS["woa"](),
            lambda rows: map(evaluate, rows),
            -upper,
            upper,
            budget,
            len(start),
            seed,
            initial_positions=list(start),
        )
        deque(batches, maxlen=0)
        return
    mealpy = importlib.import_module("mealpy")
    problem = mealpy.Problem(mealpy.FloatVar(-upper, upper), "min", obj_func=evaluate, log_to=None)
    # Otherwise mealpy spends one evaluation on counting the objectives.
    problem._n_objs = 1
    problem.obj_weights = [1]
    # This mode scores a generation at its end, as the parallel modes do.
    optimizer = mealpy.WOA.OriginalWOA(epoch=iteration_count, pop_size=len(start))
    optimizer.solve(problem, mode="swarm", starting_solutions=start, seed=seed)


class _HorizonReached(Exception):
    """Ends a swarm's search from within its objective."""


def simulate_mealpy(
    objective: ReplayObjective, timings: Timings, horizon: float
) -> list[FinishedTrial]:
    """Return the trials of WOA, whose schedule fills `horizon`, in order of their end."""
    space = objective.table.space
    workers = SimulatedWorkers(timings, "stock")
    finished: list[FinishedTrial] = []

    def evaluate(position: FloatArray) -> float:
        if len(finished) % _MEALPY_POPULATION == 0:
            workers.wait_until_idle()
        if workers.next_start_time > horizon:
            raise _HorizonReached
        is_first = not finished
        params = space.defaults if is_first else space.decode(np.asarray(position))
        result = objective.look_up(Trial(len(finished), params))
        end_time = workers.schedule_trial(result.shape, len(result.recorded["curve"]["loss"]))
        finished.append(FinishedTrial(result.trial, end_time))
        return -(result.trial.score or 0)

    start = np.random.default_rng(objective.seed).uniform(-1, 1, (_MEALPY_POPULATION, len(space)))
    start[0] = space.encode({})
    trial_seconds = [
        seconds.setup + _count_epochs(objective) * seconds.epoch
        for seconds in timings.trials["stock"].values()
    ]
    trial_count = WORKER_COUNT * horizon / np.mean(trial_seconds)
    with suppress(_HorizonReached):
        _run_woa(evaluate, start, math.ceil(trial_count / _MEALPY_POPULATION), objective.seed)
    return sorted(finished, key=lambda entry: entry.end_seconds)


def evaluate_optimizer(
    objective: ReplayObjective, optimizer: Optimizer, settings: SearchSettings
) -> list[Trial]:
    """Return the `settings.budget` trials of `optimizer`, without a clock."""
    proposer = TrialProposer(optimizer, objective.table.space, settings, objective.seed)
    trials: list[Trial] = []
    for batch in proposer.iter_batches():
        results = [objective.look_up(trial).trial for trial in batch]
        proposer.tell(results)
        trials += results
    return trials
