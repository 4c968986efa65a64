"""Converts a face in an image to a model's input, identically in training and in inference."""

import cv2
import numpy as np

from fer_lab.faces.boxes import Box, Face, InputSpec, crop_box
from fer_lab.faces.crop import FaceDetector
from fer_lab.faces.face_and_frame import join_face_and_frame
from fer_lab.types import FloatArray, ImageArray

_MAX_COVERED_FRACTION = 0.5  # of the smaller of two boxes that show different faces


def _is_same_face(first: Box, second: Box) -> bool:
    return first.compute_intersection(second) > _MAX_COVERED_FRACTION * min(first.area, second.area)


def find_all_faces(
    detector: FaceDetector, image: ImageArray, max_side: int, large_faces: list[Face] | None = None
) -> list[Face]:
    """Return the faces of every size in an RGB image, largest first.

    A face that `detector(image)` finds keeps that box, which is the one that training uses. The
    search for smaller faces reduces the image's longest side to `max_side`. `large_faces` is the
    result of `detector(image)`, if that is known.
    """
    faces = detector(image) if large_faces is None else list(large_faces)
    for face in detector.find_small_faces(image, min(max(image.shape[:2]), max_side)):
        box = get_box(face, image)
        if not any(_is_same_face(box, get_box(other, image)) for other in faces):
            faces.append(face)
    return sorted(faces, key=lambda face: -get_box(face, image).area)


def get_box(face: Face, image: ImageArray) -> Box:
    """Return the box of `face`, which by default covers `image`."""
    return face.box or Box.from_image(image)


def _get_crop_window(image: ImageArray, face: Face, spec: InputSpec) -> Box:
    return face.box.expand(spec.margin) if face.box else Box.from_image(image)


def _extract_upright_window(image: ImageArray, window: Box, tilt: float) -> ImageArray:
    """Return the pixels in `window`, rotated about its centre by `tilt` degrees anticlockwise."""
    left, top, right, bottom = map(round, window)
    warp = cv2.getRotationMatrix2D((window.centre.real, window.centre.imag), tilt, 1)
    warp[:, 2] -= left, top
    size = right - left, bottom - top
    return np.asarray(cv2.warpAffine(image, warp, size, borderMode=cv2.BORDER_REPLICATE))


def crop_face(image: ImageArray, face: Face, spec: InputSpec) -> ImageArray:
    """Return the model's input for `face` in an RGB image, of shape `spec.shape`."""
    window = _get_crop_window(image, face, spec)
    if face.tilt:
        upright = _extract_upright_window(image, window, face.tilt)
        crop = crop_box(upright, Box.from_image(upright), spec)
    else:
        crop = crop_box(image, window, spec)
    if not spec.with_frame:
        return crop
    return join_face_and_frame(crop, crop_box(image, Box.from_image(image), spec))


def transform_points(
    points: FloatArray, image: ImageArray, face: Face, spec: InputSpec
) -> FloatArray:
    """Map (x, y) `points`, of shape (n, 2), from `image` to the result of `crop_face`."""
    window = _get_crop_window(image, face, spec)
    # The halves convert between pixel centres and box edges. Offsets are complex: x + iy.
    offsets = (points + 0.5) @ np.array([1, 1j]) - window.centre
    offsets = offsets / np.exp(1j * np.radians(face.tilt))
    fractions = np.column_stack([offsets.real / window.width, offsets.imag / window.height]) + 0.5
    return np.asarray(fractions * spec.size - 0.5)
