"""Muon (Jordan et al., 2024) for convolutional networks. Importing this imports Keras.

`keras.optimizers.Muon` orthogonalizes only matrices, and leaves convolution kernels to AdamW.
"""

from typing import Any

import keras
from keras import ops

_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
_NEWTON_SCHULZ_STEPS = 3
_EPSILON = 1e-7


def orthogonalize_kernel(kernel: Any) -> Any:
    """Return `kernel` with the singular values of its (inputs, filters) matrix moved towards 1."""
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    matrix = ops.reshape(kernel, (-1, kernel.shape[-1]))
    matrix = matrix / (ops.sqrt(ops.sum(ops.square(matrix))) + _EPSILON)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = ops.matmul(ops.transpose(matrix), matrix)
        polynomial = cubic * gram + quintic * ops.matmul(gram, gram)
        matrix = linear * matrix + ops.matmul(matrix, polynomial)
    return ops.reshape(matrix, kernel.shape)


class Muon(keras.optimizers.Optimizer):  # type: ignore[misc]
    """SGD with Nesterov momentum, in which each convolution kernel's update is orthogonalized.

    Args:
        learning_rate: The rate of the convolution kernels.
        momentum: The factor by which each step multiplies the velocity.
        kernel_decay: The decoupled weight decay of the convolution kernels.
        sgd_rate_ratio: The rate of every other variable, as a multiple of `learning_rate`.
        options: The arguments of `keras.optimizers.Optimizer`.
    """

    def __init__(
        self,
        learning_rate: float = 0.08,
        momentum: float = 0.85,
        kernel_decay: float = 0.0,
        sgd_rate_ratio: float = 1.25,
        **options: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **options)
        self.momentum = momentum
        self.kernel_decay = kernel_decay
        self.sgd_rate_ratio = sgd_rate_ratio

    def build(self, variables: list[Any]) -> None:
        if not self.built:
            super().build(variables)
            self.velocities = self.add_optimizer_variables(variables, "velocity")

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        velocity = self.velocities[self._get_variable_index(variable)]
        new_velocity = gradient + ops.multiply(self.momentum, velocity)
        self.assign(velocity, new_velocity)
        update = gradient + ops.multiply(self.momentum, new_velocity)
        if len(variable.shape) == 4:
            update = orthogonalize_kernel(update) + ops.multiply(self.kernel_decay, variable)
        else:
            update = ops.multiply(self.sgd_rate_ratio, update)
        self.assign_sub(variable, ops.multiply(learning_rate, update))
