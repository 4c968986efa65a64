"""Selects the candidates that a search starts from, on the development tasks' validation images."""

from pathlib import Path
from typing import Any

import numpy as np
import yaml

from benchmarks.search.recording import Recording
from benchmarks.search.table import TrialTable, split_by_group
from benchmarks.search.tasks import DEVELOPMENT_TASKS, read_task_settings
from fer_lab.types import FloatArray, IntArray, Params, ParamValue

_ADDED_POINT_COUNT = 5
_RANDOM_PORTFOLIO_COUNT = 200

_Predictions = tuple[FloatArray, IntArray]
"""One task's probabilities, of shape (candidates, images, classes), and its labels."""


def select_greedily(tasks: list[_Predictions], first_indices: list[int], count: int) -> list[int]:
    """Extend `first_indices` by the `count` candidates that each lower the mean's Brier score most.

    Each task's score is relative to its median candidate's, so that no task dominates.
    """
    indices = list(first_indices)
    for _ in range(count):
        total_scores = np.zeros(len(tasks[0][0]))
        for probabilities, labels in tasks:
            means = (probabilities[indices].sum(axis=0) + probabilities) / (len(indices) + 1)
            scores = np.square(means - np.eye(means.shape[2])[labels]).sum(axis=2).mean(axis=1)
            total_scores += scores / np.median(scores)
        total_scores[indices] = np.inf
        indices.append(int(total_scores.argmin()))
    return indices


def _measure_accuracy(tasks: list[_Predictions], indices: list[int]) -> float:
    """Return the percentage accuracy of the mean of `indices`, averaged over `tasks`."""
    accuracies = [np.mean(p[indices].mean(axis=0).argmax(axis=1) == labels) for p, labels in tasks]
    return 100 * float(np.mean(accuracies))


def _round_value(value: ParamValue) -> ParamValue:
    return float(f"{value:.3g}") if isinstance(value, float) else value


def learn_portfolio(directory: Path) -> dict[str, Any]:
    """Select on one half of the images, and print the YAML. Return accuracies on the other half."""
    space = read_task_settings().space
    tables = [
        TrialTable(Recording.read(name, directory, with_test=False), space)
        for name in DEVELOPMENT_TASKS
    ]
    usable = [
        [trial["params"] if not trial["has_diverged"] else None for trial in table.trials]
        for table in tables
    ]
    candidates: list[Params] = []
    for params in usable[0]:
        if params and params not in candidates and all(params in others for others in usable):
            candidates.append(params)
    selecting, judging = [], []
    for table, recorded_params in zip(tables, usable, strict=True):
        probabilities = table.probabilities[list(map(recorded_params.index, candidates))]
        first, second = split_by_group(table.groups, 0.5, seed=0)
        selecting.append((probabilities[:, first], table.labels[first]))
        judging.append((probabilities[:, second], table.labels[second]))

    # A run trains both baselines in any case.
    baselines = [candidates.index(params) for params in (space.defaults, space.centre)]
    indices = select_greedily(selecting, baselines, _ADDED_POINT_COUNT)
    points = [
        {name: _round_value(candidates[index][name]) for name in space.dimensions}
        for index in indices[len(baselines) :]
    ]
    document = {"portfolio": [{}, *points]}
    print(yaml.safe_dump(document, default_flow_style=None, sort_keys=False, width=1000))
    rng = np.random.default_rng(0)
    random_accuracies = [
        _measure_accuracy(judging, [*baselines, *rng.permutation(len(candidates))[: len(points)]])
        for _ in range(_RANDOM_PORTFOLIO_COUNT)
    ]
    return {
        "defaults": round(_measure_accuracy(judging, baselines[:1]), 2),
        "random_points": round(float(np.mean(random_accuracies)), 2),
        "portfolio": round(_measure_accuracy(judging, indices), 2),
    }
