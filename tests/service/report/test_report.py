"""The JSON report, against statistics that SciPy and statsmodels compute from the downloads."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats
from statsmodels.formula.api import ols
from statsmodels.stats.anova import AnovaRM
from statsmodels.stats.multitest import multipletests
from wordfreq import zipf_frequency

from stimlab.errors import StimlabError
from stimlab.service.report.correlations import read_numbers
from tests.paths import EXTERNAL_DATA, needs_external_data
from tests.service.report.lookups import find_row, get_flagged_items, get_interval
from tests.service.report.stimuli import WORDS, make_factorial_table


def get_warning_rows(report):
    return {warning["code"]: warning["rows"] for warning in report["warnings"]}


# Means, contrasts and ANOVAs


@pytest.mark.parametrize(
    ("a", "b", "column"), [("big", "small", "size"), ("big red", "big blue", "condition")]
)
def test_one_model_contrast_matches_paired_t_test(factorial_job, a, b, column):
    targets = factorial_job.get_targets(model="model-1")
    surprisals = targets.pivot_table("bare_surprisal", "item", column)
    expected = stats.ttest_rel(surprisals[a], surprisals[b])

    report = factorial_job.get_report(factors="size,color", model="model-1")
    actual = find_row(report["contrasts"], a=a.replace(" ", ":"), b=b.replace(" ", ":"))
    assert get_interval(actual) == approx(expected.confidence_interval(), abs=1e-5)
    assert (actual["p"], actual["n_items"]) == approx((expected.pvalue, 12), abs=1e-5)
    assert actual["main_effect"] == (column == "size")


def test_contrast_f1_is_by_model_and_f2_is_by_item(two_condition_job):
    actual = find_row(two_condition_job.get_report()["contrasts"])
    for number, subject in (1, "model"), (2, "item"):
        means = two_condition_job.get_targets().pivot_table("bare_surprisal", subject, "color")
        expected = stats.ttest_rel(means.red, means.blue)
        assert actual[f"f{number}"] == approx(expected.statistic**2, rel=1e-3)
        assert actual[f"p{number}"] == approx(expected.pvalue, rel=1e-3)


def test_holm_families_of_focus_and_other_regions_match_statsmodels(factorial_job):
    builder = factorial_job.create_builder(factors="size,color")
    # Without an effect, every corrected value would be 1, whatever the size of its family.
    builder.observations.values[0::2, 1:] += np.linspace(1, 5, 24)[:, None, None, None]
    report = builder.build_report().model_dump()
    tests = pd.DataFrame(report["contrasts"] + report["interactions"])
    tests = tests.query("measure in ('bare_surprisal', 'entropy')")
    is_zero = tests.region == "before"
    assert set(tests[is_zero].p_holm) == {1}
    families = tests[~is_zero].groupby(["measure", tests.region[~is_zero] == "target"])
    assert list(families.size()) == [14, 7, 14, 7]
    for _, family in families:
        assert family.p_holm.min() < 1
        assert family.p_holm.to_numpy() == approx(multipletests(family.p, method="holm")[1])
        assert set(family.n_tests) == {len(family)}


def test_region_that_repeats_focus_is_not_counted(submit_job):
    table = make_factorial_table().query("size == 'big'")
    job = submit_job(table.assign(sentence=table.sentence.str.partition(",")[0]))
    contrasts = job.get_report()["contrasts"]
    focus = find_row(contrasts)
    assert focus["p_holm"] == focus["p"] == find_row(contrasts, region="all")["p_holm"]


@pytest.mark.parametrize("pairing", ["within", "mixed", "between"])
def test_interaction_is_difference_of_differences(submit_job, pairing):
    table = make_factorial_table()
    suffixes = {"within": "", "mixed": table["size"], "between": table.condition}
    job = submit_job(table.assign(item=table.item.astype(str) + suffixes[pairing]))
    surprisals = job.get_targets(model="model-1").bare_surprisal.to_numpy().reshape(12, 4)
    big = surprisals[:, 0] - surprisals[:, 1]
    small = surprisals[:, 2] - surprisals[:, 3]
    if pairing == "between":
        variances = surprisals.var(0, ddof=1) / 12
        df = variances.sum() ** 2 / (variances**2 / 11).sum()
        expected = stats.t(df, (big - small).mean(), np.sqrt(variances.sum())).interval(0.95)
    elif pairing == "mixed":
        expected = stats.ttest_ind(big, small, equal_var=False).confidence_interval()
    else:
        expected = stats.ttest_rel(big, small).confidence_interval()

    report = job.get_report(factors="size,color", model="model-1")
    actual = find_row(report["interactions"], effect="size:color")
    assert (actual["a"], actual["b"]) == ("(big:red − big:blue)", "(small:red − small:blue)")
    assert get_interval(actual) == approx(expected, abs=1e-4)


def test_interaction_is_averaged_over_third_factor(submit_job):
    halves = [make_factorial_table(6, seed).assign(half=f"h{seed}") for seed in range(2)]
    job = submit_job(pd.concat(halves).drop(columns="condition"))
    targets = job.get_targets(model="model-1")
    model = AnovaRM(targets, "bare_surprisal", "item", ["size", "color", "half"])
    report = job.get_report(model="model-1")
    for effect in ("size:color", "size:half", "color:half"):
        expected = model.fit().anova_table["Pr > F"][effect]
        assert find_row(report["interactions"], effect=effect)["p"] == approx(expected, abs=1e-4)
    means = targets.groupby(["size", "color"])
    cell_means = means.bare_surprisal.mean()
    expected = cell_means["big"]["red"] - cell_means["big"]["blue"]
    expected -= cell_means["small"]["red"] - cell_means["small"]["blue"]
    actual = find_row(report["interactions"], effect="size:color")
    assert actual["estimate"] == approx(expected, abs=1e-4)


def test_surprisal_with_punctuation_is_tested_only_for_whole_stimulus(factorial_job):
    report = factorial_job.get_report(correlate="rating")
    assert report["regions"] == ["before", "target", "after", "all"]
    for section in ("contrasts", "anova", "correlations"):
        assert {row["region"] for row in report[section] if row["measure"] == "surprisal"} == {
            "all"
        }


def test_mean_matches_download(factorial_job):
    values = factorial_job.get_targets(model="model-1").query("condition == 'big blue'").similarity
    report = factorial_job.get_report(factors="size,color", model="model-1")
    actual = find_row(report["means"], "similarity", condition="big:blue")
    assert (actual["mean"], actual["n_items"]) == approx((values.mean(), 12), abs=1e-6)
    expected_interval = stats.ttest_1samp(values, 0).confidence_interval()
    assert get_interval(actual) == approx(expected_interval, abs=1e-6)


@pytest.mark.parametrize(("test", "subject"), [("F1", "model"), ("F2", "item")])
def test_anova_matches_statsmodels(factorial_job, test, subject):
    targets = factorial_job.get_targets()
    model = AnovaRM(targets, "bare_surprisal", subject, ["size", "color"], aggregate_func="mean")
    report = factorial_job.get_report(factors="size,color")
    for effect, expected in model.fit().anova_table.iterrows():
        actual = find_row(report["anova"], effect=effect, test=test, by=subject)
        assert [actual[key] for key in ("f", "df1", "df2", "p")] == approx(list(expected), rel=1e-3)


def test_rounding_error_in_shared_prefix_is_not_an_effect(factorial_job):
    builder = factorial_job.create_builder()
    values = builder.observations.values
    values += np.random.default_rng(0).uniform(0, 2e-5, values.shape)
    report = builder.build_report()
    contrasts = [contrast for contrast in report.contrasts if contrast.region == "before"]
    assert {(contrast.estimate, contrast.p) for contrast in contrasts} == {(0, 1)}
    assert {test.region for test in report.anova} == {"target", "after", "all"}


def test_item_with_missing_value_is_omitted_from_contrast_and_counted(submit_job):
    table = make_factorial_table().query("size == 'big'").iloc[:-1].copy()
    table.loc[[0, 4], "sentence"] = "The man saw *zzyzx*, now."
    job = submit_job(table)
    report = job.get_report()
    actual = find_row(report["contrasts"])
    assert actual["n_items"] == 9
    assert actual["lost"] == {"big red": 2, "big blue": 1}
    surprisals = job.get_targets().pivot_table("bare_surprisal", "item", "color").dropna()
    assert actual["estimate"] == approx((surprisals.red - surprisals.blue).mean(), abs=1e-5)
    assert find_row(report["contrasts"], region="after")["n_items"] == 11
    assert find_row(report["anova"], test="F2")["n_items"] == 9
    assert get_flagged_items(report, "unknown_words") == ["1", "2"]
    assert get_flagged_items(report, "differs_before_target") == ["1", "2"]
    assert "Of 23 stimuli, 2 had words outside the vocabulary, and an item" in report["methods"]

    scored_report = job.get_report(unknown="score")
    assert find_row(scored_report["contrasts"])["n_items"] == 11
    assert "scored as the unknown-word token" in scored_report["methods"]


# The design


@pytest.mark.parametrize("column", ["condition", "type"])
@pytest.mark.parametrize("typo", ["CAFÉ", "café.", "cafe\u0301", "ｃafé"])
def test_mistyped_condition_produces_warning(submit_job, column, typo):
    rows = [
        f"{item},{label},The man is {item}.\n" for item in range(3) for label in ("café", "other")
    ]
    job = submit_job("".join([f"item,{column},sentence\n", *rows, f"3,{typo},A man.\n"]))
    warnings = job.get_report(factors=column)["warnings"]
    (warning,) = (warning for warning in warnings if warning["code"] == "similar_conditions")
    assert warning["rows"] == [7]
    assert f'"{typo}" from "café"' in warning["message"]


def test_conditions_without_shared_items_match_welch_t_test(submit_job):
    job = submit_job(make_factorial_table().drop(columns="item"))
    groups = job.get_targets(model="model-0").groupby("size").bare_surprisal
    expected = stats.ttest_ind(groups.get_group("big"), groups.get_group("small"), equal_var=False)

    report = job.get_report(factors="size", model="model-0")
    actual = find_row(report["contrasts"], a="big", b="small", paired=False, f1=None, f2=None)
    assert actual["p"] == approx(expected.pvalue, abs=1e-5)
    assert get_interval(actual) == approx(expected.confidence_interval(), abs=1e-5)
    assert {"unpaired", "no_anova"} <= get_warning_rows(report).keys()
    assert "between items by t tests with items as the random effect" in report["methods"]


def test_fillers_duplicates_and_unlabeled_rows_do_not_change_tests(submit_job, factorial_job):
    table = make_factorial_table()
    fillers = make_factorial_table(2, seed=1).assign(item=range(100, 108), condition="filler")
    unlabeled = fillers[:1].assign(item=1, condition="")
    report = submit_job(pd.concat([table, table[:8], fillers, unlabeled])).get_report()
    pair = {"a": "big red", "b": "big blue"}
    expected = find_row(factorial_job.get_report()["contrasts"], **pair)
    assert find_row(report["contrasts"], **pair)["p"] == approx(expected["p"], rel=1e-3)
    assert find_row(report["anova"], test="F2")["df2"] == 33
    assert not find_row(report["contrasts"], a="big red", b="filler")["paired"]
    assert get_warning_rows(report)["repeats"] == list(range(49, 57))
    assert get_warning_rows(report)["no_condition"] == [65]


def test_main_effect_does_not_depend_on_order_of_cells(submit_job):
    table = make_factorial_table()
    order = {"big red": 0, "big blue": 1, "small blue": 2, "small red": 3}
    job = submit_job(table.sort_values("condition", key=lambda labels: labels.map(order)))
    means = job.get_targets().groupby("color").bare_surprisal.mean()
    contrasts = job.get_report(factors="size,color")["contrasts"]
    assert find_row(contrasts, a="red", b="blue")["estimate"] == approx(
        means.red - means.blue, abs=1e-5
    )


@pytest.mark.parametrize(
    ("factors", "expected"),
    [
        ("size", "Rows 1 and 2 are both item 1 in big"),
        ("size", "set factors=size,color. If they are different items, set item=item+color."),
        ("shape", '"shape"'),
        ("rating", "48 conditions"),
    ],
)
def test_invalid_factors_are_rejected(factorial_job, factors, expected):
    assert expected in factorial_job.get_report(factors=factors)["detail"]


def test_factor_that_only_renames_cells_is_dropped(factorial_job):
    assert factorial_job.get_report(factors="size,color,condition")["factors"] == ["size", "color"]


def test_collision_without_distinguishing_column_is_rejected(submit_job):
    job = submit_job(make_factorial_table()[["item", "size", "sentence"]])
    assert "No column" in job.get_report(factors="size")["detail"]


def test_stimuli_that_differ_only_in_baseline_are_not_duplicates(submit_job):
    job = submit_job("item,cond,sentence,baseline\n1,a,A man.,a man\n1,a,A man.,a king\n")
    assert "Rows 1 and 2 are both item 1 in a." in job.get_report(factors="cond")["detail"]


def test_report_does_not_depend_on_page_size(submit_job, two_condition_job, monkeypatch):
    monkeypatch.setattr("stimlab.service.db.job_metadata._PAGE_BYTES", 1500)
    job = submit_job(make_factorial_table().query("size == 'big'"))
    assert len(job.create_builder().reader.metadata.results.page_bounds) > 3
    actual = pd.DataFrame(job.get_report()["means"])
    expected = pd.DataFrame(two_condition_job.get_report()["means"])
    pd.testing.assert_frame_equal(actual, expected, atol=1e-4)


def test_matching_ignores_words_outside_target(submit_job):
    content = "item,condition,sentence\n1,a,The old man saw the *king*\n1,b,It is a *house*\n"
    assert find_row(submit_job(content).get_report()["matching"], "length")["estimate"] == -1


def test_file_without_regions_has_last_word_and_whole_stimulus(submit_job):
    job = submit_job("sentence\nThe man ran home .\nThe king is old.\n\nNA\n")
    last_words = job.get_table(level="word").query("word in ('home', 'old.')")
    report = job.get_report()
    assert report["regions"] == ["last_word", "all"]
    actual = find_row(report["means"], region="last_word")
    assert actual["mean"] == approx(last_words.bare_surprisal.mean())
    assert report["contrasts"] == []


def test_joined_columns_with_different_names_form_one_target(submit_job):
    content = "context,a,b\nThe man saw the,king,house\nIt was a,man,game\n"
    report = submit_job(content, text="context+a,context+b").get_report()
    assert report["regions"] == ["context", "target", "all"]
    frequency_a = np.mean([zipf_frequency(word, "en") for word in ("king", "man")])
    frequency_b = np.mean([zipf_frequency(word, "en") for word in ("house", "game")])
    assert find_row(report["matching"], "length")["estimate"] == -1
    actual = find_row(report["matching"], "log_frequency")
    assert actual["estimate"] == approx(frequency_a - frequency_b)


@needs_external_data
def test_classic_garden_paths_have_effect_in_each_construction(submit_job):
    job = submit_job(
        (EXTERNAL_DATA / "stimuli/sap/items_ClassicGP.csv").read_bytes(),
        text="ambiguous,unambiguous",
        target_position="disambPositionAmb,disambPositionUnamb",
        ensemble="starter",
    )
    report = job.get_report()
    assert report["factors"] == ["condition_input", "condition"]
    assert any(line.startswith("Interaction of condition_input and") for line in report["summary"])
    contrasts = report["contrasts"]
    for name in ("NPS_UAMB", "NPZ_UAMB", "MVRR_UAMB"):
        assert find_row(contrasts, a=f"{name}:ambiguous", b=f"{name}:unambiguous")["ci_low"] > 0


# Correlations


def test_correlations_over_stimuli_and_differences_match_download(submit_job):
    table = make_factorial_table().query("size == 'big'")
    job = submit_job(table.to_csv(index=False, sep=";", decimal=","))
    pairs = np.c_[table.rating, job.get_targets(average=True).similarity]
    correlations = job.get_report(correlate="rating")["correlations"]
    for over, sample in ("stimuli", pairs), ("differences", pairs[::2] - pairs[1::2]):
        actual = find_row(correlations, "similarity", over=over, column="rating", n=len(sample))
        expected = stats.pearsonr(*sample.T)
        assert (actual["r"], actual["p"]) == approx(tuple(expected), abs=1e-4)
        assert get_interval(actual) == approx(expected.confidence_interval(), abs=1e-4)


def test_partial_r_matches_regression_on_length_and_frequency(two_condition_job):
    table = two_condition_job.get_table(level="region", average=True, covariates=True)
    correlations = two_condition_job.get_report(correlate="rating")["correlations"]
    for region in ("target", "after"):
        columns = ["bare_surprisal", "rating", "length", "log_frequency"]
        values = table[table.region == region][columns].astype(float).reset_index(drop=True)
        for over, sample in ("stimuli", values), ("differences", values.diff()[1::2]):
            fit = ols("bare_surprisal ~ rating + length + log_frequency", sample).fit()
            expected = fit.tvalues.rating / np.sqrt(fit.tvalues.rating**2 + fit.df_resid)
            actual = find_row(correlations, region=region, over=over)
            assert actual["partial_r"] == approx(expected, abs=1e-4)


def test_duplicate_stimulus_is_correlated_by_mean_of_its_ratings(submit_job):
    table = make_factorial_table(3)
    duplicates = [table.assign(rating=np.arange(12)), table.assign(rating=np.nan)]
    job = submit_job(pd.concat([table, *duplicates]))
    surprisals = job.get_targets(average=True).bare_surprisal[:12]
    expected = np.corrcoef((table.rating + np.arange(12)) / 2, surprisals)[0, 1]
    actual = find_row(job.get_report(correlate="rating")["correlations"], n=12)
    assert actual["r"] == approx(expected, abs=1e-4)


def test_measure_at_region_is_correlated_with_other_measures(factorial_job):
    targets = factorial_job.get_targets(average=True)
    actual = find_row(factorial_job.get_report(correlate="entropy@target")["correlations"])
    assert actual["r"] == approx(targets.entropy.corr(targets.bare_surprisal), abs=1e-4)
    assert "entropy@verb" in factorial_job.get_report(correlate="entropy@verb")["detail"]


def test_reading_times_are_correlated_over_words(submit_job):
    words = pd.DataFrame({"story": 1, "word": WORDS[:20], "rt": np.arange(20) ** 2})
    job = submit_job(words, group="story")
    surprisals = job.get_table(level="word", average=True).surprisal
    actual = find_row(job.get_report(correlate="rt")["correlations"], "surprisal", "word")
    assert actual["r"] == approx(surprisals.corr(words.rt), rel=1e-4)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,5", "2", "−0,25", " ", "NA", "#N/A"], [1.5, 2, -0.25, np.nan, np.nan, np.nan]),
        (["1,125", "2"], [1.125, 2]),
        (["80%", "5 %", "1e-2", ".5"], [0.8, 0.05, 0.01, 0.5]),
    ],
)
def test_read_numbers_accepts_spreadsheet_formats(cells, expected):
    assert read_numbers(list(enumerate(cells, 1)), "x") == approx(expected, nan_ok=True)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["850", "1,125"], "may be 1125 or 1.125"),
        (["3", "high"], 'Row 2, column "x": "high" is not a number'),
        (["NA", ""], "contains no numbers"),
    ],
)
def test_read_numbers_rejects_ambiguous_and_invalid_cells(cells, message):
    with pytest.raises(StimlabError, match=message):
        read_numbers(list(enumerate(cells, 1)), "x")
