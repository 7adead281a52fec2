"""Decide whether a space separates two segments of a text: regions, joined cells or grouped rows.

In a spaced script a boundary stands for a space, except before or after attached punctuation. In
an unspaced script, such as Chinese or Thai, it stands for nothing.
"""

import re
from collections.abc import Iterator, Sequence

from stimlab.models.tokenizers.text import UNSPACED_CHARACTER

# These are the contents of character classes.
_LETTERS = UNSPACED_CHARACTER.pattern[1:-1]
_FULL_WIDTH_PUNCTUATION = "\u3001-\u3004\u3008-\u303f\uff01-\uff65"
UNSPACED_CHARACTERS = _LETTERS + _FULL_WIDTH_PUNCTUATION

_UNSPACED_CHARACTER = re.compile(f"[{UNSPACED_CHARACTERS}]")
# Thai, Lao, Tibetan, Myanmar and Khmer put spaces between phrases.
_PHRASE_SPACED_CHARACTER = re.compile("[\u0e00-\u109f\u1780-\u17ff]")
_SPACED_WORD = re.compile(rf"[^\W\d_{UNSPACED_CHARACTERS}]+")
_WORD_SPACE = re.compile(rf"[{_LETTERS}]\s+[{_LETTERS}]")

# These patterns apply to segments that are joined by \0.
_PUNCTUATED_BOUNDARY = re.compile(r"\0(?:[^\w\s]|n['’]t|(?<=[^\w\s.,;:!?]\0))")
_ATTACHED_PREFIX = re.compile(
    r"""[,;:!?)\]}%‰°،؛؟۔।॥] | (?:\.+|…)(?![\w.]) | [-‐–—]+[^\W\d] | n['’]t\b
    | ['’](?:s|re|ve|ll|d|m)\b(?![\s\0](?:avond|morgen|middag|nacht|ochtend|zomer|winter)s\b)""",
    re.VERBOSE | re.IGNORECASE,
)
_ATTACHED_SUFFIX = re.compile(
    r"""(?:[(\[{¿¡] | (?<![^\s\0])[$£€](?=\0\d)
    | \b(?:[cdjlmnst]|\w*qu|(?:a|da|de|ne|que|su)ll|un)['’]
    | \w[–—] | \w[-‐](?!\0(?:and|or|to|und|oder|bis|en|of)\b))\0""",
    re.VERBOSE | re.IGNORECASE,
)
# Whether a quotation mark opens or closes depends on the language, so they are counted instead.
_DOUBLE_QUOTE = re.compile('["“”„«»]')
_SINGLE_QUOTE = re.compile(r"(?<!\w)['‘’‚‹›](?!(?:s|re|ve|ll|d|m)\b)|['‘’‚‹›](?!\w)")


def is_unspaced_text(text: str) -> bool:
    """Return whether `text` is mainly in a script that has no spaces between words."""
    if text.isascii() or not UNSPACED_CHARACTER.search(text):
        return False
    return len(_UNSPACED_CHARACTER.findall(text)) >= len(_SPACED_WORD.findall(text))


def find_attached_segments(segments: Sequence[str], are_cells: bool = False) -> list[int]:
    """Return the indices of the segments that follow the previous one with no space.

    No segment is blank, and each has the whitespace that was typed at its edges. `are_cells` is
    true for the cells of a table, whose writer cannot be expected to type such whitespace.
    """
    text = "\0".join(segments)
    if is_unspaced_text(text):
        return list(_iter_unspaced_attachments(segments, text, are_cells))
    if not _PUNCTUATED_BOUNDARY.search(text):
        return []
    return list(_iter_punctuation_attachments(segments, text))


def _iter_unspaced_attachments(
    segments: Sequence[str], text: str, are_cells: bool
) -> Iterator[int]:
    has_word_spaces = _WORD_SPACE.search(text) is not None
    has_phrase_spaces = _PHRASE_SPACED_CHARACTER.search(text) is not None
    if are_cells and has_word_spaces and not has_phrase_spaces:
        return  # the writer separates words with spaces
    for index in range(1, len(segments)):
        left = segments[index - 1]
        right = segments[index]
        edges = left.rstrip()[-1] + right.lstrip()[0]
        padded_side_count = left[-1].isspace() + right[0].isspace()
        if padded_side_count == 0:
            is_spaced = are_cells and _SPACED_WORD.fullmatch(edges) is not None  # New, York
        elif edges.isalnum() and not _UNSPACED_CHARACTER.search(edges):
            is_spaced = True
        else:
            is_spaced = has_word_spaces or (has_phrase_spaces and padded_side_count == 1)
        if not is_spaced:
            yield index


def _iter_punctuation_attachments(segments: Sequence[str], text: str) -> Iterator[int]:
    attached_offsets = {match.end() - 1 for match in _ATTACHED_SUFFIX.finditer(text)}
    attached_offsets.update(_iter_quote_attachments(text))
    offset = -1  # of the boundary in `text`
    for index in range(1, len(segments)):
        offset += len(segments[index - 1]) + 1
        if text[offset - 1].isspace() or text[offset + 1].isspace():
            continue
        if offset in attached_offsets or _ATTACHED_PREFIX.match(text, offset + 1):
            yield index


def _iter_quote_attachments(text: str) -> Iterator[int]:
    """Yield the offset after each opening quotation mark, and before each closing one."""
    for pattern in (_DOUBLE_QUOTE, _SINGLE_QUOTE):
        offsets = [match.start() for match in pattern.finditer(text)]
        is_open = False
        for offset in offsets:
            previous = text[offset - 1 : offset]
            if text[offset + 1 : offset + 2].isalnum():
                is_open = True
            elif previous.isalnum() or previous in (".", ",", "!", "?"):
                is_open = False
            else:
                is_apostrophe = pattern is _SINGLE_QUOTE and offset == offsets[-1]  # the boys|'
                is_open = not is_open and not is_apostrophe
            yield offset + 1 if is_open else offset - 1
