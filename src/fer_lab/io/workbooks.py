"""Reads the sheets of an xlsx workbook as lines of CSV, so that one parser serves both formats."""

import csv
import posixpath
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING
from xml.etree import ElementTree

from fer_lab.errors import DataError
from fer_lab.io.tables import MAX_CELLS, require_size_limit

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
MAX_XML_BYTES = 500 * 10**6
UNCALCULATED = "#UNCALCULATED!"
"""The text of a cell whose formula has no stored value, as in a workbook that a script wrote."""

# A formula whose result is the empty string has t="str".
_UNCALCULATED_CELL = re.compile(
    rb'<c r="([A-Z]+)(\d+)"(?![^>]*t="str")[^>]*><f\b[^>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)
_ARCHIVE_ERRORS = (zipfile.BadZipFile, zlib.error, KeyError, EOFError, ElementTree.ParseError)

_Position = tuple[int, int]
"""A cell's row and column, from 0."""


def read_sheets(path: Path, name: str | None = None) -> dict[str, list[str]]:
    """Return a line for each row of the sheet `name`, or else of each visible sheet, by sheet name.

    Raises:
        DataError: The file is damaged, exceeds a size limit or has no such sheet.
    """
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    require_size_limit(path)
    try:
        with zipfile.ZipFile(path) as archive, path.open("rb") as file:
            _require_xml_size_limit(path, archive)
            workbook = CalamineWorkbook.from_filelike(file)
            sheets = [
                sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet
            ]
            if name is None:
                sheets = [sheet for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
            else:
                sheets = [sheet for sheet in sheets if sheet.name.casefold() == name.casefold()]
            if not sheets:
                names = ", ".join(workbook.sheet_names)
                raise DataError(f"{path} has no sheet {name or 'that is visible'}, only {names}.")
            members = _find_sheet_members(archive)
            return {
                sheet.name: _format_lines(
                    path,
                    workbook.get_sheet_by_name(sheet.name, load_merged_cells=True),
                    archive.read(members[sheet.name]),
                )
                for sheet in sheets
            }
    except (CalamineError, *_ARCHIVE_ERRORS) as error:
        raise DataError(
            f"{path} cannot be read as an xlsx workbook: {error}. Save it as xlsx without a "
            "password, or as CSV UTF-8."
        ) from error


def _require_xml_size_limit(path: Path, archive: zipfile.ZipFile) -> None:
    members = [member for member in archive.infolist() if "/media/" not in member.filename]
    if sum(member.file_size for member in members) > MAX_XML_BYTES:
        raise DataError(f"{path} exceeds the limit of {MAX_XML_BYTES // 10**6} MB, uncompressed.")


def _find_sheet_members(archive: zipfile.ZipFile) -> dict[str, str]:
    """Return the archive member with each sheet's XML, by sheet name."""
    relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {element.attrib["Id"]: element.attrib["Target"] for element in relationships}
    return {
        sheet.attrib["name"]: posixpath.join("xl", targets[value]).lstrip("/")
        for sheet in ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
        for attribute, value in sheet.attrib.items()
        if attribute.endswith("}id")
    }


def _find_uncalculated_cells(xml: bytes) -> Iterator[_Position]:
    """Search a sheet's XML, since calamine reports such a cell as empty."""
    for match in _UNCALCULATED_CELL.finditer(xml):
        column = 0
        for letter in match[1]:
            column = column * 26 + letter - ord("A") + 1
        yield int(match[2]) - 1, column - 1


def _format_cell(value: object) -> str:
    if isinstance(value, float):
        return repr(value).removesuffix(".0")  # a workbook stores every number as a float
    return str(value)


def _format_lines(path: Path, sheet: "CalamineSheet", xml: bytes) -> list[str]:
    last_row, last_column = sheet.end or (0, 0)
    if (last_row + 1) * (last_column + 1) > MAX_CELLS:
        raise DataError(
            f"{path}: the sheet {sheet.name} has a value in row {last_row + 1:,} and one in column "
            f"{last_column + 1:,}, and so exceeds the limit of {MAX_CELLS:,} cells."
        )
    rows = sheet.to_python(skip_empty_area=False)
    for row, column in _find_uncalculated_cells(xml):
        if row < len(rows) and column <= last_column:
            rows[row][column] = UNCALCULATED
    # A value that is merged over several rows belongs to each of them.
    for (top, left), (bottom, _) in sheet.merged_cell_ranges:
        if left <= last_column:
            for row in range(top + 1, min(bottom + 1, len(rows))):
                rows[row][left] = rows[top][left]
    lines: list[str] = []
    writer = csv.writer(SimpleNamespace(write=lines.append))
    writer.writerows(map(_format_cell, row) for row in rows)
    return lines
