"""Build the options that a message offers for a table whose columns may have been misassigned."""

from collections.abc import Iterable, Sequence
from statistics import median

from stimlab.errors import Remedy
from stimlab.service.stimuli.cell_types import estimate_word_count, has_final_punctuation
from stimlab.service.stimuli.column_names import (
    CONDITION_NAMES,
    ENDING_NAMES,
    FOLLOWING_WORD_PATTERN,
    normalize_name,
)
from stimlab.service.stimuli.layout import Layout
from stimlab.service.stimuli.markup_syntax import BLANK
from stimlab.service.stimuli.table import Table

_MAX_FILLER_COLUMNS = 4
_MAX_FILLER_WORDS = 3


def suggest_texts(table: Table, layout: Layout, endings: Iterable[Sequence[int]]) -> Remedy:
    """Return the `text` option that appends to each text of `layout` its columns in `endings`."""
    texts = (
        "+".join(table.columns[column] for column in (*text.columns, *columns))
        for text, columns in zip(layout.texts, endings, strict=True)
    )
    return Remedy({"text": ",".join(texts)})


def suggest_fillers(table: Table, layout: Layout) -> list[Remedy]:
    """Return a `target` option for each column that could fill blanks, preferring usual names."""
    columns = [
        column
        for column, name in enumerate(table.columns)
        if column not in layout.item_columns
        and normalize_name(name) not in CONDITION_NAMES
        and _holds_fillers(table, column)
    ]
    named_columns = [column for column in columns if has_ending_name(table, column)]
    return [
        Remedy({"target": table.columns[column]})
        for column in (named_columns or columns)[:_MAX_FILLER_COLUMNS]
    ]


def _holds_fillers(table: Table, column: int) -> bool:
    cells = [cell for cell in table.sample_column(column) if cell.strip()]
    if not cells or any(map(BLANK.search, cells)):
        return False
    return 1 <= median(map(estimate_word_count, cells)) <= _MAX_FILLER_WORDS


def has_ending_name(table: Table, column: int) -> bool:
    """Return whether a column's name says that it holds the words that complete a text."""
    key = normalize_name(table.columns[column])
    return key in ENDING_NAMES or FOLLOWING_WORD_PATTERN.fullmatch(key) is not None


def extend_ending(table: Table, first_column: int) -> list[int]:
    """Return `first_column`, and the next column if it is that one which ends the sentences."""

    def ends_sentences(column: int) -> bool:
        cells = table.sample_column(column)
        return sum(map(has_final_punctuation, cells)) > len(cells) / 2

    next_column = first_column + 1
    if next_column == len(table.columns) or ends_sentences(first_column):
        return [first_column]
    continues = all(not cell.lstrip()[:1].isupper() for cell in table.sample_column(next_column))
    return (
        [first_column, next_column] if continues and ends_sentences(next_column) else [first_column]
    )
