"""The compiled functions of one architecture.

A member's state is all of its trainer's and its optimizer's variables, hyperparameters included,
as one vector of 32-bit words. Members can then be regrouped between epochs on the device.
"""

import time
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import keras
import numpy as np
from numpy.typing import NDArray

from fer_lab.training.population.batches import EpochPlan, warp_images
from fer_lab.training.population.layers import adapt_layers
from fer_lab.training.step import Trainer

type State = jax.Array | NDArray[np.uint32]

# XLA's autotuner chooses algorithms by timing them, so two processes could round differently.
COMPILER_OPTIONS: dict[str, Any] = {"xla_gpu_deterministic_ops": True}
_MIN_BFLOAT16_COMPUTE_CAPABILITY = 8.0


def select_dtype_policy() -> str:
    """Return mixed precision on a GPU that has bfloat16 arithmetic, and float32 otherwise."""
    capability = str(getattr(jax.devices()[0], "compute_capability", 0))
    has_bfloat16 = capability[0].isdigit() and float(capability) >= _MIN_BFLOAT16_COMPUTE_CAPABILITY
    return "mixed_bfloat16" if has_bfloat16 else "float32"


def _list_variables(trainer: Trainer) -> list[list[Any]]:
    """Return the variables in the structure that Keras's stateless `train_step` takes."""
    return [
        list(trainer.trainable_variables),
        list(trainer.non_trainable_variables),
        list(trainer.optimizer.variables),
        list(trainer.metrics_variables),
    ]


def read_state(trainer: Trainer) -> NDArray[np.uint32]:
    """Return the current values of the variables of `trainer` as a member's state."""
    variables = [variable for group in _list_variables(trainer) for variable in group]
    return np.concatenate([variable.numpy().ravel().view(np.uint32) for variable in variables])


class Program:
    """Trains and runs any member whose trainer has the same structure as `trainer`.

    Attributes:
        compile_seconds: The time spent on tracing and compiling so far.
    """

    def __init__(self, trainer: Trainer, dtype_policy: str) -> None:
        self.trainer = trainer
        self.compile_seconds = 0.0
        self._dtype_policy = dtype_policy
        groups = _list_variables(trainer)
        self._variables = [variable for group in groups for variable in group]
        self._structure: Any = jax.tree.structure([[0] * len(group) for group in groups])
        sizes = [int(np.prod(variable.shape)) for variable in self._variables]
        self._boundaries = np.cumsum(sizes)[:-1].tolist()
        self._executables: dict[tuple[Any, ...], Any] = {}

    def train_epoch(
        self,
        states: Sequence[State],
        plans: Sequence[EpochPlan],
        rates: Sequence[NDArray[np.float32]],
        examples: tuple[jax.Array, jax.Array],
    ) -> tuple[list[jax.Array], jax.Array]:
        """Train each member for an epoch, in one call to the device.

        Args:
            states: One per member.
            plans: The batches of each member.
            rates: The learning rates of each member, of shape (steps,).
            examples: The training images and their labels.

        Returns:
            The new states, and each member's mean loss and accuracy, of shape (members, 2).
        """
        schedule = jax.tree.map(
            lambda *arrays: np.stack(arrays, axis=1), *zip(plans, rates, strict=True)
        )
        new_states, metrics = self._call(self._trace_epoch, list(states), schedule, examples)
        return new_states, metrics

    def predict(self, state: State, images: NDArray[Any]) -> jax.Array:
        """Return the float32 outputs of the stock network in inference mode."""
        outputs: jax.Array = self._call(self._trace_prediction, state, images)
        return outputs

    def assign_state(self, state: State) -> None:
        """Write `state` to the variables of `trainer`."""
        words = np.split(np.asarray(state), self._boundaries)
        for variable, value in zip(self._variables, words, strict=True):
            variable.assign(value.view(variable.dtype).reshape(variable.shape))

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call `function`, which is compiled once for each set of argument shapes."""
        key = (function, *((leaf.shape, leaf.dtype) for leaf in jax.tree.leaves(arguments)))
        if key not in self._executables:
            start_time = time.perf_counter()
            lowered = jax.jit(function).lower(*arguments)
            self._executables[key] = lowered.compile(COMPILER_OPTIONS)
            self.compile_seconds += time.perf_counter() - start_time
        return self._executables[key](*arguments)

    def _unpack(self, state: jax.Array) -> list[jax.Array]:
        words = jnp.split(state, self._boundaries)
        return [
            value.view(variable.dtype).reshape(variable.shape)
            for variable, value in zip(self._variables, words, strict=True)
        ]

    def _trace_prediction(self, state: jax.Array, images: jax.Array) -> Any:
        with keras.StatelessScope(list(zip(self._variables, self._unpack(state), strict=True))):
            return self.trainer.network(images.astype(jnp.float32), training=False)

    def _trace_epoch(
        self, states: list[jax.Array], schedule: Any, examples: tuple[jax.Array, jax.Array]
    ) -> tuple[list[jax.Array], jax.Array]:
        images, labels = examples
        input_size = self.trainer.network.input_shape[1]
        rate_variable = self.trainer.optimizer._learning_rate  # the property returns its value

        def train_step(values: list[jax.Array], step: Any) -> tuple[list[jax.Array], jax.Array]:
            (indices, warps), rate = step
            values = [
                rate if variable is rate_variable else value
                for variable, value in zip(self._variables, values, strict=True)
            ]
            batch = warp_images(images[indices], warps, input_size), labels[indices]
            metrics, groups = self.trainer.train_step(self._structure.unflatten(values), batch)
            return jax.tree.leaves(groups), jnp.stack([metrics["loss"], metrics["accuracy"]])

        def pack(values: list[jax.Array]) -> jax.Array:
            return jnp.concatenate([value.ravel().view(jnp.uint32) for value in values])

        values = jax.vmap(self._unpack)(jnp.stack(states))
        with adapt_layers(self.trainer, self._dtype_policy):
            values, metrics = jax.lax.scan(jax.vmap(train_step), values, schedule)
        return list(jax.vmap(pack)(values)), metrics.mean(axis=0)
