"""Starting a run in a directory: the lock, and the checks that protect what is already there."""

import os
import shlex
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from fer_lab.errors import OutputConflictError, UserError
from fer_lab.io.files import open_atomic_directory, report_unwritable, write_atomically, write_json
from fer_lab.io.ownership import remove_partial_files
from fer_lab.runs.directory import ARCHIVE_DIRECTORY, RunDirectory
from fer_lab.runs.extension import RunHistory, is_extended_by, prepare_extension
from fer_lab.runs.identity import Identity
from fer_lab.runs.migrations import FORMAT

if TYPE_CHECKING:
    from filelock import BaseFileLock

_REPLACED_FILES = (
    "run.json config.yaml split.csv metrics.json predictions.csv pictures.npz failure.txt "
    "report.html timings.json baselines/single.csv baselines/defaults.csv baselines/centre.csv"
).split()
_RUN_ENTRIES = (
    "report.html metrics.json predictions.csv pictures.npz failure.txt split.csv config.yaml "
    "trials.jsonl baselines.jsonl superseded.jsonl baselines model model_all checkpoints curves "
    "candidates timings.json figures tables fold-[0-9]* run.json"
).split()
"""Glob patterns of a run's top level, in the order in which `fresh` moves them."""


def require_identity(directory: RunDirectory, identity: Identity, fresh: bool) -> None:
    """Refuse a directory that holds another run, or files that are not a run's."""
    if directory.path.exists() and not directory.path.is_dir():
        raise OutputConflictError(f"out: {directory.path} is a file, and a run needs a directory.")
    if not directory.is_started:
        if any(directory.path.glob("[!.]*")):
            raise OutputConflictError(
                f"out: {directory.path} holds other files. Choose a new or empty directory."
            )
        return
    if fresh:
        return
    stored = directory.read_identity()
    if stored.digest != identity.digest and not is_extended_by(directory, identity):
        advice = "Choose another out, or set fresh=true to archive that run."
        if stored.settings.get("data.content") != identity.settings.get("data.content"):
            advice = _describe_split_reuse(directory, stored) or advice
        differences = identity.describe_differences(stored)
        raise OutputConflictError(f"{directory.path} holds another run ({differences}). {advice}")


def _describe_split_reuse(directory: RunDirectory, stored: Identity) -> str | None:
    if "split.folds" in stored.settings or not directory.split.exists():
        return None
    candidates = (Path(f"{os.path.normpath(directory.path)}-{number}") for number in count(2))
    new_path = next(path for path in candidates if not path.exists())
    arguments = shlex.join([f"split.from={directory.path}", f"out={new_path}"])
    return (
        "If images were added or changed, keep that run's test images out of training with "
        f"these settings:\n  {arguments}\nFor other data, choose another out."
    )


def _acquire_lock(directory: RunDirectory) -> "BaseFileLock":
    from fer_lab.execution.locking import acquire_lock

    with report_unwritable(directory.path):
        directory.path.mkdir(parents=True, exist_ok=True)
        lock = acquire_lock(directory.path)
    if lock is None:
        raise OutputConflictError(f"Another process is running in {directory.path}.")
    return lock


def copy_run(directory: RunDirectory, target: RunDirectory) -> None:
    """Copy the run to a new directory. Raise OutputConflictError if it is running."""
    from fer_lab.execution.locking import LEASE_FILE, LOCK_FILE

    lock = _acquire_lock(directory)
    try:
        with open_atomic_directory(target.path) as staging:
            ignore = shutil.ignore_patterns(LOCK_FILE, LEASE_FILE, ARCHIVE_DIRECTORY)
            shutil.copytree(directory.path, staging, ignore=ignore, dirs_exist_ok=True)
    finally:
        lock.release()


@contextmanager
def lock_run(
    directory: RunDirectory, identity: Identity, fresh: bool, report_patterns: Sequence[str] = ()
) -> Iterator[None]:
    """Lock the directory, and check that the run would overwrite no edited or foreign file.

    The lock is released when its process exits, so a killed run never blocks the next.
    """
    lock = _acquire_lock(directory)
    try:
        remove_partial_files(directory.path)
        require_identity(directory, identity, fresh)
        if not fresh:
            directory.outputs.require_patterns_replaceable([*_REPLACED_FILES, *report_patterns])
        yield
    except UserError as error:
        is_unfinished = (
            directory.is_started
            and not directory.is_finished
            and directory.read_identity() == identity
        )
        if is_unfinished and directory.outputs.is_replaceable(directory.failure):
            with directory.outputs.replace_file(directory.failure) as path:
                write_atomically(path, str(error))
        raise
    finally:
        lock.release()


def initialize_run(
    directory: RunDirectory, identity: Identity, config: Mapping[str, Any], fresh: bool
) -> None:
    """Record the identity and the config. With `fresh`, first archive the earlier run."""
    if fresh and directory.is_started:
        directory.archive_paths(
            [path for name in _RUN_ENTRIES for path in directory.path.glob(name)]
        )
    history = prepare_extension(directory, identity) if directory.is_started else RunHistory()
    outputs = directory.outputs
    outputs.remove_owned_files([directory.report, directory.failure])
    record = {"format": FORMAT, "digest": identity.digest, "settings": identity.settings}
    if any(history):
        record |= history._asdict()
    with outputs.replace_file(directory.path / "run.json") as path:
        write_json(path, record)
    config = {"format": FORMAT, **config, **_merge_versions(directory, config)}
    with outputs.replace_file(directory.path / "config.yaml") as path:
        write_atomically(path, yaml.safe_dump(config, sort_keys=False, allow_unicode=True))


def _merge_versions(directory: RunDirectory, config: Mapping[str, Any]) -> dict[str, Any]:
    """Keep the package versions that the run began with, and list any that it resumed with."""
    recorded = directory.read_config() if (directory.path / "config.yaml").exists() else None
    if not (recorded and "versions" in recorded):
        return {}
    history = [recorded["versions"], *recorded.get("resumed_versions", [])]
    if config["versions"] not in history:
        history.append(config["versions"])
    original, *resumed = history
    if not resumed:
        return {"versions": original}
    return {"versions": original, "resumed_versions": resumed}
