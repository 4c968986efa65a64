"""Normalizes the inputs of `Predictor.predict` to file paths, camera indices and pixel arrays."""

import io
import os
import reprlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np
from PIL import Image

from fer_lab.data.images import (
    IMAGE_SUFFIXES,
    has_image_header,
    has_image_shape,
    to_image_array,
)
from fer_lab.data.readers.listing import list_files
from fer_lab.errors import DataError, MissingFileError
from fer_lab.faces.video import VIDEO_SUFFIXES
from fer_lab.types import ImageArray

FileOrCamera = Path | int
"""The path of an image or a video, or the index of a camera."""

StillImage = Path | io.BytesIO | ImageArray
"""The path of an image file, its content, or pixels."""

_BYTES_TYPES = (bytes, bytearray, memoryview)
_COLOUR_CHANNEL_COUNTS = (3, 4)


@runtime_checkable
class _SupportsArray(Protocol):
    """A NumPy array, or a tensor of any library that converts to one."""

    def __array__(self) -> Any: ...


@runtime_checkable
class _SupportsRead(Protocol):
    """A file object, or a response or an upload that reads like one."""

    def read(self) -> Any: ...


def is_camera(source: object) -> bool:
    return isinstance(source, int) and not isinstance(source, bool)


def is_clip(source: object) -> bool:
    """Whether `source` is a camera's index, or has a video's suffix and is not a misnamed image."""
    if isinstance(source, Path):
        return source.suffix.lower() in VIDEO_SUFFIXES and not has_image_header(source)
    return is_camera(source)


def list_media_files(directory: Path) -> list[Path]:
    """Return the images and videos under `directory`, of which there must be at least one."""
    files = list_files(directory, IMAGE_SUFFIXES | VIDEO_SUFFIXES)
    if not files:
        raise MissingFileError(f"The directory {directory} contains no image or video.")
    return files


def _is_single_input(images: Any) -> bool:
    """Whether `images` is one input, rather than an iterable of inputs."""
    if isinstance(images, (str, _SupportsRead, *_BYTES_TYPES)) or not isinstance(images, Iterable):
        return True
    # An array of objects or strings is a sequence of inputs, such as paths.
    if not isinstance(images, np.ndarray) or images.dtype.kind in "OU":
        return False
    if has_image_shape(images):
        return True
    if images.ndim == 3 and len(images) in _COLOUR_CHANNEL_COUNTS:
        raise DataError(
            f"An array of shape {images.shape} is ambiguous: it may be one image with channels "
            f"first, or {len(images)} grey images. Pass array.transpose(1, 2, 0), or list(array)."
        )
    return False


def _read_file_object(file: _SupportsRead) -> io.BytesIO:
    """Return all of `file`, also if its position is at the end, as after writing to it."""
    if isinstance(file, io.TextIOBase):
        raise DataError('A file object in text mode cannot hold an image. Open it with mode "rb".')
    with suppress(AttributeError, io.UnsupportedOperation):  # a stream cannot seek
        file.seek(0)  # type: ignore[attr-defined]
    return io.BytesIO(file.read())


def expand_inputs(images: Any) -> Iterator[FileOrCamera | StillImage]:
    """Yield each input lazily. A directory yields its files, and a PIL image its upright pixels."""
    if isinstance(images, _SupportsArray):
        images = np.asarray(images)
    if _is_single_input(images):
        images = [images]
    for image in images:
        if isinstance(image, str | os.PathLike):
            path = Path(image).expanduser()
            yield from list_media_files(path) if path.is_dir() else [path]
        elif is_camera(image):
            yield image
        elif isinstance(image, _BYTES_TYPES):
            yield io.BytesIO(image)
        elif isinstance(image, _SupportsRead):
            yield _read_file_object(image)
        elif isinstance(image, Image.Image | _SupportsArray | list | tuple):
            yield to_image_array(image)
        else:
            hint = " cv2.imread returns None for a file that it cannot read." * (image is None)
            raise DataError(
                "An input must be a path, bytes, a binary file object, a PIL image, a uint8 array "
                f"or a camera's index, but one is {reprlib.repr(image)}.{hint}"
            )
