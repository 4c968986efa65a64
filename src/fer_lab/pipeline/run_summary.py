"""What a run logs before it trains: its settings, and an estimate of its duration."""

import math
from collections import Counter

import numpy as np

from fer_lab.data.augmentation import Augment
from fer_lab.data.samples import Dataset
from fer_lab.data.task import Examples, Task
from fer_lab.pipeline.config import Settings
from fer_lab.pipeline.data_summary import list_data_notes
from fer_lab.pipeline.plan import Plan
from fer_lab.pipeline.validation import (
    AUTOMATIC_FOLD_COUNT,
    count_automatic_repeats,
    uses_automatic_folds,
)
from fer_lab.progress import Progress, format_duration

_OVERHEAD_SECONDS = 10


def _make_placeholder_examples(size: float) -> Examples:
    count = round(size)
    return Examples(np.empty((count, 0), np.uint8), np.zeros(count, int))


def _make_placeholder_task(settings: Settings, dataset: Dataset) -> Task:
    """Return a task of the expected size, without pixels, for `Model.estimate_seconds`."""
    if settings.options.protocol == "paper":  # it augments first, and then splits 80 to 20
        train_fraction = 0.64 * settings.augment.copies
        validation_fraction = 0.16 * settings.augment.copies
        augment = Augment()
    else:
        train_fraction = 0.6
        validation_fraction = 0.2
        augment = settings.augment
    train = _make_placeholder_examples(len(dataset.samples) * train_fraction)
    validation = _make_placeholder_examples(len(dataset.samples) * validation_fraction)
    return Task(train, validation, len(dataset.classes), augment, 0)


def estimate_encoding_seconds(plan: Plan) -> float:
    """Return the time to compute all features on one worker, with an empty cache."""
    return len(plan.dataset.samples) * plan.settings.model.seconds_to_encode


def estimate_training_seconds(plan: Plan, worker_count: int) -> float | None:
    """Return the time of the remaining fits without early stopping, or None if it is unknown."""
    settings = plan.settings
    search = settings.search
    task = _make_placeholder_task(settings, plan.dataset)
    fit_seconds = settings.model.estimate_seconds(task.sample_subset(search.subset))
    refit_seconds = settings.model.estimate_seconds(task.merge_validation())
    if fit_seconds is None or refit_seconds is None:
        return None
    stored = plan.extended_run or plan.directory
    recorded_count = 0 if settings.options.fresh else len(stored.trials.read())
    baseline_count = len(settings.baselines)
    if optimizer := settings.search_optimizer:
        concurrency = min(worker_count, optimizer.count_concurrent_trials(search.population))
        fit_rounds = math.ceil((search.budget - recorded_count) / concurrency)
    else:
        fit_rounds = 1 - recorded_count
    fit_rounds += math.ceil(baseline_count / worker_count)
    fit_count = (search.folds or 1) * search.repeats
    if plan.inputs.encoding and uses_automatic_folds(settings):
        fit_count = max(AUTOMATIC_FOLD_COUNT * count_automatic_repeats(settings, task), 1)
    trial_seconds = fit_count * fit_seconds
    search_seconds = fit_rounds * trial_seconds
    refit_rounds = math.ceil((baseline_count + 1) / worker_count)
    if search.timeout is not None:
        spent_seconds = stored.read_timings().get("search_seconds", 0) if recorded_count else 0
        limit_seconds = max(search.timeout - spent_seconds, 0) + trial_seconds
        if limit_seconds < search_seconds:
            search_seconds = limit_seconds
            if settings.keeps_trial_weights(fit_count):
                refit_rounds = 0
    seconds = search_seconds + (refit_rounds + settings.options.refit_all) * refit_seconds
    if settings.split.folds == "subject":
        return seconds * len({sample.subject for sample in plan.dataset.samples})
    return seconds * (settings.split.folds or 1)


def estimate_seconds(plan: Plan, worker_count: int) -> float | None:
    """Return the run's remaining time, or None if its model gives no estimate."""
    training_seconds = estimate_training_seconds(plan, worker_count)
    if training_seconds is None:
        return None
    return _OVERHEAD_SECONDS + estimate_encoding_seconds(plan) / worker_count + training_seconds


def _describe_experiment(settings: Settings, dataset: Dataset) -> str:
    noun = "SYNTHETIC images" if dataset.synthetic else "images"
    tuning = "with its defaults"
    if settings.optimizer:
        tuning = f"tuned by {settings.optimizer_label} in {settings.search.budget} evaluations"
        if settings.search.timeout is not None:
            tuning += f" or {settings.search.timeout:g} s"
    return (
        f"{settings.names['model']} {tuning}, on {len(dataset.samples):,} {noun} of "
        f"{len(dataset.classes)} classes ({settings.names['data']}); "
        f"protocol={settings.options.protocol}, seed={settings.options.seed}."
    )


def _describe_duration(plan: Plan, worker_count: int) -> str:
    seconds = estimate_seconds(plan, worker_count)
    if seconds is None:
        return f"The model gives no time estimate. It trains on {worker_count} worker(s)."
    gpu_note = ", and far less on GPUs" if plan.settings.executor.gpus else ""
    return (
        f"Training should take up to about {format_duration(seconds)} on {worker_count} CPU "
        f"worker(s){gpu_note}."
    )


def log_run_summary(plan: Plan, worker_count: int, progress: Progress) -> None:
    settings = plan.settings
    dataset = plan.dataset
    log = progress.log_message
    log(_describe_experiment(settings, dataset))
    counts = Counter(sample.label for sample in dataset.samples)
    log(f"Classes: {', '.join(f'{name} {counts[name]:,}' for name in dataset.classes)}.")
    if settings.scaled_down:
        log(f"At scale={settings.options.scale}, {settings.scaled_down}.")
    log(f"{_describe_duration(plan, worker_count)} The run's directory is {plan.directory.path}")
    if settings.optimizer and 0 < settings.optimizer.ahead < worker_count - 1:
        log(
            f"It trains {settings.optimizer.ahead + 1} at a time. "
            f"optimizer.ahead={worker_count - 1} uses all workers."
        )
    if settings.equal_priors:
        balancing = ", repeats the smaller ones in training" if settings.augment.balance else ""
        log(
            f"The classes are badly imbalanced, so the run scores by {settings.search.metric}"
            f"{balancing} and gives all an equal prior. search.metric=accuracy turns this off."
        )
    for note in list_data_notes(dataset, plan.inputs.crop):
        log(note)
