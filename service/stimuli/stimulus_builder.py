"""Build stimuli from the rows of a table: read their text, then find their target and regions.

This code runs for every row of files with 200,000 rows, so its common path avoids extra calls.
"""

import re
import sys
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cache

from stimlab.errors import Remedy, join_remedies
from stimlab.service.notices import truncate_text
from stimlab.service.options import JobOptions
from stimlab.service.stimuli import targets
from stimlab.service.stimuli.cell_reader import MISSING_VALUES, CellReader
from stimlab.service.stimuli.cell_types import has_final_punctuation
from stimlab.service.stimuli.display_markup import clean_cell
from stimlab.service.stimuli.layout import Layout, TextSpec
from stimlab.service.stimuli.markup_syntax import LITERAL, MarkupError
from stimlab.service.stimuli.parsed_text import ParsedText
from stimlab.service.stimuli.regions import Span, build_regions, find_spillover
from stimlab.service.stimuli.stimulus import Stimulus
from stimlab.service.stimuli.suggestions import suggest_fillers, suggest_texts
from stimlab.service.stimuli.table import Table

_WORD_NUMBER = re.compile(r"(\d{1,6})(?:[.,]0*)?")

type _Version = tuple[Sequence[int], TextSpec, ParsedText]  # a stimulus's rows, columns and text


class StimulusBuilder:
    """Builds the stimuli of one table.

    `flagged_rows` maps a notice code to the 1-based numbers of the rows built so far that need it.
    """

    def __init__(self, table: Table, layout: Layout, options: JobOptions, max_words: int) -> None:
        self._table = table
        self._layout = layout
        self._options = options
        self._max_words = max_words
        self._cells = CellReader(table, layout, options, max_words)
        self._build_regions = cache(build_regions)  # a file has few distinct region layouts
        self.flagged_rows = self._cells.flagged_rows

    def iter_stimuli(self) -> Iterator[Stimulus]:
        baseline_columns = list(self._layout.baseline_columns.values())
        prime_column = self._layout.prime_column
        read_plain_text = self._cells.read_plain_text
        versions: Iterable[_Version] = self._iter_versions()
        if self._options.target_word == "difference":
            versions = list(versions)
            self._mark_differences(versions)
        for rows, text, parsed in versions:
            baselines = [read_plain_text(rows[0], column) for column in baseline_columns]
            prime = None if prime_column is None else read_plain_text(rows[0], prime_column)
            yield self._build_stimulus(rows, text, parsed, baselines, prime)

    def _iter_versions(self) -> Iterator[_Version]:
        grouping = self._layout.grouping
        row_count = len(self._table.rows)
        single_rows = map(range, range(row_count), range(1, row_count + 1), strict=True)
        has_word_option = self._options.target_word not in ("", "difference")
        for rows in grouping.texts if grouping else single_rows:
            for text in self._layout.texts:
                if grouping:
                    parsed = self._cells.join_rows(rows, text.columns[0])
                elif len(text.columns) > 1 or text.target_column in text.columns:
                    parsed = self._cells.join_columns(rows[0], text)
                else:
                    parsed = self._cells.read_cell(rows[0], text.columns[0], True)
                has_column = text.target_column is not None or text.position_column is not None
                if (parsed.has_blank or has_column or has_word_option) and any(parsed.words):
                    self._find_target(rows[0], text, parsed)
                yield rows, text, parsed

    def _build_stimulus(
        self,
        rows: Sequence[int],
        text: TextSpec,
        parsed: ParsedText,
        baselines: list[str],
        prime: str | None,
    ) -> Stimulus:
        words = list(map(sys.intern, parsed.words))
        if len(words) > self._max_words:
            self._cells.check_word_count(len(words), rows[0])
        if not any(words):
            words = words or [""]
            single_region = (("all", len(words)),)
            return Stimulus(rows, text.condition, words, (), single_region, None, baselines, prime)

        target = parsed.column_target
        if parsed.targets:
            target = parsed.targets[0] if len(parsed.targets) == 1 else None
        spillover = None
        if target and self._options.spillover:
            spillover = find_spillover(words, target, self._options.spillover)
        regions = self._build_regions(
            len(words), parsed.column_regions, parsed.region_boundaries, parsed.targets, spillover
        )
        return Stimulus(
            rows, text.condition, words, parsed.sentence_ends, regions, target, baselines, prime
        )

    def _find_target(self, row_index: int, text: TextSpec, parsed: ParsedText) -> None:
        """Add the target that a blank or an option specifies to `parsed`."""
        column = text.target_column if text.position_column is None else text.position_column
        target = None
        try:
            if parsed.has_blank:
                column = text.columns[0]
                target = self._resolve_blank(row_index, text, parsed)
            elif self._options.target_word not in ("", "difference"):
                column = text.columns[0]
                target = targets.find_numbered_word(parsed.words, self._options.target_word)
            elif column is not None and column not in text.columns:
                target = self._find_referenced_target(row_index, column, text, parsed)
            if target:
                _set_target(parsed, target)
        except MarkupError as error:
            raise self._table.build_cell_error(
                error.message, row_index, column or 0, error.remedies
            ) from None

    def _resolve_blank(self, row_index: int, text: TextSpec, parsed: ParsedText) -> Span | None:
        """Fill the blank from the target column, or for `top_k`, end the text before it."""
        blank = targets.find_blank(parsed)
        if blank is None:
            return None
        column = text.target_column
        filler = ParsedText([]) if column is None else self._cells.read_cell(row_index, column)
        if filler.words and not filler.has_blank:
            return targets.fill_blank(parsed, blank, filler.words)
        if self._options.top_k:
            targets.truncate_at_blank(parsed, blank)
            self.flagged_rows["blank"].append(row_index + 1)
            return None

        cause = f'"{truncate_text(blank[1].string)}" has a blank, and '
        top_k = Remedy({"top_k": 10})
        if column is not None:
            cause += f'"{self._table.columns[column]}" has no word for it.'
            advice = f"Fill in that cell, or set {top_k} to list the words that would fill it."
            raise MarkupError(f"{cause} {advice}", top_k)
        fillers = suggest_fillers(self._table, self._layout)
        raise MarkupError(
            f"{cause}nothing fills it. Set {join_remedies(fillers) or 'target=COLUMN'} to fill it "
            f"from a column, {top_k} to list the words that would fill it, or {LITERAL} to score "
            "it as text.",
            *fillers,
            top_k,
            LITERAL,
        )

    def _find_referenced_target(
        self, row_index: int, column: int, text: TextSpec, parsed: ParsedText
    ) -> Span | None:
        """Return the target that a column outside the text specifies, by number or by words."""
        cell = clean_cell(self._table.rows[row_index][column]).strip()
        if not cell or cell in MISSING_VALUES:
            return None
        if text.position_column is not None:
            return self._parse_position(cell, len(parsed.words))
        spans = targets.find_occurrences(parsed, cell, not self._layout.is_grouped)
        if len(spans) == 1:
            return spans[0]
        cause = f'"{truncate_text(cell)}" occurs in the text {len(spans)} times, not once.'
        if spans or self._layout.is_grouped or has_final_punctuation(parsed.words[-1]):
            raise MarkupError(f"{cause} Mark the target as *word*, or set target_position=COLUMN.")
        endings = [[text.target_column or 0] for text in self._layout.texts]
        remedy = suggest_texts(self._table, self._layout, endings)
        raise MarkupError(f"{cause} If it continues the text, set {remedy}.", remedy)

    def _parse_position(self, cell: str, word_count: int) -> Span:
        base = 1 if self._options.position_base is None else self._options.position_base
        match = _WORD_NUMBER.fullmatch(cell)
        if match and 0 <= (word_index := int(match[1]) - base) < word_count:
            return word_index, word_index + 1
        cause = (
            f'"{truncate_text(cell)}" is not a word number from {base} to {word_count - 1 + base}.'
        )
        if match and int(match[1]) == (0 if base else word_count):
            remedy = Remedy({"position_base": 1 - base})
            raise MarkupError(
                f"{cause} If the column counts from {1 - base}, set {remedy}.", remedy
            )
        raise MarkupError(f"{cause} Correct it.")

    def _mark_differences(self, versions: list[_Version]) -> None:
        """Make the target of each stimulus the words in which its item's versions differ."""
        versions_by_item: dict[Hashable, list[_Version]] = defaultdict(list)
        for version in versions:
            rows, _, parsed = version
            row = self._table.rows[rows[0]]
            item = tuple(row[column].strip() for column in self._layout.item_columns)
            if any(parsed.words):
                is_labelled = len(self._layout.texts) == 1 and any(item)
                versions_by_item[item if is_labelled else rows[0]].append(version)
        has_difference = False
        for item_versions in versions_by_item.values():
            parsed_texts = [parsed for _, _, parsed in item_versions]
            spans = targets.find_differences(parsed_texts, not self._layout.is_grouped)
            is_scattered = targets.contains_shared_word(parsed_texts, spans)
            for (rows, text, parsed), span in zip(item_versions, spans, strict=True):
                if is_scattered:
                    self.flagged_rows["scattered_difference"].append(rows[0] + 1)
                if span:
                    has_difference = True
                    self._set_difference(rows[0], text, parsed, span)
        if not has_difference:
            raise self._table.source.build_error(
                "target_word=difference compares the versions of an item, but no item has two "
                "that differ. Name the column that pairs them with item=COLUMN, or the versions' "
                "columns with text=a,b."
            )

    def _set_difference(
        self, row_index: int, text: TextSpec, parsed: ParsedText, span: Span
    ) -> None:
        try:
            _set_target(parsed, span)
        except MarkupError as error:
            raise self._table.build_cell_error(error.message, row_index, text.columns[0]) from None


def _set_target(parsed: ParsedText, target: Span) -> None:
    if parsed.targets and parsed.targets != (target,):
        raise MarkupError(
            "the options and the asterisks in the text specify different targets. "
            "Remove one of them."
        )
    parsed.targets = (target,)
