"""Extract a rectangular table with unique column names from a grid of cells."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from stimlab.errors import Remedy, StimlabError
from stimlab.service.notices import Notice, format_list, truncate_text
from stimlab.service.options import Reading
from stimlab.service.stimuli.column_names import is_standard_name
from stimlab.service.stimuli.header import (
    HEADER_SEARCH_ROWS,
    count_filled_cells,
    find_header_index,
    is_header_annotation,
    parse_comment_header,
)
from stimlab.service.stimuli.source import MAX_CELLS, MAX_COLUMNS, Grid, Row, Source

_SAMPLE_ROWS = 200
_MAX_ANNOTATION_ROWS = 3  # of types, units or descriptions below the header
# A Markdown heading or code fence, or Excel's `sep=;` line.
_DIRECTIVE = re.compile(r"\s*(##|```|sep=.?\s*$)")
_COMMENT_INITIALS = "#`s"  # a cheap filter that spares most rows the call to `_is_comment`


@dataclass(frozen=True)
class Table:
    source: Source
    columns: list[str]  # unique and non-blank
    original_header: list[str]  # the original header, whose names may repeat or be blank
    rows: list[Row]  # each has one cell per column
    line_numbers: list[int]  # the line number of each row in the source
    header_line: int | None
    notices: list[Notice]

    def sample_column(self, column_index: int) -> list[str]:
        """Return at most `_SAMPLE_ROWS` evenly spaced cells of a column."""
        step = 1 + len(self.rows) // _SAMPLE_ROWS
        return [row[column_index] for row in self.rows[::step]]

    def format_row_location(self, row_index: int) -> str:
        """Locate a data row in the file, in the words that errors use."""
        return self.source.format_line(self.line_numbers[row_index])

    def build_cell_error(
        self, message: str, row_index: int, column_index: int, remedies: Iterable[Remedy] = ()
    ) -> StimlabError:
        """Build an error that prefixes `message` with the location of a cell."""
        return self.source.build_error(
            message, self.line_numbers[row_index], self.columns[column_index], remedies
        )


def find_table(grid: Grid, options: Reading) -> Table:
    """Separate the header and data rows of `grid` from titles, comments and repeated headers."""
    source = grid.source
    if not grid.rows:
        raise source.build_error(
            'it is empty. Put one stimulus in each row, under the header "sentence".'
        )
    if max(map(len, grid.rows)) > MAX_COLUMNS:
        raise source.build_size_error(f"the table has more than {MAX_COLUMNS:,} columns")
    if grid.header is not None:
        header, rows = _make_rectangular(source, grid.header, grid.rows)
        columns = _make_names_unique(header)
        return Table(source, columns, header, rows, grid.line_numbers, None, grid.notices)
    leading_rows = grid.rows[: HEADER_SEARCH_ROWS + _SAMPLE_ROWS]
    typical_filled_count = _compute_typical_count(list(map(count_filled_cells, leading_rows)))
    typical_width = _compute_typical_count(list(map(len, leading_rows)))

    header_index = None
    header = []
    if options.header is not False:
        header_index = find_header_index(leading_rows, typical_filled_count, options)
        if header_index is None:
            header = parse_comment_header(leading_rows[0], typical_width)
        else:
            header = [name.strip() for name in grid.rows[header_index]]
            if typical_filled_count > 1:
                header[0] = header[0].removeprefix("# ")

    rows, line_numbers, skipped_lines = _select_data_rows(
        grid, header_index, typical_filled_count, typical_width
    )
    if not rows:
        raise source.build_error(
            "the table is empty below its header. Put one stimulus in each row."
        )
    if source.delimiter:
        if _has_r_row_names(header, rows):
            header = ["", *header]
        else:
            _check_row_widths(source, header, rows, line_numbers)
    header, rows = _make_rectangular(source, header, rows)
    return Table(
        source=source,
        columns=_make_names_unique(header),
        original_header=header,
        rows=rows,
        line_numbers=line_numbers,
        header_line=None if header_index is None else grid.line_numbers[header_index],
        notices=grid.notices + _build_notices(source, header, skipped_lines, options),
    )


def _compute_typical_count(counts: list[int]) -> int:
    """Return the upper quartile, as titles and comments can outnumber a short table's rows."""
    return sorted(counts)[len(counts) * 3 // 4]


def _select_data_rows(
    grid: Grid, header_index: int | None, typical_filled_count: int, typical_width: int
) -> tuple[list[Row], list[int], list[int]]:
    """Return the data rows, their line numbers, and the line numbers of the skipped rows."""
    start = 0
    skipped_lines = []
    header_row = None  # in a single column, a row that equals the header is a stimulus
    if header_index is not None:
        start = header_index + 1
        skipped_lines = grid.line_numbers[:header_index]
        if typical_filled_count > 1:
            header_row = grid.rows[header_index]
        while start <= header_index + _MAX_ANNOTATION_ROWS and is_header_annotation(
            grid.rows[start : start + HEADER_SEARCH_ROWS]
        ):
            skipped_lines.append(grid.line_numbers[start])
            start += 1
    rows = []
    line_numbers = []
    for row, line_number in zip(grid.rows[start:], grid.line_numbers[start:], strict=True):
        if row == header_row or (
            row[0][:1] in _COMMENT_INITIALS
            and _is_comment(row, typical_filled_count, typical_width)
        ):
            skipped_lines.append(line_number)
        else:
            rows.append(row)
            line_numbers.append(line_number)
    return rows, line_numbers, skipped_lines


def _is_comment(row: Row, typical_filled_count: int, typical_width: int) -> bool:
    """A leading `#` may be a judgement mark, so a row that could be a stimulus is no comment."""
    if _DIRECTIVE.match(row[0]):
        return count_filled_cells(row) == 1 or len(row) != typical_width
    if not row[0].startswith("#") or typical_filled_count == 1:
        return False
    return count_filled_cells(row) == 1 or (row[0].startswith("# ") and len(row) != typical_width)


def _has_r_row_names(header: Row, rows: list[Row]) -> bool:
    """Detect R's `write.table`, which writes a column of row numbers without a header cell."""
    return bool(header) and all(
        len(row) == len(header) + 1 and row[0] == str(row_number) and row[-1][:1].strip()
        for row_number, row in enumerate(rows, 1)
    )


def _check_row_widths(
    source: Source, header: Row, rows: list[Row], line_numbers: list[int]
) -> None:
    """Reject a row with surplus cells: an unquoted delimiter would silently truncate its text."""
    width = len(header) or min(map(len, rows))
    named_width = max((index + 1 for index, name in enumerate(header) if name), default=width)
    for row, line_number in zip(rows, line_numbers, strict=True):
        if len(row) <= width:
            continue
        continues_text = any(cell.startswith(" ") and cell.strip() for cell in row[width:])
        has_unnamed_value = bool(header) and any(map(str.strip, row[named_width:]))
        if continues_text or has_unnamed_value:
            raise source.build_error(
                f"the row has {len(row)} cells, but the table has {width} columns. If a "
                f"{source.delimiter} is part of the text, enclose that cell in double quotes.",
                line_number,
            )


def _make_rectangular(source: Source, header: Row, rows: list[Row]) -> tuple[Row, list[Row]]:
    """Pad short rows, and drop the columns that have neither a name nor a value."""
    width = max(len(header), max(map(len, rows)))
    if width * len(rows) > MAX_CELLS:
        raise source.build_size_error(f"the table has more than {MAX_CELLS:,} cells")
    header, *rows = (
        row if len(row) == width else row + [""] * (width - len(row)) for row in [header, *rows]
    )
    used_columns = [
        column
        for column in range(width)
        if header[column] or any(row[column].strip() for row in rows)
    ]
    if len(used_columns) < width:
        header, *rows = ([row[column] for column in used_columns] for row in [header, *rows])
    return header, rows


def _make_names_unique(header: Row) -> list[str]:
    """Name a blank column `column<number>`, and add `_2`, `_3` and so on to a repeated name."""
    if header == [""]:
        return ["sentence"]
    original_names = set(header)
    last_suffixes = dict.fromkeys(header, 1)
    unique_names: dict[str, None] = {}  # an ordered set
    for column_number, original_name in enumerate(header, 1):
        stem = original_name or f"column{column_number}"
        name = stem
        while name in unique_names or (name != original_name and name in original_names):
            last_suffixes[original_name] += 1
            name = f"{stem}_{last_suffixes[original_name]}"
        unique_names[name] = None
    return list(unique_names)


def _build_notices(
    source: Source, header: Row, skipped_lines: list[int], options: Reading
) -> list[Notice]:
    notices = []
    if skipped_lines:
        message = (
            "Skipped as titles, comments, column types, units or repeated headers: "
            f"{source.line_unit} {format_list(skipped_lines)}."
        )
        notices.append(Notice(code="skipped_lines", message=message))
    if options.header is not None:
        return notices
    if len(header) == 1 and header[0] and not is_standard_name(header[0]):
        remedy = Remedy({"header": False})
        message = f'"{truncate_text(header[0])}" was read as a header. To score it, set {remedy}.'
        notices.append(Notice(code="header", message=message, remedies=[remedy]))
    if len(header) > 1 and not any(header):
        remedy = Remedy({"header": True})
        message = (
            "No header was found, so the first row was read as data. "
            f"If it is a header, set {remedy}."
        )
        notices.append(Notice(code="header", message=message, remedies=[remedy]))
    return notices
