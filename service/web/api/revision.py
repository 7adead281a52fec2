"""The routes that select a job's items, compare it with another, and build its lists."""

from flask import Response
from flask_openapi import FileStorage
from pydantic import field_validator

from stimlab.service.jobs.status import get_job
from stimlab.service.options.revision import ComparisonOptions, ListOptions, SelectionOptions
from stimlab.service.revision.lists import build_archive
from stimlab.service.revision.schemas import ItemSelection, VersionComparison
from stimlab.service.revision.selection_output import write_selection_csv
from stimlab.service.web.api.parameters import JobPath
from stimlab.service.web.api.views import api, describe_file_response
from stimlab.service.web.context import get_backend, get_user_id
from stimlab.service.web.responses import make_download_response, make_json_response, name_download
from stimlab.service.web.revision import build_job_lists, compare_jobs, select_job_items

_ZIP_MEDIA_TYPE = "application/zip"


class ListForm(ListOptions):
    fillers: FileStorage | None = None
    """A file of fillers, which every list includes."""

    @field_validator("fillers")
    @classmethod
    def _reject_text_value(cls, file: FileStorage | None) -> FileStorage | None:
        if isinstance(file, str):
            raise ValueError("send the file itself, as in curl -F fillers=@fillers.csv")
        return file


@api.get("/jobs/<job_id>/lists.zip", responses={200: describe_file_response(_ZIP_MEDIA_TYPE)})
def download_lists(path: JobPath, query: ListOptions) -> Response:
    """Latin-square lists in constrained random order. The job need not be finished."""
    return _make_lists_response(path.job_id, None, query)


@api.post("/jobs/<job_id>/lists.zip", responses={200: describe_file_response(_ZIP_MEDIA_TYPE)})
def download_lists_with_fillers(path: JobPath, form: ListForm) -> Response:
    """The lists, with a file of fillers. Nothing is stored."""
    options = ListOptions.model_validate(form.model_dump(exclude={"fillers"}))
    return _make_lists_response(path.job_id, form.fillers, options)


@api.get("/jobs/<job_id>/selection", responses={200: ItemSelection})
def show_selection(path: JobPath, query: SelectionOptions) -> Response:
    """The best-matched items of a finished job, their rows, and the balance before and after."""
    return make_json_response(select_job_items(path.job_id, query))


@api.get("/jobs/<job_id>/selection.csv", responses={200: describe_file_response("text/csv")})
def download_selection(path: JobPath, query: SelectionOptions) -> Response:
    """The file's own rows for the best-matched items."""
    content = write_selection_csv(select_job_items(path.job_id, query), query.verbatim)
    return make_download_response(content, "text/csv", _name_download(path.job_id, "selection.csv"))


@api.get("/jobs/<job_id>/comparison", responses={200: VersionComparison})
def show_comparison(path: JobPath, query: ComparisonOptions) -> Response:
    """The stimuli, contrasts and flags that differ between an earlier job and this one."""
    return make_json_response(compare_jobs(path.job_id, query))


def _make_lists_response(
    job_id: str, fillers: FileStorage | None, options: ListOptions
) -> Response:
    archive = build_archive(build_job_lists(job_id, fillers, options))
    download_name = _name_download(job_id, f"lists-{options.format}.zip")
    return make_download_response(archive, _ZIP_MEDIA_TYPE, download_name)


def _name_download(job_id: str, suffix: str) -> str:
    return name_download(get_job(get_backend(), job_id, get_user_id()).file_name, suffix)
