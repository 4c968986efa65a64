"""Quotes command-line values for Hydra, so that users need only the shell's quoting."""

import re
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from fer_lab.errors import ConfigError

_SINGLE_TEXT_KEYS = set(
    "out cache data.subject run responses input annotated plot clips training_data".split()
)
_SWEEPABLE_PATH_KEYS = set(
    "data.root split.from data.images model.backbone crop.weights crop.landmarks".split()
)
_OVERRIDE = re.compile(r"([+~]*)([\w.]+)=(.*)", re.DOTALL)
_ALREADY_QUOTED = re.compile(r"(['\"]).*\1|null")


def escape_interpolation(text: str) -> str:
    """Escape `${`, which OmegaConf would otherwise resolve."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def quote_value(text: str) -> str:
    """Return an override's value that Hydra reads as exactly `text`."""
    return QuotedString(escape_interpolation(text), Quote.single).with_quotes()


def _is_valid_override(argument: str) -> bool:
    try:
        OverridesParser.create().parse_override(argument)
    except HydraException:
        return False
    return True


def _split_run_paths(value: str) -> list[str]:
    if Path(value).exists():
        return [value]
    if value.startswith("[") and value.endswith("]"):
        value = value[1:-1]
    return [path.strip(" '\"") for path in value.split(",")]


def quote_for_hydra(argument: str, sweeping: bool) -> str:
    """Quote the value of a `key=value` argument if it is a path, or is not in Hydra's grammar.

    With `sweeping`, commas separate the values of a sweep, unless the path exists.
    """
    match = _OVERRIDE.fullmatch(argument)
    if not match:
        return argument
    prefix, key, value = match.groups()
    if not value:
        raise ConfigError(f"{key}= has no value.")
    if _ALREADY_QUOTED.fullmatch(value):
        return argument
    if key == "runs":
        return f"{prefix}{key}=[{','.join(map(quote_value, _split_run_paths(value)))}]"
    is_text = key in _SINGLE_TEXT_KEYS | _SWEEPABLE_PATH_KEYS
    if not is_text and _is_valid_override(argument):
        return argument
    is_sweep = sweeping and key not in _SINGLE_TEXT_KEYS and not Path(value).exists()
    values = value.split(",") if is_sweep else [value]
    quoted = [item if item == "null" else quote_value(item) for item in values]
    return f"{prefix}{key}={','.join(quoted)}"
