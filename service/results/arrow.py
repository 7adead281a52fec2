"""Convert result columns to Arrow tables.

Arrays are built from buffers, because `pyarrow.array` imports pandas, which would be a quarter of
what a small job costs beyond importing torch.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa

from stimlab.models.sequences import Bools, Floats, Ints
from stimlab.service.results.spans import Column, TextColumn

type EscapeFunction = Callable[[pa.Array], pa.Array]

_MAX_CHUNK_BYTES = 16_000_000


def build_tables(
    columns: Mapping[str, Column | Floats], escape: EscapeFunction | None
) -> Iterator[pa.Table]:
    """Yield chunks that are bounded in bytes, because a long cell is repeated on many rows."""
    arrays = {}
    text_bytes = np.zeros(1, np.int64)
    for name, column in columns.items():
        if isinstance(column, TextColumn):
            dictionary = build_string_array(column.values)
            if escape:
                dictionary = escape(dictionary)
            indices = _build_numeric_array(column.indices)
            arrays[name] = pa.DictionaryArray.from_arrays(indices, dictionary, safe=False)
            text_bytes = text_bytes + np.array(list(map(len, column.values)))[column.indices]
        else:
            arrays[name] = _build_numeric_array(column)
    table = pa.table(arrays)
    decoded_schema = pa.schema(
        (field.name, getattr(field.type, "value_type", field.type)) for field in table.schema
    )
    chunk_indices = np.cumsum(text_bytes + 8 * len(columns)) // _MAX_CHUNK_BYTES
    for start, end in pairwise([0, *(np.flatnonzero(np.diff(chunk_indices)) + 1), len(table)]):
        yield table.slice(start, end - start).cast(decoded_schema)


def build_string_array(values: Sequence[str]) -> pa.Array:
    encoded = list(map(str.encode, values))
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    return pa.StringArray.from_buffers(
        len(encoded), pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))
    )


def _build_numeric_array(values: Bools | Ints | Floats) -> pa.Array:
    """NaN and masked values become null."""
    if values.dtype.kind == "b":
        bits = pa.py_buffer(np.packbits(values.astype(np.bool_), bitorder="little"))
        return pa.Array.from_buffers(pa.bool_(), len(values), [None, bits])
    is_float = values.dtype.kind == "f"
    is_null = np.isnan(values) if is_float else np.ma.getmaskarray(values)
    content = np.ascontiguousarray(values, np.float64 if is_float else np.int64)
    buffers = [pa.py_buffer(np.packbits(~is_null, bitorder="little")), pa.py_buffer(content)]
    return pa.Array.from_buffers(pa.from_numpy_dtype(content.dtype), len(content), buffers)
