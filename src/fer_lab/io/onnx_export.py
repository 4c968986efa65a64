"""Converts a Keras model to ONNX."""

import contextlib
import io
import logging
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper

_OPSET_VERSION = 17


def convert_to_onnx(model: Any) -> onnx.ModelProto:
    """Convert a Keras `model` with one float32 input, and suppress the converter's output."""
    # Keras exports only a model that has been called.
    model(np.zeros((1, *model.input_shape[1:]), np.float32))
    logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)
    with (
        tempfile.TemporaryDirectory() as directory,
        warnings.catch_warnings(action="ignore"),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        path = Path(directory, "model.onnx")
        model.export(str(path), format="onnx", verbose=False, opset_version=_OPSET_VERSION)
        onnx_model = onnx.load(path)
    _replace_erfc_nodes(onnx_model.graph)
    return onnx_model


def _replace_erfc_nodes(graph: onnx.GraphProto) -> None:
    """Rewrite erfc(x) as 1 - erf(x). TensorFlow's GELU uses Erfc, which ONNX does not define."""
    nodes = []
    for node in graph.node:
        if node.op_type != "Erfc":
            nodes.append(node)
            continue
        constant_output = f"{node.name}/one"
        erf_output = f"{node.name}/erf"
        nodes.append(helper.make_node("Constant", [], [constant_output], value_float=1.0))
        nodes.append(helper.make_node("Erf", node.input, [erf_output]))
        nodes.append(helper.make_node("Sub", [constant_output, erf_output], node.output))
    del graph.node[:]
    graph.node.extend(nodes)
