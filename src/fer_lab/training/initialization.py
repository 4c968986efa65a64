"""A "looks linear" initialization, with which a deep ReLU network learns under plain SGD.

Filters come in pairs of opposite sign, and the next layer takes each pair's difference. Since
relu(x) - relu(-x) = x, the initial network passes its signal on linearly. With He initialization
alone, the slim VGG stays at chance level on real images for hundreds of steps, or permanently.
"""

from typing import Any

import numpy as np

_OUTPUT_GAIN = 0.1  # near-uniform initial predictions keep the first updates small


def mirror_weights(network: Any) -> None:
    """Rewrite, in place, the He-initialized kernels of a Sequential with even hidden widths."""
    from keras.layers import Conv2D, Dense

    layers = [layer for layer in network.layers if isinstance(layer, Conv2D | Dense)]
    input_channels = None
    for layer in layers:
        kernel = layer.kernel.numpy()
        output_channels = kernel.shape[-1]
        if input_channels is None:
            kernel = kernel * np.sqrt(0.5)  # He's gain compensates for a ReLU, and none precedes
        else:
            kernel = _mirror_first_half(kernel.reshape(-1, input_channels, output_channels), axis=1)
        kernel = kernel * _OUTPUT_GAIN if layer is layers[-1] else _mirror_first_half(kernel, -1)
        layer.kernel.assign(kernel.reshape(layer.kernel.shape))
        input_channels = output_channels


def _mirror_first_half(kernel: Any, axis: int) -> Any:
    """Return `kernel` with its second half along `axis` replaced by the negated first half."""
    first_half, _ = np.split(kernel, 2, axis=axis)
    return np.concatenate([first_half, -first_half], axis=axis)
