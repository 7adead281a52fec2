"""Revise a job's targets for the API and the pages, and submit the revised file as a new job."""

import io
from collections.abc import Mapping
from dataclasses import replace

from stimlab.service.jobs.designs import get_design, save_design
from stimlab.service.jobs.status import get_job
from stimlab.service.jobs.submission import submit_job
from stimlab.service.options import Analysis, JobOptions
from stimlab.service.report.builder import ReportBuilder
from stimlab.service.report.cost import estimate_report_bytes
from stimlab.service.revision.replacement import Revision, replace_targets
from stimlab.service.stimuli.preparation import prepare_job_input
from stimlab.service.web.admission import check_client_connected, reserve_memory
from stimlab.service.web.context import get_backend, get_user_id, load_upload
from stimlab.service.web.memory_estimates import estimate_upload_bytes

_MEMORY_FACTOR = 3  # relative to reading the file: it is read, edited, and read again


def revise_job_file(builder: ReportBuilder, words: Mapping[int, str]) -> Revision:
    """`words` is keyed by stimulus index. Stimuli that the design counts as one all change."""
    upload = load_upload(builder.reader.job.id)
    file_bytes = _MEMORY_FACTOR * estimate_upload_bytes(io.BytesIO(upload.content))
    reserve_memory(estimate_report_bytes(builder.reader) + file_bytes)
    duplicate_words = {
        index: words[canonical_index]
        for index, canonical_index in enumerate(builder.design.canonical_indices.tolist())
        if canonical_index in words
    }
    return replace_targets(upload, duplicate_words | dict(words), get_backend().settings)


def submit_revision(job_id: str, revision: Revision) -> str:
    """Return the id of a new job with the options, the ensemble and the design of `job_id`."""
    backend = get_backend()
    owner = get_user_id()
    ensemble = get_job(backend, job_id, owner).provenance.ensemble
    design = Analysis.from_values(get_design(backend, job_id, owner))
    upload = replace(revision.upload, options=revision.upload.options | {"ensemble": ensemble})
    options = JobOptions.from_values(upload.options)
    file = io.BytesIO(upload.content)
    job_input = prepare_job_input(upload.name, file, options, backend.settings)
    job_input.own_notices.extend(revision.warnings)
    check_client_connected()
    new_job_id = submit_job(backend, job_input, owner, upload=upload)
    save_design(backend, new_job_id, owner, design)
    return new_job_id
