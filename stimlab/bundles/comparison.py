"""Compare the members of a stored bundle with those of its rerun, value by value."""

import csv
import io
import json
import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import IO, Any

import numpy as np

from stimlab.bundles.archive import open_archive
from stimlab.service.notices import truncate_text

# The accuracy of docs/measures.md, for each word.
_BITS_TOLERANCE = 0.001
_SIMILARITY_TOLERANCE = 0.0001
_PROBABILITY_TOLERANCE = 2**_BITS_TOLERANCE - 1  # relative
_VECTOR_TOLERANCE = 0.001  # relative to the array's largest value
_STATISTIC_TOLERANCE = 0.01  # relative; t, F and p magnify the error of the measures
_MAX_EXAMPLE_COUNT = 10
_MAX_CELL_LENGTH = 2**31 - 1
_KEY_COLUMNS = ("row", "ensemble", "model", "layer", "region", "word", "token")
_NPY_HEADER_BYTES = 1000


@dataclass
class Comparison:
    value_count: int = 0
    difference_count: int = 0
    differences: list[str] = field(default_factory=list)  # the first few

    def add_difference(self, description: str, count: int = 1) -> None:
        self.difference_count += count
        if len(self.differences) < _MAX_EXAMPLE_COUNT:
            self.differences.append(description)

    def compare_tables(
        self,
        path: str,
        stored_file: IO[bytes],
        new_file: IO[bytes],
        exact_columns: Collection[str],
        ignored_columns: Collection[str],
    ) -> None:
        """Columns that only the rerun has are ignored, because a later version may add some."""
        csv.field_size_limit(_MAX_CELL_LENGTH)
        stored_rows, new_rows = (
            csv.reader(io.TextIOWrapper(file, "utf-8-sig", "replace", newline=""))
            for file in (stored_file, new_file)
        )
        stored_names = next(stored_rows, [])
        new_names = next(new_rows)
        if not stored_names or not set(stored_names) <= set(new_names):
            self.add_difference(f"{path}: the bundle has other columns than the rerun.")
            return
        for number, (stored_row, new_row) in enumerate(zip_longest(stored_rows, new_rows), 1):
            if stored_row is None or new_row is None or len(stored_row) != len(stored_names):
                self.add_difference(
                    f"{path}: a line is missing, added or cut at line {number + 1}."
                )
                return
            self.value_count += len(stored_row)
            if stored_row == new_row and stored_names == new_names:
                continue
            cells = dict(zip(new_names, new_row, strict=True))
            for name, stored in zip(stored_names, stored_row, strict=True):
                if stored == cells[name] or name in ignored_columns:
                    continue
                if name in exact_columns or not _is_within_accuracy(name, stored, cells):
                    keys = (
                        f"{key} {truncate_text(cells[key])}" for key in _KEY_COLUMNS if key in cells
                    )
                    location = f"{path}, line {number + 1} ({', '.join(keys)}), {name}"
                    self._add_changed_value(location, stored, cells[name])

    def compare_reports(self, path: str, stored_file: IO[bytes], new_file: IO[bytes]) -> None:
        """Compare the numbers. Sentences may be reworded in a later version."""
        try:
            stored_report = json.load(stored_file, parse_int=float)
        except ValueError, RecursionError:
            self.add_difference(f"{path} is not valid JSON.")
            return
        new_report = json.load(new_file, parse_int=float)
        del new_report["provenance"], new_report["warnings"]
        for location, stored, new in _iterate_leaves(path, stored_report, new_report):
            self.value_count += 1
            is_close = (
                isinstance(stored, float)
                and isinstance(new, float)
                and math.isclose(stored, new, rel_tol=_STATISTIC_TOLERANCE, abs_tol=_BITS_TOLERANCE)
            )
            if stored != new and not is_close:
                self._add_changed_value(location, str(stored), str(new))

    def compare_arrays(self, path: str, stored_file: IO[bytes], new_file: IO[bytes]) -> None:
        """Pair the arrays by their order, since their names may include an ensemble's."""
        with open_archive(stored_file, path) as stored_npz, np.load(new_file) as new_arrays:
            if len(stored_npz.sizes) != len(new_arrays):
                self.add_difference(f"{path}: the bundle has other arrays than the rerun.")
                return
            for member_path, (name, new) in zip(stored_npz.sizes, new_arrays.items(), strict=True):
                content = stored_npz.read_member(member_path, new.nbytes + _NPY_HEADER_BYTES)
                self.value_count += new.size
                if count := _count_array_differences(content, new):
                    self.add_difference(f"{path}: {count:,} values of {name} differ.", count)

    def _add_changed_value(self, location: str, stored: str, new: str) -> None:
        stored, new = (truncate_text(value) or "nothing" for value in (stored, new))
        self.add_difference(f"{location}: the bundle has {stored}, and the rerun gives {new}.")


def _is_within_accuracy(name: str, stored_cell: str, new_cells: dict[str, str]) -> bool:
    try:
        stored = float(stored_cell)
        new = float(new_cells[name])
    except ValueError:
        return False
    if name.endswith("probability"):
        return math.isclose(stored, new, rel_tol=_PROBABILITY_TOLERANCE)
    if name.startswith("similarity"):
        return abs(stored - new) <= _SIMILARITY_TOLERANCE
    is_sum = "surprisal" in name or name.startswith("entropy_reduction")
    word_count = max(1, int(new_cells.get("n_words", 1))) if is_sum else 1
    return abs(stored - new) <= _BITS_TOLERANCE * word_count


def _iterate_leaves(location: str, stored: Any, new: Any) -> Iterator[tuple[str, Any, Any]]:
    """Yield the pairs of values other than text, under the keys that both reports have."""
    if isinstance(stored, dict) and isinstance(new, dict):
        for key in filter(stored.__contains__, new):
            yield from _iterate_leaves(f"{location}, {key}", stored[key], new[key])
    elif isinstance(stored, list) and isinstance(new, list):
        if all(isinstance(value, str) for value in [*stored, *new]):
            return
        if len(stored) != len(new):
            yield location, f"{len(stored)} entries", f"{len(new)} entries"
            return
        for index, pair in enumerate(zip(stored, new, strict=True)):
            yield from _iterate_leaves(f"{location} {index + 1}", *pair)
    elif not (isinstance(stored, str) and isinstance(new, str)):
        yield location, stored, new


def _count_array_differences(stored_npy: bytes, new: np.ndarray[Any, Any]) -> int:
    try:
        stored = np.lib.format.read_array(io.BytesIO(stored_npy), allow_pickle=False)
    except ValueError, MemoryError, OverflowError:
        return max(1, new.size)
    if (stored.shape, stored.dtype.kind) != (new.shape, new.dtype.kind):
        return max(1, new.size)
    if new.dtype.kind != "f":
        return int(np.count_nonzero(stored != new))
    tolerance = _VECTOR_TOLERANCE * np.abs(np.nan_to_num(new)).max(initial=0)
    return int(np.count_nonzero(~np.isclose(stored, new, 0, tolerance, equal_nan=True)))
