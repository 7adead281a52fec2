"""Every option, declared once. The API, the command line and the pages derive from these."""

from stimlab.service.options.base import Options, describe_validation_error, to_form_values
from stimlab.service.options.output import (
    MAX_LAGS,
    Analysis,
    Download,
    Drawing,
    Level,
    Selection,
    resolve_download,
    split_options,
)
from stimlab.service.options.reading import MarksOption, Reading
from stimlab.service.options.scoring import JobOptions, ResolvedOptions, Scoring

__all__ = [
    "MAX_LAGS",
    "Analysis",
    "Download",
    "Drawing",
    "JobOptions",
    "Level",
    "MarksOption",
    "Options",
    "Reading",
    "ResolvedOptions",
    "Scoring",
    "Selection",
    "describe_validation_error",
    "resolve_download",
    "split_options",
    "to_form_values",
]
