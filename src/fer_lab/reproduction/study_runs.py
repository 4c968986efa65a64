"""The labelled runs of a study, and their grouping."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from fer_lab.evaluation.run_collection import Run
from fer_lab.pipeline.plan import Plan
from fer_lab.reproduction.study import Labels
from fer_lab.runs.schemas import Metrics
from fer_lab.search.trial import Trial, select_best_trial

DATASET_FACTOR = "set"
"""The key of a run's dataset in its labels."""


@dataclass(frozen=True, eq=False)
class StudyRun:
    """One run of a study's step. Its results can be read once `plan` is finished.

    Attributes:
        labels: The dataset, and the level of each factor that the step varies.
        command: The shell command that repeats the run.
    """

    labels: Labels
    plan: Plan
    command: str

    @property
    def seed(self) -> int:
        return self.plan.settings.options.seed

    @cached_property
    def result(self) -> Run:
        directory = self.plan.directory
        return Run(directory, directory.read_identity().settings, self.metrics)

    @cached_property
    def metrics(self) -> Metrics:
        return self.plan.directory.read_metrics()

    @property
    def best_trial(self) -> Trial:
        return select_best_trial(self.result.trials)


def group_runs(runs: Sequence[StudyRun], *factors: str) -> dict[tuple[str, ...], list[StudyRun]]:
    """Group `runs` by their levels of `factors`, in the order of first appearance."""
    groups = defaultdict(list)
    for run in runs:
        levels = tuple(run.labels[factor] for factor in factors)
        groups[levels].append(run)
    return dict(groups)


def group_runs_by_level(runs: Sequence[StudyRun], factor: str) -> dict[str, list[StudyRun]]:
    """Group `runs` by their level of one `factor`, in the order of first appearance."""
    return {level: group for (level,), group in group_runs(runs, factor).items()}
