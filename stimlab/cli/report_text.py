"""A report as text for the terminal."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from rich.box import SIMPLE_HEAD
from rich.console import RenderableType
from rich.padding import Padding
from rich.table import Table

from stimlab import terminal
from stimlab.service.report.formatting import (
    format_interval,
    format_number,
    format_p_value,
    format_percentage,
    get_decimals,
    get_slope_decimals,
    is_primary_measure,
)
from stimlab.service.report.materials import MATERIALS_HEADINGS, format_materials_rows
from stimlab.service.report.schemas import (
    FLAG_HEADINGS,
    Contrast,
    Correlation,
    Interaction,
    Mean,
    Report,
)
from stimlab.terminal import strip_control_characters

_MAX_PRINTED_FLAGS = 8
_MAX_PRINTED_SENTENCES = 6  # for each flag
_MAX_PRINTED_ROWS = 60
_LABEL_COLUMN_COUNT = 2  # the other columns of each table are numeric


class _Section(NamedTuple):
    """One measure of one ensemble."""

    report: Report
    ensemble: str
    measure: str

    @property
    def title(self) -> str:
        has_several_ensembles = len(self.report.main_measures) > 1
        return f"{self.measure} ({self.ensemble})" if has_several_ensembles else self.measure

    def select_entries[Entry: Mean | Contrast | Interaction | Correlation](
        self, entries: Iterable[Entry]
    ) -> list[Entry]:
        """Return this section's entries, with those of the focus first."""
        key = self.ensemble, self.measure
        selected = (entry for entry in entries if (entry.ensemble, entry.measure) == key)
        return sorted(selected, key=lambda entry: entry.region != self.report.focus)


def print_report(report: Report) -> None:
    terminal.print_notices(report.warnings)
    for block in _format_report(report):
        terminal.stdout_console.print(block)


def _format_report(report: Report) -> Iterator[RenderableType]:
    yield from map(strip_control_characters, report.summary)
    if all(notice.code != "design" for notice in report.warnings):
        yield from ("", strip_control_characters(report.design))
    yield from _format_predictions(report)
    yield from _format_fits(report)
    for ensemble, main_measure in report.main_measures.items():
        measures = dict.fromkeys(mean.measure for mean in report.means if mean.ensemble == ensemble)
        for measure in dict.fromkeys([main_measure, *filter(is_primary_measure, measures)]):
            section = _Section(report, ensemble, measure)
            yield from _format_means(section)
            yield from _format_effects(section)
            yield from _format_correlations(section)
    yield from format_table(
        "Materials", MATERIALS_HEADINGS, format_materials_rows(report.materials)
    )
    yield from _format_flags(report)
    yield from ("", "For plots, ANOVAs, every measure and a methods paragraph, add -o report.html.")


def _format_predictions(report: Report) -> Iterator[RenderableType]:
    rows = [
        (
            prediction.ensemble,
            prediction.formula,
            format_percentage(prediction.accuracy),
            format_percentage(prediction.sd),
        )
        for prediction in report.predictions
    ]
    return format_table("Predictions", ["Ensemble", "Formula", "Accuracy", "SD of models"], rows)


def _format_fits(report: Report) -> Iterator[RenderableType]:
    rows = [
        (
            fit.response,
            fit.ensemble,
            format_number(fit.coefficient, get_slope_decimals(fit)),
            format_interval(fit, get_slope_decimals(fit)),
            format_number(fit.delta_log_likelihood, 1),
            format_number(fit.cv_delta_log_likelihood, 1),
            format_p_value(fit.cv_p),
        )
        for fit in report.fits
    ]
    headers = ["Response", "Ensemble", "Slope", "95% CI", "Gain", "Held out", "p"]
    return format_table("Regressions on surprisal, with gains in nats", headers, rows)


def _format_means(section: _Section) -> Iterator[RenderableType]:
    decimals = get_decimals(section.measure)
    rows = [
        (
            mean.region,
            mean.condition,
            format_number(mean.mean, decimals),
            format_interval(mean, decimals),
            str(mean.n_items),
        )
        for mean in section.select_entries(section.report.means)
    ]
    headers = ["Region", "Condition", "Mean", "95% CI", "Items"]
    return format_table(f"Mean {section.title}", headers, rows)


def _format_effects(section: _Section) -> Iterator[RenderableType]:
    decimals = get_decimals(section.measure)
    effects: list[Contrast | Interaction] = [
        *section.report.contrasts,
        *section.report.interactions,
    ]
    rows = [
        (
            effect.region,
            effect.title,
            format_number(effect.estimate, decimals),
            format_interval(effect, decimals),
            format_p_value(effect.p_holm),
            str(effect.n_items),
        )
        for effect in section.select_entries(effects)
    ]
    headers = ["Region", "Contrast", "Estimate", "95% CI", "Holm p", "Items"]
    return format_table(f"Contrasts in {section.title}", headers, rows)


def _format_correlations(section: _Section) -> Iterator[RenderableType]:
    rows = [
        (
            correlation.region,
            f"{correlation.column}, over {correlation.over}",
            format_number(correlation.r),
            format_interval(correlation),
            format_p_value(correlation.p),
            format_number(correlation.partial_r),
            str(correlation.n),
        )
        for correlation in section.select_entries(section.report.correlations)
    ]
    headers = ["Region", "Column", "r", "95% CI", "p", "Partial r", "n"]
    return format_table(f"Correlations with {section.title}", headers, rows)


def _format_flags(report: Report) -> Iterator[RenderableType]:
    if report.flags:
        yield from ("", "Items to look at again")
    for flag in report.flags[:_MAX_PRINTED_FLAGS]:
        reason = FLAG_HEADINGS[flag.code].lower()
        if len(report.main_measures) > 1:
            reason += f", with {', '.join(flag.ensembles)}"
        yield indent_text(f"{flag.label} ({reason}): {flag.message}", 2)
        for sentence in flag.sentences[:_MAX_PRINTED_SENTENCES]:
            yield indent_text(f"{sentence.condition or f'row {sentence.row}'}: {sentence.text}", 6)
        if len(flag.sentences) > _MAX_PRINTED_SENTENCES:
            yield indent_text(f"and {len(flag.sentences) - _MAX_PRINTED_SENTENCES} more.", 6)
    if len(report.flags) > _MAX_PRINTED_FLAGS:
        yield indent_text(f"and {len(report.flags) - _MAX_PRINTED_FLAGS:,} more flags.", 2)


def indent_text(text: str, width: int) -> Padding:
    return Padding.indent(strip_control_characters(text), width)


def format_table(
    title: str, headers: Sequence[str], rows: Sequence[Sequence[str]]
) -> Iterator[RenderableType]:
    """Yield a blank line, `title` and the table, or nothing if `rows` is empty."""
    if not rows:
        return
    table = Table(box=SIMPLE_HEAD, show_edge=False, collapse_padding=True)
    for index, header in enumerate(headers):
        is_numeric = index >= _LABEL_COLUMN_COUNT
        table.add_column(
            header, justify="right" if is_numeric else "left", overflow="fold", no_wrap=is_numeric
        )
    for row in rows[:_MAX_PRINTED_ROWS]:
        table.add_row(*map(strip_control_characters, row))
    yield from ("", strip_control_characters(title), table)
    if len(rows) > _MAX_PRINTED_ROWS:
        yield f"The first {_MAX_PRINTED_ROWS} of {len(rows):,} rows. --json has all of them."
