"""Draws predictions on images and frames."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

from PIL import Image, ImageColor, ImageDraw, ImageFont

from fer_lab.inference.prediction import Prediction
from fer_lab.types import ImageArray

ANNOTATED_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg")

_UNCLASSIFIED_COLOUR = "#404040"
_MIN_LIGHT_GREY_LEVEL = 130  # text is black on a colour this light, and otherwise white
_MIN_FONT_SIZE = 10
_IMAGE_SIDE_PER_FONT_SIZE = 36
_FONT_SIZE_PER_OUTLINE_WIDTH = 7
# Relative to the font size.
_LINE_HEIGHT = 1.4
_BASELINE = 1.05
_LABEL_PADDING = 0.25


@cache
def _load_font(path: Path, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(path, size)


def _get_class(prediction: Prediction) -> str | None:
    return prediction.smoothed if prediction.track else prediction.predicted


def _format_label(prediction: Prediction) -> list[str]:
    """Return parts that are drawn separately, so that a right-to-left name reorders nothing."""
    if prediction.confidence is None:
        return [prediction.status.replace("_", " ")]
    name = _get_class(prediction)
    probability = prediction.probabilities[name] if name else prediction.confidence
    track = f"#{prediction.track} " if prediction.track else ""
    return [track, " ".join((name or "unsure").split()), f" {probability:.0%}"]


def _draw_prediction(
    image: Image.Image, prediction: Prediction, colour: str, font_size: int
) -> None:
    """Draw the face's box with a label above it, or only a label in the top left corner."""
    from fer_lab.reporting.fonts import split_by_font

    canvas = ImageDraw.Draw(image)
    if prediction.box:
        outline_width = font_size // _FONT_SIZE_PER_OUTLINE_WIDTH + 1
        canvas.rectangle(prediction.box, outline=colour, width=outline_width)
    runs = [run for part in _format_label(prediction) for run in split_by_font(part)]
    fonts = [_load_font(run.font, font_size) for run in runs]
    widths = [font.getlength(run.text) for run, font in zip(runs, fonts, strict=True)]
    padding = _LABEL_PADDING * font_size
    label_width, label_height = sum(widths) + 2 * padding, _LINE_HEIGHT * font_size
    left, top = prediction.box[:2] if prediction.box else (0, 0)
    left, top = max(min(left, image.width - label_width), 0), max(top - label_height, 0)
    canvas.rectangle((left, top, left + label_width, top + label_height), fill=colour)
    is_light = ImageColor.getcolor(colour, "L") >= _MIN_LIGHT_GREY_LEVEL  # type: ignore[operator]
    for index, (run, font) in enumerate(zip(runs, fonts, strict=True)):
        position = left + padding + sum(widths[:index]), top + _BASELINE * font_size
        canvas.text(position, run.text, "black" if is_light else "white", font, anchor="ls")


def annotate_image(
    pixels: ImageArray, predictions: Sequence[Prediction], classes: Sequence[str]
) -> Image.Image:
    """Return a copy of the RGB image `pixels` with a box and a label for each prediction."""
    from fer_lab.reporting.style import assign_class_colours

    colours = assign_class_colours(classes)
    image = Image.fromarray(pixels)
    font_size = max(max(image.size) // _IMAGE_SIDE_PER_FONT_SIZE, _MIN_FONT_SIZE)
    for prediction in predictions:
        name = _get_class(prediction)
        _draw_prediction(
            image, prediction, colours[name] if name else _UNCLASSIFIED_COLOUR, font_size
        )
    return image
