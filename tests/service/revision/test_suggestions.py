"""Suggestions meet their constraints, and have the values of an ordinary job."""

import io
import re
from pathlib import Path

import pandas as pd
import pytest
import wordfreq
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from stimlab import Client
from stimlab.embedded import run_embedded_worker
from stimlab.errors import StimlabWarning
from stimlab.models.importers.huggingface import add_transformers
from stimlab.service.options.suggestions import SuggestionOptions
from stimlab.service.revision.suggestion_candidates import Slot, find_candidates
from tests import tiny_transformers
from tests.service.revision.materials import encode_rows

ITEMS = """item,condition,sentence
1,usual,"She opened the *door*, and went into the house."
1,odd,"She opened the *box*, and went into the house."
2,usual,He had an *apple*.
2,odd,He had an *onion*.
3,usual,*Birds* were in the garden.
3,odd,*Horses* were in the garden.
"""
# The tiny ensemble knows only 2,000 words.
OPTIONS = {"condition": "odd", "frequency_tolerance": 0.6, "min_surprisal": 0, "count": 100}


def request_suggestions(api, job_id, resource="suggestions", **options):
    api.job(job_id)
    response = api.request("GET", f"/jobs/{job_id}/suggestions", query_string=options)
    if response.status_code == 202:
        api.job(response.json["job"]["id"])
    return api.request("GET", f"/jobs/{job_id}/{resource}", query_string=options)


def get_items(api, job_id, **options):
    response = request_suggestions(api, job_id, **OPTIONS | options)
    assert response.status_code == 200, response.text
    return response.json["items"]


def mark_sentences(item):
    sentences = (
        re.sub(rf"\b{entry['word']}\b", r"*\g<0>*", entry["sentence"])
        for entry in item["suggestions"]
    )
    return encode_rows([["sentence"], *([sentence] for sentence in sentences)])


@pytest.fixture(scope="module")
def job_id(shared_api):
    return shared_api.submit(ITEMS)


def test_suggestions_are_matched_and_keep_punctuation_case_and_article(shared_api, job_id):
    items = get_items(shared_api, job_id)
    assert [(item["row"], item["target"], item["reference"]) for item in items] == [
        (2, "box", "door"),
        (4, "onion", "apple"),
        (6, "Horses", "Birds"),
    ]
    patterns = [
        r"She opened the [a-z]+, and went into the house\.",
        r"He had an ([aeiou][a-z]+|hour|honou?r)\.",
        r"([A-Z][a-z]+s|Teeth|Feet) were in the garden\.",
    ]
    for item, pattern in zip(items, patterns, strict=True):
        assert item["suggestions"]
        reference_frequency = wordfreq.zipf_frequency(item["reference"], "en")
        for entry in item["suggestions"]:
            assert re.fullmatch(pattern, entry["sentence"])
            assert abs(len(entry["word"]) - len(item["reference"])) <= 1
            frequency = wordfreq.zipf_frequency(entry["word"], "en")
            assert frequency == approx(reference_frequency, abs=0.601)


@pytest.mark.parametrize("kind", ["plausible", "anomalous"])
def test_values_and_order_are_those_of_scoring_the_sentences(shared_api, job_id, kind):
    item = get_items(shared_api, job_id, kind=kind)[0]
    assert len(item["suggestions"]) > 10
    words = shared_api.table(shared_api.submit(mark_sentences(item)), level="word", average=True)
    expected = words.query("relative_position == 0")["bare_surprisal"].to_numpy()
    assert [entry["bare_surprisal"] for entry in item["suggestions"]] == approx(expected, abs=1e-3)
    totals = words.query("0 <= relative_position <= 2").groupby("row")["surprisal"].sum()
    costs = totals if kind == "plausible" else totals - expected
    assert costs.diff().min() > -2e-3


@pytest.mark.parametrize("model_type", ["gpt2", "bert"])
def test_transformer_values_use_the_options_of_the_job(shared_api, ensembles, tmp_path, model_type):
    tiny_transformers.save_model(tmp_path, model_type)
    add_transformers(ensembles, "transformer", [str(tmp_path)])
    try:
        options = {"ensemble": "transformer", "boundary_correction": False}
        job_id = shared_api.submit("sentence\nThe *chef* saw a dog in the park.\n", **options)
        (item,) = get_items(shared_api, job_id, condition="", frequency_tolerance=0.05)
        rescored_id = shared_api.submit(mark_sentences(item), **options)
        regions = shared_api.table(rescored_id, level="region").query("is_target")
    finally:
        ensembles.remove("transformer")
    expected = regions["bare_surprisal" if model_type == "gpt2" else "bare_pseudo_surprisal"]
    assert len(expected) > 2
    assert [entry["bare_surprisal"] for entry in item["suggestions"]] == approx(
        expected.tolist(), abs=1e-3
    )


def test_kind_sets_the_band(shared_api, job_id):
    unbounded_items = get_items(shared_api, job_id)
    for kind, margin, floor in ("plausible", 1, 0), ("anomalous", 6, 16):
        items = get_items(shared_api, job_id, kind=kind, min_surprisal="")
        for item, unbounded in zip(items, unbounded_items, strict=True):
            minimum = max(floor, item["reference_surprisal"] + margin)
            entries = unbounded["suggestions"]
            expected = {entry["word"] for entry in entries if entry["bare_surprisal"] >= minimum}
            assert {entry["word"] for entry in item["suggestions"]} == expected


@pytest.mark.parametrize("band", [{"min_surprisal": 90}, {"max_surprisal": 0.1}])
def test_remedy_of_an_empty_band_gives_a_suggestion(shared_api, job_id, band):
    item = get_items(shared_api, job_id, **band)[0]
    assert not item["suggestions"]
    assert "has a surprisal of at least" in item["reason"]
    assert get_items(shared_api, job_id, **band | item["remedies"][0]["options"])[0]["suggestions"]


def test_words_of_the_item_and_other_targets_are_excluded(shared_api):
    def get_words(content):
        item = get_items(shared_api, shared_api.submit(content), condition="", items="1")[0]
        return {entry["word"] for entry in item["suggestions"]}

    words = get_words("item,sentence\n1,The men saw the *door*.\n")
    assert {"wall", "king"} <= words
    content = "item,sentence\n1,The kings saw the *door*.\n2,He saw the *walls*.\n"
    assert words - get_words(content) == {"wall", "king"}


def test_each_item_without_a_suggestion_has_its_reason(shared_api):
    cases = [
        ("He saw the *old man*.", "is not one whole word"),
        ("He saw the man.", "has no target"),
        ("He saw the *blicket*.", 'lexicon has no noun, verb, adjective or adverb "blicket"'),
        ("He saw the *time*.", "is absent from this item and from the file's targets"),
        ("He saw the *ox*.", "has a length within 0.5 of 2 characters"),
        ("He saw the *platypus*.", 'is known to "tiny"'),
        ("He saw an *toy*.", 'can follow the article "an"'),
    ]
    rows = [["item", "condition", "sentence"], ["lone", "odd", "He saw the *sea*."]]
    for index, (sentence, _) in enumerate(cases):
        rows += [[index, "usual", sentence], [index, "odd", sentence.replace("saw", "had")]]
    job_id = shared_api.submit(encode_rows(rows))
    lone, *items = get_items(shared_api, job_id, frequency_tolerance=0.03, length_tolerance=0.5)
    assert 'no version in the condition "usual"' in lone["reason"]
    for item, (_, expected) in zip(items, cases, strict=True):
        assert expected in item["reason"]


def test_markup_that_changes_the_context_causes_a_warning(shared_api, job_id):
    assert request_suggestions(shared_api, job_id, **OPTIONS).json["warnings"] == []
    marked_id = shared_api.submit("sentence\nHe came home <eos> the *door* was open.\n")
    (warning,) = request_suggestions(shared_api, marked_id).json["warnings"]
    assert (warning["code"], warning["rows"]) == ("suggestion_context", [1])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "condition=usual or condition=odd"),
        ({"condition": "odd", "match": "usal"}, 'no condition "usal"'),
        ({"condition": "odd", "items": "1,9"}, 'items= names "9"'),
        ({"condition": "odd", "language": "de"}, "English only"),
        ({"min_surprisal": 9, "max_surprisal": 8}, "is above max_surprisal=8"),
    ],
)
def test_invalid_request_is_explained(shared_api, job_id, options, expected):
    response = request_suggestions(shared_api, job_id, **options)
    assert response.status_code == 422
    assert expected in response.json["detail"]


def test_job_without_targets_is_refused(shared_api):
    response = request_suggestions(shared_api, shared_api.submit("sentence\nHe saw the door.\n"))
    assert "Mark each target" in response.json["detail"]


@pytest.mark.usefixtures("use_tiny_ensemble")
def test_interfaces_agree(shared_api, run_cli, live_server):
    content = ITEMS.replace("\n2,", "\n=2,") + "4,odd,He saw the *sea*.\n"
    Path("items.csv").write_text(content)
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in OPTIONS.items()]
    output = run_cli("suggest", "items.csv", *flags)
    response = request_suggestions(
        shared_api, shared_api.submit(content), "suggestions.csv", **OPTIONS
    )
    with run_embedded_worker(live_server.backend), Client(live_server.url) as client:
        remote_output = run_cli("suggest", "items.csv", *flags, "--server", live_server.url)
        (job,) = client.jobs()
        with pytest.warns(StimlabWarning, match="Item 4 has no suggestion"):
            frame = job.suggest_targets(**OPTIONS)

    assert "Item 4 has no suggestion" in output.err
    assert frame.attrs["ensemble"] == "tiny"
    columns = "item condition target rank word length log_frequency bare_surprisal sentence"
    assert list(frame) == columns.split()
    for text in output.out, remote_output.out, response.text:
        pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(text)), frame.replace("=2", "'=2"))


@settings(derandomize=True, max_examples=30, deadline=None)
@given(
    word=st.sampled_from(["apple", "table", "hour", "window", "idea"]),
    length_tolerance=st.floats(0.1, 3),
    frequency_tolerance=st.floats(0.01, 0.5),
)
def test_candidates_are_within_the_tolerances(word, length_tolerance, frequency_tolerance):
    slot = Slot("He saw the ", word, ".")
    options = SuggestionOptions(
        length_tolerance=length_tolerance, frequency_tolerance=frequency_tolerance
    )
    entries = find_candidates(slot, slot, frozenset(["NN"]), set(), options)
    assert word in [entry.word for entry in entries]
    for entry in entries:
        assert abs(len(entry.word) - len(word)) <= length_tolerance
        difference = wordfreq.zipf_frequency(entry.word, "en") - wordfreq.zipf_frequency(word, "en")
        assert abs(difference) <= frequency_tolerance + 1e-9
