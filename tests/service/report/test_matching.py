"""Equivalence tests of length and frequency, and the table of materials."""

import numpy as np
import pytest
from pytest import approx
from statsmodels.stats.weightstats import ttost_ind, ttost_paired

from stimlab.service.report import statistics
from tests.service.report.lookups import find_row


@pytest.mark.parametrize("is_paired", [True, False])
def test_equivalence_matches_statsmodels(is_paired):
    a, b = np.random.default_rng(0).normal([[[0.3]], [[0]]], 1, (2, 15, 100))
    if is_paired:
        estimate = statistics.estimate_mean((a - b)[:, :, None])
        p_values = [ttost_paired(x, y, -1, 1)[0] for x, y in zip(a.T, b.T, strict=True)]
    else:
        estimate = statistics.estimate_mean(a[:, :, None], b[:, :, None])
        p_values = [ttost_ind(x, y, -1, 1, "unequal")[0] for x, y in zip(a.T, b.T, strict=True)]
    expected = np.array(p_values) < 0.05
    assert 0.2 < expected.mean() < 0.8
    assert list(statistics.check_equivalence(estimate, np.ones(100))) == list(expected)


def make_pairs(*pairs):
    rows = (f"{item},a,The *{a}*\n{item},b,The *{b}*\n" for item, (a, b) in enumerate(pairs))
    return "item,condition,sentence\n" + "".join(rows)


@pytest.mark.parametrize(("tolerance", "expected"), [(1, True), (0.9, False)])
def test_identical_differences_are_equivalent_within_tolerance(submit_job, tolerance, expected):
    job = submit_job(make_pairs(("king", "man"), ("song", "old")))
    report = job.get_report(length_tolerance=tolerance)
    assert find_row(report["matching"], "length")["equivalent"] == expected
    assert any("are matched in length" in line for line in report["summary"]) == expected


@pytest.mark.parametrize("known_count", [0, 3])
def test_words_without_frequency_are_not_called_matched_in_frequency(submit_job, known_count):
    job = submit_job(make_pairs(*[("king", "king")] * known_count, ("king", "xqzj")))
    assert "The targets are matched in length (within 1 character)." in job.get_report()["summary"]


def test_materials_match_download(factorial_job):
    targets = factorial_job.get_targets(average=True, covariates=True)
    materials = factorial_job.get_report()["materials"]
    names = ["count", "mean", "std", "min", "max"]
    for measure in ("length", "log_frequency", "bare_surprisal"):
        for condition, expected in targets.groupby("condition")[measure].agg(names).iterrows():
            actual = find_row(materials, measure, condition=condition)
            values = [actual[key] for key in ("n", "mean", "sd", "min", "max")]
            assert values == approx(list(expected), abs=1e-4)


def test_latex_table_escapes_condition_names(submit_job):
    job = submit_job("condition,sentence\na_1 & 5% \\x,The *king*\na_1 & 5% \\x,The *man*\n")
    lines = job.get_report()["materials_latex"].splitlines()
    assert lines[4] == (
        r"Length (characters) & a\_1 \& 5\% \textbackslash{}x & 2 & 3.50 & 0.71 & 3 to 4 \\"
    )
