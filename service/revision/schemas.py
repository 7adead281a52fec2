"""The JSON schemas of a set of lists, a selection and a comparison."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from stimlab.service.notices import Notice
from stimlab.service.report.schemas import Flag

LIST_SUMMARY_FILE_NAME = "summary.json"


class _Schema(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


class ListSummary(_Schema):
    version: str
    options: dict[str, Any]
    summary: list[str]
    condition_counts: list[dict[str, int]]
    """For each list, the number of experimental trials in each condition."""
    n_fillers: int
    """The number of fillers in each list."""
    warnings: list[Notice]


class ConditionMeans(_Schema):
    means: dict[str, float]
    difference: float
    """The largest mean minus the smallest."""


class Balance(_Schema):
    variable: str
    tolerance: float
    before: ConditionMeans
    """Of the whole pool, including the flagged items."""
    after: ConditionMeans


class ExcludedItem(_Schema):
    item: str
    reason: str


class ItemSelection(_Schema):
    summary: list[str]
    items: list[str]
    excluded: list[ExcludedItem]
    """The items that could not be selected."""
    balance: list[Balance]
    imbalance: float
    """The largest difference between two conditions' means, in tolerances."""
    optimal: bool
    """Whether it was proved that no other selection has a smaller imbalance."""
    columns: list[str]
    rows: list[list[str]]
    """The file's own rows of the selected items and of the fillers, in the file's order."""
    warnings: list[Notice]


class StimulusVersion(_Schema):
    item: str
    row: int
    text: str
    target_span: tuple[int, int] | None
    """The target's start and end in text, in characters."""
    value: float | None
    """The report's measure at its focus region, averaged over models."""


class StimulusChange(_Schema):
    change: Literal["changed", "added", "removed"]
    item: str
    condition: str
    old: StimulusVersion | None
    new: StimulusVersion | None

    @property
    def label(self) -> str:
        item = self.item.capitalize() if self.item.startswith("row ") else f"Item {self.item}"
        return f"{item}, {self.condition}" if self.condition else item


class ContrastVersion(_Schema):
    estimate: float | None
    ci_low: float | None
    ci_high: float | None
    p_holm: float | None
    n_items: int
    equivalent: bool | None
    """For length and frequency: whether the difference is shown to be within its tolerance."""


class ContrastChange(_Schema):
    ensemble: str | None
    """Null for length and frequency."""
    measure: str
    region: str
    factor: str
    """For a main effect, the factor of which a and b are levels. Otherwise it is empty."""
    a: str
    b: str
    old: ContrastVersion | None
    new: ContrastVersion | None


class VersionComparison(_Schema):
    old_file_name: str
    new_file_name: str
    ensemble: str
    """The ensemble of the stimuli's values: the new job's first."""
    measure: str
    summary: list[str]
    stimuli: list[StimulusChange]
    contrasts: list[ContrastChange]
    """The report's contrasts of its measure, length and frequency at the focus, as a - b."""
    resolved_flags: list[Flag]
    """The old flags that an item no longer has."""
    removed_flags: list[Flag]
    """The old flags of the items that were removed."""
    new_flags: list[Flag]
    remaining_flags: list[Flag]
    warnings: list[Notice]
