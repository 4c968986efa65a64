"""Counts the images by class and split, for `metrics.json` and for the log."""

import numpy as np

from fer_lab.data.crop_selection import CropSelection
from fer_lab.data.detections import FaceDetections
from fer_lab.data.preprocessing import NO_FACE_REASON, SplitAssignment
from fer_lab.data.samples import SPLIT_NAMES, Dataset
from fer_lab.evaluation.data_warnings import DataWarnings
from fer_lab.pipeline.inputs import InputPipeline
from fer_lab.progress import Progress
from fer_lab.runs.schemas import DataSummary

_MAX_LOGGED_PATHS = 3


def list_data_notes(dataset: Dataset, crop: CropSelection) -> list[str]:
    """Return what the reader and `crop=auto` inferred from the data."""
    crop_note = crop.describe()
    return [*dataset.notes, crop_note] if crop_note else list(dataset.notes)


def summarize_data(
    name: str,
    split: SplitAssignment,
    detections: FaceDetections,
    inputs: InputPipeline,
    warnings: DataWarnings,
) -> DataSummary:
    dataset = detections.dataset
    split_names = split.split_names
    has_no_face = (split.assigned_split_names != "") & ~detections.found
    per_class = {}
    for label, class_name in enumerate(dataset.classes):
        in_class = split.labels == label
        counts = {
            key: int(np.sum(split_names[in_class] == key)) for key in (*SPLIT_NAMES, "skipped")
        }
        per_class[class_name] = counts | {"no_face": int(np.sum(has_no_face[in_class]))}
    return {
        "name": name,
        "images": len(split_names),
        "groups": len(np.unique(split.groups)),
        "subjects_known": dataset.subjects_known,
        "on_miss": inputs.on_miss,
        "per_class": per_class,
        "notes": [*list_data_notes(dataset, inputs.crop), *warnings.notes],
    }


def log_data_summary(
    summary: DataSummary,
    split: SplitAssignment,
    dataset: Dataset,
    warnings: DataWarnings,
    progress: Progress,
) -> None:
    """Log the split sizes, the skipped images and the warnings."""
    per_class = summary["per_class"]
    sizes = ", ".join(
        f"{sum(counts[name] for counts in per_class.values()):,} {name}" for name in SPLIT_NAMES
    )
    progress.log_message(
        f"Split {summary['groups']:,} groups of one subject or of copies: {sizes}."
    )
    if any(counts["no_face"] for counts in per_class.values()):
        misses = ", ".join(f"{name} {counts['no_face']}" for name, counts in per_class.items())
        is_skipped = summary["on_miss"] == "skip"
        handling = "skipped; crop.on_miss=whole keeps them" if is_skipped else "used whole"
        progress.log_message(f"No face found in: {misses} ({handling}).")
    skipped = [
        f"{dataset.samples[index].path} ({reason})"
        for index, reason in split.skipped.items()
        if reason != NO_FACE_REASON
    ]
    if skipped:
        examples = "; ".join(skipped[:_MAX_LOGGED_PATHS])
        progress.log_message(
            f"Skipped {len(skipped)} image(s), all listed in split.csv: {examples}."
        )
    for note in warnings.notes:
        progress.log_message(note)
