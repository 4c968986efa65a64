"""The kinds of figure that an artifact's `draw` can name."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from fer_lab.data.images import read_image
from fer_lab.data.samples import Sample
from fer_lab.faces.boxes import Face, InputSpec
from fer_lab.faces.framing import crop_face
from fer_lab.io.tables import read_table
from fer_lab.pipeline.plan import Plan
from fer_lab.reporting import compare_figures, run_figures
from fer_lab.reporting.style import COLOURS, create_panels, truncate_label
from fer_lab.reproduction.quantities import (
    QUANTITIES,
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
from fer_lab.reproduction.tables import compare_methods
from fer_lab.types import FloatArray

PlotFunction = Callable[[Artifact, Sequence[StudyRun]], Figure]
_ChartFunction = Callable[[Axes, dict[str, Series], str, list[str]], None]

_FIGURE_WIDTH = 9  # inches
_MAX_COLUMN_COUNT = 2
_BAR_GROUP_WIDTH = 0.8
_CURVE_TITLES = {"accuracy": "Accuracy", "loss": "Cross-entropy", "learning_rate": "Learning rate"}
_MAX_CROP_EXAMPLE_COUNT = 6
_CROP_PREVIEW_SPEC = InputSpec(128, colour=True)


def _set_panel_title(axes: Axes, levels: Sequence[str]) -> None:
    axes.set_title(", ".join(map(truncate_label, levels)), fontsize=9)


def _create_group_panels(
    runs: Sequence[StudyRun], factors: Sequence[str], panel_height: float, **options: Any
) -> tuple[Figure, list[tuple[Axes, list[StudyRun]]]]:
    """Return a figure, and a titled panel with its runs for each dataset and level of `factors`."""
    groups = group_runs(runs, DATASET_FACTOR, *factors)
    column_count = min(_MAX_COLUMN_COUNT, len(groups))
    row_count = math.ceil(len(groups) / column_count)
    figure = Figure((_FIGURE_WIDTH, 0.7 + panel_height * row_count))
    panels = create_panels(figure, len(groups), column_count, **options)
    for axes, levels in zip(panels, groups, strict=True):
        _set_panel_title(axes, levels)
    return figure, list(zip(panels, groups.values(), strict=True))


def _add_legend(figure: Figure) -> None:
    """Add one legend for all panels, unless they have only one distinct label."""
    handles_by_label: dict[str, Artist] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        handles_by_label.update(zip(labels, handles, strict=True))
    if len(handles_by_label) > 1:
        figure.legend(
            handles_by_label.values(),
            handles_by_label.keys(),
            loc="outside lower center",
            ncols=4,
            frameon=False,
        )


def _compute_level_statistics(series: Series, factor: str, levels: Sequence[str]) -> FloatArray:
    """Return the means and the standard deviations at `levels`, of shape (2, levels)."""
    groups = group_runs_by_level(series.runs, factor)
    return np.transpose(
        [compute_mean_and_std(groups.get(level, []), series.quantity) for level in levels]
    )


def _draw_lines(
    axes: Axes, series_by_title: dict[str, Series], factor: str, levels: list[str]
) -> None:
    x = np.array([float(level) for level in levels])
    for index, (title, series) in enumerate(series_by_title.items()):
        means, stds = _compute_level_statistics(series, factor, levels)
        axes.errorbar(x, means, stds, marker="o", label=title, color=COLOURS[index], capsize=2)
    axes.set_xticks(x, levels)
    axes.grid(True, axis="x")


def _draw_bars(
    axes: Axes, series_by_title: dict[str, Series], factor: str, levels: list[str]
) -> None:
    x = np.arange(len(levels))
    width = _BAR_GROUP_WIDTH / len(series_by_title)
    for index, (title, series) in enumerate(series_by_title.items()):
        means, stds = _compute_level_statistics(series, factor, levels)
        centres = x - _BAR_GROUP_WIDTH / 2 + width * (index + 0.5)
        axes.bar(centres, means, width, yerr=stds, label=title, color=COLOURS[index], capsize=2)
        tops = means + np.nan_to_num(stds)
        for centre, mean, top in zip(centres, means, tops, strict=True):
            text = format(mean, series.quantity.format_spec)
            axes.annotate(
                text, (centre, top), (0, 3), textcoords="offset points", ha="center", size=7
            )
    axes.margins(y=0.1)
    axes.set_xticks(x, levels)
    axes.grid(False, axis="x")


def _format_y_label(artifact: Artifact) -> str:
    """Return the words that the titles of all of `artifact.values` have in common."""
    titles = [QUANTITIES[name].title.split() for name in artifact.values]
    label = " ".join(word for word in titles[0] if all(word in title for title in titles))
    return label[:1].upper() + label[1:]


def _plot_chart(artifact: Artifact, runs: Sequence[StudyRun], draw: _ChartFunction) -> Figure:
    """Plot the last factor of `artifact.by` on the x axis. The others define the panels."""
    *panel_factors, x_factor = artifact.by
    figure, panels = _create_group_panels(runs, panel_factors, panel_height=3, sharey=True)
    for axes, group in panels:
        levels = list(group_runs_by_level(group, x_factor))
        draw(axes, split_into_series(artifact, group), x_factor, levels)
        axes.set_xlabel(x_factor.capitalize())
    figure.supylabel(_format_y_label(artifact), fontsize=9)
    _add_legend(figure)
    return figure


def plot_bars(artifact: Artifact, runs: Sequence[StudyRun]) -> Figure:
    return _plot_chart(artifact, runs, _draw_bars)


def plot_lines(artifact: Artifact, runs: Sequence[StudyRun]) -> Figure:
    """The levels of the last factor of `artifact.by` must be numbers."""
    return _plot_chart(artifact, runs, _draw_lines)


def plot_confusions(artifact: Artifact, runs: Sequence[StudyRun]) -> Figure:
    """Plot the test confusion matrix of each group, summed over its runs."""
    figure, panels = _create_group_panels(runs, artifact.by, panel_height=4)
    for axes, group in panels:
        matrices = [scores["confusion"] for run in group if (scores := run.metrics["test"])]
        if matrices:
            classes = group[0].plan.dataset.classes
            run_figures.draw_confusion(axes, np.sum(matrices, axis=0), classes, scale=False)
    return figure


def _draw_training_curves(
    axes: Axes, run: StudyRun, key: str, levels: Sequence[str], colour: str
) -> None:
    """Draw the best trial's curve `key`: solid for training, and dashed for validation."""
    for split, name, line_style in (
        ("training", key, "-"),
        ("validation", f"validation_{key}", "--"),
    ):
        if values := run.best_trial.curve.get(name):
            epochs = range(1, len(values) + 1)
            label = ", ".join([*levels, split])
            axes.plot(
                epochs, values, line_style, label=label, color=colour, marker=".", markersize=3
            )


def plot_training_curves(artifact: Artifact, runs: Sequence[StudyRun]) -> Figure:
    """Plot the first seed's curves: a row per group, a column per value, a colour per `across`."""
    groups = group_runs(runs, DATASET_FACTOR, *artifact.by)
    colour_factors = [artifact.across] if artifact.across else []
    figure = Figure((_FIGURE_WIDTH, 1.1 + 2.1 * len(groups)))
    grid = figure.subplots(len(groups), len(artifact.values), squeeze=False, sharey="col")
    for row, (levels, group) in zip(grid, groups.items(), strict=True):
        methods = group_runs(group, *colour_factors)
        for axes, key in zip(row, artifact.values, strict=True):
            for (method, method_runs), colour in zip(methods.items(), COLOURS, strict=False):
                _draw_training_curves(axes, method_runs[0], key, method, colour)
            _set_panel_title(axes, levels)
            axes.set(xlabel="Epoch", ylabel=_CURVE_TITLES[key])
            axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    _add_legend(figure)
    return figure


def plot_convergence(artifact: Artifact, runs: Sequence[StudyRun]) -> Figure:
    """Plot the convergence of each method's search, on the first dataset."""
    first_dataset_runs = next(iter(group_runs_by_level(runs, DATASET_FACTOR).values()))
    comparison = compare_methods(artifact, first_dataset_runs)
    line_styles = compare_figures.assign_line_styles(sorted(comparison.runs))
    return compare_figures.plot_convergence(comparison, line_styles, True)


def _select_class_examples(plan: Plan) -> list[Sample]:
    """Return the last training sample of each of the first classes."""
    split_rows = read_table(plan.directory.split)
    training_paths = {row["path"] for row in split_rows if row["part"] == "train"}
    samples_by_class = {
        sample.label: sample for sample in plan.dataset.samples if sample.path in training_paths
    }
    return list(samples_by_class.values())[:_MAX_CROP_EXAMPLE_COUNT]


def _draw_crop_steps(column: Sequence[Axes], sample: Sample, plan: Plan) -> None:
    image = read_image(sample.source)
    faces = [Face(sample.box)] if sample.box else plan.inputs.detector(image)
    face = faces[0] if faces else Face()
    preview = crop_face(image, face, _CROP_PREVIEW_SPEC)
    model_input = crop_face(image, face, plan.settings.model.input)
    for axes, pixels in zip(column, (image, preview, model_input), strict=True):
        run_figures.draw_image(axes, pixels)
        axes.set(xticks=[], yticks=[])
    column[0].set_title(truncate_label(sample.label), fontsize=9)
    if box := face.box:
        width = box.right - box.left
        height = box.bottom - box.top
        outline = Rectangle((box.left, box.top), width, height, fill=False, color=COLOURS[1], lw=2)
        column[0].add_patch(outline)


def plot_crop_steps(artifact: Artifact, runs: Sequence[StudyRun]) -> Figure:
    """Plot a column per class: an image with its face box, the crop, and the model's input."""
    plan = runs[0].plan
    samples = _select_class_examples(plan)
    figure = Figure((_FIGURE_WIDTH, 5))
    for column, sample in zip(figure.subplots(3, len(samples)).T, samples, strict=True):
        _draw_crop_steps(column, sample, plan)
    return figure


def plot_augmentation(artifact: Artifact, runs: Sequence[StudyRun]) -> Figure:
    plan = runs[0].plan
    images = plan.directory.read_report_arrays()["augmented"]
    return run_figures.plot_gallery(images, plan.dataset.classes)


def plot_background_removal(artifact: Artifact, runs: Sequence[StudyRun]) -> Figure:
    return run_figures.plot_background_removal(runs[0].plan.directory.read_report_arrays())


RESULT_FIGURES: dict[str, PlotFunction] = {
    "bars": plot_bars,
    "lines": plot_lines,
    "confusions": plot_confusions,
    "curves": plot_training_curves,
    "convergence": plot_convergence,
}
IMAGE_FIGURES: dict[str, PlotFunction] = {
    "crop_steps": plot_crop_steps,
    "augmentation": plot_augmentation,
    "background_removal": plot_background_removal,
}
"""These show the dataset's images, so they are saved apart, in `photos/`."""
