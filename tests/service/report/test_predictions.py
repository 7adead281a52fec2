"""Prediction formulas, and their accuracy on SyntaxGym suites and ordinary files."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from stimlab.errors import StimlabError
from stimlab.service.report.html import render_findings
from stimlab.service.stimuli.formula_parser import Formula, split_formulas

NOUNS = ["man", "king", "game", "zorp", "house", "song"]  # "zorp" is not in the vocabulary
FORMULA_FRAGMENTS = [*"()[]<>=&|+-*% ", "(1;%a%)", "2", "__import__('os')"]


def make_condition(name, *texts):
    regions = [{"region_number": number, "content": text} for number, text in enumerate(texts, 1)]
    return {"condition_name": name, "regions": regions}


def make_suite(*formulas):
    items = [
        {
            "item_number": number,
            "conditions": [
                make_condition("one", f" The {noun} ", "", "is", ""),
                make_condition("two", f"The {noun}", "and/or *", "are", ""),
            ],
        }
        for number, noun in enumerate(NOUNS)
    ]
    predictions = [{"type": "formula", "formula": formula} for formula in formulas]
    return json.dumps({"meta": {"metric": "sum"}, "predictions": predictions, "items": items})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("(1;%a%) - 2 - 3 = -4", True),
        ("(1;%a%) = 1.0009", True),
        ("(1;%a%) = 1.0011", False),
        ("(1;%a%) + 999 = 1000.01", True),
        ("(1;%a%) > 0 | (1;%a%) > 0 & (1;%a%) < 0", False),
        ("(1;%a%) > 0 | [(1;%a%) > 0 & (1;%a%) < 0]", True),
        ("((*;%a b%)-[(1;%a%)-1])>0", True),
    ],
)
def test_formula_follows_syntaxgym_grammar(text, expected):
    assert Formula(text).evaluate(lambda region, condition: 1.0) == expected


@given(st.lists(st.sampled_from(FORMULA_FRAGMENTS)).map("".join))
def test_any_text_evaluates_or_raises_syntax_error(text):
    try:
        outcome = Formula(text).evaluate(lambda region, condition: 1.0)
    except StimlabError as error:
        outcome = "cannot be read" in str(error) or None
    assert outcome in (True, False)


@pytest.mark.parametrize(
    "text", ["(1;%a%)", "1 < 2", "0 < (1;%a%) < 2", "[" * 900, "[(1;%a%) > 1)"]
)
def test_invalid_formula_is_rejected(text):
    with pytest.raises(StimlabError, match="cannot be read"):
        Formula(text)


def test_comma_in_condition_name_does_not_split_formula():
    assert split_formulas("(1;%a, b%) > 0,(1;%c%) > 0") == ["(1;%a, b%) > 0", "(1;%c%) > 0"]


def test_suite_accuracy_matches_region_download(submit_job):
    always_true = "[(2;%one%) + (4;%two%) = 0] & (*;%one%) > (1;%two%)"
    job = submit_job(make_suite(always_true))
    verbs = job.get_table(level="region").query("region == '3'")
    surprisals = verbs.pivot_table("surprisal", ["item", "model"], "condition")
    # With this threshold, the formula holds for some items and models, and fails for others.
    threshold = round(float((surprisals.two - surprisals.one).quantile(0.4)) + 100, 3)
    is_true = surprisals.one + threshold < surprisals.two + 100
    model_accuracies = is_true.groupby("model").mean()
    assert 0 < is_true.mean() < 1

    report = job.get_report(predict=f"(3;%one%) + {threshold} < (3;%two%) + 100, {always_true}")
    accuracies = [prediction["accuracy"] for prediction in report["predictions"]]
    assert accuracies == approx([is_true.mean(), 1])
    assert report["accuracy"] == approx(is_true.mean())
    assert report["accuracy_sd"] == approx(model_accuracies.std())
    assert report["accuracy_by_model"] == approx(model_accuracies.to_dict())
    item_accuracies = [verdict["holds"] for verdict in report["verdicts"]]
    assert item_accuracies == approx(is_true.groupby("item").mean().tolist())
    assert report["summary"][0].startswith(f"All predictions hold for {is_true.mean():.0%} of 6 ")

    suite_report = job.get_report()
    assert [prediction["formula"] for prediction in suite_report["predictions"]] == [always_true]
    assert "suite" in [warning["code"] for warning in suite_report["warnings"]]
    assert "Predictions" in render_findings(job.create_builder(), lambda *plot: "", "report.html")


def test_formulas_apply_to_any_file_with_regions(submit_job):
    rows = (
        f"{noun},short,The *{noun}* is\n{noun},long,The *{noun} of the song* is\n" for noun in NOUNS
    )
    formulas = "(target;%long%) > (2;%short%), (before;%long%) > (1;%short%) + 1"
    job = submit_job("item,condition,sentence\n" + "".join(rows), predict=formulas)
    predictions = job.get_report()["predictions"]
    assert [(row["accuracy"], row["n_items"]) for row in predictions] == [(1, 5), (0, 6)]
    assert 'condition "odd"' in job.get_report(predict="(1;%odd%) > 0")["detail"]
    for position in (0, 4, 9):
        detail = job.get_report(predict=f"({position};%long%) > 0")["detail"]
        assert f'region "{position}"' in detail


def test_formulas_include_punctuation(submit_job):
    content = 'item,condition,sentence\n1,comma,"The *man*, is"\n1,plain,The *man* is\n'
    assert submit_job(content, predict="(2;%comma%) > (2;%plain%)").get_report()["accuracy"] == 1


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('{"region_meta": {}, "items": [{"item_number": 1}]}', "items.0.conditions"),
        (make_suite("(1;%one%) >"), "cannot be read"),
        (make_suite().replace('"sum"', '"mean"'), "meta.metric"),
    ],
    ids=["missing field", "invalid formula", "unsupported metric"],
)
def test_invalid_suite_error_names_location(shared_api, content, expected):
    assert expected in shared_api.upload(content).json["detail"]
