"""The JSON form of suggested replacement targets."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from stimlab.errors import Remedy
from stimlab.service.jobs.status import Job
from stimlab.service.notices import Notice
from stimlab.service.options.suggestions import SuggestionKind


class Suggestion(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    rank: int
    word: str
    """Without punctuation, and capitalized like the current target."""
    length: int
    log_frequency: float
    bare_surprisal: float
    """The mean over the models, in `sentence`. Of a masked model, it is pseudo-surprisal."""
    sentence: str


class ItemSuggestions(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    item: str
    row: int
    stimulus: int
    """The index in the job of the stimulus to revise, from 0."""
    target: str
    reference: str = ""
    reference_surprisal: float | None = None
    part_of_speech: str = ""
    """That of the reference, with its inflection."""
    suggestions: list[Suggestion] = []
    reason: str | None = None
    """If there is no suggestion: the constraint that excluded the last candidates."""
    remedies: list[Remedy] = []
    """Options that relax that constraint. `reason` mentions each."""


class Suggestions(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    status: Literal["queued", "running", "done"]
    job: Job | None
    """The job that scores the candidates, if there are any. Wait for it, then ask again."""
    ensemble: str
    measure: str
    condition: str
    match: str
    kind: SuggestionKind
    items: list[ItemSuggestions]
    """Empty until the status is done."""
    warnings: list[Notice]
