"""The form of a new job, the check of its file, and its submission."""

import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from flask import Response, abort, request, send_from_directory, url_for
from flask.typing import ResponseReturnValue
from werkzeug.datastructures import FileStorage

from stimlab.errors import NotFoundError, StimlabError, UnavailableError
from stimlab.service.ensembles import list_ensembles
from stimlab.service.jobs import designs, status, uploads
from stimlab.service.options import Analysis, JobOptions, Reading
from stimlab.service.stimuli.check import Check, describe_job_input
from stimlab.service.stimuli.reader import list_sheets_and_columns
from stimlab.service.web.context import (
    get_backend,
    get_user_id,
    prepare_upload,
    reserve_upload_memory,
    submit_upload,
)
from stimlab.service.web.errors import describe_file_size_limit
from stimlab.service.web.pages.blueprint import pages
from stimlab.service.web.pages.forms import OptionsForm, get_submitted_values
from stimlab.service.web.pages.messages import MessageRenderer
from stimlab.service.web.pages.option_specs import format_option_values
from stimlab.service.web.pages.renderer import render_template
from stimlab.service.web.pages.stimulus_display import list_preview_stimuli

_EXAMPLES_DIRECTORY = Path(__file__).parents[4] / "examples"
_PASTED_FILE_NAME = "pasted.txt"
# These have a panel of their own. Any other reading option is shown with the columns.
_FORMAT_OPTIONS = ("header", "marks", "literal", "delimiter", "encoding")


@pages.get("/")
def show_job_form() -> str:
    """With `job`, the form starts with that job's file and options, and then applies `changes`."""
    settings = get_backend().settings
    previous_job = None
    previous_options = {}
    previous_url = None
    if job_id := request.args.get("job"):
        previous_job = status.get_job(get_backend(), job_id, get_user_id())
        if upload := uploads.get_uploaded_file(get_backend(), job_id, get_user_id()):
            previous_url = url_for("api.download_file", job_id=job_id)
            previous_values = upload.options
        else:  # the job predates stored uploads, so the page asks for the file
            job_options = JobOptions.from_values(previous_job.provenance.options)
            previous_values = job_options.get_explicit_values()
        previous_options = format_option_values(previous_values)
        previous_options["ensemble"] = previous_job.provenance.ensemble
        previous_options |= request.args.get("changes", type=_parse_changes) or {}
    return render_template(
        "new_job.html",
        previous_job=previous_job,
        previous_options=previous_options,
        previous_url=previous_url,
        max_file_bytes=settings.max_file_bytes,
        size_message=describe_file_size_limit(settings.max_file_mb),
        pasted_name=_PASTED_FILE_NAME,
        **_build_form_context(OptionsForm(JobOptions, {})),
    )


@pages.get("/examples/<name>.csv")
def download_example(name: str) -> Response:
    return send_from_directory(_EXAMPLES_DIRECTORY, f"{name}.csv")


@pages.post("/check")
def check_file() -> str:
    """The fields are rendered even for an unreadable file, since they can resolve the error."""
    values = get_submitted_values(JobOptions)
    dropped_options = {}
    if request.form.get("drop_missing_columns"):  # they were chosen for another sheet
        fields = _build_unchecked_form(values).build_fields()
        dropped_options = {
            name: ""
            for name, field in fields.items()
            if field.spec.names_columns and field.value and field.has_missing_choice
        }
        values = {name: value for name, value in values.items() if name not in dropped_options}
    check = None
    stimuli = []
    error = None
    try:
        job_input = prepare_upload(_get_uploaded_file(), JobOptions.from_values(values))
        check = describe_job_input(job_input)
        stimuli = list_preview_stimuli(job_input)
        form = _build_checked_form(values, check)
    except UnavailableError:  # the page offers to try again
        raise
    except StimlabError as reading_error:
        form = _build_unchecked_form(values)
        error = form.find_version_error() or reading_error
    return render_template(
        "check.html",
        check=check,
        stimuli=stimuli,
        error=error,
        dropped_options=dropped_options,
        render_message=MessageRenderer(JobOptions),
        **_build_form_context(form),
    )


@pages.post("/jobs")
def create_job() -> ResponseReturnValue:
    options = JobOptions.from_values(get_submitted_values(JobOptions))
    job_id = submit_upload(_get_uploaded_file(), options)
    if previous_job_id := request.form.get("previous_job"):
        with suppress(NotFoundError):  # it has been deleted since the form was opened
            _copy_design(previous_job_id, job_id)
    return "", 201, {"Location": url_for(".show_job", job_id=job_id)}


def _copy_design(source_job_id: str, target_job_id: str) -> None:
    """Copy the saved design, except for the values that the target's changed options supersede."""
    backend = get_backend()
    owner = get_user_id()
    source_options = status.get_job(backend, source_job_id, owner).provenance.options
    target_options = status.get_job(backend, target_job_id, owner).provenance.options
    changed_names = {
        name for name, value in source_options.items() if target_options.get(name) != value
    }
    if "ensemble" in changed_names:
        changed_names.add("model")
    design = designs.get_design(backend, source_job_id, owner)
    kept_values = {name: value for name, value in design.items() if name not in changed_names}
    designs.save_design(backend, target_job_id, owner, Analysis.from_values(kept_values))


def _parse_changes(text: str) -> dict[str, str]:
    """Parse a JSON object. On ValueError, `request.args.get` returns None."""
    changes = json.loads(text)
    if not isinstance(changes, dict):
        raise ValueError(text)
    return format_option_values(changes)


def _build_form_context(form: OptionsForm) -> dict[str, Any]:
    return {
        "fields": form.build_fields(),
        "reading_options": list(Reading.model_fields),
        "format_options": _FORMAT_OPTIONS,
        "ensembles": list_ensembles(get_backend().settings).ensembles,
    }


def _build_checked_form(values: dict[str, str], check: Check) -> OptionsForm:
    form = _build_unchecked_form(values) if check.file.sheet else OptionsForm(JobOptions, values)
    detected_values = {
        "text": ",".join(map("+".join, check.columns.text)),
        "item": "+".join(check.columns.item),
        "language": check.language,
        "sheet": check.file.sheet,
        "header": check.file.header_line is not None,
        "delimiter": check.file.delimiter,
        "encoding": check.file.encoding,
    }
    return replace(form, columns=check.columns.all, detected=format_option_values(detected_values))


def _build_unchecked_form(values: dict[str, str]) -> OptionsForm:
    """Return a form with the file's sheets and columns, as far as they can be read."""
    file = _get_uploaded_file()
    reserve_upload_memory(file)
    format_values = {name: values.get(name) for name in ("sheet", *_FORMAT_OPTIONS)}
    sheets, columns = list_sheets_and_columns(
        file.filename or "", file.stream, Reading.from_values(format_values), get_backend().settings
    )
    return OptionsForm(JobOptions, values, columns, choices={"sheet": sheets})


def _get_uploaded_file() -> FileStorage:
    file = request.files.get("file")
    if not file:
        abort(422, "Choose a file, or paste some sentences.")
    return file
