"""The four tasks of the search benchmark, on the crops and splits that a run would make."""

from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import cv2
import numpy as np

from fer_lab.cli.compose import compose_config
from fer_lab.cli.config import read_settings
from fer_lab.data.cache import Cache
from fer_lab.data.class_selection import ClassSelection
from fer_lab.data.samples import SPLIT_NAMES, Dataset, Sample, Store
from fer_lab.data.task import Examples, Task
from fer_lab.execution import LocalExecutor
from fer_lab.io.files import read_arrays, write_arrays
from fer_lab.pipeline.config import Settings
from fer_lab.pipeline.plan import make_plan
from fer_lab.pipeline.stages import prepare_data
from fer_lab.progress import Progress
from fer_lab.types import ImageArray, IntArray

DEVELOPMENT_TASKS = ("dogs", "fer2013")
HELD_OUT_TASKS = ("genki", "ferplus")
"""These take no part in the design of the search, nor in the portfolio."""
TASK_NAMES = DEVELOPMENT_TASKS + HELD_OUT_TASKS
WORKER_COUNT = 2

_FER_SAMPLE_SIZE = 4_700  # of which 60% are trained on
_MOSAIC_COLUMN_COUNT = 64


def make_overrides(task_name: str = "dogs", seed: int = 0) -> dict[str, Any]:
    """Return the keys of `fer_lab.run` for a task. All tasks share the model and the search."""
    genki_root = Store.from_environment().root / "genki"
    overrides_by_task: dict[str, dict[str, Any]] = {
        "dogs": {"data": "dog_emotion", "crop": "dog"},
        "fer2013": {"data": "fer2013"},
        "genki": {"data": "folder", "data.root": genki_root, "crop": "viola_jones"},
        "ferplus": {"data": "ferplus"},
    }
    shared = {"experiment": "compact_cnn", "search.metric": "accuracy", "workers": WORKER_COUNT}
    return shared | {"seed": seed} | overrides_by_task[task_name]


def read_task_settings(
    task_name: str = "dogs", seed: int = 0, timeout: float | None = None
) -> Settings:
    overrides = make_overrides(task_name, seed) | {"search.timeout": timeout}
    return read_settings(compose_config("config", overrides))


def _get_pixel_bytes(sample: Sample) -> bytes:
    return np.asarray(sample.source).tobytes()


def sample_training_images(dataset: Dataset, size: int, excluded: Dataset | None = None) -> Dataset:
    """Return about `size` images of the official training split, to be split anew.

    No image has the pixels of one in `excluded`.
    """
    excluded_pixels = set(map(_get_pixel_bytes, excluded.samples)) if excluded else set()
    samples = tuple(
        replace(sample, part=None)
        for sample in dataset.samples
        if sample.part == "train" and _get_pixel_bytes(sample) not in excluded_pixels
    )
    return ClassSelection(limit=size)(replace(dataset, samples=samples))


def _read_dataset(task_name: str) -> Dataset:
    dataset = read_task_settings(task_name).read_dataset()
    if task_name == "fer2013":
        return sample_training_images(dataset, _FER_SAMPLE_SIZE)
    if task_name == "ferplus":
        return sample_training_images(dataset, _FER_SAMPLE_SIZE, _read_dataset("fer2013"))
    return dataset


def compress_images(images: ImageArray) -> ImageArray:
    """Return a lossless WebP mosaic of `images`. The arrays are then small enough to copy."""
    count, height, width, channels = images.shape
    padded = np.pad(images, [(0, -count % _MOSAIC_COLUMN_COUNT), (0, 0), (0, 0), (0, 0)])
    grid = padded.reshape(-1, _MOSAIC_COLUMN_COUNT, height, width, channels).swapaxes(1, 2)
    mosaic = grid.reshape(-1, _MOSAIC_COLUMN_COUNT * width, channels)
    return np.asarray(cv2.imencode(".webp", mosaic)[1])


def decompress_images(content: ImageArray, shape: IntArray) -> ImageArray:
    count, height, width, channels = shape
    mosaic = np.asarray(cv2.imdecode(content, cv2.IMREAD_COLOR))[..., :channels]
    grid = mosaic.reshape(-1, height, _MOSAIC_COLUMN_COUNT, width, channels).swapaxes(1, 2)
    return grid.reshape(-1, height, width, channels)[:count]


@dataclass(frozen=True, eq=False)
class TaskData:
    """A task's crops.

    Attributes:
        groups: The group of each validation image, followed by that of each test image.
    """

    task: Task
    validation: Examples
    test: Examples
    groups: IntArray

    @classmethod
    def prepare(cls, task_name: str, seed: int = 0) -> Self:
        """Read, split and crop the task's images, which `FER_LAB_DATA` must hold."""
        plan = make_plan(read_task_settings(task_name, seed), _read_dataset(task_name))
        settings = plan.settings
        with closing(LocalExecutor().start(None)) as workers:
            data = prepare_data(plan, Cache(settings.store.cache, workers, Progress()))
        train, validation, test = (data.get_examples(name) for name in SPLIT_NAMES)
        task = Task(train, validation, len(plan.dataset.classes), settings.augment, seed)
        indices = [*data.get_indices("validation"), *data.get_indices("test")]
        return cls(task, validation, test, data.split.groups[indices])

    @classmethod
    def load(cls, task_name: str, directory: Path, training_size: int | None = None) -> Self:
        """Read the arrays of seed 0 from `directory`. If they are not there, prepare them."""
        path = directory / f"{task_name}.npz"
        if not path.exists():
            cls.prepare(task_name)._write_arrays(path)
        arrays = read_arrays(path)
        train, validation, test = (
            Examples(
                decompress_images(arrays[f"{name}_images"], arrays[f"{name}_shape"]),
                arrays[f"{name}_labels"],
            )
            for name in SPLIT_NAMES
        )
        augment = read_task_settings(task_name).augment
        task = Task(train, validation, int(arrays["class_count"]), augment, seed=0)
        return cls(task.sample_subset(training_size), validation, test, arrays["groups"])

    def _write_arrays(self, path: Path) -> None:
        arrays = {"groups": self.groups, "class_count": np.array(self.task.classes)}
        splits = (self.task.train, self.validation, self.test)
        for name, examples in zip(SPLIT_NAMES, splits, strict=True):
            arrays[f"{name}_images"] = compress_images(examples.images)
            arrays[f"{name}_shape"] = np.array(examples.images.shape)
            arrays[f"{name}_labels"] = examples.labels
        write_arrays(path, arrays)
