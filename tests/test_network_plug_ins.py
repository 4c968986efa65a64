"""A plug-in's Keras model trains as written. The reference is stock Keras or a hand calculation."""

import json
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import pytest
from helpers import run_command

from fer_lab.data.augmentation import Augment
from fer_lab.data.task import Examples, Task
from fer_lab.errors import ConfigError, DataError
from fer_lab.faces.boxes import InputSpec
from fer_lab.models.network_model import NetworkModel
from fer_lab.models.recipe import Recipe

pytestmark = pytest.mark.xdist_group("tensorflow")

IMAGE_SHAPE = (8, 8, 1)
CLASS_COUNT = 3
BATCH_SIZE = 8
LEARNING_RATE = 0.05
RECIPE = Recipe(3, 2, BATCH_SIZE, lambda step: LEARNING_RATE)  # 3 epochs of 2 steps


@dataclass(frozen=True)
class DuckTypedArchitecture:
    build_function: Callable

    def build(self, classes):
        return self.build_function(classes)

    def optimizer(self):
        import keras

        return keras.optimizers.SGD(LEARNING_RATE, momentum=0.5)


@dataclass(frozen=True)
class PlugInModel(NetworkModel):
    architecture: object
    recipe: Recipe = RECIPE
    input = InputSpec(IMAGE_SHAPE[0])

    def design(self, params, task):
        return self.architecture, self.recipe


def draw_small_normal(shape, dtype=None):
    """A custom initializer."""
    return np.random.normal(0, 0.1, shape).astype("float32")


def build_functional(classes):
    import keras
    from keras import layers, regularizers

    def penalize_mean(weights):
        return keras.ops.square(keras.ops.mean(weights))

    block = keras.Sequential(
        [
            keras.Input((8, 8, 4)),
            layers.Conv2D(4, 3, padding="same", kernel_regularizer=regularizers.L2(0.1)),
            layers.BatchNormalization(momentum=0.5),
            layers.SpatialDropout2D(0.25),
        ]
    )
    images = keras.Input(IMAGE_SHAPE)
    x = layers.GaussianNoise(0.1)(layers.RandomFlip()(images) / 255)
    x = layers.Conv2D(4, 1, kernel_initializer=draw_small_normal, trainable=False)(x)
    x = x + block(x)
    x = layers.Concatenate()([layers.GlobalMaxPooling2D()(x), layers.Flatten()(x[:, :2])])
    x = layers.Dense(8, activity_regularizer=regularizers.L1(0.05))(layers.Dropout(0.1)(x))
    output_layer = layers.Dense(
        classes,
        activation="softmax",
        kernel_regularizer=penalize_mean,
        kernel_constraint=keras.constraints.MaxNorm(0.9),
        bias_initializer="ones",
        bias_regularizer=regularizers.L1L2(0.1, 0.1),
    )
    return keras.Model(images, output_layer(layers.Dropout(0.4)(x)))


def build_sequential(classes):
    """It has no Input, and its first batch normalization runs on a CPU kernel."""
    import keras
    from keras import layers

    return keras.Sequential(
        [
            layers.Rescaling(1 / 255),
            layers.Conv2D(4, 3, kernel_regularizer="l2", activity_regularizer="l1"),
            layers.BatchNormalization(),
            layers.Dropout(0.2),
            layers.BatchNormalization(trainable=False),
            layers.Flatten(),
            layers.Dropout(0.6),
            layers.Dense(classes, activation="softmax", activity_regularizer="l2"),
        ]
    )


@pytest.fixture(scope="module")
def task():
    images = np.random.default_rng(0).integers(256, size=(24, *IMAGE_SHAPE), dtype=np.uint8)
    return Task(Examples(images, np.arange(24) % CLASS_COUNT), None, CLASS_COUNT, Augment(), seed=7)


def fit_plug_in(build_function, task, recipe=RECIPE, should_stop=lambda curve, epochs: None):
    return PlugInModel(DuckTypedArchitecture(build_function), recipe).fit({}, task, should_stop)


def train_weights(build_function, task, **options):
    return fit_plug_in(build_function, task, **options).classifier.network.get_weights()


def are_identical(weights, other_weights):
    return all(np.array_equal(a, b) for a, b in zip(weights, other_weights, strict=True))


@pytest.mark.parametrize("build_function", [build_functional, build_sequential])
def test_training_matches_stock_keras(build_function, task):
    import keras

    keras.utils.set_random_seed(task.seed)
    stock_network = build_function(CLASS_COUNT)
    if not stock_network.built:
        stock_network.build((None, *IMAGE_SHAPE))
    optimizer = DuckTypedArchitecture(build_function).optimizer()
    stock_network.compile(optimizer, "sparse_categorical_crossentropy", jit_compile=False)
    for batch in islice(task.batches(BATCH_SIZE), RECIPE.epochs * RECIPE.steps_per_epoch):
        stock_network.train_on_batch(batch.images.astype("float32"), batch.labels)

    weights = train_weights(build_function, task)
    for actual, expected in zip(weights, stock_network.get_weights(), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_training_depends_only_on_seed(task):
    expected_weights = train_weights(build_functional, task)
    other_seed_weights = train_weights(build_functional, replace(task, seed=8))
    assert not are_identical(other_seed_weights, expected_weights)
    assert are_identical(train_weights(build_functional, task), expected_weights)


def test_checkpoint_restores_random_layers(task, tmp_path, monkeypatch):
    monkeypatch.setattr("fer_lab.training.checkpoint.SAVE_INTERVAL_SECONDS", 0)
    expected_weights = train_weights(build_functional, task)
    task = replace(task, checkpoint=tmp_path / "checkpoint")
    finished_epochs = []

    def interrupt_in_epoch_2(curve, epochs):
        finished_epochs.append(len(curve["loss"]))
        if finished_epochs == [1, 2]:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit_plug_in(build_functional, task, should_stop=interrupt_in_epoch_2)
    weights = train_weights(build_functional, task, should_stop=interrupt_in_epoch_2)
    assert finished_epochs == [1, 2, 2, 3]
    assert are_identical(weights, expected_weights)


def test_loaded_and_converted_networks_predict_equally(task, tmp_path):
    classifier = fit_plug_in(build_functional, task).classifier
    images = task.train.images
    expected = np.asarray(classifier.network(images.astype("float32"), training=False))
    classifier.save(tmp_path)
    loaded = PlugInModel(None).load(tmp_path)
    np.testing.assert_allclose(loaded.predict(images), expected, atol=1e-6)
    converted = loaded.to_keras(IMAGE_SHAPE)
    np.testing.assert_allclose(converted(images.astype("float32")), expected, atol=1e-6)
    # Saving omits the custom regularizer from the file only.
    assert classifier.network.layers[-1].kernel_regularizer.__name__ == "penalize_mean"


def test_curve_excludes_regularization_losses(task):
    def build_uniform_predictor(classes):
        import keras

        output_layer = keras.layers.Dense(
            classes, "softmax", kernel_initializer="zeros", activity_regularizer="l1"
        )
        return keras.Sequential([keras.layers.Flatten(), output_layer])

    fit = fit_plug_in(build_uniform_predictor, task, replace(RECIPE, epochs=1, steps_per_epoch=1))
    assert fit.curve["loss"] == pytest.approx([np.log(CLASS_COUNT)])


def test_recipe_overrides_reach_nested_layers(task):
    """With dropout off and zero inputs, only the penalty moves the kernel."""

    def build_nested(classes):
        import keras
        from keras import layers

        dense = layers.Dense(classes, kernel_initializer="ones", bias_initializer="ones")
        block = keras.Sequential([keras.Input((64,)), dense, layers.Dropout(0.9)])
        images = keras.Input(IMAGE_SHAPE)
        return keras.Model(images, layers.Softmax()(block(layers.Flatten()(images * 0))))

    recipe = replace(RECIPE, epochs=1, steps_per_epoch=1, keep_probability=1.0, weight_penalty=2.0)
    fit = fit_plug_in(build_nested, task, recipe)
    assert fit.curve["loss"] == pytest.approx([np.log(CLASS_COUNT)])
    kernel = fit.classifier.network.get_weights()[0]
    np.testing.assert_allclose(kernel, 1 - LEARNING_RATE * 2 * recipe.weight_penalty, rtol=1e-6)


@pytest.mark.parametrize(
    ("class_name", "options", "broadcast_axes"),
    [
        ("SpatialDropout2D", {}, (1, 2)),
        ("SpatialDropout2D", {"data_format": "channels_first"}, (2, 3)),
        ("Dropout", {"noise_shape": (None, 1, None, None)}, (1,)),
    ],
)
def test_keep_probability_preserves_mask_shape(class_name, options, broadcast_axes):
    import keras

    from fer_lab.training.step import Trainer

    dropout = getattr(keras.layers, class_name)(0.9, **options)
    trainer = Trainer(
        keras.Sequential([keras.Input((20, 20, 20)), dropout]), overrides_dropout=True
    )
    trainer.keep_probability.assign(0.75)
    is_kept = np.asarray(trainer(np.ones((100, 20, 20, 20), "float32"))) > 0
    assert np.array_equal(is_kept.all(axis=broadcast_axes), is_kept.any(axis=broadcast_axes))
    assert is_kept.mean() == pytest.approx(0.75, abs=0.04)


def test_activation_function_in_functional_model_loads(tmp_path):
    import keras

    from fer_lab.training.serialization import load_network, save_network

    inputs = keras.Input((2,))
    save_network(keras.Model(inputs, keras.activations.relu(inputs)), tmp_path / "network.keras")
    outputs = load_network(tmp_path / "network.keras")(np.array([[-1.0, 2.0]]))
    np.testing.assert_array_equal(outputs, [[0, 2]])


def test_custom_layer_loads_only_if_registered(tmp_path):
    import keras

    from fer_lab.training.serialization import load_network, require_loadable, save_network

    class Doubling(keras.Layer):
        def call(self, inputs):
            return 2 * inputs

    path = tmp_path / "network.keras"
    network = keras.Sequential([keras.Input((1,)), Doubling()])
    save_network(network, path)
    with pytest.raises(DataError, match="Doubling, which is not a stock layer"):
        load_network(path)
    with pytest.raises(DataError, match="network holds Doubling"):
        require_loadable(network)
    keras.saving.register_keras_serializable("test_network_plug_ins")(Doubling)
    require_loadable(network)
    save_network(network, path)
    np.testing.assert_array_equal(load_network(path)(np.ones((1, 1))), [[2]])


@pytest.mark.parametrize(
    "config",
    [
        {"module": "keras.layers", "class_name": "Lambda"},
        {"module": "keras.src.ops.numpy", "class_name": "function", "config": "add"},
        {"module": "keras.src.ops.numpy", "class_name": "KerasTensor"},
        {"module": "keras.utils", "class_name": "Sequence"},
    ],
    ids=lambda config: config["class_name"],
)
def test_keras_object_outside_allowlist_is_refused(config, tmp_path):
    from fer_lab.training.serialization import load_network

    with zipfile.ZipFile(tmp_path / "network.keras", "w") as archive:
        archive.writestr("config.json", json.dumps(config))
    with pytest.raises(DataError, match="not a stock layer"):
        load_network(tmp_path / "network.keras")


def test_architecture_without_optimizer_is_refused(task):
    class IncompleteArchitecture:
        def build(self, classes):
            return build_sequential(classes)

    with pytest.raises(ConfigError, match="IncompleteArchitecture lacks optimizer"):
        PlugInModel(IncompleteArchitecture()).fit({}, task, lambda curve, epochs: None)


def test_time_estimate_is_none_without_seconds_per_image(task):
    assert PlugInModel(None).estimate_seconds(task) is None


RESIDUAL_PLUG_IN = """
from dataclasses import dataclass

from fer_lab.faces.boxes import InputSpec
from fer_lab.models.network_model import NetworkModel
from fer_lab.models.recipe import Recipe


@dataclass(frozen=True)
class ResidualArchitecture:
    def build(self, classes):
        import keras
        from keras import layers

        images = keras.Input((16, 16, 1))
        x = layers.Conv2D(4, 3, kernel_regularizer="l2")(layers.RandomFlip()(images) / 255)
        x = x + layers.BatchNormalization()(layers.Conv2D(4, 3, padding="same")(x))
        x = layers.Flatten()(layers.SpatialDropout2D(0.2)(x))
        return keras.Model(images, layers.Dense(classes, activation="softmax")(x))

    def optimizer(self):
        import keras

        return keras.optimizers.Adam()


@dataclass(frozen=True)
class Residual(NetworkModel):
    input = InputSpec(16)

    def design(self, params, task):
        steps = self.steps_per_epoch(task, 16)
        return ResidualArchitecture(), Recipe(self.epochs, steps, 16, lambda step: params["rate"])
"""
RESIDUAL_CONFIG = """
_target_: residual.Residual
epochs: 2
epoch_images: 64
params: {rate: 0.001}
space:
  rate: {kind: log, low: 0.0001, high: 0.01}
"""


@pytest.mark.slow
def test_functional_plug_in_runs_and_exports(tmp_path):
    pytest.importorskip("tf2onnx")
    plug_ins = tmp_path / "plug_ins"
    (plug_ins / "model").mkdir(parents=True)
    (plug_ins / "residual.py").write_text(RESIDUAL_PLUG_IN)
    (plug_ins / "model/residual.yaml").write_text(RESIDUAL_CONFIG)
    overrides = ["model=residual", "optimizer=random", "scale=smoke", "search.budget=2"]
    run_command(*overrides, "figures=false", "workers=1", "out=run", plug_ins=plug_ins)
    trials = [json.loads(line) for line in (tmp_path / "run/trials.jsonl").read_text().splitlines()]
    assert [trial["status"] for trial in trials] == ["complete", "complete"]
    run_command("run=run", "out=exported", module="export", plug_ins=plug_ins)
    assert (tmp_path / "exported/model.onnx").exists()
