"""The calls to service/revision that the API and the pages share, within the memory budget."""

import io

from werkzeug.datastructures import FileStorage

from stimlab.service.jobs.uploads import UploadedFile
from stimlab.service.options import Analysis, Selection
from stimlab.service.options.revision import ComparisonOptions, ListOptions, SelectionOptions
from stimlab.service.report.cost import estimate_report_bytes
from stimlab.service.revision.comparison import compare_versions
from stimlab.service.revision.lists import build_list_files
from stimlab.service.revision.schemas import ItemSelection, VersionComparison
from stimlab.service.revision.trials import read_upload
from stimlab.service.web.admission import reserve_memory
from stimlab.service.web.context import (
    apply_saved_design,
    get_backend,
    get_file_name,
    load_upload,
    open_report,
    open_results,
)
from stimlab.service.web.memory_estimates import estimate_upload_bytes
lazy from stimlab.service.revision.selection import select_items  # scipy.optimize is slow to import

_LIST_MEMORY_FACTOR = 4  # relative to reading the files, as each list repeats the fillers


def build_job_lists(
    job_id: str, filler_file: FileStorage | None, options: ListOptions
) -> dict[str, bytes]:
    """This reads only the job's file, so the job need not be finished."""
    filler_bytes = estimate_upload_bytes(filler_file.stream) if filler_file else 0
    upload = load_upload(job_id)
    reserve_memory(_LIST_MEMORY_FACTOR * (filler_bytes + _estimate_bytes(upload)))
    fillers = None
    if filler_file:
        fillers = UploadedFile(get_file_name(filler_file), filler_file.read(), {})
    names = {"factors", "item"}
    given_design = Analysis.model_validate(options.model_dump(include=names))
    design = apply_saved_design(job_id, given_design).model_dump(include=names)
    options = options.model_copy(update=design)
    return build_list_files(upload, fillers, options, get_backend().settings)


def select_job_items(job_id: str, options: SelectionOptions) -> ItemSelection:
    report_bytes = _estimate_report_bytes(job_id)
    upload = load_upload(job_id)
    reserve_memory(report_bytes + _estimate_bytes(upload))
    file = read_upload(upload, get_backend().settings)
    return select_items(open_report(job_id, options), file, options)


def compare_jobs(job_id: str, options: ComparisonOptions) -> VersionComparison:
    """Each job has its own saved design, for the options that the request leaves out."""
    reserve_memory(_estimate_report_bytes(options.old) + _estimate_report_bytes(job_id))
    return compare_versions(open_report(options.old, options), open_report(job_id, options))


def _estimate_bytes(upload: UploadedFile) -> int:
    return estimate_upload_bytes(io.BytesIO(upload.content))


def _estimate_report_bytes(job_id: str) -> int:
    return estimate_report_bytes(open_results(job_id, Selection()))
