"""A task's recorded trials, in one file for the validation split and one for the test split."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypedDict

import numpy as np
from numpy.typing import NDArray

from fer_lab.errors import MissingFileError
from fer_lab.io.files import read_arrays, write_arrays
from fer_lab.models.base import Curve
from fer_lab.search.space import Space
from fer_lab.types import FloatArray, IntArray, Params

Codes = NDArray[np.uint8]

_MAX_CODE = 63  # so that a file stays under 1 MB


def encode_probabilities(probabilities: FloatArray) -> Codes:
    """Quantize the square roots of `probabilities`. Every row keeps its most probable class."""
    codes = np.round(np.sqrt(probabilities) * _MAX_CODE).astype(np.uint8)
    is_tied = (codes == codes.max(axis=1, keepdims=True)).sum(axis=1) > 1
    codes[np.arange(len(codes)), probabilities.argmax(axis=1)] += is_tied
    return codes


def decode_probabilities(codes: Codes) -> FloatArray:
    squares = np.square(np.maximum(codes, 0.25), dtype=np.float32)
    return np.asarray(squares / squares.sum(axis=-1, keepdims=True))


def list_shape_names(space: Space) -> list[str]:
    """Return the discrete parameters, whose values decide a trial's network and its duration."""
    kinds = ("categorical", "integer")
    return [name for name, dimension in space.dimensions.items() if dimension.kind in kinds]


def format_shape(params: Params, space: Space) -> str:
    return " ".join(f"{name}={params[name]}" for name in list_shape_names(space))


class RecordedTrial(TypedDict):
    """`curve` is scored on the whole validation split, and ends early only if training diverged."""

    params: Params
    seed: int
    curve: Curve
    has_diverged: bool


@dataclass(frozen=True, eq=False)
class Predictions:
    """Every trial's predictions on one split. `codes` has shape (trials, images, classes)."""

    labels: IntArray
    groups: IntArray
    codes: Codes

    @classmethod
    def from_arrays(cls, arrays: dict[str, Any]) -> Self:
        return cls(arrays["labels"], arrays["groups"], arrays["codes"].transpose(2, 0, 1))

    def to_arrays(self) -> dict[str, Any]:
        """The trials are the last axis, along which neighbouring codes compress best."""
        codes = np.ascontiguousarray(self.codes.transpose(1, 2, 0))
        return {"labels": self.labels, "groups": self.groups, "codes": codes}


@dataclass(frozen=True, eq=False)
class Recording:
    """`splits` holds the validation split's predictions, and then the test split's if read."""

    trials: list[RecordedTrial]
    chance_level_loss: float
    splits: list[Predictions]

    @staticmethod
    def list_paths(task_name: str, directory: Path) -> list[Path]:
        return [directory / f"{task_name}-{split}.npz" for split in ("validation", "test")]

    @classmethod
    def read(cls, task_name: str, directory: Path, with_test: bool = True) -> Self:
        paths = cls.list_paths(task_name, directory)[: 2 if with_test else 1]
        for path in paths:
            if not path.exists():
                raise MissingFileError(f"{path} does not exist. The step `record` writes it.")
        files = [read_arrays(path) for path in paths]
        metadata = json.loads(files[0]["metadata"].tobytes())
        splits = [Predictions.from_arrays(arrays) for arrays in files]
        return cls(metadata["trials"], metadata["chance_level_loss"], splits)

    def write(self, task_name: str, directory: Path) -> None:
        validation_path, test_path = self.list_paths(task_name, directory)
        validation, test = (split.to_arrays() for split in self.splits)
        metadata = json.dumps({"trials": self.trials, "chance_level_loss": self.chance_level_loss})
        write_arrays(test_path, test)
        write_arrays(
            validation_path, validation | {"metadata": np.frombuffer(metadata.encode(), np.uint8)}
        )
