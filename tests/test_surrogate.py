"""Surrogate screening, from `SurrogateScreening` to the function benchmark."""

import importlib
import json
from dataclasses import dataclass, field

import hydra
import numpy as np
import pytest
from helpers import PLUG_INS, ROOT, run_command
from toy_plug_ins import Climber

from fer_lab.cli.benchmark import read_benchmark
from fer_lab.cli.config import resolve_config
from fer_lab.errors import ConfigError
from fer_lab.optimizers import METHODS, gaussian_process, minimize, surrogate
from fer_lab.optimizers.bayes import Bayes
from fer_lab.optimizers.driver import OptimizerDriver, OptimizerError, run_optimizer
from fer_lab.optimizers.surrogate import SurrogateScreening
from fer_lab.optimizers.tpe import Tpe

pytestmark = pytest.mark.filterwarnings("error")
OPTIMUM = np.array([0.5, -0.6, 0.3, -0.2, 0.7])


def compute_sphere(x):
    return np.square(x - OPTIMUM[: x.shape[1]]).sum(axis=1)


def run_search(optimizer, fun=compute_sphere, dimensions=5, **options):
    """Return the evaluated positions and their costs."""
    upper = np.ones(dimensions)
    options = {"budget": 16, "population": 4, "seed": 0} | options
    batches = run_optimizer(optimizer, fun, -upper, upper, **options)
    return tuple(map(np.concatenate, zip(*batches, strict=True)))


@dataclass
class RecordingSampler:
    """A duck-typed plug-in that records its proposals and the sizes of the costs it receives."""

    ahead: int = 0
    proposals: list = field(default_factory=list)
    cost_counts: list = field(default_factory=list)

    def propose(self, problem, rng):
        while True:
            x = rng.uniform(problem.lower, problem.upper, problem.start.shape)
            self.proposals.extend(x.tolist())
            self.cost_counts.append(len((yield x)))


@pytest.mark.parametrize("ahead", [0, 2])
def test_evaluated_positions_are_initial_population_then_proposals(ahead):
    plug_in = RecordingSampler(ahead)
    positions, _ = run_search(SurrogateScreening(plug_in), hints=[np.zeros(5)])
    assert np.array_equal(positions[:4], run_search(METHODS["pso"]())[0][:4])
    assert all(position in plug_in.proposals for position in positions[4:].tolist())
    assert len(plug_in.proposals) > 100 * len(positions)
    assert plug_in.cost_counts[: ahead + 1] == [0] * ahead + [30]


@pytest.mark.parametrize("swarm", [*(make() for make in METHODS.values()), Climber()], ids=repr)
def test_surrogate_lowers_error_at_30_evaluations(swarm):
    def compute_mean_error(optimizer):
        return np.mean([run_search(optimizer, budget=30, seed=seed)[1].min() for seed in (0, 1)])

    assert compute_mean_error(SurrogateScreening(swarm)) < compute_mean_error(swarm)


def test_seed_determines_positions_and_larger_budget_extends_them():
    optimizer = SurrogateScreening(METHODS["woa"]())
    positions, _ = run_search(optimizer)
    assert np.array_equal(positions[:10], run_search(optimizer, budget=10)[0])
    assert not np.array_equal(positions[4:], run_search(optimizer, seed=1)[0][4:])


@pytest.mark.parametrize(("population", "expected_count"), [(1, 3), (6, 3), (25, 9)])
def test_candidates_are_proposed_while_others_are_pending(population, expected_count):
    optimizer = SurrogateScreening(METHODS["pso"]())
    driver = OptimizerDriver(optimizer, -np.ones(2), np.ones(2), 50, population, seed=0)
    batches = []
    while driver.can_ask:
        batches.append(driver.ask())
    assert len(np.unique(np.concatenate(batches), axis=0)) == expected_count
    assert optimizer.count_concurrent_trials(population) == expected_count


@pytest.mark.parametrize("failure_cost", [np.inf, np.nan])
def test_search_avoids_region_of_failures(failure_cost):
    _, costs = run_search(
        SurrogateScreening(METHODS["pso"]()),
        lambda x: np.where(x[:, 0] < 0.2, failure_cost, compute_sphere(x)),
        dimensions=2,
        budget=30,
    )
    assert np.isinf(costs[10:]).mean() < 0.3  # of 0.6 under uniform sampling
    assert costs.min() < 0.02


@pytest.mark.parametrize("cost", [np.inf, -np.inf, 7.0])
def test_constant_costs_give_distinct_positions(cost):
    optimizer = SurrogateScreening(METHODS["gwo"]())
    positions, _ = run_search(optimizer, lambda x: np.full(len(x), cost), budget=12)
    assert len(np.unique(positions, axis=0)) == 12


def test_categories_repeat_only_after_all_were_evaluated():
    optimizer = SurrogateScreening(METHODS["woa"]())
    options = {"dimensions": 2, "population": 1, "budget": 45, "categories": {0: 3, 1: 2}}
    positions, _ = run_search(optimizer, **options)
    bins = np.minimum((positions + 1) / 2 * [3, 2] // 1, [2, 1])
    assert len(np.unique(bins[:6], axis=0)) == 6 and len(bins) == 45


def test_large_budget_converges_with_bounded_model_size(monkeypatch):
    observation_counts = []

    def fit_and_record(x, *arguments):
        observation_counts.append(len(x))
        return gaussian_process.AugmentedExpectedImprovement(x, *arguments)

    monkeypatch.setattr(surrogate, "AugmentedExpectedImprovement", fit_and_record)
    options = {"budget": 130, "population": 6, "seed": 0, "vectorized": True, "surrogate": True}
    result = minimize(compute_sphere, [(-1, 1), (-1, 1), (0.3, 0.3)], "pso", **options)
    assert result.nfev == 130 and result.fun < 1e-6
    assert max(observation_counts) == 40


def test_acquisition_matches_scikit_learn_and_scipy(monkeypatch):
    from scipy.stats import norm
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    rng = np.random.default_rng(0)
    x, pending, candidates = rng.random((8, 2)), rng.random((2, 2)), rng.random((20, 2))
    y = rng.normal(size=8)
    sampled_kernels = [(1, np.array([[0.3, 0.9]]), 0.05), (0.4, np.array([[1.0, 0.2]]), 0.2)]
    monkeypatch.setattr(gaussian_process, "_sample_kernels", lambda *_: sampled_kernels)
    expected = 0
    for weight, length_scales, noise_variance in sampled_kernels:
        kernel = kernels.Matern(length_scales[0], nu=2.5)
        regressor = GaussianProcessRegressor(kernel, alpha=noise_variance, optimizer=None)
        mean = regressor.fit(x, y).predict(candidates)
        regressor.fit(np.vstack([x, pending]), np.zeros(10))
        _, std = regressor.predict(candidates, return_std=True)
        z = (y.min() - mean) / std
        discount = 1 - np.sqrt(noise_variance / (noise_variance + std**2))
        expected += weight * discount * std * (z * norm.cdf(z) + norm.pdf(z))
    acquisition = gaussian_process.AugmentedExpectedImprovement(x, y, pending, rng)
    assert acquisition(candidates) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("optimizer", [Bayes(), Tpe(), SurrogateScreening(Climber())])
def test_optimizer_with_own_surrogate_is_rejected(optimizer):
    with pytest.raises(ConfigError, match="already has a surrogate"):
        SurrogateScreening(optimizer)


def test_contract_violation_names_plug_in_before_any_evaluation():
    class NanOptimizer:
        def propose(self, problem, rng):
            yield problem.start * np.nan

    with pytest.raises(OptimizerError, match="NanOptimizer yielded a position that holds NaN"):
        run_search(SurrogateScreening(NanOptimizer()), lambda x: pytest.fail("evaluated"))


def test_win_rate_counts_tie_as_half_with_interval_over_functions(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    benchmark = importlib.import_module("benchmarks.surrogate")
    errors = np.array([[0, 0], [0, 1], [0, 2]])  # win rates 1, 0.75 and 0.5
    half_width = 4.3027 * 0.25 / np.sqrt(3)  # Student's t with 2 degrees of freedom
    expected = {"mean": 0.75, "low": 0.75 - half_width, "high": 0.75 + half_width}
    assert benchmark.estimate_win_rate(errors, np.ones((3, 2))) == pytest.approx(expected, abs=1e-3)


def plan_benchmark(*overrides):
    overrides = ["experiment=benchmark_functions", "scale=smoke", *overrides]
    with hydra.initialize_config_module("fer_lab.configs", version_base="1.3"):
        composed = hydra.compose("config", [f"hydra.searchpath=['{PLUG_INS}']", *overrides])
        return read_benchmark(resolve_config(composed), overrides, in_sweep=False).benchmark


def test_function_benchmark_labels_variants():
    overrides = ["benchmark.optimizers=[iwoa,woa+surrogate]", "optimizer.mutation=false"]
    assert plan_benchmark(*overrides, "search.surrogate=true").optimizers == {
        "iwoa": METHODS["iwoa"](),
        "woa+surrogate": SurrogateScreening(METHODS["woa"]()),
        "iwoa+surrogate (mutation=False)": SurrogateScreening(METHODS["iwoa"](mutation=False)),
    }


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("benchmark.iterations=500", "5010 evaluations.*benchmark.iterations"),
        ("optimizer=bayes", "already has a surrogate"),
        ("optimizer=none", "requires a swarm"),
        ("search.surrogate=often", "true or false"),
        ("search.budget=5", "does not apply to test functions"),
    ],
)
def test_function_benchmark_rejects_invalid_settings(override, message):
    with pytest.raises(ConfigError, match=message):
        plan_benchmark("search.surrogate=true", override)


@pytest.mark.slow
def test_function_benchmark_reports_screened_plug_in(tmp_path):
    overrides = ["experiment=benchmark_functions", "scale=smoke", "optimizer=climber", "out=run"]
    overrides += ["benchmark.suites=[published,moved]", "benchmark.functions=[F1,F6]"]
    overrides += ["benchmark.optimizers=[climber]", "benchmark.iterations=1", "workers=1"]
    assert "climber+surrogate" in run_command(*overrides, "search.surrogate=true")
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    assert metrics["optimizers"] == ["climber", "climber+surrogate"]
    tables = list(tmp_path.glob("run/tables/*.csv"))
    assert tables and all("climber+surrogate" in path.read_text() for path in tables)
