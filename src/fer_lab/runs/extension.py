"""Continuing a run under a higher budget or timeout."""

import shutil
from collections.abc import Sequence
from typing import NamedTuple

from fer_lab.runs.directory import RunDirectory, read_versioned_json
from fer_lab.runs.identity import Identity


class RunHistory(NamedTuple):
    """How a run was extended.

    Attributes:
        extensions: The number of recorded trials at each time that the budget was raised.
        earlier_test_scores: How many of its earlier results were scored on the test split.
    """

    extensions: Sequence[int] = ()
    earlier_test_scores: int = 0


def read_history(directory: RunDirectory) -> RunHistory:
    """Return what `run.json` records about the run's extensions."""
    record = read_versioned_json(directory.path / "run.json")
    return RunHistory(record.get("extensions", []), record.get("earlier_test_scores", 0))


def is_extended_by(directory: RunDirectory, identity: Identity) -> bool:
    """Whether a run with `identity` continues the one in `directory`.

    A finished run needs a higher limit. An unfinished one, or a fold, may also get a lower one.
    """
    stored = directory.read_identity()
    if not identity.continues(stored):
        return False
    is_fold = "split.fold" in stored.settings
    return is_fold or not directory.is_finished or identity.raises_limit(stored)


def prepare_extension(directory: RunDirectory, identity: Identity) -> RunHistory:
    """If `identity` extends the run, archive its result. Return the run's new history."""
    stored = directory.read_identity()
    extensions, earlier_test_scores = read_history(directory)
    if stored != identity:
        earlier_test_scores += directory.predictions.exists()
        _archive_result(directory)
    if identity.raises_limit(stored, ["search.budget"]):
        directory.remove_lost_trials()
        extensions = [*extensions, len(directory.trials.read())]
    return RunHistory(extensions, earlier_test_scores)


def _archive_result(directory: RunDirectory) -> None:
    """Archive the scores with a copy of their model, which the extended run may still need."""
    paths = [
        directory.report,
        directory.metrics,
        directory.predictions,
        *directory.path.glob("baselines/*.csv"),
    ]
    if not any(path.exists() for path in paths):
        return
    archive = directory.archive_paths([path for path in paths if path.exists()])
    if directory.get_model_path().exists():
        shutil.copytree(directory.get_model_path(), archive / "model", dirs_exist_ok=True)
    for name in ("config.yaml", "run.json"):
        shutil.copy(directory.path / name, archive)
