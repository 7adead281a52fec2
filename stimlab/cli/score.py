"""stimlab score."""

from pathlib import Path
from typing import Annotated

import typer

from stimlab.cli.flags import (
    DeviceOption,
    FileArgument,
    ServerOption,
    expand_option_models,
)
from stimlab.cli.remote import submit_remote_job
from stimlab.errors import StimlabError
from stimlab.file_output import RESULT_FORMATS, get_output_format, write_output
from stimlab.service.options import Download, JobOptions, Selection, resolve_download
from stimlab.service.options.bundling import Bundling
lazy from stimlab.cli.bundle import write_local_bundle
lazy from stimlab.client import Job
lazy from stimlab.local import run_job
lazy from stimlab.service.db.job_metadata import JobMetadata
lazy from stimlab.service.notices import Notice
lazy from stimlab.service.results.formats import FORMATS
lazy from stimlab.service.results.table import ResultTable, count_result_rows
lazy from stimlab.service.results.vectors import write_npz
lazy from stimlab.service.results.xlsx import check_excel_limits
lazy from stimlab.service.settings import Settings
lazy from stimlab.stimulus_input import read_job_input
lazy from stimlab.terminal import exit_on_sigterm, print_message, print_notices


@expand_option_models
def run_score(
    file: FileArgument,
    options: JobOptions,
    download: Download,
    output_path: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            help="A .csv, .xlsx, .parquet or .npz file, or a .zip bundle. By default, CSV on "
            "standard output.",
        ),
    ] = None,
    device: DeviceOption = None,
    server_url: ServerOption = None,
) -> None:
    """Score a stimulus file. No server is needed."""
    exit_on_sigterm()
    output_format = get_output_format(output_path, RESULT_FORMATS, file)
    if output_format == "npz":
        options = options.model_copy(update={"vectors": True})
    elif options.vectors and not server_url and output_format != "zip":
        raise StimlabError(f"--vectors cannot be saved as .{output_format}. Use -o vectors.npz.")
    download = resolve_download(options, download)
    if server_url:
        with submit_remote_job(server_url, file, options, device) as job:
            _download_results(job, download, output_format, output_path)
    elif output_path and output_format == "zip":
        write_local_bundle(
            file, options, Bundling(**download.get_explicit_values()), output_path, device
        )
    else:
        _score_locally(file, options, download, output_format, output_path, device)


def _download_results(
    job: Job, download: Download, output_format: str, output_path: Path | None
) -> None:
    print_notices(map(Notice.model_validate, job.warnings))
    if output_format == "npz":
        selection = download.model_dump(include=set(Selection.model_fields))
        chunks = job.stream("vectors.npz", **selection)
    else:
        resource = "bundle.zip" if output_format == "zip" else f"results.{output_format}"
        chunks = job.stream(resource, **download.get_explicit_values())
    write_output(chunks, output_path)


def _score_locally(
    input_path: Path,
    options: JobOptions,
    download: Download,
    output_format: str,
    output_path: Path | None,
    device: str | None,
) -> None:
    settings = Settings.load(device)
    job_input = read_job_input(input_path, options, settings)

    def validate_download(metadata: JobMetadata) -> None:
        count_result_rows(metadata, download)
        if output_format == "xlsx":
            check_excel_limits(job_input, metadata, download)
        # After validation, so that an error is printed alone, and before the long computation.
        print_notices(job_input.notices)

    with run_job(job_input, download, settings, validate_metadata=validate_download) as reader:
        if output_format == "npz":
            chunks = write_npz(reader)
            description = "the vectors"
        else:
            table = ResultTable(reader, download)
            chunks = FORMATS[output_format].write(table)
            description = f"{table.row_count:,} rows"
        write_output(chunks, output_path)
    if output_path:
        print_message(f"Wrote {description} to {output_path}.")
