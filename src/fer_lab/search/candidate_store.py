"""Keeps every trial's validation predictions, and the weights of the best trials."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fer_lab.io.files import read_arrays, write_arrays
from fer_lab.io.ownership import OutputDirectory
from fer_lab.search.trial import Evaluation, Trial, rank_trials
from fer_lab.types import FloatArray


class CandidateStore:
    """Files in `directory`, named by each trial's key.

    Args:
        directory: A subdirectory of `outputs.path`.
        outputs: The run's directory, which decides what may be deleted.
        kept_count: How many of the best trials keep their weights.
        baseline_keys: Trials that keep their weights whatever their rank.
    """

    def __init__(
        self,
        directory: Path,
        outputs: OutputDirectory,
        kept_count: int,
        baseline_keys: Collection[str] = (),
    ) -> None:
        self._directory = directory
        self._outputs = outputs
        self._kept_count = kept_count
        self._baseline_keys = baseline_keys
        self._best_trials: list[Trial] = []

    def _get_predictions_path(self, trial: Trial) -> Path:
        return self._directory / f"{trial.key}-predictions.npz"

    def _get_weights_path(self, trial: Trial) -> Path:
        return self._directory / f"{trial.key}-weights.npz"

    def _write_arrays(self, path: Path, arrays: dict[str, Any]) -> None:
        with self._outputs.replace_file(path) as staged_path:
            write_arrays(staged_path, arrays)

    def write(self, evaluation: Evaluation) -> None:
        trial = evaluation.trial
        if evaluation.files:
            arrays = {
                name: np.frombuffer(data, np.uint8) for name, data in evaluation.files.items()
            }
            self._write_arrays(self._get_weights_path(trial), arrays)
        if evaluation.probabilities is not None:
            predictions = {"probabilities": evaluation.probabilities}
            self._write_arrays(self._get_predictions_path(trial), predictions)

    def prune_weights(self, new_trials: Sequence[Trial]) -> None:
        """Rank `new_trials` among those given before, and keep only the best ones' weights."""
        ranked = rank_trials([*self._best_trials, *new_trials])
        self._best_trials = ranked[: self._kept_count]
        self._outputs.remove_owned_files(
            self._get_weights_path(trial)
            for trial in ranked[self._kept_count :]
            if trial.key not in self._baseline_keys
        )

    def is_complete(self, trial: Trial, with_weights: bool) -> bool:
        has_weights = self._get_weights_path(trial).exists()
        return self._get_predictions_path(trial).exists() and (has_weights or not with_weights)

    def read_predictions(self, trial: Trial) -> FloatArray:
        """Return probabilities of shape (validation images of all folds, classes)."""
        return np.asarray(read_arrays(self._get_predictions_path(trial))["probabilities"])

    def read_files(self, trial: Trial) -> dict[str, bytes]:
        """Return the files that the trial's classifier saved."""
        arrays = read_arrays(self._get_weights_path(trial))
        return {name: array.tobytes() for name, array in arrays.items()}
