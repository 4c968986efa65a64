"""Numbers the individuals in a clip, by the position, size and appearance of their faces."""

import math
import statistics
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import numpy as np

from fer_lab.faces.boxes import Box, InputSpec, crop_box, resize_image
from fer_lab.types import FloatArray, ImageArray

_THUMBNAIL_SPEC = InputSpec(16, colour=True)
_MAX_SAMPLED_SIDE = 256  # a larger image is subsampled first
_MIN_CONTRAST = 2  # in grey levels; it keeps the noise of a blank frame from being amplified

# Distances between thumbnails: 0 if they are equal, and 1.4 if they are uncorrelated.
_SAME_FACE_DISTANCE = 0.45
_SAME_SCENE_DISTANCE = 0.3
_MAX_SCENE_DRIFT = 1.5  # per second, as from a subject's sudden movement
_OTHER_SCENE_DISTANCE = 0.9
_CUT_TO_MEDIAN_RATIO = 3  # compares a frame's change with that of the frames before it
_RECENT_FRAME_COUNT = 9

# Distances between boxes, in face sizes.
_MAX_JITTER = 0.75
_MAX_SPEED = 3  # per second
_MAX_DISPLACEMENT = 2.5
_MAX_SIZE_RATIO = 2

_VELOCITY_TIME_CONSTANT = 0.15  # seconds
_APPEARANCE_TIME_CONSTANT = 0.5
_APPEARANCE_WEIGHT = 2
_FORBIDDEN_COST = 1e6


class Appearance(NamedTuple):
    """The thumbnails of a frame and of each of its faces, which outlive its pixels."""

    scene: FloatArray
    faces: list[FloatArray]


def _normalize_thumbnail(thumbnail: ImageArray) -> FloatArray:
    """Return a vector of length up to 1 that is independent of brightness and contrast."""
    values = thumbnail.ravel() - thumbnail.mean()
    return np.asarray(values / (max(values.std(), _MIN_CONTRAST) * math.sqrt(values.size)))


def describe_appearance(pixels: ImageArray, boxes: Sequence[Box]) -> Appearance:
    step = math.ceil(max(pixels.shape) / _MAX_SAMPLED_SIDE)
    scene = resize_image(pixels[::step, ::step], _THUMBNAIL_SPEC.size, _THUMBNAIL_SPEC.size)
    faces = [_normalize_thumbnail(crop_box(pixels, box, _THUMBNAIL_SPEC)) for box in boxes]
    return Appearance(_normalize_thumbnail(scene), faces)


def _measure_distance(first: FloatArray, second: FloatArray) -> float:
    return float(np.linalg.norm(first - second))


class _Observation(NamedTuple):
    seconds: float
    end_seconds: float
    box: Box
    face: FloatArray
    scene: FloatArray


@dataclass(eq=False)
class _Track:
    number: int
    last: _Observation
    mean_face: FloatArray
    velocity: complex = 0  # pixels per second, as x + iy

    def add_observation(self, observation: _Observation) -> None:
        elapsed = observation.seconds - self.last.seconds
        velocity = (observation.box.centre - self.last.box.centre) / elapsed
        self.velocity += (velocity - self.velocity) * -math.expm1(
            -elapsed / _VELOCITY_TIME_CONSTANT
        )
        weight = -math.expm1(-elapsed / _APPEARANCE_TIME_CONSTANT)
        self.mean_face = self.mean_face + (observation.face - self.mean_face) * weight
        self.last = observation


class Tracker:
    """Matches each frame's faces to the tracks so far, at the least total cost.

    Args:
        max_gap: The seconds for which a face may be absent and keep its number.
    """

    def __init__(self, max_gap: float) -> None:
        self._max_gap = max_gap
        self._tracks: list[_Track] = []
        self._numbers = count(1)
        self._previous_scene: FloatArray | None = None
        self._previous_seconds = 0.0
        self._scene_changes: deque[float] = deque(maxlen=_RECENT_FRAME_COUNT)
        self._last_cut_seconds = -math.inf

    def assign_tracks(
        self, seconds: float, end_seconds: float, boxes: Sequence[Box], appearance: Appearance
    ) -> list[int]:
        """Return the track number of each of the next frame's `boxes`. Numbers start at 1."""
        self._detect_cut(seconds, appearance.scene)
        self._tracks = [
            track for track in self._tracks if seconds - track.last.end_seconds <= self._max_gap
        ]
        observations = [
            _Observation(seconds, end_seconds, box, face, appearance.scene)
            for box, face in zip(boxes, appearance.faces, strict=True)
        ]
        matches = self._match_observations(observations)
        for index, observation in enumerate(observations):
            if index in matches:
                matches[index].add_observation(observation)
            else:
                matches[index] = _Track(next(self._numbers), observation, observation.face)
                self._tracks.append(matches[index])
        return [matches[index].number for index in range(len(observations))]

    def _detect_cut(self, seconds: float, scene: FloatArray) -> None:
        """A cut is a change that is abrupt, unlike that of a moving camera or a long stride."""
        if self._previous_scene is not None:
            change = _measure_distance(scene, self._previous_scene)
            drift = _MAX_SCENE_DRIFT * (seconds - self._previous_seconds)
            min_change = min(_SAME_SCENE_DISTANCE + drift, _OTHER_SCENE_DISTANCE)
            usual_change = statistics.median(self._scene_changes or [_SAME_SCENE_DISTANCE])
            if change > max(min_change, _CUT_TO_MEDIAN_RATIO * usual_change):
                self._last_cut_seconds = seconds
            self._scene_changes.append(change)
        self._previous_scene, self._previous_seconds = scene, seconds

    def _match_observations(self, observations: list[_Observation]) -> dict[int, _Track]:
        from scipy.optimize import linear_sum_assignment

        if not observations or not self._tracks:
            return {}
        costs = [
            [self._compute_cost(track, item) for track in self._tracks] for item in observations
        ]
        return {
            int(row): self._tracks[column]
            for row, column in zip(*linear_sum_assignment(costs), strict=True)
            if costs[row][column] < _FORBIDDEN_COST
        }

    def _compute_cost(self, track: _Track, observation: _Observation) -> float:
        last, box = track.last, observation.box
        elapsed = observation.seconds - last.seconds
        size, last_size = math.sqrt(box.area), math.sqrt(last.box.area)
        displacement = box.centre - last.box.centre
        position_error = abs(displacement - track.velocity * elapsed) / last_size
        distance = min(position_error, abs(displacement) / last_size)
        size_ratio = max(size / last_size, last_size / size)
        reach = _MAX_JITTER + _MAX_SPEED * elapsed
        if distance > reach or size_ratio > _MAX_SIZE_RATIO:
            return _FORBIDDEN_COST
        # A flash or an occlusion is also abrupt, but the scene then returns.
        is_after_cut = (
            self._last_cut_seconds > last.seconds
            and _measure_distance(observation.scene, last.scene) > _SAME_SCENE_DISTANCE
        )
        is_same_face = _measure_distance(observation.face, last.face) < _SAME_FACE_DISTANCE
        if (is_after_cut or distance > _MAX_DISPLACEMENT) and not is_same_face:
            return _FORBIDDEN_COST
        appearance_error = _measure_distance(observation.face, track.mean_face)
        return position_error / reach + math.log(size_ratio) + _APPEARANCE_WEIGHT * appearance_error
