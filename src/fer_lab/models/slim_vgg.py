"""The slim VGG of Mao and Liu (2023), with dropout, L2 and an exponentially decaying rate."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

from annotated_types import Interval

from fer_lab.data.task import Task
from fer_lab.faces.boxes import InputSpec
from fer_lab.models.network_model import NetworkModel, make_standardization_layer, scale_width
from fer_lab.models.parameters import validate_params
from fer_lab.models.recipe import Architecture, Recipe
from fer_lab.training.initialization import mirror_weights
from fer_lab.training.schedules import Schedule, make_cosine_schedule, make_exponential_schedule
from fer_lab.training.views import ViewSet, make_views
from fer_lab.types import (
    Fraction,
    NonNegativeFloat,
    Params,
    PositiveFloat,
    PositiveFraction,
    PositiveInt,
)

_INPUT = InputSpec(48)
_BLOCKS = ((32, 5), (64, 5), (128, 3), (256, 3))  # (filters, kernel size)
_CONVOLUTIONS_PER_BLOCK = 2
_DENSE_UNITS = (512, 256)

Width = Annotated[float, Interval(gt=0, le=8)]


@dataclass(frozen=True)
class SlimVggParams:
    learning_rate: PositiveFloat
    decay: PositiveFraction
    keep_probability: PositiveFraction
    l2: NonNegativeFloat
    batch_size: PositiveInt
    width: Width


@dataclass(frozen=True)
class SlimVggArchitecture(Architecture):
    width: float
    batch_norm: bool = False
    adamw: bool = False

    def build(self, classes: int) -> Any:
        import keras
        from keras import layers

        stack = [make_standardization_layer()]
        for filters, kernel_size in _BLOCKS:
            for _ in range(_CONVOLUTIONS_PER_BLOCK):
                stack += self._make_hidden_layers(
                    layers.Conv2D, filters, kernel_size=kernel_size, padding="same"
                )
            stack.append(layers.MaxPooling2D())
        stack.append(layers.Flatten())
        for units in _DENSE_UNITS:
            stack += self._make_hidden_layers(layers.Dense, units)
            stack.append(layers.Dropout(0.5))  # `keep_probability` replaces this rate
        stack.append(layers.Dense(classes, activation="softmax"))
        network = keras.Sequential([keras.Input(_INPUT.shape), *stack])
        if not self.batch_norm:
            mirror_weights(network)
        return network

    def optimizer(self) -> Any:
        from keras import optimizers

        if not self.adamw:
            return optimizers.SGD()
        optimizer = optimizers.AdamW()
        optimizer.exclude_from_weight_decay(var_names=["bias", "gamma", "beta"])
        return optimizer

    def _make_hidden_layers(self, layer_class: Any, unit_count: int, **options: Any) -> list[Any]:
        """Return one Conv2D or Dense layer, with its batch normalization and its ReLU."""
        from keras import layers

        unit_count = scale_width(unit_count, self.width)
        options["kernel_initializer"] = "he_normal"
        if not self.batch_norm:
            return [layer_class(unit_count, activation="relu", **options)]
        return [
            layer_class(unit_count, use_bias=False, **options),
            layers.BatchNormalization(momentum=0.9),
            layers.ReLU(),
        ]


@dataclass(frozen=True)
class SlimVgg(NetworkModel):
    """The slim VGG. The options from `batch_norm` on are not in the paper.

    Attributes:
        width: Multiplies the number of filters and units in every hidden layer. A parameter
            of that name takes precedence.
        decay_steps: The number of steps over which the rate is multiplied by `decay`.
        max_decays: If training would span more decays, `decay_steps` is increased to fit.
        optimizer: With "adamw", the parameter `l2` is the decoupled weight decay.
        schedule: "cosine" ignores the parameter `decay`.
    """

    is_vectorizable: ClassVar[bool] = True

    width: Width = 1.0
    decay_steps: PositiveFloat = 10
    max_decays: PositiveFloat | None = None
    batch_norm: bool = False
    optimizer: Literal["sgd", "adamw"] = "sgd"
    schedule: Literal["exponential", "cosine"] = "exponential"
    label_smoothing: Fraction = 0.0
    test_views: ViewSet = "centre"

    @property
    def input(self) -> InputSpec:
        return _INPUT

    @property
    def seconds_per_image(self) -> float:
        seconds = 3e-4 + 1.2e-3 * self.width + 6.5e-3 * self.width**2
        return 1.2 * seconds if self.batch_norm else seconds

    @property
    def optional_params(self) -> Params:
        return {"width": self.width}

    def check(self, params: Params) -> None:
        validate_params(self.optional_params | params, SlimVggParams)

    def design(self, params: Params, task: Task) -> tuple[SlimVggArchitecture, Recipe]:
        candidate = validate_params(self.optional_params | params, SlimVggParams)
        steps_per_epoch = self.steps_per_epoch(task, candidate.batch_size)
        uses_adamw = self.optimizer == "adamw"
        recipe = Recipe(
            epochs=self.epochs,
            steps_per_epoch=steps_per_epoch,
            batch_size=candidate.batch_size,
            learning_rate=self._make_schedule(candidate, self.epochs * steps_per_epoch),
            keep_probability=candidate.keep_probability,
            weight_penalty=0 if uses_adamw else candidate.l2 / (2 * candidate.batch_size),  # Eq. 4
            label_smoothing=self.label_smoothing,
            optimizer_settings={"weight_decay": candidate.l2} if uses_adamw else {},
            views=make_views(self.test_views, _INPUT.size),
        )
        return SlimVggArchitecture(candidate.width, self.batch_norm, uses_adamw), recipe

    def _make_schedule(self, candidate: SlimVggParams, step_count: int) -> Schedule:
        if self.schedule == "cosine":
            return make_cosine_schedule(candidate.learning_rate, step_count)
        decay_steps = self.decay_steps
        if self.max_decays is not None:
            decay_steps = max(decay_steps, step_count / self.max_decays)
        # Eq. 6
        return make_exponential_schedule(candidate.learning_rate, candidate.decay, decay_steps)
