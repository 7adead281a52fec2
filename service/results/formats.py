"""Write a result table as the bytes of a CSV, XLSX or Parquet file."""

import codecs
import io
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import IO, NamedTuple

import pyarrow as pa
import pyarrow.csv
lazy from pyarrow.parquet import ParquetWriter

from stimlab.service.csv_escape import escape_formulas
from stimlab.service.results.arrow import build_string_array
from stimlab.service.results.table import ResultTable
from stimlab.service.results.xlsx import write_workbook

_READ_BYTES = 1 << 20


def stream_file(file: IO[bytes]) -> Iterator[bytes]:
    file.seek(0)
    return iter(lambda: file.read(_READ_BYTES), b"")


def _write_csv(table: ResultTable) -> Iterator[bytes]:
    is_for_excel = not table.options.verbatim
    chunks = table.iterate_chunks(escape_formulas if is_for_excel else None)
    first_chunk = next(chunks)
    if is_for_excel:
        names = escape_formulas(build_string_array(first_chunk.column_names))
        first_chunk = first_chunk.rename_columns(names.to_pylist())
    # Excel needs the byte-order mark to read accents. Some programs misread it, so ASCII has none.
    prefix = codecs.BOM_UTF8 if is_for_excel and not _is_ascii(table) else b""
    with ThreadPoolExecutor(1) as executor:  # it encodes one chunk while the next is built
        pending = executor.submit(lambda: prefix + _encode_csv(first_chunk, include_header=True))
        for chunk in chunks:
            previous = pending
            pending = executor.submit(_encode_csv, chunk, include_header=False)
            yield previous.result()
        yield pending.result()


def _is_ascii(table: ResultTable) -> bool:
    parts = table.metadata.parts
    if table.options.level == "continuation" or not all(part.results.is_ascii for part in parts):
        return False
    token_texts = (text for part in parts for text in part.model_info.token_texts.values())
    return table.options.level != "token" or all(map(str.isascii, token_texts))


def _encode_csv(chunk: pa.Table, include_header: bool) -> bytes:
    buffer = io.BytesIO()
    pyarrow.csv.write_csv(chunk, buffer, pyarrow.csv.WriteOptions(include_header=include_header))
    return buffer.getvalue()


def _write_parquet(table: ResultTable) -> Iterator[bytes]:
    chunks = table.iterate_chunks()
    first_chunk = next(chunks)
    provenance = table.reader.job.provenance.model_dump_json()
    with tempfile.TemporaryFile() as file:
        with ParquetWriter(
            file, first_chunk.schema.with_metadata({"stimlab": provenance})
        ) as writer:
            for chunk in chain([first_chunk], chunks):
                writer.write_table(chunk)
        yield from stream_file(file)


def _write_xlsx(table: ResultTable) -> Iterator[bytes]:
    with tempfile.TemporaryFile() as file:
        for _ in write_workbook(table, file):
            yield b""  # the consumer can stop here
        yield from stream_file(file)


class Format(NamedTuple):
    media_type: str
    write: Callable[[ResultTable], Iterator[bytes]]


FORMATS = {
    "csv": Format("text/csv", _write_csv),
    "xlsx": Format(
        "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet", _write_xlsx
    ),
    "parquet": Format("application/vnd.apache.parquet", _write_parquet),
}
