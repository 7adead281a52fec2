"""Layers, continuations, vectors and adaptation, on LSTMs."""

import io

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from stimlab.models.engine.plain import PlainLSTM, adapt_down_list
from stimlab.models.sequences import Sequences
from tests import oracle
from tests.paths import REFERENCE

FILE = (
    "sentence,baseline\nThe man saw *the king*.,a man\nIt is a,a man\nThe *zorp* is.,a man\nNA,a\n"
)


@pytest.fixture
def run_reference(ensembles):
    """Return a function that runs each model on a text in float64."""
    tiny = ensembles.get("tiny")
    weights = [tiny.load_weights(model) for model in tiny.manifest.models]

    def run_models(text):
        ids = tiny.load_tokenizer().encode(["<eos>", *text.split()])
        return [
            oracle.compute_measures(tiny.manifest.architecture, model_weights, ids)
            for model_weights in weights
        ]

    return run_models


def test_all_layers_are_each_layer_alone_and_layer_0_is_the_embeddings(shared_api):
    job = shared_api.submit(FILE + "The man,a man\n", layer="all")
    for average in False, True:
        all_layers = shared_api.table(job, level="word", average=average)
        for layer in range(3):
            one_layer = shared_api.table(
                shared_api.submit(FILE + "The man,a man\n", layer=layer),
                level="word",
                average=average,
            )
            actual = (
                all_layers.query(f"layer == {layer}").drop(columns="layer").reset_index(drop=True)
            )
            pd.testing.assert_frame_equal(actual, one_layer, atol=1e-5)
    assert all_layers.query("layer == 0 and word == 'man'").similarity.tolist() == approx([1, 1])
    means = shared_api.request("GET", f"/jobs/{job}/report").json["means"]
    assert "similarity_layer2" in {mean["measure"] for mean in means}


def test_continuations_are_the_probabilities_of_each_model_and_of_their_mean(api, run_reference):
    job = api.submit(FILE, top_k=4)
    api.job(job)
    table = pd.read_csv(io.BytesIO(api.request("GET", f"/jobs/{job}/continuations.csv").data))
    assert len(table) == 4 * 4 * 4
    for (row, word), rows in table.query("row < 3").groupby(["row", "word"]):
        context = ["the man saw", "it is a"][row - 1]
        probabilities = [2 ** -outputs[0][-1] for outputs in run_reference(f"{context} {word}")]
        expected = {f"model-{index}": value for index, value in enumerate(probabilities)} | {
            "ensemble": np.mean(probabilities)
        }
        assert rows.probability.tolist() == approx(rows.model.map(expected).tolist(), rel=1e-4)
    assert (
        table.dropna(subset="word")
        .groupby(["row", "model"])
        .probability.is_monotonic_decreasing.all()
    )
    first = table.query("row == 1 and model == 'model-0'").iloc[0]
    assert first.target_probability == approx(
        2 ** -run_reference("the man saw the king")[0][0][-2:].sum(), rel=1e-4
    )
    assert table.query("row > 1").target_rank.isna().all()
    assert table.query("row == 4").probability.isna().all()
    assert "top_k" in api.download(api.submit(FILE), level="continuation").json["detail"]


def test_vectors_are_the_states_at_each_target_or_last_word(api, run_reference):
    arrays = api.vectors(api.submit(FILE + "*The* man *is* old,a\n", vectors=True))
    texts = "the man saw the king", "it is a", "the", "the man is"
    expected = np.array([[outputs[2][-1, -1] for outputs in run_reference(text)] for text in texts])
    known = [0, 1, 4, 5]
    assert (arrays["row"].tolist(), arrays["region"][-1]) == ([1, 2, 3, 4, 5, 5], "target2")
    assert arrays["vectors"][known] == approx(expected, abs=1e-5)
    assert np.isnan(arrays["vectors"][2:4]).all()
    matrix = np.mean([np.corrcoef(expected[:, model]) for model in range(3)], 0)
    assert arrays["similarity"][np.ix_(known, known)] == approx(matrix, abs=1e-4)


def test_too_many_vectors_are_refused_before_any_work(shared_api):
    response = shared_api.upload("sentence\n" + "The man.\n" * 8000, vectors=True)
    assert (response.status_code, "MAX_VECTORS_MB" in response.text) == (413, True)


def test_adaptation_matches_the_papers_program_and_changes_no_model(shared_api):
    expected = pd.read_csv(REFERENCE / "expected_adapt.csv")
    content = expected[["text"]].to_csv(index=False)
    before = shared_api.score(content)
    actual = shared_api.score(content, "word", adapt=True).groupby("row").last()
    assert actual.surprisal.tolist() == approx(expected.surprisal_before.tolist(), abs=1e-3)
    assert actual.adapted_surprisal.tolist() == approx(expected.surprisal_after.tolist(), abs=1e-3)
    pd.testing.assert_frame_equal(shared_api.score(content), before)


def test_a_prime_is_used_instead_of_the_stimulus(shared_api):
    self_primed = shared_api.score("sentence\nThe man is old.\n", adapt=True).adapted_surprisal[0]
    rows = "".join(
        f"The man is old.,{prime}\n" for prime in ["The man is old.", "It was a game.", ""]
    )
    rows += "NA,It is.\n"
    primed = shared_api.score("sentence,prime\n" + rows, adapt=True).adapted_surprisal
    assert primed[0] == approx(self_primed, abs=1e-3)
    assert primed[1] > self_primed + 1
    assert primed[2:].isna().all()


def test_bare_adapted_surprisal_excludes_punctuation(shared_api):
    job = shared_api.submit("sentence\nThe man is old.\n", adapt=True)
    *_, core, period = shared_api.table(job, level="token", model="model-0").adapted_surprisal
    word = shared_api.table(job, level="word", model="model-0").iloc[-1]
    assert word.bare_adapted_surprisal == approx(core, abs=1e-5)
    assert word.adapted_surprisal == approx(core + period, abs=1e-5)


def test_one_models_continuations_and_cosine_similarities(shared_api, run_reference):
    job = shared_api.submit(FILE, top_k=1, vectors=True, similarity="cosine")
    continuations = shared_api.table(job, level="continuation", model="model-2")
    expected = 2 ** -run_reference("the man saw the king")[2][0][-2:].sum()
    assert continuations.model[0] == "model-2"
    assert continuations.target_probability[0] == approx(expected, rel=1e-4)

    response = shared_api.request("GET", f"/jobs/{job}/vectors.npz?model=model-2")
    arrays = np.load(io.BytesIO(response.data))
    states = [run_reference(text)[2][2][-1, -1] for text in ("the man saw the king", "it is a")]
    assert arrays["vectors"][:2, 0] == approx(np.array(states), abs=1e-5)
    assert arrays["similarity"][0, 1] == approx(
        oracle.compute_similarity(*states, "cosine"), abs=1e-5
    )


def test_continuations_are_whole_words_and_the_target_is_ranked_among_them(shared_api, ensembles):
    tiny = ensembles.get("tiny")
    tokenizer = tiny.load_tokenizer()
    weights = tiny.load_weights("model-1")

    def predict_words(text):
        ids = tokenizer.encode(["<eos>", *text.split()])
        probabilities = oracle.predict_next_token(tiny.manifest.architecture, weights, ids)
        return pd.Series(probabilities, tokenizer.vocabulary).groupby(level=0).max()

    probabilities = predict_words("the man saw")
    assert "<unk>" in probabilities.nlargest(30)
    words = probabilities.drop(["<unk>", "<num>", "n't", "'s", "'t", "@-@"], errors="ignore")
    targets = {
        "him": words["him"],
        "the king": words["the"] * predict_words("the man saw the")["king"],
    }
    content = "sentence\n" + "".join(f"The man saw *{target}* today.\n" for target in targets)
    job = shared_api.submit(content, top_k=30)
    table = shared_api.table(job, level="continuation", model="model-1", average=True)
    for target, rows in table.groupby("target"):
        assert rows.word.tolist() == words.nlargest(30).index.tolist()
        assert rows.target_probability.iloc[0] == approx(targets[target], rel=1e-4)
        assert rows.target_rank.iloc[0] == 1 + (words > targets[target]).sum()

    refusal = shared_api.download(job, level="continuation", model="model-0,model-1", average=True)
    assert refusal.json["remedies"] == [{"options": {"average": False}}]


def test_each_list_adapts_from_the_stored_weights_in_the_files_order(shared_api, ensembles):
    sentences = ["The man is old.", "It was a game.", "The man saw the king.", "The man is old."]
    lists = {"p1": sentences, "p2": sentences[::-1][1:]}
    rows = [
        (name, text[index]) for index in range(4) for name, text in lists.items() if text[index:]
    ]
    content = pd.DataFrame(rows, columns=["participant", "sentence"]).to_csv(index=False)
    job = shared_api.submit(content, adapt_within="participant", learning_rate=1)
    actual = shared_api.table(job, level="token", model="model-2")

    tiny = ensembles.get("tiny")
    for name, texts in lists.items():
        tokens = [["<eos>", *text.lower().replace(".", " .").split()] for text in texts]
        ids = Sequences.from_lists(list(map(tiny.load_tokenizer().encode, tokens)))
        model = PlainLSTM(tiny.manifest.architecture, tiny.load_weights("model-2")).double()
        expected = np.delete(adapt_down_list(model, ids, 1), ids.starts)
        rows = actual[actual.participant == name]
        assert rows.adapted_surprisal.tolist() == approx(expected.tolist(), abs=1e-3)
        assert (rows.adapted_surprisal - rows.surprisal).abs().max() > 0.1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"adapt_within": "list"}, 'line 3, column "list": the cell is empty'),
        ({"adapt_within": "subject"}, 'names "subject"'),
        ({"adapt_within": "all", "adapt": True}, "choose one"),
        ({"adapt_within": "all", "text": "sentence,other"}, "one stimulus in each row"),
    ],
)
def test_lists_that_are_not_defined_are_refused(shared_api, options, cause):
    content = "list,sentence,other\n1,It is old.,It was old.\n,It is a game.,It was a game.\n"
    assert cause in shared_api.upload(content, **{"text": "sentence"} | options).json["detail"]
