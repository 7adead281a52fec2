"""Compute a stimulus's regions, and its words' positions relative to the target."""

from collections import Counter
from functools import lru_cache
from itertools import groupby, pairwise

import numpy as np
from numpy.typing import NDArray

from stimlab.models.sequences import Ints, compute_starts
from stimlab.models.tokenizers.text import is_punctuation

type Span = tuple[int, int]  # a half-open range of word indices
type Region = tuple[str, int]  # name and word count
type Spillover = tuple[int, tuple[int, ...]]  # first word index, and each word's relative position


def build_regions(
    word_count: int,
    column_regions: tuple[Region, ...],
    boundaries: tuple[int, ...],
    targets: tuple[Span, ...],
    spillover: Spillover | None,
) -> tuple[Region, ...]:
    """Return uniquely named regions, with `targets` and `spillover` overlaid on the base regions.

    The base regions are `column_regions` if the text joins columns, and otherwise the numbered
    spans between `boundaries`. With neither, they are `before` and `after` the targets.
    """
    base_regions = column_regions
    if boundaries and not base_regions:
        spans = pairwise(sorted({0, *boundaries, word_count}))
        base_regions = tuple(
            (str(number), end - start) for number, (start, end) in enumerate(spans, 1)
        )
    if not targets and not spillover:
        return _make_names_unique(base_regions) if base_regions else (("all", word_count),)

    suffixes = [""] if len(targets) == 1 else [str(index + 1) for index in range(len(targets))]
    # One label per word. Its index keeps adjacent base regions with the same name separate.
    labels = [(name, index) for index, (name, size) in enumerate(base_regions) for _ in range(size)]
    if not base_regions:
        labels = [("before", 0)] * word_count
        for suffix, (_, end) in zip(suffixes, targets, strict=True):
            labels[end:] = [(f"after{suffix}", 0)] * (word_count - end)
    for suffix, (start, end) in zip(suffixes, targets, strict=True):
        labels[start:end] = [(f"target{suffix}", -1)] * (end - start)
    if spillover:
        start, positions = spillover
        for index, position in enumerate(positions, start):
            labels[index] = (f"spillover{position}", -1)
    regions = tuple((name, len(list(group))) for (name, _), group in groupby(labels))
    return _make_names_unique(regions)


def find_spillover(words: list[str], target: Span, max_position: int) -> Spillover:
    """Find the words after `target` whose relative position is at most `max_position`."""
    _, end = target
    punctuation = bytes(map(is_punctuation, words[end:]))
    return end, _find_spillover_positions(punctuation, max_position)


@lru_cache(maxsize=1000)
def _find_spillover_positions(punctuation: bytes, max_position: int) -> tuple[int, ...]:
    """`punctuation` has a flag for each word after the target."""
    flags = np.frombuffer(punctuation, np.bool_)
    positions = compute_relative_positions(flags, np.array([len(flags)]), np.array([[0, 0]]))
    return tuple(positions[positions <= max_position].tolist())


def compute_relative_positions(
    punctuation: NDArray[np.bool_], lengths: Ints, targets: Ints
) -> Ints:
    """Return each word's position relative to the target of its stimulus, and 0 within it.

    Standalone punctuation has the position of the previous word. `punctuation` is (words,),
    `lengths` is (stimuli,), and `targets` is (stimuli, 2) with a `Span` in each row.
    """
    counts = np.zeros(len(punctuation) + 1, np.int32)  # of non-punctuation words before each index
    np.cumsum(~punctuation, out=counts[1:])
    starts, ends = targets.T
    first_words = compute_starts(lengths)
    # Each stimulus has three segments: before its target, within it, and after it.
    segment_sizes = np.column_stack([starts, ends - starts, lengths - ends]).ravel()
    start_counts = counts[first_words + starts]
    origins = np.column_stack([start_counts + 1, start_counts, counts[first_words + ends]])
    positions: Ints = counts[1:] - np.repeat(origins.ravel(), segment_sizes)
    segments = np.repeat(np.tile(np.arange(3, dtype=np.int8), len(lengths)), segment_sizes)
    positions[segments == 1] = 0
    positions[(segments == 2) & (positions == 0)] = 1
    return positions


def _make_names_unique(regions: tuple[Region, ...]) -> tuple[Region, ...]:
    """Suffix repeated names, so that a region split in two becomes `name` and `name_2`."""
    name_counts: Counter[str] = Counter()
    renamed_regions = []
    for name, size in regions:
        name_counts[name] += 1
        unique_name = name if name_counts[name] == 1 else f"{name}_{name_counts[name]}"
        renamed_regions.append((unique_name, size))
    return tuple(renamed_regions)
