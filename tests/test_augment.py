from itertools import islice

import numpy as np
import pytest

from fer_lab.data.augmentation import Augment
from fer_lab.data.splitting.protocols import apply_paper_protocol
from fer_lab.data.task import Examples, Task


def sample_dot_positions(augment):
    """Warp a dot 12 pixels right of the centre. Return its offsets from the centre, as x + iy."""
    images = np.zeros((3000, 49, 49, 1), np.uint8)
    images[:, 23:26, 35:38] = 255
    warped = augment(images, np.random.default_rng(0))[..., 0].astype(float)
    y, x = np.mgrid[-24:25, -24:25]
    return (warped * (x + 1j * y)).sum(axis=(1, 2)) / warped.sum(axis=(1, 2))


def get_range(values):
    return [values.min(), values.max()]


def make_numbered_examples(labels, first_number=0):
    """Return uniform images whose grey level is their number."""
    grey_levels = np.arange(first_number, first_number + len(labels), dtype=np.uint8)
    return Examples(np.tile(grey_levels[:, None, None, None], (1, 4, 4, 1)), np.array(labels))


def test_rotation_spans_its_limits():
    positions = sample_dot_positions(Augment(rotation=30))
    assert get_range(np.degrees(np.angle(positions))) == pytest.approx([-30, 30], abs=1)
    assert get_range(np.abs(positions)) == pytest.approx([12, 12], abs=0.1)


def test_shift_spans_its_limits():
    offsets = sample_dot_positions(Augment(shift=0.1)) - 12
    assert get_range(offsets.real) == pytest.approx([-4.9, 4.9], abs=0.2)
    assert get_range(offsets.imag) == pytest.approx([-4.9, 4.9], abs=0.2)


def test_zoom_spans_its_limits():
    positions = sample_dot_positions(Augment(zoom=0.25))
    assert get_range(positions.real) == pytest.approx([9, 15], abs=0.2)


def test_flip_gives_both_orientations():
    assert set(sample_dot_positions(Augment(flip=True))) == {-12, 12}


def test_crop_spans_its_limits():
    # A window of side 0.8 moves up to 4.9 pixels either way, and is then enlarged by 1/0.8.
    positions = sample_dot_positions(Augment(crop=0.2))
    assert get_range(positions.imag) == pytest.approx([-6.1, 6.1], abs=0.7)


def test_augmentation_leaves_no_black_corners():
    white_images = np.full((20, 48, 48, 3), 255, np.uint8)
    augment = Augment(rotation=45, shift=0.2, zoom=0.2, crop=0.2, flip=True)
    assert augment(white_images, np.random.default_rng(0)).min() == 255


def test_unbalanced_epoch_contains_each_image_once():
    task = Task(make_numbered_examples([0] * 9 + [1] * 3), None, 2, Augment(balance=False), 0)
    numbers = np.concatenate([batch.images[:, 0, 0, 0] for batch in islice(task.batches(4), 3)])
    assert sorted(numbers) == list(range(12))
    assert task.chance_level_loss == pytest.approx(0.5623, abs=1e-4)


def test_balanced_epoch_contains_each_class_equally():
    task = Task(make_numbered_examples([0] * 9 + [1] * 3), None, 2, Augment(balance=True), 0)
    assert np.bincount(next(task.batches(18)).labels).tolist() == [9, 9]
    assert task.chance_level_loss == pytest.approx(np.log(2))


def test_paper_protocol_augments_tenfold_then_splits_80_20():
    train = make_numbered_examples([0, 1] * 15)
    validation = make_numbered_examples([0, 1] * 5, first_number=30)
    task = apply_paper_protocol(Task(train, validation, 2, Augment(rotation=9, copies=10), 0))
    assert (len(task.train), len(task.validation)) == (320, 80)
    assert set(task.validation.images.ravel()) <= set(task.train.images.ravel())
    assert (task.train.images[:, 0, 0, 0] % 2 == task.train.labels).all()
