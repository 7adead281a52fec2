"""Length and frequency, which any model of reading times needs beside surprisal."""

import unicodedata
from collections.abc import Sequence

import numpy as np

from stimlab.models.sequences import Floats, Ints
from stimlab.models.tokenizers.text import fold_typography
from stimlab.service.db.result_columns import COVARIATES
from stimlab.service.measures.registry import SURPRISAL
from stimlab.service.results.spans import Page
from stimlab.service.stimuli.frequencies import find_frequencies
from stimlab.service.stimuli.tokens import strip_punctuation


def compute_phrase_covariates(phrases: Sequence[str], language: str) -> Floats:
    """Return (phrases, 2): the number of letters, and the mean Zipf frequency of the words.

    Punctuation at a word's edges is not counted. A word that is not listed has no frequency.
    """
    covariates = {}
    for phrase in set(phrases):
        words = list(filter(None, map(strip_punctuation, fold_typography(phrase).split())))
        frequencies = [value for word in words for value in find_frequencies(word, language)]
        length = _count_visible_characters("".join(words)) if phrase else np.nan
        covariates[phrase] = length, sum(frequencies) / len(frequencies) if words else np.nan
    return np.array([covariates[phrase] for phrase in phrases], np.float64).reshape(-1, 2)


def _count_visible_characters(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(unicodedata.category(character) != "Cf" for character in text)


def compute_span_covariates(
    page: Page, starts: Ints, lag_count: int, language: str
) -> dict[str, Floats]:
    """For spans that cover `page`, return (spans,) arrays, and (spans, models) for surprisal."""
    words = page.stimuli.words
    texts = page.get_span_texts(starts, np.diff(starts, append=len(words)))
    columns = dict(zip(COVARIATES, compute_phrase_covariates(texts, language).T, strict=True))
    if not lag_count:
        return columns
    word_indices = np.arange(len(words))
    surprisal_name = page.metadata.get_measure(SURPRISAL).name
    word_measures = page.scores.aggregate_spans(word_indices, np.ones_like(word_indices))
    word_values = {surprisal_name: word_measures[surprisal_name]}
    word_values |= zip(COVARIATES, compute_phrase_covariates(words, language).T, strict=True)
    # Punctuation that stands alone is not a previous word.
    candidates = np.r_[np.full(lag_count, -1), np.flatnonzero(page.token_arrays.has_core)]
    word_stimuli = page.token_arrays.word_stimuli
    for lag in range(1, lag_count + 1):
        previous_words = candidates[np.searchsorted(candidates, starts) - lag]
        is_missing = (previous_words < 0) | (word_stimuli[previous_words] != word_stimuli[starts])
        for name, values in word_values.items():
            lagged_values = values[previous_words]
            lagged_values[is_missing] = np.nan
            columns[f"{name}_lag{lag}"] = lagged_values
    return columns
