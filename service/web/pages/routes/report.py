"""The Report tab, and the form that sets the job's design."""

from typing import Any

from flask import request, url_for
from flask.typing import ResponseReturnValue
from werkzeug.utils import redirect

from stimlab.errors import StimlabError, UnavailableError
from stimlab.service.jobs.designs import get_design, save_design
from stimlab.service.options import Analysis, Drawing, Selection
from stimlab.service.report.builder import ReportBuilder
from stimlab.service.report.html import render_document, render_findings
from stimlab.service.results.reader import ResultReader
from stimlab.service.web.context import get_backend, get_user_id, open_report, open_results
from stimlab.service.web.pages.blueprint import pages
from stimlab.service.web.pages.ensemble_choices import list_model_choices, list_surprisal_parts
from stimlab.service.web.pages.forms import Field, OptionsForm, get_submitted_values
from stimlab.service.web.pages.messages import MessageRenderer
from stimlab.service.web.pages.option_specs import format_option_values
from stimlab.service.web.pages.renderer import render_template
from stimlab.service.web.responses import make_download_response, name_download


@pages.get("/jobs/<job_id>/report")
def show_report(job_id: str) -> str:
    """The findings are fetched separately, so that a large job's page loads quickly."""
    reader = open_results(job_id, Selection())
    values = _read_saved_values(job_id)
    return render_template(
        "report.html",
        job=reader.job,
        has_surprisal=bool(list_surprisal_parts(reader)),
        values=values,
        fields=_build_design_form(reader, values, None).build_fields(),
        findings=None,
        error=None,
    )


@pages.route("/jobs/<job_id>/findings", methods=["GET", "POST"])
def show_findings(job_id: str) -> str:
    """A POST has a design, which is saved with the job if it gives a report."""
    reader = open_results(job_id, Selection())
    is_new_design = request.method == "POST"
    values = get_submitted_values(Analysis) if is_new_design else _read_saved_values(job_id)
    render_message = MessageRenderer(Analysis, job_id)
    builder = None
    findings = None
    error = None
    try:
        options = Analysis.from_values(values)
        # With every field marked as set, the previous design fills in none.
        builder = open_report(job_id, options.model_copy(update=options.model_dump()))
        findings = _render_findings(builder, render_message)
        if is_new_design:
            save_design(get_backend(), job_id, get_user_id(), options)
    except UnavailableError:  # the page offers to try again
        raise
    except StimlabError as design_error:
        error = design_error
    return render_template(
        "findings_fragment.html",
        job=reader.job,
        plots=_list_regional_plots(builder) if builder and findings else [],
        plot_fields=_build_plot_fields(builder) if builder else [],
        fields=_build_design_form(reader, values, builder).build_fields(),
        findings=findings,
        error=error,
        render_message=render_message,
    )


@pages.get("/jobs/<job_id>/report.html")
def download_report(job_id: str) -> ResponseReturnValue:
    """Unlike the API, this leads from an error to the Report tab, which has its remedies."""
    try:
        builder = open_report(job_id, Analysis())
        document = render_document(builder)
    except StimlabError:
        return redirect(url_for(".show_report", job_id=job_id))
    download_name = name_download(builder.reader.job.file_name, "report.html")
    return make_download_response(document, "text/html", download_name)


def _read_saved_values(job_id: str) -> dict[str, str]:
    return format_option_values(get_design(get_backend(), job_id, get_user_id()))


def _render_findings(builder: ReportBuilder, render_message: MessageRenderer) -> str:
    job_id = builder.reader.job.id
    # A plot's URL has the design, so that the browser loads it again when the design changes.
    url_values: dict[str, Any] = {"job_id": job_id, **builder.options.get_explicit_values()}

    def get_plot_url(plot: str, measure: str, image_format: str, /, **options: str) -> str:
        plot_values: dict[str, Any] = url_values | options | {"measure": measure}
        return url_for("api.download_plot", plot=plot, format=image_format, **plot_values)

    def get_item_url(item: str) -> str:
        return url_for(".show_stimuli", job_id=job_id, item=item)

    document_url = url_for(".download_report", job_id=job_id)
    return render_findings(builder, get_plot_url, document_url, get_item_url, render_message)


def _build_design_form(
    reader: ResultReader, values: dict[str, str], builder: ReportBuilder | None
) -> OptionsForm:
    layout = reader.metadata.columns
    columns = [name for index, name in enumerate(layout.names) if index not in layout.scored]
    choices = {"model": list_model_choices(reader)}
    detected_values = {"language": reader.language}
    if builder:
        observations = builder.observations
        choices["regions"] = observations.regions
        choices["predict"] = [
            f"({observations.focus};%{comparison.a}%) {operator} "
            f"({observations.focus};%{comparison.b}%)"
            for comparison in builder.design.paired_comparisons
            if not comparison.is_main_effect
            for operator in "><"
        ]
        choices["correlate"] = [
            f"{measure}@{region}"
            for measure in _list_measures(builder)
            for region in observations.regions
        ]
        detected_values |= {
            "factors": ",".join(builder.design.factors),
            "item": "+".join(builder.design.item_columns),
        }
    return OptionsForm(Analysis, values, columns, choices, detected_values)


def _list_measures(builder: ReportBuilder) -> list[str]:
    names = (name for part in builder.parts for name in part.observations.measures)
    return list(dict.fromkeys(names))


def _list_regional_plots(builder: ReportBuilder) -> list[tuple[str, str]]:
    """Return the name and the label of each plot that shows one region of this report."""
    plots = []
    if builder.design.paired_comparisons:
        plots.append(("items", "Each item's effect"))
        if len(builder.parts) > 1:
            plots.append(("ensembles", "Each ensemble's effect"))
    if builder.options.correlate:
        plots.append(("correlation", "The correlation"))
    return plots


def _build_plot_fields(builder: ReportBuilder) -> list[Field]:
    choices = {
        "measure": _list_measures(builder),
        "region": builder.observations.regions,
        "ensemble": [part.observations.ensemble for part in builder.parts],
    }
    fields = OptionsForm(Drawing, {}, choices=choices).build_fields()
    return [field for name, field in fields.items() if name not in Analysis.model_fields]
