"""Reads and writes CSV files that may pass through a spreadsheet.

A text cell that a spreadsheet would evaluate as a formula is written with a leading apostrophe,
which reading removes.
"""

import codecs
import csv
import io
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate, islice, zip_longest
from pathlib import Path
from typing import NamedTuple, NoReturn

from fer_lab.errors import DataError
from fer_lab.io.files import open_atomic_file

MAX_BYTES = 200 * 10**6
MAX_ROWS = 500_000
MAX_CELLS = 25_000_000
MAX_HEADER_LINE = 50
"""The last line number at which a header is searched for."""
Column = str | tuple[str, ...]
"""A required column's name, or its alternative names."""

_FORMULA_PATTERN = re.compile(r"'*(?![-+][\d.]+$)[-+=@\t\r]")
_SEPARATORS = ",;\t"
_MAX_HEADER_CHARACTERS = 10_000
_MAX_HEADER_HEIGHT = 12  # lines
_MAX_NAMES_IN_MESSAGE = 12
_MAX_RETRIED_LINES = 10 * MAX_ROWS  # bounds the time that unclosed quotes can cost
WESTERN_ENCODING = "cp1252"
# Almost any bytes are valid cp1252. Those of another code page give rare characters, or a run of
# accented letters.
_NON_WESTERN_TEXT = re.compile(
    r"[^\0-\x7f\xa0À-ÏÑ-ÖØ-Üß-ïñ-öø-üœ€°ºª§«»…\u2013\u2014\u2018\u2019\u201c-\u201e"
    r"©®™±µ²·•÷\xd7\xb4]"
    r"|[^\0-\x7f]{4}|(?<![a-zA-Z])[^\0-\x7f]{2,3}(?![a-zA-Z])|œ(?![a-z])"
)


class EncodingError(DataError):
    """A file's bytes are not text in the expected encoding."""


def _escape_formula(cell: object) -> object:
    if isinstance(cell, str) and _FORMULA_PATTERN.match(cell):
        return "'" + cell
    return cell


def _unescape_formula(cell: str) -> str:
    if cell.startswith("'") and _FORMULA_PATTERN.match(cell):
        return cell[1:]
    return cell


@contextmanager
def open_table(
    path: Path, columns: Sequence[str] = ()
) -> Iterator[Callable[[Mapping[str, object]], None]]:
    """Write `path` atomically. Yield a function that adds a row.

    The header is `columns`, or by default the keys of the first row.
    """
    with open_atomic_file(path) as file:
        writer = csv.writer(codecs.getwriter("utf-8")(file, "backslashreplace"))
        has_header = bool(columns)
        if columns:
            writer.writerow(columns)

        def write_row(row: Mapping[str, object]) -> None:
            nonlocal has_header
            if not has_header:
                writer.writerow(map(_escape_formula, row.keys()))
                has_header = True
            writer.writerow(map(_escape_formula, row.values()))

        yield write_row


def write_table(path: Path, rows: Iterable[Mapping[str, object]]) -> None:
    """Write `rows`, which must all have the same keys in the same order."""
    with open_table(path) as write_row:
        for row in rows:
            write_row(row)


def read_table(path: Path) -> list[dict[str, str]]:
    """Read a table that `write_table` wrote."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = [list(map(_unescape_formula, row)) for row in csv.reader(file) if any(row)]
    return [dict(zip(rows[0], row, strict=False)) for row in rows[1:]]


class Row(dict[str, str]):
    """A row's cells by column name, in lower case. Every row of a table has every column.

    Attributes:
        line: The number of the row's first line, from 1.
        is_short: Whether the row has fewer cells than the header.
    """

    __slots__ = ("is_short", "line")

    def __init__(self, cells: Iterable[tuple[str, str]], line: int, is_short: bool = False) -> None:
        super().__init__(cells)
        self.line = line
        self.is_short = is_short


@dataclass(frozen=True)
class Header:
    """The header row of a table.

    Attributes:
        names: The column names, in lower case. A column whose name is "" is not read.
        titles: The column names as they are written.
        separator: The character between cells.
        line: The number of the header's last line, from 1.
        is_padded: Whether a space follows a separator.
    """

    names: list[str]
    titles: list[str]
    separator: str
    line: int
    is_padded: bool

    def list_missing_columns(self, columns: Sequence[Column]) -> list[str]:
        """Return the first name of each of `columns` that the header lacks."""
        alternatives = [(column,) if isinstance(column, str) else column for column in columns]
        return [names[0] for names in alternatives if set(names).isdisjoint(self.names)]

    def describe_missing_columns(self, table: object, missing: Sequence[str]) -> str:
        message = f"{table} has no header row with the column(s) {' and '.join(missing)}."
        if titles := list(filter(None, self.titles)):
            message += f" Its header has {', '.join(titles[:_MAX_NAMES_IN_MESSAGE])[:500]}."
        return message

    def require_unique_names(self, table: object) -> None:
        for name in self.names:
            if name and self.names.count(name) > 1:
                raise DataError(f"{table} has two columns named {name}.")


def normalize_column_name(title: str) -> str:
    return re.sub(r"\s*\n\s*", " ", unicodedata.normalize("NFC", title).strip().lower())


def _parse_header(lines: Sequence[str], start: int, separator: str) -> Header:
    """Parse the record at index `start`. It spans several lines if a title has a line break."""
    record = [line[:_MAX_HEADER_CHARACTERS] for line in lines[start : start + _MAX_HEADER_HEIGHT]]
    quote_counts = accumulate(line.count('"') for line in record)
    height = next((number for number, count in enumerate(quote_counts, 1) if count % 2 == 0), 1)
    reader = csv.reader(record[:height], delimiter=separator, skipinitialspace=True)
    try:
        titles = [cell.strip() for cell in next(reader, [])]
    except csv.Error:  # a cell has a line break, and `separator` is not the table's
        titles = []
    names = list(map(normalize_column_name, titles))
    is_padded = any(f"{separator} " in line for line in record[: reader.line_num])
    return Header(names, titles, separator, start + reader.line_num, is_padded)


def find_closest_header(lines: Sequence[str], columns: Sequence[Column]) -> Header:
    """Return the first line that names most of `columns`, separated by comma, semicolon or tab."""

    def rank_header(header: Header) -> tuple[int, bool]:
        return len(header.list_missing_columns(columns)), sum(map(bool, header.names)) < 2

    headers = (
        _parse_header(lines, start, separator)
        for start in range(min(len(lines), MAX_HEADER_LINE) or 1)
        for separator in _SEPARATORS
    )
    return min(headers, key=rank_header)


def find_header(path: Path, lines: Sequence[str], columns: Sequence[Column]) -> Header:
    """Return the first of `lines` that names all `columns`, which are in lower case.

    Raises:
        DataError: No line has all `columns`, or the header has a duplicate name.
    """
    header = find_closest_header(lines, columns)
    if missing := header.list_missing_columns(columns):
        raise DataError(header.describe_missing_columns(path, missing))
    header.require_unique_names(path)
    return header


class DecodedText(NamedTuple):
    text: str
    encoding: str

    def split_lines(self) -> list[str]:
        """Split at CR, LF and CRLF only, which all become LF."""
        return io.StringIO(self.text, newline=None).readlines()


def require_size_limit(path: Path) -> None:
    if path.stat().st_size > MAX_BYTES:
        raise DataError(f"{path} is larger than {MAX_BYTES // 10**6} MB, the limit for a table.")


def decode_file(path: Path, encoding: str | None = None) -> DecodedText:
    """Read a text file of at most `MAX_BYTES`. A byte order mark overrides `encoding`.

    Args:
        path: The file.
        encoding: None means UTF-8, or else Western European text in cp1252. Other code pages are
            not guessed: a few class names are too little text to distinguish them.

    Raises:
        EncodingError: The file is not in that encoding.
    """
    from bs4.dammit import UnicodeDammit

    require_size_limit(path)
    encodings = [codecs.lookup(encoding).name] if encoding else ["utf-8", WESTERN_ENCODING]
    # Latin-1 accepts any bytes, so the library stops there and never guesses or replaces.
    content = path.read_bytes() or b"\n"  # it logs a decoding error for empty input
    decoded = UnicodeDammit(content, user_encodings=[*encodings, "latin-1"])
    text, used_encoding = decoded.unicode_markup or "", decoded.original_encoding or "utf-8"
    is_assumed = encoding is None and used_encoding == WESTERN_ENCODING
    if used_encoding not in (*encodings, decoded.detector.sniffed_encoding) or (
        is_assumed and _NON_WESTERN_TEXT.search(text)
    ):
        expected = encoding or "UTF-8, UTF-16 or Western European (cp1252)"
        raise EncodingError(f"{path} is not {expected} text. Save it as CSV UTF-8.")
    return DecodedText(text, used_encoding)


def read_text(path: Path) -> str:
    """Read a UTF-8 file of at most `MAX_BYTES`, without its byte order mark."""
    require_size_limit(path)
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise DataError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def _iterate_records(
    lines: Sequence[str], header: Header, reject: Callable[[int, str], None]
) -> Iterator[tuple[int, list[str]]]:
    """Yield the first line number and the cells of each record after the header."""
    consumed_count = header.line
    retried_count = 0
    while consumed_count < len(lines):
        offset = consumed_count
        reader = csv.reader(
            map(lines.__getitem__, range(offset, len(lines))),
            delimiter=header.separator,
            skipinitialspace=header.is_padded,
            strict=True,
        )
        try:
            for cells in reader:
                yield consumed_count + 1, cells
                consumed_count = offset + reader.line_num
        except csv.Error as error:
            # An unclosed quote has consumed the following lines, so parse those again.
            consumed_count += 1
            reject(consumed_count, f"{error}; check its quotes")
            retried_count += offset + reader.line_num - consumed_count
            if retried_count > _MAX_RETRIED_LINES:
                raise csv.Error(f"too many unclosed quotes, as in line {consumed_count}") from error


def parse_rows(
    table: object, lines: Sequence[str], header: Header, reject: Callable[[int, str], None]
) -> list[Row]:
    """Return the non-blank rows after `header`.

    Args:
        table: The table that error messages name.
        lines: All lines of the table.
        header: Its header.
        reject: Is called with the line number of each malformed row, and the reason.

    Raises:
        DataError: The table exceeds `MAX_ROWS` or `MAX_CELLS`.
    """
    names = header.names
    named_width = max((index + 1 for index, name in enumerate(names) if name), default=1)
    max_row_count = min(MAX_ROWS, MAX_CELLS // named_width)
    all_records = _iterate_records(lines, header, reject)
    non_blank_records = (record for record in all_records if "".join(record[1]).strip())
    try:
        records = list(islice(non_blank_records, max_row_count + 1))
    except csv.Error as error:
        raise DataError(f"{table} has {error}.") from error
    if len(records) > max_row_count:
        raise DataError(f"{table} exceeds the limit of {MAX_ROWS:,} rows or {MAX_CELLS:,} cells.")
    # Spaces belong to a value, unless the header shows that they are padding.
    padding = " " if header.is_padded else ""
    rows = []
    for line, cells in records:
        if "".join(cells[len(names) :]).strip():
            reject(line, f"it has more cells than the header's {len(names)}")
            continue
        values = [_unescape_formula(cell.strip(padding)) for cell in cells]
        pairs = zip_longest(names, values, fillvalue="")
        rows.append(Row((pair for pair in pairs if pair[0]), line, len(cells) < named_width))
    return rows


def read_edited_table(path: Path, columns: Sequence[Column]) -> list[Row]:
    """Read a CSV file with `columns` that a user or a spreadsheet wrote. Every row must parse."""

    def raise_error(line: int, reason: str) -> NoReturn:
        raise DataError(f"{path}, line {line}: {reason}.")

    lines = decode_file(path).split_lines()
    return parse_rows(path, lines, find_header(path, lines, columns), raise_error)
