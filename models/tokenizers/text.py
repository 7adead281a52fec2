"""Words as they are written: their spacing, their typography and their punctuation."""

import re
import unicodedata
from collections.abc import Iterable

# Starts a word that follows the previous one with no space, as in Chinese or in `ran|.`. The
# reader removes this character (WORD JOINER) from the text itself.
NO_SPACE = "\u2060"

# A character of a script that is written without spaces between words.
UNSPACED_CHARACTER = re.compile(
    "[\u0e00-\u0fff"  # Thai, Lao and Tibetan
    "\u1000-\u109f\u1780-\u17ff"  # Myanmar and Khmer
    "\u3005-\u3007\u3040-\u312f\u31f0-\u31ff\uff66-\uff9f"  # kana and Bopomofo
    "\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af]"  # Han
)

# Keyboards, word processors and typesetters choose among these, not the writer.
_TYPOGRAPHY = str.maketrans(
    dict.fromkeys("‘’‚‛′´`‹›", "'")
    | dict.fromkeys("“”„‟″«»", '"')
    | {"ﬀ": "ff", "ﬁ": "fi", "ﬂ": "fl", "ﬃ": "ffi", "ﬄ": "ffl", "ﬅ": "st", "ﬆ": "st"}
)


def join_words(words: Iterable[str]) -> str:
    """Return the text of consecutive words, with a space wherever one was written."""
    return " ".join(filter(None, words)).replace(f" {NO_SPACE}", "").removeprefix(NO_SPACE)


def fold_typography(text: str) -> str:
    """Return `text` in NFC, with straight quotes and without Latin ligatures."""
    if text.isascii() and "`" not in text:
        return text
    return unicodedata.normalize("NFC", text.translate(_TYPOGRAPHY))


def is_punctuation(text: str) -> bool:
    """Return whether `text` has only punctuation and symbols."""
    if text[:1].isalnum():
        return False
    return all(unicodedata.category(char)[0] in "PS" for char in text.removeprefix(NO_SPACE))
