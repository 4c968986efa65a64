"""The BiLSTM of Zhong et al. (2023). An image's rows are its time steps."""

from dataclasses import dataclass
from typing import Any, ClassVar

from fer_lab.data.task import Task
from fer_lab.faces.boxes import InputSpec
from fer_lab.models.network_model import NetworkModel, make_standardization_layer
from fer_lab.models.parameters import validate_params
from fer_lab.models.recipe import Architecture, Recipe
from fer_lab.training.schedules import make_cosine_schedule
from fer_lab.training.views import ViewSet, make_views
from fer_lab.types import Fraction, Params, PositiveFloat, PositiveFraction, PositiveInt


@dataclass(frozen=True)
class BiLstmParams:
    layers: PositiveInt
    units: PositiveInt
    batch_size: PositiveInt
    learning_rate: PositiveFloat
    epoch_share: PositiveFraction
    beta_1: Fraction
    beta_2: Fraction


@dataclass(frozen=True)
class BiLstmArchitecture(Architecture):
    layer_count: int
    units: int

    def build(self, classes: int) -> Any:
        import keras
        from keras import layers

        shape = BiLstm.input.shape
        stack = [keras.Input(shape), make_standardization_layer(), layers.Reshape(shape[:2])]
        for index in range(self.layer_count):
            is_last = index == self.layer_count - 1
            lstm = layers.LSTM(self.units, return_sequences=not is_last)
            stack.append(layers.Bidirectional(lstm))
        stack.append(layers.Dense(classes, activation="softmax"))
        return keras.Sequential(stack)

    def optimizer(self) -> Any:
        from keras import optimizers

        return optimizers.Adam(global_clipnorm=1.0)


@dataclass(frozen=True)
class BiLstm(NetworkModel):
    """Trains for the fraction `epoch_share` of `epochs`, so one search space suits every scale."""

    test_views: ViewSet = "turns"
    input: ClassVar[InputSpec] = InputSpec(48)

    @property
    def seconds_per_image(self) -> float:
        return 1e-3

    def check(self, params: Params) -> None:
        validate_params(params, BiLstmParams)

    def design(self, params: Params, task: Task) -> tuple[BiLstmArchitecture, Recipe]:
        candidate = validate_params(params, BiLstmParams)
        epochs = max(round(self.epochs * candidate.epoch_share), 1)
        steps_per_epoch = self.steps_per_epoch(task, candidate.batch_size)
        recipe = Recipe(
            epochs=epochs,
            steps_per_epoch=steps_per_epoch,
            batch_size=candidate.batch_size,
            learning_rate=make_cosine_schedule(candidate.learning_rate, epochs * steps_per_epoch),
            optimizer_settings={"beta_1": candidate.beta_1, "beta_2": candidate.beta_2},
            views=make_views(self.test_views, self.input.size),
        )
        return BiLstmArchitecture(candidate.layers, candidate.units), recipe
