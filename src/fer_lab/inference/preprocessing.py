"""Detects, crops and encodes the faces of an image exactly as the run did in training."""

import math
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fer_lab.data.detections import require_box_inside
from fer_lab.data.encoding import encode_images
from fer_lab.data.images import UnreadableImageError, read_image
from fer_lab.data.samples import Store
from fer_lab.errors import ConfigError
from fer_lab.faces.boxes import Box, Face
from fer_lab.faces.crop import Crop, FaceDetector, OnMiss
from fer_lab.faces.detectors import UNALIGNED_CROPS, AutoCrop
from fer_lab.faces.framing import crop_face, find_all_faces, get_box
from fer_lab.faces.video import Frame
from fer_lab.inference.inputs import StillImage
from fer_lab.inference.prediction import FaceSelection, Prediction, Status
from fer_lab.inference.saved_model import SavedModel
from fer_lab.progress import Progress
from fer_lab.types import ImageArray

# The longest side, in pixels, at which `faces=all` searches for small faces.
_MAX_IMAGE_SIDE = 2048
_MAX_FRAME_SIDE = 640
# That search takes most of a frame's time, so a clip without small faces is only probed for them.
_PROBE_INTERVAL_SECONDS = 0.5
_SMALL_FACE_TIMEOUT_SECONDS = 2


class PreprocessedFace(NamedTuple):
    """A prediction that has its status and box but no class yet, and the classifier's input.

    `inputs` is a batch of one crop or one encoder record. It is None if there is nothing to
    classify, and `prediction` is then final.
    """

    prediction: Prediction
    inputs: Any = None


class FrameSearch(NamedTuple):
    """A frame with its faces if a probe found them, and otherwise the search that finds them."""

    frame: Frame
    faces: FaceSelection
    detections: list[Face] | None = None


class Preprocessor:
    """Turns an image into inputs of a saved classifier. `Predictor` describes the arguments."""

    def __init__(
        self, saved: SavedModel, crop: Crop | None, on_miss: OnMiss | None, progress: Progress
    ) -> None:
        self._manifest = saved.manifest
        self._input_spec = saved.input_spec
        self._on_miss = on_miss
        self._store = Store.from_environment()
        # `crop=auto` keeps the detector that the run selected.
        if crop is None or isinstance(crop, AutoCrop):
            self._detector = saved.load_detector(self._store)
            self._max_crop_side = saved.manifest["cropped_up_to"]
        else:
            self._detector = crop.create_detector(self._store.weights)
            self._max_crop_side = None
        self._uses_face_crop = saved.uses_face_crop
        self._encoder = saved.load_encoder(self._store, progress)

    def create_blank_inputs(self) -> Any:
        """Return the classifier's input for one black crop."""
        return encode_images(self._encoder, np.zeros((1, *self._input_spec.shape), np.uint8))

    def preprocess_image(
        self, source: StillImage, box: Box | None, faces: FaceSelection, *, is_frame: bool
    ) -> list[PreprocessedFace]:
        """Return the selected faces, largest first, or one entry that says why there is none.

        Args:
            source: The path or the pixels of the image.
            box: The face's bounding box, if it is known. The detector is then skipped.
            faces: Whether to return all faces or only the largest.
            is_frame: Whether the image is a frame of a video or a camera.
        """
        try:
            image = read_image(source)
            detections = [Face(box)] if box else self._detect_faces(image, faces, is_frame)
            selected = detections if faces == "all" else detections[:1]
            return self._encode_faces(image, selected, is_frame)
        except UnreadableImageError as error:
            return [PreprocessedFace(Prediction("unreadable", reason=str(error)))]

    def plan_searches(self, frames: Iterable[Frame], faces: FaceSelection) -> Iterator[FrameSearch]:
        """Probe a clip for small faces, and search every frame for them while a probe finds any."""
        probed_interval = None
        small_face_seconds = -math.inf
        for frame in frames:
            interval = frame.seconds // _PROBE_INTERVAL_SECONDS
            if faces == "largest" or interval == probed_interval:
                has_small_face = frame.seconds - small_face_seconds < _SMALL_FACE_TIMEOUT_SECONDS
                yield FrameSearch(frame, "all" if has_small_face else "largest")
                continue
            probed_interval = interval
            detections = self._detect_faces(frame.pixels, "largest", is_frame=True)
            all_detections = self._add_small_faces(frame.pixels, detections, is_frame=True)
            if len(all_detections) > len(detections):
                small_face_seconds = frame.seconds
            yield FrameSearch(frame, "all", all_detections)

    def preprocess_frame(self, search: FrameSearch) -> list[PreprocessedFace]:
        """Return every face that `search` finds, largest first, or one entry that has none."""
        frame, faces, detections = search
        if detections is None:
            detections = self._detect_faces(frame.pixels, faces, is_frame=True)
        return self._encode_faces(frame.pixels, detections, is_frame=True)

    @cached_property
    def _fallback_detector(self) -> FaceDetector:
        """The detector for a run that has none, as it trained on cropped faces or given boxes."""
        species = self._manifest["species"]
        if species is None:
            raise ConfigError(
                "The run trained on cropped faces or given boxes, so it has no face detector for "
                "a frame or a larger image. Set crop=dog, crop=yunet, crop=viola_jones or "
                "crop=none."
            )
        return UNALIGNED_CROPS[species].create_detector(self._store.weights)

    def _select_detector(self, image: ImageArray, is_frame: bool) -> FaceDetector:
        needs_fallback = self._max_crop_side is not None and (
            is_frame or max(image.shape[:2]) > self._max_crop_side
        )
        return self._fallback_detector if needs_fallback else self._detector

    def _detect_faces(self, image: ImageArray, faces: FaceSelection, is_frame: bool) -> list[Face]:
        detections = self._select_detector(image, is_frame)(image)
        return self._add_small_faces(image, detections, is_frame) if faces == "all" else detections

    def _add_small_faces(self, image: ImageArray, faces: list[Face], is_frame: bool) -> list[Face]:
        max_side = _MAX_FRAME_SIDE if is_frame else _MAX_IMAGE_SIDE
        return find_all_faces(self._select_detector(image, is_frame), image, max_side, faces)

    def _get_on_miss(self, is_frame: bool) -> OnMiss:
        """The run's own policy applies neither to frames nor to the fallback detector."""
        if self._on_miss:
            return self._on_miss
        if is_frame or self._max_crop_side is not None:
            return "skip"
        run_policy: OnMiss = self._manifest["crop"]["on_miss"]
        return run_policy

    def _encode_faces(
        self, image: ImageArray, faces: list[Face], is_frame: bool
    ) -> list[PreprocessedFace]:
        if not faces:
            if self._get_on_miss(is_frame) == "skip":
                return [PreprocessedFace(Prediction("no_face"))]
            return [self._encode_face(image, Face(), "whole_frame")]
        if not self._uses_face_crop:
            return [self._encode_face(image, faces[0], "whole_frame")]
        return [self._encode_face(image, face, "ok") for face in faces]

    def _encode_face(self, image: ImageArray, face: Face, status: Status) -> PreprocessedFace:
        require_box_inside(image, face)
        crop = crop_face(image, face, self._input_spec)
        prediction = Prediction(status, box=get_box(face, image))
        return PreprocessedFace(prediction, encode_images(self._encoder, crop[np.newaxis]))
