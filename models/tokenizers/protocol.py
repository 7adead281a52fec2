"""The interface of every tokenizer."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from stimlab.models.sequences import Ints, Sequences

# The bits of a word's flags. They are stored in SQL. A word with WRITTEN or HAS_CORE may still
# have no token, or none in its core, if a token of the previous word covers it.
WRITTEN = 1
HAS_CORE = 2  # it is more than punctuation
UNSPACED = 4  # it is in a run of text whose script puts no spaces between words


class EncodedTexts(NamedTuple):
    """Token ids, and which of them belong to each word. A word's core excludes edge punctuation."""

    tokens: Sequences  # one sequence per text, including its start and sentence-boundary tokens
    # Each of these has one value per word, for all texts in sequence.
    word_starts: Ints  # the index of its first token within its text
    leading_counts: Ints  # the tokens before its core
    core_counts: Ints
    token_counts: Ints
    flags: Ints


class TextSettings(NamedTuple):
    """What a job can change about how its text becomes tokens."""

    language: str = "en"  # never a detected one, so that no row changes another row's tokens
    start_token: bool = True


def compute_flags(token_counts: Ints, core_counts: Ints) -> Ints:
    """Return the flags of words that share no token with another word."""
    return np.where(token_counts, WRITTEN, 0) | np.where(core_counts, HAS_CORE, 0)


class Tokenizer(Protocol):
    @property
    def unknown_token(self) -> int:
        """The id that replaces an unknown word, or -1."""

    @property
    def number_token(self) -> int | None:
        """The id that replaces a number, if numbers are read as one class."""

    @property
    def marks_spaces(self) -> bool:
        """Whether a space is part of the token after it, as the boundary correction requires."""

    def encode_texts(
        self, words: Sequence[str], texts: Sequences, sentence_lengths: Ints, settings: TextSettings
    ) -> EncodedTexts:
        """Encode `texts`, which are sequences of indices into the distinct `words`.

        `sentence_lengths` has the word count of every sentence of every text. A word may contain
        whitespace, if it is a cell of a file that has one row per word.
        """

    def decode_token(self, token: int) -> str: ...

    def format_input(
        self, words: Sequence[str], tokens: Sequence[int], settings: TextSettings
    ) -> str:
        """Return what the model reads for one text, given its `words` and their `tokens`."""
