"""Decides which of a table's columns contain the subject, the clip and the split."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from fer_lab.data.names import CLIP_WORDS, INDIVIDUAL_WORDS, is_missing_value, parse_identifier
from fer_lab.data.readers.tables.row_log import format_value
from fer_lab.data.samples import SplitName, parse_split_alias
from fer_lab.io.tables import Row

_MIN_SPLIT_VALUE_FRACTION = 0.9  # so that a mistyped value does not hide the split column
_IDENTIFIER_SUFFIXES = "id|uid|uuid|name|no|nr|num|number|code|idx|index|file|filename|path|url"
_MIN_IDENTIFIER_COUNT = 5  # a column `animal` or `cat_id` with fewer values is a category
_AMBIGUOUS_INDIVIDUAL_WORDS = "pid|sid|face|model|cat|user"
_AMBIGUOUS_CLIP_WORDS = "youtube|group|session|seq|track"
# The values of CelebA's `partition` column.
_SPLITS_BY_PARTITION: dict[str, SplitName] = {"0": "train", "1": "validation", "2": "test"}
BOOLEANS = {
    **dict.fromkeys(("1", "1.0", "true", "yes"), True),
    **dict.fromkeys(("0", "0.0", "false", "no"), False),
}


@dataclass(frozen=True)
class ColumnRoles:
    """The name of the column with each role, or None if the table has no such column."""

    subject: str | None
    clip: str | None
    split: str | None

    def parse_split(self, row: Row) -> SplitName | None:
        """Return the row's split, or None if it has none. Raise ValueError if it is invalid."""
        if self.split is None:
            return None
        value = unicodedata.normalize("NFKC", row[self.split]).strip()
        if is_missing_value(value):
            return None
        flagged_split = parse_flag_column_name(self.split)
        if flagged_split and value.casefold() in BOOLEANS:
            other_split: SplitName = "test" if flagged_split == "train" else "train"
            return flagged_split if BOOLEANS[value.casefold()] else other_split
        if self.split == "partition" and value in _SPLITS_BY_PARTITION:
            return _SPLITS_BY_PARTITION[value]
        split = parse_split_alias(value.removesuffix("."))
        if split is None:
            raise ValueError(
                f"the split is '{format_value(value)}', and not train, validation or test"
            )
        return split


def find_column_roles(
    rows: Sequence[Row], reserved_columns: Collection[str], infer_identifiers: bool
) -> ColumnRoles:
    """Find the subject, clip and split columns from their names and values.

    Args:
        rows: At least one row.
        reserved_columns: The columns that have another role.
        infer_identifiers: If false, the only identifier column is the one named `subject`.
    """
    columns = [column for column in rows[0] if column not in reserved_columns]
    subject_column = "subject" if "subject" in columns else None
    clip_column = None
    if infer_identifiers:
        if subject_column is None or not _list_identifiers(rows, subject_column):
            subject_column = _infer_subject_column(rows, columns) or subject_column
        clip_column = _find_identifier_column(rows, columns, CLIP_WORDS, _AMBIGUOUS_CLIP_WORDS)
    # `group` is reserved, but some tables use it for the split.
    split_candidates = [*columns, "group"] if "group" in rows[0] else columns
    return ColumnRoles(subject_column, clip_column, _find_split_column(rows, split_candidates))


def get_values(rows: Sequence[Row], column: str) -> list[str]:
    return [row[column].strip().casefold() for row in rows]


def _list_identifiers(rows: Sequence[Row], column: str) -> list[str]:
    """Return the values of `column` that are neither missing nor placeholders."""
    identifiers = map(parse_identifier, get_values(rows, column))
    return [identifier for identifier in identifiers if identifier]


def _find_identifier_column(
    rows: Sequence[Row], columns: Sequence[str], words: str, ambiguous_words: str
) -> str | None:
    """Return the best of `columns` that is named by a word and an optional suffix, as `dog_id` is.

    `words` and `ambiguous_words` are regular expression alternations. The ranking prefers `words`
    to `ambiguous_words`, then a name with a suffix to one without, then the earlier word.
    """
    all_words = f"{words}|{ambiguous_words}"
    pattern = rf"(?:source)?(?P<word>{all_words})s?(?P<suffix>{_IDENTIFIER_SUFFIXES})?"
    ranks = {}
    for column in columns:
        match = re.fullmatch(pattern, re.sub(r"[\W_]", "", column))
        if match is None:
            continue
        is_ambiguous = match["word"] in ambiguous_words.split("|")
        lacks_suffix = not match["suffix"]
        min_count = _MIN_IDENTIFIER_COUNT if is_ambiguous or lacks_suffix else 1
        if len(set(_list_identifiers(rows, column))) >= min_count:
            word_index = all_words.split("|").index(match["word"])
            ranks[column] = (is_ambiguous, lacks_suffix, word_index)
    return min(ranks, key=lambda column: ranks[column], default=None)


def _infer_subject_column(rows: Sequence[Row], columns: Sequence[str]) -> str | None:
    named_column = _find_identifier_column(
        rows, columns, INDIVIDUAL_WORDS, _AMBIGUOUS_INDIVIDUAL_WORDS
    )
    if named_column:
        return named_column
    # A plain `id` or `name` identifies an individual only if its values repeat.
    for column in ("id", "name"):
        if column in columns:
            identifiers = _list_identifiers(rows, column)
            if _MIN_IDENTIFIER_COUNT <= len(set(identifiers)) <= len(identifiers) / 2:
                return column
    return None


def _find_split_column(rows: Sequence[Row], columns: Sequence[str]) -> str | None:
    """Return `split`, or else the first of `columns` in which nearly all values denote splits."""
    if "split" in columns:
        return "split"
    for column in columns:
        counts = Counter(get_values(rows, column))
        counts = Counter({value: counts[value] for value in counts if not is_missing_value(value)})
        if column == "partition" and counts.keys() >= _SPLITS_BY_PARTITION.keys():
            valid_values = list(_SPLITS_BY_PARTITION)
        elif _is_split_flag(rows, column):
            valid_values = list(BOOLEANS)
        else:
            valid_values = list(filter(parse_split_alias, counts))
        valid_count = sum(counts[value] for value in valid_values)
        if valid_count >= max(_MIN_SPLIT_VALUE_FRACTION * counts.total(), 1):
            return column
    return None


def _is_split_flag(rows: Sequence[Row], column: str) -> bool:
    """Return whether `column` has Booleans that mark one split, as `is_test` does."""
    split = parse_flag_column_name(column)
    if split is None:
        return False
    flags = [BOOLEANS.get(value) if value else False for value in get_values(rows, column)]
    if not {True, False}.issubset(flags):
        return False
    # An `is_valid` that is true for most rows marks the usable ones, not the validation split.
    return split == "train" or flags.count(True) <= len(flags) / 2


def parse_flag_column_name(column: str) -> SplitName | None:
    """Return the split in a column name such as `is_test` or `train`."""
    return parse_split_alias(re.sub(r"^is[-_ ]?", "", column))
