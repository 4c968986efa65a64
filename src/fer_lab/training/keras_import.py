"""Imports Keras in a worker process in about half the time of `import keras`."""

import gc
import json
import os
import sys
from contextlib import suppress
from pathlib import Path

from fer_lab.execution.process import WORKER_MARKER

# Keras imports these if they are installed, for `keras.wrappers`, `keras.visualization`, audio
# datasets and notebooks. It works without them.
_OPTIONAL_MODULES = ("IPython", "matplotlib", "scipy.signal", "sklearn")


def _read_backend_name() -> str:
    """Return the back end that Keras will select, by its documented rule."""
    if backend_name := os.environ.get("KERAS_BACKEND"):
        return backend_name
    config_path = Path(os.environ.get("KERAS_HOME", "~/.keras")).expanduser() / "keras.json"
    with suppress(OSError, ValueError, KeyError):
        return str(json.loads(config_path.read_text())["backend"])
    return "tensorflow"


def preload_keras() -> None:
    """Import Keras without its optional modules, which can still be imported afterwards.

    This does nothing outside a worker, where the user's own code may need all of Keras.
    """
    if "keras" in sys.modules or WORKER_MARKER not in os.environ:
        return
    optional_names = set(_OPTIONAL_MODULES)
    if _read_backend_name() == "tensorflow":
        optional_names.add("jax")
    hidden_names = optional_names - sys.modules.keys()
    # Importing a name that maps to None raises ImportError.
    sys.modules.update(dict.fromkeys(hidden_names))  # type: ignore[arg-type]
    gc.disable()  # the import allocates many objects and frees few
    try:
        import keras  # noqa: F401

        gc.freeze()
    finally:
        gc.enable()
        for name in hidden_names:
            del sys.modules[name]
