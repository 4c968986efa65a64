"""`minimize`: a SciPy-style entry point to the swarm optimizers and random search."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from fer_lab.adapter import adapt_plug_in
from fer_lab.errors import ConfigError
from fer_lab.optimizers.base import Leader, Optimizer
from fer_lab.optimizers.driver import run_optimizer
from fer_lab.optimizers.gwo import Gwo
from fer_lab.optimizers.iwoa import Iwoa
from fer_lab.optimizers.ngo import Ngo
from fer_lab.optimizers.pso import Pso
from fer_lab.optimizers.random_search import RandomSearch
from fer_lab.optimizers.ssa import Ssa
from fer_lab.optimizers.surrogate import SurrogateScreening
from fer_lab.optimizers.woa import Woa
from fer_lab.types import FloatArray

METHODS: dict[str, Callable[..., Optimizer]] = {
    "woa": Woa,
    "iwoa": Iwoa,
    "ngo": Ngo,
    "pso": Pso,
    "gwo": Gwo,
    "ssa": Ssa,
    "random": RandomSearch,
}
_BOUNDS_USAGE = (
    "Write [(low, high), ...], list(zip(lower, upper)) or scipy.optimize.Bounds(lower, upper)."
)


@dataclass(frozen=True, eq=False)
class Result:
    """The result of `minimize`.

    Attributes:
        x: The best position, of shape (dimensions,). Of equal values, the first is the best.
        fun: The function's value at `x`.
        nfev: The number of evaluations.
        history: The best value after each evaluation, of shape (nfev,).
    """

    x: FloatArray
    fun: float
    nfev: int
    history: FloatArray


def _is_ambiguous(bounds: Any, pairs: FloatArray) -> bool:
    """Whether 2x2 `bounds` may mean (lower, upper), which differs from two (low, high) pairs."""
    if pairs.shape != (2, 2) or np.array_equal(pairs, pairs.T):
        return False
    if np.array_equal(pairs[:, 0], pairs[:, 1]):  # as pairs, both coordinates would be fixed
        return True
    # SciPy's least_squares takes (lower, upper) as a tuple of two lists or arrays.
    is_scipy_form = isinstance(bounds, tuple) and not all(isinstance(row, tuple) for row in bounds)
    lower, upper = pairs
    return is_scipy_form and bool((lower <= upper).all() and (lower < upper).any())


def _parse_bounds(bounds: Any) -> tuple[FloatArray, FloatArray]:
    """Validate `bounds`, and return the lower and the upper bounds, each of shape (dimensions,)."""
    is_scipy_bounds = hasattr(bounds, "lb")  # isinstance would import SciPy
    rows = np.column_stack([bounds.lb, bounds.ub]) if is_scipy_bounds else bounds
    shape_message = f"bounds must hold a (low, high) pair for each coordinate. {_BOUNDS_USAGE}"
    try:
        pairs = np.asarray(rows, float)
    except ValueError as error:
        raise ConfigError(shape_message) from error
    if pairs.ndim != 2 or pairs.shape[1] != 2 or len(pairs) == 0:
        raise ConfigError(shape_message)
    lower = pairs[:, 0].copy()
    upper = pairs[:, 1].copy()
    if not np.isfinite(pairs).all() or (lower > upper).any():
        raise ConfigError(f"bounds must be finite, with each low at most its high. {_BOUNDS_USAGE}")
    if not is_scipy_bounds and _is_ambiguous(bounds, pairs):
        raise ConfigError(
            f"bounds is ambiguous: {pairs[0].tolist()} and {pairs[1].tolist()} may be "
            f"(lower, upper) or two (low, high) pairs. {_BOUNDS_USAGE}"
        )
    return lower, upper


def _resolve_optimizer(method: str | Optimizer, options: Mapping[str, Any]) -> Optimizer:
    if not isinstance(method, str):
        if options:
            raise ConfigError(
                f"options={dict(options)} requires method to be a name. Set these values on the "
                "optimizer instance instead."
            )
        return cast(Optimizer, adapt_plug_in(method, Optimizer))
    if method.lower() not in METHODS:
        raise ConfigError(f"Unknown method={method!r}: choose from {', '.join(METHODS)}.")
    return METHODS[method.lower()](**options)


def _evaluate_batch(
    fun: Callable[[FloatArray], Any], positions: FloatArray, vectorized: bool
) -> FloatArray:
    """Return the values of `fun`, of shape (n,), at `positions` of shape (n, dimensions)."""
    rows = positions.copy()  # `fun` may modify its argument
    values = np.asarray(fun(rows) if vectorized else [fun(row) for row in rows])
    if values.dtype == object and None in values:
        raise ConfigError("fun returned None, and must return a number.")
    values = values.astype(float, copy=False)
    if values.size != len(rows):
        unit = "row" if vectorized else "candidate"
        raise ConfigError(
            f"fun returned {values.size} value(s) for {len(rows)} candidate(s), and must "
            f"return one for each {unit}."
        )
    return values.ravel()


def minimize(
    fun: Callable[[FloatArray], Any],
    bounds: Any,
    method: str | Optimizer = "pso",
    *,
    budget: int = 15_000,
    population: int = 30,
    seed: int | None = None,
    vectorized: bool = False,
    maximize: bool = False,
    options: Mapping[str, Any] | None = None,
    surrogate: bool = False,
) -> Result:
    """Evaluate `fun` at exactly `budget` positions within `bounds`, and return the best.

    >>> minimize(lambda x: x @ x, [(-5, 5)] * 3, "gwo", budget=3000, seed=0).fun < 1e-9
    True

    Args:
        fun: Maps a position of shape (dimensions,) to a number. NaN is the worst value.
        bounds: A (low, high) pair for each coordinate, or a `scipy.optimize.Bounds`.
        method: A key of `METHODS`, or an object with a `propose` method.
        budget: The number of evaluations.
        population: The number of agents.
        seed: The random seed. Under one seed, all methods share the initial population.
        vectorized: If True, `fun` maps shape (n, dimensions) to shape (n,).
        maximize: If True, search for the highest value.
        options: Fields of the method's class, such as `{"spiral": 0.5}` for "woa".
        surrogate: If True, a Gaussian process selects which of the method's proposals are
            evaluated. This suits an expensive `fun` and a `budget` of tens or hundreds.

    Raises:
        ConfigError: An argument is invalid, or `fun` does not return one number per candidate.
    """
    for name, value in (("budget", budget), ("population", population)):
        if operator.index(value) < 1:
            raise ConfigError(f"{name}={value} must be at least 1.")
    optimizer = _resolve_optimizer(method, options or {})
    if surrogate:
        optimizer = SurrogateScreening(optimizer, ahead=0)
    lower, upper = _parse_bounds(bounds)

    def compute_costs(positions: FloatArray) -> FloatArray:
        values = _evaluate_batch(fun, positions, vectorized)
        return -values if maximize else values

    batches = run_optimizer(optimizer, compute_costs, lower, upper, budget, population, seed)
    positions, costs = next(batches)
    best = Leader(positions, costs)
    batch_costs = [costs]
    for positions, costs in batches:
        best.update(positions, costs)
        batch_costs.append(costs)
    best_costs = np.minimum.accumulate(np.concatenate(batch_costs))
    history = -best_costs if maximize else best_costs
    return Result(best.position, float(history[-1]), len(history), history)
