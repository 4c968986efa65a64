"""Learning-rate schedules. Each is a pure function of the step, so resuming needs no state."""

import math
from collections.abc import Callable

Schedule = Callable[[int], float]
"""Maps the zero-based index of a training step to its learning rate."""

_WARMUP_DIVISOR = 20  # warm-up lasts step_count / 20 steps
_COSINE_MIDPOINT = 0.505
_COSINE_AMPLITUDE = 0.495  # with the midpoint, the cosine falls from 1 to 0.01


def make_cosine_schedule(peak_rate: float, step_count: int) -> Schedule:
    """Return a cosine decay from `peak_rate` to 1% of it, with linear warm-up over 5% of steps."""

    def compute_rate(step: int) -> float:
        warmup = min(_WARMUP_DIVISOR * (step + 1) / step_count, 1)
        decay = _COSINE_MIDPOINT + _COSINE_AMPLITUDE * math.cos(math.pi * step / step_count)
        return peak_rate * warmup * decay

    return compute_rate


def make_linear_schedule(peak_rate: float, step_count: int) -> Schedule:
    """Return a linear decay from `peak_rate` towards 0, with linear warm-up over 5% of steps."""

    def compute_rate(step: int) -> float:
        return peak_rate * min(_WARMUP_DIVISOR * (step + 1), step_count - step) / step_count

    return compute_rate


def make_exponential_schedule(initial_rate: float, decay: float, decay_steps: float) -> Schedule:
    """Return the schedule `initial_rate * decay ** (step / decay_steps)`."""

    def compute_rate(step: int) -> float:
        return float(initial_rate * decay ** (step / decay_steps))

    return compute_rate
