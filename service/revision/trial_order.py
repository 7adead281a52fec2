"""Put a list's trials in a random order that satisfies its constraints, whenever one exists."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from random import Random
from typing import NamedTuple

from stimlab.errors import Remedy, StimlabError
from stimlab.service.notices import truncate_text
from stimlab.service.report.formatting import format_count

type Condition = str | None  # None for a filler

_SWAPS_PER_TRIAL = 12


class OrderConstraints(NamedTuple):
    max_run: int
    min_gap: int
    leading_fillers: int


def check_constraints(lists: Sequence[Sequence[Condition]], constraints: OrderConstraints) -> None:
    """Raise unless each of `lists` has a valid order. All have the same number of fillers."""
    max_run, min_gap, leading_fillers = constraints
    filler_count = lists[0].count(None)
    item_count = len(lists[0]) - filler_count
    required_count = leading_fillers + min_gap * (item_count - 1)
    if filler_count < required_count:
        if filler_count < leading_fillers:
            remedy = Remedy({"leading_fillers": filler_count})
        else:
            remedy = Remedy({"min_gap": (filler_count - leading_fillers) // (item_count - 1)})
        raise StimlabError(
            f"With {format_count(item_count, 'item')}, a gap of {min_gap:,} and "
            f"{format_count(leading_fillers, 'leading filler')}, a list needs "
            f"{format_count(required_count, 'filler')}, but it has {filler_count:,}. "
            f"Add fillers, or set {remedy}.",
            remedy,
        )
    count, condition = max(
        (count, condition)
        for conditions in lists
        for condition, count in Counter(conditions).items()
        if condition is not None
    )
    separator_count = len(lists[0]) - leading_fillers - count
    if count > max_run * (separator_count + 1):
        remedy = Remedy({"max_run": -(-count // (separator_count + 1))})
        raise StimlabError(
            f'A list has {count:,} trials of "{truncate_text(condition)}" and '
            f"{format_count(separator_count, 'other trial')} to put between them, so a run is "
            f"longer than {max_run:,}. Add fillers, or set {remedy}.",
            remedy,
        )


def sample_order(
    conditions: Sequence[Condition], constraints: OrderConstraints, random: Random
) -> list[int]:
    """Return a permutation of the indices of `conditions`, which passed `check_constraints`."""
    counts = Counter(conditions)
    counts[None] -= constraints.leading_fillers
    if constraints.min_gap:
        sequence = _sample_with_gaps(counts, constraints.min_gap, random)
    else:
        sequence = _build_limited_runs(counts, constraints.max_run, random)
        _swap_at_random(sequence, constraints.max_run, random)
    indices = defaultdict[Condition, list[int]](list)
    for index in random.sample(range(len(conditions)), len(conditions)):
        indices[conditions[index]].append(index)
    leading: list[Condition] = [None] * constraints.leading_fillers
    return [indices[condition].pop() for condition in leading + sequence]


def _sample_with_gaps(counts: Counter[Condition], min_gap: int, random: Random) -> list[Condition]:
    """Shuffle the items with the spare fillers, then insert the gaps. This is uniform."""
    counts[None] -= min_gap * (counts.total() - counts[None] - 1)
    shuffled = random.sample(list(counts.elements()), counts.total())
    sequence: list[Condition] = []
    gap: list[Condition] = []
    for condition in shuffled:
        if condition is not None:
            sequence += gap
            gap = [None] * min_gap
        sequence.append(condition)
    return sequence


def _build_limited_runs(
    counts: Counter[Condition], max_run: int, random: Random
) -> list[Condition]:
    """Build a valid sequence. A condition that could not be placed later is placed next."""
    sequence: list[Condition] = []
    run_length = 0
    for remaining_count in range(counts.total(), 0, -1):
        candidates: list[Condition] = [
            condition
            for condition, count in counts.items()
            if condition is not None and count > max_run * (remaining_count - count)
        ] or [
            condition
            for condition in counts
            if condition is None or run_length < max_run or condition != sequence[-1]
        ]
        (choice,) = random.choices(candidates, [counts[condition] for condition in candidates])
        run_length = run_length + 1 if sequence and choice == sequence[-1] else 1
        counts[choice] -= 1
        sequence.append(choice)
    return sequence


def _swap_at_random(sequence: list[Condition], max_run: int, random: Random) -> None:
    """Mix by Metropolis swaps, as construction leaves the most frequent condition for the end."""

    def is_run_valid(index: int) -> bool:
        condition = sequence[index]
        if condition is None:
            return True
        start = index
        while start > 0 and sequence[start - 1] == condition:
            start -= 1
        end = index + 1
        while end < len(sequence) and sequence[end] == condition:
            end += 1
        return end - start <= max_run

    positions = range(len(sequence))
    for _ in range(_SWAPS_PER_TRIAL):
        for first, second in enumerate(random.choices(positions, k=len(sequence))):
            sequence[first], sequence[second] = sequence[second], sequence[first]
            if not (is_run_valid(first) and is_run_valid(second)):
                sequence[first], sequence[second] = sequence[second], sequence[first]
