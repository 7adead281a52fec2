"""The flags of items to review."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats

from stimlab.service.stimuli.formula_parser import Formula
from tests.service.report.lookups import get_flagged_items
from tests.service.report.stimuli import WORDS

RED_ABOVE_BLUE = "(target;%big red%) > (target;%big blue%)"
BLUE_ABOVE_RED = "(target;%big red%) < (target;%big blue%)"


def test_item_with_swapped_conditions_is_flagged_first_with_all_its_sentences(submit_job):
    rows = ["item,condition,sentence"]
    phrase = " ".join(WORDS[:6])
    for item, word in enumerate(WORDS[:10]):
        short_condition, long_condition = "ba" if item == 7 else "ab"
        rows.append(f"{item},{short_condition},It saw it and *it*.")
        rows.append(f"{item},{long_condition},It saw it and *{phrase} {word}*.")
    report = submit_job("\n".join(rows)).get_report()
    assert get_flagged_items(report, "reversed") == ["7"]
    long_sentence, short_sentence = report["flags"][0]["sentences"]
    assert (long_sentence["row"], long_sentence["condition"]) == (16, "a")
    assert short_sentence == {
        "row": 15,
        "condition": "b",
        "text": "It saw it and it.",
        "target_span": [14, 17],
    }


@pytest.mark.parametrize(
    ("effects", "options", "expected"),
    [
        ([-1.5, -3, -1] + [5] * 9, {}, ["2", "1"]),
        ([-3] * 4 + [5] * 8, {}, []),  # only 67% agree
        ([3] + [-5] * 11, {}, ["1"]),
        ([3] + [-5] * 11, {"predict": RED_ABOVE_BLUE}, list(map(str, range(2, 13)))),
        ([3] * 11 + [-5], {"predict": BLUE_ABOVE_RED}, list(map(str, range(1, 12)))),
        ([3] + [-5] * 11, {"predict": RED_ABOVE_BLUE.replace("target", "after")}, ["1"]),
    ],
)
def test_reversed_flag_follows_prediction_or_else_majority(
    two_condition_job, effects, options, expected
):
    report = two_condition_job.build_report_with_effects(effects, **options)
    assert get_flagged_items(report, "reversed") == expected


@pytest.mark.parametrize("sign", [1, -1])
def test_weak_effect_is_flagged_only_with_min_effect(two_condition_job, sign):
    effects = sign * np.array([-3, -0.5, 1.9, 2] + [5] * 8)
    report = two_condition_job.build_report_with_effects(effects, min_effect=2)
    assert get_flagged_items(report, "weak_effect") == ["2", "3"]
    report = two_condition_job.build_report_with_effects(effects)
    assert get_flagged_items(report, "weak_effect") == []


def test_only_predicted_contrast_is_flagged_even_if_it_differs_in_two_factors(factorial_job):
    predict = "(target;%small:blue%) > (target;%big:red%)"
    report = factorial_job.get_report(factors="size,color", predict=predict, min_effect=100)
    messages = [flag["message"] for flag in report["flags"] if flag["code"] == "weak_effect"]
    assert messages
    assert all(message.startswith("small:blue − big:red is") for message in messages)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("A > B", ["ab"]),
        ("A < B", ["ba"]),
        ("A - B > 0", ["ab"]),
        ("-A > -B", ["ba"]),
        ("A > B + 1", ["ab"]),
        ("A + 1 > B", []),
        ("A > B & B > C", ["ab", "bc"]),
        ("A > B | B > C", []),
        ("A - B > B - C", []),
        ("A = B", []),
    ],
)
def test_formula_lists_two_term_inequalities_that_it_requires(text, expected):
    formula = Formula(text.translate({ord(name): f"(1;%{name.lower()}%)" for name in "ABC"}))
    assert [greater[1] + lesser[1] for greater, lesser in formula.list_inequalities()] == expected


def test_unmatched_flag_requires_three_tolerances_and_is_one_per_item(submit_job):
    rows = ["item,condition,sentence"]
    for item, word in enumerate(["houses", "housing"]):
        rows += [f"{item},a,The *{word}*", f"{item},b,The *man*", f"{item},c,The *old*"]
    job = submit_job("\n".join(rows))
    assert get_flagged_items(job.get_report(frequency_tolerance=9), "unmatched") == ["1"]
    report = job.get_report(frequency_tolerance=9, length_tolerance=0.9)
    assert get_flagged_items(report, "unmatched") == ["1", "0"]
    assert get_flagged_items(job.get_report(length_tolerance=9), "unmatched") != []


def test_outlier_flag_requires_robust_z_score_above_3_5(two_condition_job):
    effects = np.array([9, 9, 9, 9, 10, 10, 11, 11, 11, 11, 15.3, 4.9])
    z_scores = (effects - np.median(effects)) / stats.median_abs_deviation(effects, scale="normal")
    assert z_scores[-2:] == approx([3.57, -3.44], abs=0.01)
    report = two_condition_job.build_report_with_effects(
        effects, length_tolerance=9, frequency_tolerance=9
    )
    (flag,) = report["flags"]
    assert flag["message"].startswith("big red is 15.30 bits, where the median is 10.00.")
    assert report["summary"][-1] == "1 item to look at again (outlier: 11)."


@pytest.mark.parametrize(("differing_count", "expected"), [(1, ["0"]), (2, [])])
def test_differing_prefix_is_flagged_only_in_minority_of_items(
    submit_job, differing_count, expected
):
    rows = ["item,condition,sentence"]
    for item in range(4):
        prefix = "A king" if item < differing_count else "the MAN"
        rows += [f"{item},a,The man *is*", f"{item},b,{prefix} *was*"]
    report = submit_job("\n".join(rows)).get_report()
    assert get_flagged_items(report, "differs_before_target") == expected
