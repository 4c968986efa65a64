"""The audit findings that affect a run's result, which every run checks for."""

from dataclasses import dataclass

import numpy as np

from fer_lab.data.preprocessing import SplitAssignment
from fer_lab.data.samples import Dataset
from fer_lab.data.splitting.assignment import join_groups
from fer_lab.evaluation.shortcuts import probe_shortcuts
from fer_lab.types import IntArray

_IMBALANCE_RATIO = 3  # size of the largest class over that of the smallest


@dataclass(frozen=True)
class DataWarnings:
    """What a run reports about its data.

    Attributes:
        notes: The warnings, as sentences.
        attributes: By attribute name, a value per sample. These are the dataset's attributes,
            plus `black_corners` if that cue is a shortcut.
    """

    notes: list[str]
    attributes: dict[str, list[str]]


def find_clusters(sample_count: int, pairs: IntArray) -> list[IntArray]:
    """Return the connected components of two or more samples, largest first.

    Args:
        sample_count: The number of samples in the dataset.
        pairs: The indices of linked samples, shape (pairs, 2).
    """
    if len(pairs) == 0:
        return []
    components = join_groups([None] * sample_count, pairs)
    paired_indices = np.unique(pairs)
    sorted_indices = paired_indices[np.argsort(components[paired_indices], kind="stable")]
    boundaries = np.flatnonzero(np.diff(components[sorted_indices])) + 1
    return sorted(np.split(sorted_indices, boundaries), key=len, reverse=True)


def find_label_conflicts(
    dataset: Dataset, labels: IntArray, copy_clusters: list[IntArray]
) -> list[IntArray]:
    """Return the clusters of copies that have more than one label.

    A cluster whose boxes differ is not a conflict: two faces in one image may differ in label.
    """
    conflicts = []
    for cluster in copy_clusters:
        boxes = {dataset.samples[index].box for index in cluster}
        if len(boxes) == 1 and len(set(labels[cluster])) > 1:
            conflicts.append(cluster)
    return conflicts


def describe_imbalance(dataset: Dataset, labels: IntArray) -> str | None:
    """Return a warning if the classes differ greatly in size, and otherwise None."""
    counts = np.bincount(labels, minlength=len(dataset.classes))
    largest, smallest = counts.argmax(), counts.argmin()
    if counts[largest] < _IMBALANCE_RATIO * counts[smallest]:
        return None
    return (
        f"The classes are unbalanced, from {counts[smallest]:,} {dataset.classes[smallest]} to "
        f"{counts[largest]:,} {dataset.classes[largest]}, so read the balanced accuracy too."
    )


def find_data_warnings(dataset: Dataset, split: SplitAssignment) -> DataWarnings:
    """Check for class imbalance, shortcuts, conflicting labels and blank images.

    Shortcuts are probed outside the test split. With outer folds every image is a test image, so
    all of them are probed.
    """
    index = split.index
    probed_indices = np.flatnonzero(np.isin(split.assigned_split_names, ("train", "validation")))
    if len(probed_indices) == 0:
        probed_indices = index.readable_indices
    shortcuts = [probe for probe in probe_shortcuts(index, probed_indices) if probe.found]

    attributes = dict(dataset.attributes)
    if any(probe.cue == "black_corners" for probe in shortcuts):
        attributes["black_corners"] = np.where(index.has_black_corners, "yes", "no").tolist()

    audit_notes = [probe.describe() for probe in shortcuts]
    copy_clusters = find_clusters(len(dataset.samples), index.copy_pairs)
    if conflicts := find_label_conflicts(dataset, index.labels, copy_clusters):
        audit_notes.append(f"{len(conflicts):,} group(s) of copies have more than one label.")
    if blank_count := int(index.fingerprints["blank"].sum()):
        audit_notes.append(f"{blank_count:,} image(s) are blank.")
    if audit_notes:
        audit_notes[-1] += " An audit (fer_lab.audit) shows the images."

    notes = [*index.notes, *audit_notes]
    if imbalance := describe_imbalance(dataset, index.labels):
        notes.insert(0, imbalance)
    return DataWarnings(notes, attributes)
