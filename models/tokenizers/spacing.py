"""Turn a text's words into segments: each word, with the space before it if the model reads one."""

import re
from functools import lru_cache
from itertools import pairwise

from stimlab.models.tokenizers.text import NO_SPACE, UNSPACED_CHARACTER, fold_typography, join_words

_OPENING_MARK = re.compile(r"[(\[{¿¡]+")
_CLOSING_MARK = re.compile(r"""[.,;:!?)\]}%。、]+["')\]]*""")
_ENGLISH_CLITIC = re.compile(r"(?:n't|'(?:s|re|ve|ll|d|m))[.,;:!?)\"]*", re.IGNORECASE)
_FRENCH_SPACED_MARK = re.compile(r"[;:!?%]")
# Dutch writes 's and 'm as words of their own. These cases need no `language` option.
_DUTCH_GENITIVE = re.compile(
    r"(?:avonds|morgens|ochtends|nachts|zomers|werelds|\w*middags|\w+dags)\b", re.IGNORECASE
)


def fold_word(word: str) -> str:
    """Return `word` as the tokenizer gets it. It may be a cell that has several words."""
    prefix = NO_SPACE if word.startswith(NO_SPACE) else ""
    return prefix + fold_typography(join_words(word.split()))


def build_segments(words: list[str], language: str) -> list[str]:
    """Attach punctuation that stands alone, so that `boots .` is read as `boots.` is.

    `words` come from `fold_word`. Marks inside a run of unspaced text do not affect the result.
    """
    segments = [f" {word}" if word else "" for word in words]
    first_written = next((index for index, word in enumerate(words) if word), 0)
    segments[first_written] = words[first_written].removeprefix(NO_SPACE)
    if not any(map(_may_attach, words)):
        return segments

    runs = _find_runs(words)
    texts = [join_words(words[run.start : run.stop]) for run in runs]
    quote_count = 0
    follows_opening_mark = False
    for run, previous, text, following in zip(
        runs, ["", *texts], texts, [*texts[1:], ""], strict=False
    ):
        for index in run[1:]:
            segments[index] = words[index].removeprefix(NO_SPACE)
        quote_count += text.count('"')
        is_closing_quote = text == '"' and quote_count % 2 == 0
        if (
            follows_opening_mark
            or is_closing_quote
            or _is_suffix(previous, text, following, language)
        ):
            segments[run.start] = segments[run.start].removeprefix(" ")
        is_opening_quote = text == '"' and quote_count % 2 == 1
        follows_opening_mark = is_opening_quote or bool(_OPENING_MARK.fullmatch(text))
    return segments


def find_unspaced_words(segments: list[str]) -> list[bool]:
    """Return whether each segment is in a run without spaces that has an unspaced script."""
    starts = [0, *(index for index, segment in enumerate(segments) if segment[:1] == " ")]
    flags = []
    for start, end in pairwise([*starts, len(segments)]):
        flags += [any(map(UNSPACED_CHARACTER.search, segments[start:end]))] * (end - start)
    return flags


def _find_runs(words: list[str]) -> list[range]:
    """Return the ranges of words that were typed with no space between them."""
    written = [index for index, word in enumerate(words) if word]
    starts = written[:1] + [index for index in written[1:] if words[index][0] != NO_SPACE]
    return [range(start, end) for start, end in pairwise([*starts, len(words)])]


@lru_cache(maxsize=100_000)
def _may_attach(word: str) -> bool:
    patterns = (_OPENING_MARK, _CLOSING_MARK, _ENGLISH_CLITIC)
    return (
        word[:1] == NO_SPACE or word == '"' or any(pattern.fullmatch(word) for pattern in patterns)
    )


def _is_suffix(previous: str, text: str, following: str, language: str) -> bool:
    """Return whether `text` belongs directly after `previous`."""
    if _CLOSING_MARK.fullmatch(text):
        return not (language == "fr" and _FRENCH_SPACED_MARK.match(text))
    if language != "en" or not _ENGLISH_CLITIC.fullmatch(text):
        return False
    if text.lower().startswith("'m"):
        return previous.lower().lstrip('"(') == "i"
    return not (text == "'s" and _DUTCH_GENITIVE.match(following))
