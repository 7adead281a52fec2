"""The SQL tables, which docs/architecture.md explains.

Their names and their columns' names are public. `key` gives a column another name in Python.
"""

from sqlalchemy import (
    JSON,
    BigInteger,
    CheckConstraint,
    Column,
    ColumnElement,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
)

metadata = MetaData(
    naming_convention={
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "fk": "fk_%(table_name)s_%(column_0_N_name)s",
        "pk": "pk_%(table_name)s",
    }
)
UNFINISHED_STATUSES = ("queued", "running")
DELETED_STATUS = "deleted"  # no request sees such a job, whose rows are being removed
PROBE_UNIT_MODEL = ""  # `units.model` of the unit that stores a shard's continuations and vectors
# The measures that have a column in `results`. Adding one needs a migration.
_MEASURE_COLUMNS = (
    "surprisal",
    "bare_surprisal",
    "entropy_before",
    "entropy",
    "entropy_reduction",
    "similarity",
    "pseudo_surprisal",
    "adapted_surprisal",
)


def _create_job_id_column() -> Column[str]:
    return Column("job_id", Text, ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True)


# One row, whose random id tells this database from any other that shares its broker.
installation = Table("installation", metadata, Column("id", Text, primary_key=True))

users = Table(
    "users",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name", Text, nullable=False),
    Column("token_sha256", Text, unique=True),  # NULL once the user is removed
    Column("created_at", Double, nullable=False),
)

# Browsers that have signed in.
sessions = Table(
    "sessions",
    metadata,
    Column("sha256", Text, primary_key=True),  # of the cookie
    Column("token_sha256", Text, nullable=False),  # so that it ends with the token that opened it
    Column("expires_at", Double, nullable=False),
)

# A job has a row for each of its ensembles, called a part. Users see only the first part's id.
# That row alone has the owner, the design and the quota usage.
jobs = Table(
    "jobs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("owner_id", Integer, ForeignKey("users.id")),
    Column("status", Text, nullable=False, index=True),
    Column("file_name", Text, nullable=False),
    Column("n_stimuli", Integer, nullable=False),
    Column("work", BigInteger, nullable=False),  # in the quota: tokens x models + file bytes
    Column("ensemble_hash", Text, nullable=False),
    Column("provenance", JSON, nullable=False),
    Column("warnings", JSON, nullable=False),
    Column("error", Text),
    Column("created_at", Double, nullable=False),
    Column("started_at", Double),
    Column("finished_at", Double),
    Column("cost", Double, nullable=False),
    Column("cost_done", Double, nullable=False),
    Column("turn", Integer, key="sequence_number", nullable=False),  # of the one valid message
    Column("sent_at", Double, nullable=False),
    Column("lacking_since", Double, key="ensemble_missing_since"),
    Column("design", JSON),  # the explicit values of the saved `Analysis`
    Column("parent_id", Text, ForeignKey("jobs.id"), index=True),  # the first part, in the others
    Column("part", Integer, nullable=False, server_default="0"),  # the ensemble's index
    # Of a derived job: the job that it is deleted with, and the key by which it is found again.
    Column("source_id", Text, index=True),
    Column("source_key", Text),
    Index(None, "owner_id", "created_at"),
)


def select_parts(job_id: str) -> ColumnElement[bool]:
    """Return the condition for all rows of the job whose first part is `job_id`."""
    return (jobs.c.id == job_id) | (jobs.c.parent_id == job_id)


# Separate from `jobs`, whose rows are rewritten at every claim, because it can be large.
job_metadata = Table(
    "outlines",
    metadata,
    _create_job_id_column(),
    Column("outline", Text, key="content", nullable=False),
)

# The submitted file. A job from before revision 2 has no row.
uploads = Table(
    "uploads",
    metadata,
    _create_job_id_column(),
    Column("name", Text, nullable=False),
    Column("options", JSON, nullable=False),  # as they were given
    Column("content", LargeBinary, nullable=False),
)

stimuli = Table(
    "stimuli",
    metadata,
    _create_job_id_column(),
    Column("stimulus", Integer, primary_key=True, autoincrement=False),  # from 0, in file order
    Column("row", Integer, nullable=False),
    Column("run", Integer, key="shard", nullable=False),
    Column("text", Text, nullable=False),  # its words, with one space between them
    Column("cells", Text, nullable=False),  # JSON: its rows of the file
    Column("regions", Text, nullable=False),  # JSON: their names
    Column("baselines", Text, nullable=False),  # JSON: [token ids, unknown words] of each
    Column("tokens", LargeBinary, nullable=False),  # int32
    Column("words", LargeBinary, nullable=False),  # WORD_DTYPE records
    Index(None, "job_id", "shard", "stimulus"),
)

# The remaining work. A unit is one model on one shard of stimuli, and is deleted when it is done.
work_units = Table(
    "units",
    metadata,
    _create_job_id_column(),
    Column("unit", Integer, primary_key=True, autoincrement=False),
    Column("model", Text, nullable=False),
    Column("run", Integer, key="shard", nullable=False),
    Column("cost", Double, nullable=False),
    Column("token", Text),  # of the claim that holds it: VERSION/RANDOM
    Column("lease_ends_at", Double, index=True),
    Column("expiries", Integer, key="expiry_count", nullable=False),
    # It rejects the claims of a worker from before revision 2, which would score any version's job.
    CheckConstraint("token LIKE '%/%'", name="ck_units_token_has_version"),
)

results = Table(
    "results",
    metadata,
    _create_job_id_column(),
    Column("stimulus", Integer, primary_key=True, autoincrement=False),
    Column("model", Text, primary_key=True),
    *(Column(measure, Double) for measure in _MEASURE_COLUMNS),
    Column("per_token", LargeBinary, nullable=False),  # float32, (tokens, ResultSchema.value_names)
)

# The continuations and vectors at a stimulus's probe positions, from all models.
probe_results = Table(
    "points",
    metadata,
    _create_job_id_column(),
    Column("stimulus", Integer, primary_key=True, autoincrement=False),
    Column("continuations", Text),  # JSON: for each probe, a ranking by each model and their mean
    Column("vectors", LargeBinary),  # float32: (probes, models, the layers' widths concatenated)
)

workers = Table(
    "workers",
    metadata,
    Column("id", Text, primary_key=True),
    Column("device", Text, nullable=False),
    Column("live_until", Double, nullable=False),
    Column("version", Text, nullable=False),
)
