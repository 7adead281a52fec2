"""A page of scored stimuli, divided into the spans of one level, with each span's columns."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from stimlab.models.sequences import Bools, Floats, Ints, compute_starts, concatenate_ranges
from stimlab.models.tokenizers.text import join_words
from stimlab.service.db.serialization import StimulusBatch
from stimlab.service.measures.aggregation import TokenScores
from stimlab.service.options import Level
from stimlab.service.stimuli.probes import is_numbered_target
from stimlab.service.stimuli.token_arrays import NO_TARGET, sum_ranges
from stimlab.service.stimuli.tokens import find_unknown_words


@dataclass(frozen=True)
class TextColumn:
    """A dictionary-encoded column, whose row i is `values[indices[i]]`."""

    values: list[str]
    indices: Ints

    def __getitem__(self, rows: Ints) -> TextColumn:
        return TextColumn(self.values, self.indices[rows])


type Column = TextColumn | Ints | Bools  # integers may be masked


@dataclass(frozen=True)
class Spans:
    first_words: Ints
    leading_columns: dict[str, Column]  # those before the measures
    measures: dict[str, Floats]  # each (spans, models)
    trailing_columns: dict[str, Column] = field(default_factory=dict)


class Page:
    def __init__(self, stimuli: StimulusBatch, read_scores: Callable[[], TokenScores]) -> None:
        self.stimuli = stimuli
        self.metadata = stimuli.metadata
        self.token_arrays = stimuli.token_arrays
        self._read_scores = read_scores

    @cached_property
    def scores(self) -> TokenScores:
        """Read on first use, because continuations and vectors do not need them."""
        return self._read_scores()

    @cached_property
    def word_numbers(self) -> Ints:
        """Each word's number within its stimulus, from 1. A blank word's is masked."""
        numbers = self._count_preceding_words(self._is_written) + 1
        return np.ma.array(numbers, mask=self._is_written == 0)

    @cached_property
    def word_regions(self) -> TextColumn:
        names = self.stimuli.region_names
        first_regions = np.cumsum([0, *map(len, names)])
        arrays = self.token_arrays
        indices = first_regions[arrays.word_stimuli] + arrays.words["region"]
        return TextColumn([name for regions in names for name in regions], indices)

    def get_spans(self, level: Level) -> Spans:
        builders: dict[Level, Callable[[], Spans]] = {
            "stimulus": self._build_stimulus_spans,
            "region": self._build_region_spans,
            "word": self._build_word_spans,
            "token": self._build_token_spans,
        }
        return builders[level]()

    def group_words(self, labels: Ints) -> tuple[Ints, Ints]:
        """Return the start and size of each run of words that share a label and a stimulus."""
        changes = np.diff(labels.astype(np.int64)) | np.diff(self.token_arrays.word_stimuli)
        starts = np.flatnonzero(np.r_[1, changes])
        return starts, np.diff(starts, append=len(labels))

    def get_span_texts(self, starts: Ints, sizes: Ints) -> list[str]:
        words = self.stimuli.stored_words
        bounds = zip(starts.tolist(), sizes.tolist(), strict=True)
        return [join_words(words[start : start + size]) for start, size in bounds]

    def list_unknown_words(self, starts: Ints) -> TextColumn:
        """Return the unknown words of each span, followed by those of its baselines and prime."""
        words_by_span = defaultdict(list)
        unknown_words = find_unknown_words(self.token_arrays, self.stimuli.words)
        span_indices = np.searchsorted(starts, list(unknown_words), side="right") - 1
        for span, word in zip(span_indices.tolist(), unknown_words.values(), strict=True):
            words_by_span[span].append(word)
        stimulus_indices = self.token_arrays.word_stimuli[starts]
        for texts in filter(None, [*self.stimuli.baselines, self.stimuli.primes]):
            has_unknown = np.array([bool(text.unknown_words) for text in texts])
            for span in np.flatnonzero(has_unknown[stimulus_indices]).tolist():
                words_by_span[span] += texts[stimulus_indices[span]].unknown_words
        indices = np.zeros_like(starts)
        indices[list(words_by_span)] = np.arange(len(words_by_span)) + 1
        values = [" ".join(dict.fromkeys(words)) for words in words_by_span.values()]
        return TextColumn(["", *values], indices)

    def _build_stimulus_spans(self) -> Spans:
        starts = self.token_arrays.first_words
        sizes = self.token_arrays.word_counts
        return Spans(
            starts,
            {"n_words": sum_ranges(self._is_written, starts, sizes)},
            self.scores.aggregate_spans(starts, sizes),
            {"unknown_words": self.list_unknown_words(starts)},
        )

    def _build_region_spans(self) -> Spans:
        starts, sizes = self.group_words(self.word_regions.indices)
        columns: dict[str, Column] = {
            "region": self.word_regions[starts],
            "region_text": TextColumn(self.get_span_texts(starts, sizes), np.arange(len(starts))),
            "n_words": sum_ranges(self._is_written, starts, sizes),
        }
        measures = self.scores.aggregate_spans(starts, sizes)
        return Spans(starts, columns, measures, self._build_trailing_columns(starts))

    def _build_word_spans(self) -> Spans:
        words = self.token_arrays.words
        starts = np.arange(len(words))
        columns: dict[str, Column] = {
            "word_index": self.word_numbers,
            "word": TextColumn(self.stimuli.words, starts),
            "sentence_index": np.ma.array(words["sentence"], mask=self._is_written == 0),
            "region": self.word_regions,
        }
        if self.metadata.results.has_target:
            columns["relative_position"] = np.ma.masked_equal(words["relative"], NO_TARGET)
        measures = self.scores.aggregate_spans(starts, np.ones_like(starts))
        return Spans(starts, columns, measures, self._build_trailing_columns(starts))

    def _build_token_spans(self) -> Spans:
        arrays = self.token_arrays
        row_counts = np.maximum(arrays.words["size"], 1)  # a word without tokens keeps one row
        word_indices = np.repeat(np.arange(len(row_counts)), row_counts)
        is_blank = arrays.words["size"][word_indices] == 0
        token_indices = np.where(is_blank, 0, concatenate_ranges(arrays.word_starts, row_counts))
        tokens, text_indices = np.unique(arrays.tokens.tokens[token_indices], return_inverse=True)
        texts = [self.metadata.model_info.token_texts[token] for token in tokens.tolist()]
        columns: dict[str, Column] = {
            "word_index": self.word_numbers[word_indices],
            "word": TextColumn(self.stimuli.words, word_indices),
            "token": TextColumn([*texts, ""], np.where(is_blank, len(texts), text_indices)),
        }
        measures = self.scores.get_token_measures(token_indices, arrays.word_stimuli[word_indices])
        for values in measures.values():
            values[is_blank | ~arrays.is_scored[word_indices]] = np.nan
        return Spans(word_indices, columns, measures)

    def _build_trailing_columns(self, starts: Ints) -> dict[str, Column]:
        counts = self._count_preceding_words(self.token_arrays.is_unknown.astype(np.int64))
        is_numbered = np.array(list(map(is_numbered_target, self.word_regions.values)))
        is_target = self.token_arrays.words["relative"][starts] == 0
        return {
            "unknown_words": self.list_unknown_words(starts),
            "unknown_before": counts[starts],
            "is_target": is_target | is_numbered[self.word_regions.indices[starts]],
        }

    @cached_property
    def _is_written(self) -> Ints:
        return self.token_arrays.is_written.astype(np.int64)

    def _count_preceding_words(self, flags: Ints) -> Ints:
        """Return, for each word, how many earlier words of its stimulus are flagged."""
        totals = compute_starts(flags)
        arrays = self.token_arrays
        counts: Ints = totals - totals[arrays.first_words][arrays.word_stimuli]
        return counts
