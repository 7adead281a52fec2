"""The statistical tests of docs/report.md, vectorized over columns. A missing value is NaN."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.special import fdtrc, stdtr, stdtrit
lazy from scipy.stats import pearsonr  # takes half a second, and only correlate= needs it

from stimlab.models.sequences import Bools, Floats, Ints

# The measures of identical prefixes can differ by rounding error, which a test would report as an
# effect. Differences below this value are treated as zero.
ROUNDING_TOLERANCE = 1e-4
_MIN_CORRELATION_PAIRS = 4  # Fisher's interval divides by sqrt(pair_count - 3)
_RELATIVE_EPSILON = 1e-9


@dataclass(frozen=True)
class Estimate:
    """Means with their 95% confidence intervals and t tests. Each field is (columns,)."""

    value: Floats
    low: Floats
    high: Floats
    p: Floats
    df: Floats
    item_count: Ints
    standard_error: Floats


class SeparateFTests(NamedTuple):
    """F1 (by models) and F2 (by items), with their p values. Each field is (columns,)."""

    f1: Floats
    p1: Floats
    f2: Floats
    p2: Floats


class FTest(NamedTuple):
    """One effect of an ANOVA. `factors` holds the indices of the factors in that effect."""

    factors: tuple[int, ...]
    f: float
    df1: int
    df2: int
    p: float


class PearsonResult(NamedTuple):
    r: float
    ci_low: float
    ci_high: float
    p: float
    pair_count: int


class _Decomposition(NamedTuple):
    """Each variance is a mean square divided by the number of values, and is (columns,)."""

    item_count: Ints
    model_means: Floats  # (columns, models)
    item_variance: Floats
    residual_variance: Floats


def estimate_mean(table: Floats, subtracted_table: Floats | None = None) -> Estimate:
    """Estimate the mean of (items, columns, models), with items and models as random effects.

    `subtracted_table` holds different items scored by the same models, for an unpaired contrast.
    With one model, the tests are Student's and Welch's.
    """
    return estimate_sum([table] if subtracted_table is None else [table, -subtracted_table])


@np.errstate(all="ignore")
def estimate_sum(tables: Sequence[Floats]) -> Estimate:
    """Estimate the sum of the means of `tables`, which have different items and the same models."""
    samples = list(map(_decompose_variance, tables))
    model_means = np.sum([sample.model_means for sample in samples], 0)
    mean = model_means.mean(1)
    model_variance = _compute_model_variance(model_means)
    model_df = max(1, model_means.shape[1] - 1)

    # A negative variance component counts as zero, so the residual replaces its mean square.
    has_model_variance = model_variance > sum(sample.residual_variance for sample in samples)
    terms: list[tuple[Floats, Ints | int]] = [(model_variance * has_model_variance, model_df)]
    for sample in samples:
        item_df = sample.item_count - 1
        has_item_variance = sample.item_variance > sample.residual_variance
        residual_weight = 1 - has_item_variance - has_model_variance
        terms.append((sample.item_variance * has_item_variance, item_df))
        terms.append((sample.residual_variance * residual_weight, item_df * model_df))
    variance = np.sum([term for term, _ in terms], 0)
    df = variance**2 / np.sum([term**2 / term_df for term, term_df in terms], 0)  # Satterthwaite

    standard_error = np.sqrt(variance)
    margin = np.where(variance == 0, 0, stdtrit(df, 0.975) * standard_error)
    p = np.where(variance == 0, mean == 0, 2 * stdtr(df, -np.abs(mean) / standard_error))
    item_count = np.sum([sample.item_count for sample in samples], 0)
    return Estimate(mean, mean - margin, mean + margin, p, df, item_count, standard_error)


def check_equivalence(estimate: Estimate, tolerances: Floats) -> Bools:
    """Return whether two one-sided tests at .05 both place each mean within its tolerance."""
    margin = np.where(
        estimate.standard_error == 0, 0, stdtrit(estimate.df, 0.95) * estimate.standard_error
    )
    margin[estimate.item_count == 1] = 0  # one item's differences are all identical
    is_equivalent: Bools = np.abs(estimate.value) + margin <= tolerances * (1 + _RELATIVE_EPSILON)
    return is_equivalent


def _decompose_variance(table: Floats) -> _Decomposition:
    """Decompose (items, columns, models). An item is omitted where any model's value is missing."""
    model_count = table.shape[2]
    is_complete = ~np.isnan(table).any(2, keepdims=True)
    item_count = is_complete.sum((0, 2))
    model_means = table.sum(0, where=is_complete) / item_count[:, None]
    centered = np.where(is_complete, table - model_means, 0)
    item_effects = centered.mean(2, keepdims=True)
    item_mean_square = np.square(item_effects).sum((0, 2)) / (item_count - 1)
    residual_df = (item_count - 1) * max(1, model_count - 1)
    residual_mean_square = np.square(centered - item_effects).sum((0, 2)) / residual_df
    return _Decomposition(
        item_count=item_count,
        model_means=model_means,
        item_variance=item_mean_square / item_count,
        residual_variance=residual_mean_square / (item_count * model_count),
    )


def _compute_model_variance(model_means: Floats) -> Floats:
    """Return the squared standard error of the mean of (columns, models), or 0 for one model."""
    model_count = model_means.shape[1]
    sum_of_squares: Floats = np.square(model_means - model_means.mean(1, keepdims=True)).sum(1)
    return sum_of_squares / max(1, model_count * (model_count - 1))


@np.errstate(all="ignore")
def run_separate_f_tests(differences: Floats) -> SeparateFTests:
    """Test (items, columns, models) against zero. F is NaN where its error term is zero."""
    sample = _decompose_variance(differences)
    squared_mean = sample.model_means.mean(1) ** 2
    model_variance = _compute_model_variance(sample.model_means)
    f1 = np.where(model_variance > 0, squared_mean / model_variance, np.nan)
    f2 = np.where(sample.item_variance > 0, squared_mean / sample.item_variance, np.nan)
    p1 = fdtrc(1, differences.shape[2] - 1, f1)
    p2 = fdtrc(1, sample.item_count - 1, f2)
    return SeparateFTests(f1, p1, f2, p2)


def zero_rounding_errors(differences: Floats, axes: tuple[int, ...] = (-1,)) -> Floats:
    """Set differences to zero where all of them along `axes` are below ROUNDING_TOLERANCE."""
    exceeds_tolerance = (np.abs(differences) >= ROUNDING_TOLERANCE).any(axes, keepdims=True)
    return np.where(exceeds_tolerance | np.isnan(differences), differences, 0)


def adjust_holm(p_values: Floats) -> Floats:
    """Apply Holm's correction. A NaN stays NaN, and does not count as a test."""
    test_count = np.count_nonzero(~np.isnan(p_values))
    ascending_order = np.argsort(p_values)[:test_count]
    scaled = p_values[ascending_order] * np.arange(test_count, 0, -1)
    adjusted = np.full_like(p_values, np.nan)
    adjusted[ascending_order] = np.maximum.accumulate(scaled).clip(max=1)
    return adjusted


def run_within_subjects_anova(table: Floats) -> Iterator[FTest]:
    """Test each effect of (subjects, levels of factor 0, levels of factor 1, ...).

    Main effects come first. An effect that is rounding error or has no error variance is omitted.
    """
    factor_count = table.ndim - 1
    for order in range(1, factor_count + 1):
        for factors in combinations(range(factor_count), order):
            if test := _test_effect(table, factors):
                yield test


def _test_effect(table: Floats, factors: tuple[int, ...]) -> FTest | None:
    subject_count = len(table)
    effect = table
    effect_df = 1
    for factor, level_count in enumerate(table.shape[1:]):
        mean = effect.mean(factor + 1, keepdims=True)
        if factor in factors:
            effect = effect - mean
            effect_df *= level_count - 1
        else:
            effect = mean
    error_variance = effect.var(0, ddof=1).sum()
    # `effect` holds deviations from the mean, each half of a difference between two levels.
    if not (error_variance > 0 and np.abs(effect).max() > ROUNDING_TOLERANCE / 2):
        return None
    f = float(subject_count * np.square(effect.mean(0)).sum() / error_variance)
    error_df = effect_df * (subject_count - 1)
    return FTest(factors, f, effect_df, error_df, float(fdtrc(effect_df, error_df, f)))


def compute_pearson(samples: Iterable[tuple[Floats, Floats]]) -> Sequence[PearsonResult | None]:
    """Correlate each (x, y), with Fisher's 95% interval. Pairs with a NaN are omitted.

    A result is None if fewer than four pairs are complete, or if x or y is constant. `y` is a
    measure, so it is also constant if it varies by rounding error only.
    """
    results: list[PearsonResult | None] = []
    # A call to pearsonr costs far more than its arithmetic, so samples of one size share a call.
    batches = defaultdict[int, list[tuple[int, Floats, Floats]]](list)
    for index, (x, y) in enumerate(samples):
        results.append(None)
        is_complete = ~np.isnan(x + y)
        complete_x = x[is_complete]
        complete_y = y[is_complete]
        if not explain_undefined_correlation(complete_x, complete_y):
            batches[len(complete_x)].append((index, complete_x, complete_y))
    for pair_count, batch in batches.items():
        indices, x_rows, y_rows = zip(*batch, strict=True)
        test = pearsonr(np.stack(x_rows), np.stack(y_rows), axis=1)
        lows, highs = test.confidence_interval()
        for row, index in enumerate(indices):
            r, low, high, p = (
                float(values[row]) for values in (test.statistic, lows, highs, test.pvalue)
            )
            results[index] = PearsonResult(r, low, high, p, pair_count)
    return results


def explain_undefined_correlation(x: Floats, y: Floats) -> str | None:
    """Return why the predictor `x` and the measure `y` have no correlation, or None."""
    is_complete = ~np.isnan(x + y)
    if is_complete.sum() < _MIN_CORRELATION_PAIRS:
        return (
            f"a correlation needs {_MIN_CORRELATION_PAIRS} pairs of values, and the number of "
            f"complete pairs is {is_complete.sum()}"
        )
    if np.ptp(x[is_complete]) <= _RELATIVE_EPSILON * np.abs(x[is_complete]).max():
        return "all its values are equal"
    if np.ptp(y[is_complete]) < ROUNDING_TOLERANCE:
        return "the measure does not vary"
    return None


def compute_partial_r(x: Floats, y: Floats, controls: Floats) -> float | None:
    """Correlate the residuals of `x` and `y` on `controls` (values, columns), over complete rows.

    Return None if too few rows are complete, or if `controls` determine `x` or `y`.
    """
    table = np.c_[x, y, controls]
    table = table[~np.isnan(table).any(1)]
    if len(table) < _MIN_CORRELATION_PAIRS + controls.shape[1]:
        return None
    centered = table - table.mean(0)
    variables = centered[:, :2]
    coefficients = np.linalg.lstsq(centered[:, 2:], variables, rcond=_RELATIVE_EPSILON)[0]
    residuals = variables - centered[:, 2:] @ coefficients
    norms = np.linalg.norm(residuals, axis=0)
    if (norms <= _RELATIVE_EPSILON * np.linalg.norm(table[:, :2], axis=0)).any():
        return None
    return float(np.clip(residuals[:, 0] @ residuals[:, 1] / norms.prod(), -1, 1))
