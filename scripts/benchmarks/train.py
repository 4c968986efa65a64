"""The slim VGG's training throughput against stock Keras, per core and with default settings."""

import argparse
import math
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.stock_keras import disable_autotune
from fer_lab.data.augmentation import Augment
from fer_lab.data.task import Examples, Task
from fer_lab.errors import ConfigError, ExecutionError
from fer_lab.execution import LocalExecutor
from fer_lab.models.slim_vgg import SlimVgg, SlimVggArchitecture
from fer_lab.types import Params

_CLASS_COUNT = 5
_LEARNING_RATE = 0.001
_WARMUP_STEPS = 2
_BARRIER_TIMEOUT_SECONDS = 600
_BARRIER_POLL_SECONDS = 0.002
_DEFAULT_ROUND_IMAGES = 600  # about 10 s of stock Keras at width 1
_MIN_COST_WIDTH = 0.2  # a narrower network is hardly faster
_TUNING_VARIABLES = ("TF_ENABLE_ONEDNN_OPTS", "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS")


@dataclass(frozen=True)
class Workload:
    width: float
    batch_size: int
    steps_per_round: int
    round_count: int

    def generate_examples(self) -> Examples:
        rng = np.random.default_rng(0)
        count = self.steps_per_round * self.batch_size
        images = rng.integers(256, size=(count, *SlimVgg().input.shape), dtype=np.uint8)
        return Examples(images, rng.integers(_CLASS_COUNT, size=count))


TrainFunction = Callable[[int], float]
"""Trains for the given number of steps, and returns the loss."""

Implementation = Callable[[Workload], TrainFunction]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--width", type=float, default=1.0)
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--steps", type=int, help="per round (default: 10 s of stock Keras)")
    parser.add_argument("--rounds", type=int, default=3, help="the median is reported")


def _prepare_fer_lab(workload: Workload) -> TrainFunction:
    task = Task(workload.generate_examples(), None, _CLASS_COUNT, Augment(), seed=0)
    params: Params = {
        "learning_rate": _LEARNING_RATE,
        "decay": 1.0,
        "keep_probability": 0.5,
        "l2": 0.01,
        "batch_size": workload.batch_size,
    }

    def train(step_count: int) -> float:
        model = SlimVgg(workload.width, epochs=1, epoch_images=step_count * workload.batch_size)
        fit = model.fit(params, task, lambda curve, epochs: None)
        return fit.curve["loss"][-1]

    return train


def _prepare_keras(workload: Workload) -> TrainFunction:
    """Keras's best case: batches cached in memory, no Python between steps, no metric and no L2."""
    import keras
    import tensorflow as tf

    examples = workload.generate_examples()
    rows = tf.data.Dataset.from_tensor_slices((examples.images.astype("float32"), examples.labels))
    batches = disable_autotune(rows.batch(workload.batch_size, drop_remainder=True).cache())
    list(batches)  # fills the cache
    network = SlimVggArchitecture(workload.width).build(_CLASS_COUNT)
    network.compile(
        keras.optimizers.SGD(_LEARNING_RATE),
        "sparse_categorical_crossentropy",
        steps_per_execution=workload.steps_per_round,
    )

    def train(step_count: int) -> float:
        history = network.fit(batches.take(step_count), verbose=0, shuffle=False).history
        return float(history["loss"][-1])

    return train


def _wait_at_barrier(directory: Path, worker_count: int, worker_index: int) -> None:
    """Block until every worker has created its file in `directory`."""
    directory.mkdir(exist_ok=True)
    (directory / str(worker_index)).touch()
    deadline = time.monotonic() + _BARRIER_TIMEOUT_SECONDS
    while len(list(directory.iterdir())) < worker_count:
        if time.monotonic() > deadline:
            raise ExecutionError(
                f"A worker did not start its round within {_BARRIER_TIMEOUT_SECONDS} s."
            )
        time.sleep(_BARRIER_POLL_SECONDS)


def _time_rounds(
    implementation: Implementation,
    workload: Workload,
    barrier_directory: Path,
    worker_count: int,
    worker_index: int,
) -> list[float]:
    """Return each round's seconds, excluding the imports and tracing that a process does once."""
    train = implementation(workload)
    train(min(_WARMUP_STEPS, workload.steps_per_round))
    round_seconds = []
    for round_index in range(workload.round_count):
        _wait_at_barrier(barrier_directory / str(round_index), worker_count, worker_index)
        start_time = time.perf_counter()
        loss = train(workload.steps_per_round)
        round_seconds.append(time.perf_counter() - start_time)
        if not math.isfinite(loss):
            raise ExecutionError(f"Training diverged (loss {loss}), so it may have skipped steps.")
    return round_seconds


def _compute_throughput(workload: Workload, seconds_by_worker: list[list[float]]) -> float:
    """Return images per second over all workers. A round lasts until its slowest worker ends."""
    images_per_round = len(seconds_by_worker) * workload.steps_per_round * workload.batch_size
    round_seconds = np.max(seconds_by_worker, axis=0)
    return images_per_round / float(np.median(round_seconds))


def _measure_on_every_core(implementation: Implementation, workload: Workload) -> float:
    with (
        tempfile.TemporaryDirectory() as directory,
        closing(LocalExecutor().start(None)) as workers,
    ):
        time_worker = partial(
            _time_rounds, implementation, workload, Path(directory), workers.count
        )
        return _compute_throughput(workload, list(workers.map(time_worker, range(workers.count))))


def _clear_tuning_variables() -> None:
    for name in _TUNING_VARIABLES:
        os.environ.pop(name, None)


def _measure_default_keras(workload: Workload) -> float:
    """Measure one Keras process with TensorFlow's default threading."""
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _clear_tuning_variables)
    with tempfile.TemporaryDirectory() as directory, pool:
        future = pool.submit(
            _time_rounds, _prepare_keras, workload, Path(directory), worker_count=1, worker_index=0
        )
        return _compute_throughput(workload, [future.result()])


def _read_workload(arguments: argparse.Namespace) -> Workload:
    for name in ("width", "batch", "steps", "rounds"):
        value = vars(arguments)[name]
        if value is not None and value <= 0:
            raise ConfigError(f"--{name} is {value} and must be above 0.")
    step_count = arguments.steps
    if step_count is None:
        relative_cost = max(arguments.width, _MIN_COST_WIDTH) ** 2
        step_count = math.ceil(_DEFAULT_ROUND_IMAGES / relative_cost / arguments.batch)
    return Workload(arguments.width, arguments.batch, step_count, arguments.rounds)


def measure(arguments: argparse.Namespace) -> dict[str, Any]:
    workload = _read_workload(arguments)
    measurements: dict[str, Callable[[Workload], float]] = {
        "fer_lab": partial(_measure_on_every_core, _prepare_fer_lab),
        "keras_per_core": partial(_measure_on_every_core, _prepare_keras),
        "keras_as_installed": _measure_default_keras,
    }
    throughputs = {}
    for name, measure_throughput in measurements.items():
        throughputs[name] = measure_throughput(workload)
        print(f"{name}: {throughputs[name]:.1f} images per second", flush=True)
    speedups = {
        name: throughputs["fer_lab"] / throughput
        for name, throughput in throughputs.items()
        if name != "fer_lab"
    }
    fastest_peer = min(speedups, key=lambda name: speedups[name])
    return {
        "width": workload.width,
        "batch": workload.batch_size,
        "steps": workload.steps_per_round,
        "images_per_second": {name: round(value, 1) for name, value in throughputs.items()},
        "ratios": {name: round(speedup, 2) for name, speedup in speedups.items()},
        "peer": fastest_peer,
        "ratio": round(speedups[fastest_peer], 2),
    }
