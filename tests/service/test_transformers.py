"""Against the library's own forward pass in float64, one text at a time."""

import json
import shutil
from itertools import accumulate, chain, pairwise

import numpy as np
import pandas as pd
import pytest
import torch
from pytest import approx

from stimlab.errors import StimlabError
from stimlab.models.importers.huggingface import add_transformers
from stimlab.models.store import Store
from tests import tiny_transformers as tiny

TEXTS = [
    "The chef chopped the onion.",
    "The chef saw a dog, then ran.",
    "Zoë мир 🙂 <go> [MASK] it",
]


def build_file(texts, **columns):
    return pd.DataFrame({"sentence": texts, **columns}).to_csv(index=False)


def approximately(expected, tolerance=1e-3):
    return approx(np.array(expected, float), abs=tolerance)


@pytest.fixture(scope="module")
def add_model(tmp_path_factory, ensembles):
    """Return a function that adds the ensemble tiny-TYPE, and gives its model and tokenizer."""
    references = {}

    def add_once(model_type):
        if model_type not in references:
            directory = tmp_path_factory.mktemp(model_type)
            references[model_type] = tiny.save_model(directory, model_type)
            add_transformers(ensembles, f"tiny-{model_type}", [str(directory)])
            shutil.rmtree(directory)
        return references[model_type]

    yield add_once
    for model_type in references:
        ensembles.remove(f"tiny-{model_type}")


def predict_tokens(model, ids):
    """Return the probabilities (positions, vocabulary)."""
    return model(torch.tensor([ids])).logits[0].softmax(1).numpy()


def compute_states(model, ids):
    """Return (layers + 1, positions, width), where layer 0 is the word embeddings."""
    tokens = torch.tensor([ids])
    hidden_states = model(tokens, output_hidden_states=True).hidden_states
    return torch.cat([model.get_input_embeddings()(tokens), *hidden_states[1:]]).numpy()


def encode_each_word(tokenizer, text):
    segments = (f" {word}" if index else word for index, word in enumerate(text.split()))
    return [
        tokenizer.encode(segment, add_special_tokens=False, split_special_tokens=True)
        for segment in segments
    ]


@pytest.mark.parametrize("model_type", ["gpt2", "llama", "gpt_neox"])
def test_causal_words_with_and_without_the_correction(shared_api, add_model, model_type):
    model, tokenizer = add_model(model_type)
    vocabulary = tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
    starts_word = np.array([token.startswith("Ġ") for token in vocabulary])
    is_end = np.arange(len(tokenizer)) == tokenizer.eos_token_id
    raw = []
    corrected = []
    entropy_before = []
    for text in TEXTS:
        word_ids = encode_each_word(tokenizer, text)
        ids = [tokenizer.bos_token_id, *chain(*word_ids)]
        probabilities = predict_tokens(model, ids)
        for start, stop in pairwise([0, *accumulate(map(len, word_ids))]):
            raw.append(-np.log2(probabilities[range(start, stop), ids[start + 1 : stop + 1]]).sum())
            start_mass = probabilities[
                start, (starts_word if start else ~starts_word) | is_end
            ].sum()
            end_mass = probabilities[stop, starts_word | is_end].sum()
            corrected.append(raw[-1] - np.log2(end_mass / start_mass))
            entropy_before.append(-(probabilities[start] * np.log2(probabilities[start])).sum())
    for option, expected in ("", corrected), (False, raw):
        job = shared_api.submit(
            build_file(TEXTS),
            ensemble=f"tiny-{model_type}",
            boundary_correction=option,
            literal=True,
        )
        actual = shared_api.table(job, level="word")
        assert actual.surprisal.to_numpy() == approximately(expected)
        assert actual.entropy_before.to_numpy() == approximately(entropy_before)
    assert actual.bare_surprisal[:4].tolist() == actual.surprisal[:4].tolist()
    assert actual.bare_surprisal[4] < actual.surprisal[4]


def test_detached_punctuation_and_curly_quotes_change_no_sum(shared_api, add_model):
    add_model("gpt2")
    texts = [
        'She said, "it\'s (a dog)."',
        'She said , " it \'s ( a dog ) . "',
        "She said, “it’s (a dog).”",
    ]
    totals = shared_api.table(shared_api.submit(build_file(texts), ensemble="tiny-gpt2")).surprisal
    assert totals.to_numpy() == approximately([totals[0]] * 3)


def test_a_long_text_is_read_in_windows_that_overlap_by_half(shared_api, add_model):
    model, tokenizer = add_model("gpt2")
    text = " ".join(tiny.TEXT)
    stride = tiny.WINDOW // 2
    ids = [tokenizer.bos_token_id, *tokenizer.encode(text)]
    assert len(ids) > 2 * tiny.WINDOW
    expected = []
    for index, next_token in enumerate(ids[1:]):
        start = max(0, index // stride - 1) * stride
        expected.append(
            -np.log2(predict_tokens(model, [ids[0], *ids[start + 1 : index + 1]])[-1, next_token])
        )
    content = build_file([text, *TEXTS])
    job = shared_api.submit(content, ensemble="tiny-gpt2", boundary_correction=False, literal=True)
    actual = shared_api.table(job, level="token").query("row == 1").surprisal
    assert actual.to_numpy() == approximately(expected)
    assert "window" in [warning["code"] for warning in shared_api.job(job)["warnings"]]


@pytest.mark.parametrize("model_type", ["bert", "roberta"])
def test_a_masked_model_unmasks_subwords_from_left_to_right(shared_api, add_model, model_type):
    model, tokenizer = add_model(model_type)
    texts = ["she chopped the onion", "the park ran"]
    expected = []
    for text in texts:
        word_ids = encode_each_word(tokenizer, text)
        ids = [tokenizer.cls_token_id, *chain(*word_ids), tokenizer.sep_token_id]
        for start, stop in pairwise(accumulate([1, *map(len, word_ids)])):
            expected.append(0)
            for index in range(start, stop):
                masked = ids[:index] + [tokenizer.mask_token_id] * (stop - index) + ids[stop:]
                expected[-1] -= np.log2(predict_tokens(model, masked)[index, ids[index]])
    ensemble = f"tiny-{model_type}"
    job = shared_api.submit(build_file(texts, condition=["a", "b"]), ensemble=ensemble)
    actual = shared_api.table(job, level="word", lags=1)
    assert actual.pseudo_surprisal.to_numpy() == approximately(expected)
    assert not [name for name in actual if name.startswith(("entropy", "surprisal"))]
    assert b"pseudo-surprisal" in shared_api.request("GET", f"/jobs/{job}/report.html").data
    assert shared_api.upload("the dog " * 40, ensemble=ensemble).status_code == 413
    assert "for LSTMs" in shared_api.upload("the dog", ensemble=ensemble, adapt=True).text


@pytest.mark.parametrize("model_type", ["gpt2", "bert"])
def test_every_layer_and_its_vectors(shared_api, add_model, model_type):
    model, tokenizer = add_model(model_type)
    before, target, after = encode_each_word(tokenizer, "she chopped it")
    baseline = tokenizer.encode("a dog", add_special_tokens=False)
    start = [tokenizer.cls_token_id if model_type == "bert" else tokenizer.bos_token_id]
    end = [tokenizer.sep_token_id] if model_type == "bert" else []
    states = compute_states(model, start + before + target + after + end)[:, len(before + target)]
    baseline_states = compute_states(model, start + baseline + end)[:, len(baseline)]

    content = build_file(["she *chopped* it", "she saw"], baseline="a dog")
    options = {"layer": "all", "vectors": True}
    job = shared_api.submit(content, ensemble=f"tiny-{model_type}", **options)
    actual = shared_api.table(job, level="region").query("region == 'target'")
    expected = [np.corrcoef(*pair)[0, 1] for pair in zip(states, baseline_states, strict=True)]
    assert actual.layer.tolist() == [0, 1, 2]
    assert actual.similarity.to_numpy() == approximately(expected, 1e-4)
    assert shared_api.vectors(job)["vectors_layer1"][0, 0] == approximately(states[1])


@pytest.mark.parametrize(
    ("model_type", "changes", "cause"),
    [
        ("gpt2", {"vocab_size": 200}, "but the model has 200"),
        ("gpt2", {"vocab_size": 900}, "but the model has 900"),
        ("gpt2", {"bos_token_id": 7}, "start token"),
    ],
)
def test_a_model_that_would_give_wrong_numbers_is_refused(tmp_path, model_type, changes, cause):
    tiny.save_model(tmp_path / "m", model_type, **changes)
    with pytest.raises(StimlabError, match=cause):
        add_transformers(Store(tmp_path / "store"), "new", [str(tmp_path / "m")])
    assert not list(tmp_path.glob("store/*"))


def test_a_network_that_float32_cannot_compute_closely_is_run_in_float64(tmp_path):
    model, _ = tiny.save_model(tmp_path / "m", "gpt2")
    model.transformer.wpe.weight += 3000  # layer norm takes it away again, but not its rounding
    model.float().save_pretrained(tmp_path / "m")
    assert add_transformers(
        Store(tmp_path), "new", [str(tmp_path / "m")]
    ).manifest.architecture.float64


def test_no_code_that_comes_with_a_model_is_run(tmp_path):
    directory = tmp_path / "m"
    store = Store(tmp_path / "store")
    tiny.save_model(directory, "gpt2")
    (directory / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (directory / "config.json").write_text(
        json.dumps({"model_type": "custom", "auto_map": {"AutoConfig": "custom.C"}})
    )
    with pytest.raises(StimlabError, match="cannot be added"):
        add_transformers(store, "new", [str(directory)])
    (directory / "model.safetensors").rename(directory / "pytorch_model.bin")
    with pytest.raises(StimlabError, match="safetensors"):
        add_transformers(store, "new", [str(directory)])
    assert not (tmp_path / "ran").exists()


def test_the_models_of_an_ensemble_must_match(tmp_path):
    tokenizer = tiny.train_tokenizer("gpt2")
    store = Store(tmp_path / "store")
    for name, seed, layers in ("a", 0, 2), ("b", 1, 2), ("c", 2, 3):
        tiny.save_model(tmp_path / name, "gpt2", seed, tokenizer, num_hidden_layers=layers)
    a, b, c = (str(tmp_path / name) for name in "abc")
    assert list(add_transformers(store, "two", [a, b]).manifest.models) == ["a", "b"]
    with pytest.raises(StimlabError, match="do not match"):
        add_transformers(store, "odd", [a, c])


def test_a_masked_model_fills_one_gap_with_whole_words(shared_api, add_model):
    model, tokenizer = add_model("bert")
    before, target, after = encode_each_word(tokenizer, "she chopped it")
    assert len(target) > 1
    masked = [
        tokenizer.cls_token_id,
        *before,
        tokenizer.mask_token_id,
        *after,
        tokenizer.sep_token_id,
    ]
    pieces = tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
    probabilities = pd.Series(predict_tokens(model, masked)[1 + len(before)], pieces)
    expected = probabilities[[not piece.startswith(("##", "[")) for piece in pieces]].nlargest(6)

    job = shared_api.submit(build_file(["she *chopped* it"]), ensemble="tiny-bert", top_k=5)
    actual = shared_api.table(job, level="continuation", average=True).query("word != '<eos>'")
    assert actual.word.tolist() == expected.index[: len(actual)].tolist()
    assert actual.probability.to_numpy() == approximately(expected[: len(actual)], 1e-5)
    pseudo_surprisal = shared_api.table(job, level="word").pseudo_surprisal[1]
    assert actual.target_probability.iloc[0] == approx(2**-pseudo_surprisal, rel=1e-3)
