"""Finds finished runs, and groups them by the settings in which they differ.

The *factor* is the group of settings under comparison. Runs with equal settings inside the factor
belong to one *method*, and runs with equal settings outside it to one *problem*. Runs of one method
on one problem are *repeats*: they differ only in their seeds or outer fold.
"""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np

from fer_lab.errors import MissingFileError, UserError
from fer_lab.evaluation.contrasts import Repeat
from fer_lab.runs.directory import TRAINING_DIGESTS_FILE, RunDirectory
from fer_lab.runs.schemas import Metrics
from fer_lab.search.trial import Trial

Factor = Literal["optimizer", "model", "augment", "search", "protocol"]
"""What methods may differ in. Data and crop are excluded, because they change the test images."""

FlatSettings = dict[str, Any]
"""Settings by dotted key, as in a run's identity."""

_REPEAT_KEYS = ("seed", "split.seed", "split.fold")
_PRESET_KEYS = ("experiment", "scale")  # the values that these select are stored under other keys
_OPTIMIZER_KEYS = ("search.population", "search.surrogate")
_DIGEST_LENGTH = 64
_SHORT_DIGEST_LENGTH = 8


def _get_config_group(key: str) -> str:
    return "optimizer" if key in _OPTIMIZER_KEYS else key.partition(".")[0]


@dataclass(frozen=True, eq=False)
class Run:
    """A finished run, or one outer fold of it."""

    directory: RunDirectory
    settings: FlatSettings
    metrics: Metrics

    @property
    def repeat(self) -> Repeat:
        return tuple(self.settings.get(key, 0) for key in _REPEAT_KEYS)

    @cached_property
    def component_names(self) -> dict[str, str]:
        """The names of the dataset, the model and the optimizer, by config group."""
        config = self.directory.read_config()
        return {
            "data": config["data"]["name"],
            "model": config["model"]["name"],
            "optimizer": self.metrics["search"]["optimizer"],
        }

    @cached_property
    def trials(self) -> list[Trial]:
        return self.directory.trials.read()

    @cached_property
    def training_digests(self) -> set[Any]:
        """The digests of the training images. Empty for format 1, which did not store them."""
        path = self.directory.get_model_path("best") / TRAINING_DIGESTS_FILE
        return set(np.load(path).tolist()) if path.exists() else set()


def _serialize_settings(settings: FlatSettings) -> str:
    return json.dumps(settings, sort_keys=True)


def _walk_run_directories(root: Path) -> Iterator[RunDirectory]:
    """Yield the run directories under `root`, following symbolic links and skipping hidden ones."""
    if not root.is_dir():
        raise MissingFileError(f"runs: there is no directory {root}.")
    visited_paths = set()
    for path, subdirectories, file_names in os.walk(root, followlinks=True):
        real_path = os.path.realpath(path)
        if real_path in visited_paths:
            subdirectories.clear()  # symbolic links may form a cycle
            continue
        visited_paths.add(real_path)
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
        if "run.json" in file_names:
            yield RunDirectory(Path(path))


def _find_exclusion_reason(directory: RunDirectory) -> str | None:
    """Return why the run in `directory` cannot be compared, or None if it can."""
    settings = directory.read_identity().settings
    if "benchmark.class" in settings:
        return "a function benchmark, which has its own report"
    if not directory.is_finished:
        if failure := directory.read_failure():
            return f"failed: {failure}"
        trial_count = len(directory.trials.read())
        return f"unfinished: {trial_count} trials" if trial_count else "unfinished"
    parent = RunDirectory(directory.path.absolute().parent)
    if "split.fold" in settings and parent.is_started and not parent.is_finished:
        return "a fold of an unfinished run"
    return None


def _remove_duplicate_runs(runs: Sequence[Run]) -> tuple[list[Run], dict[Path, str]]:
    """Keep one run for each combination of settings, preferring one with test scores."""
    unique_runs: dict[str, Run] = {}
    duplicates = {}
    for run in sorted(runs, key=lambda run: run.metrics["test"] is None):
        settings = {key: value for key, value in run.settings.items() if key not in _PRESET_KEYS}
        original = unique_runs.setdefault(_serialize_settings(settings), run)
        if original is not run:
            duplicates[run.directory.path] = f"the same run as {original.directory.path}"
    return list(unique_runs.values()), duplicates


def find_runs(roots: Iterable[Path]) -> tuple[list[Run], dict[Path, str]]:
    """Find the runs at any depth under `roots`.

    Returns:
        The runs that can be compared, and by path the reason for excluding each other run. A
        cross-validation contributes its folds, and not its pooled result.

    Raises:
        MissingFileError: A root is not a directory.
    """
    directories = {
        directory.path.resolve(): directory
        for root in roots
        for directory in _walk_run_directories(root)
    }
    finished_runs = []
    excluded = {}
    for directory in directories.values():
        try:
            if reason := _find_exclusion_reason(directory):
                excluded[directory.path] = reason
                continue
            metrics = directory.read_metrics()
            if "folds" not in metrics:
                finished_runs.append(Run(directory, directory.read_identity().settings, metrics))
        except UserError as error:  # a damaged file, or a newer format
            excluded[directory.path] = str(error)
    runs, duplicates = _remove_duplicate_runs(finished_runs)
    return runs, excluded | duplicates


def _format_value(value: object) -> str:
    text = str(value)
    is_digest = len(text) == _DIGEST_LENGTH and text.isalnum()
    return text[:_SHORT_DIGEST_LENGTH] if is_digest else text


def _find_varying_keys(all_settings: Sequence[FlatSettings]) -> list[str]:
    """Return the keys whose values differ, in sorted order. A missing key counts as None."""
    keys = {key for settings in all_settings for key in settings}
    first = all_settings[0]
    return sorted(
        key for key in keys if any(other.get(key) != first.get(key) for other in all_settings[1:])
    )


@dataclass(frozen=True)
class _Grouping:
    """Groups runs by their settings inside `factor` (methods), or outside it (problems)."""

    factor: Factor
    inside_factor: bool

    def _includes(self, config_group: str) -> bool:
        return (config_group == self.factor) == self.inside_factor

    def _select_settings(self, run: Run) -> FlatSettings:
        return {
            key: value
            for key, value in run.settings.items()
            if key not in _REPEAT_KEYS + _PRESET_KEYS and self._includes(_get_config_group(key))
        }

    def _join_component_names(self, run: Run) -> str:
        names = run.component_names
        return " ".join(name for group, name in names.items() if self._includes(group))

    def partition(self, runs: Sequence[Run]) -> list[list[Run]]:
        """Return the groups of runs with equal settings, in order of first appearance."""
        groups = defaultdict(list)
        for run in runs:
            groups[_serialize_settings(self._select_settings(run))].append(run)
        return list(groups.values())

    def _make_label(self, run: Run, representatives: Sequence[Run]) -> str:
        """Return `run`'s component names, with the settings that distinguish equal names."""
        name = self._join_component_names(run)
        settings = self._select_settings(run)
        settings_with_same_name = [
            self._select_settings(other)
            for other in representatives
            if self._join_component_names(other) == name
        ]
        detail = ", ".join(
            f"{key.removeprefix(self.factor + '.')}={_format_value(settings.get(key))}"
            for key in _find_varying_keys(settings_with_same_name)
        )
        if name and detail:
            return f"{name} ({detail})"
        return name or detail or self.factor

    def partition_with_labels(self, runs: Sequence[Run]) -> dict[str, list[Run]]:
        """Return the groups of `partition` by unique label, sorted by label."""
        groups = self.partition(runs)
        representatives = [group[0] for group in groups]
        labels = [self._make_label(run, representatives) for run in representatives]
        groups_by_label = {}
        for number, (label, group) in enumerate(zip(labels, groups, strict=True), 1):
            unique_label = f"{label} #{number}" if labels.count(label) > 1 else label
            groups_by_label[unique_label] = group
        return {label: groups_by_label[label] for label in sorted(groups_by_label)}


def find_varying_factor(runs: Sequence[Run]) -> Factor:
    """Return the first factor in which two otherwise equal runs differ, or else "optimizer"."""
    factors: tuple[Factor, ...] = get_args(Factor)
    for factor in factors:
        by_method = _Grouping(factor, inside_factor=True)
        problems = _Grouping(factor, inside_factor=False).partition(runs)
        if any(len(by_method.partition(problem_runs)) > 1 for problem_runs in problems):
            return factor
    return "optimizer"


def group_runs(runs: Sequence[Run], factor: Factor) -> dict[str, dict[str, list[Run]]]:
    """Return the repeats by problem label and then by method label, both sorted."""
    methods = _Grouping(factor, inside_factor=True).partition_with_labels(runs)
    problems = _Grouping(factor, inside_factor=False).partition_with_labels(runs)
    grouped_runs: dict[str, dict[str, list[Run]]] = {}
    for problem, problem_runs in problems.items():
        members = set(problem_runs)
        grouped_runs[problem] = {}
        for method, method_runs in methods.items():
            if repeats := [run for run in method_runs if run in members]:
                grouped_runs[problem][method] = repeats
    return grouped_runs
