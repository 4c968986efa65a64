"""`predictions.csv`: a row per test image, with a probability per class."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from fer_lab.data.samples import Sample
from fer_lab.io.tables import read_table, write_table
from fer_lab.runs.directory import RunDirectory
from fer_lab.runs.schemas import REFERENCE_MODELS
from fer_lab.runs.split_file import ATTRIBUTE_PREFIX
from fer_lab.types import FloatArray, IntArray


def write_predictions(
    path: Path, samples: Sequence[Sample], classes: Sequence[str], probabilities: FloatArray
) -> None:
    """`probabilities` has shape (samples, classes)."""
    rows = (
        {
            "path": sample.path,
            "label": sample.label,
            "predicted": classes[row.argmax()],
            **{f"p_{name}": round(p, 7) for name, p in zip(classes, row.tolist(), strict=True)},
        }
        for sample, row in zip(samples, probabilities, strict=True)
    )
    write_table(path, rows)


@dataclass(frozen=True, eq=False)
class Outcomes:
    """The labels and groups of a run's test images, and each model's predicted classes."""

    class_count: int
    labels: IntArray
    groups: IntArray
    predicted: dict[str, IntArray]
    attributes: dict[str, list[str]] = field(default_factory=dict)


def read_outcomes(directory: RunDirectory) -> Outcomes:
    """Join a run's prediction files with its `split.csv`."""
    split_rows = read_table(directory.split)
    classes = sorted({row["label"] for row in split_rows})
    paths = {name: directory.get_predictions_path(name) for name in ("best", *REFERENCE_MODELS)}
    tables = {name: read_table(path) for name, path in paths.items() if path.exists()}

    def read_class_indices(name: str, column: str) -> IntArray:
        return np.searchsorted(classes, [row[column] for row in tables[name]])

    rows_by_path = {row["path"]: row for row in split_rows}
    test_rows = [rows_by_path[row["path"]] for row in tables["best"]]
    return Outcomes(
        class_count=len(classes),
        labels=read_class_indices("best", "label"),
        groups=np.array([int(row["group"]) for row in test_rows]),
        predicted={name: read_class_indices(name, "predicted") for name in tables},
        attributes={
            column.removeprefix(ATTRIBUTE_PREFIX): [row[column] for row in test_rows]
            for column in split_rows[0]
            if column.startswith(ATTRIBUTE_PREFIX)
        },
    )
