"""The accuracy of prediction formulas, as in a SyntaxGym suite."""

from collections.abc import Sequence

import numpy as np

from stimlab.models.sequences import Floats
from stimlab.service.measures.registry import SURPRISAL
from stimlab.service.report.design import Design, format_condition
from stimlab.service.report.observations import Observations
from stimlab.service.report.plan import ResolvedFormula
from stimlab.service.report.schemas import Prediction, Verdict


class PredictionEvaluator:
    """Evaluates each formula for each item and model."""

    def __init__(
        self, observations: Observations, design: Design, formulas: Sequence[ResolvedFormula]
    ) -> None:
        self._observations = observations
        self._item_names = design.item_names
        self._stimuli_by_condition = {
            format_condition(cell): stimulus_by_item
            for cell, stimulus_by_item in design.cells.items()
        }
        self._formulas = [formula.text for formula, _ in formulas]
        # (formulas, items, models)
        self._outcomes = np.array(list(map(self._evaluate_formula, formulas)))

    def summarize_formulas(self) -> list[Prediction]:
        return [
            _summarize_outcomes(self._observations.ensemble, formula, outcomes)
            for formula, outcomes in zip(self._formulas, self._outcomes, strict=True)
        ]

    def summarize_conjunction(self) -> Prediction:
        """Return the accuracy of the prediction that all the formulas hold."""
        conjunction = " & ".join(f"[{formula}]" for formula in self._formulas)
        return _summarize_outcomes(self._observations.ensemble, conjunction, self._outcomes.min(0))

    def build_verdicts(self) -> list[Verdict]:
        """Return a verdict for each item that has all the values that the formulas name."""
        formula_accuracies = self._outcomes.mean(2).T.tolist()
        joint_accuracies = self._outcomes.min(0).mean(1).tolist()
        return [
            Verdict(
                ensemble=self._observations.ensemble,
                item=item_name,
                holds=joint_accuracy,
                predictions=accuracies,
            )
            for item_name, joint_accuracy, accuracies in zip(
                self._item_names, joint_accuracies, formula_accuracies, strict=True
            )
            if not np.isnan(joint_accuracy)
        ]

    def _evaluate_formula(self, resolved: ResolvedFormula) -> Floats:
        """Return (items, models): 1 if the formula holds, 0 if not, NaN if a value is missing."""
        formula, regions = resolved
        surprisals = {
            (region, condition): self._get_surprisal(regions[region], condition)
            for region, condition in formula.terms
        }
        is_true = formula.evaluate(lambda *term: surprisals[term])
        outcomes: Floats = np.where(np.isnan(sum(surprisals.values())), np.nan, is_true)
        return outcomes

    def _get_surprisal(self, region: str, condition: str) -> Floats:
        """Return (items, models). An empty region is 0, and an item not in `condition` is NaN."""
        observations = self._observations
        stimulus_by_item = self._stimuli_by_condition[condition]
        item_indices = np.array(list(stimulus_by_item))
        stimulus_indices = np.array(list(stimulus_by_item.values()))
        surprisals = np.full((len(self._item_names), observations.values.shape[-1]), np.nan)
        surprisals[item_indices] = 0
        if region in observations.regions:
            region_index = observations.regions.index(region)
            has_region = observations.has_region[stimulus_indices, region_index]
            values = observations.get_values(region, observations.get_measure_name(SURPRISAL))
            surprisals[item_indices[has_region]] = values[stimulus_indices[has_region]]
        return surprisals


def _summarize_outcomes(ensemble: str, formula: str, outcomes: Floats) -> Prediction:
    """Summarize (items, models) over the items that have an outcome for every model."""
    complete_outcomes = outcomes[~np.isnan(outcomes).any(1)]
    model_accuracies = complete_outcomes.mean(0).tolist() if len(complete_outcomes) else []
    return Prediction(
        ensemble=ensemble,
        formula=formula,
        accuracy=float(np.mean(model_accuracies)) if model_accuracies else None,
        sd=float(np.std(model_accuracies, ddof=1)) if len(model_accuracies) > 1 else None,
        by_model=model_accuracies,
        n_items=len(complete_outcomes),
    )
