"""The items of a finished job, as the Stimuli tab searches, filters and sorts them."""

import math
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, Self

from stimlab.models.tokenizers.text import fold_typography, join_words
from stimlab.service.options import Options
from stimlab.service.report.builder import ReportBuilder
from stimlab.service.report.design import Comparison, format_condition
from stimlab.service.report.schemas import Flag
from stimlab.service.results.reader import ResultReader

ANY_FLAG = "any"


class ListingQuery(Options):
    search: str = ""
    item: str = ""
    condition: str = ""
    ensemble: str = ""  # whose values are shown, in a job with several
    flag: str = ""  # a flag's code, or ANY_FLAG
    comparison: int = 0  # an index into `ItemListing.comparisons`
    sort: Literal["file", "descending", "ascending"] = "file"
    page: int = 1


class ListedStimulus(NamedTuple):
    stimulus_index: int
    row: int
    condition: str
    text: str


@dataclass(slots=True)
class ListedItem:
    name: str  # empty if no column names the items
    stimuli: list[ListedStimulus]
    value: float | None = None  # its effect, or its surprisal if the design pairs nothing
    flags: list[Flag] = field(default_factory=list)


@dataclass(frozen=True)
class ItemListing:
    items: list[ListedItem]  # in the file's order
    conditions: list[str] = field(default_factory=list)
    comparisons: list[str] = field(default_factory=list)
    value_label: str = ""  # describes `ListedItem.value`

    @classmethod
    def from_design(cls, builder: ReportBuilder, ensemble: str, comparison_index: int) -> Self:
        """The values are those of `ensemble`, and the flags those of all ensembles."""
        design = builder.design
        observations = builder.get_part(ensemble).observations
        stimuli = observations.stimuli
        items = [ListedItem(name, []) for name in design.item_names]
        omitted_indices = set(design.canonical_indices.tolist())
        for cell, stimulus_by_item in design.cells.items():
            condition = format_condition(cell) if cell else ""
            for item_index, index in stimulus_by_item.items():
                stimulus = ListedStimulus(index, stimuli[index].row, condition, stimuli[index].text)
                items[item_index].stimuli.append(stimulus)
                omitted_indices.discard(index)

        # Without conditions, several items may have one name.
        items_by_key = {(item.name, each.row): item for item in items for each in item.stimuli}
        for flag in builder.find_flags():
            items_by_key[flag.item, flag.rows[0]].flags.append(flag)

        values = observations.get_values(observations.focus, observations.main_measure)
        comparisons = _sort_comparisons(design.paired_comparisons)
        labels = list(map(_label_comparison, comparisons))
        if comparisons:
            comparison_index = min(max(comparison_index, 0), len(comparisons) - 1)
            comparison = comparisons[comparison_index]
            value_label = labels[comparison_index]
            effects = comparison.compute_differences(values).mean(1)
            for item_index, effect in zip(comparison.groups[0].item_indices, effects, strict=True):
                items[item_index].value = _replace_nan(float(effect))
        else:
            value_label = "Total" if observations.focus == "all" else "Target"
            means = values.mean(1).tolist()
            for item in items:
                if len(item.stimuli) == 1:
                    item.value = _replace_nan(means[item.stimuli[0].stimulus_index])

        items += [
            ListedItem("", [ListedStimulus(index, stimuli[index].row, "", stimuli[index].text)])
            for index in omitted_indices
        ]
        items.sort(key=lambda item: min(item.stimuli))
        conditions = list(design.conditions) if design.factors else []
        return cls(items, conditions, labels, value_label)

    @classmethod
    def from_reader(cls, reader: ResultReader) -> Self:
        """List each stimulus by itself, for a job whose design gives no report."""
        return cls(
            [
                ListedItem("", [ListedStimulus(index, row, "", text)])
                for page in reader.iterate_pages()
                for index, row, text in zip(
                    page.stimuli.indices, page.stimuli.file_rows, page.stimuli.texts, strict=True
                )
            ]
        )

    @property
    def flag_codes(self) -> set[str]:
        return {flag.code for item in self.items for flag in item.flags}

    def select_items(self, query: ListingQuery) -> list[ListedItem]:
        items = self.items
        if query.item:
            items = [item for item in items if item.name == query.item]
        if query.flag:
            items = [
                item
                for item in items
                if any(query.flag in (flag.code, ANY_FLAG) for flag in item.flags)
            ]
        if query.condition:
            items = [
                replace(item, stimuli=stimuli)
                for item in items
                if (stimuli := [each for each in item.stimuli if each.condition == query.condition])
            ]
        if search_key := _build_search_key(query.search):
            items = [item for item in items if _matches_search(item, search_key)]
        if query.sort != "file":
            sign = -1 if query.sort == "descending" else 1
            items = sorted(items, key=lambda item: (item.value is None, sign * (item.value or 0)))
        return items


def _replace_nan(value: float) -> float | None:
    return None if math.isnan(value) else value


def _sort_comparisons(comparisons: list[Comparison]) -> list[Comparison]:
    """Main effects come first, from the factor with the fewest levels: the likely manipulation."""
    counts = Counter(comparison.factor for comparison in comparisons if comparison.is_main_effect)
    return sorted(comparisons, key=lambda each: (not each.is_main_effect, counts[each.factor]))


def _label_comparison(comparison: Comparison) -> str:
    difference = f"{comparison.a} − {comparison.b}"
    return f"{comparison.factor}: {difference}" if comparison.is_main_effect else difference


def _build_search_key(text: str) -> str:
    return fold_typography(join_words(text.split())).casefold()


def _matches_search(item: ListedItem, search_key: str) -> bool:
    return _build_search_key(item.name) == search_key or any(
        search_key in _build_search_key(stimulus.text) for stimulus in item.stimuli
    )
