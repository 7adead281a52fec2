"""Whether each ensemble's surprisal predicts a response, such as reading times or ratings."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Literal, NamedTuple, Self

import numpy as np

from stimlab.models.sequences import Floats, Ints, concatenate_ranges
from stimlab.service.db.result_columns import COVARIATES
from stimlab.service.measures.registry import SURPRISAL
from stimlab.service.report.correlations import average_by_index, read_numbers, read_word_numbers
from stimlab.service.report.design import Design
from stimlab.service.report.observations import Observations
from stimlab.service.report.regression import (
    Regression,
    UndefinedRegressionError,
    fit_regression,
    run_sign_flip_test,
)
from stimlab.service.report.schemas import Fit, FitComparison
from stimlab.service.report.statistics import adjust_holm
from stimlab.service.results.covariates import compute_span_covariates
from stimlab.service.results.reader import ResultReader
from stimlab.service.results.spans import Page

LAG_COUNT = 2
_LAG_SUFFIXES = ["", *(f"_lag{lag}" for lag in range(1, LAG_COUNT + 1))]


class RegressionRows(NamedTuple):
    """Each distinct word or stimulus is a row. A missing value is NaN."""

    over: Literal["words", "stimuli"]
    response: Floats  # (rows,)
    baseline: Floats  # (rows, predictors)
    surprisals: dict[str, Floats]  # each ensemble's (rows, lags), averaged over its models
    clusters: Ints  # (rows,), the sentence or the item


@dataclass(frozen=True)
class ResponseModel:
    """The regressions of one response, all on the same rows."""

    name: str
    over: Literal["words", "stimuli"]
    regressions: dict[str, Regression]  # by ensemble
    failure: str = ""  # why `regressions` is empty

    @classmethod
    def from_rows(cls, name: str, rows: RegressionRows) -> Self:
        # A language without word frequencies would otherwise leave no complete row.
        baseline = rows.baseline[:, ~np.isnan(rows.baseline).all(0)]
        table = np.column_stack([rows.response, baseline, *rows.surprisals.values()])
        is_complete = ~np.isnan(table).any(1)
        try:
            regressions = {
                ensemble: fit_regression(
                    rows.response[is_complete],
                    baseline[is_complete],
                    surprisals[is_complete],
                    rows.clusters[is_complete],
                )
                for ensemble, surprisals in rows.surprisals.items()
            }
        except UndefinedRegressionError as error:
            return cls(name, rows.over, {}, str(error))
        return cls(name, rows.over, regressions)

    def iterate_fits(self) -> Iterator[Fit]:
        for ensemble, regression in self.regressions.items():
            yield Fit(
                response=self.name,
                ensemble=ensemble,
                over=self.over,
                n=len(regression.surprisal),
                coefficient=regression.coefficient,
                ci_low=regression.ci_low,
                ci_high=regression.ci_high,
                delta_log_likelihood=regression.gain,
                cv_delta_log_likelihood=float(regression.cluster_gains.sum()),
                cv_p=run_sign_flip_test(regression.cluster_gains, is_two_sided=False),
            )

    def iterate_comparisons(self) -> Iterator[FitComparison]:
        differences = {
            (a, b): self.regressions[a].cluster_gains - self.regressions[b].cluster_gains
            for a, b in combinations(self.regressions, 2)
        }
        p_values = [run_sign_flip_test(gains, is_two_sided=True) for gains in differences.values()]
        corrected = adjust_holm(np.array(p_values, float)).tolist()
        for ((a, b), gains), p, p_holm in zip(
            differences.items(), p_values, corrected, strict=True
        ):
            yield FitComparison(
                response=self.name, a=a, b=b, estimate=float(gains.sum()), p=p, p_holm=p_holm
            )


def read_stimulus_rows(
    column: int, name: str, parts: Sequence[Observations], design: Design, covariates: Floats
) -> RegressionRows:
    """Return a row for each distinct stimulus, with the predictors of its focus."""
    stimuli = parts[0].stimuli
    row_by_content: dict[Hashable, int] = {}
    row_indices = np.array(
        [
            row_by_content.setdefault(stimulus.content_key, len(row_by_content))
            for stimulus in stimuli
        ]
    )
    _, first_indices = np.unique(row_indices, return_index=True)
    values = read_numbers([(stimulus.row, stimulus.cells[column]) for stimulus in stimuli], name)
    # A stimulus that the design omits is a cluster by itself.
    clusters = len(design.item_names) + np.arange(len(stimuli))
    _, item_clusters = np.unique(np.array(design.item_names, object), return_inverse=True)
    for stimulus_by_item in design.cells.values():
        clusters[list(stimulus_by_item.values())] = item_clusters[list(stimulus_by_item)]
    baseline = np.c_[covariates, [stimulus.position for stimulus in stimuli]]
    surprisals = {
        part.ensemble: part.get_values(part.focus, part.main_measure)[first_indices].mean(1)[
            :, None
        ]
        for part in parts
    }
    return RegressionRows(
        "stimuli",
        average_by_index(values, row_indices, len(first_indices)),
        baseline[first_indices],
        surprisals,
        clusters[first_indices],
    )


def read_word_rows(column: int, name: str, readers: Sequence[ResultReader]) -> RegressionRows:
    """Return a row for each word of each distinct text, which several participants may repeat."""
    first_row_by_text: dict[str, int] = {}
    row_count = 0
    row_indices = []
    baselines = []
    sentence_keys = []
    surprisals: dict[str, list[Floats]] = {
        reader.metadata.options.ensemble: [] for reader in readers
    }
    for pages in zip(*(reader.iterate_pages() for reader in readers), strict=True):
        page = pages[0]
        word_counts = page.token_arrays.word_counts
        first_rows = []
        is_new_text = []
        for text, word_count in zip(page.stimuli.texts, word_counts.tolist(), strict=True):
            is_new_text.append(text not in first_row_by_text)
            first_rows.append(first_row_by_text.setdefault(text, row_count))
            row_count += word_count * is_new_text[-1]
        row_indices.append(concatenate_ranges(np.array(first_rows), word_counts))
        if not any(is_new_text):
            continue
        is_new = np.repeat(is_new_text, word_counts)
        for reader, part_page in zip(readers, pages, strict=True):
            baseline, lagged_surprisals = _compute_word_predictors(part_page, reader.language)
            surprisals[reader.metadata.options.ensemble].append(lagged_surprisals[is_new])
        baselines.append(baseline[is_new])
        keys = np.c_[np.repeat(first_rows, word_counts), page.token_arrays.words["sentence"]]
        sentence_keys.append(keys[is_new])
    values = read_word_numbers(readers[0], column, name)
    _, clusters = np.unique(np.concatenate(sentence_keys), axis=0, return_inverse=True)
    return RegressionRows(
        "words",
        average_by_index(values, np.concatenate(row_indices), row_count),
        np.concatenate(baselines),
        {ensemble: np.concatenate(chunks) for ensemble, chunks in surprisals.items()},
        clusters,
    )


def _compute_word_predictors(page: Page, language: str) -> tuple[Floats, Floats]:
    """Return the baseline, which is the same for every ensemble, and surprisal with its lags."""
    starts = np.arange(len(page.token_arrays.words))
    columns = compute_span_covariates(page, starts, LAG_COUNT, language)
    measure = page.metadata.get_measure(SURPRISAL).name
    columns[measure] = page.scores.aggregate_spans(starts, np.ones_like(starts))[measure]
    baseline = [columns[name + suffix] for name in COVARIATES for suffix in _LAG_SUFFIXES]
    positions = np.ma.filled(page.word_numbers, 0)
    surprisals = [columns[measure + suffix].mean(1) for suffix in _LAG_SUFFIXES]
    return np.column_stack([*baseline, positions]), np.column_stack(surprisals)
