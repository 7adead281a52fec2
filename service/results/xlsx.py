"""Write a result table as an Excel workbook."""

import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import cache
from itertools import chain
from typing import IO, Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
lazy import xlsxwriter

from stimlab.errors import TooLargeError
from stimlab.models.tokenizers.text import join_words
from stimlab.service.db.job_metadata import JobMetadata
from stimlab.service.options import Download
from stimlab.service.results.table import ResultTable, count_result_rows
from stimlab.service.stimuli.job_input import JobInput

MAX_EXCEL_ROWS = 1_048_576
_MAX_COLUMNS = 16_384
_MAX_CELL_LENGTH = 32_767
_MAX_DIGITS = 15  # Excel replaces further digits with zeros
_ROWS_PER_STEP = 500
# No leading zero or plus sign, and a signed exponent: 007, +44 and 12e3 are identifiers.
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(?:\.([0-9]{1,20}))?([eE][-+][0-9]{1,2})?")
_OTHER_FORMATS = "Take CSV or Parquet"


class _Number(NamedTuple):
    value: float
    number_format: str  # keeps trailing zeros visible


def check_excel_limits(job_input: JobInput, metadata: JobMetadata, options: Download) -> None:
    """Raise before scoring if the table would not fit in a sheet."""
    _check_row_count(count_result_rows(metadata, options))
    file = job_input.file
    layout = metadata.columns
    is_word_level = options.level in ("word", "token")
    omitted_columns = set(layout.scored if is_word_level else layout.varying or ())
    columns = [index for index in range(len(file.table.columns)) if index not in omitted_columns]
    for stimulus in file.stimuli:
        rows = [file.table.rows[index] for index in stimulus.row_indices]
        texts = [row[column] for row in rows for column in columns]
        if layout.varying is not None and not is_word_level:  # its words are joined into one cell
            texts.append(join_words(stimulus.words))
        if (length := max(map(len, texts), default=0)) > _MAX_CELL_LENGTH:
            line_number = file.table.line_numbers[stimulus.row_indices[0]]
            raise TooLargeError(
                f"{file.table.source.format_location(line_number)}: a text has {length:,} "
                f"characters, and Excel holds {_MAX_CELL_LENGTH:,} in a cell. {_OTHER_FORMATS}."
            )


def write_workbook(table: ResultTable, file: IO[bytes]) -> Iterator[None]:
    """Yield after every few rows, so that the caller can stop. `file` is complete at the end."""
    _check_row_count(table.row_count)
    chunks = table.iterate_chunks()
    first_chunk = next(chunks)
    with tempfile.TemporaryDirectory() as directory:
        settings = {"constant_memory": True, "tmpdir": directory, "use_zip64": True}
        # Not `with`, which would compress an unfinished workbook after an exception.
        workbook = xlsxwriter.Workbook(file, settings)
        sheet = workbook.add_worksheet("results")
        with closing(sheet.row_data_fh):
            header_format = workbook.add_format({"bold": True})
            sheet.freeze_panes(1, 0)
            for column, name in enumerate(first_chunk.column_names):
                sheet.set_column(column, column, min(len(name), 40) + 3)
                sheet.write_string(0, column, name, header_format)
            writers = _list_cell_writers(workbook, sheet, first_chunk.schema, table)
            rows = chain.from_iterable(map(_iterate_rows, chain([first_chunk], chunks)))
            for row, values in enumerate(rows, 1):
                for column, value in enumerate(values):
                    if value is not None and value != "":
                        writers[column](row, column, value)
                if row % _ROWS_PER_STEP == 0:
                    yield
            _write_provenance(workbook, table, header_format)
            workbook.close()


def _write_provenance(workbook: Any, table: ResultTable, header_format: Any) -> None:
    """Add a sheet with a row for each field, and a column for each ensemble."""
    provenance = table.reader.job.provenance
    columns = []
    for part in provenance.ensembles or [provenance]:
        fields = part.model_dump(exclude={"options"}) | {"models": ", ".join(part.models)}
        fields |= {f"job option {name}": value for name, value in part.options.items()}
        fields |= {f"download option {name}": value for name, value in table.options}
        columns.append({"file": table.reader.job.file_name} | fields)
    sheet = workbook.add_worksheet("provenance")
    sheet.set_column(0, len(columns), 32)
    for row, name in enumerate(columns[0]):
        sheet.write_string(row, 0, name, header_format)
        for column, values in enumerate(columns, 1):
            if values[name] not in (None, ""):
                sheet.write_string(row, column, str(values[name]))


def _list_cell_writers(
    workbook: Any, sheet: Any, schema: pa.Schema, table: ResultTable
) -> list[Callable[[int, int, Any], object]]:
    """Text is always written as a string, so that it is never read as a formula or a date."""
    layout = table.metadata.columns
    input_names = {name for index, name in enumerate(layout.names) if index not in layout.scored}

    @cache
    def get_format(number_format: str) -> Any:
        return workbook.add_format({"num_format": number_format}) if number_format else None

    def write_input_cell(row: int, column: int, text: str) -> None:
        if number := _parse_number(text):
            sheet.write_number(row, column, number.value, get_format(number.number_format))
        else:
            sheet.write_string(row, column, text)

    def select_writer(field: pa.Field) -> Any:
        if field.name in input_names and not table.options.verbatim:
            return write_input_cell
        if pa.types.is_string(field.type):
            return sheet.write_string
        return sheet.write_boolean if pa.types.is_boolean(field.type) else sheet.write_number

    return list(map(select_writer, schema))


def _parse_number(text: str) -> _Number | None:
    """Return None unless `text` is a number that Excel would show with the same digits."""
    if not (match := _NUMBER.fullmatch(text)) or text == "-0":
        return None
    integer_digits, decimals, exponent = match.groups("")
    if len(integer_digits) > _MAX_DIGITS:
        return None
    has_trailing_zero = decimals.endswith("0") and not exponent
    number_format = f"0.{'0' * len(decimals)}" if has_trailing_zero else ""
    if len(integer_digits) > 11 and not decimals:  # the default format would use an exponent
        number_format = "0"
    return _Number(float(text), number_format)


def _check_row_count(row_count: int) -> None:
    if row_count >= MAX_EXCEL_ROWS:
        raise TooLargeError(
            f"These results have {row_count:,} lines, and Excel holds {MAX_EXCEL_ROWS:,} rows. "
            f"{_OTHER_FORMATS}, or fewer lines with average=true or model=NAME."
        )


def _iterate_rows(chunk: pa.Table) -> Iterator[tuple[object, ...]]:
    text_columns = (column for column in chunk.columns if pa.types.is_string(column.type))
    max_length = max(pc.max(pc.utf8_length(column)).as_py() for column in text_columns)
    if max_length > _MAX_CELL_LENGTH or chunk.num_columns > _MAX_COLUMNS:
        raise TooLargeError(
            f"Excel holds {_MAX_CELL_LENGTH:,} characters in a cell and {_MAX_COLUMNS:,} columns, "
            f"and these results have more. {_OTHER_FORMATS}."
        )
    return zip(*(column.to_pylist() for column in chunk.columns), strict=True)
