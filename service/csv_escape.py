"""Find and escape text that a spreadsheet would run as a formula when it opens a CSV file."""

import re
from collections.abc import Iterable

lazy import pyarrow as pa
lazy import pyarrow.compute as pc

# Both `re` and Arrow's RE2 use these patterns.
_FORMULA_START = r"^(?:[\t\r]|\s*[-=+@])"
# Numbers, and signs that stand alone, such as a dash or the token @-@.
_LITERAL = r"^\s*(?:[-+]?[.,]?[0-9][0-9.,]*(?:[eE][-+]?[0-9]+)?%?|[-+@.,/]*|=)\s*$"


def find_formulas(texts: Iterable[str]) -> set[str]:
    candidates = set(filter(re.compile(_FORMULA_START, re.ASCII).match, texts))
    return {text for text in candidates if not re.match(_LITERAL, text, re.ASCII)}


def escape_formulas(cells: pa.Array) -> pa.Array:
    """Put an apostrophe before each formula."""
    is_candidate = pc.match_substring_regex(cells, _FORMULA_START)
    if not is_candidate.true_count:
        return cells
    is_formula = pc.and_not(is_candidate, pc.match_substring_regex(cells, _LITERAL))
    return pc.if_else(is_formula, pc.utf8_replace_slice(cells, 0, 0, "'"), cells)
