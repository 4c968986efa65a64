"""Protocols that divide the images outside the test split into training and validation data."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Literal

import numpy as np

from fer_lab.data.augmentation import Augment
from fer_lab.data.splitting.assignment import assign_folds
from fer_lab.data.task import Examples, Task
from fer_lab.types import IntArray

ProtocolName = Literal["strict", "paper"]

_PAPER_STREAM = 2  # combined with the task's seed, for an independent random stream
_PAPER_VALIDATION_DIVISOR = 5


def _add_augmented_copies(
    examples: Examples, augment: Augment, rng: np.random.Generator
) -> Examples:
    """Return `examples`, followed by each augmented copy of them as separate rows."""
    if examples.is_encoded:  # the records already have a column per copy
        copies = np.hsplit(examples.images, examples.images.shape[1])
    else:
        copies = [examples.images]
        copies += [augment(examples.images, rng) for _ in range(augment.copies - 1)]
    return Examples(np.concatenate(copies), np.tile(examples.labels, len(copies)))


def apply_paper_protocol(task: Task) -> Task:
    """Augment, then split 80/20 at random, so that validation holds copies of training images.

    With `augment.copies=1` this is an ungrouped split, and augmentation happens during training.
    """
    rng = np.random.default_rng([task.seed, _PAPER_STREAM])
    pool = task.merge_validation().train
    pool = pool.select(task.augment.sample_indices(pool.labels, rng))
    pool = _add_augmented_copies(pool, task.augment, rng)
    validation_size = len(pool) // _PAPER_VALIDATION_DIVISOR
    validation_indices, train_indices = np.split(rng.permutation(len(pool)), [validation_size])
    train = pool.select(train_indices)
    validation = pool.select(validation_indices)
    augment = Augment() if task.augment.copies > 1 else task.augment
    return Task(train, validation, task.classes, augment, task.seed)


def make_inner_folds(
    task: Task, groups: IntArray, fold_count: int, seeds: Iterable[int]
) -> tuple[tuple[Task, ...], IntArray]:
    """Return a task for each grouped fold of the pooled training and validation images.

    Args:
        task: The task whose images are pooled.
        groups: The group of each training image, followed by that of each validation image.
        fold_count: The value of `search.folds`.
        seeds: Each determines the folds of one repeat.

    Returns:
        The tasks, and the groups of their concatenated validation images.
    """
    pool = task.merge_validation().train
    tasks = []
    validation_groups = []
    for seed in seeds:
        fold_numbers = assign_folds(pool.labels, groups, fold_count, seed, "search.folds")
        for fold_number in range(fold_count):
            train = pool.select(np.flatnonzero(fold_numbers != fold_number))
            validation = pool.select(np.flatnonzero(fold_numbers == fold_number))
            tasks.append(replace(task, train=train, validation=validation))
            validation_groups.append(groups[fold_numbers == fold_number])
    return tuple(tasks), np.concatenate(validation_groups)


PROTOCOLS: dict[ProtocolName, Callable[[Task], Task]] = {
    "strict": lambda task: task,
    "paper": apply_paper_protocol,
}
