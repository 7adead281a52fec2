"""Build a grid from records with named fields, and format the chunks of a sentence."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any

from stimlab.service.options import MarksOption
from stimlab.service.stimuli.cell_types import estimate_word_count, has_final_punctuation
from stimlab.service.stimuli.column_names import TEXT_NAMES, normalize_name
from stimlab.service.stimuli.source import MAX_CELLS, MAX_COLUMNS, Grid, Source

type Record = tuple[int, dict[str, str]]  # a line number, and cells by column name

# One underscore joins two words. A run of them is a blank.
_JOINING_UNDERSCORE = re.compile(r"(?<=[^\s_])_(?=[^\s_])")
_INVALID_CHARACTER = re.compile("[\0\ud800-\udfff]")
# These bound what nesting copies: a name into each nested name, a cell into each nested record.
_MAX_NAME_PREFIX_LENGTH = 200
_MAX_INHERITED_CHARACTERS = 1000
_CHUNK_LIST_NAMES = TEXT_NAMES | {"words", "tokens", "regions", "chunks", "segments", "s"}


def build_grid(source: Source, records: Iterable[Record], max_rows: int) -> Grid:
    """Make a column of each field of the first `max_rows + 1` records."""
    records = list(islice(records, max_rows + 1))
    header = list({name: None for _, cells in records for name in cells})
    if len(header) > MAX_COLUMNS or len(header) * len(records) > MAX_CELLS:
        raise source.build_size_error(
            f"the table has more than {MAX_COLUMNS:,} columns or {MAX_CELLS:,} cells"
        )
    for line_number, cells in records:
        if match := _INVALID_CHARACTER.search("".join([*cells, *cells.values()])):
            raise source.build_error(
                f"the escape \\u{ord(match[0]):04x} is not a character of text. Delete it.",
                line_number,
            )
    rows = [[cells.get(name, "") for name in header] for _, cells in records]
    line_numbers = [line_number for line_number, _ in records]
    if len(records) > 1 and line_numbers[0] == line_numbers[-1]:
        source = replace(source, line_unit="entry")
        line_numbers = list(range(1, len(records) + 1))
    return Grid(source, rows if header else [], line_numbers, header=header)


def iter_flat_records(fields: dict[str, Any], marks: MarksOption) -> Iterator[dict[str, str]]:
    """Yield the cells of a JSON object, whose numbers must already be strings.

    An object that has no text itself but one array of objects, as an item has its conditions,
    yields one record for each of those.
    """
    cells = {}
    nested_arrays = []
    for name, value in fields.items():
        if isinstance(value, str):
            cells[name] = value
            continue
        cells |= _flatten_field(name, value, marks, fields)
        if isinstance(value, list) and value and all(isinstance(entry, dict) for entry in value):
            nested_arrays.append(name)
    if len(nested_arrays) == 1:
        inherited = {name: cell for name, cell in cells.items() if name != nested_arrays[0]}
        is_small = sum(map(len, [*inherited, *inherited.values()])) <= _MAX_INHERITED_CHARACTERS
        if is_small and not any(map(is_sentence, inherited.values())):
            for entry in fields[nested_arrays[0]]:
                yield from iter_flat_records(inherited | entry, marks)
            return
    yield cells


def is_sentence(cell: str) -> bool:
    """Return whether `cell` has several words or ends like a sentence, unlike a label or a path."""
    if " " in cell and estimate_word_count(cell) > 1:
        return True
    return estimate_word_count(cell.replace("/", "")) > (0 if has_final_punctuation(cell) else 1)


def join_chunks(chunks: Iterable[str], marks: MarksOption) -> str:
    """Make each chunk a region, unless `marks` selects other markup than bars."""
    separator = " | " if marks in ("auto", "bar") else " "
    return separator.join(chunk.strip() for chunk in chunks if chunk.strip())


def replace_joining_underscores(text: str) -> str:
    return _JOINING_UNDERSCORE.sub(" ", text)


def format_underscore_chunks(text: str, marks: MarksOption) -> str:
    """Convert `The_old_man opened the_door`, the notation of Linger and Ibex, into regions."""
    if not _JOINING_UNDERSCORE.search(text):
        return text
    return join_chunks(map(replace_joining_underscores, text.split()), marks)


def _flatten_field(
    name: str, value: Any, marks: MarksOption, siblings: Mapping[str, Any]
) -> dict[str, str]:
    if isinstance(value, str):
        return {name: value}
    if value is None:
        return {name: ""}
    if isinstance(value, dict) and len(name) <= _MAX_NAME_PREFIX_LENGTH:
        cells: dict[str, str] = {}
        for key, nested_value in value.items():
            # jsPsych keeps a trial's condition and item in its `data` object.
            nested_name = key if name == "data" and key not in siblings else f"{name}.{key}"
            cells |= _flatten_field(nested_name, nested_value, marks, {})
        return cells
    if isinstance(value, list) and _is_maze_sentence(value):
        return {name: " ".join(word for word, _ in value)}
    if isinstance(value, list) and _is_chunk_list(name, value):
        has_phrases = any(" " in chunk.strip() for chunk in value)
        return {name: join_chunks(value, marks if has_phrases else "none")}
    return {name: json.dumps(value, ensure_ascii=False)}


def _is_maze_sentence(values: list[Any]) -> bool:
    """Match pairs of a word and its distractor. The first word has a placeholder instead."""
    are_pairs = all(
        isinstance(pair, list) and list(map(type, pair)) == [str, str] for pair in values
    )
    return are_pairs and bool(values) and not values[0][1].strip("xX-+ ")


def _is_chunk_list(name: str, values: list[Any]) -> bool:
    """Several whole sentences are not chunks: they could be a discourse or alternatives."""
    return (
        normalize_name(name) in _CHUNK_LIST_NAMES
        and all(isinstance(value, str) for value in values)
        and not (len(values) > 1 and all(map(has_final_punctuation, values)))
    )
