"""The model that each side would deploy at each moment of a search, and its test accuracy."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from fer_lab.search.selection import BaselineName, Selection, select_model
from fer_lab.search.settings import SearchSettings
from fer_lab.search.trial import Trial
from fer_lab.search.validation_set import ValidationSet
from fer_lab.types import FloatArray, IntArray

History = list[tuple[float, float]]
"""The seconds at which a model is ready, and its test accuracy. Later entries use more trials."""


class TrialPredictions(Protocol):
    validation: ValidationSet
    test_labels: IntArray

    def predict_validation(self, trial: Trial) -> FloatArray: ...

    def predict_test(self, trial: Trial) -> FloatArray: ...


class FinishedTrial(NamedTuple):
    """`refit_seconds` is what its side needs to retrain it."""

    trial: Trial
    end_seconds: float
    refit_seconds: float = 0


def _measure_test_accuracy(selection: Selection, predictions: TrialPredictions) -> float:
    total = np.sum([predictions.predict_test(member.trial) for member in selection.members], axis=0)
    return float(np.mean(total.argmax(axis=1) == predictions.test_labels))


def compute_history(
    finished: Sequence[FinishedTrial],
    settings: SearchSettings,
    predictions: TrialPredictions,
    baselines: Mapping[BaselineName, FinishedTrial] | None = None,
    finishing_seconds: float = 0,
) -> History:
    """Select a model from each prefix of `finished`, as a run that timed out there would.

    With an `ensemble_size` of 1 no weights are kept, so the winner is charged its refit. It keeps
    the test accuracy of its trial.
    """
    baselines = baselines or {}
    baseline_trials = {name: entry.trial for name, entry in baselines.items()}
    history = []
    for count in range(1, len(finished) + 1):
        entries = {entry.trial.key: entry for entry in (*finished[:count], *baselines.values())}
        if all(entry.trial.score is None for entry in entries.values()):
            continue
        trials = [entry.trial for entry in finished[:count]]
        selection = select_model(
            trials,
            baseline_trials,
            settings,
            predictions.validation,
            predictions.predict_validation,
        )
        seconds = max(entry.end_seconds for entry in entries.values()) + finishing_seconds
        if settings.ensemble_size == 1:
            seconds += entries[selection.winner.trial.key].refit_seconds
        history.append((seconds, _measure_test_accuracy(selection, predictions)))
    return history


def sample_history(history: History, horizon: int) -> FloatArray:
    """Return the test accuracy at each second from 0 to `horizon`. Without a model it is 0."""
    accuracies = np.zeros(horizon + 1)
    for seconds, accuracy in history:
        accuracies[int(np.ceil(seconds)) :] = accuracy
    return accuracies
