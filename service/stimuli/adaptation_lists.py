"""The lists of `adapt_within`: the stimuli that one participant read, in the file's order."""

from collections.abc import Sequence

from stimlab.models.sequences import Ints, factorize
from stimlab.service.stimuli.column_names import find_column, normalize_name, split_option
from stimlab.service.stimuli.reader import StimulusFile


def find_list_columns(file: StimulusFile, option: str) -> list[int]:
    """Return the columns that `option` names. With none, the whole file is one list."""
    table = file.table
    if len(file.layout.texts) > 1:
        raise table.source.build_error(
            "adapt_within needs one stimulus in each row, in the order in which they were read, "
            f"and these rows have {len(file.layout.texts)}. Score one text column."
        )
    if normalize_name(option) == "all" and "all" not in map(normalize_name, table.columns):
        return []
    names = split_option(table.columns, option, "+")
    columns = [find_column(table.columns, name, "adapt_within") for name in names]
    for stimulus in file.stimuli:
        row_index = stimulus.row_indices[0]
        for column in columns:
            if not table.rows[row_index][column].strip():
                message = "the cell is empty, so the stimulus belongs to no list. Fill it in."
                raise table.build_cell_error(message, row_index, column)
    return columns


def index_lists(rows: Sequence[Sequence[str]], columns: Sequence[int]) -> Ints:
    _, indices = factorize([tuple(row[column].strip() for column in columns) for row in rows])
    return indices
