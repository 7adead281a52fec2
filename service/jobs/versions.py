"""One version of stimlab scores all of a job, and the job's provenance names it.

A worker leaves a later version's job alone. It restarts an earlier version's unfinished job from
its stored tokens, after which the earlier version's workers leave that job alone.
"""

import logging
from typing import Any

import sqlalchemy as sql
from packaging.version import Version

from stimlab import __version__
from stimlab.service.db.bulk_insert import insert_rows
from stimlab.service.db.schema import (
    jobs,
    probe_results,
    results,
    select_parts,
    stimuli,
    work_units,
)
from stimlab.service.jobs import libraries
from stimlab.service.jobs.shards import build_unit_rows, list_unit_models
from stimlab.service.options import ResolvedOptions

logger = logging.getLogger(__name__)


def can_score(worker_version: str, job_version: str) -> bool:
    return Version(worker_version) >= Version(job_version)


def restart_job(connection: sql.Connection, job_id: str) -> None:
    """Discard the results and claims of all parts, and queue them. The caller holds the lock."""
    for part in connection.execute(jobs.select().where(select_parts(job_id))).all():
        _restart_part(connection, part)


def _restart_part(connection: sql.Connection, job: sql.Row[*tuple[Any, ...]]) -> None:
    for table in work_units, results, probe_results:
        connection.execute(table.delete().filter_by(job_id=job.id))
    options = ResolvedOptions.model_validate(job.provenance["options"])
    unit_models = list_unit_models(job.provenance["models"], options.has_probes)
    # The costs of finished units are gone, so the job's cost is divided by the shards' tokens.
    size_query = sql.select(sql.func.sum(sql.func.length(stimuli.c.tokens)))
    size_query = size_query.where(stimuli.c.job_id == job.id).group_by(stimuli.c.shard)
    shard_sizes = connection.scalars(size_query.order_by(stimuli.c.shard)).all()
    cost_per_byte = job.cost / len(unit_models) / sum(shard_sizes)
    shard_costs = [size * cost_per_byte for size in shard_sizes]
    insert_rows(
        connection, build_unit_rows(job.id, unit_models, shard_costs, [0] * len(shard_costs))
    )
    earlier_version = job.provenance["version"]
    provenance = job.provenance | {
        "version": __version__,
        "submitted_version": job.provenance.get("submitted_version") or earlier_version,
        "device": None,
        "engine": None,
        libraries.PROVENANCE_KEY: {},
    }
    changes = {"provenance": provenance, "cost_done": 0, "status": "queued"}
    changes |= {"started_at": None, "finished_at": None}
    connection.execute(jobs.update().filter_by(id=job.id), changes)
    logger.info("job %s: restarted, because version %s left it unfinished", job.id, earlier_version)
