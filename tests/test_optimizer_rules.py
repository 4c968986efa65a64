"""Update rules, with fixed positions and random draws. Comments derive each expected position."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fer_lab.function_benchmark.functions import FUNCTIONS
from fer_lab.optimizers import Problem, minimize
from fer_lab.optimizers.gwo import Gwo
from fer_lab.optimizers.iwoa import Iwoa
from fer_lab.optimizers.ngo import Ngo
from fer_lab.optimizers.pso import Pso
from fer_lab.optimizers.ssa import Ssa
from fer_lab.optimizers.woa import Woa


class StubGenerator:
    """A stub of `np.random.Generator` that returns `draws` in order."""

    def __init__(self, *draws):
        self.draws = list(draws)

    def random(self, size):
        return np.reshape(self.draws.pop(0), size).astype(float)

    def integers(self, high, size):
        return np.reshape(self.draws.pop(0), size)


def start_optimizer(optimizer, start, budget, *draws, half_width=20):
    """Return a function that maps the last batch's costs to the next batch."""
    start = np.array(start, float).reshape(len(start), -1)
    upper = np.full(start.shape[1], float(half_width))
    proposals = optimizer.propose(Problem(-upper, upper, start, budget), StubGenerator(*draws))
    assert_allclose(next(proposals), start)
    return lambda *costs: proposals.send(np.array(costs, float)).squeeze()


def test_woa_follows_update_rule():
    # Rows: r1, r2, the draw for l, p. T = 2, and the leader is (1, 2).
    first_draws = [[0.625, 1, 0.5], [0.75, 0.25, 0.5], [0, 0, 0.25], [0.1, 0.1, 0.9]]
    second_draws = [[0.75, 0.5, 0.5], [0.5, 0.5, 0.5], [0, 0, 1], [0.1, 0.1, 0.9]]
    advance = start_optimizer(
        Woa(), [[1, 2], [3, -4], [-5, 6]], 9, first_draws, [[2, 0]], second_draws
    )
    # 0 encircles with A = 0.5, C = 1.5: (1, 2) - 0.5 |(1.5, 3) - (1, 2)|.
    # 1 searches with A = 2, C = 0.5, towards whale 2's x and whale 0's y: (-5, 2) - 2 (5.5, 5).
    # 2 spirals with l = 0.5: (1, 2) - (6, 4) e^0.5.
    spiral_position = np.array([1 - 6 * math.exp(0.5), 2 - 4 * math.exp(0.5)])
    assert_allclose(advance(1, 2, 3), [[0.75, 1.5], [-16, -8], spiral_position])
    # Worse moves are kept. Now a = 1, so A = 0.5 and 0, and the lowest l is -1.5.
    third_position = [1, 2] - np.abs([1, 2] - spiral_position) * math.exp(-1.5)
    assert_allclose(advance(9, 9, 9), [[0.875, 1.75], [1, 2], third_position])


def test_iwoa_follows_update_rule():
    first_draws = [[0.5, 0.5], [0.5, 0.5], [0, 0], [0.1, 0.9]]
    second_draws = [[1, 0.5], [0.25, 0.5], [0, 0.5], [0.1, 0.9]]
    advance = start_optimizer(
        Iwoa(), [2, 3], 10, first_draws, [[0.5, 0.25], [1, 0.5]], [1, 0], second_draws
    )
    # t = 0: omega = 1. Whale 0 has A = 0; whale 1 spirals with l = 1.
    assert_allclose(advance(1, 2), [2, 2 + math.e])
    # Eq. 17: 0.5 (2 - 2) + 1 e, and 0.25 (-e) + 0.5 (-e).
    assert_allclose(advance(1, 5), [math.e, -0.75 * math.e])
    # The first mutant is worse and dropped; the second is kept. At t/T = 1/2, with l = 0:
    a = 2 - math.sqrt(2)
    omega = 1 - (math.sqrt(math.e) - 1) / (math.e - 1)
    assert_allclose(
        advance(3, 4), [2 * omega - a * abs(0.5 * 2 - 2), 2 * omega + 2 + 0.75 * math.e]
    )


def test_iwoa_mutation_uses_leader_from_iteration_start():
    first_draws = [[0.5, 0.5], [0.5, 0.5], [0, 0], [0.1, 0.9]]
    advance = start_optimizer(Iwoa(), [2, 3], 10, first_draws, [[1, 1], [0, 0]], [0, 0])
    assert_allclose(advance(1, 2), [2, 2 + math.e])
    assert_allclose(advance(1, 0), [0, -math.e])


def test_iwoa_equals_woa_only_with_all_changes_disabled():
    def compute_history(method, options):
        sizes = {"budget": 300, "population": 10, "seed": 0}
        result = minimize(np.linalg.norm, [(-3, 7)] * 4, method, options=options, **sizes)
        return tuple(result.history)

    all_disabled = dict.fromkeys(("nonlinear_factor", "adaptive_weight", "mutation"), False)
    woa_history = compute_history("woa", {})
    assert compute_history("iwoa", all_disabled) == woa_history
    histories = [compute_history("iwoa", all_disabled | {key: True}) for key in all_disabled]
    assert len({woa_history, *histories}) == 4


def test_gwo_follows_update_rule():
    first_draws = [np.repeat([1, 0.5, 0.25], 3), np.repeat([0.5, 1, 0], 3)]
    advance = start_optimizer(Gwo(), [1, 2, 4], 9, first_draws, [[0.5] * 9, [0.5] * 9])
    # A = 2, 0, -1 and C = 1, 2, 0: the mean of 1 - 2|1 - x|, 2, and 4 + |x|.
    assert_allclose(advance(1, 2, 3), [8 / 3, 7 / 3, 5 / 3])
    # Wolf 0 overwrites alpha, which is not demoted. With A = 0, all go to the leaders' mean.
    assert_allclose(advance(0.5, 9, 9), [(8 / 3 + 2 + 4) / 3] * 3)


def test_pso_follows_update_rule():
    draws = [[0.5] * 3, [0.5, 0.25, 1]], [[0.5] * 3, [0.25] * 3]
    advance = start_optimizer(Pso(), [1, 3, -9], 9, *draws)
    # v = 2 r2 (1 - x) = 0, -1, and 20, capped at a fifth of the width, 8.
    assert_allclose(advance(1, 2, 3), [1, 2, -1])
    # Particle 1 got worse, so its personal best stays 3; particle 2 now leads. w = 0.55:
    # v = 0.5 (-1 - 1); -0.55 + (3 - 2) + 0.5 (-1 - 2); and 0.55 * 8.
    assert_allclose(advance(1, 5, 0), [0, 0.95, 3.4])


def test_ssa_follows_update_rule():
    draws = [[0.75, 0.1], [0.2, 0.8]], [[1, 0], [0, 0]]
    advance = start_optimizer(Ssa(), [1, 2, 3, 4], 12, *draws)
    # c1 = 2 and the best position is 2: 2 + 2 * 10 and 2 - 2 * (-16), both clipped only after the
    # followers have moved to (3 + 34) / 2 and (4 + 18.5) / 2.
    assert_allclose(advance(2, 1, 3, 4), [20, 20, 18.5, 11.25])
    step = 2 * math.exp(-4) * 20
    follower = (18.5 + 2 - step) / 2
    assert_allclose(advance(5, 5, 5, 5), [2 + step, 2 - step, follower, (11.25 + follower) / 2])


def test_ngo_follows_update_rule():
    advance = start_optimizer(
        Ngo(), [4, 2, 6], 9, [1, 0, 1], [1, 0, 0], [[0.5, 0.5, 0.25], [1, 0, 0.5]]
    )
    # 0 attacks the better 1 with I = 2: 4 + 0.5 (2 - 8). Then it chases: 1 * 1.02.
    assert_allclose(advance(4, 2, 6), 1)
    assert_allclose(advance(1), 1.02)
    # An equal cost is not kept, so 1 sees its prey at 1: 2 + 0.5 (1 - 2). That is worse: 2 * 0.98.
    assert_allclose(advance(1), 1.5)
    assert_allclose(advance(3), 1.96)
    assert_allclose(advance(0.5), 6 + 0.25 * (1.96 - 6))


def test_batched_ngo_equals_sequential_ngo():
    def compute_cost(position):
        return position @ position

    rng = np.random.default_rng(5)
    population = 12
    iterations = 20
    x = rng.uniform(-9, 9, (population, 3))
    for t in range(iterations):
        prey = rng.integers(population, size=population)
        intensity = 1 + rng.integers(2, size=population)
        r1, r2 = rng.random((2, population, 3))
        for i, k in enumerate(prey):
            is_prey_better = compute_cost(x[k]) < compute_cost(x[i])
            attack = x[k] - intensity[i] * x[i] if is_prey_better else x[i] - x[k]
            x_new = x[i] + r1[i] * attack
            x[i] = min(x[i], x_new.clip(-9, 9), key=compute_cost)
            x_new = x[i] * (1 + 0.02 * (1 - t / iterations) * (2 * r2[i] - 1))
            x[i] = min(x[i], x_new.clip(-9, 9), key=compute_cost)
    budget = population * (1 + 2 * iterations)
    result = minimize(
        compute_cost, [(-9, 9)] * 3, "ngo", budget=budget, population=population, seed=5
    )
    assert result.fun == min(map(compute_cost, x))


VALUES_AT_1_MINUS_2 = {
    "F1": 5,
    "F2": 3 + 2,
    "F3": 1 + 1,
    "F4": 2,
    "F5": 100 * 9,
    "F6": 2.25 + 2.25,
    "F7": 1 + 2 * 16,
    "F8": -math.sin(1) + 2 * math.sin(math.sqrt(2)),
    "F9": 5,
    "F10": 20 - 20 * math.exp(-0.2 * math.sqrt(2.5)),
    "F11": 5 / 4000 - math.cos(1) * math.cos(math.sqrt(2)) + 1,
    "F12": math.pi / 2 * (10 + 0.25 * 6 + 0.0625),
    "F13": 0.1 * 9,
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_function_has_known_value_and_zero_error_at_optimum(name):
    function = FUNCTIONS[name]
    assert function.formula(np.array([[1.0, -2]])) == pytest.approx([VALUES_AT_1_MINUS_2[name]])
    half_width = function.half_width
    tolerance = 1 if function.is_noisy else 1e-8
    published = function.make_error_function(5, np.random.default_rng(0), moved=False)
    moved = function.make_error_function(5, np.random.default_rng(0), moved=True)
    published_optimum = np.full((1, 5), float(function.optimum))
    moved_optimum = np.random.default_rng(0).uniform(-0.8 * half_width, 0.8 * half_width, (1, 5))
    assert abs(published(published_optimum)[0]) < tolerance
    assert abs(moved(moved_optimum)[0]) < tolerance
    assert moved(np.random.default_rng(1).uniform(-half_width, half_width, (5000, 5))).min() > 0


def test_penalty_applies_outside_threshold():
    assert FUNCTIONS["F13"].formula(np.array([[7.0, 1]])) == pytest.approx([3.6 + 100 * 2**4])


def test_expected_improvement_matches_scikit_learn_and_scipy(monkeypatch):
    from scipy.stats import norm
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    from fer_lab.optimizers import gaussian_process as gp

    rng = np.random.default_rng(0)
    x = rng.random((8, 2))
    y = rng.normal(size=8)
    candidates = rng.random((20, 2))
    length_scales = np.array([[0.3, 0.9]])
    noise_variance = 0.05
    monkeypatch.setattr(gp, "_sample_kernels", lambda *_: [(1, length_scales, noise_variance)])
    kernel = kernels.Matern(length_scales[0], nu=2.5) + kernels.WhiteKernel(noise_variance)
    regressor = GaussianProcessRegressor(kernel, optimizer=None).fit(x, y)
    mean, std = regressor.predict(candidates, return_std=True)
    z = (y.min() - mean) / std

    improvement = gp.compute_expected_improvement(x, y, np.empty((0, 2)), candidates, rng)
    assert improvement == pytest.approx(std * (z * norm.cdf(z) + norm.pdf(z)), rel=1e-5)
    best = improvement.argmax()
    with_pending = gp.compute_expected_improvement(x, y, candidates[[best]], candidates, rng)
    assert with_pending[best] < improvement[best]
