"""Combine a finished job's observations with its design, for the report and the plots."""

from collections.abc import Iterator
from functools import cached_property

from stimlab.errors import StimlabError
from stimlab.models.sequences import Floats
from stimlab.service.jobs.status import Provenance
from stimlab.service.notices import Notice, format_list, truncate_text
from stimlab.service.options import Analysis
from stimlab.service.report import cost, fits, matching, materials
from stimlab.service.report.design import Design
from stimlab.service.report.flags import FlagFinder, merge_flags
from stimlab.service.report.formatting import format_count
from stimlab.service.report.methods import build_methods_paragraph
from stimlab.service.report.observations import Observations, share_missing_values
from stimlab.service.report.part import ReportPart
from stimlab.service.report.plan import ReportPlan
from stimlab.service.report.schemas import Flag, Report
from stimlab.service.report.summary import build_summary
from stimlab.service.results.reader import ResultReader


class ReportBuilder:
    """`observations` are the first ensemble's, without the values that another ensemble lacks."""

    def __init__(self, reader: ResultReader, options: Analysis) -> None:
        first_reader, *other_readers = reader.parts
        first = Observations.from_reader(first_reader)
        models = [model for part in reader.parts for model in part.models]
        cost.check_value_count(reader.metadata, len(first.regions), models)
        self._plan = ReportPlan.from_stimuli(
            first.stimuli, first.regions, first.focus, reader.metadata, options
        )
        observations = [first, *map(Observations.from_reader, other_readers)]
        share_missing_values(observations)
        self.reader = reader
        self.options = options
        self.observations = first
        self.design = self._plan.design
        self.parts = [
            ReportPart(part_reader, reader.parts, part_observations, self._plan)
            for part_reader, part_observations in zip(reader.parts, observations, strict=True)
        ]

    def get_part(self, ensemble: str) -> ReportPart:
        """Return the part of `ensemble`, or the first if it is empty."""
        for part in self.parts:
            if ensemble in ("", part.observations.ensemble):
                return part
        names = format_list(part.observations.ensemble for part in self.parts)
        raise StimlabError(
            f'This report has no ensemble "{truncate_text(ensemble)}", only {names}.'
        )

    @cached_property
    def response_models(self) -> list[fits.ResponseModel]:
        parts = [part for part in self.parts if part.observations.has_surprisal]
        models = []
        for name, column in self._plan.responses.items():
            if column in (self.reader.metadata.columns.varying or ()):
                rows = fits.read_word_rows(column, name, [part.reader for part in parts])
            else:
                observations = [part.observations for part in parts]
                rows = fits.read_stimulus_rows(
                    column, name, observations, self.design, self._covariates
                )
            models.append(fits.ResponseModel.from_rows(name, rows))
        return models

    def find_flags(self) -> list[Flag]:
        finders = (
            FlagFinder(
                observations=part.observations,
                design=self.design,
                covariates=self._covariates,
                tolerances=matching.get_tolerances(self.options),
                predicted_orders=list(self._plan.iterate_predicted_orders()),
                min_effect=self.options.min_effect,
            )
            for part in self.parts
        )
        return merge_flags([finder.find_flags() for finder in finders])

    def build_report(self) -> Report:
        reader = self.reader
        self._plan.check_cost(reader.metadata, max(len(part.models) for part in reader.parts))
        report = self._describe_stimuli()
        missing_correlations = {}
        for part in self.parts:
            part.add_statistics(report)
            explanations = part.explain_missing_correlations(report.correlations)
            missing_correlations[part.observations.ensemble] = list(explanations)
        for model in self.response_models:
            report.fits += model.iterate_fits()
            report.fit_comparisons += model.iterate_comparisons()
        missing_fits = [
            f"There is no regression of {model.name}: {model.failure}."
            for model in self.response_models
            if model.failure
        ]
        is_suite = reader.metadata.results.is_suite
        report.summary = list(build_summary(report, is_suite, missing_correlations, missing_fits))
        unknown_counts = [
            sum(bool(stimulus.unknown_words) for stimulus in part.observations.stimuli)
            for part in self.parts
        ]
        report.methods = build_methods_paragraph(report, reader, unknown_counts)
        return report

    def _describe_stimuli(self) -> Report:
        """Return a report with the design, the materials, matching and flags, but no statistics."""
        job = self.reader.job
        design = self.design
        focus = self.observations.focus
        observations = [part.observations for part in self.parts]
        descriptives = list(materials.describe_materials(observations, design, self._covariates))
        tolerances = matching.get_tolerances(self.options)
        return Report(
            file_name=job.file_name,
            n_stimuli=job.n_stimuli,
            factors=design.factors,
            item=design.item_columns,
            design=design.description,
            conditions=list(design.conditions),
            regions=self._plan.regions,
            focus=focus,
            measure=self.observations.main_measure,
            main_measures={part.ensemble: part.main_measure for part in observations},
            summary=[],
            means=[],
            contrasts=[],
            interactions=[],
            anova=[],
            correlations=[],
            matching=matching.compute_matching(design, self._covariates, tolerances, focus),
            materials=descriptives,
            materials_latex=materials.format_materials_latex(descriptives),
            flags=self.find_flags(),
            methods="",
            warnings=[*job.warnings, *design.notices, *_check_pairing(design)],
            provenance=_select_provenance(self.reader),
        )

    @cached_property
    def _covariates(self) -> Floats:
        return matching.compute_focus_covariates(self.observations, self.reader.language)


def _select_provenance(reader: ResultReader) -> Provenance:
    """Return the provenance of the ensembles and models that the `model` option selects."""
    parts = [
        part.job.provenance.model_copy(update={"models": part.models}) for part in reader.parts
    ]
    if len(parts) == 1:
        return parts[0]
    models = list(dict.fromkeys(model for part in parts for model in part.models))
    return reader.job.provenance.model_copy(update={"models": models, "ensembles": parts})


def _check_pairing(design: Design) -> Iterator[Notice]:
    if unpaired := [comparison for comparison in design.comparisons if not comparison.is_paired]:
        message = f"{unpaired[0].a} and {unpaired[0].b} share no items, and are compared unpaired."
        if len(unpaired) > 1:
            message += f" The same applies to {format_count(len(unpaired) - 1, 'other pair')}."
        if not design.item_columns:
            message += " If a column pairs the stimuli, name it with item=COLUMN."
        yield Notice(code="unpaired", message=message)
    if design.comparisons and design.crossed_design is None:
        message = "There is no ANOVA, which needs two or more items that are in every condition."
        yield Notice(code="no_anova", message=message)
