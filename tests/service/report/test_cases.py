"""Model-written files whose reports must not mislead, scored by the starter ensemble."""

import pandas as pd
import pytest
from pytest import approx

from stimlab.service.report.html import render_findings
from tests.paths import ROOT
from tests.service.report.lookups import find_row, get_flagged_items

CASES = ROOT / "tests/data/report"


def read_case(name):
    return pd.read_csv(CASES / f"{name}.csv", dtype=str)


def test_holm_p_at_focus_does_not_depend_on_other_regions(submit_job):
    table = read_case("n400_long")
    jobs = [submit_job(table, ensemble="starter", spillover=count) for count in (0, 2)]
    reports = [job.get_report() for job in jobs]
    assert reports[0]["regions"] != reports[1]["regions"]
    first, second = (
        find_row(report["contrasts"], a="unexpected", b="anomalous") for report in reports
    )
    assert (first["p_holm"], first["n_tests"]) == approx((second["p_holm"], 3))


def test_swapped_items_are_flagged_against_prediction(submit_job):
    text = "context+expected,context+anomalous"
    job = submit_job(read_case("mostly_wrong_way"), text=text, ensemble="starter")
    report = job.get_report(predict="(target;%anomalous%) > (target;%expected%)")
    flagged_items = get_flagged_items(report, "reversed")
    assert "1" not in flagged_items
    assert len(flagged_items) >= 6


def test_targets_of_very_different_length_are_not_matched(submit_job):
    report = submit_job(read_case("unmatched")).get_report()
    sentence = "The targets are not matched in length (to within 1 character): a − b is −4.83 char"
    assert any(line.startswith(sentence) for line in report["summary"])
    assert len(get_flagged_items(report, "unmatched")) == 6


def test_factors_with_same_levels_are_named_and_their_interaction_is_stated(submit_job):
    summary = submit_job(read_case("agree"), ensemble="starter").get_report()["summary"]
    assert summary[0].startswith("Main effect of subject at target")
    assert summary[1].startswith("Main effect of verb at target")
    assert "the effect of verb depends on subject" in summary[2]


@pytest.mark.parametrize(
    ("name", "factors", "remedies"),
    [("two", ["verb", "comma"], []), ("withcond", ["condition"], [{"factors": "verb,comma"}])],
)
def test_factorial_file_opens_on_report(submit_job, name, factors, remedies):
    report = submit_job(read_case(name)).get_report()
    assert report["factors"] == factors
    warnings = report["warnings"]
    offered = [warning["remedies"] for warning in warnings if warning["code"] == "design"]
    assert [remedy["options"] for entry in offered for remedy in entry] == remedies


def test_file_without_conditions_gets_words_and_correlations_only(submit_job):
    job = submit_job(read_case("nocond"))
    builder = job.create_builder(correlate="cloze", unknown="score")
    report = builder.build_report()
    assert (report.contrasts, report.matching) == ([], [])
    assert report.summary[1].startswith("Correlation of cloze with surprisal at target, over 32 ")
    page = render_findings(builder, lambda plot, measure, image_format: plot, "report.html")
    assert 'src="words"' in page
    assert 'src="correlation"' in page
    assert "Contrast" not in page
