"""Saves and loads `.keras` files that execute no code of their own. This imports Keras."""

import inspect
import json
import sys
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import keras

from fer_lab.errors import DamagedFileError, DataError
from fer_lab.execution.allocation import disable_gpu_preallocation
from fer_lab.training.numpy_sampling import sample_in_numpy

_STOCK_MODULES = {
    "keras",
    "keras.constraints",
    "keras.initializers",
    "keras.layers",
    "keras.regularizers",
}
# Functional models and their operations, such as `x + y`, are saved under private module names.
_OPERATION_MODULE_PREFIXES = ("keras.src.activations.", "keras.src.models.", "keras.src.ops.")
_CODE_EXECUTING_LAYERS = {"Lambda", "TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer"}
_TRAINING_ONLY_SUFFIXES = ("initializer", "regularizer", "constraint")


@contextmanager
def _remove_training_objects(network: Any) -> Iterator[None]:
    """Temporarily remove custom initializers, regularizers and constraints.

    They do not affect predictions, and `load_network` would refuse them.
    """
    with ExitStack() as stack:
        # No public method reaches inner layers, such as the cell of an LSTM.
        for layer in network._flatten_layers():
            for name, value in list(vars(layer).items()):
                if name.endswith(_TRAINING_ONLY_SUFFIXES) and _is_custom_callable(value):
                    placeholder = keras.initializers.Zeros() if "initializer" in name else None
                    stack.callback(setattr, layer, name, value)
                    setattr(layer, name, placeholder)
        yield


def save_network(network: Any, path: Path) -> None:
    """Save `network` without its custom initializers, regularizers and constraints."""
    with _remove_training_objects(network):
        network.save(path)


def require_loadable(network: Any) -> None:
    """Raise DataError if `load_network` would refuse `network` once it is saved."""
    with _remove_training_objects(network):
        config = keras.saving.serialize_keras_object(network)
    _check_config(json.dumps(config), "The model's network")


def _is_custom_callable(value: object) -> bool:
    return callable(value) and not type(value).__module__.startswith("keras.")


def load_network(path: Path) -> Any:
    """Load a network of stock Keras objects, and of layers that a plug-in has registered.

    Raises:
        DamagedFileError: `path` is not a `.keras` archive.
        DataError: The network names any other class or function.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            _check_config(archive.read("config.json"), str(path))
    except (zipfile.BadZipFile, KeyError, json.JSONDecodeError, UnicodeDecodeError) as error:
        raise DamagedFileError(f"{path} is damaged: {error}.") from error
    disable_gpu_preallocation()
    with sample_in_numpy():
        return keras.saving.load_model(path, compile=False, safe_mode=True)


def _check_config(text: str | bytes, source: str) -> None:
    """Check every object, at any depth, in a network's JSON config. An error names `source`."""

    def check_object(config: dict[str, Any]) -> dict[str, Any]:
        if not _is_allowed(config):
            raise DataError(
                f"{source} holds {config.get('class_name')}, which is not a stock layer. Use "
                "Keras's layers and named activations, or a layer of your own that has "
                "@keras.saving.register_keras_serializable()."
            )
        return config

    json.loads(text, object_hook=check_object)


def _is_allowed(config: dict[str, Any]) -> bool:
    """Decide by name, and without importing anything."""
    module_name = str(config.get("module", "keras"))
    class_name = str(config.get("class_name"))
    if class_name in _CODE_EXECUTING_LAYERS:
        return False
    if module_name in _STOCK_MODULES:
        return True
    if module_name.startswith(_OPERATION_MODULE_PREFIXES):
        return _is_subclass(
            getattr(sys.modules.get(module_name), class_name, None), keras.Operation
        )
    # Keras looks a class up by its registered name first, and then ignores its module.
    registered: Any = keras.saving.get_custom_objects().get(str(config.get("registered_name")))
    return (
        _is_subclass(registered, keras.Layer)
        and registered.__name__ == class_name
        and not registered.__module__.startswith(("keras.", "keras_hub."))
    )


def _is_subclass(candidate: object, base: type) -> bool:
    return inspect.isclass(candidate) and issubclass(candidate, base)
