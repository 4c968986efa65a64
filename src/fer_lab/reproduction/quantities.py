"""The quantities that an artifact's `values` can name, and their statistics over runs."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from fer_lab.reproduction.study import Artifact
from fer_lab.reproduction.study_runs import StudyRun, group_runs_by_level


class Quantity(NamedTuple):
    """`read` returns None for a run that lacks the quantity."""

    title: str
    read: Callable[[StudyRun], float | None]
    format_spec: str = ".1f"


def _to_percent(fraction: float | None) -> float | None:
    return None if fraction is None else 100 * fraction


def _read_test_percent(
    key: Literal["accuracy", "balanced_accuracy", "majority_baseline"], run: StudyRun
) -> float | None:
    scores = run.metrics["test"]
    return _to_percent(scores[key]) if scores else None


def _read_inspection_percent(key: str, run: StudyRun) -> float | None:
    inspection = run.metrics["model"].get("inspection") or {}
    return _to_percent(inspection.get(key))


def _read_last_epoch(key: str, run: StudyRun) -> float | None:
    curve = run.best_trial.curve.get(key)
    return curve[-1] if curve else None


QUANTITIES = {
    "test": Quantity("Test accuracy %", partial(_read_test_percent, "accuracy")),
    "balanced": Quantity(
        "Test balanced accuracy %", partial(_read_test_percent, "balanced_accuracy")
    ),
    "majority": Quantity("Commonest class %", partial(_read_test_percent, "majority_baseline")),
    "validation": Quantity(
        "Validation accuracy %", lambda run: _to_percent(run.metrics["validation"]["accuracy"])
    ),
    "training": Quantity(
        "Training accuracy %", lambda run: _to_percent(_read_last_epoch("accuracy", run))
    ),
    "training_loss": Quantity("Training loss", partial(_read_last_epoch, "loss"), ".2f"),
    "validation_loss": Quantity("Validation loss", lambda run: run.best_trial.loss, ".2f"),
    "seconds": Quantity("Seconds to train", lambda run: run.best_trial.seconds),
    "pictures": Quantity("Pictures", lambda run: run.metrics["data"]["images"], ".0f"),
    "mask_iou": Quantity("CNN's IoU %", partial(_read_inspection_percent, "mask_iou")),
    "skin_iou": Quantity(
        "Skin threshold's IoU %", partial(_read_inspection_percent, "skin_threshold_iou")
    ),
    "mean_mask_iou": Quantity(
        "Mean mask's IoU %", partial(_read_inspection_percent, "mean_mask_iou")
    ),
}


def compute_mean_and_std(runs: Sequence[StudyRun], quantity: Quantity) -> tuple[float, float]:
    """Return the mean and the sample standard deviation. Each is NaN for too few values."""
    values = [value for value in map(quantity.read, runs) if value is not None]
    mean = float(np.mean(values)) if values else np.nan
    std = float(np.std(values, ddof=1)) if len(values) > 1 else np.nan
    return mean, std


class Series(NamedTuple):
    """One column of a table, or one colour of a chart."""

    runs: Sequence[StudyRun]
    quantity: Quantity


def split_into_series(artifact: Artifact, runs: Sequence[StudyRun]) -> dict[str, Series]:
    """Return, by title, a series for each level of `artifact.across` and each of its `values`."""
    quantities = [QUANTITIES[name] for name in artifact.values]
    if artifact.across is None:
        return {quantity.title: Series(runs, quantity) for quantity in quantities}
    series_by_title = {}
    for level, level_runs in group_runs_by_level(runs, artifact.across).items():
        for quantity in quantities:
            title = f"{level}: {quantity.title}" if len(quantities) > 1 else level
            series_by_title[title] = Series(level_runs, quantity)
    return series_by_title
