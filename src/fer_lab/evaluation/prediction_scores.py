"""Scores of held-out predictions, with their intervals."""

from collections.abc import Iterator
from typing import NotRequired, TypedDict

import numpy as np
from numpy.typing import NDArray

from fer_lab.metrics.intervals import compute_accuracy_interval, compute_gain_interval
from fer_lab.metrics.scores import CountMetric, compute_confusion, score_confusion
from fer_lab.runs.predictions import Outcomes
from fer_lab.runs.schemas import (
    REFERENCE_MODELS,
    AttributeScores,
    BaselineScores,
    ClassificationScores,
    PredictionScores,
)
from fer_lab.types import FloatArray, IntArray

_RESAMPLE_COUNT = 2000


class OutcomeScores(TypedDict):
    """The scores of the saved model (`best`), and of each reference model that has predictions."""

    best: PredictionScores
    single: NotRequired[BaselineScores]
    defaults: NotRequired[BaselineScores]
    centre: NotRequired[BaselineScores]


def _draw_bootstrap_weights(groups: IntArray) -> Iterator[IntArray]:
    """Yield, for each resample of the groups, how often each image is drawn.

    The seed is fixed, so that models on one test split are scored on the same resamples.
    """
    group_indices = np.unique(groups, return_inverse=True)[1]
    group_count = group_indices.max() + 1
    rng = np.random.default_rng(0)
    for _ in range(_RESAMPLE_COUNT):
        drawn_groups = rng.integers(group_count, size=group_count)
        yield np.bincount(drawn_groups, minlength=group_count)[group_indices]


def resample_scores(outcomes: Outcomes, model_name: str, metric: CountMetric) -> FloatArray:
    """Return a model's score on each bootstrap resample of the groups, shape (resamples,)."""
    class_count = outcomes.class_count
    confusion_indices = outcomes.labels * class_count + outcomes.predicted[model_name]
    scores = []
    for weights in _draw_bootstrap_weights(outcomes.groups):
        counts = np.bincount(confusion_indices, weights, minlength=class_count**2)
        scores.append(score_confusion(counts.reshape(class_count, class_count), metric))
    return np.array(scores)


def _score_by_attribute_value(
    values: list[str], is_correct: NDArray[np.bool_], groups: IntArray
) -> dict[str, AttributeScores]:
    """Score the images of each distinct value, except those whose value is empty."""
    value_array = np.array(values)
    scores: dict[str, AttributeScores] = {}
    for value in sorted(set(values) - {""}):
        mask = value_array == value
        scores[value] = {
            "images": int(mask.sum()),
            "accuracy": float(is_correct[mask].mean()),
            "accuracy_interval": compute_accuracy_interval(is_correct[mask], groups[mask]),
        }
    return scores


def _score_model(outcomes: Outcomes, model_name: str) -> ClassificationScores:
    predicted = outcomes.predicted[model_name]
    is_correct = predicted == outcomes.labels
    confusion = compute_confusion(outcomes.labels, predicted, outcomes.class_count)
    return {
        "accuracy": float(score_confusion(confusion, "accuracy")),
        "balanced_accuracy": float(score_confusion(confusion, "balanced_accuracy")),
        "macro_f1": float(score_confusion(confusion, "macro_f1")),
        "accuracy_interval": compute_accuracy_interval(is_correct, outcomes.groups),
        "confusion": confusion.tolist(),
    }


def _score_winner(outcomes: Outcomes) -> PredictionScores:
    # mypy requires even an optional key, `by_attribute`, to be declared by the unpacked type.
    scores = PredictionScores(
        **_score_model(outcomes, "best"),  # type: ignore[typeddict-item]
        images=len(outcomes.labels),
        groups=len(np.unique(outcomes.groups)),
    )
    if outcomes.attributes:
        is_correct = outcomes.predicted["best"] == outcomes.labels
        scores["by_attribute"] = {
            attribute: _score_by_attribute_value(values, is_correct, outcomes.groups)
            for attribute, values in outcomes.attributes.items()
        }
    return scores


def _score_baseline(outcomes: Outcomes, baseline_name: str) -> BaselineScores:
    is_winner_correct = outcomes.predicted["best"] == outcomes.labels
    is_baseline_correct = outcomes.predicted[baseline_name] == outcomes.labels
    gains = is_winner_correct.astype(int) - is_baseline_correct
    return {
        **_score_model(outcomes, baseline_name),
        "gain": float(gains.mean()),
        "gain_interval": compute_gain_interval(gains, outcomes.groups),
    }


def score_outcomes(outcomes: Outcomes) -> OutcomeScores:
    """Score each model. A baseline also gets `gain`: the winner's accuracy minus its own."""
    scores: OutcomeScores = {"best": _score_winner(outcomes)}
    for name in REFERENCE_MODELS:
        if name in outcomes.predicted:
            scores[name] = _score_baseline(outcomes, name)
    return scores
