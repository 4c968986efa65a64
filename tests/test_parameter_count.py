"""Parameter counts, against hand calculations and scikit-learn's fitted attributes."""

import numpy as np
import pytest
from sklearn.datasets import make_classification
from test_ensemble_arrays import fit_classifier, fit_reference, make_task

from fer_lab.adapter import adapt_plug_in
from fer_lab.data.augmentation import Augment
from fer_lab.data.task import Examples, Task
from fer_lab.models.base import Classifier, Model
from fer_lab.models.ensembles import make_learner
from fer_lab.models.heads import Head
from fer_lab.models.lenet5 import LeNet5

pytestmark = pytest.mark.xdist_group("tensorflow")

FEATURE_COUNT = 7
TASK = make_task(
    *make_classification(60, FEATURE_COUNT, n_informative=4, n_classes=3, random_state=0)
)


def test_network_count_is_known_before_training_and_needs_no_second_build(monkeypatch):
    from fer_lab.training import state

    images = np.zeros((4, 32, 32, 1), np.uint8)
    task = Task(Examples(images, np.arange(4)), None, 10, Augment(), seed=0)
    params = {"learning_rate": 0.01, "keep_probability": 1.0, "l2": 0.0, "batch_size": 4}
    model = LeNet5(epochs=1, epoch_images=4)
    fit = model.fit(params, task, lambda curve, epochs: None)
    monkeypatch.setattr(state, "_build_network", None)
    expected = 6 * 26 + 16 * 151 + 120 * 401 + 84 * 121 + 10 * 85
    assert model.count_parameters(params, task) == fit.classifier.parameter_count == expected


def test_head_counts_weights_and_support_vectors():
    assert Head.fit(TASK, ["regions"], c=1).parameter_count == 3 * (FEATURE_COUNT + 1)
    svm = Head.fit(TASK, ["regions"], c=1, gamma=0.5)
    pair_count = 3
    support_count = len(svm.arrays["support"])
    assert svm.parameter_count == support_count * (FEATURE_COUNT + pair_count) + pair_count


@pytest.mark.parametrize("learner", ["tree", "naive_bayes", "knn", "svm"])
def test_ensemble_counts_its_learners_values(learner):
    reference = fit_reference(TASK, make_learner(learner, 1.0, 60, 0))[-1]
    count_expected = {
        "tree": lambda: reference.tree_.node_count,
        "naive_bayes": lambda: 3 * (2 * FEATURE_COUNT + 1),
        "knn": lambda: 60 * FEATURE_COUNT,
        "svm": lambda: reference.support_vectors_.size + 3 * len(reference.support_) + 3,
    }
    assert fit_classifier(TASK, "single", learner).parameter_count == count_expected[learner]()


def test_duck_typed_plug_ins_have_no_count_unless_they_give_one():
    class PlugIn:
        predict = save = fit = load = input = None

    class CountingPlugIn(PlugIn):
        parameter_count = 7

    assert adapt_plug_in(PlugIn(), Classifier).parameter_count is None
    assert adapt_plug_in(PlugIn(), Model).count_parameters({}, TASK) is None
    assert adapt_plug_in(CountingPlugIn(), Classifier).parameter_count == 7
