"""Reads a table's labels from one column or from one-hot columns, and finds mistyped ones."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from difflib import SequenceMatcher
from itertools import compress

from fer_lab.data.names import is_expression_name, is_missing_value
from fer_lab.data.readers.tables.columns import BOOLEANS, get_values, parse_flag_column_name
from fer_lab.data.readers.tables.row_log import RowLog, format_value
from fer_lab.data.samples import MAX_CLASSES, SPLIT_NAMES
from fer_lab.errors import ConfigError
from fer_lab.io.tables import Row

_ONE_HOT_VALUES = {**BOOLEANS, "x": True, "": False}
_UNLABELLED_COLUMNS = ("unlabeled", "unlabelled")  # Roboflow exports this as a class
_MIN_ONE_HOT_FRACTION = 0.8  # below it, the binary columns are independent attributes
_MIN_EXPRESSION_FRACTION = 1 / 3  # of a label column's cells; not every expression is known
_MAX_STRAY_FRACTION = 0.2  # of the table's rows, and of the rows of the class that was meant
_MAX_COMPARED_LENGTH = 100
_MAX_CONFLICT_FRACTION = 0.05
_SIGN = re.compile(r"[+<>]|^-|-$")
_NUMBER = re.compile(r"[-+]?[\d.]+")
_MIN_SIMILARITY = 0.7
_MIN_WORD_LENGTH = 4  # shorter words that differ by one letter are often distinct: sad and mad


def drop_conflicting_rows(rows: list[Row], columns: Sequence[str], log: RowLog) -> list[Row]:
    """Reject the few rows that break a one-to-one correspondence between the label `columns`.

    Rows with a missing value in any of `columns` are kept.

    Raises:
        ConfigError: The columns do not correspond.
    """
    if len(columns) < 2:
        return rows
    combinations = list(zip(*(get_values(rows, column) for column in columns), strict=True))
    used_values: set[tuple[int, str]] = set()
    conflicts = set()
    for values, _ in Counter(combinations).most_common():
        if any(map(is_missing_value, values)):
            continue
        if used_values.isdisjoint(enumerate(values)):
            used_values.update(enumerate(values))
        else:
            conflicts.add(values)
    if sum(values in conflicts for values in combinations) > _MAX_CONFLICT_FRACTION * len(rows):
        raise ConfigError(
            f"{log.table} has several columns that could be the label: {', '.join(columns)}. "
            f"Name one, as in data.label_column={columns[-1]}."
        )
    consistent_rows = []
    for row, values in zip(rows, combinations, strict=True):
        if values in conflicts:
            log.reject_row(row, f"its {' and '.join(columns)} disagree")
        else:
            consistent_rows.append(row)
    return consistent_rows


def _parse_flag(cell: str) -> bool | None:
    return _ONE_HOT_VALUES.get(cell.strip().casefold())


def _list_binary_columns(rows: Sequence[Row]) -> list[str]:
    columns = []
    for column in rows[0]:
        flags = [_parse_flag(row[column]) for row in rows if row[column].strip()]
        is_binary = flags.count(None) <= (1 - _MIN_ONE_HOT_FRACTION) * len(flags)
        if flags and is_binary and column != "path" and not parse_flag_column_name(column):
            columns.append(column)
    return columns


def _remove_attribute_columns(rows: Sequence[Row], columns: list[str]) -> list[str]:
    """Remove the binary columns, such as `outdoor`, that are mostly set beside an expression's."""
    expressions = list(filter(is_expression_name, columns))
    if len(expressions) < 2:
        return columns
    has_expression = [any(_parse_flag(row[column]) for column in expressions) for row in rows]

    def is_attribute(column: str) -> bool:
        overlaps = list(compress(has_expression, (_parse_flag(row[column]) for row in rows)))
        return sum(overlaps) > len(overlaps) / 2

    return [column for column in columns if column in expressions or not is_attribute(column)]


def _has_expression_values(rows: Sequence[Row], column: str) -> bool:
    counts = Counter(get_values(rows, column)).most_common(MAX_CLASSES)
    return sum(
        count for value, count in counts if _is_expression(value)
    ) > _MIN_EXPRESSION_FRACTION * len(rows)


def find_one_hot_columns(rows: Sequence[Row], is_expected: bool) -> list[str]:
    """Return the binary columns if they mark one class in most rows, or if that `is_expected`."""
    columns = _remove_attribute_columns(rows, _list_binary_columns(rows))
    if is_expected:
        return columns
    if not any(map(is_expression_name, columns)) and any(
        _has_expression_values(rows, column) for column in rows[0]
    ):
        return []  # `male` and `female`, beside a label column with an unusual name
    counts = Counter(sum(bool(_parse_flag(row[column])) for column in columns) for row in rows)
    is_one_hot = counts[1] >= max(_MIN_ONE_HOT_FRACTION * (len(rows) - counts[0]), len(rows) / 2)
    return columns if is_one_hot and len(columns) > 1 else []


def decode_one_hot_row(row: Row, classes_by_column: Mapping[str, str]) -> Row:
    """Replace the one-hot cells by `label`. Raise ValueError unless at most one is set."""
    labels = []
    for column, class_name in classes_by_column.items():
        cell = row.pop(column)
        flag = _parse_flag(cell)
        if flag is None:
            raise ValueError(f"{class_name} is '{format_value(cell)}', and not 0 or 1")
        if flag and column not in _UNLABELLED_COLUMNS:
            labels.append(class_name)
    if len(labels) > 1:
        raise ValueError(f"it has several labels: {', '.join(labels)}")
    row["label"] = "".join(labels)
    return row


def _is_one_edit_apart(first: str, second: str) -> bool:
    """Return whether one insertion, deletion, substitution or swap turns one into the other."""
    if first == second:
        return False
    pairs = enumerate(zip(first, second, strict=False))
    start = next((index for index, (a, b) in pairs if a != b), min(len(first), len(second)))
    first, second = first[start:], second[start:]
    is_swap = first[:2] == second[1::-1] and first[2:] == second[2:]
    return is_swap or first[1:] in (second, second[1:]) or first == second[1:]


def _is_misspelling(label: str, class_name: str) -> bool:
    """Return whether the two differ only in punctuation, or by one edit in one long word."""
    words, class_words = (re.findall(r"[^\W_]+", name.casefold()) for name in (label, class_name))
    if "".join(words) == "".join(class_words):  # a sign is not punctuation: -1, pain+
        return "".join(words).isalpha() and not any(map(_SIGN.search, (label, class_name)))
    if len(words) != len(class_words):
        return False
    differences = [pair for pair in zip(words, class_words, strict=True) if pair[0] != pair[1]]
    if len(differences) != 1:
        return False
    [(word, class_word)] = differences
    is_long_word = len(class_word) >= _MIN_WORD_LENGTH and (word + class_word).isalpha()
    if not is_long_word or is_expression_name(word) or not _is_one_edit_apart(word, class_word):
        return False
    # A difference at either end often marks another class: typical and atypical, typeA and typeB.
    return is_expression_name(class_word) or (word[0], word[-1]) == (class_word[0], class_word[-1])


def _find_similar_class(label: str, classes: Sequence[str]) -> str | None:
    def compute_similarity(class_name: str) -> float:
        names = (label.casefold(), class_name.casefold())
        if re.fullmatch(rf"(no[nt]?|un)[-_ ]?{re.escape(names[1])}", names[0]):
            return 0
        return 1 if _is_one_edit_apart(*names) else SequenceMatcher(None, *names).ratio()

    closest_class = max(classes, key=compute_similarity)
    return closest_class if compute_similarity(closest_class) >= _MIN_SIMILARITY else None


def _is_expression(label: str) -> bool:
    word = re.sub(r"[-_ ]", "", label)
    return word.isalpha() and is_expression_name(word)


def find_stray_labels(counts: Counter[str]) -> dict[str, str | None]:
    """Return the labels that are probably not classes, each with the class meant, if one is likely.

    A stray label is a misspelling of a far larger class, or has too few rows for the three splits
    and is neither a number nor another expression.
    """
    if len(counts) > 10 * MAX_CLASSES:  # the column has no classes, which is reported later
        return {}
    stray_labels: dict[str, str | None] = {}
    large_classes = [name for name, _ in counts.most_common(MAX_CLASSES)]
    for label, count in counts.items():
        classes = [name for name in large_classes if count <= _MAX_STRAY_FRACTION * counts[name]]
        if misspelt_classes := [name for name in classes if _is_misspelling(label, name)]:
            stray_labels[label] = misspelt_classes[0]
        elif count < len(SPLIT_NAMES) and classes and not _NUMBER.fullmatch(label):
            similar_class = _find_similar_class(label[:_MAX_COMPARED_LENGTH], classes)
            if similar_class or not _is_expression(label):
                stray_labels[label] = similar_class
    stray_count = sum(counts[label] for label in stray_labels)
    return stray_labels if stray_count <= _MAX_STRAY_FRACTION * counts.total() else {}
