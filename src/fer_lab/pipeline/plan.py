"""Everything that is decided before a run starts: its data, its identity and its directory."""

import platform
import re
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from importlib import metadata
from pathlib import Path
from typing import Any

from fer_lab.adapter import unwrap_plug_in
from fer_lab.components import get_field_values
from fer_lab.data.readers.arrays import ArrayReader, rename_by_content
from fer_lab.data.samples import Dataset, Reader, SplitName
from fer_lab.errors import ConfigError, UserError
from fer_lab.io.files import hash_value
from fer_lab.models.network_model import NetworkModel
from fer_lab.pipeline.config import Options, Settings, SplitSettings
from fer_lab.pipeline.inputs import InputPipeline, build_input_pipeline
from fer_lab.plug_ins import hash_plug_in_sources
from fer_lab.runs.directory import RunDirectory
from fer_lab.runs.extension import is_extended_by
from fer_lab.runs.identity import Identity
from fer_lab.runs.lifecycle import require_identity
from fer_lab.runs.split_file import read_assignments

_RECORDED_PACKAGES = (
    "fer_lab keras tensorflow numpy scipy scikit-learn pillow opencv-contrib-python-headless "
    "onnxruntime optuna cmaes ioh scikit-image keras-hub jax"
).split()


@dataclass(frozen=True, eq=False)
class Plan:
    """A run that is ready to start.

    Attributes:
        fixed_splits: The splits of `split.from`, by path.
        extended_run: A run with lower limits, of which `directory` starts as a copy.
    """

    settings: Settings
    dataset: Dataset
    inputs: InputPipeline
    fixed_splits: dict[str, SplitName]
    identity: Identity
    directory: RunDirectory
    extended_run: RunDirectory | None = None

    @property
    def is_finished(self) -> bool:
        """Whether the directory already holds everything that the settings ask for."""
        options = self.settings.options
        if options.fresh or not self.directory.is_finished:
            return False
        if self.directory.read_identity() != self.identity:  # the settings extend the run
            return False
        metrics = self.directory.read_metrics()
        if metrics["search"]["lost"]:
            return False
        has_model_all = self.directory.get_model_path("all").exists()
        if options.refit_all and not (has_model_all or "refit_all_rejected" in metrics):
            return False
        if options.figures and not self.directory.figures.exists():
            return False
        return not options.evaluate_test or metrics["test"] is not None

    @property
    def config(self) -> dict[str, Any]:
        """The content of the run's `config.yaml`."""
        recorded = {"synthetic": self.dataset.synthetic, "versions": get_package_versions()}
        return self.settings.config | recorded


def get_package_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in _RECORDED_PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def _to_file_name(text: str) -> str:
    return re.sub(r"[^\w-]+", "_", text)


def resolve_run_directory(
    options: Options, in_sweep: bool, label: str, identity: Identity
) -> RunDirectory:
    """Return `out` itself for a single run, and otherwise a subdirectory named by the identity."""
    if options.out and not in_sweep:
        return RunDirectory(options.out)
    parent = options.out or Path("results") / _to_file_name(options.experiment)
    name = f"{_to_file_name(label)}-seed{options.seed}-{identity.digest[:10]}"
    return RunDirectory(parent / name)


def _get_reader_settings(reader: Reader) -> dict[str, Any]:
    """Return the non-default settings, without paths: the dataset's digest covers their content."""
    defaults = {field.name: field.default for field in fields(unwrap_plug_in(reader))}
    return {
        name: value
        for name, value in get_field_values(reader).items()
        if not isinstance(value, Path) and value != defaults[name]
    }


def _make_identity(
    settings: Settings, dataset: Dataset, inputs: InputPipeline, fixed_splits: dict[str, SplitName]
) -> Identity:
    options = settings.options
    split = settings.split
    values: dict[str, object] = {
        "experiment": options.experiment,
        "scale": options.scale,
        "protocol": options.protocol,
        "seed": options.seed,
        "data": {**_get_reader_settings(settings.data), "content": dataset.digest},
        "crop": inputs.crop_signature,
        "augment": settings.augment,
        "split": {"seed": split.seed, "from": hash_value(fixed_splits) if split.source else None},
        "model": settings.model,
        "model.params": settings.space.defaults,
        "model.space": settings.space.dimensions,
        "model.space_order": list(settings.space.dimensions),
        "optimizer": settings.optimizer,
        "search": settings.search,
    }
    if settings.search.initial_points and settings.config["search"]["initial_points"] is None:
        # As a setting of the model, the portfolio does not keep models from being compared.
        values["search"] = replace(settings.search, initial_points=())
        values["model.portfolio"] = settings.config["model"]["portfolio"]
    if split.folds:
        values["split.folds"] = split.folds
    if not split.copies:
        values["split.copies"] = False
    if inputs.encoding:
        values["model.encoding"] = hash_value(inputs.encoding.signature)
    values["data.source"] = hash_plug_in_sources(settings.data)
    values["crop.source"] = hash_plug_in_sources(inputs.crop.crop)
    values["model.source"] = hash_plug_in_sources(settings.model)
    values["optimizer.source"] = hash_plug_in_sources(settings.optimizer)
    if values["model.source"] and isinstance(settings.model, NetworkModel):
        # Format 3 trained a plug-in network without its own dropout rates and regularizers.
        values["model.trainer_version"] = 2
    return Identity.from_settings(values)


def _check_folds(split: SplitSettings, dataset: Dataset) -> None:
    if split.folds and any(sample.part for sample in dataset.samples):
        raise ConfigError(
            "This data has an official split, which is kept, so it takes no split.folds."
        )
    if split.folds == "subject" and not dataset.subjects_known:
        raise ConfigError(
            "split.folds=subject needs subjects. Set data.subject or, for arrays, `groups`."
        )


def _read_fixed_splits(settings: Settings, dataset: Dataset) -> dict[str, SplitName]:
    source = settings.split.source
    if source is None:
        return {}
    fixed_splits = read_assignments(RunDirectory(source).split)
    if isinstance(settings.data, ArrayReader):
        fixed_splits = rename_by_content(fixed_splits, dataset)
    if not any(sample.path in fixed_splits for sample in dataset.samples):
        raise ConfigError(f"split.from: {source} holds none of this data's paths.")
    return fixed_splits


def _find_extended_run(directory: RunDirectory, identity: Identity) -> RunDirectory | None:
    """Return the longest run beside the new `directory` that `identity` continues, if any."""
    prefix = directory.path.name.rpartition("-")[0]
    trial_counts = {}
    for path in sorted(directory.path.parent.glob(f"{prefix}-*/run.json")):
        run = RunDirectory(path.parent)
        with suppress(UserError):  # another run's damage does not stop this one
            if run.read_identity() == identity or is_extended_by(run, identity):
                parts = [run, *map(run.get_fold, run.list_fold_numbers())]
                trial_counts[run] = sum(len(part.trials.read()) for part in parts)
    return max(trial_counts, key=trial_counts.__getitem__, default=None)


def make_plan(settings: Settings, dataset: Dataset) -> Plan:
    """Check `settings` against `dataset` and the output directory. No run file is written."""
    dataset.validate_class_count()
    settings = settings.adapt_to_classes(dataset)
    _check_folds(settings.split, dataset)
    fixed_splits = _read_fixed_splits(settings, dataset)
    inputs = build_input_pipeline(settings, dataset)
    identity = _make_identity(settings, dataset, inputs, fixed_splits)
    label = "-".join(settings.names[group] for group in ("data", "model", "optimizer"))
    directory = resolve_run_directory(settings.options, settings.in_sweep, label, identity)
    require_identity(directory, identity, settings.options.fresh)
    # The jobs of a sweep are independent of each other, and `out` is extended in place.
    options = settings.options
    may_copy = not (options.out or options.fresh or settings.in_sweep or directory.path.exists())
    extended_run = _find_extended_run(directory, identity) if may_copy else None
    if extended_run and settings.search.timeout == 0:  # it is finished in its own directory
        directory = extended_run
        extended_run = None
    return Plan(settings, dataset, inputs, fixed_splits, identity, directory, extended_run)
