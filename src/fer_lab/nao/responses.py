"""Parses the YAML file that maps each expression to the robot's response.

The file is read as YAML nodes rather than values. Nodes keep their line numbers and duplicate
keys, and a class named `no` stays a string.
"""

import difflib
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import yaml

from fer_lab.errors import DataError, MissingFileError

DEFAULT_RESPONSES_PATH = Path(__file__).with_name("default_responses.yaml")
_POSTURES = "Crouch LyingBack LyingBelly Sit SitRelax Stand StandInit StandZero".split()
_KEYS = ("say", "posture", "behavior", "also")


@dataclass(frozen=True)
class Response:
    """A sentence to say, a posture to take and an installed behavior to run. Each is optional."""

    say: str | None = None
    posture: str | None = None
    behavior: str | None = None


class _NodeError(Exception):
    """An invalid node. `read_responses` adds the file's path to the message."""

    def __init__(self, node: yaml.Node, problem: str) -> None:
        super().__init__(f"line {node.start_mark.line + 1}: {problem}")


def _normalize_name(name: str) -> str:
    """Remove differences of case, Unicode form, whitespace, hyphens and underscores."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name).casefold())


def _parse_string(node: yaml.Node, description: str) -> str:
    """Return the node's text, which is empty for null. An error names it by `description`."""
    if not isinstance(node, yaml.ScalarNode):
        raise _NodeError(node, f"{description} must be a string. Put it in quotes")
    return "" if node.tag.endswith(":null") else str(node.value).strip()


def _parse_key(node: yaml.Node) -> str:
    key = _normalize_name(_parse_string(node, "a key")).replace("behaviour", "behavior")
    if key not in _KEYS:
        matches = difflib.get_close_matches(key, _KEYS, 1)
        suggestion = f". Did you mean {matches[0]}" if matches else ""
        raise _NodeError(node, f"{node.value} is not one of {', '.join(_KEYS)}{suggestion}")
    return key


def _parse_fields(name_node: yaml.Node, entry_node: yaml.Node) -> dict[str, yaml.Node]:
    """Return the value nodes of one expression's entry, by key."""
    if not isinstance(entry_node, yaml.MappingNode):
        raise _NodeError(
            name_node, f"{name_node.value} needs say, posture or behavior, indented below it"
        )
    fields = {}
    for key_node, value_node in entry_node.value:
        key = _parse_key(key_node)
        if key in fields:
            raise _NodeError(key_node, f"{name_node.value} has {key} twice")
        fields[key] = value_node
    return fields


def _parse_posture(node: yaml.Node) -> str:
    """Return the posture's name as NAOqi spells it."""
    name = _parse_string(node, "posture")
    for posture in _POSTURES:
        if _normalize_name(posture) == _normalize_name(name):
            return posture
    raise _NodeError(node, f"{name} is not one of {', '.join(_POSTURES)}")


def _parse_response(name_node: yaml.Node, fields: dict[str, yaml.Node]) -> Response:
    strings = {key: _parse_string(node, key) for key, node in fields.items()}
    actions = {key: value for key, value in strings.items() if value}
    if not actions:
        raise _NodeError(name_node, f"{name_node.value} needs say, posture or behavior")
    if "posture" in actions:
        actions["posture"] = _parse_posture(fields["posture"])
    return Response(**actions)


def _parse_aliases(also_node: yaml.Node) -> Iterator[tuple[yaml.Node, str]]:
    """Yield each name in `also` with its node. It is a list, or a comma-separated string."""
    nodes = also_node.value if isinstance(also_node, yaml.SequenceNode) else [also_node]
    for node in nodes:
        for alias in _parse_string(node, "each name in also").split(","):
            if alias.strip():
                yield node, alias.strip()


def _parse_entries(root: yaml.MappingNode) -> dict[str, Response]:
    """Return the responses by the normalized form of each name and alias."""
    responses: dict[str, Response] = {}
    for name_node, entry_node in root.value:
        fields = _parse_fields(name_node, entry_node)
        also_node = fields.pop("also", None)
        response = _parse_response(name_node, fields)
        names = [(name_node, _parse_string(name_node, "an expression"))]
        if also_node is not None:
            names += _parse_aliases(also_node)
        for node, name in names:
            # One entry may repeat a name, but two entries may not share one.
            if responses.setdefault(_normalize_name(name), response) is not response:
                raise _NodeError(node, f"{name} has a response already")
    return responses


def _read_root_node(path: Path) -> yaml.MappingNode:
    try:
        root = yaml.compose(path.read_bytes(), yaml.SafeLoader)
    except OSError as error:
        raise MissingFileError(f"responses={path} cannot be read: {error.strerror}.") from error
    except yaml.reader.ReaderError as error:
        raise DataError(f"{path} is not UTF-8 text ({error.reason}). Save it as UTF-8.") from error
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        raise DataError(
            f"{path}, line {line}: {error.problem}. Indent with spaces, and quote text that "
            "contains a colon."
        ) from error
    if not isinstance(root, yaml.MappingNode):
        raise DataError(
            f"{path} must map expressions to responses, as {DEFAULT_RESPONSES_PATH} does."
        )
    return root


def read_responses(path: Path, classes: Sequence[str]) -> dict[str, Response]:
    """Return the response of each of `classes` that has one in the file. At least one must."""
    try:
        entries = _parse_entries(_read_root_node(path))
    except _NodeError as error:
        raise DataError(f"{path}, {error}.") from error
    responses = {
        name: entries[_normalize_name(name)] for name in classes if _normalize_name(name) in entries
    }
    if not responses:
        raise DataError(
            f"{path} has no response to any of this run's classes: {', '.join(classes)}. Copy it, "
            "add them, and set responses to the copy's path."
        )
    return responses
