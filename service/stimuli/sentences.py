"""Sentence segmentation, shared by stimuli and training text."""

import re
from functools import lru_cache
from itertools import islice, pairwise

import sentencex

from stimlab.models.tokenizers.word import normalize_text
from stimlab.service.stimuli.stimulus import Stimulus

# A terminator and its closing quotes or brackets, attached or standalone, before another word.
# `re` searches faster for a pattern that starts with a character class than with a repetition.
_BOUNDARY_CANDIDATE = re.compile(
    r"""(?P<terminator>[.?!。।॥؟۔][.?!。]*)(?P<closers>(?: ?[.?!)\]]|["'])*)(?= \W*(?P<next>\w+))"""
)
_ABBREVIATIONS = {"mr", "mrs", "ms", "dr", "prof", "st", "vs", "cf", "viz", "v"}
# A number with a full stop, after an article or a possessive. sentencex knows only those in dates.
_GERMAN_ORDINAL = re.compile(
    r"\b(?:d(?:as|e[mnrs]|ie)|[ai]m|beim|vom|zu[mr]|(?:[mds]ein|ihr)(?:e[mnrs]?)?) \d+\.$",
    re.IGNORECASE,
)


def split_sentences(words: list[str], language: str = "en") -> list[list[str]]:
    word_iterator = iter(words)
    lengths = find_sentence_lengths(words, language)
    return [list(islice(word_iterator, length)) for length in lengths]


def segment_stimulus(stimulus: Stimulus, language: str = "en") -> list[int]:
    """Return the number of words in each sentence, including those that the file itself ends."""
    words = stimulus.words
    if not stimulus.sentence_ends:
        return find_sentence_lengths(words, language)
    bounds = pairwise(sorted({0, *stimulus.sentence_ends, len(words)}))
    return [
        length
        for start, end in bounds
        for length in find_sentence_lengths(words[start:end], language)
    ]


def find_sentence_lengths(words: list[str], language: str = "en") -> list[int]:
    """Return the number of words in each sentence."""
    text = " ".join(words)
    if not text.isascii() or "`" in text:
        text = " ".join(map(normalize_text, words))
    lengths = []
    sentence_start = 0
    quote_count = 0
    search_start = 0
    is_cased = not text.islower()
    while match := _BOUNDARY_CANDIDATE.search(text, search_start):
        start, end = match.span()
        search_start = end
        terminator, closers, next_word = match.groups()
        previous_word = text[text.rfind(" ", 0, start - 1 if start else 0) + 1 : start]
        if start < sentence_start:
            continue
        if not _is_sentence_end(previous_word, terminator, closers, next_word, is_cased, language):
            continue
        if language == "de" and _GERMAN_ORDINAL.search(text, max(0, end - 20), end):
            continue
        new_quote_count = text.count('"', sentence_start, end)
        if (quote_count + new_quote_count) % 2 and text.startswith(' " ', end):
            # The closing quote is a separate word.
            if is_cased and next_word.islower():
                continue
            end += 2
            new_quote_count += 1
        quote_count += new_quote_count
        lengths.append(text.count(" ", sentence_start, end) + 1)
        sentence_start = end + 1
    if words:
        lengths.append(len(words) - sum(lengths))
    return lengths


@lru_cache(maxsize=100_000)
def _is_sentence_end(
    word: str, terminator: str, closers: str, next_word: str, is_cased: bool, language: str
) -> bool:
    """Return whether `terminator` ends a sentence. `is_cased` is false for all-lowercase text."""
    word = word.strip(" \"'([")
    if not word:
        return False
    if terminator != "." or closers:
        # A lowercase word can continue the sentence, as in: "Why?" she asked.
        can_continue = is_cased or terminator == "..." or '"' in closers
        return not (can_continue and next_word[0].islower())
    if language != "en":
        if word.isupper() and len(word) == 1:  # an initial, or the French M.
            return False
        return len(sentencex.segment(language, f"Xx {word}. {next_word} xx.")) > 1
    # sentencex treats `fig.`, `ill.` and `no.` as abbreviations, even before a name.
    if word.isalpha() and word.islower() and next_word[0].isupper() and word not in _ABBREVIATIONS:
        return True
    if word.lower() in _ABBREVIATIONS - {"st"}:  # `St.` may be Street, which can end a sentence
        return False
    return len(sentencex.segment("en", f"They saw {word}. {next_word} there.")) > 1
