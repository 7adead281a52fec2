"""The options of selecting items, comparing versions, and building an experiment's lists."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from stimlab.errors import Remedy, StimlabError, join_remedies
from stimlab.service.options.base import ItemOption, Options
from stimlab.service.options.output import Analysis

ListFormat = Literal["pcibex", "psychopy", "jspsych"]
LIST_FORMAT_NAMES: dict[ListFormat, str] = {
    "pcibex": "PCIbex",
    "psychopy": "PsychoPy",
    "jspsych": "jsPsych",
}
NONE_KEYWORD = "none"  # an empty list, since a blank value selects the default

SeedOption = Annotated[
    int,
    Field(title="Random seed", description="The seed of the random choices.", ge=0, lt=2**32),
]
FillerConditionsOption = Annotated[
    str,
    Field(
        title="Conditions that are fillers",
        description="The conditions of the stimulus file that are fillers, separated by commas, "
        "or none. By default, those that share no item with another.",
    ),
]


class ListOptions(Options):
    """How to distribute the stimuli over lists, and order each list."""

    stage = "ask for lists"

    format: ListFormat | None = Field(default=None, title="Experiment software")
    """The program that will load the lists. Required."""
    max_run: int = Field(default=3, title="Longest run of one condition", ge=1)
    """The most consecutive trials of one condition. Fillers have no such limit."""
    min_gap: int = Field(default=0, title="Fillers between items, at least", ge=0)
    """The least number of fillers between two experimental items."""
    leading_fillers: int = Field(default=0, title="Fillers at the start, at least", ge=0)
    """The least number of fillers before the first experimental item."""
    seed: SeedOption = 0
    filler_text: str = Field(default="", title="Text column of the fillers")
    """The fillers' text column, or a+b to join columns. By default, it is found."""
    filler_sheet: str = Field(default="", title="Sheet of the fillers")
    """The fillers' sheet, in the fillers file, or in the stimulus file if there is none."""
    filler_conditions: FillerConditionsOption = ""
    factors: Annotated[str, Analysis.model_fields["factors"]] = ""
    item: ItemOption = ""

    @model_validator(mode="after")
    def _require_format(self) -> Self:
        if self.format is None:
            remedies = [Remedy({"format": name}) for name in LIST_FORMAT_NAMES]
            choices = join_remedies(remedies)
            raise StimlabError(f"Name the program that will load the lists: {choices}.", *remedies)
        return self


class SelectionOptions(Analysis):
    """Which items to select from a pool."""

    stage = "select items"

    count: int = Field(default=0, title="Items to select", ge=0)
    """The number of items to select. Required."""
    match: str = Field(
        default="length,log_frequency",
        title="Match on",
        examples=["length,log_frequency,rating:0.2"],
    )
    """length, log_frequency, columns of numbers, or measures such as entropy@target. A tolerance
    may follow a name, as in rating:0.2."""
    exclude: str = Field(default="reversed,unmatched", title="Leave out items flagged as")
    """The flags that leave an item out, separated by commas, or none."""
    time_limit: float = Field(default=3, title="Time limit, in seconds", gt=0, le=60)
    """The time after which the best selection so far is returned, in seconds."""
    seed: SeedOption = 0
    filler_conditions: FillerConditionsOption = ""
    verbatim: bool = Field(default=False, title="Change no cell for Excel")
    """In CSV, make no change for Excel: no ' before a formula, and no byte-order mark."""

    @model_validator(mode="after")
    def _require_count(self) -> Self:
        if not self.count:
            remedy = Remedy({"count": 24})
            raise StimlabError(f"Give the number of items to select, as in {remedy}.", remedy)
        return self


class ComparisonOptions(Analysis):
    """Which job to compare a job with."""

    stage = "compare two jobs"

    old: str = Field(default="", title="Earlier version")
    """The id of the job with the earlier version of the materials. Required."""

    @model_validator(mode="after")
    def _require_old_job(self) -> Self:
        if not self.old:
            raise StimlabError("Give the id of the earlier version's job, as old=JOB_ID.")
        return self
