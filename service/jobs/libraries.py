"""The versions of the libraries that can change a number."""

import platform
from functools import cache
from importlib.metadata import version

import sqlalchemy as sql

from stimlab.service.db.connection import Database
from stimlab.service.db.schema import jobs, select_parts

# A worker may be on another host, so it records its own under this key of `jobs.provenance`.
PROVENANCE_KEY = "libraries"
SCORING_LIBRARIES = ("numpy", "torch", "transformers")
# Those that tokenize a file, or compute covariates and statistics.
ANALYSIS_LIBRARIES = ("numpy", "py3langid", "scipy", "sentencex", "tokenizers", "wordfreq")


@cache
def get_library_versions(names: tuple[str, ...]) -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in names}


def read_scoring_versions(database: Database, job_id: str) -> dict[str, str]:
    """Return the versions that the job's workers had. Several are separated by commas."""
    with database.read() as connection:
        provenances = connection.scalars(sql.select(jobs.c.provenance).where(select_parts(job_id)))
        versions: dict[str, str] = {}
        for provenance in provenances:
            versions = merge_versions(versions, provenance.get(PROVENANCE_KEY, {}))
    return versions


def merge_versions(first: dict[str, str], second: dict[str, str]) -> dict[str, str]:
    return {name: merge_lists(first.get(name), second.get(name)) for name in first | second}


def merge_lists(*lists: str | None) -> str:
    """Return the union of comma-separated sets, sorted."""
    return ", ".join(sorted({name for names in lists if names for name in names.split(", ")}))
