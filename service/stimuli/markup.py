"""Parse a cell into words and markup: targets, region delimiters and judgement marks."""

import re
from functools import lru_cache

from stimlab.models.tokenizers.text import NO_SPACE
from stimlab.service.notices import truncate_text
from stimlab.service.stimuli.markup_syntax import (
    ADDRESS,
    ALTERNATIVES,
    BLANK,
    DETACHED_ASTERISK,
    LITERAL_CANDIDATE,
    LITERAL_SLASH,
    MARKS_NONE,
    MARKS_STAR,
    NON_MULTIPLYING_ASTERISKS,
    MarkupError,
    MarkupSyntax,
    build_detached_asterisk_error,
)
from stimlab.service.stimuli.parsed_text import ParsedText
from stimlab.service.stimuli.regions import Span
from stimlab.service.stimuli.spacing import find_attached_segments, is_unspaced_text

# Sentinels that replace the markup. They cannot occur in the text, because `clean_cell` removes
# control characters.
_REGION_END = "\x01"
_SENTENCE_END = "\x02"
_WORD_END = "\x03"
_TARGET_EDGE = "\x04"
_ATTACH_NEXT = "\x05"
_SENTINELS = frozenset((_REGION_END, _SENTENCE_END, _WORD_END, _TARGET_EDGE, _ATTACH_NEXT))
_BOUNDARIES = re.compile(r"([\x01-\x03](?:[\s\x01-\x03]*[\x01-\x03])?)")

_JUDGEMENT_MARK = re.compile(r"\s*(?:[*?]|#(?!\d))+\s*(?=\S)")
_SPACED_SLASH = r"(?<!\d )(?<!\S)/+|/+(?!\S)(?! \d)|(?<=\D)/+(?= \d)(?<!\d /)|(?<!\S)/+(?=\S)"
_SLASHES_OR_BARS = re.compile(r"[|｜/]+")
_REGION_DELIMITERS = {
    "spaced": re.compile(
        rf"(?=[(|｜/])(?:(?P<literal>{ALTERNATIVES.pattern})|[|｜]+|{_SPACED_SLASH})"
    ),
    "unspaced": re.compile(
        rf"(?P<literal>{LITERAL_SLASH.pattern}|{ALTERNATIVES.pattern})|{_SLASHES_OR_BARS.pattern}",
        re.IGNORECASE,
    ),
    "slash": re.compile(r"/+"),
    "bar": re.compile(r"[|｜]+"),
    "star": re.compile(r"\*+"),
}
_CHUNK_JOINER = re.compile(rf"(?P<literal>{ADDRESS.pattern}|{BLANK.pattern}|__+)|_")
# Self-paced reading scripts put # before the regions that they time.
_TIMED_REGION = re.compile(rf"(?<={_REGION_END})(\s*)#(?=[^\W\d])")

_ASTERISKS = re.compile(r"\*+")
_MULTIPLICATION = re.compile(r"\W*\d[\d.,]*(\*\d[\d.,]*)+\W*")
_CLITIC = re.compile(r"(?:['’](?:s|re|ve|ll|d|m)|n['’]t)\W*$")
# Where a target begins or ends inside a written word: well-*known*, l'*uomo*, *ran*—and, ran*.*
_INNER_TARGET_EDGE = re.compile(
    r"(?<=\w[-–—'’])(?=\*+\w)|(?<=\w--)(?=\*+\w)|(?<=\w\*)(?=[-–—]+\w)|(?<=\w)(?=\*[^\w*]+\*$)"
)


def parse_cell(text: str, syntax: MarkupSyntax, allows_judgement: bool) -> ParsedText:
    """Parse the output of `clean_cell`.

    `allows_judgement` is true if the cell starts a stimulus or a sentence, where a leading `*`,
    `?` or `#` is an acceptability judgement.
    """
    has_markup = "*" in text or "/" in text or "|" in text or "<eos>" in text or "｜" in text
    if not has_markup and not syntax.has_chunks and not text.lstrip().startswith(("?", "#")):
        return ParsedText(text.split())
    if not syntax.region_delimiter and not syntax.allows_targets:
        return ParsedText(text.split())
    judgement = _JUDGEMENT_MARK.match(text) if allows_judgement else None
    if judgement is None:
        return _parse_markup(text, syntax)
    if syntax.allows_targets and judgement[0].endswith("*"):
        # The asterisk may open a target instead: "*The* boy ran", or "?*The* boy ran".
        try:
            parsed = _parse_markup(text[judgement[0].index("*") :], syntax)
        except MarkupError:
            pass
        else:
            parsed.has_judgement = not judgement[0].lstrip().startswith("*")
            return parsed
    parsed = _parse_markup(text[judgement.end() :], syntax)
    parsed.has_judgement = True
    return parsed


def _parse_markup(text: str, syntax: MarkupSyntax) -> ParsedText:
    text = _mark_boundaries(text, syntax)
    has_asterisks = syntax.allows_targets and "*" in text
    if has_asterisks and not text.isascii() and is_unspaced_text(text):
        text = _mark_unspaced_targets(text)
        has_asterisks = False
    words: list[str] = []
    region_boundaries: list[int] = []
    sentence_ends: list[int] = []
    targets: list[Span] = []
    attached_indices: list[int] = []
    target_start = None
    pieces = text.split()
    for piece in pieces:
        if "*" in piece and has_asterisks:
            parts = _parse_asterisks(piece, target_start is not None)
            if len(parts) > 1:
                attached_indices += range(len(words) + 1, len(words) + len(parts))
            for word, opens_target, closes_target in parts:
                if opens_target and target_start is not None:
                    raise _build_unclosed_target_error(words[target_start])
                if opens_target:
                    target_start = len(words)
                words.append(word)
                if closes_target and target_start is None:
                    raise _build_unopened_target_error(word)
                if closes_target and target_start is not None:
                    targets.append((target_start, len(words)))
                    target_start = None
        elif piece not in _SENTINELS:
            words.append(piece)
        elif piece == _REGION_END:
            region_boundaries.append(len(words))
        elif piece == _SENTENCE_END:
            sentence_ends.append(len(words))
        elif piece == _ATTACH_NEXT:
            attached_indices.append(len(words))
        elif piece == _TARGET_EDGE and target_start is None:
            target_start = len(words)
        elif piece == _TARGET_EDGE and target_start is not None:
            if target_start < len(words):
                targets.append((target_start, len(words)))
            target_start = None
    if target_start is not None:
        raise _build_unclosed_target_error(words[target_start])
    if has_asterisks and "*" in pieces and len(DETACHED_ASTERISK.findall(text)) > 1:
        raise build_detached_asterisk_error()
    for index in attached_indices:
        if 0 < index < len(words) and not words[index].startswith(NO_SPACE):
            words[index] = NO_SPACE + words[index]
    return ParsedText(words, tuple(region_boundaries), tuple(sentence_ends), tuple(targets))


def _mark_boundaries(text: str, syntax: MarkupSyntax) -> str:
    """Replace the marks that separate words by sentinels, each with whitespace on both sides."""
    unmarked_text = text
    delimiter = syntax.region_delimiter
    if delimiter and (delimiter == "star" or "/" in text or "|" in text or "｜" in text):
        if delimiter == "unspaced" and not LITERAL_CANDIDATE.search(text):
            text = _SLASHES_OR_BARS.sub(_REGION_END, text)
        else:
            text = _REGION_DELIMITERS[delimiter].sub(_replace_delimiter, text)
        if "#" in text:
            text = _TIMED_REGION.sub(r"\1", text)
    if syntax.has_chunks:
        if _REGION_END not in text:
            text = f" {_REGION_END} ".join(text.split())
        text = _CHUNK_JOINER.sub(lambda match: match["literal"] or _WORD_END, text)
    text = text.replace("<eos>", _SENTENCE_END)
    if text == unmarked_text:
        return text

    parts = _BOUNDARIES.split(text)  # segments alternate with runs of sentinels
    segments = parts[::2]
    if "*" in text:
        segments = [segment.replace("*", "") for segment in segments]
    indices = [index for index, segment in enumerate(segments) if segment.strip()]
    for position in find_attached_segments([segments[index] for index in indices]):
        parts[2 * indices[position] - 1] += _ATTACH_NEXT
    parts[1::2] = map(" ".join, parts[1::2], strict=True)
    return " ".join(parts)


def _replace_delimiter(match: re.Match[str]) -> str:
    return match["literal"] if match.lastgroup == "literal" else _REGION_END


def _mark_unspaced_targets(text: str) -> str:
    """Replace asterisks by sentinels. In an unspaced script, they alternately open and close."""
    segments = NON_MULTIPLYING_ASTERISKS.split(text)
    if len(segments) % 2 == 0:
        segments = _ASTERISKS.split(text)
    if len(segments) % 2 == 0:
        raise MarkupError(
            f'the * in "{truncate_text(segments[-2][-5:] + "*" + segments[-1][:5])}" has no pair. '
            f"Write the target as *word*, set {MARKS_STAR} if asterisks separate regions, or set "
            f"{MARKS_NONE} if they are text.",
            MARKS_STAR,
            MARKS_NONE,
        )
    parts = segments[:1]
    for segment in segments[1:]:
        if parts[-1][-1:].strip() and segment[:1].strip():
            parts.append(_ATTACH_NEXT)
        parts += [_TARGET_EDGE, segment]
    return " ".join(parts)


@lru_cache(maxsize=100_000)
def _parse_asterisks(piece: str, is_in_target: bool) -> tuple[tuple[str, bool, bool], ...]:
    """Return each word of `piece`, whether it opens a target, and whether it closes one."""
    return tuple(_parse_word(word, is_in_target) for word in _INNER_TARGET_EDGE.split(piece))


def _parse_word(word: str, is_in_target: bool) -> tuple[str, bool, bool]:
    if "*" not in word or not word.strip("*") or _MULTIPLICATION.fullmatch(word):
        return word, False, False  # 3 * 4, 3*4
    parts = _ASTERISKS.split(word)
    has_alphanumerics = [any(map(str.isalnum, part)) for part in parts]
    if has_alphanumerics[-2] and _CLITIC.match(parts[-1]):
        has_alphanumerics[-1] = False  # *boy*'s
    bare_word = "".join(parts)
    match has_alphanumerics:
        case [False, _, False]:
            return bare_word, True, True
        case [False, True]:
            return bare_word, True, False
        case [True, False]:
            return bare_word, False, True
        case [False, False]:  # punctuation only
            return bare_word, not is_in_target, is_in_target
    raise MarkupError(
        f'"{truncate_text(word)}" contains a *, but a target must consist of whole words. Move the '
        f"asterisks, set {MARKS_STAR} if they separate regions, or set {MARKS_NONE} if they are "
        "text.",
        MARKS_STAR,
        MARKS_NONE,
    )


def _build_unclosed_target_error(word: str) -> MarkupError:
    word = truncate_text(word)
    return MarkupError(
        f'the * before "{word}" is never closed. Write the target as *{word}*, '
        f"or set {MARKS_NONE} if the * is text.",
        MARKS_NONE,
    )


def _build_unopened_target_error(word: str) -> MarkupError:
    word = truncate_text(word)
    return MarkupError(
        f'the * after "{word}" has no opening *. Write the target as *{word}*, '
        f"or set {MARKS_NONE} if the * is text.",
        MARKS_NONE,
    )
