"""Read XLSX, XLS and ODS files.

A few kilobytes can describe billions of cells, and calamine aborts the process when it cannot
allocate them. It therefore runs in a subprocess with a memory limit.
"""

import io
import json
import zipfile
from contextlib import suppress
from dataclasses import replace

from stimlab.service.stimuli.readers.isolation import MIN_BASE_BYTES, ParserError, run_parser
from stimlab.service.stimuli.source import MAX_CELLS, Grid, Source

_FILE_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # ZIP (XLSX and ODS), and OLE2 (XLS)
# Each limit is a multiple of the base size: the file size limit, or `MIN_BASE_BYTES` if larger.
_UNCOMPRESSED_SIZE_FACTOR = 8
_CHARACTER_COUNT_FACTOR = 2


def is_workbook(data: bytes) -> bool:
    return data.startswith(_FILE_SIGNATURES)


def read_workbook(file_name: str, data: bytes, max_rows: int, max_file_bytes: int) -> list[Grid]:
    """Return the visible sheets in order. Each stops after `max_rows + 1` non-blank rows."""
    source = Source(file_name, "workbook", line_unit="spreadsheet row")
    base_bytes = max(max_file_bytes, MIN_BASE_BYTES)
    size_error = source.build_size_error(
        "the workbook contains far more than its size suggests, possibly in distant cells"
    )
    with suppress(zipfile.BadZipFile, ValueError, NotImplementedError):
        members = zipfile.ZipFile(io.BytesIO(data)).infolist()
        if sum(member.file_size for member in members) > _UNCOMPRESSED_SIZE_FACTOR * base_bytes:
            raise size_error

    limits = (max_rows, MAX_CELLS, _CHARACTER_COUNT_FACTOR * base_bytes)
    try:
        output = run_parser("workbook_process.py", data, limits, max_file_bytes)
    except MemoryError, TimeoutError:
        raise size_error from None
    except ParserError:
        raise source.build_error(
            "the file is damaged, password-protected, or not a workbook. "
            "Save it again as XLSX or CSV."
        ) from None
    return [
        Grid(replace(source, sheet=sheet_name), rows, row_numbers)
        for sheet_name, rows, row_numbers in json.loads(output)
    ]
