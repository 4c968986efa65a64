"""A Gaussian process over the unit cube, averaged over sampled Matern 5/2 kernels.

Array shapes use d for the number of dimensions.
"""

import math
from typing import NamedTuple

import numpy as np

from fer_lab.types import FloatArray

_COST_CAP_QUANTILE = 0.75

_KERNEL_SAMPLE_COUNT = 128
_KEPT_KERNEL_COUNT = 6
# The priors are log-normal. Each sigma is the standard deviation of the logarithm.
_LENGTH_SCALE_MEDIAN = 0.5  # times sqrt(d)
_LENGTH_SCALE_SIGMA = 0.9
_NOISE_VARIANCE_MEDIAN = 0.05
_NOISE_VARIANCE_SIGMA = 1.0


class _Kernel(NamedTuple):
    """One sample of the kernel's hyperparameters.

    Attributes:
        weight: Its marginal likelihood, relative to the most likely sample.
        length_scales: Shape (1, d).
    """

    weight: float
    length_scales: FloatArray
    noise_variance: float


def _compute_matern(a: FloatArray, b: FloatArray, length_scales: FloatArray) -> FloatArray:
    """Return Matern 5/2 covariances, of shape (k, n, m).

    Args:
        a: Points, of shape (n, d).
        b: Points, of shape (m, d).
        length_scales: One row per kernel, of shape (k, d).
    """
    squared_distances = (a[:, None] - b) ** 2 @ length_scales.T**-2
    r = np.sqrt(5 * np.moveaxis(squared_distances, -1, 0))
    return np.asarray((1 + r + r**2 / 3) * np.exp(-r))


def standardize_costs(costs: FloatArray) -> FloatArray:
    """Cap `costs` at their upper quartile, and scale them to zero mean and unit variance.

    Differences between high costs say little about the minimum. A failure (+inf) gets the cap.
    """
    finite_costs = costs[np.isfinite(costs)]
    if len(finite_costs) == 0:
        return np.zeros(len(costs))
    best_cost = finite_costs.min()
    cap = np.quantile(finite_costs, _COST_CAP_QUANTILE)
    if cap == best_cost:
        return np.where(costs > best_cost, 1.0, -1.0)
    scaled = (costs.clip(best_cost, cap) - best_cost) / (cap - best_cost)
    return np.asarray((scaled - scaled.mean()) / scaled.std())


def _sample_kernels(x: FloatArray, y: FloatArray, rng: np.random.Generator) -> list[_Kernel]:
    """Sample hyperparameters from their priors, and return the most likely given `x` and `y`.

    Averaging over samples is more stable than maximizing the likelihood.
    """
    point_count, dimensions = x.shape
    length_scales = rng.lognormal(
        math.log(_LENGTH_SCALE_MEDIAN * math.sqrt(dimensions)),
        _LENGTH_SCALE_SIGMA,
        (_KERNEL_SAMPLE_COUNT, dimensions),
    )
    noise_variances = rng.lognormal(
        math.log(_NOISE_VARIANCE_MEDIAN), _NOISE_VARIANCE_SIGMA, _KERNEL_SAMPLE_COUNT
    )
    noise = noise_variances[:, None, None] * np.eye(point_count)
    cholesky_factors = np.linalg.cholesky(_compute_matern(x, x, length_scales) + noise)
    whitened_y = np.linalg.solve(cholesky_factors, y[None, :, None])
    half_log_determinants = np.log(np.diagonal(cholesky_factors, axis1=1, axis2=2)).sum(axis=1)
    log_likelihoods = -np.square(whitened_y).sum(axis=(1, 2)) / 2 - half_log_determinants
    return [
        _Kernel(
            weight=math.exp(log_likelihoods[index] - log_likelihoods.max()),
            length_scales=length_scales[[index]],
            noise_variance=noise_variances[index],
        )
        for index in np.argsort(-log_likelihoods)[:_KEPT_KERNEL_COUNT]
    ]


def _compute_unit_improvement(z: FloatArray) -> FloatArray:
    """Return the expectation of max(`z` - u, 0), where u is standard normal."""
    cdf = np.reshape([*map(math.erfc, (-z / math.sqrt(2)).ravel().tolist())], z.shape) / 2
    pdf = np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi)
    return np.asarray(z * cdf + pdf)


def compute_expected_improvement(
    x: FloatArray,
    y: FloatArray,
    pending: FloatArray,
    candidates: FloatArray,
    rng: np.random.Generator,
) -> FloatArray:
    """Return the expected improvement at `candidates`, as a weighted sum over sampled kernels.

    Args:
        x: Evaluated points in the unit cube, of shape (n, d).
        y: Their standardized costs, of shape (n,).
        pending: Points under evaluation, of shape (p, d). They reduce the posterior variance only.
        candidates: Shape (m, d). The result has shape (m,).
        rng: Samples the kernels.
    """
    n = len(x)
    points = np.vstack([x, pending])
    improvement = np.zeros(len(candidates))
    for weight, length_scales, noise_variance in _sample_kernels(x, y, rng):
        noise = noise_variance * np.eye(len(points))
        covariance = _compute_matern(points, points, length_scales)[0] + noise
        cross_covariance = _compute_matern(points, candidates, length_scales)[0]
        mean = np.linalg.solve(covariance[:n, :n], y) @ cross_covariance[:n]
        explained = (cross_covariance * np.linalg.solve(covariance, cross_covariance)).sum(axis=0)
        std = np.sqrt(1 + noise_variance - explained)
        improvement += weight * std * _compute_unit_improvement((y.min() - mean) / std)
    return improvement


class AugmentedExpectedImprovement:
    """Expected improvement of the noise-free cost, discounted where noise dominates the variance.

    The discount (Huang et al. 2006) is largest next to evaluated and pending points. The process
    is fitted once, for many calls. The arguments are those of `compute_expected_improvement`.
    """

    def __init__(
        self, x: FloatArray, y: FloatArray, pending: FloatArray, rng: np.random.Generator
    ) -> None:
        n = len(x)
        weights, length_scales, noise_variances = zip(*_sample_kernels(x, y, rng), strict=True)
        self._weights = np.array(weights)
        self._length_scales = np.vstack(length_scales)
        self._noise_variances = np.array(noise_variances)[:, None]
        self._points = np.vstack([x, pending])
        self._best_cost = y.min()
        noise = self._noise_variances[:, None] * np.eye(len(self._points))
        covariances = _compute_matern(self._points, self._points, self._length_scales) + noise
        self._precisions = np.linalg.inv(covariances)
        self._coefficients = np.linalg.solve(covariances[:, :n, :n], y[None, :, None])

    def __call__(self, candidates: FloatArray) -> FloatArray:
        """Return the values, of shape (m,), at `candidates` of shape (m, d)."""
        n = self._coefficients.shape[1]
        cross_covariances = _compute_matern(self._points, candidates, self._length_scales)
        mean = (self._coefficients * cross_covariances[:, :n]).sum(axis=1)
        variance = 1 - (cross_covariances * (self._precisions @ cross_covariances)).sum(axis=1)
        std = np.sqrt(variance)
        improvement = std * _compute_unit_improvement((self._best_cost - mean) / std)
        discount = 1 - np.sqrt(self._noise_variances / (self._noise_variances + variance))
        return np.asarray(self._weights @ (improvement * discount))
