"""The input of one scoring pass."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stimlab.models.engine.tree import PrefixTree
from stimlab.models.sequences import Ints, Sequences

_MIN_PREFIXES_PER_PART = 256  # a smaller part's products are limited by memory bandwidth


@dataclass(frozen=True)
class Batch:
    """Stimuli, and what goes with each. Every `Sequences` has one sequence per stimulus."""

    stimuli: Sequences
    baselines: tuple[Sequences, ...] = ()  # one for each kind of baseline
    primes: Sequences | None = None  # the texts that the models are adapted to
    # For masked models: how many tokens of the same word's core follow each token.
    remaining_subwords: Sequences | None = None
    # For the boundary correction: 0 for a token that it must not follow. By default, all are 1.
    is_spaced: Sequences | None = None
    # Token indices within each stimulus. A predicted token may be one past the last.
    prediction_positions: Sequences | None = None
    vector_positions: Sequences | None = None
    # For each prediction position: the end of the target that starts there, which may be empty.
    target_ends: Sequences | None = None
    list_indices: Ints | None = None  # (stimuli,) the lists down which the models are adapted

    def take(self, indices: Ints) -> "Batch":
        def take_optional(sequences: Sequences | None) -> Sequences | None:
            return None if sequences is None else sequences.take(indices)

        return Batch(
            self.stimuli.take(indices),
            tuple(baselines.take(indices) for baselines in self.baselines),
            take_optional(self.primes),
            take_optional(self.remaining_subwords),
            take_optional(self.is_spaced),
            take_optional(self.prediction_positions),
            take_optional(self.vector_positions),
            take_optional(self.target_ends),
            None if self.list_indices is None else self.list_indices[indices],
        )

    @cached_property
    def texts(self) -> Sequences:
        """The stimuli, followed by each kind of baseline."""
        return sum(self.baselines, start=self.stimuli)

    @cached_property
    def tree(self) -> PrefixTree:
        return PrefixTree.from_sequences(self.texts)

    def get_token_indices(self, positions: Sequences) -> Ints:
        """Convert `positions` within each stimulus to indices into `stimuli.tokens`."""
        indices: Ints = np.repeat(self.stimuli.starts, positions.lengths) + positions.tokens
        return indices

    def split(self, max_part_count: int) -> list[tuple[Ints, "Batch"]]:
        """Return parts with about equal numbers of prefixes, each with its stimulus indices."""
        if max_part_count not in self._parts:
            order = self.stimuli.argsort()
            ordered = self.stimuli.take(order)
            prefix_counts = np.cumsum(ordered.find_new_prefixes())[ordered.starts]
            part_count = min(max_part_count, prefix_counts[-1] // _MIN_PREFIXES_PER_PART)
            quantiles = np.arange(1, part_count) * prefix_counts[-1] / max(1, part_count)
            cuts = np.unique(np.searchsorted(prefix_counts, quantiles))
            parts = [(indices, self.take(indices)) for indices in np.split(order, cuts)]
            self._parts[max_part_count] = parts
        return self._parts[max_part_count]

    @cached_property
    def _parts(self) -> dict[int, list[tuple[Ints, "Batch"]]]:
        """Caches `split`, so that all models of an ensemble share each part's prefix tree."""
        return {}
