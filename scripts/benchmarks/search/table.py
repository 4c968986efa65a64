"""Looks candidates up in a recording, in place of training them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from benchmarks.search.recording import (
    RecordedTrial,
    Recording,
    decode_probabilities,
    format_shape,
    list_shape_names,
)
from fer_lab.errors import ConfigError
from fer_lab.metrics.scores import compute_log_likelihoods
from fer_lab.search.space import Space
from fer_lab.search.trial import Trial, TrialStatus
from fer_lab.search.validation_set import ValidationSet
from fer_lab.types import FloatArray, IntArray

_MIN_AXIS_WEIGHT = 0.2  # of the largest
_OTHER_SHAPE_DISTANCE = 1e3


def split_by_group(groups: IntArray, fraction: float, seed: int) -> tuple[IntArray, IntArray]:
    """Return the indices of random groups that hold about `fraction` of the rows, and the rest."""
    _, group_indices, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    order = np.random.default_rng(seed).permutation(len(sizes))
    is_first = np.isin(group_indices, order[np.cumsum(sizes[order]) <= fraction * len(groups)])
    return np.flatnonzero(is_first), np.flatnonzero(~is_first)


class TrialTable:
    """A recording's trials, with their predictions on all the held-out images that were read."""

    def __init__(self, recording: Recording, space: Space) -> None:
        self.trials = recording.trials
        self.space = space
        self.chance_level_loss = recording.chance_level_loss
        splits = recording.splits
        self.labels = np.concatenate([split.labels for split in splits])
        self.groups = np.concatenate([split.groups for split in splits])
        self.probabilities = decode_probabilities(np.hstack([split.codes for split in splits]))
        self.validation_count = len(splits[0].labels)
        self.positions = np.array([space.encode(trial["params"]) for trial in self.trials])
        self.shapes = np.array([format_shape(trial["params"], space) for trial in self.trials])
        self.defaults_indices = [
            index for index, trial in enumerate(self.trials) if trial["params"] == space.defaults
        ]
        if not self.defaults_indices:
            raise ConfigError("The recordings lack the model's defaults. Delete them and --record.")

    @cached_property
    def axis_weights(self) -> FloatArray:
        """Each continuous axis's effect on validation accuracy, by a quadratic in every axis."""
        count = self.validation_count
        accuracies = (self.probabilities[:, :count].argmax(axis=2) == self.labels[:count]).mean(1)
        terms = np.stack([self.positions, self.positions**2])
        design = np.column_stack([*terms, np.ones(len(accuracies))])
        coefficients = np.linalg.lstsq(design, accuracies)[0][:-1].reshape(2, 1, -1)
        effects = (terms * coefficients).sum(axis=0).std(axis=0)
        shape_names = list_shape_names(self.space)
        effects *= [name not in shape_names for name in self.space.dimensions]
        return np.asarray(np.maximum(effects / (effects.max() or 1), _MIN_AXIS_WEIGHT))


@dataclass(frozen=True, eq=False)
class ReplayResult:
    """A candidate's scored trial, and the recorded trial and shape that it stands for."""

    trial: Trial
    recorded: RecordedTrial
    shape: str


class ReplayObjective:
    """One search's view of a table.

    `seed` splits the held-out images anew into validation and test, and selects one of the recorded
    runs of the defaults. A candidate gets the nearest recorded trial of its shape that no earlier
    candidate got, so that two ensemble members are always two trainings. Once none is left, a
    candidate repeats the nearest one with the status `cached`, which selection ignores.
    `with_replacement` gives every candidate the nearest, for a search that averages no trials.
    """

    def __init__(self, table: TrialTable, seed: int, with_replacement: bool = False) -> None:
        self._with_replacement = with_replacement
        self.table = table
        self.seed = seed
        self._validation_indices, self._test_indices = split_by_group(table.groups, 0.5, seed)
        indices = self._validation_indices
        self.validation = ValidationSet(table.labels[indices], table.groups[indices])
        self.test_labels = table.labels[self._test_indices]
        self._is_available = np.ones(len(table.trials), bool)
        self._is_available[table.defaults_indices] = False
        self._is_available[table.defaults_indices[seed % len(table.defaults_indices)]] = True
        self._rows: dict[str, int] = {}
        self._repeated_keys: set[str] = set()

    def _find_row(self, trial: Trial) -> int:
        if trial.key not in self._rows:
            table = self.table
            offsets = (table.positions - table.space.encode(trial.params)) * table.axis_weights
            distances = np.square(offsets).sum(axis=1)
            distances[table.shapes != format_shape(trial.params, table.space)] += (
                _OTHER_SHAPE_DISTANCE
            )
            if self._is_available.any():
                row = int(np.where(self._is_available, distances, np.inf).argmin())
            else:
                row = min(self._rows.values(), key=distances.__getitem__)
                self._repeated_keys.add(trial.key)
            self._is_available[row] = self._with_replacement
            self._rows[trial.key] = row
        return self._rows[trial.key]

    def release_trial(self, trial: Trial) -> None:
        """Let a later candidate get the recorded trial of `trial`, which was pruned."""
        row = self._rows.pop(trial.key)
        self._is_available[row] = trial.key not in self._repeated_keys

    def predict_validation(self, trial: Trial) -> FloatArray:
        return np.asarray(self.table.probabilities[self._find_row(trial), self._validation_indices])

    def predict_test(self, trial: Trial) -> FloatArray:
        return np.asarray(self.table.probabilities[self._find_row(trial), self._test_indices])

    def look_up(self, trial: Trial) -> ReplayResult:
        row = self._find_row(trial)
        recorded = self.table.trials[row]
        if recorded["has_diverged"]:
            trial = replace(trial, status=TrialStatus.DIVERGED)
        else:
            probabilities = self.predict_validation(trial)
            accuracy = float(self.validation.score_images(probabilities).mean())
            loss = -float(compute_log_likelihoods(self.validation.labels, probabilities).mean())
            status = (
                TrialStatus.CACHED if trial.key in self._repeated_keys else TrialStatus.COMPLETE
            )
            trial = replace(trial, status=status, score=accuracy, loss=loss)
        return ReplayResult(trial, recorded, str(self.table.shapes[row]))
