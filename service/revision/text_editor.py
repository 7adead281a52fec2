"""Apply edits of cells to a text file, and leave every other byte as it is."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate, groupby, islice

from stimlab.errors import StimlabError
from stimlab.service.csv_escape import find_formulas
from stimlab.service.revision.cell_edits import CellEdit, apply_edits
from stimlab.service.stimuli.readers.decoding import iter_lines
from stimlab.service.stimuli.readers.text import DELIMITERS
from stimlab.service.stimuli.table import Table

_TABULAR_FORMATS = ("text", "experiment_builder")
_BYTE_ORDER_MARK = "\ufeff"

type _TextEdit = tuple[int, int, str]


def edit_text_file(content: bytes, table: Table, edits: list[CellEdit]) -> bytes:
    """`edits` are sorted."""
    encoding = _find_exact_encoding(content, str(table.source.encoding))
    text = content.decode(encoding)
    line_offsets = [0, *accumulate(map(len, iter_lines(text)))]
    text_edits: list[_TextEdit] = []
    for (row_index, column), group in groupby(edits, lambda edit: (edit.row_index, edit.column)):
        cell_edits = list(group)
        row = table.rows[row_index]
        if table.source.format in _TABULAR_FORMATS:
            _check_formula(table, cell_edits)
            row_offset = line_offsets[table.line_numbers[row_index] - 1]
            preceding_text = "".join(row[:column])
            offsets = align_characters(preceding_text + row[column], text, row_offset)
            spans = list(map_edits(cell_edits, offsets[len(preceding_text) :]))
            text_edits += _quote_edits(text, row_offset, spans, table.source.delimiter)
        else:
            cell_offset = _find_string(text, line_offsets, table, row_index, column)
            letters = re.sub(r"[\W_]", " ", row[column])  # a reader may have added region marks
            text_edits += map_edits(cell_edits, align_characters(letters, text, cell_offset))
    try:
        return apply_edits(text, text_edits).encode(encoding)
    except UnicodeEncodeError as error:
        raise StimlabError(
            f'the encoding of the file, {encoding}, has no "{error.object[error.start]}". '
            "Save the file as UTF-8, and submit it again."
        ) from None


def align_characters(cell: str, text: str, offset: int) -> list[int]:
    """Return the offset in `text` of each character of `cell`, which `text` has with quoting.

    Only the offsets of whitespace, quotes and delimiters may be wrong.
    """
    offsets = []
    for character in cell:
        if character.isspace():
            offsets.append(offset)
        else:
            offsets.append(max(offset, text.find(character, offset)))
            offset = offsets[-1] + 1
    return offsets


def map_edits(edits: list[CellEdit], offsets: list[int]) -> Iterator[_TextEdit]:
    return ((offsets[edit.start], offsets[edit.end - 1] + 1, edit.text) for edit in edits)


def _find_exact_encoding(content: bytes, encoding: str) -> str:
    """Return the variant of `encoding` that keeps the byte order and its mark."""
    expected_text = content.decode(encoding).removeprefix(_BYTE_ORDER_MARK)
    for variant in (encoding.removesuffix("-sig"), f"{encoding}-le", f"{encoding}-be"):
        with suppress(LookupError, UnicodeError):
            text = content.decode(variant)
            is_same_text = text.removeprefix(_BYTE_ORDER_MARK) == expected_text
            if is_same_text and text.encode(variant) == content:
                return variant
    raise StimlabError(f"writing {encoding} would change other bytes. Save the file as UTF-8.")


def _check_formula(table: Table, edits: list[CellEdit]) -> None:
    old_cell = table.rows[edits[0].row_index][edits[0].column]
    new_cell = apply_edits(old_cell, ((edit.start, edit.end, edit.text) for edit in edits))
    if find_formulas([new_cell]) and not find_formulas([old_cell]):
        raise StimlabError(
            f'a spreadsheet would run a cell that starts with "{new_cell.lstrip()[0]}" as a '
            "formula. Remove that character."
        )


def _quote_edits(
    text: str, row_offset: int, edits: list[_TextEdit], delimiter_name: str | None
) -> list[_TextEdit]:
    """Escape the edits of one cell, and enclose the cell in quotes if it now needs them."""
    delimiter = DELIMITERS[delimiter_name or "none"]
    new_text = "".join(replacement for _, _, replacement in edits)
    if delimiter not in new_text and '"' not in new_text:
        return edits
    field_pattern = re.compile(
        rf'\ufeff?(?: *(?P<quoted>"(?:[^"]|"")*+")|(?P<bare>[^{delimiter}\r\n]+))'
    )
    fields = field_pattern.finditer(text, row_offset)
    field = next(field for field in fields if field.end() > edits[0][0])
    if field["quoted"]:
        return [(start, end, replacement.replace('"', '""')) for start, end, replacement in edits]
    if delimiter_name in (None, "none"):
        return edits
    offset = field.start("bare")
    cell = apply_edits(field["bare"], ((a - offset, b - offset, new) for a, b, new in edits))
    return [(offset, field.end(), '"{}"'.format(cell.replace('"', '""')))]


def _find_string(
    text: str, line_offsets: list[int], table: Table, row_index: int, column: int
) -> int:
    """Return the offset of the string or the lines of a script that have the words of a cell."""
    cell = table.rows[row_index][column]
    words = r"[\W_]*+".join(re.findall(r"[^\W_]+", cell))
    pattern = re.compile(rf"""(?m)(?:^|["'`])[^\w"'`\n]*+(?P<words>{words})[^\w"'`\n]*+(?!\w)""")
    has_lines = table.source.line_unit == "line"
    offset = line_offsets[table.line_numbers[row_index] - 1] if has_lines else 0
    earlier_cells = table.rows[row_index][:column]
    if not has_lines:
        earlier_cells += [each for row in table.rows[:row_index] for each in row]
    matches = islice(pattern.finditer(text, offset), earlier_cells.count(cell), None)
    if match := next(matches, None):
        return match.start("words")
    raise StimlabError(
        f"the text of {table.format_row_location(row_index)} is not written out there: it has "
        "escapes or tags, or comes from a variable. Edit the file itself."
    )
