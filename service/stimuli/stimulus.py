"""One stimulus: its words, sentences, regions and target."""

from collections.abc import Sequence
from dataclasses import dataclass

from stimlab.service.stimuli.regions import Region, Span

# With `group`, the words of one cell are scored as one word. This character joins them.
CELL_WORD_SEPARATOR = "\xa0"


@dataclass(slots=True)
class Stimulus:
    row_indices: Sequence[int]  # into `Table.rows`: one row, or with `group` one row per word
    condition: str  # set if a row yields several stimuli
    words: list[str]  # never empty: empty text is [""]. A word may start with NO_SPACE
    sentence_ends: tuple[int, ...]  # the word indices at which the file itself ends a sentence
    regions: Sequence[Region]
    target: Span | None  # None unless there is exactly one target
    baselines: list[str]
    prime: str | None = None  # set if the job uses `adapt` and the file has a prime column

    @property
    def row_number(self) -> int:
        """The 1-based number of the first data row, as results and notices report it."""
        return self.row_indices[0] + 1
