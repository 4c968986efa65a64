"""Types shared by every layer. Settings are validated against their bounds before a run."""

from typing import Annotated

import numpy as np
from annotated_types import Ge, Gt, Le, Lt
from numpy.typing import NDArray

ImageArray = NDArray[np.uint8]
FloatArray = NDArray[np.float64]
IntArray = NDArray[np.int64]
RecordArray = NDArray[np.void]
"""A structured array, such as the records of an encoder or of a cache step."""

ParamValue = bool | int | float | str | None
Params = dict[str, ParamValue]

PositiveInt = Annotated[int, Ge(1)]
Seed = Annotated[int, Ge(0), Lt(2**32)]
PositiveFloat = Annotated[float, Gt(0)]
NonNegativeFloat = Annotated[float, Ge(0)]
Fraction = Annotated[float, Ge(0), Lt(1)]
"""In [0, 1): 1 is excluded."""
PositiveFraction = Annotated[float, Gt(0), Le(1)]
