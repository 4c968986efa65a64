"""Saved ensembles predict from plain arrays, with the same results as scikit-learn."""

import sys

import numpy as np
import pytest
from helpers import ROOT
from scipy.special import softmax
from sklearn.datasets import make_classification
from sklearn.ensemble import BaggingClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from fer_lab.data.augmentation import Augment
from fer_lab.data.task import Examples, Task
from fer_lab.models.ebagging import EBagging
from fer_lab.models.ensembles import make_ensemble, make_learner

LEGACY_MODELS = ROOT / "tests/saved_runs/legacy_models"
CLASS_COUNT = 6
MEMBER_COUNT = 6
LABELS_BY_CASE = {
    "two_classes": np.repeat([0, 1], 30),
    "absent_classes": np.repeat([0, 2, 3, 5], 15),
    "bag_with_one_class": np.repeat([1, 4], [1, 19]),
    "bag_without_a_class": np.repeat([1, 2, 4], [10, 1, 9]),
}
parametrize_learner = pytest.mark.parametrize("learner", ["tree", "naive_bayes", "knn", "svm"])


def make_records(features):
    return np.array([(row,) for row in features], [("regions", "f8", features.shape[1])])[:, None]


def make_task(features, labels):
    return Task(Examples(make_records(features), labels), None, CLASS_COUNT, Augment(), seed=0)


def fit_classifier(task, ensemble, learner):
    params = {"ensemble": ensemble, "learner": learner, "members": MEMBER_COUNT, "flexibility": 1.0}
    return EBagging().fit(params, task, None).classifier


def fit_reference(task, ensemble):
    records, labels = task.records()
    return make_pipeline(StandardScaler(), ensemble).fit(records["regions"], labels)


def predict_with_scikit_learn(pipeline, features):
    probabilities = np.zeros((len(features), CLASS_COUNT))
    if hasattr(pipeline, "predict_proba"):
        probabilities[:, pipeline.classes_] = pipeline.predict_proba(features)
    else:
        margins = pipeline.decision_function(features)
        if margins.ndim == 1:
            margins = np.column_stack([-margins, margins])
        probabilities[:, pipeline.classes_] = softmax(margins, axis=1)
    return probabilities


def block_scikit_learn_imports(monkeypatch):
    module_names = [name for name in sys.modules if name.partition(".")[0] == "sklearn"]
    for name in module_names:
        monkeypatch.setitem(sys.modules, name, None)


@pytest.mark.filterwarnings("ignore:divide by zero:RuntimeWarning:sklearn")
@pytest.mark.parametrize("case", LABELS_BY_CASE)
@pytest.mark.parametrize("ensemble", ["ebagging", "bagging", "adaboost", "single"])
@parametrize_learner
def test_saved_ensemble_matches_scikit_learn_without_importing_it(
    case, ensemble, learner, tmp_path, monkeypatch
):
    labels = LABELS_BY_CASE[case]
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(len(labels), 5))
    class_centres = 0.8 * rng.normal(size=(CLASS_COUNT, 5))
    features = noise + class_centres[labels]
    task = make_task(features, labels)
    queries = np.vstack([features, rng.normal(0, 1.5, (100, 5))])
    base_learner = make_learner(learner, flexibility=1.0, example_count=len(features), seed=0)
    estimator = make_ensemble(ensemble, base_learner, MEMBER_COUNT, seed=0)
    expected = predict_with_scikit_learn(fit_reference(task, estimator), queries)
    if ensemble == "bagging" and case.startswith("bag_"):
        assert any(set(labels[bag]) != set(labels) for bag in estimator.estimators_samples_)
    fit_classifier(task, ensemble, learner).save(tmp_path)
    with monkeypatch.context() as patch:
        block_scikit_learn_imports(patch)
        actual = EBagging().load(tmp_path).predict(make_records(queries))
    np.testing.assert_allclose(actual, expected, atol=1e-9)


@pytest.mark.parametrize("ensemble", ["ebagging", "bagging", "adaboost"])
@parametrize_learner
def test_ensemble_fitted_to_one_class_predicts_that_class(ensemble, learner):
    features = np.random.default_rng(0).normal(size=(12, 3))
    classifier = fit_classifier(make_task(features, np.full(12, 4)), ensemble, learner)
    expected = np.zeros((12, CLASS_COUNT))
    expected[:, 4] = 1
    np.testing.assert_allclose(classifier.predict(make_records(features)), expected)


def test_bagged_svms_match_scikit_learn_if_every_bag_has_every_class():
    features, labels = make_classification(1100, 6, n_informative=4, n_classes=3, random_state=0)
    task = make_task(features[:90], labels[:90])
    bagging = BaggingClassifier(SVC(break_ties=True), MEMBER_COUNT, random_state=0)
    expected = predict_with_scikit_learn(fit_reference(task, bagging), features)
    actual = fit_classifier(task, "bagging", "svm").predict(make_records(features))
    np.testing.assert_allclose(actual, expected, atol=1e-9)


def test_saved_bags_share_training_rows(tmp_path):
    features = np.random.default_rng(0).normal(size=(60, 400))
    fit_classifier(make_task(features, LABELS_BY_CASE["two_classes"]), "bagging", "knn").save(
        tmp_path
    )
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) < 1.2 * features.nbytes


@pytest.mark.parametrize(
    "name", ["ebagging_knn", "bagging_svm", "adaboost_tree", "single_naive_bayes"]
)
def test_legacy_ensemble_keeps_its_probabilities(name):
    with np.load(LEGACY_MODELS / "ensembles_expected.npz") as expected:
        actual = EBagging().load(LEGACY_MODELS / name).predict(expected["records"])
        np.testing.assert_allclose(actual, expected[name], atol=1e-9)
