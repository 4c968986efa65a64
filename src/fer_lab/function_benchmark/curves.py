"""The convergence curves of a function benchmark: one file per suite, function and optimizer."""

from pathlib import Path
from typing import Any

from fer_lab.io.files import read_arrays
from fer_lab.runs.directory import RunDirectory

EQUAL_ITERATIONS_SUITE = "published_at_equal_iterations"
"""The published suite, with equal iterations instead of equal evaluations, as in the paper."""

Curves = dict[str, Any]
"""Arrays by name, sampled at up to 101 checkpoints.

`iterations` and `evaluations` have shape (checkpoints,). `error` and `diversity` have shape
(seeds, checkpoints).
"""


def get_curve_path(directory: RunDirectory, suite: str, function: str, optimizer: str) -> Path:
    file_name = f"{function}-{optimizer}.npz".replace("/", "_")
    return directory.path / "curves" / suite / file_name


def read_curves(directory: RunDirectory, suite: str, function: str, optimizer: str) -> Curves:
    path = get_curve_path(directory, suite, function, optimizer)
    if suite == EQUAL_ITERATIONS_SUITE and not path.exists():
        # With one evaluation per agent and iteration, both suites are the same run.
        path = get_curve_path(directory, "published", function, optimizer)
    return read_arrays(path)
