"""Find which item of an earlier version of the materials each item of a later one is."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple

from stimlab.service.report.builder import ReportBuilder
from stimlab.service.report.design import format_condition
from stimlab.service.report.observations import StimulusMetadata

_MIN_SHARED_WORD_FRACTION = 0.5
_MAX_SKIPPED_ITEMS = 20


class Item(NamedTuple):
    name: str
    stimulus_indices: dict[str, int]  # by condition
    stimuli: dict[str, StimulusMetadata]  # by condition


def list_items(builder: ReportBuilder) -> list[Item]:
    """Return the design's items in the file's order, then each stimulus that has no condition."""
    design = builder.design
    stimuli = builder.observations.stimuli
    items = [Item(name, {}, {}) for name in design.item_names]
    remaining_indices = set(design.canonical_indices.tolist())
    for cell, stimulus_by_item in design.cells.items():
        for item_index, index in stimulus_by_item.items():
            items[item_index].stimulus_indices[format_condition(cell)] = index
            items[item_index].stimuli[format_condition(cell)] = stimuli[index]
            remaining_indices.remove(index)
    return items + [
        Item(f"row {stimuli[index].row}", {"": index}, {"": stimuli[index]})
        for index in sorted(remaining_indices)
    ]


def align_items(old_items: list[Item], new_items: list[Item]) -> dict[int, int]:
    """Return the index in `old_items` of each index in `new_items` that has one.

    Text comes before labels, because deleting a row renumbers the items of many files.
    """
    old_by_new: dict[int, int] = {}

    def pair_items(list_keys: Callable[[Item], Iterable[Hashable]]) -> None:
        paired_indices = set(old_by_new.values())
        candidates = defaultdict[Hashable, deque[int]](deque)
        for old_index, item in enumerate(old_items):
            for key in list_keys(item):
                candidates[key].append(old_index)
        for new_index, item in enumerate(new_items):
            for key in list_keys(item):
                while candidates[key] and new_index not in old_by_new:
                    if (old_index := candidates[key].popleft()) not in paired_indices:
                        old_by_new[new_index] = old_index
                        paired_indices.add(old_index)

    pair_items(lambda item: [(item.name, frozenset(_list_texts(item)))])
    pair_items(lambda item: [frozenset(_list_texts(item))])
    pair_items(lambda item: [(item.name, text) for text in _list_texts(item)])
    pair_items(_list_texts)
    if all(old_items[old].name == new_items[new].name for new, old in old_by_new.items()):
        pair_items(lambda item: [item.name])
        return old_by_new

    # The items were renumbered. One whose every version changed is found beside its neighbor.
    paired_indices = set(old_by_new.values())
    next_index = 0
    for new_index, item in enumerate(new_items):
        if new_index not in old_by_new:
            for old_index in range(
                next_index, min(next_index + _MAX_SKIPPED_ITEMS, len(old_items))
            ):
                if old_index not in paired_indices and _are_similar(old_items[old_index], item):
                    old_by_new[new_index] = old_index
                    paired_indices.add(old_index)
                    break
        if new_index in old_by_new:
            next_index = old_by_new[new_index] + 1
    return old_by_new


def _list_texts(item: Item) -> list[str]:
    return [stimulus.text for stimulus in item.stimuli.values()]


def _are_similar(old: Item, new: Item) -> bool:
    old_words = set(" ".join(_list_texts(old)).split())
    new_words = set(" ".join(_list_texts(new)).split())
    return len(old_words & new_words) >= _MIN_SHARED_WORD_FRACTION * len(old_words | new_words)
