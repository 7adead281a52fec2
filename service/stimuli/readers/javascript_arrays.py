"""Find the arrays of stimuli in a parsed script, such as the timeline variables of jsPsych."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from stimlab.service.notices import Notice, format_list
from stimlab.service.options import MarksOption
from stimlab.service.stimuli.column_names import TEXT_NAMES, WORD_NAMES, normalize_name
from stimlab.service.stimuli.readers.ibex import is_item_array
from stimlab.service.stimuli.readers.javascript_syntax import Expression, Value, get_expression
from stimlab.service.stimuli.readers.records import (
    Record,
    build_grid,
    is_sentence,
    iter_flat_records,
    join_chunks,
)
from stimlab.service.stimuli.source import Grid, Source

# The names of arrays that hold the text of the interface.
_INTERFACE_NAME = re.compile(
    r"(?i)instruct|consent|debrief|demograph|feedback|message|scale|likert"
    r"|^(?:pages|choices|options|labels|questions|prompts?|buttons|defaults|as|html|s)$"
)
_PLUGIN_NAME = re.compile(r"(?:html|image|audio|video|survey)-.*|instructions|fullscreen|preload")
# The self-paced reading plugin of jspsych-spr-mw displays `{{a chunk}}` and times `{{#a chunk}}`.
_BRACED_CHUNK = re.compile(r"\{\{#?([^{}]*)\}\}")
_MEDIA_PATH = re.compile(r"\.(?:png|jpe?g|gif|svg|wav|mp[34]|ogg|webm)\b", re.IGNORECASE)


def build_array_grids(
    source: Source, root: Expression, marks: MarksOption, max_rows: int
) -> list[Grid]:
    """Return a grid for each array that has text, named after its variable or property."""
    entries_by_name = defaultdict(list)
    for name, line, entry in _iter_entries(root):
        entries_by_name[name or "array"].append((line, entry))
    # Arrays of objects are one table if they have the same fields, or all have `sentence`.
    arrays_by_fields: dict[object, dict[str, list[Record]]] = defaultdict(dict)
    for name, entries in entries_by_name.items():
        all_records = (
            (line, cells)
            for line, entry in entries
            for cells in iter_flat_records(_build_fields(entry, marks), marks)
        )
        records = list(islice(all_records, max_rows + 1))
        if 2 * sum(_has_text(cells) for _, cells in records) >= len(records):
            fields = frozenset(field for _, cells in records for field in cells)
            if "sentence" in fields:
                fields = frozenset(["sentence"])
            arrays_by_fields[name if "column1" in fields else fields][name] = records

    grids = []
    for arrays in arrays_by_fields.values():
        merged_records = (
            (line, ({"array": name} if len(arrays) > 1 else {}) | cells)
            for name, records in arrays.items()
            for line, cells in records
        )
        grid = build_grid(replace(source, sheet=next(iter(arrays))), merged_records, max_rows)
        entries = [entry for name in arrays for entry in entries_by_name[name]]
        if all(get_expression(entry, "array") for _, entry in entries):
            grid = replace(grid, header=None)  # the first row may be a header
        grid.notices.extend(_diagnose_computed_fields(entries))
        grids.append(grid)
    return grids


def _iter_entries(expression: Expression) -> Iterator[tuple[str, int, Value]]:
    """Yield the array name, the line and the value of each object, row or string in an array."""
    is_container = expression.kind in ("array", "object")
    if is_container and _INTERFACE_NAME.search(expression.name):
        return
    values = expression.values
    if expression.kind == "object" and _is_keyed_collection(expression):
        for key, value in expression.properties.items():
            if entry := get_expression(value, "object"):
                keyed = replace(entry, keys=["key", *entry.keys], values=[key, *entry.values])
                yield expression.name, entry.line, keyed
        return
    if expression.kind == "array" and all(isinstance(value, str) for value in values):
        # Strings have no line of their own, so the array's line numbers them as entries.
        yield from ((expression.name, expression.line, value) for value in values)
        return
    for value in values:
        if not isinstance(value, Expression) or is_item_array(value):
            continue
        if expression.kind == "array" and _is_entry(value):
            yield expression.name, value.line, value
        else:
            yield from _iter_entries(value)


def _is_keyed_collection(expression: Expression) -> bool:
    """Match `{item1: {...}, item2: {...}}`, whose values all have the same keys."""
    entries = [get_expression(value, "object") for value in expression.values]
    key_sets = {frozenset(entry.keys) if entry else None for entry in entries}
    return len(entries) > 1 and len(key_sets) == 1 and None not in key_sets


def _is_entry(expression: Expression) -> bool:
    """Match a row of scalars, or an object that is not a jsPsych trial or timeline."""
    if expression.kind == "array":
        return not any(isinstance(value, Expression) for value in expression.values)
    plugin = expression.properties.get("type")
    is_trial = isinstance(plugin, Expression) or bool(_PLUGIN_NAME.fullmatch(str(plugin)))
    return expression.kind == "object" and not is_trial and "timeline" not in expression.keys


def _build_fields(entry: Value, marks: MarksOption) -> dict[str, Any]:
    value = _convert_to_json(entry)
    if isinstance(value, dict):
        return {key: _format_braced_chunks(field, marks) for key, field in value.items()}
    if isinstance(value, list):
        return {f"column{number}": cell for number, cell in enumerate(value, 1)}
    return {"column1": value}


def _format_braced_chunks(value: Any, marks: MarksOption) -> Any:
    if isinstance(value, str) and "{{" in value and not _BRACED_CHUNK.sub("", value).strip():
        return join_chunks(_BRACED_CHUNK.findall(value), marks)
    return value


def _convert_to_json(value: Value) -> Any:
    if not isinstance(value, Expression):
        return value
    if value.kind == "object":
        return {key: _convert_to_json(field) for key, field in value.properties.items()}
    return list(map(_convert_to_json, value.values)) if value.kind == "array" else None


def _has_text(cells: dict[str, str]) -> bool:
    return any(
        cell and not _MEDIA_PATH.search(cell)
        for name, cell in cells.items()
        if is_sentence(cell) or normalize_name(name) in TEXT_NAMES | WORD_NAMES
    )


def _diagnose_computed_fields(entries: list[tuple[int, Value]]) -> list[Notice]:
    lines_by_key = defaultdict(list)
    for line, entry in entries:
        for key, value in entry.properties.items() if isinstance(entry, Expression) else ():
            if get_expression(value, "code"):
                lines_by_key[key].append(line)
    if not lines_by_key:
        return []
    lines = sorted({line for key_lines in lines_by_key.values() for line in key_lines})
    message = (
        f"The script computes {format_list(lines_by_key)} on line {format_list(lines)}. "
        "It is not executed, so those cells are empty."
    )
    return [Notice(code="computed_items", message=message)]
