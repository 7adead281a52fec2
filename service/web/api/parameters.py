"""The path, query and form parameters of the API's routes."""

from typing import Literal

from flask import request
from flask_openapi import FileStorage
from pydantic import BaseModel, Field, field_validator
from werkzeug.datastructures import CombinedMultiDict, ImmutableMultiDict

from stimlab.errors import StimlabError
from stimlab.service.notices import truncate_text
from stimlab.service.options import JobOptions, Options, Selection

MAX_WAIT_SECONDS = 300
_MAX_JSON_BYTES = 100_000
_FORM_MEDIA_TYPES = ("multipart/form-data", "application/x-www-form-urlencoded")


class _FileField(Options):
    file: FileStorage
    """CSV, TSV, plain text, XLSX, XLS, ODS, or a SyntaxGym suite."""

    @field_validator("file")
    @classmethod
    def _reject_text_value(cls, file: FileStorage) -> FileStorage:
        if isinstance(file, str):
            raise ValueError("send the file itself, as in curl -F file=@stimuli.csv")
        return file


# Pydantic orders fields from the last base class to the first, so `file` comes first in /docs.
class Upload(JobOptions, _FileField):
    def get_job_options(self) -> JobOptions:
        return JobOptions.model_validate(self.model_dump(exclude={"file"}))


class JobPath(BaseModel):
    job_id: str


class ResultsPath(JobPath):
    format: Literal["csv", "xlsx", "parquet"]


class PlotPath(JobPath):
    plot: Literal["means", "words", "items", "correlation", "ensembles", "response"]
    format: Literal["svg", "png"]


class ContinuationsQuery(Selection):
    average: bool = False
    """Return only the rows of the whole ensemble."""
    verbatim: bool = False
    """The same as `verbatim` for the results."""


class LongPollQuery(Options):
    wait: float = Field(0, ge=0, allow_inf_nan=False)
    """Respond as soon as the job ends, or after this many seconds (at most 300)."""


class PaginationQuery(Options):
    limit: int = Field(50, ge=1, le=1000)
    after: str = ""
    """The `next` value of the previous page."""


def merge_and_check_parameters() -> None:
    """Ensure that no option is silently ignored.

    The query string of an upload is merged into its form, and a repeated parameter is an error.
    """
    if request.mimetype in _FORM_MEDIA_TYPES:
        request.form = ImmutableMultiDict(CombinedMultiDict([request.args, request.form]))
    parameters = request.form or request.args
    for name in [*parameters, *request.files]:
        value_count = len(parameters.getlist(name)) + len(request.files.getlist(name))
        if value_count > 1:
            raise StimlabError(
                f'The parameter "{truncate_text(name)}" is given {value_count} times. Give it once.'
            )
        if "\0" in parameters.get(name, ""):
            raise StimlabError(
                f'The parameter "{truncate_text(name)}" contains a null character. Remove it.'
            )


def check_json_body() -> None:
    """Reject a PUT, or a POST of JSON, whose body is not a small JSON object."""
    if request.method != "PUT" and not (request.method == "POST" and request.is_json):
        return
    is_small = (request.content_length or 0) <= _MAX_JSON_BYTES
    if not (is_small and isinstance(request.get_json(silent=True), dict)):
        raise StimlabError(
            f"The body must be a JSON object of at most {_MAX_JSON_BYTES:,} bytes, as "
            "curl --json sends it. A stimulus file is sent as a form instead: curl -F file=@NAME."
        )
