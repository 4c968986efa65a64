"""The scoring stage: scores the saved models, and writes the files that the report is drawn from.

No earlier stage uses a test image's label or prediction.
"""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import cast

import numpy as np
from numpy.typing import NDArray

from fer_lab.data.preprocessing import PreprocessedDataset, SplitAssignment
from fer_lab.data.samples import SplitName
from fer_lab.data.task import ModelInput
from fer_lab.evaluation.prediction_scores import score_outcomes
from fer_lab.execution import Workers
from fer_lab.models.base import Classifier, Model
from fer_lab.optimizers.base import compute_generation
from fer_lab.pipeline import report_artifacts
from fer_lab.pipeline.config import Settings
from fer_lab.pipeline.inputs import InputPipeline
from fer_lab.pipeline.tuning import TuningResult
from fer_lab.pipeline.validation import ValidationPlan
from fer_lab.progress import Progress
from fer_lab.runs.directory import RunDirectory
from fer_lab.runs.predictions import read_outcomes, write_predictions
from fer_lab.runs.schemas import (
    REFERENCE_MODELS,
    DataSummary,
    Metrics,
    ReferenceName,
    SearchSummary,
    TestScores,
    ValidationScores,
    Winner,
    list_member_params,
)
from fer_lab.search.objective import deserialize_classifier
from fer_lab.search.selection import Candidate
from fer_lab.search.trial import Trial, TrialStatus
from fer_lab.types import FloatArray

_TIMED_IMAGE_COUNT = 64


def _get_validation_scores(trial: Trial) -> ValidationScores:
    return {"accuracy": trial.accuracy, "loss": trial.loss, "score": trial.score}


def _describe_candidate(candidate: Candidate) -> Winner:
    source, trial = candidate
    index = trial.trial if source == "search" else None
    return {"source": source, "trial": index, "params": trial.params}


def _summarize_search(
    result: TuningResult, plan: ValidationPlan, settings: Settings
) -> SearchSummary:
    optimizer = settings.search_optimizer
    search = settings.search
    evaluation_count = len(result.history.trials)
    generations = None
    if optimizer and optimizer.moves_the_population:
        generations = max(compute_generation(evaluation_count, search.population, optimizer) - 1, 0)
    statuses = Counter(trial.status.value for trial in result.history.trials)
    lost_baseline_count = sum(t.status == TrialStatus.LOST for t in result.baselines.values())
    untrained_count = statuses[TrialStatus.CACHED] + statuses[TrialStatus.IMPOSSIBLE]
    return {
        "optimizer": settings.optimizer_label,
        "metric": search.metric,
        "folds": plan.fold_count,
        "repeats": plan.repeat_count,
        "subset": search.subset,
        "equal_priors": settings.equal_priors,
        "evaluations": evaluation_count,
        "lost": statuses[TrialStatus.LOST] + lost_baseline_count,
        "generations": generations,
        "trainings": evaluation_count - untrained_count,
        "statuses": dict(sorted(statuses.items())),
        "stopped_by": result.history.stopped_by,
        "restarted_at": result.history.restarted_at,
        "kept_defaults": result.selection.kept_defaults,
    }


def make_metrics(
    result: TuningResult,
    plan: ValidationPlan,
    settings: Settings,
    data: DataSummary,
    augmented: bool,
    synthetic: bool,
) -> Metrics:
    """Return a run's metrics, without test scores."""
    selection = result.selection
    winner = selection.winner.trial
    metrics: Metrics = {
        "synthetic": synthetic,
        "protocol": settings.options.protocol,
        "best": _describe_candidate(selection.winner),
        "validation": _get_validation_scores(winner),
        "test": None,
        "search": _summarize_search(result, plan, settings),
        "model": {
            "name": settings.names["model"],
            "scaled_down": settings.scaled_down,
            "augmented": augmented,
        },
        "data": data,
    }
    references: dict[ReferenceName, Trial] = {}
    if selection.probabilities is not None:
        scored = plan.objective.add_validation_scores(winner, selection.probabilities)
        metrics["validation"] = _get_validation_scores(scored)
        metrics["ensemble"] = {
            "members": [_describe_candidate(member) for member in selection.members],
            "refitted": result.kept_weights is None,
        }
        references["single"] = winner
    references.update(result.baselines.items())
    if settings.optimizer is None:
        references["defaults"] = winner
    for name, trial in references.items():
        validation = _get_validation_scores(trial)
        metrics[name] = {"params": trial.params, "validation": validation, "test": None}
    return metrics


def add_test_scores(
    metrics: Metrics, directory: RunDirectory, majority_accuracy: float, found: NDArray[np.bool_]
) -> None:
    """Score the prediction files in `directory`, into `metrics`.

    Args:
        majority_accuracy: The test accuracy of always predicting the commonest training class.
        found: Whether a face was detected, for each image assigned to the test split.
    """
    scores = score_outcomes(read_outcomes(directory))
    context = {
        "majority_baseline": majority_accuracy,
        "face_found": float(found.mean()),
        "assigned_images": len(found),
    }
    metrics["test"] = cast(TestScores, {**scores["best"], **context})
    for name in REFERENCE_MODELS:
        if name in scores:
            metrics[name]["test"] = scores[name]


def _compute_majority_accuracy(split: SplitAssignment) -> float:
    majority_label = np.bincount(split.labels[split.get_indices("train", "validation")]).argmax()
    return float(np.mean(split.labels[split.get_indices("test")] == majority_label))


@dataclass(frozen=True, eq=False)
class _SerializedClassifier:
    model: Model
    files: dict[str, bytes]
    member_count: int

    @cached_property
    def classifier(self) -> Classifier:
        return deserialize_classifier(self.model, self.files, self.member_count)


def _make_classifier_loader(
    directory: RunDirectory, model: Model, workers: Workers, name: str = "best"
) -> Callable[[], Classifier]:
    """Return a function that loads a saved model on any worker, at most once on each."""
    member_count = len(list_member_params(directory.read_manifest(name)))
    files = directory.read_model_files(name)
    shared = workers.share(_SerializedClassifier(model, files, member_count))
    return lambda: shared.get().classifier


def _predict_images(
    images: ModelInput, is_timed: bool, load_classifier: Callable[[], Classifier]
) -> tuple[FloatArray, float]:
    """Return the probabilities and, if `is_timed`, the seconds per image after that warm-up."""
    classifier = load_classifier()
    probabilities = classifier.predict(images)
    if not is_timed:
        return probabilities, 0
    timed_images = images[:_TIMED_IMAGE_COUNT]
    start_time = time.perf_counter()
    classifier.predict(timed_images)
    return probabilities, (time.perf_counter() - start_time) / len(timed_images)


def _write_test_predictions(
    directory: RunDirectory,
    data: PreprocessedDataset,
    settings: Settings,
    load_winner: Callable[[], Classifier],
    workers: Workers,
) -> FloatArray:
    """Write every saved model's predictions. Return the best's, of shape (images, classes)."""
    names = [
        name
        for name in ("best", *REFERENCE_MODELS)
        if directory.get_model_path(name).exists() and directory.read_manifest(name)["trained_on"]
    ]
    is_ensemble = "single" in names
    predict = partial(_predict_images, data.get_examples("test").images, is_ensemble)
    loaders = [
        load_winner
        if name == "best"
        else _make_classifier_loader(directory, settings.model, workers, name)
        for name in names
    ]
    results = dict(zip(names, workers.map(predict, loaders), strict=True))
    if is_ensemble:
        seconds = {name: results[name][1] for name in ("best", "single")}
        directory.update_timings({"prediction_seconds": seconds})
    probabilities_by_name = {name: probabilities for name, (probabilities, _) in results.items()}
    if settings.optimizer is None:
        probabilities_by_name["defaults"] = probabilities_by_name["best"]
    dataset = data.detections.dataset
    samples = [dataset.samples[index] for index in data.get_indices("test")]
    for name, probabilities in probabilities_by_name.items():
        with directory.outputs.replace_file(directory.get_predictions_path(name)) as path:
            write_predictions(path, samples, dataset.classes, probabilities)
    return probabilities_by_name["best"]


def score_run(
    metrics: Metrics,
    directory: RunDirectory,
    data: PreprocessedDataset,
    inputs: InputPipeline,
    settings: Settings,
    workers: Workers,
    progress: Progress,
) -> None:
    """Complete `metrics`, and write them with the predictions and the report's arrays."""
    arrays = report_artifacts.sample_training_crops(data, inputs, settings.augment)
    load_winner = _make_classifier_loader(directory, settings.model, workers)
    # Once the test split has been scored, the run's files keep showing that.
    uses_test_split = settings.options.evaluate_test or directory.predictions.exists()
    if uses_test_split:
        probabilities = _write_test_predictions(directory, data, settings, load_winner, workers)
        arrays |= report_artifacts.collect_mistakes(data, inputs, probabilities)
        found = data.found[data.split.assigned_split_names == "test"]
        add_test_scores(metrics, directory, _compute_majority_accuracy(data.split), found)

    split_name: SplitName = "test" if uses_test_split else "validation"
    if settings.options.figures:
        progress.log_message("Computing occlusion maps.")
        arrays |= report_artifacts.compute_occlusion_maps(
            data, inputs, split_name, load_winner, workers
        )
    if inputs.spec.landmarks:
        images = data.get_examples(split_name).images
        inspection = workers.submit(lambda batch: load_winner().inspect(batch), images).result()
        if inspection:
            metrics["model"]["inspection"] = {"part": split_name, **inspection.statistics}
            arrays |= inspection.arrays
    directory.write_report_arrays(arrays)
    directory.write_metrics(metrics)
