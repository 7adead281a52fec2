"""Correlate the measures with a numeric column of the file, or with one of the measures."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from itertools import batched, product
from typing import Literal, NamedTuple

import numpy as np

from stimlab.errors import StimlabError
from stimlab.models.sequences import Floats, Ints
from stimlab.service.notices import format_list, truncate_text
from stimlab.service.report.design import Design
from stimlab.service.report.observations import Observations, read_region_covariates
from stimlab.service.report.schemas import Correlation
from stimlab.service.report.statistics import (
    ROUNDING_TOLERANCE,
    compute_partial_r,
    compute_pearson,
    zero_rounding_errors,
)
from stimlab.service.results.covariates import compute_phrase_covariates
from stimlab.service.results.reader import ResultReader
from stimlab.service.stimuli import column_names

WORD_REGION = "word"  # the region of a correlation over words
_SAMPLES_PER_BATCH = 32  # bounds the memory of one call to compute_pearson
_MISSING_PATTERN = re.compile(r"|n/?a|nan|null|none|[-–—.?]|#.*", re.IGNORECASE)
_NUMBER_PATTERN = re.compile(
    r"(?P<number>[-+]?(?:\d{1,30}[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d\d?)?) ?(?P<percent>%?)"
)
_THOUSANDS_PATTERN = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
# Ratings such as 1,125 and 2 are on a small scale, but 850 and 1,125 are reading times.
_MIN_AMBIGUOUS_MAGNITUDE = 100


class MeasureAtRegion(NamedTuple):
    region: str
    measure: str


type Predictor = int | MeasureAtRegion  # an int is the index of a column of the file


class Sample(NamedTuple):
    """The paired values of one correlation."""

    predictor_name: str
    region: str
    measure: str
    over: Literal["stimuli", "differences", "words"]
    x: Floats  # the predictor
    y: Floats  # the measure, averaged over models
    controls: Floats  # (values, covariates): the region's length and log frequency


def parse_predictors(
    option: str, columns: list[str], measures: Collection[str], regions: Collection[str]
) -> dict[str, Predictor]:
    """Parse correlate=, which lists columns, and measures at regions such as entropy@target."""
    if not option:
        return {}
    normalized_columns = set(map(column_names.normalize_name, columns))
    predictors: dict[str, Predictor] = {}
    for name in column_names.split_option(columns, option, ","):
        measure, separator, region = name.strip().partition("@")
        if not separator or column_names.normalize_name(name) in normalized_columns:
            column = column_names.find_column(columns, name, "correlate")
            predictors[columns[column]] = column
        elif measure in measures and region in regions:
            predictors[name.strip()] = MeasureAtRegion(region, measure)
        else:
            raise StimlabError(
                f"correlate={truncate_text(name)} is not a valid MEASURE@REGION. The measures are "
                f"{format_list(measures, 20)}. The regions are "
                f"{format_list(regions, 20)}."
            )
    return predictors


def compute_correlations(samples: Iterator[Sample], ensemble: str) -> Iterator[Correlation]:
    for batch in batched(samples, _SAMPLES_PER_BATCH, strict=False):
        results = compute_pearson((sample.x, sample.y) for sample in batch)
        for sample, result in zip(batch, results, strict=True):
            if result is not None:
                yield Correlation(
                    ensemble=ensemble,
                    measure=sample.measure,
                    region=sample.region,
                    column=sample.predictor_name,
                    over=sample.over,
                    r=result.r,
                    ci_low=result.ci_low,
                    ci_high=result.ci_high,
                    p=result.p,
                    n=result.pair_count,
                    partial_r=compute_partial_r(sample.x, sample.y, sample.controls),
                )


class Sampler:
    """Pairs each predictor with each tested measure at each of `regions`."""

    def __init__(
        self,
        predictors: dict[str, Predictor],
        regions: list[str],
        reader: ResultReader,
        all_readers: Sequence[ResultReader],
        observations: Observations,
        design: Design,
    ) -> None:
        self._predictors = predictors
        self._regions = regions
        self._reader = reader
        self._all_readers = all_readers
        self._observations = observations
        self._design = design

    def has_predictor(self, predictor: Predictor) -> bool:
        """A measure may exist in another ensemble of the job only."""
        return isinstance(predictor, int) or predictor.measure in self._observations.measures

    def iterate_samples(self) -> Iterator[Sample]:
        for name, predictor in self._predictors.items():
            if not self.has_predictor(predictor):
                continue
            if isinstance(predictor, MeasureAtRegion):
                values = self._observations.get_values(*predictor).mean(1)
                if np.fmax.reduce(values) - np.fmin.reduce(values) < ROUNDING_TOLERANCE:
                    values[:] = 0
                yield from self._iterate_region_samples(name, predictor, values)
            elif predictor in (self._reader.metadata.columns.varying or ()):
                yield from _iterate_word_samples(name, predictor, self._reader, self._all_readers)
            else:
                stimuli = self._observations.stimuli
                cells = [(stimulus.row, stimulus.cells[predictor]) for stimulus in stimuli]
                yield from self._iterate_region_samples(name, predictor, read_numbers(cells, name))

    @cached_property
    def _covariates(self) -> Floats:
        return read_region_covariates(self._reader, self._observations)

    def _iterate_region_samples(
        self, name: str, predictor: Predictor, values: Floats
    ) -> Iterator[Sample]:
        observations = self._observations
        design = self._design
        values = average_by_index(values, design.canonical_indices, len(values))
        indices = np.concatenate(list(design.conditions.values()))

        # Within-item differences are defined only if exactly two conditions are paired.
        comparison = design.paired_comparisons[0] if len(design.paired_comparisons) == 1 else None
        if comparison is not None:
            group_a, group_b = comparison.groups
            x_differences = group_a.average_by_item(values) - group_b.average_by_item(values)
            if isinstance(predictor, MeasureAtRegion):
                x_differences = zero_rounding_errors(x_differences)

        for region, measure in product(self._regions, observations.measures):
            if not observations.is_tested(region, measure) or predictor == (region, measure):
                continue
            model_values = observations.get_values(region, measure)
            controls = self._covariates[:, observations.regions.index(region)]
            y = model_values[indices].mean(1)
            yield Sample(name, region, measure, "stimuli", values[indices], y, controls[indices])
            if comparison is not None:
                yield Sample(
                    name,
                    region,
                    measure,
                    "differences",
                    x_differences,
                    comparison.compute_differences(model_values).mean(1),
                    comparison.compute_differences(controls),
                )


def average_by_index(values: Floats, indices: Ints, count: int) -> Floats:
    """Return `count` means, each of the values with that index, ignoring NaN."""
    totals = np.bincount(indices, np.nan_to_num(values), count)
    counts = np.bincount(indices, ~np.isnan(values), count)
    means: Floats = totals / np.where(counts, counts, np.nan)
    return means


def _iterate_word_samples(
    name: str, column: int, reader: ResultReader, all_readers: Sequence[ResultReader]
) -> Iterator[Sample]:
    """Pair a column that has a value for each word, such as reading times, with each measure.

    A word is omitted if any of `all_readers` lacks its main measure.
    """
    x = read_word_numbers(reader, column, name)
    for other in all_readers:
        if other is not reader:
            x[np.isnan(_read_word_means(other)[other.metadata.main_measure.name])] = np.nan
    controls = np.concatenate(
        [
            compute_phrase_covariates(page.stimuli.words, reader.language)
            for page in reader.iterate_pages()
        ]
    )
    for measure, y in _read_word_means(reader).items():
        yield Sample(name, WORD_REGION, measure, "words", x, y, controls)


def _read_word_means(reader: ResultReader) -> dict[str, Floats]:
    chunks = defaultdict(list)
    for page in reader.iterate_pages():
        for measure, values in page.get_spans("word").measures.items():
            chunks[measure].append(values.mean(1))
    return {measure: np.concatenate(means) for measure, means in chunks.items()}


def read_word_numbers(reader: ResultReader, column: int, name: str) -> Floats:
    """Parse a column of a job in which each word has a row."""
    cells: list[tuple[int, str]] = []
    for page in reader.iterate_pages():
        texts = (row[column] for rows in page.stimuli.cells for row in rows)
        cells.extend(zip(page.stimuli.word_rows.tolist(), texts, strict=True))
    return read_numbers(cells, name)


def read_numbers(cells: Sequence[tuple[int, str]], column_name: str) -> Floats:
    """Parse (row, text) pairs. A comma is a decimal comma, unless it may separate thousands."""
    quoted_column = f'"{truncate_text(column_name)}"'
    numbers = np.full(len(cells), np.nan)
    numeric_cells = []
    for index, (row, cell) in enumerate(cells):
        text = cell.strip().replace("−", "-")
        if match := _NUMBER_PATTERN.fullmatch(text):
            divisor = 100 if match["percent"] else 1
            numbers[index] = float(match["number"].replace(",", ".")) / divisor
            numeric_cells.append((row, match["number"]))
        elif not _MISSING_PATTERN.fullmatch(text):
            raise StimlabError(
                f'Row {row}, column {quoted_column}: "{truncate_text(cell)}" is not a number. '
                "Write it as 1234.5 or 1234,5, or leave the cell empty."
            )
    if not numeric_cells:
        raise StimlabError(f"The column {quoted_column} contains no numbers.")

    comma_cells = [(row, text) for row, text in numeric_cells if "," in text]
    if (
        0 < len(comma_cells) < len(numeric_cells)
        and all(_THOUSANDS_PATTERN.fullmatch(text) for _, text in comma_cells)
        and np.nanmax(np.abs(numbers)) >= _MIN_AMBIGUOUS_MAGNITUDE
    ):
        row, text = comma_cells[0]
        raise StimlabError(
            f'Row {row}, column {quoted_column}: "{text}" may be {text.replace(",", "")} or '
            f"{text.replace(',', '.')}. Save the column without thousands separators."
        )
    return numbers
