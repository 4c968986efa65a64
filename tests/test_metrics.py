"""Classification scores, against worked examples and scikit-learn."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from fer_lab.evaluation.prediction_scores import score_outcomes
from fer_lab.metrics.scores import score_predictions
from fer_lab.runs.predictions import Outcomes


def test_baseline_scores_match_worked_example():
    labels = np.array([0, 0, 0, 0, 1, 1])
    predicted = np.array([0, 0, 0, 1, 1, 0])
    outcomes = Outcomes(
        class_count=2,
        labels=labels,
        groups=np.arange(6),
        predicted={"best": labels, "defaults": predicted},
    )
    scores = score_outcomes(outcomes)["defaults"]
    assert scores["accuracy"] == pytest.approx(4 / 6)
    assert scores["balanced_accuracy"] == pytest.approx((3 / 4 + 1 / 2) / 2)
    assert scores["macro_f1"] == pytest.approx((6 / 8 + 2 / 4) / 2)
    assert scores["confusion"] == [[3, 1], [1, 1]]
    assert scores["gain"] == pytest.approx(2 / 6)


@given(st.lists(st.integers(0, 3), min_size=1, max_size=30), st.integers(0, 99))
def test_scores_match_scikit_learn(labels, seed):
    probabilities = np.random.default_rng(seed).dirichlet([2] * 4, len(labels))
    predicted = probabilities.argmax(axis=1)
    true_classes = sorted(set(labels))
    expected = {
        "accuracy": metrics.accuracy_score(labels, predicted),
        "balanced_accuracy": metrics.recall_score(
            labels, predicted, average="macro", labels=true_classes
        ),
        "macro_f1": metrics.f1_score(labels, predicted, average="macro"),
        "neg_log_loss": -metrics.log_loss(labels, probabilities, labels=range(4)),
    }
    actual = {name: score_predictions(np.array(labels), probabilities, name) for name in expected}
    assert actual == pytest.approx(expected)
