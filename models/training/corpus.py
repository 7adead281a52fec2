"""Encode sentences as token ids, build a vocabulary, and split off a held-out set."""

from array import array
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, count

import numpy as np

from stimlab.errors import StimlabError
from stimlab.models.sequences import Ints, Sequences
from stimlab.models.tokenizers.word import TokenizerConfig, split_word

TOKENIZER_CONFIG = TokenizerConfig()
EOS_ID = 0
UNK_ID = 1
NUM_ID = 2
_SPECIAL_TOKEN_IDS = {
    TOKENIZER_CONFIG.eos: EOS_ID,
    TOKENIZER_CONFIG.unk: UNK_ID,
    TOKENIZER_CONFIG.num: NUM_ID,
}
_MIN_SENTENCE_COUNT = 40
_MAX_HELD_OUT_FRACTION = 0.05
_MAX_HELD_OUT_TOKENS = 200_000
_MAX_SENTENCES_PER_PASSAGE = 50
_MIN_PASSAGE_COUNT = 8


@dataclass(frozen=True)
class Corpus:
    vocabulary: list[str]  # <eos>, <unk>, <num>, and then by descending frequency
    training_tokens: Ints  # <eos> sentence <eos> sentence ...
    held_out_passages: Sequences  # each is <eos> sentence <eos> ... sentence <eos>


def prepare_corpus(
    sentences: Iterable[str], max_vocabulary_size: int, shuffle_sentences: bool
) -> Corpus:
    token_types, encoded_sentences = _encode_sentences(sentences)
    if len(encoded_sentences) < _MIN_SENTENCE_COUNT:
        raise StimlabError(
            f"The corpus has {len(encoded_sentences)} sentences. Training needs at least "
            f"{_MIN_SENTENCE_COUNT}, and useful models need millions. Use a larger corpus."
        )
    # The seed is fixed, so that every model and the shuffled control hold out the same passages.
    generator = np.random.default_rng(0)
    held_out_indices = _sample_held_out_indices(encoded_sentences, generator)
    training_indices = np.setdiff1d(np.arange(len(encoded_sentences)), held_out_indices)
    if shuffle_sentences:
        training_indices = generator.permutation(training_indices)
    training_type_ids = encoded_sentences.take(training_indices).tokens

    type_counts = np.bincount(training_type_ids, minlength=len(token_types))
    type_counts[: len(_SPECIAL_TOKEN_IDS)] = len(training_type_ids)  # sorts them first
    vocabulary_size = min(max_vocabulary_size, int(np.count_nonzero(type_counts)))
    frequent_type_ids = np.argsort(-type_counts, kind="stable")[:vocabulary_size]
    token_id_by_type = np.full(len(token_types), UNK_ID, dtype=np.int32)
    token_id_by_type[frequent_type_ids] = np.arange(vocabulary_size)
    passages = [
        token_id_by_type[np.r_[encoded_sentences.take(indices).tokens, EOS_ID]]
        for indices in held_out_indices
    ]
    return Corpus(
        vocabulary=[token_types[type_id] for type_id in frequent_type_ids],
        training_tokens=token_id_by_type[training_type_ids],
        held_out_passages=Sequences.from_lists(passages),
    )


def _sample_held_out_indices(sentences: Sequences, generator: np.random.Generator) -> Ints:
    """Return the indices of consecutive sentences: (passages, sentences per passage)."""
    fraction = min(_MAX_HELD_OUT_FRACTION, _MAX_HELD_OUT_TOKENS / len(sentences.tokens))
    sentence_count = round(len(sentences) * fraction)
    passage_length = min(_MAX_SENTENCES_PER_PASSAGE, max(1, sentence_count // _MIN_PASSAGE_COUNT))
    passage_indices = generator.choice(
        len(sentences) // passage_length, sentence_count // passage_length, replace=False
    )
    passage_starts = passage_length * np.sort(passage_indices)
    return passage_starts[:, None] + np.arange(passage_length)


def _encode_sentences(sentences: Iterable[str]) -> tuple[list[str], Sequences]:
    """Return the distinct tokens, and each sentence as indices into them, starting with <eos>."""
    type_ids = defaultdict(count(len(_SPECIAL_TOKEN_IDS)).__next__, _SPECIAL_TOKEN_IDS)

    @lru_cache(maxsize=2_000_000)
    def encode_word(word: str) -> tuple[int, ...]:
        return tuple(type_ids[token] for token in chain(*split_word(word, TOKENIZER_CONFIG)))

    buffer = array("i")
    for sentence in sentences:
        if words := sentence.split():
            buffer.append(EOS_ID)
            buffer.extend(chain.from_iterable(map(encode_word, words)))
    tokens = np.asarray(buffer)
    lengths = np.diff(np.flatnonzero(tokens == EOS_ID), append=len(tokens))
    return list(type_ids), Sequences(tokens, lengths)
