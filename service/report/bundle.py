"""Write a job as a ZIP file with all that is needed to understand it and to run it again."""

import csv
import hashlib
import io
import re
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, get_args

from pydantic import BaseModel

from stimlab import __version__
from stimlab.errors import StimlabError
from stimlab.service.csv_escape import escape_formulas
from stimlab.service.db.job_metadata import JobMetadata
from stimlab.service.jobs import libraries
from stimlab.service.jobs.status import Provenance
from stimlab.service.jobs.uploads import UploadedFile
from stimlab.service.options import Analysis, Download, Level
from stimlab.service.options.bundling import Bundling
from stimlab.service.report.builder import ReportBuilder
from stimlab.service.report.html import render_document
from stimlab.service.results.arrow import build_string_array
from stimlab.service.results.codebook import describe_column
from stimlab.service.results.formats import FORMATS, stream_file
from stimlab.service.results.json_chunks import iterate_json_chunks
from stimlab.service.results.reader import ResultReader
from stimlab.service.results.table import ResultTable
from stimlab.service.results.vectors import write_npz

MANIFEST_PATH = "bundle.json"
REPORT_PATH = "report.json"
VECTORS_PATH = "results/vectors.npz"
_README = """\
This bundle was written by stimlab {version}.

{file_path}
    The stimulus file, unchanged.
results/
    A table for each level. An empty measure is undefined there, or its word is unknown.
codebook.csv
    The meaning of each column of those tables.
{report_entry}
bundle.json
    The options, the ensembles' hashes, the libraries' versions and each file's SHA-256.

To score the file again and compare every value, install the ensembles ({ensembles}), and run

    stimlab rerun BUNDLE.zip
"""

type _Member = tuple[str, Iterable[bytes]]


class BundleManifest(BaseModel):
    format: Literal[1] = 1
    file_name: str
    file_path: str  # within the bundle
    job_options: dict[str, Any]  # as they were given; `provenance` has them with every default
    output_options: dict[str, Any]
    provenance: Provenance
    scoring_versions: dict[str, str]  # on the workers
    analysis_versions: dict[str, str]  # where the bundle was written
    report_error: str | None  # why there is no report
    sha256: dict[str, str]  # of every other member


def list_table_options(metadata: JobMetadata, options: Bundling) -> dict[str, Download]:
    """Return the options of each table, by its path in the bundle."""
    download = options.extract_options(Download)
    levels = [*get_args(Level), *(["continuation"] if metadata.options.top_k else [])]
    tables = {}
    for level in levels:
        no_covariates = {} if level in ("word", "region") else {"covariates": False, "lags": 0}
        tables[f"results/{level}.csv"] = download.model_copy(
            update={"level": level, **no_covariates}
        )
    return tables


def requires_report(options: Bundling) -> bool:
    """Whether `options` give a design, so that a bundle without its report would be an error."""
    return bool(options.get_explicit_values().keys() - Download.model_fields.keys())


def write_bundle(reader: ResultReader, upload: UploadedFile, options: Bundling) -> Iterator[bytes]:
    checksums: dict[str, str] = {}
    # No character of the name can make a path, on any system that unpacks the bundle.
    file_path = "stimuli/" + (re.sub(r"[^\w.-]+", "_", upload.name).strip(".") or "stimuli")
    with tempfile.TemporaryFile() as file:
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:

            def add_member(path: str, chunks: Iterable[bytes]) -> None:
                digest = hashlib.sha256()
                with archive.open(path, "w", force_zip64=True) as member:
                    for chunk in chunks:
                        digest.update(chunk)
                        member.write(chunk)
                checksums[path] = digest.hexdigest()

            report_error = _add_report(add_member, reader, options)
            add_member(file_path, [upload.content])
            for path, chunks in _iterate_results(reader, options):
                add_member(path, chunks)
            add_member("README.txt", [_format_readme(reader, file_path, report_error).encode()])
            manifest = BundleManifest(
                file_name=upload.name,
                file_path=file_path,
                job_options=upload.options,
                output_options=options.get_explicit_values(),
                provenance=reader.job.provenance,
                scoring_versions=libraries.read_scoring_versions(reader.database, reader.job.id),
                analysis_versions={"stimlab": __version__}
                | libraries.get_library_versions(libraries.ANALYSIS_LIBRARIES),
                report_error=report_error,
                sha256=checksums,
            )
            add_member(MANIFEST_PATH, [manifest.model_dump_json(indent=2).encode()])
        yield from stream_file(file)


def _add_report(
    add_member: Callable[[str, Iterable[bytes]], None], reader: ResultReader, options: Bundling
) -> str | None:
    """Return why the job has no report, if it has none."""
    analysis = options.extract_options(Analysis)
    try:
        builder = ReportBuilder(reader, analysis)
        document = render_document(builder)
        report = builder.build_report()
    except StimlabError as error:
        if requires_report(options):
            raise
        return error.message
    add_member("report.html", [document.encode()])
    add_member(REPORT_PATH, iterate_json_chunks(report))
    return None


def _iterate_results(reader: ResultReader, options: Bundling) -> Iterator[_Member]:
    codebook = io.StringIO()
    codebook_writer = csv.writer(codebook)
    codebook_writer.writerow(["table", "column", "unit", "description"])
    for path, download in list_table_options(reader.metadata, options).items():
        table = ResultTable(reader, download)
        yield path, FORMATS["csv"].write(table)
        for name in next(table.iterate_chunks()).column_names:
            description = describe_column(name, reader.metadata, download.level == "token")
            codebook_writer.writerow([path, *_escape_cells([name, *description])])
    yield "codebook.csv", [codebook.getvalue().encode("utf-8-sig")]
    if reader.metadata.options.vectors:
        yield VECTORS_PATH, write_npz(reader)


def _escape_cells(cells: list[str]) -> list[str]:
    return list(escape_formulas(build_string_array(cells)).to_pylist())


def _format_readme(reader: ResultReader, file_path: str, report_error: str | None) -> str:
    report_entry = "report.html, report.json\n    The report."
    if report_error:
        report_entry = f"There is no report.\n    {report_error}"
    return _README.format(
        version=__version__,
        file_path=file_path,
        report_entry=report_entry,
        ensembles=reader.job.provenance.ensemble,
    )
