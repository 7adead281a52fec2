"""The options of suggesting replacement targets."""

from typing import Literal, Self

from pydantic import Field, model_validator

from stimlab.errors import StimlabError
from stimlab.service.options.output import Analysis

SuggestionKind = Literal["plausible", "anomalous"]
PartOfSpeech = Literal["noun", "verb", "adjective", "adverb"]


class SuggestionOptions(Analysis):
    """Which targets to replace, and with what kind of word."""

    stage = "ask for suggestions"

    condition: str = Field(default="", title="Condition to revise")
    """The condition whose targets are replaced. Required, unless there is just one."""
    match: str = Field(default="", title="Condition to match")
    """The condition whose targets are matched. Required, unless the items have just one other."""
    kind: SuggestionKind = Field(default="plausible", title="Kind of word")
    """A word that fits the context but is less expected than the reference, or one that is odd."""
    count: int = Field(default=10, title="Suggestions for each item", ge=1, le=100)
    """The most suggestions for each item."""
    items: str = Field(default="", title="Items")
    """The names of the items, separated by commas. By default, all."""
    min_surprisal: float | None = Field(
        default=None, title="Least surprisal, in bits", ge=0, allow_inf_nan=False
    )
    """The least surprisal of a suggestion, in bits. By default, the kind sets it for each item."""
    max_surprisal: float | None = Field(
        default=None, title="Greatest surprisal, in bits", ge=0, allow_inf_nan=False
    )
    """The greatest surprisal of a suggestion, in bits. By default, there is no limit."""
    part_of_speech: PartOfSpeech | None = Field(default=None, title="Part of speech")
    """The part of speech of the reference targets. By default, each is found from its context."""
    verbatim: bool = False
    """In CSV, make no change for Excel: no ' before a formula, and no byte-order mark."""

    @model_validator(mode="after")
    def _check_surprisal_range(self) -> Self:
        if self.max_surprisal is not None and (self.min_surprisal or 0) > self.max_surprisal:
            raise StimlabError(
                f"min_surprisal={self.min_surprisal:g} is above "
                f"max_surprisal={self.max_surprisal:g}. Exchange them."
            )
        return self
