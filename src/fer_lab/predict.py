"""`python -m fer_lab.predict`: apply a finished run to images, videos, a camera or a dataset."""

import os

from omegaconf import DictConfig

from fer_lab.cli.command import get_plug_in_directory, is_overridden, launch_command
from fer_lab.cli.config import read_dataset, resolve_config
from fer_lab.cli.errors import exit_on_error, suppress_native_stderr
from fer_lab.cli.terminal import Terminal
from fer_lab.components import build_component
from fer_lab.data.samples import Store
from fer_lab.faces.crop import Crop, WholeFrame
from fer_lab.inference import second_dataset
from fer_lab.inference.batch import BatchResult, predict_sources
from fer_lab.inference.config import PredictSettings
from fer_lab.inference.predictor import Predictor
from fer_lab.inference.saved_model import SavedModel
from fer_lab.inference.training_data import find_training_root
from fer_lab.reporting.summary import describe_second_dataset, make_attribute_table
from fer_lab.validation import ConfigNode, build_settings

_PATH_KEYS = (
    "run",
    "input",
    "out",
    "annotated",
    "plot",
    "clips",
    "bouts",
    "time_budget",
    "training_data",
)
_INTERRUPTED_EXIT_CODE = 130
terminal = Terminal()


def _load_predictor(saved: SavedModel, crop: Crop | None, settings: PredictSettings) -> Predictor:
    if saved.manifest["synthetic"]:
        terminal.log_message(
            "This model was trained on synthetic images, and has seen no real face.", "yellow"
        )
    with suppress_native_stderr():
        return Predictor(saved, crop, settings.on_miss, terminal)


def _print_batch_result(result: BatchResult) -> None:
    rows = [["Class", "Status", "Rows"]]
    for (status, predicted), count in result.row_counts.most_common():
        rows.append([predicted or "-", status, f"{count:,}"])
    terminal.print_table(rows)
    for name, timeline in result.timelines.items():
        summary = timeline.summarize()
        terminal.log_message(
            f"{name}: {summary['predicted'] or summary['status']}, with a face in "
            f"{summary['frames_with_a_face']:,} of {summary['frames']:,} frame(s)."
        )
        time_budget = result.time_budgets.get(name)
        if time_budget and time_budget.track_count:
            seconds = time_budget.sum_seconds()
            durations = (f"{label} {seconds[label]:,.1f} s" for label in seconds if seconds[label])
            description = ", ".join(durations) or "abstained"
            terminal.log_message(f"  {time_budget.track_count:,} track(s): {description}.")


def _predict_input(saved: SavedModel, crop: Crop | None, settings: PredictSettings) -> None:
    sources = settings.list_sources()
    settings.check_outputs(sources)
    training_root = find_training_root(saved.directory.parent)
    settings.protect_training_data(sources, training_root, saved.manifest["classes"])
    result = predict_sources(_load_predictor(saved, crop, settings), sources, settings, terminal)
    _print_batch_result(result)
    terminal.log_message(f"Predictions: {settings.out}", style="bold")
    # Ctrl-C is the normal way to stop a camera, and a failure otherwise.
    has_camera = any(isinstance(source, int) for source in sources.values())
    if result.is_interrupted and not has_camera:
        terminal.log_message("Stopped early: the table holds only the rows so far.", style="yellow")
        raise SystemExit(_INTERRUPTED_EXIT_CODE)


def _score_dataset(
    saved: SavedModel, crop: Crop | None, settings: PredictSettings, data_node: ConfigNode
) -> None:
    second_dataset.check_scoring_settings(settings)
    store = Store.from_environment(settings.cache)
    dataset = read_dataset(data_node, store, known_labels=saved.manifest["classes"])
    for note in dataset.notes:
        terminal.log_message(note)
    second_dataset.check_scoring_outputs(settings, build_component(data_node, "data"))
    second_dataset.match_classes(dataset, saved.manifest["classes"])  # fails before the slow load
    predictor = _load_predictor(saved, WholeFrame() if dataset.cropped else crop, settings)
    metrics = second_dataset.score_dataset(predictor, dataset, settings, store, terminal)
    headline, findings = describe_second_dataset(metrics)
    terminal.print_section(headline, findings, make_attribute_table(metrics))
    metrics_path = second_dataset.get_metrics_path(settings)
    terminal.log_message(f"Predictions: {settings.out}\nScores: {metrics_path}", style="bold")


def _predict(config: DictConfig) -> None:
    values = resolve_config(config)
    data_node = values.pop("data")
    crop_node = values.pop("crop", None)
    del values["scale"]  # only the `data` config refers to it
    for key in _PATH_KEYS:
        if values[key] is not None:
            values[key] = os.path.expanduser(str(values[key]))
    settings = build_settings(PredictSettings, values)
    saved = SavedModel.open(settings.run, get_plug_in_directory(), settings.held_out)
    # A named dataset selects a crop too, which must not replace the run's own.
    crop = build_component(crop_node, "crop") if crop_node and is_overridden("crop") else None
    if "_target_" in data_node:
        _score_dataset(saved, crop, settings, data_node)
    else:
        _predict_input(saved, crop, settings)


if __name__ == "__main__":
    with exit_on_error():
        launch_command(_predict, "predict")
