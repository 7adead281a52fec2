"""Serialize a model as JSON in chunks. One call holds the GIL for seconds on a large report."""

from collections.abc import Iterator

from pydantic import BaseModel
from pydantic_core import to_json

_ENTRIES_PER_CHUNK = 2000


def iterate_json_chunks(model: BaseModel) -> Iterator[bytes]:
    """Long lists follow the other fields, of which `model` must have at least one."""
    long_lists = {
        name: value
        for name, value in model
        if isinstance(value, list) and len(value) > _ENTRIES_PER_CHUNK
    }
    yield to_json(model, exclude=set(long_lists), by_alias=False).removesuffix(b"}")
    for name, entries in long_lists.items():
        separator = b"," + to_json(name) + b":["
        for start in range(0, len(entries), _ENTRIES_PER_CHUNK):
            array = to_json(entries[start : start + _ENTRIES_PER_CHUNK], by_alias=False)
            yield separator + array[1:-1]
            separator = b","
        yield b"]"
    yield b"}\n"
