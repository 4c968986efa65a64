"""Writes an audit's `report.html` and `figures/`."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fer_lab.evaluation.audit import Audit
from fer_lab.evaluation.shortcuts import CUES
from fer_lab.reporting.run_figures import draw_image
from fer_lab.reporting.style import (
    COLOURS,
    FIGURE_WIDTH,
    list_figure_patterns,
    save_figure,
    truncate_label,
    use_plot_style,
    write_page,
)
from fer_lab.reporting.summary import SYNTHETIC_DATA_WARNING, format_percent
from fer_lab.reporting.tables import Section, Table
from fer_lab.types import ImageArray, IntArray

ThumbnailLoader = Callable[[IntArray], ImageArray]
"""Maps sample indices to square colour images, shape (samples, size, size, 3)."""

_FIGURE_STEMS = (
    "balance",
    "black_corners",
    "across_splits",
    "conflicts",
    "exact_copies",
    "near_copies",
    "alike",
    "bursts",
    "blank",
    "no_face",
)
OUTPUT_PATTERNS = ["report.html", *list_figure_patterns(_FIGURE_STEMS)]

_GRID_COLUMN_COUNT = 11
_GRID_MAX_ROWS = 3
_MAX_THUMBNAILS_PER_CLUSTER = 5
_MAX_TABLE_ROWS = 200
_MAX_PATHS_PER_ROW = 20


class _Gallery(NamedTuple):
    """The images that show one kind of finding. Unrelated images are clusters of one."""

    stem: str
    title: str
    clusters: list[IntArray]


class _GridCell(NamedTuple):
    row: int
    column: int
    sample_index: int


def _shuffle_clusters(clusters: list[IntArray]) -> list[IntArray]:
    """Shuffle all but the two largest, which stay first since false matches would show there."""
    largest, others = clusters[:2], clusters[2:]
    order = np.random.default_rng(0).permutation(len(others))
    return largest + [others[index] for index in order]


def _shuffle_as_singletons(indices: IntArray) -> list[IntArray]:
    return list(np.random.default_rng(0).permutation(indices)[:, None])


def _list_galleries(audit: Audit) -> Iterator[_Gallery]:
    """Yield the galleries in page order, including those that have no images."""
    if "shortcut_black_corners" in audit.warnings:
        rotated_indices = np.flatnonzero(audit.index.has_black_corners)
        yield _Gallery("black_corners", "Black corners", _shuffle_as_singletons(rotated_indices))
    for stem, title, clusters in (
        ("across_splits", "Copies across splits", audit.copies_across_splits),
        ("conflicts", "Copies with conflicting labels", audit.label_conflicts),
        ("exact_copies", "Exact copies", audit.exact_copies),
        ("near_copies", "Near copies", audit.near_copies),
        ("alike", "Similar images", audit.similar_images),
        ("bursts", "Bursts, by EXIF time", audit.bursts),
    ):
        yield _Gallery(stem, title, _shuffle_clusters(clusters))
    yield _Gallery("blank", "Blank images", _shuffle_as_singletons(audit.blank_images))
    no_face_title = f"No face found by crop={audit.detector}"
    yield _Gallery("no_face", no_face_title, _shuffle_as_singletons(audit.misses))


def _assign_grid_cells(clusters: list[IntArray]) -> list[_GridCell]:
    """Position as many clusters as fit in the grid. A cluster never wraps to the next row."""
    cells = []
    row = column = 0
    for cluster in clusters:
        sample_indices = cluster[:_MAX_THUMBNAILS_PER_CLUSTER].tolist()
        if column + len(sample_indices) > _GRID_COLUMN_COUNT:
            row += 1
            column = 0
        if row == _GRID_MAX_ROWS:
            break
        for sample_index in sample_indices:
            cells.append(_GridCell(row, column, sample_index))
            column += 1
        if len(sample_indices) > 1:
            column += 1  # an empty cell separates clusters
    return cells


def _plot_thumbnails(
    audit: Audit, clusters: list[IntArray], load_thumbnails: ThumbnailLoader
) -> Figure:
    cells = _assign_grid_cells(clusters)
    row_count = cells[-1].row + 1
    thumbnails = load_thumbnails(np.array([cell.sample_index for cell in cells]))
    size = thumbnails.shape[1]
    cell_width = size + 4
    cell_height = size + size // 2  # leaves room for two lines of text
    canvas = np.full((row_count * cell_height, _GRID_COLUMN_COUNT * cell_width, 3), 255, np.uint8)

    figure = Figure((FIGURE_WIDTH, 0.4 + 1.17 * row_count))
    axes = figure.subplots()
    for cell, thumbnail in zip(cells, thumbnails, strict=True):
        top = cell.row * cell_height
        left = cell.column * cell_width
        canvas[top : top + size, left : left + size] = thumbnail
        sample = audit.dataset.samples[cell.sample_index]
        label = truncate_label(sample.label, 12)
        if sample.part:
            label += f"\n{sample.part}"
        axes.text(left + size / 2, top + size + 2, label, ha="center", va="top", fontsize=7)
    draw_image(axes, canvas)
    axes.set_axis_off()
    return figure


def _plot_class_balance(audit: Audit) -> Figure:
    class_counts = audit.class_counts
    positions = range(len(class_counts))
    figure = Figure((FIGURE_WIDTH, 1 + 0.24 * len(class_counts)))
    axes = figure.subplots()
    image_counts = [counts["images"] for counts in class_counts.values()]
    axes.barh(positions, image_counts, color=COLOURS[0], label="all")
    if len(audit.misses):
        miss_counts = [counts["no_face"] for counts in class_counts.values()]
        axes.barh(positions, miss_counts, color=COLOURS[1], label="no face found")
        figure.legend(loc="outside right center", frameon=False)
    axes.set_yticks(positions, [truncate_label(class_name) for class_name in class_counts])
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="Images", ylim=(len(class_counts) - 0.5, -0.5))
    return figure


def make_class_table(audit: Audit) -> list[list[str]]:
    """Return a header and a row of image counts per class."""
    columns = next(iter(audit.class_counts.values()))
    rows = [["Class", *(column.replace("_", " ").capitalize() for column in columns)]]
    for class_name, counts in audit.class_counts.items():
        rows.append([class_name, *(f"{count:,}" for count in counts.values())])
    return rows


def format_headline(audit: Audit) -> str:
    """Return the number of warnings and of images, as a title."""
    warning_count = f"{len(audit.warnings)} warning(s)" if audit.warnings else "No warnings"
    return f"{warning_count} on {len(audit.dataset.samples):,} images"


def _make_shortcut_section(audit: Audit) -> Section:
    rows = [["Cue", "Balanced accuracy", "By chance", "Shortcut"]]
    for probe in audit.probes:
        rows.append(
            [
                CUES[probe.cue].description,
                format_percent(probe.balanced_accuracy),
                format_percent(probe.chance),
                "yes" if probe.found else "no",
            ]
        )
    title = "A shallow decision tree predicts the class from one cue, in grouped cross-validation."
    return Section("Shortcuts", [], [Table(title, rows)])


def _make_unreadable_section(audit: Audit) -> Section:
    samples = audit.dataset.samples
    rows = [[samples[index].path, reason] for index, reason in audit.index.unreadable.items()]
    return Section("Unreadable", [], [Table("", [["Path", "Reason"], *rows[:_MAX_TABLE_ROWS]])])


def _write_overview_section(audit: Audit, findings: list[str], directory: Path) -> Section:
    stem = directory / "figures" / "balance"
    figure = _plot_class_balance(audit)
    rendered = save_figure(figure, stem, "Class balance", "", audit.dataset.synthetic)
    return Section("", findings, [rendered, Table("", make_class_table(audit))])


def _write_gallery_section(
    audit: Audit, gallery: _Gallery, load_thumbnails: ThumbnailLoader, directory: Path
) -> Section:
    clusters = gallery.clusters
    unit = "group(s)" if len(clusters[0]) > 1 else "image(s)"
    caption = f"From {len(clusters):,} {unit}, in the order of the list below."
    figure = _plot_thumbnails(audit, clusters, load_thumbnails)
    stem = directory / "figures" / gallery.stem
    rendered = save_figure(figure, stem, gallery.title, caption, audit.dataset.synthetic)

    rows = [["Paths"]]
    for cluster in clusters[:_MAX_TABLE_ROWS]:
        rows.append([", ".join(audit.list_paths(cluster[:_MAX_PATHS_PER_ROW]))])
    path_table = Table("Files (audit.json has them all)", rows, folded=True)
    return Section(gallery.title, [], [rendered, path_table])


def write_audit_report(
    audit: Audit, load_thumbnails: ThumbnailLoader, directory: Path, findings: list[str]
) -> None:
    """Write the page and its figures into `directory`, with `findings` at the top of the page."""
    with use_plot_style():
        sections = [_write_overview_section(audit, findings, directory)]
        if audit.probes:
            sections.append(_make_shortcut_section(audit))
        for gallery in _list_galleries(audit):
            if gallery.clusters:
                sections.append(_write_gallery_section(audit, gallery, load_thumbnails, directory))
    if audit.index.unreadable:
        sections.append(_make_unreadable_section(audit))
    write_page(
        directory / "report.html",
        "sections.html",
        title=format_headline(audit),
        warning=SYNTHETIC_DATA_WARNING if audit.dataset.synthetic else None,
        subtitle=f"{len(np.unique(audit.index.groups)):,} groups of one subject, copy or burst",
        sections=sections,
    )
