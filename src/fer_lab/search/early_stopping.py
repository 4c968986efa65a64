"""Early stopping on divergence, constant outputs, chance-level loss, or a negligible rate."""

import math
from dataclasses import dataclass

from fer_lab.models.base import OUTPUT_RANGE, Curve, Stop
from fer_lab.search.trial import TrialStatus

_DIVERGED_LOSS_RATIO = 100  # to the chance-level loss
_STALLED_LOSS_RATIO = 0.99  # to the chance-level loss
_DECAYED_RATE_RATIO = 1e-4  # to the peak learning rate
_STALLED_EPOCH_COUNT = 3
_COLLAPSED_OUTPUT_RANGE = 5e-4  # the slim VGG has recovered from 2e-3
_ROUNDING_ERROR = 1e-6  # of a float32 probability


def _has_constant_outputs(curve: Curve) -> bool:
    """Return whether the outputs ignored the input in the last two epochs, and are not recovering.

    A last layer that starts at zero also gives nearly constant outputs, but their range grows.
    During a warm-up it may not have begun to.
    """
    ranges = curve.get(OUTPUT_RANGE, [])[-2:]
    rates = curve.get("learning_rate", [])[-2:]
    return (
        len(ranges) == len(rates) == 2
        and max(ranges) < _COLLAPSED_OUTPUT_RANGE
        and ranges[1] <= max(ranges[0], _ROUNDING_ERROR)
        and 0 < rates[1] <= rates[0]
    )


@dataclass(frozen=True)
class EarlyStopping:
    """Reads only the training curve. With `enabled` false, it stops only on divergence.

    Attributes:
        chance_level_loss: The loss of predicting the class frequencies.
        stop_on_collapse: Whether constant outputs stop a training before its second half.
    """

    chance_level_loss: float
    enabled: bool = True
    stop_on_collapse: bool = False

    def __call__(self, curve: Curve, planned_epochs: int) -> Stop | None:
        losses = curve["loss"]
        epoch = len(losses)
        loss = losses[-1]
        if not math.isfinite(loss) or loss > _DIVERGED_LOSS_RATIO * self.chance_level_loss:
            return Stop(TrialStatus.DIVERGED, f"the training loss was {loss:.3g} in epoch {epoch}")
        if not self.enabled:
            return None
        # Batch normalization can give constant outputs in validation only, so the loss counts too.
        max_learning_loss = _STALLED_LOSS_RATIO * self.chance_level_loss
        if self.stop_on_collapse and loss > max_learning_loss and _has_constant_outputs(curve):
            reason = f"its outputs did not depend on the input in epoch {epoch}"
            return Stop(TrialStatus.STALLED, reason)
        # Good trials can start slowly, so a stall counts only in the second half of training.
        is_late = epoch >= max(planned_epochs / 2, _STALLED_EPOCH_COUNT)
        recent_loss = min(losses[-_STALLED_EPOCH_COUNT:])
        if is_late and recent_loss > max_learning_loss:
            reason = f"the training loss was at chance level in epoch {epoch}"
            return Stop(TrialStatus.STALLED, reason)
        rates = curve.get("learning_rate")
        if epoch < planned_epochs and rates and rates[-1] < _DECAYED_RATE_RATIO * max(rates):
            reason = f"the learning rate was {rates[-1]:.2g} in epoch {epoch}"
            return Stop(TrialStatus.DECAYED, reason)
        return None
