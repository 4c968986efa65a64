"""Writes the HTML report, the figures and the tables of a function benchmark."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from fer_lab.function_benchmark.curves import EQUAL_ITERATIONS_SUITE, read_curves
from fer_lab.function_benchmark.functions import FUNCTIONS
from fer_lab.function_benchmark.summary import (
    ERROR_TOLERANCE,
    BenchmarkMetrics,
    SuiteErrors,
    compute_medians,
    read_benchmark_metrics,
)
from fer_lab.metrics.statistics import run_friedman_holm
from fer_lab.reporting import ranks
from fer_lab.reporting.compare_figures import assign_line_styles, draw_band
from fer_lab.reporting.style import (
    RenderedFigure,
    create_panels,
    list_figure_patterns,
    save_figure,
    use_plot_style,
    write_page,
)
from fer_lab.reporting.summary import make_origin_bias_table
from fer_lab.reporting.tables import Section, Table, list_table_patterns
from fer_lab.runs.directory import RunDirectory

_Statistic = Literal["median", "mean", "deviation"]

_SIGNIFICANCE_LEVEL = 0.05
_SUITE_TITLES = {
    "moved": "Optimum moved",
    "bbob": "BBOB",
    "published": "As published, with the optimum at or near the origin",
}
_MAX_COLUMN_COUNT = 4
# Curves are clipped, so that their logarithms are finite.
_MIN_PLOTTED_VALUES = {"error": 1e-30, "diversity": ERROR_TOLERANCE}
_MAX_PLOTTED_VALUE = 1e300

_CONVERGENCE_CAPTION = (
    "Lines are medians over seeds, and bands span the quartiles. "
    f"The plot ends at {_MIN_PLOTTED_VALUES['error']:g}."
)
_ITERATIONS_CAPTION = (
    "As in the paper. It gives IWOA and NGO twice the evaluations of the other optimizers."
)
_DIVERSITY_CAPTION = (
    "The standard deviation of a generation's candidates, in half-widths of the search space."
)
_ORIGIN_BIAS_NOTE = (
    "Origin bias is the increase of an optimizer's error, in orders of magnitude, when the "
    "optimum is moved from the origin: the median over all functions except F8, with errors "
    f"below {ERROR_TOLERANCE:g} counted as {ERROR_TOLERANCE:g}. Without bias it is about 0. The "
    "results of a biased optimizer on the published functions say little about real problems."
)

_SUITE_STEM_PATTERNS = [f"{suite}-*" for suite in _SUITE_TITLES]
OUTPUT_PATTERNS = [
    *list_figure_patterns(_SUITE_STEM_PATTERNS),
    *list_table_patterns(["origin-bias", *_SUITE_STEM_PATTERNS]),
]
"""Glob patterns of the figures and tables that `write_report` may write."""


@dataclass(frozen=True)
class _SuiteReport:
    """Writes one suite's figures and tables into `output_directory`."""

    directory: RunDirectory
    suite: str
    errors: SuiteErrors
    optimizers: list[str]
    output_directory: Path

    def write_section(self) -> Section:
        notes = []
        items: list[Table | RenderedFigure] = [
            self._save_table(self._make_error_table(statistic), statistic)
            for statistic in get_args(_Statistic)
        ]
        if len(self.errors) > 1 and len(self.optimizers) > 1:
            scores = -compute_medians(self.errors, self.optimizers)
            ranking = run_friedman_holm(self.optimizers, scores, _SIGNIFICANCE_LEVEL)
            notes.append(ranks.describe_friedman(ranking, _SIGNIFICANCE_LEVEL))
            figure = ranks.plot_critical_difference(ranking)
            items.append(self._save_figure(figure, "ranks", "Mean ranks", ranks.CAPTION))
            items.append(self._save_table(ranks.make_rank_table(ranking), "ranks"))
        items += self._write_curve_figures()
        return Section(_SUITE_TITLES[self.suite], notes, items)

    def _write_curve_figures(self) -> list[RenderedFigure]:
        figure = self._plot_curves(self.suite, "evaluations", "error")
        figures = [self._save_figure(figure, "convergence", "Convergence", _CONVERGENCE_CAPTION)]
        if self.suite == "published":
            figure = self._plot_curves(EQUAL_ITERATIONS_SUITE, "iterations", "error")
            title = "Convergence by iteration"
            figures.append(self._save_figure(figure, "iterations", title, _ITERATIONS_CAPTION))
        if self.suite != "bbob":
            figure = self._plot_curves(self.suite, "evaluations", "diversity")
            title = "Population diversity"
            figures.append(self._save_figure(figure, "diversity", title, _DIVERSITY_CAPTION))
        return figures

    def _plot_curves(self, curve_suite: str, x_key: str, y_key: str) -> Figure:
        """Plot log10 of the array `y_key` against `x_key`, with one panel per function."""
        functions = list(self.errors)
        line_styles = assign_line_styles(self.optimizers)
        column_count = min(len(functions), _MAX_COLUMN_COUNT)
        row_count = math.ceil(len(functions) / column_count)
        figure = Figure((10, 1.2 + 1.8 * row_count))
        panels = create_panels(figure, len(functions), column_count)
        for axes, function in zip(panels, functions, strict=True):
            for name in self.optimizers:
                curves = read_curves(self.directory, curve_suite, function, name)
                values = curves[y_key].clip(_MIN_PLOTTED_VALUES[y_key], _MAX_PLOTTED_VALUE)
                draw_band(axes, curves[x_key], np.log10(values), name, line_styles)
            title = FUNCTIONS[function].title if function in FUNCTIONS else ""
            axes.set_title(f"{function} {title}", fontsize=9)
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
            axes.xaxis.set_major_locator(MaxNLocator(3, integer=True))
            axes.yaxis.set_major_locator(MaxNLocator(4))
        figure.supxlabel(x_key.capitalize(), fontsize=10)
        figure.supylabel(f"log10 of the {y_key}", fontsize=10)
        handles, labels = panels[0].get_legend_handles_labels()
        figure.legend(handles, labels, loc="outside right center", frameon=False)
        return figure

    def _make_error_table(self, statistic: _Statistic) -> Table:
        rows = [["Function", *self.optimizers]]
        for function, errors in self.errors.items():
            rows.append([function, *(f"{errors[name][statistic]:.2g}" for name in self.optimizers)])
        title = f"The {statistic} of the final error, over seeds"
        return Table(title, rows, folded=statistic != "median")

    def _save_figure(self, figure: Figure, name: str, title: str, caption: str) -> RenderedFigure:
        stem = self.output_directory / "figures" / f"{self.suite}-{name}"
        return save_figure(figure, stem, f"{title} ({self.suite})", caption)

    def _save_table(self, table: Table, name: str) -> Table:
        return table.save(self.output_directory / "tables", f"{self.suite}-{name}")


def _write_origin_bias_section(metrics: BenchmarkMetrics, output_directory: Path) -> Section:
    table = Table("Origin bias, and median errors on one function", make_origin_bias_table(metrics))
    saved_table = table.save(output_directory / "tables", "origin-bias")
    return Section("", [_ORIGIN_BIAS_NOTE], [saved_table])


def _format_subtitle(sizes: dict[str, Any]) -> str:
    population = sizes["population"]
    budget = population * (sizes["iterations"] + 1)
    bbob_budget = population * (sizes["bbob_iterations"] + 1)
    return (
        f"{sizes['dimensions']} dimensions, population {population}, "
        f"{budget:,} evaluations each, {sizes['seeds']} seeds. "
        f"BBOB, where run: {sizes['bbob_dimensions']} dimensions, {bbob_budget:,} evaluations."
    )


def write_report(directory: RunDirectory) -> None:
    """Write `report.html`, `figures/` and `tables/` from the metrics and curves in `directory`."""
    metrics = read_benchmark_metrics(directory)
    with directory.outputs.stage_files() as staging_directory:
        sections = []
        if metrics["origin_bias"]:
            sections.append(_write_origin_bias_section(metrics, staging_directory))
        with use_plot_style():
            for suite in _SUITE_TITLES:
                if errors := metrics["errors"].get(suite):
                    report = _SuiteReport(
                        directory, suite, errors, metrics["optimizers"], staging_directory
                    )
                    sections.append(report.write_section())
        write_page(
            staging_directory / directory.report.name,
            "sections.html",
            title="Optimizers on test functions",
            subtitle=_format_subtitle(directory.read_config()["benchmark"]),
            warning=None,
            sections=sections,
        )
