"""Composes a config from Python values, as Hydra does from a command's arguments."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import hydra
import numpy as np

from fer_lab.cli.arguments import quote_value
from fer_lab.cli.config import resolve_config
from fer_lab.cli.errors import translate_hydra_errors
from fer_lab.cli.search_path import (
    add_plug_in_directory,
    is_config_group,
    use_built_in_configs,
)
from fer_lab.errors import ConfigError
from fer_lab.validation import ConfigNode

_KEY = re.compile(r"\+{0,2}\w+(\.\w+)*", re.ASCII)


def _format_value(key: str, value: Any) -> str:
    """Return `value` in Hydra's override grammar, in which text is always literal."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if value is None:
        return "null"
    if isinstance(value, bool | int | float):
        return repr(value).lower()
    if isinstance(value, str | os.PathLike):
        return quote_value(os.fspath(value))
    if isinstance(value, Mapping):
        if key == "data.rename":  # the grammar cannot quote keys, so `read_selection` parses this
            names = {str(old): str(new) for old, new in value.items()}
            return quote_value(json.dumps(names, ensure_ascii=False))
        return "{" + ",".join(f"{k}:{_format_value(key, v)}" for k, v in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(_format_value(key, item) for item in value) + "]"
    raise ConfigError(
        f"{key} is a {type(value).__name__}. A value is text, a number, a path, None, or a list "
        "or dict of those."
    )


def _format_override(key: str, value: Any) -> str:
    if not (isinstance(key, str) and _KEY.fullmatch(key)):
        raise ConfigError(f"{key!r} is not the key of a setting, such as search.budget.")
    if value is None and is_config_group(key):
        raise ConfigError(f'{key} cannot be None. Did you mean "none"?')
    return f"{key}={_format_value(key, value)}"


def compose_config(
    config_name: str, overrides: Mapping[str, Any], plug_ins: Path | None = None
) -> ConfigNode:
    """Return the resolved config `config_name`, such as "audit", with `overrides` applied."""
    arguments = [_format_override(key, value) for key, value in overrides.items()]
    if plug_ins:
        add_plug_in_directory(plug_ins)
        arguments.append(f"hydra.searchpath=[{quote_value(f'file://{plug_ins.resolve()}')}]")
    with use_built_in_configs(), translate_hydra_errors(config_name, arguments):
        return resolve_config(hydra.compose(config_name, arguments))
