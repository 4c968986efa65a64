"""Landmarks from a dlib shape predictor (an ensemble of regression trees)."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from fer_lab.errors import DataError
from fer_lab.faces.boxes import Box
from fer_lab.faces.weights import Download
from fer_lab.types import FloatArray, ImageArray

HUMAN_PREDICTOR = Download(
    name="shape_predictor_68_face_landmarks.dat",
    url=(
        "https://github.com/davisking/dlib-models/raw/master/"
        "shape_predictor_68_face_landmarks.dat.bz2"
    ),
    sha256="fbdc2cb80eb9aa7a758672cbfdda32ba6300efe9b6e6c7a299ff7e736b11b92f",
)
_SYSTEM_DIRECTORY = Path("/usr/share/dlib")  # Debian's libdlib-data


def fetch_human_predictor(weights_directory: Path) -> Path:
    """Return the 68-landmark predictor: the system's copy, or else one in `weights_directory`."""
    is_installed = (_SYSTEM_DIRECTORY / HUMAN_PREDICTOR.name).exists()
    return HUMAN_PREDICTOR.fetch(_SYSTEM_DIRECTORY if is_installed else weights_directory)


@cache
def load_predictor(path: Path) -> Any:
    """Return the `dlib.shape_predictor` in `path`, which is loaded once per process."""
    import dlib

    try:
        return dlib.shape_predictor(str(path))
    except RuntimeError as error:
        raise DataError(f"{path} is not a dlib shape predictor: {error}") from error


def find_landmarks(predictor: Any, image: ImageArray, box: Box) -> FloatArray:
    """Return the (x, y) landmarks of the face in `box`, of shape (landmarks, 2)."""
    import dlib

    left, top, right, bottom = map(round, box)
    rectangle = dlib.rectangle(left, top, right - 1, bottom - 1)  # dlib's edges are inclusive
    shape = predictor(np.ascontiguousarray(image), rectangle)
    return np.array([(point.x, point.y) for point in shape.parts()], float)
