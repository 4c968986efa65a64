"""The figures of one run: its search and training, its predictions, its inputs and its model.

A `plot_` function returns a new figure, and a `draw_` function draws on existing axes.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import seaborn
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullFormatter, PercentFormatter, StrMethodFormatter

from fer_lab.features.ferc import HOUGH_PLANE, SKIN_PLANE
from fer_lab.reporting.style import COLOURS, FIGURE_WIDTH, create_panels, truncate_label
from fer_lab.search.trial import Trial, select_best_trial
from fer_lab.types import ImageArray, IntArray

_MARKERS_BY_OUTCOME = {
    "trained": ("o", COLOURS[0]),
    "stopped early": ("v", COLOURS[1]),
    "no score": ("x", "red"),
}
_CURVE_TITLES = {"accuracy": "Accuracy", "loss": "Cross-entropy", "learning_rate": "Learning rate"}
_MAX_ANNOTATED_CLASSES = 25  # with more, the counts do not fit in a confusion matrix's cells


# The search and training.


def _classify_outcome(trial: Trial) -> str:
    """Return a key of `_MARKERS_BY_OUTCOME`.

    The status is not used, since a cached trial must be drawn like the trial that it repeats.
    """
    if trial.score is None:
        return "no score"
    return "stopped early" if trial.reason else "trained"


def _draw_trials(axes: Axes, trials: Sequence[Trial], x: Sequence[Any]) -> None:
    """Draw each trial's score against its entry of `x`. Trials with no score are at the bottom."""
    lowest_score = min(trial.score or 0 for trial in trials)
    bottom = 1.1 * min(0, lowest_score)  # neg_log_loss scores are negative
    scores = [bottom if trial.score is None else trial.score for trial in trials]
    outcomes = [_classify_outcome(trial) for trial in trials]
    for outcome, (marker, colour) in _MARKERS_BY_OUTCOME.items():
        indices = [index for index in range(len(trials)) if outcomes[index] == outcome]
        if indices:
            axes.scatter(
                [x[index] for index in indices],
                [scores[index] for index in indices],
                s=22,
                marker=marker,
                color=colour,
                label=outcome,
                alpha=0.8,
            )
    best_trial = select_best_trial(trials)
    axes.scatter(
        [x[best_trial.trial]],
        [best_trial.score or 0],
        s=170,
        marker="*",
        color=COLOURS[2],
        edgecolor="black",
        label="best trial",
        zorder=3,
    )


def plot_convergence(
    trials: Sequence[Trial], baseline_scores: Mapping[str, float | None]
) -> Figure:
    """Plot each trial's validation score and the running best, with a line per baseline."""
    figure = Figure((FIGURE_WIDTH, 3.6))
    axes = figure.subplots()
    evaluations = list(range(1, len(trials) + 1))
    running_best = np.fmax.accumulate(np.array([trial.score for trial in trials], float))
    axes.step(evaluations, running_best, where="post", color="0.2", label="best so far")
    _draw_trials(axes, trials, evaluations)
    for (name, score), linestyle in zip(baseline_scores.items(), ("--", ":"), strict=False):
        if score is not None:
            axes.axhline(score, linestyle=linestyle, color="0.4", label=name)
    axes.set(xlabel="Evaluations", ylabel="Validation score")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.legend(loc="outside right center", frameon=False)
    return figure


def _draw_parameter(
    axes: Axes, trials: Sequence[Trial], name: str, dimension: Mapping[str, Any]
) -> None:
    values: list[Any] = [trial.params[name] for trial in trials]
    if dimension["kind"] == "categorical":
        choices = dimension["choices"]
        values = [choices.index(value) for value in values]
        labels = [truncate_label(str(choice), 12) for choice in choices]
        axes.set_xticks(range(len(choices)), labels)
    else:  # show the dimension's full range, even if no trial is near its bounds
        axes.update_datalim([(dimension["low"], 0), (dimension["high"], 0)], updatey=False)
    if dimension["kind"] == "log":
        axes.set_xscale("log")
        axes.set_xticks(np.geomspace(dimension["low"], dimension["high"], 3))
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:.2g}"))
        axes.xaxis.set_minor_formatter(NullFormatter())
    _draw_trials(axes, trials, values)
    axes.set_xlabel(name)


def plot_parameters(trials: Sequence[Trial], space: Mapping[str, Mapping[str, Any]]) -> Figure:
    """Plot the validation score against each dimension of `space`, given as in a manifest."""
    column_count = min(len(space), 4)
    row_count = math.ceil(len(space) / column_count)
    figure = Figure((FIGURE_WIDTH, 0.7 + 2.4 * row_count))
    panels = create_panels(figure, len(space), column_count, sharey=True)
    for axes, (name, dimension) in zip(panels, space.items(), strict=True):
        _draw_parameter(axes, trials, name, dimension)
    for axes in panels[::column_count]:
        axes.set_ylabel("Validation score")
    handles, labels = panels[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=4, frameon=False)
    return figure


def _draw_training_curves(axes: Axes, trials_by_label: Mapping[str, Trial], key: str) -> None:
    """Draw the curve `key` of each trial: solid for training, and dashed for validation."""
    for (label, trial), colour in zip(trials_by_label.items(), COLOURS, strict=False):
        for split_name, curve_key, linestyle in (
            ("training", key, "-"),
            ("validation", f"validation_{key}", "--"),
        ):
            if values := trial.curve.get(curve_key):
                axes.plot(
                    range(1, len(values) + 1),
                    values,
                    linestyle=linestyle,
                    marker=".",
                    markersize=3,
                    color=colour,
                    label=f"{label}, {split_name}",
                )
    axes.set(xlabel="Epoch", title=_CURVE_TITLES[key])
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def plot_training_curves(trials_by_label: Mapping[str, Trial]) -> Figure:
    """Plot accuracy, loss and learning rate against the epoch, in one colour per trial."""
    figure = Figure((FIGURE_WIDTH, 3.4))
    panels = dict(zip(_CURVE_TITLES, figure.subplots(1, len(_CURVE_TITLES)), strict=True))
    for key, axes in panels.items():
        _draw_training_curves(axes, trials_by_label, key)
    panels["accuracy"].yaxis.set_major_formatter(PercentFormatter(1))
    panels["learning_rate"].set_ylim(bottom=0)
    handles, labels = panels["loss"].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=4, frameon=False)
    return figure


# Predictions and input images.


def draw_confusion(
    axes: Axes, counts: IntArray, classes: Sequence[str], scale: bool = True
) -> None:
    """Draw a confusion matrix, coloured by the fraction of each true class.

    Args:
        axes: The axes to draw on.
        counts: Image counts, shape (true classes, predicted classes).
        classes: The class names.
        scale: Whether to add a colour bar.
    """
    labels = [truncate_label(name) for name in classes]
    fractions = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    seaborn.heatmap(
        fractions,
        annot=counts if len(classes) <= _MAX_ANNOTATED_CLASSES else False,
        fmt="d",
        cmap="Blues",
        vmin=0,
        vmax=1,
        square=True,
        xticklabels=labels,
        yticklabels=labels,
        cbar_kws={"label": "Fraction of the true class", "format": PercentFormatter(1)},
        cbar=scale,
        ax=axes,
    )
    axes.set(xlabel="Predicted", ylabel="True")
    axes.tick_params(axis="y", rotation=0)


def plot_confusion(counts: Sequence[Sequence[int]], classes: Sequence[str]) -> Figure:
    """Plot a confusion matrix with a row per true class, sized by the number of classes."""
    height = min(3.2 + 0.3 * len(classes), 16)
    figure = Figure((height + 1.2, height))
    draw_confusion(figure.subplots(), np.array(counts), classes)
    return figure


def draw_image(axes: Axes, image: ImageArray) -> None:
    """Draw a greyscale or RGB image with values from 0 to 255, with no grid or frame."""
    axes.imshow(image.squeeze(), cmap="gray", vmin=0, vmax=255)
    axes.grid(False)
    axes.set_frame_on(False)


def _hide_axes(axes: Axes) -> None:
    """After `set_axis_off` alone, every drawing would still lay out the ticks."""
    axes.set_axis_off()
    axes.xaxis.set_visible(False)
    axes.yaxis.set_visible(False)


def plot_mistakes(images: ImageArray, predictions: Sequence[Mapping[str, str]]) -> Figure:
    """Plot misclassified images with their labels and predictions.

    Args:
        images: Shape (images, height, width, channels).
        predictions: Each image's row of `predictions.csv`.
    """
    height, width = images.shape[1:3]
    column_count = 8 * height // width
    row_count = math.ceil(len(images) / column_count)
    figure = Figure((FIGURE_WIDTH, 0.4 + 1.5 * row_count))
    panels = figure.subplots(row_count, column_count, squeeze=False).ravel()
    for axes in panels:
        _hide_axes(axes)
    for axes, image, prediction in zip(panels, images, predictions, strict=False):
        draw_image(axes, image)
        confidence = float(prediction[f"p_{prediction['predicted']}"])
        label = truncate_label(prediction["label"], 11)
        predicted = truncate_label(prediction["predicted"], 8)
        axes.set_title(
            f"label {label}\npredicted {predicted}\nconfidence {confidence:.0%}", fontsize=7.5
        )
    return figure


def plot_gallery(images: ImageArray, classes: Sequence[str]) -> Figure:
    """Plot a row of images per class, from shape (classes, images, height, width, channels)."""
    padded = np.pad(images, [(0, 0), (0, 0), (1, 1), (1, 1), (0, 0)], constant_values=255)
    row_count, column_count, height, width = padded.shape[:4]
    mosaic = padded.swapaxes(1, 2).reshape(row_count * height, column_count * width, -1)
    figure = Figure((FIGURE_WIDTH, 0.5 + 0.8 * row_count * height / width))
    axes = figure.subplots()
    draw_image(axes, mosaic)
    axes.set_xticks([])
    row_centres = height * (np.arange(row_count) + 0.5)
    axes.set_yticks(row_centres, [truncate_label(name) for name in classes[:row_count]])
    return figure


# Model diagnostics.


def _format_points(fraction: float) -> str:
    points = 100 * fraction
    return f"{points:.0f}" if points >= 10 else f"{points:.2g}"  # .2g would give 1e+02 for 100


def plot_occlusion(arrays: Mapping[str, Any], classes: Sequence[str]) -> Figure:
    """Plot a row of images, and under it the same images overlaid with their occlusion maps.

    Args:
        arrays: The result of `RunDirectory.read_report_arrays`.
        classes: The class names.
    """
    images = arrays["occlusion_pictures"]
    image_count, height, width = images.shape[:3]
    row_height = min(FIGURE_WIDTH / image_count * height / width, 1.6)
    figure = Figure((FIGURE_WIDTH, 1 + 2 * row_height))
    panels = figure.subplots(2, image_count, squeeze=False)
    for index, image in enumerate(images):
        image_axes, overlay_axes = panels[:, index]
        for axes in (image_axes, overlay_axes):
            draw_image(axes, image)
            _hide_axes(axes)
        occlusion_map = arrays["occlusion_maps"][index]
        max_change = max(float(np.abs(occlusion_map).max()), 1e-9)  # the colour range must be > 0
        overlay_axes.imshow(
            occlusion_map, cmap="RdBu_r", vmin=-max_change, vmax=max_change, alpha=0.6
        )
        label, predicted = arrays["occlusion_classes"][index]
        image_axes.set_title(f"label {truncate_label(classes[label], 12)}", fontsize=8)
        overlay_axes.set_title(
            f"predicted {truncate_label(classes[predicted], 10)}\n"
            f"largest change\n{_format_points(max_change)} points",
            fontsize=8,
        )
    return figure


def plot_background_removal(arrays: Mapping[str, Any]) -> Figure:
    """Plot FERC's stages in a row per image: input planes, mask and expressional vector.

    Args:
        arrays: The result of `RunDirectory.read_report_arrays`.
    """
    titles = ("Face", "Skin", "Hough circles", "CNN's mask", "Masked face", "Expressional vector")
    row_count = len(arrays["ferc_planes"])
    figure = Figure((FIGURE_WIDTH, 0.6 + 1.05 * row_count))
    width_ratios = [1, 1, 1, 1, 1, 3.5]
    panels = figure.subplots(row_count, len(titles), width_ratios=width_ratios, squeeze=False)
    for index, (*image_panels, vector_axes) in enumerate(panels):
        planes = arrays["ferc_planes"][index]
        mask = arrays["ferc_masks"][index]
        face = planes[..., :3]
        masked_face = (face * mask[..., None]).astype(np.uint8)
        images = (face, planes[..., SKIN_PLANE], planes[..., HOUGH_PLANE], 255 * mask, masked_face)
        for axes, image in zip(image_panels, images, strict=True):
            draw_image(axes, image)
            axes.set(xticks=[], yticks=[])
        mask_axes = image_panels[titles.index("CNN's mask")]
        mask_axes.contour(arrays["ferc_true_masks"][index], [0.5], colors=COLOURS[1], linewidths=1)

        vector = arrays["ferc_vectors"][index]
        vector_axes.bar(range(len(vector)), vector, color=COLOURS[0])
        vector_axes.plot(arrays["ferc_true_vectors"][index], ".", color=COLOURS[1])
        vector_axes.set(xticks=[], ylim=(0, None))
    for axes, title in zip(panels[0], titles, strict=True):
        axes.set_title(title, fontsize=8)
    return figure
