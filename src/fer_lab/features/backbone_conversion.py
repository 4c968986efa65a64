"""Converts a backbone to ONNX. `Backbone.prepare` runs this module in a subprocess:

    python -m fer_lab.features.backbone_conversion DIRECTORY SIZE NORMALIZATION OUTPUT_PATH

NORMALIZATION is the JSON of [mean, std], each per channel and in pixel units.
"""

import json
import sys
from pathlib import Path
from typing import Any

import keras
import keras_hub
import numpy as np
from keras import ops

from fer_lab.features.normalization import Normalization
from fer_lab.io.files import write_atomically
from fer_lab.io.onnx_export import convert_to_onnx


def build_pooled_model(directory: Path, size: int, normalization: Normalization) -> Any:
    """Return a Keras model that normalizes an image, runs the backbone and pools its output.

    The input has shape (1, size, size, 3), with pixels from 0 to 255. The output has shape
    (1, 2 * width). For a transformer, it is the class token and the mean of the patch tokens. For
    a convolutional network, it is the mean and the maximum of the last feature maps.
    """
    image_shape = (size, size, 3)
    backbone = keras_hub.models.Backbone.from_preset(str(directory), image_shape=image_shape)
    pixels = keras.Input(image_shape, batch_size=1)
    mean, std = np.array(normalization, np.float32)
    inputs = (pixels - mean) / std
    if isinstance(backbone.input, dict):
        inputs = dict.fromkeys(backbone.input, inputs)
    outputs = backbone(inputs)
    is_token_sequence = len(outputs.shape) == 3
    if is_token_sequence:
        pooled = [outputs[:, 0], ops.mean(outputs[:, 1:], axis=1)]
    else:
        pooled = [ops.mean(outputs, axis=(1, 2)), ops.max(outputs, axis=(1, 2))]
    return keras.Model(pixels, ops.concatenate(pooled, axis=1))


def main() -> None:
    directory, size, normalization_json, output_path = sys.argv[1:]
    mean, std = json.loads(normalization_json)
    model = build_pooled_model(Path(directory), int(size), Normalization(mean, std))
    write_atomically(Path(output_path), convert_to_onnx(model).SerializeToString())


if __name__ == "__main__":
    main()
