"""stimlab select, stimlab compare and stimlab lists."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated

import typer

from stimlab.cli.flags import (
    DeviceOption,
    FileArgument,
    JsonOption,
    ServerOption,
    expand_option_models,
)
from stimlab.cli.remote import submit_remote_job
from stimlab.errors import StimlabError
from stimlab.file_output import get_output_format, write_output
from stimlab.service.options import Analysis, JobOptions, Reading
from stimlab.service.options.revision import ListOptions, SelectionOptions
lazy from stimlab import terminal
lazy from stimlab.cli import revision_text
lazy from stimlab.client import Client, Job
lazy from stimlab.list_output import read_list_archive, write_list_files
lazy from stimlab.service.jobs.uploads import UploadedFile
lazy from stimlab.service.revision.lists import build_list_files
lazy from stimlab.service.revision.schemas import ItemSelection, VersionComparison
lazy from stimlab.service.revision.selection_output import (
    diagnose_selection_csv,
    write_selection_csv,
)
lazy from stimlab.service.settings import Settings

VersionArgument = Annotated[
    Path, typer.Argument(help="A stimulus file, or with --server the id of a job.")
]


@expand_option_models
def run_select(
    file: FileArgument,
    options: JobOptions,
    selection_options: SelectionOptions,
    output_path: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="A .csv or .json file. By default, standard output."),
    ] = None,
    as_json: JsonOption = False,
    device: DeviceOption = None,
    server_url: ServerOption = None,
) -> None:
    """Select the items of a pool whose conditions are best matched."""
    terminal.exit_on_sigterm()
    output_format = get_output_format(output_path, ["json"] if as_json else ["csv", "json"], file)
    with submit_jobs([file], options, device, server_url) as (job,):
        content = b"".join(job.stream("selection", **selection_options.get_explicit_values()))
    selection = ItemSelection.model_validate_json(content)
    if output_format == "csv":
        content = write_selection_csv(selection, selection_options.verbatim)
        selection.warnings += diagnose_selection_csv(selection, selection_options.verbatim)
    write_output([content], output_path)
    revision_text.print_selection(selection)
    if output_path:
        terminal.print_message(f"Wrote {len(selection.rows):,} rows to {output_path}.")


@expand_option_models
def run_compare(
    old: VersionArgument,
    new: VersionArgument,
    options: JobOptions,
    analysis: Analysis,
    as_json: JsonOption = False,
    device: DeviceOption = None,
    server_url: ServerOption = None,
) -> None:
    """Show the stimuli, contrasts and flags that differ between two versions of the materials."""
    terminal.exit_on_sigterm()
    with submit_jobs([old, new], options, device, server_url) as (old_job, new_job):
        old_job.wait()
        values = analysis.get_explicit_values()
        content = b"".join(new_job.stream("comparison", old=old_job.id, **values))
    if as_json:
        write_output([content], None)
    else:
        revision_text.print_comparison(VersionComparison.model_validate_json(content))


@expand_option_models
def run_lists(
    file: FileArgument,
    reading: Reading,
    options: ListOptions,
    output_directory: Annotated[
        Path, typer.Option("--output", "-o", help="The directory to write the lists to.")
    ],
    fillers: Annotated[
        Path | None, typer.Option(help="A file of fillers, which every list includes.")
    ] = None,
    server_url: ServerOption = None,
) -> None:
    """Build Latin-square lists with fillers, in constrained random order. Nothing is scored."""
    terminal.exit_on_sigterm()
    reading_values = reading.get_explicit_values()
    if server_url:
        with submit_jobs([file], JobOptions(**reading_values), None, server_url) as (job,):
            files = read_list_archive(job.stream_lists(fillers, **options.get_explicit_values()))
    else:
        settings = Settings.load()

        def load_file(path: Path, values: dict[str, object]) -> UploadedFile:
            with path.open("rb") as stream:  # the reader refuses what exceeds the limit
                return UploadedFile(path.name, stream.read(settings.max_file_bytes + 1), values)

        filler_upload = load_file(fillers, {}) if fillers else None
        files = build_list_files(load_file(file, reading_values), filler_upload, options, settings)
    for name in files:
        for input_path in filter(None, [file, fillers]):
            if (output_directory / name).resolve() == input_path.resolve():
                raise StimlabError(f"The lists would overwrite {input_path}. Give -o another name.")
    revision_text.print_lists(write_list_files(files, output_directory))
    terminal.print_message(f"Wrote {', '.join(files)} to {output_directory}.")


@contextmanager
def submit_jobs(
    paths: list[Path], options: JobOptions, device: str | None, server_url: str | None
) -> Iterator[list[Job]]:
    """Yield a job for each path. On a server, a job's id may stand for a file."""
    job_ids = [path for path in paths if re.fullmatch(r"[\w-]+", str(path)) and not path.exists()]
    file_option_names = options.get_explicit_values().keys() - Analysis.model_fields.keys()
    if server_url and job_ids == paths and file_option_names:
        flag = min(file_option_names).replace("_", "-")
        raise StimlabError(
            f"--{flag} applies to a file, but {paths[0]} is not one, and is read as the id of a "
            "job. Remove the option, or give the file."
        )
    with ExitStack() as stack:
        client = stack.enter_context(Client(server_url) if server_url else Client.local(device))
        jobs = []
        for path in paths:
            if not server_url:
                jobs.append(client.submit(path, **options.get_explicit_values()))
            elif path in job_ids:
                jobs.append(client.job(str(path)))
            else:
                remote_job = submit_remote_job(server_url, path, options, device)
                jobs.append(stack.enter_context(remote_job))
        yield jobs
