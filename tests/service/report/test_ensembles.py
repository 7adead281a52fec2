"""The report of a job with several ensembles."""

import re

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from stimlab.service.report.html import render_findings
from stimlab.service.report.plots import create_plot
from tests.service.report.lookups import find_row
from tests.service.report.stimuli import make_factorial_table
from tests.service.test_elmo import weights  # noqa: F401

ENSEMBLES = ["tiny", "causal", "masked"]
NOISE = np.tile([-1.0, 1.0], 6)
# The tokenizer of "masked" lacks some of the words.
OPTIONS = {"factors": "size,color", "correlate": "rating", "unknown": "score"}

pytestmark = pytest.mark.usefixtures("transformer_ensembles")


@pytest.fixture(scope="module")
def combined_job(submit_job, transformer_ensembles):
    return submit_job(make_factorial_table(), ensemble=",".join(ENSEMBLES))


@pytest.fixture(scope="module")
def unknown_word_job(submit_job, transformer_ensembles):
    """Twelve items in two conditions. Only "tiny" does not know the first target."""
    table = make_factorial_table().query("size == 'big'").copy()
    table.loc[0, "sentence"] = table.sentence[0].split("*")[0] + "*hippopotamus*, now."
    return submit_job(table, ensemble="causal,tiny")


@pytest.mark.parametrize("ensemble", ["tiny", "masked"])
def test_each_ensemble_has_the_numbers_of_its_own_job(submit_job, combined_job, ensemble):
    report = combined_job.get_report(**OPTIONS)
    expected = submit_job(make_factorial_table(), ensemble=ensemble).get_report(**OPTIONS)
    assert report["main_measures"][ensemble] == expected["measure"]
    for section in ("means", "contrasts", "interactions", "anova", "correlations"):
        actual = pd.DataFrame(row for row in report[section] if row["ensemble"] == ensemble)
        pd.testing.assert_frame_equal(actual, pd.DataFrame(expected[section]), atol=1e-3, rtol=1e-3)
    assert all(f'the ensemble "{name}"' in report["methods"] for name in ENSEMBLES)


def test_item_that_one_ensemble_cannot_score_is_omitted_from_all(unknown_word_job):
    targets = unknown_word_job.get_targets(average=True).query("ensemble == 'causal'")
    surprisals = targets.bare_surprisal.to_numpy()
    assert not np.isnan(surprisals).any()
    report = unknown_word_job.get_report()
    contrast = find_row(report["contrasts"], ensemble="causal")
    assert contrast["n_items"] == 11
    assert contrast["estimate"] == approx((surprisals[2::2] - surprisals[3::2]).mean(), abs=1e-4)
    (flag,) = (flag for flag in report["flags"] if flag["code"] == "unknown_words")
    assert (flag["item"], flag["ensembles"]) == ("1", ["tiny"])
    single_report = unknown_word_job.get_report(model="causal")
    assert find_row(single_report["contrasts"])["n_items"] == 12
    assert single_report["provenance"]["ensemble"] == "causal"


def build_report_with_effects(job, *effects_by_ensemble):
    builder = job.create_builder()
    for part, effects in zip(builder.parts, effects_by_ensemble, strict=True):
        values = part.observations.get_values("target", "bare_surprisal")
        values[0::2] = np.array(effects)[:, None]
        values[1::2] = 0
    return builder.build_report()


@pytest.mark.parametrize(
    ("means", "expected"),
    [
        ((5, 3), "both ensembles agree that RED"),
        ((0.1, 0.2), "both ensembles agree that NONE"),
        ((0.1, -5), "with tiny, BLUE; with causal, NONE"),
        ((5, -5), "the ensembles disagree: with causal, RED; with tiny, BLUE"),
    ],
)
def test_summary_says_where_ensembles_agree(unknown_word_job, means, expected):
    claims = {
        "RED": "big red is more surprising than big blue",
        "BLUE": "big blue is more surprising than big red",
        "NONE": "big red and big blue do not differ reliably",
    }
    claim = re.sub("|".join(claims), lambda match: claims[match[0]], expected)
    report = build_report_with_effects(unknown_word_job, *(mean + NOISE for mean in means))
    assert report.summary[0].startswith(
        f"Effect of condition at target: {claim} (big red − big blue = {means[0]:.2f} bits with "
        "causal, Holm p"
    )


def test_flag_names_its_ensembles_and_shared_flags_come_first(unknown_word_job):
    report = build_report_with_effects(unknown_word_job, [-9, -2] + [5] * 10, [5, -2, -2] + [5] * 9)
    flags = [(flag.item, flag.ensembles) for flag in report.flags if flag.code == "reversed"]
    assert flags == [("2", ["causal", "tiny"]), ("1", ["causal"]), ("3", ["tiny"])]


def test_accuracy_is_never_averaged_across_ensembles(unknown_word_job):
    predict = "(target;%big red%) > (target;%big blue%)"
    report = unknown_word_job.get_report(predict=predict)
    assert report["accuracy"] is None
    expected = unknown_word_job.get_report(predict=predict, model="tiny")["accuracy"]
    assert [row["ensemble"] for row in report["joint_predictions"]] == ["causal", "tiny"]
    assert report["joint_predictions"][1]["accuracy"] == expected


def test_forest_plot_has_each_ensembles_contrasts_and_interaction(combined_job):
    builder = combined_job.create_builder(**OPTIONS)
    report = builder.build_report()
    figure = create_plot(builder, "ensembles")
    assert figure.legends[0].texts[2].get_text() == "masked (pseudo-surprisal)"
    headlines = report.select_headlines(report.contrasts + report.interactions)
    for ensemble, container in zip(ENSEMBLES, figure.axes[0].containers, strict=True):
        expected = [(row.ci_low, row.ci_high) for row in headlines if row.ensemble == ensemble]
        assert len(expected) == 7
        intervals = np.array(container.lines[2][0].get_segments())[:, :, 0]
        assert intervals == approx(np.array(expected))


def test_every_plot_of_page_names_a_measure_of_its_ensemble(combined_job):
    builder = combined_job.create_builder(
        correlate="entropy@target", response="rating", unknown="score"
    )
    requests = set()

    def get_plot_url(plot, measure, image_format, ensemble):
        assert measure in builder.get_part(ensemble).observations.measures
        requests.add((plot, ensemble))
        return ""

    page = render_findings(builder, get_plot_url, "report.html")
    assert {("ensembles", "tiny"), ("response", "tiny"), ("items", "masked")} <= requests
    assert "this ensemble does not give that measure" in page


@pytest.mark.usefixtures("weights")
def test_ensemble_without_surprisal_is_reported_on_similarity(submit_job):
    table = make_factorial_table().query("size == 'big'")
    job = submit_job(table, ensemble="tiny-elmo,tiny")
    report = job.get_report(response="rating")
    assert report["main_measures"] == {"tiny-elmo": "similarity", "tiny": "bare_surprisal"}
    assert [fit["ensemble"] for fit in report["fits"]] == ["tiny"]
    sentences = [line for line in report["summary"] if "effect of condition" in line]
    assert [(line.split(",")[0], "bits" in line) for line in sentences] == [
        ("With tiny", True),
        ("With tiny-elmo", False),
    ]
    page = render_findings(job.create_builder(model="tiny-elmo"), lambda *plot: "", "report.html")
    assert "surprisal" not in page.lower()
    assert "This needs surprisal" in job.get_report(model="tiny-elmo", response="rating")["detail"]
