"""Compares the CPU kernels with the stock layers whose weights they use."""

import gc
import weakref
from functools import partial
from pkgutil import resolve_name

import numpy as np
import pytest
from helpers import compose_config

from fer_lab.cli.config import read_settings
from fer_lab.data.augmentation import Augment
from fer_lab.data.task import Examples, Task
from fer_lab.models.slim_vgg import SlimVggArchitecture
from fer_lab.training.cpu_kernels import bilinear
from fer_lab.training.cpu_kernels.convolution_plan import ConvolutionShape, select_algorithm

pytestmark = pytest.mark.xdist_group("tensorflow")


class LazyModule:
    """Imports a module on first use, so that collecting tests does not import TensorFlow."""

    def __init__(self, name):
        self._name = name

    def __getattr__(self, attribute):
        if attribute.startswith("_"):
            raise AttributeError(attribute)
        return getattr(resolve_name(self._name), attribute)


keras = LazyModule("keras")
layers = LazyModule("keras.layers")
tf = LazyModule("tensorflow")
fast_convolution = LazyModule("fer_lab.training.cpu_kernels.fast_convolution")
fast_graph = LazyModule("fer_lab.training.cpu_kernels.fast_graph")
fast_layers = LazyModule("fer_lab.training.cpu_kernels.fast_layers")

ALGORITHM_FACTORIES = {
    "winograd": bilinear.make_winograd_algorithm,
    "winograd_per_tile": partial(bilinear.make_winograd_algorithm, per_tile_output=True),
    "complex_dft": bilinear.make_complex_dft_algorithm,
    "gauss_dft": bilinear.make_gauss_dft_algorithm,
}


def draw_normal(*shape):
    return tf.constant(np.random.default_rng(shape).normal(size=shape), tf.float32)


def assert_tensors_close(actual_tensors, expected_tensors):
    """The tolerance is 1e-4 of each expected tensor's largest absolute value."""
    for actual, expected in zip(actual_tensors, expected_tensors, strict=True):
        assert actual.shape == expected.shape
        assert np.abs(actual - expected).max() < 1e-4 * np.abs(expected).max()


def compute_output_and_gradients(function, x, weights):
    with tf.GradientTape() as tape:
        tape.watch([x, *weights])
        y = function(x)
    upstream_gradient = tf.random.stateless_normal(tf.shape(y), (0, 0))
    return [y, *tape.gradient(y, [x, *weights], upstream_gradient)]


def assert_matches_direct_convolution(convolve, images, kernel):
    actual = compute_output_and_gradients(lambda x: convolve(x, kernel), images, [kernel])
    expected = compute_output_and_gradients(
        lambda x: tf.nn.conv2d(x, kernel, 1, "SAME"), images, [kernel]
    )
    assert_tensors_close(actual, expected)


def compare_with_stock_layers(stack, input_shape, batch_size):
    """Assert equal outputs, gradients and moving statistics. Return the replaced layers."""
    keras.utils.set_random_seed(0)
    network = keras.Sequential([keras.Input(input_shape), *stack])
    inputs = draw_normal(batch_size, *input_shape)
    for weight in network.weights:
        if len(weight.shape) == 1:  # zeros and ones would hide a missing bias or scale
            weight.assign_add(0.1 * draw_normal(*weight.shape))
    initial_weights = network.get_weights()
    trainable_weights = [weight.value for weight in network.trainable_weights]
    fallback_layers = []

    def apply_stock_layer(layer, x):
        fallback_layers.append(layer)
        return layer(x, training=True)

    def run_traced(function):
        network.set_weights(initial_weights)
        step = tf.function(
            lambda x: compute_output_and_gradients(function, x, trainable_weights), autograph=False
        )
        outputs = step(inputs)
        return [*outputs, *(weight.numpy() for weight in network.non_trainable_weights)]

    actual = run_traced(lambda x: fast_layers.apply_layers(network.layers, x, apply_stock_layer))
    assert_tensors_close(actual, run_traced(lambda x: network(x, training=True)))
    return [layer for layer in network.layers if layer not in fallback_layers]


def uses_fallback(layer, inputs):
    layer.build(inputs.shape)
    return fast_layers.apply_layers([layer], inputs, fallback=lambda *_: None) is None


@pytest.mark.parametrize("name", ALGORITHM_FACTORIES)
@pytest.mark.parametrize("kernel_size", [3, 5])
@pytest.mark.parametrize("image_size", [1, 2, 3, 5, 6, 7, 12, 13, 28])
def test_algorithm_matches_direct_convolution(name, kernel_size, image_size):
    algorithm = ALGORITHM_FACTORIES[name](image_size, kernel_size)
    assert_matches_direct_convolution(
        lambda images, kernel: fast_convolution.convolve(algorithm, images, kernel),
        images=draw_normal(2, image_size, image_size, 3),
        kernel=draw_normal(kernel_size, kernel_size, 3, 4),
    )


@pytest.mark.parametrize("image_size", [2, 6, 12])
def test_column_pairing_matches_direct_convolution(image_size):
    assert_matches_direct_convolution(
        fast_convolution.convolve_column_pairs,
        images=draw_normal(2, image_size, image_size, 3),
        kernel=draw_normal(5, 5, 3, 4),
    )


def test_full_width_slim_vgg_matches_stock_layers():
    # With smooth layers: among a million ReLUs and maxima, rounding flips one and its gradient.
    stack = []
    for layer in SlimVggArchitecture(1.0).build(5).layers:
        config = layer.get_config()
        if config.get("activation") == "relu":
            config |= {"activation": "tanh", "kernel_initializer": "lecun_normal"}
        if isinstance(layer, layers.MaxPooling2D):
            stack.append(layers.AveragePooling2D(2))
        elif not isinstance(layer, layers.Dropout):
            stack.append(type(layer).from_config(config))
    replaced_layers = compare_with_stock_layers(stack, (48, 48, 1), batch_size=32)
    assert replaced_layers == [layer for layer in stack if isinstance(layer, layers.Conv2D)][1:]


@pytest.mark.parametrize("activation", ["relu", "gelu"])
def test_pooling_precedes_only_monotonic_activations(activation):
    convolution = layers.Conv2D(32, 5, padding="same", activation=activation)
    stack = [convolution, layers.MaxPooling2D()]
    assert compare_with_stock_layers(stack, (7, 7, 32), batch_size=32) == [convolution]


def test_regularized_pooling_follows_the_activation():
    convolution = layers.Conv2D(32, 5, padding="same", activation="relu")
    pooling = layers.MaxPooling2D(activity_regularizer="l2")
    network = keras.Sequential([keras.Input((7, 7, 32)), convolution, pooling])
    inputs = draw_normal(32, 7, 7, 32)
    network(inputs, training=True)
    expected_losses = network.losses
    fast_layers.apply_network(network, inputs)
    np.testing.assert_allclose(network.losses, expected_losses, rtol=1e-4)


def test_batch_normalization_matches_moving_statistics():
    stack = [
        layers.Conv2D(64, 3, padding="same", use_bias=False),
        layers.BatchNormalization(momentum=0.5),
        layers.ReLU(),
        layers.BatchNormalization(trainable=False),
    ]
    assert compare_with_stock_layers(stack, (5, 5, 64), batch_size=32) == stack[:2]


@pytest.mark.parametrize(
    "overrides",
    [
        {"padding": "valid"},
        {"strides": 2},
        {"dilation_rate": 2},
        {"groups": 2},
        {"kernel_size": (5, 3)},
        {"kernel_size": 4},
        {"activity_regularizer": "l2"},
        {"dtype": "mixed_float16"},
        {"image_width": 10},
    ],
    ids=str,
)
def test_unsupported_convolution_uses_fallback(overrides):
    def convolution_uses_fallback(image_width=12, **options):
        layer = layers.Conv2D(**{"filters": 64, "kernel_size": 5, "padding": "same"} | options)
        return uses_fallback(layer, draw_normal(16, 12, image_width, 64))

    assert convolution_uses_fallback(**overrides)
    assert not convolution_uses_fallback()


def test_stacked_bidirectional_lstms_match_stock_layers():
    stack = [
        layers.Bidirectional(layers.LSTM(8, return_sequences=True)),
        layers.Bidirectional(layers.LSTM(6)),
    ]
    assert compare_with_stock_layers(stack, (9, 5), batch_size=3) == stack


@pytest.mark.parametrize(
    "options",
    [{"dropout": 0.1}, {"activation": "relu"}, {"use_bias": False}, {"activity_regularizer": "l2"}],
    ids=str,
)
def test_unsupported_lstm_uses_fallback(options):
    assert uses_fallback(layers.Bidirectional(layers.LSTM(4, **options)), draw_normal(2, 3, 5))


def test_masked_sequences_use_fallback():
    sequences = draw_normal(2, 3, 5)
    assert not uses_fallback(layers.Bidirectional(layers.LSTM(4)), sequences)
    assert uses_fallback(layers.Bidirectional(layers.LSTM(4)), layers.Masking()(sequences))


def test_algorithm_selection_depends_on_batch_size():
    def list_replaced_layers(batch_size):
        stack = [layers.Conv2D(64, 3, padding="same")]
        return compare_with_stock_layers(stack, (6, 6, 64), batch_size)

    assert list_replaced_layers(32)
    assert not list_replaced_layers(1)


@pytest.mark.parametrize(
    "shape",
    [
        ConvolutionShape(batch_size=64, image_size=48, channels=1, filters=32, kernel_size=5),
        ConvolutionShape(batch_size=32, image_size=48, channels=8, filters=8, kernel_size=5),
        ConvolutionShape(batch_size=32, image_size=112, channels=16, filters=16, kernel_size=3),
        ConvolutionShape(batch_size=2, image_size=5, channels=8, filters=8, kernel_size=5),
    ],
)
def test_narrow_convolution_stays_direct(shape):
    assert select_algorithm(shape) is None


def test_image_smaller_than_kernel_avoids_direct_convolution():
    shape = ConvolutionShape(batch_size=2, image_size=4, channels=8, filters=8, kernel_size=5)
    assert select_algorithm(shape) is not None


def build_residual_network():
    """Has a shared layer, nested models, and a nested model that stays in inference mode."""

    def make_block():
        convolution = layers.Conv2D(32, 3, padding="same", activation="tanh")
        return [convolution, layers.BatchNormalization(momentum=0.5)]

    def make_functional_block():
        block_inputs = keras.Input((6, 6, 32))
        convolution, normalization = make_block()
        return keras.Model(block_inputs, normalization(convolution(block_inputs)))

    inputs = keras.Input((6, 6, 32))
    shared = layers.Conv2D(32, 3, padding="same", activation="tanh")
    x = inputs + shared(shared(inputs))
    x = x + keras.Sequential(make_block())(x)
    x = make_functional_block()(x) + make_functional_block()(x, training=False)
    return keras.Model(inputs, layers.BatchNormalization()(x, training=False))


def count_operations(function, inputs, name):
    graph = tf.function(function, autograph=False).get_concrete_function(inputs).graph
    return sum(operation.type == name for operation in graph.get_operations())


def test_functional_network_matches_stock_layers():
    network = build_residual_network()
    accelerated = fast_graph.accelerate_network(network)
    inputs = draw_normal(64, 6, 6, 32)
    initial_weights = network.get_weights()
    trainable_weights = [weight.value for weight in network.trainable_weights]

    def run_training(model):
        network.set_weights(initial_weights)
        outputs = compute_output_and_gradients(
            lambda x: model(x, training=True), inputs, trainable_weights
        )
        statistics = [weight.numpy().ravel() for weight in network.non_trainable_weights]
        return [*outputs, np.concatenate(statistics)]

    assert_tensors_close(run_training(accelerated), run_training(network))
    np.testing.assert_array_equal(accelerated(inputs), network(inputs))
    # Of five convolutions, only the one in inference mode is left.
    assert count_operations(lambda x: accelerated(x, training=True), inputs, "Conv2D") == 1


def test_functional_subclass_keeps_its_own_call():
    class DoublingModel(keras.Model):
        def call(self, inputs, training=None):
            return 2 * super().call(inputs, training=training)

    inputs = keras.Input((6, 6, 4))
    network = DoublingModel(inputs, layers.Conv2D(4, 3)(inputs))
    assert fast_graph.accelerate_network(network) is network


@pytest.mark.parametrize("cpu_kernels", [True, False])
def test_model_setting_selects_kernels(cpu_kernels, monkeypatch):
    shapes = []
    monkeypatch.setattr(
        "fer_lab.training.cpu_kernels.fast_layers.select_algorithm",
        lambda shape, _: shapes.append(shape),
    )
    overrides = ["model=slim_vgg", "scale=smoke", "model.width=0.03", "model.epochs=1"]
    settings = read_settings(compose_config(*overrides, f"model.cpu_kernels={cpu_kernels}"))
    examples = Examples(np.zeros((2, 48, 48, 1), np.uint8), np.arange(2))
    task = Task(examples, None, 2, Augment(), seed=0)
    settings.model.fit(settings.space.defaults, task, lambda curve, epochs: None)
    assert len(shapes) == (8 if cpu_kernels else 0)


def test_traced_convolution_does_not_outlive_its_graph():
    algorithm = bilinear.make_winograd_algorithm(6, 3)
    kernel = draw_normal(3, 3, 2, 2)

    def compute_gradients(images):
        return compute_output_and_gradients(
            lambda x: fast_convolution.convolve(algorithm, x, kernel), images, []
        )

    step = tf.function(compute_gradients, autograph=False)
    graph = weakref.ref(step.get_concrete_function(draw_normal(2, 6, 6, 2)).graph)
    del step
    gc.collect()
    assert graph() is None
