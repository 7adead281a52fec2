"""Parse the cells of a table, and join those that form one text.

This code runs for every cell of files with 200,000 rows, so its common path avoids extra calls.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

from stimlab.errors import TooLargeError
from stimlab.models.tokenizers.text import NO_SPACE, join_words
from stimlab.service.options import JobOptions
from stimlab.service.stimuli.display_markup import DISPLAY_CHARACTERS, clean_cell
from stimlab.service.stimuli.layout import Layout, TextSpec
from stimlab.service.stimuli.markup import parse_cell
from stimlab.service.stimuli.markup_syntax import (
    BLANK,
    SUSPECT_CHARACTERS,
    MarkupError,
    MarkupSyntax,
    check_markup,
    check_slash_count,
    detect_syntax,
    find_unspaced_slashes,
)
from stimlab.service.stimuli.parsed_text import ParsedText
from stimlab.service.stimuli.regions import Region, Span
from stimlab.service.stimuli.sentences import find_sentence_lengths
from stimlab.service.stimuli.source import MAX_WORD_LENGTH
from stimlab.service.stimuli.spacing import find_attached_segments, is_unspaced_text
from stimlab.service.stimuli.stimulus import CELL_WORD_SEPARATOR
from stimlab.service.stimuli.table import Table

MISSING_VALUES = {"NA", "#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NULL!", "#NUM!"}
_SYNTAX_SAMPLE_ROWS = 2000
_SYNTAX_SAMPLE_CHARACTERS = 2000  # per cell


class CellReader:
    """Parses the cells of one table.

    `flagged_rows` maps a notice code to the 1-based numbers of the rows read so far that need it.
    """

    def __init__(self, table: Table, layout: Layout, options: JobOptions, max_words: int) -> None:
        self.flagged_rows: dict[str, list[int]] = defaultdict(list)
        self._table = table
        self._is_grouped = layout.is_grouped
        self._language = options.language or "en"
        self._max_words = max_words
        self._syntax = _detect_table_syntax(table, layout, options)
        bar = "|" if self._syntax.rejects_bars else ""
        self._special_character = re.compile(f"[{DISPLAY_CHARACTERS}{SUSPECT_CHARACTERS}{bar}]")
        # With `literal`, a blank is text unless something fills it.
        fills_blanks = options.top_k > 0 or any(
            text.target_column is not None for text in layout.texts
        )
        self._finds_blanks = not self._is_grouped and (not self._syntax.is_literal or fills_blanks)
        self._plain_text_cache: dict[str, str] = {}  # only cells that parse unchanged and unflagged

    def read_cell(
        self, row_index: int, column: int, allows_judgement: bool = False, allows_blank: bool = True
    ) -> ParsedText:
        cell = self._table.rows[row_index][column]
        if len(cell) > self._max_words:
            word_count = len(cell.split(maxsplit=self._max_words))
            self.check_word_count(max(word_count, len(cell) // MAX_WORD_LENGTH), row_index)
        if cell.strip() in MISSING_VALUES and not self._is_grouped:
            self.flagged_rows["missing_value"].append(row_index + 1)
            return ParsedText([])
        syntax = self._syntax
        has_blank = False
        try:
            if self._special_character.search(cell):
                cell = clean_cell(cell)
                allows_blank = allows_blank and self._finds_blanks
                has_blank = allows_blank and BLANK.search(cell) is not None
                if not syntax.is_literal:
                    check_markup(cell, syntax, has_blank)
            if "/" in cell and syntax.region_delimiter == "spaced":
                self._check_slashes(cell, row_index)
            parsed = parse_cell(cell, syntax, allows_judgement)
        except MarkupError as error:
            raise self._table.build_cell_error(
                error.message, row_index, column, error.remedies
            ) from None
        parsed.has_blank = has_blank
        if parsed.has_judgement:
            self.flagged_rows["judgement"].append(row_index + 1)
        return parsed

    def read_plain_text(self, row_index: int, column: int) -> str:
        """Return the text of a baseline or prime cell without its markup."""
        cell = self._table.rows[row_index][column]
        if cell in self._plain_text_cache:
            return self._plain_text_cache[cell]
        text = join_words(self.read_cell(row_index, column, allows_blank=False).words)
        if text == cell and "/" not in cell:
            self._plain_text_cache[cell] = text
        return text

    def join_columns(self, row_index: int, text: TextSpec) -> ParsedText:
        """Concatenate the cells of `text`. A target column that can fill a blank is left out."""
        cells: list[tuple[int, ParsedText]] = []
        is_start = True
        has_blank = False
        for column in text.columns:
            parsed = self.read_cell(row_index, column, is_start or text.columns_are_sentences)
            if parsed.words:
                cells.append((column, parsed))
                is_start = False
                has_blank = has_blank or parsed.has_blank
        is_suite = self._table.source.is_suite
        if len(cells) < len(text.columns) and cells and text.columns_are_regions and not is_suite:
            self.flagged_rows["empty_part"].append(row_index + 1)
        if has_blank:
            cells = [cell for cell in cells if cell[0] != text.target_column or cell[1].has_blank]

        row = self._table.rows[row_index]
        segments = [_format_segment(parsed.words, row[column]) for column, parsed in cells]
        # A suite's regions are separated by spaces, as they were for its published results.
        if not is_suite or is_unspaced_text("".join(segments)):
            for index in find_attached_segments(segments, are_cells=True):
                first_words = cells[index][1].words
                first_words[0] = NO_SPACE + first_words[0]
        joined = self._concatenate_cells(cells, text)
        joined.has_blank = has_blank
        return joined

    def join_rows(self, row_indices: Sequence[int], column: int) -> ParsedText:
        """Concatenate the cells of a grouped text, each as one word, which has one result."""
        self.check_word_count(len(row_indices), row_indices[0])
        words: list[str] = []
        sentence_ends: list[int] = []
        targets: list[Span] = []
        for index, row_index in enumerate(row_indices):
            cell = self._table.rows[row_index][column]
            if cell.isalpha() and len(cell) <= MAX_WORD_LENGTH:  # it can have no markup
                words.append(cell)
                continue
            parsed = self.read_cell(row_index, column, index == 0)
            words.append(
                parsed.words[0]
                if len(parsed.words) == 1
                else self._merge_words(parsed.words, row_index, column)
            )
            if parsed.sentence_ends:
                sentence_ends.append(index + 1)
            if parsed.targets:
                targets.append((index, index + 1))
        filled_indices = [index for index, word in enumerate(words) if word]
        for position in find_attached_segments(list(filter(None, words)), are_cells=True):
            words[filled_indices[position]] = NO_SPACE + words[filled_indices[position]]
        return ParsedText(words, (), tuple(sentence_ends), tuple(targets))

    def check_word_count(self, word_count: int, row_index: int) -> None:
        if word_count > self._max_words:
            location = self._table.source.format_location(self._table.line_numbers[row_index])
            raise TooLargeError(
                f"{location}: the stimulus has more than {self._max_words:,} words. "
                "Split it, or raise STIMLAB_MAX_WORDS."
            )

    def _check_slashes(self, cell: str, row_index: int) -> None:
        if slashes := find_unspaced_slashes(cell):
            if not self._syntax.is_literal:
                check_slash_count(cell, slashes)
            self.flagged_rows["slashes"].append(row_index + 1)

    def _concatenate_cells(self, cells: list[tuple[int, ParsedText]], text: TextSpec) -> ParsedText:
        words: list[str] = []
        joined = ParsedText(words)
        column_regions: list[Region] = []
        for column, parsed in cells:
            offset = len(words)
            words += parsed.words
            name = self._table.columns[column]
            if parsed.region_boundaries:
                joined.region_boundaries += tuple(offset + i for i in parsed.region_boundaries)
                boundaries = sorted({0, *parsed.region_boundaries, len(parsed.words)})
                column_regions += [(name, end - start) for start, end in pairwise(boundaries)]
            else:
                column_regions.append((name, len(parsed.words)))
            if parsed.targets:
                joined.targets += tuple((offset + a, offset + b) for a, b in parsed.targets)
            if parsed.sentence_ends:
                joined.sentence_ends += tuple(offset + index for index in parsed.sentence_ends)
            if text.columns_are_sentences:
                joined.sentence_ends += (len(words),)
            if column == text.target_column:
                joined.column_target = (offset, len(words))
        if text.columns_are_regions:
            joined.column_regions = tuple(column_regions)
        return joined

    def _merge_words(self, words: list[str], row_index: int, column: int) -> str:
        if len(find_sentence_lengths(words, self._language)) > 1:
            message = "a sentence ends inside the cell. With group=, put each word in its own row."
            raise self._table.build_cell_error(message, row_index, column)
        return join_words(words).replace(" ", CELL_WORD_SEPARATOR)


def _detect_table_syntax(table: Table, layout: Layout, options: JobOptions) -> MarkupSyntax:
    step = 1 + len(table.rows) // _SYNTAX_SAMPLE_ROWS
    samples = (
        " ".join(clean_cell(row[column][:_SYNTAX_SAMPLE_CHARACTERS]) for column in text.columns)
        for row in table.rows[::step]
        for text in layout.texts
    )
    try:
        return detect_syntax(
            [text for text in samples if text.strip() not in ("", *MISSING_VALUES)], options
        )
    except MarkupError as error:
        raise table.source.build_error(error.message, remedies=error.remedies) from None


def _format_segment(words: list[str], cell: str) -> str:
    """Return a cell's text without markup, but with any space that was typed at its edges."""
    text = " ".join(words)
    if NO_SPACE in text:
        text = join_words(words)
    if cell[0] == " ":
        text = " " + text
    return text + " " if cell[-1] == " " else text
