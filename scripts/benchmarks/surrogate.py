"""The swarms, with and without the surrogate, against Optuna's TPE on BBOB at a small budget."""

import argparse
import itertools
from contextlib import closing
from typing import Any

import numpy as np

from fer_lab.execution import LocalExecutor
from fer_lab.function_benchmark.units import Unit, run_unit
from fer_lab.metrics.statistics import compute_mean_ranks, estimate_mean
from fer_lab.optimizers import METHODS, Optimizer, Problem, Proposals
from fer_lab.optimizers.surrogate import SURROGATE_SUFFIX, SurrogateScreening
from fer_lab.optimizers.tpe import Tpe
from fer_lab.types import FloatArray

_FUNCTION_COUNT = 24
_POPULATIONS = (4, 6, 10)  # consecutive seeds cycle through these
_SIGNIFICANCE_LEVEL = 0.05


class _StockOptuna(Optimizer):
    """Optuna's `TPESampler` at its defaults. It has every earlier cost when it samples."""

    def propose(self, problem: Problem, rng: np.random.Generator) -> Proposals:
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        sampler = optuna.samplers.TPESampler(seed=int(rng.integers(2**32)))
        study = optuna.create_study(sampler=sampler)
        bounds = list(enumerate(zip(problem.lower, problem.upper, strict=True)))
        while True:
            trial = study.ask()
            position = [trial.suggest_float(str(axis), low, high) for axis, (low, high) in bounds]
            (cost,) = yield np.array([position])
            study.tell(trial, cost)


_PEERS: dict[str, Optimizer] = {"optuna": _StockOptuna(), "tpe": Tpe()}
_OPTIMIZERS: dict[str, Optimizer] = {
    **_PEERS,
    **{name: make() for name, make in METHODS.items()},
    **{name + SURROGATE_SUFFIX: SurrogateScreening(make()) for name, make in METHODS.items()},
}
_SCREENED_SWARMS = [name + SURROGATE_SUFFIX for name in METHODS if name != "random"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--budget", type=int, default=30)
    parser.add_argument("--dimensions", type=int, nargs="+", default=[5, 7, 10])
    parser.add_argument("--seeds", type=int, default=3, help="each has its own BBOB instance")
    parser.add_argument("--workers", type=int, help="by default, one per core")


def _measure_errors(arguments: argparse.Namespace) -> FloatArray:
    """Return the final errors, of shape (functions, runs, optimizers)."""
    units = [
        Unit(
            "bbob",
            f"f{function_index + 1}",
            optimizer,
            dimensions,
            population=_POPULATIONS[seed % len(_POPULATIONS)],
            budget=arguments.budget,
            seeds=range(seed, seed + 1),
        )
        for function_index, dimensions, seed, optimizer in itertools.product(
            range(_FUNCTION_COUNT),
            arguments.dimensions,
            range(arguments.seeds),
            _OPTIMIZERS.values(),
        )
    ]
    with closing(LocalExecutor().start(arguments.workers)) as workers:
        errors = [curves["error"][0, -1] for curves in workers.map(run_unit, units)]
    return np.reshape(errors, (_FUNCTION_COUNT, -1, len(_OPTIMIZERS)))


def estimate_win_rate(errors: FloatArray, peer_errors: FloatArray) -> dict[str, float]:
    """Return the fraction of paired runs with the lower error, and its 95% interval.

    Both arguments have shape (functions, runs). A tie counts as half a win. The interval is over
    functions, since the runs on one function are correlated.
    """
    wins = (errors < peer_errors) + (errors == peer_errors) / 2
    estimate = estimate_mean(wins.mean(axis=1), _SIGNIFICANCE_LEVEL)
    return {key: round(getattr(estimate, key), 3) for key in ("mean", "low", "high")}


def measure(arguments: argparse.Namespace) -> dict[str, Any]:
    errors = _measure_errors(arguments)
    errors_by_name = dict(zip(_OPTIMIZERS, np.moveaxis(errors, -1, 0), strict=True))
    ranks = compute_mean_ranks(-errors.reshape(-1, len(_OPTIMIZERS)))
    mean_ranks = dict(zip(_OPTIMIZERS, ranks.round(2).tolist(), strict=True))
    win_rates = {
        name: {peer: estimate_win_rate(own_errors, errors_by_name[peer]) for peer in _PEERS}
        for name, own_errors in errors_by_name.items()
    }
    print(f"{'':18}{'mean rank':>10}", *(f"{'wins against ' + peer:>22}" for peer in _PEERS))
    for name, rates in win_rates.items():
        cells = ("{mean:.2f} [{low:.2f}, {high:.2f}]".format(**rate) for rate in rates.values())
        print(f"{name:18}{mean_ranks[name]:10.1f}", *(f"{cell:>22}" for cell in cells))
    return {
        "mean_ranks": mean_ranks,
        "win_rates": win_rates,
        "min_win_rate": min(
            rate["mean"] for name in _SCREENED_SWARMS for rate in win_rates[name].values()
        ),
    }
