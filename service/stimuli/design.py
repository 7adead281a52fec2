"""Find which columns pair a file's stimuli, and which give their conditions.

Columns are identified by their index in `DesignTable.names`.
"""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

from stimlab.errors import Remedy, join_remedies
from stimlab.service.notices import format_list, truncate_text
from stimlab.service.stimuli.cell_types import is_number
from stimlab.service.stimuli.column_names import normalize_name

type Labels = tuple[str, ...]
type _Group = list[int]  # stimulus indices

MAX_CONDITIONS = 36

# These patterns apply to a name's letters and digits, in lower case.
_ITEM_NAME_PATTERN = re.compile(
    r"(?:(?:test|exp)?item(?:set)?|(?:sentence|sent|stimulus|stim|token)(?:set|frame))"
    r"(?:s|id|n|no|nr|num|number|index|idx)?"
    r"|(?:set|frame|pair|quadruplet|triplet)(?:id|no|nr|num|number)"
)
# A Latin square's lists, and the answers to questions, are often crossed with items too.
_PROCEDURE_NAME_PATTERN = re.compile(
    r"(?:list|group|block|trial|row|index|unnamed|column|option|id)(?:id|no|nr|num|number)?\d*"
    r"|ans\d*|.*(?:answer|question|counterbalanc|latinsquare).*|correct.*|"
)
_MAX_FACTORS = 4
_MAX_CANDIDATE_COLUMNS = 10
_MAX_SAMPLED_GROUPS = 200
_MAX_SUGGESTIONS = 3
_MAX_SUGGESTED_LEVELS = 6
_MIN_FILLED_CELL_FRACTION = 0.8  # so that an item may lack a version
_MIN_GROUPED_STIMULUS_FRACTION = 0.2  # below this, a repeated item label is probably a typo


@dataclass(frozen=True)
class DesignTable:
    """Each sequence except `names` has one entry for each stimulus."""

    names: Sequence[str]
    rows: Sequence[Sequence[str]]
    row_numbers: Sequence[int]
    contents: Sequence[Hashable]  # equal for stimuli that the model cannot distinguish
    text_columns: Sequence[int]

    def get_labels(self, index: int, columns: Iterable[int]) -> Labels:
        row = self.rows[index]
        return tuple(row[column].strip() for column in columns)

    def get_names(self, columns: Iterable[int]) -> list[str]:
        return [self.names[column] for column in columns]


@dataclass(frozen=True)
class ColumnDesign:
    item_columns: list[int]
    factor_columns: list[int]
    description: str  # says what pairs the stimuli and what the conditions are
    remedies: list[Remedy]  # the other designs that `description` mentions
    is_consistent: bool = True  # false if an item has different stimuli in one condition


def find_item_column(
    names: Sequence[str], rows: Sequence[Sequence[str]], text_columns: Collection[int] = ()
) -> int | None:
    """Return the column with a usual name for items, preferring one whose values repeat."""

    def rank_column(column: int) -> tuple[bool, bool]:
        labels = [label for row in rows if (label := row[column].strip())]
        return len(set(labels)) < len(labels), normalize_name(names[column]) == "item"

    candidates = [
        column
        for column, name in enumerate(names)
        if column not in text_columns and _ITEM_NAME_PATTERN.fullmatch(_simplify_name(name))
    ]
    if len(candidates) > 1:
        return max(candidates, key=rank_column)
    return next(iter(candidates), None)


def find_design(
    table: DesignTable,
    item_columns: Sequence[int] = (),
    factor_columns: Sequence[int] = (),
    can_add_factors: bool = True,
) -> ColumnDesign:
    """Complete a design from the columns that are known, such as `item` and `condition`.

    Where an item has different stimuli in one condition, and exactly one set of crossed columns
    distinguishes them, those columns become factors if `can_add_factors`.
    """
    items = list(item_columns)
    factors = list(factor_columns)
    if not items:
        column = find_item_column(table.names, table.rows, [*table.text_columns, *factors])
        items = [] if column is None else [column]

    groups = _group_versions(table, items, factors)
    collisions = [group for group in groups if _count_contents(table, group) > 1]
    if not collisions:
        return _describe_design(table, items, factors, can_add_factors)
    column_sets = _find_crossed_column_sets(table, collisions, [*items, *factors])
    if len(column_sets) == 1 and can_add_factors:
        return _describe_design(table, items, sorted([*factors, *column_sets[0]]), False)
    if not column_sets:
        column_sets = _find_distinguishing_columns(table, collisions)
    return _describe_collisions(table, items, factors, collisions[0], column_sets)


def _simplify_name(name: str) -> str:
    return re.sub(r"[\W_]", "", normalize_name(name))


def _group_versions(table: DesignTable, items: list[int], factors: list[int]) -> list[_Group]:
    """Group the stimuli that have the same item and condition."""
    if not items:
        return []
    groups = defaultdict[tuple[Labels, Labels], _Group](list)
    for index in range(len(table.rows)):
        item = table.get_labels(index, items)
        cell = table.get_labels(index, factors)
        if any(item) and all(cell):
            groups[item, cell].append(index)
    return list(groups.values())


def _count_contents(table: DesignTable, group: _Group) -> int:
    return len({table.contents[index] for index in group})


def _count_unresolved(table: DesignTable, groups: list[_Group], columns: Sequence[int]) -> int:
    """Count the stimuli that `columns` do not distinguish from a different one in their group."""
    unresolved_count = 0
    for group in groups:
        versions = {(table.get_labels(index, columns), table.contents[index]) for index in group}
        unresolved_count += len(versions) - len({labels for labels, _ in versions})
    return unresolved_count


def _list_factor_candidates(table: DesignTable, used_columns: Collection[int]) -> Iterator[int]:
    for column, name in enumerate(table.names):
        is_available = column not in used_columns and column not in table.text_columns
        if is_available and not _PROCEDURE_NAME_PATTERN.fullmatch(_simplify_name(name)):
            yield column


def _are_crossed(table: DesignTable, groups: list[_Group], columns: Sequence[int]) -> bool:
    """Return whether the groups have nearly every combination of the levels of `columns`."""
    group_cells = [{table.get_labels(index, columns) for index in group} for group in groups]
    cells = set[Labels]().union(*group_cells)
    level_counts = [len(set(labels)) for labels in zip(*cells, strict=True)]
    return (
        min(level_counts) > 1
        and len(cells) == math.prod(level_counts) <= MAX_CONDITIONS
        and all(map(all, cells))
        and sum(map(len, group_cells)) >= _MIN_FILLED_CELL_FRACTION * len(cells) * len(groups)
    )


def _find_crossed_column_sets(
    table: DesignTable, groups: list[_Group], used_columns: Collection[int]
) -> list[tuple[int, ...]]:
    """Return the minimal sets of crossed columns that distinguish the stimuli of each group.

    Of sets that give the same conditions under different names, only the most descriptive is kept.
    """
    if sum(map(len, groups)) < _MIN_GROUPED_STIMULUS_FRACTION * len(table.rows):
        return []
    sample = groups[:: math.ceil(len(groups) / _MAX_SAMPLED_GROUPS)]
    indices = [index for group in sample for index in group]
    candidates = [
        column
        for column in _list_factor_candidates(table, used_columns)
        if _are_crossed(table, sample, [column])
    ][:_MAX_CANDIDATE_COLUMNS]
    column_sets: list[tuple[int, ...]] = []
    for size in range(1, _MAX_FACTORS + 1):
        for columns in combinations(candidates, size):
            is_minimal = not any(set(smaller) < set(columns) for smaller in column_sets)
            if (
                is_minimal
                and _are_crossed(table, sample, columns)
                and not _count_unresolved(table, sample, columns)
            ):
                column_sets.append(columns)

    def rank_columns(columns: tuple[int, ...]) -> tuple[int, int]:
        return -len(columns), sum(map(is_number, table.get_labels(indices[0], columns)))

    sets_by_partition: dict[tuple[int, ...], tuple[int, ...]] = {}
    for columns in sorted(column_sets, key=rank_columns):
        first_indices: dict[Labels, int] = {}
        partition = tuple(
            first_indices.setdefault(table.get_labels(index, columns), index) for index in indices
        )
        sets_by_partition.setdefault(partition, columns)
    return [
        columns
        for columns in sets_by_partition.values()
        if not _count_unresolved(table, groups, columns)
    ]


def _count_levels(table: DesignTable, column: int) -> int:
    return len({row[column].strip() for row in table.rows})


def _find_distinguishing_columns(table: DesignTable, groups: list[_Group]) -> list[tuple[int, ...]]:
    """Return one set of columns, crossed or not, that distinguishes each group's stimuli, if any.

    Columns with fewer levels are tried first, because they are more likely to be factors.
    """
    sample = groups[:_MAX_SAMPLED_GROUPS]
    candidates = [column for column in range(len(table.names)) if column not in table.text_columns]
    columns: list[int] = []
    unresolved_count = _count_unresolved(table, sample, columns)
    for column in sorted(candidates, key=lambda column: _count_levels(table, column)):
        remaining_count = _count_unresolved(table, sample, [*columns, column])
        if remaining_count < unresolved_count:
            is_sufficient = not _count_unresolved(table, sample, [column])
            columns = [column] if is_sufficient else [*columns, column]
            unresolved_count = remaining_count
    return [] if _count_unresolved(table, groups, columns) else [tuple(columns)]


def _list_cells(table: DesignTable, factors: Sequence[int]) -> list[Labels]:
    cells = dict.fromkeys(table.get_labels(index, factors) for index in range(len(table.rows)))
    return [cell for cell in cells if all(cell)]


def _suggest_factors(table: DesignTable, columns: Iterable[int]) -> Remedy:
    return Remedy({"factors": ",".join(table.get_names(columns))})


def _quote_names(table: DesignTable, columns: Iterable[int]) -> list[str]:
    return [f'"{truncate_text(name)}"' for name in table.get_names(columns)]


def _describe_design(
    table: DesignTable, items: list[int], factors: list[int], can_suggest_factors: bool
) -> ColumnDesign:
    if not factors:
        return _describe_missing_factors(table, items)
    cells = _list_cells(table, factors)
    factor_texts = [
        f"{name} ({format_list(dict.fromkeys(cell[index] for cell in cells), 6)})"
        for index, name in enumerate(_quote_names(table, factors))
    ]
    description = f"The conditions are given by {' × '.join(factor_texts)}. "
    item_names = " + ".join(_quote_names(table, items))
    groups = _group_versions(table, items, [])
    paired_groups = [
        group for group in groups if len({table.get_labels(index, factors) for index in group}) > 1
    ]
    if not paired_groups:
        cause = f"no value of {item_names} is in two conditions" if items else "no item column"
        return ColumnDesign(items, factors, f"{description}Nothing pairs the stimuli: {cause}.", [])

    noun = "item" if len(paired_groups) == 1 else "items"
    description += f"{item_names} pairs the stimuli, in {len(paired_groups):,} {noun}."
    remedies = []
    if can_suggest_factors:
        remedies = [
            _suggest_factors(table, columns)
            for columns in _find_crossed_column_sets(table, paired_groups, [*items, *factors])
            if len(columns) > 1 and len(_list_cells(table, [*factors, *columns])) <= len(cells)
        ][:_MAX_SUGGESTIONS]
    if remedies:
        description += f" For main effects and their interaction, set {join_remedies(remedies)}."
    return ColumnDesign(items, factors, description, remedies)


def _describe_missing_factors(table: DesignTable, items: list[int]) -> ColumnDesign:
    max_level_count = min(_MAX_SUGGESTED_LEVELS, len(table.rows) // 2)
    remedies = [
        _suggest_factors(table, [column])
        for column in _list_factor_candidates(table, items)
        if not is_number(table.rows[0][column])
        and 1 < _count_levels(table, column) <= max_level_count
    ][:_MAX_SUGGESTIONS]
    description = "No column gives conditions, and nothing pairs the stimuli."
    if remedies:
        description += f" To compare groups of stimuli, set {join_remedies(remedies)}."
    return ColumnDesign(items, [], description, remedies)


def _describe_collisions(
    table: DesignTable,
    items: list[int],
    factors: list[int],
    group: _Group,
    column_sets: list[tuple[int, ...]],
) -> ColumnDesign:
    """Describe different stimuli with one item and condition, and the options that resolve them."""
    first = group[0]
    second = next(index for index in group if table.contents[index] != table.contents[first])
    item = truncate_text(" ".join(table.get_labels(first, items)))
    cause = f"Rows {table.row_numbers[first]} and {table.row_numbers[second]} are both item {item}"
    extended_factors = [sorted([*factors, *columns]) for columns in column_sets[:_MAX_SUGGESTIONS]]
    remedies = [
        _suggest_factors(table, columns)
        for columns in extended_factors
        if len(_list_cells(table, columns)) <= min(MAX_CONDITIONS, len(table.rows) // 2)
    ]
    if not factors:
        description = f"{cause}, but no single set of crossed columns gives their conditions, "
        description += "so nothing is compared. "
        if remedies:
            description += f"To compare them, set {join_remedies(remedies)}."
        else:
            description += 'To compare them, add a column named "condition".'
        return ColumnDesign(items, [], description, remedies)

    description = f"{cause} in {truncate_text(':'.join(table.get_labels(first, factors)))}. "
    if remedies:
        description += f"If they are different conditions, set {join_remedies(remedies)}. "
    separating_columns = column_sets[0] if column_sets else table.text_columns
    item_remedy = Remedy({"item": "+".join(table.get_names([*items, *separating_columns]))})
    if column_sets:
        description += f"If they are different items, set {item_remedy}."
    else:
        description += (
            "No column distinguishes them. Correct the file, or make each text an item of its "
            f"own with {item_remedy}."
        )
    return ColumnDesign(items, factors, description, [*remedies, item_remedy], is_consistent=False)
