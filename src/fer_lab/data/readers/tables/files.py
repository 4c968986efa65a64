"""Finds the tables under `data.root`, and reads their lines."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from fer_lab.data.readers.tables.row_log import RowLog, format_value
from fer_lab.data.samples import SplitName, parse_split_alias
from fer_lab.data.splitting.given_split import select_split_files
from fer_lab.errors import ConfigError, DataError, MissingFileError
from fer_lab.io.tables import (
    WESTERN_ENCODING,
    Column,
    EncodingError,
    Header,
    decode_file,
    find_closest_header,
)
from fer_lab.io.workbooks import WORKBOOK_SUFFIXES, read_sheets

# A directory's CSV files take precedence, since a workbook beside one is usually its source.
_SUFFIX_GROUPS = ((".csv",), (".tsv", *WORKBOOK_SUFFIXES))
_UNSUPPORTED_SUFFIXES = (".xls", ".xlsb", ".ods", ".numbers", ".json", ".parquet")
_IGNORED_NAME = re.compile(r"\.|~\$|__MACOSX|sample_?submission", re.IGNORECASE)  # ~$: a lock file
_MAX_SEARCH_DEPTH = 3
_MAX_SHOWN_WORDS = 5
_ENCODING_HINT = (
    "name its code page, as in data.encoding=cp1250 (Central European), cp1251 (Cyrillic), cp1252 "
    "(Western), cp1254 (Turkish), cp932 (Japanese), gbk (Chinese) or cp949 (Korean)"
)


class TableText(NamedTuple):
    """A CSV file or a sheet, before its rows are parsed."""

    file: Path
    split: SplitName | None
    lines: list[str]
    header: Header
    log: RowLog


def _search_directory(directory: Path, depth: int = 0) -> list[Path]:
    """Return the tables in `directory`, or else those in its subdirectories."""
    entries = sorted(path for path in directory.iterdir() if not _IGNORED_NAME.match(path.name))
    for suffixes in _SUFFIX_GROUPS:
        if files := [
            path for path in entries if path.suffix.lower() in suffixes and path.is_file()
        ]:
            return files
    subdirectories = filter(Path.is_dir, entries) if depth < _MAX_SEARCH_DEPTH else ()
    return [file for path in subdirectories for file in _search_directory(path, depth + 1)]


def find_tables(root: Path) -> dict[Path, SplitName | None]:
    """Return a single table with None, or tables such as `train.csv` with their splits."""
    if not root.exists():
        raise MissingFileError(f"There is no data.root={root}. It takes a CSV or xlsx file.")
    files = _search_directory(root) if root.is_dir() else [root]
    if len(files) == 1:
        return {files[0]: None}
    tables = select_split_files(files, [file.suffix.lower() for file in files])
    if len(tables) < 2:  # as in Roboflow's train/_classes.csv
        tables = {file: split for file in files if (split := parse_split_alias(file.parent.name))}
    if len(tables) < 2:
        names = ", ".join(file.relative_to(root).as_posix() for file in files[:_MAX_SHOWN_WORDS])
        raise ConfigError(
            f"data.root={root} is not a CSV or xlsx file, nor a directory with exactly one or with "
            f"one per split, such as train.csv and test.csv. It has {names or 'none'}."
        )
    return dict(tables)


def _read_csv_lines(file: Path, encoding: str | None, log: RowLog) -> list[str]:
    try:
        decoded = decode_file(file, encoding)
    except EncodingError as error:
        raise EncodingError(f"{str(error).removesuffix('.')}, or {_ENCODING_HINT}.") from error
    if encoding is None and decoded.encoding == WESTERN_ENCODING:
        words = dict.fromkeys(
            word for word in re.findall(r"[\w\x80-\uffff]+", decoded.text) if not word.isascii()
        )
        examples = ", ".join(map(format_value, list(words)[:_MAX_SHOWN_WORDS]))
        log.notes.append(
            f"{log.table} is not UTF-8, and was read as {WESTERN_ENCODING}: {examples}. If that is "
            "misspelt, set data.encoding."
        )
    return decoded.split_lines()


def _select_sheets(sheets: dict[str, TableText], columns: Sequence[Column]) -> list[TableText]:
    """Return the sheet whose header has most of `columns`, or several that are named by split."""
    missing_counts = {
        name: len(sheet.header.list_missing_columns(columns))
        for name, sheet in sheets.items()
        if len(sheet.lines) > sheet.header.line
    }
    min_count = min(missing_counts.values(), default=0)
    names = [name for name, count in missing_counts.items() if count == min_count] or [*sheets][:1]
    if len(names) == 1:
        return [sheets[names[0]]]
    split_names = list(filter(parse_split_alias, names))
    if len(split_names) == len(names):
        return [sheets[name]._replace(split=parse_split_alias(name)) for name in names]
    if min_count == len(columns):  # the error about columns then describes the largest sheet
        return [max(sheets.values(), key=lambda sheet: len(sheet.lines))]
    raise ConfigError(
        f"{sheets[names[0]].file} has a table in several sheets: {', '.join(names)}. Name one, as "
        f"in 'data.sheet={names[0]}'."
    )


def read_table_texts(
    root: Path, columns: Sequence[Column], encoding: str | None, sheet: str | None
) -> list[TableText]:
    """Return the tables under `root`, each with the header that has most of `columns`."""
    texts = []
    for file, split in find_tables(root).items():
        name = file.relative_to(root).as_posix() if root.is_dir() else file.name
        if file.suffix.lower() in _UNSUPPORTED_SUFFIXES:
            raise DataError(f"{file} is not a CSV or xlsx file. Save or export it as one.")
        if file.suffix.lower() not in WORKBOOK_SUFFIXES:
            log = RowLog(name)
            lines = _read_csv_lines(file, encoding, log)
            texts.append(TableText(file, split, lines, find_closest_header(lines, columns), log))
            continue
        lines_by_sheet = read_sheets(file, sheet)
        sheets = {}
        for sheet_name, lines in lines_by_sheet.items():
            log = RowLog(f"{name} (sheet {sheet_name})" if len(lines_by_sheet) > 1 else name)
            header = find_closest_header(lines, columns)
            sheets[sheet_name] = TableText(file, split, lines, header, log)
        selected = _select_sheets(sheets, columns)
        if len(selected) < len(sheets):
            selected[0].log.notes.append(
                f"{selected[0].log.table} was read. data.sheet overrides it."
            )
        texts += selected
    return texts
