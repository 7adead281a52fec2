"""Apply edits of cells to a workbook.

Libraries that load and save a whole workbook drop what they do not model, such as charts and
cached values. An XLSX file is therefore edited as XML, and its other parts are copied.
"""

import copy
import io
import posixpath
import re
import zipfile
import zlib
from itertools import groupby
from operator import attrgetter

import xlsxwriter
from lxml import etree

from stimlab.errors import StimlabError, TooLargeError
from stimlab.service.notices import Notice
from stimlab.service.revision.cell_edits import CellEdit, apply_edits
from stimlab.service.revision.text_editor import align_characters, map_edits
from stimlab.service.settings import Settings
from stimlab.service.stimuli.readers.workbook import read_workbook
from stimlab.service.stimuli.source import MAX_CELLS
from stimlab.service.stimuli.table import Table

_WORKBOOK_PART = "xl/workbook.xml"
_RELATIONSHIPS_PART = "xl/_rels/workbook.xml.rels"
_MAX_PART_BYTES = 20_000_000  # the parsed tree takes about 15 times as much memory
_XML_SPACE = "{http://www.w3.org/XML/1998/namespace}space"
_IGNORED_CHARACTERS = re.compile(r"\s+|_x000D_", re.IGNORECASE)
_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,14}|-?(?:0|[1-9][0-9]*)\.[0-9]*[1-9]")
_STALE_FORMULAS_MESSAGE = (
    "The sheet has formulas, which keep their old values until a spreadsheet recalculates them. "
    "If any depends on a replaced word, open and save the revised file before you use its value."
)

type _Element = etree._Element


def is_xlsx(content: bytes) -> bool:
    file = io.BytesIO(content)
    return content.startswith(b"PK") and _WORKBOOK_PART in zipfile.ZipFile(file).namelist()


def convert_to_xlsx(file_name: str, content: bytes, settings: Settings) -> bytes:
    """Copy the values of the visible sheets, each to the row that it was in."""
    output = io.BytesIO()
    with xlsxwriter.Workbook(output, {"in_memory": True}) as workbook:
        for grid in read_workbook(file_name, content, MAX_CELLS, settings.max_file_bytes):
            try:
                sheet = workbook.add_worksheet(grid.source.sheet)
            except xlsxwriter.exceptions.XlsxInputError as error:
                raise StimlabError(f"{error} Save the file as XLSX, and submit that.") from None
            for row_number, row in zip(grid.line_numbers, grid.rows, strict=True):
                for column, cell in enumerate(row):
                    if _NUMBER.fullmatch(cell) and repr(float(cell)).removesuffix(".0") == cell:
                        sheet.write_number(row_number - 1, column, float(cell))
                    elif cell:
                        sheet.write_string(row_number - 1, column, cell)
    return output.getvalue()


def edit_workbook(
    content: bytes, table: Table, edits: list[CellEdit]
) -> tuple[bytes, list[Notice]]:
    """`edits` are sorted. An edited cell becomes an inline string, which is never evaluated."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            return _edit_archive(archive, table, edits)
    except KeyError, zipfile.BadZipFile, zlib.error, etree.XMLSyntaxError:  # calamine reads less
        raise StimlabError("part of the workbook is damaged. Save it again as XLSX.") from None


def _edit_archive(
    archive: zipfile.ZipFile, table: Table, edits: list[CellEdit]
) -> tuple[bytes, list[Notice]]:
    workbook = _parse_part(archive, _WORKBOOK_PART)
    sheet_part, strings_part = _find_parts(archive, workbook, str(table.source.sheet))
    sheet = _parse_part(archive, sheet_part)
    strings = _parse_part(archive, strings_part).findall("{*}si") if strings_part else []
    rows = {}
    row_number = 0
    for row in sheet.iterfind("{*}sheetData/{*}row"):
        row_number = int(row.get("r") or row_number + 1)
        rows[row_number] = row
    for row_index, row_edits in groupby(edits, attrgetter("row_index")):
        row = rows[table.line_numbers[row_index]]
        cells = [(cell, _read_string(cell, strings)) for cell in row.iterfind("{*}c")]
        for column, cell_edits in groupby(row_edits, attrgetter("column")):
            cell, string = _find_cell(cells, table, row_index, column)
            _write_string(cell, string, table.rows[row_index][column], list(cell_edits))

    edited_parts = {sheet_part: sheet}
    if (calculation := workbook.find("{*}calcPr")) is not None:
        calculation.set("fullCalcOnLoad", "1")
        edited_parts[_WORKBOOK_PART] = workbook
    notices = []
    if sheet.find(".//{*}c/{*}f") is not None:
        notices.append(Notice(code="stale_formulas", message=_STALE_FORMULAS_MESSAGE))
    return _write_archive(archive, edited_parts), notices


def _parse_part(archive: zipfile.ZipFile, name: str) -> _Element:
    if archive.getinfo(name).file_size > _MAX_PART_BYTES:
        raise TooLargeError(
            f"{name} in the workbook has more than {_MAX_PART_BYTES:,} bytes. Save the sheet as "
            "CSV, and submit that."
        )
    return etree.fromstring(archive.read(name), etree.XMLParser(resolve_entities=False))


def _find_parts(
    archive: zipfile.ZipFile, workbook: _Element, sheet_name: str
) -> tuple[str, str | None]:
    """Return the paths of the sheet and of the shared strings."""
    sheet = next(each for each in workbook.iter("{*}sheet") if each.get("name") == sheet_name)
    sheet_id = next(value for name, value in sheet.items() if name.endswith("}id"))
    paths = {}
    strings_path = None
    for relationship in _parse_part(archive, _RELATIONSHIPS_PART).iter("{*}Relationship"):
        path = posixpath.normpath(posixpath.join("/xl", relationship.get("Target", "")))[1:]
        paths[relationship.get("Id")] = path
        if relationship.get("Type", "").endswith("/sharedStrings") and path in archive.namelist():
            strings_path = path
    return paths[sheet_id], strings_path


def _read_string(cell: _Element, shared_strings: list[_Element]) -> _Element:
    """Return a new <is> element with the cell's value, and the fonts of its runs."""
    namespace = str(cell.tag).removesuffix("c")
    string = etree.Element(f"{namespace}is")
    value = cell.findtext("{*}v", "")
    source = shared_strings[int(value)] if value and cell.get("t") == "s" else cell.find("{*}is")
    if source is None:
        etree.SubElement(string, f"{namespace}t").text = value
    else:
        string.extend(map(copy.deepcopy, source))
    return string


def _list_text_elements(string: _Element) -> list[_Element]:
    """Phonetic guides are no part of the text."""
    return string.findall("{*}t") + string.findall("{*}r/{*}t")


def _get_text(string: _Element) -> str:
    return "".join(element.text or "" for element in _list_text_elements(string))


def _find_cell(
    cells: list[tuple[_Element, _Element]], table: Table, row_index: int, column: int
) -> tuple[_Element, _Element]:
    """Find a cell by its text, because the table lacks the sheet's empty columns."""
    keys = [_IGNORED_CHARACTERS.sub("", text) for text in table.rows[row_index][: column + 1]]
    key = keys.pop()
    matches = [pair for pair in cells if _IGNORED_CHARACTERS.sub("", _get_text(pair[1])) == key]
    location = f'{table.format_row_location(row_index)}, column "{table.columns[column]}"'
    if len(matches) <= keys.count(key):
        raise StimlabError(f"{location} is merged, or is not text. Edit the workbook itself.")
    cell, string = matches[keys.count(key)]
    if cell.find("{*}f") is not None:
        raise StimlabError(f"{location} is a formula. Edit the cells that it refers to.")
    return cell, string


def _write_string(cell: _Element, string: _Element, old_text: str, edits: list[CellEdit]) -> None:
    """A replacement gets the font of the first character that it replaces."""
    spans = list(map_edits(edits, align_characters(old_text, _get_text(string), 0)))
    run_start = 0
    for element in _list_text_elements(string):
        text = element.text or ""
        run_edits = [
            (max(0, start - run_start), end - run_start, new if start >= run_start else "")
            for start, end, new in spans
            if start < run_start + len(text) and end > run_start
        ]
        element.text = apply_edits(text, run_edits)
        element.set(_XML_SPACE, "preserve")
        run_start += len(text)
    for guide in string.findall("{*}rPh"):  # it has the old word's offsets and pronunciation
        string.remove(guide)
    cell[:] = [string]
    cell.set("t", "inlineStr")


def _write_archive(archive: zipfile.ZipFile, edited_parts: dict[str, _Element]) -> bytes:
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w") as new_archive:
        for member in archive.infolist():
            if (root := edited_parts.get(member.filename)) is None:
                data = archive.read(member)
            else:
                data = etree.tostring(root, encoding="UTF-8", standalone=True)
            new_archive.writestr(copy.copy(member), data)
    return output.getvalue()
