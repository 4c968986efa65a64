"""A dataset's defects, as counts, warnings and lists of the affected images."""

from collections import defaultdict
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fer_lab.data.dataset_index import DatasetIndex
from fer_lab.data.samples import SPLIT_NAMES, Dataset
from fer_lab.data.splitting.assignment import pair_equal_keys
from fer_lab.evaluation.data_warnings import describe_imbalance, find_clusters, find_label_conflicts
from fer_lab.evaluation.shortcuts import Probe, probe_shortcuts
from fer_lab.types import IntArray

FORMAT = 1
"""The version of `audit.json`."""

# Detector misses raise a warning if they are frequent, or if their rate depends on the class.
_MAX_MISS_RATE = 0.2
_MAX_MISS_RATE_RANGE = 0.15
_MIN_MISSES_TO_COMPARE_CLASSES = 10

_MAX_NAMED_SUBJECTS = 5
_MAX_NAMED_PATHS = 3


def _count_redundant(clusters: list[IntArray]) -> int:
    """Count the images that would be removed if one per cluster were kept."""
    return sum(len(cluster) - 1 for cluster in clusters)


@dataclass(frozen=True, eq=False)
class Audit:
    """The findings about one dataset, each computed on first use.

    A cluster is an array of sample indices, and lists of clusters have the largest first. The
    "given split" is the one that the dataset itself defines, if any.

    Attributes:
        dataset: The audited dataset.
        index: Its fingerprints, groups and pairs of related images.
        detector: The name of the face detector that was run.
        has_face: For each sample, whether `detector` found a face.
    """

    dataset: Dataset
    index: DatasetIndex
    detector: str
    has_face: NDArray[np.bool_]

    def _find_clusters(self, pairs: IntArray) -> list[IntArray]:
        return find_clusters(len(self.dataset.samples), pairs)

    @cached_property
    def copies(self) -> list[IntArray]:
        """Clusters of exact or near copies."""
        return self._find_clusters(self.index.copy_pairs)

    @cached_property
    def exact_copies(self) -> list[IntArray]:
        """Clusters of images with equal pixels."""
        pairs = self.index.copy_pairs
        digests = self.index.fingerprints["pixels_digest"][pairs]
        return self._find_clusters(pairs[digests[:, 0] == digests[:, 1]])

    @cached_property
    def near_copies(self) -> list[IntArray]:
        """Clusters of copies whose pixels are not all equal."""
        digests = self.index.fingerprints["pixels_digest"]
        return [cluster for cluster in self.copies if len(set(digests[cluster].tolist())) > 1]

    @cached_property
    def similar_images(self) -> list[IntArray]:
        """Clusters of images that match too weakly to be copies."""
        return self._find_clusters(self.index.similar_pairs)

    @cached_property
    def bursts(self) -> list[IntArray]:
        """Clusters of images that one camera model took within seconds of each other."""
        return self._find_clusters(self.index.burst_pairs)

    @cached_property
    def label_conflicts(self) -> list[IntArray]:
        """Clusters of copies with more than one label."""
        return find_label_conflicts(self.dataset, self.index.labels, self.copies)

    @cached_property
    def blank_images(self) -> IntArray:
        """Indices of the images of one shade."""
        return np.flatnonzero(self.index.fingerprints["blank"])

    @cached_property
    def misses(self) -> IntArray:
        """Indices of the readable images in which the detector found no face."""
        return np.intersect1d(np.flatnonzero(~self.has_face), self.index.readable_indices)

    @cached_property
    def probes(self) -> list[Probe]:
        """The shortcut probes, on all readable images."""
        return probe_shortcuts(self.index, self.index.readable_indices)

    @cached_property
    def _split_names(self) -> NDArray[np.str_]:
        """Each sample's given split, or "" if it has none."""
        return np.array([sample.part or "" for sample in self.dataset.samples])

    def _filter_across_splits(self, clusters: list[IntArray]) -> list[IntArray]:
        return [cluster for cluster in clusters if len(set(self._split_names[cluster]) - {""}) > 1]

    @cached_property
    def copies_across_splits(self) -> list[IntArray]:
        """Clusters of copies that cross the given split."""
        return self._filter_across_splits(self.copies)

    @cached_property
    def subjects_across_splits(self) -> list[str]:
        """The subjects whose images cross the given split."""
        subjects = [sample.subject for sample in self.dataset.samples]
        clusters = self._filter_across_splits(self._find_clusters(pair_equal_keys(subjects)))
        return sorted(str(subjects[cluster[0]]) for cluster in clusters)

    def _count_leaked_images(self, clusters: list[IntArray]) -> dict[str, int]:
        """Count, by held-out split, the images that share a cluster with a training image."""
        counts = {"validation": 0, "test": 0}
        for cluster in clusters:
            split_names = self._split_names[cluster]
            if "train" in split_names:
                for name in counts:
                    counts[name] += int(np.sum(split_names == name))
        return counts

    @cached_property
    def class_counts(self) -> dict[str, dict[str, int]]:
        """By class, the number of images in all, in each given split, and with each defect."""
        labels = self.index.labels
        labels_by_column = {"images": labels}
        for split_name in SPLIT_NAMES:
            if split_name in self._split_names:
                labels_by_column[split_name] = labels[self._split_names == split_name]
        labels_by_column |= {
            "unreadable": labels[list(self.index.unreadable)],
            "blank": labels[self.blank_images],
            "no_face": labels[self.misses],
            "black_corners": labels[self.index.has_black_corners],
        }
        counts_by_column = {
            column: np.bincount(column_labels, minlength=len(self.dataset.classes))
            for column, column_labels in labels_by_column.items()
        }
        return {
            class_name: {column: int(counts[label]) for column, counts in counts_by_column.items()}
            for label, class_name in enumerate(self.dataset.classes)
        }

    def _describe_copies_across_splits(self) -> str | None:
        if not self.copies_across_splits:
            return None
        leaked = self._count_leaked_images(self.copies)
        exact = self._count_leaked_images(self.exact_copies)
        return (
            f"{len(self.copies_across_splits):,} group(s) of copies cross the given split: "
            f"{leaked['validation']:,} validation and {leaked['test']:,} test images are also in "
            f"training ({exact['validation']:,} and {exact['test']:,} exactly). "
            "A run drops those from training."
        )

    def _describe_misses(self) -> str | None:
        miss_count = len(self.misses)
        miss_rates = {
            class_name: counts["no_face"] / counts["images"]
            for class_name, counts in self.class_counts.items()
        }
        is_frequent = miss_count > _MAX_MISS_RATE * len(self.has_face)
        depends_on_class = (
            miss_count >= _MIN_MISSES_TO_COMPARE_CLASSES
            and np.ptp(list(miss_rates.values())) > _MAX_MISS_RATE_RANGE
        )
        if not (is_frequent or depends_on_class):
            return None
        rates = ", ".join(f"{class_name} {rate:.0%}" for class_name, rate in miss_rates.items())
        return f"crop={self.detector} finds no face in {miss_count:,} images: {rates}."

    def _find_leak_warnings(self) -> dict[str, str]:
        warnings = {}
        if message := self._describe_copies_across_splits():
            warnings["copies_across_splits"] = message
        if subjects := self.subjects_across_splits:
            examples = ", ".join(subjects[:_MAX_NAMED_SUBJECTS])
            warnings["subjects_across_splits"] = (
                f"{len(subjects):,} subject(s) cross the given split: {examples}."
            )
        if bursts := self._filter_across_splits(self.bursts):
            warnings["bursts_across_splits"] = (
                f"{len(bursts):,} burst(s) of images cross the given split."
            )
        return warnings

    def _find_image_warnings(self) -> dict[str, str]:
        warnings = {}
        if self.copies:
            warnings["copies"] = (
                f"{_count_redundant(self.copies):,} image(s) are copies of others "
                f"({_count_redundant(self.exact_copies):,} exactly), in {len(self.copies):,} "
                "group(s). A run keeps each group in one split."
            )
        if self.label_conflicts:
            warnings["conflicting_labels"] = (
                f"{len(self.label_conflicts):,} group(s) of copies have more than one label."
            )
        if unreadable := [self.dataset.samples[index].path for index in self.index.unreadable]:
            examples = ", ".join(unreadable[:_MAX_NAMED_PATHS])
            warnings["unreadable"] = f"{len(unreadable):,} image(s) cannot be read: {examples}."
        if len(self.blank_images):
            warnings["blank"] = f"{len(self.blank_images):,} image(s) are blank."
        if message := self._describe_misses():
            warnings["detector_misses"] = message
        return warnings

    @cached_property
    def warnings(self) -> dict[str, str]:
        """Messages by their key in `audit.json`, most severe first."""
        shortcuts = [probe for probe in self.probes if probe.found]
        warnings = {f"shortcut_{probe.cue}": probe.describe() for probe in shortcuts}
        warnings |= self._find_leak_warnings()
        warnings |= self._find_image_warnings()
        if message := describe_imbalance(self.dataset, self.index.labels):
            warnings["imbalance"] = message
        return warnings

    def collect_sample_notes(self) -> dict[int, str]:
        """Return the `note` column of `groups.csv`, by index, for the samples with a finding."""
        notes: dict[int, list[str]] = defaultdict(list)
        for index, reason in self.index.unreadable.items():
            notes[index].append(reason)
        clusters_by_note = {
            "copy": self.copies,
            "alike": self.similar_images,
            "burst": self.bursts,
            "conflicting label": self.label_conflicts,
            "blank": [self.blank_images],
            "no face": [self.misses],
        }
        for note, clusters in clusters_by_note.items():
            for cluster in clusters:
                for index in cluster.tolist():
                    notes[index].append(note)
        return {index: "; ".join(sample_notes) for index, sample_notes in notes.items()}

    def list_paths(self, indices: IntArray) -> list[str]:
        """Return the paths of the samples at `indices`."""
        return [self.dataset.samples[index].path for index in indices]

    def to_json(self) -> dict[str, Any]:
        """Return the content of `audit.json`."""
        samples = self.dataset.samples
        record = {
            "format": FORMAT,
            "synthetic": self.dataset.synthetic,
            "images": len(samples),
            "groups": len(np.unique(self.index.groups)),
            "subjects_known": self.dataset.subjects_known,
            "detector": self.detector,
            "warnings": self.warnings,
            "notes": list(self.dataset.notes),
            "per_class": self.class_counts,
            "shortcuts": [asdict(probe) for probe in self.probes],
            "held_out_in_training": {
                "exact": self._count_leaked_images(self.exact_copies),
                "all": self._count_leaked_images(self.copies),
            },
            "subjects_across_splits": self.subjects_across_splits,
            "unreadable": {
                samples[index].path: reason for index, reason in self.index.unreadable.items()
            },
            "blank": self.list_paths(self.blank_images),
            "no_face": self.list_paths(self.misses),
        }
        clusters_by_key = {
            "exact_copies": self.exact_copies,
            "near_copies": self.near_copies,
            "alike": self.similar_images,
            "bursts": self.bursts,
            "conflicting_labels": self.label_conflicts,
            "copies_across_splits": self.copies_across_splits,
        }
        for key, clusters in clusters_by_key.items():
            record[key] = [self.list_paths(cluster) for cluster in clusters]
        return record
