"""Computes the arrays that a run stores for its report: sample crops, mistakes, occlusion maps."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from fer_lab.data.augmentation import Augment
from fer_lab.data.preprocessing import PreprocessedDataset
from fer_lab.data.samples import SplitName
from fer_lab.evaluation.occlusion import compute_occlusion_map
from fer_lab.execution import Workers
from fer_lab.models.base import Classifier
from fer_lab.pipeline.inputs import InputPipeline
from fer_lab.progress import Progress
from fer_lab.types import FloatArray, ImageArray, IntArray

_SAMPLES_PER_CLASS = 10
_MAX_SAMPLE_CLASSES = 10
_MAX_MISTAKES = 16
_OCCLUSION_IMAGE_COUNT = 8
_OCCLUSION_GRID_SIZE = 8
_ENCODED_OCCLUSION_GRID_SIZE = 5  # coarser, since each occluded image must be encoded
_OCCLUSION_CHUNK_COUNT = 2  # fixed, so that the maps do not depend on the worker count
_MIN_PARALLEL_SECONDS_PER_MAP = 1.5


def _get_crops(data: PreprocessedDataset, inputs: InputPipeline, indices: IntArray) -> ImageArray:
    if inputs.encoding is None:
        return data.inputs[indices]
    silent_cache = replace(data.detections.cache, progress=Progress())
    crops, _ = replace(data.detections, cache=silent_cache).crop_images(indices, inputs.spec)
    return crops


def _fit_count_to_row(count: int, inputs: InputPipeline) -> int:
    """A face beside its frame is twice as wide, so half as many fit in a figure."""
    return count // 2 if inputs.spec.with_frame else count


def _shuffle_by_class(
    data: PreprocessedDataset, split_name: SplitName, rng: np.random.Generator
) -> list[IntArray]:
    """Return the split's sample indices in random order, as one array per class."""
    indices = data.get_indices(split_name)
    labels = data.split.labels[indices]
    return [rng.permutation(indices[labels == label]) for label in np.unique(labels)]


def sample_training_crops(
    data: PreprocessedDataset, inputs: InputPipeline, augment: Augment
) -> dict[str, Any]:
    """Return a row of crops per class, and a row of augmentations of each row's first crop."""
    rng = np.random.default_rng(0)
    count = _fit_count_to_row(_SAMPLES_PER_CLASS, inputs)
    class_indices = _shuffle_by_class(data, "train", rng)[:_MAX_SAMPLE_CLASSES]
    indices = np.concatenate([np.resize(members, count) for members in class_indices])
    crops = np.array(np.split(_get_crops(data, inputs, indices), len(class_indices)))
    augmented = [augment(row[:1].repeat(count - 1, axis=0), rng) for row in crops]
    return {"crops": crops, "augmented": np.concatenate([crops[:, :1], augmented], axis=1)}


def collect_mistakes(
    data: PreprocessedDataset, inputs: InputPipeline, probabilities: FloatArray
) -> dict[str, Any]:
    """Return the most confident mistakes. `probabilities` has shape (test images, classes)."""
    test_indices = data.get_indices("test")
    wrong_rows = np.flatnonzero(probabilities.argmax(axis=1) != data.split.labels[test_indices])
    order = np.argsort(-probabilities[wrong_rows].max(axis=1), kind="stable")
    rows = wrong_rows[order][:_MAX_MISTAKES]
    return {"mistakes": _get_crops(data, inputs, test_indices[rows]), "mistake_rows": rows}


def compute_occlusion_maps(
    data: PreprocessedDataset,
    inputs: InputPipeline,
    split_name: SplitName,
    load_classifier: Callable[[], Classifier],
    workers: Workers,
) -> dict[str, Any]:
    """Return occlusion maps of a few images, which are taken from each class in turn."""
    count = _fit_count_to_row(_OCCLUSION_IMAGE_COUNT, inputs)
    class_indices = _shuffle_by_class(data, split_name, np.random.default_rng(0))
    interleaved = [
        members[rank] for rank in range(count) for members in class_indices if rank < len(members)
    ]
    indices = np.array(interleaved[:count])
    crops = _get_crops(data, inputs, indices)
    encoder = inputs.encoding.encoder if inputs.encoding else None
    grid_size = _ENCODED_OCCLUSION_GRID_SIZE if encoder else _OCCLUSION_GRID_SIZE

    def compute_chunk(chunk: ImageArray) -> list[tuple[int, FloatArray]]:
        classifier = load_classifier()
        return [compute_occlusion_map(classifier, encoder, crop, grid_size) for crop in chunk]

    results = []
    chunk_count = _OCCLUSION_CHUNK_COUNT
    if encoder:
        workers = workers.local  # an encoder's weights are on this machine
    else:
        # A second worker must first load the classifier, and perhaps import Keras.
        start_time = time.perf_counter()
        results = workers.submit(compute_chunk, crops[:1]).result()
        if time.perf_counter() - start_time < _MIN_PARALLEL_SECONDS_PER_MAP:
            chunk_count = 1
    chunks = [chunk for chunk in np.array_split(crops[len(results) :], chunk_count) if len(chunk)]
    results += [result for chunk in workers.map(compute_chunk, chunks) for result in chunk]
    predicted, maps = zip(*results, strict=True)
    return {
        "occlusion_pictures": crops,
        "occlusion_maps": np.array(maps, np.float32),
        "occlusion_classes": np.column_stack([data.split.labels[indices], predicted]),
    }
