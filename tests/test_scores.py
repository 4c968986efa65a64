import numpy as np
import pytest
from sklearn.metrics import f1_score, recall_score

from fer_lab.metrics.scores import compute_confusion, score_confusion


def test_macro_f1_counts_a_class_that_is_predicted_but_absent():
    labels = np.array([0, 0, 1, 1])
    predicted = np.array([0, 2, 1, 1])
    actual = score_confusion(compute_confusion(labels, predicted, 4), "macro_f1")
    assert actual == pytest.approx(f1_score(labels, predicted, average="macro"))


def test_stacked_confusion_matrices_score_as_in_scikit_learn():
    pairs = np.random.default_rng(0).integers(0, 5, (40, 2, 6))
    counts = np.array([compute_confusion(labels, predicted, 6) for labels, predicted in pairs])
    f1_scores = [f1_score(labels, predicted, average="macro") for labels, predicted in pairs]
    recalls = [
        recall_score(labels, predicted, labels=np.unique(labels), average="macro")
        for labels, predicted in pairs
    ]
    np.testing.assert_allclose(score_confusion(counts, "macro_f1"), f1_scores)
    np.testing.assert_allclose(score_confusion(counts, "balanced_accuracy"), recalls)
