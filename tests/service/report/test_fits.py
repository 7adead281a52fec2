"""Regressions of a response on surprisal, against statsmodels, SciPy and lme4."""

import io
import random

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from pytest import approx
from scipy import stats

from stimlab.service.report import regression
from stimlab.service.report.plots import create_plot
from tests.paths import ROOT
from tests.servers import run_r_script
from tests.service.report.stimuli import WORDS, make_factorial_table

pytestmark = pytest.mark.usefixtures("transformer_ensembles")

LAGS = ["", "_lag1", "_lag2"]
WORD_BASELINE = [
    "word_index",
    *(name + lag for name in ("length", "log_frequency") for lag in LAGS),
]
WORD_SURPRISALS = [f"surprisal{lag}" for lag in LAGS]
WORD_OPTIONS = {"group": "participant+item", "ensemble": "tiny,causal"}
PLANTED_SLOPE = 8


def assert_fit_matches_statsmodels(fit, table, response, baseline, surprisals):
    reduced, full = (
        sm.OLS(table[response], sm.add_constant(table[columns].astype(float))).fit()
        for columns in (baseline, baseline + surprisals)
    )
    assert fit["n"] == len(table)
    assert fit["coefficient"] == approx(full.params[surprisals[0]], rel=1e-3)
    assert [fit["ci_low"], fit["ci_high"]] == approx(full.conf_int().loc[surprisals[0]], rel=1e-3)
    assert fit["delta_log_likelihood"] == approx(full.llf - reduced.llf, rel=1e-3)


def simulate_rows(rng, slope):
    """Return 40 clusters of five rows, in which surprisal is correlated with the baseline."""
    baseline = rng.normal(size=(200, 3))
    surprisals = rng.normal(size=(200, 2)) + baseline[:, :2]
    response = slope * surprisals[:, 0] + baseline.sum(1) + rng.normal(size=200)
    return response, baseline, surprisals, np.arange(200) // 5


def test_held_out_gain_matches_leave_one_cluster_out_in_statsmodels():
    response, baseline, surprisals, _ = simulate_rows(np.random.default_rng(0), 1)
    clusters = np.arange(200) // 20  # ten clusters, so each is one fold
    expected = np.zeros(10)
    for sign, columns in (1, np.c_[baseline, surprisals]), (-1, baseline):
        predictors = sm.add_constant(columns)
        for cluster in range(10):
            is_held_out = clusters == cluster
            fit = sm.OLS(response[~is_held_out], predictors[~is_held_out]).fit()
            model = stats.norm(fit.predict(predictors[is_held_out]), fit.resid.std())
            expected[cluster] += sign * model.logpdf(response[is_held_out]).sum()
    actual = regression.fit_regression(response, baseline, surprisals, clusters)
    assert actual.cluster_gains == approx(expected)


@pytest.mark.parametrize("alternative", ["two-sided", "greater"])
def test_sign_flip_test_matches_exact_permutation_test(alternative):
    values = np.random.default_rng(1).normal(0.4, 1, 11)
    expected = stats.permutation_test(
        [values], np.sum, permutation_type="samples", alternative=alternative
    )
    actual = regression.run_sign_flip_test(values, alternative == "two-sided")
    assert actual == approx(expected.pvalue, abs=0.01)


def test_gain_is_rarely_reliable_without_an_effect():
    rng = np.random.default_rng(0)
    gains = [regression.fit_regression(*simulate_rows(rng, 0)).cluster_gains for _ in range(100)]
    assert np.mean(np.sum(gains, 1)) < 0
    assert np.mean([regression.run_sign_flip_test(row, False) < 0.05 for row in gains]) <= 0.05


@pytest.fixture(scope="module")
def reading_job(submit_job):
    """Six participants read 30 texts, with times that depend on the surprisal of "tiny"."""
    rng = random.Random(0)
    words = pd.DataFrame(
        [(item, word) for item in range(30) for word in rng.sample(WORDS, 9)],
        columns=["item", "word"],
    )
    words.loc[4, "word"] = "zzyzx"  # which has no frequency
    words.loc[13, "word"] = "hippopotamus"  # which only "tiny" does not know
    surprisals = submit_job(words, group="item").get_table(level="word", average=True).surprisal
    noise = np.random.default_rng(0)
    trials = pd.concat(
        words.assign(
            participant=participant,
            rt=300
            + 20 * participant
            + PLANTED_SLOPE * surprisals.fillna(0)
            + noise.normal(0, 5, 270),
        )
        for participant in range(6)
    )
    trials["shuffled"] = noise.permutation(trials.rt)
    return submit_job(trials.reset_index(drop=True), **WORD_OPTIONS)


def test_word_fits_match_statsmodels_on_shared_rows_averaged_over_participants(reading_job):
    table = reading_job.get_table(level="word", average=True, lags=2)
    columns = ["rt", *WORD_BASELINE[1:], *WORD_SURPRISALS]
    means = table.astype({"rt": float}).groupby(["ensemble", "item", "word_index"])[columns].mean()
    is_shared = means.notna().all(axis=1).groupby(["item", "word_index"]).transform("all")
    fits = reading_job.get_report(response="rt")["fits"]
    assert [fit["ensemble"] for fit in fits] == ["tiny", "causal"]
    assert fits[0]["n"] == 30 * 7 - 6
    for fit in fits:
        rows = means[is_shared].loc[fit["ensemble"]].reset_index()
        assert_fit_matches_statsmodels(fit, rows, "rt", WORD_BASELINE, WORD_SURPRISALS)


def test_planted_slope_is_recovered_and_shuffled_response_has_no_gain(reading_job):
    report = reading_job.get_report(response="rt,shuffled")
    planted, other, *shuffled = report["fits"]
    assert planted["coefficient"] == approx(PLANTED_SLOPE, rel=0.05)
    assert all(fit["cv_p"] > 0.05 for fit in shuffled)
    difference = planted["cv_delta_log_likelihood"] - other["cv_delta_log_likelihood"]
    assert report["fit_comparisons"][0]["estimate"] == approx(difference)
    summary = "\n".join(report["summary"])
    assert "With tiny, surprisal predicts rt beyond" in summary
    assert "tiny predicts rt better than causal" in summary
    assert "With tiny, surprisal does not reliably predict shuffled" in summary
    assert "tiny and causal do not differ reliably in how well they predict shuffled" in summary


def test_response_plot_shows_planted_slope(reading_job):
    figure = create_plot(reading_job.create_builder(response="rt"), "response")
    assert [text.get_text() for text in figure.legends[0].texts] == ["tiny", "causal"]
    for line in figure.axes[0].lines[:2]:  # the means of the bins, and the fitted line
        assert stats.linregress(*line.get_xydata().T).slope == approx(PLANTED_SLOPE, rel=0.05)


def test_lme4_script_recovers_planted_slope_from_trials(reading_job, tmp_path):
    download = reading_job.request("results.csv", level="word", average=True, lags=2)
    (tmp_path / "words.csv").write_bytes(download.data)
    arguments = 'commandArgs <- function(...) c("words.csv", "rt", "participant", "item")\n'
    output = run_r_script(tmp_path, arguments + (ROOT / "examples/reading_times.R").read_text())
    fits = pd.read_csv(io.StringIO(output), index_col="ensemble")
    assert set(fits.n) == {6 * (30 * 7 - 6)}
    assert fits.coefficient["tiny"] == approx(PLANTED_SLOPE, rel=0.05)
    assert fits.p["tiny"] < 0.001


def test_target_fit_matches_statsmodels_with_repeats_averaged(submit_job):
    table = make_factorial_table()
    table["sentence"] = [
        f"{'So ' * (index % 3)}{text}" for index, text in enumerate(table.sentence)
    ]
    job = submit_job(pd.concat([table, table.assign(rating=np.arange(48))]))
    words = job.get_table(level="word", average=True, covariates=True)
    targets = words.query("relative_position == 0")[:48].reset_index(drop=True)
    targets["rating"] = (table.rating + np.arange(48)) / 2
    (fit,) = job.get_report(response="rating")["fits"]
    baseline = ["length", "log_frequency", "word_index"]
    assert_fit_matches_statsmodels(fit, targets, "rating", baseline, ["bare_surprisal"])


@pytest.mark.parametrize(
    ("item_count", "ratings", "reason"),
    [(4, range(16), "needs 5 sentences or items"), (6, 3, "it is constant")],
)
def test_summary_says_why_regression_is_missing(submit_job, item_count, ratings, reason):
    job = submit_job(make_factorial_table(item_count).assign(rating=ratings))
    report = job.get_report(response="rating")
    assert report["fits"] == []
    assert any("no regression of rating" in line and reason in line for line in report["summary"])


def test_sentences_of_one_long_text_are_separate_clusters(submit_job):
    words = [word for first in WORDS[:12] for word in ("The", first, "is", "in", "the", "house.")]
    table = pd.DataFrame({"story": 1, "word": words, "rt": np.arange(72) % 7})
    builder = submit_job(table, group="story", ensemble="causal").create_builder(response="rt")
    assert len(builder.response_models[0].regressions["causal"].cluster_gains) == 12
