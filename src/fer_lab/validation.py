"""Builds validated dataclasses from the plain values of a config or a manifest."""

import difflib
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any

import pydantic

from fer_lab.errors import ConfigError

ConfigNode = dict[str, Any]


def suggest_closest(word: str, known: list[str]) -> str:
    """Return " Did you mean KEY?" for the `known` key that is closest to `word`, or else ""."""
    matches = difflib.get_close_matches(word, known, n=1)
    if not matches:
        matches = [key for key in known if key.endswith(f".{word}")]
    return f" Did you mean {matches[0]}?" if matches else ""


def require_mapping(node: object, group: str) -> ConfigNode:
    """Return `node`, or raise ConfigError if `group` was set to a scalar or a list."""
    if not isinstance(node, dict):
        raise ConfigError(f"{group}={node}: {group} holds keys. Set one, as in {group}.KEY=VALUE.")
    return node


def build_settings[T](cls: type[T], values: object, group: str = "") -> T:
    """Build the dataclass `cls` from `values`, validated against its field types.

    Args:
        cls: A dataclass. A ValueError from its `__post_init__` is reported after `group`.
        values: A dict of field values.
        group: The config group, which prefixes the keys in error messages.

    Raises:
        ConfigError: A key is unknown, or a value is invalid.
    """
    assert is_dataclass(cls)
    node = require_mapping(values, group)
    field_names = [field.name for field in fields(cls)]
    unknown_keys = node.keys() - set(field_names)
    if unknown_keys:
        key = _qualify_key(group, min(unknown_keys))
        known_keys = [_qualify_key(group, name) for name in field_names]
        raise ConfigError(f"There is no setting {key}.{suggest_closest(key, known_keys)}")
    try:
        return pydantic.TypeAdapter(cls).validate_python(node)
    except pydantic.ValidationError as error:
        raise ConfigError(_format_validation_error(error, node, group)) from error


def _qualify_key(group: str, key: str) -> str:
    return f"{group}.{key}" if group else key


def _format_validation_error(error: pydantic.ValidationError, node: ConfigNode, group: str) -> str:
    """Describe the first invalid field. A union type gives one message for each alternative."""
    details = error.errors()
    location = details[0]["loc"][:1]
    messages = dict.fromkeys(detail["msg"] for detail in details if detail["loc"][:1] == location)
    reason = "; or ".join(messages).removeprefix("Value error, ")
    if not location:
        return f"{group}: {reason}."
    key = str(location[0])
    return f"{_qualify_key(group, key)}={node.get(key, '')}: {reason}."


@cache
def get_type_adapter(annotation: Any) -> "pydantic.TypeAdapter[Any]":
    """Return the validator of `annotation`, which is slow to build and so is built on first use."""
    return pydantic.TypeAdapter(annotation)
