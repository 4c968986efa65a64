"""Parses the weights of a dlib MMOD detector, in the serialization format of the dog-head model."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

# (filter count, kernel size, stride) of each convolution. dlib defines these in code, and does not
# store them in the file.
_ARCHITECTURE = ((16, 5, 2), (32, 5, 2), (32, 5, 2), (45, 5, 1), (45, 5, 1), (45, 5, 1), (1, 9, 1))
_OPTIONS_VERSION = 1
_TRAINING_OPTION_COUNT = 3
# The first byte of a serialized integer holds its length and its sign.
_LENGTH_MASK = 0x0F
_SIGN_MASK = 0x80
_BATCH_NORM_TAG = b"bn_con2"
_ALIAS_INTEGER_COUNT = 10  # the version and the shape of gamma, and of beta


@dataclass(frozen=True)
class Convolution:
    """`kernel` has shape (filters, channels, size, size), and `bias` has shape (filters,)."""

    kernel: NDArray[np.float32]
    bias: NDArray[np.float32]
    stride: int

    @property
    def padding(self) -> int:
        return int(self.kernel.shape[-1]) // 2 if self.stride == 1 else 0


@dataclass(frozen=True)
class MmodWeights:
    """The parameters of a detector.

    Attributes:
        window_size: The (width, height) of the detection window, in pixels.
        max_overlap: The largest intersection of two detections, as a fraction of their hull.
        max_coverage: The largest intersection of two detections, as a fraction of the smaller one.
        mean_rgb: The value that is subtracted from each input channel.
        layers: The convolutions, from input to output.
    """

    window_size: tuple[int, int]
    max_overlap: float
    max_coverage: float
    mean_rgb: tuple[float, float, float]
    layers: tuple[Convolution, ...]


class _DlibReader:
    """Reads values sequentially from dlib's binary serialization."""

    def __init__(self, content: bytes) -> None:
        self._content = content
        self._offset = 0

    def skip_past(self, tag: bytes) -> None:
        self._offset = self._content.index(tag, self._offset) + len(tag)

    def has_tag(self, tag: bytes) -> bool:
        return tag in self._content

    def read_integer(self) -> int:
        header = self._content[self._offset]
        start = self._offset + 1
        self._offset = start + (header & _LENGTH_MASK)
        magnitude = int.from_bytes(self._content[start : self._offset], "little")
        return -magnitude if header & _SIGN_MASK else magnitude

    def read_float(self) -> float:
        mantissa = self.read_integer()
        exponent = self.read_integer()
        return mantissa * 2.0**exponent

    def read_tensor(self) -> NDArray[np.float32]:
        """Return the values of a four-dimensional tensor, flattened."""
        self.read_integer()  # the format's version
        shape = [self.read_integer() for _ in range(4)]
        values = np.frombuffer(self._content, "<f4", int(np.prod(shape)), self._offset)
        self._offset += values.nbytes
        return values


def _read_normalization(reader: _DlibReader) -> NDArray[np.float32]:
    """Return the gain and the offset of the next affine or batch normalization layer, as rows."""
    if not reader.has_tag(_BATCH_NORM_TAG):
        reader.skip_past(b"affine_")
        return reader.read_tensor().reshape(2, -1)
    reader.skip_past(_BATCH_NORM_TAG)
    gamma, beta = reader.read_tensor().reshape(2, -1)
    for _ in range(_ALIAS_INTEGER_COUNT):
        reader.read_integer()
    _batch_mean, _batch_scale, mean, variance = (reader.read_tensor() for _ in range(4))
    _update_count, _window_size = reader.read_integer(), reader.read_integer()
    *_multipliers, epsilon = (reader.read_float() for _ in range(5))
    gain = gamma / np.sqrt(variance + epsilon)
    return np.stack([gain, beta - gain * mean])


def _read_layers(reader: _DlibReader) -> tuple[Convolution, ...]:
    """Read the convolutions, and fold into each but the last the normalization that follows it."""
    layers = []
    channel_count = 3
    for index, (filter_count, kernel_size, stride) in enumerate(_ARCHITECTURE):
        reader.skip_past(b"con_4")
        values = reader.read_tensor()
        kernel = values[:-filter_count].reshape(
            filter_count, channel_count, kernel_size, kernel_size
        )
        bias = values[-filter_count:]
        if index < len(_ARCHITECTURE) - 1:
            gain, offset = _read_normalization(reader)
            kernel = kernel * gain[:, None, None, None]
            bias = bias * gain + offset
        layers.append(Convolution(kernel, bias, stride))
        channel_count = filter_count
    return tuple(layers)


def parse_mmod_weights(content: bytes) -> MmodWeights:
    """Parse the content of a detector's .dat file.

    Raises:
        ValueError: `content` is damaged, or holds another architecture or format.
    """
    reader = _DlibReader(content)
    try:
        reader.skip_past(b"loss_mmod_")
        if reader.read_integer() != _OPTIONS_VERSION:
            raise ValueError("its options are in a newer format")
        window_size = reader.read_integer(), reader.read_integer()
        for _ in range(_TRAINING_OPTION_COUNT):
            reader.read_float()
        max_overlap = reader.read_float()
        max_coverage = reader.read_float()
        reader.skip_past(b"input_rgb_image_pyramid")
        mean_rgb = reader.read_float(), reader.read_float(), reader.read_float()
        layers = _read_layers(reader)
    except (IndexError, OverflowError) as error:
        raise ValueError("it is truncated or damaged") from error
    return MmodWeights(window_size, max_overlap, max_coverage, mean_rgb, layers)
