import numpy as np
import pytest
from scipy import stats

from fer_lab.evaluation.contrasts import Score, compute_contrasts, summarize_method
from fer_lab.metrics.intervals import compute_accuracy_interval, compute_gain_interval

GROUP_SIZES = {
    "ten unequal groups": lambda rng: np.ceil(rng.lognormal(2, 1.2, 10)).astype(int),
    "one dominant group": lambda rng: np.r_[100, np.full(20, 3)],
    "four groups": lambda rng: np.full(4, 30),
    "two individuals": lambda rng: np.full(2, 60),
    "forty small groups": lambda rng: np.full(40, 5),
    "120 independent images": lambda rng: np.ones(120, int),
}
# The true accuracy, and the correlation between two images of a group.
POPULATIONS = [(0.7, 0.1), (0.6, 0.3), (0.8, 0.5), (0.95, 0.5)]


def draw_outcomes(rng, sizes, accuracy, correlation):
    """Return beta-binomial outcomes for groups of `sizes`, and each outcome's group."""
    concentration = 1 / correlation - 1
    rates = rng.beta(concentration * accuracy, concentration * (1 - accuracy), len(sizes))
    groups = np.arange(len(sizes)).repeat(sizes)
    return rng.random(len(groups)) < rates[groups], groups


@pytest.mark.parametrize("layout", GROUP_SIZES)
def test_interval_covers_true_accuracy(layout):
    rng = np.random.default_rng(0)
    coverages = []
    for accuracy, correlation in POPULATIONS:
        covered = []
        for _ in range(800):
            correct, groups = draw_outcomes(rng, GROUP_SIZES[layout](rng), accuracy, correlation)
            low, high = compute_accuracy_interval(correct, groups)
            covered.append(low <= accuracy <= high)
        coverages.append(np.mean(covered))
    print(layout, *(f"{coverage:.1%}" for coverage in coverages))
    assert min(coverages) >= 0.92


@pytest.mark.parametrize("layout", ["ten unequal groups", "four groups", "120 independent images"])
def test_gain_interval_covers_true_gain(layout):
    rng = np.random.default_rng(0)
    covered = []
    for _ in range(800):
        sizes = GROUP_SIZES[layout](rng)
        first, groups = draw_outcomes(rng, sizes, 0.8, 0.3)
        second, _ = draw_outcomes(rng, sizes, 0.7, 0.3)
        low, high = compute_gain_interval(first.astype(int) - second, groups)
        covered.append(low <= 0.1 <= high)
    assert np.mean(covered) >= 0.92


@pytest.mark.parametrize("correct_count", [0, 60, 96, 120])
def test_independent_images_get_scipys_wilson_interval(correct_count):
    expected = stats.binomtest(correct_count, 120).proportion_ci(method="wilson")
    actual = compute_accuracy_interval(np.arange(120) < correct_count, np.arange(120))
    assert actual == pytest.approx(list(expected))


def test_copies_do_not_narrow_interval():
    groups = np.arange(100)
    correct = groups % 2 == 0
    tenfold = compute_accuracy_interval(correct.repeat(10), groups.repeat(10))
    assert tenfold == pytest.approx([0.4, 0.6], abs=0.005)


def test_large_uncorrelated_groups_keep_most_of_their_precision():
    correct, groups = draw_outcomes(np.random.default_rng(0), np.full(40, 25), 0.7, 1e-4)
    low, high = compute_accuracy_interval(correct, groups)
    assert high - low < 0.09  # 0.057 for 1,000 independent images, and 0.27 for 40


def test_perfect_score_on_two_individuals_has_wide_interval():
    low, high = compute_accuracy_interval(np.ones(120, bool), np.arange(2).repeat(60))
    assert low < 0.025**0.5 * 2 and high == 1


def test_equal_scores_give_no_interval_of_zero_width():
    low, high = compute_gain_interval(np.zeros(50, int), np.arange(50))
    assert low < 0 < high
    scores = {(seed,): Score(1.0, str(seed), 0.25, sample_size=20) for seed in range(8)}
    estimate = summarize_method(list(scores.values()), 0.05).estimate
    # Eight splits of 100 images have a sample size of at most 100.
    assert estimate.low == pytest.approx(
        stats.binomtest(100, 100).proportion_ci(method="wilson")[0]
    )
    [difference] = compute_contrasts({"a": scores, "b": scores}, [("a", "b")], 0.05)
    assert difference.summary.estimate.low < 0 < difference.summary.estimate.high
