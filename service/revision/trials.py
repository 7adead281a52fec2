"""Read a file's stimuli as the trials of an experiment. This needs no ensemble and no scores."""

import io
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from stimlab.errors import Remedy, StimlabError, format_message
from stimlab.models.tokenizers.text import join_words
from stimlab.service.db.job_metadata import ColumnLayout
from stimlab.service.db.result_columns import rename_conflicting_columns
from stimlab.service.jobs.uploads import UploadedFile
from stimlab.service.options import Analysis, JobOptions
from stimlab.service.options.revision import ListOptions
from stimlab.service.report.design import Design
from stimlab.service.report.observations import StimulusMetadata
from stimlab.service.settings import Settings
from stimlab.service.stimuli.reader import StimulusFile, read_stimuli
from stimlab.service.stimuli.stimulus import CELL_WORD_SEPARATOR, Stimulus

_FILLER_OPTION_NAMES = {"text": "filler_text", "sheet": "filler_sheet"}
_OPTIONS_SHARED_WITH_FILLERS = ("marks", "literal")


class Trial(NamedTuple):
    item: str
    condition: str
    is_filler: bool
    sentence: str
    target: str
    target_position: int | None  # counts from 1, in `sentence` split at spaces
    marked_sentence: str  # the text's cells as written, with | between them
    cells: dict[str, str]  # of the file's other columns


@dataclass(frozen=True)
class TrialSource:
    file: StimulusFile
    other_columns: list[int]

    @classmethod
    def from_file(cls, file: StimulusFile) -> Self:
        """Keep the columns that are not text. If each word has a row, they must not vary."""
        rows = file.table.rows
        other_columns = [
            column
            for column in range(len(file.table.columns))
            if column not in file.layout.text_columns
            and not (
                file.layout.is_grouped
                and any(
                    len({rows[row][column] for row in stimulus.row_indices}) > 1
                    for stimulus in file.stimuli
                )
            )
        ]
        return cls(file, other_columns)

    def get_item_label(self, index: int) -> str:
        row = self.file.table.rows[self.file.stimuli[index].row_indices[0]]
        return " ".join(row[column].strip() for column in self.file.layout.item_columns).strip()

    def build_trial(self, index: int, item: str, condition: str, is_filler: bool) -> Trial:
        stimulus = self.file.stimuli[index]
        layout = self.file.layout
        table = self.file.table
        row = table.rows[stimulus.row_indices[0]]
        sentence = _join_words(stimulus.words)
        target = ""
        target_position = None
        if stimulus.target:
            start, end = stimulus.target
            target = _join_words(stimulus.words[start:end])
            target_position = _join_words(stimulus.words[: start + 1]).count(" ") + 1
        text = layout.texts[index % len(layout.texts)]
        text_cells = (row[column].strip() for column in text.columns)
        marked_sentence = sentence if layout.is_grouped else "|".join(filter(None, text_cells))
        cells = {table.columns[column]: row[column] for column in self.other_columns}
        return Trial(
            item, condition, is_filler, sentence, target, target_position, marked_sentence, cells
        )

    def find_design(self, analysis: Analysis) -> Design:
        """Return the design that the report of this file has."""
        table = self.file.table
        layout = self.file.layout
        generated_names = layout.generated_column_names
        names = rename_conflicting_columns(table.columns, generated_names) + generated_names
        item_columns = list(layout.item_columns)
        if "item" in generated_names:
            item_columns = [names.index("item")]
        condition_column = names.index("condition") if generated_names else layout.condition_column
        columns = ColumnLayout(
            names=names,
            scored=layout.text_columns,
            varying=sorted(set(range(len(table.columns))).difference(self.other_columns)),
            item=item_columns,
            condition=[] if condition_column is None else [condition_column],
        )

        def describe_stimulus(stimulus: Stimulus) -> StimulusMetadata:
            values = {"item": str(stimulus.row_number), "condition": stimulus.condition}
            return StimulusMetadata.from_words(
                row=stimulus.row_number,
                cells=table.rows[stimulus.row_indices[0]] + [values[n] for n in generated_names],
                words=stimulus.words,
                target=slice(*stimulus.target) if stimulus.target else None,
                baseline_key=tuple(stimulus.baselines),
            )

        stimuli = list(map(describe_stimulus, self.file.stimuli))
        return Design.from_stimuli(stimuli, columns, analysis)


def read_upload(upload: UploadedFile, settings: Settings) -> StimulusFile:
    options = JobOptions.from_values(upload.options)
    return read_stimuli(upload.name, io.BytesIO(upload.content), options, settings)


def read_fillers(
    stimuli: UploadedFile, fillers: UploadedFile | None, options: ListOptions, settings: Settings
) -> StimulusFile | None:
    """Read `fillers`, or else the sheet of `stimuli` that `filler_sheet` names."""
    if fillers is None and not options.filler_sheet:
        if options.filler_text:
            remedy = Remedy({"filler_text": ""})
            raise StimlabError(
                f"filler_text= needs fillers. Give their file or their sheet, or set {remedy}.",
                remedy,
            )
        return None
    values: dict[str, Any] = dict(fillers.options) if fillers else {}
    values |= {name: stimuli.options.get(name) for name in _OPTIONS_SHARED_WITH_FILLERS}
    values |= {name: getattr(options, alias) for name, alias in _FILLER_OPTION_NAMES.items()}
    source = fillers or stimuli
    try:
        return read_upload(UploadedFile(source.name, source.content, values), settings)
    except StimlabError as error:
        raise _translate_filler_error(error) from None


def _translate_filler_error(error: StimlabError) -> StimlabError:
    """Rename the options that the reader suggests to those that apply to the fillers."""
    remedies = {
        str(remedy): Remedy(
            {_FILLER_OPTION_NAMES.get(name, name): value for name, value in remedy.options.items()}
        )
        for remedy in error.remedies
        if remedy.options.keys() <= {*_FILLER_OPTION_NAMES, *_OPTIONS_SHARED_WITH_FILLERS}
    }
    message = format_message(
        error.message, error.remedies, lambda remedy: str(remedies.get(str(remedy), remedy))
    )
    if len(remedies) < len(error.remedies):
        message += " Of the reading options, fillers take only their text column and their sheet."
    return type(error)(f"In the fillers, {message}", *remedies.values())


def _join_words(words: list[str]) -> str:
    return join_words(words).replace(CELL_WORD_SEPARATOR, " ")
