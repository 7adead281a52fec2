"""Interleave the rows that several ensembles give for one page of stimuli."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from stimlab.models.sequences import Floats, Ints, compute_starts
from stimlab.service.results.spans import Column, TextColumn

# The first word of each row's span, and the columns that follow the file's own.
type Block = tuple[Ints, dict[str, Column | Floats]]


def merge_blocks(ensembles: list[str], blocks: Sequence[Block], word_stimuli: Ints) -> Block:
    """Order the rows by stimulus and then by ensemble. A column that an ensemble lacks is empty."""
    first_words = np.concatenate([words for words, _ in blocks])
    row_counts = [len(words) for words, _ in blocks]
    order = np.argsort(word_stimuli[first_words], kind="stable")
    columns: dict[str, Column | Floats] = {
        "ensemble": TextColumn(ensembles, np.repeat(np.arange(len(blocks)), row_counts)[order])
    }
    for name in _merge_names([list(block_columns) for _, block_columns in blocks]):
        pieces = [block_columns.get(name) for _, block_columns in blocks]
        columns[name] = _concatenate_columns(pieces, row_counts)[order]
    return first_words[order], columns


def _merge_names(name_lists: list[list[str]]) -> list[str]:
    """Put each new name before the first known name that follows it in its own list."""
    merged: list[str] = []
    for names in name_lists:
        index = len(merged)
        for name in reversed(names):
            if name in merged:
                index = merged.index(name)
            else:
                merged.insert(index, name)
    return merged


def _concatenate_columns(
    pieces: list[Column | Floats | None], row_counts: list[int]
) -> Column | Floats:
    """Only numeric columns can be missing from some ensembles."""
    if texts := [piece for piece in pieces if isinstance(piece, TextColumn)]:
        offsets = compute_starts(np.array([len(text.values) for text in texts]))
        return TextColumn(
            list(chain.from_iterable(text.values for text in texts)),
            np.concatenate(
                [text.indices + offset for text, offset in zip(texts, offsets, strict=True)]
            ),
        )
    dtype = next(piece.dtype for piece in pieces if isinstance(piece, np.ndarray))
    arrays = [
        piece if isinstance(piece, np.ndarray) else np.ma.masked_all(row_count, dtype)
        for piece, row_count in zip(pieces, row_counts, strict=True)
    ]
    values: Any = np.ma.concatenate(arrays)
    return np.asarray(values.filled(np.nan), dtype) if dtype.kind == "f" else values
