"""Finds installed fonts for text in any script, and transliterates characters that have none."""

import unicodedata
from collections.abc import Iterable
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import matplotlib
from anyascii import anyascii
from matplotlib import font_manager
from matplotlib.ft2font import FT2Font

DEFAULT_FONT = Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf")
_PLACEHOLDER_FONT_NAMES = ("lastresort", "adobeblank")  # these map every character to a box
_STYLE_NAMES = ("bold", "italic", "oblique", "light", "thin", "black", "mono", "serif")


class TextRun(NamedTuple):
    """Consecutive characters that one font draws."""

    font: Path
    text: str


@cache
def _list_system_fonts() -> list[Path]:
    """Return regular sans-serif fonts first. Matplotlib's cached list lacks new installations."""

    def rank_font(path: Path) -> tuple[int, bool, Path]:
        name = path.name.lower()
        return sum(style in name for style in _STYLE_NAMES), "sans" not in name, path

    paths = sorted(map(Path, font_manager.findSystemFonts()), key=rank_font)
    return [path for path in paths if not path.name.lower().startswith(_PLACEHOLDER_FONT_NAMES)]


@cache
def _has_glyph(font: Path, character: str) -> bool:
    try:
        face = FT2Font(str(font))
    except (OSError, RuntimeError):  # the file is damaged, or holds only bitmaps
        return False
    return face.scalable and face.get_char_index(ord(character)) != 0


def _find_font(character: str, previous_font: Path) -> Path | None:
    """Prefer `previous_font`, so that a word is shaped in one piece."""
    for font in (previous_font, DEFAULT_FONT):
        if _has_glyph(font, character):
            return font
    return next((font for font in _list_system_fonts() if _has_glyph(font, character)), None)


@cache
def split_by_font(text: str) -> tuple[TextRun, ...]:
    """Split `text` into runs. A character that no font has is transliterated to ASCII."""
    runs = []
    font = DEFAULT_FONT
    for character in unicodedata.normalize("NFC", text):
        found_font = _find_font(character, font)
        font = found_font or DEFAULT_FONT
        runs.append(TextRun(font, character if found_font else anyascii(character)))
    groups = groupby(runs, key=lambda run: run.font)
    return tuple(TextRun(font, "".join(run.text for run in group)) for font, group in groups)


def make_drawable(text: str) -> str:
    """Return `text` as it is drawn: in NFC, and transliterated where no font has a character."""
    return "".join(run.text for run in split_by_font(text))


def register_fonts(texts: Iterable[str]) -> list[str]:
    """Make the fonts that `texts` need known to Matplotlib, and return their family names."""
    fonts = dict.fromkeys(
        [DEFAULT_FONT, *(run.font for text in texts for run in split_by_font(text))]
    )
    for font in fonts:
        font_manager.fontManager.addfont(font)
    return [FT2Font(str(font)).family_name for font in fonts]
