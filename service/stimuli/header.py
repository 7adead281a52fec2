"""Detect the header row of a grid, which may follow titles and comments or be absent."""

import re
from statistics import median

from stimlab.service.options import Reading
from stimlab.service.stimuli.cell_types import (
    estimate_word_count,
    has_final_punctuation,
    is_label,
    is_number,
    is_short_name,
)
from stimlab.service.stimuli.column_names import (
    has_header_keyword,
    is_standard_name,
    normalize_name,
)
from stimlab.service.stimuli.source import Row

HEADER_SEARCH_ROWS = 30
_TYPES_AND_UNITS = set(
    "string str text character char chr varchar number numeric num integer int int64 float float64 "
    "double dbl factor fct categorical category nominal ordinal boolean bool logical lgl object "
    "list color point date label id ms msec s sec seconds hz px bits count words letters "
    "characters zipf percent %".split()
)
# A number, an identifier such as `p1`, or another value that a numeric column has in a data row.
_DATA_LABEL = re.compile(r"(?i)\s*(?:(?=\S*\d)[-+]?[\w.,%]+|n/?a|(?:prac|fill|ex|train)\w*)\s*")
# A Markdown table's rule, a dash for "no unit", or the import identifier of a Qualtrics export.
_ANNOTATION_PLACEHOLDER = re.compile(r'[-–=:]+|\{"importid".*')


def count_filled_cells(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)


def find_header_index(rows: list[Row], typical_filled_count: int, options: Reading) -> int | None:
    """Return the index of the header among the leading `rows`, or None if there is no header."""
    requested_names = _get_requested_names(options)

    def count_recognized_names(row: Row) -> int:
        return sum(
            is_standard_name(cell) or normalize_name(cell) in requested_names for cell in row
        )

    candidates = [
        (count_recognized_names(row), index)
        for index, row in enumerate(rows[:HEADER_SEARCH_ROWS])
        if _is_header_candidate(rows, index, typical_filled_count)
    ]
    recognized_count, best_index = max(candidates, default=(0, 0))  # the last row wins a tie
    if recognized_count:
        return best_index

    # With no recognized name, the header is the first full row, if it differs from those below.
    full_row_indices = (
        index
        for index, row in enumerate(rows)
        if not row[0].startswith("# ") and 2 * count_filled_cells(row) > typical_filled_count
    )
    first_index = next(full_row_indices, 0)
    if options.header or _differs_from_data(rows[first_index], rows[first_index + 1 :]):
        return first_index
    return None


def parse_comment_header(row: Row, column_count: int) -> Row:
    """Return the names in a comment such as `# item, sentence`, or [] if `row` is not one.

    Such a comment uses commas even if the rows below have another delimiter.
    """
    if not row[0].startswith("#") or column_count < 2:
        return []
    names = [name.strip() for name in row[0].lstrip("#").split(",")]
    return names if len(names) == column_count and any(map(is_standard_name, names)) else []


def is_header_annotation(rows: list[Row]) -> bool:
    """Return whether `rows[0]` gives the types, units or descriptions of the rows below it."""
    if len(rows) < 2:
        return False
    row, *data_rows = rows
    columns = [
        (cell, [data[column] for data in data_rows if "".join(data[column : column + 1]).strip()])
        for column, cell in enumerate(row)
    ]
    text_columns = [
        (cell, cells)
        for cell, cells in columns
        if cells and median(map(estimate_word_count, cells)) > 1
    ]
    numeric_column_cells = [cell for cell, cells in columns if cells and all(map(is_number, cells))]
    keys = [cell.strip().strip("<>()[]").casefold() for cell in row if cell.strip()]
    if all(key in _TYPES_AND_UNITS or _ANNOTATION_PLACEHOLDER.fullmatch(key) for key in keys):
        # In a list of single words, `number` or `string` is a stimulus like any other.
        return bool(text_columns) or any(map(str.strip, numeric_column_cells))
    # Any other annotation has words above the numbers, and no sentence above the sentences.
    labels = [cell for cell in numeric_column_cells if cell.strip()]
    return (
        len(data_rows) > 1
        and bool(labels and text_columns)
        and not any(map(_DATA_LABEL.fullmatch, labels))
        and all(_is_description(cell, cells) for cell, cells in text_columns)
    )


def _is_description(cell: str, sentences: list[str]) -> bool:
    max_word_count = 3 if all(map(has_final_punctuation, sentences)) else 1
    return estimate_word_count(cell) <= max_word_count and not has_final_punctuation(cell)


def _get_requested_names(options: Reading) -> set[str]:
    names = re.split("[,+]", ",".join([options.text, options.group, options.item, options.order]))
    return {normalize_name(name) for name in names if name and not name.isdigit()}


def _is_header_candidate(rows: list[Row], index: int, typical_filled_count: int) -> bool:
    row = rows[index]
    if not all(map(is_label, row)):
        return False
    rows_above = rows[:index]
    rows_below = rows[index + 1 :]
    filled_count = count_filled_cells(row)
    if typical_filled_count == 1 and filled_count == 1:
        # In a list of single words, `text` or `item` is a stimulus like any other.
        follows_titles = all(
            _has_several_words(above) or above[0].startswith("#") for above in rows_above
        )
        precedes_sentence = any(map(_has_several_words, rows_below[:1]))
        return index <= 10 and (follows_titles or precedes_sentence)

    follows_titles = all(
        count_filled_cells(above) < filled_count or above[0].startswith("#") or _is_note_row(above)
        for above in rows_above
    )
    if filled_count < 2 or not follows_titles:
        return False
    # A single standard name that recurs in its column is a value, such as the condition `target`.
    name_recurs = any(
        below != row and below[column : column + 1] == [name]
        for column, name in enumerate(row)
        if is_standard_name(name)
        for below in rows_below[:20]
    )
    return not name_recurs or sum(map(is_standard_name, row)) > 1


def _has_several_words(row: Row) -> bool:
    return estimate_word_count(" ".join(row)) > 1


def _is_note_row(row: Row) -> bool:
    """Match `Author:,A. Name`, or a title that was split at a comma in its text."""
    if count_filled_cells(row) != 2:
        return False
    return row[0].rstrip().endswith(":") or row[-1].startswith(" ")


def _differs_from_data(row: Row, data_rows: list[Row]) -> bool:
    """Return whether `row` has names where `data_rows` have numbers or sentences."""
    has_several_cells = count_filled_cells(row) > 1
    if has_several_cells and all(map(is_short_name, row)) and any(map(has_header_keyword, row)):
        return True
    differs = False
    for column, name in enumerate(row):
        cells = [data[column] for data in data_rows if column < len(data) and data[column].strip()]
        if not cells or not name.strip():
            continue
        word_counts = list(map(estimate_word_count, cells))
        if all(map(is_number, cells)):
            differs = differs or not is_number(name)
        elif median(word_counts) > 1:
            name_word_count = estimate_word_count(name)
            is_shorter = has_several_cells and name_word_count < min(word_counts)
            is_distinct = is_shorter or all(map(has_final_punctuation, cells))
            is_name = name_word_count <= 1 or (name_word_count <= 3 and is_distinct)
            if has_final_punctuation(name) or not is_name:
                return False
            differs = True
    return differs
