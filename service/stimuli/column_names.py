"""Standard column names, and the lookup of the columns that an option names."""

import re
import unicodedata
from itertools import batched

from stimlab.errors import StimlabError
from stimlab.service.notices import format_list, truncate_text

# These sets and patterns apply to the output of `normalize_name`.
TEXT_NAMES = {"sentence", "sentences", "sent", "text", "stimulus", "stimuli", "stim", "passage"}
WORD_NAMES = {"word", "words", "token"}
ENDING_NAMES = {"target", "completion", "continuation", "ending", "critical_word", "target_word"}
CONDITION_NAMES = {"condition", "cond"}
NUMBERED_SENTENCE_PATTERN = re.compile(r"sent_?(\d+)")
BASELINE_PATTERN = re.compile(r"baseline(?:s|_?(?P<number>\d+)|[_.](?P<label>.+))?")
FOLLOWING_WORD_PATTERN = re.compile(
    r"(?:(?:next|final|last|critical|target|expected)[_.]?)?(?:word|noun)|answer|expected|filler"
)
_NUMBER_SUFFIX = r"[_.]?(?:id|n|no|nr|num|number|index|idx)"
PARTICIPANT_PATTERN = re.compile(
    rf"(?:participant|subject|subj|worker|reader|ppt?)(?:{_NUMBER_SUFFIX})?"
)
CONDITION_PATTERN = re.compile(
    rf"(?:\w+[_.])?cond(?:ition)?(?:{_NUMBER_SUFFIX}|[_.]?(?:name|label|code|\d)|[_.][a-z])?"
)
TEXT_ID_PATTERN = re.compile(
    rf"(?:story|text|passage|article|document|doc|sentence|sent|trial)(?:{_NUMBER_SUFFIX})?"
)
WORD_NUMBER_PATTERN = re.compile(
    rf"(?:word|token|w|ia|zone)(?:{_NUMBER_SUFFIX}|[_.]?(?:pos|position|order))"
    r"(?:_in_\w+)?|zone|pos|position"
)
_OTHER_NAMES = {"item", "id", "context", "question", "rating"}
_STANDARD_NAMES = TEXT_NAMES | WORD_NAMES | ENDING_NAMES | CONDITION_NAMES | _OTHER_NAMES
_HEADER_KEYWORDS = {"sentence", "stimulus", "item", "condition"}

_MAX_PIECES_PER_NAME = 5


def normalize_name(name: str) -> str:
    """Return a key for `name` that ignores case, spacing and Unicode normalization form."""
    return "_".join(unicodedata.normalize("NFKC", name[:1000]).casefold().split())


def find_columns_matching(columns: list[str], pattern: re.Pattern[str]) -> list[int]:
    return [index for index, name in enumerate(columns) if pattern.fullmatch(normalize_name(name))]


def split_option(columns: list[str], option_value: str, separator: str) -> list[str]:
    """Split `option_value` at `separator`, except inside a column name such as `+animate`."""
    return _split_names(columns, option_value, separator)[::2]


def split_text_option(columns: list[str], option_value: str) -> list[list[str]]:
    """Split a value such as `a+b,a+c` into the column names of each version."""
    pieces = _split_names(columns, option_value, ",+")
    versions = [[pieces[0]]]
    for separator, name in batched(pieces[1:], 2, strict=True):
        if separator == ",":
            versions.append([])
        versions[-1].append(name)
    return versions


def _split_names(columns: list[str], option_value: str, separators: str) -> list[str]:
    """Return names that alternate with separators. The longest column name takes precedence."""
    column_keys = set(map(normalize_name, columns))
    pieces = re.split(f"([{re.escape(separators)}])", option_value)
    names = []
    start = 0
    while start < len(pieces):
        end = min(len(pieces), start + 2 * _MAX_PIECES_PER_NAME - 1)
        while end > start + 1 and normalize_name("".join(pieces[start:end])) not in column_keys:
            end -= 2
        names += ["".join(pieces[start:end]), *pieces[end : end + 1]]
        start = end + 1
    return names


def find_column(columns: list[str], name: str, option_name: str) -> int:
    """Return the index of the column that `name` identifies.

    In order of precedence, `name` matches exactly, after normalization, with the `_input` suffix
    that results add to a conflicting name, or as a 1-based column number.
    """
    if name.strip() in columns:
        return columns.index(name.strip())
    key = normalize_name(name)
    column_keys = list(enumerate(map(normalize_name, columns)))
    matches = (
        [index for index, column_key in column_keys if column_key == key]
        or [index for index, column_key in column_keys if column_key == f"{key}_input"]
        or [index for index in range(len(columns)) if str(index + 1) == name.strip()]
    )
    if len(matches) != 1:
        raise StimlabError(
            f'{option_name}= names "{truncate_text(name)}", but the columns are '
            f"{format_list(columns, 30)}. Use one of these names."
        )
    return matches[0]


def is_standard_name(name: str) -> bool:
    """Return whether `name` is one that stimulus files commonly give a column."""
    key = normalize_name(name)
    if key in _STANDARD_NAMES:
        return True
    return bool(NUMBERED_SENTENCE_PATTERN.fullmatch(key) or BASELINE_PATTERN.fullmatch(key))


def has_header_keyword(name: str) -> bool:
    """Return whether a word of `name` suggests a header, as in `test sentence`."""
    return not _HEADER_KEYWORDS.isdisjoint(normalize_name(name).split("_"))
