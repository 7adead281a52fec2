"""Remove the rows of deleted jobs, and the partial results of failed and cancelled ones.

A job's status changes at once. Its rows are then removed in small transactions, which neither
hold the write lock for long nor need much disk space. The next call resumes an interrupted one.
"""

from functools import partial

import sqlalchemy as sql

from stimlab.service.db.connection import Database
from stimlab.service.db.schema import DELETED_STATUS, jobs, probe_results, results, stimuli

_MAX_STIMULI_PER_TRANSACTION = 4096


def purge_jobs(database: Database) -> None:
    has_results = sql.exists().where(results.c.job_id == jobs.c.id)
    has_probes = sql.exists().where(probe_results.c.job_id == jobs.c.id)
    is_aborted = jobs.c.status.in_(["failed", "cancelled"]) & (has_results | has_probes)
    query = sql.select(jobs.c.id, jobs.c.status, jobs.c.n_stimuli)
    query = query.order_by(jobs.c.part.desc())  # the other parts refer to the first
    with database.read() as connection:
        rows = connection.execute(query.where((jobs.c.status == DELETED_STATUS) | is_aborted)).all()
    for job_id, status, stimulus_count in rows:
        # The results go first, because a download in progress detects that one is missing.
        _delete_rows(database, results, job_id, stimulus_count)
        _delete_rows(database, probe_results, job_id, stimulus_count)
        if status == DELETED_STATUS:
            _delete_rows(database, stimuli, job_id, stimulus_count)
            database.write_on_full_disk(partial(_delete_job_row, job_id))
    if rows:
        database.shrink_file()


def _delete_rows(database: Database, table: sql.Table, job_id: str, stimulus_count: int) -> None:
    def delete_batch(start: int, size: int) -> None:
        is_in_batch = table.c.stimulus.between(start, start + size - 1)
        with database.write() as connection:
            connection.execute(table.delete().where(table.c.job_id == job_id, is_in_batch))

    database.run_in_batches(delete_batch, stimulus_count, _MAX_STIMULI_PER_TRANSACTION)


def _delete_job_row(job_id: str, connection: sql.Connection) -> None:
    connection.execute(jobs.delete().filter_by(id=job_id))
