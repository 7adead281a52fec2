"""The file that a job was submitted with, from which it can be changed and run again."""

from dataclasses import dataclass
from typing import Any

import sqlalchemy as sql

from stimlab.service.backend import Backend
from stimlab.service.db.schema import uploads
from stimlab.service.jobs.status import read_job_row


@dataclass(frozen=True)
class UploadedFile:
    name: str
    content: bytes
    options: dict[str, Any]  # the explicit values of JobOptions, with no default resolved


def get_uploaded_file(backend: Backend, job_id: str, owner: int | None) -> UploadedFile | None:
    """Return None if the job was submitted before stimlab stored uploads."""
    query = sql.select(uploads.c.name, uploads.c.content, uploads.c.options)
    with backend.database.read() as connection:
        read_job_row(connection, job_id, owner)
        row = connection.execute(query.filter_by(job_id=job_id)).first()
    return UploadedFile(*row) if row else None


def get_uploaded_file_size(backend: Backend, job_id: str, owner: int | None) -> int | None:
    """Return the size in bytes without reading the content, or None if there is no file."""
    query = sql.select(sql.func.length(uploads.c.content)).where(uploads.c.job_id == job_id)
    with backend.database.read() as connection:
        read_job_row(connection, job_id, owner)
        byte_count: int | None = connection.scalar(query)
    return byte_count
