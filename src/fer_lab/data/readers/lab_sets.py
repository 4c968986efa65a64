"""Datasets of posed expressions, whose paths name the subject: CK+, JAFFE, Oulu-CASIA and CMU.

In each reader, `root` is the dataset's directory. None means `$FER_LAB_DATA/<name>`.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from fer_lab.data.names import CK_PLUS_FILE_NAME, parse_file_name, remove_suffix
from fer_lab.data.readers.directory import read_class_directories
from fer_lab.data.readers.listing import get_sample_path, list_files
from fer_lab.data.samples import Dataset, Sample, Store
from fer_lab.errors import DataError
from fer_lab.io.tables import read_text
from fer_lab.types import PositiveInt

_CK_PLUS_HINT = (
    "Apply for CK+ to Jeffrey Cohn's group at the University of Pittsburgh (jeffcohn.net)"
)
_JAFFE_HINT = "Apply for JAFFE at zenodo.org/records/3451524"
_OULU_CASIA_HINT = "Apply for Oulu-CASIA NIR&VIS to the University of Oulu's CMVS"
_CMU_FACES_HINT = "Download CMU Face Images from the UCI Machine Learning Repository"
# The keys are floats, since the label files contain text such as 3.0000000e+00.
_CK_PLUS_CLASSES: dict[float, str] = dict(
    enumerate("neutral anger contempt disgust fear happy sadness surprise".split())
)


def _match_images(root: Path, pattern: str) -> Iterator[tuple[Path, re.Match[str]]]:
    """Yield each image under `root` whose full path contains `pattern`, and the match."""
    for file in list_files(root):
        if match := re.search(pattern, file.as_posix(), re.IGNORECASE):
            yield file, match


def _create_dataset(
    samples: list[Sample],
    root: Path,
    example_path: str,
    cropped: bool = False,
    notes: tuple[str, ...] = (),
) -> Dataset:
    """Raise DataError, with `example_path` as the expected layout, if `samples` is empty."""
    if not samples:
        raise DataError(
            f"{root} does not contain this dataset, which has files such as {example_path}."
        )
    return Dataset(tuple(samples), cropped=cropped, notes=notes, species="human")


def _get_sequence_key(match: re.Match[str]) -> tuple[str, str]:
    return match["subject"].upper(), match["sequence"]


def _read_ck_plus_label(file: Path) -> str:
    text = read_text(file)  # outside `try`, since its DataError is a ValueError
    try:
        return _CK_PLUS_CLASSES[float(text)]
    except (ValueError, KeyError):
        raise DataError(f"{file} does not contain one class number from 0 to 7.") from None


def _read_ck_plus_labels(root: Path) -> dict[tuple[str, str], str]:
    """Return the labels by subject and sequence. Many sequences have none."""
    labels = {}
    for file in list_files(root, {".txt"}):
        match = CK_PLUS_FILE_NAME.match(file.name)
        if match and file.stem.lower().endswith("_emotion"):
            labels[_get_sequence_key(match)] = _read_ck_plus_label(file)
    return labels


@dataclass(frozen=True)
class CkPlus:
    """Reads the labelled sequences of CK+, each of which goes from neutral to a peak expression.

    Attributes:
        frames: The number of frames to take from the end of each sequence.
        neutral: Whether to add the first frame of each sequence, labelled `neutral`.
    """

    root: Path | None = None
    frames: PositiveInt = 1
    neutral: bool = False

    def read(self, store: Store) -> Dataset:
        root = store.locate_dataset("ckplus", self.root, _CK_PLUS_HINT)
        labels = _read_ck_plus_labels(root)
        pattern = r"/(?P<subject>S\d{3})_(?P<sequence>\d{3})_\d{8}(\.\w+)?$"
        files_by_sequence = defaultdict(list)
        for file, match in _match_images(root, pattern):
            files_by_sequence[_get_sequence_key(match)].append(file)
        samples = []
        for (subject, sequence), files in files_by_sequence.items():
            label = labels.get((subject, sequence))
            if label is None:
                continue
            if self.neutral:
                file = files.pop(0)
                samples.append(Sample(get_sample_path(file, root), "neutral", file, subject))
            for file in files[-self.frames :]:
                samples.append(Sample(get_sample_path(file, root), label, file, subject))
        example_path = "cohn-kanade-images/S005/001/S005_001_00000011.png, and Emotion/ beside them"
        return _create_dataset(samples, root, example_path)


@dataclass(frozen=True)
class CkPlus48:
    """Reads CK+48: face crops of CK+ in one directory per class."""

    root: Path | None = None

    def read(self, store: Store) -> Dataset:
        root = store.locate_dataset("ckplus48", self.root, f"{_CK_PLUS_HINT}, then get CK+48")
        # A common archive contains the dataset twice, under CK+48/ and ck/CK+48/.
        directory = root / "CK+48" if (root / "CK+48").is_dir() else root
        samples, notes = read_class_directories(directory)
        for sample in samples:
            if not sample.subject:
                raise DataError(f"{sample.path} in {root} is not named like S010_004_00000017.png.")
        example_path = "happy/S010_004_00000017.png"
        return _create_dataset(samples, root, example_path, cropped=True, notes=notes)


@dataclass(frozen=True)
class Jaffe:
    """Reads JAFFE, whose file names encode the subject and the class."""

    root: Path | None = None

    def read(self, store: Store) -> Dataset:
        root = store.locate_dataset("jaffe", self.root, _JAFFE_HINT)
        files = [file for file in list_files(root) if parse_file_name(file.name).label]
        # A download may contain the images twice: in another directory, or in another format.
        files_by_stem: dict[str, Path] = {}
        for file in sorted(files, key=lambda file: len(file.parts)):
            files_by_stem.setdefault(remove_suffix(file.name).casefold(), file)
        samples = []
        for file in sorted(files_by_stem.values()):
            subject, label = parse_file_name(file.name)
            samples.append(Sample(get_sample_path(file, root), str(label), file, subject))
        copy_count = len(files) - len(samples)
        notes = (f"Files that repeat an image's name were left out: {copy_count}.",)
        return _create_dataset(samples, root, "KA.AN1.39.tiff", notes=notes if copy_count else ())


@dataclass(frozen=True)
class OuluCasia:
    """Reads the sequences of Oulu-CASIA for one camera and one illumination.

    The ready crops, in `VL_Acropped/` and `NI_Acropped/`, are read if `root` has no originals.

    Attributes:
        camera: VL for visible light, or NI for near infrared.
        light: The illumination.
        frames: The number of frames to take from the end of each sequence.
    """

    root: Path | None = None
    camera: Literal["VL", "NI"] = "VL"
    light: Literal["Strong", "Weak", "Dark"] = "Strong"
    frames: PositiveInt = 1

    def read(self, store: Store) -> Dataset:
        root = store.locate_dataset("oulu_casia", self.root, _OULU_CASIA_HINT)
        pattern = (
            rf"/{self.camera}(?P<crops>_A?cropped)?/{self.light}"
            r"/(?P<subject>P\d+)/(?P<label>\w+)/(?P<frame>\d+)(\.\w+)?$"
        )
        matches = list(_match_images(root, pattern))
        original_matches = [(file, match) for file, match in matches if not match["crops"]]
        frames_by_sequence = defaultdict(list)
        for file, match in original_matches or matches:
            key = (match["subject"].upper(), match["label"].lower())
            frame_number = int(match["frame"])
            frames_by_sequence[key].append((frame_number, get_sample_path(file, root), file))
        samples = []
        for (subject, label), frames in frames_by_sequence.items():
            for _, path, file in sorted(frames)[-self.frames :]:
                samples.append(Sample(path, label, file, subject))
        example_path = f"OriginalImg/{self.camera}/{self.light}/P012/Anger/000.jpeg"
        return _create_dataset(samples, root, example_path, cropped=not original_matches)


@dataclass(frozen=True)
class CmuFaces:
    """Reads CMU Face Images at full resolution, without the downscaled `*_2` and `*_4` copies."""

    root: Path | None = None

    def read(self, store: Store) -> Dataset:
        root = store.locate_dataset("cmu_faces", self.root, _CMU_FACES_HINT)
        pattern = r"/([a-z\d]+)_([a-z]+)_([a-z]+)_(open|sunglasses)(?:\.\w+)?$"
        samples = []
        for file, match in _match_images(root, pattern):
            subject, pose, label, eyes = (group.lower() for group in match.groups())
            path = get_sample_path(file, root)
            attributes = {"pose": pose, "eyes": eyes}
            samples.append(Sample(path, label, file, subject, attributes=attributes))
        return _create_dataset(samples, root, "an2i/an2i_left_angry_open.pgm")
