"""The numbers, from upload to download, against the paper's program and against float64."""

import io
import random
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import sqlalchemy as sql
from numpy.testing import assert_allclose

from stimlab.models.importers.ensemble import import_ensemble
from stimlab.service.db import job_metadata
from stimlab.service.jobs import shards
from stimlab.service.measures import registry
from stimlab.workers import scorer
from tests import oracle
from tests.paths import CHECKPOINTS, REFERENCE, VOCABULARY

MEASURES = ["surprisal", "bare_surprisal", "entropy_before", "entropy", "entropy_reduction"]
STIMULI = (REFERENCE / "stimuli.csv").read_text()


def assert_close(actual, expected, tolerance=1e-3):
    assert_allclose(np.array(actual, float), np.array(expected, float), atol=tolerance, rtol=0)


def get_warning_rows(api, job):
    return {warning["code"]: warning["rows"] for warning in api.job(job)["warnings"]}


def assert_matches_reference(shared_api, expected, ensemble):
    for similarity in ("pearson", "cosine"):
        csv = shared_api.download(
            shared_api.submit(STIMULI, ensemble=ensemble, similarity=similarity), level="word"
        )
        keys = ["item", "condition", "model", "word_index", "word"]
        merged = expected.merge(pd.read_csv(io.BytesIO(csv.data)), on=keys, suffixes=("_ref", ""))
        assert len(merged) == len(expected) > 0
        assert_close(merged.bare_surprisal, merged.surprisal_ref)
        assert_close(merged.surprisal, merged.surprisal_ref + merged.punctuation_surprisal)
        assert_close(merged.entropy, merged.entropy_ref)
        assert_close(merged.similarity, merged[similarity], 1e-4)


def test_results_match_the_papers_own_program(shared_api):
    assert_matches_reference(shared_api, pd.read_csv(REFERENCE / "expected_words.csv"), "tiny")


@pytest.mark.parametrize("name", ["untied-lstm", "gru", "rnn-tanh"])
def test_other_networks_match_their_reference(shared_api, ensembles, name):
    import_ensemble(ensembles, name, [CHECKPOINTS / f"other-forms/{name}.pt"], VOCABULARY)
    expected = pd.read_csv(REFERENCE / "expected_other_forms.csv")
    assert_matches_reference(shared_api, expected[expected.model == name], name)


def generate_stimulus(generator, vocabulary):
    """Sentences of (word, its punctuation), with one word marked."""
    sentences = [
        [
            (generator.choice(vocabulary), generator.choice(["", "", ","]))
            for _ in range(generator.randrange(5))
        ]
        + [(generator.choice(vocabulary), ".")]
        for _ in range(generator.randint(1, 2))
    ]
    return sentences, generator.randrange(len(sentences[0]))


def compute_expected_words(model, ids, sentences, baseline, layer):
    tokens = []
    cores = []
    for sentence in sentences:
        tokens.append("<eos>")
        for word, mark in sentence:
            cores.append((len(tokens), bool(mark)))
            tokens += [word, mark] if mark else [word]
    surprisal, entropy, states = oracle.read(*model, [ids[token] for token in tokens])
    end = oracle.read(*model, [ids["<eos>"], *map(ids.get, baseline)])[2][-1, layer - 1]
    return pd.DataFrame(
        {
            "surprisal": surprisal[index : index + 1 + has_mark].sum(),
            "bare_surprisal": surprisal[index],
            "entropy_before": entropy[index - 1],
            "entropy": entropy[index],
            "entropy_reduction": max(0, entropy[index - 1] - entropy[index]),
            "similarity_noun": oracle.similarity(states[index, layer - 1], end),
        }
        for index, has_mark in cores
    )


def aggregate_span(words):
    rules = dict.fromkeys(words, "sum") | {"entropy_before": "first", "entropy": "last"}
    return words.groupby(lambda _: 0).agg(rules | {"similarity_noun": "last"})


@pytest.mark.parametrize("seed", range(4))
def test_random_files_agree_with_float64_at_every_level(shared_api, ensembles, monkeypatch, seed):
    monkeypatch.setattr(shards, "COST_PER_SECOND", 4e8)  # several shards
    monkeypatch.setattr(job_metadata, "_PAGE_BYTES", 2000)  # several pages
    ensemble = ensembles.get("tiny")
    generator = random.Random(seed)
    layer = 1 + seed % 2
    ids = ensemble.load_tokenizer().ids
    vocabulary = generator.sample([word for word in ids if word.isalpha() and len(word) > 4], 5)
    stimuli = [
        (*generate_stimulus(generator, vocabulary), generator.sample(vocabulary, 2))
        for _ in range(25)
    ]
    lines = ["sent1;sent2;baseline_noun"]
    for sentences, target, baseline in stimuli:
        cells = [[word + mark for word, mark in sentence] for sentence in sentences] + [[]]
        cells[0][target] = f"*{cells[0][target]}*"
        lines.append(";".join(map(" ".join, [*cells[:2], baseline])))
    job = shared_api.submit("\n".join(lines), layer=layer)

    model = ensemble.manifest.architecture, ensemble.load_weights("model-1")
    words = [
        compute_expected_words(model, ids, sentences, baseline, layer)
        for sentences, _, baseline in stimuli
    ]
    regions = [
        aggregate_span(part)
        for frame, (_, index, _) in zip(words, stimuli, strict=True)
        for part in (frame[:index], frame[index : index + 1], frame[index + 1 :])
        if len(part)
    ]
    for level, spans in {
        "word": words,
        "region": regions,
        "stimulus": map(aggregate_span, words),
    }.items():
        expected = pd.concat(spans)
        actual = shared_api.table(job, level=level).query("model == 'model-1'")
        assert_close(actual[MEASURES], expected[MEASURES])
        assert_close(actual.similarity_noun, expected.similarity_noun, 1e-4)
    tokens = shared_api.table(job, level="token", model="model-1").groupby(["row", "word_index"])
    assert_close(tokens.surprisal.sum(), pd.concat(words).surprisal)
    assert_close(tokens.entropy.first(), pd.concat(words).entropy)


def test_order_duplicates_and_neighbours_change_nothing(shared_api):
    header, *lines = STIMULI.splitlines()
    expected = shared_api.score(STIMULI).set_index(["item", "condition"])
    for selected_lines in (lines[::-1], lines[5:6], lines[3:9] * 3):
        actual = shared_api.score("\n".join([header, *selected_lines])).set_index(
            ["item", "condition"]
        )
        assert_close(actual[MEASURES], expected.loc[actual.index, MEASURES])
        assert_close(actual.similarity, expected.loc[actual.index, "similarity"], 1e-4)


def test_averages_are_the_mean_and_sd_across_models(shared_api):
    job = shared_api.submit(STIMULI)
    by_word = shared_api.table(job, level="word").groupby(["row", "word_index"])[MEASURES]
    averaged = shared_api.table(job, level="word", average=True)
    assert set(averaged.n_models) == {3}
    assert_close(averaged[MEASURES], by_word.mean(), 1e-5)
    assert_close(averaged[[f"{name}_sd" for name in MEASURES]], by_word.std(), 1e-5)
    assert shared_api.table(job, average=True, model="model-2").surprisal_sd.isna().all()


@pytest.mark.parametrize(
    "variant",
    [
        "The chef chopped the onion . Then , she left .",
        "The  chef\xa0chopped <b>the</b> onion.<br>Then, she left.",
        "the chef *chopped* the onion. then, she left.",
        "The chef | chopped the onion. / Then, she left. <eos>",
        "*The chef chop\xadped the onion.\nThen, she left.",
    ],
)
def test_how_the_text_is_typed_changes_no_number(shared_api, variant):
    texts = ["The chef chopped the onion. Then, she left.", variant]
    table = shared_api.score("sentence,baseline\n" + "".join(f'"{t}",an onion.\n' for t in texts))
    expected, actual = table[[*MEASURES, "similarity"]].to_numpy()
    assert not np.isnan(expected).any()
    assert_close(actual, expected, 1e-5)


def test_punctuation_that_stands_alone_keeps_its_number_and_its_surprisal(shared_api):
    words = shared_api.score("sentence\nthe onion .\nthe onion.", "word")
    assert words.word_index.tolist() == [1, 2, 3, 1, 2]
    assert words.surprisal[2] == pytest.approx(
        words.surprisal[4] - words.bare_surprisal[4], abs=1e-5
    )
    assert (words.bare_surprisal[2], words.entropy_reduction[2]) == (0, 0)


def test_an_unknown_word_empties_its_own_measures_and_its_sums(shared_api):
    job = shared_api.submit(
        'sentence,baseline\n"The *zorp,* chopped the onion.",an onion\nThe chef.,a blick'
    )
    words, regions, stimuli, tokens = (
        shared_api.table(job, level=level, model="model-0")
        for level in ("word", "region", "stimulus", "token")
    )
    assert words[MEASURES].isna().sum(axis=1).tolist() == [0, 5, 0, 0, 0, 0, 0]
    assert words.similarity.isna().tolist() == [False, True, False, False, False, True, True]
    assert words.unknown_words.tolist() == ["", "zorp", "", "", "", "blick", "blick"]
    assert words.unknown_before.tolist() == [0, 0, 1, 1, 1, 0, 0]
    assert regions.surprisal.isna().tolist() == [False, True, False, False]
    assert regions.unknown_before.tolist() == [0, 0, 1, 0]
    assert stimuli[MEASURES].isna().iloc[0].tolist() == [True, True, False, False, True]
    assert stimuli.unknown_words.tolist() == ["zorp", "blick"]
    assert tokens.token[tokens.surprisal.isna()].tolist() == ["<unk>"]
    assert get_warning_rows(shared_api, job)["unknown_words"] == [1, 2]


def test_unknown_score_gives_the_values_of_unk(shared_api, ensembles):
    ensemble = ensembles.get("tiny")
    ids = [ensemble.load_tokenizer().ids[token] for token in ("<eos>", "the", "<unk>")]
    surprisal, _, _ = oracle.read(
        ensemble.manifest.architecture, ensemble.load_weights("model-0"), ids
    )
    job = shared_api.submit("sentence,baseline\nThe zorp,a blick")
    words = shared_api.table(job, level="word", model="model-0", unknown="score")
    assert_close(words.surprisal, surprisal[1:])
    assert words.similarity.notna().all()
    assert words.unknown_words.tolist() == ["blick", "zorp blick"]


def test_an_unknown_mark_empties_only_the_surprisal_that_includes_it(shared_api):
    word = shared_api.score("sentence\nThe onion?", "word").iloc[1]
    assert word[MEASURES].isna().tolist() == [True, False, False, False, False]
    assert word.unknown_words == "onion?"


def test_a_number_read_as_its_class_is_scored_with_a_warning(shared_api):
    job = shared_api.submit("sentence\nThe onion.\nThe 12 men.\nThe 3.5 men.")
    surprisal = shared_api.table(job, model="model-0").surprisal
    assert surprisal[1] == surprisal[2]
    assert get_warning_rows(shared_api, job) == {"numbers": [2, 3]}


def test_rows_without_text_or_baseline_keep_their_rows(shared_api):
    content = "item,sentence,baseline\n1,,a box\n2,The chef.,\n3,The chef.,a box\n4, ,"
    for level, rows in {
        "stimulus": "1234",
        "region": "1234",
        "word": "122334",
        "token": "12223334",
    }.items():
        table = shared_api.score(content, level)
        assert "".join(table.item) == "".join(map(str, table.row)) == rows
        assert table.surprisal.isna().tolist() == [row in "14" for row in rows]
        assert table.similarity.notna().tolist() == [row == "3" for row in rows]
    assert shared_api.score(content).n_words.tolist() == [0, 2, 2, 0]


def test_a_word_in_each_row_is_scored_as_running_text(shared_api):
    running_text = shared_api.score(
        'sentence\n"The chef chopped the onion. Then, she left."\nA box.', "word"
    )
    rows = [
        ("a", word)
        for word in ["The", "chef", "", "chopped", "the onion.", "Then,", "she", "left."]
    ]
    rows += [("b", "A"), ("b", "box.")]
    content = "story;word;rt\n" + "".join(
        f"{story};{word};{index}\n" for index, (story, word) in enumerate(rows)
    )
    words = shared_api.score(content, "word", group="story")
    assert words.row.tolist() == list(range(1, 11))
    assert list(zip(words.story, words.word, strict=True)) == rows
    assert words.rt.tolist() == list(map(str, range(10)))
    expected = running_text.surprisal
    assert_close(
        words.surprisal, [*expected[:2], np.nan, expected[2], expected[3:5].sum(), *expected[5:]]
    )
    stories = shared_api.score(content, group="story")
    assert stories[["row", "story", "word_input"]].to_numpy().tolist()[1] == [9, "b", "A box."]
    assert "rt" not in stories
    assert_close(stories.surprisal, running_text.groupby("row").surprisal.sum())


def read_sql_results(api, job):
    api.job(job)
    query = sql.text("SELECT * FROM results WHERE job_id = :job ORDER BY stimulus, model")
    with api.backend.database.read() as connection:
        return pd.read_sql(query, connection, params={"job": job})


@pytest.mark.parametrize("layer", [1, "all"])
def test_the_sql_columns_hold_each_stimulus_measures(api, ensembles, layer):
    """With layer=all, `similarity` is that of the top layer."""
    content = 'sentence,baseline\n"The king, is old.",a man\nThe zorp.,\n'
    job = api.submit(content, layer=layer, adapt=True)
    actual = read_sql_results(api, job)

    ensemble = ensembles.get("tiny")
    sentences = [[("the", ""), ("king", ","), ("is", ""), ("old", ".")]]
    for index, name in enumerate(ensemble.manifest.models):
        model = ensemble.manifest.architecture, ensemble.load_weights(name)
        ids = ensemble.load_tokenizer().ids
        words = compute_expected_words(model, ids, sentences, ["a", "man"], 1 if layer == 1 else 2)
        expected = aggregate_span(words).iloc[0]
        assert_close(actual.loc[index, MEASURES], expected[MEASURES])
        assert_close(actual.similarity[index], expected.similarity_noun, 1e-4)
    downloaded = api.table(job).drop_duplicates(["row", "model"])
    assert_close(actual.adapted_surprisal, downloaded.adapted_surprisal, 1e-5)
    assert (actual.adapted_surprisal[:3] < actual.surprisal[:3]).all()
    assert actual.loc[3:, ["surprisal", "similarity"]].isna().all(axis=None)
    assert actual.pseudo_surprisal.isna().all()


def test_each_kind_of_baseline_has_its_own_column_in_each_layer(shared_api, ensembles):
    content = "sentence,baseline_man,baseline_king\nThe king is old,a man,the king\n"
    actual = shared_api.score(content, layer="all").set_index("layer")
    ensemble = ensembles.get("tiny")
    model = ensemble.manifest.architecture, ensemble.load_weights("model-0")

    def compute_final_state(text, layer):
        tokens = ensemble.load_tokenizer().encode(["<eos>", *text.split()])
        return oracle.read(*model, tokens)[2][-1, layer - 1]

    for layer in (1, 2):
        state = compute_final_state("the king is old", layer)
        for column, baseline in {"similarity_man": "a man", "similarity_king": "the king"}.items():
            expected = oracle.similarity(state, compute_final_state(baseline, layer))
            assert_close(actual.loc[layer, column], expected, 1e-4)


def test_a_new_measure_needs_only_an_engine_array_and_a_spec(shared_api, monkeypatch):
    older_job = shared_api.submit(STIMULI)
    shared_api.job(older_job)
    score_batch = scorer.score_batch

    def add_nats(*arguments):
        scores = score_batch(*arguments)
        scores.measures["nats"] = scores.measures["surprisal"] * np.float32(np.log(2))
        return scores

    spec = replace(registry.SURPRISAL, name="nats", source="nats", masked_name=None)
    monkeypatch.setattr(scorer, "score_batch", add_nats)
    monkeypatch.setattr(registry, "MEASURE_SPECS", (*registry.MEASURE_SPECS, spec))
    job = shared_api.submit(STIMULI)
    for level in ("stimulus", "region", "word", "token"):
        table = shared_api.table(job, level=level)
        assert_close(table.nats, table.surprisal * np.log(2), 1e-4)
    means = shared_api.request("GET", f"/jobs/{job}/report").json["means"]
    assert "nats" in {mean["measure"] for mean in means}
    assert "nats" not in shared_api.table(older_job)


def test_punctuation_that_stands_alone_has_no_entropy_or_similarity(shared_api):
    words = shared_api.score("sentence,baseline\nthe onion .,a man", "word")
    assert words.entropy.isna().tolist() == words.similarity.isna().tolist() == [False, False, True]


def test_a_blank_first_word_does_not_hide_an_unknown_one(shared_api):
    stories = shared_api.score("story;word\na;\na;zorp\nb;\nb;The\n", group="story")
    assert stories.entropy_before.isna().tolist() == [True, False]
