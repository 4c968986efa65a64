"""The baselines that a search is compared with, and the choice of the model to save."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from fer_lab.search.ensembling import select_ensemble_size
from fer_lab.search.settings import SearchSettings
from fer_lab.search.space import Space
from fer_lab.search.trial import Trial, rank_trials
from fer_lab.search.validation_set import ValidationSet
from fer_lab.types import FloatArray, Params

BaselineName = Literal["defaults", "centre"]


def list_baselines(space: Space) -> dict[BaselineName, Params]:
    """Return the untuned defaults, and the search space's centre, to which some swarms drift."""
    return {"defaults": space.defaults, "centre": space.centre}


class Candidate(NamedTuple):
    """A trial with a score. `source` is "search" or a baseline's name."""

    source: str
    trial: Trial


@dataclass(frozen=True, eq=False)
class Selection:
    """The model to save.

    Attributes:
        members: The candidates to average. The first is the single winner.
        kept_defaults: Whether the defaults won although a candidate scored higher.
        probabilities: An ensemble's validation predictions, and None for a single model.
    """

    members: Sequence[Candidate]
    kept_defaults: bool = False
    probabilities: FloatArray | None = None

    @property
    def winner(self) -> Candidate:
        return self.members[0]

    @property
    def is_ensemble(self) -> bool:
        return len(self.members) > 1


def list_finalists(
    trials: Sequence[Trial], baselines: Mapping[BaselineName, Trial], settings: SearchSettings
) -> list[Candidate]:
    """Return the best `ensemble_size` distinct candidates, best first. A trial wins a tie."""
    candidates = {trial.key: Candidate("search", trial) for trial in rank_trials(trials)}
    for name, trial in baselines.items():
        if settings.baselines_compete and trial.score is not None:
            candidates.setdefault(trial.key, Candidate(name, trial))
    ranked = sorted(candidates.values(), key=lambda candidate: candidate.trial.cost)
    return ranked[: settings.ensemble_size]


def select_model(
    trials: Sequence[Trial],
    baselines: Mapping[BaselineName, Trial],
    settings: SearchSettings,
    validation: ValidationSet,
    read_predictions: Callable[[Trial], FloatArray],
) -> Selection:
    """Select the winner by validation cost, and then the trials to average with it.

    Args:
        read_predictions: Returns the validation probabilities of a finalist or of the defaults. It
            is called only with `keep_defaults` or an `ensemble_size` above 1.
    """
    finalists = list_finalists(trials, baselines, settings)
    best = finalists[0].trial
    defaults = baselines.get("defaults") if settings.baselines_compete else None
    kept_defaults = False
    if settings.keep_defaults and defaults and defaults.score is not None:
        kept_defaults = best.key != defaults.key and not validation.is_significantly_better(
            read_predictions(best), read_predictions(defaults), len(trials)
        )
        if kept_defaults:
            others = [finalist for finalist in finalists if finalist.trial.key != defaults.key]
            finalists = [Candidate("defaults", defaults), *others][: settings.ensemble_size]
    if settings.max_parameter_count:
        totals = np.cumsum([finalist.trial.parameter_count or 0 for finalist in finalists])
        finalists = finalists[: np.count_nonzero(totals <= settings.max_parameter_count)]
    if len(finalists) == 1:
        return Selection(finalists, kept_defaults)
    predictions = [read_predictions(finalist.trial) for finalist in finalists]
    size = select_ensemble_size(predictions, validation)
    probabilities = np.mean(predictions[:size], axis=0)
    # One validation split is too small to prove an ensemble's gain, but folds can be asked to.
    needs_proof = kept_defaults and validation.is_cross_validated
    is_unproven = needs_proof and not validation.is_significantly_better(
        probabilities, predictions[0], len(trials)
    )
    if size == 1 or is_unproven:
        return Selection(finalists[:1], kept_defaults)
    return Selection(finalists[:size], kept_defaults, probabilities)
