"""Derived jobs, which score further stimuli on behalf of a finished job, their source.

A derived job is an ordinary job of the same owner, and counts toward the same quotas. It is left
out of the job list, and is deleted with its source.
"""

from contextlib import suppress
from typing import NamedTuple

import sqlalchemy as sql

from stimlab.errors import NotFoundError
from stimlab.service.backend import Backend
from stimlab.service.db.schema import DELETED_STATUS, jobs
from stimlab.service.jobs.status import IS_UNFINISHED, delete_job

MAX_DERIVED_JOBS = 10  # of one source, unless more are unfinished


class Derivation(NamedTuple):
    source_id: str
    source_key: str  # equal for requests that would score the same stimuli in the same way


def find_derived_job(connection: sql.Connection, derivation: Derivation) -> str | None:
    query = sql.select(jobs.c.id).filter_by(**derivation._asdict())
    job_id: str | None = connection.scalar(query.where(jobs.c.status != DELETED_STATUS))
    return job_id


def evict_derived_jobs(backend: Backend, source_id: str, owner: int | None) -> None:
    """Delete the source's oldest ended jobs, so that one more is within MAX_DERIVED_JOBS."""
    query = sql.select(jobs.c.id).filter_by(source_id=source_id)
    query = query.where(~IS_UNFINISHED, jobs.c.status != DELETED_STATUS)
    query = query.order_by(jobs.c.finished_at.desc()).offset(MAX_DERIVED_JOBS - 1)
    with backend.database.read() as connection:
        job_ids = connection.scalars(query).all()
    for job_id in job_ids:
        with suppress(NotFoundError):  # a concurrent request has deleted it
            delete_job(backend, job_id, owner)
