"""Compares curves of test accuracy against time, and draws them."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fer_lab.metrics.statistics import estimate_mean
from fer_lab.types import FloatArray

Curves = Mapping[str, FloatArray]
"""By contestant, the test accuracy of each seed at each second, of shape (seeds, seconds)."""

_SIGNIFICANCE_LEVEL = 0.05
_BOOTSTRAP_SAMPLE_COUNT = 1000
_TOLERANCE = 1e-9


def estimate_points(differences: FloatArray) -> list[float | None]:
    """Return the mean of paired `differences` in accuracy and its 95% interval, in points."""
    estimate = estimate_mean(100 * differences, _SIGNIFICANCE_LEVEL)
    values = (estimate.mean, estimate.low, estimate.high)
    return [None if value is None else round(value, 2) for value in values]


def _find_seconds(curves: FloatArray, targets: FloatArray) -> FloatArray:
    """Return the first second at which each curve reaches its target, or infinity."""
    is_reached = curves >= targets[:, None] - _TOLERANCE
    return np.where(is_reached.any(axis=1), np.maximum(is_reached.argmax(axis=1), 1), np.inf)


def _summarize_bootstrap(values: FloatArray) -> list[float]:
    """Return the estimate `values[0]`, and the 95% interval of the resampled `values[1:]`."""
    interval = np.quantile(values[1:], [_SIGNIFICANCE_LEVEL / 2, 1 - _SIGNIFICANCE_LEVEL / 2])
    return [round(float(value), 2) for value in (values[0], *interval)]


def compare_curves(ours: FloatArray, peer: FloatArray) -> dict[str, Any]:
    """Compare two sides, whose rows are paired by seed.

    Returns:
        `peer_seconds` and `our_seconds`: when each mean curve first reaches the peer's final mean.
        `speedup`: their ratio, which is 0 if ours never does, and its 95% bootstrap interval.
        `horizon_speedup`: the same with the whole horizon for `peer_seconds`, which is what the
            peer's user waits.
        `lead`: our final accuracy minus the peer's, and its 95% interval, in points.
    """
    seed_count = len(ours)
    uniform = np.full(seed_count, 1 / seed_count)
    counts = np.random.default_rng(0).multinomial(seed_count, uniform, _BOOTSTRAP_SAMPLE_COUNT)
    weights = np.vstack([uniform, counts / seed_count])
    targets = weights @ peer[:, -1]
    our_seconds = _find_seconds(weights @ ours, targets)
    peer_seconds = _find_seconds(weights @ peer, targets)
    return {
        "accuracy": round(100 * float(ours[:, -1].mean()), 2),
        "peer_accuracy": round(100 * float(targets[0]), 2),
        "our_seconds": int(our_seconds[0]) if np.isfinite(our_seconds[0]) else None,
        "peer_seconds": int(peer_seconds[0]),
        "speedup": _summarize_bootstrap(peer_seconds / our_seconds),
        "horizon_speedup": _summarize_bootstrap((peer.shape[1] - 1) / our_seconds),
        "lead": estimate_points(ours[:, -1] - peer[:, -1]),
    }


def format_interval(values: Sequence[float | None]) -> str:
    mean, low, high = values
    return f"{mean}" if low is None else f"{mean} ({low} to {high})"


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Print a Markdown table."""
    lines = [header, ["---"] * len(header), *rows]
    print(*(f"| {' | '.join(map(str, line))} |" for line in lines), "", sep="\n", flush=True)


def print_comparisons(title: str, comparisons: Mapping[str, Mapping[str, Any]]) -> None:
    header = [
        title,
        "Test accuracy, %",
        "The peer's",
        "Seconds to the peer's",
        "The peer's seconds",
    ]
    rows = [
        [
            name,
            comparison["accuracy"],
            comparison["peer_accuracy"],
            comparison["our_seconds"] or "never",
            comparison["peer_seconds"],
            format_interval(comparison["speedup"]),
            format_interval(comparison["horizon_speedup"]),
            format_interval(comparison["lead"]),
        ]
        for name, comparison in comparisons.items()
    ]
    print_table([*header, "Speedup", "Over the horizon", "Lead, points"], rows)


def plot_curves(curves_by_panel: Mapping[str, Curves], stem: Path, title: str) -> None:
    """Write a PNG and a PDF file. Each line starts when every seed has a model."""
    from matplotlib.figure import Figure

    from fer_lab.reporting.style import FIGURE_WIDTH, create_panels, save_figure, use_plot_style

    column_count = min(len(curves_by_panel), 2)
    row_count = -(-len(curves_by_panel) // column_count)
    with use_plot_style():
        figure = Figure(figsize=(FIGURE_WIDTH, 1 + 3 * row_count))
        panels = create_panels(figure, len(curves_by_panel), column_count)
        for axes, (panel_title, curves) in zip(panels, curves_by_panel.items(), strict=True):
            for name, accuracies in curves.items():
                seconds = np.flatnonzero((accuracies > 0).all(axis=0))
                percentages = 100 * accuracies[:, seconds]
                mean = percentages.mean(axis=0)
                error = percentages.std(axis=0) / np.sqrt(max(len(accuracies) - 1, 1))
                [line] = axes.plot(seconds, mean, label=name)
                band = (mean - error, mean + error)
                axes.fill_between(seconds, *band, color=line.get_color(), alpha=0.15, linewidth=0)
            axes.set(title=panel_title, xlabel="Wall time, s", ylabel="Test accuracy, %")
            axes.set_xlim(0, accuracies.shape[1] - 1)
        labels = panels[0].get_legend_handles_labels()
        figure.legend(*labels, loc="outside lower center", ncols=3, frameon=False)
        save_figure(figure, stem, f"{title}: mean and standard error", caption="")
