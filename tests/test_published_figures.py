"""Final costs against reference values, at 30 dimensions, population 30 and 500 iterations."""

from functools import cache

import numpy as np
import pytest

from fer_lab.function_benchmark.functions import FUNCTIONS
from fer_lab.optimizers import minimize

DIMENSIONS = 30
POPULATION = 30
ITERATIONS = 500
REFERENCE_RUN_COUNT = 30
FUNCTION_NAMES = "F1 F2 F3 F4 F5 F6 F8 F10 F12 F13".split()


def parse_row(row):
    """Return the values by function, as strings, whose digits give their precision."""
    return dict(zip(FUNCTION_NAMES, row.split(), strict=True))


# Mirjalili, Mirjalili and Lewis (2014), means of 30 runs.
GWO_MEANS = parse_row("6.6e-28 7.2e-17 3.3e-6 5.6e-7 26.8 0.82 -6123 1.1e-13 0.053 0.65")
# Medians of 30 runs of a separate implementation of the authors' rules, to the digits known.
REFERENCE_MEDIANS = {
    "gwo": parse_row("6.9e-28 7.5e-17 9.4e-7 5.7e-7 27.1 0.75 -5980 1.0e-13 0.040 0.66"),
    "woa": parse_row("3e-79 8e-54 4.0e4 46 27.9 0.41 -1.09e4 4e-15 0.020 0.48"),
    "ngo": parse_row("2e-88 8e-46 2e-24 1e-37 26.1 8e-5 -7490 8e-15 2e-6 0.33"),
    "pso": parse_row("8e-5 10 73 1.1 73 8e-5 -4890 0.007 1e-6 5e-5"),
}
HEAVY_TAIL = pytest.mark.xfail(
    strict=True, reason="a few runs dominate F3's mean: 4x the published"
)


@cache
def compute_final_costs(method, function_name, run_count):
    function = FUNCTIONS[function_name]
    half_width = function.half_width
    bounds = [(-half_width, half_width)] * DIMENSIONS
    evaluations_per_agent = 2 if method == "ngo" else 1
    settings = {
        "budget": POPULATION * (1 + ITERATIONS * evaluations_per_agent),
        "population": POPULATION,
        # The reference PSO limits the speed to 6 for any bounds.
        "options": {"max_speed": 6 / (2 * half_width)} if method == "pso" else {},
        "vectorized": True,
    }
    results = [
        minimize(function.formula, bounds, method, seed=seed, **settings)
        for seed in range(run_count)
    ]
    return np.array([result.fun for result in results])


def assert_median_matches(values, reference):
    """Allow three standard errors, plus the rounding error of the string `reference`.

    In quantiles, the standard error of two medians' difference is 0.5 sqrt(1/30 + 1/n).
    """
    margin = 3 * 0.5 * np.sqrt(1 / REFERENCE_RUN_COUNT + 1 / len(values))
    low, high = np.quantile(values, np.clip([0.5 - margin, 0.5 + margin], 0, 1))
    mantissa, _, exponent = reference.partition("e")
    decimal_count = len(mantissa.partition(".")[2])
    rounding_error = 0.5 * 10.0 ** (int(exponent or 0) - decimal_count)
    print(f"reference {reference}, median {np.median(values):.3g}, mean {values.mean():.3g}")
    assert low - rounding_error <= float(reference) <= high + rounding_error


@pytest.mark.parametrize("method", REFERENCE_MEDIANS)
def test_sphere_median_matches_reference(method):
    assert_median_matches(compute_final_costs(method, "F1", 12), REFERENCE_MEDIANS[method]["F1"])


@pytest.mark.slow
@pytest.mark.parametrize("function_name", FUNCTION_NAMES)
@pytest.mark.parametrize("method", REFERENCE_MEDIANS)
def test_median_matches_reference(method, function_name):
    costs = compute_final_costs(method, function_name, 60)
    assert_median_matches(costs, REFERENCE_MEDIANS[method][function_name])


@pytest.mark.slow
@pytest.mark.parametrize(
    "function_name",
    [pytest.param(name, marks=HEAVY_TAIL) if name == "F3" else name for name in FUNCTION_NAMES],
)
def test_gwo_mean_is_within_factor_3_of_published(function_name):
    mean = compute_final_costs("gwo", function_name, 60).mean()
    assert 1 / 3 < mean / float(GWO_MEANS[function_name]) < 3


@pytest.mark.parametrize(
    ("method", "median"), [("iwoa", "5e-283"), ("ssa", "8e-8"), ("random", "4.1e4")]
)
def test_sphere_median_matches_reference_after_15000_evaluations(method, median):
    assert_median_matches(compute_final_costs(method, "F1", 30), median)
