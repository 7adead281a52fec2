"""The routes under /api/v1. A view's name is its OpenAPI operation ID, which is public."""

from typing import Any

from flask import Response, current_app, jsonify, url_for
from flask_openapi import APIBlueprint

from stimlab.service.ensembles import EnsembleList, list_ensembles
from stimlab.service.jobs import designs, status
from stimlab.service.jobs.status import Job, JobList
from stimlab.service.options import Analysis, Download, Drawing, Options, Selection
from stimlab.service.options.bundling import Bundling
from stimlab.service.report.bundle import write_bundle
from stimlab.service.report.html import render_document
from stimlab.service.report.schemas import Report
from stimlab.service.results.formats import FORMATS
from stimlab.service.results.table import ResultTable
from stimlab.service.results.vectors import write_npz
from stimlab.service.stimuli.check import Check, describe_job_input
from stimlab.service.web import errors, security
from stimlab.service.web.admission import is_client_disconnected, reserve_memory
from stimlab.service.web.api.parameters import (
    MAX_WAIT_SECONDS,
    ContinuationsQuery,
    JobPath,
    LongPollQuery,
    PaginationQuery,
    PlotPath,
    ResultsPath,
    Upload,
    check_json_body,
    merge_and_check_parameters,
)
from stimlab.service.web.context import (
    LONG_POLL_EXTENSION,
    apply_saved_design,
    get_backend,
    get_user_id,
    load_upload,
    open_report,
    open_results,
    prepare_upload,
    submit_upload,
)
from stimlab.service.web.memory_estimates import (
    estimate_bundle_bytes,
    estimate_table_bytes,
    estimate_vector_bytes,
)
from stimlab.service.web.responses import make_download_response, make_json_response, name_download
lazy from stimlab.service.report.plots import draw_plot  # matplotlib takes half a second to import

_IMAGE_MEDIA_TYPES = {"svg": "image/svg+xml", "png": "image/png"}
_BINARY_MEDIA_TYPE = "application/octet-stream"
_ZIP_MEDIA_TYPE = "application/zip"
_TABLE_MEDIA_TYPES = [table_format.media_type for table_format in FORMATS.values()]
_PROBLEM_RESPONSE: dict[str, Any] = {
    "description": "An error. `detail` gives the cause and the remedy.",
    "content": {errors.PROBLEM_MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}},
}

api = APIBlueprint(
    "api",
    __name__,
    url_prefix="/api/v1",
    abp_responses={"default": _PROBLEM_RESPONSE, "422": _PROBLEM_RESPONSE},
    abp_security=[{}, {"token": []}],
    operation_id_callback=lambda *, name, **_: name,
)
api.before_request(security.authenticate_request)
api.before_request(merge_and_check_parameters)
api.before_request(check_json_body)


def describe_file_response(*media_types: str) -> dict[str, Any]:
    """Return the OpenAPI response object of a download."""
    binary_content = {"schema": {"type": "string", "format": "binary"}}
    return {"content": dict.fromkeys(media_types, binary_content)}


@api.post("/jobs", responses={202: Job})
def create_job(form: Upload) -> Response:
    """Submit a stimulus file."""
    job_id = submit_upload(form.file, form.get_job_options())
    job = status.get_job(get_backend(), job_id, get_user_id())
    return make_json_response(job, 202, {"Location": url_for(".show_job", job_id=job.id)})


@api.get("/jobs/<job_id>", responses={200: Job})
def show_job(path: JobPath, query: LongPollQuery) -> Response:
    """A job's status, progress, warnings and provenance."""
    # A long poll past the limit returns immediately, so that polls cannot occupy every thread.
    semaphore = current_app.extensions[LONG_POLL_EXTENSION]
    is_acquired = query.wait > 0 and semaphore.acquire(blocking=False)
    wait_seconds = min(query.wait, MAX_WAIT_SECONDS) if is_acquired else 0
    try:
        job = status.get_job(
            get_backend(), path.job_id, get_user_id(), wait_seconds, is_client_disconnected
        )
    finally:
        if is_acquired:
            semaphore.release()
    return make_json_response(job)


@api.get(
    "/jobs/<job_id>/results.<format>", responses={200: describe_file_response(*_TABLE_MEDIA_TYPES)}
)
def download_results(path: ResultsPath, query: Download) -> Response:
    """A finished job's results, with a line for each span and model."""
    return _download_table(path, query)


@api.get(
    "/jobs/<job_id>/continuations.<format>",
    responses={200: describe_file_response(*_TABLE_MEDIA_TYPES)},
)
def download_continuations(path: ResultsPath, query: ContinuationsQuery) -> Response:
    """The likeliest next words at each target, of a job that was submitted with top_k."""
    return _download_table(path, Download(level="continuation", **query.get_explicit_values()))


@api.get("/jobs/<job_id>/vectors.npz", responses={200: describe_file_response(_BINARY_MEDIA_TYPE)})
def download_vectors(path: JobPath, query: Selection) -> Response:
    """Hidden states and their similarity matrix, of a job that was submitted with vectors."""
    reader = open_results(path.job_id, apply_saved_design(path.job_id, query))
    reserve_memory(estimate_vector_bytes(reader.metadata))
    download_name = name_download(reader.job.file_name, "vectors.npz")
    return make_download_response(write_npz(reader), _BINARY_MEDIA_TYPE, download_name)


@api.get("/jobs/<job_id>/file", responses={200: describe_file_response(_BINARY_MEDIA_TYPE)})
def download_file(path: JobPath, query: Options) -> Response:
    """The file that was submitted, unchanged."""
    upload = load_upload(path.job_id)
    return make_download_response(upload.content, _BINARY_MEDIA_TYPE, upload.name)


@api.get("/jobs/<job_id>/bundle.zip", responses={200: describe_file_response(_ZIP_MEDIA_TYPE)})
def download_bundle(path: JobPath, query: Bundling) -> Response:
    """The file, its options, results and report, a codebook and versions, for `stimlab rerun`."""
    options = apply_saved_design(path.job_id, query)
    reader = open_results(path.job_id, options)
    upload = load_upload(path.job_id, estimate_bundle_bytes(reader, options))
    download_name = name_download(reader.job.file_name, "bundle.zip")
    return make_download_response(
        write_bundle(reader, upload, options), _ZIP_MEDIA_TYPE, download_name
    )


@api.get("/jobs/<job_id>/design", responses={200: Analysis})
def show_design(path: JobPath, query: Options) -> Response:
    """The report options that are saved with the job."""
    return jsonify(designs.get_design(get_backend(), path.job_id, get_user_id()))


@api.put("/jobs/<job_id>/design", responses={200: Analysis})
def save_design(path: JobPath, query: Options, body: Analysis) -> Response:
    """Replace the saved options. Reports, plots and downloads use them unless they give others."""
    designs.save_design(get_backend(), path.job_id, get_user_id(), body)
    return jsonify(body.get_explicit_values())


@api.get("/jobs/<job_id>/report", responses={200: Report})
def show_report(path: JobPath, query: Analysis) -> Response:
    """Means, contrasts, ANOVAs, correlations, matching, flagged items and a methods paragraph."""
    return make_json_response(open_report(path.job_id, query).build_report())


@api.get("/jobs/<job_id>/report.html", responses={200: describe_file_response("text/html")})
def download_report(path: JobPath, query: Analysis) -> Response:
    """The report with its plots, as one file that needs no server."""
    builder = open_report(path.job_id, query)
    download_name = name_download(builder.reader.job.file_name, "report.html")
    return make_download_response(render_document(builder), "text/html", download_name)


@api.get(
    "/jobs/<job_id>/plots/<plot>.<format>",
    responses={200: describe_file_response(*_IMAGE_MEDIA_TYPES.values())},
)
def download_plot(path: PlotPath, query: Drawing) -> Response:
    """A measure by region, word, item or ensemble, a correlation, or a response's fit."""
    builder = open_report(path.job_id, query)
    reader = builder.reader
    image = draw_plot(builder, path.plot, path.format, query.measure, query.region, query.ensemble)
    measure_name = query.measure or builder.get_part(query.ensemble).observations.main_measure
    suffix = f"{path.plot}-{measure_name}.{path.format}"
    media_type = _IMAGE_MEDIA_TYPES[path.format]
    return make_download_response(image, media_type, name_download(reader.job.file_name, suffix))


@api.get("/jobs", responses={200: JobList})
def list_jobs(query: PaginationQuery) -> Response:
    """Your jobs, newest first."""
    job_list = status.list_jobs(get_backend(), get_user_id(), query.limit, query.after)
    return make_json_response(job_list)


@api.post("/jobs/<job_id>/cancel", responses={200: Job})
def cancel_job(path: JobPath, query: Options) -> Response:
    """Stop a job that has not ended."""
    return make_json_response(status.cancel_job(get_backend(), path.job_id, get_user_id()))


@api.delete("/jobs/<job_id>", responses={204: None})
def delete_job(path: JobPath, query: Options) -> Response:
    """Delete a job, with its stimuli and results."""
    status.delete_job(get_backend(), path.job_id, get_user_id())
    return Response(status=204)


@api.post("/checks", responses={200: Check})
def check_file(form: Upload) -> Response:
    """Describe how a file would be read, and which of its words are unknown. Nothing is stored."""
    job_input = prepare_upload(form.file, form.get_job_options())
    return make_json_response(describe_job_input(job_input))


@api.get("/ensembles", responses={200: EnsembleList})
def show_ensembles(query: Options) -> Response:
    """The installed ensembles, with their cards."""
    return make_json_response(list_ensembles(get_backend().settings))


def _download_table(path: ResultsPath, options: Download) -> Response:
    options = apply_saved_design(path.job_id, options)
    reader = open_results(path.job_id, options)
    table_format = FORMATS[path.format]
    table = ResultTable(reader, options)
    reserve_memory(estimate_table_bytes(table))
    chunks = table_format.write(table)
    table_name = f"{options.level}-average" if options.average else options.level
    download_name = name_download(reader.job.file_name, f"{table_name}.{path.format}")
    return make_download_response(chunks, table_format.media_type, download_name)
