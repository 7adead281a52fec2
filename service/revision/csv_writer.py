"""Write a small table as CSV."""

import csv
import io
from collections.abc import Iterable, Sequence

from stimlab.service.csv_escape import find_formulas


def encode_csv(rows: Iterable[Iterable[object]], allow_byte_order_mark: bool = True) -> bytes:
    """Excel needs the byte-order mark to read accents. Some programs misread it: ASCII has none."""
    buffer = io.StringIO()
    csv.writer(buffer).writerows(rows)
    text = buffer.getvalue()
    return text.encode("utf-8-sig" if allow_byte_order_mark and not text.isascii() else "utf-8")


def encode_spreadsheet_csv(rows: Sequence[Sequence[object]], verbatim: bool) -> bytes:
    """Unless `verbatim`, put an apostrophe before each text that a spreadsheet would run."""
    if verbatim:
        return encode_csv(rows, allow_byte_order_mark=False)
    formulas = find_formulas(cell for row in rows for cell in row if isinstance(cell, str))
    return encode_csv([f"'{cell}" if cell in formulas else cell for cell in row] for row in rows)
