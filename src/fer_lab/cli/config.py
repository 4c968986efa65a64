"""Turns a composed config into validated, typed settings."""

import math
from collections.abc import Sequence
from dataclasses import MISSING, fields, replace
from typing import Any, cast

import yaml
from omegaconf import DictConfig, OmegaConf

from fer_lab.adapter import unwrap_plug_in
from fer_lab.cli.arguments import escape_interpolation
from fer_lab.cli.search_config import read_search_settings
from fer_lab.components import (
    FRAMEWORK_KEYS,
    INTERFACES,
    build_component,
    expand_paths,
    get_field_values,
)
from fer_lab.data.augmentation import Augment
from fer_lab.data.class_selection import ClassSelection
from fer_lab.data.readers.archive import run_reader
from fer_lab.data.samples import Dataset, Store
from fer_lab.errors import ConfigError, ImpossibleCandidate
from fer_lab.models.base import Model
from fer_lab.optimizers.base import Optimizer
from fer_lab.pipeline.config import Options, Settings, SplitSettings
from fer_lab.registry import get_component_name
from fer_lab.runs.migrations import migrate_config
from fer_lab.search.space import Dimension, Space
from fer_lab.validation import ConfigNode, build_settings, require_mapping

_GROUPS = (*INTERFACES, "augment", "split", "search", "benchmark")
_RECORDED_KEYS = ("format", "synthetic", "versions", "resumed_versions")  # added to config.yaml


def resolve_config(config: DictConfig) -> ConfigNode:
    """Return `config` as plain values, with its interpolations resolved."""
    if missing := OmegaConf.missing_keys(config):
        raise ConfigError(f"{min(missing)} needs a value. Set {min(missing)}=...")
    plain = cast(ConfigNode, OmegaConf.to_container(config, resolve=True))
    for group in _GROUPS:
        require_mapping(plain.get(group, {}), group)
    if isinstance(plain.get("format"), int):  # a run's own config.yaml
        plain = migrate_config(plain)
    return {key: value for key, value in plain.items() if key not in _RECORDED_KEYS}


def _read_space(node: ConfigNode, model: Model, has_optimizer: bool) -> Space:
    defaults = require_mapping(node.get("params") or {}, "model.params")
    specs = require_mapping(node.get("space") or {}, "model.space")
    specs = {name: spec for name, spec in specs.items() if spec is not None}
    optional = {name: value for name, value in model.optional_params.items() if name in specs}
    defaults = defaults | optional | defaults  # `model.params` keeps its order and its values
    if unknown := specs.keys() - defaults.keys():
        raise ConfigError(
            f"model.space.{min(unknown)} is not in model.params: {', '.join(defaults)}."
        )
    for name, value in defaults.items():
        if isinstance(value, float) and not math.isfinite(value):
            raise ConfigError(f"model.params.{name}={value}: it must be finite.")
    if has_optimizer and not specs:
        raise ConfigError("model.space is empty, so there is nothing to tune. Use optimizer=none.")
    try:
        model.check(defaults)
    except ImpossibleCandidate as error:
        raise ConfigError(f"model.params: {error}.") from error
    dimensions = {
        name: build_settings(Dimension, spec, f"model.space.{name}") for name, spec in specs.items()
    }
    return Space(defaults, dimensions)


def _describe_scaling(model: ConfigNode) -> str:
    """Return how the model's sizes differ from its `scales.paper`, or "" if they do not."""
    scales = model.get("scales") or {}
    if not scales.get("published", True):
        return ""
    changes = ", ".join(
        f"{key} {model[key]} (paper: {'no limit' if value is None else value})"
        for key, value in (scales.get("paper") or {}).items()
        if model.get(key, value) != value
    )
    return f"{scales['note']}: {changes}" if changes and scales.get("note") else changes


def _escape_values(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _escape_values(item) for key, item in value.items()}
    return escape_interpolation(value) if isinstance(value, str) else value


def make_repeatable(config: ConfigNode) -> ConfigNode:
    """Return the config as a run records it, without the keys that apply to only one launch."""
    launch_defaults = {"out": None, "cache": None, "workers": None, "fresh": False}
    return cast(ConfigNode, _escape_values(config | launch_defaults))


def read_selection(node: ConfigNode, reader: object) -> ClassSelection:
    """Read `classes`, `rename` and `limit`, except those that `reader` handles itself."""
    reader_fields = get_field_values(reader)
    values = {key: node.get(key) for key in FRAMEWORK_KEYS["data"] if key not in reader_fields}
    for key, value in values.items():
        if isinstance(value, str):  # Hydra's grammar has no accents, so such a list comes as text
            parsed = yaml.load(value, yaml.BaseLoader)
            values[key] = [parsed] if key == "classes" and isinstance(parsed, str) else parsed
    return build_settings(ClassSelection, values, "data")


def read_dataset(node: ConfigNode, store: Store, known_labels: Sequence[str] = ()) -> Dataset:
    """Read the dataset that the `data` config `node` describes. See `ClassSelection.__call__`."""
    reader = build_component(node, "data")
    return read_selection(node, reader)(run_reader(reader, store), known_labels)


def format_variant_label(name: str, component: Any, defaults: ConfigNode) -> str:
    """Return `name`, with the fields in which `component` differs from `defaults`."""
    values = get_field_values(component)
    changes = ", ".join(
        f"{key}={values[key]}"
        for key, default in defaults.items()
        if default is not MISSING and values[key] != default
    )
    return f"{name} ({changes})" if changes else name


def _make_optimizer_label(name: str, optimizer: Optimizer | None) -> str:
    """A config with a name of its own already labels its variant."""
    optimizer_class = type(unwrap_plug_in(optimizer))
    if optimizer is None or name != get_component_name(optimizer_class).lower():
        return name
    defaults = {field.name: field.default for field in fields(optimizer_class)}
    return format_variant_label(name, optimizer, defaults)


def read_options(config: ConfigNode) -> Options:
    """Read the top-level keys."""
    values = {key: value for key, value in config.items() if key not in _GROUPS}
    options = build_settings(Options, values)
    return replace(options, out=options.out.expanduser() if options.out else None)


def _read_split_settings(node: ConfigNode) -> SplitSettings:
    """`node` is updated to hold an absolute path, which the run records."""
    values = {"source" if key == "from" else key: value for key, value in node.items()}
    expand_paths(values, SplitSettings)
    node["from"] = values.get("source")
    return build_settings(SplitSettings, values, "split")


def read_settings(config: ConfigNode, in_sweep: bool = False) -> Settings:
    """Validate an experiment's resolved `config`, and build its components."""
    options = read_options(config)
    components = {group: build_component(config[group], group) for group in INTERFACES}
    split = _read_split_settings(config["split"])
    nodes = {group: dict(config[group]) for group in ("augment", "search")}
    unset = set()
    for group, key in (("augment", "balance"), ("search", "metric")):
        if nodes[group].get(key) is None:
            nodes[group].pop(key, None)
            unset.add(f"{group}.{key}")
    names = {group: str(config[group]["name"]) for group in INTERFACES}
    optimizer = components["optimizer"]
    space = _read_space(config["model"], components["model"], optimizer is not None)
    search = read_search_settings(nodes["search"], config["model"], space)
    optimizer_label = _make_optimizer_label(names["optimizer"], optimizer)
    return Settings(
        options=options,
        selection=read_selection(config["data"], components["data"]),
        augment=build_settings(Augment, nodes["augment"], "augment"),
        split=split,
        space=space,
        search=search,
        store=Store.from_environment(options.cache),
        config=make_repeatable(config),
        names=names,
        optimizer_label=f"{optimizer_label}+surrogate" if search.surrogate else optimizer_label,
        unset=frozenset(unset),
        scaled_down=_describe_scaling(config["model"]),
        in_sweep=in_sweep,
        **components,
    )
