"""Saves training state between epochs, so that a resumed training gives identical results."""

import io
import json
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fer_lab.errors import DamagedFileError
from fer_lab.io.files import read_arrays, write_atomically
from fer_lab.models.base import Curve

SAVE_INTERVAL_SECONDS = 30


class Checkpoint:
    """The saved values of `variables`, with the curve and the training time up to that epoch.

    Nothing is saved or restored if `path` is None, or if its directory does not exist, as on a
    worker that does not share the run's file system.
    """

    def __init__(self, path: Path | None, variables: Sequence[Any]) -> None:
        self._path = path if path is not None and path.parent.is_dir() else None
        self._variables = variables
        self._last_save_time = time.monotonic()
        self.restored_seconds = 0.0

    def restore(self) -> Curve:
        """Assign the saved values, and return their curve. Return {} if no checkpoint is usable."""
        if self._path is None or not self._path.exists():
            return {}
        try:
            arrays = read_arrays(self._path)
        except DamagedFileError:
            return {}
        curve: Curve = json.loads(str(arrays.pop("curve")))
        seconds = float(arrays.pop("seconds"))
        saved_shapes = [value.shape for value in arrays.values()]
        expected_shapes = [tuple(variable.shape) for variable in self._variables]
        if saved_shapes != expected_shapes:
            return {}  # saved by another Keras back end or another version
        for variable, value in zip(self._variables, arrays.values(), strict=True):
            variable.assign(value)
        self.restored_seconds = seconds
        return curve

    def save_if_due(self, curve: Curve, seconds: float) -> None:
        """Save, unless this was created or last saved within `SAVE_INTERVAL_SECONDS`."""
        if self._path is None or time.monotonic() - self._last_save_time < SAVE_INTERVAL_SECONDS:
            return
        values = [variable.numpy() for variable in self._variables]
        buffer = io.BytesIO()
        np.savez(buffer, *values, curve=json.dumps(curve), seconds=seconds)
        write_atomically(self._path, buffer.getvalue())
        self._last_save_time = time.monotonic()
