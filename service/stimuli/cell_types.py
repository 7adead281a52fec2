"""Heuristics that classify a cell as a number, a label or a sentence."""

import re

from stimlab.models.tokenizers.text import UNSPACED_CHARACTER

_NUMBER = re.compile(r"\s*[-+]?[\d.,]*\d[.,]?(?:[eE][-+]?\d+)?%?\s*")
_LETTER = re.compile(r"[^\W\d_]")
_WORD_SEPARATOR = re.compile(r"[\s/|*]+")
_FINAL_PUNCTUATION = re.compile(r"[.?!…。？！][\W_]*(?:</?\w+>\W*)*$")
_UNSPACED_WORD_LENGTH = 3  # in characters, in a script that has no spaces between words
_SERIALIZED_DATA_PREFIXES = ("{'", '{"', "['", '["', "[{", "[(")


def estimate_word_count(cell: str) -> int:
    """Count the words in the start of `cell`, which suffices to tell a sentence from a label.

    Numbers, URLs, and JSON or Python literals have no words.
    """
    if cell.lstrip().startswith(_SERIALIZED_DATA_PREFIXES) or "://" in cell[:10]:
        return 0
    start = cell[:300]
    word_count = sum(_LETTER.search(word) is not None for word in _WORD_SEPARATOR.split(start))
    if start.isascii():
        return word_count
    return max(word_count, len(UNSPACED_CHARACTER.findall(start)) // _UNSPACED_WORD_LENGTH)


def is_number(cell: str) -> bool:
    return len(cell) < 50 and _NUMBER.fullmatch(cell) is not None


def has_final_punctuation(cell: str) -> bool:
    """Return whether `cell` ends like a sentence, ignoring closing quotes and HTML tags."""
    return _FINAL_PUNCTUATION.search(cell[-30:]) is not None


def is_label(cell: str) -> bool:
    """Return whether `cell` could be in a header row. It may be blank, a number or a question."""
    word_count = estimate_word_count(cell)
    return word_count < 2 or (word_count <= 6 and not cell.rstrip(' "”').endswith((".", "!")))


def is_short_name(cell: str) -> bool:
    """Return whether `cell` has at most three words, and is neither a sentence nor a number."""
    return estimate_word_count(cell) <= 3 and not (has_final_punctuation(cell) or is_number(cell))
