"""Transformers on each engine, against the library's float64 forward pass of one text at a time."""

import numpy as np
import pytest
import torch

from stimlab.models.engine import packing
from stimlab.models.engine.batch import Batch
from stimlab.models.engine.inference import score_batch
from stimlab.models.engine.network import ScoringOptions
from stimlab.models.engine.tree import PrefixTree
from stimlab.models.sequences import Sequences
from stimlab.models.store import Store
from stimlab.models.tokenizers.subword import STARTS_WORD
from tests.devices import CUDA, TRITON_DEVICE, needs_triton
from tests.models.test_engine import generate_sequences

tiny_transformers = pytest.importorskip("tests.tiny_transformers")
adding = pytest.importorskip("stimlab.models.importers.huggingface")
transformer = pytest.importorskip("stimlab.models.engine.transformer")


@pytest.fixture(params=["cpu", CUDA, pytest.param(f"{TRITON_DEVICE} fused", marks=needs_triton)])
def load_models(request, tmp_path):
    """Return a function that gives the engine's network, the float64 model, and the tokenizer."""

    def load(model_type):
        reference, _ = tiny_transformers.save_model(tmp_path / "model", model_type)
        ensemble = adding.add_transformers(Store(tmp_path), "tiny", [str(tmp_path / "model")])
        architecture = ensemble.manifest.architecture
        network = transformer.TRANSFORMER_CLASSES[architecture.family](
            architecture,
            ensemble.load_weights("model"),
            ensemble.load_tokenizer(),
            torch.device(request.param.split()[0]),
            use_triton="fused" in request.param,
        )
        return network, reference, ensemble.load_tokenizer()

    return load


def predict_tokens(reference, tokens):
    return reference(torch.tensor([tokens])).logits[0].softmax(1).numpy()


@pytest.mark.parametrize("model_type", ["gpt2", "llama"])
def test_a_causal_model_agrees_with_float64(load_models, model_type):
    network, reference, tokenizer = load_models(model_type)
    texts = generate_sequences(0, 60, longest=20, words=280)
    batch = Batch(Sequences.from_lists(texts))
    raw = score_batch(network, batch, ScoringOptions(boundary_correction=False))
    corrected = score_batch(network, batch).measures["surprisal"]

    starts_word = tokenizer.get_token_groups(network.architecture.vocabulary) == STARTS_WORD
    is_end = np.arange(len(starts_word)) == tokenizer.special_tokens.end
    for text, start in zip(texts, batch.stimuli.starts, strict=True):
        probabilities = predict_tokens(reference, text)
        surprisal = -np.log2(probabilities[range(len(text) - 1), text[1:]])
        entropy = -(probabilities * np.log2(probabilities)).sum(1)
        rows = slice(start, start + len(text))
        np.testing.assert_allclose(raw.measures["surprisal"][rows, 0][1:], surprisal, atol=2e-4)
        np.testing.assert_allclose(raw.measures["entropy"][rows, 0], entropy, atol=2e-4)
        if len(text) > 1 and not starts_word[text[1]]:
            # Within a text, the corrections cancel except at its two ends.
            first = np.log2(probabilities[0, ~starts_word].sum())
            last = np.log2(probabilities[-1, starts_word | is_end].sum())
            expected = surprisal.sum() + first - last
            assert corrected[rows].sum() == pytest.approx(expected, abs=1e-3)


def test_a_masked_model_agrees_with_float64(load_models):
    network, reference, tokenizer = load_models("bert")
    start, end, mask = (
        getattr(tokenizer.special_tokens, name) for name in ("start", "end", "mask")
    )
    texts = [[start], [start, 9, 12, 30], [start, 20], [start, 9, 12]]
    scores = score_batch(network, Batch(Sequences.from_lists(texts)))

    def predict_masked(text, position):
        masked = [*text[:position], mask, *text[position + 1 :], end]
        return predict_tokens(reference, masked)[position]

    expected = [
        -np.log2(predict_masked(text, position)[token]) if position else 0
        for text in texts
        for position, token in enumerate(text)
    ]
    np.testing.assert_allclose(scores.measures["surprisal"][:, 0], expected, atol=2e-4)


@pytest.mark.parametrize("seed", range(40))
def test_each_node_is_packed_once_and_attends_to_its_window_of_ancestors(seed):
    generator = np.random.default_rng(seed)
    window = int(generator.integers(2, 16))
    texts = generate_sequences(seed, 50, longest=30, words=3)
    texts += [text + generator.integers(3, size=20).tolist() for text in texts[:3]] * 2
    tree = PrefixTree.from_sequences(Sequences.from_lists(texts))
    rows = packing.pack_tree(
        tree, window, window, int(generator.integers(1, 20)), 1 + seed % 3, texts[0][0]
    )

    actual = []
    for row in rows:
        assert len(row.nodes) <= window
        mask = packing.build_ancestor_mask(torch.tensor(row.positions)[None])[0].numpy()
        assert row.positions.tolist() == (mask.sum(1) - 1).tolist()
        actual += [row.nodes[visible].tolist() for visible in mask[row.context_length :]]
    expected = {}
    stride = window // 2
    for path in np.split(tree.token_nodes, tree.sequences.starts[1:]):
        for position, node in enumerate(path):
            start = next(start for start in range(0, 999, stride) if position < start + window)
            expected[node] = path[start : position + 1].tolist()
            if tree.tokens[path[0]] == texts[0][0]:  # the start token
                expected[node][0] = path[0]
    assert sorted(actual) == sorted(expected.values())
