"""Listing and removal of the installed ensembles."""

from typing import Any

import sqlalchemy as sql
from pydantic import BaseModel

from stimlab.errors import ConflictError
from stimlab.models.manifest import (
    AnyTokenizerConfig,
    ModelConfig,
)
from stimlab.service.db.connection import Database
from stimlab.service.db.schema import UNFINISHED_STATUSES, jobs
from stimlab.service.ensembles.validation import Validation, find_validation
from stimlab.service.settings import Settings


class EnsembleInfo(BaseModel):
    name: str
    default: bool
    hash: str
    models: list[str]
    architecture: ModelConfig
    tokenising: AnyTokenizerConfig
    card: dict[str, Any]
    validation: Validation | None  # if the ensemble has been compared with people


class EnsembleList(BaseModel):
    ensembles: list[EnsembleInfo]


def list_ensembles(settings: Settings) -> EnsembleList:
    return EnsembleList(
        ensembles=[
            EnsembleInfo(
                name=ensemble.name,
                default=ensemble.name == settings.default_ensemble,
                hash=ensemble.manifest.hash,
                models=list(ensemble.manifest.models),
                architecture=ensemble.manifest.architecture,
                tokenising=ensemble.manifest.tokenising,
                card=ensemble.manifest.card,
                validation=find_validation(ensemble.manifest),
            )
            for ensemble in settings.store.list_readable()
        ]
    )


def remove_ensemble(settings: Settings, database: Database, name: str) -> None:
    """Remove the ensemble `name`, unless an unfinished job uses it. Results stay readable."""
    hashes = [
        ensemble.manifest.hash
        for ensemble in settings.store.list_readable()
        if ensemble.name == name
    ]
    dependent_jobs = sql.select(jobs.c.id).where(
        jobs.c.status.in_(UNFINISHED_STATUSES), jobs.c.ensemble_hash.in_(hashes)
    )
    with database.read() as connection:
        if job_id := connection.scalar(dependent_jobs.limit(1)):
            raise ConflictError(
                f'The ensemble "{name}" is in use by the unfinished job {job_id}. '
                "Wait for the job to finish, or cancel it."
            )
    settings.store.remove(name)
