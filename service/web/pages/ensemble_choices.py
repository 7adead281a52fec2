"""What a finished job's ensembles offer to its pages."""

from stimlab.service.results.reader import ResultReader


def list_model_choices(reader: ResultReader) -> list[str]:
    """Return the values of the option `model`. With several ensembles, their names come first."""
    ensembles = [part.job.provenance.ensemble for part in reader.ensemble_readers]
    models = [model for part in reader.parts for model in part.models]
    return ensembles + models


def list_surprisal_parts(reader: ResultReader) -> dict[str, ResultReader]:
    """Return the reader of each ensemble that gives surprisal, by the ensemble's name."""
    return {
        part.job.provenance.ensemble: part
        for part in reader.parts
        if part.metadata.model_info.family.has_output_layer
    }


def has_report(reader: ResultReader) -> bool:
    """A job without surprisal has a report only if it has baselines, and so similarities."""
    return any(part.metadata.measures for part in reader.parts)
