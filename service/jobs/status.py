"""Read, list, cancel and delete jobs."""

import operator
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Any, Literal

import sqlalchemy as sql
from pydantic import BaseModel, ConfigDict, Field

from stimlab.errors import ConflictError, NotFoundError, StimlabError
from stimlab.service.backend import Backend
from stimlab.service.db.connection import Now
from stimlab.service.db.schema import DELETED_STATUS, UNFINISHED_STATUSES, jobs, workers
from stimlab.service.jobs.deletion import purge_jobs
from stimlab.service.jobs.libraries import merge_lists
from stimlab.service.jobs.queue import JobRow, end_job
from stimlab.service.jobs.versions import can_score
from stimlab.service.notices import Notice, truncate_text

_MIN_POLL_SECONDS = 0.02
_MAX_POLL_SECONDS = 0.25


class EnsembleProvenance(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    version: str
    """The version of stimlab that scored all of the job."""
    submitted_version: str | None = None
    """The earlier version that read and tokenized the file, if an upgrade restarted the job."""
    ensemble: str
    ensemble_hash: str
    models: list[str]
    options: dict[str, Any]
    device: str | None = None
    """Where it was scored. Several devices are separated by commas."""
    engine: str | None = None
    """What computed it: portable, or on a GPU stacked (LSTMs) or fused (transformers)."""


class Provenance(EnsembleProvenance):
    ensembles: list[EnsembleProvenance] = Field(default=[], exclude_if=operator.not_)
    """With several ensembles: each one's own. The fields above then list all their values."""


class Job(BaseModel):
    id: str
    status: Literal["queued", "running", "done", "failed", "cancelled"]
    progress: float
    eta_seconds: float | None
    file_name: str
    n_stimuli: int
    created_at: datetime
    finished_at: datetime | None
    warnings: list[Notice]
    error: str | None
    provenance: Provenance


class JobList(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    jobs: list[Job]
    next: str | None
    """Give this as `after` for the next page."""


_WORKER_VERSIONS = sql.select(sql.func.aggregate_strings(workers.c.version, " ")).where(
    workers.c.live_until > Now()
)
_PART_QUERY = sql.select(jobs, Now().label("now"), _WORKER_VERSIONS.label("worker_versions"))
_OTHER_PARTS = jobs.alias()
# Of a first part: whether any part of its job is unfinished.
IS_UNFINISHED = jobs.c.status.in_(UNFINISHED_STATUSES) | sql.exists().where(
    _OTHER_PARTS.c.parent_id == jobs.c.id, _OTHER_PARTS.c.status.in_(UNFINISHED_STATUSES)
)


def get_job(
    backend: Backend,
    job_id: str,
    owner: int | None = None,
    wait: float = 0,
    is_abandoned: Callable[[], bool] = lambda: False,
) -> Job:
    """Return the job after `wait` seconds, or as soon as it ends or the wait `is_abandoned`."""
    deadline = time.monotonic() + wait
    poll_seconds = _MIN_POLL_SECONDS
    while True:
        with backend.database.read() as connection:
            parts = _read_part_rows(connection, job_id, owner)
        remaining_seconds = deadline - time.monotonic()
        is_ended = _combine_statuses(parts) not in UNFINISHED_STATUSES
        if is_ended or remaining_seconds <= 0 or is_abandoned():
            return _build_job(parts)
        with backend.job_ended:
            backend.job_ended.wait(min(poll_seconds, remaining_seconds))
        poll_seconds = min(1.5 * poll_seconds, _MAX_POLL_SECONDS)


def get_job_parts(backend: Backend, job_id: str, owner: int | None) -> list[Job]:
    """Return each ensemble's part of the job, with its own id, warnings and provenance."""
    with backend.database.read() as connection:
        return [_build_job([part]) for part in _read_part_rows(connection, job_id, owner)]


def list_jobs(backend: Backend, owner: int | None, limit: int, after: str = "") -> JobList:
    """Return a page of jobs, newest first, without derived jobs."""
    query = sql.select(jobs.c.id, jobs.c.created_at).limit(limit + 1)
    query = query.where(_is_visible(owner), jobs.c.source_id.is_(None))
    if after:
        created_at, _, job_id = after.partition("_")
        if not (created_at.replace(".", "", 1).isdecimal() and job_id.isalnum()):
            raise StimlabError(
                f"after={truncate_text(after)} is not valid. Give the last page's next."
            )
        query = query.where(sql.tuple_(jobs.c.created_at, jobs.c.id) < (float(created_at), job_id))
    with backend.database.read() as connection:
        rows = connection.execute(query.order_by(jobs.c.created_at.desc(), jobs.c.id.desc())).all()
        parts_by_job = _read_parts_by_job(connection, [row.id for row in rows[:limit]])
    cursor = f"{rows[-2].created_at!r}_{rows[-2].id}" if len(rows) > limit else None
    page = [_build_job(parts_by_job[row.id]) for row in rows if row.id in parts_by_job]
    return JobList(jobs=page, next=cursor)


def cancel_job(backend: Backend, job_id: str, owner: int | None = None) -> Job:
    with backend.database.write() as connection:
        read_job_row(connection, job_id, owner, for_update=True)
        status = _combine_statuses(_read_part_rows(connection, job_id, owner))
        if status in UNFINISHED_STATUSES:
            end_job(connection, job_id, "cancelled")
        elif status != "cancelled":
            raise ConflictError(f"The job has already ended ({status}), so it cannot be cancelled.")
    backend.notify_job_ended()
    purge_jobs(backend.database)
    return get_job(backend, job_id, owner)


def delete_job(backend: Backend, job_id: str, owner: int | None = None) -> None:
    def mark_deleted(connection: sql.Connection) -> None:
        read_job_row(connection, job_id, owner, for_update=True)
        end_job(connection, job_id, DELETED_STATUS)

    try:
        backend.database.write_on_full_disk(mark_deleted)
        backend.notify_job_ended()
    finally:  # a repeated request resumes a deletion that was interrupted
        purge_jobs(backend.database)


def read_job_row(
    connection: sql.Connection, job_id: str, owner: int | None, for_update: bool = False
) -> JobRow:
    """Return the first part's row. Raise NotFoundError unless the job belongs to `owner`."""
    query = jobs.select().where(jobs.c.id == job_id, _is_visible(owner))
    if for_update:
        query = query.with_for_update()
    if not job_id.isalnum() or (row := connection.execute(query).first()) is None:
        raise _build_not_found_error(job_id)
    return row


def _is_visible(owner: int | None) -> sql.ColumnElement[bool]:
    is_first_part = jobs.c.part == 0
    return is_first_part & (jobs.c.owner_id == owner) & (jobs.c.status != DELETED_STATUS)


def _build_not_found_error(job_id: str) -> NotFoundError:
    return NotFoundError(f'There is no job "{truncate_text(job_id)}". It may have been deleted.')


def _read_part_rows(connection: sql.Connection, job_id: str, owner: int | None) -> list[JobRow]:
    parts = _read_parts_by_job(connection, [job_id]).get(job_id) if job_id.isalnum() else None
    if not parts or parts[0].owner_id != owner:
        raise _build_not_found_error(job_id)
    return parts


def _read_parts_by_job(connection: sql.Connection, job_ids: list[str]) -> dict[str, list[JobRow]]:
    """One statement reads all parts, so that their states are consistent."""
    query = _PART_QUERY.where(jobs.c.id.in_(job_ids) | jobs.c.parent_id.in_(job_ids))
    parts_by_job = defaultdict(list)
    for row in connection.execute(query.order_by(jobs.c.part)):
        if row.status != DELETED_STATUS:
            parts_by_job[row.parent_id or row.id].append(row)
    return dict(parts_by_job)


def _combine_statuses(parts: Sequence[JobRow]) -> Any:
    """All parts fail or are cancelled together, so they differ only while the job runs."""
    return parts[0].status if len({part.status for part in parts}) == 1 else "running"


def _build_job(parts: Sequence[JobRow]) -> Job:
    first = parts[0]
    status = _combine_statuses(parts)
    fraction_done = sum(part.cost_done for part in parts) / sum(part.cost for part in parts)
    progress = 1.0 if status == "done" else min(fraction_done, 0.999)
    eta_seconds = 0.0 if status == "done" else None
    warnings = [Notice.model_validate(warning) for part in parts for warning in part.warnings]
    finished_at = None
    if status in UNFINISHED_STATUSES:
        worker_warning = _check_workers(first)
        warnings += filter(None, [worker_warning, *map(_check_ensemble, parts)])
        if progress and not worker_warning:
            started_at = min(part.started_at for part in parts if part.started_at)
            eta_seconds = round((first.now - started_at) * (1 - progress) / progress, 1)
    else:
        finished_at = datetime.fromtimestamp(max(part.finished_at for part in parts), UTC)
    return Job(
        id=first.id,
        status=status,
        progress=round(progress, 4),
        eta_seconds=eta_seconds,
        file_name=first.file_name,
        n_stimuli=first.n_stimuli,
        created_at=datetime.fromtimestamp(first.created_at, UTC),
        finished_at=finished_at,
        warnings=list({warning.message: warning for warning in warnings}.values()),
        error=first.error,
        provenance=_combine_provenances([part.provenance for part in parts]),
    )


def _check_workers(row: JobRow) -> Notice | None:
    job_version = row.provenance["version"]
    worker_versions = set((row.worker_versions or "").split())
    if any(can_score(version, job_version) for version in worker_versions):
        return None
    message = "No worker is running, so the job waits. Start one with `stimlab worker`."
    if worker_versions:
        message = (
            f"The job needs stimlab {job_version}, and the workers run "
            f"{' and '.join(sorted(worker_versions))}, so it waits. Upgrade them."
        )
    return Notice(code="no_worker", message=message)


def _check_ensemble(part: JobRow) -> Notice | None:
    if not part.ensemble_missing_since:
        return None
    message = (
        f'A worker does not have the ensemble "{part.provenance["ensemble"]}", and passed the '
        "job on. Check its STIMLAB_ENSEMBLES_DIR."
    )
    return Notice(code="missing_ensemble", message=message)


def _combine_provenances(parts: list[dict[str, Any]]) -> Provenance:
    if len(parts) == 1:
        return Provenance.model_validate(parts[0])
    ensemble = ",".join(part["ensemble"] for part in parts)
    combined_fields = {
        "ensemble": ensemble,
        "ensemble_hash": ",".join(part["ensemble_hash"] for part in parts),
        "models": list(dict.fromkeys(model for part in parts for model in part["models"])),
        "options": parts[0]["options"] | {"ensemble": ensemble},
        "device": merge_lists(*(part["device"] for part in parts)) or None,
        "engine": merge_lists(*(part["engine"] for part in parts)) or None,
        "ensembles": parts,
    }
    return Provenance.model_validate(parts[0] | combined_fields)
