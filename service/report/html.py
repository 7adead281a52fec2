"""The report as HTML: a fragment for the pages, or a standalone document."""

import base64
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import Protocol

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from stimlab.service.measures.registry import Measure
from stimlab.service.notices import Notice
from stimlab.service.report import formatting, materials, summary
from stimlab.service.report.builder import ReportBuilder
from stimlab.service.report.matching import COVARIATE_LABELS
from stimlab.service.report.schemas import FLAG_HEADINGS, Anova, Correlation, Effect, Mean, Report
lazy from stimlab.service.report.plots import draw_plot  # matplotlib takes 0.5 s to import

STATIC_DIRECTORY = Path(__file__).parent / "static"
# The pages extend this environment. It escapes every value.
ENVIRONMENT = Environment(
    loader=FileSystemLoader([Path(__file__).parent / "templates", STATIC_DIRECTORY]),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
ENVIRONMENT.filters |= {
    "format_p_value": formatting.format_p_value,
    "format_number": formatting.format_number,
    "format_interval": formatting.format_interval,
    "format_percentage": formatting.format_percentage,
    "split_evidence": summary.split_evidence,
    "get_decimals": formatting.get_decimals,
    "get_slope_decimals": formatting.get_slope_decimals,
    "get_measure_noun": formatting.get_measure_noun,
    "format_count": formatting.format_count,
}


class PlotUrlGetter(Protocol):
    def __call__(self, plot: str, measure: str, image_format: str, /, **options: str) -> str:
        """`options` are further `Drawing` options."""


@dataclass
class _MeasureSection:
    """The entries of one measure of one ensemble."""

    ensemble: str
    measure: Measure
    is_main: bool
    effects: list[Effect] = field(default_factory=list)
    means: list[Mean] = field(default_factory=list)
    anova: list[Anova] = field(default_factory=list)
    correlations: list[Correlation] = field(default_factory=list)


def _build_sections(builder: ReportBuilder, report: Report) -> dict[str, list[_MeasureSection]]:
    """Return each ensemble's sections, with that of its main measure first."""
    sections_by_ensemble = {}
    sections: dict[tuple[str | None, str], _MeasureSection] = {}
    for part in builder.parts:
        observations = part.observations
        ensemble = observations.ensemble
        for name, measure in observations.measures.items():
            is_main = name == observations.main_measure
            sections[ensemble, name] = _MeasureSection(ensemble, measure, is_main)
        sections_by_ensemble[ensemble] = sorted(
            (sections[ensemble, name] for name in observations.measures),
            key=lambda section: (not section.is_main, not section.measure.is_primary),
        )
    for effect in chain(report.contrasts, report.interactions):
        sections[effect.ensemble, effect.measure].effects.append(effect)
    for mean in report.means:
        sections[mean.ensemble, mean.measure].means.append(mean)
    for test in report.anova:
        sections[test.ensemble, test.measure].anova.append(test)
    for correlation in report.correlations:
        sections[correlation.ensemble, correlation.measure].correlations.append(correlation)
    return sections_by_ensemble


def render_findings(
    builder: ReportBuilder,
    get_plot_url: PlotUrlGetter,
    document_url: str | None = None,
    get_item_url: Callable[[str], str] | None = None,
    format_notice: Callable[[Notice], str] = attrgetter("message"),
) -> str:
    """Render the fragment that links to `document_url`, or without one the document itself.

    The result of `format_notice` is escaped, unless it is `Markup`.
    """
    report = builder.build_report()
    return ENVIRONMENT.get_template("findings.html" if document_url else "document.html").render(
        report=report,
        sections=_build_sections(builder, report),
        replications=[
            *report.group_headlines(report.contrasts),
            *report.group_headlines(report.interactions),
        ],
        has_paired_comparisons=bool(builder.design.paired_comparisons),
        materials_headings=materials.MATERIALS_HEADINGS,
        materials_rows=materials.format_materials_rows(report.materials),
        covariate_labels=COVARIATE_LABELS,
        flag_headings=FLAG_HEADINGS,
        get_plot_url=get_plot_url,
        get_item_url=get_item_url,
        format_notice=format_notice,
        document_url=document_url,
    )


def render_document(builder: ReportBuilder) -> str:
    """Return a self-contained HTML file, with every plot that the page has."""

    def embed_plot(plot: str, measure: str, _image_format: str, /, **options: str) -> str:
        image = base64.b64encode(draw_plot(builder, plot, "svg", measure, **options)).decode()
        return f"data:image/svg+xml;base64,{image}"

    return render_findings(builder, embed_plot)
