"""Evaluates trials on workers, stores each as it finishes, and returns them in order."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from itertools import batched
from queue import Empty, SimpleQueue

from fer_lab.errors import ExecutionError
from fer_lab.execution import WorkerLostError, Workers
from fer_lab.search.candidate_store import CandidateStore
from fer_lab.search.clock import SearchClock
from fer_lab.search.objective import Objective
from fer_lab.search.trial import Evaluation, Journal, Trial, TrialStatus, is_same_proposal
from fer_lab.training.population import MAX_MEMBERS, MIN_VECTORIZED_MEMBERS

_Future = Future[list[Evaluation]]


def _copy_result(result: Trial, proposed: Trial) -> Trial:
    """Return `result` under the index, generation and position of `proposed`."""
    return replace(
        result, trial=proposed.trial, generation=proposed.generation, position=proposed.position
    )


def _group_populations(trials: Sequence[Trial]) -> list[list[Trial]]:
    """Group `trials` whatever the worker count, since a group's size affects its rounding."""
    groups = []
    for group in batched(trials, MAX_MEMBERS):
        is_vectorized = len(group) >= MIN_VECTORIZED_MEMBERS
        groups += [list(group)] if is_vectorized else [[trial] for trial in group]
    return groups


class TrialRunner:
    """Trains only the candidates whose result is not already known.

    Args:
        objective: Trains and scores a candidate.
        workers: Where `objective` runs.
        journal: Receives the trials in order. Those that it already holds are replayed.
        synthetic: Whether the dataset is synthetic, which each trial records.
        known_trials: Results of the same objective from another journal, to reuse.
        pending: Receives each trial that cannot enter the journal yet, so that a kill does not
            lose it. Those that it already holds are reused.
        store: Receives the trials' validation predictions and weights.
        clock: After its timeout only required trials start, and those up to the first score.
        batch_trials: Whether a batch's trials go to workers as populations, to train together.

    Attributes:
        trials: The trials of `journal`, including those that were added here.
        results: By key, the known trials and those trained here, in the journal or not.
    """

    def __init__(
        self,
        objective: Objective,
        workers: Workers,
        journal: Journal,
        synthetic: bool,
        known_trials: Sequence[Trial] = (),
        pending: Journal | None = None,
        store: CandidateStore | None = None,
        clock: SearchClock | None = None,
        batch_trials: bool = False,
    ) -> None:
        self.trials = journal.read()
        self._objective = workers.share(objective)
        self._workers = workers
        self._journal = journal
        self._synthetic = synthetic
        self._pending = pending
        self._store = store
        self.clock = clock or SearchClock()
        self._batch_trials = batch_trials
        stored_trials = [*self.trials, *known_trials, *(pending.read() if pending else ())]
        self.results = {trial.key: trial for trial in stored_trials if trial.is_reusable}
        self._first_indices: dict[str, int] = {}
        self._started_keys: set[str] = set()
        self._required_keys: set[str] = set()
        self._unrecorded: deque[Trial] = deque()
        self._running: dict[_Future, list[Trial]] = {}
        self._finished: SimpleQueue[_Future] = SimpleQueue()
        if store:
            store.prune_weights(self.trials)

    def start_required_trials(self, trials: Sequence[Trial]) -> None:
        """Start `trials` whatever the timeout. Their results go to `results`, not the journal."""
        self._required_keys.update(trial.key for trial in trials)
        self._start_trainings(trials)

    def submit_trials(self, batch: Sequence[Trial]) -> None:
        """Start evaluating `batch`, whose indices must continue those submitted before."""
        if not self._first_indices:  # a restarted optimizer does not submit the earlier trials
            for trial in self.trials[: batch[0].trial]:
                self._first_indices.setdefault(trial.key, trial.trial)
        new_trials = []
        for trial in batch:
            first_index = self._first_indices.setdefault(trial.key, trial.trial)
            if trial.trial < len(self.trials):
                self._check_replay(trial)
                continue
            self._unrecorded.append(trial)
            if trial.trial < self.clock.min_trial_count:
                self._required_keys.add(trial.key)
            if first_index == trial.trial:
                new_trials.append(trial)
        self._record_ready_trials()
        self._start_trainings(new_trials)

    def wait_for_trial(self, index: int) -> Trial | None:
        """Return trial `index` once it is in the journal, or None if the timeout prevented it."""
        while index >= len(self.trials):
            if self._running:
                self._store_next_results()
            elif any(trial.score is not None for trial in self.trials):
                return None
            else:
                self._started_keys.discard(self._unrecorded[0].key)
                self.start_required_trials([self._unrecorded[0]])
        return self.trials[index]

    def wait_until_idle(self) -> None:
        while self._running:
            self._store_next_results()

    def run_trials(self, batch: Sequence[Trial]) -> Iterator[Trial]:
        """Submit `batch`, and yield its finished trials in order."""
        if batch:
            self.submit_trials(batch)
        for proposed in batch:
            if trial := self.wait_for_trial(proposed.trial):
                yield trial

    def close(self) -> None:
        """Cancel the trials that have not started, so that an error frees the workers."""
        for future in self._running:
            future.cancel()

    def _check_replay(self, trial: Trial) -> None:
        if not is_same_proposal(self.trials[trial.trial], trial):
            raise ExecutionError(
                f"Cannot resume: the optimizer does not propose what trial {trial.trial} of the "
                "journal holds. It must draw only from the `rng` that it is given. fresh=true "
                "starts again."
            )

    def _is_allowed(self, group: Sequence[Trial]) -> bool:
        is_required = any(trial.key in self._required_keys for trial in group)
        return is_required or self.clock.remaining_seconds != 0

    def _start_trainings(self, trials: Sequence[Trial]) -> None:
        untrained = []
        for trial in trials:
            if trial.key not in self.results and trial.key not in self._started_keys:
                self._started_keys.add(trial.key)
                untrained.append(trial)
        groups = _group_populations(untrained) if self._batch_trials else [[t] for t in untrained]
        objective = self._objective
        for group in filter(self._is_allowed, groups):
            future = self._workers.submit(
                lambda batch: objective.get().evaluate_batch(batch), group
            )
            self._running[future] = group
            future.add_done_callback(self._finished.put)
            while not self._finished.empty():
                self._store_next_results()

    def _wait_for_future(self) -> _Future:
        """Return the next future that ends. At the timeout, cancel those that have not started."""
        with suppress(Empty):
            if self.clock.remaining_seconds != 0:
                return self._finished.get(timeout=self.clock.remaining_seconds)
        # The latest first, so that no trial starts behind a cancelled one.
        for future, group in reversed(self._running.items()):
            if not self._is_allowed(group):
                future.cancel()
        return self._finished.get()

    def _store_next_results(self) -> None:
        """Wait for any running task to end, and write its trials to the journal or to `pending`."""
        future = self._wait_for_future()
        group = self._running.pop(future)
        if future.cancelled() and not self._is_allowed(group):
            return
        try:
            evaluations = future.result()
        except WorkerLostError as error:
            lost = [replace(trial, status=TrialStatus.LOST, reason=str(error)) for trial in group]
            evaluations = [Evaluation(trial) for trial in lost]
        for evaluation in evaluations:
            self._store_result(evaluation)
        self.clock.save_if_due()

    def _store_result(self, evaluation: Evaluation) -> None:
        result = evaluation.trial
        if self._store:
            self._store.write(evaluation)
        self.results[result.key] = result
        is_next = bool(self._unrecorded) and self._unrecorded[0].key == result.key
        if self._pending and result.is_reusable and not is_next:
            self._pending.append(result)
        self._record_ready_trials()

    def _record_ready_trials(self) -> None:
        """Extend the journal up to the first trial that has no result yet."""
        while self._unrecorded:
            trial = self._find_result(self._unrecorded[0])
            if trial is None:
                return
            trial = replace(trial, synthetic=self._synthetic)
            self._journal.append(trial)
            self.trials.append(trial)
            self._unrecorded.popleft()
            if self._store:
                self._store.prune_weights([trial])

    def _find_result(self, proposed: Trial) -> Trial | None:
        first_index = self._first_indices[proposed.key]
        if first_index < proposed.trial:
            repeated = _copy_result(self.trials[first_index], proposed)
            return replace(
                repeated, status=TrialStatus.CACHED, same_as=first_index, seconds=0.0, curve={}
            )
        result = self.results.get(proposed.key)
        return _copy_result(result, proposed) if result else None
