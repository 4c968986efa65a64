"""Decides which held-out images score a trial: the validation split, or repeated inner folds."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fer_lab.data.preprocessing import PreprocessedDataset
from fer_lab.data.splitting.protocols import PROTOCOLS, make_inner_folds
from fer_lab.data.task import Task
from fer_lab.pipeline.config import Settings
from fer_lab.search.objective import Objective
from fer_lab.search.validation_set import ValidationSet
from fer_lab.types import IntArray

# With `search.folds=null`, cheap trials are scored on this many folds. They are repeated up to
# about this many predictions, within the limits on repeats and on a trial's estimated time.
AUTOMATIC_FOLD_COUNT = 5
_TARGET_PREDICTION_COUNT = 1200
_MAX_REPEAT_COUNT = 3
_MAX_TRIAL_SECONDS = 5


@dataclass(frozen=True, eq=False)
class ValidationPlan:
    """The objective of a search, and what its predictions are compared on."""

    objective: Objective
    validation: ValidationSet
    fold_count: int
    repeat_count: int


def uses_automatic_folds(settings: Settings) -> bool:
    """Whether a model with an encoder is scored on folds, provided that its trials are cheap."""
    search = settings.search
    is_strict_search = settings.optimizer is not None and settings.options.protocol == "strict"
    return is_strict_search and search.folds is None and search.subset is None


def count_automatic_repeats(settings: Settings, task: Task) -> int:
    """Return how often the automatic folds are repeated, or 0 if one repeat takes too long."""
    fit_seconds = settings.model.estimate_seconds(task)
    image_count = len(task.train) + len(task.validation or ())
    max_count = min(math.ceil(_TARGET_PREDICTION_COUNT / image_count), _MAX_REPEAT_COUNT)
    if fit_seconds is None:
        return 0
    repeat_seconds = AUTOMATIC_FOLD_COUNT * fit_seconds
    return sum(count * repeat_seconds <= _MAX_TRIAL_SECONDS for count in range(1, max_count + 1))


def _select_fold_counts(settings: Settings, task: Task, groups: IntArray) -> tuple[int, int]:
    """Return the numbers of folds and of repeats. `groups` are those of the pooled images."""
    if not (task.train.is_encoded and uses_automatic_folds(settings)):
        return settings.search.folds or 1, settings.search.repeats
    labels = task.merge_validation().train.labels
    group_counts = [len(np.unique(groups[labels == label])) for label in np.unique(labels)]
    repeat_count = count_automatic_repeats(settings, task)
    if repeat_count == 0 or min(group_counts) < AUTOMATIC_FOLD_COUNT:
        return 1, 1
    return AUTOMATIC_FOLD_COUNT, repeat_count


def plan_validation(
    settings: Settings, data: PreprocessedDataset, checkpoints: Path | None = None
) -> ValidationPlan:
    """Build the search's objective from the training and validation splits of `data`."""
    search = settings.search
    task = Task(
        data.get_examples("train"),
        data.get_examples("validation"),
        len(data.detections.dataset.classes),
        settings.augment,
        settings.options.seed,
    )
    pooled_groups = data.split.groups[[*data.get_indices("train"), *data.get_indices("validation")]]
    fold_count, repeat_count = _select_fold_counts(settings, task, pooled_groups)
    if fold_count > 1:
        seeds = range(settings.split.seed, settings.split.seed + repeat_count)
        tasks, groups = make_inner_folds(task, pooled_groups, fold_count, seeds)
    else:
        tasks = (PROTOCOLS[settings.options.protocol](task),)
        groups = pooled_groups[len(task.train) :]
    objective = Objective(
        settings.model,
        tasks,
        metric=search.metric,
        early_stopping=search.early_stopping,
        stop_on_collapse=search.stop_on_collapse,
        subset=search.subset,
        checkpoints=checkpoints,
        equal_priors=settings.equal_priors,
        max_parameter_count=search.max_parameter_count,
        keeps_weights=settings.keeps_trial_weights(fold_count),
    )
    labels = objective.validation_labels
    if settings.options.protocol == "paper":  # it ignores groups
        groups = np.arange(len(labels))
    validation = ValidationSet(labels, groups, search.metric, is_cross_validated=fold_count > 1)
    return ValidationPlan(objective, validation, fold_count, repeat_count)
