"""The scikit-learn models, their features, and the validation of their parameters."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pytest
from scipy import stats
from sklearn.datasets import make_classification
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import check_estimator

from fer_lab.data.augmentation import Augment
from fer_lab.data.images import read_image
from fer_lab.data.readers.synthetic.drawn_faces import DrawnFaces
from fer_lab.data.samples import Store
from fer_lab.data.task import Examples, Task
from fer_lab.errors import ImpossibleCandidate
from fer_lab.evaluation.occlusion import compute_occlusion_map
from fer_lab.faces.boxes import Box, Face, InputSpec, crop_box
from fer_lab.faces.face_and_frame import join_face_and_frame, split_face_and_frame
from fer_lab.faces.framing import crop_face
from fer_lab.features.facial_regions import RegionEncoder, compute_statistics
from fer_lab.models.ebagging import EBagging, add_label_noise
from fer_lab.models.ensembles import EBaggingClassifier
from fer_lab.models.heads import Head
from fer_lab.models.hog_svm import HogSvm
from fer_lab.models.parameters import validate_params
from fer_lab.training.views import make_views
from fer_lab.types import PositiveFloat, PositiveFraction, PositiveInt

ROW_COUNT = 150
FEATURE_COUNT = 8
TEETH_AREA_INDEX = 19


def make_task(class_count, field="x"):
    """Return a task whose records have one field, and its features as `Head` standardizes them."""
    features, labels = make_classification(
        ROW_COUNT,
        FEATURE_COUNT,
        n_informative=6,
        n_classes=class_count,
        class_sep=2,
        random_state=0,
    )
    records = np.array([(row,) for row in features], [(field, "f8", FEATURE_COUNT)])[:, None]
    task = Task(Examples(records, labels), None, class_count, Augment(), seed=0)
    z_scores = (features - features.mean(axis=0)) / features.std(axis=0)
    return task, z_scores / np.sqrt(FEATURE_COUNT)


@pytest.mark.parametrize("class_count", [2, 4])
def test_saved_svm_head_matches_scikit_learn(class_count, tmp_path):
    task, features = make_task(class_count)
    records = task.train.images
    svm = SVC(C=3, gamma=0.7, decision_function_shape="ovo").fit(features, task.train.labels)
    expected_margins = svm.decision_function(features).reshape(ROW_COUNT, -1)
    if class_count == 2:
        expected_margins = -expected_margins

    Head.fit(task, ["x"], c=3.0, gamma=0.7).save(tmp_path)
    head = Head.load(tmp_path)

    np.testing.assert_allclose(head.compute_scores(records), expected_margins, atol=5e-3)
    assert np.mean(head.predict(records).argmax(axis=1) == svm.predict(features)) > 0.98


@pytest.mark.parametrize("class_count", [2, 4])
def test_linear_head_matches_scikit_learn(class_count):
    task, features = make_task(class_count)
    reference = LogisticRegression(alpha=1 / 3).fit(features, task.train.labels)
    actual = Head.fit(task, ["x"], c=3.0).predict(task.train.images)
    np.testing.assert_allclose(actual, reference.predict_proba(features), atol=2e-3)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_ebagging_passes_scikit_learn_estimator_checks():
    check_estimator(EBaggingClassifier(n_estimators=5))


def test_ebagging_bags_hold_each_error_once_and_bootstrap_the_rest():
    is_minority = np.arange(50) % 5 == 0  # DummyClassifier misclassifies exactly these
    model = EBaggingClassifier(DummyClassifier(), random_state=0)
    model.fit(np.zeros((50, 1)), is_minority)
    assert len(model.estimators_samples_) == 10
    for bag in model.estimators_samples_:
        assert sorted(bag[is_minority[bag]]) == list(range(0, 50, 5))
        assert len(set(bag)) < len(bag) == 50


def test_ebagging_finds_errors_of_unpruned_tree():
    task, features = make_task(4)
    model = EBaggingClassifier(random_state=0).fit(features, task.train.labels)
    assert model.misclassified_.sum() > 5


@pytest.mark.parametrize("ensemble", ["ebagging", "bagging", "adaboost", "single"])
@pytest.mark.parametrize("learner", ["tree", "naive_bayes", "knn", "svm"])
def test_ensemble_fits_training_data_and_reloads_unchanged(ensemble, learner, tmp_path):
    task, _ = make_task(3, "regions")
    params = {"ensemble": ensemble, "learner": learner, "members": 5, "flexibility": 1.0}
    classifier = EBagging().fit(params, task, None).classifier
    classifier.save(tmp_path)
    probabilities = EBagging().load(tmp_path).predict(task.train.images)
    assert np.array_equal(probabilities, classifier.predict(task.train.images))
    assert np.mean(probabilities.argmax(axis=1) == task.train.labels) > 0.75


def test_label_noise_changes_exact_fraction():
    labels = np.arange(200) % 3
    noisy_labels = add_label_noise(labels, fraction=0.08, class_count=3, seed=0)
    assert (noisy_labels != labels).sum() == 16


def test_region_statistics_match_scipy():
    grey = np.random.default_rng(0).gamma(2, 20, (30, 30)).astype(np.uint8)
    values = grey.ravel().astype(float)
    histogram = np.bincount(grey.ravel()) / grey.size
    expected = [
        values.mean(),
        values.std(),
        stats.skew(values),
        stats.kurtosis(values),
        sum(histogram**2),
        stats.entropy(histogram, base=2),
    ]
    assert compute_statistics(grey) == pytest.approx(expected)


def test_teeth_area_is_larger_in_happy_than_in_neutral_faces():
    teeth_areas = {"happy": [], "neutral": []}
    for sample in DrawnFaces(people=15).read(Store.from_environment()).samples:
        if sample.label in teeth_areas:
            features, _ = RegionEncoder()(read_image(sample.source))
            teeth_areas[sample.label].append(features[TEETH_AREA_INDEX])
            assert len(features) == 21
    assert np.mean(teeth_areas["happy"]) > 2 * np.mean(teeth_areas["neutral"])


def test_ten_crop_views_are_centre_and_corners_with_their_mirrors():
    image = np.arange(64).reshape(8, 8)
    offsets = [(1, 1), (0, 0), (2, 0), (0, 2), (2, 2)]
    crops = [image[top : top + 6, left : left + 6] for top, left in offsets]
    mirrored_crops = [crop[:, ::-1] for crop in crops]
    assert np.array_equal(make_views("ten_crop", 8, 6), crops + mirrored_crops)


def test_occlusion_map_marks_region_that_determines_prediction():
    class TopRightClassifier:
        def predict(self, images):
            brightness = images[:, 4:10, 38:44].mean(axis=(1, 2, 3)) / 255
            return np.column_stack([1 - brightness, brightness])

    image = np.zeros((48, 48, 1), np.uint8)
    image[4:10, 38:44] = 255
    predicted_class, probability_drops = compute_occlusion_map(TopRightClassifier(), None, image, 8)
    assert predicted_class == 1
    assert probability_drops[7, 41] > 0.5
    assert not probability_drops[24:].any()
    assert not probability_drops[:, :24].any()


def test_face_and_frame_layout_matches_crop_face():
    image = np.random.default_rng(0).integers(256, size=(40, 60, 3), dtype=np.uint8)
    box = Box(10, 10, 30, 30)
    spec = InputSpec(16, colour=True, with_frame=True)
    face = crop_box(image, box, spec)
    frame = crop_box(image, Box.from_image(image), spec)
    pixels = crop_face(image, Face(box), spec)
    assert np.array_equal(join_face_and_frame(face, frame), pixels)
    assert np.array_equal(split_face_and_frame(pixels), [face, frame])
    assert np.array_equal(split_face_and_frame(pixels[None]), [face[None], frame[None]])


@dataclass(frozen=True)
class ExampleParams:
    kernel: Literal["linear", "rbf"]
    c: PositiveFloat
    keep_probability: PositiveFraction
    batch_size: PositiveInt


VALID_PARAMS = {"kernel": "rbf", "c": 2, "keep_probability": 1.0, "batch_size": 8}


def test_validate_params_keeps_values_and_their_types():
    candidate = validate_params(VALID_PARAMS, ExampleParams)
    assert candidate == ExampleParams("rbf", 2, 1.0, 8)
    assert type(candidate.c) is int


@pytest.mark.parametrize(
    ("name", "value", "expected_message"),
    [
        ("kernel", "poly", "kernel is 'poly' and must be one of linear, rbf"),
        ("c", 0, "c is 0 and must be above 0"),
        ("c", "2", "c is '2' and must be above 0"),
        ("c", None, "c is None and must be above 0"),
        ("c", float("nan"), "c is nan and must be above 0"),
        ("keep_probability", 1.2, "keep_probability is 1.2 and must be above 0 and at most 1"),
        ("batch_size", 8.0, "batch_size is 8.0 and must be a whole number above 0"),
    ],
)
def test_validate_params_names_parameter_value_and_rule(name, value, expected_message):
    with pytest.raises(ImpossibleCandidate) as raised:
        validate_params(VALID_PARAMS | {name: value}, ExampleParams)
    assert str(raised.value) == expected_message


def test_validate_params_rejects_missing_and_unknown_parameters():
    params = {"kernel": "rbf", "c": 2, "keep_probability": 1.0, "batch": 8}
    with pytest.raises(ImpossibleCandidate, match="batch_size is missing, batch is unknown"):
        validate_params(params, ExampleParams)


def test_hog_svm_accepts_only_configured_cell_sizes():
    model = HogSvm(cells=(6, 8))
    model.check({"c": 1, "gamma": 1, "cell": 8.0})
    with pytest.raises(ImpossibleCandidate, match="cell is 7 and must be one of 6, 8"):
        model.check({"c": 1, "gamma": 1, "cell": 7})
