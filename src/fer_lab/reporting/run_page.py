"""Writes a run's `report.html` and `figures/` from the other files in its directory.

`write_report` is for a single run. `write_folds_report` is for the pooled result of outer folds,
each of which has a full report in its own directory.
"""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from fer_lab.io.tables import read_table
from fer_lab.reporting import run_figures, summary
from fer_lab.reporting.style import (
    RenderedFigure,
    list_figure_patterns,
    save_figure,
    use_plot_style,
    write_page,
)
from fer_lab.runs.directory import RunDirectory
from fer_lab.runs.schemas import BASELINES, Metrics
from fer_lab.search.trial import Trial, select_best_trial

# The title and the caption of each figure, by file stem.
_FIGURE_TEXTS = {
    "confusion": ("Confusion matrix on the test split", "Each number is a count of images."),
    "convergence": ("Convergence", "Each marker is one evaluation."),
    "parameters": (
        "Score against each parameter",
        "The other parameters vary too, so a pattern suggests an effect but does not prove it.",
    ),
    "curves": (
        "Training curves",
        "Training values are running means, measured with dropout and augmentation on. Validation "
        "values are measured on a sample if that split is large.",
    ),
    "mistakes": ("The most confident mistakes", "Some may be label errors."),
    "occlusion": (
        "What the model looks at",
        "Occlusion sensitivity: masking a red region lowers the probability of the predicted "
        "class, and masking a blue region raises it. Each image has its own colour scale, up to "
        "its largest change in percentage points.",
    ),
    "background": (
        "Background removal and the expressional vector",
        "The outline is that of the landmarks. Bars are the CNN's 24 distances, the left side's "
        "and then the right's, and dots are the landmarks' distances.",
    ),
    "crops": ("Sample crops", "Training images as the model receives them."),
    "augmentations": ("Augmentation", "The first image of each row is the original."),
}
OUTPUT_PATTERNS = list_figure_patterns(_FIGURE_TEXTS)
FOLDS_OUTPUT_PATTERNS = list_figure_patterns(["confusion"])

_MAX_TABLE_ROWS = 200


def _make_class_table(metrics: Metrics) -> list[list[object]]:
    rows: list[list[object]] = [
        ["Class", "Train", "Validation", "Test", "Skipped", "No face found"]
    ]
    for class_name, counts in metrics["data"]["per_class"].items():
        rows.append([class_name, *counts.values()])
    return rows


def _make_result_context(directory: RunDirectory, metrics: Metrics) -> dict[str, object]:
    """Return the variables of `result.html`, which both reports extend, except `figures`."""
    config = directory.read_config()
    skipped_rows = [row for row in read_table(directory.split) if row["part"] == "skipped"]
    winner = metrics["best"]
    return {
        "title": summary.format_headline(metrics),
        "warning": summary.SYNTHETIC_DATA_WARNING if metrics["synthetic"] else None,
        "metrics": metrics,
        "config": config,
        "score_table": summary.make_score_table(metrics),
        "attribute_table": summary.make_attribute_table(metrics),
        "winner_params": summary.describe_params(winner["params"]) if winner else None,
        "findings": summary.list_findings(directory),
        "class_table": _make_class_table(metrics),
        "skipped_rows": [[row["path"], row["reason"]] for row in skipped_rows[:_MAX_TABLE_ROWS]],
        "skipped_count": len(skipped_rows),
        "settings": directory.read_identity().settings | config["versions"],
    }


def _read_mistakes(directory: RunDirectory, arrays: Mapping[str, Any]) -> list[dict[str, str]]:
    """Return the rows of `predictions.csv` for the misclassified images in `arrays`."""
    if "mistake_rows" not in arrays:
        return []
    predictions = read_table(directory.predictions)
    return [predictions[index] for index in arrays["mistake_rows"]]


def _plot_search_figures(
    directory: RunDirectory, metrics: Metrics, trials: Sequence[Trial]
) -> Iterator[tuple[str, Figure]]:
    curve_trials = {"defaults": trials[0]}
    if summary.was_tuned(metrics):
        baselines = dict(zip(BASELINES, directory.baseline_trials.read(), strict=False))
        baseline_scores: dict[str, float | None] = {
            name: trial.score for name, trial in baselines.items()
        }
        yield "convergence", run_figures.plot_convergence(trials, baseline_scores)

        # A dimension that is set to null is not searched.
        dimensions = directory.read_manifest()["model"]["space"]
        space = {name: dimension for name, dimension in dimensions.items() if dimension}
        yield "parameters", run_figures.plot_parameters(trials, space)

        curve_trials = {"best trial": select_best_trial(trials)}
        if "defaults" in baselines:
            curve_trials["defaults"] = baselines["defaults"]
    if any(trial.curve for trial in curve_trials.values()):
        yield "curves", run_figures.plot_training_curves(curve_trials)


def _plot_figures(
    directory: RunDirectory, metrics: Metrics, trials: Sequence[Trial], arrays: Mapping[str, Any]
) -> Iterator[tuple[str, Figure]]:
    """Yield each figure that applies to the run, with its file stem, in page order."""
    classes = directory.read_manifest()["classes"]
    if metrics["test"]:
        yield "confusion", run_figures.plot_confusion(metrics["test"]["confusion"], classes)
    yield from _plot_search_figures(directory, metrics, trials)
    if mistakes := _read_mistakes(directory, arrays):
        yield "mistakes", run_figures.plot_mistakes(arrays["mistakes"], mistakes)
    if "occlusion_maps" in arrays:
        yield "occlusion", run_figures.plot_occlusion(arrays, classes)
    if "ferc_masks" in arrays:
        yield "background", run_figures.plot_background_removal(arrays)
    yield "crops", run_figures.plot_gallery(arrays["crops"], classes)
    if metrics["model"]["augmented"]:
        yield "augmentations", run_figures.plot_gallery(arrays["augmented"], classes)


def _make_trial_table(trials: Sequence[Trial]) -> list[list[object]]:
    best_trials = sorted(trials, key=lambda trial: trial.cost)[:_MAX_TABLE_ROWS]
    rows: list[list[object]] = [["Trial", "Score", *trials[0].params, "Size", "Seconds", "Status"]]
    for trial in best_trials:
        score = "-" if trial.score is None else f"{trial.score:.3f}"
        size = "-" if trial.parameter_count is None else f"{trial.parameter_count:,}"
        status = f"{trial.status}: {trial.reason}" if trial.reason else trial.status
        seconds = f"{trial.seconds:.1f}"
        rows.append([trial.trial, score, *trial.params.values(), size, seconds, status])
    return rows


def _make_member_table(metrics: Metrics) -> list[list[object]]:
    if "ensemble" not in metrics:
        return []
    members = metrics["ensemble"]["members"]
    rows: list[list[object]] = [["Trial", *members[0]["params"]]]
    for member in members:
        name = member["source"] if member["trial"] is None else member["trial"]
        rows.append([name, *member["params"].values()])
    return rows


def write_report(directory: RunDirectory, figures: bool = True) -> None:
    """Write the report of a scored run. If not `figures`, it has only text and tables."""
    metrics = directory.read_metrics()
    trials = directory.trials.read()
    arrays = directory.read_report_arrays()
    mistakes = _read_mistakes(directory, arrays)
    context = _make_result_context(directory, metrics)
    with directory.outputs.stage_files(pruned=["figures"]) as staging, use_plot_style():
        rendered_figures = []
        if figures:
            for stem, figure in _plot_figures(directory, metrics, trials, arrays):
                title, caption = _FIGURE_TEXTS[stem]
                path = staging / "figures" / stem
                rendered_figures.append(
                    save_figure(figure, path, title, caption, metrics["synthetic"])
                )
        write_page(
            staging / directory.report.name,
            "run.html",
            **context,
            figures=rendered_figures,
            mistake_rows=[[row["path"], row["label"], row["predicted"]] for row in mistakes],
            member_table=_make_member_table(metrics),
            trial_table=_make_trial_table(trials),
        )


def _make_fold_table(directory: RunDirectory, metrics: Metrics) -> list[list[str]]:
    rows = [["Fold", "Test images", "Validation", "Test", "Parameters"]]
    for fold in metrics["folds"]:
        test = fold["test"]
        params = summary.describe_params(fold["best"]["params"])
        if "ensemble" in fold:
            params = f"An ensemble of {len(fold['ensemble']['members'])}, led by {params}"
        rows.append(
            [
                directory.get_fold(fold["fold"]).path.name,
                str(test["images"]) if test else "-",
                summary.format_percent(fold["validation"]["accuracy"]),
                summary.format_percent(test["accuracy"] if test else None),
                params,
            ]
        )
    return rows


def _save_pooled_confusion(
    counts: list[list[int]], metrics: Metrics, directory: Path
) -> RenderedFigure:
    classes = list(metrics["data"]["per_class"])
    return save_figure(
        run_figures.plot_confusion(counts, classes),
        directory / "figures" / "confusion",
        title="Out-of-fold confusion matrix",
        caption="Each image is counted once.",
        synthetic=metrics["synthetic"],
    )


def write_folds_report(directory: RunDirectory, figures: bool = True) -> None:
    """Write the report of a cross-validation. If not `figures`, it has only text and tables."""
    metrics = directory.read_metrics()
    test = metrics["test"]
    rendered_figures = []
    if figures:
        # Even an empty directory records that figures were requested.
        directory.figures.mkdir(exist_ok=True)
    if figures and test:
        with directory.outputs.stage_files() as staging, use_plot_style():
            rendered_figures.append(_save_pooled_confusion(test["confusion"], metrics, staging))
    with directory.outputs.replace_file(directory.report) as path:
        write_page(
            path,
            "folds.html",
            **_make_result_context(directory, metrics),
            figures=rendered_figures,
            fold_table=_make_fold_table(directory, metrics),
        )
