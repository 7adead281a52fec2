"""Read the variables that the option `match` names, with their tolerances."""

import math
from typing import NamedTuple

import numpy as np

from stimlab.errors import StimlabError
from stimlab.models.sequences import Floats
from stimlab.service.db.result_columns import COVARIATES
from stimlab.service.notices import format_list, truncate_text
from stimlab.service.report import matching
from stimlab.service.report.builder import ReportBuilder
from stimlab.service.report.correlations import read_numbers
from stimlab.service.stimuli.column_names import find_column, split_option

_MAX_VARIABLES = 20
_DEFAULT_TOLERANCE_IN_SD = 0.25
_MIN_TOLERANCE = 1e-6


class MatchVariable(NamedTuple):
    name: str
    values: Floats  # (stimuli,), NaN where missing
    tolerance: float


def read_match_variables(builder: ReportBuilder, option: str) -> list[MatchVariable]:
    observations = builder.observations
    columns = builder.reader.metadata.columns.names
    terms = [term.strip() for term in split_option(columns, option, ",")]
    if len(terms) > _MAX_VARIABLES:
        raise StimlabError(
            f"match= names {len(terms):,} variables, and the limit is {_MAX_VARIABLES}."
        )
    covariates = matching.compute_focus_covariates(observations, builder.reader.language)
    covariate_tolerances = matching.get_tolerances(builder.options).tolist()
    variables = {}
    for term in terms:
        name, tolerance = (term, None) if term in columns else _split_tolerance(term)
        if name in COVARIATES:
            values = covariates[:, COVARIATES.index(name)]
            tolerance = tolerance or covariate_tolerances[COVARIATES.index(name)]
        else:
            values = _read_values(builder, name)
            known_values = values[np.isfinite(values)]
            deviation = float(known_values.std(ddof=1)) if len(known_values) > 1 else 0
            tolerance = tolerance or max(_DEFAULT_TOLERANCE_IN_SD * deviation, _MIN_TOLERANCE)
        variables[name] = MatchVariable(name, values, tolerance)
    return list(variables.values())


def _split_tolerance(term: str) -> tuple[str, float | None]:
    name, separator, text = term.rpartition(":")
    if not separator:
        return term, None
    try:
        tolerance = float(text)
    except ValueError:
        tolerance = math.nan
    if not _MIN_TOLERANCE <= tolerance < math.inf:
        raise StimlabError(
            f'match= gives "{truncate_text(name)}" the tolerance "{truncate_text(text)}", which '
            f"is not a number of at least {_MIN_TOLERANCE:f}. Write it as in rating:0.25."
        )
    return name.strip(), tolerance


def _read_values(builder: ReportBuilder, name: str) -> Floats:
    """Read a column of the file, or a measure at a region, which by default is the focus."""
    observations = builder.observations
    layout = builder.reader.metadata.columns
    measure, separator, region = name.partition("@")
    if name not in layout.names and (separator or measure in observations.measures):
        region = region or observations.focus
        if measure not in observations.measures or region not in observations.regions:
            raise StimlabError(
                f'match= names "{truncate_text(name)}", which is not a valid MEASURE@REGION. The '
                f"measures are {format_list(observations.measures, 20)}. The regions are "
                f"{format_list(observations.regions, 20)}."
            )
        means: Floats = observations.get_values(region, measure).mean(1)
        return means
    column = find_column(layout.names, name, "match")
    if column in (layout.varying or ()):
        raise StimlabError(
            f'match= names "{truncate_text(name)}", which varies between the words of a stimulus. '
            "Use a column with one value for each stimulus."
        )
    cells = [(stimulus.row, stimulus.cells[column]) for stimulus in observations.stimuli]
    return read_numbers(cells, layout.names[column])
