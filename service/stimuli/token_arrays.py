"""Stimuli as arrays: token ids, and which of them belong to each word."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stimlab.models.sequences import Bools, Ints, Sequences, compute_starts, concatenate_ranges
from stimlab.models.tokenizers.protocol import HAS_CORE, UNSPACED, WRITTEN

# This layout is stored in SQL, so a change to it needs a new version of the job metadata.
WORD_DTYPE = np.dtype(
    [
        ("start", "<i4"),  # the index of its first token within its stimulus
        ("leading", "<i4"),  # the number of tokens before its core
        ("core", "<i4"),  # the number of tokens in its core
        ("size", "<i4"),  # its total number of tokens
        ("sentence", "<i4"),  # from 1
        ("region", "<i4"),  # from 0, within its stimulus
        ("relative", "<i4"),  # its position relative to the target, or NO_TARGET
        ("flags", "<i4"),  # WRITTEN, HAS_CORE and UNSPACED
    ]
)
NO_TARGET = -(2**31)


@dataclass(frozen=True)
class TokenArrays:
    tokens: Sequences  # one sequence per stimulus, including its <eos> tokens
    words: NDArray[np.void]  # the WORD_DTYPE records of all stimuli, concatenated
    word_counts: Ints  # (stimuli,)
    unknown_token: int

    @cached_property
    def first_words(self) -> Ints:
        return compute_starts(self.word_counts)

    @cached_property
    def word_stimuli(self) -> Ints:
        """The index of each word's stimulus."""
        return np.repeat(np.arange(len(self.word_counts)), self.word_counts)

    @cached_property
    def word_starts(self) -> Ints:
        """The index of each word's first token in `tokens.tokens`."""
        starts: Ints = self.tokens.starts[self.word_stimuli] + self.words["start"]
        return starts

    @cached_property
    def core_starts(self) -> Ints:
        starts: Ints = self.word_starts + self.words["leading"]
        return starts

    @cached_property
    def is_written(self) -> Bools:
        """False for a blank word, such as an empty cell."""
        return (self.words["flags"] & WRITTEN).astype(np.bool_)

    @cached_property
    def has_core(self) -> Bools:
        """False for a blank word, and for punctuation that stands alone."""
        return (self.words["flags"] & HAS_CORE).astype(np.bool_)

    @cached_property
    def is_scored(self) -> Bools:
        """Whether each word has measures. With start_token=false, nothing predicts the first."""
        return np.asarray(self.is_written & (self.words["start"] > 0))

    @cached_property
    def is_unknown(self) -> Bools:
        """Whether each word has an unknown token, even if that is only a punctuation mark."""
        return self.find_words_containing(self.unknown_token)

    @cached_property
    def is_core_unknown(self) -> Bools:
        is_unknown_token = self.tokens.tokens == self.unknown_token
        return any_in_ranges(is_unknown_token, self.core_starts, self.words["core"])

    def find_words_containing(self, token: int) -> Bools:
        return any_in_ranges(self.tokens.tokens == token, self.word_starts, self.words["size"])

    def find_spaced_tokens(self) -> Bools:
        """Return False for each token of unspaced text, and for a start token before it."""
        is_unspaced = (self.words["flags"] & UNSPACED).astype(np.bool_)
        is_spaced = np.ones(len(self.tokens.tokens), np.bool_)
        sizes = self.words["size"][is_unspaced]
        is_spaced[concatenate_ranges(self.word_starts[is_unspaced], sizes)] = False
        is_spaced[
            self.tokens.starts[self.word_stimuli[is_unspaced & (self.words["start"] == 1)]]
        ] = False
        return is_spaced

    def count_remaining_subwords(self) -> Ints:
        """Return, for each token of a word's core, how many tokens of that core follow it."""
        counts = np.zeros_like(self.tokens.tokens)
        core_sizes = self.words["core"]
        core_tokens = concatenate_ranges(self.core_starts, core_sizes)
        counts[core_tokens] = np.repeat(self.core_starts + core_sizes - 1, core_sizes) - core_tokens
        return counts


def any_in_ranges(flags: Bools, starts: Ints, sizes: Ints) -> Bools:
    """Return whether flags[start : start + size] has a true value, for each pair."""
    if not flags.any():
        return np.zeros(len(starts), np.bool_)
    counts = np.zeros(len(flags) + 1, np.int32)
    np.cumsum(flags, out=counts[1:])
    return np.asarray(counts[starts + sizes] > counts[starts])


def sum_ranges(values: NDArray[Any], starts: Ints, sizes: Ints) -> NDArray[Any]:
    """Sum values[start : start + size] for each pair. A NaN affects only its own sum."""
    padded = np.concatenate([values, np.zeros((1, *values.shape[1:]), values.dtype)])
    totals = np.add.reduceat(padded, np.column_stack([starts, starts + sizes]).ravel())[::2]
    totals[sizes == 0] = 0
    return totals
