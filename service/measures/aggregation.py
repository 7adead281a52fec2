"""Aggregate per-token values into the measures of tokens and spans. An empty measure is NaN."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stimlab.models.sequences import Bools, Floats, Ints, concatenate_ranges
from stimlab.service.measures.registry import Aggregation, Context, Measure
from stimlab.service.stimuli.token_arrays import TokenArrays, any_in_ranges, sum_ranges
from stimlab.service.stimuli.tokens import Baseline


@dataclass(frozen=True)
class TokenScores:
    """The models' per-token values for some stimuli."""

    measures: Sequence[Measure]
    values: Mapping[str, Floats]  # (tokens, models), by `Measure.value_name`
    token_arrays: TokenArrays
    baselines: Sequence[Sequence[Baseline]]  # by kind, and then by stimulus
    primes: Sequence[Baseline] | None  # None if each stimulus is its own prime
    keep_unknown: bool  # whether <unk> is scored like any other token

    def get_token_measures(self, token_indices: Ints, stimulus_indices: Ints) -> dict[str, Floats]:
        """Return (tokens, models) for each token-level measure."""
        arrays = self.token_arrays
        is_unknown = arrays.tokens.tokens[token_indices] == arrays.unknown_token
        measures: dict[str, Floats] = {}
        for measure in self.measures:
            if measure.spec.name == measure.spec.source:
                values = self.values[measure.value_name][token_indices].astype(np.float64)
                if not self.keep_unknown:
                    values[is_unknown] = np.nan
                values[self._find_missing_contexts(measure)[stimulus_indices]] = np.nan
                measures[measure.name] = values
        return measures

    def aggregate_spans(self, starts: Ints, sizes: Ints) -> dict[str, Floats]:
        """Return (spans, models) for each measure. A span is `size` words from `start`."""
        spans = _SpanAggregator(self.token_arrays, starts, sizes, self.keep_unknown)
        stimulus_indices = self.token_arrays.word_stimuli[starts]
        measures: dict[str, Floats] = {}
        for measure in self.measures:
            aggregate = _AGGREGATORS[measure.spec.aggregation]
            values, is_empty = aggregate(spans, self.values[measure.value_name])
            if measure.spec.end_term and measure.spec.end_term in self.values:
                values += spans.sum_core_ends(self.values[measure.spec.end_term])
                np.maximum(values, 0, out=values)
            values[is_empty | self._find_missing_contexts(measure)[stimulus_indices]] = np.nan
            measures[measure.name] = values
        return measures

    def _find_missing_contexts(self, measure: Measure) -> Bools:
        """Return whether each stimulus lacks the baseline or the prime that `measure` needs."""
        if measure.baseline_index is not None:
            return np.array(
                [
                    not baseline.tokens or (bool(baseline.unknown_words) and not self.keep_unknown)
                    for baseline in self.baselines[measure.baseline_index]
                ]
            )
        if measure.spec.context is Context.PRIME and self.primes is not None:
            return np.array([not prime.tokens for prime in self.primes])
        return np.zeros(len(self.token_arrays.word_counts), np.bool_)


class _SpanAggregator:
    """An aggregator maps (tokens, models) to float64 (spans, models) and an is-empty mask."""

    def __init__(self, arrays: TokenArrays, starts: Ints, sizes: Ints, keep_unknown: bool) -> None:
        self._arrays = arrays
        self._starts = starts
        self._sizes = sizes
        self._is_unknown = arrays.is_unknown & arrays.is_scored & (not keep_unknown)
        self._is_core_unknown = arrays.is_core_unknown & arrays.is_scored & (not keep_unknown)
        self._token_counts = arrays.words["size"] * arrays.is_scored
        self._core_counts = arrays.words["core"] * arrays.is_scored
        self._is_blank = ~any_in_ranges(arrays.is_scored, starts, sizes)
        # Blank words are skipped, and at the end so is punctuation that stands alone.
        word_indices = np.arange(len(arrays.words))
        written_indices = np.where(arrays.is_written, word_indices, len(word_indices))
        first_words = np.minimum.accumulate(written_indices[::-1])[::-1][starts]
        self._first_words = np.where(self._is_blank, starts, first_words)
        core_indices = np.where(arrays.has_core & arrays.is_scored, word_indices, -1)
        self._last_words = np.maximum.accumulate(core_indices)[starts + sizes - 1]
        self._last_core_tokens = arrays.core_starts + arrays.words["core"] - 1

    def sum_words(self, values: Floats) -> tuple[Floats, Bools]:
        totals = self._sum_tokens(values, self._arrays.word_starts, self._token_counts)
        return totals, self._is_blank | any_in_ranges(self._is_unknown, self._starts, self._sizes)

    def sum_cores(self, values: Floats) -> tuple[Floats, Bools]:
        totals = self._sum_tokens(values, self._arrays.core_starts, self._core_counts)
        return totals, self._is_core_sum_empty

    def sum_core_ends(self, values: Floats) -> Floats:
        """Sum the values of the last token of each core."""
        return self._sum_tokens(values, self._last_core_tokens, np.minimum(self._core_counts, 1))

    def take_before(self, values: Floats) -> tuple[Floats, Bools]:
        selected = values[self._arrays.word_starts[self._first_words] - 1].astype(np.float64)
        is_empty = self._is_core_unknown | ~self._arrays.is_scored
        return selected, is_empty[self._first_words]

    def take_final(self, values: Floats) -> tuple[Floats, Bools]:
        selected = values[self._last_core_tokens[self._last_words]].astype(np.float64)
        has_no_core = self._last_words < self._starts
        return selected, has_no_core | self._is_core_unknown[self._last_words]

    def sum_decreases(self, values: Floats) -> tuple[Floats, Bools]:
        decreases = values[self._arrays.word_starts - 1].astype(np.float64)
        decreases -= values[self._last_core_tokens]
        np.maximum(decreases, 0, out=decreases)
        decreases[self._core_counts == 0] = 0
        return sum_ranges(decreases, self._starts, self._sizes), self._is_core_sum_empty

    @cached_property
    def _is_core_sum_empty(self) -> Bools:
        has_unknown = any_in_ranges(self._is_core_unknown, self._starts, self._sizes)
        return np.asarray(self._is_blank | has_unknown)

    def _sum_tokens(self, values: Floats, token_starts: Ints, token_counts: Ints) -> Floats:
        """Sum over each span's words. `token_starts` and `token_counts` select within each word."""
        selected = values[concatenate_ranges(token_starts, token_counts)].astype(np.float64)
        offsets = np.r_[0, np.cumsum(token_counts)]
        span_offsets = offsets[self._starts]
        return sum_ranges(
            selected, span_offsets, offsets[self._starts + self._sizes] - span_offsets
        )


_AGGREGATORS: dict[Aggregation, Callable[[_SpanAggregator, Floats], tuple[Floats, Bools]]] = {
    Aggregation.SUM: _SpanAggregator.sum_words,
    Aggregation.CORE_SUM: _SpanAggregator.sum_cores,
    Aggregation.BEFORE: _SpanAggregator.take_before,
    Aggregation.FINAL: _SpanAggregator.take_final,
    Aggregation.DECREASE: _SpanAggregator.sum_decreases,
}
