"""Detects and crops the face in every image of a dataset. Both steps are cached."""

from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fer_lab.data.cache import Cache, CacheStep, ImageSource
from fer_lab.data.images import UnreadableImageError, read_image
from fer_lab.data.samples import Dataset
from fer_lab.faces.boxes import Box, Face, InputSpec
from fer_lab.faces.crop import FaceDetector, WholeFrame
from fer_lab.faces.framing import crop_face
from fer_lab.plug_ins import hash_plug_in_sources
from fer_lab.types import ImageArray, IntArray

_DETECTION_DTYPE = np.dtype([("found", bool), ("box", np.float64, 4), ("tilt", np.float64)])
_MIN_VISIBLE_FRACTION = 1 / 8  # of a box's area
_MIN_VISIBLE_PIXELS = 2


def require_box_inside(image: ImageArray, face: Face) -> None:
    """Raise UnreadableImageError if nearly all of the box of `face` lies outside `image`."""
    if face.box is None:
        return
    visible_area = face.box.compute_intersection(Box.from_image(image))
    if visible_area < max(_MIN_VISIBLE_FRACTION * face.box.area, _MIN_VISIBLE_PIXELS):
        raise UnreadableImageError("its box lies outside the image")


def _compute_detection_record(detector: FaceDetector, source: ImageSource) -> tuple[Any, ...]:
    faces = detector(read_image(source))
    if not faces:
        return False, 0, 0
    return True, faces[0].box, faces[0].tilt


def _compute_crop_record(spec: InputSpec, source: ImageSource, face: Face) -> tuple[ImageArray]:
    image = read_image(source)
    require_box_inside(image, face)
    return (crop_face(image, face, spec),)


@dataclass(frozen=True, eq=False)
class FaceDetections:
    """The largest face in each image of a dataset.

    Attributes:
        dataset: The dataset that was searched.
        faces: A face per sample. Where none was found, it has no box and covers the whole image.
        found: Whether each sample has a face. False only where a detector ran and found none.
        cache: Stores the crops.
        detector: The detector's name, such as "dog".
    """

    dataset: Dataset
    faces: list[Face]
    found: NDArray[np.bool_]
    cache: Cache
    detector_name: str

    def crop_images(self, indices: IntArray, spec: InputSpec) -> tuple[ImageArray, dict[int, str]]:
        """Crop the faces of the samples at `indices`.

        Returns:
            The crops, of shape (len(indices), *spec.shape), and the reason for each unreadable
            image by sample index.
        """
        dtype = np.dtype([("pixels", np.uint8, spec.shape)])
        step = CacheStep("Cropping", partial(_compute_crop_record, spec), dtype, asdict(spec))
        records, unreadable = self.cache.apply_step(
            step, self.dataset, indices, lambda index: (self.faces[index],)
        )
        return records["pixels"], unreadable


def detect_faces(dataset: Dataset, detector: FaceDetector, cache: Cache) -> FaceDetections:
    """Run `detector` on each sample without a box. A box that `dataset` gives is used unchanged."""
    faces = [Face(sample.box) for sample in dataset.samples]
    found = np.ones(len(faces), bool)
    if not isinstance(detector, WholeFrame):
        step = CacheStep(
            title="Finding faces",
            compute=partial(_compute_detection_record, detector),
            dtype=_DETECTION_DTYPE,
            signature=[detector.signature, hash_plug_in_sources(detector)],
        )
        unboxed_indices = np.flatnonzero([face.box is None for face in faces])
        records, _ = cache.apply_step(step, dataset, unboxed_indices)
        found[unboxed_indices] = records["found"]
        for index, record in zip(unboxed_indices, records, strict=True):
            if record["found"]:
                faces[index] = Face(Box(*record["box"].tolist()), float(record["tilt"]))
    return FaceDetections(dataset, faces, found, cache, detector.signature["detector"])
