"""Upper estimates of a request's peak memory, in bytes. benchmarks/overload.py tests them."""

import io
import zipfile
from contextlib import suppress
from typing import IO

from stimlab.service.db.job_metadata import JobMetadata
from stimlab.service.options.bundling import Bundling
from stimlab.service.report.bundle import list_table_options
from stimlab.service.report.cost import estimate_report_bytes
from stimlab.service.results.reader import ResultReader
from stimlab.service.results.table import ResultTable

_BYTES_PER_FILE_BYTE = 32
_BYTES_PER_UNCOMPRESSED_BYTE = 16  # most of a workbook's XML is markup
_BYTES_PER_RESULT_ROW = 1000
_MAX_PAGED_TABLE_BYTES = 200_000_000
_VECTOR_COPY_COUNT = 3


def estimate_upload_bytes(file: IO[bytes]) -> int:
    """Also rewind `file`."""
    byte_count = _BYTES_PER_FILE_BYTE * file.seek(0, io.SEEK_END)
    with suppress(zipfile.BadZipFile, ValueError, NotImplementedError, OSError):
        uncompressed_bytes = sum(member.file_size for member in zipfile.ZipFile(file).infolist())
        byte_count = max(byte_count, _BYTES_PER_UNCOMPRESSED_BYTE * uncompressed_bytes)
    file.seek(0)
    return byte_count


def estimate_table_bytes(table: ResultTable) -> int:
    """A table is written a page at a time, unless its rows must be sorted into the file's order."""
    byte_count = _BYTES_PER_RESULT_ROW * table.row_count
    if table.metadata.columns.is_reordered:
        return byte_count
    return min(byte_count, _MAX_PAGED_TABLE_BYTES)


def estimate_bundle_bytes(reader: ResultReader, options: Bundling) -> int:
    """The members are written one at a time."""
    tables = list_table_options(reader.metadata, options).values()
    return max(
        estimate_report_bytes(reader),
        estimate_vector_bytes(reader.metadata),
        *(estimate_table_bytes(ResultTable(reader, download)) for download in tables),
    )


def estimate_vector_bytes(metadata: JobMetadata) -> int:
    return sum(map(_estimate_part_vector_bytes, metadata.parts)) if metadata.options.vectors else 0


def _estimate_part_vector_bytes(metadata: JobMetadata) -> int:
    probe_count = max(metadata.results.probe_count, metadata.results.span_counts["stimulus"])
    model_count = len(metadata.model_info.models)
    value_count = sum(
        _VECTOR_COPY_COUNT * probe_count * model_count * width + (model_count + 1) * probe_count**2
        for width in metadata.results.layer_widths.values()
    )
    return 4 * value_count
