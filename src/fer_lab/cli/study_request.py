"""Parses the arguments of `scripts/reproduce.py`, and selects each study's datasets."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

from fer_lab.cli.errors import OVERRIDE_SYNTAX_HINT
from fer_lab.cli.search_path import CONFIGS
from fer_lab.data.readers.archive import is_archive
from fer_lab.data.samples import Store
from fer_lab.errors import ConfigError, MissingFileError
from fer_lab.reproduction.page import validate_artifacts
from fer_lab.reproduction.study import DataRole, Study, read_study

# A study sets these for each run, or its artifacts depend on their values.
_RESERVED_KEYS = (
    "seed split.seed split.folds data data.root model optimizer experiment protocol "
    "evaluate_test fresh"
).split()
_MAX_SEED_COUNT = 1000


@dataclass(frozen=True)
class StudyRequest:
    """The parsed arguments.

    Attributes:
        studies: Indexed by the stem of their file names.
        datasets_by_role: The dataset names and paths that the user gave.
        step_names: The steps to run.
        seed_count: Replaces each step's `seeds`, unless it is None.
        overrides: The remaining arguments, which are passed to every run.
    """

    studies: dict[str, Study]
    scale: str
    output_directory: Path
    datasets_by_role: dict[str, list[str]]
    step_names: list[str]
    seed_count: int | None
    dry_run: bool
    overrides: list[str]


@dataclass(frozen=True)
class DatasetSelection:
    """The datasets of one role.

    Attributes:
        overrides_by_label: The overrides that select each dataset. Empty if there is none.
        note: Tells the user which were selected, and which the paper used.
    """

    overrides_by_label: dict[str, list[str]]
    note: str


def _parse_key_values(arguments: list[str]) -> dict[str, str]:
    values = {}
    for argument in arguments:
        key, _, value = argument.partition("=")
        if not value:
            raise ConfigError(f"Cannot read '{argument}'. {OVERRIDE_SYNTAX_HINT}")
        values[key] = value
    return values


def _find_study_files(study_name: str, study_directory: Path) -> list[Path]:
    paths = {path.stem: path for path in sorted(study_directory.glob("*.yaml"))}
    if study_name == "all":
        return list(paths.values())
    if study_name in paths:
        return [paths[study_name]]
    if Path(study_name).is_file():
        return [Path(study_name)]
    raise ConfigError(
        f"There is no study {study_name}. Choose from: all, {', '.join(paths)}, or a file."
    )


def _reject_reserved_keys(keys: Iterable[str], roles: list[str]) -> None:
    for key in keys:
        if key in _RESERVED_KEYS:
            usage = ", ".join(f"{role}=SET" for role in roles)
            raise ConfigError(f"A study sets {key} itself. Its data is named with {usage}.")


def _parse_seed_count(value: str | None) -> int | None:
    if value is None:
        return None
    if not (value.isdecimal() and 1 <= int(value) <= _MAX_SEED_COUNT):
        raise ConfigError(
            f"seeds={value} must be an integer from 1 to {_MAX_SEED_COUNT}: how many seeds to run."
        )
    return int(value)


def _parse_step_names(value: str | None, studies: Iterable[Study]) -> list[str]:
    all_names = [name for study in studies for name in study.steps]
    if value is None:
        return all_names
    names = value.split(",")
    if unknown := set(names) - set(all_names):
        raise ConfigError(f"There is no step {min(unknown)}. Choose from: {', '.join(all_names)}.")
    return names


def _parse_dry_run(value: str) -> bool:
    if value.lower() not in ("true", "false"):
        raise ConfigError(f"dry_run={value} must be true or false.")
    return value.lower() == "true"


def _parse_datasets(value: str) -> list[str]:
    """Split `value` at commas, unless it is an existing path, which may contain one."""
    return [value] if os.path.exists(value) else value.split(",")


def read_request(study_name: str, arguments: list[str], study_directory: Path) -> StudyRequest:
    """Read the requested studies, and validate the arguments against them.

    Args:
        study_name: "all", the stem of a file in `study_directory`, or the path of a study file.
        arguments: Each is key=value.
        study_directory: Holds the built-in studies.
    """
    values = _parse_key_values(arguments)
    scale = values.pop("scale", "quick")
    paths = _find_study_files(study_name, study_directory)
    studies = {path.stem: read_study(path, scale) for path in paths}
    for study in studies.values():
        validate_artifacts(study)
    roles = sorted({role for study in studies.values() for role in study.data})
    _reject_reserved_keys(values, roles)
    seed_count = _parse_seed_count(values.pop("seeds", None))
    step_names = _parse_step_names(values.pop("only", None), studies.values())
    dry_run = _parse_dry_run(values.pop("dry_run", "false"))
    datasets = {role: _parse_datasets(values.pop(role)) for role in roles if role in values}
    output_directory = Path(values.pop("out", "results/studies")).expanduser()
    return StudyRequest(
        studies=studies,
        scale=scale,
        output_directory=output_directory,
        datasets_by_role=datasets,
        step_names=step_names,
        seed_count=seed_count,
        dry_run=dry_run,
        overrides=[f"{key}={value}" for key, value in values.items()],
    )


def _list_data_options() -> list[str]:
    config_directory = Path(str(resources.files(CONFIGS) / "data"))
    return sorted(path.stem for path in config_directory.glob("*.yaml"))


def _is_dataset_available(name: str) -> bool:
    root = Store.from_environment().root
    # FERPlus is a file of labels, which may be in FER2013's directory.
    return (root / name).exists() or (name == "ferplus" and any(root.glob("*/fer2013new.csv")))


def _make_data_overrides(dataset: str, role: DataRole) -> list[str]:
    """`dataset` is an option of the `data` group, or the path of a directory, zip or table."""
    options = _list_data_options()
    if dataset in options and dataset not in ("folder", "table"):
        return [f"data={dataset}"]
    path = Path(dataset).expanduser()
    if not path.exists():
        raise MissingFileError(
            f"{dataset} is not a directory, a table or one of {', '.join(options)}."
        )
    reader = "folder" if path.is_dir() or is_archive(path) else "table"
    return [f"data={reader}", f"data.root={dataset}", f"crop={role.crop}"]


def _choose_datasets(
    role_name: str, role: DataRole, request: StudyRequest
) -> tuple[list[str], str]:
    """Return the names or paths of the role's datasets, and a note about the choice."""
    paper_note = f"(the paper's: {', '.join(role.paper) or 'not public'})"
    if requested := request.datasets_by_role.get(role_name):
        return requested, f"{role_name}: {', '.join(requested)}, as you named {paper_note}."
    if request.scale == "smoke":
        return [role.drawn], f"{role_name}: {role.drawn}, at scale=smoke {paper_note}."
    available = [name for name in role.paper if _is_dataset_available(name)]
    if not available:
        return [], (
            f"There is no data for {role_name} {paper_note}. Put it in $FER_LAB_DATA, or name a "
            f"directory, a table or a dataset, as in {role_name}=my_images or "
            f"{role_name}={role.drawn}."
        )
    note = f"{role_name}: the paper's {', '.join(available)}"
    if missing := [name for name in role.paper if name not in available]:
        note += f"; missing: {', '.join(missing)}"
    return available, f"{note}."


def select_datasets(role_name: str, role: DataRole, request: StudyRequest) -> DatasetSelection:
    """Select the user's datasets, else the synthetic one at `smoke`, else the paper's on disk."""
    datasets, note = _choose_datasets(role_name, role, request)
    labels = [Path(dataset).expanduser().resolve().stem for dataset in datasets]
    if len(set(labels)) < len(labels):
        labels = datasets
    overrides_by_label = {
        label: _make_data_overrides(dataset, role)
        for label, dataset in zip(labels, datasets, strict=True)
    }
    return DatasetSelection(overrides_by_label, note)
