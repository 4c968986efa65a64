"""Turns an optimizer's positions into trials, from the start of a search or from its extension."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fer_lab.adapter import adapt_plug_in
from fer_lab.optimizers.base import Optimizer, Problem, Proposals, compute_generation
from fer_lab.optimizers.driver import OptimizerDriver, iter_pending_batches
from fer_lab.search.settings import SearchSettings
from fer_lab.search.space import Space
from fer_lab.search.trial import Trial, is_same_proposal, rank_trials
from fer_lab.types import FloatArray


@dataclass(frozen=True, eq=False)
class _WarmStart(Optimizer):
    """Gives `optimizer` the known `costs` of its initial population, at no cost in budget."""

    optimizer: Optimizer
    costs: FloatArray

    def propose(self, problem: Problem, rng: np.random.Generator) -> Proposals:
        budget = problem.budget + len(problem.start)
        proposals = self.optimizer.propose(replace(problem, budget=budget), rng)
        positions = next(proposals)
        if np.array_equal(positions, problem.start):
            positions = proposals.send(self.costs)
        while True:
            costs = yield positions
            positions = proposals.send(costs)


class TrialProposer:
    """Proposes batches of trials, and passes their results to the optimizer.

    Args:
        earlier_trials: The trials before a restart. The best of them are the initial population,
            and the optimizer's schedule spans the rest of the budget.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        space: Space,
        settings: SearchSettings,
        seed: int,
        earlier_trials: Sequence[Trial] = (),
    ) -> None:
        self._optimizer = adapt_plug_in(optimizer, Optimizer)
        self._space = space
        self._population = settings.population
        self.first_index = len(earlier_trials)
        if earlier_trials:
            best_trials = rank_trials(earlier_trials)[: settings.population]
            initial_positions = [np.array(trial.position) for trial in best_trials]
            if len(best_trials) == settings.population and not self._optimizer.ahead:
                optimizer = _WarmStart(optimizer, np.array([trial.cost for trial in best_trials]))
        else:
            initial_positions = [space.encode(point) for point in settings.initial_points]
        upper = np.ones(len(space))
        self._driver = OptimizerDriver(
            optimizer,
            lower=-upper,
            upper=upper,
            budget=settings.budget - self.first_index,
            population=settings.population,
            seed=seed + self.first_index,
            categories=space.categories,
            hints=initial_positions or space.hints,
            initial_positions=initial_positions,
        )

    def iter_batches(
        self,
        submit: Callable[[list[Trial]], None] = lambda batch: None,
        should_stop: Callable[[], bool] = lambda: False,
    ) -> Iterator[list[Trial]]:
        """Yield the proposed batches in order. Call `tell` with each one's results before the next.

        Args:
            submit: Called as soon as a batch is proposed, which may be before it is yielded.
            should_stop: Once it holds, only the batches that are already proposed are yielded.
        """

        def ask_and_submit() -> list[Trial]:
            batch = self._ask()
            submit(batch)
            return batch

        return iter_pending_batches(
            ask_and_submit, lambda: self._driver.can_ask and not should_stop()
        )

    def _ask(self) -> list[Trial]:
        first_index = self.first_index + self._driver.asked_count
        return [
            Trial(
                index,
                self._space.decode(position),
                position=position.tolist(),
                generation=compute_generation(index, self._population, self._optimizer),
            )
            for index, position in enumerate(self._driver.ask(), first_index)
        ]

    def tell(self, batch: Sequence[Trial]) -> None:
        self._driver.tell(np.array([trial.cost for trial in batch]))

    def can_replay(self, recorded: Sequence[Trial]) -> bool:
        """Whether this proposes each of `recorded` from `first_index` on. It is then used up."""
        remaining = recorded[self.first_index :]
        batches = self.iter_batches()
        while remaining:
            proposed = next(batches, [])
            results, remaining = remaining[: len(proposed)], remaining[len(proposed) :]
            if not proposed or not all(map(is_same_proposal, results, proposed)):
                return False
            self.tell(results)
        return True
