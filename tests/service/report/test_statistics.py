"""The statistical tests, against SciPy, statsmodels and lme4."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats
from statsmodels.formula.api import ols
from statsmodels.stats.anova import AnovaRM, anova_lm
from statsmodels.stats.multitest import multipletests

from stimlab.service.report import statistics
from tests.servers import run_r_script


def simulate_null_effects(rng, shape, item_sd, model_sd):
    """Return (items, columns, models) with a true mean of 0, and random item and model effects."""
    item_count, column_count, model_count = shape
    item_effects = rng.normal(0, item_sd, (item_count, column_count, 1))
    model_effects = rng.normal(0, model_sd, (1, column_count, model_count))
    return item_effects + model_effects + rng.normal(0, 1, shape)


@pytest.mark.parametrize("seed", range(12))
def test_estimate_matches_statsmodels_mean_squares(seed):
    table = simulate_null_effects(np.random.default_rng(seed), (9, 1, 4), 0.2, 0.2) + 0.4
    wide_table = pd.DataFrame(table[:, 0]).rename_axis("item")
    long_table = wide_table.melt(var_name="model", ignore_index=False).reset_index()
    anova = anova_lm(ols("value ~ C(item) + C(model)", long_table).fit())
    mean_squares = anova.mean_sq.to_numpy()  # item, model, residual
    weights = (mean_squares[:2] > mean_squares[2]).astype(int)
    terms = np.r_[weights, 1 - weights.sum()] * mean_squares
    df = terms.sum() ** 2 / (terms**2 / anova.df.to_numpy()).sum()
    expected = stats.t(df, table.mean(), np.sqrt(terms.sum() / table.size))

    actual = statistics.estimate_mean(table)
    assert (actual.low[0], actual.high[0]) == approx(expected.interval(0.95))
    assert actual.p[0] == approx(2 * min(expected.cdf(0), expected.sf(0)))


def test_standard_error_matches_lme4(tmp_path):
    table = simulate_null_effects(np.random.default_rng(0), (20, 1, 6), 1, 1)
    np.savetxt(tmp_path / "effects.txt", table[:, 0])
    output = run_r_script(
        tmp_path,
        """effects <- as.matrix(read.table("effects.txt"))
        fit <- lme4::lmer(c(effects) ~ 1 + (1 | item) + (1 | model),
                          data.frame(item = factor(row(effects)), model = factor(col(effects))))
        cat(coef(summary(fit))[1:2])""",
    )
    expected = [float(number) for number in output.split()]

    actual = statistics.estimate_mean(table)
    standard_error = (actual.high - actual.value) / stats.t.ppf(0.975, actual.df)
    assert [actual.value[0], standard_error[0]] == approx(expected, abs=1e-4)


def test_one_model_matches_student_and_welch_t_tests():
    a, b = np.random.default_rng(0).normal(0.3, [[1], [3]], (2, 30))
    a[4] = np.nan
    b[20:] = np.nan
    for actual, expected in [
        (statistics.estimate_mean(a[:, None, None]), stats.ttest_1samp(a, 0, nan_policy="omit")),
        (
            statistics.estimate_mean(a[:, None, None], b[:, None, None]),
            stats.ttest_ind(a, b, equal_var=False, nan_policy="omit"),
        ),
    ]:
        assert (actual.p[0], actual.df[0]) == approx((expected.pvalue, expected.df))
        assert (actual.low[0], actual.high[0]) == approx(expected.confidence_interval())


@pytest.mark.parametrize("is_paired", [True, False])
@pytest.mark.parametrize(("item_count", "model_count"), [(150, 25), (24, 5), (24, 1)])
def test_type_1_error_rate_is_near_5_percent(item_count, model_count, is_paired):
    rng = np.random.default_rng(1)
    model_sd = 0.15 if model_count > 1 else 0
    group_sizes = [item_count] if is_paired else [item_count, item_count // 2]
    tables = [
        simulate_null_effects(rng, (size, 2000, model_count), 1, model_sd) for size in group_sizes
    ]
    assert 0.03 < np.mean(statistics.estimate_mean(*tables).p < 0.05) < 0.07


def test_separate_f_tests_are_squared_t_tests():
    table = simulate_null_effects(np.random.default_rng(0), (9, 3, 4), 1, 1) + 0.5
    by_model = stats.ttest_1samp(table.mean(0), 0, axis=1)
    by_item = stats.ttest_1samp(table.mean(2), 0, axis=0)
    expected = [by_model.statistic**2, by_model.pvalue, by_item.statistic**2, by_item.pvalue]
    assert np.array(statistics.run_separate_f_tests(table)) == approx(np.array(expected))


def test_holm_correction_matches_statsmodels():
    p_values = np.array([0.04, 0.001, 0.6, 0.03, 0.03, 0.9])
    expected = np.insert(multipletests(p_values, method="holm")[1], 1, np.nan)
    assert statistics.adjust_holm(np.insert(p_values, 1, np.nan)) == approx(expected, nan_ok=True)


def test_anova_matches_statsmodels():
    table = np.random.default_rng(0).normal(size=(7, 2, 3, 2)) + np.arange(3)[:, None]
    factors = ["a", "b", "c"]
    long_table = pd.DataFrame(np.ndindex(table.shape), columns=["subject", *factors])
    expected = AnovaRM(long_table.assign(y=table.ravel()), "y", "subject", factors).fit()
    actual = {
        ":".join(factors[index] for index in test.factors): (test.f, test.df1, test.df2, test.p)
        for test in statistics.run_within_subjects_anova(table)
    }
    assert actual == {effect: approx(tuple(row)) for effect, row in expected.anova_table.iterrows()}


def compute_expected_correlation(x, y):
    """Use least squares and Fisher's formula, because the code under test calls pearsonr."""
    fit = stats.linregress(x, y)
    margins = stats.norm.ppf([0.025, 0.975]) / np.sqrt(len(x) - 3)
    return approx((fit.rvalue, *np.tanh(np.arctanh(fit.rvalue) + margins), fit.pvalue, len(x)))


def test_correlations_of_different_sizes_keep_their_order():
    x, y, z = np.random.default_rng(0).normal(size=(3, 30))
    samples = [
        (np.r_[x, np.nan], np.r_[x + y, 1]),
        (x[:4], z[:4]),
        (x[:3], z[:3]),
        (x, 1 + 1e-6 * y),
        (np.full(30, 7.0), y),
        (x, z - x),
    ]
    assert statistics.compute_pearson(samples) == [
        compute_expected_correlation(x, x + y),
        compute_expected_correlation(x[:4], z[:4]),
        None,
        None,
        None,
        compute_expected_correlation(x, z - x),
    ]


def test_perfect_correlation_has_zero_width_interval():
    x = np.arange(5.0)
    assert statistics.compute_pearson([(x, -2 * x)]) == [approx((-1, -1, -1, 0, 5), abs=1e-9)]
