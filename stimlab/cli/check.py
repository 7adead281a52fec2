"""stimlab check."""

import sys
from collections.abc import Iterator, Mapping

from stimlab.cli.flags import FileArgument, JsonOption, expand_option_models
from stimlab.errors import Remedy
from stimlab.service.options import JobOptions
lazy from stimlab.service.settings import Settings
lazy from stimlab.service.stimuli.check import Check, FileRead, StimulusRead, describe_job_input
lazy from stimlab.service.stimuli.source import FORMAT_NAMES
lazy from stimlab.stimulus_input import read_job_input
lazy from stimlab.terminal import stdout_console, strip_control_characters

_MAX_PRINTED_STIMULI = 5
_MAX_PRINTED_SENTENCES = 5
_MAX_PRINTED_WORDS = 60


@expand_option_models
def run_check(file: FileArgument, options: JobOptions, as_json: JsonOption = False) -> None:
    """Show how a file is read and which of its words are unknown, without scoring it."""
    check = describe_job_input(read_job_input(file, options, Settings.load()))
    if as_json:
        sys.stdout.buffer.write(check.model_dump_json(indent=2).encode() + b"\n")
        return
    for line in _format_check(check):
        stdout_console.print(strip_control_characters(line), style=_get_style(line), soft_wrap=True)


def _get_style(line: str) -> str:
    if line.startswith("Warning"):
        return "yellow"
    return "" if line.startswith(" ") else "bold"


def _format_check(check: Check) -> Iterator[str]:
    yield (
        f"{check.file.name}: {check.n_stimuli:,} stimuli in {check.n_rows:,} rows, "
        f"{check.n_words:,} words"
    )
    yield _format_field("read as", _describe_file_format(check.file))
    yield _format_field("language", check.language_name)
    columns_by_role = check.columns.model_dump(exclude={"all"})
    columns_by_role["text"] = [" + ".join(names) for names in check.columns.text]
    for role, column_names in columns_by_role.items():
        if column_names:
            yield _format_field(role, ", ".join(column_names))
    yield _format_field("design", check.design.format_message(Remedy.format_flags))

    for stimulus in check.stimuli[:_MAX_PRINTED_STIMULI]:
        yield ""
        yield from _format_stimulus(stimulus)

    yield ""
    yield from _format_unknown_words(check)
    warnings = [
        warning
        for warning in check.warnings
        if warning.code != "unknown_words" or f'to "{check.ensemble}":' not in warning.message
    ]
    if warnings:
        yield ""
    for warning in warnings:
        yield f"Warning: {warning.format_message(Remedy.format_flags)}"


def _describe_file_format(file: FileRead) -> str:
    if file.format not in ("text", "workbook"):
        return FORMAT_NAMES[file.format] + (f', table "{file.sheet}"' if file.sheet else "")
    if file.sheet:
        file_format = f'sheet "{file.sheet}"'
    elif file.delimiter == "none":
        file_format = f"{file.encoding}, one column"
    else:
        file_format = f"{file.encoding}, {file.delimiter}-separated"
    unit = "in spreadsheet row" if file.sheet else "on line"
    header = f"header {unit} {file.header_line}" if file.header_line else "no header"
    return f"{file_format}, {header}"


def _format_stimulus(stimulus: StimulusRead) -> Iterator[str]:
    condition_suffix = f", {stimulus.condition}" if stimulus.condition else ""
    yield f"Row {stimulus.row} ({stimulus.location}){condition_suffix}"
    yield _format_field("words", _truncate_words(stimulus.words, " · "))
    yield _format_field("model gets", _truncate_words(stimulus.model_input.split(" ")))
    if len(stimulus.sentences) > 1:
        for number, sentence in enumerate(stimulus.sentences[:_MAX_PRINTED_SENTENCES], 1):
            yield _format_field(f"sentence {number}", _truncate_words(sentence.split()))
    if [region.region for region in stimulus.regions] != ["all"]:
        regions = [
            f"[{region.region}: {_truncate_words(region.text.split())}]"
            for region in stimulus.regions
        ]
        yield _format_field("regions", " ".join(regions))
    if stimulus.target:
        yield _format_field("target", stimulus.target)
    for baseline in stimulus.baselines:
        yield _format_field("baseline", baseline)


def _format_unknown_words(check: Check) -> Iterator[str]:
    if not check.unknown_words:
        yield f'Every word is known to "{check.ensemble}".'
        return
    totals = _format_counts(check.unknown_by_condition, prefix="by condition: ")
    yield f'Unknown to "{check.ensemble}"{totals}'
    for word in check.unknown_words:
        label = "rows" if len(word.rows) > 1 else "row"
        row_numbers = ", ".join(map(str, word.rows))
        yield f"  {word.word:<16} {label} {row_numbers}{_format_counts(word.by_condition)}"


def _format_counts(count_by_condition: Mapping[str, int], prefix: str = "") -> str:
    """Return a suffix such as " (a 1, b 2)", which is empty if there are no conditions."""
    counts = ", ".join(f"{condition} {count}" for condition, count in count_by_condition.items())
    return f" ({prefix}{counts})" if counts else ""


def _format_field(label: str, value: str) -> str:
    return f"  {label:<10} {value}"


def _truncate_words(words: list[str], separator: str = " ") -> str:
    text = separator.join(words[:_MAX_PRINTED_WORDS])
    return f"{text} ..." if len(words) > _MAX_PRINTED_WORDS else text
