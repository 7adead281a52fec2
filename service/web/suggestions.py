"""Suggestions for the API and the pages: queue the candidates' job, or find it and rank them."""

import io
from contextlib import suppress

from stimlab.errors import ConflictError, NotFoundError, Remedy
from stimlab.service.jobs.derived import Derivation, evict_derived_jobs, find_derived_job
from stimlab.service.jobs.status import Job, delete_job, get_job
from stimlab.service.jobs.submission import submit_job
from stimlab.service.notices import Notice
from stimlab.service.options import Selection
from stimlab.service.options.suggestions import SuggestionOptions
from stimlab.service.report.cost import estimate_report_bytes
from stimlab.service.report.observations import Observations
from stimlab.service.revision.suggestion_schemas import Suggestions
from stimlab.service.revision.suggestions import SuggestionPlan
from stimlab.service.stimuli.preparation import prepare_job_input
from stimlab.service.web.admission import check_client_connected, reserve_memory
from stimlab.service.web.context import (
    apply_saved_design,
    get_backend,
    get_user_id,
    open_report,
    open_results,
)
from stimlab.service.web.memory_estimates import estimate_upload_bytes

_FILE_NAME = "candidates.csv"


def suggest_job_targets(job_id: str, options: SuggestionOptions) -> Suggestions:
    """This never waits. Call it again, with the same options, until the status is "done"."""
    options = apply_saved_design(job_id, options)
    plan = SuggestionPlan.from_report(open_report(job_id, options), options)
    job = _find_or_submit_job(job_id, plan) if plan.has_candidates else None
    warnings = _diagnose_ensembles(plan)
    items = [] if job else [item.result for item in plan.items]
    if job and job.status == "done":
        reader = open_results(
            job.id, Selection(model=",".join(plan.source.models), unknown="score")
        )
        reserve_memory(estimate_report_bytes(reader))
        items, notices = plan.rank_candidates(Observations.from_reader(reader))
        warnings += notices
    status = job.status if job else "done"
    if status == "failed" or status == "cancelled":
        assert job is not None
        with suppress(NotFoundError):  # a concurrent request has deleted it
            delete_job(get_backend(), job.id, get_user_id())
        cause = job.error or "Their job was cancelled."
        raise ConflictError(f"The candidates were not scored. {cause} Ask again to retry.")
    return Suggestions(
        status=status,
        job=job,
        ensemble=plan.job_options.ensemble,
        measure=plan.builder.observations.main_measure,
        condition=plan.options.condition,
        match=plan.options.match,
        kind=options.kind,
        items=items,
        warnings=warnings,
    )


def _find_or_submit_job(source_id: str, plan: SuggestionPlan) -> Job:
    backend = get_backend()
    derivation = Derivation(source_id, plan.compute_key())
    with backend.database.read() as connection:
        job_id = find_derived_job(connection, derivation)
    if job_id is None:
        file = io.BytesIO(plan.file_content)
        reserve_memory(estimate_upload_bytes(file))
        job_input = prepare_job_input(_FILE_NAME, file, plan.job_options, backend.settings)
        if job_input.ensemble.manifest.hash != plan.source.job.provenance.ensemble_hash:
            raise ConflictError(
                f'The ensemble "{job_input.ensemble.name}" has changed since this job was scored, '
                "so new values cannot be compared with the job's. Submit the file again."
            )
        job_input.own_notices.clear()  # they describe a file that the user never sees
        check_client_connected()
        evict_derived_jobs(backend, source_id, get_user_id())
        job_id = submit_job(backend, job_input, get_user_id(), derivation=derivation)
    return get_job(backend, job_id, get_user_id())


def _diagnose_ensembles(plan: SuggestionPlan) -> list[Notice]:
    used_name, *other_names = (part.options.ensemble for part in plan.builder.reader.metadata.parts)
    if not other_names:
        return []
    remedies = [Remedy({"model": name}) for name in other_names]
    message = (
        f'The job has several ensembles, and the suggestions use only "{used_name}". For another, '
        f"set {' or '.join(map(str, remedies))}."
    )
    return [Notice(code="several_ensembles", message=message, remedies=remedies)]
