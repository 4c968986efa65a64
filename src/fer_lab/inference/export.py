"""Writes a run's network as one ONNX graph, with its manifest."""

import json
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from fer_lab.errors import ConfigError, MissingDependencyError
from fer_lab.inference.saved_model import SavedModel
from fer_lab.io.files import write_atomically, write_json
from fer_lab.io.ownership import OutputDirectory
from fer_lab.runs.directory import MANIFEST
from fer_lab.runs.schemas import Manifest, list_member_params

_NETWORK_FILE = "model.onnx"


@dataclass(frozen=True)
class ExportSettings:
    """`configs/export.yaml` describes each field."""

    run: Path
    out: Path
    held_out: bool = False


def _build_export_manifest(manifest: Manifest, network: Any, onnx_model: Any) -> dict[str, Any]:
    """Return what a consumer of the graph needs to prepare its input and read its output."""
    return {
        "format": manifest["format"],
        "synthetic": manifest["synthetic"],
        "classes": manifest["classes"],
        "crop": manifest["crop"],
        "input": manifest["input"],
        "encoder": manifest["encoder"],
        "params": manifest["params"],
        "members": list_member_params(manifest),
        "trained_on": manifest["trained_on"],
        "model": manifest["model"]["name"],
        "onnx": {
            "input": onnx_model.graph.input[0].name,
            "shape": network.input_shape,
            "output": onnx_model.graph.output[0].name,
        },
    }


def export_model(saved: SavedModel, output_directory: Path) -> Path:
    """Write `model.onnx` and `manifest.json`, which is also embedded in the graph's metadata.

    Returns:
        The path of `model.onnx`.
    """
    model_name = saved.manifest["model"]["name"]
    if not any(saved.directory.glob("*.keras")):
        raise ConfigError(
            f"model={model_name} has no network to export: scikit-learn or a plug-in fitted it."
        )
    outputs = OutputDirectory(output_directory, "export")
    outputs.require_patterns_replaceable([_NETWORK_FILE, MANIFEST])
    if not find_spec("tf2onnx"):
        raise MissingDependencyError('Export needs the extra: pip install ".[export]".')
    network = saved.load_classifier().to_keras(saved.input_spec.shape)
    if network is None:
        raise ConfigError(f"The classifier of model={model_name} has no to_keras(shape) method.")
    from fer_lab.io.onnx_export import convert_to_onnx

    onnx_model = convert_to_onnx(network)
    manifest = _build_export_manifest(saved.manifest, network, onnx_model)
    onnx_model.metadata_props.add(key="fer_lab", value=json.dumps(manifest))
    with outputs.stage_files() as staging_directory:
        write_atomically(staging_directory / _NETWORK_FILE, onnx_model.SerializeToString())
        write_json(staging_directory / MANIFEST, manifest)
    return output_directory / _NETWORK_FILE
