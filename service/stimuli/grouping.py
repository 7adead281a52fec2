"""Assemble the rows of a file with a word in each row into texts, and check their order."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby, islice, pairwise
from operator import itemgetter

from stimlab.errors import Remedy, StimlabError, join_remedies
from stimlab.service.notices import Notice, format_list, truncate_text
from stimlab.service.stimuli.column_names import (
    CONDITION_PATTERN,
    PARTICIPANT_PATTERN,
    TEXT_ID_PATTERN,
    WORD_NUMBER_PATTERN,
    find_columns_matching,
)
from stimlab.service.stimuli.design import find_item_column
from stimlab.service.stimuli.table import Table

ALL_ROWS = "all"  # the value of `group` that makes one text of the file
_NUMBER = re.compile(r"-?\d{1,15}(?:[.,]\d*)?")
_MAX_SUGGESTIONS = 3
_MAX_SAMPLED_TEXTS = 20
_MAX_TEXTS_PER_ROW = 0.75
_MAX_CANDIDATE_COLUMNS = 20


@dataclass(frozen=True)
class Grouping:
    columns: tuple[int, ...]  # whose values identify a text; empty if all rows are one text
    texts: list[list[int]]  # the row indices of each text, in word order
    notices: list[Notice]


def group_rows(
    table: Table,
    word_column: int,
    group_columns: tuple[int, ...],
    item_columns: tuple[int, ...],
    order_column: int | None,
) -> Grouping:
    """Group rows by `group_columns`. A change of item, condition or participant ends a text too."""
    for column in group_columns:
        cells = _get_cells(table, column)
        if not all(cells):
            message = "the cell is empty, so the row's word belongs to no group. Fill it in."
            raise table.build_cell_error(message, cells.index(""), column)
    texts = [list(range(len(table.rows)))]
    for column in group_columns:
        texts = _split_texts(texts, _get_cells(table, column))
    design_columns = [
        column
        for column in _find_design_columns(table, item_columns)
        if column not in (word_column, order_column, *group_columns)
    ]
    added_columns, split_texts = _split_by_design(table, texts, design_columns)
    notices = []
    if added_columns:
        notices.append(_describe_design_change(table, group_columns, added_columns))
    if group_columns:
        group_columns += added_columns
        texts = split_texts
    texts.sort()

    if order_column is None:
        number_column, numbers = _find_word_numbers(table, texts, (word_column, *group_columns))
        _check_row_order(table, texts, group_columns, number_column, numbers)
    else:
        number_column = order_column
        numbers = _read_order_column(table, order_column)
        texts = [sorted(rows, key=numbers.__getitem__) for rows in texts]
    # With `group=all`, the notice of a change of item already explains any repeated number.
    is_explained = added_columns and not group_columns and order_column is None
    if number_column is not None and not is_explained:
        if notice := _diagnose_repeats(table, texts, group_columns, number_column, numbers):
            if order_column is not None:
                raise table.source.build_error(notice.message, remedies=notice.remedies)
            notices.append(notice)
        else:
            notices += _diagnose_gaps(table, texts, word_column, number_column, numbers)
    if not any(notice.remedies for notice in notices):
        notices += _diagnose_versions(table, texts, word_column, group_columns)
    return Grouping(group_columns, texts, notices)


def suggest_grouping(table: Table, word_column: int) -> Remedy:
    """Return the option that may read the rows of `table` as running texts."""
    columns = {*find_columns_matching(table.columns, TEXT_ID_PATTERN), *_find_design_columns(table)}
    texts = [list(range(len(table.rows)))]
    group_columns, _ = _split_by_design(table, texts, sorted(columns - {word_column}))
    return _suggest_group(table, group_columns)


def _get_cells(table: Table, column: int) -> list[str]:
    return list(map(str.strip, map(itemgetter(column), table.rows)))


def _suggest_group(table: Table, columns: Iterable[int]) -> Remedy:
    return Remedy({"group": "+".join(table.columns[column] for column in columns) or ALL_ROWS})


def _split_texts(texts: list[list[int]], cells: list[str]) -> list[list[int]]:
    """Split each text by the values of a column."""
    split_texts: list[list[int]] = []
    for rows in texts:
        rows_by_value = defaultdict(list)
        for row_index in rows:
            rows_by_value[cells[row_index]].append(row_index)
        split_texts += rows_by_value.values()
    return split_texts


def _find_design_columns(table: Table, item_columns: Sequence[int] = ()) -> list[int]:
    """Return the columns that name an item, a condition or a participant."""
    columns = {
        *item_columns,
        *find_columns_matching(table.columns, CONDITION_PATTERN),
        *find_columns_matching(table.columns, PARTICIPANT_PATTERN),
    }
    for column, name in enumerate(table.columns):
        if find_item_column([name], []) is not None:
            columns.add(column)
    return sorted(columns)


def _split_by_design(
    table: Table, texts: list[list[int]], columns: list[int]
) -> tuple[tuple[int, ...], list[list[int]]]:
    """Return those of `columns` that split `texts` further, and the resulting texts."""
    splitting_columns = []
    for column in columns:
        cells = _get_cells(table, column)
        if not any(_has_several_labels(cells, rows) for rows in texts):
            continue
        split_texts = _split_texts(texts, cells)
        # An item number that changes at nearly every word identifies words, not texts.
        is_condition = find_columns_matching([table.columns[column]], CONDITION_PATTERN)
        if is_condition or len(split_texts) <= _MAX_TEXTS_PER_ROW * len(cells):
            splitting_columns.append(column)
            texts = split_texts
    return tuple(splitting_columns), texts


def _has_several_labels(cells: list[str], rows: list[int]) -> bool:
    """A label may be written only at a text's first word or its target, so a blank is no change."""
    return len(set(map(cells.__getitem__, rows)) - {"", "NA"}) > 1


def _describe_design_change(
    table: Table, group_columns: tuple[int, ...], added_columns: tuple[int, ...]
) -> Notice:
    names = " or ".join(f'"{table.columns[column]}"' for column in added_columns)
    remedy = _suggest_group(table, (*group_columns, *added_columns))
    if group_columns:
        message = (
            f"A change of {names} also ends a text, as with {remedy}. To read across such a "
            "change, rename the column."
        )
    else:
        message = (
            f"All rows are one text, although {names} changes within it. To end a text at each "
            f"change, set {remedy}."
        )
    return Notice(code="group_changes", message=message, remedies=[remedy])


def _read_order_column(table: Table, column: int) -> list[float]:
    cells = _get_cells(table, column)
    for row_index, cell in enumerate(cells):
        if not _NUMBER.fullmatch(cell):
            message = f'"{truncate_text(cell)}" is not a number, so it gives the word no position.'
            raise table.build_cell_error(f"{message} Correct it.", row_index, column)
    return _parse_numbers(cells)


def _parse_numbers(cells: list[str]) -> list[float]:
    return [float(cell.replace(",", ".")) for cell in cells]


def _find_word_numbers(
    table: Table, texts: list[list[int]], used_columns: Sequence[int]
) -> tuple[int | None, list[float]]:
    """Return the column that numbers the words, if any has a usual name, and its values."""
    candidates = {}
    for column in find_columns_matching(table.columns, WORD_NUMBER_PATTERN):
        cells = _get_cells(table, column)
        if column not in used_columns and all(map(_NUMBER.fullmatch, set(cells))):
            candidates[column] = _parse_numbers(cells)
    counts = {column: _count_distinct(texts, numbers) for column, numbers in candidates.items()}
    best_column = max(counts, key=counts.__getitem__, default=None)
    # A number that is constant within each text is the position of the target, or of the trial.
    if best_column is None or counts[best_column] == len(texts):
        return None, []
    return best_column, candidates[best_column]


def _count_distinct(texts: list[list[int]], numbers: list[float]) -> int:
    """Sum, over `texts`, the number of distinct word numbers."""
    return sum(len(set(map(numbers.__getitem__, rows))) for rows in texts)


def _check_row_order(
    table: Table,
    texts: list[list[int]],
    group_columns: tuple[int, ...],
    number_column: int | None,
    numbers: list[float],
) -> None:
    """Raise if a text's rows are not consecutive, or are not in the order of their numbers."""
    has_unique_numbers = bool(numbers) and _count_distinct(texts, numbers) == len(numbers)
    if number_column is not None and has_unique_numbers:
        remedy = Remedy({"order": table.columns[number_column]})
        for rows in texts:
            for previous, row_index in pairwise(rows):
                if row_index > previous + 1 or numbers[row_index] < numbers[previous]:
                    message = (
                        f"the rows are not in reading order: word {numbers[row_index]:.0f} is not "
                        f"directly below the word before it. To sort each text, set {remedy}."
                    )
                    raise table.build_cell_error(message, row_index, number_column, [remedy])
    for rows in texts:
        if rows[-1] - rows[0] >= len(rows):
            raise _build_interruption_error(table, texts, rows, group_columns)


def _build_interruption_error(
    table: Table, texts: list[list[int]], rows: list[int], group_columns: tuple[int, ...]
) -> StimlabError:
    row_index = next(index for previous, index in pairwise(rows) if index > previous + 1)
    key = " ".join(table.rows[row_index][column] for column in group_columns)
    run_count = len(texts) + sum(b > a + 1 for text in texts for a, b in pairwise(text))
    remedies = [
        _suggest_group(table, (*group_columns, column))
        for column, split_texts in _split_by_each_column(table, texts, group_columns).items()
        if len(split_texts) == run_count
        and all(text[-1] - text[0] < len(text) for text in split_texts)
    ][:_MAX_SUGGESTIONS]
    names = " + ".join(f'"{table.columns[column]}"' for column in group_columns)
    advice = f"If they are separate texts, set {join_remedies(remedies)}. " if remedies else ""
    message = (
        f'the rows of the group "{truncate_text(key)}" ({names}) are not consecutive. {advice}'
        "If they are one text, sort the file, or name its word numbers with order=COLUMN."
    )
    return table.build_cell_error(message, row_index, group_columns[0], remedies)


def _split_by_each_column(
    table: Table, texts: list[list[int]], group_columns: tuple[int, ...]
) -> dict[int, list[list[int]]]:
    """Return the texts that each further column would give, unless they are nearly single words."""
    texts_by_column = {}
    for column in range(len(table.columns))[:_MAX_CANDIDATE_COLUMNS]:
        cells = _get_cells(table, column)
        if column not in group_columns and all(cells):
            split_texts = _split_texts(texts, cells)
            if len(split_texts) <= _MAX_TEXTS_PER_ROW * len(cells):
                texts_by_column[column] = split_texts
    return texts_by_column


def _diagnose_repeats(
    table: Table,
    texts: list[list[int]],
    group_columns: tuple[int, ...],
    number_column: int,
    numbers: list[float],
) -> Notice | None:
    """Warn if a word number recurs within a text, which then probably holds several."""
    if _count_distinct(texts, numbers) == len(numbers):
        return None
    repeating_rows = []
    for rows in texts:
        first_rows: dict[float, int] = {}
        repeating_rows += [
            row + 1 for row in rows if first_rows.setdefault(numbers[row], row) != row
        ]
    remedies = [
        _suggest_group(table, (*group_columns, column))
        for column, split_texts in _split_by_each_column(table, texts, group_columns).items()
        if _count_distinct(split_texts, numbers) == len(numbers)
    ][:_MAX_SUGGESTIONS]
    advice = "If a row is repeated, remove it."
    if remedies:
        advice = f"If these rows are separate texts, set {join_remedies(remedies)}."
    message = f'the word number in "{table.columns[number_column]}" recurs within a text. {advice}'
    return Notice.from_rows("repeated_word_numbers", repeating_rows, message, *remedies)[0]


def _diagnose_versions(
    table: Table, texts: list[list[int]], word_column: int, group_columns: tuple[int, ...]
) -> list[Notice]:
    """Warn if a column of any name divides most texts into near-copies, as a condition would."""

    def has_versions(rows: list[int], column: int) -> bool:
        runs = groupby(rows, key=lambda row: table.rows[row][column])
        parts = [{table.rows[row][word_column] for row in run} for _, run in islice(runs, 2)]
        if len(parts) < 2:
            return False
        size = max(map(len, parts))
        return size > 2 and len(parts[0] & parts[1]) > size / 2

    sample = texts[:_MAX_SAMPLED_TEXTS]
    for column in range(len(table.columns))[:_MAX_CANDIDATE_COLUMNS]:
        if sum(has_versions(rows, column) for rows in sample) > len(sample) / 2:
            remedy = _suggest_group(table, (*group_columns, column))
            message = (
                f'Where "{table.columns[column]}" changes within a text, nearly the same words '
                f"follow again. If they are separate texts, set {remedy}."
            )
            return [Notice(code="group_changes", message=message, remedies=[remedy])]
    return []


def _diagnose_gaps(
    table: Table, texts: list[list[int]], word_column: int, number_column: int, numbers: list[float]
) -> list[Notice]:
    """Warn about the words that are missing, if the numbers count words and not, say, seconds."""
    final_numbers = {numbers[rows[-1]] for rows in texts}
    gaps = {}  # the first missing number before each row
    for rows in texts:
        # A text starts at 0 or 1, unless the numbers continue from another text.
        if numbers[rows[0]] > 1 and numbers[rows[0]] - 1 not in final_numbers:
            gaps[rows[0]] = 1.0
        for previous, row_index in pairwise(rows):
            step = numbers[row_index] - numbers[previous]
            if step > 1 and step != len(table.rows[previous][word_column].split()):
                gaps[row_index] = numbers[previous] + 1
    has_usual_name = number_column in find_columns_matching(table.columns, WORD_NUMBER_PATTERN)
    if not has_usual_name and (len(gaps) > len(numbers) / 2 or any(n % 1 for n in numbers)):
        return []
    descriptions = (
        f"{first:.0f}" if first == numbers[row] - 1 else f"{first:.0f}-{numbers[row] - 1:.0f}"
        for row, first in sorted(gaps.items())
    )
    message = (
        f'the numbers in "{table.columns[number_column]}" skip {format_list(descriptions)}. '
        "The model reads the text without those words, which changes every later value. Add "
        "their rows, even if they have no data."
    )
    return Notice.from_rows("word_gaps", (row + 1 for row in gaps), message)
