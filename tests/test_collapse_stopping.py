"""A network whose outputs ignore the input is stopped. One that only starts slowly is not."""

from dataclasses import dataclass

import numpy as np
import pytest
from helpers import compose_config
from test_network_plug_ins import IMAGE_SHAPE, PlugInModel

from fer_lab.cli.config import read_settings
from fer_lab.data.augmentation import Augment
from fer_lab.data.task import Examples, Task
from fer_lab.models.base import OUTPUT_RANGE
from fer_lab.models.recipe import Architecture, Recipe
from fer_lab.search.early_stopping import EarlyStopping
from fer_lab.search.objective import Objective
from fer_lab.search.trial import Trial

pytestmark = pytest.mark.xdist_group("tensorflow")

EPOCH_COUNT = 12
STEPS_PER_EPOCH = 4


@pytest.mark.parametrize(
    ("ranges", "rates", "loss", "is_stopped"),
    [
        ([0, 0], [1, 1], 1, True),
        ([0, 1e-7], [1, 0.9], 1, True),
        ([0.3, 5e-5, 1e-5], [1, 1, 1], 1, True),
        ([0], [1], 1, False),
        ([0.3, 0], [1, 1], 1, False),
        ([2e-3, 2e-3], [1, 1], 1, False),
        ([1e-5, 2e-5], [1, 1], 1, False),
        ([0, 0], [1, 2], 1, False),
        ([0, 0], [0, 0], 1, False),
        ([0, 0], [1, 1], 0.9, False),
    ],
)
def test_collapse_rule(ranges, rates, loss, is_stopped):
    curve = {"loss": [loss] * len(rates), "learning_rate": rates, OUTPUT_RANGE: ranges}
    assert bool(EarlyStopping(1.0, stop_on_collapse=True)(curve, 10)) == is_stopped
    assert EarlyStopping(1.0)(curve, 10) is None
    assert EarlyStopping(1.0, enabled=False, stop_on_collapse=True)(curve, 10) is None


def test_paper_experiments_keep_their_stopping_rule():
    assert read_settings(compose_config()).search.stop_on_collapse
    assert not read_settings(compose_config("experiment=iwoa_cnn_dogs")).search.stop_on_collapse


@dataclass(frozen=True)
class Perceptron(Architecture):
    """Its last layer starts at zero. A very negative `bias` turns off every hidden unit."""

    bias: float

    def build(self, classes):
        import keras
        from keras import layers

        return keras.Sequential(
            [
                keras.Input(IMAGE_SHAPE),
                layers.Rescaling(1 / 128, -1),
                layers.Flatten(),
                layers.Dense(16, "relu", bias_initializer=keras.initializers.Constant(self.bias)),
                layers.Dense(classes, "softmax", kernel_initializer="zeros"),
            ]
        )

    def optimizer(self):
        import keras

        return keras.optimizers.SGD()


def evaluate_perceptron(bias, schedule):
    labels = np.arange(32) % 2
    images = np.random.default_rng(0).integers(0, 100, (32, *IMAGE_SHAPE), np.uint8)
    images[labels == 1, :4] += 150
    task = Task(Examples(images, labels), Examples(images, labels), 2, Augment(), seed=0)
    model = PlugInModel(Perceptron(bias), Recipe(EPOCH_COUNT, STEPS_PER_EPOCH, 32, schedule))
    return Objective(model, (task,), stop_on_collapse=True).evaluate(Trial(0, {})).trial


def test_dead_network_stops_after_two_epochs():
    trial = evaluate_perceptron(-100, lambda step: 0.3)
    assert (trial.status, len(trial.curve["loss"])) == ("stalled", 2)
    assert OUTPUT_RANGE not in trial.curve


@pytest.mark.parametrize("compute_early_rate", [lambda step: 1e-6, lambda step: 1e-10 * (step + 1)])
def test_slow_start_from_zero_initialization_is_not_stopped(compute_early_rate):
    def schedule(step):
        return compute_early_rate(step) if step < 3 * STEPS_PER_EPOCH else 0.3

    trial = evaluate_perceptron(0, schedule)
    assert (trial.status, trial.accuracy) == ("complete", 1)
