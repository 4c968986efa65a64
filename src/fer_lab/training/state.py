"""Prepares a network and its optimizer for a fit. Importing this imports Keras.

A process keeps its most recent architectures traced. Every variable, random generators included,
is reset before a fit, so that no trial depends on an earlier one.
"""

import gc
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import keras
from numpy.typing import NDArray

from fer_lab.adapter import adapt_plug_in
from fer_lab.data.task import Task
from fer_lab.models.recipe import Architecture, Recipe
from fer_lab.training.numpy_sampling import sample_in_numpy
from fer_lab.training.step import Trainer, TrainStep, compile_step

# A cached network serves every seed, so whatever its `build` draws outside of variables must not
# depend on which trial came first.
_CACHED_NETWORK_SEED = 0
_MAX_CACHED_NETWORKS = 12
_MAX_CACHED_PARAMETERS = 16_000_000  # in all; a single larger network is still kept
_MIN_COLLECTED_PARAMETERS = 100_000


@dataclass(frozen=True, eq=False)
class TrainingState:
    """A network with its optimizer, and the step that updates both."""

    trainer: Trainer
    train_step: TrainStep
    initial_optimizer_values: list[NDArray[Any]]

    @property
    def variables(self) -> list[Any]:
        """All that training changes: weights, moving statistics, optimizer slots and seeds."""
        return [
            *self.trainer.network.variables,
            *self.trainer.optimizer.variables,
            self.trainer.dropout_generator.state,
        ]


class _NetworkKey(NamedTuple):
    """Determines a network, apart from the values of its variables."""

    architecture: Architecture
    class_count: int
    image_shape: tuple[int, ...]


class _StateKey(NamedTuple):
    """Determines a `TrainingState`, apart from the values of its variables."""

    network: _NetworkKey
    overrides_dropout: bool
    setting_names: tuple[str, ...]
    cpu_kernels: bool


_cached_states: dict[_StateKey, TrainingState] = {}  # the least recently used comes first


class _InitialNetwork(NamedTuple):
    """Unlike `weights`, the variables behind `values` include the generators of random layers."""

    values: list[NDArray[Any]]
    parameter_count: int


def count_network_parameters(architecture: Architecture, task: Task) -> int:
    """Return the network's parameter count. A fit on `task` reuses what this builds."""
    return _draw_initial_network(_make_key(architecture, task), task.seed).parameter_count


def prepare_training_state(architecture: Architecture, recipe: Recipe, task: Task) -> TrainingState:
    """Return the state before the first step. The next call may reuse its variables."""
    key = _make_key(architecture, task)
    overrides_dropout = recipe.keep_probability is not None
    setting_names = tuple(recipe.optimizer_settings)
    initial_values, parameter_count = _draw_initial_network(key, task.seed)
    state_key = _StateKey(key, overrides_dropout, setting_names, recipe.cpu_kernels)
    state = _get_cached_state(state_key, parameter_count)

    trainer = state.trainer
    for variable, value in zip(trainer.network.variables, initial_values, strict=True):
        variable.assign(value)
    trainer.optimizer.set_weights(state.initial_optimizer_values)
    trainer.dropout_generator.state.assign([task.seed % 2**31, 0])  # int32 on some back ends
    _assign_hyperparameters(trainer, recipe)
    return state


def _make_key(architecture: Architecture, task: Task) -> _NetworkKey:
    architecture = adapt_plug_in(architecture, Architecture)
    return _NetworkKey(architecture, task.classes, task.train.images.shape[1:])


def _assign_hyperparameters(trainer: Trainer, recipe: Recipe) -> None:
    for name, value in recipe.optimizer_settings.items():
        getattr(trainer.optimizer, name).assign(value)
    if recipe.keep_probability is not None:
        trainer.keep_probability.assign(recipe.keep_probability)
    trainer.weight_penalty.assign(recipe.weight_penalty)
    trainer.label_smoothing.assign(recipe.label_smoothing)


def _build_network(key: _NetworkKey, seed: int) -> Any:
    """Return a Sequential or Functional model whose variables all exist."""
    keras.utils.set_random_seed(seed)
    with sample_in_numpy():
        network = key.architecture.build(key.class_count)
    if isinstance(network, keras.Sequential):
        if not network.built:
            network.build((None, *key.image_shape))
        return network
    if isinstance(network, keras.Function):  # the public base class of Functional models
        return network
    inputs = keras.Input(key.image_shape)
    return keras.Model(inputs, network(inputs))


def _get_cached_state(key: _StateKey, parameter_count: int) -> TrainingState:
    state = _cached_states.pop(key, None)
    if state is None:
        _evict_states(parameter_count)
        state = _compile_network(key)
    _cached_states[key] = state
    return state


def _evict_states(new_parameter_count: int) -> None:
    """Evict the least recently used states, until a new one fits within the limits."""
    counts = [state.trainer.network.count_params() for state in _cached_states.values()]
    while counts and (
        len(counts) >= _MAX_CACHED_NETWORKS
        or sum(counts) + new_parameter_count > _MAX_CACHED_PARAMETERS
    ):
        del _cached_states[next(iter(_cached_states))]
        # Reference cycles keep a network's weights until a full collection, which is rare.
        if counts.pop(0) > _MIN_COLLECTED_PARAMETERS:
            gc.collect()


def _compile_network(key: _StateKey) -> TrainingState:
    network_key, overrides_dropout, setting_names, cpu_kernels = key
    architecture = network_key.architecture
    network = _build_network(network_key, _CACHED_NETWORK_SEED)
    trainer = Trainer(
        network, architecture.loss, architecture.l2_everywhere, overrides_dropout, cpu_kernels
    )
    train_step = compile_step(trainer, architecture.optimizer(), setting_names)
    optimizer_values = [variable.numpy() for variable in trainer.optimizer.variables]
    return TrainingState(trainer, train_step, optimizer_values)


@lru_cache(maxsize=3)
def _draw_initial_network(key: _NetworkKey, seed: int) -> _InitialNetwork:
    network = _build_network(key, seed)
    values = [variable.numpy() for variable in network.variables]
    return _InitialNetwork(values, int(network.count_params()))
