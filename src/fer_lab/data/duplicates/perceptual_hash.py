"""256-bit DCT hashes that are robust to recompression, rescaling and changes of brightness.

A model stores these instead of its training images, which cannot be recovered from them.
"""

import numpy as np
from numpy.typing import NDArray

from fer_lab.types import ImageArray

_FREQUENCY_COUNT = 16  # the lowest spatial frequencies along each axis
_BIT_COUNT = _FREQUENCY_COUNT**2
# Recompressed copies differ in under 10 bits, and two studio portraits in over 40.
_MAX_HAMMING_DISTANCE = 24
_BLOCK_SIZE = 256


def compute_hashes(thumbnails: ImageArray) -> ImageArray:
    """Return hashes of shape (n, 32) for grey `thumbnails` of shape (n, side, side)."""
    from scipy.fft import dct

    basis = dct(np.eye(thumbnails.shape[1], dtype=np.float32), axis=0)[:_FREQUENCY_COUNT]
    bits = np.array([basis @ thumbnail @ basis.T > 0 for thumbnail in thumbnails], bool)
    return np.packbits(bits.reshape(len(thumbnails), _BIT_COUNT), axis=1)


def _unpack_signs(hashes: ImageArray) -> NDArray[np.float32]:
    """Return the bits as -1 and 1, so that a matrix product gives the Hamming distances."""
    return 2 * np.unpackbits(hashes, axis=1).astype(np.float32) - 1


def match_hashes(thumbnails: ImageArray, hashes: ImageArray) -> NDArray[np.bool_]:
    """Return whether each of `thumbnails`, or its mirror image, matches any of `hashes`."""
    reference_signs = _unpack_signs(hashes)
    is_match = np.zeros(len(thumbnails), bool)
    for start in range(0, len(thumbnails), _BLOCK_SIZE):
        rows = slice(start, start + _BLOCK_SIZE)
        for view in (thumbnails[rows], thumbnails[rows, :, ::-1]):
            signs = _unpack_signs(compute_hashes(view))
            distances = (_BIT_COUNT - signs @ reference_signs.T) / 2
            is_match[rows] |= distances.min(axis=1) <= _MAX_HAMMING_DISTANCE
    return is_match
