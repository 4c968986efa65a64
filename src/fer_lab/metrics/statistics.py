"""Confidence intervals and significance tests for scores across runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy import stats

from fer_lab.types import FloatArray

_TOLERANCE = 1e-12


@dataclass(frozen=True)
class Estimate:
    """A mean, its confidence interval, and its p-value against zero. One run gives only a mean."""

    mean: float
    low: float | None = None
    high: float | None = None
    p: float | None = None


def estimate_mean(
    values: FloatArray,
    alpha: float,
    overlap: float = 0,
    shared_variance: float = 0,
    min_error: float = 0,
) -> Estimate:
    """Return Student's t interval and test, widened for runs that are not independent.

    Args:
        values: One score per run, of shape (runs,).
        alpha: The significance level.
        overlap: For runs that each resplit one dataset, the test size over the training size
            (Nadeau and Bengio's correction).
        shared_variance: For runs on one test split, the variance that sampling that split adds.
            No number of seeds reduces it.
        min_error: A lower bound on the standard error.
    """
    run_count = len(values)
    mean = float(np.mean(values))
    if run_count < 2:
        return Estimate(mean)
    run_variance = float(np.var(values, ddof=1)) * (1 / run_count + overlap)
    standard_error = max(np.sqrt(run_variance + shared_variance), min_error)
    if standard_error < _TOLERANCE:
        return Estimate(mean, mean, mean, p=float(abs(mean) < _TOLERANCE))
    degrees_of_freedom = run_count - 1.0
    if shared_variance:  # Satterthwaite's approximation
        degrees_of_freedom *= (
            1 + shared_variance / max(run_variance, _TOLERANCE * shared_variance)
        ) ** 2
    half_width = float(stats.t.ppf(1 - alpha / 2, degrees_of_freedom) * standard_error)
    p_value = float(2 * stats.t.sf(abs(mean) / standard_error, degrees_of_freedom))
    return Estimate(mean, mean - half_width, mean + half_width, p_value)


def adjust_holm(p_values: Sequence[float]) -> list[float]:
    """Return `p_values` after Holm's step-down correction, in their original order."""
    order = np.argsort(p_values, kind="stable")
    adjusted = np.empty(len(order))
    scaled = np.asarray(p_values)[order] * np.arange(len(order), 0, -1)
    adjusted[order] = np.minimum(np.maximum.accumulate(scaled), 1)
    return [float(p_value) for p_value in adjusted]


def count_wins_ties_losses(differences: FloatArray) -> tuple[int, int, int]:
    wins = int(np.sum(differences > _TOLERANCE))
    losses = int(np.sum(differences < -_TOLERANCE))
    return wins, len(differences) - wins - losses, losses


def compute_mean_ranks(scores: FloatArray) -> FloatArray:
    """Return each method's mean rank, from `scores` of shape (blocks, methods).

    The highest score of a block has rank 1, and ties get the average of their ranks.
    """
    return np.asarray(stats.rankdata(-scores, axis=1).mean(axis=0))


@dataclass(frozen=True)
class Ranking:
    """Methods ranked over several blocks, such as problems or runs.

    Attributes:
        ranks: The mean rank of each method. Lower is better.
        different: The pairs (better, worse) that differ significantly.
        blocks: The number of blocks.
        p: The p-value of the omnibus test.
        concordance: Kendall's W.
        critical_difference: Nemenyi's critical difference between mean ranks.
    """

    ranks: dict[str, float]
    significant_pairs: frozenset[tuple[str, str]]
    block_count: int
    p: float | None = None
    concordance: float | None = None
    critical_difference: float | None = None

    @property
    def order(self) -> list[str]:
        """The methods, best first."""
        return sorted(self.ranks, key=lambda name: self.ranks[name])

    def list_worse_methods(self, name: str) -> list[str]:
        """Return the methods that are significantly worse than `name`, best first."""
        return [other for other in self.order if (name, other) in self.significant_pairs]


def _compute_concordance(scores: FloatArray, mean_ranks: FloatArray) -> float:
    """Return Kendall's W, in the form that allows for ties and for only two methods."""
    block_count, method_count = scores.shape
    expected_rank = (method_count + 1) / 2
    total_squares = np.sum((stats.rankdata(scores, axis=1) - expected_rank) ** 2)
    if not total_squares:
        return 0.0
    return float(block_count * np.sum((mean_ranks - expected_rank) ** 2) / total_squares)


def _run_sign_test(differences: FloatArray) -> float:
    """Return the exact two-sided p-value. Ties are dropped."""
    wins, _, losses = count_wins_ties_losses(np.sign(differences))
    if wins + losses == 0:
        return 1.0
    return float(stats.binomtest(wins, wins + losses).pvalue)


def run_friedman_holm(names: Sequence[str], scores: FloatArray, alpha: float) -> Ranking:
    """Run Friedman's test, then compare every pair of methods under Holm's correction.

    Args:
        names: The methods' names.
        scores: Of shape (blocks, methods). Higher is better.
        alpha: The significance level, which a pair must meet in both tests.
    """
    block_count, method_count = scores.shape
    ranks = compute_mean_ranks(scores)
    concordance = _compute_concordance(scores, ranks)
    if method_count == 2:  # the chi-square approximation is anti-conservative for two methods
        omnibus_p = _run_sign_test(scores[:, 0] - scores[:, 1])
    else:
        statistic = block_count * (method_count - 1) * concordance
        omnibus_p = float(stats.chi2.sf(statistic, method_count - 1))

    standard_error = np.sqrt(method_count * (method_count + 1) / (6 * block_count))
    pairs = list(combinations(np.argsort(ranks, kind="stable"), 2))
    z_scores = [(ranks[worse] - ranks[better]) / standard_error for better, worse in pairs]
    p_values = adjust_holm([2 * stats.norm.sf(z_score) for z_score in z_scores])
    significant_pairs = frozenset(
        (names[better], names[worse])
        for (better, worse), p_value in zip(pairs, p_values, strict=True)
        if max(omnibus_p, p_value) < alpha
    )
    critical_value = stats.studentized_range.ppf(1 - alpha, method_count, np.inf) / np.sqrt(2)
    return Ranking(
        ranks=dict(zip(names, ranks.tolist(), strict=True)),
        significant_pairs=significant_pairs,
        block_count=block_count,
        p=omnibus_p,
        concordance=concordance,
        critical_difference=float(critical_value * standard_error),
    )
