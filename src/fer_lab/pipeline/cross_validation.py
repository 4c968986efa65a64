"""Outer folds: the whole search is repeated in each, and every image is tested once."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from fer_lab.data.cache import Cache
from fer_lab.data.dataset_index import DatasetIndex, index_dataset
from fer_lab.data.splitting.assignment import assign_folds, assign_splits
from fer_lab.evaluation.data_warnings import find_data_warnings
from fer_lab.execution import Workers
from fer_lab.io.tables import read_table, write_table
from fer_lab.pipeline.config import SplitSettings
from fer_lab.pipeline.data_summary import summarize_data
from fer_lab.pipeline.inputs import split_and_detect
from fer_lab.pipeline.plan import Plan
from fer_lab.pipeline.scoring import add_test_scores
from fer_lab.pipeline.stages import read_fixed_splits, run_stages
from fer_lab.progress import Progress
from fer_lab.runs.directory import RunDirectory
from fer_lab.runs.lifecycle import initialize_run, lock_run
from fer_lab.runs.schemas import BASELINES, DataSummary, FoldResult, Metrics, ValidationScores
from fer_lab.runs.split_file import write_split
from fer_lab.types import IntArray


def run_cross_validation(plan: Plan, workers: Workers, progress: Progress) -> None:
    """Run or resume each fold in a subdirectory, then pool their predictions."""
    from fer_lab.reporting.run_page import FOLDS_OUTPUT_PATTERNS, write_folds_report

    settings = plan.settings
    dataset = plan.dataset
    directory = plan.directory
    with lock_run(directory, plan.identity, settings.options.fresh, FOLDS_OUTPUT_PATTERNS):
        cache = Cache(settings.store.cache, workers, progress)
        index = index_dataset(dataset, cache, settings.split.copies)
        if directory.split.exists() and not settings.options.fresh:
            folds = np.array([int(row["fold"]) for row in read_table(directory.split)])
        else:
            folds = _assign_outer_folds(index, settings.split)

        # Every fold is checked before any trains.
        fold_plans = {}
        for number in np.unique(folds[index.readable_indices]).tolist():
            fold_plan = _make_fold_plan(plan, index, folds, number)
            split, detections = split_and_detect(
                dataset, index, read_fixed_splits(fold_plan), plan.inputs, settings, cache
            )
            if len(split.get_indices("test")):  # a subject may have no detected face
                fold_plans[number] = fold_plan
        pooled_split = replace(
            split, assigned_split_names=np.where(folds > 0, "test", "").astype(object)
        )
        warnings = find_data_warnings(dataset, pooled_split)

        initialize_run(directory, plan.identity, plan.config, settings.options.fresh)
        with directory.outputs.replace_file(directory.split) as path:
            write_split(path, dataset, pooled_split, detections.found, warnings.attributes, folds)
        for count, fold_plan in enumerate(fold_plans.values(), 1):
            progress.log_message(f"Fold {count} of {len(fold_plans)}")
            if not fold_plan.is_finished:
                run_stages(fold_plan, workers, progress)

        fold_metrics = {number: directory.get_fold(number).read_metrics() for number in fold_plans}
        summary = summarize_data(
            settings.names["data"], pooled_split, detections, plan.inputs, warnings
        )
        metrics = _pool_metrics(fold_metrics, summary)
        tests = [fold["test"] for fold in fold_metrics.values() if fold["test"]]
        if len(tests) == len(fold_metrics):
            _pool_predictions(directory, list(fold_plans))
            majority_accuracy = np.average(
                [test["majority_baseline"] for test in tests],
                weights=[test["images"] for test in tests],
            )
            add_test_scores(
                metrics, directory, float(majority_accuracy), detections.found[folds > 0]
            )
        directory.write_metrics(metrics)
        write_folds_report(directory, settings.options.figures)


def _assign_outer_folds(index: DatasetIndex, settings: SplitSettings) -> IntArray:
    """Return each image's fold number, from 1. An unreadable image has 0."""
    assert settings.folds is not None
    labels = index.labels[index.readable_indices]
    groups = index.groups[index.readable_indices]
    if settings.folds == "subject":
        _, fold_indices = np.unique(groups, return_inverse=True)
    else:
        fold_indices = assign_folds(labels, groups, settings.folds, settings.seed, "split.folds")
    folds = np.zeros(len(index.labels), np.int64)
    folds[index.readable_indices] = fold_indices + 1
    return folds


def _make_fold_plan(plan: Plan, index: DatasetIndex, folds: IntArray, number: int) -> Plan:
    """Return the plan of the run whose test split is fold `number`."""
    readable = index.readable_indices
    split_names = assign_splits(
        index.labels[readable],
        index.groups[readable],
        ["test" if fold == number else None for fold in folds[readable]],
        plan.settings.split.seed,
    )
    paths = [plan.dataset.samples[sample_index].path for sample_index in readable]
    return replace(
        plan,
        fixed_splits=dict(zip(paths, split_names, strict=True)),
        identity=plan.identity.add_setting("split.fold", number),
        directory=plan.directory.get_fold(number),
    )


def _compute_mean(values: Sequence[float | None]) -> float | None:
    return None if None in values else float(np.mean(np.array(values)))


def _average_scores(scores: Sequence[ValidationScores]) -> ValidationScores:
    return {
        "accuracy": _compute_mean([fold["accuracy"] for fold in scores]),
        "loss": _compute_mean([fold["loss"] for fold in scores]),
        "score": _compute_mean([fold["score"] for fold in scores]),
    }


def _make_fold_result(number: int, fold: Metrics) -> FoldResult:
    assert fold["best"] is not None
    result: FoldResult = {
        "fold": number,
        "best": fold["best"],
        "validation": fold["validation"],
        "test": fold["test"],
    }
    if "ensemble" in fold:
        result["ensemble"] = fold["ensemble"]
    return result


def _pool_metrics(fold_metrics: Mapping[int, Metrics], data: DataSummary) -> Metrics:
    """Average the folds' validation scores and sum their trial counts. No test score is set."""
    folds = list(fold_metrics.values())
    search = folds[0]["search"].copy()
    search["evaluations"] = sum(fold["search"]["evaluations"] for fold in folds)
    search["trainings"] = sum(fold["search"]["trainings"] for fold in folds)
    search["lost"] = sum(fold["search"]["lost"] for fold in folds)
    search["kept_defaults"] = any(fold["search"]["kept_defaults"] for fold in folds)
    for fold in folds:
        search["restarted_at"] = search["restarted_at"] or fold["search"]["restarted_at"]
        if fold["search"]["stopped_by"] != "budget":
            search["stopped_by"] = fold["search"]["stopped_by"]
    statuses = sum((Counter(fold["search"]["statuses"]) for fold in folds), Counter[str]())
    search["statuses"] = dict(sorted(statuses.items()))
    metrics: Metrics = {
        "synthetic": folds[0]["synthetic"],
        "protocol": folds[0]["protocol"],
        "best": None,
        "validation": _average_scores([fold["validation"] for fold in folds]),
        "test": None,
        "search": search,
        "model": {**folds[0]["model"], "inspection": None},
        "data": data,
        "folds": [_make_fold_result(number, fold) for number, fold in fold_metrics.items()],
    }
    for name in BASELINES:
        if name in folds[0]:
            validation = _average_scores([fold[name]["validation"] for fold in folds])
            metrics[name] = {"validation": validation, "test": None}
    return metrics


def _pool_predictions(directory: RunDirectory, fold_numbers: Sequence[int]) -> None:
    """Concatenate the folds' predictions, for each model that every fold has."""
    for name in ("best", *BASELINES):
        paths = {n: directory.get_fold(n).get_predictions_path(name) for n in fold_numbers}
        if not all(path.exists() for path in paths.values()):
            continue
        rows = []
        for number, path in paths.items():
            rows += [row | {"fold": str(number)} for row in read_table(path)]
        with directory.outputs.replace_file(directory.get_predictions_path(name)) as path:
            write_table(path, sorted(rows, key=lambda row: row["path"]))
