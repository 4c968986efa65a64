"""VGG16 (Simonyan and Zisserman 2015), and the improved VGG16 of Wu (2021)."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

from annotated_types import Interval

from fer_lab.data.task import Task
from fer_lab.faces.boxes import InputSpec
from fer_lab.models.network_model import NetworkModel, make_standardization_layer, scale_width
from fer_lab.models.parameters import validate_params
from fer_lab.models.recipe import Architecture, Recipe
from fer_lab.training.initialization import mirror_weights
from fer_lab.training.schedules import make_cosine_schedule
from fer_lab.training.views import ViewSet, make_views
from fer_lab.types import (
    Fraction,
    NonNegativeFloat,
    Params,
    PositiveFloat,
    PositiveFraction,
    PositiveInt,
)

_STAGES = ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))  # (filters, convolution count)

_KernelSizes = tuple[PositiveInt, PositiveInt, PositiveInt, PositiveInt, PositiveInt]

Width = Annotated[float, Interval(gt=0, le=2)]


@dataclass(frozen=True)
class Vgg16Params:
    learning_rate: PositiveFloat
    momentum: Fraction
    weight_decay: NonNegativeFloat
    keep_probability: PositiveFraction
    batch_size: PositiveInt
    width: Width


@dataclass(frozen=True)
class Vgg16Architecture(Architecture):
    width: float
    crop_size: int
    kernel_sizes: tuple[int, ...]
    dense_units: tuple[int, ...]
    momentum: float
    l2_everywhere: ClassVar[bool] = True

    def build(self, classes: int) -> Any:
        import keras
        from keras import layers

        hidden_options = {"activation": "relu", "kernel_initializer": "he_normal"}
        stack = [keras.Input((self.crop_size, self.crop_size, 1)), make_standardization_layer()]
        for stage, kernel_size in zip(_STAGES, self.kernel_sizes, strict=True):
            filters, convolution_count = stage
            filters = scale_width(filters, self.width)
            for _ in range(convolution_count):
                stack.append(layers.Conv2D(filters, kernel_size, padding="same", **hidden_options))
            stack.append(layers.MaxPooling2D(padding="same"))
        stack.append(layers.Flatten())
        for units in self.dense_units:
            stack.append(layers.Dense(scale_width(units, self.width), **hidden_options))
            stack.append(layers.Dropout(0.5))  # `keep_probability` replaces this rate
        stack.append(layers.Dense(classes, activation="softmax"))
        network = keras.Sequential(stack)
        mirror_weights(network)
        return network

    def optimizer(self) -> Any:
        from keras import optimizers

        return optimizers.SGD(momentum=self.momentum, global_clipnorm=2.0)


@dataclass(frozen=True)
class Vgg16(NetworkModel):
    """VGG16. The improved VGG16 differs only in `kernels` and `dense`.

    Attributes:
        width: Multiplies the number of filters and units in every hidden layer. A parameter
            of that name takes precedence.
        size: The side of an image. Training uses random crops of seven eighths of it.
        kernels: The kernel size of each of the five stages.
        dense: The number of units in each hidden dense layer, before scaling by `width`.
    """

    is_vectorizable: ClassVar[bool] = True

    width: Width = 1.0
    size: Annotated[int, Interval(ge=48, le=512)] = 128
    kernels: _KernelSizes = (3, 3, 3, 3, 3)
    dense: tuple[PositiveInt, ...] = (4096, 4096)
    test_views: ViewSet = "ten_crop"

    @property
    def input(self) -> InputSpec:
        return InputSpec(self.size)

    @property
    def seconds_per_image(self) -> float:
        return (self.size / 128) ** 2 * (0.03 * self.width + 0.25 * self.width**2) + 3e-4

    @property
    def optional_params(self) -> Params:
        return {"width": self.width}

    def check(self, params: Params) -> None:
        validate_params(self.optional_params | params, Vgg16Params)

    def design(self, params: Params, task: Task) -> tuple[Vgg16Architecture, Recipe]:
        candidate = validate_params(self.optional_params | params, Vgg16Params)
        crop_size = self.size * 7 // 8
        steps_per_epoch = self.steps_per_epoch(task, candidate.batch_size)
        step_count = self.epochs * steps_per_epoch
        recipe = Recipe(
            epochs=self.epochs,
            steps_per_epoch=steps_per_epoch,
            batch_size=candidate.batch_size,
            learning_rate=make_cosine_schedule(candidate.learning_rate, step_count),
            keep_probability=candidate.keep_probability,
            weight_penalty=candidate.weight_decay / 2,
            views=make_views(self.test_views, self.size, crop_size),
        )
        architecture = Vgg16Architecture(
            candidate.width, crop_size, self.kernels, self.dense, float(candidate.momentum)
        )
        return architecture, recipe
