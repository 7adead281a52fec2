"""Read a stimulus file in any supported format and layout.

The stages are: bytes, `Grid` (readers/), `Table`, `Layout`, and a list of `Stimulus`.
"""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import IO

from stimlab.errors import Remedy, StimlabError
from stimlab.service.notices import Notice, format_list, truncate_text
from stimlab.service.options import JobOptions, Reading
from stimlab.service.settings import Settings
from stimlab.service.stimuli.column_names import is_standard_name
from stimlab.service.stimuli.diagnostics import diagnose_file
from stimlab.service.stimuli.layout import Layout, find_layout, is_text_column
from stimlab.service.stimuli.readers.decoding import diagnose_encoding_damage
from stimlab.service.stimuli.readers.detection import read_text_file
from stimlab.service.stimuli.readers.unsupported import reject_unsupported_format
from stimlab.service.stimuli.readers.workbook import is_workbook, read_workbook
from stimlab.service.stimuli.source import Grid, Source
from stimlab.service.stimuli.stimulus import Stimulus
from stimlab.service.stimuli.stimulus_builder import StimulusBuilder
from stimlab.service.stimuli.table import Table, find_table

_MAX_NON_DATA_ROWS = 1000  # titles, comments and headers
_MAX_REMEDIES = 20
_GROUPED_ROW_LIMIT_FACTOR = 10  # with `group`, the row limit is this multiple of `max_stimuli`


@dataclass(frozen=True)
class StimulusFile:
    table: Table
    layout: Layout
    stimuli: list[Stimulus]
    notices: list[Notice]
    predictions: tuple[str, ...]  # the formulas of a SyntaxGym suite

    def get_condition(self, stimulus: Stimulus) -> str:
        if stimulus.condition or self.layout.condition_column is None:
            return stimulus.condition
        return self.table.rows[stimulus.row_indices[0]][self.layout.condition_column].strip()


def read_stimuli(
    file_name: str, file: IO[bytes], options: JobOptions, settings: Settings, model_count: int = 1
) -> StimulusFile:
    """Parse `file`, and raise `StimlabError` if it is malformed, ambiguous or over a limit."""
    max_rows = settings.max_stimuli
    if options.group:
        max_rows *= _GROUPED_ROW_LIMIT_FACTOR
    max_grid_rows = max_rows + _MAX_NON_DATA_ROWS
    grids = _read_grids(file_name, file, options, max_grid_rows, settings)
    grid = _select_sheet(grids, options.sheet)
    source = grid.source
    stimulus_limit_error = source.build_size_error(
        f"the file has more than {settings.max_stimuli:,} stimuli", "MAX_STIMULI"
    )
    if len(grid.rows) > max_grid_rows:
        if options.group:
            raise source.build_size_error(
                f"the file has more than {max_rows:,} rows", "MAX_STIMULI"
            )
        raise stimulus_limit_error
    if source.is_suite:  # its predictions refer to its regions, so no option may change them
        options = options.model_copy(update=grid.default_options)
    else:
        options = _apply_default_options(options, grid.default_options)

    table = find_table(grid, options)
    layout = find_layout(table, options)
    if len(table.rows) * len(layout.texts) > max_rows:
        raise stimulus_limit_error
    _check_work_limit(table, layout, model_count, settings.max_work)

    builder = StimulusBuilder(table, layout, options, settings.max_words)
    stimuli = list(islice(builder.iter_stimuli(), settings.max_stimuli + 1))
    if len(stimuli) > settings.max_stimuli:
        raise stimulus_limit_error
    if not any(any(stimulus.words) for stimulus in stimuli):
        raise _build_empty_text_error(table, layout)
    if options.spillover and not any(stimulus.target for stimulus in stimuli):
        remedy = Remedy({"target_word": "last"})
        raise source.build_error(
            f"spillover={options.spillover} needs one target in a stimulus. Mark it as *word*, "
            f"name it in the option target or target_position, or set {remedy} for the last word.",
            remedies=[remedy],
        )
    notices = table.notices + diagnose_file(table, layout, options, stimuli, builder.flagged_rows)
    notices += diagnose_encoding_damage(table, layout.text_columns)
    return StimulusFile(table, layout, stimuli, notices, grid.predictions)


def list_sheets_and_columns(
    file_name: str, file: IO[bytes], options: Reading, settings: Settings
) -> tuple[list[str], list[str]]:
    """Return the sheet names and column names. A list is empty if an error precedes its stage."""
    sheet_names = []
    column_names = []
    with suppress(StimlabError):
        grids = _read_grids(file_name, file, options, _MAX_NON_DATA_ROWS, settings)
        sheet_names = [grid.source.sheet for grid in grids if grid.source.sheet]
        column_names = find_table(_select_sheet(grids, options.sheet), options).columns
    return sheet_names, column_names


def _apply_default_options(options: JobOptions, defaults: dict[str, str]) -> JobOptions:
    unset_defaults = {
        name: value
        for name, value in defaults.items()
        if getattr(options, name) == JobOptions.model_fields[name].default
    }
    return options.model_copy(update=unset_defaults)


def _build_empty_text_error(table: Table, layout: Layout) -> StimlabError:
    text_names = format_list(table.columns[column] for column in layout.text_columns)
    remedies = [
        Remedy({"text": name})
        for column, name in enumerate(table.columns)
        if column not in layout.text_columns and is_text_column(table, column, 2)
    ][:_MAX_REMEDIES]
    alternative = f", or set {' or '.join(map(str, remedies))}" if remedies else ""
    return table.source.build_error(
        f"the text is empty in every row of {text_names}. Fill it in{alternative}.",
        remedies=remedies,
    )


def _check_work_limit(table: Table, layout: Layout, model_count: int, max_work: int) -> None:
    """Reject a file whose words alone exceed `max_work`, before building and tokenizing it."""
    cells = [row[column] for text in layout.texts for column in text.columns for row in table.rows]
    max_word_count = max_work // model_count
    if "".join(cells).count(" ") <= max_word_count:
        return
    if sum(map(_compute_min_word_count, cells)) > max_word_count:
        raise table.source.build_work_limit_error(model_count, max_work)


def _compute_min_word_count(cell: str) -> int:
    """Return a lower bound that discounts region delimiters and repeated spaces."""
    return max(0, cell.count(" ") - cell.count("/") - cell.count("|") - 2 * cell.count("  "))


def _read_grids(
    file_name: str, file: IO[bytes], options: Reading, max_rows: int, settings: Settings
) -> list[Grid]:
    """Return one grid per sheet, and at least one. Each stops after `max_rows + 1` rows."""
    base_name = truncate_text(re.split(r"[/\\]", file_name)[-1]) or "stimuli"
    source = Source(base_name, "text")
    data = file.read(settings.max_file_bytes + 1)
    if len(data) > settings.max_file_bytes:
        cause = f"the file is larger than {settings.max_file_mb:g} MB"
        raise source.build_size_error(cause, "MAX_FILE_MB")
    if is_workbook(data):
        sheets = read_workbook(base_name, data, max_rows, settings.max_file_bytes)
        return sheets or [Grid(Source(base_name, "workbook"), [], [])]
    reject_unsupported_format(source, data)
    return read_text_file(source, data, options, max_rows, settings)


def _select_sheet(sheets: list[Grid], sheet_option: str) -> Grid:
    """Select by name, then by 1-based number. Without `sheet_option`, select the only table."""
    file_source = replace(sheets[0].source, sheet=None)
    if sheet_option and sheets[0].source.sheet is None:
        remedy = Remedy({"sheet": ""})
        raise file_source.build_error(
            f'the file is not a workbook, so it has no sheet "{truncate_text(sheet_option)}". '
            f"Clear that option: {remedy}",
            remedies=[remedy],
        )
    non_empty_sheets = [sheet for sheet in sheets if sheet.rows]
    if sheet_option:
        requested_key = sheet_option.strip().casefold()
        sheet_names = [str(sheet.source.sheet) for sheet in sheets]
        name_keys = [name.strip().casefold() for name in sheet_names]
        number_keys = [str(index + 1) for index in range(len(sheets))]
        for keys in (name_keys, number_keys):
            if requested_key in keys:
                return sheets[keys.index(requested_key)]
        cause = f'the file has no sheet "{truncate_text(sheet_option)}"'
        raise _build_sheet_error(file_source, cause, non_empty_sheets or sheets)
    candidates = [sheet for sheet in non_empty_sheets if not _is_note_sheet(sheet)]
    candidates = candidates or non_empty_sheets or [Grid(file_source, [], [])]
    if len(candidates) == 1:
        return candidates[0]
    raise _build_sheet_error(file_source, "the file has several tables", non_empty_sheets)


def _build_sheet_error(source: Source, cause: str, sheets: list[Grid]) -> StimlabError:
    remedies = [Remedy({"sheet": str(sheet.source.sheet)}) for sheet in sheets[:_MAX_REMEDIES]]
    remainder = f", or another of its {len(sheets):,}" if len(sheets) > len(remedies) else ""
    return source.build_error(
        f"{cause}. Choose {' or '.join(map(str, remedies))}{remainder}.", remedies=remedies
    )


def _is_note_sheet(sheet: Grid) -> bool:
    """Return whether `sheet` holds only a short note, which does not make the choice ambiguous."""
    cells = [cell for row in sheet.rows[:4] for cell in row if cell.strip()]
    return sheet.header is None and len(cells) <= 3 and not any(map(is_standard_name, cells))
