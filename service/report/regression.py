"""Least-squares regressions that measure what surprisal adds to a baseline."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from stimlab.models.sequences import Floats, Ints

FOLD_COUNT = 10
SIGN_FLIP_COUNT = 9999
_SEED = 0
_SIGNS_PER_BATCH = 4_000_000
_MIN_CLUSTER_COUNT = 5
_MIN_RESIDUAL_DF = 3
_RELATIVE_EPSILON = 1e-9
_MIN_VARIANCE = 1e-16  # of a standardized response, so that a perfect fit has a finite likelihood


class UndefinedRegressionError(Exception):
    """The message is a clause that says why the rows do not determine a regression."""


class Regression(NamedTuple):
    coefficient: float
    ci_low: float
    ci_high: float
    gain: float  # in nats, in sample
    cluster_gains: Floats  # (clusters,), each from the fit that held that cluster out
    surprisal: Floats  # (rows,), the predictor that `coefficient` belongs to
    partial_response: Floats  # (rows,), with every other predictor at its mean


def fit_regression(
    response: Floats, baseline: Floats, surprisals: Floats, clusters: Ints
) -> Regression:
    """Compare `baseline` (rows, columns) alone and with `surprisals`, whose column 0 is reported.

    No value may be missing. Rows with the same value of `clusters` are held out together, in folds
    that depend on `clusters` only.
    """
    _, cluster_indices = np.unique(clusters, return_inverse=True)
    folds = _assign_folds(cluster_indices)
    row_count = len(response)
    _check_size(folds, cluster_indices, baseline.shape[1] + surprisals.shape[1] + 1)
    reduced = np.c_[np.ones(row_count), _standardize_columns(baseline)]
    y = _standardize_columns(response)
    full = np.c_[reduced, _standardize_columns(surprisals)]
    reduced_variance = float(_compute_residuals(reduced, y).var())
    if reduced_variance < _MIN_VARIANCE:
        raise UndefinedRegressionError("it is constant, or the baseline predicts it exactly")

    # By the Frisch-Waugh-Lovell theorem, this residual has the full model's slope and error.
    surprisal = surprisals[:, 0]
    others = np.delete(full, reduced.shape[1], 1)
    unique_surprisal = _compute_residuals(others, surprisal)
    if unique_surprisal.std() <= _RELATIVE_EPSILON * np.abs(surprisal).max():
        raise UndefinedRegressionError("surprisal does not vary apart from the other predictors")
    sum_of_squares = unique_surprisal @ unique_surprisal
    coefficient = unique_surprisal @ response / sum_of_squares
    residuals = _compute_residuals(full, y)
    df = row_count - np.linalg.matrix_rank(full, rtol=_RELATIVE_EPSILON)
    standard_error = response.std() * np.sqrt(residuals @ residuals / df / sum_of_squares)
    margin = stdtrit(df, 0.975) * standard_error

    row_gains = _compute_held_out_likelihoods(full, y, folds)
    row_gains -= _compute_held_out_likelihoods(reduced, y, folds)
    partial_response = response.mean() + response.std() * residuals
    partial_response += coefficient * (surprisal - surprisal.mean())
    return Regression(
        coefficient=float(coefficient),
        ci_low=float(coefficient - margin),
        ci_high=float(coefficient + margin),
        gain=float(
            row_count / 2 * np.log(reduced_variance / max(float(residuals.var()), _MIN_VARIANCE))
        ),
        cluster_gains=np.bincount(cluster_indices, row_gains).astype(np.float64),
        surprisal=surprisal,
        partial_response=partial_response,
    )


def run_sign_flip_test(values: Floats, is_two_sided: bool) -> float:
    """Return the p value of the sum of `values`, if each is as likely to have the other sign."""
    rng = np.random.default_rng(_SEED)
    batch_size = max(1, _SIGNS_PER_BATCH // len(values))
    batches = []
    for start in range(0, SIGN_FLIP_COUNT, batch_size):
        shape = min(batch_size, SIGN_FLIP_COUNT - start), len(values)
        batches.append(values.sum() - 2 * (rng.integers(2, size=shape, dtype=bool) @ values))
    sums = np.concatenate(batches)
    observed = values.sum()
    if is_two_sided:
        sums = np.abs(sums)
        observed = abs(observed)
    tolerance = _RELATIVE_EPSILON * np.abs(values).sum()
    return (1 + int((sums >= observed - tolerance).sum())) / (1 + SIGN_FLIP_COUNT)


def _assign_folds(cluster_indices: Ints) -> Ints:
    cluster_count = cluster_indices.max(initial=-1) + 1
    return np.random.default_rng(_SEED).permutation(cluster_count)[cluster_indices] % FOLD_COUNT


def _check_size(folds: Ints, cluster_indices: Ints, parameter_count: int) -> None:
    cluster_count = cluster_indices.max(initial=-1) + 1
    training_count = len(folds) - np.bincount(folds).max(initial=0)
    if cluster_count < _MIN_CLUSTER_COUNT or training_count < parameter_count + _MIN_RESIDUAL_DF:
        raise UndefinedRegressionError(
            f"cross-validation needs {_MIN_CLUSTER_COUNT} sentences or items, and "
            f"{parameter_count + _MIN_RESIDUAL_DF} complete rows outside each fold, but there are "
            f"{cluster_count:,} and {training_count:,}"
        )


def _standardize_columns(values: Floats) -> Floats:
    """A constant column becomes zero."""
    scale = values.std(0)
    is_constant = scale <= _RELATIVE_EPSILON * np.abs(values).max(0)
    standardized: Floats = (values - values.mean(0)) / np.where(is_constant, np.inf, scale)
    return standardized


def _solve_least_squares(predictors: Floats, y: Floats) -> Floats:
    return np.linalg.lstsq(predictors, y, rcond=_RELATIVE_EPSILON)[0].astype(np.float64)


def _compute_residuals(predictors: Floats, y: Floats) -> Floats:
    residuals: Floats = y - predictors @ _solve_least_squares(predictors, y)
    return residuals


def _compute_held_out_likelihoods(predictors: Floats, y: Floats, folds: Ints) -> Floats:
    """Return each row's normal log likelihood under the other folds' fit, up to a constant."""
    likelihoods = np.empty(len(y))
    for fold in np.unique(folds):
        is_held_out = folds == fold
        coefficients = _solve_least_squares(predictors[~is_held_out], y[~is_held_out])
        squared_errors = np.square(y - predictors @ coefficients)
        variance = max(squared_errors[~is_held_out].mean(), _MIN_VARIANCE)
        likelihoods[is_held_out] = -(np.log(variance) + squared_errors[is_held_out] / variance) / 2
    return likelihoods
