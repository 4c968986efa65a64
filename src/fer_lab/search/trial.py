"""One evaluation of one candidate: a line of `trials.jsonl`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Protocol

import numpy as np

from fer_lab.io.files import hash_value
from fer_lab.models.base import Curve
from fer_lab.types import FloatArray, Params


class TrialStatus(StrEnum):
    """How a trial ended."""

    COMPLETE = "complete"
    DECAYED = "decayed"  # stopped early: the learning rate became negligible
    STALLED = "stalled"  # stopped early: the loss stayed at chance level
    STOPPED = "stopped"  # stopped early, under a status of a plug-in's own
    DIVERGED = "diverged"
    IMPOSSIBLE = "impossible"  # the model refused the parameters
    FAILED = "failed"  # the model raised an exception
    LOST = "lost"  # a fault of the machine, which a resumed run retries
    CACHED = "cached"  # the same parameters as trial `same_as`

    @classmethod
    def _missing_(cls, value: object) -> "TrialStatus":
        return cls.STOPPED


@dataclass(frozen=True)
class Trial:
    """A candidate and its result.

    Attributes:
        trial: The index in the journal.
        score: The search's metric on validation data. Like `loss` and `accuracy`, it is None if
            training gave no usable model.
        reason: Why `status` is not complete.
        same_as: For a cached trial, the index of the trial that it repeats.
        position: The optimizer's coordinates, which `params` were decoded from.
        class_weights: The weights under which it was scored, if the classes have equal priors.
        parameter_count: The size of its model, or None if that is unknown.
    """

    trial: int
    params: Params
    score: float | None = None
    status: TrialStatus = TrialStatus.FAILED
    reason: str | None = None
    loss: float | None = None
    accuracy: float | None = None
    same_as: int | None = None
    generation: int = 0
    position: list[float] | None = None
    seconds: float = 0.0
    device: str | None = None
    synthetic: bool = False
    class_weights: list[float] | None = None
    parameter_count: int | None = None
    curve: Curve = field(default_factory=dict)

    @cached_property
    def key(self) -> str:
        """A digest of `params`. Trials with equal keys have equal results."""
        return hash_value(self.params)[:32]

    @property
    def is_reusable(self) -> bool:
        """Whether this holds an original result, which is valid for any trial with its params."""
        return self.status not in (TrialStatus.LOST, TrialStatus.CACHED)

    @property
    def cost(self) -> float:
        """The value that optimizers minimize. The log-loss term only breaks ties."""
        if self.score is None or self.loss is None:
            return math.inf
        return -self.score + 1e-9 * self.loss


@dataclass(frozen=True, eq=False)
class Evaluation:
    """A finished trial, with what the objective keeps of its model.

    Attributes:
        probabilities: Shape (validation images of all folds, classes).
        files: What its classifier saved, by file name.
    """

    trial: Trial
    probabilities: FloatArray | None = None
    files: dict[str, bytes] = field(default_factory=dict)


class Journal(Protocol):
    """Durable storage for trials."""

    def read(self) -> list[Trial]: ...

    def append(self, trial: Trial) -> None: ...


def is_same_proposal(recorded: Trial, proposed: Trial) -> bool:
    if recorded.position is None or proposed.position is None:
        return recorded.params == proposed.params
    if len(recorded.position) != len(proposed.position):
        return False
    return np.allclose(recorded.position, proposed.position, rtol=0, atol=1e-9)


def rank_trials(trials: Sequence[Trial]) -> list[Trial]:
    """Return the trials that have a score of their own, best first. The earliest wins a tie."""
    scored = [trial for trial in trials if trial.is_reusable and trial.score is not None]
    return sorted(scored, key=lambda trial: trial.cost)


def select_best_trial(trials: Sequence[Trial]) -> Trial:
    """Return the trial with the lowest cost. The earliest wins a tie."""
    return min(trials, key=lambda trial: trial.cost)
