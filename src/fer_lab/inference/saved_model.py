"""Opens a run's saved model, without executing its files or importing code that they name.

The only exception is a plug-in inside a directory that the caller names.
"""

import importlib.util
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from fer_lab.components import instantiate_component, load_component_class
from fer_lab.data.encoding import Encoder, prepare_encoder
from fer_lab.data.samples import Store
from fer_lab.errors import (
    ConfigError,
    DataError,
    MissingFileError,
    MissingWeightsError,
    UntrustedPlugInError,
)
from fer_lab.faces.boxes import InputSpec
from fer_lab.faces.crop import FaceDetector, WholeFrame
from fer_lab.faces.dog import DOG_WEIGHTS, DogDetector
from fer_lab.faces.viola_jones import ViolaJones
from fer_lab.faces.yunet import YuNetCrop
from fer_lab.io.files import hash_file
from fer_lab.models.base import Classifier, Model, create_encoder
from fer_lab.models.trial_ensemble import load_classifier
from fer_lab.plug_ins import activate_plug_in_directory
from fer_lab.progress import Progress
from fer_lab.runs.directory import (
    MANIFEST,
    RunDirectory,
    read_manifest,
    read_versioned_json,
    verify_model_files,
)
from fer_lab.runs.schemas import Manifest, list_member_params
from fer_lab.validation import build_settings

# Of dogHeadDetector.dat, whose network is also the detector in `DOG_WEIGHTS`.
_FORMAT_1_DOG_DETECTOR_DIGEST = "578100645954228f2ddbb8ce9885625cba92e73ebc4773836c14048b9da3e461"


def _find_model_directory(run: Path, held_out: bool) -> Path:
    if (run / MANIFEST).exists():
        return run
    run_directory = RunDirectory(run)
    use_refit = run_directory.get_model_path("all").exists() and not held_out
    model_directory = run_directory.get_model_path("all" if use_refit else "best")
    if (model_directory / MANIFEST).exists():
        return model_directory
    message = f"run={run} is not a finished run with a saved model."
    if nested_runs := sorted(path.parent for path in run.glob("*/run.json")):
        message += f" Choose one of the runs inside it, such as {nested_runs[0]}."
    elif run_directory.is_started:
        message += " The run has started, and must be resumed to its end first."
    raise MissingFileError(message)


def _is_module_inside(module_name: str, directory: Path) -> bool:
    """Whether importing the top-level `module_name` would load a file under `directory`."""
    try:
        spec = importlib.util.find_spec(module_name)
    except ValueError:  # an imported module without a spec, such as a script's `__main__`
        return False
    if spec is None or spec.origin is None:
        return False
    return Path(spec.origin).resolve().is_relative_to(directory)


def _require_trusted_plug_in(target: str, plug_ins: Path | None) -> None:
    """Make the plug-in `target` importable, or raise unless its code lies under `plug_ins`."""
    module_name = target.partition(".")[0]
    if plug_ins is None or not module_name.isidentifier():
        raise UntrustedPlugInError(
            f"The run's model is the plug-in {target}, and a run is not trusted to name code. "
            "plug_ins must name the directory that holds it."
        )
    directory = plug_ins.resolve()
    activate_plug_in_directory(directory)
    if not _is_module_inside(module_name, directory):
        raise ConfigError(f"The directory {plug_ins} does not hold the plug-in {target}.")


@dataclass(frozen=True)
class SavedModel:
    """A verified model directory, with its manifest and the `Model` that reads its files."""

    directory: Path
    manifest: Manifest
    model: Model

    @classmethod
    def open(cls, run: Path, plug_ins: Path | None = None, held_out: bool = False) -> Self:
        """Read the manifest and verify the model's files. No weights are loaded yet.

        Args:
            run: The directory of a run, or a model directory from one, under any name.
            plug_ins: The only directory from which a plug-in model may be imported.
            held_out: Open `model/` even if `refit_all` also wrote `model_all/`.
        """
        directory = _find_model_directory(run, held_out)
        # An export has a manifest too, in which `model` is only a name.
        if not isinstance(read_versioned_json(directory / MANIFEST).get("model"), dict):
            raise ConfigError(
                f"run={run} is an export, or not a model. It must be the run's own directory."
            )
        manifest = read_manifest(directory)
        target = str(manifest["model"].get("_target_"))
        if "." in target:
            _require_trusted_plug_in(target, plug_ins)
        model_class = load_component_class("model", target)
        verify_model_files(directory, manifest)
        model = instantiate_component(model_class, manifest["model"], "model")
        return cls(directory, manifest, model)

    @property
    def input_spec(self) -> InputSpec:
        """The size and colour of the crops that the model trained on."""
        return build_settings(InputSpec, self.manifest["input"], "input")

    @property
    def uses_face_crop(self) -> bool:
        """False if no member of the model uses more than the whole frame."""
        return any(map(self.model.uses_face_crop, list_member_params(self.manifest)))

    def load_classifier(self) -> Classifier:
        return load_classifier(self.model, self.directory, len(list_member_params(self.manifest)))

    def load_encoder(self, store: Store, progress: Progress) -> Encoder | None:
        """Return the model's encoder, ready to use, or None if the classifier takes pixels."""
        encoder = create_encoder(self.model, store.weights, self.directory)
        if encoder is None:
            return None
        if encoder.signature != self.manifest["encoder"]:
            raise DataError(
                f"The encoder's weights are not those that {self.directory} trained with."
            )
        prepare_encoder(encoder, progress)
        return encoder

    def load_detector(self, store: Store) -> FaceDetector:
        """Rebuild the run's face detector from its signature in the manifest."""
        settings: dict[str, Any] = dict(self.manifest["crop"])
        settings.pop("on_miss", None)
        name = settings.pop("detector")
        if name == "none":
            return WholeFrame()
        if name == "viola_jones":
            return build_settings(ViolaJones, settings, "crop")
        if name == "yunet":
            settings["weights"] = self._find_detector_weights(settings["weights"], store)
            return build_settings(YuNetCrop, settings, "crop").create_detector(self.directory)
        if name != "dog":
            raise ConfigError(
                f"The run's detector, {name}, is a plug-in. Select it with the crop setting."
            )
        weights = self._find_detector_weights(settings["weights"], store)
        landmarks = settings["landmarks"] and self._find_detector_weights(
            settings["landmarks"], store
        )
        return build_settings(
            DogDetector, settings | {"weights": weights, "landmarks": landmarks}, "crop"
        )

    def _find_detector_weights(self, digest: str, store: Store) -> Path:
        """Return the file with this SHA-256 `digest`. Format 1 kept it only in the store."""
        candidates = [*self.directory.glob("crop/*"), *store.weights.glob("*.dat")]
        for path in candidates:
            if path.is_file() and hash_file(path) == digest:
                return path
        if digest == _FORMAT_1_DOG_DETECTOR_DIGEST:
            return DOG_WEIGHTS.fetch(store.weights)
        raise MissingWeightsError(
            f"The run's crop weights (SHA-256 {digest}) are missing. Put them in {store.weights}."
        )
