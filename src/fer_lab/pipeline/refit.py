"""The refit stage: saves the selected model and those that it is compared with.

They are first retrained on more data, unless `TuningResult.kept_weights` holds the trials' own.
"""

import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fer_lab.data.duplicates.perceptual_hash import compute_hashes
from fer_lab.data.preprocessing import PreprocessedDataset
from fer_lab.data.samples import SPLIT_NAMES
from fer_lab.data.task import Task
from fer_lab.errors import ExecutionError
from fer_lab.execution import Workers
from fer_lab.execution.completion import iter_completed
from fer_lab.io.files import hash_file
from fer_lab.models.trial_ensemble import get_member_path
from fer_lab.pipeline.config import Settings
from fer_lab.pipeline.inputs import InputPipeline
from fer_lab.pipeline.tuning import TuningResult
from fer_lab.progress import Progress
from fer_lab.runs.directory import TRAINING_DIGESTS_FILE, TRAINING_HASHES_FILE, RunDirectory
from fer_lab.runs.schemas import REFERENCE_MODELS, Manifest, has_trial_weights, list_member_params
from fer_lab.search.candidate_store import CandidateStore
from fer_lab.search.objective import Objective, Refit
from fer_lab.search.storage import serialize_curve
from fer_lab.search.trial import Trial


def _serialize_array(array: NDArray[Any]) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


@dataclass(frozen=True, eq=False)
class ModelWriter:
    """Saves refits into `directory`, with their manifests. `model_config` is the config node."""

    directory: RunDirectory
    data: PreprocessedDataset
    inputs: InputPipeline
    model_config: dict[str, Any]

    def write_model(self, name: str, trials: Sequence[Trial], refits: Sequence[Refit]) -> None:
        """Save the mean of `refits`, one per trial, as "best", "all" or a reference model."""
        # If a member's refit was rejected, the manifest says so.
        refit = next((refit for refit in refits if refit.note), refits[0])
        dataset = self.data.detections.dataset
        encoding = self.inputs.encoding
        manifest: Manifest = {
            "synthetic": dataset.synthetic,
            "classes": list(dataset.classes),
            "crop": self.inputs.crop_signature,
            "species": self.inputs.crop.species or self.inputs.spec.species,
            "cropped_up_to": self._compute_max_crop_side(),
            "input": asdict(self.inputs.spec),
            "encoder": encoding.encoder.signature if encoding else None,
            "model": self.model_config,
            "params": trials[0].params,
            "trained_on": refit.trained_on,
            "note": refit.note,
            "curve": serialize_curve(refits[0].curve),
        }
        if len(trials) > 1:
            manifest["members"] = [trial.params for trial in trials]
        files = {} if name in REFERENCE_MODELS else self._collect_bundle_files(name)
        for index, member in enumerate(refits):
            for file_name, content in member.files.items():
                files[(get_member_path(index) / file_name).as_posix()] = content
        self.directory.write_model(name, files, manifest)

    def _collect_bundle_files(self, name: str) -> dict[str, bytes]:
        """Return what the model needs on another machine, besides the classifier's files."""
        files = {
            f"crop/{hash_file(path)}": path.read_bytes() for path in self.inputs.detector.files
        }
        training_splits = SPLIT_NAMES if name == "all" else SPLIT_NAMES[:2]
        indices = self.data.get_indices(*training_splits)
        fingerprints = self.data.split.index.fingerprints
        files[TRAINING_DIGESTS_FILE] = _serialize_array(fingerprints["pixels_digest"][indices])
        files[TRAINING_HASHES_FILE] = _serialize_array(
            compute_hashes(fingerprints["thumbnail"][indices])
        )
        if self.inputs.encoding:
            files |= self.inputs.encoding.encoder.bundle()
        return files

    def _compute_max_crop_side(self) -> int | None:
        """Return the manifest's `cropped_up_to`."""
        if not self.inputs.crop.cropped:
            return 0 if self.data.detections.dataset.has_boxes else None
        sides = self.data.split.index.fingerprints["size"].max(axis=1)
        return int(min(sides.max(), 2 * np.quantile(sides, 0.95)))


def _is_outdated(manifest: Manifest, trials: Sequence[Trial], is_refitted: bool) -> bool:
    if list_member_params(manifest) != [trial.params for trial in trials]:
        return True
    if not manifest["trained_on"]:
        return trials[0].score is not None
    return has_trial_weights(manifest) == is_refitted


def _archive_outdated_models(directory: RunDirectory, result: TuningResult) -> None:
    """Extending a run or retrying a lost trial may change the selection or a baseline's score."""
    models = {"all": result.models["best"], "single": [], **result.models}
    outdated = []
    for name, trials in models.items():
        path = directory.get_model_path(name)
        is_refitted = name == "all" or result.kept_weights is None
        if path.exists() and _is_outdated(directory.read_manifest(name), trials, is_refitted):
            outdated.append(path)
    if not result.selection.is_ensemble and directory.get_predictions_path("single").exists():
        outdated.append(directory.get_predictions_path("single"))
    directory.archive_paths(outdated)


def _iter_refits(
    trials: Mapping[str, Trial], objective: Objective, workers: Workers, progress: Progress
) -> Iterator[tuple[str, Refit]]:
    """Yield the key and the refit of each of `trials`, as they finish."""
    keys = list(trials)
    shared = workers.share(objective)
    refits = iter_completed(workers, lambda trial: shared.get().refit(trial), trials.values())
    for index, refit in progress.track(refits, "Refitting", len(trials)):
        yield keys[index], refit


def _read_kept_weights(trial: Trial, store: CandidateStore) -> Refit:
    if trial.score is None:
        return Refit(note=trial.reason)
    return Refit(store.read_files(trial), trial.curve, "train")


def save_models(
    result: TuningResult,
    objective: Objective,
    writer: ModelWriter,
    workers: Workers,
    progress: Progress,
) -> None:
    """Save each of `result.models` that is not saved yet, as soon as its members are ready."""
    _archive_outdated_models(writer.directory, result)
    unsaved = {
        name: trials
        for name, trials in result.models.items()
        if not writer.directory.get_model_path(name).exists()
    }
    # A trial may serve several models, as when the winner is a baseline.
    trials_by_key = {trial.key: trial for trials in unsaved.values() for trial in trials}
    finished: Iterator[tuple[str, Refit]]
    if store := result.kept_weights:
        finished = ((key, _read_kept_weights(trial, store)) for key, trial in trials_by_key.items())
    else:
        finished = _iter_refits(trials_by_key, objective, workers, progress)
    selected_keys = {trial.key for trial in result.models["best"]}
    refits = {}
    for key, refit in finished:
        if key in selected_keys and not refit.trained_on:
            raise ExecutionError(f"The winner could not be refitted: {refit.note}.")
        refits[key] = refit
        for name, trials in list(unsaved.items()):
            if all(trial.key in refits for trial in trials):
                writer.write_model(name, unsaved.pop(name), [refits[trial.key] for trial in trials])


def refit_on_all_images(
    members: Sequence[Trial],
    objective: Objective,
    settings: Settings,
    writer: ModelWriter,
    workers: Workers,
    progress: Progress,
) -> None:
    """Save `model_all/`, which trains on the test images too and so has no score of its own."""
    directory = writer.directory
    if directory.get_model_path("all").exists():
        return
    progress.log_message("Refitting on every image.")
    task = Task(
        writer.data.get_examples("train", "test"),
        writer.data.get_examples("validation"),
        objective.tasks[0].classes,
        settings.augment,
        settings.options.seed,
    )
    checkpoints = directory.checkpoints.absolute() / "all"
    checkpoints.mkdir(exist_ok=True)
    objective = replace(objective, tasks=(task,), checkpoints=checkpoints)
    shared = workers.share(objective)
    refits = list(workers.map(lambda trial: shared.get().refit(trial, fall_back=False), members))
    if rejected := [refit for refit in refits if not refit.trained_on]:
        note = rejected[0].note
        directory.write_metrics({**directory.read_metrics(), "refit_all_rejected": note})
    else:
        refits = [replace(refit, trained_on="train+validation+test") for refit in refits]
        writer.write_model("all", members, refits)
