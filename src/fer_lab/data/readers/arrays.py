"""`data=arrays`: images and labels that the Python API is given in memory."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from fer_lab.data.class_selection import NameCanonicalizer
from fer_lab.data.images import to_image_array
from fer_lab.data.samples import Dataset, Sample, Store
from fer_lab.errors import ConfigError, DataError, MissingFileError
from fer_lab.types import ImageArray

_DIGEST_LENGTH = 12


def _to_list(values: Any, parameter: str) -> list[Any]:
    if hasattr(values, "__array__") and not isinstance(values, Image.Image):
        values = np.asarray(values)  # a tensor or a series of any library
    if isinstance(values, str | dict | set) or not isinstance(values, Iterable):
        raise DataError(
            f"{parameter} must be a sequence with one item per image, not {type(values).__name__}."
        )
    return list(values)


def _to_source(image: Any, index: int) -> Path | ImageArray:
    if isinstance(image, str | Path):
        path = Path(image).expanduser().absolute()
        if not path.is_file():
            raise MissingFileError(f"images[{index}]: there is no file {path}.")
        return path
    return np.ascontiguousarray(to_image_array(image, f"images[{index}]"))


def _to_name(value: Any, parameter: str, index: int) -> str | None:
    """Return a label or a group as text, or None if it is missing. 1 and 1.0 are the same."""
    import pandas as pd  # deferred, since every command imports this module

    if np.ndim(value):
        raise DataError(
            f"{parameter}[{index}] has shape {np.shape(value)}, and must be one name or integer. "
            "For one-hot labels, pass labels.argmax(axis=1)."
        )
    if pd.isna(value):
        return None
    if isinstance(value, float | np.floating):
        if not float(value).is_integer():
            raise DataError(f"{parameter}[{index}] is {value}, and must be a name or an integer.")
        value = int(value)
    return (value.decode() if isinstance(value, bytes) else str(value)).strip() or None


def _read_names(values: Any, parameter: str, image_count: int) -> list[str | None]:
    items = _to_list(values, parameter)
    if len(items) != image_count:
        raise DataError(f"{parameter} has {len(items)} items, and images has {image_count}.")
    canonicalizer = NameCanonicalizer()
    names = (_to_name(item, parameter, index) for index, item in enumerate(items))
    return [None if name is None else canonicalizer.canonicalize(name) for name in names]


def rename_by_content[T](values: Mapping[str, T], dataset: Dataset) -> dict[str, T]:
    """Rekey `values`, by the sample names of an earlier run, to the equal images in `dataset`.

    An image's index changes when others are inserted, removed or reordered, but not its digest.
    """
    values_by_digest = {name[-_DIGEST_LENGTH:]: value for name, value in values.items()}
    return {
        sample.path: values_by_digest[sample.path[-_DIGEST_LENGTH:]]
        for sample in dataset.samples
        if sample.path[-_DIGEST_LENGTH:] in values_by_digest
    }


@dataclass(frozen=True)
class ArrayReader:
    cropped: bool = False

    def read(self, store: Store) -> Dataset:
        raise ConfigError(
            "data=arrays stands for the `images` and `labels` that fer_lab.run_experiment or "
            "fer_lab.audit_dataset is given, and cannot be read without them."
        )

    def make_dataset(self, images: Any, labels: Any, groups: Any = None) -> Dataset:
        """Return a dataset whose samples are named `image_<index>_<content digest>`.

        Args:
            images: Paths, PIL images, or uint8 arrays of shape (height, width) or
                (height, width, 3) in RGB order. Their sizes may differ.
            labels: The class of each image, as a name or an integer.
            groups: The individual in each image, or None where it is unknown.
        """
        sources = [_to_source(image, i) for i, image in enumerate(_to_list(images, "images"))]
        class_names = _read_names(labels, "labels", len(sources))
        if groups is None:
            groups = [None] * len(sources)
        subjects = _read_names(groups, "groups", len(sources))
        samples = []
        for index, class_name in enumerate(class_names):
            if class_name is None:
                raise DataError(f"labels[{index}] is missing.")
            sample = Sample("", class_name, sources[index], subjects[index])
            digest = sample.hash_content()[:_DIGEST_LENGTH]
            samples.append(replace(sample, path=f"image_{index:06}_{digest}"))
        return Dataset(tuple(samples), cropped=self.cropped)
