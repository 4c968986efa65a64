"""Detection rate and time per image of each crop, beside the unaligned crop of its species."""

import argparse
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from fer_lab.data.images import read_image
from fer_lab.data.readers.directory import DirectoryReader
from fer_lab.data.readers.dog_emotion import DogEmotion
from fer_lab.data.samples import Reader, Sample, Store
from fer_lab.faces.crop import Crop, FaceDetector
from fer_lab.faces.detectors import DEFAULT_CROPS, UNALIGNED_CROPS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dogs", type=Path, help="class directories (default: Dog Emotion)")
    parser.add_argument("--people", type=Path, help="class directories (default: GENKI)")
    parser.add_argument("--photos", type=int, help="the number of images of each (default: all)")
    parser.add_argument("--seed", type=int, default=0, help="selects the images")


def _compare_detectors(
    samples: Sequence[Sample], detectors: dict[str, FaceDetector]
) -> dict[str, dict[str, float]]:
    """Run the detectors in turn on each image, so that the machine's load affects them alike."""
    seconds = dict.fromkeys(detectors, 0.0)
    found_counts = dict.fromkeys(detectors, 0)
    for sample in samples:
        image = read_image(sample.source)
        for name, detector in detectors.items():
            start_time = time.process_time()
            found_counts[name] += bool(detector(image))
            seconds[name] += time.process_time() - start_time
    return {
        name: {
            "found": round(found_counts[name] / len(samples), 4),
            "milliseconds": round(1000 * seconds[name] / len(samples), 1),
        }
        for name in detectors
    }


def measure(arguments: argparse.Namespace) -> dict[str, Any]:
    cv2.setNumThreads(1)
    store = Store.from_environment()
    people_root = arguments.people or store.weights.with_name("genki")
    comparisons: list[tuple[Reader, dict[str, Crop]]] = [
        (
            DogEmotion(arguments.dogs),
            {"dog": DEFAULT_CROPS["dog"], "dog_unaligned": UNALIGNED_CROPS["dog"]},
        ),
        (
            DirectoryReader(people_root),
            {name: DEFAULT_CROPS[name] for name in ("yunet", "viola_jones")},
        ),
    ]
    results: dict[str, dict[str, float]] = {}
    for reader, crops in comparisons:
        samples = reader.read(store).samples
        indices = np.random.default_rng(arguments.seed).permutation(len(samples))
        detectors = {name: crop.create_detector(store.weights) for name, crop in crops.items()}
        results |= _compare_detectors([samples[i] for i in indices[: arguments.photos]], detectors)
    milliseconds = {name: result["milliseconds"] for name, result in results.items()}
    return {
        **results,
        "dog_time_ratio": round(milliseconds["dog"] / milliseconds["dog_unaligned"], 2),
        "peer": "viola_jones",
        "ratio": round(milliseconds["viola_jones"] / milliseconds["yunet"], 2),
    }
