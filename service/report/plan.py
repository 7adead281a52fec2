"""Resolve a report's options against a job's stimuli. This needs no scores."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple, Self

from stimlab.errors import StimlabError
from stimlab.service.db.job_metadata import JobMetadata
from stimlab.service.measures.registry import MAIN_MEASURE
from stimlab.service.notices import format_list, truncate_text
from stimlab.service.options import Analysis
from stimlab.service.report import cost
from stimlab.service.report.correlations import Predictor, parse_predictors, read_numbers
from stimlab.service.report.design import Design, find_columns
from stimlab.service.report.observations import StimulusMetadata
from stimlab.service.report.regions import WHOLE_STIMULUS, RegionNamer
from stimlab.service.results.reader import select_language, select_models_by_part
from stimlab.service.stimuli.column_names import split_option
from stimlab.service.stimuli.formula_parser import Formula, split_formulas
from stimlab.service.stimuli.job_input import JobInput

_MAX_REGION_NUMBER_DIGITS = 4


class ResolvedFormula(NamedTuple):
    formula: Formula
    regions: dict[str, str]  # from a term's region, such as * or 2, to the region's name


@dataclass(frozen=True)
class ReportPlan:
    design: Design
    focus: str
    regions: list[str]  # those to report
    predictors: dict[str, Predictor]
    responses: dict[str, int]  # each one's column
    formulas: list[ResolvedFormula]

    @classmethod
    def from_stimuli(
        cls,
        stimuli: list[StimulusMetadata],
        regions: list[str],
        focus: str,
        metadata: JobMetadata,
        options: Analysis,
    ) -> Self:
        layout = metadata.columns
        design = Design.from_stimuli(stimuli, layout, options)
        measures = dict.fromkeys(
            measure.name for part in metadata.parts for measure in part.measures
        )
        # A column that is empty in every stimulus is not a region, but a formula may name it.
        scored_columns = [layout.names[column] for column in layout.scored]
        formulas = [
            _resolve_formula(Formula(text), regions, scored_columns, list(design.conditions))
            for text in split_formulas(options.predict) or metadata.results.predictions
        ]
        responses = find_columns(layout, "response", options.response, ",")
        if (formulas or responses) and not any(
            part.model_info.family.has_output_layer for part in metadata.parts
        ):
            metadata.get_measure(MAIN_MEASURE)  # raises, because both need surprisal
        return cls(
            design=design,
            focus=focus,
            regions=_select_regions(options.regions, regions, focus),
            predictors=parse_predictors(options.correlate, layout.names, measures, regions),
            responses={layout.names[column]: column for column in responses},
            formulas=formulas,
        )

    def check_cost(self, metadata: JobMetadata, model_count: int) -> None:
        sizes = [
            sum(len(group.stimulus_indices) for group in comparison.groups)
            for comparison in self.design.comparisons
        ]
        measure_count = sum(len(part.measures) for part in metadata.parts)
        cost.check_contrast_count(sizes, len(self.regions), measure_count, model_count, self.focus)

    def iterate_predicted_orders(self) -> Iterator[tuple[str, str]]:
        """Yield (more surprising, less surprising) conditions that are predicted at the focus."""
        for formula, regions in self.formulas:
            for (region_a, a), (region_b, b) in formula.list_inequalities():
                if regions[region_a] == regions[region_b] == self.focus and a != b:
                    yield a, b


def validate_analysis(job_input: JobInput, metadata: JobMetadata, options: Analysis) -> None:
    """Raise before scoring any error that the report would raise afterwards."""
    models_by_part = select_models_by_part(metadata.parts, options.model)
    for part, models in zip(metadata.parts, models_by_part, strict=True):
        if models and not part.measures:
            part.get_measure(MAIN_MEASURE)  # raises, because there is nothing to report
    select_language(metadata, options)
    namer = RegionNamer()
    stimuli = []
    for stimulus, rows, baseline_key in zip(
        job_input.file.stimuli,
        job_input.iterate_cells(),
        job_input.tokenized.baseline_set_indices.tolist(),
        strict=True,
    ):
        target = slice(*stimulus.target) if stimulus.target else None
        spans = []
        start = 0
        for name, size in stimulus.regions:
            if size:
                spans.append((name, (start, size)))
            start += size
        namer.add_stimulus(spans, (target.start, target.stop - target.start) if target else None)
        stimuli.append(
            StimulusMetadata.from_words(
                stimulus.row_number, rows[0], stimulus.words, target, baseline_key
            )
        )
    regions = namer.build_names()
    cost.check_value_count(metadata, len(regions.names), list(chain(*models_by_part)))
    plan = ReportPlan.from_stimuli(stimuli, regions.names, regions.focus, metadata, options)
    plan.check_cost(metadata, max(map(len, models_by_part)))
    table = job_input.file.table
    for name, column in (plan.predictors | plan.responses).items():
        if not isinstance(column, int):
            continue
        if column in (metadata.columns.varying or ()):
            read_numbers([(row, cells[column]) for row, cells in enumerate(table.rows, 1)], name)
        else:
            read_numbers([(stimulus.row, stimulus.cells[column]) for stimulus in stimuli], name)


def _select_regions(option: str, regions: list[str], focus: str) -> list[str]:
    if not option:
        return regions
    names = {name.strip() for name in split_option(regions, option, ",")}
    if unknown_names := names.difference(regions):
        raise _make_unknown_name_error("regions=", "region", min(unknown_names), regions)
    return [region for region in regions if region in names or region == focus]


def _resolve_formula(
    formula: Formula, regions: list[str], scored_columns: list[str], conditions: list[str]
) -> ResolvedFormula:
    names = {}
    for term, condition in formula.terms:
        name = WHOLE_STIMULUS if term == "*" else term
        # A number is a 1-based position, unless the regions themselves have numeric names.
        is_position = name.isdecimal() and len(name) <= _MAX_REGION_NUMBER_DIGITS
        if is_position and not any(map(str.isdecimal, regions)) and 1 <= int(name) < len(regions):
            name = regions[int(name) - 1]
        if name not in regions and name not in scored_columns:
            raise _make_unknown_name_error("A prediction formula", "region", name, regions)
        if condition not in conditions:
            raise _make_unknown_name_error(
                "A prediction formula", "condition", condition, conditions
            )
        names[term] = name
    return ResolvedFormula(formula, names)


def _make_unknown_name_error(
    subject: str, kind: str, name: str, valid_names: Sequence[str]
) -> StimlabError:
    return StimlabError(
        f'{subject} names the {kind} "{truncate_text(name)}", which does not exist. '
        f"Use one of these {kind}s: {format_list(valid_names, 20)}."
    )
