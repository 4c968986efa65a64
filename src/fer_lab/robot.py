"""`python -m fer_lab.robot`: a NAO responds to the expressions that a finished run predicts."""

import os

from omegaconf import DictConfig

from fer_lab.cli.command import get_plug_in_directory, launch_command
from fer_lab.cli.config import resolve_config
from fer_lab.cli.errors import exit_on_error, suppress_native_stderr
from fer_lab.cli.terminal import Terminal
from fer_lab.components import build_component
from fer_lab.inference.predictor import Predictor
from fer_lab.inference.saved_model import SavedModel
from fer_lab.nao.client import normalize_url
from fer_lab.nao.interaction import RobotSettings, run_interaction
from fer_lab.validation import build_settings


def _interact(config: DictConfig) -> None:
    values = resolve_config(config)
    for key in ("run", "responses"):
        if values[key]:
            values[key] = os.path.expanduser(values[key])
    values["url"] = normalize_url(str(values["url"]))
    crop_node = values.pop("crop", None)
    crop = build_component(crop_node, "crop") if crop_node else None
    settings = build_settings(RobotSettings, values)
    with suppress_native_stderr():
        predictor = Predictor(SavedModel.open(settings.run, get_plug_in_directory()), crop)
    terminal = Terminal()
    try:
        run_interaction(settings, predictor, terminal)
    except KeyboardInterrupt:  # the normal way to stop
        terminal.log_message("\nStopped.")


if __name__ == "__main__":
    with exit_on_error():
        launch_command(_interact, "robot")
