"""Validation accuracy of fer_lab's trainer against stock `model.fit`, paired by seed."""

import argparse
import time
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from benchmarks import stock_keras
from benchmarks.search.tasks import TASK_NAMES, TaskData, read_task_settings
from fer_lab.data.task import Task
from fer_lab.errors import ConfigError
from fer_lab.execution import LocalExecutor
from fer_lab.metrics.scores import score_predictions
from fer_lab.metrics.statistics import estimate_mean
from fer_lab.models.network_model import NetworkModel
from fer_lab.types import FloatArray, Params

_ALPHA = 0.05


class _Result(NamedTuple):
    """`cpu_seconds` includes building, tracing and the final prediction."""

    accuracy: float
    cpu_seconds: float


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--task", choices=TASK_NAMES, default="dogs")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--steps", type=int, default=100, help="the training length, approximately")
    parser.add_argument("--workers", type=int, help="default: one per core")


def _train_pair(
    model: NetworkModel, params: Params, step_count: int, task: Task
) -> tuple[_Result, _Result]:
    """Return fer_lab's result and stock Keras's, from equal initial weights and batches."""
    model.import_libraries()
    from fer_lab.training.loop import train_network

    assert task.validation is not None
    validation = task.validation
    steps_per_epoch = model.design(params, task)[1].steps_per_epoch
    model = replace(model, epochs=max(round(step_count / steps_per_epoch), 1))
    architecture, recipe = model.design(params, task)

    def measure_result(train: Any) -> _Result:
        start_time = time.process_time()
        probabilities = train(architecture, recipe, task, lambda *_: False).predict(
            validation.images
        )
        accuracy = score_predictions(validation.labels, probabilities, "accuracy")
        return _Result(accuracy, time.process_time() - start_time)

    return (
        measure_result(lambda *arguments: train_network(*arguments).classifier),
        measure_result(stock_keras.fit_network),
    )


def _format_interval(values: FloatArray) -> dict[str, float | None]:
    estimate = estimate_mean(100 * values, _ALPHA)
    bounds = {"mean": estimate.mean, "low": estimate.low, "high": estimate.high}
    return {name: None if value is None else round(value, 2) for name, value in bounds.items()}


def measure(arguments: argparse.Namespace) -> dict[str, Any]:
    for name, minimum in (("seeds", 2), ("steps", 1), ("workers", 1)):
        value = vars(arguments)[name]
        if value is not None and value < minimum:
            raise ConfigError(f"--{name} is {value} and must be at least {minimum}.")
    settings = read_task_settings(arguments.task)
    assert isinstance(settings.model, NetworkModel)
    task = TaskData.prepare(arguments.task).task
    train_pair = partial(_train_pair, settings.model, settings.space.defaults, arguments.steps)
    tasks = [replace(task, seed=seed) for seed in range(arguments.seeds)]
    pairs = []
    with closing(LocalExecutor().start(arguments.workers)) as workers:
        for seed, (ours, stock) in enumerate(workers.map(train_pair, tasks)):
            print(f"Seed {seed}: {ours.accuracy:.1%}, stock {stock.accuracy:.1%}", flush=True)
            pairs.append((ours, stock))
    accuracies, seconds = np.transpose(pairs)  # each of shape (trainers, seeds)
    our_seconds, stock_seconds = np.median(seconds, axis=1).round(1).tolist()
    return {
        "task": arguments.task,
        "seeds": arguments.seeds,
        "accuracy_percent": {
            "fer_lab": _format_interval(accuracies[0]),
            "stock_keras": _format_interval(accuracies[1]),
            "difference": _format_interval(accuracies[0] - accuracies[1]),
        },
        "median_cpu_seconds": {"fer_lab": our_seconds, "stock_keras": stock_seconds},
    }
