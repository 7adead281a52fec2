"""Describe how a file was read, without scoring it. The class names are public, in OpenAPI."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import islice

import numpy as np
from pydantic import BaseModel, ConfigDict

from stimlab.models.tokenizers.text import NO_SPACE, join_words
from stimlab.service.notices import Notice
from stimlab.service.stimuli.design import ColumnDesign, DesignTable, find_design
from stimlab.service.stimuli.job_input import JobInput, UnknownOccurrence
from stimlab.service.stimuli.language import get_language_name
from stimlab.service.stimuli.reader import StimulusFile

_PREVIEW_COUNT = 10


class FileRead(BaseModel):
    name: str
    format: str
    encoding: str | None
    delimiter: str | None
    sheet: str | None
    header_line: int | None


class ColumnsUsed(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    all: list[str]
    text: list[list[str]]
    """For each stimulus of a row, the columns that it is made of."""
    target: list[str]
    baselines: list[str]
    prime: list[str]
    item: list[str]
    condition: list[str]
    group: list[str]


class RegionRead(BaseModel):
    region: str
    text: str


class StimulusRead(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    row: int
    location: str
    """Where it is in the file, as errors say it: "line 14" or "spreadsheet row 14"."""
    condition: str
    words: list[str]
    model_input: str
    """The exact string, or the tokens, that the model reads."""
    sentences: list[str]
    regions: list[RegionRead]
    target: str | None
    baselines: list[str]


class UnknownWord(BaseModel):
    word: str
    count: int
    rows: list[int]
    by_condition: dict[str, int]


class Check(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    file: FileRead
    ensemble: str
    """The one, or the first, whose input and unknown words are shown. `warnings` cover all."""
    language: str
    language_name: str
    columns: ColumnsUsed
    design: Notice
    """What pairs the stimuli and what the conditions are, with the other possible designs."""
    n_rows: int
    n_stimuli: int
    n_words: int
    stimuli: list[StimulusRead]
    """The first few."""
    unknown_words: list[UnknownWord]
    unknown_by_condition: dict[str, int]
    warnings: list[Notice]


def describe_job_input(job_input: JobInput) -> Check:
    file = job_input.file
    conditions = list(map(file.get_condition, file.stimuli))
    condition_counts = Counter(
        conditions[occurrence.stimulus_index] for occurrence in job_input.unknown_occurrences
    )
    design = _find_design(job_input)
    return Check(
        file=FileRead(**vars(file.table.source), header_line=file.table.header_line),
        ensemble=job_input.ensemble.name,
        language=job_input.options.language,
        language_name=get_language_name(job_input.options.language),
        columns=_describe_columns(file),
        design=Notice(code="design", message=design.description, remedies=design.remedies),
        n_rows=len(file.table.rows),
        n_stimuli=len(file.stimuli),
        n_words=sum(map(bool, job_input.tokenized.words)),
        stimuli=[
            _describe_stimulus(job_input, index, condition)
            for index, condition in enumerate(conditions[:_PREVIEW_COUNT])
        ],
        unknown_words=_summarize_unknown_words(job_input, conditions),
        unknown_by_condition={
            condition: condition_counts[condition]
            for condition in dict.fromkeys(conditions)
            if condition
        },
        warnings=job_input.notices,
    )


def _find_design(job_input: JobInput) -> ColumnDesign:
    file = job_input.file
    table = DesignTable(
        names=file.table.columns + file.layout.generated_column_names,
        rows=[rows[0] for rows in job_input.iterate_cells()],
        row_numbers=[stimulus.row_number for stimulus in file.stimuli],
        contents=[
            (tuple(stimulus.words), stimulus.target, tuple(stimulus.baselines))
            for stimulus in file.stimuli
        ],
        text_columns=file.layout.text_columns + (job_input.varying_columns or []),
    )
    return find_design(table, job_input.item_columns, job_input.condition_columns)


def _describe_columns(file: StimulusFile) -> ColumnsUsed:
    layout = file.layout

    def get_names(indices: Iterable[int | None]) -> list[str]:
        return [file.table.columns[index] for index in dict.fromkeys(indices) if index is not None]

    return ColumnsUsed(
        all=file.table.columns,
        text=[get_names(text.columns) for text in layout.texts],
        target=get_names(
            index for text in layout.texts for index in (text.target_column, text.position_column)
        ),
        baselines=get_names(layout.baseline_columns.values()),
        prime=get_names([layout.prime_column]),
        item=get_names(layout.item_columns),
        condition=[] if layout.generated_column_names else get_names([layout.condition_column]),
        group=get_names(layout.group_columns),
    )


def _summarize_unknown_words(job_input: JobInput, conditions: list[str]) -> list[UnknownWord]:
    occurrences_by_word = defaultdict[str, list[UnknownOccurrence]](list)
    for occurrence in job_input.unknown_occurrences:
        occurrences_by_word[occurrence.word].append(occurrence)
    summaries = [
        UnknownWord(
            word=word,
            count=len(occurrences),
            rows=sorted({occurrence.row for occurrence in occurrences}),
            by_condition=Counter(
                filter(None, (conditions[occurrence.stimulus_index] for occurrence in occurrences))
            ),
        )
        for word, occurrences in occurrences_by_word.items()
    ]
    return sorted(summaries, key=lambda summary: -summary.count)


def _describe_stimulus(job_input: JobInput, index: int, condition: str) -> StimulusRead:
    stimulus = job_input.file.stimuli[index]
    arrays = job_input.tokenized.token_arrays
    tokens = arrays.tokens.take(np.array([index])).tokens.tolist()
    tokenizer = job_input.ensemble.load_tokenizer()
    records = arrays.words[arrays.first_words[index] :][: len(stimulus.words)]
    sentence_lengths = np.bincount(records["sentence"])[1:].tolist()
    sentence_words = iter(stimulus.words)
    region_words = iter(stimulus.words)
    return StimulusRead(
        row=stimulus.row_number,
        location=job_input.file.table.format_row_location(stimulus.row_indices[0]),
        condition=condition,
        words=[word.removeprefix(NO_SPACE) for word in stimulus.words if word],
        model_input=tokenizer.format_input(stimulus.words, tokens, job_input.text_settings),
        sentences=[join_words(islice(sentence_words, length)) for length in sentence_lengths],
        regions=[
            RegionRead(region=name, text=join_words(islice(region_words, length)))
            for name, length in stimulus.regions
        ],
        target=join_words(stimulus.words[slice(*stimulus.target)]) if stimulus.target else None,
        baselines=stimulus.baselines,
    )
