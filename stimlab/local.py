"""Score without a server, with the service's own queue and worker on a temporary database."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

lazy import pandas as pd

from stimlab import dataframes
from stimlab.dataframes import Stimuli
from stimlab.embedded import open_temporary_backend, run_embedded_worker
from stimlab.service.db.job_metadata import JobMetadata
from stimlab.service.jobs.status import get_job
from stimlab.service.jobs.submission import submit_job
from stimlab.service.options import Analysis, Download, Selection, resolve_download, split_options
from stimlab.service.results.formats import FORMATS
from stimlab.service.results.reader import ResultReader
from stimlab.service.results.table import ResultTable, count_result_rows
from stimlab.service.results.vectors import write_npz
from stimlab.service.settings import Settings
from stimlab.service.stimuli.job_input import JobInput
from stimlab.stimulus_input import read_job_input
from stimlab.terminal import follow_job
lazy from stimlab.service.report.builder import ReportBuilder
lazy from stimlab.service.report.plan import validate_analysis

_LONG_POLL_SECONDS = 0.25


def score(
    stimuli: Stimuli, *, device: str | None = None, progress: bool = True, **options: Any
) -> pd.DataFrame:
    """Score a file, a DataFrame or a list of sentences.

    `options` are those of `stimlab score --help`, such as text, ensemble, level and average.
    The result's `attrs` hold its provenance and warnings.
    """
    settings = Settings.load(device)
    job_options, download = split_options(options, Download)
    job_input = read_job_input(stimuli, job_options, settings)
    download = resolve_download(job_options, download)
    dataframes.emit_warnings(job_input.notices)
    validate_download = partial(count_result_rows, options=download)
    with run_job(job_input, download, settings, progress, validate_download) as reader:
        parquet_chunks = FORMATS["parquet"].write(ResultTable(reader, download))
        return dataframes.load_results(parquet_chunks, reader.job.model_dump(mode="json"))


def vectors(
    stimuli: Stimuli, *, device: str | None = None, progress: bool = True, **options: Any
) -> dict[str, Any]:
    """Return arrays of hidden states at each target or last word, with labels and similarities."""
    settings = Settings.load(device)
    job_options, selection = split_options(options | {"vectors": True}, Selection)
    job_input = read_job_input(stimuli, job_options, settings)
    dataframes.emit_warnings(job_input.notices)
    with run_job(job_input, selection, settings, progress) as reader:
        return dataframes.load_arrays(write_npz(reader))


def report(
    stimuli: Stimuli, *, device: str | None = None, progress: bool = True, **options: Any
) -> dict[str, Any]:
    """Score `stimuli` and return their report. Its lists can be passed to `pandas.DataFrame`."""
    settings = Settings.load(device)
    job_options, analysis = split_options(options, Analysis)
    job_input = read_job_input(stimuli, job_options, settings)
    validate_metadata = partial(validate_analysis, job_input, options=analysis)
    with run_job(job_input, analysis, settings, progress, validate_metadata) as reader:
        return ReportBuilder(reader, analysis).build_report().model_dump(mode="json")


@contextmanager
def run_job(
    job_input: JobInput,
    selection: Selection,
    settings: Settings,
    show_progress: bool = True,
    validate_metadata: Callable[[JobMetadata], object] = lambda metadata: None,
) -> Iterator[ResultReader]:
    """Score `job_input`, and yield a reader of its results.

    `validate_metadata` runs before scoring, so that it can reject an impossible download early.
    """
    with open_temporary_backend(settings) as backend:
        job_id = submit_job(backend, job_input, validate_metadata=validate_metadata)

        def poll_state() -> dict[str, Any]:
            return get_job(backend, job_id, wait=_LONG_POLL_SECONDS).model_dump()

        with run_embedded_worker(backend):
            follow_job(poll_state, show_progress)
        yield ResultReader.open(backend, job_id, None, selection)
