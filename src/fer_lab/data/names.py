"""Classifies the names in paths and table cells.

A name may be a missing value, a placeholder, a collection batch, an individual or an expression.
The file names of CK+ and JAFFE also encode their subject.
"""

import calendar
import re
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import NamedTuple

# Each `*_WORDS` constant is a regular expression alternation, in lower case.
PERSON_WORDS = "subject|subj|individual|participant|person|identity|actor|speaker|poser|volunteer"
INDIVIDUAL_WORDS = (
    f"{PERSON_WORDS}|patient|student|child|kid|infant|baby|dog|puppy|pet|animal|horse|sheep|cow|pig"
    "|mouse|rat|monkey|sub"
)
CLIP_WORDS = "video|vid|clip|movie|recording|sequence|burst"

_MAX_EXAMPLES = 3
_SUFFIX = re.compile(r"\.(?!\d+$)[^.]*$")
_MISSING_VALUE = re.compile(
    r"|n/?a|n\.a\.|nan|null|[-?\u2013\u2014]+|#n/?[a-z]|#[\w/¡¿]+[!?]|err:\d+", re.IGNORECASE
)
_GIVEN_NAMES = ("Na", "Nan")  # these match _MISSING_VALUE, but name people in this letter case
_PLACEHOLDER_IDENTIFIER = re.compile(
    r"(unknown|unidentified|unnamed)( [a-z]+)?|unk|unknowns|anonymous|none|others?|misc|various"
    r"|tbd|-1|not (known|available)|no (id|name)"
)

_NUMBERED_BATCH_WORDS = (
    "batch|part|set|shard|chunk|fold|folder|lot|round|session|day|week|upload|download|export"
    "|camera|cam"
)
_BATCH_WORDS = (
    f"{_NUMBERED_BATCH_WORDS}|dir|month|year|downloaded|import|scrape|scraped|source|phone|dcim"
    "|apple|canon|google|bing|flickr|instagram|reddit|kaggle|youtube|tiktok|facebook|twitter"
    "|pinterest|pexels|pixabay|unsplash|istock|istockphoto|shutterstock|getty|gettyimages|web"
    "|internet|data|dataset|file|image|img|photo|pic|picture|screenshot|frame|face|crop|cropped"
    "|aligned|raw|original|aug|augmented|copy|new|old|extra|more|sample|jpe?g|png|dsc[fn]?|pxl|wa"
    "|whatsapp|train|training|valid|validation|test|publictest|privatetest"
)
_YEAR = r"(?:19|20)\d\d"
_DATE = (
    rf"(?<!\d)(?:{_YEAR}(?:[-_.](?:0[1-9]|1[0-2])(?:[-_.]\d\d)?|[01]\d[0-3]\d)"
    rf"|\d\d?[-_.]\d\d?[-_.]{_YEAR})(?!\d)"
)
_BATCH_TOKEN = re.compile(rf"{_DATE}|(?<![a-z])(?:\d{{3}})?(?:{_BATCH_WORDS})s?(?![a-z])")
_NUMBERED_BATCH_TOKEN = re.compile(
    rf"(?<![a-z])(?:{_NUMBERED_BATCH_WORDS})[-_ ]?(?:\d+|[a-z])(?![a-z\d])"
)
_MONTH = "|".join(name.lower() for name in [*calendar.month_name, *calendar.month_abbr] if name)
_PERIOD = re.compile(rf"{_YEAR}|(?:{_YEAR}[-_ ]?)?(?:{_MONTH})(?:[-_ ]?\d+)?")
_MAX_PERIOD_COUNT = 12  # a larger count indicates identifiers that resemble years

# A directory named after one face, or after the camera file that its frames came from.
_NUMBERED_SOURCE = re.compile(r"(?:face|img|dsc[fn]?|pxl)[-_ ]?\d+")
_NUMBERED_INDIVIDUAL = re.compile(rf"(?:{INDIVIDUAL_WORDS}|cat|user|id)[-_ ]?\d+|[sp]\d\d+")
_EXPRESSION = re.compile(
    r"(no[nt]?)?(happy|happiness|joy|sad|sadness|anger|angry|fear|fearful|afraid|scared"
    r"|disgust(ed)?|surprised?|neutral|normal|contempt|smile|smiling|relaxed|calm|tense|alert"
    r"|pain|sleepy|frown|crying|excited|bored|anxious|aggressive|positive|negative"
    r"|ang?|dis?|fea?|hap?|neu?|sa|sur?)"
)

_ROBOFLOW_HASH = re.compile(r"\.rf\.[0-9a-z]+(?![^/]*/)", re.IGNORECASE)
# S005_001_00000011.png: subject, sequence and frame.
CK_PLUS_FILE_NAME = re.compile(
    r"(?<![a-z\d])(?P<subject>S\d{3})_(?P<sequence>\d{3})_\d{8}", re.IGNORECASE
)
# KA.AN1.39.tiff: subject, class code with the pose number, and image number.
_JAFFE_FILE_NAME = re.compile(
    r"(?<![a-z])(?P<subject>[A-Z]{2})[.-](?P<class_code>AN|DI|FE|HA|NE|SA|SU)\d[.-]\d+",
    re.IGNORECASE,
)
_JAFFE_CLASSES_BY_CODE = {
    name[:2]: name for name in "anger disgust fear happy neutral sadness surprise".split()
}


class FileNameMetadata(NamedTuple):
    """The fields that a public dataset's file name encodes. Others are None."""

    subject: str | None = None
    label: str | None = None


def _split_words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.casefold())


def format_examples(items: Sequence[str]) -> str:
    """Return the count of `items` and the first few, as in `6 (bo, kira, luna, ...)`."""
    examples = [*items[:_MAX_EXAMPLES], "..."] if len(items) > _MAX_EXAMPLES else items
    return f"{len(items):,} ({', '.join(examples)})"


def remove_suffix(file_name: str) -> str:
    """Return `file_name` without its suffix, if it has one. A number is not a suffix."""
    return _SUFFIX.sub("", file_name)


def is_missing_value(text: str) -> bool:
    """Return whether a cell is empty, a spreadsheet error (`#REF!`) or a null marker (`NaN`)."""
    value = text.strip()
    return value not in _GIVEN_NAMES and bool(_MISSING_VALUE.fullmatch(value))


@lru_cache(maxsize=4096)
def parse_identifier(text: str) -> str | None:
    """Return the identifier in `text`, or None for a missing value or a placeholder (`unknown`)."""
    identifier = re.sub(r"^(-?\d+)\.0$", r"\1", text.strip())  # pandas writes 3 as 3.0
    is_placeholder = _PLACEHOLDER_IDENTIFIER.fullmatch(identifier.casefold().replace("_", " "))
    return None if is_placeholder or is_missing_value(identifier) else identifier


def remove_label(text: str, label: str) -> str:
    """Return `text` in lower case, without the word `label`. A numeric label is not removed."""
    if label.isdecimal():
        return text.casefold()
    pattern = rf"(?<![^\W_]){re.escape(label.casefold())}(?![^\W\d_])"
    return re.sub(pattern, "", text.casefold()).strip("-_. ")


@lru_cache(maxsize=4096)
def remove_batch_words(text: str) -> str:
    """Return the words of `text` that may identify an individual, joined by underscores.

    Dates, image sources (`flickr`) and generic words (`img`, `batch_2`) are removed.
    """
    remainder = _NUMBERED_BATCH_TOKEN.sub(" ", text.casefold())
    remainder = _BATCH_TOKEN.sub(" ", remainder)
    return "_".join(_split_words(remainder))


def is_batch_name(name: str) -> bool:
    """Return whether a directory name describes how its files were collected, as `batch_2` does."""
    if _NUMBERED_SOURCE.fullmatch(name.casefold()):
        return False
    remainder = remove_batch_words(name)
    has_batch_word = remainder != "_".join(_split_words(name))
    return not remainder or (has_batch_word and remainder.isdecimal())


def are_period_names(names: Collection[str]) -> bool:
    """Return whether all `names` are years or months. Among others, `april` is an individual."""
    return len(names) <= _MAX_PERIOD_COUNT and all(map(_PERIOD.fullmatch, names))


def is_numbered_individual(name: str) -> bool:
    """Return whether `name` has a form such as `dog1`, `subject_2` or `S03`."""
    return bool(_NUMBERED_INDIVIDUAL.fullmatch(name.casefold()))


def is_expression_name(name: str) -> bool:
    """Return whether any word of `name` is a facial expression, or its abbreviation."""
    return any(map(_EXPRESSION.fullmatch, _split_words(name)))


def parse_roboflow_name(path: str) -> str | None:
    """For `train/a_jpg.rf.<hash>.jpg`, return `a_jpg`, the name of the file that was uploaded."""
    match = _ROBOFLOW_HASH.search(path)
    return path[: match.start()].rpartition("/")[2] if match else None


def parse_file_name(name: str) -> FileNameMetadata:
    """Return the subject and label that a JAFFE or CK+ file name encodes, in any directory."""
    if match := _JAFFE_FILE_NAME.search(name):
        label = _JAFFE_CLASSES_BY_CODE[match["class_code"].lower()]
        return FileNameMetadata(match["subject"].upper(), label)
    if match := CK_PLUS_FILE_NAME.search(name):
        return FileNameMetadata(match["subject"].upper())
    return FileNameMetadata()
