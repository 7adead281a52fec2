"""The state of the database, the broker, the workers and the backlog."""

from typing import Literal

import sqlalchemy as sql
from pydantic import BaseModel, ConfigDict

from stimlab import __version__
from stimlab.service.backend import Backend
from stimlab.service.db.connection import UNAVAILABLE_ERRORS, DamagedDatabaseError, Now
from stimlab.service.db.schema import UNFINISHED_STATUSES, jobs, work_units, workers
from stimlab.service.jobs.versions import can_score

ComponentStatus = Literal["ok", "down"]


class LiveWorker(BaseModel):
    id: str
    device: str
    version: str


class Backlog(BaseModel):
    jobs: int
    units: int


class Health(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    status: Literal["ok", "degraded", "down"]
    """degraded: jobs are accepted, but stay queued until the broker and a worker are available."""
    version: str = __version__
    database: ComponentStatus
    broker: ComponentStatus
    workers: list[LiveWorker] = []
    backlog: Backlog | None = None


def get_health(backend: Backend) -> Health:
    broker_status: ComponentStatus = "ok" if backend.broker.is_reachable() else "down"
    try:
        with backend.database.read() as connection:
            live_workers = _list_live_workers(connection)
            backlog = _count_backlog(connection)
    except (*UNAVAILABLE_ERRORS, DamagedDatabaseError):
        return Health(status="down", database="down", broker=broker_status)
    has_worker = any(can_score(worker.version, __version__) for worker in live_workers)
    return Health(
        status="ok" if has_worker and broker_status == "ok" else "degraded",
        database="ok",
        broker=broker_status,
        workers=live_workers,
        backlog=backlog,
    )


def _list_live_workers(connection: sql.Connection) -> list[LiveWorker]:
    query = sql.select(workers).where(workers.c.live_until > Now())
    return [
        LiveWorker(id=row.id, device=row.device, version=row.version)
        for row in connection.execute(query)
    ]


def _count_backlog(connection: sql.Connection) -> Backlog:
    count_query = sql.select(sql.func.count())
    job_count_query = sql.select(
        sql.func.count(sql.func.coalesce(jobs.c.parent_id, jobs.c.id).distinct())
    ).where(jobs.c.status.in_(UNFINISHED_STATUSES))
    return Backlog(
        jobs=connection.execute(job_count_query).scalar_one(),
        units=connection.execute(count_query.select_from(work_units)).scalar_one(),
    )
