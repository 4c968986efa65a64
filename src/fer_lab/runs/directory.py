"""The directory of one run: the path of each file, and how it is read and written."""

import json
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import yaml

from fer_lab.errors import DamagedFileError, DataError
from fer_lab.io.checksums import verify_checksums, write_checksums
from fer_lab.io.files import (
    open_atomic_directory,
    read_arrays,
    read_files,
    write_arrays,
    write_files,
    write_json,
)
from fer_lab.io.ownership import PENDING_TRIALS_FILE, OutputDirectory
from fer_lab.runs.identity import Identity
from fer_lab.runs.migrations import (
    FORMAT,
    migrate_config,
    migrate_identity,
    migrate_manifest,
    migrate_metrics,
)
from fer_lab.runs.schemas import Manifest, Metrics, Timings, validate_record
from fer_lab.search.storage import JournalFile, TrialFile
from fer_lab.search.trial import TrialStatus

ARCHIVE_DIRECTORY = ".previous"
MANIFEST = "manifest.json"
TRAINING_DIGESTS_FILE = "seen.npy"  # beside a model: the digests of its training images
TRAINING_HASHES_FILE = "seen_hashes.npy"  # their perceptual hashes


def read_versioned_json(path: Path) -> dict[str, Any]:
    """Read a JSON record as it is stored, and refuse one from a later release."""
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
        is_newer = content["format"] > FORMAT
    except (ValueError, KeyError, TypeError) as error:
        raise DamagedFileError(
            f"{path} is damaged, or was not written by fer_lab ({error})."
        ) from error
    if is_newer:
        raise DataError(f"{path} is in format {content['format']}. Upgrade fer_lab to open it.")
    return content


def read_manifest(directory: Path) -> Manifest:
    """Read the manifest of the saved model in `directory`, in the current format."""
    path = directory / MANIFEST
    return validate_record(migrate_manifest(read_versioned_json(path)), Manifest, path)


def verify_model_files(directory: Path, manifest: Manifest) -> None:
    """Raise DamagedFileError for a damaged file. Formats 1 and 2 have no checksums of their own."""
    if manifest["format"] >= 3:
        verify_checksums(directory)
        return
    for path in [*directory.glob("*.keras"), *directory.glob("*.npz")]:
        try:
            with zipfile.ZipFile(path) as archive:
                is_damaged = archive.testzip() is not None
        except (zipfile.BadZipFile, zlib.error, EOFError):
            is_damaged = True
        if is_damaged:
            raise DamagedFileError(f"{path} is damaged: it fails its archive's CRC-32 check.")


@dataclass(frozen=True)
class RunDirectory:
    """Every file is written atomically, and `report.html` is written last."""

    path: Path

    @property
    def outputs(self) -> OutputDirectory:
        return OutputDirectory(self.path, "run")

    @property
    def superseded_trials(self) -> TrialFile:
        """Finished trials that are in no journal, such as those that followed a retried one."""
        return TrialFile(self.path / "superseded.jsonl")

    @property
    def pending_trials(self) -> TrialFile:
        """Trials that finished before an earlier one. They are deleted with the checkpoints."""
        return TrialFile(self.checkpoints / PENDING_TRIALS_FILE)

    @property
    def trials(self) -> JournalFile:
        return JournalFile(self.path / "trials.jsonl")

    @property
    def baseline_trials(self) -> JournalFile:
        return JournalFile(self.path / "baselines.jsonl")

    @property
    def candidates(self) -> Path:
        """The trials' validation predictions, and the best ones' weights."""
        return self.path / "candidates"

    def remove_lost_trials(self) -> None:
        """Cut each journal at its first lost trial, so that it is retried."""
        trials = self.trials.read()
        if any(trial.status == TrialStatus.LOST for trial in trials):
            self.update_timings({"min_trial_count": len(trials)})
        for journal in (self.trials, self.baseline_trials):
            journal.truncate_at_first_lost(self.superseded_trials)

    def archive_pending_trials(self) -> None:
        """Keep the pending trials that a timeout left out of the journals, for an extension."""
        files = (self.trials, self.baseline_trials, self.superseded_trials)
        stored_keys = {trial.key for file in files for trial in file.read()}
        for trial in self.pending_trials.read():
            if trial.key not in stored_keys:
                self.superseded_trials.append(trial)

    @property
    def split(self) -> Path:
        return self.path / "split.csv"

    @property
    def predictions(self) -> Path:
        return self.path / "predictions.csv"

    @property
    def figures(self) -> Path:
        return self.path / "figures"

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    @property
    def is_started(self) -> bool:
        return (self.path / "run.json").exists()

    @property
    def is_finished(self) -> bool:
        return self.report.exists() and (self.path / "metrics.json").exists()

    def get_model_path(self, name: str = "best") -> Path:
        """`best` is the winner as it was scored, and `all` its refit on every image."""
        return self.path / {"best": "model", "all": "model_all"}.get(name, f"baselines/{name}")

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    def get_predictions_path(self, name: str) -> Path:
        return self.predictions if name == "best" else self.path / "baselines" / f"{name}.csv"

    def get_fold(self, number: int) -> "RunDirectory":
        return RunDirectory(self.path / f"fold-{number:02}")

    def list_fold_numbers(self) -> list[int]:
        names = (path.parent.name for path in self.path.glob("fold-[0-9]*/run.json"))
        suffixes = (name.removeprefix("fold-") for name in names)
        return sorted(int(suffix) for suffix in suffixes if suffix.isdecimal())

    def read_identity(self) -> Identity:
        record = migrate_identity(read_versioned_json(self.path / "run.json"))
        return Identity(record["digest"], record["settings"])

    def read_timings(self) -> Timings:
        path = self.path / "timings.json"
        return validate_record(read_versioned_json(path), Timings, path) if path.exists() else {}

    def update_timings(self, timings: Timings) -> None:
        with self.outputs.replace_file(self.path / "timings.json") as path:
            write_json(path, {**self.read_timings(), **timings, "format": FORMAT})

    def read_config(self) -> dict[str, Any]:
        config: dict[str, Any] = yaml.safe_load((self.path / "config.yaml").read_bytes())
        return migrate_config(config)

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.json"

    def read_metrics(self) -> Metrics:
        """Read an experiment's metrics, in the current format."""
        record = migrate_metrics(read_versioned_json(self.metrics))
        return validate_record(record, Metrics, self.metrics)

    def write_metrics(self, metrics: Mapping[str, Any]) -> None:
        with self.outputs.replace_file(self.path / "metrics.json") as path:
            values = {key: value for key, value in metrics.items() if key != "format"}
            write_json(path, {"format": FORMAT, **values})

    def read_manifest(self, name: str = "best") -> Manifest:
        return read_manifest(self.get_model_path(name))

    def read_model_files(self, name: str = "best") -> dict[str, bytes]:
        """Return the classifier's files, without those of its detector and backbone."""
        verify_model_files(self.get_model_path(name), self.read_manifest(name))
        return read_files(self.get_model_path(name), excluded=("crop", "backbone"))

    def write_model(self, name: str, files: dict[str, bytes], manifest: Manifest) -> None:
        with open_atomic_directory(self.get_model_path(name)) as staging:
            write_files(staging, files)
            write_json(staging / MANIFEST, {"format": FORMAT, **manifest})
            write_checksums(staging)

    def read_report_arrays(self) -> dict[str, Any]:
        return read_arrays(self.path / "pictures.npz")

    def write_report_arrays(self, arrays: Mapping[str, Any]) -> None:
        with self.outputs.replace_file(self.path / "pictures.npz") as path:
            write_arrays(path, arrays)

    def read_failure(self) -> str | None:
        """Return the error message of the last attempt, if it failed."""
        return self.failure.read_text(encoding="utf-8") if self.failure.exists() else None

    @property
    def failure(self) -> Path:
        return self.path / "failure.txt"

    def archive_paths(self, paths: Sequence[Path]) -> Path:
        """Move `paths`, in order, into the first free directory of `.previous`, and return that."""
        names = [path.relative_to(self.path) for path in paths]
        candidates = (self.path / ARCHIVE_DIRECTORY / str(number) for number in count(1))
        reserved = [*names, Path("run.json")]  # an archive with a run.json is complete
        for archive in candidates:
            if not any((archive / name).exists() for name in reserved):
                break
        for name in names:
            (archive / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).rename(archive / name)
        return archive
