"""The kinds of table that an artifact's `draw` can name. Each returns rows, the header first."""

from collections.abc import Callable, Sequence

import numpy as np

from fer_lab.data.samples import SPLIT_NAMES
from fer_lab.evaluation.comparison import ProblemResult, SignificanceSettings, compute_comparison
from fer_lab.metrics.statistics import count_wins_ties_losses
from fer_lab.reporting.compare_text import make_contrast_table
from fer_lab.reporting.summary import describe_params
from fer_lab.reproduction.quantities import (
    QUANTITIES,
    Quantity,
    Series,
    compute_mean_and_std,
    split_into_series,
)
from fer_lab.reproduction.study import Artifact
from fer_lab.reproduction.study_runs import (
    DATASET_FACTOR,
    StudyRun,
    group_runs,
    group_runs_by_level,
)

Rows = list[list[str]]
_PairFormatter = Callable[[Sequence[StudyRun], Sequence[StudyRun], Quantity], str]


def _list_factor_titles(artifact: Artifact) -> list[str]:
    return [factor.capitalize() for factor in artifact.by]


def _format_mean_and_std(series: Series) -> str:
    statistics = compute_mean_and_std(series.runs, series.quantity)
    format_spec = series.quantity.format_spec
    return " ± ".join(format(value, format_spec) for value in statistics if np.isfinite(value))


def make_score_table(artifact: Artifact, runs: Sequence[StudyRun]) -> Rows:
    """Tabulate each series' mean and standard deviation, with a row per group of runs."""
    titles = list(split_into_series(artifact, runs))
    rows = [["Set", *_list_factor_titles(artifact), *titles, "Seeds"]]
    for levels, group in group_runs(runs, DATASET_FACTOR, *artifact.by).items():
        series = split_into_series(artifact, group)
        cells = [_format_mean_and_std(series[title]) if title in series else "" for title in titles]
        seed_count = len({run.seed for run in group})
        rows.append([*levels, *cells, str(seed_count)])
    return rows


def make_class_table(artifact: Artifact, runs: Sequence[StudyRun]) -> Rows:
    """Tabulate each class's image count by split, from the first run on each dataset."""
    keys = (*SPLIT_NAMES, "skipped")
    rows = [["Set", "Class", *(key.capitalize() for key in keys)]]
    for dataset, group in group_runs_by_level(runs, DATASET_FACTOR).items():
        for class_name, counts in group[0].metrics["data"]["per_class"].items():
            rows.append([dataset, class_name, *(str(counts[key]) for key in keys)])
    return rows


def make_parameter_table(artifact: Artifact, runs: Sequence[StudyRun]) -> Rows:
    """Tabulate the parameters of each run's best trial."""
    rows = [["Set", *_list_factor_titles(artifact), "Seed", "Parameters"]]
    for levels, group in group_runs(runs, DATASET_FACTOR, *artifact.by).items():
        for run in group:
            rows.append([*levels, str(run.seed), describe_params(run.best_trial.params)])
    return rows


def compare_methods(artifact: Artifact, runs: Sequence[StudyRun]) -> ProblemResult:
    """Compare the levels of `artifact.across`, with the defaults of `fer_lab.compare`."""
    results_by_method = {
        method: [run.result for run in group]
        for method, group in group_runs_by_level(runs, str(artifact.across)).items()
    }
    return compute_comparison(
        artifact.title, results_by_method, "optimizer", SignificanceSettings()
    )


def make_significance_table(artifact: Artifact, runs: Sequence[StudyRun]) -> Rows:
    """Tabulate the statistical tests between methods, for each group of runs."""
    rows: Rows = []
    for levels, group in group_runs(runs, DATASET_FACTOR, *artifact.by).items():
        contrasts = compare_methods(artifact, group).between_methods
        header, *body = make_contrast_table("", contrasts).rows
        if not rows:
            rows.append(["Set", *_list_factor_titles(artifact), *header])
        rows += [[*levels, *row] for row in body]
    return rows


def _make_pairwise_table(
    artifact: Artifact, runs: Sequence[StudyRun], format_pair: _PairFormatter
) -> Rows:
    """Tabulate each row's method against each column's, over all datasets and seeds."""
    factor = str(artifact.across)
    quantity = QUANTITIES[artifact.values[0]]
    methods = list(group_runs_by_level(runs, factor))
    rows = [[*_list_factor_titles(artifact), factor.capitalize(), *methods]]
    for levels, group in group_runs(runs, *artifact.by).items():
        runs_by_method = group_runs_by_level(group, factor)
        for method in methods:
            cells = [
                format_pair(runs_by_method[method], runs_by_method[other], quantity)
                if other != method
                else ""
                for other in methods
            ]
            rows.append([*levels, method, *cells])
    return rows


def _format_wins_ties_losses(
    runs: Sequence[StudyRun], other_runs: Sequence[StudyRun], quantity: Quantity
) -> str:
    values = np.array([quantity.read(run) for run in runs], float)
    other_values = np.array([quantity.read(run) for run in other_runs], float)
    return "/".join(map(str, count_wins_ties_losses(values - other_values)))


def make_win_table(artifact: Artifact, runs: Sequence[StudyRun]) -> Rows:
    """Tabulate wins/ties/losses between methods, over runs paired by dataset and seed."""
    return _make_pairwise_table(artifact, runs, _format_wins_ties_losses)


def _compute_mean_errors(runs: Sequence[StudyRun], quantity: Quantity) -> list[float]:
    """Return 100 minus the mean of `quantity`, a percentage, for each dataset."""
    groups = group_runs_by_level(runs, DATASET_FACTOR).values()
    return [100 - compute_mean_and_std(group, quantity)[0] for group in groups]


def _format_error_ratio(
    runs: Sequence[StudyRun], other_runs: Sequence[StudyRun], quantity: Quantity
) -> str:
    errors = _compute_mean_errors(runs, quantity)
    other_errors = _compute_mean_errors(other_runs, quantity)
    ratios = [
        100 * error / other_error
        for error, other_error in zip(errors, other_errors, strict=True)
        if other_error > 0
    ]
    return f"{np.mean(ratios):.0f}" if ratios else ""


def make_error_ratio_table(artifact: Artifact, runs: Sequence[StudyRun]) -> Rows:
    """Tabulate each method's mean error in percent of each other's, averaged over datasets."""
    return _make_pairwise_table(artifact, runs, _format_error_ratio)


TABLES: dict[str, Callable[[Artifact, Sequence[StudyRun]], Rows]] = {
    "scores": make_score_table,
    "classes": make_class_table,
    "settings": make_parameter_table,
    "tests": make_significance_table,
    "wins": make_win_table,
    "error_ratios": make_error_ratio_table,
}
