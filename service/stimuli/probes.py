"""Probe positions, for continuations and vectors: each target of a stimulus, or else its end."""

import json
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stimlab.models.sequences import Ints, Sequences, factorize
from stimlab.service.stimuli.stimulus import Stimulus
from stimlab.service.stimuli.token_arrays import TokenArrays, any_in_ranges


class ProbePosition(NamedTuple):
    stimulus_index: int
    region: str  # empty at the end of a stimulus
    target_words: range  # indices into all stimuli's words; empty at the end of a stimulus
    last_word: int | None  # the last word with a core, of the target or else of the stimulus
    # Token indices within the stimulus.
    prediction_position: int
    target_end: int  # after its last core; `prediction_position` if there is no target
    vector_position: int


def is_numbered_target(region_name: str) -> bool:
    """Return whether this is the region of one of several targets: target1, target2, ..."""
    return region_name.startswith("target") and region_name.removeprefix("target").isdecimal()


def count_probes(stimuli: Sequence[Stimulus]) -> int:
    layouts = Counter(() if stimulus.target else tuple(stimulus.regions) for stimulus in stimuli)
    return sum(
        count * max(1, len(_find_numbered_targets([name for name, _ in regions])))
        for regions, count in layouts.items()
    )


def find_probe_positions(arrays: TokenArrays, regions: Sequence[str]) -> list[ProbePosition]:
    """`regions` has each stimulus's region names as JSON."""
    words = arrays.words
    names, labels = _label_words(arrays, regions)
    # The words of a probe are consecutive, and have the same stimulus and label.
    starts = np.flatnonzero(np.r_[1, np.diff(labels) | np.diff(arrays.word_stimuli)])
    ends = np.r_[starts[1:], len(words)]
    is_probe = labels[starts] >= 0
    starts = starts[is_probe]
    ends = ends[is_probe]
    stimulus_indices = arrays.word_stimuli[starts]
    is_target = labels[starts] != names.index("")

    core_indices = np.flatnonzero(arrays.has_core)
    first_ranks = np.searchsorted(core_indices, starts)
    end_ranks = np.searchsorted(core_indices, ends)
    has_core = first_ranks < end_ranks
    core_indices = np.r_[core_indices, 0]  # keeps the ranks of a probe without a core in bounds
    first_cores = core_indices[first_ranks]
    last_cores = core_indices[end_ranks - 1]
    core_starts = words["start"] + words["leading"]
    target_starts = np.where(has_core, core_starts[first_cores], words["start"][starts])
    prediction_positions = np.where(
        is_target, target_starts, arrays.tokens.lengths[stimulus_indices]
    )
    core_ends = (core_starts + words["core"])[last_cores]
    target_ends = np.where(has_core, core_ends, (words["start"] + words["size"])[ends - 1])
    vector_positions = np.where(has_core, core_ends - 1, 0)
    target_bounds = np.where(is_target, [starts, ends], 0).tolist()
    columns = (
        stimulus_indices.tolist(),
        [names[label] for label in labels[starts].tolist()],
        map(range, *target_bounds, strict=True),
        np.where(has_core, last_cores, np.array(None)).tolist(),
        prediction_positions.tolist(),
        np.where(is_target, target_ends, prediction_positions).tolist(),
        vector_positions.tolist(),
    )
    return list(map(ProbePosition._make, zip(*columns, strict=True)))


def _find_numbered_targets(region_names: Sequence[str]) -> list[int]:
    return [index for index, name in enumerate(region_names) if is_numbered_target(name)]


def _label_words(arrays: TokenArrays, regions: Sequence[str]) -> tuple[list[str], Ints]:
    """Return the probes' region names, and each word's index among them: -1 outside any probe."""
    name_indices = {"": 0, "target": 1}
    layouts, layout_indices = factorize(regions)
    labels_by_layout = []
    for names in map(json.loads, layouts):
        targets = _find_numbered_targets(names)
        region_labels = [-1 if targets else name_indices[""]] * len(names)
        for index in targets:
            region_labels[index] = name_indices.setdefault(names[index], len(name_indices))
        labels_by_layout.append(region_labels)
    label_table = Sequences.from_lists(labels_by_layout)
    first_regions = label_table.starts[layout_indices][arrays.word_stimuli]
    labels = label_table.tokens[first_regions + arrays.words["region"]]
    # A single target takes precedence over numbered ones.
    is_in_target = arrays.words["relative"] == 0
    has_target = any_in_ranges(is_in_target, arrays.first_words, arrays.word_counts)
    labels[has_target[arrays.word_stimuli]] = -1
    labels[is_in_target] = name_indices["target"]
    return list(name_indices), labels
