"""The settings that apply to every clip, in the command and in the Python API."""

from dataclasses import dataclass
from typing import Annotated

from annotated_types import Interval

from fer_lab.types import PositiveInt

DEFAULT_SMOOTHING_SECONDS = 0.3
DEFAULT_MAX_GAP_SECONDS = 2.0

# The bound limits how many frames and tracks are held in memory.
Seconds = Annotated[float, Interval(ge=0, le=600)]


@dataclass(frozen=True, kw_only=True)
class VideoSettings:
    """`Predictor.stream` describes each field."""

    stride: PositiveInt = 1
    smoothing: Seconds = DEFAULT_SMOOTHING_SECONDS
    max_gap: Seconds = DEFAULT_MAX_GAP_SECONDS
