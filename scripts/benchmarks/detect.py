"""Speed of dog-head detection, and its agreement with dlib's own implementation."""

import argparse
import time
from collections.abc import Callable
from contextlib import closing
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from fer_lab.data.cache import ImageSource
from fer_lab.data.images import read_image
from fer_lab.data.readers.dog_emotion import DogEmotion
from fer_lab.data.samples import Store
from fer_lab.execution import LocalExecutor
from fer_lab.faces.boxes import Box, scale_image
from fer_lab.faces.dog import DOG_WEIGHTS, DogDetector
from fer_lab.faces.mmod import Detection

SEARCH_SIDE = 320
MIN_CONFIDENCE = 0.5
MIN_IOU = 0.5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--root", type=Path, help="class directories (default: Dog Emotion)")
    parser.add_argument("--photos", type=int, default=200, help="the number of images")
    parser.add_argument("--workers", type=int, help="processes per detector (default: all cores)")
    parser.add_argument("--seed", type=int, default=0, help="selects the images")


@cache
def _load_dlib_detector(weights: Path) -> Any:
    import dlib

    return dlib.cnn_face_detection_model_v1(str(weights))


def _detect_with_dlib(weights: Path, source: ImageSource) -> list[Detection]:
    image = read_image(source, min_side=SEARCH_SIDE)
    factor = SEARCH_SIDE / max(image.shape[:2])
    detections = []
    for detection in _load_dlib_detector(weights)(scale_image(image, factor), 0):
        rectangle = detection.rect
        box = Box(rectangle.left(), rectangle.top(), rectangle.right() + 1, rectangle.bottom() + 1)
        detections.append(Detection(box.scale(1 / factor), detection.confidence))
    return detections


def _detect_with_fer_lab(weights: Path, source: ImageSource) -> list[Box]:
    detector = DogDetector(weights, None, (SEARCH_SIDE,))
    return [face.box for face in detector(read_image(source, min_side=SEARCH_SIDE)) if face.box]


def _time_detector(
    detect: Callable[[ImageSource], Any], sources: list[ImageSource], worker_count: int | None
) -> tuple[float, list[Any]]:
    """Return the seconds and the results. Process start-up, loading and decoding are included."""
    start_time = time.perf_counter()
    with closing(LocalExecutor().start(worker_count)) as workers:
        results = list(workers.map(detect, sources))
    return time.perf_counter() - start_time, results


def _match_detections(
    fer_lab_results: list[list[Box]], dlib_results: list[list[Detection]]
) -> list[bool]:
    """Return whether fer_lab found each of dlib's confident detections."""
    return [
        any(detection.box.compute_iou(box) >= MIN_IOU for box in boxes)
        for boxes, detections in zip(fer_lab_results, dlib_results, strict=True)
        for detection in detections
        if detection.confidence >= MIN_CONFIDENCE
    ]


def measure(arguments: argparse.Namespace) -> dict[str, Any]:
    store = Store.from_environment()
    weights = DOG_WEIGHTS.fetch(store.weights)
    samples = DogEmotion(arguments.root).read(store).samples
    indices = np.random.default_rng(arguments.seed).permutation(len(samples))[: arguments.photos]
    sources = [samples[index].source for index in indices]

    fer_lab_seconds, fer_lab_results = _time_detector(
        partial(_detect_with_fer_lab, weights), sources, arguments.workers
    )
    print(f"fer_lab: {len(sources) / fer_lab_seconds:.1f} images per second", flush=True)
    dlib_seconds, dlib_results = _time_detector(
        partial(_detect_with_dlib, weights), sources, arguments.workers
    )
    print(f"dlib, on as many processes: {len(sources) / dlib_seconds:.1f} images per second")

    is_matched = _match_detections(fer_lab_results, dlib_results)
    return {
        "photos": len(sources),
        "seconds": {"fer_lab": round(fer_lab_seconds, 2), "dlib": round(dlib_seconds, 2)},
        "heads": {"fer_lab": sum(map(len, fer_lab_results)), "dlib": sum(map(len, dlib_results))},
        "confident_heads": len(is_matched),
        "agreement": round(float(np.mean(is_matched)), 4) if is_matched else None,
        "peer": "dlib",
        "ratio": round(dlib_seconds / fer_lab_seconds, 2),
    }
