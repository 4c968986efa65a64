"""The training objective and its metrics, as pure functions of tensors on any Keras back end."""

from collections.abc import Iterable
from typing import Any

from keras import ops

from fer_lab.models.recipe import LossName

_ACCURACY_TOLERANCE = 0.5  # for masks and values, a smaller absolute error counts as correct


def compute_data_loss(
    loss_name: LossName, targets: Any, predictions: Any, from_logits: bool = False
) -> Any:
    """Return the batch's mean loss, without label smoothing or penalties."""
    if loss_name == "classes":
        return ops.mean(ops.sparse_categorical_crossentropy(targets, predictions, from_logits))
    if loss_name == "mask":
        return ops.mean(ops.binary_crossentropy(targets, predictions))
    return ops.mean(ops.square(targets - predictions))


def compute_accuracy(loss_name: LossName, targets: Any, predictions: Any) -> Any:
    """Return the fraction of the batch's labels, mask pixels or values that are correct."""
    if loss_name == "classes":
        is_correct = ops.argmax(predictions, axis=-1) == ops.cast(targets, "int32")
    else:
        is_correct = ops.abs(targets - predictions) < _ACCURACY_TOLERANCE
    return ops.mean(ops.cast(is_correct, "float32"))


def apply_label_smoothing(
    cross_entropy: Any, probabilities: Any, smoothing: Any, from_logits: bool = False
) -> Any:
    """Return the mean cross-entropy against smoothed labels.

    Args:
        cross_entropy: The mean cross-entropy against the unsmoothed labels.
        probabilities: Predictions of shape (batch, classes).
        smoothing: The weight of the uniform distribution in each label.
        from_logits: Whether `probabilities` are logits instead.
    """
    uniform = ops.ones_like(probabilities) / probabilities.shape[-1]
    uniform_cross_entropy = ops.mean(
        ops.categorical_crossentropy(uniform, probabilities, from_logits)
    )
    return cross_entropy + smoothing * (uniform_cross_entropy - cross_entropy)


def sum_squared_weights(kernels: Iterable[Any]) -> Any:
    return sum(ops.sum(ops.square(kernel)) for kernel in kernels)
