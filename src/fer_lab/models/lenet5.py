"""LeNet-5 (LeCun et al. 1998), a baseline of Mao and Liu (2023), trained with Adam."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

from annotated_types import Interval

from fer_lab.data.task import Task
from fer_lab.faces.boxes import InputSpec
from fer_lab.models.network_model import NetworkModel, make_standardization_layer, scale_width
from fer_lab.models.parameters import validate_params
from fer_lab.models.recipe import Architecture, Recipe
from fer_lab.training.schedules import make_cosine_schedule
from fer_lab.types import NonNegativeFloat, Params, PositiveFloat, PositiveFraction, PositiveInt

Width = Annotated[float, Interval(gt=0, le=32)]


@dataclass(frozen=True)
class LeNet5Params:
    learning_rate: PositiveFloat
    keep_probability: PositiveFraction
    l2: NonNegativeFloat
    batch_size: PositiveInt
    width: Width


@dataclass(frozen=True)
class LeNet5Architecture(Architecture):
    width: float = 1.0

    def build(self, classes: int) -> Any:
        import keras
        from keras import layers

        return keras.Sequential(
            [
                keras.Input(LeNet5.input.shape),
                make_standardization_layer(),
                layers.Conv2D(scale_width(6, self.width), 5, activation="tanh"),
                layers.AveragePooling2D(2),
                layers.Conv2D(scale_width(16, self.width), 5, activation="tanh"),
                layers.AveragePooling2D(2),
                layers.Flatten(),
                layers.Dense(scale_width(120, self.width), activation="tanh"),
                layers.Dropout(0.5),  # `keep_probability` replaces both rates
                layers.Dense(scale_width(84, self.width), activation="tanh"),
                layers.Dropout(0.5),
                layers.Dense(classes, activation="softmax"),
            ]
        )

    def optimizer(self) -> Any:
        from keras import optimizers

        return optimizers.Adam()


@dataclass(frozen=True)
class LeNet5(NetworkModel):
    """`width`, or a parameter of that name, multiplies the size of every hidden layer."""

    is_vectorizable: ClassVar[bool] = True

    width: Width = 1.0
    input: ClassVar[InputSpec] = InputSpec(32)

    @property
    def seconds_per_image(self) -> float:
        return 7.5e-5 * (self.width + self.width**2)

    @property
    def optional_params(self) -> Params:
        return {"width": self.width}

    def check(self, params: Params) -> None:
        validate_params(self.optional_params | params, LeNet5Params)

    def design(self, params: Params, task: Task) -> tuple[LeNet5Architecture, Recipe]:
        candidate = validate_params(self.optional_params | params, LeNet5Params)
        steps_per_epoch = self.steps_per_epoch(task, candidate.batch_size)
        step_count = self.epochs * steps_per_epoch
        recipe = Recipe(
            epochs=self.epochs,
            steps_per_epoch=steps_per_epoch,
            batch_size=candidate.batch_size,
            learning_rate=make_cosine_schedule(candidate.learning_rate, step_count),
            keep_probability=candidate.keep_probability,
            weight_penalty=candidate.l2 / 2,
        )
        return LeNet5Architecture(candidate.width), recipe
