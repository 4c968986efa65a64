"""Tests the compact CNN and Muon. `test_model_contract.py` saves, loads and exports it."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import compose_config

from fer_lab.cli.config import read_settings
from fer_lab.data.augmentation import Augment
from fer_lab.data.task import Examples, Task
from fer_lab.models.compact_cnn import CompactCnn, CompactCnnArchitecture
from fer_lab.training.schedules import make_linear_schedule

pytestmark = pytest.mark.xdist_group("tensorflow")

SMALL_MODEL = CompactCnn(size=16, batch_size=16, reference_width=8, epochs=10, epoch_copies=1)


@pytest.fixture(scope="module")
def settings():
    return read_settings(compose_config("model=compact_cnn", "scale=quick", "data=dog_emotion"))


def make_task(image_count, **augment_limits):
    """Class k has a bright top half in colour channel k."""
    labels = np.arange(image_count + 30) % 3
    images = np.random.default_rng(0).integers(0, 150, (len(labels), 16, 16, 3), np.uint8)
    images[np.arange(len(labels)), :8, :, labels] += 100
    train, validation = Examples(images[30:], labels[30:]), Examples(images[:30], labels[:30])
    return Task(train, validation, 3, Augment(**augment_limits), seed=0)


def fit_small_model(settings, task, **overrides):
    params = settings.space.defaults | {"width": 8} | overrides
    return SMALL_MODEL.fit(params, task, lambda curve, epochs: None)


def count_training_images(settings, image_count, **overrides):
    _, recipe = settings.model.design(settings.space.defaults | overrides, make_task(image_count))
    return recipe.epochs * recipe.steps_per_epoch * recipe.batch_size


def orthogonalize_by_svd(kernel):
    """A Newton-Schulz step applies its polynomial to each singular value."""
    left, values, right = np.linalg.svd(kernel.reshape(-1, kernel.shape[-1]), full_matrices=False)
    values = values / np.linalg.norm(values)
    for _ in range(3):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    return (left * values @ right).reshape(kernel.shape)


@pytest.mark.parametrize("kernel_shape", [(3, 3, 2, 4), (1, 1, 3, 8)])
def test_muon_matches_svd_on_kernels_and_nesterov_sgd_elsewhere(kernel_shape):
    import keras

    from fer_lab.training.muon import Muon

    rng = np.random.default_rng(0)
    expected_kernel, initial_matrix = rng.normal(size=kernel_shape), rng.normal(size=(4, 3))
    kernel, matrix, sgd_matrix = (
        keras.Variable(np.float32(value))
        for value in (expected_kernel, initial_matrix, initial_matrix)
    )
    muon = Muon(0.1, momentum=0.6, kernel_decay=0.5, sgd_rate_ratio=2)
    sgd = keras.optimizers.SGD(0.2, momentum=0.6, nesterov=True)
    velocity = 0
    for _ in range(3):
        gradient = rng.normal(size=kernel_shape).astype(np.float32)
        matrix_gradient = keras.ops.convert_to_tensor(rng.normal(size=(4, 3)), "float32")
        muon.apply([keras.ops.convert_to_tensor(gradient), matrix_gradient], [kernel, matrix])
        sgd.apply([matrix_gradient], [sgd_matrix])
        velocity = 0.6 * velocity + gradient
        update = orthogonalize_by_svd(gradient + 0.6 * velocity)
        expected_kernel = 0.95 * expected_kernel - 0.1 * update
    np.testing.assert_allclose(kernel.numpy(), expected_kernel, atol=1e-5)
    np.testing.assert_allclose(matrix.numpy(), sgd_matrix.numpy(), atol=1e-5)


def test_linear_schedule_warms_up_and_decays():
    rates = list(map(make_linear_schedule(2.0, 100), (0, 3, 4, 50, 99)))
    assert rates == pytest.approx([0.4, 1.6, 1.92, 1.0, 0.02])


def test_network_learns_classes_that_differ_in_colour(settings):
    task = make_task(96)
    probabilities = fit_small_model(settings, task).classifier.predict(task.validation.images)
    np.testing.assert_array_equal(probabilities.argmax(axis=1), task.validation.labels)


@pytest.mark.parametrize(("stem_depth", "stem_weight_count"), [(1, 75 * 8), (2, 75 * 4 + 36 * 8)])
def test_kernel_sizes_match_hand_calculation(stem_depth, stem_weight_count):
    network = CompactCnnArchitecture((48, 48, 3), 8, stem_depth, depth=2).build(5)
    kernels = [weight.numpy() for weight in network.weights if weight.name == "kernel"]
    stage_weight_count = 9 * (2 * 8 * 8 + 8 * 16 + 3 * 16 * 16)
    expected_count = stem_weight_count + stage_weight_count + 3 * 3 * 16 * 5
    assert sum(kernel.size for kernel in kernels) == expected_count


def test_augment_strength_scales_the_augmentation_of_the_task(settings):
    def record_losses(strength, **augment_limits):
        task = make_task(16, **augment_limits)
        return fit_small_model(settings, task, augment_strength=strength).curve["loss"]

    assert record_losses(2.0, rotation=10) == record_losses(1.0, rotation=20)
    assert record_losses(2.0, rotation=10) != record_losses(1.0, rotation=10)
    assert record_losses(2.0) == record_losses(0.0, rotation=10)


def test_scaled_augmentation_stays_within_valid_limits():
    augment = Augment(rotation=100, shift=0.1, zoom=0.4, crop=0.7, flip=True, copies=3)
    assert augment.scale(1) == augment
    assert augment.scale(2) == replace(augment, rotation=180, shift=0.2, zoom=0.5)


def test_training_length_follows_set_size_above_a_minimum(settings):
    assert count_training_images(settings, 1280) == 10 * 1280
    assert count_training_images(settings, 2560) == 10 * 2560
    assert count_training_images(settings, 50) == count_training_images(settings, 800) > 10 * 799


def test_slower_networks_train_on_fewer_images(settings):
    shapes = [{"width": 32, "stem_depth": 1}, {"width": 32}, {"width": 48}, {"depth": 2}]
    counts = [count_training_images(settings, 1280, **shape) for shape in shapes]
    assert counts == sorted(set(counts), reverse=True)


@pytest.mark.parametrize("image_count", [1000, 4000])
def test_total_weight_decay_is_independent_of_length_and_rate(settings, image_count):
    params = settings.space.defaults | {"weight_decay": 3.0, "learning_rate": 100 / image_count}
    _, recipe = settings.model.design(params, make_task(image_count))
    rates = map(recipe.learning_rate, range(recipe.epochs * recipe.steps_per_epoch))
    total_decay = recipe.optimizer_settings["kernel_decay"] * sum(rates)
    assert total_decay == pytest.approx(3.0 / 2, rel=0.05)  # the mean rate is half of the peak
