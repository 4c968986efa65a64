"""Trains the trials that the replay draws from, through `Model.fit_population`."""

import itertools
import math
import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from unittest import mock

import numpy as np
from scipy.stats import qmc

from benchmarks.search.recording import (
    Codes,
    Predictions,
    RecordedTrial,
    Recording,
    encode_probabilities,
    format_shape,
    list_shape_names,
)
from benchmarks.search.tasks import TaskData, read_task_settings
from fer_lab.execution import Workers
from fer_lab.execution.completion import iter_completed
from fer_lab.models.base import Model
from fer_lab.search.early_stopping import EarlyStopping
from fer_lab.search.space import Dimension, Space
from fer_lab.types import Params, ParamValue

DEFAULTS_SEED_COUNT = 6  # both sides start with the defaults, so one run's luck would weigh heavily

_Result = tuple[RecordedTrial, list[Codes]]


def _list_values(dimension: Dimension) -> Sequence[ParamValue]:
    if dimension.kind == "categorical":
        return dimension.choices
    assert dimension.low is not None and dimension.high is not None
    return range(int(dimension.low), int(dimension.high) + 1)


def list_shapes(space: Space) -> list[Params]:
    """Return each combination of the discrete parameters' values."""
    names = list_shape_names(space)
    combinations = itertools.product(*(_list_values(space.dimensions[name]) for name in names))
    return [dict(zip(names, values, strict=True)) for values in combinations]


def list_candidates(
    space: Space, count_per_shape: int, portfolio: Sequence[Params] = ()
) -> list[list[Params]]:
    """Return each shape's candidates: the baselines and `portfolio`, then a Sobol sequence."""
    fixed = [space.defaults, space.centre]
    fixed += [space.defaults | point for point in portfolio if space.defaults | point not in fixed]
    sobol = qmc.Sobol(len(space), seed=0)
    candidates_by_shape = []
    for shape in list_shapes(space):
        with warnings.catch_warnings(action="ignore"):  # that the count is no power of 2
            points = sobol.random(count_per_shape)
        candidates = [params for params in fixed if params == params | shape]
        candidates += [space.decode(2 * point - 1) | shape for point in points]
        candidates_by_shape.append(candidates[:count_per_shape])
    return candidates_by_shape


@dataclass(frozen=True)
class _Job:
    """Candidates of one shape, which a GPU compiles once, to train under each of `seeds`."""

    task_name: str
    candidates: list[Params]
    seeds: range


def _train_job(job: _Job, model: Model, data: TaskData) -> list[_Result]:
    should_stop = EarlyStopping(data.task.chance_level_loss, enabled=False)
    results = []
    # Optuna's pruners are given each epoch's accuracy on the whole validation split.
    with mock.patch("fer_lab.training.loop._MIN_VALIDATION_SAMPLE_SIZE", math.inf):
        for seed in job.seeds:
            task = replace(data.task, seed=seed)
            for index, fit in model.fit_population(job.candidates, task, should_stop):
                predictions = [
                    fit.classifier.predict(examples.images)
                    for examples in (data.validation, data.test)
                ]
                is_finite = all(np.isfinite(values).all() for values in predictions)
                trial: RecordedTrial = {
                    "params": job.candidates[index],
                    "seed": seed,
                    "curve": {
                        name: [float(f"{value:.4g}") for value in values]
                        for name, values in fit.curve.items()
                    },
                    "has_diverged": fit.stop is not None or not is_finite,
                }
                codes = [encode_probabilities(np.nan_to_num(values)) for values in predictions]
                results.append((trial, codes))
    return results


def _read_results(task_name: str, directory: Path) -> list[_Result]:
    if not Recording.list_paths(task_name, directory)[0].exists():
        return []
    recording = Recording.read(task_name, directory)
    return [
        (trial, [split.codes[index] for split in recording.splits])
        for index, trial in enumerate(recording.trials)
    ]


def _make_recording(results: list[_Result], data: TaskData) -> Recording:
    results = sorted(results, key=lambda result: (result[0]["seed"], str(result[0]["params"])))
    trials, codes = zip(*results, strict=True)
    labels = (data.validation.labels, data.test.labels)
    groups = np.split(data.groups, [len(data.validation)])
    splits = [
        Predictions(split_labels, split_groups, np.array(split_codes))
        for split_labels, split_groups, split_codes in zip(
            labels, groups, zip(*codes, strict=True), strict=True
        )
    ]
    return Recording(list(trials), data.task.chance_level_loss, splits)


def record_trials(
    data_by_task: dict[str, TaskData], directory: Path, trial_count: int, workers: Workers
) -> dict[str, int]:
    """Train about `trial_count` trials of each task, except for the shapes already in `directory`.

    Returns:
        The number of recorded trials, by task.
    """
    settings = read_task_settings()
    model, space = settings.model, settings.space
    count_per_shape = math.ceil(trial_count / len(list_shapes(space)))
    shapes = list_candidates(space, count_per_shape, settings.search.initial_points)
    groups = [(candidates, range(1)) for candidates in shapes]
    groups.append(([space.defaults], range(1, min(DEFAULTS_SEED_COUNT, count_per_shape - 1))))
    results = {name: _read_results(name, directory) for name in data_by_task}
    jobs = [
        _Job(name, candidates, seeds)
        for name in data_by_task
        for candidates, seeds in groups
        if seeds
        and not any(
            format_shape(trial["params"], space) == format_shape(candidates[0], space)
            and trial["seed"] in seeds
            for trial, _ in results[name]
        )
    ]
    start_time = time.perf_counter()
    shared = {name: workers.share(data) for name, data in data_by_task.items()}
    finished = iter_completed(
        workers,
        lambda item: _train_job(item[0], model, item[1].get()),
        [(job, shared[job.task_name]) for job in jobs],
    )
    for index, job_results in finished:
        name = jobs[index].task_name
        results[name] += job_results
        _make_recording(results[name], data_by_task[name]).write(name, directory)
        shape = format_shape(jobs[index].candidates[0], space)
        seconds = time.perf_counter() - start_time
        print(f"{seconds:.0f} s: {name}, {shape}, {len(job_results)} trials", flush=True)
    return {name: len(task_results) for name, task_results in results.items()}
