"""Store uploads, designs and parts, and exclude revision 1's workers, which check no version."""

import secrets

import sqlalchemy as sql
from alembic import op

revision = "2"
down_revision = "1"

_BYTES_PER_TOKEN = 4


def upgrade() -> None:
    foreign_key = sql.ForeignKey("jobs.id", name="fk_uploads_job_id", ondelete="CASCADE")
    op.create_table(
        "uploads",
        sql.Column("job_id", sql.Text, foreign_key, nullable=False),
        sql.Column("name", sql.Text, nullable=False),
        sql.Column("options", sql.JSON, nullable=False),
        sql.Column("content", sql.LargeBinary, nullable=False),
        sql.PrimaryKeyConstraint("job_id", name="pk_uploads"),
    )
    op.add_column("jobs", sql.Column("design", sql.JSON))
    # Alembic would add a foreign key to SQLite by dropping `jobs`, which cascades to every table.
    op.execute(
        "ALTER TABLE jobs ADD COLUMN parent_id TEXT "
        "CONSTRAINT fk_jobs_parent_id REFERENCES jobs (id)"
    )
    op.add_column("jobs", sql.Column("part", sql.Integer, nullable=False, server_default="0"))
    op.create_index("ix_jobs_parent_id", "jobs", ["parent_id"])
    op.add_column("jobs", sql.Column("source_id", sql.Text))
    op.add_column("jobs", sql.Column("source_key", sql.Text))
    op.create_index("ix_jobs_source_id", "jobs", ["source_id"])
    installation = op.create_table(
        "installation",
        sql.Column("id", sql.Text, nullable=False),
        sql.PrimaryKeyConstraint("id", name="pk_installation"),
    )
    op.bulk_insert(installation, [{"id": secrets.token_hex(8)}])
    _exclude_earlier_workers()
    _restore_quota_usage()


def _exclude_earlier_workers() -> None:
    """A worker that is still running loses its claims, and can neither claim nor register."""
    op.execute("UPDATE units SET token = NULL, lease_ends_at = NULL")
    with op.batch_alter_table("units") as units:
        units.create_check_constraint("ck_units_token_has_version", "token LIKE '%/%'")
    op.execute("DELETE FROM workers")
    with op.batch_alter_table("workers") as workers:
        workers.add_column(sql.Column("version", sql.Text, nullable=False))


def _restore_quota_usage() -> None:
    """Revision 1 set `work` to 0 when a job failed or was cancelled, but kept its stimuli."""
    op.execute(
        f"UPDATE jobs SET work = (SELECT coalesce(sum(length(tokens)), 0) / {_BYTES_PER_TOKEN} "
        "FROM stimuli WHERE job_id = jobs.id) * json_array_length(provenance -> 'models') "
        "WHERE status IN ('failed', 'cancelled')"
    )
