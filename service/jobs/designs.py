"""The design that is saved with a job: the explicit values of the `Analysis` options."""

from typing import Any

from stimlab.service.backend import Backend
from stimlab.service.db.schema import jobs
from stimlab.service.jobs.status import read_job_row
from stimlab.service.options import Analysis


def get_design(backend: Backend, job_id: str, owner: int | None) -> dict[str, Any]:
    with backend.database.read() as connection:
        return dict(read_job_row(connection, job_id, owner).design or {})


def save_design(backend: Backend, job_id: str, owner: int | None, design: Analysis) -> None:
    """Replace the whole design. `Analysis()` removes it."""
    values = design.model_dump(
        mode="json", include=set(Analysis.model_fields), exclude_defaults=True
    )
    with backend.database.write() as connection:
        read_job_row(connection, job_id, owner, for_update=True)
        connection.execute(jobs.update().filter_by(id=job_id).values(design=values))
