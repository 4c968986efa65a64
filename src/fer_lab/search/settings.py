"""The settings of a search."""

from dataclasses import dataclass
from typing import Annotated, Any

from annotated_types import Le
from pydantic import FiniteFloat

from fer_lab.metrics.scores import Metric
from fer_lab.types import NonNegativeFloat, PositiveInt


@dataclass(frozen=True)
class SearchSettings:
    """The keys under `search`, which configs/config.yaml and configs/tuning/ describe.

    The defaults here are those of `tuning=published`.
    """

    budget: Annotated[PositiveInt, Le(100_000)]
    population: Annotated[PositiveInt, Le(10_000)]
    early_stopping: bool = True
    metric: Metric = "accuracy"
    folds: PositiveInt | None = 1
    subset: PositiveInt | None = None
    baselines: bool = True
    baselines_compete: bool = True
    repeats: Annotated[PositiveInt, Le(100)] = 1
    keep_defaults: bool = False
    ensemble_size: Annotated[PositiveInt, Le(100)] = 1
    initial_points: tuple[dict[str, Any], ...] = ()
    surrogate: bool = False
    timeout: NonNegativeFloat | None = None
    target_score: FiniteFloat | None = None
    max_trials_without_improvement: PositiveInt | None = None
    max_parameter_count: PositiveInt | None = None
    stop_on_collapse: bool = False

    def __post_init__(self) -> None:
        if self.repeats > 1 and (self.folds or 1) == 1:
            raise ValueError(f"repeats={self.repeats} needs search.folds of 2 or more")
        if len(self.initial_points) > self.population:
            raise ValueError(
                f"initial_points has {len(self.initial_points)} points, so search.population "
                f"(now {self.population}) must be at least that"
            )
        if self.target_score is not None and self.target_score > 1:
            raise ValueError(f"target_score={self.target_score} must be at most 1, which is 100%")
