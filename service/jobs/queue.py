"""How workers claim and complete work units. docs/architecture.md gives the rules and reasons.

Every transaction that changes a unit locks its job's row first. Otherwise a cancellation can
deadlock with a worker, and two final units can each leave the job unfinished.

To a worker, each part of a job with several ensembles is a job. All of them are locked by the first
part's row, and they are claimed in order, so that a worker does not alternate between ensembles.
"""

import logging
import secrets
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, takewhile
from typing import Any, NamedTuple

import sqlalchemy as sql

from stimlab import __version__
from stimlab.service.backend import Backend
from stimlab.service.db.bulk_insert import Rows, insert_rows
from stimlab.service.db.connection import Now
from stimlab.service.db.schema import (
    DELETED_STATUS,
    PROBE_UNIT_MODEL,
    UNFINISHED_STATUSES,
    jobs,
    select_parts,
    work_units,
)
from stimlab.service.jobs import libraries
from stimlab.service.jobs.deletion import purge_jobs
from stimlab.service.jobs.versions import can_score, restart_job
from stimlab.service.options import ResolvedOptions

JobRow = sql.Row[*tuple[Any, ...]]

_MAX_UNITS_PER_CLAIM = 2000
_ENSEMBLE_TIMEOUT_LEASES = 20  # how long a job waits for a worker that has its ensemble
logger = logging.getLogger(__name__)


class WorkUnit(NamedTuple):
    number: int
    model: str
    shard: int
    cost: float
    expiry_count: int

    @property
    def is_probe(self) -> bool:
        """Whether it stores continuations and vectors, and not one model's results."""
        return self.model == PROBE_UNIT_MODEL


_UNIT_COLUMNS = (
    work_units.c.unit,
    work_units.c.model,
    work_units.c.shard,
    work_units.c.cost,
    work_units.c.expiry_count,
)


class ClaimPolicy(NamedTuple):
    """How much of a job a worker takes at once. It always takes at least one unit or shard."""

    max_cost: float
    whole_shards: bool = False  # whether it runs all models on a shard together


# Given a job's ensemble hash and options. None means that the worker lacks the ensemble.
type PolicyGetter = Callable[[str, ResolvedOptions], ClaimPolicy | None]


@dataclass(frozen=True)
class Claim:
    job_id: str
    token: str
    units: Sequence[WorkUnit]
    ensemble_hash: str
    options: ResolvedOptions
    is_last: bool  # whether it left no unit of the job unclaimed

    @property
    def cost(self) -> float:
        return sum(unit.cost for unit in self.units)

    @property
    def is_retry(self) -> bool:
        return self.units[0].expiry_count > 0

    @property
    def unit_filter(self) -> sql.ColumnElement[bool]:
        """Selects the units that this claim still holds."""
        numbers = [unit.number for unit in self.units]
        is_in_range = work_units.c.unit.between(min(numbers), max(numbers))
        return (
            (work_units.c.job_id == self.job_id) & is_in_range & (work_units.c.token == self.token)
        )


class MissingEnsembleError(Exception):
    """This worker lacks the job's ensemble, and has forwarded the job's message."""


def claim_work_units(
    backend: Backend, job_id: str, sequence_number: int, get_policy: PolicyGetter
) -> Claim | None:
    """Claim units if `sequence_number` is current, and send the next message if any remain."""
    lease_seconds = backend.settings.lease_seconds
    claim = None
    is_ensemble_missing = False
    with backend.database.write() as connection:
        job = lock_job(connection, job_id)
        if job is None or job.sequence_number != sequence_number:
            return None
        if not can_score(__version__, job.provenance["version"]):
            return None
        if job.provenance["version"] != __version__:
            restart_job(connection, job.first_part_id)
            job = lock_job(connection, job_id)
            assert job is not None
        query = sql.select(*_UNIT_COLUMNS).filter_by(job_id=job_id, token=None)
        query = query.order_by(work_units.c.unit).limit(_MAX_UNITS_PER_CLAIM + 1)
        unclaimed_units = list(map(WorkUnit._make, connection.execute(query).all()))
        changes: dict[str, Any] = {"sequence_number": sequence_number + 1, "sent_at": job.now}
        options = ResolvedOptions.model_validate(job.provenance["options"])
        if unclaimed_units and (policy := get_policy(job.ensemble_hash, options)):
            selected = _select_units(unclaimed_units[:_MAX_UNITS_PER_CLAIM], policy)
            is_last = len(selected) == len(unclaimed_units)
            token = f"{__version__}/{secrets.token_hex(8)}"
            claim = Claim(job_id, token, selected, job.ensemble_hash, options, is_last)
            is_selected = work_units.c.unit.in_([unit.number for unit in selected])
            update = work_units.update().values(token=token, lease_ends_at=job.now + lease_seconds)
            connection.execute(update.where(work_units.c.job_id == job_id, is_selected))
            changes |= {"status": "running", "started_at": job.started_at or job.now}
            changes["ensemble_missing_since"] = None
        elif unclaimed_units:
            is_ensemble_missing = True
            changes["ensemble_missing_since"] = job.ensemble_missing_since or job.now
            if (
                job.now - changes["ensemble_missing_since"]
                > _ENSEMBLE_TIMEOUT_LEASES * lease_seconds
            ):
                error = f'No worker has the ensemble "{job.provenance["ensemble"]}".'
                end_job(connection, job.first_part_id, "failed", error)
        connection.execute(jobs.update().filter_by(id=job_id), changes)
        if claim and claim.is_last:
            next_message = _start_next_part(connection, job)
        else:
            next_message = (job_id, sequence_number + 1) if unclaimed_units else None
    if next_message:
        backend.broker.send(*next_message, low_priority=True)
    if is_ensemble_missing:
        purge_jobs(backend.database)  # in case the job has failed
        raise MissingEnsembleError
    return claim


def complete_claim(
    backend: Backend, claim: Claim, row_sets: Iterable[Rows], device: str, engine: str
) -> bool:
    """Store the results and return True, unless the claim has been lost."""
    library_versions = libraries.get_library_versions(libraries.SCORING_LIBRARIES)
    with backend.database.write(adds_data=True) as connection:
        job = lock_job(connection, claim.job_id)
        if (
            job is None
            or not connection.execute(work_units.delete().where(claim.unit_filter)).rowcount
        ):
            return False
        for rows in row_sets:
            insert_rows(connection, rows)
        provenance = job.provenance | {
            "device": libraries.merge_lists(job.provenance.get("device"), device),
            "engine": libraries.merge_lists(job.provenance.get("engine"), engine),
            libraries.PROVENANCE_KEY: libraries.merge_versions(
                job.provenance.get(libraries.PROVENANCE_KEY, {}), library_versions
            ),
        }
        changes = {"cost_done": job.cost_done + claim.cost, "provenance": provenance}
        connection.execute(jobs.update().filter_by(id=claim.job_id), changes)
        has_units = sql.exists().where(work_units.c.job_id == claim.job_id)
        is_done = not connection.scalar(sql.select(has_units))
        if is_done:
            finish = jobs.update().values(status="done", finished_at=Now())
            connection.execute(finish.where(jobs.c.id == claim.job_id))
            logger.info("job %s: done", claim.job_id)
    if is_done:
        backend.notify_job_ended()
    return True


def fail_claim(backend: Backend, claim: Claim, error: str) -> None:
    """Fail the job, unless the claim has been lost."""
    with backend.database.write() as connection:
        is_held = sql.select(sql.exists().where(claim.unit_filter))
        if (job := lock_job(connection, claim.job_id)) and connection.scalar(is_held):
            fail_job(connection, job, error)
    backend.notify_job_ended()
    purge_jobs(backend.database)


def release_claim(backend: Backend, claim: Claim) -> None:
    with backend.database.write() as connection:
        job = lock_job(connection, claim.job_id)
        release = work_units.update().values(token=None, lease_ends_at=None)
        connection.execute(release.where(claim.unit_filter))
    if job:
        backend.broker.send(job.id, job.sequence_number)


def lock_job(connection: sql.Connection, job_id: str, wait: bool = True) -> JobRow | None:
    """Lock the whole job, and return the row of the part `job_id` if that is unfinished.

    The row also has `first_part_id`, and the database's time as `now`.
    """
    first_part_id = sql.func.coalesce(jobs.c.parent_id, jobs.c.id).label("first_part_id")
    first_part = jobs.alias()
    id_query = sql.select(first_part_id).where(jobs.c.id == job_id).scalar_subquery()
    lock_query = sql.select(first_part.c.id).where(first_part.c.id == id_query)
    if not connection.scalar(lock_query.with_for_update(skip_locked=not wait)):
        return None
    columns = (column for column in jobs.c if column.name != "warnings")
    query = sql.select(*columns, first_part_id, Now().label("now"))
    job = connection.execute(query.where(jobs.c.id == job_id)).first()
    return job if job and job.status in UNFINISHED_STATUSES else None


def end_job(connection: sql.Connection, job_id: str, status: str, error: str | None = None) -> None:
    """Fail, cancel or delete all parts of a job. Deleting the units invalidates every claim.

    The caller holds the job's lock, and calls `purge_jobs` after the commit.
    """
    part_ids = connection.scalars(sql.select(jobs.c.id).where(select_parts(job_id))).all()
    connection.execute(work_units.delete().where(work_units.c.job_id.in_(part_ids)))
    update = jobs.update().values(status=status, error=error, finished_at=Now())
    connection.execute(update.where(jobs.c.id.in_(part_ids)))
    logger.info("job %s: %s", job_id, status)
    if status == DELETED_STATUS:
        derived_query = sql.select(jobs.c.id).filter_by(source_id=job_id).order_by(jobs.c.id)
        for derived_id in connection.scalars(derived_query.with_for_update()).all():
            end_job(connection, derived_id, status)


def fail_job(connection: sql.Connection, part: JobRow, error: str) -> None:
    """End the job because of an `error` in `part`, which `lock_job` has returned."""
    if connection.scalar(sql.select(sql.exists().where(jobs.c.parent_id == part.first_part_id))):
        error = f'Ensemble "{part.provenance["ensemble"]}": {error}'
    end_job(connection, part.first_part_id, "failed", error)


def has_unclaimed_units(job_id: sql.ColumnElement[str]) -> sql.Exists:
    return sql.exists().where(work_units.c.job_id == job_id, work_units.c.token.is_(None))


def _start_next_part(connection: sql.Connection, job: JobRow) -> tuple[str, int] | None:
    """Return the message for the job's first part that has unclaimed units."""
    query = sql.select(jobs.c.id, jobs.c.sequence_number).order_by(jobs.c.part)
    query = query.where(select_parts(job.first_part_id), has_unclaimed_units(jobs.c.id))
    if (part := connection.execute(query).first()) is None:
        return None
    connection.execute(jobs.update().filter_by(id=part.id).values(sent_at=job.now))
    return part.id, part.sequence_number


def _select_units(unclaimed_units: list[WorkUnit], policy: ClaimPolicy) -> list[WorkUnit]:
    """Return the leading units, or whole shards, whose total cost is within the policy's.

    A unit whose lease has expired is claimed alone, so that a crash is attributed to it only.
    """
    if unclaimed_units[0].expiry_count:
        return unclaimed_units[:1]
    units_by_key = defaultdict[int, list[WorkUnit]](list)
    for unit in takewhile(lambda unit: unit.expiry_count == 0, unclaimed_units):
        units_by_key[unit.shard if policy.whole_shards else unit.number].append(unit)
    groups = list(units_by_key.values())
    # The query's limit may have cut off some models of the last shards.
    groups = list(takewhile(lambda group: len(group) >= len(groups[0]), groups))
    total_costs = accumulate(sum(unit.cost for unit in group) for group in groups)
    group_count = max(1, sum(total_cost <= policy.max_cost for total_cost in total_costs))
    return [unit for group in groups[:group_count] for unit in group]
