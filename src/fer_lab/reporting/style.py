"""The shared plot style, and the functions that save figures and HTML pages."""

import base64
import io
import logging
import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
import seaborn
from matplotlib import font_manager, rcsetup
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fer_lab.io.files import write_atomically

COLOURS = [*seaborn.color_palette("colorblind").as_hex()]
# The palette's pink and yellow have too little contrast on white.
COLOURS[6] = "#332288"
COLOURS[8] = "#807a00"

FIGURE_WIDTH = 9  # inches
DPI = 130
_FALLBACK_FONTS = ("Noto Sans CJK JP", "Arial Unicode MS", "WenQuanYi Zen Hei", "Noto Sans")


@dataclass(frozen=True)
class RenderedFigure:
    """A figure to embed in a page. `png` is the base64 encoding of its PNG file."""

    title: str
    caption: str
    png: str


@contextmanager
def use_plot_style() -> Iterator[None]:
    """Apply the plot style. Both create and save a figure inside this context."""
    installed_fonts = set(font_manager.get_font_names())
    fallback_fonts = [font for font in _FALLBACK_FONTS if font in installed_fonts]
    rc_params: Any = {
        **seaborn.axes_style("whitegrid"),
        "axes.prop_cycle": rcsetup.cycler(color=COLOURS),
        "font.family": ["DejaVu Sans", *fallback_fonts],
        "font.size": 9,
        "grid.color": "0.9",
        "figure.constrained_layout.use": True,
        "pdf.fonttype": 42,  # TrueType: publishers reject the default Type 3 fonts
        "text.parse_math": False,  # a class may be named "$x$"
    }
    logging.getLogger("fontTools").setLevel(logging.ERROR)
    with matplotlib.rc_context(rc_params), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|constrained_layout not applied")
        yield


def assign_class_colours(classes: Sequence[str]) -> dict[str, str]:
    """Return a different colour for each class, for use in every figure and annotation."""
    fits_palette = len(classes) <= len(COLOURS)
    colours = COLOURS if fits_palette else seaborn.color_palette("husl", len(classes)).as_hex()
    return dict(zip(classes, colours, strict=False))


def create_panels(
    figure: Figure, panel_count: int, column_count: int, **subplot_options: Any
) -> list[Axes]:
    """Add a grid of `panel_count` axes to `figure`, and return them in row-major order."""
    row_count = math.ceil(panel_count / column_count)
    panels = figure.subplots(row_count, column_count, squeeze=False, **subplot_options).ravel()
    for unused_axes in panels[panel_count:]:
        unused_axes.remove()
    return list(panels[:panel_count])


def truncate_label(text: str, max_length: int = 24) -> str:
    """Return `text`, shortened with an ellipsis if it has more than `max_length` characters."""
    return text if len(text) <= max_length else text[: max_length - 1] + "…"


def encode_figure(figure: Figure, file_format: str, **savefig_options: Any) -> bytes:
    """Return the content of the figure's file in `file_format`, such as "png"."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format=file_format, **savefig_options)
    return buffer.getvalue()


def save_figure(
    figure: Figure, stem: Path, title: str, caption: str, synthetic: bool = False
) -> RenderedFigure:
    """Add a title to `figure`, and write it as PNG and PDF.

    Args:
        figure: The figure to save.
        stem: The path of the files, without a suffix.
        title: Drawn above the figure.
        caption: Shown on the page only.
        synthetic: Whether to mark the drawn title as showing synthetic data.
    """
    figure.suptitle(f"{title} (synthetic data)" if synthetic else title, fontweight="bold")
    png = encode_figure(figure, "png", dpi=DPI)
    figure.set_layout_engine("none")  # reuse the PNG's layout, which takes most of the time
    pdf = encode_figure(figure, "pdf", metadata={"CreationDate": None})
    write_atomically(stem.with_name(stem.name + ".png"), png)
    write_atomically(stem.with_name(stem.name + ".pdf"), pdf)
    return RenderedFigure(title, caption, base64.b64encode(png).decode())


def list_figure_patterns(stems: Iterable[str], directory: str = "figures") -> list[str]:
    """Return glob patterns for the files that `save_figure` writes."""
    return [f"{directory}/{stem}.{suffix}" for stem in stems for suffix in ("png", "pdf")]


def write_page(path: Path, template_name: str, **context: object) -> None:
    """Render a file of `templates/` with the variables in `context`, which are HTML-escaped."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("fer_lab.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    write_atomically(path, environment.get_template(template_name).render(context))
