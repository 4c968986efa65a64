"""Runs any optimizer within its bounds, for an exact number of evaluations."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence

import numpy as np

from fer_lab.adapter import adapt_plug_in, unwrap_plug_in
from fer_lab.errors import ConfigError
from fer_lab.optimizers.base import Optimizer, Problem
from fer_lab.types import FloatArray

_NO_COSTS = np.empty(0)


class OptimizerError(ConfigError):
    """An optimizer violated the contract of `Optimizer.propose`."""


class OptimizerDriver:
    """An ask-and-tell interface to an optimizer's generator.

    `iter_pending_batches` orders the calls to `ask` and `tell`.

    Args:
        optimizer: An `Optimizer`, or any object with `propose`.
        lower: Lower bounds, of shape (dimensions,).
        upper: Upper bounds, of shape (dimensions,).
        budget: The number of positions that `ask` returns in total.
        population: The size of the initial population.
        seed: Seeds the initial population and the optimizer's `rng`.
        categories: See `Problem`.
        hints: See `Problem`.
        initial_positions: They replace the first rows of the random initial population.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        lower: FloatArray,
        upper: FloatArray,
        budget: int,
        population: int,
        seed: int | None,
        categories: Mapping[int, int] | None = None,
        hints: Sequence[FloatArray] = (),
        initial_positions: Iterable[FloatArray] = (),
    ) -> None:
        rng = np.random.default_rng(seed)
        start = rng.uniform(lower, upper, (population, len(lower)))
        for row, position in zip(start, initial_positions, strict=False):
            row[:] = position
        self._problem = Problem(lower, upper, start, budget, categories or {}, hints)
        self._name = f"The optimizer {type(unwrap_plug_in(optimizer)).__name__}"
        self._ahead: int = adapt_plug_in(optimizer, Optimizer).ahead
        self._proposals = optimizer.propose(self._problem, rng)
        if not isinstance(self._proposals, Generator):
            raise OptimizerError(f"{self._name} must be a generator: `costs = yield positions`.")
        self._costs = _NO_COSTS
        self._pending_batch_count = 0
        self.asked_count = 0

    @property
    def can_ask(self) -> bool:
        """Whether budget remains, and the optimizer has all the costs that it needs."""
        return self.asked_count < self._problem.budget and self._pending_batch_count <= self._ahead

    def ask(self) -> FloatArray:
        """Return the next batch of positions, of shape (n, dimensions)."""
        budget = self._problem.budget
        try:
            if self.asked_count == 0:
                proposed = next(self._proposals)
            else:
                proposed = self._proposals.send(self._costs.copy())
        except StopIteration:
            raise OptimizerError(
                f"{self._name} ended after {self.asked_count} of {budget} evaluations."
            ) from None
        positions = self._validate_positions(proposed)[: budget - self.asked_count]
        self.asked_count += len(positions)
        self._pending_batch_count += 1
        self._costs = _NO_COSTS
        return self._problem.clip(positions)

    def tell(self, costs: FloatArray) -> FloatArray:
        """Report the `costs` of the oldest pending batch. Return them with NaN replaced by +inf."""
        self._pending_batch_count -= 1
        self._costs = np.fmin(costs, np.inf)
        return self._costs

    def _validate_positions(self, proposed: object) -> FloatArray:
        try:
            positions = np.asarray(proposed, float)
        except (TypeError, ValueError) as error:
            raise OptimizerError(
                f"{self._name} yielded something that is not an array: {error}"
            ) from error
        dimensions = len(self._problem.lower)
        if positions.ndim != 2 or positions.shape[1] != dimensions or len(positions) == 0:
            raise OptimizerError(
                f"{self._name} yielded an array of shape {positions.shape}. It must yield one row "
                f"per candidate, each of {dimensions} coordinates."
            )
        if np.isnan(positions).any():
            raise OptimizerError(f"{self._name} yielded a position that holds NaN.")
        return positions


def iter_pending_batches[Batch](
    ask: Callable[[], Batch], can_ask: Callable[[], bool]
) -> Iterator[Batch]:
    """Yield the oldest pending batch, after asking for as many as `can_ask` allows.

    The caller tells each batch's costs before it takes the next.
    """
    pending: deque[Batch] = deque()
    while True:
        while can_ask():
            pending.append(ask())
        if not pending:
            return
        yield pending.popleft()


def run_optimizer(
    optimizer: Optimizer,
    evaluate: Callable[[FloatArray], Iterable[float]],
    lower: FloatArray,
    upper: FloatArray,
    budget: int,
    population: int,
    seed: int | None,
    categories: Mapping[int, int] | None = None,
    hints: Sequence[FloatArray] = (),
    initial_positions: Iterable[FloatArray] = (),
) -> Iterator[tuple[FloatArray, FloatArray]]:
    """Yield each batch of positions, of shape (n, dimensions), with its costs, of shape (n,).

    `evaluate` returns the costs of a batch. The other arguments are `OptimizerDriver`'s.
    """
    driver = OptimizerDriver(
        optimizer, lower, upper, budget, population, seed, categories, hints, initial_positions
    )
    for positions in iter_pending_batches(driver.ask, lambda: driver.can_ask):
        costs = evaluate(positions)
        if not isinstance(costs, np.ndarray):
            costs = np.fromiter(costs, float)
        yield positions, driver.tell(costs)
