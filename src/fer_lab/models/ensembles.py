"""eBagging (Tuysuzoglu and Birant 2020) as a scikit-learn estimator, and its baselines."""

from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import AdaBoostClassifier, BaggingClassifier
from sklearn.model_selection import KFold
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, has_fit_parameter, validate_data

from fer_lab.types import IntArray

_SEED_LIMIT = 2**31


def _fit_clone(estimator: Any, X: Any, y: Any, rng: Any, **fit_params: Any) -> Any:
    """Fit a clone of `estimator`, seeded from `rng`, or a constant classifier for one class."""
    has_one_class = len(np.unique(y)) <= 1
    cloned = DummyClassifier() if has_one_class else clone(estimator)
    seed_names = [name for name in cloned.get_params() if name.endswith("random_state")]
    seeds = {name: rng.randint(_SEED_LIMIT) for name in seed_names}
    return cloned.set_params(**seeds).fit(X, y, **fit_params)


class EBaggingClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Bagging in which every bag holds every example that a prior classifier misclassifies.

    The rest of a bag is a bootstrap sample of the other examples. The errors are measured out of
    fold: an unpruned tree has none on its own training examples, which would leave plain bagging.

    Args:
        estimator: The base learner. None is a decision tree.
        n_estimators: The number of bags.
        cv: The number of folds over which the prior classifier's errors are measured.
        random_state: The seed of the folds, the bags and the learners.

    Attributes:
        classes_: The sorted class labels.
        misclassified_: For each training example, whether the prior classifier misclassified it.
        estimators_samples_: For each bag, the indices of its examples.
        estimators_: For each bag, a learner fitted to indices into `classes_`.
    """

    def __init__(
        self, estimator: Any = None, n_estimators: int = 10, cv: int = 5, random_state: Any = None
    ) -> None:
        self.estimator = estimator
        self.n_estimators = n_estimators
        self.cv = cv
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Fit to `X` of shape (n, features) and `y` of shape (n,)."""
        X, y = validate_data(self, X, y, ensure_min_samples=2)
        check_classification_targets(y)
        if self.n_estimators < 1:
            raise ValueError(f"n_estimators is {self.n_estimators}, and must be 1 or more.")
        self.classes_, y = np.unique(y, return_inverse=True)
        learner = DecisionTreeClassifier() if self.estimator is None else self.estimator
        rng = check_random_state(self.random_state)

        self.misclassified_ = self._find_misclassified(learner, X, y, rng)
        error_indices = np.flatnonzero(self.misclassified_)
        correct_indices = np.flatnonzero(~self.misclassified_)
        bags = [
            np.concatenate([error_indices, rng.choice(correct_indices, len(correct_indices))])
            for _ in range(self.n_estimators)
        ]
        self.estimators_samples_ = bags
        self.estimators_ = [_fit_clone(learner, X[bag], y[bag], rng) for bag in bags]
        return self

    def _find_misclassified(self, learner: Any, X: Any, y: Any, rng: Any) -> Any:
        """Return a mask of the examples that `learner` misclassifies out of fold."""
        misclassified = np.zeros(len(y), bool)
        folds = KFold(min(self.cv, len(y)), shuffle=True, random_state=rng)
        for train, held_out in folds.split(X):
            prior_classifier = _fit_clone(learner, X[train], y[train], rng)
            misclassified[held_out] = prior_classifier.predict(X[held_out]) != y[held_out]
        return misclassified

    def predict_proba(self, X: Any) -> Any:
        """Return each class's fraction of the votes, of shape (n, classes)."""
        check_is_fitted(self)
        X = validate_data(self, X, reset=False)
        one_hot = np.eye(len(self.classes_))
        return np.mean([one_hot[member.predict(X)] for member in self.estimators_], axis=0)

    def predict(self, X: Any) -> Any:
        """Return the label with the most votes, of shape (n,)."""
        class_indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[class_indices]


class _BoostedLearner(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Applies AdaBoost's sample weights, by resampling if `estimator` does not take weights.

    The weights are rescaled to a mean of 1. AdaBoost's sum to 1, which would divide an SVM's C by
    the number of examples.
    """

    def __init__(self, estimator: Any, random_state: Any = None) -> None:
        self.estimator = estimator
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any) -> Self:
        rng = check_random_state(self.random_state)
        probabilities = sample_weight / sample_weight.sum()
        if has_fit_parameter(self.estimator, "sample_weight"):
            weights = probabilities * len(y)
            self.estimator_ = _fit_clone(self.estimator, X, y, rng, sample_weight=weights)
        else:
            indices = rng.choice(len(y), len(y), p=probabilities)
            self.estimator_ = _fit_clone(self.estimator, X[indices], y[indices], rng)
        self.classes_ = np.unique(y)
        return self

    def predict(self, X: Any) -> Any:
        return self.estimator_.predict(X)


class _BaggedSvm(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Drops the classes that a bag lacks: SVC fails on a class whose weights are all 0."""

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    def fit(self, X: Any, y: Any, sample_weight: Any) -> Self:
        bag_labels = y[sample_weight > 0]
        mask = np.isin(y, bag_labels)
        rng = check_random_state(0)
        self.estimator_ = _fit_clone(
            self.estimator, X[mask], y[mask], rng, sample_weight=sample_weight[mask]
        )
        return self

    def predict(self, X: Any) -> Any:
        return self.estimator_.predict(X)


def make_learner(name: str, flexibility: float, example_count: int, seed: int) -> Any:
    """Return an unfitted base learner.

    Args:
        name: "tree", "naive_bayes", "knn" or "svm".
        flexibility: Scales the learner's capacity. At 1, it is that of Hassen et al. (2022).
        example_count: The number of training examples, which determines k for "knn".
        seed: The tree's seed.
    """
    match name:
        case "tree":
            return DecisionTreeClassifier(
                criterion="entropy",
                min_samples_leaf=2,
                ccp_alpha=0.01 / flexibility,
                random_state=seed,
            )
        case "naive_bayes":
            return GaussianNB(var_smoothing=1e-3 / flexibility**3)
        case "knn":
            neighbour_count = round(np.log2(example_count) / flexibility)
            max_neighbour_count = max(example_count // 2, 1)
            return KNeighborsClassifier(int(np.clip(neighbour_count, 1, max_neighbour_count)))
        case "svm":
            return SVC(C=flexibility, break_ties=True)
    raise ValueError(f"name is {name!r} and must be one of tree, naive_bayes, knn, svm.")


def make_ensemble(name: str, learner: Any, member_count: int, seed: int) -> Any:
    """Return an unfitted ensemble of `member_count` clones of `learner`.

    `name` is "ebagging", "bagging", "adaboost", or "single" for `learner` itself.
    """
    match name:
        case "single":
            return learner
        case "ebagging":
            return EBaggingClassifier(learner, member_count, random_state=seed)
        case "bagging":
            member = _BaggedSvm(learner) if isinstance(learner, SVC) else learner
            return BaggingClassifier(member, member_count, random_state=seed)
        case "adaboost":
            member = _BoostedLearner(learner)
            return AdaBoostClassifier(member, n_estimators=member_count, random_state=seed)
    raise ValueError(f"name is {name!r} and must be one of ebagging, bagging, adaboost, single.")


class FittedMember(NamedTuple):
    """A fitted base learner, the labels of its output columns, and the weight of its vote."""

    estimator: Any
    classes: IntArray
    weight: float


def list_members(ensemble: Any) -> list[FittedMember]:
    """Return the base learners of a fitted result of `make_ensemble`."""
    if isinstance(ensemble, AdaBoostClassifier):
        estimators = [_unwrap_learner(member) for member in ensemble.estimators_]
        weights = ensemble.estimator_weights_[: len(estimators)]  # AdaBoost may stop early
        return [
            FittedMember(estimator, estimator.classes_, weight)
            for estimator, weight in zip(estimators, weights, strict=True)
        ]
    if isinstance(ensemble, BaggingClassifier | EBaggingClassifier):
        estimators = [_unwrap_learner(member) for member in ensemble.estimators_]
        # These ensembles fit their members to indices into `ensemble.classes_`.
        return [
            FittedMember(estimator, ensemble.classes_[estimator.classes_], 1.0)
            for estimator in estimators
        ]
    return [FittedMember(ensemble, ensemble.classes_, 1.0)]


def _unwrap_learner(member: Any) -> Any:
    return member.estimator_ if isinstance(member, _BoostedLearner | _BaggedSvm) else member
