"""The Select, Compare and Lists tabs.

A tab shows its result once its required option is set. The result contains its download, so the
file is always the one that the page describes. Nothing is stored.
"""

from base64 import b64encode
from collections.abc import Callable
from typing import Any

from flask import request

from stimlab.errors import StimlabError, UnavailableError
from stimlab.service.jobs.designs import get_design
from stimlab.service.jobs.status import Job, list_jobs
from stimlab.service.options import Options, Selection
from stimlab.service.options.revision import (
    LIST_FORMAT_NAMES,
    ComparisonOptions,
    ListOptions,
    SelectionOptions,
)
from stimlab.service.report.schemas import FLAG_HEADINGS
from stimlab.service.results.reader import ResultReader
from stimlab.service.revision import comparison_output, selection_output
from stimlab.service.revision.lists import build_archive
from stimlab.service.revision.schemas import LIST_SUMMARY_FILE_NAME, ListSummary
from stimlab.service.web.context import get_backend, get_user_id, open_results
from stimlab.service.web.pages.blueprint import pages
from stimlab.service.web.pages.forms import OptionsForm, get_submitted_values
from stimlab.service.web.pages.messages import MessageRenderer
from stimlab.service.web.pages.option_specs import format_option_values
from stimlab.service.web.pages.renderer import render_template
from stimlab.service.web.responses import name_download
from stimlab.service.web.revision import build_job_lists, compare_jobs, select_job_items

_MAX_LISTED_JOBS = 200


@pages.route("/jobs/<job_id>/selection", methods=["GET", "POST"])
def show_selection(job_id: str) -> str:
    reader = open_results(job_id, Selection())

    def compute_result(options: SelectionOptions) -> dict[str, Any]:
        selection = select_job_items(job_id, options)
        selection.warnings += selection_output.diagnose_selection_csv(selection, options.verbatim)
        content = selection_output.write_selection_csv(selection, options.verbatim)
        return {
            "selection": selection,
            "headings": selection_output.BALANCE_HEADINGS,
            "rows": selection_output.format_balance_rows(selection),
            "download_url": _build_data_url(content, "text/csv"),
            "download_name": name_download(reader.job.file_name, "selection.csv"),
        }

    values = _read_form_values(job_id, SelectionOptions)
    return _render_tab("selection.html", reader, SelectionOptions, values, "count", compute_result)


@pages.route("/jobs/<job_id>/comparison", methods=["GET", "POST"])
def show_comparison(job_id: str) -> str:
    """By default, the job is compared with the previous one that has the same file name."""
    reader = open_results(job_id, Selection())
    jobs = list_jobs(get_backend(), get_user_id(), _MAX_LISTED_JOBS, "").jobs
    other_jobs = [job for job in jobs if job.status == "done" and job.id != job_id]

    def compute_result(options: ComparisonOptions) -> dict[str, Any]:
        comparison = compare_jobs(job_id, options)
        return {
            "comparison": comparison,
            "headings": comparison_output.CONTRAST_HEADINGS,
            "tables": comparison_output.format_contrast_tables(comparison),
            "flag_groups": comparison_output.group_flags(comparison),
        }

    values = get_submitted_values(ComparisonOptions)
    if request.method == "GET" and (previous_job := _find_previous_job(reader.job, other_jobs)):
        values.setdefault("old", previous_job.id)
    return _render_tab(
        "comparison.html",
        reader,
        ComparisonOptions,
        values,
        "old",
        compute_result,
        other_jobs=other_jobs,
        flag_headings=FLAG_HEADINGS,
    )


@pages.route("/jobs/<job_id>/lists", methods=["GET", "POST"])
def show_lists(job_id: str) -> str:
    reader = open_results(job_id, Selection())
    filler_file = request.files.get("fillers")

    def compute_result(options: ListOptions) -> dict[str, Any]:
        files = build_job_lists(job_id, filler_file, options)
        return {
            "lists": ListSummary.model_validate_json(files[LIST_SUMMARY_FILE_NAME]),
            "download_url": _build_data_url(build_archive(files), "application/zip"),
            "download_name": name_download(reader.job.file_name, f"lists-{options.format}.zip"),
        }

    return _render_tab(
        "lists.html",
        reader,
        ListOptions,
        _read_form_values(job_id, ListOptions),
        "format",
        compute_result,
        format_names=LIST_FORMAT_NAMES,
        has_filler_file=bool(filler_file),
    )


def _read_form_values(job_id: str, options_class: type[Options]) -> dict[str, str]:
    """The fields show the saved design wherever it applies."""
    design = get_design(get_backend(), job_id, get_user_id())
    saved_values = {name: design[name] for name in options_class.model_fields if name in design}
    return format_option_values(saved_values) | get_submitted_values(options_class)


def _render_tab[TabOptions: Options](
    template_name: str,
    reader: ResultReader,
    options_class: type[TabOptions],
    values: dict[str, str],
    required_option: str,
    compute_result: Callable[[TabOptions], dict[str, Any]],
    **context: Any,
) -> str:
    result = None
    error = None
    if required_option in values:
        try:
            result = compute_result(options_class.from_values(values))
        except UnavailableError:  # the page offers to try again
            raise
        except StimlabError as options_error:
            error = options_error
    layout = reader.metadata.columns
    columns = [name for index, name in enumerate(layout.names) if index not in layout.scored]
    return render_template(
        template_name,
        job=reader.job,
        values=values,
        fields=OptionsForm(options_class, values, columns).build_fields(),
        result=result,
        error=error,
        render_message=MessageRenderer(options_class, reader.job.id),
        **context,
    )


def _find_previous_job(job: Job, other_jobs: list[Job]) -> Job | None:
    """`other_jobs` has the newest first."""
    earlier_jobs = (other for other in other_jobs if other.created_at < job.created_at)
    return next((other for other in earlier_jobs if other.file_name == job.file_name), None)


def _build_data_url(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{b64encode(content).decode()}"
