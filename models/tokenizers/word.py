"""Split written words into the tokens of a word-level vocabulary."""

import re
import unicodedata
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, groupby
from typing import Literal, NamedTuple

import numpy as np

from stimlab.models.sequences import Bools, Ints, Sequences, compute_starts
from stimlab.models.tokenizers.protocol import EncodedTexts, TextSettings, compute_flags
from stimlab.models.tokenizers.text import NO_SPACE, fold_typography, is_punctuation

Contractions = Literal["n't", "'t", "whole"]
Hyphens = Literal["@-@", "split", "whole"]
Decimals = Literal["@.@", "whole"]
Numbers = Literal["all", "unlisted", "none"]


@dataclass(frozen=True)
class TokenizerConfig:
    """How an ensemble's corpus was tokenized. The defaults are those that stimlab trains with."""

    # The field names are part of the ensemble hash.
    lowercase: bool = True
    contractions: Contractions = "n't"  # did n't | didn 't | didn't
    hyphens: Hyphens = "@-@"  # well @-@ known | well - known | well-known
    decimals: Decimals = "whole"  # 3 @.@ 5 | 3.5
    numbers: Numbers = "all"  # which numbers are read as the class `num`
    eos: str = "<eos>"
    unk: str = "<unk>"
    num: str = "<num>"


class WordTokens(NamedTuple):
    """A word's tokens. Punctuation that stands alone is all `leading`."""

    leading: list[str]
    core: list[str]
    trailing: list[str]


# Keyboards and word processors choose among these, not the writer.
_TYPOGRAPHY = str.maketrans(
    dict.fromkeys("‘’‚‛′´`ʼ‹›", "'")
    | dict.fromkeys("“”„‟″«»", '"')
    | dict.fromkeys("‐‑−", "-")
    | {"…": "...", "―": "—", "‒": "–", "\ufe0e": "", "\ufe0f": ""}
)
_PUNCTUATION_MARK = re.compile(r"\.{3,}|-{2,}|''|.")
_REPEATED_MARK_TOKENS = {".": "...", "-": "—", "'": '"'}
_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")
_INITIALISM = re.compile(r"[^\W\d_]{1,2}(?:\.[^\W\d_])+")
_CLITIC = r"n't|'(?:s|re|ve|ll|d|m)"
_DETACHED_CLITIC = re.compile(rf"{_CLITIC}|'t", re.IGNORECASE)
_CONTRACTION_BOUNDARIES = {
    "n't": re.compile(rf"(?<=.)(?=(?:{_CLITIC})+$)(?!(?<=n)'t)", re.IGNORECASE),
    "'t": re.compile(r"(?<=.)(?=')"),
}
_HYPHEN_TOKENS: dict[Hyphens, list[str]] = {"@-@": ["@-@"], "split": ["-"], "whole": []}
_MAX_ELISION_RUNS = 15  # bounds the recursion of `split_word`
_JOINER_TOKENS = ("@-@", "@.@", "@,@")
# The tokens to use for a punctuation mark that the vocabulary lacks, in order of preference.
_FALLBACK_TOKENS = {"—": ("--", "–", "-"), "–": ("—", "--", "-"), "(": ("-lrb-",), ")": ("-rrb-",)}


def normalize_text(text: str) -> str:
    """Return the compatibility form, with which vocabularies are built and words compared."""
    if text.isascii() and "`" not in text:
        return text
    text = unicodedata.normalize("NFKC", text.translate(_TYPOGRAPHY))
    return "".join(char for char in text if unicodedata.category(char) not in ("Cf", "Zs"))


def _fold_as_typed(text: str) -> str:
    return fold_typography(text if text.isascii() else text.translate(_TYPOGRAPHY))


def split_word(
    word: str,
    config: TokenizerConfig,
    vocabulary: Container[str] = (),
    final: bool = False,
    normalize: Callable[[str], str] = normalize_text,
) -> WordTokens:
    """Split `word` into tokens. `final` states that it ends its sentence."""
    text = normalize(word)
    if config.lowercase:
        text = text.lower()
    if text in _JOINER_TOKENS:
        return WordTokens([text], [], [])
    if text in (config.unk, "n't"):
        return WordTokens([], [text], [])
    if is_punctuation(text):
        return WordTokens(_split_punctuation(text), [], [])

    runs = ["".join(run) for _, run in groupby(text, is_punctuation)]
    leading = runs.pop(0) if is_punctuation(runs[0]) else ""
    trailing = runs.pop() if is_punctuation(runs[-1]) else ""
    core = "".join(runs)
    has_period = trailing.startswith(".") and not trailing.startswith("...")
    if leading == "'" and _DETACHED_CLITIC.fullmatch(leading + core) and "'" not in trailing:
        tokens = [leading + core]  # text that is already tokenized: the boy 's
        leading = ""
    elif has_period and _is_abbreviation(core, vocabulary, final):
        tokens = [core + "."]
        trailing = trailing[1:]
    elif not leading.endswith("'") and trailing.startswith("'") and core + "'" in vocabulary:
        tokens = [core + "'"]  # text that is already tokenized: l' uomo
        trailing = trailing[1:]
    elif _starts_with_elision(runs, vocabulary):
        remainder = split_word("".join(runs[2:]) + trailing, config, vocabulary, final, normalize)
        tokens = [runs[0] + "'", *remainder.core]
        return WordTokens(_split_punctuation(leading), tokens, remainder.trailing)
    elif core in vocabulary and "'" not in core and "-" not in core:
        tokens = [core]  # and/or, 8:30
    else:
        tokens = _split_core(runs, config)
    tokens = [
        config.num if _is_number_class(token, config, vocabulary) else token for token in tokens
    ]
    return WordTokens(_split_punctuation(leading), tokens, _split_punctuation(trailing))


def _split_punctuation(punctuation: str) -> list[str]:
    marks = _PUNCTUATION_MARK.findall(punctuation)
    return [_REPEATED_MARK_TOKENS[mark[0]] if len(mark) > 1 else mark for mark in marks]


def _is_abbreviation(core: str, vocabulary: Container[str], final: bool) -> bool:
    # Vocabularies list `no.` and `press.`, but at the end of a sentence the period is a full stop.
    if core + "." in vocabulary and not (final and core in vocabulary):
        return True
    return _INITIALISM.fullmatch(core) is not None


def _starts_with_elision(runs: list[str], vocabulary: Container[str]) -> bool:
    """Return whether the word is like `l'uomo`, and the vocabulary lists `l'` but not the whole."""
    return (
        runs[1:2] == ["'"]
        and len(runs) <= _MAX_ELISION_RUNS
        and runs[0] + "'" in vocabulary
        and "".join(runs) not in vocabulary
        and not _DETACHED_CLITIC.fullmatch("".join(runs[1:]))
    )


def _split_core(runs: list[str], config: TokenizerConfig) -> list[str]:
    """Tokenize `runs`, in which letters and punctuation alternate."""
    parts = [runs[0]]
    for mark, letters in zip(runs[1::2], runs[2::2], strict=True):
        if mark == "-":
            separators = _HYPHEN_TOKENS[config.hyphens]
        elif mark in (".", ",") and parts[-1][-1].isdigit() and letters[0].isdigit():
            separators = [f"@{mark}@"] if config.decimals == "@.@" else []
        else:
            separators = [] if mark == "'" else _split_punctuation(mark)
        if separators:
            parts += [*separators, letters]
        else:
            parts[-1] += mark + letters
    boundary = _CONTRACTION_BOUNDARIES.get(config.contractions)
    return [token for part in parts for token in boundary.split(part)] if boundary else parts


def _is_number_class(token: str, config: TokenizerConfig, vocabulary: Container[str]) -> bool:
    if config.numbers == "none" or not _NUMBER.fullmatch(token):
        return False
    # neural-complexity replaces what float() accepts, so its vocabularies may list `1,000`.
    return token not in vocabulary or (config.numbers == "all" and "," not in token)


class WordTokenizer:
    marks_spaces = False

    def __init__(self, vocabulary: Sequence[str], config: TokenizerConfig) -> None:
        self.vocabulary = vocabulary
        self.config = config
        self.ids = {token: index for index, token in enumerate(vocabulary)}
        for index, token in enumerate(vocabulary):
            if not token.isascii():
                self.ids.setdefault(normalize_text(token), index)
        for mark, fallbacks in _FALLBACK_TOKENS.items():
            for fallback in fallbacks:
                if fallback in self.ids:
                    self.ids.setdefault(mark, self.ids[fallback])
        self.eos = self.ids[config.eos]
        self.unknown_token = self.ids[config.unk]
        self.number_token = None if config.numbers == "none" else self.ids.get(config.num)

    def split(self, word: str, final: bool = False) -> WordTokens:
        """Split `word` as it is typed if the vocabulary has that form, which NFKC could change."""
        word = word.removeprefix(NO_SPACE)
        tokens = split_word(word, self.config, self.ids, final, _fold_as_typed)
        if not word.isascii() and not all(token in self.ids for token in chain(*tokens)):
            tokens = split_word(word, self.config, self.ids, final)
        if '"' not in self.ids and {"``", "''"} <= self.ids.keys() and tokens.core:
            for marks, quote in ((tokens.leading, "``"), (tokens.trailing, "''")):
                marks[:] = [quote if mark == '"' else mark for mark in marks]
        return tokens

    def decode_token(self, token: int) -> str:
        return self.vocabulary[token]

    def format_input(
        self, words: Sequence[str], tokens: Sequence[int], settings: TextSettings
    ) -> str:
        return " ".join(map(self.decode_token, tokens))

    @cached_property
    def is_whole_word(self) -> Bools:
        """Whether each token is a whole word, a punctuation mark or <eos>."""
        excluded = {self.config.unk, self.config.num, *_JOINER_TOKENS}
        return np.array(
            [
                token not in excluded and not _DETACHED_CLITIC.fullmatch(token)
                for token in self.vocabulary
            ]
        )

    def encode(self, tokens: Sequence[str]) -> list[int]:
        return [self.ids.get(token, self.unknown_token) for token in tokens]

    def encode_texts(
        self, words: Sequence[str], texts: Sequences, sentence_lengths: Ints, settings: TextSettings
    ) -> EncodedTexts:
        """Split each distinct word once, and put <eos> before each sentence."""
        splits = [self._split_phrase(word, final=False) for word in words]

        # A sentence's last word is split again: in `He said no.` the period is a full stop.
        sentence_starts = compute_starts(sentence_lengths)
        has_core = np.array([bool(split.core) for split in splits])[texts.tokens]
        core_indices = np.where(has_core, np.arange(len(has_core), dtype=np.int32), -1)
        last_words = np.maximum.reduceat(core_indices, sentence_starts)
        last_words = last_words[last_words >= 0]
        final_words, final_indices = np.unique(texts.tokens[last_words], return_inverse=True)
        split_indices = texts.tokens.copy()
        split_indices[last_words] = len(splits) + final_indices
        splits += [self._split_phrase(words[index], final=True) for index in final_words.tolist()]

        split_ids = Sequences.from_lists([self.encode([*chain(*split)]) for split in splits])
        word_ids = split_ids.take(split_indices)
        tokens = np.insert(word_ids.tokens, word_ids.starts[sentence_starts], self.eos)
        eos_counts = np.repeat(np.arange(len(sentence_lengths)) + 1, sentence_lengths)
        word_starts = word_ids.starts + eos_counts
        text_starts = word_starts[texts.starts] - 1
        core_counts = np.array([len(split.core) for split in splits], np.int32)[split_indices]
        return EncodedTexts(
            Sequences(tokens, np.diff(text_starts, append=len(tokens))),
            word_starts - np.repeat(text_starts, texts.lengths),
            np.array([len(split.leading) for split in splits], np.int32)[split_indices],
            core_counts,
            word_ids.lengths,
            compute_flags(word_ids.lengths, core_counts),
        )

    def _split_phrase(self, phrase: str, final: bool) -> WordTokens:
        """Treat all words of `phrase` as one, whose core runs from its first core to its last."""
        *first_words, last_word = phrase.split() or [""]
        if not first_words:
            return self.split(last_word, final)
        tokens: list[str] = []
        core_bounds = []
        for split in [*map(self.split, first_words), self.split(last_word, final)]:
            if split.core:
                core_start = len(tokens) + len(split.leading)
                core_bounds += [core_start, core_start + len(split.core)]
            tokens += chain(*split)
        if not core_bounds:
            return WordTokens(tokens, [], [])
        start = core_bounds[0]
        end = core_bounds[-1]
        return WordTokens(tokens[:start], tokens[start:end], tokens[end:])
