"""Create the initial schema."""

from typing import Any

from alembic import op
from sqlalchemy import (
    JSON,
    BigInteger,
    Column,
    Double,
    ForeignKey,
    Integer,
    LargeBinary,
    PrimaryKeyConstraint,
    Text,
    UniqueConstraint,
)

revision = "1"
down_revision = None


def upgrade() -> None:
    _create_table(
        "users",
        {"id": Integer},
        {"name": Text, "created_at": Double},
        Column("token_sha256", Text),
        UniqueConstraint("token_sha256", name="uq_users_token_sha256"),
    )
    _create_table("sessions", {"sha256": Text}, {"token_sha256": Text, "expires_at": Double})
    _create_table(
        "jobs",
        {"id": Text},
        dict.fromkeys(["status", "file_name", "ensemble_hash"], Text)
        | dict.fromkeys(["provenance", "warnings"], JSON)
        | {"n_stimuli": Integer, "work": BigInteger, "turn": Integer}
        | dict.fromkeys(["cost", "cost_done", "sent_at", "created_at"], Double),
        *(Column(name, Double) for name in ("started_at", "finished_at", "lacking_since")),
        Column("error", Text),
        Column("owner_id", Integer, ForeignKey("users.id", name="fk_jobs_owner_id")),
    )
    _create_table("outlines", {"job_id": Text}, {"outline": Text})
    _create_table(
        "stimuli",
        {"job_id": Text, "stimulus": Integer},
        dict.fromkeys(["row", "run"], Integer)
        | dict.fromkeys(["text", "cells", "regions", "baselines"], Text)
        | dict.fromkeys(["tokens", "words"], LargeBinary),
    )
    _create_table(
        "units",
        {"job_id": Text, "unit": Integer},
        {"model": Text, "run": Integer, "cost": Double, "expiries": Integer},
        Column("token", Text),
        Column("lease_ends_at", Double),
    )
    measures = "surprisal bare_surprisal entropy_before entropy entropy_reduction similarity"
    measures += " pseudo_surprisal adapted_surprisal"
    _create_table(
        "results",
        {"job_id": Text, "stimulus": Integer, "model": Text},
        {},
        *(Column(measure, Double) for measure in measures.split()),
        Column("per_token", LargeBinary, nullable=False),
    )
    _create_table(
        "points",
        {"job_id": Text, "stimulus": Integer},
        {},
        Column("continuations", Text),
        Column("vectors", LargeBinary),
    )
    _create_table("workers", {"id": Text}, {"device": Text, "live_until": Double})
    for table, columns in [
        ("jobs", ["status"]),
        ("jobs", ["owner_id", "created_at"]),
        ("stimuli", ["job_id", "run", "stimulus"]),
        ("units", ["lease_ends_at"]),
    ]:
        op.create_index("_".join(["ix", table, *columns]), table, columns)


def _create_table(
    table_name: str,
    primary_key_types: dict[str, Any],
    not_null_types: dict[str, Any],
    *columns_and_constraints: Any,
) -> None:
    """Both dictionaries map column names to types. A `job_id` column references `jobs`."""
    columns = []
    for name, column_type in (primary_key_types | not_null_types).items():
        foreign_keys = []
        if name == "job_id":
            constraint_name = f"fk_{table_name}_job_id"
            foreign_keys.append(ForeignKey("jobs.id", name=constraint_name, ondelete="CASCADE"))
        columns.append(Column(name, column_type, *foreign_keys, nullable=False))
    primary_key = PrimaryKeyConstraint(*primary_key_types, name=f"pk_{table_name}")
    op.create_table(table_name, *columns, *columns_and_constraints, primary_key)
