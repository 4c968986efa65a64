"""Finds a run's training images again, to keep their copies out of a second dataset's score."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fer_lab.components import build_component
from fer_lab.data.cache import Cache
from fer_lab.data.dataset_index import index_dataset
from fer_lab.data.duplicates.fingerprints import FINGERPRINT_STEP
from fer_lab.data.duplicates.perceptual_hash import match_hashes
from fer_lab.data.readers.archive import run_reader
from fer_lab.data.samples import Dataset, Sample, Store
from fer_lab.errors import ConfigError, UserError
from fer_lab.io.tables import read_table
from fer_lab.registry import list_registered_names
from fer_lab.runs.directory import TRAINING_DIGESTS_FILE, TRAINING_HASHES_FILE, RunDirectory
from fer_lab.types import IntArray

_IN_MEMORY_READER = "arrays"


@dataclass(frozen=True, eq=False)
class TrainingOverlap:
    """How a second dataset of n images overlaps a run's training images.

    Attributes:
        mask: Shape (n,). True for an image in the same group as a training image.
        groups: Shape (n,). The group of each image.
        missing_count: The number of training images that were not found, or None if unknown.
    """

    mask: NDArray[np.bool_]
    groups: IntArray
    missing_count: int | None


def _read_data_config(run: Path) -> dict[str, Any]:
    """Return the run's `data` config, which is empty for a model that was moved out of its run."""
    if not (run / "config.yaml").is_file():
        return {}
    config: dict[str, Any] = RunDirectory(run).read_config()["data"]
    return config


def find_training_root(run: Path) -> Path | None:
    """Return the directory in which the run's reader would pick up new images, if there is one."""
    config = _read_data_config(run)
    if "root" not in config or config["name"] == "table":
        return None
    return Path(config["root"] or Store.from_environment().root / config["name"])


def _can_rebuild_reader(config: dict[str, Any]) -> bool:
    """A run is not trusted to name a plug-in's code, and in-memory data was never on disk."""
    target = config.get("_target_")
    return target in list_registered_names("data") and target != _IN_MEMORY_READER


def _read_run_samples(run: Path, store: Store, root: Path | None) -> list[Sample]:
    """Return the samples of the run's dataset. If it is unreadable, only a given `root` raises."""
    config = _read_data_config(run)
    if not _can_rebuild_reader(config):
        return []
    if root:
        config["root"] = root
    try:
        reader = build_component(config, "data")
        return list(run_reader(reader, store).samples)
    except UserError as error:
        if root:
            raise ConfigError(f"training_data={root}: {error}") from error
        return []


def _find_training_samples(
    run: Path, digests: set[bytes] | None, cache: Cache, store: Store, root: Path | None
) -> list[Sample]:
    """Select by pixel `digests`, or by `split.csv` for a run in format 1, which has no digests."""
    samples = _read_run_samples(run, store, root)
    if not samples:
        return []
    if digests is None:
        rows = read_table(RunDirectory(run).split)
        paths = {row["path"] for row in rows if row["part"] in ("train", "validation")}
        return [sample for sample in samples if sample.path in paths]
    fingerprints, _ = cache.apply_step(
        FINGERPRINT_STEP, Dataset(tuple(samples)), np.arange(len(samples))
    )
    pairs = zip(samples, fingerprints["pixels_digest"].tolist(), strict=True)
    return [sample for sample, digest in pairs if digest in digests]


def _append_training_samples(dataset: Dataset, training_samples: list[Sample]) -> Dataset:
    """Append them without subjects or groups, as identifiers of two datasets are unrelated."""
    appended = (
        Sample(f"training data/{sample.path}", sample.label, sample.source)
        for sample in training_samples
    )
    return replace(dataset, samples=(*dataset.samples, *appended))


def find_training_images(
    model_directory: Path, dataset: Dataset, cache: Cache, store: Store, root: Path | None
) -> TrainingOverlap:
    """Group `dataset` together with the run's training images, as a split of both would.

    If training images are missing, copies of them are matched by their stored perceptual hashes.

    Args:
        model_directory: The saved model. Its parent is the run, unless it was moved.
        dataset: The second dataset.
        cache: Holds the fingerprints of both datasets.
        store: Locates a named dataset.
        root: Replaces the run's `data.root`, if the training images have moved.
    """
    digests_file = model_directory / TRAINING_DIGESTS_FILE
    digests = set(np.load(digests_file).tolist()) if digests_file.exists() else None
    training_samples = _find_training_samples(model_directory.parent, digests, cache, store, root)
    joint_index = index_dataset(_append_training_samples(dataset, training_samples), cache)

    sample_count = len(dataset.samples)
    is_training_image = np.arange(len(joint_index.groups)) >= sample_count
    if digests is None:
        missing_count = 0 if training_samples else None
    else:
        found_digests = joint_index.fingerprints["pixels_digest"].tolist()
        is_training_image |= np.array([digest in digests for digest in found_digests])
        missing_count = len(digests.difference(found_digests))
    hashes_file = model_directory / TRAINING_HASHES_FILE
    if missing_count and hashes_file.exists():
        thumbnails = joint_index.fingerprints["thumbnail"][:sample_count]
        is_training_image[:sample_count] |= match_hashes(thumbnails, np.load(hashes_file))

    groups = joint_index.groups[:sample_count]
    training_groups = joint_index.groups[is_training_image]
    return TrainingOverlap(np.isin(groups, training_groups), groups, missing_count)
