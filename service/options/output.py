"""The options of a finished job's downloads, report and plots."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import Field

from stimlab.service.options.base import ItemOption, Options, PredictOption
from stimlab.service.options.scoring import JobOptions

MAX_LAGS = 10
Level = Literal["stimulus", "region", "word", "token"]


class Selection(Options):
    """Which of a finished job's values to use."""

    model: str = Field(default="", title="Models")
    """Include only these models, separated by commas."""
    unknown: Literal["empty", "score"] | None = Field(default=None, title="Unknown words")
    """Leave an unknown word's measures empty (the default, except for suites), or score <unk>."""
    language: str = ""
    """The language of word frequencies. By default, the job's."""


class Download(Selection):
    """Which table to download."""

    stage = "download the results"

    level: Literal[Level, "continuation"] = Field(default="stimulus", title="A row for each")
    """The unit that each result row describes."""
    average: bool = Field(default=False, title="Average the models")
    """One row for all models, with each measure's mean and standard deviation."""
    covariates: bool = Field(default=False, title="Length and frequency")
    """Add length and log_frequency to words and regions."""
    lags: int = Field(default=0, title="Previous words", ge=0, le=MAX_LAGS)
    """Add covariates, and the surprisal, length and frequency of this many previous words."""
    verbatim: bool = False
    """No change for Excel: in CSV no ' or byte-order mark, and in XLSX the file's cells as text."""


class Analysis(Selection):
    """The design that a report tests."""

    stage = "ask for the report"

    factors: str = Field(
        default="",
        title="Columns that give the conditions",
        json_schema_extra={"x-columns": "list"},
    )
    """The columns that give the conditions, separated by commas. By default, they are found."""
    item: ItemOption = ""
    correlate: str = Field(
        default="", title="Correlate with", json_schema_extra={"x-columns": "list"}
    )
    """Columns of numbers (ratings, reading times), or MEASURE@REGION, to correlate with."""
    predict: PredictOption = ""
    response: str = Field(
        default="", title="Responses to predict", json_schema_extra={"x-columns": "list"}
    )
    """Columns of reading times, ratings or amplitudes, to regress on surprisal and a baseline."""
    min_effect: float | None = Field(
        default=None, title="Smallest effect, in bits", ge=0, allow_inf_nan=False
    )
    """Flag the items whose effect is smaller than this many bits."""
    length_tolerance: float = Field(
        default=1, title="Length tolerance, in characters", gt=0, allow_inf_nan=False
    )
    """The largest difference in length, in characters, at which conditions are matched."""
    frequency_tolerance: float = Field(
        default=0.25, title="Frequency tolerance, in Zipf", gt=0, allow_inf_nan=False
    )
    """The largest difference in Zipf frequency at which conditions are matched."""
    regions: str = Field(default="", title="Regions to report")
    """Report only these regions, separated by commas, and the target. By default, every region."""


class Drawing(Analysis):
    """What a plot shows."""

    stage = "ask for a plot"

    measure: str = ""
    """The measure to plot. By default, surprisal without punctuation."""
    region: str = ""
    """For item effects and correlations. By default the target, or else the whole stimulus."""
    ensemble: str = ""
    """In a job with several ensembles, the one to plot. By default, the first."""


def split_options[OutputOptions: Options](
    values: Mapping[str, Any], output_class: type[OutputOptions]
) -> tuple[JobOptions, OutputOptions]:
    """Split the keywords of a whole run into the job's options and those of its output."""
    output_values = {
        name: value for name, value in values.items() if name in output_class.model_fields
    }
    job_values = {
        name: value
        for name, value in values.items()
        if name not in output_values or name in JobOptions.model_fields
    }
    return JobOptions.from_values(job_values), output_class.from_values(output_values)


def resolve_download(job_options: JobOptions, download: Download) -> Download:
    """Where one call both scores and downloads, top_k selects the continuations table."""
    if job_options.top_k and download.level == "stimulus":
        return download.model_copy(update={"level": "continuation"})
    return download
