"""Finds which level of a directory tree names the class.

Both `<class>/<individual>/` and `<individual>/<class>/` are common, and either may lie under
batch directories.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from fer_lab.data.names import is_batch_name, is_expression_name, is_numbered_individual
from fer_lab.errors import ConfigError

_MIN_OUTER_EXPRESSION_FRACTION = 0.25  # of the outer names, for that level to be the class
_MIN_INNER_EXPRESSION_FRACTION = 0.5  # of the inner names, for the outer level to be skipped


def _compute_fraction(names: set[str], predicate: Callable[[str], bool]) -> float:
    return sum(map(predicate, names)) / len(names)


def _is_majority(names: set[str], predicate: Callable[[str], bool]) -> bool:
    return _compute_fraction(names, predicate) > 0.5


def _is_crossed_layout(outer_names: set[str], parents_by_name: Mapping[str, set[str]]) -> bool:
    """Return whether few inner names recur under most outer ones, as classes under individuals."""
    all_recur = all(len(parents) > len(outer_names) / 2 for parents in parents_by_name.values())
    return all_recur and 2 <= len(parents_by_name) < len(outer_names)


def find_class_level(directories: Sequence[Sequence[str]], root: Path) -> int:
    """Return the index of the class name in each file's directories.

    Args:
        directories: Each file's directory names, outermost first, without splits or wrappers.
        root: The dataset's directory, for the error message.

    Raises:
        ConfigError: Either of two levels could be the class.
    """
    nested_paths = [names for names in directories if len(names) > 1]
    if len(nested_paths) <= len(directories) / 2:
        return 0
    parents_by_name = defaultdict(set)
    for names in nested_paths:
        parents_by_name[names[1].casefold()].add(names[0].casefold())
    outer_names = {names[0].casefold() for names in nested_paths}
    inner_names = set(parents_by_name)

    outer_expression_fraction = _compute_fraction(outer_names, is_expression_name)
    inner_expression_fraction = _compute_fraction(inner_names, is_expression_name)
    if outer_expression_fraction >= max(inner_expression_fraction, _MIN_OUTER_EXPRESSION_FRACTION):
        return 0
    if _is_majority(inner_names, is_batch_name):
        return 0
    if (
        inner_expression_fraction >= _MIN_INNER_EXPRESSION_FRACTION
        or _is_majority(outer_names, is_numbered_individual)
        or _is_majority(outer_names, is_batch_name)
    ):
        return 1 + find_class_level([names[1:] for names in nested_paths], root)
    has_inner_individuals = any(map(is_numbered_individual, inner_names))
    if _is_crossed_layout(outer_names, parents_by_name) and not has_inner_individuals:
        raise ConfigError(
            f"{root} has {len(outer_names)} directories ({', '.join(sorted(outer_names)[:3])}, "
            f"...) that share the subdirectories {', '.join(sorted(inner_names)[:5])}. Set "
            "data.class_level=1 if the former are the classes, or data.class_level=2 if the "
            "subdirectories are."
        )
    return 0
