"""The length and frequency of the targets, and whether the conditions are matched in them."""

from typing import NamedTuple

import numpy as np

from stimlab.models.sequences import Floats
from stimlab.service.db.result_columns import COVARIATES
from stimlab.service.options import Analysis
from stimlab.service.report import statistics
from stimlab.service.report.design import Design
from stimlab.service.report.effects import ComparisonTest, apply_holm_correction
from stimlab.service.report.observations import Observations
from stimlab.service.report.regions import WHOLE_STIMULUS
from stimlab.service.report.schemas import Match
from stimlab.service.results.covariates import compute_phrase_covariates


class CovariateLabel(NamedTuple):
    name: str
    unit: str


COVARIATE_LABELS = {
    "length": CovariateLabel("length", "characters"),
    "log_frequency": CovariateLabel("frequency", "Zipf"),
}


def format_amount(value: float, covariate: str) -> str:
    unit = COVARIATE_LABELS[covariate].unit
    return f"{value:g} {unit.removesuffix('s') if value == 1 else unit}"


def get_tolerances(options: Analysis) -> Floats:
    """Return a tolerance for each of COVARIATES."""
    return np.array([options.length_tolerance, options.frequency_tolerance], float)


def compute_focus_covariates(observations: Observations, language: str) -> Floats:
    """Return (stimuli, COVARIATES) of the targets, or of the whole stimuli if there are none."""
    has_target = observations.focus != WHOLE_STIMULUS
    phrases = [
        stimulus.target if has_target else stimulus.text for stimulus in observations.stimuli
    ]
    return compute_phrase_covariates(phrases, language)


def compute_matching(
    design: Design, covariates: Floats, tolerances: Floats, focus: str
) -> list[Match]:
    columns = dict(enumerate((focus, covariate) for covariate in COVARIATES))
    matches: list[list[Match]] = []
    for comparison in design.comparisons:
        # A covariate does not depend on the model, so the model axis has length 1.
        test = ComparisonTest(comparison, covariates[:, :, None])
        is_equivalent = statistics.check_equivalence(test.estimate, tolerances)
        matches.append([])
        for fields in test.iterate_fields(columns):
            index = COVARIATES.index(fields["measure"])
            matches[-1].append(
                Match(
                    **fields,
                    ensemble=None,
                    tolerance=float(tolerances[index]),
                    equivalent=bool(is_equivalent[index]),
                )
            )
    apply_holm_correction(matches, focus)
    return [match for comparison_matches in matches for match in comparison_matches]
