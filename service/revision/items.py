"""Separate a design's experimental items from its fillers, and group them by their conditions."""

import re
from dataclasses import dataclass
from typing import NamedTuple, Self

from stimlab.errors import Remedy, StimlabError
from stimlab.service.notices import format_list, truncate_text
from stimlab.service.options.revision import NONE_KEYWORD
from stimlab.service.report.design import Cell, Design, format_condition
from stimlab.service.stimuli.column_names import split_option

_FILLER_LABEL = re.compile(r"fill(?:ers?)?(?![a-z])|distract[eo]r|practi[cs]e", re.IGNORECASE)


class ItemGroup(NamedTuple):
    """Items that have a version in each of the same conditions."""

    conditions: list[str]
    versions: dict[int, list[int]]  # item index -> a stimulus index for each condition


@dataclass(frozen=True)
class GroupedItems:
    groups: list[ItemGroup]  # several, if a factor varies between items
    missing_conditions: dict[int, list[str]]  # by index, for the items that lack a version
    fillers: dict[int, str]  # stimulus index -> its condition, which may be empty

    @classmethod
    def from_design(cls, design: Design, filler_conditions: str) -> Self:
        """If any conditions share items, a condition that shares none is a filler."""
        if not design.factors:
            raise _build_missing_conditions_error(design)
        filler_cells = _resolve_filler_cells(design, filler_conditions)
        cell_groups = design.group_cells(cell for cell in design.cells if cell not in filler_cells)
        if any(len(cells) > 1 for cells in cell_groups):
            cell_groups = [cells for cells in cell_groups if len(cells) > 1]
        if not filler_conditions:
            _check_filler_labels(cell_groups)
            cell_groups = [cells for cells in cell_groups if not all(map(_is_named_filler, cells))]
        if not cell_groups:
            raise StimlabError("Every condition is a filler, so there are no experimental items.")

        condition_by_stimulus = {
            index: condition
            for condition, indices in design.conditions.items()
            for index in indices.tolist()
        }
        fillers = {
            index: condition_by_stimulus.get(index, "")
            for index in sorted(set(design.canonical_indices.tolist()))
        }
        groups = []
        missing_conditions = {}
        for cells in cell_groups:
            mappings = {
                format_condition(cell): design.cells[cell] for cell in design.cells if cell in cells
            }
            group = ItemGroup(list(mappings), {})
            for item in sorted(set[int]().union(*mappings.values())):
                indices = [mapping[item] for mapping in mappings.values() if item in mapping]
                for index in indices:
                    del fillers[index]
                if missing := [name for name, mapping in mappings.items() if item not in mapping]:
                    missing_conditions[item] = missing
                else:
                    group.versions[item] = indices
            groups.append(group)
        return cls(groups, missing_conditions, fillers)


def _build_missing_conditions_error(design: Design) -> StimlabError:
    remedies = [remedy for notice in design.notices for remedy in notice.remedies]
    advice = "" if remedies else ' The file needs columns named "item" and "condition".'
    return StimlabError(f"{design.description}{advice}", *remedies)


def _is_named_filler(cell: Cell) -> bool:
    return any(map(_FILLER_LABEL.match, cell))


def _resolve_filler_cells(design: Design, option: str) -> list[Cell]:
    cell_by_name = {format_condition(cell): cell for cell in design.cells}
    if not option or (option == NONE_KEYWORD and option not in cell_by_name):
        return []
    names = [name.strip() for name in split_option(list(cell_by_name), option, ",")]
    for name in names:
        if name not in cell_by_name:
            raise StimlabError(
                f'filler_conditions= names "{truncate_text(name)}", but the conditions are '
                f"{format_list(cell_by_name, 20)}. Use one of these names."
            )
    return [cell_by_name[name] for name in names]


def _check_filler_labels(cell_groups: list[list[Cell]]) -> None:
    """Fillers may be numbered like the items, but a filler-gap study has a condition "filler"."""
    names = [
        format_condition(cell)
        for cells in cell_groups
        for cell in cells
        if len(cells) > 1 and _is_named_filler(cell)
    ]
    if names:
        as_fillers = Remedy({"filler_conditions": ",".join(names)})
        as_versions = Remedy({"filler_conditions": NONE_KEYWORD})
        raise StimlabError(
            f"The stimuli of {format_list(names)} have the same item labels as those of other "
            f"conditions. If they are fillers, set {as_fillers}. If they are versions of those "
            f"items, set {as_versions}.",
            as_fillers,
            as_versions,
        )
