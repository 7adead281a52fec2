"""Read stimuli without a server. For a fast start, this imports no SQLAlchemy, Celery or torch."""

from typing import Any

from stimlab.dataframes import Stimuli, open_upload
from stimlab.service.options import JobOptions
from stimlab.service.settings import Settings
from stimlab.service.stimuli.check import describe_job_input
from stimlab.service.stimuli.job_input import JobInput
from stimlab.service.stimuli.preparation import prepare_job_input


def check(stimuli: Stimuli, **options: Any) -> dict[str, Any]:
    """Return how `stimuli` are parsed and which words are unknown, without scoring them."""
    job_input = read_job_input(stimuli, JobOptions.from_values(options), Settings.load())
    return describe_job_input(job_input).model_dump(mode="json")


def read_job_input(stimuli: Stimuli, options: JobOptions, settings: Settings) -> JobInput:
    with open_upload(stimuli) as upload:
        options = JobOptions.from_values(upload.options | options.get_explicit_values())
        return prepare_job_input(upload.name, upload.file, options, settings)
