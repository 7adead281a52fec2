"""Insert many rows quickly, on SQLite and on PostgreSQL."""

import sqlite3
import struct
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import batched, chain
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sql
from sqlalchemy import Connection
lazy from psycopg import adapt, pq

_SQLITE_ROWS_PER_STATEMENT = 1024
_POSTGRESQL_ROWS_PER_STATEMENT = 10_000
# For each column type, PostgreSQL's OID and, if it has a fixed size, its binary format.
_POSTGRESQL_TYPES = {
    "INTEGER": (23, ">i4"),
    "BIGINT": (20, ">i8"),
    "DOUBLE PRECISION": (701, ">f8"),
    "TEXT": (25, None),
    "BYTEA": (17, None),
}


class Rows(NamedTuple):
    table: sql.Table
    columns: Sequence[str]  # their keys
    values: Iterable[tuple[Any, ...]]


def insert_rows(connection: Connection, rows: Rows) -> None:
    """Insert many rows, at several times the speed of SQLAlchemy's executemany.

    NaN is stored as NULL. So is None, which an integer column does not accept.
    """
    column_names = ", ".join(f'"{rows.table.c[key].name}"' for key in rows.columns)
    prefix = f"INSERT INTO {rows.table.name} ({column_names})"
    if connection.dialect.name == "sqlite":
        _insert_values(connection, prefix, rows)
    else:
        _insert_arrays(connection, prefix, rows)


def _insert_values(connection: Connection, prefix: str, rows: Rows) -> None:
    """Use multi-row statements, because executemany releases the GIL for every row.

    Beside a busy thread, each release costs a switch interval. SQLite stores NaN as NULL.
    """
    driver: Any = connection.connection.driver_connection
    column_count = len(rows.columns)
    max_row_count = driver.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER) // column_count
    batch_size = min(_SQLITE_ROWS_PER_STATEMENT, max_row_count) * column_count
    placeholders = f"({','.join('?' * column_count)})"
    for parameters in batched(chain.from_iterable(rows.values), batch_size, strict=False):
        while parameters:
            # With powers of two, there are few distinct statements to compile and to cache.
            row_count = 2 ** ((len(parameters) // column_count).bit_length() - 1)
            statement = f"{prefix} VALUES {','.join([placeholders] * row_count)}"
            connection.exec_driver_sql(statement, parameters[: row_count * column_count])
            parameters = parameters[row_count * column_count :]


def _insert_arrays(connection: Connection, prefix: str, rows: Rows) -> None:
    """Not COPY: no timeout ends that, so a frozen worker would keep its job locked."""
    types = [rows.table.c[name].type.compile(connection.dialect) for name in rows.columns]
    expressions = [f"unnest(%b::{type_name}[])" for type_name in types]
    for index, type_name in enumerate(types):
        if type_name == "DOUBLE PRECISION":
            expressions[index] = f"nullif({expressions[index]}, 'NaN')"
    statement = f"{prefix} SELECT {', '.join(expressions)}"
    batches = batched(rows.values, _POSTGRESQL_ROWS_PER_STATEMENT, strict=False)

    def encode_next_batch() -> tuple[_BinaryArray, ...]:
        columns = zip(*next(batches, ()), strict=True)
        return tuple(map(_encode_array, columns, types, strict=False))

    arrays = encode_next_batch()
    with ThreadPoolExecutor(1) as encoder:  # it encodes a batch while the server inserts another
        while arrays:
            next_arrays = encoder.submit(encode_next_batch)
            connection.exec_driver_sql(statement, arrays)
            arrays = next_arrays.result()


@dataclass(frozen=True)
class _BinaryArray:
    """A one-dimensional array in PostgreSQL's binary format."""

    content: bytes


def _encode_array(values: Sequence[Any], type_name: str) -> _BinaryArray:
    """psycopg encodes a list element by element in Python, which is several times slower."""
    oid, dtype = _POSTGRESQL_TYPES[type_name]
    # The number of dimensions, a flag that is ignored, the type, the length and the lower bound.
    header = struct.pack(">5i", 1, 0, oid, len(values), 1)
    if dtype:
        elements = np.empty(len(values), [("size", ">i4"), ("value", dtype)])
        elements["size"] = np.dtype(dtype).itemsize
        elements["value"] = values
        return _BinaryArray(header + elements.tobytes())
    if type_name == "TEXT":
        values = [None if value is None else value.encode() for value in values]
    sizes = np.array([-1 if value is None else len(value) for value in values], ">i4")
    parts = [header] * (1 + 2 * len(values))
    parts[1::2] = sizes.view("V4").tolist()
    parts[2::2] = [value or b"" for value in values]
    return _BinaryArray(b"".join(parts))


def register_array_dumper(connection: Any, _: Any) -> None:
    """Prepare a new psycopg connection for `insert_rows`."""

    class BinaryArrayDumper(adapt.Dumper):
        """It has no OID, so the server takes the type from the statement's cast."""

        format = pq.Format.BINARY

        def dump(self, array: _BinaryArray) -> bytes:
            return array.content

    connection.adapters.register_dumper(_BinaryArray, BinaryArrayDumper)
