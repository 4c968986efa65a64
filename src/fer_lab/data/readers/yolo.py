"""Reads a YOLO export, in which each line of an image's label file is one sample.

A line is a class index, followed by a box (centre x, centre y, width, height) or by a polygon's
points, as fractions of the upright image. As in Ultralytics, the label file of `images/a/b.jpg` is
`labels/a/b.txt`. Darknet and labelImg put it beside the image.
"""

import os
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from fer_lab.data.class_selection import NameCanonicalizer
from fer_lab.data.images import read_image_size
from fer_lab.data.names import (
    format_examples,
    is_batch_name,
    is_expression_name,
    parse_file_name,
    remove_suffix,
)
from fer_lab.data.readers.listing import get_sample_path
from fer_lab.data.readers.yolo_config import YoloConfig, apply_config_splits, find_config_files
from fer_lab.data.samples import Sample, number_repeated_paths, require_sample_count
from fer_lab.data.splitting.given_split import assign_given_splits, separate_split_directories
from fer_lab.errors import DataError
from fer_lab.faces.boxes import Box
from fer_lab.io.tables import read_text

_MIN_EXPRESSION_FRACTION = 1 / 3  # of the directories; an individual may be called Happy
_LABEL_DIRECTORY_NAMES = ("labels", "Labels", "LABELS")
_BOX_VALUE_COUNTS = (4, 5)  # the fifth is a detector's confidence
_COORDINATE_TOLERANCE = 0.1  # a box may extend past its image
_MIN_BOX_SIDE = 2  # pixels
_MAX_LABEL_FILE_BYTES = 10**6


def read_yolo_export(
    root: Path, images: Sequence[Path], config_file: Path | None
) -> tuple[list[Sample], list[str]] | None:
    """Return a sample per box and notes for the user, or None if `root` is not a YOLO export.

    `config_file` is the YAML file that the user named. None finds each directory's nearest one.
    """
    label_files, orphan_files = _find_label_files(images)
    has_label_directory = any(file.parent != image.parent for image, file in label_files.items())
    if not label_files:
        return None
    label_directories = [file.parent for file in label_files.values()]
    directory_names = _list_class_directory_names(root, images)
    try:
        config_files: Mapping[Path, Path | None] = (
            dict.fromkeys(label_directories, config_file)
            if config_file
            else find_config_files(label_directories, root)
        )
        configs = {file: YoloConfig.read(file) for file in dict.fromkeys(config_files.values())}
    except DataError:
        if _are_expressions(directory_names) and not has_label_directory:  # text may be captions
            return None
        raise
    if not has_label_directory and not any(configs):
        return None
    box_names = {name for config in configs.values() for name in (config.names or {}).values()}
    if directory_names and _are_directories_classes(
        directory_names, box_names, has_label_directory
    ):
        return None

    samples: list[Sample] = []
    problems: list[str] = []
    unlabelled_paths = []
    class_names = NameCanonicalizer()
    for image in images:
        path = get_sample_path(image, root)
        faces: list[tuple[str, Box]] = []
        if file := label_files.get(image):
            faces, file_problems = _read_label_file(file, configs[config_files[file.parent]], image)
            problems += [f"{os.path.relpath(file, root)}{problem}" for problem in file_problems]
        if not faces:
            unlabelled_paths.append(path)
        subject = parse_file_name(image.name).subject
        for label, box in faces:
            samples.append(Sample(path, class_names.canonicalize(label), image, subject, box=box))
        require_sample_count(len(samples) + len(problems))
    if not samples:
        cause = f" Invalid lines: {format_examples(problems)}." if problems else ""
        raise DataError(f"{root} is a YOLO export whose label files contain no box.{cause}")

    samples, notes = assign_given_splits(sorted(samples, key=lambda sample: sample.path), root)
    if not notes and len(configs) == 1:
        samples, notes = apply_config_splits(samples, root, *configs.values())
    if any(config.names is None for config in configs.values()):
        notes.append(
            "No data.yaml or classes.txt names the classes, so they are numbers. data.rename "
            "names them."
        )
    exclusions = {
        "Invalid lines of label files": problems,
        "Images without a box": unlabelled_paths,
        "Label files without an image": [os.path.relpath(file, root) for file in orphan_files],
    }
    for description, items in exclusions.items():
        if items:
            notes.append(f"{description} were left out: {format_examples(items)}.")
    return number_repeated_paths(samples), notes


def _find_label_directory(image_directory: Path) -> Path:
    """Return the path with its last `images` replaced by `labels` if that exists, or else as is."""
    for directory in (image_directory, *image_directory.parents):
        if directory.name.lower() == "images":
            for name in _LABEL_DIRECTORY_NAMES:
                candidate = directory.with_name(name) / image_directory.relative_to(directory)
                if candidate.is_dir():
                    return candidate
            break
    return image_directory


def _find_label_files(images: Sequence[Path]) -> tuple[dict[Path, Path], list[Path]]:
    """Return the label file of each image that has one, and the label files of no image."""
    images_by_directory = defaultdict(list)
    for image in images:
        images_by_directory[image.parent].append(image)
    label_files = {}
    orphan_files = []
    for image_directory, directory_images in images_by_directory.items():
        directory = _find_label_directory(image_directory)
        files_by_stem = {
            name[: -len(".txt")]: directory / name
            for name in sorted(os.listdir(directory))
            if name.lower().endswith(".txt") and not name.startswith(".")
        }
        stems = {image: remove_suffix(image.name) for image in directory_images if files_by_stem}
        for image, stem in stems.items():
            if file := files_by_stem.get(stem) or files_by_stem.get(image.name):
                label_files[image] = file
        orphan_files += [file for stem, file in files_by_stem.items() if stem != "classes"]
    used_files = set(label_files.values())
    return label_files, [file for file in orphan_files if file not in used_files]


def _list_class_directory_names(root: Path, images: Sequence[Path]) -> set[str]:
    """Return the names that distinguish the images' directories, other than splits and batches."""
    directories = {image.parent for image in images}
    paths = separate_split_directories(path.relative_to(root).parts for path in directories)
    distinct_names = {
        tuple(name.casefold() for name in path.directories if not is_batch_name(name))
        for path in paths.values()
    }
    name_sets = [set(names) for names in distinct_names if names]
    return set.union(*name_sets) - set.intersection(*name_sets) if name_sets else set()


def _are_expressions(names: set[str]) -> bool:
    return sum(map(is_expression_name, names)) > _MIN_EXPRESSION_FRACTION * len(names)


def _are_directories_classes(
    directory_names: set[str], box_names: set[str], has_label_directory: bool
) -> bool:
    """Return whether the directories give the classes, and the boxes only mark faces or parts."""
    if len(box_names) < 2:
        return True
    directories_are_expressions = _are_expressions(directory_names)
    if directories_are_expressions != any(map(is_expression_name, box_names)):
        return directories_are_expressions
    return not has_label_directory


def _read_label_file(
    file: Path, config: YoloConfig, image: Path
) -> tuple[list[tuple[str, Box]], list[str]]:
    """Return the distinct labels and boxes in pixels, and a description of each invalid line."""
    if file.stat().st_size > _MAX_LABEL_FILE_BYTES:
        return [], [f": over the limit of {_MAX_LABEL_FILE_BYTES:,} bytes"]
    try:
        lines = read_text(file).splitlines()
    except DataError:
        return [], [": not text"]
    size = read_image_size(image) if lines else None
    line_numbers: dict[tuple[str, Box], int] = {}
    problems = []
    for line_number, line in enumerate(lines, 1):
        if line.strip():
            try:
                label, box = _parse_line(line, config.names, config.has_keypoints)
                # An unreadable image keeps its fractions, and is skipped and reported later.
                line_numbers.setdefault(
                    (label, _scale_box(box, size) if size else box), line_number
                )
            except ValueError as error:
                problems.append(f", line {line_number}: {error}")
    label_counts = Counter(box for _, box in line_numbers)
    for (_, box), line_number in line_numbers.items():
        if label_counts[box] > 1:
            problems.append(f", line {line_number}: another line gives its box another class")
    return [(label, box) for label, box in line_numbers if label_counts[box] == 1], problems


def _parse_line(line: str, names: Mapping[int, str] | None, has_keypoints: bool) -> tuple[str, Box]:
    """Return the label, and the box in fractions of the image. Raise ValueError with the reason."""
    try:
        class_index, *values = (float(word.replace(",", ".")) for word in line.split())
    except ValueError:
        raise ValueError("not numbers separated by spaces") from None
    if class_index < 0 or not class_index.is_integer():
        raise ValueError(f"{class_index:g} is not a class index")
    if names is not None and class_index not in names:
        raise ValueError(f"class {class_index:g} has no name")
    label = names[int(class_index)] if names else str(int(class_index))
    return label, _parse_box(values[:4] if has_keypoints else values)


def _parse_box(values: list[float]) -> Box:
    is_box = len(values) in _BOX_VALUE_COUNTS
    if not is_box and (len(values) < 6 or len(values) % 2):
        raise ValueError(f"{len(values)} coordinates are neither a box nor a polygon")
    coordinates = values[:4] if is_box else values
    if not all(abs(value - 0.5) <= 0.5 + _COORDINATE_TOLERANCE for value in coordinates):
        raise ValueError("the coordinates are not fractions from 0 to 1")
    if is_box:
        x, y, width, height = coordinates
        return Box(x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    return Box(min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2]))


def _scale_box(box: Box, size: tuple[int, int]) -> Box:
    width, height = size
    scaled = Box(box.left * width, box.top * height, box.right * width, box.bottom * height)
    if min(scaled.right - scaled.left, scaled.bottom - scaled.top) < _MIN_BOX_SIDE:
        raise ValueError(f"the box is under {_MIN_BOX_SIDE} pixels wide or high")
    return scaled
