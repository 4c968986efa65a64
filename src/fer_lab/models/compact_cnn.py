"""A small residual network that is trained with Muon, and needs no pretrained weights."""

import math
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

from annotated_types import Interval

from fer_lab.data.task import Task
from fer_lab.faces.boxes import InputSpec
from fer_lab.models.network_model import NetworkModel, make_standardization_layer
from fer_lab.models.parameters import validate_params
from fer_lab.models.recipe import Architecture, Recipe
from fer_lab.training.schedules import make_linear_schedule
from fer_lab.training.views import ViewSet, make_views
from fer_lab.types import Fraction, NonNegativeFloat, Params, PositiveFloat, PositiveInt

Width = Annotated[int, Interval(ge=2, le=1024)]

# The output layer's input is scaled to this norm for features of 1, so that its stable learning
# rates do not depend on the width or the image size.
_FEATURE_NORM = 8

# Training seconds per 48x48 image on one AMD Zen 3 core, as a polynomial in the width. They set
# the training length, so a change to them changes results.
_TIMED_IMAGE_SIZE = 48
_FIXED_SECONDS = 1e-4
_SECONDS_PER_FILTER = 6.5e-6
_POOLED_SECONDS_PER_FILTER_PAIR = 1e-7
_RESIDUAL_SECONDS_PER_FILTER_PAIR = 1.3e-7
_STEM_SECONDS_PER_FILTER_PAIR = 2.2e-7


@dataclass(frozen=True)
class CompactCnnParams:
    """A candidate. `CompactCnnArchitecture` describes `width`, `stem_depth` and `depth`.

    Attributes:
        weight_decay: The decay of the convolution kernels at the peak learning rate, summed over
            all steps, so that one value suits any training length.
    """

    width: Width
    stem_depth: Literal[1, 2]
    depth: Annotated[int, Interval(ge=0, le=8)]
    learning_rate: PositiveFloat
    momentum: Fraction
    weight_decay: NonNegativeFloat
    label_smoothing: Fraction
    augment_strength: NonNegativeFloat


@dataclass(frozen=True)
class CompactCnnArchitecture(Architecture):
    """A stem that reduces the image's side to a quarter, two residual stages and a linear layer.

    Attributes:
        width: The number of filters in the first stage. The second has twice as many.
        stem_depth: The number of convolutions in the stem.
        depth: The number of residual convolutions in each stage.
    """

    input_shape: tuple[int, int, int]
    width: int
    stem_depth: int = 2
    depth: int = 1

    @property
    def seconds_per_image(self) -> float:
        """The approximate training time per image on one core."""
        seconds_per_filter_pair = (
            _POOLED_SECONDS_PER_FILTER_PAIR
            + _RESIDUAL_SECONDS_PER_FILTER_PAIR * self.depth
            + _STEM_SECONDS_PER_FILTER_PAIR * (self.stem_depth - 1)
        )
        seconds_per_filter = _SECONDS_PER_FILTER + seconds_per_filter_pair * self.width
        relative_area = (self.input_shape[0] / _TIMED_IMAGE_SIZE) ** 2
        return relative_area * (_FIXED_SECONDS + seconds_per_filter * self.width)

    def build(self, classes: int) -> Any:
        import keras
        from keras import layers

        images = keras.Input(self.input_shape)
        x = make_standardization_layer()(images)
        if self.stem_depth == 1:
            x = _apply_convolution(x, self.width, kernel_size=5, stride=2, pool=True)
        else:
            x = _apply_convolution(x, self.width // 2, kernel_size=5, stride=2)
            x = _apply_convolution(x, self.width, pool=True)
        for filters in (self.width, 2 * self.width):
            for _ in range(self.depth):
                x = layers.Add()([x, _apply_convolution(x, filters)])
            x = _apply_convolution(x, 2 * self.width, pool=True)
        # Faces are aligned, so the features keep their positions instead of being averaged.
        x = layers.Flatten()(x)
        x = layers.Rescaling(_FEATURE_NORM / math.sqrt(x.shape[-1]))(x)
        output_layer = layers.Dense(classes, activation="softmax", kernel_initializer="zeros")
        return keras.Model(images, output_layer(x))

    def optimizer(self) -> Any:
        from fer_lab.training.muon import Muon

        return Muon()


def _apply_convolution(
    x: Any, filters: int, kernel_size: int = 3, stride: int = 1, pool: bool = False
) -> Any:
    """Pooling precedes batch normalization and the ReLU, which then cost a quarter as much."""
    from keras import layers

    x = layers.Conv2D(filters, kernel_size, stride, "same", use_bias=False)(x)
    if pool:
        x = layers.MaxPooling2D()(x)
    return layers.ReLU()(layers.BatchNormalization(momentum=0.9)(x))


@dataclass(frozen=True)
class CompactCnn(NetworkModel):
    """The compact CNN. Epochs are shorter for slower networks, so that trials cost about the same.

    Attributes:
        size: See `InputSpec`, as for `colour` and `margin`.
        reference_width: The width at which a network with `stem_depth` 2 and `depth` 1 has epochs
            of the nominal length.
        min_epoch_images: The minimum nominal length of an epoch, unless `epoch_images` is lower.
    """

    is_vectorizable: ClassVar[bool] = True

    size: Annotated[int, Interval(ge=16, le=512)] = 48
    colour: bool = True
    margin: Annotated[float, Interval(ge=0, le=2)] = 0.3
    batch_size: PositiveInt = 64
    reference_width: Width = 48
    min_epoch_images: PositiveInt = 1
    test_views: ViewSet = "flip"

    @property
    def input(self) -> InputSpec:
        return InputSpec(self.size, self.colour, self.margin)

    @property
    def seconds_per_image(self) -> float:
        return CompactCnnArchitecture(self.input.shape, self.reference_width).seconds_per_image

    def check(self, params: Params) -> None:
        validate_params(params, CompactCnnParams)

    def design(self, params: Params, task: Task) -> tuple[CompactCnnArchitecture, Recipe]:
        candidate = validate_params(params, CompactCnnParams)
        architecture = CompactCnnArchitecture(
            self.input.shape, candidate.width, candidate.stem_depth, candidate.depth
        )
        relative_speed = self.seconds_per_image / architecture.seconds_per_image
        steps_per_epoch = max(
            round(relative_speed * self.steps_per_epoch(task, self.batch_size)), 1
        )
        step_count = self.epochs * steps_per_epoch
        kernel_decay = candidate.weight_decay / (candidate.learning_rate * step_count)
        recipe = Recipe(
            epochs=self.epochs,
            steps_per_epoch=steps_per_epoch,
            batch_size=self.batch_size,
            learning_rate=make_linear_schedule(candidate.learning_rate, step_count),
            label_smoothing=candidate.label_smoothing,
            optimizer_settings={"momentum": candidate.momentum, "kernel_decay": kernel_decay},
            views=make_views(self.test_views, self.size),
            augment_strength=candidate.augment_strength,
        )
        return architecture, recipe

    def _count_epoch_images(self, task: Task) -> int:
        image_count = max(super()._count_epoch_images(task), self.min_epoch_images)
        return min(image_count, self.epoch_images or image_count)
