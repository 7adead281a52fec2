"""A transformer's own tokenizer, and which of its tokens belong to each word."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain, islice

import numpy as np

from stimlab.models.sequences import Ints, Sequences, compute_starts, factorize
from stimlab.models.tokenizers.protocol import (
    HAS_CORE,
    UNSPACED,
    WRITTEN,
    EncodedTexts,
    TextSettings,
)
from stimlab.models.tokenizers.spacing import build_segments, find_unspaced_words, fold_word
from stimlab.models.tokenizers.text import UNSPACED_CHARACTER, is_punctuation

# The groups of a vocabulary, for the word-boundary correction. STARTS_WORD begins with a space,
# and ENDS_CORE with punctuation or with other whitespace.
TOKEN_GROUPS = CONTINUES_WORD, STARTS_WORD, ENDS_TEXT, ENDS_CORE = range(4)
INCOMPLETE_CHARACTER = "\ufffd"  # what some of a character's bytes decode to

_SPACE_MARKERS = ("Ġ", "▁", " ")
# In a byte-level vocabulary: the first two bytes of curly quotes, dashes and CJK punctuation.
_PUNCTUATION_PREFIXES = ("âĢ", "ãĢ")
_UNREACHABLE_SCORE = -10_000.0
_TEXTS_PER_CHUNK = 2000  # the library holds about 100 bytes for each token of a chunk


@dataclass(frozen=True)
class SpecialTokens:
    # The field names are part of the ensemble hash. -1 means that there is no such token.
    start: int
    end: int
    mask: int = -1
    unk: int = -1


class SubwordTokenizer:
    number_token = None

    def __init__(self, definition: str, special_tokens: SpecialTokens) -> None:
        from tokenizers import Tokenizer

        self.special_tokens = special_tokens
        self.unknown_token = special_tokens.unk
        self._tokenizer = Tokenizer.from_str(_disable_special_pieces(definition))
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self._tokenizer.encode_special_tokens = True  # a user's [MASK] is text like any other

    @property
    def marks_spaces(self) -> bool:
        return self._space_marker is not None

    @cached_property
    def has_prefix_space(self) -> bool:
        """Whether a text's first word has the same tokens as any other word."""
        return self.token_texts[self.encode_words(["a"])[1]].startswith(" ")

    @cached_property
    def token_texts(self) -> list[str]:
        """What each token adds to a text, including a space. A special token adds nothing."""
        anchor = self._tokenizer.encode("a", add_special_tokens=False).ids
        anchor_length = len(self.decode_tokens(anchor))
        tokens = range(max(self._tokenizer.get_vocab().values()) + 1)
        texts = self._tokenizer.decode_batch([[*anchor, token] for token in tokens])
        return [text[anchor_length:] for text in texts]

    def decode_tokens(self, tokens: Sequence[int]) -> str:
        text: str = self._tokenizer.decode(tokens)
        return text

    def decode_token(self, token: int) -> str:
        """Return its text, or its vocabulary entry if it is a space or part of a character."""
        text: str = self._tokenizer.decode([token], skip_special_tokens=False).strip()
        is_readable = text and text.isprintable() and INCOMPLETE_CHARACTER not in text
        return text if is_readable else self._tokenizer.id_to_token(token) or ""

    def get_token_groups(self, vocabulary_size: int) -> Ints:
        """Return each token's group. A model may have more tokens than its tokenizer."""
        groups = np.full(vocabulary_size, CONTINUES_WORD)
        for piece, token in self._tokenizer.get_vocab().items():
            character = self.token_texts[token][:1]
            if piece[:1] in (self._space_marker, " "):
                groups[token] = STARTS_WORD
            elif piece.startswith(_PUNCTUATION_PREFIXES) or _ends_core(character):
                groups[token] = ENDS_CORE
        groups[self.special_tokens.end] = ENDS_TEXT
        return groups

    def format_input(
        self, words: Sequence[str], tokens: Sequence[int], settings: TextSettings
    ) -> str:
        return "".join(build_segments(list(map(fold_word, words)), settings.language))

    def encode_words(self, words: Sequence[str]) -> list[int]:
        """Return the tokens of one text, including the start token."""
        lengths = np.array([len(words)])
        text = Sequences(np.arange(len(words)), lengths)
        return list(self.encode_texts(words, text, lengths, TextSettings()).tokens.tokens.tolist())

    def encode_texts(
        self, words: Sequence[str], texts: Sequences, sentence_lengths: Ints, settings: TextSettings
    ) -> EncodedTexts:
        """Encode each text after one start token, if any, with nothing between its sentences."""
        folded_words = list(map(fold_word, words))
        has_unspaced_script = any(map(UNSPACED_CHARACTER.search, folded_words))
        remaining_words = map(folded_words.__getitem__, texts.tokens.tolist())
        text_ids: list[list[int]] = []
        records = []
        for first in range(0, len(texts), _TEXTS_PER_CHUNK):
            segments = [
                build_segments(list(islice(remaining_words, length)), settings.language)
                for length in texts.lengths[first : first + _TEXTS_PER_CHUNK].tolist()
            ]
            chunk_ids, chunk_records = self._encode_segments(segments)
            if has_unspaced_script:
                is_unspaced = list(chain.from_iterable(map(find_unspaced_words, segments)))
                chunk_records[is_unspaced, -1] |= UNSPACED
            text_ids += chunk_ids
            records.append(chunk_records)
        ids = Sequences.from_lists(text_ids)
        # The engine needs a token in every text, so an empty one always has the start token.
        has_start_token = settings.start_token | (ids.lengths == 0)
        tokens = np.insert(ids.tokens, ids.starts[has_start_token], self.special_tokens.start)
        leading_counts, core_counts, token_counts, flags = np.concatenate(records).T
        offsets = compute_starts(token_counts)
        word_starts = offsets - np.repeat(offsets[texts.starts] - has_start_token, texts.lengths)
        return EncodedTexts(
            Sequences(tokens, ids.lengths + has_start_token),
            word_starts,
            leading_counts,
            core_counts,
            token_counts,
            flags,
        )

    @cached_property
    def _space_marker(self) -> str | None:
        encoding = self._tokenizer.encode("a a", add_special_tokens=False)
        markers = (piece[0] for piece in encoding.tokens[1:] if piece.startswith(_SPACE_MARKERS))
        return next(markers, None)

    def _encode_segments(self, texts: list[list[str]]) -> tuple[list[list[int]], Ints]:
        """Return each text's ids, and the `_assign_tokens` of all segments."""
        joined = list(map("".join, texts))
        encodings = self._tokenizer.encode_batch(joined, add_special_tokens=False)
        ids = [encoding.ids for encoding in encodings]
        pairs = chain.from_iterable(encoding.offsets for encoding in encodings)
        offsets = np.fromiter(chain.from_iterable(pairs), np.int64).reshape(-1, 2)
        token_counts = list(map(len, ids))
        text_lengths = np.array(list(map(len, joined)))
        is_within_text = offsets[:, 0] < np.repeat(text_lengths, token_counts)
        offsets += np.repeat(compute_starts(text_lengths), token_counts)[:, None]
        return ids, _assign_tokens(list(chain.from_iterable(texts)), offsets[is_within_text])


def _disable_special_pieces(definition: str) -> str:
    """A Unigram model lists `<mask>` among its pieces, and would match it in a user's text."""
    if '"Unigram"' not in definition:
        return definition
    fields = json.loads(definition)
    if fields["model"]["type"] == "Unigram":
        special_pieces = {token["content"] for token in fields["added_tokens"] if token["special"]}
        fields["model"]["vocab"] = [
            (piece, _UNREACHABLE_SCORE if piece in special_pieces else score)
            for piece, score in fields["model"]["vocab"]
        ]
    return json.dumps(fields)


def _ends_core(character: str) -> bool:
    if character in ("", INCOMPLETE_CHARACTER):
        return False
    return character.isspace() or is_punctuation(character)


def _assign_tokens(segments: list[str], offsets: Ints) -> Ints:
    """Return (segments, 4): the token counts before the core, in it and in total, and the flags.

    `offsets` is (tokens, 2), into the joined `segments`. A token belongs to the segment that holds
    its first character, so a token that spans two words is charged to the first.
    """
    distinct_segments, indices = factorize(segments)
    bounds = np.array(list(map(_find_core_bounds, distinct_segments)), np.int64).reshape(-1, 4)
    lengths, core_starts, core_ends, starts_with_core = bounds[indices].T
    segment_starts = compute_starts(lengths)
    first_characters = offsets[:, 0]
    last_characters = np.maximum(first_characters, offsets[:, 1] - 1)
    token_segments = np.searchsorted(segment_starts + lengths, first_characters, side="right")
    token_counts = np.bincount(token_segments, minlength=len(segments))

    is_core = last_characters >= (segment_starts + core_starts)[token_segments]
    is_core &= first_characters < (segment_starts + core_ends)[token_segments]
    core_segments = token_segments[is_core]
    core_positions = np.flatnonzero(is_core) - compute_starts(token_counts)[core_segments]
    leading_counts = token_counts.copy()
    np.minimum.at(leading_counts, core_segments, core_positions)

    # A segment that the tokenizer's normalizer deletes is blank, unlike one that a token covers.
    previous_ends = np.r_[0, offsets[:, 1]][compute_starts(token_counts)]
    is_written = (token_counts > 0) | ((previous_ends > segment_starts) & (lengths > 0))
    has_core = (leading_counts < token_counts) | (previous_ends > segment_starts + core_starts)
    has_core &= core_ends > 0
    # A space that is a token of its own is part of the word, and not punctuation before it.
    leading_counts[has_core & ((starts_with_core > 0) | (leading_counts == token_counts))] = 0
    core_end_positions = leading_counts.copy()
    np.maximum.at(core_end_positions, core_segments, core_positions + 1)
    flags = np.where(is_written, WRITTEN, 0) | np.where(has_core, HAS_CORE, 0)
    return np.column_stack(
        [leading_counts, core_end_positions - leading_counts, token_counts, flags]
    )


@lru_cache(maxsize=100_000)
def _find_core_bounds(segment: str) -> tuple[int, int, int, bool]:
    """Return the length, the core's start and end, and whether only space precedes the core."""
    letters = [
        index for index, char in enumerate(segment) if char != " " and not is_punctuation(char)
    ]
    if not letters:
        return len(segment), len(segment), 0, False
    return len(segment), letters[0], letters[-1] + 1, not segment[: letters[0]].strip()
