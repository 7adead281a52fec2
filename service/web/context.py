"""The current request's backend and user, and the service calls that both blueprints make."""

import re
from typing import override

from flask import current_app, g, request
from werkzeug.datastructures import FileStorage

from stimlab.errors import NotFoundError
from stimlab.service.backend import Backend
from stimlab.service.jobs.designs import get_design
from stimlab.service.jobs.submission import submit_job
from stimlab.service.jobs.uploads import UploadedFile, get_uploaded_file, get_uploaded_file_size
from stimlab.service.options import Analysis, Drawing, JobOptions, Selection
from stimlab.service.report.builder import ReportBuilder
from stimlab.service.report.cost import estimate_plot_bytes, estimate_report_bytes
from stimlab.service.results.reader import ResultReader
from stimlab.service.results.spans import Page
from stimlab.service.stimuli.job_input import JobInput
from stimlab.service.stimuli.preparation import pause_garbage_collection, prepare_job_input
from stimlab.service.web.admission import check_client_connected, reserve_memory
from stimlab.service.web.memory_estimates import estimate_upload_bytes

BACKEND_EXTENSION = "stimlab"
LONG_POLL_EXTENSION = "long_poll_semaphore"
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_MAX_FILE_NAME_LENGTH = 255


class _RequestResultReader(ResultReader):
    """Stops a report or a download whose client has disconnected."""

    @override
    def read_page(self, first_stimulus: int, end_stimulus: int) -> Page:
        check_client_connected()
        return super().read_page(first_stimulus, end_stimulus)


def get_backend() -> Backend:
    backend: Backend = current_app.extensions[BACKEND_EXTENSION]
    return backend


def get_user_id() -> int | None:
    """Return the authenticated user's ID, or None on a server without accounts."""
    user_id: int | None = g.user_id
    return user_id


def open_results(job_id: str, selection: Selection) -> ResultReader:
    """Open the results of a finished job that belongs to the authenticated user."""
    return _RequestResultReader.open(get_backend(), job_id, get_user_id(), selection)


def apply_saved_design[Query: Selection](job_id: str, options: Query) -> Query:
    """Fill in the options that the request leaves out from the job's saved design.

    A blank parameter is not left out: `?model=` selects the default, whatever has been saved.
    """
    omitted_names = type(options).model_fields.keys() - options.model_fields_set - set(request.args)
    design = get_design(get_backend(), job_id, get_user_id())
    saved_values = {name: value for name, value in design.items() if name in omitted_names}
    return options.model_validate(saved_values | options.model_dump(exclude_unset=True))


def open_report(job_id: str, options: Analysis) -> ReportBuilder:
    """Open the report of a finished job, with its saved design for what `options` leave out."""
    options = apply_saved_design(job_id, options)
    reader = open_results(job_id, options)
    estimate_bytes = estimate_plot_bytes if isinstance(options, Drawing) else estimate_report_bytes
    reserve_memory(estimate_bytes(reader))
    return ReportBuilder(reader, options)


def reserve_upload_memory(file: FileStorage) -> None:
    """Wait until the server has the memory to read `file`, and rewind it."""
    reserve_memory(estimate_upload_bytes(file.stream))


def prepare_upload(file: FileStorage, options: JobOptions) -> JobInput:
    reserve_upload_memory(file)
    return prepare_job_input(get_file_name(file), file.stream, options, get_backend().settings)


def submit_upload(file: FileStorage, options: JobOptions) -> str:
    """Submit a job that keeps `file`, and return its id."""
    reserve_upload_memory(file)  # before the pause, which must not last through a wait
    with pause_garbage_collection():
        job_input = prepare_upload(file, options)
        check_client_connected()
        file.stream.seek(0)
        upload = UploadedFile(get_file_name(file), file.read(), options.get_explicit_values())
        job_id = submit_job(get_backend(), job_input, get_user_id(), upload=upload)
        del job_input  # before garbage collection resumes
    return job_id


def load_upload(job_id: str, other_bytes: int = 0) -> UploadedFile:
    """Reserve memory for the job's file, and `other_bytes` for the rest of the request."""
    byte_count = get_uploaded_file_size(get_backend(), job_id, get_user_id()) or 0
    reserve_memory(3 * byte_count + other_bytes)  # the database's driver copies the file
    upload = get_uploaded_file(get_backend(), job_id, get_user_id())
    if upload is None:
        raise NotFoundError(
            "The job has no file, because it was submitted to stimlab 0.1.0. Submit it again."
        )
    return upload


def get_file_name(file: FileStorage) -> str:
    """Return the base name, without control characters. PostgreSQL cannot store a NUL."""
    base_name = re.split(r"[/\\]", _CONTROL_CHARACTERS.sub("", file.filename or ""))[-1]
    return base_name[-_MAX_FILE_NAME_LENGTH:].strip() or "stimuli"
