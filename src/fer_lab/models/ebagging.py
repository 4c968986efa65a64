"""The smile classifier of Hassen et al. (2022): eBagging, or the ensembles that they compare."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from annotated_types import Ge

from fer_lab.data.encoding import Encoder
from fer_lab.data.task import Task
from fer_lab.faces.boxes import InputSpec
from fer_lab.features.facial_regions import RegionEncoder
from fer_lab.features.hog import HogEncoder, get_hog_field_name
from fer_lab.io.files import read_arrays, write_arrays
from fer_lab.models.base import Classifier, Fit, Model, ShouldStop
from fer_lab.models.ensemble_arrays import ArrayEnsemble, EnsembleName, LearnerName
from fer_lab.models.heads import compute_softmax, select_features
from fer_lab.models.parameters import validate_params
from fer_lab.types import (
    FloatArray,
    Fraction,
    IntArray,
    Params,
    PositiveFloat,
    PositiveInt,
    RecordArray,
)

_LEGACY_FILE = "examples.npz"
_IMAGE_SIZE = 96
_HOG_CELL_SIZE = 8
_LABEL_NOISE_STREAM = 6  # the identifier of an independent random stream
_FIELDS_BY_FEATURES = {
    "regions": ["regions"],
    "regions_and_ratios": ["regions", "ratios"],
    "hog": [get_hog_field_name(_HOG_CELL_SIZE)],
}


@dataclass(frozen=True)
class EBaggingParams:
    """The parameters of one candidate.

    Attributes:
        ensemble: The ensemble method. "single" is one learner alone.
        learner: The base learner.
        members: The number of learners in the ensemble.
        flexibility: Scales the learner's capacity. At 1, it is that of Hassen et al. (2022).
    """

    ensemble: EnsembleName
    learner: LearnerName
    members: PositiveInt
    flexibility: PositiveFloat


def add_label_noise(labels: IntArray, fraction: float, class_count: int, seed: int) -> IntArray:
    """Return a copy of `labels` in which a random `fraction` is changed to other classes."""
    rng = np.random.default_rng([seed, _LABEL_NOISE_STREAM])
    changed_indices = rng.permutation(len(labels))[: round(fraction * len(labels))]
    offsets = rng.integers(1, class_count, len(changed_indices))
    noisy_labels = labels.copy()
    noisy_labels[changed_indices] = (labels[changed_indices] + offsets) % class_count
    return noisy_labels


def _fit_pipeline(
    features: FloatArray, labels: IntArray, candidate: EBaggingParams, seed: int
) -> Any:
    """Return a fitted scikit-learn pipeline of a `StandardScaler` and the ensemble."""
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    from fer_lab.models.ensembles import make_ensemble, make_learner

    learner = make_learner(candidate.learner, candidate.flexibility, len(labels), seed)
    ensemble = make_ensemble(candidate.ensemble, learner, candidate.members, seed)
    return make_pipeline(StandardScaler(), ensemble).fit(features, labels)


@dataclass(frozen=True, eq=False)
class LegacyEnsemble(Classifier):
    """A classifier that was saved as its training data and settings, and is refitted on loading.

    scikit-learn also predicts, since only it reproduces its choice among equidistant neighbours.

    Attributes:
        features: The training features, of shape (n, features).
        labels: The training labels, of shape (n,).
        settings: The fields of `EBaggingParams`, and `fields`, `seed` and `classes`.
    """

    features: FloatArray
    labels: IntArray
    settings: dict[str, Any]

    @classmethod
    def load(cls, directory: Path) -> "LegacyEnsemble":
        arrays = read_arrays(directory / _LEGACY_FILE)
        return cls(arrays["features"], arrays["labels"], json.loads(str(arrays["settings"])))

    def save(self, directory: Path) -> None:
        settings = json.dumps(self.settings)
        arrays = {"features": self.features, "labels": self.labels, "settings": settings}
        write_arrays(directory / _LEGACY_FILE, arrays)

    @cached_property
    def _pipeline(self) -> Any:
        settings = self.settings
        candidate = EBaggingParams(
            settings["ensemble"], settings["learner"], settings["members"], settings["flexibility"]
        )
        return _fit_pipeline(self.features, self.labels, candidate, settings["seed"])

    @property
    def parameter_count(self) -> int:
        settings = self.settings
        names = (settings[key] for key in ("ensemble", "learner", "fields", "classes"))
        return ArrayEnsemble.from_pipeline(self._pipeline, *names).parameter_count

    def predict(self, images: RecordArray) -> FloatArray:
        features = select_features(images, self.settings["fields"])
        probabilities = np.zeros((len(features), self.settings["classes"]))
        probabilities[:, self._pipeline.classes_] = self._predict_present_classes(features)
        return probabilities

    def _predict_present_classes(self, features: FloatArray) -> FloatArray:
        is_single_svm = self.settings["ensemble"] == "single" and self.settings["learner"] == "svm"
        if not is_single_svm:
            return np.asarray(self._pipeline.predict_proba(features))
        margins = self._pipeline.decision_function(features)  # an SVC has no `predict_proba`
        if margins.ndim == 1:  # two classes
            margins = np.column_stack([-margins, margins])
        return compute_softmax(margins)


@dataclass(frozen=True)
class EBagging(Model):
    """An ensemble of scikit-learn learners, on statistics of facial regions or on HOG.

    Attributes:
        features: The paper's 21 region features, those and its two ratios, or a HOG descriptor.
        label_noise: The fraction of the training labels that is changed to a wrong class.
        enlarge_to: Augmented copies are added up to about this many training rows.
    """

    features: Literal["regions", "regions_and_ratios", "hog"] = "regions"
    label_noise: Fraction = 0.0
    enlarge_to: Annotated[int, Ge(0)] = 0

    @property
    def input(self) -> InputSpec:
        if self.features == "hog":
            return InputSpec(_IMAGE_SIZE, colour=True)
        return InputSpec(_IMAGE_SIZE, colour=True, species="human")

    def encoder(self, weights: Path, saved: Path | None = None) -> Encoder:
        return HogEncoder((_HOG_CELL_SIZE,)) if self.features == "hog" else RegionEncoder()

    def check(self, params: Params) -> None:
        validate_params(params, EBaggingParams)

    def estimate_seconds(self, task: Task) -> float:
        seconds_per_row_pair = 5e-6 if self.features == "hog" else 5e-7
        return 0.1 + len(task.train) ** 2 * seconds_per_row_pair

    def fit(self, params: Params, task: Task[RecordArray], should_stop: ShouldStop) -> Fit:
        candidate = validate_params(params, EBaggingParams)
        noisy_labels = add_label_noise(task.train.labels, self.label_noise, task.classes, task.seed)
        records, labels = task.replace_labels(noisy_labels).records()
        fields = _FIELDS_BY_FEATURES[self.features]
        pipeline = _fit_pipeline(select_features(records, fields), labels, candidate, task.seed)
        classifier = ArrayEnsemble.from_pipeline(
            pipeline, candidate.ensemble, candidate.learner, fields, task.classes
        )
        return Fit(classifier)

    def load(self, directory: Path) -> Classifier:
        if (directory / _LEGACY_FILE).exists():
            return LegacyEnsemble.load(directory)
        return ArrayEnsemble.load(directory)
