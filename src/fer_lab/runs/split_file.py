"""`split.csv`: the split of each image, or the reason that it was skipped."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fer_lab.data.preprocessing import SplitAssignment
from fer_lab.data.samples import SPLIT_NAMES, Dataset, SplitName
from fer_lab.errors import ConfigError, DataError, MissingFileError
from fer_lab.io.tables import read_edited_table, write_table
from fer_lab.types import IntArray

ATTRIBUTE_PREFIX = "attribute_"


def write_split(
    path: Path,
    dataset: Dataset,
    split: SplitAssignment,
    found: NDArray[np.bool_],
    attributes: Mapping[str, Sequence[str]],
    folds: IntArray | None = None,
) -> None:
    """Write a row per sample. `found` says whether a face was detected in it."""
    split_names = split.split_names
    rows = (
        {
            "path": sample.path,
            "label": sample.label,
            "group": int(split.groups[i]),
            "part": split_names[i],
            "reason": split.skipped.get(i, ""),
            "assigned": split.assigned_split_names[i],
            "face_found": int(found[i]),
            **({} if folds is None else {"fold": int(folds[i])}),
            **{ATTRIBUTE_PREFIX + name: values[i] for name, values in attributes.items()},
        }
        for i, sample in enumerate(dataset.samples)
    )
    write_table(path, rows)


def read_assignments(path: Path) -> dict[str, SplitName]:
    """Return each image's split by its path, including images that were then skipped."""
    if not path.is_file():
        raise MissingFileError(
            f"There is no {path}. split.from takes the directory of an earlier run."
        )
    rows = [row for row in read_edited_table(path, ("path", "part")) if row["path"] and row["part"]]
    if not rows:
        raise DataError(f"{path} has no rows.")
    if "fold" in rows[0]:
        raise ConfigError(f"{path.parent} has many splits. Name one of its fold-NN directories.")
    assignments = {}
    for row in rows:
        name = row["part"].strip().lower()
        if name == "skipped":
            name = row.get("assigned", "").strip().lower()
        if name in SPLIT_NAMES:
            assignments[row["path"]] = name
        elif name:
            expected = ", ".join(SPLIT_NAMES)
            raise DataError(f"{path} puts {row['path']} in '{name}', not in {expected}.")
    return assignments
