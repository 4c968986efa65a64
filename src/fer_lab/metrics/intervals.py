"""Confidence intervals for scores on images that come in correlated groups.

Arrays have shape (images,), and `groups` holds each image's group. An interval is [low, high].
"""

from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fer_lab.types import IntArray

_EXTRA_DEGREES_OF_FREEDOM = 3  # the worst-case term already guards against few groups
_ALPHA = 0.05  # of a two-sided 95% interval


def count_effective_groups(groups: NDArray[Any]) -> float:
    """Return Kish's effective count, which is lower where the groups' sizes differ."""
    sizes = np.unique(groups, return_counts=True)[1]
    return float(sizes.sum() ** 2 / (sizes**2).sum())


def _estimate_variance_ratio(values: NDArray[Any], groups: IntArray, event_count: int) -> float:
    """Return the variance of the mean of `values`, over the variance of one value.

    The cluster-robust estimate is averaged with the worst case, in which all images of a group
    have one value. The worst case has weight 1, and the estimate has the smaller of its degrees of
    freedom and `event_count`, since few groups or few errors estimate the correlation poorly.
    """
    _, group_indices, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    effective_count = count_effective_groups(groups)
    weight = min(effective_count - 1, event_count)
    if weight <= 0 or values.var() == 0:
        return 1 / effective_count
    fractions = sizes / len(values)
    group_means = np.bincount(group_indices, values) / sizes
    residuals = fractions * (group_means - values.mean())
    robust_ratio = np.sum(residuals**2 / (1 - fractions)) / values.var()
    ratio = (weight * robust_ratio + 1 / effective_count) / (weight + 1)
    return float(np.clip(ratio, 1 / len(values), 1 / effective_count))


def _compute_critical_value(groups: IntArray, alpha: float = _ALPHA) -> float:
    """Return the quantile of Student's t for a two-sided interval of level 1 - `alpha`."""
    from scipy.special import stdtrit

    return float(stdtrit(count_effective_groups(groups) + _EXTRA_DEGREES_OF_FREEDOM, 1 - alpha / 2))


def estimate_sample_size(correct: NDArray[np.bool_], groups: IntArray) -> float:
    """Return the number of independent images that would give as precise an accuracy."""
    if len(np.unique(groups)) == len(groups):
        return len(groups)
    event_count = int(min(correct.sum(), (~correct).sum()))
    size = 1 / _estimate_variance_ratio(correct, groups, event_count)
    critical_value_ratio = NormalDist().inv_cdf(1 - _ALPHA / 2) / _compute_critical_value(groups)
    return float(size * critical_value_ratio**2)


def compute_wilson_interval(proportion: float, size: float, alpha: float = 0.05) -> list[float]:
    """Return Wilson's score interval. The sample `size` need not be an integer."""
    pseudo_fraction = NormalDist().inv_cdf(1 - alpha / 2) ** 2 / size
    centre = proportion + pseudo_fraction / 2
    radius = np.sqrt(pseudo_fraction * proportion * (1 - proportion) + pseudo_fraction**2 / 4)
    low, high = np.array([centre - radius, centre + radius]) / (1 + pseudo_fraction)
    # Rounding must not push the proportion itself, at 0 or 1, out of its interval.
    return [float(np.clip(low, 0, proportion)), float(np.clip(high, proportion, 1))]


def compute_accuracy_interval(correct: NDArray[np.bool_], groups: IntArray) -> list[float]:
    """Return Wilson's 95% interval at the effective sample size."""
    return compute_wilson_interval(float(correct.mean()), estimate_sample_size(correct, groups))


def compute_gain_interval(
    gains: NDArray[Any], groups: IntArray, comparison_count: int = 1
) -> list[float]:
    """Return a 95% interval for the mean of paired differences, clipped to [-1, 1].

    It holds for all of `comparison_count` comparisons at once, by Bonferroni's correction.
    """
    ratio = _estimate_variance_ratio(gains, groups, int(np.count_nonzero(gains)))
    # One more group that disagrees, so that equal predictions do not give a width of zero.
    variance = gains.var() * ratio + count_effective_groups(groups) ** -2
    radius = _compute_critical_value(groups, _ALPHA / comparison_count) * np.sqrt(variance)
    mean = gains.mean()
    return [float(np.clip(bound, -1, 1)) for bound in (mean - radius, mean + radius)]
