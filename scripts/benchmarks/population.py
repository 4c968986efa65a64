"""Trains a generation of ten published slim VGGs on one GPU. Needs PyTorch for the peers."""

import argparse
import math
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import cache
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from fer_lab.data.augmentation import Augment
from fer_lab.data.task import Examples, Task
from fer_lab.errors import ExecutionError, MissingDependencyError
from fer_lab.execution import LocalWorkers
from fer_lab.execution.allocation import POPULATION_VARIABLE
from fer_lab.models.slim_vgg import SlimVgg
from fer_lab.types import Params

_POPULATION_SIZE = 10
_BATCH_SIZE = 32
_CLASS_COUNT = 5

type _TrainFunction = Callable[[int], list[float]]
"""Trains for a number of epochs, and returns each network's last validation loss."""


class _Contestant(NamedTuple):
    """One that trains serially is timed on one network, since ten take ten times as long."""

    framework: str
    network_count: int


_CONTESTANTS = {
    "population": _Contestant("keras", _POPULATION_SIZE),
    "population_of_one": _Contestant("keras", 1),
    "step_by_step": _Contestant("keras", 1),
    "pytorch_eager": _Contestant("torch", 1),
    "pytorch_compiled": _Contestant("torch", 1),
    "pytorch_compiled_streams": _Contestant("torch", _POPULATION_SIZE),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--repeats", type=int, default=1, help="timings, of which the best counts")
    parser.add_argument("--skip", nargs="*", default=[], choices=list(_CONTESTANTS)[1:])


def _make_task() -> Task:
    """Return random images, in about the numbers of the paper's dogs."""
    rng = np.random.default_rng(0)
    train, validation = (
        Examples(
            rng.integers(256, size=(count, 48, 48, 1), dtype=np.uint8),
            rng.integers(_CLASS_COUNT, size=count),
        )
        for count in (208, 52)
    )
    augment = Augment(rotation=10, shift=0.05, zoom=0.05, crop=0.1, flip=True, copies=10)
    return Task(train, validation, _CLASS_COUNT, augment, seed=0)


def _make_candidates(count: int) -> list[Params]:
    return [
        {
            "learning_rate": 0.01 + 0.002 * index,
            "decay": 0.99 - 0.002 * index,
            "keep_probability": 0.5 + 0.04 * index,
            "l2": 0.001 * (1 + index),
            "batch_size": _BATCH_SIZE,
        }
        for index in range(count)
    ]


@cache
def _create_train_function(name: str) -> _TrainFunction:
    framework, network_count = _CONTESTANTS[name]
    task, candidates = _make_task(), _make_candidates(network_count)

    def train_with_keras(epoch_count: int) -> list[float]:
        from fer_lab.training.loop import train_network

        model = SlimVgg(epochs=epoch_count)
        if name == "step_by_step":
            fits = [train_network(*model.design(candidates[0], task), task, lambda *_: None)]
        else:
            fits = [fit for _, fit in model.fit_population(candidates, task, lambda *_: None)]
        return [fit.curve["validation_loss"][-1] for fit in fits]

    if framework == "keras":
        return train_with_keras
    from benchmarks import torch_peer

    peer: Any = torch_peer
    members = peer.create_members(candidates, _CLASS_COUNT, name != "pytorch_eager")
    splits = [(split.images, split.labels) for split in (task.train, task.validation) if split]
    steps_per_epoch = SlimVgg().steps_per_epoch(task, _BATCH_SIZE)
    return lambda epoch_count: peer.train_members(members, *splits, epoch_count, steps_per_epoch)


def _time_training(job: tuple[str, int]) -> float:
    name, epoch_count = job
    start_time = time.perf_counter()
    losses = _create_train_function(name)(epoch_count)
    if not all(map(math.isfinite, losses)):
        raise ExecutionError(f"The validation losses of {name} are not finite: {losses}.")
    return time.perf_counter() - start_time


def _get_gpu_name(_: None) -> str:
    import jax

    return str(jax.devices()[0].device_kind)


def measure(arguments: argparse.Namespace) -> dict[str, Any]:
    names = [name for name in _CONTESTANTS if name not in arguments.skip]
    frameworks = {_CONTESTANTS[name].framework for name in names}
    if "torch" in frameworks and not find_spec("torch"):
        raise MissingDependencyError("The peers need PyTorch: pip install torch.")
    os.environ.update({POPULATION_VARIABLE: "1", "KERAS_BACKEND": "jax"})
    epoch_size = SlimVgg().steps_per_epoch(_make_task(), _BATCH_SIZE) * _BATCH_SIZE
    with ExitStack() as stack:
        workers = {key: stack.enter_context(closing(LocalWorkers(1, gpus=1))) for key in frameworks}

        def time_contestant(name: str, epoch_count: int) -> float:
            worker = workers[_CONTESTANTS[name].framework]
            return worker.submit(_time_training, (name, epoch_count)).result()

        def warm_up(framework: str) -> dict[str, float]:
            own_names = [name for name in names if _CONTESTANTS[name].framework == framework]
            return {name: round(time_contestant(name, 1), 1) for name in own_names}

        with ThreadPoolExecutor() as threads:  # the frameworks compile side by side
            warm_ups = list(threads.map(warm_up, frameworks))
        rates = {}
        for name in names:
            seconds = min(time_contestant(name, arguments.epochs) for _ in range(arguments.repeats))
            image_count = _CONTESTANTS[name].network_count * arguments.epochs * epoch_size
            rates[name] = round(image_count / seconds)
            print(f"{name}: {rates[name]:,} training images a second", flush=True)
        gpu_name = workers["keras"].submit(_get_gpu_name, None).result()
    speedups = {name: round(rates["population"] / rates[name], 2) for name in names[1:]}
    peer_speedups = [value for name, value in speedups.items() if name.startswith("pytorch")]
    return {
        "gpu": gpu_name,
        "images_per_second": rates,
        "first_epoch_seconds": {name: value for part in warm_ups for name, value in part.items()},
        "speedups": speedups,
        "ratio": min(peer_speedups, default=None),
    }
