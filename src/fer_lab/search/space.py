"""Maps positions in [-1, 1]^d, where optimizers search, to a model's parameters.

The range is centred on 0 because IWOA pulls towards the origin, which would otherwise be a corner.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from fer_lab.types import FloatArray, Params, ParamValue


@dataclass(frozen=True)
class Dimension:
    """The range of one parameter: from `low` to `high` inclusive, or one of `choices`."""

    kind: Literal["linear", "log", "integer", "categorical"]
    low: float | None = None
    high: float | None = None
    choices: tuple[ParamValue, ...] = ()

    def __post_init__(self) -> None:
        if self.kind == "categorical":
            if not self.choices:
                raise ValueError("a categorical parameter needs choices")
        elif self.low is None or self.high is None or not self.low < self.high:
            raise ValueError(f"low ({self.low}) must be below high ({self.high})")
        elif not math.isfinite(self.high - self.low):
            raise ValueError("the range must be finite")
        elif self.kind == "log" and self.low <= 0:
            raise ValueError("a log range must lie above 0")
        elif self.kind == "integer" and (self.low % 1 or self.high % 1):
            raise ValueError("an integer range needs whole numbers")

    def decode(self, coordinate: float) -> ParamValue:
        """Return the parameter value at `coordinate`, which is from -1 to 1."""
        fraction = (coordinate + 1) / 2
        if self.kind == "categorical":
            return self.choices[_find_bin(fraction, len(self.choices))]
        assert self.low is not None and self.high is not None
        if self.kind == "integer":
            return int(self.low) + _find_bin(fraction, int(self.high - self.low) + 1)
        if self.kind == "log":
            value = self.low * math.pow(self.high / self.low, fraction)
        else:
            value = self.low + (self.high - self.low) * fraction
        # Six digits, so that a value copied from a report trains the very same model.
        return min(max(float(f"{value:.6g}"), self.low), self.high)

    def encode(self, value: ParamValue) -> float:
        """Return the coordinate of the nearest value in range, or 0 if there is none."""
        if self.kind == "categorical":
            return self._encode_choice(value)
        assert self.low is not None and self.high is not None
        if not isinstance(value, int | float):
            return 0.0
        value = min(max(value, self.low), self.high)
        if self.kind == "integer":
            return (2 * (value - self.low) + 1) / (self.high - self.low + 1) - 1
        if self.kind == "log":
            return 2 * math.log(value / self.low) / math.log(self.high / self.low) - 1
        return 2 * (value - self.low) / (self.high - self.low) - 1

    def contains(self, value: ParamValue) -> bool:
        if self.kind == "categorical":
            return value in self.choices
        assert self.low is not None and self.high is not None
        if not isinstance(value, int | float) or (self.kind == "integer" and value % 1):
            return False
        return self.low <= value <= self.high

    def _encode_choice(self, value: ParamValue) -> float:
        numbers = [choice for choice in self.choices if isinstance(choice, int | float)]
        if numbers and isinstance(value, int | float):
            distances = [abs(number - value) for number in numbers]
            value = numbers[distances.index(min(distances))]
        if value not in self.choices:
            return 0.0
        return (2 * self.choices.index(value) + 1) / len(self.choices) - 1


def _find_bin(fraction: float, bin_count: int) -> int:
    """Return which of `bin_count` equal bins of [0, 1] holds `fraction`."""
    return min(int(fraction * bin_count), bin_count - 1)


@dataclass(frozen=True)
class Space:
    """The `dimensions` are searched, and every other parameter keeps its default."""

    defaults: Params
    dimensions: Mapping[str, Dimension]

    def __len__(self) -> int:
        return len(self.dimensions)

    def decode(self, position: FloatArray) -> Params:
        """Return all parameters at `position`, of shape (dimensions,)."""
        pairs = zip(self.dimensions.items(), position.tolist(), strict=True)
        values = {name: dimension.decode(x) for (name, dimension), x in pairs}
        # A default of 5 is kept for 5.0, or else the same candidate would train under two keys.
        unchanged = {
            name: value for name, value in self.defaults.items() if values.get(name) == value
        }
        return self.defaults | values | unchanged

    def encode(self, params: Params) -> FloatArray:
        """Return the position nearest to `params`, in which an omitted name has its default."""
        params = self.defaults | params
        return np.array(
            [dimension.encode(params[name]) for name, dimension in self.dimensions.items()]
        )

    @property
    def categories(self) -> dict[int, int]:
        """By axis, the number of choices of each categorical dimension."""
        return {
            axis: len(dimension.choices)
            for axis, dimension in enumerate(self.dimensions.values())
            if dimension.kind == "categorical"
        }

    @property
    def hints(self) -> list[FloatArray]:
        """The position nearest to the defaults, and the centre."""
        return [self.encode({}), np.zeros(len(self))]

    @property
    def centre(self) -> Params:
        return self.decode(np.zeros(len(self)))
