"""A script that reads a workbook from standard input and writes its cells as JSON.

Its arguments are those of `main`. Its output has [name, rows, row numbers] for each visible sheet.
"""

import datetime
import io
import json
import sys
from typing import Any

from python_calamine import (
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    MergedCellsNotSupported,
    SheetVisibleEnum,
)

type CellRange = tuple[tuple[int, int], tuple[int, int]]  # first and last (row, column), inclusive


def format_cell(cell: object) -> str:
    match cell:
        case str():
            return cell.replace("\0", "")
        case bool():
            return str(cell).upper()
        case float() if cell.is_integer() and abs(cell) < 1e16:
            return str(int(cell))
        case datetime.datetime() if cell.time() == datetime.time():
            return str(cell.date())
        case CellError():
            return cell.value
    return str(cell)


def open_sheet(workbook: CalamineWorkbook, name: str) -> tuple[CalamineSheet, list[CellRange]]:
    """Return the sheet and its merged ranges."""
    try:
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=True)
        return sheet, sheet.merged_cell_ranges or []
    except MergedCellsNotSupported:  # ODS
        return workbook.get_sheet_by_name(name, load_merged_cells=False), []


def read_sheet(
    sheet: CalamineSheet, merged_ranges: list[CellRange], max_rows: int
) -> tuple[list[list[str]], list[int]]:
    """Return at most `max_rows + 1` non-blank rows, and their 1-based numbers in the sheet."""
    row_offset, column_offset = sheet.start or (0, 0)
    cells: list[list[Any]] = sheet.to_python(preserve_errors=True)
    # Copy the value of a vertically merged cell to each non-blank row that it spans.
    for (first_row, first_column), (last_row, _) in merged_ranges:
        row_index = first_row - row_offset
        column_index = first_column - column_offset
        if 0 <= row_index < len(cells) and 0 <= column_index < sheet.width:
            for row in cells[row_index + 1 : last_row - row_offset + 1]:
                if any(cell != "" for cell in row):
                    row[column_index] = cells[row_index][column_index]
    rows = []
    row_numbers = []
    for row_number, row in enumerate(cells, row_offset + 1):
        texts = [cell if cell == "" else format_cell(cell) for cell in row]
        if any(map(str.strip, texts)):
            rows.append(texts)
            row_numbers.append(row_number)
            if len(rows) > max_rows:
                break
    return rows, row_numbers


def main(max_rows: int, max_cells: int, max_characters: int) -> None:
    """`max_rows` applies to each sheet, and `max_cells` and `max_characters` to their total."""
    workbook = CalamineWorkbook.from_filelike(io.BytesIO(sys.stdin.buffer.read()))
    sheets = []
    cell_count = 0
    character_count = 0
    for metadata in workbook.sheets_metadata:
        if metadata.visible != SheetVisibleEnum.Visible:
            continue
        sheet, merged_ranges = open_sheet(workbook, metadata.name)
        cell_count += sheet.height * sheet.width
        if cell_count > max_cells:
            raise MemoryError
        rows, row_numbers = read_sheet(sheet, merged_ranges, max_rows)
        character_count += sum(sum(map(len, row)) for row in rows)
        if character_count > max_characters:
            raise MemoryError
        sheets.append((metadata.name, rows, row_numbers))
    sys.stdout.write(json.dumps(sheets))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
