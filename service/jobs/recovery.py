"""The work of every heartbeat, so that no job is lost with a worker or with the broker."""

import logging
from collections.abc import Collection

import sqlalchemy as sql

from stimlab import __version__
from stimlab.service.backend import Backend
from stimlab.service.db.connection import Now
from stimlab.service.db.schema import UNFINISHED_STATUSES, jobs, work_units, workers
from stimlab.service.jobs.deletion import purge_jobs
from stimlab.service.jobs.queue import Claim, fail_job, has_unclaimed_units, lock_job
from stimlab.service.jobs.versions import can_score

_MAX_EXPIRY_COUNT = 3
_RESEND_DELAY_LEASES = 1 / 3
_MAX_RESENDS_PER_HEARTBEAT = 2
_DEAD_WORKER_RETENTION_SECONDS = 3600
logger = logging.getLogger(__name__)


def register_worker(backend: Backend, worker_id: str, device: str) -> None:
    live_until = Now() + backend.settings.lease_seconds / 2
    with backend.database.write() as connection:
        update = workers.update().filter_by(id=worker_id).values(live_until=live_until)
        if not connection.execute(update).rowcount:
            is_dead = workers.c.live_until < Now() - _DEAD_WORKER_RETENTION_SECONDS
            connection.execute(workers.delete().where(is_dead))
            connection.execute(
                workers.insert().values(
                    id=worker_id, device=device, live_until=live_until, version=__version__
                )
            )


def unregister_worker(backend: Backend, worker_id: str) -> None:
    with backend.database.write() as connection:
        connection.execute(workers.delete().filter_by(id=worker_id))


def renew_lease(backend: Backend, claim: Claim) -> bool:
    """Extend the lease, and return whether `claim` still holds its units."""
    update = work_units.update().values(lease_ends_at=Now() + backend.settings.lease_seconds)
    with backend.database.write() as connection:
        lock_job(connection, claim.job_id)
        return bool(connection.execute(update.where(claim.unit_filter)).rowcount)


def release_expired_leases(
    backend: Backend, everything: bool = False, live_tokens: Collection[str] = ()
) -> None:
    """Release the units whose lease has expired, or `everything` if no holder can be alive.

    `live_tokens` are the caller's own claims, which have only been delayed if they have expired.
    """
    units = work_units.c
    is_expired: sql.ColumnElement[bool] = units.lease_ends_at.is_not(None)
    with backend.database.read() as connection:
        if not everything:
            is_expired = units.lease_ends_at < connection.scalar(sql.select(Now()))
            is_expired &= units.token.not_in(live_tokens)
        job_ids = connection.scalars(sql.select(units.job_id).where(is_expired).distinct()).all()
    for job_id in job_ids:
        release = (
            work_units.update()
            .where(units.job_id == job_id, is_expired)
            .values(token=None, lease_ends_at=None, expiry_count=units.expiry_count + 1)
            .returning(units.expiry_count, units.model)
        )
        with backend.database.write() as connection:
            if (job := lock_job(connection, job_id, wait=False)) is None:
                continue
            released_units = connection.execute(release).all()
            if not released_units:
                continue
            expiry_count, model = max(released_units)
            if expiry_count >= _MAX_EXPIRY_COUNT:
                error = (
                    f"Workers died or hung {_MAX_EXPIRY_COUNT} times on the same part of this job "
                    f"(model {model}). They may be running out of memory."
                )
                fail_job(connection, job, error)
        logger.warning(
            "job %s: %d units were freed, because their lease expired", job_id, len(released_units)
        )
        backend.broker.send(job_id, job.sequence_number)
        if expiry_count >= _MAX_EXPIRY_COUNT:
            purge_jobs(backend.database)


def resend_messages(backend: Backend, everything: bool = False) -> None:
    """Send the current message again for the jobs that have waited longest for a worker.

    A duplicate is harmless. A new sequence number would invalidate a message that waits in a
    backlog, which could starve the job.
    """
    earlier = jobs.alias()
    has_earlier_work = sql.exists().where(
        (earlier.c.id == jobs.c.parent_id) | (earlier.c.parent_id == jobs.c.parent_id),
        earlier.c.part < jobs.c.part,
        has_unclaimed_units(earlier.c.id),
    )
    query = sql.select(jobs.c.id, jobs.c.sequence_number).order_by(jobs.c.sent_at)
    query = query.where(
        jobs.c.status.in_(UNFINISHED_STATUSES), has_unclaimed_units(jobs.c.id), ~has_earlier_work
    )
    if not everything:
        delay = backend.settings.lease_seconds * _RESEND_DELAY_LEASES
        query = query.where(jobs.c.sent_at < Now() - delay).limit(_MAX_RESENDS_PER_HEARTBEAT)
    job_version = jobs.c.provenance["version"].as_string()
    version_query = sql.select(job_version).where(jobs.c.status.in_(UNFINISHED_STATUSES)).distinct()
    with backend.database.write() as connection:
        # Another version's messages would go to this version's queue, and delay their own resend.
        versions = connection.scalars(version_query)
        query = query.where(
            job_version.in_([version for version in versions if can_score(__version__, version)])
        )
        messages = connection.execute(query.with_for_update(of=jobs, skip_locked=True)).all()
        for job_id, _ in messages:
            connection.execute(jobs.update().filter_by(id=job_id).values(sent_at=Now()))
    for job_id, sequence_number in messages:
        backend.broker.send(job_id, sequence_number)
