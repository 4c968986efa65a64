"""Accuracy of the smoothing of video labels, on simulated sequences whose true bouts are known."""

import argparse
from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
from scipy.signal import lfilter
from scipy.special import softmax

from fer_lab.inference.prediction import Prediction
from fer_lab.inference.video.settings import VideoSettings
from fer_lab.inference.video.smoothing import smooth_labels
from fer_lab.types import FloatArray, IntArray

FRAME_RATE = 25
SMOOTHING_SECONDS = (0, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.75, 1)
CLASS_COUNTS = (2, 7)
TRUE_CLASS_LOGITS = (2, 3)  # in standard deviations of the noise
NOISE_TIME_CONSTANTS = (0.04, 0.2)  # seconds: the jitter of a box, and changes of pose
EXPRESSION_SECONDS = (0.5, 4)
NEUTRAL_SECONDS = (0.5, 16)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seconds", type=int, default=300, help="the length of each sequence")
    parser.add_argument("--seed", type=int, default=0)


def _draw_labels(rng: np.random.Generator, class_count: int, frame_count: int) -> IntArray:
    """Alternate between class 0 and a random other class, with log-uniform durations."""
    labels: list[int] = []
    while len(labels) < frame_count:
        expression = int(rng.integers(1, class_count))
        for label, bounds in ((0, NEUTRAL_SECONDS), (expression, EXPRESSION_SECONDS)):
            labels += [label] * round(FRAME_RATE * np.exp(rng.uniform(*np.log(bounds))))
    return np.array(labels[:frame_count])


def _simulate_sequences(seed: int, frame_count: int) -> Iterator[tuple[IntArray, FloatArray]]:
    """Yield true labels, with the probabilities of a calibrated classifier that errs in bursts."""
    rng = np.random.default_rng(seed)
    conditions = product(CLASS_COUNTS, TRUE_CLASS_LOGITS, NOISE_TIME_CONSTANTS)
    for class_count, logit, time_constant in conditions:
        labels = _draw_labels(rng, class_count, frame_count)
        correlation = np.exp(-1 / (FRAME_RATE * time_constant))
        white_noise = rng.normal(size=(frame_count, class_count))
        noise = lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], white_noise, axis=0)
        yield labels, softmax(logit * (logit * np.eye(class_count)[labels] + noise), axis=1)


def _smooth_sequence(probabilities: FloatArray, smoothing: float) -> IntArray:
    classes = [str(index) for index in range(probabilities.shape[1])]
    frames = (
        [
            Prediction(
                "ok",
                probabilities=dict(zip(classes, row, strict=True)),
                seconds=index / FRAME_RATE,
                end_seconds=(index + 1) / FRAME_RATE,
                track=1,
            )
        ]
        for index, row in enumerate(probabilities.tolist())
    )
    results = smooth_labels(frames, classes, 0, VideoSettings(smoothing=smoothing))
    return np.array([face.smoothed for [face] in results], int)


def _split_bouts(labels: IntArray) -> list[IntArray]:
    """Return the frame indices of each bout."""
    return np.split(np.arange(len(labels)), np.flatnonzero(np.diff(labels)) + 1)


def _score_labels(expected: IntArray, actual: IntArray) -> dict[str, float]:
    """A bout is matched by one of its class with an intersection over union above a half."""
    expected_bouts, actual_bouts = _split_bouts(expected), _split_bouts(actual)
    match_count = sum(
        2 * (min(first[-1], second[-1]) - max(first[0], second[0]) + 1)
        > max(first[-1], second[-1]) - min(first[0], second[0]) + 1
        for first, second in product(expected_bouts, actual_bouts)
        if expected[first[0]] == actual[second[0]]
    )
    return {
        "frame_accuracy": float(np.mean(expected == actual)),
        "bout_f1": 2 * match_count / (len(expected_bouts) + len(actual_bouts)),
        "bouts_per_true_bout": len(actual_bouts) / len(expected_bouts),
    }


def measure(arguments: argparse.Namespace) -> dict[str, Any]:
    sequences = list(_simulate_sequences(arguments.seed, arguments.seconds * FRAME_RATE))
    means = {}
    for smoothing in SMOOTHING_SECONDS:
        scores = [_score_labels(labels, _smooth_sequence(p, smoothing)) for labels, p in sequences]
        means[smoothing] = {
            name: round(float(np.mean([score[name] for score in scores])), 3) for name in scores[0]
        }
        print(f"smoothing={smoothing}: {means[smoothing]}", flush=True)
    return {"seconds": arguments.seconds, "smoothing": means}
