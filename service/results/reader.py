"""Read a finished job from the database, one page of stimuli at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, pairwise, starmap
from typing import Any, Literal, Self

import sqlalchemy as sql

from stimlab.errors import ConflictError, NotFoundError, StimlabError
from stimlab.service.backend import Backend
from stimlab.service.db import schema
from stimlab.service.db.connection import Database
from stimlab.service.db.job_metadata import JobMetadata
from stimlab.service.db.serialization import StimulusBatch, read_stimulus_batch, read_token_values
from stimlab.service.jobs.status import Job, get_job, get_job_parts
from stimlab.service.measures.aggregation import TokenScores
from stimlab.service.notices import format_list, truncate_text
from stimlab.service.options import Selection
from stimlab.service.results.spans import Page
from stimlab.service.stimuli.frequencies import explain_missing_frequencies
from stimlab.service.stimuli.language import parse_language

_DELETED_MESSAGE = "The job was deleted while its results were being read."


@dataclass(frozen=True)
class ResultReader:
    database: Database
    job: Job
    part_id: str  # under which the rows of this reader's ensemble are stored
    metadata: JobMetadata
    models: list[str]  # those that were selected
    keep_unknown: bool
    language: str  # of the word frequencies
    # If the job has several ensembles: a reader for each selected one. This reads the first.
    ensemble_readers: Sequence[ResultReader] = ()

    @property
    def parts(self) -> Sequence[ResultReader]:
        return self.ensemble_readers or [self]

    @classmethod
    def open(cls, backend: Backend, job_id: str, owner: int | None, options: Selection) -> Self:
        job = get_job(backend, job_id, owner)
        if job.status != "done":
            reasons = {"failed": f"It failed: {job.error}", "cancelled": "It was cancelled."}
            default_reason = f"It is still {job.status}: ask for it with ?wait=60, then try again."
            raise ConflictError(
                f"The job has no results. {reasons.get(job.status, default_reason)}"
            )
        jobs = get_job_parts(backend, job_id, owner)
        with backend.database.read() as connection:
            parts = list(filter(None, (JobMetadata.read(connection, part.id) for part in jobs)))
        if len(parts) < len(jobs):
            raise NotFoundError(_DELETED_MESSAGE)
        keep_unknown = options.unknown == "score" if options.unknown else parts[0].results.is_suite
        language = select_language(parts[0], options)
        readers = [
            cls(backend.database, part, part.id, metadata, models, keep_unknown, language)
            for part, metadata, models in zip(
                jobs, parts, select_models_by_part(parts, options.model), strict=True
            )
            if models
        ]
        if len(jobs) == 1:
            return readers[0]
        first, *others = (reader.metadata for reader in readers)
        metadata = replace(first, other_parts=others)
        return replace(readers[0], job=job, metadata=metadata, ensemble_readers=readers)

    def iterate_pages(self) -> Iterator[Page]:
        return starmap(self.read_page, pairwise(self.metadata.results.page_bounds))

    def read_page(self, first_stimulus: int, end_stimulus: int) -> Page:
        stimuli = schema.stimuli.c
        is_on_page = stimuli.stimulus.between(first_stimulus, end_stimulus - 1)
        with self.database.read() as connection:
            batch = read_stimulus_batch(
                connection, self.metadata, (stimuli.job_id == self.part_id) & is_on_page, True
            )
        if batch is None:
            raise NotFoundError(_DELETED_MESSAGE)
        return Page(batch, partial(self._read_scores, batch))

    def read_probe_results(
        self, page: Page, column: Literal["continuations", "vectors"]
    ) -> Sequence[Any]:
        """Return the stored value of `column` for each stimulus of `page`."""
        indices = page.stimuli.indices
        probes = schema.probe_results.c
        query = sql.select(probes[column]).filter_by(job_id=self.part_id).order_by(probes.stimulus)
        query = query.where(probes.stimulus.between(indices[0], indices[-1]))
        with self.database.read() as connection:
            values = connection.scalars(query).all()
        if len(values) < len(indices):
            raise NotFoundError(_DELETED_MESSAGE)
        return values

    def _read_scores(self, batch: StimulusBatch) -> TokenScores:
        with self.database.read() as connection:
            values = read_token_values(connection, self.part_id, batch, self.models)
        if values is None:
            raise NotFoundError(_DELETED_MESSAGE)
        return batch.attach_values(values, self.keep_unknown)


def select_language(metadata: JobMetadata, options: Selection) -> str:
    """Return the job's language, unless `options` name another that has word frequencies."""
    job_language = metadata.options.language
    language = parse_language(options.language) if options.language else job_language
    if language != job_language and (reason := explain_missing_frequencies(language)):
        raise StimlabError(reason)
    return language


def select_models_by_part(parts: Sequence[JobMetadata], option: str) -> list[list[str]]:
    """Return each part's models that the `model` option names, or all if it is empty.

    With several ensembles, the name of an ensemble selects all its models.
    """
    models_by_part = [part.model_info.models for part in parts]
    if not option:
        return models_by_part
    ensembles = [part.options.ensemble for part in parts] if len(parts) > 1 else []
    choices = list(dict.fromkeys([*ensembles, *chain.from_iterable(models_by_part)]))
    names = [option] if option in choices else [name.strip() for name in option.split(",")]
    if missing_names := [name for name in names if name not in choices]:
        raise StimlabError(
            f'There is no model "{truncate_text(missing_names[0])}", only '
            f"{format_list(choices, 10)}."
        )
    selected_ensembles = set(ensembles).intersection(names)
    return [
        [model for model in models if model in names or part.options.ensemble in selected_ensembles]
        for part, models in zip(parts, models_by_part, strict=True)
    ]
