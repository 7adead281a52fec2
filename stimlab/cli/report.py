"""stimlab report."""

from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
lazy from pydantic import TypeAdapter
lazy from pydantic_core import to_json

from stimlab.cli.flags import (
    DeviceOption,
    FileArgument,
    JsonOption,
    ServerOption,
    expand_option_models,
)
from stimlab.cli.remote import submit_remote_job
from stimlab.file_output import get_output_format, write_output
from stimlab.service.options import Analysis, JobOptions
lazy from stimlab import terminal
lazy from stimlab.cli.bundle import write_local_bundle
lazy from stimlab.cli.report_text import print_report
lazy from stimlab.local import run_job
lazy from stimlab.service.options.bundling import Bundling
lazy from stimlab.service.report.builder import ReportBuilder
lazy from stimlab.service.report.html import render_document
lazy from stimlab.service.report.plan import validate_analysis
lazy from stimlab.service.report.schemas import Contrast, Report
lazy from stimlab.service.settings import Settings
lazy from stimlab.stimulus_input import read_job_input

_RESOURCES = {"html": "report.html", "json": "report", "zip": "bundle.zip"}


@expand_option_models
def run_report(
    file: FileArgument,
    options: JobOptions,
    analysis: Analysis,
    output_path: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            help="A self-contained .html file with plots, .json, or a .zip bundle.",
        ),
    ] = None,
    as_json: JsonOption = False,
    device: DeviceOption = None,
    server_url: ServerOption = None,
) -> None:
    """Score a file, test whether its conditions differ, and list the items to review."""
    terminal.exit_on_sigterm()
    formats = list(_RESOURCES) if output_path and not as_json else ["json"]
    output_format = get_output_format(output_path, formats, file)
    is_printed = not output_path and not as_json
    chunks: Iterable[bytes]
    if server_url:
        with submit_remote_job(server_url, file, options, device) as job:
            chunks = list(job.stream(_RESOURCES[output_format], **analysis.get_explicit_values()))
        if is_printed:
            print_report(Report.model_validate_json(b"".join(chunks)))
            return
    elif output_path and output_format == "zip":
        bundling = Bundling(**analysis.get_explicit_values())
        write_local_bundle(file, options, bundling, output_path, device)
        return
    else:
        settings = Settings.load(device)
        job_input = read_job_input(file, options, settings)
        validate_metadata = partial(validate_analysis, job_input, options=analysis)
        with run_job(job_input, analysis, settings, validate_metadata=validate_metadata) as reader:
            builder = ReportBuilder(reader, analysis)
            if is_printed:
                print_report(builder.build_report())
                return
            if output_format == "html":
                chunks = [render_document(builder).encode(), b"\n"]
            else:
                chunks = _iterate_json_chunks(builder.build_report())
    write_output(chunks, output_path)
    if output_path:
        terminal.print_message(f"Wrote the report to {output_path}.")


def _iterate_json_chunks(report: Report) -> Iterator[bytes]:
    """Serialize the contrasts one at a time, because their JSON can take 400 MB."""
    document = to_json(report.model_copy(update={"contrasts": []}), indent=2)
    head, field, tail = document.partition(b'\n  "contrasts": [')
    yield head + field
    adapter = TypeAdapter(Contrast)
    for index, contrast in enumerate(report.contrasts):
        yield (b",\n    " if index else b"\n    ") + adapter.dump_json(contrast)
    yield tail + b"\n"
