"""Computes a model's features once per image, and caches them for all trials."""

import zlib
from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fer_lab.data.augmentation import Augment
from fer_lab.data.cache import CacheStep, ImageSource
from fer_lab.data.detections import FaceDetections, require_box_inside
from fer_lab.data.images import read_image
from fer_lab.data.task import ModelInput
from fer_lab.faces.boxes import Face, InputSpec
from fer_lab.faces.framing import crop_face, get_box, transform_points
from fer_lab.faces.landmarks import find_landmarks, load_predictor
from fer_lab.io.files import hash_file
from fer_lab.plug_ins import hash_plug_in_sources
from fer_lab.progress import Progress
from fer_lab.types import FloatArray, ImageArray, IntArray, RecordArray

_LandmarkList = list[list[float]]


class Encoder(ABC):
    """Turns one image into one record of features. It is sent to the workers, so it must pickle."""

    @property
    @abstractmethod
    def dtype(self) -> np.dtype[np.void]:
        """The structured type of a record."""

    @property
    @abstractmethod
    def signature(self) -> object:
        """Everything that determines the records, as JSON, with digests instead of paths."""

    @abstractmethod
    def __call__(self, image: ImageArray, landmarks: FloatArray | None = None) -> tuple[Any, ...]:
        """Return one value per field of `dtype`.

        Args:
            image: A crop whose shape is the model's `InputSpec.shape`.
            landmarks: Coordinates in `image`, of shape (68, 2). They are given only in training.
        """

    @property
    def ready(self) -> bool:
        """False until `prepare` has been called, for an encoder that needs it."""
        return True

    def prepare(self) -> None:
        """Do the one-time work that encoding needs, such as converting weights."""
        return

    def bundle(self) -> dict[str, bytes]:
        """Return the files to save in a model's directory, by relative path."""
        return {}


def prepare_encoder(encoder: Encoder, progress: Progress) -> None:
    """Call `encoder.prepare` unless the encoder is ready."""
    if not encoder.ready:
        progress.log_message("Converting the model's weights. This takes about a minute, once.")
        encoder.prepare()


def encode_images(encoder: Encoder | None, images: ImageArray) -> ModelInput:
    """Return records of shape (n, 1) for n `images`, or `images` itself if `encoder` is None."""
    if encoder is None:
        return images
    records = np.array([encoder(image) for image in images], encoder.dtype)
    return records[:, None]


@dataclass(frozen=True)
class Encoding:
    """Crops, augments and encodes the samples of a dataset, through the cache.

    Attributes:
        encoder: The model's encoder.
        spec: The crop that `encoder` takes.
        landmark_predictor_path: The weights to use for samples without annotated landmarks.
    """

    encoder: Encoder
    spec: InputSpec
    landmark_predictor_path: Path | None = None

    @property
    def signature(self) -> list[object]:
        """Everything but the per-sample arguments that determines the records, as JSON."""
        predictor_digest = (
            hash_file(self.landmark_predictor_path) if self.landmark_predictor_path else None
        )
        return [
            self.encoder.signature,
            hash_plug_in_sources(self.encoder),
            asdict(self.spec),
            predictor_digest,
        ]

    def encode_samples(
        self, detections: FaceDetections, indices: IntArray, augment: Augment, copies: range
    ) -> tuple[RecordArray, dict[int, str]]:
        """Encode the samples at `indices`.

        Args:
            detections: The dataset, with one face per sample.
            indices: Indices of samples in the dataset.
            augment: The augmentation of the copies.
            copies: The copy indices to encode. Copy 0 is the image without augmentation.

        Returns:
            Records of shape (len(indices), len(copies)), and the reason for each unreadable
            sample, by its index in the dataset.
        """
        title = "Computing features of copies" if copies.start else "Computing features"
        step = CacheStep(title, self._encode_sample, self.encoder.dtype, self.signature)
        columns = []
        unreadable: dict[int, str] = {}
        for copy_index in copies:
            get_arguments = partial(self._get_sample_arguments, detections, augment, copy_index)
            column, reasons = detections.cache.apply_step(
                step, detections.dataset, indices, get_arguments
            )
            columns.append(column)
            if copy_index == copies.start:
                unreadable = reasons
        return np.column_stack(columns), unreadable

    def _get_sample_arguments(
        self, detections: FaceDetections, augment: Augment, copy_index: int, sample_index: int
    ) -> tuple[Face, _LandmarkList | None, Augment | None, int]:
        """Return the arguments of `_encode_sample` after `source`. Their repr is a cache key."""
        landmarks = detections.dataset.samples[sample_index].landmarks
        annotated_landmarks = None
        if self.spec.landmarks and landmarks is not None:
            annotated_landmarks = landmarks.tolist()
        copy_augment = augment if copy_index > 0 else None
        return detections.faces[sample_index], annotated_landmarks, copy_augment, copy_index

    def _encode_sample(
        self,
        source: ImageSource,
        face: Face,
        annotated_landmarks: _LandmarkList | None,
        augment: Augment | None,
        copy_index: int,
    ) -> tuple[Any, ...]:
        image = read_image(source)
        require_box_inside(image, face)
        crop = crop_face(image, face, self.spec)
        landmarks = self._resolve_landmarks(image, face, annotated_landmarks)
        if landmarks is not None:
            landmarks = transform_points(landmarks, image, face, self.spec)
        if augment is not None:
            # The seed depends on the pixels, so every split and seed shares the cached copies.
            rng = np.random.default_rng([zlib.crc32(crop.tobytes()), copy_index])
            crop, landmarks = augment.apply_with_landmarks(crop, landmarks, rng)
        return self.encoder(crop, landmarks)

    def _resolve_landmarks(
        self, image: ImageArray, face: Face, annotated_landmarks: _LandmarkList | None
    ) -> FloatArray | None:
        """Return the annotated landmarks, else the predicted ones, in `image`'s coordinates."""
        if annotated_landmarks is not None:
            return np.array(annotated_landmarks)
        if self.landmark_predictor_path is None:
            return None
        box = get_box(face, image)
        return find_landmarks(load_predictor(self.landmark_predictor_path), image, box)
