"""Surprisal, entropy and similarity for psycholinguistic stimuli.

words = stimlab.score("stimuli.csv", level="word", average=True)
job = stimlab.Client(url, token).submit("stimuli.csv")
"""

from importlib import import_module
from typing import TYPE_CHECKING

from stimlab.errors import (
    ConflictError,
    JobFailedError,
    NotFoundError,
    StimlabError,
    StimlabWarning,
    TooLargeError,
    TooManyError,
    UnauthorisedError,
    UnavailableError,
)

if TYPE_CHECKING:
    from stimlab.bundles.rerun import rerun
    from stimlab.client import Client, Job
    from stimlab.local import report, score, vectors
    from stimlab.stimulus_input import check

__version__ = "0.2.0"
__all__ = [
    "Client",
    "ConflictError",
    "Job",
    "JobFailedError",
    "NotFoundError",
    "StimlabError",
    "StimlabWarning",
    "TooLargeError",
    "TooManyError",
    "UnauthorisedError",
    "UnavailableError",
    "check",
    "report",
    "rerun",
    "score",
    "vectors",
]
# GPU images import this file under Python 3.12, which has no `lazy import`.
_MODULE_BY_ATTRIBUTE = {
    "Client": "stimlab.client",
    "Job": "stimlab.client",
    "check": "stimlab.stimulus_input",
    "report": "stimlab.local",
    "rerun": "stimlab.bundles.rerun",
    "score": "stimlab.local",
    "vectors": "stimlab.local",
}


def __getattr__(name: str) -> object:
    """Import the attribute `name` on first use, so that `import stimlab` loads no library."""
    if name not in _MODULE_BY_ATTRIBUTE:
        raise AttributeError(f"module 'stimlab' has no attribute {name!r}")
    return getattr(import_module(_MODULE_BY_ATTRIBUTE[name]), name)


def __dir__() -> list[str]:
    return __all__
