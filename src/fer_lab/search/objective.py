"""What a worker does with a candidate: train and score it, or refit and serialize it."""

import re
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from fer_lab.adapter import adapt_plug_in
from fer_lab.data.task import Examples, Task
from fer_lab.errors import ImpossibleCandidate, TransientError, UserError
from fer_lab.io.files import hash_value, read_files, write_files
from fer_lab.metrics.scores import Metric, score_predictions
from fer_lab.models.base import Classifier, Curve, Fit, Model
from fer_lab.models.class_weights import (
    WeightedClassifier,
    apply_class_weights,
    estimate_class_weights,
)
from fer_lab.models.trial_ensemble import load_classifier
from fer_lab.search.early_stopping import EarlyStopping
from fer_lab.search.trial import Evaluation, Trial, TrialStatus
from fer_lab.types import FloatArray, IntArray, Params

# These end the run. As a failed trial, they would stay in the journal after their cause is fixed.
_ENVIRONMENT_ERRORS = (OSError, MemoryError, ImportError, UserError)
# TensorFlow, JAX, PyTorch and ONNX Runtime share no base class for device faults.
_DEVICE_FAULT = re.compile(
    r"resource_?exhausted|out ?of ?memory|\boom\b|bad_alloc|(failed|unable) to allocate"
    r"|(cuda_error|cudnn_status|cublas_status)_(alloc|internal|launch|not_init|execution|ecc)",
    re.IGNORECASE,
)
_MAX_REASON_LENGTH = 300
_REFIT_TOLERANCE = 0.02


@dataclass(frozen=True)
class Refit:
    """A serialized classifier. If training failed, `trained_on` is None and `note` says why."""

    files: dict[str, bytes] = field(default_factory=dict)
    curve: Curve = field(default_factory=dict)
    trained_on: str | None = None
    note: str | None = None


def _classify_error(error: Exception) -> tuple[TrialStatus, str]:
    """Return the status and the reason to record for an error in training."""
    if isinstance(error, ImpossibleCandidate):
        return TrialStatus.IMPOSSIBLE, str(error)
    error_type = type(error).__name__
    message = " ".join(str(error).split())
    is_device_fault = _DEVICE_FAULT.search(f"{error_type}: {message}")
    status = TrialStatus.LOST if is_device_fault else TrialStatus.FAILED
    return status, f"{error_type}: {message[:_MAX_REASON_LENGTH]}"


def _add_fit(trial: Trial, fit: Fit, parameter_count: int | None) -> Trial:
    """Return `trial` with the outcome of one more fold's training."""
    if fit.stop:
        trial = replace(trial, status=TrialStatus(fit.stop.status), reason=fit.stop.reason)
    return replace(
        trial,
        curve=trial.curve or fit.curve,
        device=fit.device,
        seconds=trial.seconds + (fit.seconds or 0),
        parameter_count=trial.parameter_count or parameter_count,
    )


def _round_seconds(evaluation: Evaluation, measured_seconds: float) -> Evaluation:
    """`measured_seconds` applies if the model reported no time of its own."""
    seconds = evaluation.trial.seconds or measured_seconds
    return replace(evaluation, trial=replace(evaluation.trial, seconds=round(seconds, 3)))


def serialize_classifier(classifier: Classifier) -> dict[str, bytes]:
    """Return the files that `classifier` saves, as bytes, so that workers need no shared disk."""
    with tempfile.TemporaryDirectory() as directory:
        classifier.save(Path(directory))
        return read_files(Path(directory))


def deserialize_classifier(
    model: Model, files: dict[str, bytes], member_count: int = 1
) -> Classifier:
    """Load the classifier that `serialize_classifier` returned `files` for."""
    model.import_libraries()
    with tempfile.TemporaryDirectory() as directory:
        write_files(Path(directory), files)
        return load_classifier(model, Path(directory), member_count)


@dataclass(frozen=True, eq=False)
class Objective:
    """Trains `model` on data that holds no test image.

    Attributes:
        tasks: One task, or one per inner fold.
        subset: About how many training images a trial uses. A refit uses all.
        checkpoints: A directory in which long trainings keep their state.
        equal_priors: Whether predictions are reweighted to give each class an equal prior.
        max_parameter_count: A larger model is an impossible trial.
        keeps_weights: Whether an evaluation includes its classifier's files. It needs one task.
    """

    model: Model
    tasks: tuple[Task, ...]
    metric: Metric = "accuracy"
    early_stopping: bool = True
    subset: int | None = None
    checkpoints: Path | None = None
    equal_priors: bool = False
    max_parameter_count: int | None = None
    keeps_weights: bool = False
    stop_on_collapse: bool = False

    def evaluate(self, trial: Trial) -> Evaluation:
        """Return `trial` with its status, its validation scores and its predictions."""
        start_time = time.perf_counter()
        try:
            [evaluation] = self._score_trials([trial])
        except _ENVIRONMENT_ERRORS:
            raise
        except Exception as error:
            status, reason = _classify_error(error)
            evaluation = Evaluation(replace(trial, status=status, reason=reason))
        return _round_seconds(evaluation, time.perf_counter() - start_time)

    def evaluate_batch(self, trials: Sequence[Trial]) -> list[Evaluation]:
        """Train `trials` together, or after an error one by one, so that it is the right one's."""
        if len(trials) > 1:
            start_time = time.perf_counter()
            try:
                evaluations = self._score_trials(trials)
            except Exception:
                pass
            else:
                mean_seconds = (time.perf_counter() - start_time) / len(trials)
                return [_round_seconds(evaluation, mean_seconds) for evaluation in evaluations]
        return [self.evaluate(trial) for trial in trials]

    def refit(self, trial: Trial, fall_back: bool = True) -> Refit:
        """Train a scored candidate on the training and validation data together.

        A barely stable learning rate may diverge on other batches. The refit is rejected if it
        scores lower on the validation images, which it has seen, than the trial did.

        Args:
            trial: The result of `evaluate`.
            fall_back: Whether to replace a rejected refit with the trial's own model, retrained.
        """
        if trial.accuracy is None:
            return Refit(note=trial.reason)
        try:
            return self._refit_and_check(trial, fall_back)
        except _ENVIRONMENT_ERRORS:
            raise
        except Exception as error:
            status, reason = _classify_error(error)
            if status == TrialStatus.LOST:
                raise TransientError(f"A refit was lost: {reason}.") from error
            return Refit(note=reason)

    @property
    def _validation_sets(self) -> list[Examples]:
        return [task.validation for task in self.tasks if task.validation is not None]

    @property
    def validation_labels(self) -> IntArray:
        return np.concatenate([examples.labels for examples in self._validation_sets])

    def _get_checkpoint_path(self, candidates: Sequence[Params], stage: int | str) -> Path | None:
        """`stage` is an inner fold's index, or the name of a refit's data."""
        if self.checkpoints is None:
            return None
        return self.checkpoints / hash_value([*candidates, stage])[:32]

    def _fit_model(self, params: Params, task: Task, checkpoint: Path | None) -> Fit:
        self._check_candidate(params)
        should_stop = self._make_early_stopping(task)
        return self.model.fit(dict(params), replace(task, checkpoint=checkpoint), should_stop)

    def _make_early_stopping(self, task: Task) -> EarlyStopping:
        return EarlyStopping(task.chance_level_loss, self.early_stopping, self.stop_on_collapse)

    def _require_size_limit(self, parameter_count: int | None) -> None:
        limit = self.max_parameter_count
        if limit is not None and parameter_count is not None and parameter_count > limit:
            raise ImpossibleCandidate(
                f"it has {parameter_count:,} parameters, above search.max_parameter_count={limit}"
            )

    def _score_trials(self, trials: Sequence[Trial]) -> list[Evaluation]:
        """Score each trial's predictions for all folds together. The first fold's curve is kept."""
        for trial in trials:
            self._check_candidate(trial.params)
        trials = [replace(trial, status=TrialStatus.COMPLETE) for trial in trials]
        fold_probabilities: list[list[FloatArray]] = [[] for _ in trials]
        evaluations: dict[int, Evaluation] = {}
        for fold, validation in enumerate(self._validation_sets):
            indices = [index for index in range(len(trials)) if index not in evaluations]
            for position, fit in self._fit_fold([trials[index].params for index in indices], fold):
                index = indices[position]
                classifier = adapt_plug_in(fit.classifier, Classifier)
                self._require_size_limit(classifier.parameter_count)
                trial = trials[index] = _add_fit(trials[index], fit, classifier.parameter_count)
                if trial.status == TrialStatus.DIVERGED:
                    evaluations[index] = Evaluation(trial)
                    continue
                fold_probabilities[index].append(classifier.predict(validation.images))
                if fold == len(self.tasks) - 1:
                    probabilities = np.concatenate(fold_probabilities[index])
                    evaluations[index] = self._add_scores(trial, probabilities, classifier)
        return [evaluations[index] for index in range(len(trials))]

    def _check_candidate(self, params: Params) -> None:
        self.model.import_libraries()
        self.model.check(dict(params))  # copies, since a plug-in may modify its argument
        if self.max_parameter_count is not None:
            self._require_size_limit(self.model.count_parameters(dict(params), self.tasks[0]))

    def _fit_fold(self, candidates: list[Params], fold: int) -> Iterator[tuple[int, Fit]]:
        checkpoint = self._get_checkpoint_path(candidates, fold)
        task = replace(self.tasks[fold].sample_subset(self.subset), checkpoint=checkpoint)
        should_stop = self._make_early_stopping(task)
        if len(candidates) == 1:
            yield 0, self.model.fit(dict(candidates[0]), task, should_stop)
        elif candidates:
            yield from self.model.fit_population(list(map(dict, candidates)), task, should_stop)
        if checkpoint:
            checkpoint.unlink(missing_ok=True)

    def _add_scores(
        self, trial: Trial, probabilities: FloatArray, classifier: Classifier
    ) -> Evaluation:
        """`probabilities` has shape (validation images of all folds, classes)."""
        if not np.isfinite(probabilities).all():
            reason = "its predictions are not finite"
            return Evaluation(replace(trial, status=TrialStatus.DIVERGED, reason=reason))
        if self.equal_priors:
            weights = estimate_class_weights(probabilities)
            probabilities = apply_class_weights(probabilities, weights)
            classifier = WeightedClassifier(classifier, weights)
            trial = replace(trial, class_weights=weights.tolist())
        files = serialize_classifier(classifier) if self.keeps_weights else {}
        return Evaluation(self.add_validation_scores(trial, probabilities), probabilities, files)

    def add_validation_scores(self, trial: Trial, probabilities: FloatArray) -> Trial:
        labels = self.validation_labels
        return replace(
            trial,
            score=score_predictions(labels, probabilities, self.metric),
            accuracy=score_predictions(labels, probabilities, "accuracy"),
            loss=-score_predictions(labels, probabilities, "neg_log_loss"),
        )

    def _refit_and_check(self, trial: Trial, fall_back: bool) -> Refit:
        trained_on = "train+validation"
        fit = self._fit_with_class_weights(trial, self.tasks[0].merge_validation(), trained_on)
        rejection = self._find_rejection_reason(fit, trial)
        if rejection:
            if not fall_back:
                return Refit(note=rejection)
            trial_task = self.tasks[0].sample_subset(self.subset)
            fit = self._fit_with_class_weights(trial, trial_task, "train")
            trained_on = "train" if len(self.tasks) == 1 else "inner fold"
        return Refit(serialize_classifier(fit.classifier), fit.curve, trained_on, rejection)

    def _fit_with_class_weights(self, trial: Trial, task: Task, stage: str) -> Fit:
        """The checkpoint is not deleted here, since the model has yet to be saved."""
        fit = self._fit_model(trial.params, task, self._get_checkpoint_path([trial.params], stage))
        if trial.class_weights is None:
            return fit
        weights = np.array(trial.class_weights)
        return replace(fit, classifier=WeightedClassifier(fit.classifier, weights))

    def _find_rejection_reason(self, fit: Fit, trial: Trial) -> str | None:
        """Return why `fit`, which has seen the validation images, is worse than `trial` on them."""
        probabilities = np.concatenate(
            [fit.classifier.predict(examples.images) for examples in self._validation_sets]
        )
        has_diverged = fit.stop is not None and fit.stop.status == TrialStatus.DIVERGED
        if has_diverged or not np.isfinite(probabilities).all():
            return "it diverged"
        metric: Metric = self.metric if self.equal_priors else "accuracy"
        expected = (trial.score if self.equal_priors else trial.accuracy) or 0
        actual = score_predictions(self.validation_labels, probabilities, metric)
        if actual < expected - _REFIT_TOLERANCE:
            return f"it scored only {actual:.1%} on the validation images"
        if actual < expected and len(np.unique(probabilities.argmax(axis=1))) == 1:
            return "it predicted one class for every validation image"
        return None
