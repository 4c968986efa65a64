"""Reads the keys under `search`, and checks them against the search space."""

from dataclasses import replace
from typing import Any

from fer_lab.errors import ConfigError
from fer_lab.search.settings import SearchSettings
from fer_lab.search.space import Space
from fer_lab.validation import ConfigNode, build_settings, require_mapping

_DEFAULT_ENSEMBLE_SIZE = 8


def _check_initial_point(point: dict[str, Any], key: str, space: Space) -> None:
    for name, value in point.items():
        if name not in space.defaults:
            raise ConfigError(f"{key}: {name} is not in model.params: {', '.join(space.defaults)}.")
        if name not in space.dimensions:
            if value != space.defaults[name]:
                raise ConfigError(f"{key}: {name} is not searched, so it cannot be {value}.")
        elif not space.dimensions[name].contains(value):
            raise ConfigError(f"{key}: {name}={value} lies outside model.space.{name}.")


def read_search_settings(node: ConfigNode, model: ConfigNode, space: Space) -> SearchSettings:
    """A null `initial_points` in `node` stands for the portfolio in `model`."""
    values = dict(node)
    if values.get("ensemble_size", 1) is None:
        # With a subset, every member would have to be trained again on all images.
        values["ensemble_size"] = 1 if values.get("subset") else _DEFAULT_ENSEMBLE_SIZE
    uses_portfolio = values.get("initial_points", ()) is None
    if uses_portfolio:
        del values["initial_points"]
    settings = build_settings(SearchSettings, values, "search")
    for index, point in enumerate(settings.initial_points):
        _check_initial_point(point, f"search.initial_points[{index}]", space)
    if not uses_portfolio:
        return settings
    # A portfolio is moved to the nearest points of the space, which a user may have changed.
    portfolio = [
        require_mapping(point, "model.portfolio") for point in model.get("portfolio") or ()
    ]
    return replace(settings, initial_points=tuple(portfolio[: settings.population]))
