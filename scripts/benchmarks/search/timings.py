"""Measures the CPU seconds that the replay charges each side, for every task and shape."""

import json
import subprocess
import sys
import tempfile
import time
import zlib
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self, cast

import numpy as np

from benchmarks import stock_keras
from benchmarks.search.recorder import list_shapes
from benchmarks.search.recording import format_shape
from benchmarks.search.tasks import TaskData, make_overrides, read_task_settings
from fer_lab.data.task import Task
from fer_lab.errors import MissingFileError
from fer_lab.execution import LocalExecutor
from fer_lab.io.files import write_json
from fer_lab.models.network_model import NetworkModel
from fer_lab.models.recipe import Architecture, Recipe
from fer_lab.search.objective import serialize_classifier
from fer_lab.types import ImageArray, Params

Side = Literal["fer_lab", "stock"]
SIDES: tuple[Side, ...] = ("fer_lab", "stock")

_FILE_NAME = "timings.json"
_TIMED_EPOCH_COUNT = 2  # after the epoch that traces the network
_TIMED_IMAGE_COUNT = 256


@dataclass(frozen=True)
class TrialSeconds:
    """The parts of one trial's duration.

    Attributes:
        first_setup: Building and tracing, in a worker that has not trained this shape.
        setup: The same in a worker that has. Stock Keras builds and traces every trial.
        epoch_validation: Scoring an epoch: on a sample for fer_lab, and on the whole split for a
            pruner.
        finish: Scoring every view of the validation split, and saving the weights.
        refit: The training steps of a refit on the training and validation splits.
    """

    first_setup: float
    setup: float
    epoch: float
    epoch_validation: float
    finish: float
    refit: float


@dataclass(frozen=True)
class Timings:
    """One task's durations.

    Attributes:
        startup: A worker's imports and other one-time costs.
        command: All that the main process of `fer_lab.run` does: imports, reading the cached
            crops, selection, saving the model and the report. The peers are charged none of it.
        trials: By side, and then by shape.
    """

    startup: dict[Side, float]
    command: float
    trials: dict[Side, dict[str, TrialSeconds]]

    @classmethod
    def read(cls, task_name: str, directory: Path) -> Self:
        path = directory / _FILE_NAME
        if not path.exists():
            raise MissingFileError(f"{path} does not exist. --time writes it.")
        values = json.loads(path.read_text())
        trials = {
            side: {shape: TrialSeconds(**seconds) for shape, seconds in by_shape.items()}
            for side, by_shape in values["trials"][task_name].items()
        }
        return cls(values["startup"], values["command"], trials)


class _UnitSeconds(NamedTuple):
    """One shape's costs on any task. `image` is the prediction of one view of one image."""

    first_setup: float
    setup: float
    step: float
    image: float
    save: float


class _TrainedNetwork(NamedTuple):
    predict: Callable[[ImageArray], Any]
    save: Callable[[], Any]


def _train_network(
    side: Side, architecture: Architecture, recipe: Recipe, task: Task, on_epoch: Callable[[], Any]
) -> _TrainedNetwork:
    if side == "stock":
        stock = stock_keras.fit_network(architecture, recipe, task, lambda *_: bool(on_epoch()))

        def save_weights() -> None:
            with tempfile.TemporaryDirectory() as directory:
                stock.save_weights(Path(directory, "weights.npz"))

        return _TrainedNetwork(stock.predict, save_weights)
    from fer_lab.training.loop import train_network

    fit = train_network(architecture, recipe, task, lambda *_: on_epoch(), check_loadable=True)
    return _TrainedNetwork(
        fit.classifier.predict,
        lambda: list(map(zlib.compress, serialize_classifier(fit.classifier).values())),
    )


def _time_call(function: Callable[[], Any]) -> float:
    start_time = time.process_time()
    function()
    return time.process_time() - start_time


def _count_views(recipe: Recipe) -> int:
    return 1 if recipe.views is None else len(recipe.views)


def _time_shape(side: Side, architecture: Architecture, recipe: Recipe, task: Task) -> _UnitSeconds:
    task = replace(task, validation=None)
    train = partial(_train_network, side, architecture, task=task)
    times = [time.process_time()]
    network = train(
        replace(recipe, epochs=1 + _TIMED_EPOCH_COUNT),
        on_epoch=lambda: times.append(time.process_time()),
    )
    fit_seconds = time.process_time() - times[0]
    epoch_seconds = float(np.diff(times)[1:].min())
    step_seconds = epoch_seconds / recipe.steps_per_epoch
    images = task.train.images[:_TIMED_IMAGE_COUNT]
    first_prediction, prediction = (_time_call(partial(network.predict, images)) for _ in range(2))
    setup = fit_seconds - (times[-1] - times[1]) - epoch_seconds
    first_setup = setup = max(setup + first_prediction - prediction, 0)
    save_seconds = _time_call(network.save)
    if side == "fer_lab":
        one_step = replace(recipe, epochs=1, steps_per_epoch=1)
        setup = max(_time_call(partial(train, one_step, on_epoch=lambda: None)) - step_seconds, 0)
    image_seconds = prediction / (len(images) * _count_views(recipe))
    return _UnitSeconds(first_setup, setup, step_seconds, image_seconds, save_seconds)


def _compute_trial_seconds(
    side: Side, unit: _UnitSeconds, model: NetworkModel, params: Params, data: TaskData
) -> TrialSeconds:
    from fer_lab.training.loop import sample_validation_examples

    _, recipe = model.design(params, data.task)
    _, refit = model.design(params, data.task.merge_validation())
    scored = data.validation if side == "stock" else sample_validation_examples(data.task, recipe)
    seconds = (
        unit.first_setup,
        unit.setup,
        unit.step * recipe.steps_per_epoch,
        unit.image * len(scored or ()),
        unit.image * len(data.validation) * _count_views(recipe) + unit.save,
        unit.step * refit.steps_per_epoch * refit.epochs,
    )
    return TrialSeconds(*(round(value, 3) for value in seconds))


def _time_side(
    data_by_task: dict[str, TaskData], side: Side
) -> tuple[float, dict[str, dict[str, TrialSeconds]]]:
    """Return the start-up seconds, and the trials' by task and shape. It needs a new process."""
    settings = read_task_settings()
    model, space = cast(NetworkModel, settings.model), settings.space
    model.import_libraries()
    task = next(iter(data_by_task.values())).task
    # One more class makes another network, so the warm-up's traces are not reused.
    architecture, recipe = model.design(space.defaults, task)
    warm_up_recipe = replace(recipe, epochs=1, steps_per_epoch=2)
    warm_up_task = replace(task, classes=task.classes + 1, validation=None)
    warm_up = _train_network(side, architecture, warm_up_recipe, warm_up_task, lambda: None)
    warm_up.predict(task.train.images[:8])
    warm_up.save()
    startup_seconds = time.process_time()
    seconds: dict[str, dict[str, TrialSeconds]] = {name: {} for name in data_by_task}
    for shape in list_shapes(space):
        params = space.defaults | shape
        unit = _time_shape(side, *model.design(params, task), task)
        if params == space.defaults:
            startup_seconds -= unit.first_setup + unit.save
        for name, data in data_by_task.items():
            trial_seconds = _compute_trial_seconds(side, unit, model, params, data)
            seconds[name][format_shape(params, space)] = trial_seconds
    return round(startup_seconds, 2), seconds


def _time_command() -> float:
    """Return the CPU seconds of a short run's main process, which exclude those of its workers."""
    code = (
        "import json, sys, time, fer_lab;"
        "fer_lab.run_experiment(json.loads(sys.argv[1]), verbose=False);"
        "print(time.process_time())"
    )
    with tempfile.TemporaryDirectory() as directory:
        overrides = make_overrides("dogs") | {"scale": "smoke", "workers": 1, "out": directory}
        overrides |= {"search.timeout": 0, "evaluate_test": False, "figures": False}
        output = subprocess.check_output([sys.executable, "-c", code, json.dumps(overrides)])
    return round(float(output), 2)


def measure_timings(data_by_task: dict[str, TaskData], directory: Path) -> dict[str, Any]:
    """Time each side in a worker of its own, and write the result to `directory`."""
    startup = {}
    trials: dict[str, dict[Side, Any]] = {name: {} for name in data_by_task}
    for side in SIDES:
        with closing(LocalExecutor().start(1)) as workers:
            future = workers.submit(partial(_time_side, data_by_task), side)
            startup[side], seconds = future.result()
        for name, by_shape in seconds.items():
            trials[name][side] = {shape: asdict(values) for shape, values in by_shape.items()}
    summary = {"startup": startup, "command": _time_command()}
    write_json(directory / _FILE_NAME, summary | {"trials": trials})
    return summary
