from functools import cache, partial

import numpy as np
import pytest
from scipy import stats

from fer_lab.evaluation.contrasts import FIXED_TEST, RESPLIT_TEST, Score, compute_contrasts
from fer_lab.metrics.statistics import (
    Ranking,
    adjust_holm,
    count_wins_ties_losses,
    estimate_mean,
    run_friedman_holm,
)
from fer_lab.reporting.ranks import find_cliques

VALUES = np.array([0.02, 0.05, -0.01, 0.04, 0.05])


def test_estimate_without_overlap_equals_students_t_test():
    actual = estimate_mean(VALUES, 0.05)
    expected = stats.ttest_1samp(VALUES, 0)
    assert actual.p == pytest.approx(expected.pvalue)
    assert (actual.low, actual.high) == pytest.approx(expected.confidence_interval())


def test_overlap_correction_matches_worked_example():
    # Variance 0.00065; error sqrt(0.00065 (1/5 + 1/4)) = 0.017103; t(4) at 97.5% is 2.776.
    estimate = estimate_mean(VALUES, 0.05, overlap=0.25)
    assert estimate.high == pytest.approx(0.03 + 2.776 * 0.017103, abs=1e-4)


def test_holm_correction_matches_worked_example():
    adjusted = adjust_holm([0.01, 0.04, 0.03, 0.005, 0.9])
    assert adjusted == pytest.approx([0.04, 0.09, 0.09, 0.025, 0.9])


def test_wins_ties_and_losses_are_counted():
    assert count_wins_ties_losses(np.array([0.1, 0, -0.2, 0.3])) == (2, 1, 1)


def test_friedman_test_with_ties_equals_scipy():
    scores = np.random.default_rng(0).integers(0, 4, (14, 4)) + np.array([3, 1, 0, 0])
    ranking = run_friedman_holm("abcd", scores, 0.05)
    assert ranking.p == pytest.approx(stats.friedmanchisquare(*scores.T).pvalue)
    assert ranking.critical_difference == pytest.approx(2.569 * np.sqrt(20 / 84), abs=1e-3)
    assert {("a", "c"), ("a", "d")} <= ranking.significant_pairs
    assert not {("c", "d"), ("d", "c")} & ranking.significant_pairs
    assert run_friedman_holm("abc", np.ones((5, 3)), 0.05).p == 1
    assert run_friedman_holm("ab", np.tile([1.0, 0], (5, 1)), 0.05).p == 2 / 32


def test_cliques_join_methods_without_significant_difference():
    pairs = frozenset({("a", "c"), ("a", "d"), ("a", "e"), ("b", "e"), ("c", "e"), ("d", "e")})
    ranks = dict(zip("abcde", range(5), strict=True))
    assert find_cliques(Ranking(ranks, pairs, 9)) == [(0, 1), (1, 3)]


@cache
def get_bootstrap_weights():
    """Return the weights of 120 test samples in 400 resamples, of shape (400, 120)."""
    return np.random.default_rng(0).multinomial(120, [1 / 120] * 120, 400) / 120


def resample_accuracy(correct):
    return get_bootstrap_weights() @ correct


def simulate_study(rng, advantage=0.0, resplit=True, seed_count=10):
    """Return the scores of classifiers "a" and "b" on a new dataset of 600 samples, by seed.

    Each has its own features, which are equally informative except for the `advantage` of "a".
    Each is fitted to a random half of the training samples.
    """
    labels = rng.choice([-1, 1], 600)
    split_seed = rng.integers(2**32)
    methods = {"a": {}, "b": {}}
    for name, signal in (("a", 0.2 + advantage), ("b", 0.2)):
        features = rng.normal(size=(600, 10)) + signal * labels[:, None]
        for seed in range(seed_count):
            split = seed if resplit else 0
            order = np.random.default_rng([split_seed, split]).permutation(600)
            test = order[:120]
            train = rng.permutation(order[120:])[:240]
            weights = labels[train] @ features[train]
            correct = features[test] @ weights * labels[test] > 0
            resample = partial(resample_accuracy, correct)
            methods[name][seed,] = Score(correct.mean(), str(split), 120 / 480, resample)
    return methods


def compare_methods(methods):
    [contrast] = compute_contrasts(methods, [("a", "b")], 0.05)
    return contrast


def run_paired_t_test(methods):
    first = [score.value for score in methods["a"].values()]
    second = [score.value for score in methods["b"].values()]
    return stats.ttest_rel(first, second).pvalue


@pytest.mark.parametrize(("resplit", "test_name"), [(True, RESPLIT_TEST), (False, FIXED_TEST)])
def test_contrast_controls_false_positives_and_detects_true_winner(resplit, test_name):
    rng = np.random.default_rng(0)
    false_positives = []
    uncorrected_false_positives = []
    for _ in range(1000):
        methods = simulate_study(rng, resplit=resplit)
        contrast = compare_methods(methods)
        false_positives.append(contrast.winner is not None)
        uncorrected_false_positives.append(run_paired_t_test(methods) < 0.05)
    winners = [compare_methods(simulate_study(rng, 0.2, resplit)).winner for _ in range(100)]

    error_rate = np.mean(false_positives)
    uncorrected_error_rate = np.mean(uncorrected_false_positives)
    power = winners.count("a") / len(winners)
    print(f"false positives {error_rate}, uncorrected {uncorrected_error_rate}, power {power}")
    assert contrast.summary.test == test_name
    assert 0.03 <= error_rate <= 0.075
    assert uncorrected_error_rate > 3 * 0.05, "the simulation must mislead an uncorrected t-test"
    assert power >= 0.8


def test_too_few_seeds_give_no_winner():
    contrast = compare_methods(simulate_study(np.random.default_rng(0), 2, seed_count=4))
    assert contrast.p < 0.05
    assert contrast.has_too_few_repeats
    assert contrast.winner is None


def test_many_seeds_on_two_splits_count_as_two_repeats():
    methods = {
        name: {(seed,): Score(seed / 99 + offset, str(seed % 2), 0.25) for seed in range(20)}
        for name, offset in (("a", 1), ("b", 0))
    }
    assert compare_methods(methods).summary.repeats == 2
