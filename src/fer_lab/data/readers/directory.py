"""`data=folder`: one subdirectory per class, or an export of Roboflow or in YOLO's format."""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from PIL import Image

from fer_lab.data.cache import CACHE_VERSION, open_cache
from fer_lab.data.class_selection import NameCanonicalizer
from fer_lab.data.images import IMAGE_SUFFIXES
from fer_lab.data.names import parse_file_name
from fer_lab.data.readers.class_level import find_class_level
from fer_lab.data.readers.listing import list_files, normalize_path, remove_second_copy
from fer_lab.data.readers.roboflow import read_roboflow_tables, remove_unlabelled_samples
from fer_lab.data.readers.yolo import read_yolo_export
from fer_lab.data.readers.yolo_config import YAML_SUFFIXES
from fer_lab.data.samples import (
    Dataset,
    Sample,
    Store,
    assign_subjects,
    parse_split_alias,
    require_sample_count,
)
from fer_lab.data.splitting.given_split import (
    Directories,
    assign_given_splits,
    separate_split_directories,
)
from fer_lab.data.splitting.grouping import infer_groups
from fer_lab.errors import ConfigError, DataError, UnwritableDirectoryError, UserError
from fer_lab.faces.video import VIDEO_SUFFIXES, read_frames, select_key_frame
from fer_lab.io.checksums import fill_cache_directory
from fer_lab.types import PositiveInt

# S005/001/S005_001_*: CK+ as it is distributed, by subject and sequence.
_CK_PLUS_PATH = re.compile(
    r"(?:^|^cohn-kanade-images/|/cohn-kanade-images/)(S\d{3})/(\d{3})/\1_\2_"
)
# Below this fraction of the top-level directories, a split alias is an individual such as Val.
_MIN_SPLIT_DIRECTORY_FRACTION = 0.25
_KEY_FRAME_FILE = "key_frame.png"
_DECODER_THREAD_COUNT = 2


@dataclass(frozen=True)
class DirectoryReader:
    """Reads a directory tree in which one level names the class, or an export with its labels.

    Attributes:
        root: The dataset's directory, or the `data.yaml` in it.
        subject: A regular expression that finds the subject in each path.
        cropped: Whether the images are face crops already.
        clips: Whether to read each video as its key frame. None does so only if the videos
            outnumber the images, which excludes the videos of Live Photos.
        class_level: The directory level that names the class, from 1. None infers it, and
            first looks for the tables or label files of an export.
        infer_groups: Whether to infer individuals and clips from the paths.
    """

    root: Path
    subject: str | None = None
    cropped: bool = False
    clips: bool | None = None
    class_level: PositiveInt | None = None
    infer_groups: bool = True

    def read(self, store: Store) -> Dataset:
        root, config_file = self.root, None
        if root.suffix.lower() in YAML_SUFFIXES and root.is_file():
            root, config_file = root.parent, root
        files = list_files(root, IMAGE_SUFFIXES | VIDEO_SUFFIXES)
        require_sample_count(len(files))
        files, copy_notes = remove_second_copy(files, root)
        images = [file for file in files if not _is_video(file)]
        export = None
        if self.class_level is None:
            export = read_roboflow_tables(root, images) or read_yolo_export(
                root, images, config_file
            )
        samples, notes = export or self._read_images_and_clips(root, files, images, store)
        samples, unlabelled_notes = remove_unlabelled_samples(samples)
        notes += copy_notes + unlabelled_notes
        samples = assign_subjects(samples, self.subject)
        if self.infer_groups and samples:
            samples, group_notes = infer_groups(samples)
            notes += group_notes
        return Dataset(
            tuple(samples),
            cropped=self.cropped,
            notes=tuple(notes),
            group_video_frames=self.infer_groups,
        )

    def _read_images_and_clips(
        self, root: Path, files: list[Path], images: list[Path], store: Store
    ) -> tuple[list[Sample], list[str]]:
        samples, notes = _label_files(root, files, self.class_level)
        clip_count = sum(_is_video(Path(sample.path)) for sample in samples)
        use_clips = clip_count > len(samples) / 2 if self.clips is None else self.clips
        if use_clips:
            extract = partial(_extract_key_frame, cache_directory=store.cache)
            with ThreadPoolExecutor(_DECODER_THREAD_COUNT) as executor:
                samples = list(executor.map(extract, samples))
        elif clip_count:
            # Label again, so that the videos have no influence on the inferred layout.
            samples, notes = _label_files(root, images, self.class_level)
            notes.append(
                f"Video clips were left out: {clip_count}. data.clips=true uses their key frames."
            )
        return samples, notes


def read_class_directories(root: Path) -> tuple[list[Sample], tuple[str, ...]]:
    """Return the images under `root`, labelled by their directories, and notes for the user."""
    files, copy_notes = remove_second_copy(list_files(root), root)
    samples, notes = _label_files(root, files, class_level=None)
    return samples, (*notes, *copy_notes)


def _label_files(
    root: Path, files: Sequence[Path], class_level: int | None
) -> tuple[list[Sample], list[str]]:
    """Label each file by its class directory, and apply any given split.

    Args:
        root: The dataset's directory.
        files: The files under it.
        class_level: The directory level that names the class, from 1. Directories that wrap the
            whole dataset or denote a split are not counted. None infers the level.

    Returns:
        The samples, sorted by path, and notes on the split and on files without a class.
    """
    paths = [tuple(map(normalize_path, file.relative_to(root).parts)) for file in files]
    if any(_CK_PLUS_PATH.search("/".join(path)) for path in paths):
        raise ConfigError(f"{root} contains CK+ by subject, and not by class. Use data=ckplus.")
    directories = _list_class_candidates([path[:-1] for path in paths], root)
    level = class_level - 1 if class_level else find_class_level(directories, root)

    samples = []
    unlabelled_paths = []
    class_names = NameCanonicalizer()
    for path, file, candidates in sorted(zip(paths, files, directories, strict=True)):
        metadata = parse_file_name(file.name)
        label = candidates[level] if level < len(candidates) else metadata.label
        if label:
            label = class_names.canonicalize(label)
            samples.append(Sample("/".join(path), label, file, metadata.subject))
        else:
            unlabelled_paths.append("/".join(path))
    if not samples:
        raise DataError(
            f"{root} has no subdirectories with images. It needs one per class, such as "
            f"{root / 'happy' / 'rex.jpg'}, or Roboflow's _classes.csv, or YOLO's label files."
        )

    samples, notes = assign_given_splits(samples, root)
    if unlabelled_paths:
        notes.append(
            f"Images outside any class directory were left out: {len(unlabelled_paths)}, such as "
            f"{unlabelled_paths[0]}."
        )
    return samples, notes


def _remove_wrapper_directories(paths: Sequence[Directories]) -> list[Directories]:
    """Remove the leading directories that wrap the whole dataset, as an archive's root does."""
    depth = 0
    while True:
        nested_paths = [path for path in paths if len(path) > depth]
        if len({path[depth] for path in nested_paths}) != 1:
            break
        # A directory that directly contains half of its files is the only class, not a wrapper.
        deeper_count = sum(len(path) > depth + 1 for path in nested_paths)
        if deeper_count <= len(nested_paths) / 2:
            break
        depth += 1
    return [path[depth:] for path in paths]


def _reject_mixed_directories(paths: Sequence[Directories], root: Path) -> None:
    """Raise DataError if only some of the top-level directories denote splits."""
    top_names = {path[0] for path in paths if path}
    split_names = set(filter(parse_split_alias, top_names))
    other_names = top_names - split_names
    if other_names and len(split_names) >= _MIN_SPLIT_DIRECTORY_FRACTION * len(top_names):
        raise DataError(
            f"{root} mixes split directories ({', '.join(sorted(split_names))}) with others "
            f"({', '.join(sorted(other_names)[:5])}). Keep only one kind there."
        )


def _list_class_candidates(paths: Sequence[Directories], root: Path) -> list[Directories]:
    """Return each of `paths` without the directories that wrap the dataset or denote a split."""
    paths = _remove_wrapper_directories(paths)
    _reject_mixed_directories(paths, root)
    separated_paths = separate_split_directories(paths)
    # A wrapper may also lie inside the splits, as in `train/images/happy/`.
    return _remove_wrapper_directories([separated_paths[path].directories for path in paths])


def _is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def _extract_key_frame(sample: Sample, cache_directory: Path) -> Sample:
    """Return `sample` with its cached key frame as the source, if it is a readable video."""
    video_file = sample.source
    if not (isinstance(video_file, Path) and _is_video(video_file)):
        return sample

    def write_key_frame(directory: Path) -> None:
        key_frame = select_key_frame(read_frames(video_file))
        Image.fromarray(key_frame.pixels).save(directory / _KEY_FRAME_FILE, compress_level=1)

    directory = open_cache(cache_directory) / f"key_frames-{CACHE_VERSION}" / sample.hash_content()
    try:
        fill_cache_directory(directory, write_key_frame)
    except UnwritableDirectoryError:
        raise
    except UserError:  # the video is skipped and reported later, like any unreadable image
        return sample
    return replace(sample, source=directory / _KEY_FRAME_FILE)
