"""Builds the reader, crop, model, optimizer or executor that a config node describes."""

import inspect
import os
from dataclasses import fields, is_dataclass
from typing import Any

from fer_lab.adapter import adapt_plug_in, unwrap_plug_in
from fer_lab.data.samples import Reader
from fer_lab.errors import ConfigError
from fer_lab.execution import Executor
from fer_lab.faces.crop import Crop
from fer_lab.models.base import Model
from fer_lab.optimizers.base import Optimizer
from fer_lab.registry import get_registered_class, import_class
from fer_lab.runs.migrations import migrate_component
from fer_lab.validation import ConfigNode, build_settings

INTERFACES: dict[str, type] = {
    "data": Reader,
    "crop": Crop,
    "model": Model,
    "optimizer": Optimizer,
    "executor": Executor,
}
FRAMEWORK_KEYS = {
    "model": ("params", "space", "portfolio"),
    "crop": ("human_detector",),
    "data": ("classes", "rename", "limit"),
}
"""Keys of a node that the framework reads, unless the component has a field of that name."""
_METADATA_KEYS = ("_target_", "name", "scales", "min_face_fraction")


def get_field_values(component: object) -> dict[str, Any]:
    """Return the dataclass fields of `component`, by name."""
    instance = unwrap_plug_in(component)
    return {field.name: getattr(instance, field.name) for field in fields(instance)}


def expand_paths(node: ConfigNode, cls: Any) -> None:
    """Make the values of `cls`'s path fields absolute, so that the config works from anywhere."""
    for field in fields(cls):
        if "Path" in str(field.type) and isinstance(node.get(field.name), str):
            node[field.name] = os.path.abspath(os.path.expanduser(node[field.name]))


def load_component_class(group: str, target: str) -> Any:
    """Return the dataclass that `target` names: a registered name, or a plug-in's import path."""
    if "." not in target:
        return get_registered_class(group, target)
    if target.startswith("__main__."):
        raise ConfigError(
            f"{group}: {target} is defined in the running script or notebook, where its edits "
            "cannot be tracked and no saved model can load it. Move it to a plug-in file."
        )
    try:
        cls = import_class(target)
    except (ImportError, AttributeError, SyntaxError, ValueError) as error:
        raise ConfigError(f"{group}: cannot load {target}: {error}.") from error
    if not is_dataclass(cls):
        raise ConfigError(f"{group}: {target} must be a dataclass.")
    return cls


def instantiate_component(cls: Any, node: ConfigNode, group: str) -> Any:
    """Build `cls` from the keys of `node`, with every member of `group`'s interface."""
    if inspect.isabstract(cls):
        missing = ", ".join(sorted(cls.__abstractmethods__))
        raise ConfigError(f"{group}: {cls.__qualname__} lacks {missing}.")
    values = {key: value for key, value in node.items() if key not in _METADATA_KEYS}
    field_names = {field.name for field in fields(cls)}
    for key in FRAMEWORK_KEYS.get(group, ()):
        if values.get(key) is None or key not in field_names:
            values.pop(key, None)
    component = build_settings(cls, values, group)
    try:
        return adapt_plug_in(component, INTERFACES[group])
    except ConfigError as error:
        raise ConfigError(f"{group}: {error}") from error


def build_component(node: ConfigNode, group: str) -> Any:
    """Build the component that `node["_target_"]` names, or return None if that is null.

    `node` is updated to what a run records: a name, a current `_target_` and absolute paths.
    """
    if "_target_" not in node:
        raise ConfigError(f"The config of {group} needs a _target_, such as my_file.MyClass.")
    node.setdefault("name", str(node["_target_"]).rpartition(".")[2].lower())
    if node["_target_"] is None:
        return None
    node.update(migrate_component(node))
    cls = load_component_class(group, str(node["_target_"]))
    expand_paths(node, cls)
    return instantiate_component(cls, node, group)
