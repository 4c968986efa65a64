"""The contract of every optimizer. Each file in configs/optimizer is tested automatically."""

import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pytest
from helpers import ROOT, compose_config
from scipy.optimize import Bounds

from fer_lab.components import build_component
from fer_lab.optimizers import METHODS, minimize
from fer_lab.optimizers.driver import OptimizerError, run_optimizer
from fer_lab.optimizers.tpe import Tpe
from fer_lab.search.space import Dimension, Space

pytestmark = pytest.mark.filterwarnings("error")
OPTIMIZER_NAMES = sorted({path.stem for path in ROOT.glob("configs/optimizer/*.yaml")} - {"none"})
BOUNDS = [(-2, 5), (10, 11), (-30, -20)]
OPTIMUM = np.array([1, 10.2, -28])


def build_optimizer(name):
    return build_component(compose_config(f"optimizer={name}")["optimizer"], "optimizer")


@pytest.fixture(scope="module", params=OPTIMIZER_NAMES)
def optimizer(request):
    return build_optimizer(request.param)


def compute_sphere(x):
    return ((x - OPTIMUM) ** 2).sum()


def minimize_and_record(optimizer, fun=compute_sphere, bounds=BOUNDS, **options):
    """Return the result of `minimize`, and every point that was evaluated."""
    points = []

    def record_and_evaluate(x):
        points.append(x.copy())
        return fun(x)

    options = {"budget": 40, "population": 6, "seed": 0} | options
    return minimize(record_and_evaluate, bounds, optimizer, **options), np.array(points)


@pytest.mark.parametrize(
    ("budget", "population"), [(1, 6), (4, 6), (6, 6), (31, 6), (9, 1), (9, 2)]
)
def test_optimizer_spends_exact_budget_within_bounds(optimizer, budget, population):
    result, points = minimize_and_record(optimizer, budget=budget, population=population)
    assert result.nfev == len(points) == budget
    lower, upper = np.transpose(BOUNDS)
    assert (points >= lower).all() and (points <= upper).all()
    assert result.fun == compute_sphere(result.x) == min(map(compute_sphere, points))


def test_seed_determines_points_and_initial_population_is_shared(optimizer):
    _, points = minimize_and_record(optimizer, seed=3)
    _, same_seed_points = minimize_and_record(optimizer, seed=3)
    _, other_seed_points = minimize_and_record(optimizer, seed=4)
    _, random_points = minimize_and_record("random", seed=3)
    assert np.array_equal(points, same_seed_points)
    assert not np.array_equal(points[6:], other_seed_points[6:])
    assert np.allclose(points[:6], random_points[:6], rtol=1e-12, atol=0)


def test_optimizer_improves_on_initial_population(optimizer):
    result, _ = minimize_and_record(optimizer, budget=90)
    assert result.fun < result.history[5]


@pytest.mark.parametrize("failure_value", [np.nan, np.inf])
def test_failures_rank_last(optimizer, failure_value):
    result, _ = minimize_and_record(
        optimizer, lambda x: failure_value if x[0] > 1 else compute_sphere(x)
    )
    assert result.x[0] <= 1 and np.isfinite(result.fun)
    result, points = minimize_and_record(optimizer, lambda x: failure_value)
    assert (result.fun, len(points)) == (np.inf, 40)


def test_negative_infinity_ranks_first(optimizer):
    result, _ = minimize_and_record(optimizer, lambda x: -np.inf if x[0] < 1 else compute_sphere(x))
    assert result.fun == -np.inf and result.x[0] < 1


def test_tie_resolves_to_first_point(optimizer):
    result, points = minimize_and_record(optimizer, lambda x: 7.0)
    assert np.array_equal(result.x, points[0]) and len(points) == 40


def test_optimizer_supports_one_dimension_and_fixed_coordinate(optimizer):
    result, points = minimize_and_record(optimizer, lambda x: abs(x[0] - 0.3), [(-1, 1)], budget=80)
    assert points.shape == (80, 1) and result.fun < 0.1
    _, points = minimize_and_record(optimizer, np.sum, [(0, 1), (2, 2)])
    assert set(points[:, 1]) == {2}


def test_optimizer_spends_budget_larger_than_discrete_space(optimizer):
    space = Space(
        {}, {"n": Dimension("integer", 0, 1), "c": Dimension("categorical", choices=(0, 2))}
    )

    def compute_costs(positions):
        return np.array([sum(space.decode(x).values()) for x in positions], float)

    upper = np.ones(2)
    batches = run_optimizer(
        optimizer,
        compute_costs,
        -upper,
        upper,
        budget=50,
        population=6,
        seed=0,
        categories=space.categories,
    )
    all_costs = np.concatenate([costs for _, costs in batches])
    assert (len(all_costs), all_costs.min()) == (50, 0)


def test_maximizing_negated_function_equals_minimizing(optimizer):
    minimum, minimized_points = minimize_and_record(optimizer)
    maximum, maximized_points = minimize_and_record(
        optimizer, lambda x: -compute_sphere(x), maximize=True
    )
    assert np.array_equal(minimized_points, maximized_points)
    assert maximum.fun == -minimum.fun


@pytest.mark.parametrize("method", METHODS)
def test_config_matches_class_defaults(method):
    assert build_optimizer(method) == METHODS[method]()


@pytest.mark.parametrize("method", METHODS)
def test_vectorized_equals_scalar_when_fun_modifies_argument(method):
    def compute_sphere_in_place(rows):
        rows -= OPTIMUM
        return (rows**2).sum(axis=1)

    options = {"budget": 200, "population": 7, "seed": 0}
    scipy_bounds = Bounds(*np.transpose(BOUNDS))
    vectorized = minimize(compute_sphere_in_place, scipy_bounds, method, vectorized=True, **options)
    scalar = minimize(compute_sphere, BOUNDS, method, **options)
    assert np.array_equal(vectorized.history, scalar.history)


def test_tpe_proposes_bin_centres_on_categorical_axis():
    batches = run_optimizer(
        Tpe(),
        lambda x: x[:, 1] ** 2,
        -np.ones(2),
        np.ones(2),
        budget=20,
        population=4,
        seed=0,
        categories={0: 2},
    )
    points = np.concatenate([positions for positions, _ in batches])
    assert set(points[4:, 0]) <= {-0.5, 0.5}


@dataclass
class SingleYieldOptimizer:
    proposal: object

    def propose(self, problem, rng):
        yield self.proposal


@pytest.mark.parametrize(
    ("proposal", "message"),
    [
        ([[0, np.nan, 0]], "SingleYieldOptimizer yielded a position that holds NaN"),
        ([0, 0, 0], r"shape \(3,\). It must yield one row per candidate, each of 3"),
        (np.zeros((4, 2)), r"shape \(4, 2\)"),
        (np.zeros((0, 3)), r"shape \(0, 3\)"),
        ("text", "not an array"),
        (np.zeros((4, 3)), "ended after 4 of 40 evaluations"),
    ],
)
def test_contract_violation_raises_optimizer_error(proposal, message):
    with pytest.raises(OptimizerError, match=message):
        minimize_and_record(SingleYieldOptimizer(proposal))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"bounds": [(1, 0)]}, "each low at most its high"),
        ({"bounds": [(0, np.inf)]}, "finite"),
        ({"bounds": [0, 1]}, "pair for each coordinate"),
        ({"method": "unknown"}, "choose from woa"),
        ({"fun": lambda x: None}, "returned None"),
        ({"budget": 0}, "at least 1"),
        ({"vectorized": True}, "one for each row"),
    ],
)
def test_minimize_rejects_invalid_argument(arguments, message):
    with pytest.raises(ValueError, match=message):
        minimize(**{"fun": compute_sphere, "bounds": BOUNDS} | arguments)


def test_package_imports_only_numpy():
    heavy_modules = "{'tensorflow', 'keras', 'scipy', 'cv2', 'hydra', 'optuna'}"
    code = f"import sys, fer_lab.optimizers; print({heavy_modules} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize(
    "bounds",
    [
        ([-5, -5], [5, 5]),
        ((-5, -5), (5, 5)),
        [[-5, -5], [5, 5]],
        np.array([[-5, -5], [5, 5]]),
        ([5, 5], [-5, -5]),
        ([0, 1], [2, 3]),
        ([0, 0], [1, 2]),
        ([0, 1], [0, 2]),
        (np.array([-5, -1]), np.array([1, 5])),
        ([0, -1], [5, 4]),
        ([-5, -5, -5], [5, 5, 5]),
        ([-5, -5], 5),
    ],
    ids=str,
)
def test_transposed_or_ambiguous_bounds_are_rejected(bounds):
    with pytest.raises(ValueError, match=r"bounds.*list\(zip\(lower, upper\)\)"):
        minimize(np.sum, bounds, budget=30)


@pytest.mark.parametrize(
    ("bounds", "lower", "upper"),
    [
        ([(0, 1), (2, 3)], [0, 2], [1, 3]),
        ([[0, 1], [2, 3]], [0, 2], [1, 3]),
        (((0, 1), (2, 3)), [0, 2], [1, 3]),
        (np.array([[0, 1], [2, 3]]), [0, 2], [1, 3]),
        (Bounds([0, 1], [2, 3]), [0, 1], [2, 3]),
        (Bounds([-5, 5], [-5, 5]), [-5, 5], [-5, 5]),
        ([(0, 0), (1, 2)], [0, 1], [0, 2]),
        ([(3, 3)], [3], [3]),
        (([-5, 5], [-5, 5]), [-5, -5], [5, 5]),
        (([0, 9], [2, 3]), [0, 2], [9, 3]),
        (([0, 1], [1, 2]), [0, 1], [1, 2]),
    ],
    ids=str,
)
def test_unambiguous_bounds_are_fully_sampled(bounds, lower, upper):
    _, points = minimize_and_record("random", np.sum, bounds, budget=2000)
    np.testing.assert_allclose([points.min(axis=0), points.max(axis=0)], [lower, upper], atol=0.05)
