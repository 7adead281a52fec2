"""The statistics of one of a job's ensembles."""

from collections.abc import Iterator, Sequence
from functools import cached_property

from stimlab.service.report import correlations, effects
from stimlab.service.report.accuracy import PredictionEvaluator
from stimlab.service.report.formatting import get_measure_noun
from stimlab.service.report.observations import Observations
from stimlab.service.report.plan import ReportPlan
from stimlab.service.report.schemas import Correlation, Report
from stimlab.service.report.statistics import explain_undefined_correlation
from stimlab.service.results.reader import ResultReader


class ReportPart:
    def __init__(
        self,
        reader: ResultReader,
        all_readers: Sequence[ResultReader],
        observations: Observations,
        plan: ReportPlan,
    ) -> None:
        self.reader = reader
        self.observations = observations
        self.design = plan.design
        self.sampler = correlations.Sampler(
            plan.predictors, plan.regions, reader, all_readers, observations, plan.design
        )
        self._plan = plan

    @cached_property
    def selected_observations(self) -> Observations:
        """The observations of the regions that the `regions` option selects."""
        return self.observations.select_regions(set(self._plan.regions))

    def add_statistics(self, report: Report) -> None:
        observations = self.selected_observations
        contrasts, interactions = effects.compute_effects(observations, self.design)
        report.contrasts += contrasts
        report.interactions += interactions
        report.means += effects.compute_means(observations, self.design)
        report.anova += effects.compute_anovas(observations, self.design)
        samples = self.sampler.iterate_samples()
        report.correlations += correlations.compute_correlations(samples, observations.ensemble)
        if self._plan.formulas and observations.has_surprisal:
            self._add_predictions(report)

    def explain_missing_correlations(self, results: list[Correlation]) -> Iterator[str]:
        """Yield a sentence for each predictor with no correlation with the focus's main measure."""
        observations = self.observations

        def is_headline(entry: Correlation | correlations.Sample) -> bool:
            is_at_focus = entry.region == observations.focus or entry.over == "words"
            is_main_measure = entry.measure == observations.main_measure
            return is_main_measure and is_at_focus and entry.over != "differences"

        reported_names = {
            result.column
            for result in results
            if result.ensemble == observations.ensemble and is_headline(result)
        }
        for name, predictor in self._plan.predictors.items():
            if name in reported_names:
                continue
            reason = "it is that measure itself. The tables have its other correlations"
            if not self.sampler.has_predictor(predictor):
                reason = "this ensemble does not give that measure"
            for sample in self.sampler.iterate_samples():
                if sample.predictor_name == name and is_headline(sample):
                    reason = explain_undefined_correlation(sample.x, sample.y) or reason
            noun = get_measure_noun(observations.main_measure)
            yield f"There is no correlation of {name} with {noun}: {reason}."

    def _add_predictions(self, report: Report) -> None:
        evaluator = PredictionEvaluator(self.observations, self.design, self._plan.formulas)
        conjunction = evaluator.summarize_conjunction()
        report.predictions += evaluator.summarize_formulas()
        report.verdicts += evaluator.build_verdicts()
        report.joint_predictions.append(conjunction)
        if len(report.main_measures) == 1:
            report.accuracy = conjunction.accuracy
            report.accuracy_sd = conjunction.sd
            # `by_model` is empty if no item has all the values.
            models = self.reader.models
            report.accuracy_by_model = dict(zip(models, conjunction.by_model, strict=False))
