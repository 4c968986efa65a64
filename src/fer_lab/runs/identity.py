"""A run's identity: the settings that determine its results, and their digest."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields, is_dataclass
from typing import Any

from fer_lab.adapter import unwrap_plug_in
from fer_lab.io.files import hash_value
from fer_lab.registry import get_component_name
from fer_lab.runs.migrations import FORMAT_3_CLASS_NAMES

RESULTS_VERSION = 3
"""Raise this with any change to the code that alters the results of the same settings."""

_LIMIT_KEYS = (
    "search.budget",
    "search.timeout",
    "search.target_score",
    "search.max_trials_without_improvement",
)
"""The settings that decide only where a search's sequence of trials ends."""

_MAX_SHOWN_DIFFERENCES = 5
_MAX_SHOWN_LENGTH = 40


@dataclass(frozen=True)
class Identity:
    """`settings` is flat, under the keys that users type."""

    digest: str
    settings: dict[str, Any] = field(compare=False)

    @classmethod
    def from_settings(cls, settings: Mapping[str, object]) -> "Identity":
        """Build an identity from nested mappings, dataclasses and plain values."""
        settings = {**settings, "results_version": RESULTS_VERSION}
        digest = hash_value(_flatten_value(settings, "", for_digest=True))
        return cls(digest, _flatten_value(settings, "", for_digest=False))

    def add_setting(self, key: str, value: int) -> "Identity":
        return Identity(hash_value([self.digest, key, value]), self.settings | {key: value})

    def _get_limit(self, key: str) -> float:
        limit = self.settings.get(key)
        return math.inf if limit is None else float(limit)

    def continues(self, previous: "Identity") -> bool:
        """Whether only the search's limits differ from `previous`, and its budget is no smaller."""
        keys = self.settings.keys() | previous.settings.keys()
        changed_keys = {key for key in keys if self.settings.get(key) != previous.settings.get(key)}
        if not changed_keys or not changed_keys.issubset(_LIMIT_KEYS):
            return False
        return self._get_limit("search.budget") >= previous._get_limit("search.budget")

    def raises_limit(self, previous: "Identity", keys: Sequence[str] = _LIMIT_KEYS) -> bool:
        """Whether any of `keys` allows a longer search than in `previous`."""
        return any(self._get_limit(key) > previous._get_limit(key) for key in keys)

    def describe_differences(self, previous: "Identity") -> str:
        """List the first few settings that had another value in `previous`."""
        differences = []
        for key in sorted(self.settings.keys() | previous.settings.keys()):
            old = previous.settings.get(key)
            new = self.settings.get(key)
            if old != new:
                is_long = max(len(str(old)), len(str(new))) > _MAX_SHOWN_LENGTH
                differences.append(f"{key} differs" if is_long else f"{key} was {old}")
        shown = ", ".join(differences[:_MAX_SHOWN_DIFFERENCES])
        return shown or "made by another version of fer_lab"


def _to_mapping(component: Any, for_digest: bool) -> dict[str, Any]:
    """Return a dataclass's name, under "class", and its fields.

    The digest names a run's directory, so it must stay the same across releases. It therefore
    omits fields at their default, and spells a name as format 3 did.
    """
    name = get_component_name(type(component))
    mapping = {"class": FORMAT_3_CLASS_NAMES.get(name, name) if for_digest else name}
    for component_field in fields(component):
        value = getattr(component, component_field.name)
        is_default = component_field.default is not MISSING and value == component_field.default
        if not (for_digest and is_default):
            mapping[component_field.name] = value
    return mapping


def _flatten_value(value: object, key: str, for_digest: bool) -> dict[str, Any]:
    value = unwrap_plug_in(value)
    if is_dataclass(value):
        value = _to_mapping(value, for_digest)
    if not isinstance(value, Mapping):
        return {key: _to_json_value(value)}
    flat: dict[str, Any] = {}
    for name, item in value.items():
        flat |= _flatten_value(item, f"{key}.{name}".lstrip("."), for_digest)
    return flat


def _to_json_value(value: object) -> Any:
    if isinstance(value, list | tuple):
        return [_to_json_value(item) for item in value]
    if isinstance(value, float) and value.is_integer():
        return int(value)  # 1 and 1.0 are the same setting
    return value if isinstance(value, str | int | float | None) else str(value)
