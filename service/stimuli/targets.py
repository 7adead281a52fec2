"""Find a target that the text does not mark: in a blank, by its words, or by its position.

Each function may split or replace words of its `ParsedText`.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import takewhile
from unicodedata import category

from stimlab.models.tokenizers.text import NO_SPACE, fold_typography, is_punctuation
from stimlab.service.notices import truncate_text
from stimlab.service.stimuli.markup_syntax import BLANK, MarkupError
from stimlab.service.stimuli.parsed_text import ParsedText
from stimlab.service.stimuli.regions import Span
from stimlab.service.stimuli.spacing import is_unspaced_text

type Blank = tuple[int, re.Match[str]]  # a word's index, and the blank's match in that word


def find_blank(parsed: ParsedText) -> Blank | None:
    """Return the only blank, or None. Raise if there are several."""
    blanks = [
        (index, match) for index, word in enumerate(parsed.words) for match in BLANK.finditer(word)
    ]
    if len(blanks) > 1:
        raise MarkupError(
            f"the text has {len(blanks)} blanks, but only one can be filled. Fill in the others."
        )
    return blanks[0] if blanks else None


def fill_blank(parsed: ParsedText, blank: Blank, filler_words: list[str]) -> Span:
    """Replace `blank` by `filler_words`, and return their span."""
    index, match = blank
    prefix = match.string[: match.start()]
    suffix = match.string[match.end() :]
    if is_punctuation(suffix) and filler_words[-1].endswith(suffix):  # both cells have it
        suffix = ""
    start = len(ParsedText([*parsed.words[:index], prefix]).get_characters())
    words = filler_words.copy()
    words[0] = prefix + words[0]
    words[-1] += suffix
    parsed.replace_words(index, index + 1, words)
    if is_unspaced_text("".join(parsed.words)):
        end = start + len(ParsedText(filler_words).get_characters())
        return parsed.isolate_characters(start, end)
    return index, index + len(words)


def truncate_at_blank(parsed: ParsedText, blank: Blank) -> None:
    """Remove `blank` and all that follows it, so that the text's continuations would fill it."""
    index, match = blank
    prefix = match.string[: match.start()]
    parsed.replace_words(index, len(parsed.words), [prefix] if prefix.strip(NO_SPACE) else [])


def find_occurrences(parsed: ParsedText, phrase: str, can_split_words: bool) -> list[Span]:
    """Return a span for each occurrence of `phrase`: as whole words, or else in unspaced text.

    If there are several, only their count is meaningful.
    """
    phrase_keys = list(map(_normalize_word, phrase.split()))
    word_keys = list(map(_normalize_word, parsed.words))
    spans = [
        (start, start + len(phrase_keys))
        for start in range(len(word_keys))
        if word_keys[start : start + len(phrase_keys)] == phrase_keys
    ]
    if spans or not can_split_words or not is_unspaced_text(" ".join(parsed.words)):
        return spans
    pattern = re.escape("".join(phrase.replace("*", "").split()))
    matches = re.finditer(pattern, parsed.get_characters(), re.IGNORECASE)
    spans = [match.span() for match in matches]
    return [parsed.isolate_characters(*spans[0])] if len(spans) == 1 else spans


def find_numbered_word(words: list[str], target_word: str) -> Span:
    """Return the word with a 1-based number, or for `last`, the last that is not punctuation."""
    indices = [index for index, word in enumerate(words) if _normalize_word(word)]
    if len(indices) == 1 and len(words[indices[0]]) > 4 and is_unspaced_text(words[indices[0]]):
        raise MarkupError(
            f'target_word={target_word} counts words, but "{truncate_text(words[indices[0]])}" has '
            "no spaces. Separate its words with |, or mark the target as *word*."
        )
    if target_word == "last":
        index = indices[-1] if indices else len(words) - 1
        return index, index + 1
    number = int(target_word)
    if number > len(words):
        raise MarkupError(
            f"target_word={target_word}, but the text has only {len(words)} words. "
            "Lower it, or mark each target as *word*."
        )
    return number - 1, number


def find_differences(versions: Sequence[ParsedText], can_split_words: bool) -> list[Span | None]:
    """Return each version's span between the beginning and the end that all versions share.

    Case and punctuation count only if nothing else differs. Unspaced text is compared by character.
    """
    characters = [version.get_characters() for version in versions]
    if can_split_words and all(map(is_unspaced_text, characters)):
        spans = _trim_shared_ends(characters)
        return [
            span and version.isolate_characters(*span)
            for version, span in zip(versions, spans, strict=True)
        ]
    spans = _trim_shared_ends([list(map(_normalize_word, version.words)) for version in versions])
    return spans if any(spans) else _trim_shared_ends([version.words for version in versions])


def contains_shared_word(versions: Sequence[ParsedText], spans: Sequence[Span | None]) -> bool:
    """Return whether a word is inside every span, so that the versions differ in several places."""
    inner_words = [
        set(version.words[span[0] : span[1]]) if span else set()
        for version, span in zip(versions, spans, strict=True)
    ]
    return bool(set.intersection(*inner_words))


def _trim_shared_ends(sequences: Sequence[Sequence[str]]) -> list[Span | None]:
    start = _count_shared_prefix(sequences)
    suffix_length = _count_shared_prefix([sequence[start:][::-1] for sequence in sequences])
    ends = (len(sequence) - suffix_length for sequence in sequences)
    return [(start, end) if start < end else None for end in ends]


def _count_shared_prefix(sequences: Sequence[Sequence[str]]) -> int:
    distinct_values = map(set, zip(*sequences, strict=False))
    return len(list(takewhile(lambda values: len(values) == 1, distinct_values)))


@lru_cache(maxsize=100_000)
def _normalize_word(word: str) -> str:
    """Return a comparison key that ignores case and punctuation, but not combining marks."""
    text = fold_typography(word).casefold()
    return "".join(char for char in text if category(char)[0] in "LMN")
