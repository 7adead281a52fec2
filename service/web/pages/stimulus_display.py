"""Stimuli, word by word, for the `render_words` macro."""

from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple

import numpy as np

from stimlab.models.sequences import Floats
from stimlab.models.tokenizers.text import NO_SPACE
from stimlab.service.measures.registry import MAIN_MEASURE
from stimlab.service.results.reader import ResultReader
from stimlab.service.stimuli.job_input import JobInput
from stimlab.service.stimuli.token_arrays import TokenArrays

_MAX_PREVIEW_STIMULI = 6
_MAX_PREVIEW_WORDS = 80


class DisplayWord(NamedTuple):
    text: str
    follows_space: bool
    is_target: bool
    is_unknown: bool
    starts_region: bool  # false for the first word of a stimulus
    surprisal: float | None


class PreviewStimulus(NamedTuple):
    row: int
    item: str
    condition: str
    words: list[DisplayWord]
    omitted_word_count: int


def list_preview_stimuli(job_input: JobInput) -> list[PreviewStimulus]:
    """Return the first stimuli of a file that has not been scored."""
    file = job_input.file
    table = file.table
    tokenized = job_input.tokenized
    stimuli = []
    for stimulus_index, stimulus in enumerate(file.stimuli[:_MAX_PREVIEW_STIMULI]):
        words = _build_words(tokenized.token_arrays, tokenized.words, stimulus_index)
        row_index = stimulus.row_indices[0]
        stimuli.append(
            PreviewStimulus(
                row=stimulus.row_number,
                item=" ".join(table.rows[row_index][column] for column in file.layout.item_columns),
                condition=file.get_condition(stimulus),
                words=words[:_MAX_PREVIEW_WORDS],
                omitted_word_count=max(0, len(words) - _MAX_PREVIEW_WORDS),
            )
        )
    return stimuli


def read_scored_words(
    reader: ResultReader, stimulus_indices: Iterable[int]
) -> dict[int, list[DisplayWord]]:
    """Return the words of each stimulus, with the models' mean surprisals."""
    measure_name = reader.metadata.get_measure(MAIN_MEASURE).name
    words_by_stimulus = {}
    # Consecutive indices have the same difference from their rank, and are read in one query.
    for _, run in groupby(enumerate(sorted(stimulus_indices)), lambda pair: pair[1] - pair[0]):
        indices = [index for _, index in run]
        page = reader.read_page(indices[0], indices[-1] + 1)
        surprisals = page.get_spans("word").measures[measure_name].mean(axis=1)
        for offset, index in enumerate(indices):
            words_by_stimulus[index] = _build_words(
                page.token_arrays, page.stimuli.stored_words, offset, surprisals
            )
    return words_by_stimulus


def _build_words(
    token_arrays: TokenArrays,
    word_texts: list[str],
    stimulus_index: int,
    surprisals: Floats | None = None,
) -> list[DisplayWord]:
    """`word_texts` and `surprisals` have an entry for each word of `token_arrays`."""
    start = token_arrays.first_words[stimulus_index]
    end = start + token_arrays.word_counts[stimulus_index]
    regions = token_arrays.words["region"]
    target_offsets = token_arrays.words["relative"]
    return [
        DisplayWord(
            text=word_texts[index].removeprefix(NO_SPACE),
            follows_space=not word_texts[index].startswith(NO_SPACE),
            is_target=target_offsets[index] == 0,
            is_unknown=token_arrays.is_unknown[index],
            starts_region=index > start and regions[index] != regions[index - 1],
            surprisal=_get_surprisal(surprisals, index),
        )
        for index in range(start, end)
        if word_texts[index]
    ]


def _get_surprisal(surprisals: Floats | None, word_index: int) -> float | None:
    if surprisals is None or np.isnan(surprisals[word_index]):
        return None
    return float(surprisals[word_index])
