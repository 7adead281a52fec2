"""stimlab suggest."""

from pathlib import Path
from typing import Annotated

import typer

from stimlab.cli.flags import DeviceOption, JsonOption, ServerOption, expand_option_models
from stimlab.cli.revision import VersionArgument, submit_jobs
from stimlab.file_output import get_output_format, write_output
from stimlab.service.options import JobOptions
from stimlab.service.options.suggestions import SuggestionOptions
lazy from stimlab import terminal
lazy from stimlab.service.notices import Notice
lazy from stimlab.service.revision.suggestion_output import (
    REVIEW_NOTE,
    list_suggestion_notices,
    write_suggestions_csv,
)


@expand_option_models
def run_suggest(
    file: VersionArgument,
    options: JobOptions,
    suggestion_options: SuggestionOptions,
    output_path: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="A .csv or .json file. By default, standard output."),
    ] = None,
    as_json: JsonOption = False,
    device: DeviceOption = None,
    server_url: ServerOption = None,
) -> None:
    """Suggest replacement targets, matched on length, frequency, part of speech and inflection."""
    terminal.exit_on_sigterm()
    output_format = get_output_format(output_path, ["json"] if as_json else ["csv", "json"], file)
    with submit_jobs([file], options, device, server_url) as (job,):
        suggestions = job.wait_for_suggestions(**suggestion_options.get_explicit_values())
    if output_format == "csv":
        content = write_suggestions_csv(suggestions, suggestion_options.verbatim)
    else:
        content = f"{suggestions.model_dump_json()}\n".encode()
    write_output([content], output_path)
    terminal.print_notices(map(Notice.model_validate, job.warnings))
    terminal.print_notices(list_suggestion_notices(suggestions))
    item_count = sum(bool(item.suggestions) for item in suggestions.items)
    terminal.print_message(
        f"Items with suggestions: {item_count:,} of {len(suggestions.items):,}, matched to "
        f'"{suggestions.match}" and scored by "{suggestions.ensemble}". {REVIEW_NOTE}'
    )
