"""A frozen backbone as an encoder. It is converted to ONNX once, and runs on ONNX Runtime.

On one thread with oneDNN, which training needs, TensorFlow runs these backbones many times slower.
"""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fer_lab.data.encoding import Encoder
from fer_lab.errors import ExecutionError, MissingWeightsError
from fer_lab.faces.face_and_frame import FaceAndFrame, split_face_and_frame
from fer_lab.features.backbone_files import MISSING_EXTRA_MESSAGE, NORMALIZATION_KEY, BackboneFiles
from fer_lab.features.normalization import Normalization
from fer_lab.io.checksums import fill_cache_directory, is_intact
from fer_lab.io.files import hash_value
from fer_lab.types import FloatArray, ImageArray

_MANIFEST_FILE = "manifest.json"
_ONNX_FILE = "network.onnx"
_CONVERSION_DEPENDENCIES = ("keras_hub", "tf2onnx", "safetensors")
_CACHE_KEY_LENGTH = 24
_MAX_REASON_LENGTH = 300


@dataclass(frozen=True)
class Backbone(Encoder):
    """Encodes a `FaceAndFrame` as a record with the fields `face` and `frame`.

    Attributes:
        files: The backbone's config and weights.
        normalization: The pixel normalization, which is part of the ONNX graph.
        feature_width: The backbone's number of output channels. Each field holds two pooled
            vectors of this length.
        size: The side of the backbone's input, in pixels.
        onnx_path: The converted backbone, which `prepare` writes.
    """

    files: BackboneFiles
    normalization: Normalization
    feature_width: int
    size: int
    onnx_path: Path
    _signature: dict[str, Any]

    @classmethod
    def resolve(
        cls, name: str, size: int, weights_directory: Path, model_directory: Path | None = None
    ) -> "Backbone":
        """Return the encoder for the backbone `name`, downloading its files if necessary.

        Args:
            name: A local directory, or else a repository name on the Hugging Face hub.
            size: The side of the backbone's input, in pixels.
            weights_directory: The directory in which converted backbones are cached.
            model_directory: A saved model, which pins the hub revision or holds the files. Its
                manifest determines the normalization.

        Raises:
            MissingWeightsError: The download failed, or the `pretrained` extra is needed.
            MissingFileError: The backbone lacks a required file.
            DataError: Its config is invalid or not supported.
        """
        files = BackboneFiles.resolve(name, model_directory)
        feature_width = files.read_feature_width()
        if model_directory is None:
            normalization = files.read_normalization()
            signature = {
                "encoder": "backbone",
                "weights": files.compute_digest(),
                "size": size,
                NORMALIZATION_KEY: normalization._asdict(),
            }
        else:
            manifest = json.loads((model_directory / _MANIFEST_FILE).read_bytes())
            digest, normalization = files.restore_signature(manifest["encoder"])
            signature = manifest["encoder"] | {"weights": digest, "size": size}
        cache_key = hash_value(signature)[:_CACHE_KEY_LENGTH]
        onnx_path = weights_directory / "backbones" / cache_key / _ONNX_FILE
        can_convert = all(find_spec(module) for module in _CONVERSION_DEPENDENCIES)
        if not can_convert and not is_intact(onnx_path.parent):
            raise MissingWeightsError(MISSING_EXTRA_MESSAGE)
        return cls(files, normalization, feature_width, size, onnx_path, signature)

    @property
    def dtype(self) -> np.dtype[np.void]:
        return np.dtype([(view, np.float32, 2 * self.feature_width) for view in ("face", "frame")])

    @property
    def signature(self) -> dict[str, Any]:
        return self._signature

    def bundle(self) -> dict[str, bytes]:
        return self.files.bundle()

    @property
    def ready(self) -> bool:
        return is_intact(self.onnx_path.parent)

    def prepare(self) -> None:
        fill_cache_directory(self.onnx_path.parent, self._convert_to_onnx)

    def _convert_to_onnx(self, output_directory: Path) -> None:
        """Convert in a subprocess, which isolates TensorFlow's memory and log output."""
        command = [
            sys.executable,
            "-P",
            "-m",
            "fer_lab.features.backbone_conversion",
            str(self.files.directory),
            str(self.size),
            json.dumps(self.normalization),
            str(output_directory / _ONNX_FILE),
        ]
        environment = os.environ | {"TF_ENABLE_ONEDNN_OPTS": "0", "KERAS_BACKEND": "tensorflow"}
        process = subprocess.run(command, env=environment, capture_output=True, text=True)
        if process.returncode != 0:
            error_lines = process.stderr.strip().splitlines()
            reason = error_lines[-1] if error_lines else f"exit code {process.returncode}"
            raise ExecutionError(
                f"model.backbone: {self.files.directory} could not be converted: "
                f"{reason[:_MAX_REASON_LENGTH]}"
            )

    def __call__(self, image: ImageArray, landmarks: FloatArray | None = None) -> tuple[Any, ...]:
        face, frame = split_face_and_frame(FaceAndFrame(image))
        return (
            _compute_features(self.onnx_path, face.tobytes(), self.size),
            _compute_features(self.onnx_path, frame.tobytes(), self.size),
        )


@cache
def _load_session(onnx_path: Path) -> Any:
    import onnxruntime

    # OMP_NUM_THREADS may list one count per nesting level. 0 selects ONNX Runtime's default.
    thread_count = os.environ.get("OMP_NUM_THREADS", "").split(",")[0]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(thread_count) if thread_count else 0
    return onnxruntime.InferenceSession(onnx_path, options)


@lru_cache(maxsize=4)
def _compute_features(onnx_path: Path, pixels: bytes, size: int) -> NDArray[np.float32]:
    """Run the backbone on one image. It is memoized, since a face crop often equals its frame."""
    session = _load_session(onnx_path)
    batch = np.frombuffer(pixels, np.uint8).reshape(1, size, size, 3).astype(np.float32)
    input_name = session.get_inputs()[0].name
    [features] = session.run(None, {input_name: batch})
    return np.asarray(features[0])
