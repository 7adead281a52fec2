"""Read a JSON array of objects, or JSON Lines: one row per object."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from stimlab.service.options import MarksOption, Reading
from stimlab.service.stimuli.readers.records import Record, build_grid, iter_flat_records
from stimlab.service.stimuli.source import MAX_CELLS, Grid, Source

# Comments before the data, and the Markdown code fence in which a chatbot returns it.
_PREAMBLE = re.compile(r"(?:\s+|(?:#|//|```).*)*+")
_JSON_START = re.compile(_PREAMBLE.pattern + r'(?:\[\s*)?\{\s*"[^"\n]*"\s*:')
_SEPARATOR = re.compile(r"\s*,?\s*")
_ARRAY_START = re.compile(r"\s*\[")
_ARRAY_END = re.compile(r"\]\s*\Z")
_MAX_CONTAINERS = MAX_CELLS // 4  # an empty array takes 56 bytes in memory
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)
_BLIMP_COLUMNS = ("sentence_good", "sentence_bad")


class _NotRecordsError(Exception):
    """The text is not a plain sequence of objects."""


def is_json(sample: str) -> bool:
    return _JSON_START.match(sample) is not None


def strip_preamble(text: str) -> str:
    """Remove what surrounds the JSON in `text`, and preserve its line numbers."""
    body = _PREAMBLE.sub(lambda preamble: "\n" * preamble[0].count("\n"), text, count=1)
    return body.rstrip().removesuffix("```")


def read_json_records(source: Source, text: str, options: Reading, max_rows: int) -> Grid | None:
    """Return None if `text` needs the JavaScript reader, which finds arrays at any depth."""
    if text.count("[") + text.count("{") > _MAX_CONTAINERS or text.count(",") > MAX_CELLS:
        raise source.build_size_error(f"the file has more than {_MAX_CONTAINERS:,} values")
    try:
        grid = build_grid(source, _iter_records(source, text, options.marks), max_rows)
    except _NotRecordsError:
        return None
    except RecursionError:
        raise source.build_size_error("the file's values are nested too deeply") from None
    if set(_BLIMP_COLUMNS).issubset(grid.header or ()):
        return replace(grid, default_options={"text": ",".join(_BLIMP_COLUMNS)})
    return grid


def _iter_records(source: Source, text: str, marks: MarksOption) -> Iterator[Record]:
    array_start = _ARRAY_START.match(text)
    index = _skip_separator(text, array_start.end() if array_start else 0)
    first_index = index
    line_number = text.count("\n", 0, index) + 1
    while not (_ARRAY_END.match(text, index) if array_start else index == len(text)):
        try:
            value, end = _DECODER.raw_decode(text, index)
        except json.JSONDecodeError as error:
            if array_start or index == first_index:
                raise _NotRecordsError from None  # it may have comments or trailing commas
            raise source.build_error(
                f"the line is not valid JSON ({error.msg}: column {error.colno}). Correct it.",
                line_number,
            ) from None
        end = _skip_separator(text, end)
        is_whole_file = index == first_index and end == len(text)
        if not isinstance(value, dict) or (is_whole_file and _is_wrapper(value)):
            raise _NotRecordsError
        for cells in iter_flat_records(value, marks):
            yield line_number, cells
        line_number += text.count("\n", index, end)
        index = end


def _skip_separator(text: str, index: int) -> int:
    match = _SEPARATOR.match(text, index)
    return match.end() if match else index


def _is_wrapper(fields: dict[str, Any]) -> bool:
    return any(isinstance(value, list | dict) for value in fields.values())
