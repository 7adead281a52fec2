"""A selection, a comparison or a set of lists as text for the terminal."""

from collections.abc import Iterator

from rich.console import RenderableType

from stimlab import terminal
from stimlab.cli.report_text import format_table, indent_text
from stimlab.service.report.formatting import format_number
from stimlab.service.report.schemas import FLAG_HEADINGS
from stimlab.service.revision import comparison_output, selection_output
from stimlab.service.revision.schemas import (
    ItemSelection,
    ListSummary,
    StimulusVersion,
    VersionComparison,
)

_MAX_PRINTED_ENTRIES = 30


def print_lists(summary: ListSummary) -> None:
    terminal.print_notices(summary.warnings)
    for sentence in summary.summary:
        terminal.print_message(sentence)


def print_selection(selection: ItemSelection) -> None:
    """Print to standard error, because standard output may hold the rows."""
    terminal.print_notices(selection.warnings)
    for sentence in selection.summary:
        terminal.print_message(sentence)
    rows = selection_output.format_balance_rows(selection)
    for block in format_table("Condition means", selection_output.BALANCE_HEADINGS, rows):
        terminal.stderr_console.print(block)


def print_comparison(comparison: VersionComparison) -> None:
    terminal.print_notices(comparison.warnings)
    for block in _format_comparison(comparison):
        terminal.stdout_console.print(block)


def _format_comparison(comparison: VersionComparison) -> Iterator[RenderableType]:
    yield from comparison.summary
    if comparison.stimuli:
        yield from ("", f"Stimuli, with {comparison.measure} ({comparison.ensemble})")
    for change in comparison.stimuli[:_MAX_PRINTED_ENTRIES]:
        yield indent_text(f"{change.label}: {change.change}", 2)
        for label, version in (("old", change.old), ("new", change.new)):
            if version:
                yield indent_text(f"{label}: {_format_stimulus(version)}", 6)
    yield from _format_remainder(len(comparison.stimuli))
    for title, rows in comparison_output.format_contrast_tables(comparison).items():
        yield from format_table(title, comparison_output.CONTRAST_HEADINGS, rows)
    for heading, flags in comparison_output.group_flags(comparison).items():
        yield from ("", heading)
        for flag in flags[:_MAX_PRINTED_ENTRIES]:
            kind = FLAG_HEADINGS[flag.code].lower()
            yield indent_text(f"{flag.label} ({kind}): {flag.message}", 2)
        yield from _format_remainder(len(flags))


def _format_stimulus(version: StimulusVersion) -> str:
    text = version.text
    if version.target_span:
        start, end = version.target_span
        text = f"{text[:start]}*{text[start:end]}*{text[end:]}"
    return text if version.value is None else f"{text} ({format_number(version.value)})"


def _format_remainder(entry_count: int) -> Iterator[RenderableType]:
    if entry_count > _MAX_PRINTED_ENTRIES:
        omitted_count = entry_count - _MAX_PRINTED_ENTRIES
        yield indent_text(f"and {omitted_count:,} more. --json has all of them.", 2)
