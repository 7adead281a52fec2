"""A file that has been read and tokenized for an ensemble: the input of a check and of a job."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from stimlab.models.sequences import Ints
from stimlab.models.store import Ensemble
from stimlab.models.tokenizers.protocol import TextSettings
from stimlab.service.notices import Notice
from stimlab.service.options import ResolvedOptions
from stimlab.service.stimuli.adaptation_lists import index_lists
from stimlab.service.stimuli.formula_parser import split_formulas
from stimlab.service.stimuli.reader import StimulusFile
from stimlab.service.stimuli.tokens import TokenizedStimuli, find_unknown_words


class UnknownOccurrence(NamedTuple):
    word: str
    stimulus_index: int
    row: int


@dataclass(frozen=True)
class JobInput:
    file: StimulusFile
    ensemble: Ensemble
    options: ResolvedOptions
    text_settings: TextSettings
    tokenized: TokenizedStimuli
    list_columns: list[int] | None = None  # for adapt_within
    own_notices: list[Notice] = field(default_factory=list)  # those for `ensemble`
    # With several ensembles, this is the first one's input, and these are the others'.
    other_parts: Sequence[JobInput] = ()

    @property
    def parts(self) -> list[JobInput]:
        """The input of each ensemble."""
        return [self, *self.other_parts]

    @property
    def notices(self) -> list[Notice]:
        """The distinct notices of all ensembles."""
        notices = (notice for part in self.parts for notice in part.own_notices)
        return list({notice.message: notice for notice in notices}.values())

    @cached_property
    def list_indices(self) -> Ints | None:
        """For adapt_within: the index of each stimulus's list."""
        if self.list_columns is None:
            return None
        rows = self.file.table.rows
        first_rows = [rows[stimulus.row_indices[0]] for stimulus in self.file.stimuli]
        return index_lists(first_rows, self.list_columns)

    @cached_property
    def baseline_lengths(self) -> Ints:
        """The total number of tokens in each stimulus's baselines and prime."""
        set_lengths = [
            sum(len(baseline.tokens) for baseline in baselines)
            for baselines in self.tokenized.baseline_sets
        ]
        return np.array(set_lengths)[self.tokenized.baseline_set_indices]

    @cached_property
    def is_reordered(self) -> bool:
        """Whether the words, which have a row each, are in another order than the file's rows."""
        if not self.file.layout.is_grouped:
            return False
        groups = dict.fromkeys(tuple(stimulus.row_indices) for stimulus in self.file.stimuli)
        return any(row != index for index, row in enumerate(chain.from_iterable(groups)))

    @cached_property
    def varying_columns(self) -> list[int] | None:
        """If each word has a row: the columns that vary within a stimulus."""
        if not self.file.layout.is_grouped:
            return None
        rows = self.file.table.rows
        return [
            column
            for column in range(len(self.file.table.columns))
            if any(
                len({rows[row][column] for row in stimulus.row_indices}) > 1
                for stimulus in self.file.stimuli
            )
        ]

    @property
    def item_columns(self) -> list[int]:
        """Indices into the rows of `iterate_cells`, as are `condition_columns`."""
        return self._find_generated_column("item") or list(self.file.layout.item_columns)

    @property
    def condition_columns(self) -> list[int]:
        column = self.file.layout.condition_column
        return self._find_generated_column("condition") or ([] if column is None else [column])

    @property
    def layer_widths(self) -> dict[int, int]:
        """The width of each requested layer's states."""
        architecture = self.ensemble.manifest.architecture
        layer = self.options.layer
        layers = range(architecture.layers + 1) if layer == "all" else [layer]
        return {index: architecture.hidden if index else architecture.embedding for index in layers}

    @property
    def predictions(self) -> list[str]:
        return split_formulas(self.options.predict) or list(self.file.predictions)

    @property
    def work(self) -> int:
        """Tokens x models, which is the unit of STIMLAB_MAX_WORK."""
        token_count = len(self.tokenized.token_arrays.tokens.tokens) + self.baseline_lengths.sum()
        return int(token_count) * len(self.ensemble.manifest.models)

    @cached_property
    def unknown_occurrences(self) -> list[UnknownOccurrence]:
        """Every occurrence of an unknown word, including those in baselines and primes."""
        tokenized = self.tokenized
        words = find_unknown_words(tokenized.token_arrays, tokenized.words)
        word_indices = np.fromiter(words, np.int64)
        stimulus_indices = tokenized.token_arrays.word_stimuli[word_indices].tolist()
        rows = self.get_word_rows(word_indices)
        occurrences = list(
            map(UnknownOccurrence, words.values(), stimulus_indices, rows, strict=True)
        )
        words_by_set = [
            [word for baseline in baselines for word in baseline.unknown_words]
            for baselines in tokenized.baseline_sets
        ]
        return occurrences + [
            UnknownOccurrence(word, index, self.file.stimuli[index].row_number)
            for index, set_index in enumerate(tokenized.baseline_set_indices.tolist())
            for word in words_by_set[set_index]
        ]

    def iterate_cells(self) -> Iterator[list[list[str]]]:
        """Yield each stimulus's rows of the file, with the columns that stacking adds."""
        added_columns = self.file.layout.generated_column_names
        get_row = self.file.table.rows.__getitem__
        for stimulus in self.file.stimuli:
            rows = list(map(get_row, stimulus.row_indices))
            if added_columns:
                values = {"item": str(stimulus.row_number), "condition": stimulus.condition}
                rows = [row + [values[name] for name in added_columns] for row in rows]
            if self.is_reordered:
                pairs = zip(rows, stimulus.row_indices, strict=True)
                rows = [[*row, str(index + 1)] for row, index in pairs]
            yield rows

    def _find_generated_column(self, name: str) -> list[int]:
        names = self.file.layout.generated_column_names
        return [len(self.file.table.columns) + names.index(name)] if name in names else []

    def get_word_rows(self, word_indices: Ints) -> list[int]:
        """Return the row of the file that holds each word."""
        if not len(word_indices):
            return []
        arrays = self.tokenized.token_arrays
        stimulus_indices = arrays.word_stimuli[word_indices]
        stimuli = self.file.stimuli
        if not self.file.layout.is_grouped:
            return [stimuli[index].row_number for index in stimulus_indices.tolist()]
        offsets = word_indices - arrays.first_words[stimulus_indices]
        pairs = zip(stimulus_indices.tolist(), offsets.tolist(), strict=True)
        return [stimuli[index].row_indices[offset] + 1 for index, offset in pairs]
