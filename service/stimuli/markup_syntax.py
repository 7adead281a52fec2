"""Detect which characters a file uses as markup, and find the markup that is not understood."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from stimlab.errors import Remedy, StimlabError
from stimlab.service.notices import truncate_text
from stimlab.service.options import Reading
from stimlab.service.stimuli.spacing import UNSPACED_CHARACTERS, is_unspaced_text

MARKS_NONE = Remedy({"marks": "none"})
MARKS_TARGET = Remedy({"marks": "target"})
MARKS_SLASH = Remedy({"marks": "slash"})
MARKS_STAR = Remedy({"marks": "star"})
_MARKS_UNDERSCORE = Remedy({"marks": "underscore"})
LITERAL = Remedy({"literal": True})

_LETTER = rf"[^\W\d_{UNSPACED_CHARACTERS}]"  # of a spaced script
ADDRESS = re.compile(r"(?:https?://|www\.)[!-~]+|(?<![\w.+-])[\w.+-]*+@[\w-]++\.?(?<=\.)\w[\w.-]*")
BLANK = re.compile(
    rf"(?<!{_LETTER})(?<![_＿])[_＿]{{2,}}+(?!{_LETTER})|(?<!\S)_(?=[.,;:!?]|\s|$)"
    r"|(?i:\[(?:mask|blank)\]|<(?:mask|blank)>)"
)
ALTERNATIVES = re.compile(rf"\({_LETTER}+(?:\|{_LETTER}+)+\)")
_SLASHED_WORDS = (
    "and/or|either/or|s/he|he/she|she/he|his/her|her/his|him/her|km/h|m/s|w/o|n/a|yes/no"
)
LITERAL_SLASH = re.compile(
    rf"\b(?:(?:{_SLASHED_WORDS})\b|(?:https?://|www\.)[!-{{}}~]+)|/(?<=\d/)(?=\d)|</\w+>",
    re.IGNORECASE,
)
# A fast filter: a text without a match has neither `LITERAL_SLASH` nor `ALTERNATIVES`.
LITERAL_CANDIDATE = re.compile(
    rf"[/(<.](?:(?<=[(<])|(?<=[wW]\.)|[/\d]|(?i:{re.sub(r'\w+/', '', _SLASHED_WORDS)})\b)"
)
_UNSPACED_SLASH = re.compile(r"[^\s/]{1,20}/(?=([^\s/]{1,20}))")
_UNSPACED_ASTERISK = re.compile(
    r"(?:[^\W\d]|\d(?!\*\d))[^\w\s*]{0,3}\*[^\w\s*]{0,3}(?!(?<=['’])s\b)\w"
)
_OPENING_ASTERISK = re.compile(r"(?:[\s/|][^\w\s*]{0,3}|[-–—'’])\*+\w|^\W{0,3}\*+\w+\*+[^\w\s]")
NON_MULTIPLYING_ASTERISKS = re.compile(r"(?<![\d*])\*+|\*++(?!\d)")
DETACHED_ASTERISK = re.compile(r"(?<=[^\d\s]) +\*(?!\S)(?! +\d)")
# Slashes that more probably separate two forms of a word than two regions.
_SLASHED_FORMS = re.compile(
    r"\b(?:(?P<stem>[a-z]{3,15})/(?P=stem)[a-z]{1,3}|is/are|was/were|has/have|a/an)\b|\(\w+/\w+\)"
)
_JOINED_WORDS = re.compile(r"(?<![^\W_])[^\W_]++[,'’*]{0,2}_\*?(?=([^\W\d_]+))")

# Characters that are ordinary in prose, but are markup if most texts have one between words.
_SYMBOLS = r"#@^~+=%$§•¦<>／【"
_SYMBOL = re.compile(rf"(?<!\d)(?<!\d )[{_SYMBOLS}](?! ?\d)")
# A cell without these has no unrecognized markup, apart from slashes and bars.
SUSPECT_CHARACTERS = rf"{_SYMBOLS}\[\]{{}}(\\&_＿＊"  # for a character class
# Prose, tokens of language-model corpora, judgement marks, and the # of a timed region.
_ACCEPTED = re.compile(
    rf"{ADDRESS.pattern}|\[(?:sic|\.\.\.|…)\]|(?<!\w)\[[a-zA-Z]\](?=[a-z])"
    r"|<(?:eos|unk|num)>|@[-.,]@|->|^[\s*?#]+|(?<=[/|*])\s?#"
)
_UNRECOGNIZED_PATTERNS = {
    "a tag": r"</?[^\W\d][^<>]{0,200}>|</\w|<[a-z]+ [\w-]+=",
    "brackets": r"\[[^\[\]]{0,60}\]|[\[\]]",
    "braces": r"\{[^{}]{0,60}\}|[{}]",
    "alternative words": r"\b[Aa]\(n\)",
    "code": (
        r"""\\|\$[a-zA-Z_]{2}|%[a-zA-Z_]+%|(?<![\w%])%[sd]\b|&[a-z]{2,8};|&nbsp|=>|\w=["']"""
        r"""|[a-z]\(["']|\w\(\)"""
    ),
    "a symbol inside a word": rf"{_LETTER}{{2}}[#@^~%$¦]{_LETTER}|\w\+{_LETTER}+\+\w",
    "a full-width asterisk": "＊",
}
_UNRECOGNIZED = re.compile("|".join(f"({pattern})" for pattern in _UNRECOGNIZED_PATTERNS.values()))
_UNDERSCORE = re.compile("[_＿]")
_REPEATED_UNDERSCORE = re.compile("__|＿")
_BAR = re.compile(r"\|")

# The fractions of texts at which an unspaced character is a region delimiter, or is ambiguous.
_MIN_DELIMITER_FRACTION = 0.8
_MIN_AMBIGUOUS_FRACTION = 0.3
_MIN_SYMBOL_FRACTION = 0.5
_MAX_PROSE_SLASHES = 2  # in one text, as in red/green/blue


class MarkupError(StimlabError):
    """Invalid or ambiguous markup. The caller adds the location to the message."""


@dataclass(frozen=True)
class MarkupSyntax:
    # `spaced` and `unspaced` are detected, and cover both slashes and bars. The other values are
    # those of the `marks` option.
    region_delimiter: str | None
    allows_targets: bool = True  # whether *word* marks a target
    has_chunks: bool = False  # whether _ joins words
    is_literal: bool = False  # whether unrecognized markup is text
    rejects_bars: bool = False  # whether | is neither a delimiter nor declared to be text
    stray_symbol: str = ""  # one of `_SYMBOLS` that is in most texts


def detect_syntax(texts: Sequence[str], options: Reading) -> MarkupSyntax:
    """Return the syntax that `options` select, or else the one that `texts` use."""
    marks = options.marks
    if marks == "none":
        return MarkupSyntax(None, allows_targets=False, is_literal=True)
    delimiter: str | None = marks
    if marks in ("auto", "underscore"):
        delimiter = None if options.group else _detect_delimiter(texts)
    elif marks == "target":
        delimiter = None
    detects_chunks = not options.group and marks != "target"
    return MarkupSyntax(
        delimiter,
        allows_targets=delimiter != "star",
        has_chunks=marks == "underscore" or (detects_chunks and _detect_chunks(texts)),
        is_literal=options.literal,
        rejects_bars=marks != "target" and delimiter in (None, "slash", "star"),
        stray_symbol=_detect_stray_symbol(texts),
    )


def find_unspaced_slashes(text: str) -> list[str]:
    """Return each `left/right` in `text`, except conventional ones such as `and/or` and `1/2`."""
    if "/" not in text:
        return []
    matches = _UNSPACED_SLASH.finditer(LITERAL_SLASH.sub("x", text))
    return [match[0] + match[1] for match in matches]


def check_slash_count(text: str, slashes: list[str]) -> None:
    """Raise if `slashes`, from `find_unspaced_slashes`, are denser in `text` than in prose."""
    if len(slashes) > max(_MAX_PROSE_SLASHES, text.count(" ") / 3):
        raise _build_slash_error("unlike most rows, this one has slashes", slashes[0])


def check_markup(text: str, syntax: MarkupSyntax, allows_blank: bool) -> None:
    """Raise if `text` has markup that `syntax` does not cover, and that the model would read."""
    text = _ACCEPTED.sub(lambda match: " " * len(match[0]), text)
    if allows_blank:
        text = BLANK.sub(" ", text)
    if syntax.region_delimiter != "bar" and (match := ALTERNATIVES.search(text)):
        raise MarkupError(
            f'"{truncate_text(match[0])}" lists alternative words. Write the one that fits, or set '
            f"{LITERAL} to score it as text.",
            LITERAL,
        )
    if match := _UNRECOGNIZED.search(text):
        description = list(_UNRECOGNIZED_PATTERNS)[(match.lastindex or 1) - 1]
        raise _build_markup_error(text, match.span(), description)
    if match := (_REPEATED_UNDERSCORE if syntax.has_chunks else _UNDERSCORE).search(text):
        if not syntax.has_chunks and _JOINED_WORDS.search(text):
            raise _build_markup_error(text, match.span(), "underscores", _MARKS_UNDERSCORE)
        raise _build_markup_error(text, match.span(), "underscores")
    if syntax.rejects_bars and (match := _BAR.search(text)):
        raise _build_markup_error(text, match.span(), "a bar")
    if syntax.stray_symbol and (offset := text.find(syntax.stray_symbol)) >= 0:
        description = f"a {syntax.stray_symbol}, as most rows do"
        raise _build_markup_error(text, (offset, offset + 1), description)


def build_detached_asterisk_error() -> MarkupError:
    return MarkupError(
        f"the asterisks are not attached to words. Write a target as *word*, set {MARKS_STAR} "
        f"if they separate regions, or set {MARKS_NONE} if they are text.",
        MARKS_STAR,
        MARKS_NONE,
    )


def _build_markup_error(
    text: str, span: tuple[int, int], description: str, region_remedy: Remedy | None = None
) -> MarkupError:
    """Build an error that quotes the whole words around `span`."""
    start, end = span
    prefix = text[max(0, start - 20) : start].rpartition(" ")[2]
    suffix = text[end : end + 20].partition(" ")[0]
    excerpt = truncate_text(prefix + text[start:end] + suffix)
    cause = f'"{excerpt}" has {description}, which the model would read as text.'
    if region_remedy:
        return MarkupError(
            f"{cause} Set {region_remedy} if they join the words of a region, or {LITERAL} to "
            "score them as text.",
            region_remedy,
            LITERAL,
        )
    return MarkupError(
        f"{cause} If it is markup, remove it: a target is written as *word*, and | separates "
        f"regions. To score it as text, set {LITERAL}.",
        LITERAL,
    )


def _build_slash_error(cause: str, example: str) -> MarkupError:
    return MarkupError(
        f'{cause}, such as "{example}". Set {MARKS_SLASH} if they separate regions, or '
        f"{MARKS_TARGET} if they are text.",
        MARKS_SLASH,
        MARKS_TARGET,
    )


def _detect_delimiter(texts: Sequence[str]) -> str:
    """Slashes or asterisks with no adjacent space are delimiters if nearly all texts have them."""
    min_text_count = _MIN_DELIMITER_FRACTION * len(texts)
    starred_texts = [text for text in texts if "*" in text]
    if _detect_star_delimiter(starred_texts, min_text_count):
        return "star"
    if len(list(filter(DETACHED_ASTERISK.search, starred_texts))) >= max(2, min_text_count):
        raise build_detached_asterisk_error()
    slashes_by_text = [slashes for text in texts if (slashes := find_unspaced_slashes(text))]
    if not slashes_by_text:
        return "spaced"
    example = slashes_by_text[0][0]
    is_universal = len(slashes_by_text) >= min_text_count
    is_frequent = len(slashes_by_text) >= max(3, _MIN_AMBIGUOUS_FRACTION * len(texts))
    forms = [match[0] for text in texts if (match := _SLASHED_FORMS.search(text))]
    if is_universal and len(forms) > len(texts) / 2:
        raise _build_slash_error("most rows have slashes between alternative words", forms[0])
    if any(len(slashes) > 1 for slashes in slashes_by_text):
        if is_universal:
            return "unspaced"
        if is_frequent:
            raise _build_slash_error("many rows, but not all, have slashes", example)
    elif is_universal and len(slashes_by_text) > 1:  # two regions, or alternatives: was/were
        raise _build_slash_error("the rows have one slash each", example)
    return "spaced"


def _detect_star_delimiter(starred_texts: list[str], min_text_count: float) -> bool:
    if not starred_texts or len(starred_texts) < min_text_count:
        return False
    if is_unspaced_text("".join(starred_texts[:20])):
        # Spacing cannot distinguish a target here, but a target's asterisks come in pairs.
        counts = [
            len(NON_MULTIPLYING_ASTERISKS.findall(text)) for text in starred_texts if text[0] != "*"
        ]
        unpaired_count = sum(count > 2 and count % 2 == 1 for count in counts)
        return unpaired_count >= _MIN_AMBIGUOUS_FRACTION * len(starred_texts)
    delimited_count = sum(
        1
        for text in starred_texts
        if not _OPENING_ASTERISK.search(text) and _UNSPACED_ASTERISK.search(text)
    )
    return delimited_count >= min_text_count


def _detect_chunks(texts: Sequence[str]) -> bool:
    """Underscores join words if nearly all texts have them. `NAME_A` is a placeholder instead."""
    pairs_by_text = [
        {match[0] + match[1] for match in _JOINED_WORDS.finditer(ADDRESS.sub("", text))}
        for text in texts
        if "_" in text
    ]
    pairs = {pair for pair in set().union(*pairs_by_text) if not pair.isupper()}
    text_count = sum(not pairs.isdisjoint(text_pairs) for text_pairs in pairs_by_text)
    return len(pairs) > 1 and text_count >= _MIN_DELIMITER_FRACTION * len(texts)


def _detect_stray_symbol(texts: Sequence[str]) -> str:
    text_counts = Counter(
        symbol
        for text in texts
        if _SYMBOL.search(text)
        for symbol in set(_SYMBOL.findall(BLANK.sub("", _ACCEPTED.sub("", text))))
    )
    min_text_count = max(2, _MIN_SYMBOL_FRACTION * len(texts))
    return next(
        (symbol for symbol in sorted(text_counts) if text_counts[symbol] >= min_text_count), ""
    )
