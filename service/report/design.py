"""The experimental design: each stimulus's condition and item, and the resulting comparisons."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, combinations, product
from typing import NamedTuple, Self

import numpy as np

from stimlab.errors import Remedy, StimlabError
from stimlab.models.sequences import Floats, Ints
from stimlab.service.db.job_metadata import ColumnLayout
from stimlab.service.notices import Notice, format_list
from stimlab.service.options import Analysis
from stimlab.service.report.observations import StimulusMetadata
from stimlab.service.report.statistics import zero_rounding_errors
from stimlab.service.stimuli import column_names, diagnostics
from stimlab.service.stimuli.design import MAX_CONDITIONS, ColumnDesign, DesignTable, find_design

type Cell = tuple[str, ...]  # one level of each factor

NO_STIMULUS = -1  # the stimulus index of an item that is not in a cell


def format_condition(cell: Cell) -> str:
    return ":".join(cell) or "all"


@dataclass(frozen=True)
class ComparisonGroup:
    """One side of a comparison.

    The stimuli of item `item_indices[i]` start at `stimulus_indices[offsets[i]]`. An item has
    several stimuli only in a main effect.
    """

    item_indices: Ints
    offsets: Ints
    stimulus_indices: Ints

    @classmethod
    def from_pairs(cls, pairs: Sequence[tuple[int, int]]) -> Self:
        """Build a group from (item index, stimulus index) pairs that are sorted by item."""
        item_indices, stimulus_indices = np.array(pairs).T
        distinct_item_indices, offsets = np.unique(item_indices, return_index=True)
        return cls(distinct_item_indices, offsets, stimulus_indices)

    def average_by_item(self, values: Floats) -> Floats:
        """Reduce (stimuli, ...) to (items, ...). An item's mean is NaN if any value is missing."""
        selected = values[self.stimulus_indices]
        selected[self.stimulus_indices == NO_STIMULUS] = np.nan
        if len(self.offsets) == len(selected):
            return selected
        counts = np.diff(self.offsets, append=len(selected))
        means: Floats = (np.add.reduceat(selected, self.offsets).T / counts).T
        return means


@dataclass(frozen=True)
class Comparison:
    a: str
    b: str
    factor: str
    is_main_effect: bool  # a and b are levels of `factor`, averaged over the other factors
    is_paired: bool  # both groups have the same `item_indices`
    groups: tuple[ComparisonGroup, ComparisonGroup]

    def compute_differences(self, values: Floats) -> Floats:
        """Return a - b for each item of a paired comparison, from (stimuli, models)."""
        group_a, group_b = self.groups
        return zero_rounding_errors(
            group_a.average_by_item(values) - group_b.average_by_item(values)
        )


class WeightedCells(NamedTuple):
    """Conditions that share items, with each one's weight in a contrast."""

    stimulus_indices: Ints  # (items, cells), of the items that are in all these cells
    weights: Floats  # (cells,)


class FactorPair(NamedTuple):
    """The interaction of two factors with two levels each, which is a - b."""

    factors: list[str]
    a: str
    b: str
    samples: list[WeightedCells]  # no two have an item in common


class CrossedDesign(NamedTuple):
    factors: list[str]  # those with two or more levels
    stimulus_indices: Ints  # (items, levels of factor 0, levels of factor 1, ...)


@dataclass(frozen=True)
class Design:
    factors: list[str]
    item_columns: list[str]
    description: str
    item_names: list[str]
    cells: dict[Cell, dict[int, int]]  # item index -> stimulus index, in the file's order
    canonical_indices: Ints  # each stimulus's index, or that of the earlier one that it duplicates
    notices: list[Notice]

    @classmethod
    def from_stimuli(
        cls, stimuli: list[StimulusMetadata], layout: ColumnLayout, options: Analysis
    ) -> Self:
        table = DesignTable(
            names=layout.names,
            rows=[stimulus.cells for stimulus in stimuli],
            row_numbers=[stimulus.row for stimulus in stimuli],
            contents=[stimulus.content_key for stimulus in stimuli],
            text_columns=[*layout.scored, *(layout.varying or ())],
        )
        columns = _resolve_columns(table, layout, options)
        factor_columns = columns.factor_columns
        cells = defaultdict[Cell, dict[int, int]](dict)
        item_index_by_key: dict[Hashable, int] = {}
        item_names: list[str] = []
        canonical_indices = np.arange(len(stimuli))
        rows_without_condition = []
        duplicate_rows = []
        for index, stimulus in enumerate(stimuli):
            cell = table.get_labels(index, factor_columns)
            if not all(cell):
                rows_without_condition.append(stimulus.row)
                continue
            item_labels = table.get_labels(index, columns.item_columns)
            item_key: Hashable = item_labels
            if not any(item_labels):
                item_key = index
            elif not factor_columns:  # without conditions, an item's versions are not paired
                item_key = item_labels, table.contents[index]
            if item_key not in item_index_by_key:
                item_index_by_key[item_key] = len(item_names)
                item_names.append(" ".join(item_labels).strip() or f"row {stimulus.row}")
            first_index = cells[cell].setdefault(item_index_by_key[item_key], index)
            if first_index != index:
                canonical_indices[index] = first_index
                duplicate_rows.append(stimulus.row)

        factors = table.get_names(factor_columns)
        _check_condition_count(len(cells), factors, is_default=not options.factors)
        notices = [
            *Notice.from_rows(
                "no_condition",
                rows_without_condition,
                f"omitted from the report, because {format_list(factors)} is empty.",
            ),
            *Notice.from_rows(
                "repeats",
                duplicate_rows,
                "counted once, because an earlier row has the same item, condition and text.",
            ),
        ]
        if columns.remedies:
            notices.append(
                Notice(code="design", message=columns.description, remedies=columns.remedies)
            )
        for column in factor_columns:
            if column not in layout.condition:  # the job's own warnings cover those columns
                labels = ((stimulus.row, stimulus.cells[column]) for stimulus in stimuli)
                notices.extend(diagnostics.find_similar_labels(labels))
        return cls(
            factors=factors,
            item_columns=table.get_names(columns.item_columns),
            description=columns.description,
            item_names=item_names,
            cells=dict(cells),
            canonical_indices=canonical_indices,
            notices=notices,
        )

    @cached_property
    def conditions(self) -> dict[str, Ints]:
        """The stimulus indices of each condition."""
        return {
            format_condition(cell): np.array(list(stimulus_by_item.values()))
            for cell, stimulus_by_item in self.cells.items()
        }

    @cached_property
    def comparisons(self) -> list[Comparison]:
        """Each pair of conditions that differ in one factor, followed by the main effects."""
        comparisons = []
        pairs_by_effect = defaultdict[tuple[int, str, str], list[tuple[Cell, Cell]]](list)
        levels = _list_levels(self.cells)
        for cell_a, cell_b in combinations(self.cells, 2):
            differing_factors = [
                factor for factor in range(len(cell_a)) if cell_a[factor] != cell_b[factor]
            ]
            if len(differing_factors) != 1:
                continue
            (factor,) = differing_factors
            # `a` is the level that comes first in the file.
            is_ordered = levels[factor].index(cell_a[factor]) < levels[factor].index(cell_b[factor])
            pair = (cell_a, cell_b) if is_ordered else (cell_b, cell_a)
            pairs_by_effect[factor, pair[0][factor], pair[1][factor]].append(pair)
            a, b = map(format_condition, pair)
            comparisons.append(self._build_comparison(a, b, factor, [pair]))
        for factor, a, b in sorted(pairs_by_effect, key=lambda effect: effect[0]):
            pairs = pairs_by_effect[factor, a, b]
            if len(pairs) > 1:
                comparisons.append(self._build_comparison(a, b, factor, pairs))
        return comparisons

    @cached_property
    def paired_comparisons(self) -> list[Comparison]:
        return [comparison for comparison in self.comparisons if comparison.is_paired]

    def compare_conditions(self, a: str, b: str) -> Comparison:
        """Return the comparison of any two conditions, in the report's order if it has one."""
        for comparison in self.comparisons:
            if not comparison.is_main_effect and {comparison.a, comparison.b} == {a, b}:
                return comparison
        cell_by_name = {format_condition(cell): cell for cell in self.cells}
        return self._build_comparison(a, b, 0, [(cell_by_name[a], cell_by_name[b])])

    def _build_comparison(
        self, a: str, b: str, factor: int, cell_pairs: list[tuple[Cell, Cell]]
    ) -> Comparison:
        mappings = [(self.cells[cell_a], self.cells[cell_b]) for cell_a, cell_b in cell_pairs]
        is_paired = any(stimuli_a.keys() & stimuli_b.keys() for stimuli_a, stimuli_b in mappings)
        matches = sorted(
            (item, stimuli_a.get(item, NO_STIMULUS), stimuli_b.get(item, NO_STIMULUS))
            for stimuli_a, stimuli_b in mappings
            for item in stimuli_a | stimuli_b
        )
        group_a = [(item, index) for item, index, _ in matches if is_paired or index != NO_STIMULUS]
        group_b = [(item, index) for item, _, index in matches if is_paired or index != NO_STIMULUS]
        return Comparison(
            a=a,
            b=b,
            factor=self.factors[factor],
            is_main_effect=len(cell_pairs) > 1,
            is_paired=is_paired,
            groups=(ComparisonGroup.from_pairs(group_a), ComparisonGroup.from_pairs(group_b)),
        )

    @cached_property
    def crossed_design(self) -> CrossedDesign | None:
        """The items that are in every cell, or None if there are fewer than two.

        A condition that shares no item with another, such as fillers, is excluded.
        """
        levels = self._factorial_levels
        if not levels:
            return None
        stimulus_indices = self._index_complete_items(list(product(*levels)))
        if len(stimulus_indices) < 2:
            return None
        level_counts = {
            factor: len(factor_levels)
            for factor, factor_levels in zip(self.factors, levels, strict=True)
            if len(factor_levels) > 1
        }
        return CrossedDesign(
            list(level_counts), stimulus_indices.reshape(-1, *level_counts.values())
        )

    @cached_property
    def factor_pairs(self) -> list[FactorPair]:
        """Each pair of two-level factors, averaged over the other factors."""
        levels = self._factorial_levels
        cells = list(product(*levels))
        two_level_factors = [factor for factor, labels in enumerate(levels) if len(labels) == 2]
        pairs = []
        for first, second in combinations(two_level_factors, 2):
            weights = {}
            for cell in cells:
                is_positive = (cell[first] == levels[first][0]) == (
                    cell[second] == levels[second][0]
                )
                weights[cell] = (4 if is_positive else -4) / len(cells)
            a, b = (
                f"({' − '.join(f'{outer}:{inner}' for inner in levels[second])})"
                for outer in levels[first]
            )
            samples = [self._weight_cells(group, weights) for group in self.group_cells(cells)]
            pairs.append(FactorPair([self.factors[first], self.factors[second]], a, b, samples))
        return pairs

    @cached_property
    def _factorial_levels(self) -> list[list[str]]:
        """Each factor's levels if the conditions other than fillers cross them fully, else []."""
        paired_cells = {
            cell for group in self.group_cells(self.cells) if len(group) > 1 for cell in group
        }
        compared_names = {
            name for comparison in self.comparisons for name in (comparison.a, comparison.b)
        }
        cells = [
            cell
            for cell in self.cells
            if (cell in paired_cells if paired_cells else format_condition(cell) in compared_names)
        ]
        levels = _list_levels(cells)
        return levels if math.prod(map(len, levels)) == len(cells) else []

    def group_cells(self, cells: Iterable[Cell]) -> list[list[Cell]]:
        """Return the connected components of the graph that joins cells with a common item."""
        groups: list[list[Cell]] = []
        for cell in cells:
            items = self.cells[cell].keys()
            connected = [
                group
                for group in groups
                if not all(items.isdisjoint(self.cells[other].keys()) for other in group)
            ]
            groups = [group for group in groups if group not in connected]
            groups.append([*chain.from_iterable(connected), cell])
        return groups

    def _weight_cells(self, cells: list[Cell], weights: dict[Cell, float]) -> WeightedCells:
        return WeightedCells(
            self._index_complete_items(cells), np.array([weights[cell] for cell in cells])
        )

    def _index_complete_items(self, cells: list[Cell]) -> Ints:
        """Return (items, cells): the stimulus indices of the items that are in all of `cells`."""
        mappings = [self.cells[cell] for cell in cells]
        items = [item for item in mappings[0] if all(item in mapping for mapping in mappings)]
        indices = [[mapping[item] for mapping in mappings] for item in items]
        return np.array(indices, int).reshape(-1, len(cells))


def _resolve_columns(table: DesignTable, layout: ColumnLayout, options: Analysis) -> ColumnDesign:
    factor_columns = find_columns(layout, "factors", options.factors, ",")
    columns = find_design(
        table,
        find_columns(layout, "item", options.item, "+") or layout.item,
        _drop_redundant_factors(table, factor_columns) or layout.condition,
        can_add_factors=not factor_columns,
    )
    if not columns.is_consistent:
        raise StimlabError(columns.description, *columns.remedies)
    return columns


def _drop_redundant_factors(table: DesignTable, columns: list[int]) -> list[int]:
    """Drop factors that only rename the others' cells, while no two cells differ in one factor.

    In verb,comma,condition, any two cells differ in `condition` as well as in verb or comma.
    """
    cells = {table.get_labels(index, columns) for index in range(len(table.rows))}
    kept_factors = list(range(len(columns)))
    level_counts = [len(labels) for labels in _list_levels(cells)]

    def count_cells_without(factor: int) -> int:
        others = [other for other in kept_factors if other != factor]
        return len({tuple(cell[other] for other in others) for cell in cells})

    while len(kept_factors) > 1 and min(map(count_cells_without, kept_factors)) == len(cells):
        kept_factors.remove(max(reversed(kept_factors), key=level_counts.__getitem__))
    return [columns[factor] for factor in kept_factors]


def _check_condition_count(condition_count: int, factors: list[str], is_default: bool) -> None:
    if 0 < condition_count <= MAX_CONDITIONS:
        return
    message = (
        f"{format_list(factors)} gives {condition_count:,} conditions, but a report needs 1 to "
        f"{MAX_CONDITIONS}. Name the design's columns with factors=COLUMN"
    )
    if is_default:
        raise StimlabError(f"{message}.")
    remedy = Remedy({"factors": ""})
    raise StimlabError(f"{message}, or have them found with {remedy}.", remedy)


def find_columns(layout: ColumnLayout, option: str, value: str, separator: str) -> list[int]:
    """Return the indices of the distinct columns that `value` names."""
    if not value:
        return []
    names = column_names.split_option(layout.names, value, separator)
    indices = (column_names.find_column(layout.names, name, option) for name in names)
    return list(dict.fromkeys(indices))


def _list_levels(cells: Iterable[Cell]) -> list[list[str]]:
    """Return each factor's levels in order of first appearance."""
    return [list(dict.fromkeys(labels)) for labels in zip(*cells, strict=True)]
