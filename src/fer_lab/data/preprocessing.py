"""Splits a dataset's samples, and turns them into a model's inputs: crops or records.

Samples are assigned to splits before face detection, so the split is independent of the detector.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from fer_lab.data.augmentation import Augment
from fer_lab.data.dataset_index import DatasetIndex
from fer_lab.data.detections import FaceDetections
from fer_lab.data.encoding import Encoding
from fer_lab.data.samples import SPLIT_NAMES, Dataset, SplitName
from fer_lab.data.splitting.assignment import (
    SplitArray,
    extend_splits,
    find_leaks,
    require_every_class,
)
from fer_lab.data.splitting.grouping import OPT_OUT_HINT
from fer_lab.data.task import Examples, ModelInput
from fer_lab.faces.boxes import InputSpec
from fer_lab.types import IntArray

NO_FACE_REASON = "no face found"


@dataclass(frozen=True, eq=False)
class SplitAssignment:
    """The split of every sample in a dataset.

    Attributes:
        index: The labels and groups of the samples.
        assigned: One split name per sample, even if the sample is skipped later. It is "" for a
            sample that was unreadable when the dataset was indexed.
        skipped: The reason for each skipped sample, by sample index.
    """

    index: DatasetIndex
    assigned_split_names: SplitArray
    skipped: Mapping[int, str]

    @property
    def labels(self) -> IntArray:
        return self.index.labels

    @property
    def groups(self) -> IntArray:
        return self.index.groups

    @property
    def split_names(self) -> SplitArray:
        """One name per sample: its assigned split, or "skipped"."""
        split_names = self.assigned_split_names.copy()
        split_names[list(self.skipped)] = "skipped"
        return split_names

    def get_indices(self, *split_names: SplitName) -> IntArray:
        """Return the indices of the samples in these splits, without the skipped samples."""
        return np.flatnonzero(np.isin(self.split_names, split_names))

    def skip_samples(self, reasons: dict[int, str]) -> "SplitAssignment":
        """Return a copy that also skips the keys of `reasons`. An existing reason is kept."""
        return replace(self, skipped=reasons | dict(self.skipped))


@dataclass(frozen=True, eq=False)
class PreprocessedDataset:
    """A split dataset with the model's inputs.

    Attributes:
        split: The split of every sample.
        detections: The face of every sample.
        inputs: One row per sample: its crop, or its records if the model has an encoder.
    """

    split: SplitAssignment
    detections: FaceDetections
    inputs: ModelInput

    @property
    def found(self) -> NDArray[np.bool_]:
        """For each sample, whether a face was detected."""
        return self.detections.found

    def get_indices(self, *split_names: SplitName) -> IntArray:
        return self.split.get_indices(*split_names)

    def get_examples(self, *split_names: SplitName) -> Examples:
        """Return the inputs and labels of these splits, in the dataset's order."""
        return Examples(self.inputs, self.split.labels).select(self.get_indices(*split_names))


def split_samples(
    dataset: Dataset,
    index: DatasetIndex,
    seed: int,
    fixed_splits: Mapping[str, SplitName],
    complete_splits: Sequence[SplitName] = SPLIT_NAMES,
) -> SplitAssignment:
    """Assign every readable sample to a split, and skip those that would leak across splits.

    Args:
        dataset: The samples.
        index: Their labels, groups and readability.
        seed: The seed of the assignment.
        fixed_splits: The split names of an earlier assignment to keep, by sample path.
        complete_splits: The splits that must contain every class.
    """
    readable = index.readable_indices
    samples = [dataset.samples[sample_index] for sample_index in readable]
    official_names = [sample.part for sample in samples]
    fixed_names = [fixed_splits.get(sample.path) for sample in samples]
    assigned = np.full(len(index.labels), "", object)
    assigned[readable] = extend_splits(
        fixed_names, index.labels[readable], index.groups[readable], official_names, seed
    )
    skipped = index.unreadable | find_leaks(assigned, index.groups)
    split = SplitAssignment(index, assigned, skipped)
    _require_complete_splits(dataset, split, complete_splits, _format_split_advice(dataset, split))
    return split


def _format_split_advice(dataset: Dataset, split: SplitAssignment) -> str:
    """Return the remedies for a class that is too small to split."""
    sentences = ["Add images of other individuals, or remove the class."]
    if split.skipped:
        first_reason = next(iter(split.skipped.values()))
        sentences.append(f"Skipped: {len(split.skipped)} ({first_reason}).")
    notes = [*dataset.notes, *split.index.notes]
    sentences += [note for note in notes if OPT_OUT_HINT in note]
    return " ".join(sentences)


def _require_complete_splits(
    dataset: Dataset, split: SplitAssignment, complete_splits: Sequence[SplitName], advice: str
) -> None:
    require_every_class(
        dataset.classes, split.labels, split.groups, split.split_names, complete_splits, advice
    )


def skip_samples_without_face(
    split: SplitAssignment, detections: FaceDetections, complete_splits: Sequence[SplitName]
) -> SplitAssignment:
    """Skip the samples without a detected face. `complete_splits` must keep every class."""
    missed_indices = np.flatnonzero(~detections.found).tolist()
    split = split.skip_samples(dict.fromkeys(missed_indices, NO_FACE_REASON))
    advice = (
        f"No face was found in {len(missed_indices)} of all {len(detections.found)} images: "
        "crop=dog is for dogs and crop=yunet for people, crop=none suits images that are "
        "already cropped, and crop.on_miss=whole keeps the images without a detected face."
    )
    _require_complete_splits(detections.dataset, split, complete_splits, advice)
    return split


def crop_faces(
    split: SplitAssignment, detections: FaceDetections, spec: InputSpec
) -> PreprocessedDataset:
    """Return the dataset with `inputs` of shape (samples, *spec.shape)."""
    crops, unreadable = detections.crop_images(np.arange(len(split.labels)), spec)
    return PreprocessedDataset(split.skip_samples(unreadable), detections, crops)


def encode_faces(
    split: SplitAssignment,
    detections: FaceDetections,
    encoding: Encoding,
    augment: Augment,
    copy_count: int,
) -> PreprocessedDataset:
    """Return the dataset with records of shape (samples, `copy_count`) as its `inputs`.

    Column 0 encodes the image itself. The other columns encode augmented copies for a training
    or validation sample, and repeat column 0 for a test sample. A skipped sample's row is zero.
    """
    records = np.zeros((len(split.labels), copy_count), encoding.encoder.dtype)
    indices = split.get_indices(*SPLIT_NAMES)
    original_records, unreadable = encoding.encode_samples(detections, indices, augment, range(1))
    records[indices] = original_records  # broadcast to every column
    if copy_count > 1:
        indices = split.get_indices("train", "validation")
        augmented_records, _ = encoding.encode_samples(
            detections, indices, augment, range(1, copy_count)
        )
        records[indices, 1:] = augmented_records
    return PreprocessedDataset(split.skip_samples(unreadable), detections, records)
