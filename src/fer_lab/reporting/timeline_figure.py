"""The plot of class probabilities over the duration of a video, with each track's bouts."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from fer_lab.io.files import write_atomically
from fer_lab.reporting.fonts import make_drawable, register_fonts
from fer_lab.reporting.style import (
    DPI,
    FIGURE_WIDTH,
    assign_class_colours,
    encode_figure,
    truncate_label,
    use_plot_style,
)
from fer_lab.types import FloatArray

BoutSpan = tuple[int, str, float, float]
"""A bout's track, class, start and duration."""

_MAX_TRACK_COUNT = 12
_CURVES_HEIGHT = 3.2  # inches
_TRACK_HEIGHT = 0.25


def _plot_curves(
    axes: Axes, colours: Mapping[str, str], seconds: FloatArray, probabilities: FloatArray
) -> tuple[list[Artist], list[str]]:
    """Return the legend's handles and labels."""
    axes.set_prop_cycle(color=list(colours.values()))
    handles: list[Artist] = [*axes.plot(seconds, probabilities, marker=".", markersize=2)]
    labels = [truncate_label(make_drawable(name)) for name in colours]
    has_no_face = np.isnan(probabilities[:, 0])
    if has_no_face.any():
        heights = has_no_face.astype(float)
        handles.append(axes.fill_between(seconds, 0, heights, step="mid", color="0.88", lw=0))
        labels.append("no face")
    axes.set(ylabel="Probability, largest face", ylim=(-0.02, 1.02))
    axes.margins(x=0)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return handles, labels


def _plot_bouts(axes: Axes, colours: Mapping[str, str], bouts: Sequence[BoutSpan]) -> None:
    """Draw a row for each of the longest tracks."""
    seconds_by_track: dict[int, float] = defaultdict(float)
    for track, _, _, duration in bouts:
        seconds_by_track[track] += duration
    tracks = sorted(sorted(seconds_by_track, key=seconds_by_track.__getitem__)[-_MAX_TRACK_COUNT:])
    for row, track in enumerate(tracks):
        spans = [bout for bout in bouts if bout[0] == track]
        face_colours = [colours[span[1]] for span in spans]
        axes.broken_barh([span[2:] for span in spans], (row - 0.4, 0.8), color=face_colours, lw=0)
    axes.set_yticks(range(len(tracks)), [f"#{track}" for track in tracks])
    axes.set(ylabel="Bouts", ylim=(len(tracks) - 0.5, -0.5))
    if len(tracks) < len(seconds_by_track):
        axes.set_ylabel(f"Bouts of the {len(tracks)} longest tracks")
    axes.margins(x=0)
    axes.grid(visible=False)


def write_timeline(
    path: Path,
    title: str,
    classes: Sequence[str],
    seconds: FloatArray,
    probabilities: FloatArray,
    bouts: Sequence[BoutSpan],
) -> None:
    """Plot each class's probability against time, with frames that have no face shaded.

    Args:
        path: The output file, whose suffix selects the format.
        title: Drawn above the plot.
        classes: The class names.
        seconds: The time of each frame, shape (frames,).
        probabilities: Shape (frames, classes), with a row of NaN where no face was found.
        bouts: Drawn below the probabilities, with a row per track.
    """
    file_format = path.suffix.removeprefix(".").lower()
    colours = assign_class_colours(classes)
    track_count = min(len({bout[0] for bout in bouts}), _MAX_TRACK_COUNT)
    heights = [_CURVES_HEIGHT, _TRACK_HEIGHT * (track_count + 1)] if bouts else [_CURVES_HEIGHT]
    fonts = register_fonts([title, *classes])
    with use_plot_style(), matplotlib.rc_context({"font.family": fonts}):
        figure = Figure((FIGURE_WIDTH, sum(heights)))
        grid = figure.subplots(len(heights), sharex=True, squeeze=False, height_ratios=heights)
        top_axes, bottom_axes = grid[0, 0], grid[-1, 0]
        handles, labels = _plot_curves(top_axes, colours, seconds, probabilities)
        if bouts:
            _plot_bouts(bottom_axes, colours, bouts)
        top_axes.set_title(truncate_label(make_drawable(title), 80))
        bottom_axes.set_xlabel("Seconds")
        figure.legend(handles, labels, loc="outside right center", frameon=False)
        content = encode_figure(figure, file_format, dpi=DPI)
    write_atomically(path, content)
