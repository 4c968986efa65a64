"""Recall and false joins of the duplicate search, on real images with seeded augmented copies."""

import argparse
import io
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from fer_lab.data.cache import Cache
from fer_lab.data.dataset_index import index_dataset
from fer_lab.data.images import read_image
from fer_lab.data.readers.directory import DirectoryReader
from fer_lab.data.readers.fer2013 import Fer2013
from fer_lab.data.samples import Dataset, Sample, Store
from fer_lab.execution import InlineWorkers
from fer_lab.progress import Progress
from fer_lab.types import ImageArray, IntArray

MIN_CROP_FRACTION = 0.6
MAX_ROTATION_DEGREES = 20
MIN_COPY_COUNT = 2
MAX_COPY_COUNT = 10
ENHANCEMENT_RANGE = (0.6, 1.4)
JPEG_QUALITY_RANGE = (60, 96)
GREYSCALE_PROBABILITY = 0.2
LONDON_FACE_BOX = (110, 110, 340, 340)


class ImageSubset(NamedTuple):
    """Originals from the dataset `name`, cropped to `box` and reduced to at most `side` pixels."""

    name: str
    include: Callable[[Sample], bool] = lambda sample: True
    side: int = 320
    box: tuple[int, int, int, int] | None = None


def _has_even_subject(sample: Sample) -> bool:
    return int(str(sample.subject)) % 2 == 0


SUBJECT_PATTERNS = {"london": r"/(\d+)_", "cmu_faces": r"^[^/]+"}
_DOGS = ImageSubset("dog_emotion", lambda sample: sample.label in {"happy", "relaxed"})
_FER = ImageSubset("fer2013", lambda sample: sample.path < "row_02000")
_LONDON = ImageSubset("london", _has_even_subject)
_OTHER_DOGS = ImageSubset("dog_emotion", lambda sample: not _DOGS.include(sample))
_OTHER_FER = ImageSubset("fer2013", lambda sample: sample.part == "test")
_OTHER_LONDON = ImageSubset("london", lambda sample: not _has_even_subject(sample))
# Thresholds may be tuned on the development datasets only.
DATASETS = {
    "development": {
        "dogs": [_DOGS],
        "dogs_96": [_DOGS._replace(side=96)],
        "fer2013": [_FER],
        "london": [_LONDON],
        "london_faces_96": [_LONDON._replace(side=96, box=LONDON_FACE_BOX)],
        "london_faces_48": [_LONDON._replace(side=48, box=LONDON_FACE_BOX)],
        "cmu_faces": [ImageSubset("cmu_faces")],
        "mixed": [_DOGS, _FER, _LONDON],
    },
    "held_out": {
        "dogs": [_OTHER_DOGS],
        "genki": [ImageSubset("genki")],
        "genki_96": [ImageSubset("genki", side=96)],
        "genki_64": [ImageSubset("genki", side=64)],
        "fer2013": [_OTHER_FER],
        "london": [_OTHER_LONDON],
        "london_faces_48": [_OTHER_LONDON._replace(side=48, box=LONDON_FACE_BOX)],
        "mixed": [_OTHER_DOGS, _OTHER_FER, _OTHER_LONDON],
    },
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--photos", choices=DATASETS, default="held_out", help="the datasets")
    parser.add_argument("--originals", type=int, default=200, help="the maximum for each dataset")
    parser.add_argument("--seed", type=int, default=0, help="selects images and augmentations")


def _rotate_image(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    centre = (image.width - 1) / 2, (image.height - 1) / 2
    degrees = rng.uniform(-MAX_ROTATION_DEGREES, MAX_ROTATION_DEGREES)
    warp = cv2.getRotationMatrix2D(centre, degrees, 1)
    border = cv2.BORDER_CONSTANT if rng.random() < 0.5 else cv2.BORDER_REFLECT
    return Image.fromarray(cv2.warpAffine(np.asarray(image), warp, image.size, borderMode=border))


def _crop_image(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Return a random crop, enlarged to the size of `image`."""
    fraction = rng.uniform(MIN_CROP_FRACTION, 1)
    left, top = rng.uniform(0, 1 - fraction, 2) * image.size
    box = left, top, left + fraction * image.width, top + fraction * image.height
    return image.resize(image.size, box=box)


def augment_image(image: Image.Image, rng: np.random.Generator) -> ImageArray:
    """Crop and rotate in either order, mirror, change the colours, and compress as JPEG."""
    transforms = (_crop_image, _rotate_image)
    for index in rng.permutation(len(transforms)):
        image = transforms[index](image, rng)
    if rng.random() < 0.5:
        image = ImageOps.mirror(image)
    for enhancer in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
        image = enhancer(image).enhance(rng.uniform(*ENHANCEMENT_RANGE))
    if rng.random() < GREYSCALE_PROBABILITY:
        image = ImageOps.grayscale(image)
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=int(rng.integers(*JPEG_QUALITY_RANGE)))
    return np.asarray(Image.open(buffer).convert("RGB"))


def _read_dataset(name: str) -> Dataset:
    store = Store.from_environment()
    if name == "fer2013":
        return Fer2013().read(store)
    root = store.locate_dataset(name, None, f"Download {name}")
    return DirectoryReader(root, SUBJECT_PATTERNS.get(name)).read(store)


def read_originals(
    subset: ImageSubset, count: int, rng: np.random.Generator
) -> list[tuple[str, Image.Image]]:
    """Return up to `count` images, each with its identity: its subject, or else its path."""
    samples = [sample for sample in _read_dataset(subset.name).samples if subset.include(sample)]
    originals = []
    for index in rng.permutation(len(samples))[:count]:
        sample = samples[index]
        image = Image.fromarray(read_image(sample.source)).crop(subset.box)
        image.thumbnail((subset.side, subset.side))
        originals.append((sample.subject or sample.path, image))
    return originals


def make_copies(
    originals: Sequence[Image.Image], rng: np.random.Generator
) -> tuple[list[ImageArray], IntArray]:
    """Return augmented copies and half of `originals`, and each image's index in `originals`."""
    images = []
    original_indices = []
    for index, original in enumerate(originals):
        copy_count = rng.integers(MIN_COPY_COUNT, MAX_COPY_COUNT + 1)
        versions = [augment_image(original, rng) for _ in range(copy_count)]
        if rng.random() < 0.5:
            versions.append(np.asarray(original))
        images += versions
        original_indices += [index] * len(versions)
    return images, np.array(original_indices)


def _find_groups(images: Sequence[ImageArray]) -> IntArray:
    samples = tuple(Sample(str(index), "image", image) for index, image in enumerate(images))
    with tempfile.TemporaryDirectory() as directory:
        cache = Cache(Path(directory), InlineWorkers(), Progress())
        return index_dataset(Dataset(samples), cache).groups


def _count_false_joins(groups: IntArray, identities: IntArray) -> int:
    """Return the number of identities in each group beyond the first, summed over the groups."""
    return len(set(zip(groups, identities, strict=True))) - len(set(groups))


def _measure_dataset(subsets: list[ImageSubset], original_count: int, seed: int) -> dict[str, Any]:
    rng = np.random.default_rng(seed)
    rows = []
    for subset in subsets:
        rows += read_originals(subset, original_count // len(subsets), rng)
    identity_names, originals = zip(*rows, strict=True)
    _, identities = np.unique(identity_names, return_inverse=True)
    images, original_indices = make_copies(originals, rng)

    start_time = time.process_time()
    groups = _find_groups(images)
    cpu_seconds = time.process_time() - start_time

    # For each original, the number of its versions in each group.
    group_sizes = [
        np.bincount(groups[original_indices == index]) for index in range(len(originals))
    ]
    joined_pair_count = sum(sizes @ (sizes - 1) for sizes in group_sizes)
    total_pair_count = sum(sizes.sum() * (sizes.sum() - 1) for sizes in group_sizes)
    # The originals may include duplicates, which count as false joins even without augmentation.
    original_groups = _find_groups([np.asarray(original) for original in originals])
    return {
        "originals": len(originals),
        "images": len(images),
        "originals_in_one_group": sum(bool(sizes.max() == sizes.sum()) for sizes in group_sizes),
        "pair_recall": round(float(joined_pair_count / total_pair_count), 3),
        "false_joins": _count_false_joins(groups, identities[original_indices]),
        "false_joins_unaugmented": _count_false_joins(original_groups, identities),
        "cpu_seconds": round(cpu_seconds, 1),
    }


def measure(arguments: argparse.Namespace) -> dict[str, Any]:
    results = {}
    for name, subsets in DATASETS[arguments.photos].items():
        results[name] = _measure_dataset(subsets, arguments.originals, arguments.seed)
        print(f"{name}: {results[name]}", flush=True)
    return {"photos": arguments.photos, "sets": results}
