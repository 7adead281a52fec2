"""The names that a job's result tables reserve, and how input columns avoid them."""

from collections.abc import Iterable, Sequence

from stimlab.service.measures.registry import MEASURE_SPECS, SURPRISAL, Measure
from stimlab.service.options import MAX_LAGS

COVARIATES = ("length", "log_frequency")
_SPAN_COLUMNS = (
    "row model n_models n_words region region_text word_index word sentence_index "
    "relative_position is_target token unknown_words unknown_before"
).split()
_CONTINUATION_COLUMNS = ("rank", "probability", "target", "target_rank", "target_probability")


def list_output_columns(measures: Sequence[Measure], has_continuations: bool) -> set[str]:
    """Return every column that any download of a job can add to the file's own."""
    value_columns = {measure.column for measure in measures}
    value_columns.update(
        name for spec in MEASURE_SPECS for name in (spec.name, spec.masked_name) if name
    )
    lagged_columns = [measure.name for measure in measures if measure.spec is SURPRISAL]
    for lag in range(1, MAX_LAGS + 1):
        value_columns.update(f"{name}_lag{lag}" for name in (*lagged_columns, *COVARIATES))
    columns = {*_SPAN_COLUMNS, *COVARIATES, *value_columns}
    columns.update(f"{name}_sd" for name in value_columns)
    if any(measure.layer is not None for measure in measures):
        columns.add("layer")
    if has_continuations:
        columns.update(_CONTINUATION_COLUMNS)
    return columns


def rename_conflicting_columns(columns: Sequence[str], reserved_names: Iterable[str]) -> list[str]:
    """Append _input to each column that has a reserved name, until its name is unique."""
    reserved = set(reserved_names)
    taken_names = reserved.union(columns)
    renamed = []
    for name in columns:
        if name in reserved:
            while name in taken_names:
                name += "_input"
            taken_names.add(name)
        renamed.append(name)
    return renamed
