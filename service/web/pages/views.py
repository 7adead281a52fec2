"""The complete blueprint. Importing a module of `routes` registers that module's routes."""

from stimlab.service.web.pages.blueprint import pages
from stimlab.service.web.pages.routes import (
    downloads,
    jobs,
    new_job,
    replacement,
    report,
    revision,
    sessions,
    stimuli,
)

__all__ = [
    "downloads",
    "jobs",
    "new_job",
    "pages",
    "replacement",
    "report",
    "revision",
    "sessions",
    "stimuli",
]
