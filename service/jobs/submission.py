"""Record a job and its work units."""

import logging
import secrets
from collections.abc import Callable
from typing import Any

import sqlalchemy as sql

from stimlab import __version__
from stimlab.errors import TooLargeError, TooManyError
from stimlab.service.backend import Backend
from stimlab.service.db import schema
from stimlab.service.db.bulk_insert import insert_rows
from stimlab.service.db.connection import Now
from stimlab.service.db.job_metadata import JobMetadata
from stimlab.service.db.serialization import build_stimulus_rows
from stimlab.service.jobs.derived import Derivation, find_derived_job
from stimlab.service.jobs.shards import ShardPlan, build_unit_rows, list_unit_models, plan_shards
from stimlab.service.jobs.status import IS_UNFINISHED, Provenance, read_job_row
from stimlab.service.jobs.uploads import UploadedFile
from stimlab.service.settings import Settings
from stimlab.service.stimuli.job_input import JobInput

logger = logging.getLogger(__name__)


def submit_job(
    backend: Backend,
    job_input: JobInput,
    owner: int | None = None,
    validate_metadata: Callable[[JobMetadata], object] | None = None,
    upload: UploadedFile | None = None,
    derivation: Derivation | None = None,
) -> str:
    """Record the job atomically and return its id. `validate_metadata` may raise to refuse it.

    If a job with the same `derivation` exists, return its id instead.
    """
    metadata = JobMetadata.from_job_input(job_input)
    if validate_metadata:
        validate_metadata(metadata)
    job_id = secrets.token_hex(16)
    quota_usage = sum(part.work for part in job_input.parts)
    quota_usage += len(upload.content) if upload else 0
    plans = list(map(_plan_part, job_input.parts))  # before the transaction, which holds a lock
    with backend.database.write(adds_data=True) as connection:
        if owner is not None:
            _check_quota(connection, owner, quota_usage, backend.settings)
        if derivation:
            read_job_row(connection, derivation.source_id, owner, for_update=True)
            if existing_id := find_derived_job(connection, derivation):
                return existing_id
        for index, (part, part_metadata, plan) in enumerate(
            zip(job_input.parts, metadata.parts, plans, strict=True)
        ):
            identity: dict[str, Any] = {"id": job_id, "owner_id": owner, "work": quota_usage}
            identity |= derivation._asdict() if derivation else {}
            if index:
                identity = {"id": secrets.token_hex(16), "parent_id": job_id, "work": 0}
            _insert_part(connection, identity | {"part": index}, part, part_metadata, plan)
        if upload:
            connection.execute(schema.uploads.insert(), {"job_id": job_id, **vars(upload)})
    logger.info("job %s: accepted, with %d stimuli", job_id, len(job_input.file.stimuli))
    backend.broker.send(job_id, 0)
    return job_id


def _plan_part(part: JobInput) -> ShardPlan:
    manifest = part.ensemble.manifest
    return plan_shards(
        part.tokenized.token_arrays.tokens,
        part.baseline_lengths,
        manifest.architecture,
        part.options.has_adaptation,
        len(manifest.models) if part.options.has_probes else 1,
        part.list_indices,
    )


def _insert_part(
    connection: sql.Connection,
    identity: dict[str, Any],
    part: JobInput,
    metadata: JobMetadata,
    plan: ShardPlan,
) -> None:
    """`identity` has the columns of `jobs` that relate the part to its job and its owner."""
    part_id = identity["id"]
    manifest = part.ensemble.manifest
    unit_models = list_unit_models(list(manifest.models), part.options.has_probes)
    provenance = Provenance(
        version=__version__,
        ensemble=part.options.ensemble,
        ensemble_hash=manifest.hash,
        models=list(manifest.models),
        options=part.options.model_dump(),
    )
    row = identity | {
        "status": "queued",
        "file_name": part.file.table.source.name,
        "n_stimuli": len(part.file.stimuli),
        "ensemble_hash": manifest.hash,
        "provenance": provenance.model_dump(),
        "warnings": [notice.model_dump() for notice in part.own_notices],
        "cost": sum(plan.shard_costs) * len(unit_models),
        "cost_done": 0,
        "sequence_number": 0,
    }
    connection.execute(schema.jobs.insert().values(created_at=Now(), sent_at=Now()), row)
    connection.execute(
        schema.job_metadata.insert(), {"job_id": part_id, "content": metadata.to_json()}
    )
    insert_rows(connection, build_stimulus_rows(part_id, part, plan.stimulus_shards))
    insert_rows(
        connection, build_unit_rows(part_id, unit_models, plan.shard_costs, plan.shard_partitions)
    )


def _check_quota(connection: sql.Connection, owner: int, work: int, settings: Settings) -> None:
    jobs = schema.jobs.c
    # The lock prevents two concurrent uploads from each taking the last of the quota.
    user_query = sql.select(schema.users.c.id).filter_by(id=owner)
    connection.execute(user_query.with_for_update(key_share=True))
    unfinished_count, stored_work = connection.execute(
        sql.select(
            sql.func.count().filter(IS_UNFINISHED),
            sql.func.coalesce(sql.func.sum(jobs.work), 0),
        ).where(jobs.owner_id == owner, jobs.status != schema.DELETED_STATUS)
    ).one()
    if unfinished_count >= settings.max_user_jobs:
        raise TooManyError(
            f"You have {unfinished_count} unfinished jobs, which is the limit "
            "(STIMLAB_MAX_USER_JOBS). Wait for one to end, or cancel one."
        )
    if stored_work + work > settings.max_user_work:
        raise TooLargeError(
            f"With this job you would store more than {settings.max_user_work:,} tokens x models "
            "and file bytes, which is the limit (STIMLAB_MAX_USER_WORK). Delete older jobs, "
            "including failed and cancelled ones."
        )
