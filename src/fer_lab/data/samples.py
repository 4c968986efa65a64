"""The reader protocol, and the `Dataset` of `Sample` records that every reader returns."""

import hashlib
import os
import re
from abc import abstractmethod
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, Protocol

from fer_lab.data.names import parse_file_name, parse_identifier
from fer_lab.errors import ConfigError, DataError, MissingFileError
from fer_lab.faces.boxes import Box, Species
from fer_lab.io.files import hash_file, hash_value
from fer_lab.types import FloatArray, ImageArray

MAX_SAMPLES = 500_000
MAX_CLASSES = 100

SplitName = Literal["train", "validation", "test"]
SPLIT_NAMES: tuple[SplitName, ...] = ("train", "validation", "test")
_SPLITS_BY_ALIAS: dict[str, SplitName] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "eval", "publictest"), "validation"),
    **dict.fromkeys(("test", "testing", "holdout", "privatetest"), "test"),
}
_SPLIT_NOUNS = "set|data|dataset|split|dir|images|imgs|photos|files|labels|list"
_SPLIT_AFFIXES = re.compile(rf"^({_SPLIT_NOUNS})[-_ ]|[-_ ]?({_SPLIT_NOUNS})$|[-_ ]")


@dataclass(frozen=True, eq=False, slots=True)
class Sample:
    """One labelled image.

    Attributes:
        path: The image's name within its dataset, with `/` as the separator.
        label: The class name.
        source: The image file, or its pixels with shape (height, width) or (height, width, 3).
        subject: The individual in the image. All images of a subject go to one split.
        part: The split that the dataset prescribes, if it does.
        group: Any other key, such as a clip, whose images go to one split.
        box: The face's bounding box, in pixels.
        landmarks: Facial landmarks as (x, y) in pixels, with shape (point_count, 2).
        attributes: Categorical metadata such as breed or age, by attribute name.
        original: A key that the augmented copies of one image share. They go to one split.
    """

    path: str
    label: str
    source: Path | ImageArray
    subject: str | None = None
    part: SplitName | None = None
    group: str | None = None
    box: Box | None = None
    landmarks: FloatArray | None = None
    attributes: Mapping[str, str] = field(default_factory=dict)
    original: str | None = None

    def hash_content(self) -> str:
        """Return the SHA-256 of the file, or of the array's shape and pixels."""
        if not isinstance(self.source, Path):
            content = f"{self.source.shape}".encode() + self.source.tobytes()
            return hashlib.sha256(content).hexdigest()
        try:
            return hash_file(self.source)
        except OSError:  # reported later, with the other unreadable images
            return hash_value(["unreadable", str(self.source)])


@dataclass(frozen=True, eq=False)
class Dataset:
    """From 1 to `MAX_SAMPLES` samples, and the metadata that their reader provides.

    Attributes:
        cropped: Whether the images are face crops already.
        synthetic: Whether the images are generated. Every output of a run then says so.
        notes: Messages for the user on what the reader inferred or excluded.
        species: The species in the images, if known. It selects the face detector.
        group_video_frames: Whether to check numbered files for consecutive video frames.
        stray_labels: A note for each label that is probably mistyped. `ClassSelection` drops its
            samples, unless its settings name the label.
    """

    samples: tuple[Sample, ...]
    cropped: bool = False
    synthetic: bool = False
    notes: tuple[str, ...] = ()
    species: Species | None = None
    group_video_frames: bool = False
    stray_labels: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require_sample_count(len(self.samples))
        if not self.samples:
            raise DataError("The dataset contains no images.")

    def validate_class_count(self) -> None:
        """Raise DataError unless the dataset has from 2 to `MAX_CLASSES` classes."""
        if not 2 <= len(self.classes) <= MAX_CLASSES:
            raise DataError(
                f"A classifier needs 2 to {MAX_CLASSES} classes, and the dataset has "
                f"{len(self.classes)}: {', '.join(self.classes[:5])}."
            )

    @property
    def has_boxes(self) -> bool:
        """Whether every sample has a bounding box."""
        return all(sample.box for sample in self.samples)

    @property
    def subjects_known(self) -> bool:
        """Whether every sample has a subject."""
        return all(sample.subject is not None for sample in self.samples)

    @cached_property
    def classes(self) -> tuple[str, ...]:
        """The distinct labels, sorted."""
        return tuple(sorted({sample.label for sample in self.samples}))

    @cached_property
    def attributes(self) -> dict[str, list[str]]:
        """Each attribute's value per sample. The value is "" where a sample lacks the attribute."""
        names = dict.fromkeys(name for sample in self.samples for name in sample.attributes)
        return {
            name: [sample.attributes.get(name, "") for sample in self.samples] for name in names
        }

    @cached_property
    def digests(self) -> tuple[str, ...]:
        """The content hash of each sample."""
        return tuple(sample.hash_content() for sample in self.samples)

    @cached_property
    def digest(self) -> str:
        """A hash of every image and its metadata but landmarks, independent of `data.root`."""
        rows = [
            (
                sample.path,
                sample.label,
                sample.subject,
                sample.part,
                sample.group,
                sample.box,
                dict(sample.attributes),
                *([sample.original] if sample.original else []),
            )
            for sample in self.samples
        ]
        return hash_value([rows, self.digests])


@dataclass(frozen=True)
class Store:
    """The directories that persist between runs.

    Attributes:
        root: The parent of the named datasets and of `weights/`.
        cache: The cache directory.
    """

    root: Path
    cache: Path

    @classmethod
    def from_environment(cls, cache: Path | None = None) -> "Store":
        """Use $FER_LAB_DATA, or else `./data`. `cache` replaces its `cache/` subdirectory."""
        root = Path(os.environ.get("FER_LAB_DATA") or "data").expanduser().absolute()
        cache_parent = cache.expanduser().absolute() if cache else root / "cache"
        # A subdirectory, since `cache_parent` may contain files that backups must not skip.
        return cls(root, cache_parent / "fer_lab-cache")

    @property
    def weights(self) -> Path:
        return self.root / "weights"

    def locate_dataset(self, name: str, root: Path | None, download_hint: str) -> Path:
        """Return the path of a named dataset.

        Args:
            name: The dataset's directory under `self.root`.
            root: The value of `data.root`, which takes precedence if it is set.
            download_hint: How to obtain the dataset, as a sentence without its final period.

        Raises:
            MissingFileError: The path does not exist.
        """
        path = root or self.root / name
        if not path.exists():
            raise MissingFileError(
                f"There is no {path}. {download_hint} and unpack it there, or set data.root to "
                "its directory or .zip archive, or set FER_LAB_DATA."
            )
        return path


class Reader(Protocol):
    """The component that a `data` config builds."""

    @abstractmethod
    def read(self, store: Store) -> Dataset:
        """Return the samples. Image files are decoded later, so this need not open them."""


def require_sample_count(count: int) -> None:
    """Raise DataError if `count` is over `MAX_SAMPLES`."""
    if count > MAX_SAMPLES:
        raise DataError(f"The dataset exceeds the limit of {MAX_SAMPLES:,} images.")


def number_repeated_paths(samples: list[Sample]) -> list[Sample]:
    """Make the paths unique: the second face in `a.jpg` becomes `a.jpg#2`."""
    path_counts = Counter[str]()
    numbered_samples = []
    for sample in samples:
        path_counts[sample.path] += 1
        number = path_counts[sample.path]
        if number > 1:
            sample = replace(sample, path=f"{sample.path}#{number}")
        numbered_samples.append(sample)
    return numbered_samples


def remove_face_number(path: str) -> str:
    """For `a.jpg#2`, return `a.jpg`."""
    return re.sub(r"#\d+$", "", path)


def parse_split_alias(name: str) -> SplitName | None:
    """Return the split that all of `name` denotes, as `val`, `Training_Set` and `test data` do."""
    return _SPLITS_BY_ALIAS.get(_SPLIT_AFFIXES.sub("", name.strip().lower()))


def parse_subject(text: str, path: str) -> str | None:
    """Return the identifier in `text`, or else the subject that the file name of `path` encodes.

    The fallback keeps JAFFE's subject `NA`, which otherwise parses as a missing value.
    """
    file_name = path.rpartition("/")[2]
    return parse_identifier(text) or parse_file_name(file_name).subject


def _extract_subject(pattern: re.Pattern[str], path: str) -> str:
    """Return the first group of `pattern` in `path`, or else its whole match. "" means none."""
    match = pattern.search(path)
    if match is None:
        return ""
    return match[1 if pattern.groups else 0] or ""


def assign_subjects(samples: list[Sample], pattern: str | None) -> list[Sample]:
    """Return `samples` with the subjects that the regular expression `pattern` finds in the paths.

    The subject is the first group, or else the whole match. Subjects that differ only in letter
    case are merged. If `pattern` is None, the samples are returned unchanged.
    """
    if pattern is None:
        return samples
    try:
        compiled_pattern = re.compile(pattern)
    except re.error as error:
        raise ConfigError(
            f"data.subject={pattern} is not a regular expression: {error}."
        ) from error
    subjects = [_extract_subject(compiled_pattern, sample.path) for sample in samples]
    if "" in subjects:
        raise ConfigError(
            f"data.subject={pattern} finds no subject in {subjects.count('')} of {len(samples)} "
            f"paths, such as {samples[subjects.index('')].path}."
        )
    canonical_names = {subject.casefold(): subject for subject in subjects}
    return [
        replace(sample, subject=parse_subject(canonical_names[subject.casefold()], sample.path))
        for sample, subject in zip(samples, subjects, strict=True)
    ]
