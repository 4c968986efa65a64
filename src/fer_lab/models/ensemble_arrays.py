"""A fitted scikit-learn ensemble as plain arrays, which predict with NumPy alone."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from fer_lab.io.files import read_arrays, write_arrays
from fer_lab.models.base import Classifier
from fer_lab.models.heads import (
    Arrays,
    apply_in_blocks,
    compute_rbf_kernel,
    compute_softmax,
    compute_squared_distances,
    count_values,
    export_pairwise_weights,
    select_features,
)
from fer_lab.types import FloatArray, IntArray, RecordArray

EnsembleName = Literal["ebagging", "bagging", "adaboost", "single"]
LearnerName = Literal["tree", "naive_bayes", "knn", "svm"]

_ENSEMBLE_FILE = "ensemble.npz"
_MEMBER_PARAMETERS = ("threshold", "mean", "variance", "prior", "weights", "bias")


class _ExampleTable:
    """Stores each distinct training row once, so that the members can share it by index."""

    def __init__(self, feature_count: int) -> None:
        self._feature_count = feature_count
        self._indices_by_row: dict[bytes, int] = {}

    def add_rows(self, rows: FloatArray) -> IntArray:
        """Add those of `rows` that are new, and return the table index of each of `rows`."""
        table = self._indices_by_row
        return np.array([table.setdefault(row.tobytes(), len(table)) for row in rows])

    def to_array(self) -> FloatArray:
        """Return the table, of shape (distinct rows, features)."""
        row_bytes = b"".join(self._indices_by_row)
        return np.frombuffer(row_bytes, np.float64).reshape(-1, self._feature_count)


def _export_member(estimator: Any, learner: LearnerName, examples: _ExampleTable) -> Arrays:
    """Return the arrays of a fitted base learner, and add the rows that it needs to `examples`."""
    if len(estimator.classes_) == 1:
        return {"learner": "constant"}
    match learner:
        case "tree":
            tree = estimator.tree_
            return {
                "learner": learner,
                "left": tree.children_left,
                "right": tree.children_right,
                "feature": tree.feature,
                "threshold": tree.threshold,
                "probabilities": tree.value[:, 0],
                "depth": tree.max_depth,
            }
        case "naive_bayes":
            return {
                "learner": learner,
                "mean": estimator.theta_,
                "variance": estimator.var_,
                "prior": estimator.class_prior_,
            }
        case "knn":
            return {
                "learner": learner,
                "rows": examples.add_rows(estimator._fit_X),
                "labels": estimator._y,
                "neighbour_count": estimator.n_neighbors,
            }
        case "svm":
            return {
                "learner": learner,
                "rows": examples.add_rows(estimator.support_vectors_),
                "gamma": estimator._gamma,
                **export_pairwise_weights(estimator),
            }


def _predict_tree(member: Arrays, features: FloatArray) -> FloatArray:
    values = features.astype(np.float32)  # scikit-learn's trees compare in float32
    nodes = np.zeros(len(features), np.int64)  # every row starts at the root
    for _ in range(int(member["depth"])):
        active_rows = np.flatnonzero(member["left"][nodes] >= 0)  # a leaf's children are -1
        parents = nodes[active_rows]
        goes_left = values[active_rows, member["feature"][parents]] <= member["threshold"][parents]
        nodes[active_rows] = np.where(goes_left, member["left"][parents], member["right"][parents])
    return np.asarray(member["probabilities"][nodes])


def _predict_naive_bayes(member: Arrays, features: FloatArray) -> FloatArray:
    log_likelihoods = []
    for mean, variance in zip(member["mean"], member["variance"], strict=True):
        log_normalizer = np.log(2 * np.pi * variance).sum()
        squared_distances = ((features - mean) ** 2 / variance).sum(axis=1)
        log_likelihoods.append(-0.5 * (log_normalizer + squared_distances))
    with np.errstate(divide="ignore"):  # a class that the bag lacks has a prior of 0
        return compute_softmax(np.transpose(log_likelihoods) + np.log(member["prior"]))


def _predict_knn(member: Arrays, features: FloatArray, examples: FloatArray) -> FloatArray:
    """A tie in distance is resolved in favour of the earlier training row."""
    k = int(member["neighbour_count"])
    unique_rows, inverse = np.unique(member["rows"], return_inverse=True)
    distances = compute_squared_distances(features, examples[unique_rows])[:, inverse]
    kth_distance = np.partition(distances, k - 1, axis=1)[:, [k - 1]]
    is_closer = distances < kth_distance
    is_tied = distances == kth_distance
    remaining_count = k - is_closer.sum(axis=1, keepdims=True)
    is_neighbour = is_closer | (is_tied & (is_tied.cumsum(axis=1) <= remaining_count))
    one_hot_labels = np.eye(len(member["classes"]))[member["labels"]]
    return np.asarray(is_neighbour @ one_hot_labels / k)


def _predict_svm(member: Arrays, features: FloatArray, examples: FloatArray) -> FloatArray:
    """Return the softmax of scikit-learn's one-vs-rest `decision_function`."""
    kernel = compute_rbf_kernel(features, examples[member["rows"]], member["gamma"])
    margins = kernel @ member["weights"] + member["bias"]  # shape (n, pairs)
    class_count = len(member["classes"])
    first_classes, second_classes = np.triu_indices(class_count, 1)
    first_one_hot = np.eye(class_count)[first_classes]
    second_one_hot = np.eye(class_count)[second_classes]
    margin_sums = margins @ (first_one_hot - second_one_hot)
    if class_count == 2:
        return compute_softmax(margin_sums)
    votes = (margins >= 0) @ first_one_hot + (margins < 0) @ second_one_hot
    tie_breakers = margin_sums / (3 * (np.abs(margin_sums) + 1))  # within (-1/3, 1/3)
    return compute_softmax(votes + tie_breakers)


def _predict_member(member: Arrays, features: FloatArray, examples: FloatArray) -> FloatArray:
    """Return probabilities of shape (n, len(member["classes"]))."""
    match str(member["learner"]):
        case "tree":
            return _predict_tree(member, features)
        case "naive_bayes":
            return _predict_naive_bayes(member, features)
        case "knn":
            return _predict_knn(member, features, examples)
        case "svm":
            return _predict_svm(member, features, examples)
        case _:  # "constant": the member was fitted to one class
            return np.ones((len(features), 1))


@dataclass(frozen=True, eq=False)
class ArrayEnsemble(Classifier):
    """An ensemble that needs neither scikit-learn nor a pickle to load and to predict.

    Attributes:
        arrays: The arrays that the members share. `examples` holds each neighbour and support
            vector once, and a member's `rows` are indices into it.
        members: The arrays of each member. In the file, their keys are "<member index>.<name>".
    """

    arrays: Arrays
    members: list[Arrays]

    @classmethod
    def from_pipeline(
        cls,
        pipeline: Any,
        ensemble_name: EnsembleName,
        learner_name: LearnerName,
        fields: list[str],
        class_count: int,
    ) -> "ArrayEnsemble":
        """Export a fitted scikit-learn pipeline.

        Args:
            pipeline: A `StandardScaler`, followed by a result of `ensembles.make_ensemble`.
            ensemble_name: The pipeline's ensemble method.
            learner_name: Its base learner.
            fields: The record fields that form its features.
            class_count: The number of classes, including those absent from the training data.
        """
        from fer_lab.models.ensembles import list_members  # imports scikit-learn

        scaler = pipeline[0]
        ensemble = pipeline[-1]
        fitted_members = list_members(ensemble)
        examples = _ExampleTable(len(scaler.mean_))
        members = [
            _export_member(member.estimator, learner_name, examples) | {"classes": member.classes}
            for member in fitted_members
        ]
        arrays = {
            "ensemble": ensemble_name,
            "learner": learner_name,
            "fields": fields,
            "class_count": class_count,
            "present_classes": ensemble.classes_,
            "mean": scaler.mean_,
            "scale": scaler.scale_,
            "member_weights": np.array([member.weight for member in fitted_members]),
            "examples": examples.to_array(),
        }
        return cls(arrays, members)

    @classmethod
    def load(cls, directory: Path) -> "ArrayEnsemble":
        saved_arrays = read_arrays(directory / _ENSEMBLE_FILE)
        arrays: Arrays = {}
        members: list[Arrays] = [{} for _ in saved_arrays["member_weights"]]
        for key, array in saved_arrays.items():
            member_index, _, name = key.rpartition(".")
            if member_index:
                members[int(member_index)][name] = array
            else:
                arrays[name] = array
        return cls(arrays, members)

    def save(self, directory: Path) -> None:
        member_arrays = {
            f"{member_index}.{name}": array
            for member_index, member in enumerate(self.members)
            for name, array in member.items()
        }
        write_arrays(directory / _ENSEMBLE_FILE, self.arrays | member_arrays)

    @property
    def parameter_count(self) -> int:
        """Tree nodes, Gaussian parameters, SVM coefficients, and the stored examples' values."""
        member_count = sum(count_values(member, _MEMBER_PARAMETERS) for member in self.members)
        return member_count + count_values(self.arrays, ["examples"])

    def predict(self, images: RecordArray) -> FloatArray:
        return apply_in_blocks(self._predict_block, images)

    @property
    def _uses_hard_voting(self) -> bool:
        ensemble_name = str(self.arrays["ensemble"])
        if ensemble_name == "bagging":
            # Bagging averages its members' probabilities, and scikit-learn's SVM has none.
            return str(self.arrays["learner"]) == "svm"
        return ensemble_name in ("ebagging", "adaboost")

    def _predict_block(self, records: RecordArray) -> FloatArray:
        arrays = self.arrays
        features = (select_features(records, arrays["fields"]) - arrays["mean"]) / arrays["scale"]
        probabilities = self._average_members(features)
        present_classes = arrays["present_classes"]
        if str(arrays["ensemble"]) == "adaboost" and len(present_classes) > 1:
            # SAMME's probabilities, as in `AdaBoostClassifier.predict_proba`.
            slope = len(present_classes) / (len(present_classes) - 1) ** 2
            logits = slope * probabilities[:, present_classes]
            probabilities[:, present_classes] = compute_softmax(logits)
        return probabilities

    def _average_members(self, features: FloatArray) -> FloatArray:
        """Return the weighted mean of the members' votes or probabilities, for every class."""
        weights = self.arrays["member_weights"]
        uses_hard_voting = self._uses_hard_voting
        total = np.zeros((len(features), int(self.arrays["class_count"])))
        for member, weight in zip(self.members, weights, strict=True):
            outputs = _predict_member(member, features, self.arrays["examples"])
            if uses_hard_voting:
                outputs = np.eye(outputs.shape[1])[outputs.argmax(axis=1)]
            total[:, member["classes"]] += weight * outputs
        return np.asarray(total / weights.sum())
