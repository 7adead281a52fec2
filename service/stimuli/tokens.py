"""Tokenize a file's stimuli for one ensemble. This happens once, at submission."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from stimlab.models.sequences import Ints, Sequences, factorize
from stimlab.models.tokenizers.protocol import TextSettings, Tokenizer
from stimlab.models.tokenizers.text import NO_SPACE, is_punctuation
from stimlab.service.stimuli.regions import compute_relative_positions
from stimlab.service.stimuli.sentences import find_sentence_lengths, segment_stimulus
from stimlab.service.stimuli.stimulus import Stimulus
from stimlab.service.stimuli.token_arrays import NO_TARGET, WORD_DTYPE, TokenArrays


class Baseline(NamedTuple):
    """A baseline or a prime. An empty cell has no tokens."""

    tokens: list[int]  # a baseline's end with the core of its last word
    unknown_words: list[str]


@dataclass(frozen=True)
class TokenizedStimuli:
    token_arrays: TokenArrays
    words: list[str]  # as written, parallel to `token_arrays.words`
    distinct_words: list[str]
    baselines: dict[str, Baseline]  # by their text
    # The distinct combinations of a stimulus's baselines, followed by its prime if it has one.
    baseline_sets: list[list[Baseline]]
    baseline_set_indices: Ints  # (stimuli,)


def tokenize_stimuli(
    stimuli: Sequence[Stimulus],
    tokenizer: Tokenizer,
    settings: TextSettings,
    sentence_language: str,
) -> TokenizedStimuli:
    words = list(chain.from_iterable(map(attrgetter("words"), stimuli)))
    distinct_words, word_indices = factorize(words)
    sentence_lengths = [segment_stimulus(stimulus, sentence_language) for stimulus in stimuli]
    arrays = _encode_texts(distinct_words, word_indices, sentence_lengths, tokenizer, settings)
    arrays.words["region"] = _compute_region_indices(stimuli)
    punctuation = np.array(list(map(is_punctuation, distinct_words)))[word_indices]
    targets = Sequences.from_lists([stimulus.target or (0, 0) for stimulus in stimuli])
    target_spans = targets.tokens.reshape(-1, 2)
    positions = compute_relative_positions(punctuation, arrays.word_counts, target_spans)
    positions[np.repeat(target_spans[:, 1] == 0, arrays.word_counts)] = NO_TARGET
    arrays.words["relative"] = positions

    text_sets, set_indices = factorize(
        [(tuple(stimulus.baselines), stimulus.prime) for stimulus in stimuli]
    )
    baseline_texts = dict.fromkeys(text for texts, _ in text_sets for text in texts)
    prime_texts = dict.fromkeys(prime for _, prime in text_sets if prime is not None)
    baselines = _tokenize_baselines(
        list(baseline_texts), tokenizer, settings, keep_final_punctuation=False
    )
    primes = _tokenize_baselines(
        list(prime_texts), tokenizer, settings, keep_final_punctuation=True
    )
    baseline_sets = [
        [baselines[text] for text in texts] + ([] if prime is None else [primes[prime]])
        for texts, prime in text_sets
    ]
    return TokenizedStimuli(arrays, words, distinct_words, baselines, baseline_sets, set_indices)


def find_unknown_words(arrays: TokenArrays, words: Sequence[str]) -> dict[int, str]:
    """Return each unknown word by its index, without punctuation unless that is what is unknown."""
    indices = np.flatnonzero(arrays.is_unknown)
    if not len(indices):
        return {}
    strip = cache(strip_punctuation)
    pairs = zip(indices.tolist(), arrays.is_core_unknown[indices].tolist(), strict=True)
    typed = [(index, words[index].removeprefix(NO_SPACE), in_core) for index, in_core in pairs]
    return {index: strip(word) if in_core else word for index, word, in_core in typed}


def strip_punctuation(word: str) -> str:
    return word if word == "<unk>" else word.strip("".join(filter(is_punctuation, set(word))))


def _compute_region_indices(stimuli: Sequence[Stimulus]) -> Ints:
    """Return the index of each word's region within its stimulus."""
    layouts, layout_indices = factorize([tuple(stimulus.regions) for stimulus in stimuli])
    region_sizes = [[size for _, size in regions] for regions in layouts]
    indices_by_layout = Sequences(
        _index_segments(Sequences.from_lists(region_sizes)), np.array(list(map(sum, region_sizes)))
    )
    return indices_by_layout.take(layout_indices).tokens


def _index_segments(segment_sizes: Sequences) -> Ints:
    """Return the index of each word's segment within its text, given each text's segment sizes."""
    indices = segment_sizes.get_positions_in_sequence().astype(np.int32)
    return np.repeat(indices, segment_sizes.tokens)


def _tokenize_baselines(
    texts: list[str], tokenizer: Tokenizer, settings: TextSettings, keep_final_punctuation: bool
) -> dict[str, Baseline]:
    if not texts:
        return {}
    words_by_text = [text.split() or [""] for text in texts]
    words = list(chain.from_iterable(words_by_text))
    sentence_lengths = [find_sentence_lengths(words, settings.language) for words in words_by_text]
    arrays = _encode_texts(*factorize(words), sentence_lengths, tokenizer, settings)
    core_ends = np.where(arrays.has_core, arrays.core_starts + arrays.words["core"], 0)
    text_ends = np.maximum.reduceat(core_ends, arrays.first_words)
    if keep_final_punctuation:
        text_ends = np.where(text_ends > 0, np.cumsum(arrays.tokens.lengths), 0)
    tokens = arrays.tokens.tokens
    baselines = [
        Baseline(tokens[start:end].tolist(), [])
        for start, end in zip(arrays.tokens.starts, text_ends, strict=True)
    ]
    for word_index, word in find_unknown_words(arrays, words).items():
        text_index = arrays.word_stimuli[word_index]
        start = arrays.word_starts[word_index]
        end = min(text_ends[text_index], start + arrays.words["size"][word_index])
        if arrays.unknown_token in tokens[start:end]:
            baselines[text_index].unknown_words.append(word)
    return dict(zip(texts, baselines, strict=True))


def _encode_texts(
    distinct_words: list[str],
    word_indices: Ints,
    sentence_lengths: list[list[int]],
    tokenizer: Tokenizer,
    settings: TextSettings,
) -> TokenArrays:
    """`word_indices` indexes `distinct_words`, and `sentence_lengths` has a list for each text."""
    word_counts = np.array(list(map(sum, sentence_lengths)))
    sentences = Sequences.from_lists(sentence_lengths)
    encoded = tokenizer.encode_texts(
        distinct_words, Sequences(word_indices, word_counts), sentences.tokens, settings
    )
    words = np.zeros(len(word_indices), WORD_DTYPE)
    words["start"] = encoded.word_starts
    words["leading"] = encoded.leading_counts
    words["core"] = encoded.core_counts
    words["size"] = encoded.token_counts
    words["flags"] = encoded.flags
    words["sentence"] = _index_segments(sentences) + 1
    return TokenArrays(encoded.tokens, words, word_counts, tokenizer.unknown_token)
