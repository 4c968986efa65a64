"""The figures of a comparison: mean scores and convergence curves."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import NDArray

from fer_lab.evaluation.comparison import ProblemResult
from fer_lab.evaluation.run_collection import Run
from fer_lab.reporting.style import COLOURS, FIGURE_WIDTH, create_panels, truncate_label
from fer_lab.runs.schemas import BASELINES
from fer_lab.types import FloatArray

LineStyles = Mapping[str, dict[str, Any]]
"""By method, the `color` and `linestyle` arguments of `Axes.plot`."""

_METHOD_LINESTYLES = ("-", "--", "-.")
_BASELINE_LINESTYLES = ("--", ":")
_BASELINE_COLOUR = "0.4"
_MAX_BANDS_PER_PANEL = 3  # more would hide each other


def assign_line_styles(methods: Sequence[str]) -> LineStyles:
    """Give each method a style for all figures of a page. Line styles vary once colours repeat."""
    styles = {}
    for index, method in enumerate(methods):
        cycle, colour_index = divmod(index, len(COLOURS))
        linestyle = _METHOD_LINESTYLES[cycle % len(_METHOD_LINESTYLES)]
        styles[method] = {"color": COLOURS[colour_index], "linestyle": linestyle}
    return styles


def draw_band(
    axes: Axes, x: NDArray[Any], curves: FloatArray, method: str, styles: LineStyles
) -> None:
    """Draw the median and the interquartile band of `curves`, shape (runs, len(x))."""
    lower_quartile, median, upper_quartile = np.percentile(curves, [25, 50, 75], axis=0)
    style = styles[method]
    marker = "o" if len(x) == 1 else None  # a line through one point is invisible
    axes.plot(x, median, label=truncate_label(method, 40), linewidth=1.4, marker=marker, **style)
    axes.fill_between(
        x, lower_quartile, upper_quartile, color=style["color"], alpha=0.13, linewidth=0
    )


def plot_means(problem: ProblemResult, styles: LineStyles) -> Figure:
    """Plot a row per method and baseline: its mean, its interval and the score of each run."""
    row_count = len(problem.summaries)
    figure = Figure((FIGURE_WIDTH, 1 + 0.3 * row_count))
    axes = figure.subplots()
    for row, (label, summary) in enumerate(problem.summaries.items()):
        colour = styles[label]["color"] if label in styles else _BASELINE_COLOUR
        values = [score.value for score in problem.scores[label].values()]
        axes.scatter(values, [row + 0.22] * len(values), s=12, color=colour, alpha=0.5, linewidth=0)
        estimate = summary.estimate
        if estimate.low is not None and estimate.high is not None:
            interval = [max(estimate.low, 0), min(estimate.high, 1)]
            axes.plot(interval, [row, row], color=colour, linewidth=2)
        axes.plot(estimate.mean, row, "o", color=colour)
    axes.set_yticks(range(row_count), [truncate_label(label, 44) for label in problem.summaries])
    axes.set(xlabel=f"{problem.split_name} {problem.metric}", ylim=(row_count - 0.4, -0.6))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    return figure


def _compute_running_best(runs: Sequence[Run]) -> FloatArray:
    """Return the best validation score after each trial, shape (runs, trials).

    Before its first trial with a score, a run is given the lowest score of any of `runs`. A run
    that ended before the others keeps its best score.
    """
    scores = np.full((len(runs), max(len(run.trials) for run in runs)), np.nan)
    for row, run in zip(scores, runs, strict=True):
        row[: len(run.trials)] = [trial.score for trial in run.trials]
    return np.nan_to_num(np.fmax.accumulate(scores, axis=1), nan=float(np.nanmin(scores)))


def _compute_baseline_medians(problem: ProblemResult) -> dict[str, float]:
    """Return each baseline's median validation score by label, counting each repeat once."""
    medians = {}
    for name in BASELINES:
        scores_by_repeat = {
            run.repeat: run.metrics[name]["validation"]["score"]
            for run in problem.all_runs
            if name in run.metrics
        }
        if scores := [score for score in scores_by_repeat.values() if score is not None]:
            medians[f"[{name}]"] = float(np.median(scores))
    return medians


def _draw_convergence_panel(
    axes: Axes,
    curves_by_method: Mapping[str, FloatArray],
    highlighted_methods: Sequence[str],
    baseline_scores: Mapping[str, float],
    styles: LineStyles,
) -> None:
    """Draw bands for `highlighted_methods`, over the grey medians of the other methods."""
    for method, curves in curves_by_method.items():
        evaluations = np.arange(1, curves.shape[1] + 1)
        if method in highlighted_methods:
            draw_band(axes, evaluations, curves, method, styles)
        else:
            axes.plot(evaluations, np.median(curves, axis=0), color="0.8", linewidth=0.8, zorder=1)
    for (label, score), linestyle in zip(
        baseline_scores.items(), _BASELINE_LINESTYLES, strict=False
    ):
        axes.axhline(score, linestyle=linestyle, color="0.3", linewidth=1, label=label)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    axes.tick_params(labelbottom=True)


def plot_convergence(problem: ProblemResult, styles: LineStyles, shared_baselines: bool) -> Figure:
    """Plot the best validation score against evaluations, in a panel per method if there are many.

    Args:
        problem: The compared runs.
        styles: The result of `assign_line_styles`.
        shared_baselines: Whether all methods have the same baselines, which are then drawn too.
    """
    curves = {method: _compute_running_best(runs) for method, runs in problem.runs.items()}
    baseline_scores = _compute_baseline_medians(problem) if shared_baselines else {}
    has_panel_per_method = len(curves) > _MAX_BANDS_PER_PANEL
    methods_by_panel = [[method] for method in curves] if has_panel_per_method else [list(curves)]
    panel_count = len(methods_by_panel)
    column_count = 2 if panel_count == 4 else min(panel_count, 3)
    row_count = math.ceil(panel_count / column_count)

    figure = Figure((FIGURE_WIDTH, 2 + 1.7 * row_count))
    panels = create_panels(figure, panel_count, column_count, sharex=True, sharey=True)
    for axes, methods in zip(panels, methods_by_panel, strict=True):
        _draw_convergence_panel(axes, curves, methods, baseline_scores, styles)
        if has_panel_per_method:
            axes.set_title(truncate_label(methods[0], 40), fontsize=9)
    figure.supxlabel("Evaluations", fontsize=10)
    figure.supylabel("Best validation score so far", fontsize=10)
    handles, labels = panels[0].get_legend_handles_labels()
    if has_panel_per_method:  # the titles name the methods, so list only the baselines
        handles, labels = handles[1:], labels[1:]
    figure.legend(handles, labels, loc="outside right center", frameon=False)
    return figure
