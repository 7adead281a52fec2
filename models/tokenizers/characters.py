"""Tokens for a model that builds each word from its characters, and so has no vocabulary."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stimlab.models.sequences import Ints, Sequences
from stimlab.models.tokenizers.protocol import EncodedTexts, TextSettings
from stimlab.models.tokenizers.text import NO_SPACE, fold_typography
from stimlab.models.tokenizers.word import TokenizerConfig, WordTokenizer, WordTokens, split_word

# A token's id is twice its code point, plus 1 if it ends a word. The start token is a word, NUL.
START_TOKEN = 1


@dataclass(frozen=True)
class CharacterConfig:
    # The field names are part of the ensemble hash.
    max_word_bytes: int  # the model reads no more of a word
    lowercase: bool = False


class CharacterTokenizer(WordTokenizer):
    """Splits words as the One Billion Word corpus does, and gives each character a token."""

    def __init__(self, config: CharacterConfig) -> None:
        self.config = TokenizerConfig(config.lowercase, "'t", "whole", numbers="none")
        self.eos = START_TOKEN
        self.unknown_token = -1
        self.number_token = None

    def split(self, word: str, final: bool = False) -> WordTokens:
        parts = split_word(word.removeprefix(NO_SPACE), self.config, (), final, fold_typography)
        return WordTokens(*map(split_characters, parts))

    def encode(self, tokens: Sequence[str]) -> list[int]:
        return [2 * ord(token[0]) + (len(token) > 1) for token in tokens]

    def encode_texts(
        self, words: Sequence[str], texts: Sequences, sentence_lengths: Ints, settings: TextSettings
    ) -> EncodedTexts:
        """Encode each text as one sentence."""
        return super().encode_texts(words, texts, texts.lengths, settings)

    def decode_token(self, token: int) -> str:
        return "<S>" if token == START_TOKEN else chr(token // 2)

    def format_input(
        self, words: Sequence[str], tokens: Sequence[int], settings: TextSettings
    ) -> str:
        return " ".join(["<S>", *decode_words(np.array(tokens))[1:], "</S>"])


def split_characters(words: Sequence[str]) -> list[str]:
    """Return the characters of `words`. Each word's last character is followed by a space."""
    return [character for word in words for character in (*word[:-1], f"{word[-1]} ")]


def find_word_ends(tokens: Ints) -> Ints:
    """Return the index after each word's last token."""
    return np.flatnonzero(tokens % 2) + 1


def decode_words(tokens: Ints) -> list[str]:
    text = "".join(map(chr, (tokens // 2).tolist()))
    ends = find_word_ends(tokens).tolist()
    return [text[start:end] for start, end in zip([0, *ends], ends, strict=False)]
