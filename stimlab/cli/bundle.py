"""Score a file in this process, and save the job as a bundle."""

import io
from pathlib import Path

from stimlab.bundles.archive import open_archive
from stimlab.dataframes import open_upload
from stimlab.file_output import write_output
from stimlab.local import run_job
from stimlab.service.db.job_metadata import JobMetadata
from stimlab.service.jobs.uploads import UploadedFile
from stimlab.service.options import Analysis, JobOptions
from stimlab.service.options.bundling import Bundling
from stimlab.service.report.bundle import list_table_options, requires_report, write_bundle
from stimlab.service.report.plan import validate_analysis
from stimlab.service.results.table import count_result_rows
from stimlab.service.settings import Settings
from stimlab.service.stimuli.preparation import prepare_job_input
from stimlab.terminal import print_message, print_notices, print_warnings


def write_local_bundle(
    input_path: Path,
    job_options: JobOptions,
    options: Bundling,
    output_path: Path,
    device: str | None,
) -> None:
    settings = Settings.load(device)
    with open_upload(input_path) as source:
        content = source.file.read(settings.max_file_bytes + 1)  # the reader rejects the excess
    upload = UploadedFile(source.name, content, job_options.get_explicit_values())
    job_input = prepare_job_input(upload.name, io.BytesIO(content), job_options, settings)

    def validate_options(metadata: JobMetadata) -> None:
        for download in list_table_options(metadata, options).values():
            count_result_rows(metadata, download)
        if requires_report(options):
            validate_analysis(job_input, metadata, options.extract_options(Analysis))
        print_notices(job_input.notices)

    with run_job(job_input, options, settings, validate_metadata=validate_options) as reader:
        write_output(write_bundle(reader, upload, options), output_path)
    if output_path.is_file():  # not a pipe
        with open_archive(output_path, str(output_path)) as archive:
            if report_error := archive.read_manifest().report_error:
                print_warnings([f"The bundle has no report. {report_error}"])
    print_message(f"Wrote the bundle to {output_path}. `stimlab rerun` checks it.")
