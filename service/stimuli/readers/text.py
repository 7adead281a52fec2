"""Read text files: comma-, semicolon- or tab-delimited tables, or one stimulus per line."""

import csv
import io
import re
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

from stimlab.service.stimuli.cell_types import is_label
from stimlab.service.stimuli.column_names import is_standard_name
from stimlab.service.stimuli.header import HEADER_SEARCH_ROWS
from stimlab.service.stimuli.readers.decoding import iter_lines
from stimlab.service.stimuli.source import MAX_CELLS, Grid, Row, Source

csv.field_size_limit(2**31 - 1)  # a long story exceeds the default

DELIMITERS = {"tab": "\t", "semicolon": ";", "comma": ",", "none": "\0"}
# Each matches its character where prose would not have it. In prose, a comma or semicolon is
# followed by a space or a closing quote, or is inside a number.
_NON_PROSE_PATTERNS = {
    "tab": re.compile(r"\t"),
    "semicolon": re.compile(r"""(?<!&amp)(?<!&nbsp);(?![\s”’]|['"](\s|$)|$)|;;|^\s*\d+\s*;"""),
    "comma": re.compile(r"""(?<!\d),(?![\s”’*/|]|['"](\s|$)|$)|\d,[^\d\s]|,,|^\s*\d+\s*,\s"""),
}
_SAMPLE_CHARACTERS = 300_000
_SAMPLE_ROWS = 300


class _QuotingError(Exception):
    def __init__(self, line_number: int) -> None:
        super().__init__(line_number)
        self.line_number = line_number  # where the malformed row starts


def read_delimited_text(source: Source, text: str, delimiter_name: str, max_rows: int) -> Grid:
    """Parse `text`, stopping after `max_rows + 1` non-blank rows."""
    if delimiter_name == "auto":
        delimiter_name = _detect_delimiter(text.lstrip("\r\n")[:_SAMPLE_CHARACTERS])
    source = replace(source, delimiter=delimiter_name)
    delimiter = DELIMITERS[delimiter_name]
    if text.count(delimiter) > MAX_CELLS:
        raise source.build_size_error(f"the file has more than {MAX_CELLS:,} cells")
    if delimiter_name == "none":
        return _read_single_column(source, text, max_rows)
    return _read_delimited(source, text, delimiter, max_rows)


def _detect_delimiter(sample: str) -> str:
    """Return the key of `DELIMITERS` with the best score.

    A score is (standard names in the header, consistency of row widths), compared in that order.
    """
    scores = {"none": (0, 0.5)}
    for delimiter_name in _NON_PROSE_PATTERNS:
        if score := _score_delimiter(sample, delimiter_name):
            scores[delimiter_name] = score
    return max(scores, key=scores.__getitem__)


def _score_delimiter(sample: str, delimiter_name: str) -> tuple[int, float] | None:
    """Return None if the character is absent from `sample`, or seems to be punctuation."""
    reader = csv.reader(io.StringIO(sample, newline=""), delimiter=DELIMITERS[delimiter_name])
    rows = [row for row in islice(reader, _SAMPLE_ROWS) if "".join(row).strip()]
    data_rows = [row for row in rows if not row[0].startswith("#")] or rows
    split_rows = [row for row in data_rows if len(row) > 1]
    if not split_rows:
        return None
    modal_width, modal_count = Counter(map(len, split_rows)).most_common(1)[0]
    header_candidates = [
        row
        for row in rows[:HEADER_SEARCH_ROWS]
        if len(row) > 1
        and all(map(is_label, row))
        and (len(row) == modal_width or not row[0].startswith("#"))
    ]
    standard_name_count = max(
        (sum(map(is_standard_name, row)) for row in header_candidates), default=0
    )
    lines = [line for line in sample.splitlines() if line.strip() and not line.startswith("#")]
    pattern = _NON_PROSE_PATTERNS[delimiter_name]
    non_prose_count = sum(bool(pattern.search(line)) for line in lines[:_SAMPLE_ROWS])
    starts_with_identifiers = len(data_rows[0]) == modal_width and all(
        len(cell.split()) == 1 for cell in data_rows[0]
    )
    if standard_name_count or starts_with_identifiers or non_prose_count > 0.6 * len(data_rows):
        consistency = modal_count / len(data_rows) + len(split_rows) / len(data_rows)
        return standard_name_count, round(consistency, 1)
    return None


def _read_delimited(source: Source, text: str, delimiter: str, max_rows: int) -> Grid:
    dialect = {"delimiter": delimiter, "skipinitialspace": _is_delimiter_padded(text, delimiter)}
    try:
        return _parse_rows(source, text, max_rows, **dialect)
    except _QuotingError as error:
        if '\\"' in text:  # R's write.table escapes a quote with a backslash
            with suppress(_QuotingError):
                return _parse_rows(source, text, max_rows, **dialect, escapechar="\\")
        # A program that never quotes cells leaves the quotes of dialogue unescaped.
        grid = _parse_rows(source, text, max_rows, **dialect, quoting=csv.QUOTE_NONE)
        if delimiter == "\t" and _are_strings_enclosed(grid.rows):
            return replace(grid, rows=[list(map(strip_enclosing_quotes, row)) for row in grid.rows])
        cells_with_quotes = (cell for row in grid.rows for cell in row if '"' in cell)
        if all(_is_dialogue(cell, delimiter) for cell in cells_with_quotes):
            return grid
        raise source.build_error(
            'a cell that starts with " does not end with one. Close the quote, and write a '
            'quote inside a quoted cell as "".',
            error.line_number,
        ) from None


def _is_delimiter_padded(text: str, delimiter: str) -> bool:
    """Return whether most lines have a space after every delimiter, as in `1, a, "The boy"`."""
    sample_lines = islice(iter_lines(text[:_SAMPLE_CHARACTERS]), _SAMPLE_ROWS)
    lines = [line for line in sample_lines if delimiter in line]
    padded_count = sum(line.count(delimiter) == line.count(f"{delimiter} ") for line in lines)
    return 2 * padded_count > len(lines)


def _is_enclosed(cell: str) -> bool:
    cell = cell.strip()
    return len(cell) > 1 and cell.startswith('"') and cell.endswith('"')


def strip_enclosing_quotes(cell: str) -> str:
    """Also undo CSV escaping, if every quote inside `cell` is doubled."""
    if not _is_enclosed(cell):
        return cell
    content = cell.strip()[1:-1]
    return content if '"' in content.replace('""', "") else content.replace('""', '"')


def _are_strings_enclosed(rows: list[Row]) -> bool:
    """Detect a program that encloses every string in quotes, and escapes no quote inside it."""
    cells = [cell for row in rows[1:] for cell in row if '"' in cell or " " in cell.strip()]
    return all(map(_is_enclosed, cells)) and any(cell.count('"') == 2 for cell in cells)


def _is_dialogue(cell: str, delimiter: str) -> bool:
    return cell.count('"') % 2 == 0 and (delimiter == "\t" or not _is_enclosed(cell))


def _read_single_column(source: Source, text: str, max_rows: int) -> Grid:
    """Treat quotes around a whole line as CSV quoting, unless the file shows they are dialogue."""
    literal_grid = _parse_rows(source, text, max_rows, delimiter="\0", quoting=csv.QUOTE_NONE)
    quoted_lines = {
        line_number
        for line_number, row in zip(literal_grid.line_numbers, literal_grid.rows, strict=True)
        if row[0].startswith('"')
    }
    if not quoted_lines:
        return literal_grid
    try:
        unquoted_grid = _parse_rows(source, text, max_rows, delimiter="\0")
    except _QuotingError:
        return literal_grid
    has_header = any(is_standard_name(row[0]) for row in unquoted_grid.rows[:HEADER_SEARCH_ROWS])
    if has_header or source.name.lower().endswith((".csv", ".tsv")):
        return unquoted_grid
    return unquoted_grid if _is_csv_quoting(unquoted_grid, quoted_lines) else literal_grid


def _is_csv_quoting(unquoted_grid: Grid, quoted_lines: set[int]) -> bool:
    """Return whether a CSV writer would quote `quoted_lines`: all cells, or those that need it."""
    is_quoted = [line_number in quoted_lines for line_number in unquoted_grid.line_numbers]
    if len(is_quoted) > 1 and all(is_quoted):
        return True
    for delimiter in ",;\t":
        special_characters = re.compile(f'["\r\n{delimiter}]')
        if is_quoted == [bool(special_characters.search(row[0])) for row in unquoted_grid.rows]:
            return True
    return False


def _parse_rows(source: Source, text: str, max_rows: int, **dialect: Any) -> Grid:
    reader = csv.reader(iter_lines(text), strict=True, **dialect)
    grid = Grid(source, [], [])
    line_number = 1
    try:
        for row in reader:
            if "".join(row).strip():
                grid.rows.append(row)
                grid.line_numbers.append(line_number)
                if len(grid.rows) > max_rows:
                    break
            line_number = reader.line_num + 1
    except csv.Error:
        raise _QuotingError(line_number) from None
    return grid
