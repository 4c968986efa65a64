"""`python -m fer_lab.export`: export a finished run's network to ONNX."""

import os

from omegaconf import DictConfig

from fer_lab.cli.command import get_plug_in_directory, launch_command
from fer_lab.cli.config import resolve_config
from fer_lab.cli.errors import exit_on_error, suppress_native_stderr
from fer_lab.cli.terminal import Terminal
from fer_lab.execution.allocation import NO_GPU_ENVIRONMENT
from fer_lab.inference.export import ExportSettings, export_model
from fer_lab.inference.saved_model import SavedModel
from fer_lab.validation import build_settings


def _export(config: DictConfig) -> None:
    settings = build_settings(ExportSettings, resolve_config(config))
    saved = SavedModel.open(settings.run.expanduser(), get_plug_in_directory(), settings.held_out)
    with suppress_native_stderr():
        network_path = export_model(saved, settings.out.expanduser())
    Terminal().log_message(f"Network: {network_path}, with its manifest beside it.", style="bold")


if __name__ == "__main__":
    # The converter reads TensorFlow's graphs, and ONNX has no operators for its cuDNN kernels.
    os.environ.update(NO_GPU_ENVIRONMENT, KERAS_BACKEND="tensorflow")
    with exit_on_error():
        launch_command(_export, "export")
