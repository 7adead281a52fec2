"""Remove what only controls how a cell is displayed: HTML, control and zero-width characters."""

import html
import re

from stimlab.service.stimuli.spacing import UNSPACED_CHARACTERS

# A cell without these needs no cleaning. The joiners U+200C and U+200D are part of words.
_CONTROL_CHARACTERS = r"\x00-\x08\x0e-\x1f\x7f"
_INVISIBLE_CHARACTERS = r"\xad\u061c\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff"
DISPLAY_CHARACTERS = rf"<&\\_{_CONTROL_CHARACTERS}{_INVISIBLE_CHARACTERS}"  # for a character class

_DISPLAY_CHARACTER = re.compile(f"[{DISPLAY_CHARACTERS}]")
_INVISIBLE = re.compile(rf"""[{_INVISIBLE_CHARACTERS}]|\\(?=['"])|\x1b\[[\d;]*m""")
_LINE_BREAKS = re.compile(rf"(?:[{_CONTROL_CHARACTERS}]|_x000D_)+", re.IGNORECASE)
_UNSPACED_PAIR = re.compile(f"[{UNSPACED_CHARACTERS}]{{2}}")
_ENTITY = re.compile(r"&(?:[a-zA-Z][a-zA-Z\d]{1,9}|#\d{2,6}|#x[0-9a-fA-F]{2,5});")
_TAG = re.compile(r"</?(?P<name>[a-zA-Z][\w:-]*+)(?P<attributes>(?=[\s=])[^<>=]*+=[^<>]*+|\s*/?)>")
_CLOSING_TAG = re.compile(r"</([a-z][\w:-]*+)\s*>")
_HIDDEN = re.compile(r"<![^<>]*>|<(r[tp])>[^<>]*</\1>", re.IGNORECASE)  # rt is a ruby gloss
_SCRIPT = re.compile(r"<(?P<name>su[bp])(?:\s[^<>]*)?>(?P<text>[^<>]*)</\1>", re.IGNORECASE)
_ORDINAL_SUFFIX = re.compile(r"st|nd|rd|th|e|er|re|ème")
_SCRIPT_FORMS = {
    "sup": dict(zip("0123456789+-−=()ni®™", "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻⁼⁽⁾ⁿⁱ®™", strict=True)),
    "sub": dict(zip("0123456789+-−=()aeoxijn", "₀₁₂₃₄₅₆₇₈₉₊₋₋₌₍₎ₐₑₒₓᵢⱼₙ", strict=True)),
}
_BLOCK_TAG = re.compile(r"br|hr|p|div|li|[ou]l|h[1-6]|t[dhr]|table|blockquote|img")
_INLINE_TAG = re.compile(r"[bius]|em|strong|span|font|mark|small|big|center")
# Without these tags, their content would be read as ordinary text.
_SEMANTIC_TAGS = {"sub", "sup", "script", "style", "input", "select", "textarea"}


def clean_cell(cell: str) -> str:
    """Decode HTML entities, and remove tags and control or zero-width characters.

    A tag that may stand for a word, such as a lone `<noun>`, remains.
    """
    if not _DISPLAY_CHARACTER.search(cell):
        return cell
    cell = _ENTITY.sub(lambda entity: html.unescape(entity[0]), cell)
    cell = _INVISIBLE.sub("", cell)
    if "<" in cell:
        cell = _remove_tags(cell)
    return _LINE_BREAKS.sub(_replace_line_breaks, cell)


def _remove_tags(cell: str) -> str:
    closed_names = set(_CLOSING_TAG.findall(cell.lower()))

    def replace_tag(tag: re.Match[str]) -> str:
        name = tag["name"].lower()
        if _BLOCK_TAG.fullmatch(name):
            return "\0"  # a line break
        is_formatting = name in closed_names or "=" in tag[0] or _INLINE_TAG.fullmatch(name)
        return "" if is_formatting and name not in _SEMANTIC_TAGS else tag[0]

    cell = _TAG.sub(replace_tag, _HIDDEN.sub("", cell))
    return _SCRIPT.sub(_replace_script, cell)


def _replace_script(element: re.Match[str]) -> str:
    """Return a superscript or subscript in Unicode's characters, or unchanged if it has none."""
    text = element["text"]
    follows_digit = element.string[element.start() - 1 : element.start()].isdigit()
    if follows_digit and _ORDINAL_SUFFIX.fullmatch(text):
        return text
    forms = _SCRIPT_FORMS[element["name"].lower()]
    return "".join(map(forms.__getitem__, text)) if forms.keys() >= set(text) else element[0]


def _replace_line_breaks(match: re.Match[str]) -> str:
    start, end = match.span()
    neighbors = match.string[start - 1 : start] + match.string[end : end + 1]
    return "" if _UNSPACED_PAIR.fullmatch(neighbors) else " "
