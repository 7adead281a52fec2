"""The report's regions, which align the spans of all stimuli by name."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from stimlab.service.results.spans import Page

type Span = tuple[int, int]  # the index of its first word, and its word count

WHOLE_STIMULUS = "all"
TARGET_KEY = "\0"  # the target's name is known only after all stimuli have been read
_LAST_WORD = "last_word"


@dataclass(frozen=True)
class RegionNames:
    names: list[str]
    keys: list[str]  # the same, as `RegionNamer` gives them
    focus: str  # the target's region, or WHOLE_STIMULUS if there is no target


class RegionNamer:
    """Gives each stimulus's spans their keys, and collects the regions of the whole job."""

    def __init__(self) -> None:
        self._target_names: set[str] = set()
        self._orders: dict[tuple[str, ...], None] = {}  # an ordered set

    def add_stimulus(self, regions: list[tuple[str, Span]], target: Span | None) -> dict[str, Span]:
        spans = {} if target is None else {TARGET_KEY: target}
        for name, span in regions:
            if span == target:
                self._target_names.add(name)
            elif name not in (WHOLE_STIMULUS, _LAST_WORD):
                spans[name] = span
            elif name == _LAST_WORD or len(regions) > 1:
                spans[f"{name}_"] = span  # its name is reserved for an implicit region
        self._orders[tuple(sorted(spans, key=spans.__getitem__))] = None
        return spans

    def add_page(self, page: Page) -> list[dict[str, Span]]:
        """Return each stimulus's spans, including those of the implicit regions."""
        regions = page.word_regions
        starts, sizes = page.group_words(regions.indices)
        stimulus_regions: list[list[tuple[str, Span]]] = [[] for _ in page.stimuli.indices]
        for start, size, stimulus_index, name_index in zip(
            starts.tolist(),
            sizes.tolist(),
            page.token_arrays.word_stimuli[starts].tolist(),
            regions.indices[starts].tolist(),
            strict=True,
        ):
            stimulus_regions[stimulus_index].append((regions.values[name_index], (start, size)))
        targets = _find_target_spans(page)
        stimulus_spans = [
            self.add_stimulus(named_spans, targets.get(index))
            for index, named_spans in enumerate(stimulus_regions)
        ]
        _add_implicit_regions(page, stimulus_spans)
        return stimulus_spans

    def build_names(self) -> RegionNames:
        keys = [*(_merge_orders(self._orders) or [_LAST_WORD]), WHOLE_STIMULUS]
        if TARGET_KEY not in keys:
            return RegionNames(keys, keys, WHOLE_STIMULUS)
        # Joined columns name the target differently in each condition: expected, unexpected.
        focus = next(iter(self._target_names)) if len(self._target_names) == 1 else "target"
        while focus in keys:
            focus += "_"
        return RegionNames([focus if key == TARGET_KEY else key for key in keys], keys, focus)


def _find_target_spans(page: Page) -> dict[int, Span]:
    """Return the target of each stimulus that has one, by the stimulus's index in the page."""
    relative_positions = page.token_arrays.words["relative"]
    starts, sizes = page.group_words(relative_positions)
    rows = np.c_[page.token_arrays.word_stimuli[starts], starts, sizes]
    target_rows = rows[relative_positions[starts] == 0].tolist()
    return {stimulus_index: (start, size) for stimulus_index, start, size in target_rows}


def _add_implicit_regions(page: Page, stimulus_spans: list[dict[str, Span]]) -> None:
    """Add each whole stimulus, and its last word that is not only punctuation."""
    arrays = page.token_arrays
    core_word_indices = np.where(arrays.has_core, np.arange(len(arrays.words)), 0)
    last_core_words = np.maximum.reduceat(core_word_indices, arrays.first_words)
    last_words = np.maximum(last_core_words, arrays.first_words)
    for spans, first_word, word_count, last_word in zip(
        stimulus_spans,
        arrays.first_words.tolist(),
        arrays.word_counts.tolist(),
        last_words.tolist(),
        strict=True,
    ):
        spans[WHOLE_STIMULUS] = (first_word, word_count)
        spans[_LAST_WORD] = (last_word, 1)


def _merge_orders(orders: Iterable[tuple[str, ...]]) -> list[str]:
    """Return one order of region names that is consistent with each of `orders`, if possible."""
    merged: list[str] = []
    known_names: set[str] = set()
    for order in sorted(orders, key=len, reverse=True):
        insertion_index = 0
        for previous_name, name in zip((None, *order), order, strict=False):
            if name in known_names:
                continue
            if previous_name is not None:
                insertion_index = merged.index(previous_name) + 1
            merged.insert(insertion_index, name)
            known_names.add(name)
    return merged
