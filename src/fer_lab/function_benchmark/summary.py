"""The `metrics.json` of a function benchmark: final errors, and each optimizer's origin bias."""

from collections.abc import Mapping, Sequence
from typing import NotRequired, TypedDict

import numpy as np

from fer_lab.function_benchmark.curves import read_curves
from fer_lab.runs.directory import RunDirectory, read_versioned_json
from fer_lab.runs.schemas import validate_record
from fer_lab.types import FloatArray

ERROR_TOLERANCE = 1e-8
"""Errors below this count as equal, as in the CEC and BBOB competitions."""

_MAX_ERROR = 1e150  # a function may overflow, and JSON has no infinity


class ErrorStatistics(TypedDict):
    """Statistics of the final error over seeds. `deviation` is the standard deviation."""

    median: float
    mean: float
    deviation: float


SuiteErrors = dict[str, dict[str, ErrorStatistics]]
"""Indexed by function, then by optimizer."""


class BenchmarkMetrics(TypedDict):
    """The schema of a function benchmark's `metrics.json`.

    Attributes:
        origin_bias: Indexed by optimizer. Empty unless both "published" and "moved" were run.
        errors: Indexed by suite.
    """

    format: NotRequired[int]
    optimizers: list[str]
    origin_bias: dict[str, float]
    errors: dict[str, SuiteErrors]


def read_benchmark_metrics(directory: RunDirectory) -> BenchmarkMetrics:
    path = directory.metrics
    return validate_record(read_versioned_json(path), BenchmarkMetrics, path)


def compute_medians(errors: SuiteErrors, optimizers: Sequence[str]) -> FloatArray:
    """Return median errors of shape (functions, optimizers), each at least `ERROR_TOLERANCE`."""
    medians = [[row[name]["median"] for name in optimizers] for row in errors.values()]
    return np.maximum(medians, ERROR_TOLERANCE)


def compute_origin_bias(
    published: SuiteErrors, moved: SuiteErrors, optimizers: Sequence[str]
) -> dict[str, float]:
    """Return, by optimizer, the median over functions of log10(moved error / published error).

    F8 is excluded, since its published optimum is far from the origin. The result is empty if
    there is no other function.
    """
    functions = [name for name in published if name != "F8"]
    if not functions:
        return {}
    published_medians = compute_medians({name: published[name] for name in functions}, optimizers)
    moved_medians = compute_medians({name: moved[name] for name in functions}, optimizers)
    biases = np.median(np.log10(moved_medians / published_medians), axis=0)
    return dict(zip(optimizers, biases.tolist(), strict=True))


def _summarize_final_errors(
    directory: RunDirectory, suite: str, function: str, optimizer: str
) -> ErrorStatistics:
    final_errors = read_curves(directory, suite, function, optimizer)["error"][:, -1]
    final_errors = np.minimum(final_errors, _MAX_ERROR)
    return {
        "median": float(np.median(final_errors)),
        "mean": float(final_errors.mean()),
        "deviation": float(final_errors.std()),
    }


def summarize_benchmark(
    directory: RunDirectory,
    functions_by_suite: Mapping[str, Sequence[str]],
    optimizers: Sequence[str],
) -> BenchmarkMetrics:
    """Compute the metrics from the curves that are saved in `directory`."""
    errors: dict[str, SuiteErrors] = {suite: {} for suite in functions_by_suite}
    for suite, functions in functions_by_suite.items():
        for function in functions:
            errors[suite][function] = {
                name: _summarize_final_errors(directory, suite, function, name)
                for name in optimizers
            }
    origin_bias = {}
    if "published" in errors and "moved" in errors:
        origin_bias = compute_origin_bias(errors["published"], errors["moved"], optimizers)
    return {"optimizers": list(optimizers), "origin_bias": origin_bias, "errors": errors}
