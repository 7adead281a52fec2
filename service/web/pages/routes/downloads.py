"""The Downloads tab: the common tables, and a form for any other."""

from typing import Any

from flask import request

from stimlab.errors import StimlabError
from stimlab.service.jobs.uploads import get_uploaded_file_size
from stimlab.service.options import Download, Selection
from stimlab.service.results.table import count_result_rows
from stimlab.service.results.xlsx import MAX_EXCEL_ROWS
from stimlab.service.web.context import apply_saved_design, get_backend, get_user_id, open_results
from stimlab.service.web.pages.blueprint import pages
from stimlab.service.web.pages.ensemble_choices import (
    has_report,
    list_model_choices,
    list_surprisal_parts,
)
from stimlab.service.web.pages.forms import OptionsForm, get_submitted_values
from stimlab.service.web.pages.messages import MessageRenderer
from stimlab.service.web.pages.option_specs import format_option_values
from stimlab.service.web.pages.renderer import render_template


@pages.route("/jobs/<job_id>/downloads", methods=["GET", "POST"])
def show_downloads(job_id: str) -> str:
    """A POST has the options of the custom table, and stores nothing."""
    reader = open_results(job_id, Selection())
    models = list_model_choices(reader)

    saved_selection = apply_saved_design(job_id, Selection())
    saved_values = format_option_values(saved_selection.get_explicit_values())

    def count_rows(download_values: dict[str, Any]) -> int:
        # Lags add only columns.
        options = Download.from_values(saved_values | download_values | {"lags": 0})
        return count_result_rows(reader.metadata, options)

    values = get_submitted_values(Download) if request.method == "POST" else saved_values
    error = None
    try:
        count_result_rows(reader.metadata, Download.from_values(values))
    except StimlabError as options_error:
        error = options_error
    return render_template(
        "downloads.html",
        job=reader.job,
        job_options=reader.metadata.options,
        has_report=has_report(reader),
        has_upload=get_uploaded_file_size(get_backend(), job_id, get_user_id()) is not None,
        has_surprisal=bool(list_surprisal_parts(reader)),
        count_rows=count_rows,
        max_excel_rows=MAX_EXCEL_ROWS,
        values=values,
        saved_values=saved_values,
        # A blank parameter overrides the saved design.
        custom_values=dict.fromkeys(saved_values, "") | values,
        fields=OptionsForm(Download, values, choices={"model": models}).build_fields(),
        error=error,
        render_message=MessageRenderer(Download, job_id),
    )
