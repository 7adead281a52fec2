"""Find the characters of a table's cells that spell a target, and the edits that replace them.

Markup, quoting and spacing add or remove no letters. The letters of a stimulus therefore correspond
one to one to those of its cells. Here, "letter" includes digits and combining marks.
"""

import html
import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple, Self
from unicodedata import category

from stimlab.errors import StimlabError
from stimlab.models.tokenizers.text import join_words
from stimlab.service.notices import truncate_text
from stimlab.service.stimuli.cell_reader import MISSING_VALUES
from stimlab.service.stimuli.markup_syntax import BLANK
from stimlab.service.stimuli.reader import StimulusFile
from stimlab.service.stimuli.stimulus import Stimulus
from stimlab.service.stimuli.table import Table

_TAG = r"</?[a-zA-Z!][^<>]*>"
_TOKEN = re.compile(
    rf"(?P<blank>{BLANK.pattern})|(?P<hidden>(?i:<r[tp]>[^<>]*|_x000D_)|{_TAG})|&#?\w{{2,10}};|.",
    re.DOTALL,
)
_ENCLOSING_MARKUP = re.compile(rf"{_TAG}|\*")
_SENTENCE_START = re.compile(r"(?:^|[.!?]\W)\W*$")


class CellEdit(NamedTuple):
    """Replaces `cell[start:end]` by `text`."""

    row_index: int
    column: int
    start: int
    end: int
    text: str


class TargetText(NamedTuple):
    """A stimulus's text, split at the first and the last letter of its target."""

    before: str
    word: str
    after: str

    @classmethod
    def from_stimulus(cls, stimulus: Stimulus) -> Self:
        if stimulus.target is None:
            raise StimlabError("it does not have exactly one target. Mark the target as *word*.")
        start, end = stimulus.target
        text = join_words(stimulus.words)
        offsets = range(*(len(join_words(stimulus.words[:index])) for index in (start, end)))
        letter_offsets = [offset for offset in offsets if is_letter(text[offset])]
        if not letter_offsets:
            raise StimlabError("its target has no letter or digit. Edit the file itself.")
        word_start = letter_offsets[0]
        word_end = letter_offsets[-1] + 1
        return cls(text[:word_start], text[word_start:word_end], text[word_end:])

    def replace_word(self, word: str) -> Self:
        """Give `word` the target's capitals. Punctuation that both have is not doubled."""
        word = " ".join(word.split())
        if not word.replace("\u200c", "").replace("\u200d", "").isprintable():  # joiners are text
            raise StimlabError(f"{truncate_text(word)!a} has a control character. Retype it.")
        if not any(map(is_letter, word)):
            raise StimlabError(f'"{truncate_text(word)}" has no letter or digit. Give a word.')
        parts = _split_runs(word)
        if self.before.endswith(parts[0]):
            parts[0] = ""
        if self.after.startswith(parts[-1]):
            parts[-1] = ""
        word = "".join(parts)
        if self.word != "I" or _SENTENCE_START.search(self.before[-10:]):
            word = _match_case(word, self.word)
        return self._replace(word=word)


def is_letter(character: str) -> bool:
    return category(character)[0] in "LMN"


def apply_edits(text: str, edits: Iterable[tuple[int, int, str]]) -> str:
    """Apply each (start, end, replacement). The spans must not overlap."""
    parts = []
    offset = 0
    for start, end, replacement in sorted(edits):
        parts += [text[offset:start], replacement]
        offset = end
    return "".join(parts) + text[offset:]


def find_edits(file: StimulusFile, index: int, old: TargetText, word: str) -> list[CellEdit]:
    """Return the edits that replace the target of stimulus `index`, which is `old`, by `word`."""
    table = file.table
    stimulus = file.stimuli[index]
    spec = file.layout.texts[index % len(file.layout.texts)]
    row_index = stimulus.row_indices[0]
    cells = [
        (row, column)
        for row in stimulus.row_indices
        for column in spec.columns
        if file.layout.is_grouped or table.rows[row][column].strip() not in MISSING_VALUES
    ]
    column = spec.target_column
    column_letters = [] if column is None else _list_letters(table, row_index, column)
    filler = None
    if not file.layout.is_grouped and column is not None:
        frame_cells = [cell for cell in cells if cell[1] != column]
        if any(BLANK.search(table.rows[row][column]) for row, column in frame_cells):
            cells = frame_cells
            filler = column_letters
    letters = [letter for cell in cells for letter in _list_letters(table, *cell, filler)]
    letters = letters[sum(map(is_letter, old.before)) :]
    edits = list(_iter_edits(table, letters, old.word, word))
    if filler is None and column_letters and column not in spec.columns:  # it repeats the target
        cell = table.rows[row_index][column_letters[0].column]
        repeated_word = cell[column_letters[0].start : column_letters[-1].end]
        if repeated_word == old.word.lower() and word == _match_case(word.lower(), old.word):
            word = word.lower()
        edits.append(column_letters[0]._replace(end=column_letters[-1].end, text=word))
    return edits


def _match_case(word: str, model: str) -> str:
    if model.isupper() and len(model) > 1:
        return word.upper()
    return word[0].title() + word[1:] if model[0].isupper() and word.islower() else word


def _split_runs(text: str) -> list[str]:
    """Return the runs of letters at odd indices, and what surrounds them at even indices."""
    runs = ["".join(run) for _, run in groupby(text, is_letter)]
    return [""] * is_letter(text[0]) + runs + [""] * is_letter(text[-1])


def _list_letters(
    table: Table, row_index: int, column: int, filler: list[CellEdit] | None = None
) -> list[CellEdit]:
    """Return each letter that is read from a cell, with `filler` in place of a blank."""
    letters = []
    for token in _TOKEN.finditer(table.rows[row_index][column]):
        if token["blank"] and filler is not None:
            letters += filler
        elif not token["hidden"]:
            characters = filter(is_letter, html.unescape(token[0]))
            letters += [CellEdit(row_index, column, *token.span(), each) for each in characters]
    return letters


def _iter_edits(table: Table, letters: list[CellEdit], old: str, new: str) -> Iterator[CellEdit]:
    """`letters` starts at `old`. Markup stays between the words, if `new` has as many."""
    old_runs = _split_runs(old)
    new_runs = _split_runs(new)
    pairs = [(old, new)]
    if old_runs[::2] == new_runs[::2]:
        pairs = list(zip(old_runs[1::2], new_runs[1::2], strict=True))
    for old_text, new_text in pairs:
        letter_count = sum(map(is_letter, old_text))
        replaced = letters[:letter_count]
        letters = letters[letter_count:]
        if old_text == new_text:
            continue
        if len(replaced) < letter_count:
            raise StimlabError("markup hides its target's cell. Edit the file itself.")
        if len({(letter.row_index, letter.column) for letter in replaced}) > 1:
            raise StimlabError("its target spans several cells. Give as many words as it has.")
        edit = replaced[0]._replace(end=replaced[-1].end)
        removed_text = table.rows[edit.row_index][edit.column][edit.start : edit.end]
        yield edit._replace(text=new_text + "".join(_ENCLOSING_MARKUP.findall(removed_text)))
