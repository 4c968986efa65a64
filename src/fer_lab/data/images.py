"""Decodes images in any common format to upright 8-bit RGB."""

import struct
import warnings
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import cv2
import numpy as np
import pillow_heif
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from fer_lab.errors import DataError
from fer_lab.types import ImageArray

MAX_PIXELS = 120_000_000
IMAGE_SUFFIXES = frozenset(
    ".avif .bmp .gif .heic .heif .jfif .jpe .jpeg .jpg .pgm .png .pnm .ppm .tif .tiff .webp".split()
)
# An allowlist: otherwise Pillow would pass a PostScript file named .jpg to an external program.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "GIF", "BMP", "PPM", "AVIF", "HEIF")
_DECODING_ERRORS = (OSError, ValueError, SyntaxError, EOFError, RuntimeError)
_TOO_LARGE_REASON = f"over the limit of {MAX_PIXELS // 10**6} megapixels"
_MAX_UNIT_VALUE = 2  # floats in the range 0 to 1 can overshoot after resampling
_INTEGER_MAXIMA = (2**8 - 1, 2**12 - 1, 2**16 - 1)
_DEEP_COLOUR_FORMATS = ("PNG", "TIFF", "PPM")
_MAX_12_BIT_HIGH_BYTE = 16  # rounded up
_EXIF_TIME_FORMAT = "%Y:%m:%d %H:%M:%S"
_EXIF_TIME_LENGTH = len("YYYY:MM:DD HH:MM:SS")
_TRANSPOSING_ORIENTATIONS = (5, 6, 7, 8)  # the EXIF values that swap width and height

pillow_heif.register_heif_opener()


class UnreadableImageError(Exception):
    """An image cannot be used, and is skipped. The message is the reason shown to the user."""


class DecodedImage(NamedTuple):
    """An image and its metadata.

    Attributes:
        pixels: Upright RGB, of shape (height, width, 3).
        reduction_factor: The width in the file divided by the decoded width.
        capture_time: The EXIF capture time, in seconds since the epoch.
        camera: The EXIF make and model. Empty if there is no capture time.
    """

    pixels: ImageArray
    reduction_factor: int = 1
    capture_time: float | None = None
    camera: str = ""


def read_image(source: Path | BinaryIO | ImageArray, min_side: int | None = None) -> ImageArray:
    """Return upright RGB pixels, of shape (height, width, 3). See `decode_image`."""
    return decode_image(source, min_side).pixels


def decode_image(source: Path | BinaryIO | ImageArray, min_side: int | None = None) -> DecodedImage:
    """Decode `source` to upright RGB, with its EXIF metadata.

    Args:
        source: An image file, or an 8-bit array.
        min_side: Allows faster decoding of a large JPEG at a reduced size, with both sides at
            least this many pixels. The result differs from a resized full decoding, so a model's
            input must not use it.

    Raises:
        UnreadableImageError: The file is missing, damaged, too large or not an image.
    """
    if isinstance(source, np.ndarray):
        return DecodedImage(to_rgb(Image.fromarray(source)))
    try:
        return _decode_file(source, min_side)
    except Image.DecompressionBombError:
        raise UnreadableImageError(_TOO_LARGE_REASON) from None
    except UnidentifiedImageError:
        raise UnreadableImageError("empty, or not an image") from None
    except _DECODING_ERRORS as error:
        system_message = error.strerror if isinstance(error, OSError) else None
        raise UnreadableImageError(system_message or str(error)) from error


def _decode_file(path: Path | BinaryIO, min_side: int | None) -> DecodedImage:
    with warnings.catch_warnings(action="ignore"), Image.open(path, formats=_FORMATS) as image:
        if image.width * image.height > MAX_PIXELS:
            raise UnreadableImageError(_TOO_LARGE_REASON)
        full_width = image.width
        if min_side:
            image.draft(None, (min_side, min_side))
        reduction_factor = round(full_width / image.width)
        apply_exif_orientation(image)
        pixels = _read_12_bit_colour(path, image)
        if pixels is None:
            pixels = to_rgb(image)
        capture_time, camera = _read_capture_metadata(image.getexif())
        return DecodedImage(pixels, reduction_factor, capture_time, camera)


def _read_12_bit_colour(file: Path | BinaryIO, image: Image.Image) -> ImageArray | None:
    """Return upright RGB if the file has 16-bit colour samples that use at most 12 bits.

    Pillow keeps only the high byte of such samples, which leaves `image` nearly black.
    """
    if image.format not in _DEEP_COLOUR_FORMATS or image.mode not in ("RGB", "RGBA"):
        return None
    if np.max(image.getextrema()[:3]) > _MAX_12_BIT_HIGH_BYTE:
        return None
    if isinstance(file, Path):
        content = file.read_bytes()
    else:
        file.seek(0)
        content = file.read()
    flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_ANYDEPTH
    values = cv2.imdecode(np.frombuffer(content, np.uint8), flags)
    return _scale_to_8_bits(values) if values is not None and values.dtype == np.uint16 else None


def _read_capture_metadata(exif: Image.Exif) -> tuple[float | None, str]:
    """Return the capture time and the camera. The other EXIF times record edits."""
    try:
        text = exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal]
        captured = datetime.strptime(text[:_EXIF_TIME_LENGTH], _EXIF_TIME_FORMAT)
    except (KeyError, ValueError, TypeError):
        return None, ""
    camera = f"{exif.get(ExifTags.Base.Make)} {exif.get(ExifTags.Base.Model)}"
    return captured.replace(tzinfo=UTC).timestamp(), camera


def apply_exif_orientation(image: Image.Image) -> Image.Image:
    """Rotate `image` upright in place, and return it."""
    image.load()
    # Pillow rotates the pixels first, and may then fail to serialize an EXIF tag of the wrong type.
    with suppress(TypeError, struct.error):
        ImageOps.exif_transpose(image, in_place=True)
    return image


def _scale_to_8_bits(values: NDArray[Any]) -> ImageArray:
    """Files do not declare their value range, so assume the smallest common one that fits."""
    values = np.nan_to_num(values, posinf=0).clip(min=0)
    peak = values.max()
    if values.dtype.kind == "f" and peak < _MAX_UNIT_VALUE:
        scaled = values * 255
    else:
        full_scale = next((maximum for maximum in _INTEGER_MAXIMA if peak < maximum + 1), peak)
        scaled = values * (255 / full_scale)
    return np.asarray(np.rint(scaled).clip(max=255), np.uint8)


def to_rgb(image: Image.Image) -> ImageArray:
    """Convert any Pillow mode to 8-bit RGB. Transparent pixels are composited over white."""
    if image.mode.startswith(("I", "F")):  # Pillow would clip these modes at 255
        image = Image.fromarray(_scale_to_8_bits(np.asarray(image)))
    if image.has_transparency_data:
        background = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(background, image.convert("RGBA"))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def read_image_size(path: Path) -> tuple[int, int] | None:
    """Return the upright width and height from the file's header, or None if it is unreadable."""
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=_FORMATS) as image:
            orientation = image.getexif().get(ExifTags.Base.Orientation)
            # Pillow already reports a TIFF's upright size.
            if orientation in _TRANSPOSING_ORIENTATIONS and image.format != "TIFF":
                return image.height, image.width
            return image.size
    except (*_DECODING_ERRORS, Image.DecompressionBombError):
        return None


def has_image_header(path: Path) -> bool:
    """Return whether the file starts as an image in a supported format, whatever its name."""
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=_FORMATS):
            return True
    except Image.DecompressionBombError:
        return True  # decoding reports the size
    except _DECODING_ERRORS:
        return False


def has_image_shape(array: NDArray[Any]) -> bool:
    """Whether the shape is (height, width), or (height, width, channels) with 1, 3 or 4."""
    return array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (1, 3, 4))


def to_image_array(image: Any, name: str = "this one") -> ImageArray:
    """Return the upright pixels of a PIL image or an array. An error calls the image `name`."""
    if isinstance(image, Image.Image):
        return to_rgb(apply_exif_orientation(image.copy()))
    pixels = np.asarray(image)
    if pixels.dtype != np.uint8 or not pixels.size or not has_image_shape(pixels):
        raise DataError(
            "An image must be a path, a PIL image, or a uint8 array of grey or RGB pixels, but "
            f"{name} is {pixels.dtype} of shape {pixels.shape}."
        )
    return pixels[..., 0] if pixels.shape[2:] == (1,) else pixels
