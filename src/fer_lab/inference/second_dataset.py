"""Scores a finished run on a second labelled dataset, excluding copies of its training images."""

from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from fer_lab.data.cache import Cache
from fer_lab.data.readers.archive import is_archive
from fer_lab.data.readers.table import TableReader
from fer_lab.data.samples import Dataset, Reader, Store
from fer_lab.errors import ConfigError, DataError, OutputConflictError
from fer_lab.evaluation.prediction_scores import score_outcomes
from fer_lab.execution import LocalExecutor
from fer_lab.inference.config import PredictSettings, replace_output, require_replaceable_output
from fer_lab.inference.prediction import Prediction, format_columns
from fer_lab.inference.predictor import Predictor
from fer_lab.inference.training_data import TrainingOverlap, find_training_images
from fer_lab.io.files import write_json
from fer_lab.io.tables import open_table
from fer_lab.progress import Progress
from fer_lab.runs.migrations import FORMAT
from fer_lab.runs.predictions import Outcomes


def get_metrics_path(settings: PredictSettings) -> Path:
    return settings.out.with_suffix(".metrics.json")


def check_scoring_settings(settings: PredictSettings) -> None:
    """Refuse the settings that apply only to unlabelled input."""
    keys = ("input", "annotated", "plot", "clips", "bouts", "time_budget")
    if any(getattr(settings, key) for key in keys):
        raise ConfigError(f"data scores a labelled dataset, so {', '.join(keys)} must not be set.")


def check_scoring_outputs(settings: PredictSettings, reader: Reader) -> None:
    """Raise unless the table and the metrics can be written without losing a file."""
    # The dataset's table may be earlier output of `predict`, which ownership does not protect.
    if (
        isinstance(reader, TableReader)
        and not is_archive(reader.root)
        and any(table.resolve() == settings.out.resolve() for table in reader.find_tables())
    ):
        raise OutputConflictError(
            f"out={settings.out} is the dataset's own table. Choose another out."
        )
    settings.check_outputs({})
    require_replaceable_output(get_metrics_path(settings))


def match_classes(dataset: Dataset, model_classes: Sequence[str]) -> dict[str, int]:
    """Return the index in `model_classes` of each of the dataset's classes, ignoring case."""
    indices = {name.casefold(): index for index, name in enumerate(model_classes)}
    unknown_classes = [name for name in dataset.classes if name.casefold() not in indices]
    if unknown_classes:
        raise DataError(
            f"The model's classes are {', '.join(model_classes)}, and the dataset also has "
            f"{', '.join(unknown_classes)}. Map those with data.rename, or exclude them with "
            "data.classes."
        )
    return {name: indices[name.casefold()] for name in dataset.classes}


def score_dataset(
    predictor: Predictor,
    dataset: Dataset,
    settings: PredictSettings,
    store: Store,
    progress: Progress,
) -> dict[str, Any]:
    """Score the largest face of each image, and write the table and the metrics file.

    An image in the same group as a training image is not classified.

    Returns:
        The content of the metrics file, without its `format`.
    """
    with closing(LocalExecutor().start(None)) as workers:
        cache = Cache(store.cache, workers, progress)
        overlap = find_training_images(
            predictor.saved.directory, dataset, cache, store, settings.training_data
        )
    status_counts, predicted = _write_predictions(predictor, dataset, overlap, settings, progress)
    if not predicted:
        counts = ", ".join(f"{count} {status}" for status, count in status_counts.items())
        raise DataError(f"No image is left to score: {counts}. {settings.out} lists each image.")
    outcomes = _build_outcomes(dataset, predictor.classes, overlap, predicted)
    metrics = {
        "synthetic": dataset.synthetic,
        "classes": predictor.classes,
        "statuses": dict(status_counts),
        "checked_for_training_pictures": overlap.missing_count is not None,
        "missing_training_images": overlap.missing_count,
        "test": score_outcomes(outcomes)["best"],
    }
    with replace_output(get_metrics_path(settings)) as path:
        write_json(path, {"format": FORMAT, **metrics})
    return metrics


def _write_predictions(
    predictor: Predictor,
    dataset: Dataset,
    overlap: TrainingOverlap,
    settings: PredictSettings,
    progress: Progress,
) -> tuple[Counter[str], dict[int, int]]:
    """Write a row for each sample.

    Returns:
        The number of samples with each status, and by sample index, the index of the predicted
        class of each sample that has one.
    """
    samples = dataset.samples
    unseen_samples = (samples[index] for index in np.flatnonzero(~overlap.mask))
    inputs = ((sample.source, sample.box) for sample in unseen_samples)
    results = predictor.predict_images(inputs, settings.min_confidence, "largest")
    status_counts = Counter[str]()
    predicted = {}
    with replace_output(settings.out) as path, open_table(path) as write_row:
        for index, sample in enumerate(progress.track(samples, "Classifying images", len(samples))):
            prediction = Prediction("seen_in_training") if overlap.mask[index] else next(results)[0]
            columns = format_columns(prediction, predictor.classes)
            write_row({"path": sample.path, "label": sample.label, **columns})
            status_counts[prediction.status] += 1
            if prediction.predicted:
                predicted[index] = predictor.classes.index(prediction.predicted)
    return status_counts, predicted


def _build_outcomes(
    dataset: Dataset, classes: Sequence[str], overlap: TrainingOverlap, predicted: dict[int, int]
) -> Outcomes:
    """Collect the labels, groups and attributes of the samples that have a predicted class."""
    class_indices = match_classes(dataset, classes)
    indices = list(predicted)
    labels = np.array([class_indices[dataset.samples[index].label] for index in indices])
    predictions = {"best": np.array(list(predicted.values()))}
    attributes = {
        name: [values[index] for index in indices] for name, values in dataset.attributes.items()
    }
    return Outcomes(len(classes), labels, overlap.groups[indices], predictions, attributes)
