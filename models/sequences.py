"""Integer sequences of unequal length, stored without padding."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, count
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

type Ints = NDArray[np.integer[Any]]
type Floats = NDArray[np.floating[Any]]
type Bools = NDArray[np.bool_]


def compute_starts(lengths: Ints) -> Ints:
    """Return the offset of each segment, when segments of `lengths` are concatenated."""
    starts: Ints = np.cumsum(lengths) - lengths
    return starts


def concatenate_ranges(starts: Ints, lengths: Ints) -> Ints:
    """Concatenate range(start, start + length) for each pair."""
    indices: Ints = np.arange(lengths.sum())
    indices += np.repeat(starts - compute_starts(lengths), lengths)
    return indices


def factorize[T: Hashable](values: Sequence[T]) -> tuple[list[T], Ints]:
    """Return the distinct values in order of appearance, and each value's index among them."""
    indices: dict[T, int] = defaultdict(count().__next__)
    codes = np.fromiter(map(indices.__getitem__, values), np.int64, len(values))
    return list(indices), codes


@dataclass(frozen=True)
class Sequences:
    tokens: Ints  # all sequences, concatenated
    lengths: Ints

    @classmethod
    def from_lists(cls, sequences: Sequence[Sequence[int] | Ints]) -> Self:
        tokens = np.fromiter(chain.from_iterable(sequences), np.int32)
        return cls(tokens, np.fromiter(map(len, sequences), np.int64, len(sequences)))

    def __len__(self) -> int:
        return len(self.lengths)

    def __add__(self, other: "Sequences") -> "Sequences":
        return Sequences(np.r_[self.tokens, other.tokens], np.r_[self.lengths, other.lengths])

    @cached_property
    def starts(self) -> Ints:
        return compute_starts(self.lengths)

    def get_token_indices(self, indices: Ints) -> Ints:
        """Return the indices into `tokens` of the sequences at `indices`."""
        return concatenate_ranges(self.starts[indices], self.lengths[indices])

    def take(self, indices: Ints) -> "Sequences":
        return Sequences(self.tokens[self.get_token_indices(indices)], self.lengths[indices])

    def argsort(self) -> Ints:
        """Return the lexicographic order, in which sequences that share a prefix are adjacent."""
        content = self.tokens.astype(">u4").tobytes()
        bounds = zip((4 * self.starts).tolist(), (4 * self.lengths).tolist(), strict=True)
        keys = [content[start : start + size] for start, size in bounds]
        return np.array(sorted(range(len(keys)), key=keys.__getitem__), dtype=np.int64)

    def get_positions_in_sequence(self) -> Ints:
        """Return each token's index within its sequence."""
        return concatenate_ranges(np.zeros_like(self.lengths), self.lengths)

    def find_new_prefixes(self) -> Bools:
        """Return whether each token ends a prefix that the previous sequence does not have."""
        previous_lengths = np.repeat(np.r_[0, self.lengths][:-1], self.lengths)
        previous_tokens = self.tokens[np.arange(len(self.tokens)) - previous_lengths]
        is_beyond_previous = self.get_positions_in_sequence() >= previous_lengths
        difference_counts = np.r_[
            0, np.cumsum(is_beyond_previous | (self.tokens != previous_tokens))
        ]
        counts_before_sequence = np.repeat(difference_counts[self.starts], self.lengths)
        return np.asarray(difference_counts[1:] > counts_before_sequence)
