"""Adding and running many architectures, against the library's float64 pass of one text."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from stimlab.errors import StimlabError
from stimlab.models.engine.batch import Batch
from stimlab.models.engine.inference import compute_vectors, score_batch
from stimlab.models.engine.loader import load_network
from stimlab.models.engine.network import ScoringOptions
from stimlab.models.sequences import Sequences
from stimlab.models.store import Store
from tests.models.test_engine import generate_sequences

tiny = pytest.importorskip("tests.tiny_transformers")
transformers = pytest.importorskip("transformers")
adding = pytest.importorskip("stimlab.models.importers.huggingface")
softmaxes = pytest.importorskip("stimlab.models.engine.transformed_softmax")

UNCORRECTED = ScoringOptions(boundary_correction=False)


@pytest.fixture
def directory(tmp_path):
    return tmp_path / "model"


def add_directory(directory, card=None):
    return adding.add_transformers(
        Store(directory.parent / "store"), "tiny", [str(directory)], card
    )


def load_on_cpu(ensemble):
    return load_network(ensemble, ["model"], torch.device("cpu"))


def compute_surprisal(reference, text):
    with transformers.modeling_utils.local_torch_dtype(torch.float64):  # XGLM needs it
        log_probabilities = reference(torch.tensor([text])).logits[0].double().log_softmax(1)
    return -log_probabilities[range(len(text) - 1), text[1:]].numpy() / math.log(2)


def assert_surprisal_matches(network, reference, texts):
    stimuli = Sequences.from_lists(texts)
    actual = score_batch(network, Batch(stimuli), UNCORRECTED).measures["surprisal"][:, 0]
    expected = np.concatenate([[0, *compute_surprisal(reference, text)] for text in texts])
    np.testing.assert_allclose(actual, expected, atol=3e-4)


@pytest.mark.parametrize(
    ("model_type", "changes", "library_forward"),
    [
        ("bloom", {}, True),
        ("mamba", {}, True),
        ("mixtral", {}, False),
        ("falcon", {}, False),
        ("falcon", {"alibi": True}, True),
        ("xglm", {}, False),
        ("gemma2", {}, False),
        ("cohere", {"logit_scale": 0.5}, False),
        ("mistral", {}, False),
        ("gpt_neo", {}, False),
        ("mamba2", {"num_heads": 4, "head_dim": 8, "n_groups": 1, "chunk_size": 8}, True),
        ("recurrent_gemma", {"num_hidden_layers": 3, "attention_window_size": 6}, True),
    ],
)
def test_surprisal_matches_float64(directory, model_type, changes, library_forward):
    """The longest texts are several times as long as a layer's local attention."""
    reference, _ = tiny.save_model(directory, model_type, **changes)
    ensemble = add_directory(directory)
    assert ensemble.manifest.architecture.library_forward == library_forward
    assert ensemble.manifest.architecture.window == tiny.WINDOW
    texts = generate_sequences(0, 12, words=280)
    texts += [[*text, *range(200, 225)] for text in texts[-3:]]
    assert_surprisal_matches(load_on_cpu(ensemble), reference, texts)


@pytest.mark.parametrize("model_type", ["mamba", "bloom"])
def test_layer_1_is_the_output_of_the_first_block(directory, model_type):
    reference, _ = tiny.save_model(directory, model_type)
    blocks = reference.backbone.layers if model_type == "mamba" else reference.transformer.h
    outputs = []
    blocks[0].register_forward_hook(lambda _module, _inputs, output: outputs.append(output))
    text = [0, 40, 50, 60]
    top_states = reference.base_model(torch.tensor([text])).last_hidden_state
    first_states = outputs[0][0] if isinstance(outputs[0], tuple) else outputs[0]
    network = load_on_cpu(add_directory(directory))
    for layer, expected in (1, first_states), (2, top_states):
        actual = compute_vectors(network, Sequences.from_lists([text]), np.array([3]), layer)
        np.testing.assert_allclose(actual[0, 0], expected[0, 3], atol=1e-4)


@pytest.mark.parametrize("group_count", [1, 4])
def test_transformed_softmax_matches_float64(group_count):
    generator = torch.Generator().manual_seed(group_count)
    weight = torch.randn(2500, 8, generator=generator)
    bias = torch.randn(2500, generator=generator)
    states = 9 * torch.randn(1100, 1, 8, generator=generator)
    groups = torch.randint(group_count, [2500], generator=generator)
    softmax = softmaxes.TransformedSoftmax(weight, bias, lambda x: 99 * (x / 99).tanh(), groups)
    logits = 99 * ((states.double() @ weight.double().T + bias) / 99).tanh()
    probabilities = logits.softmax(-1)
    group_totals = probabilities @ torch.nn.functional.one_hot(groups).double()
    entropy = torch.special.entr(probabilities).sum(-1) / math.log(2)

    actual = softmax.normalize(states, lambda: None)
    np.testing.assert_allclose(actual.log_partition, logits.logsumexp(-1) / math.log(2), atol=1e-4)
    np.testing.assert_allclose(actual.entropy, entropy, atol=1e-4)
    np.testing.assert_allclose(actual.group_probabilities, group_totals, atol=1e-4)
    columns = torch.cat([tile for _, tile in softmax.iterate_logits(states[:9])], -1)
    np.testing.assert_allclose(
        columns[..., softmax.token_columns], logits[:9] / math.log(2), atol=1e-4
    )


@pytest.mark.parametrize("model_type", ["gpt2", "mamba"])
def test_each_window_begins_with_the_start_token_if_the_text_does(directory, model_type):
    reference, tokenizer = tiny.save_model(directory, model_type, max_position_embeddings=16)
    network = load_on_cpu(add_directory(directory))
    words = list(range(100, 129))
    for text in [tokenizer.bos_token_id, *words], [99, *words]:
        scores = score_batch(network, Batch(Sequences.from_lists([text])), UNCORRECTED)
        # The windows start at 0, 8 and 16. The outputs of each are those that no earlier one has.
        expected = list(compute_surprisal(reference, text[:16]))
        for start in 8, 16:
            first_token = text[0] if text[0] == tokenizer.bos_token_id else text[start]
            window = [first_token, *text[start + 1 : start + 16]]
            expected += [math.nan, *compute_surprisal(reference, window)[8:]]
        is_compared = ~np.isnan(expected)  # a window's last output predicts beyond the window
        actual = scores.measures["surprisal"][1:, 0]
        np.testing.assert_allclose(actual[is_compared], np.array(expected)[is_compared], atol=3e-4)


def test_a_stored_sliding_window_is_not_the_window_and_the_hash_is_unchanged(directory):
    reference, _ = tiny.save_model(directory, "mistral")
    ensemble = add_directory(directory)
    architecture = replace(ensemble.manifest.architecture, window=6)  # as 0.1.0 recorded it
    old_manifest = replace(ensemble.manifest, architecture=architecture)
    (ensemble.directory / "manifest.json").write_text(old_manifest.to_json())
    assert "library_forward" not in old_manifest.to_json()
    reopened = Store(ensemble.directory.parent).find(old_manifest.hash)
    assert reopened.manifest.architecture.window == tiny.WINDOW
    assert_surprisal_matches(load_on_cpu(reopened), reference, [list(range(30))])


def test_the_start_token_is_the_one_that_the_tokenizer_adds(directory):
    pieces = ["<s>", "<pad>", "</s>", "<unk>", "▁", *"ATadeghikmnoprstw.", "▁man"]
    tokenizer = transformers.XGLMTokenizer([(piece, -1.0) for piece in pieces])
    tiny.save_model(directory, "xglm", model_tokenizer=tokenizer)
    assert tokenizer.bos_token_id == 0
    assert add_directory(directory).manifest.tokenising.start == pieces.index("</s>")


@pytest.mark.parametrize(
    ("metadata", "expected"),
    [
        ("language: de", "de"),
        ("language:\n- en\n- no\n- zh-Hans\n- zh-Hant\n- code", ["en", "no", "zh"]),
        ("language: multilingual", None),
        ("language: [", None),
    ],
)
def test_the_language_comes_from_the_model_card(directory, metadata, expected):
    tiny.save_model(directory, "gpt2")
    (directory / "README.md").write_text(f"---\n{metadata}\n---\n# A model\n")
    assert add_directory(directory).manifest.card.get("language") == expected


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model_type": "vit"}, "vit is not a causal or masked language model"),
        ({"model_type": "t5"}, "encoder-decoder"),
        ({"model_type": "novel"}, 'no model_type "novel"'),
        ({"quantization_config": {"quant_method": "gptq"}}, "quantized"),
        ({"n_embd": 32}, "could not load its weights"),
    ],
)
def test_an_unsupported_model_is_refused_with_the_cause(directory, changes, cause):
    tiny.save_model(directory, "gpt2")
    config = json.loads((directory / "config.json").read_text())
    (directory / "config.json").write_text(json.dumps(config | changes))
    with pytest.raises(StimlabError, match=f"model cannot be added: .*{cause}"):
        add_directory(directory)


def test_a_model_that_reads_later_tokens_is_refused(directory):
    tiny.save_model(directory, "llama", is_causal=False)
    with pytest.raises(StimlabError, match="does not compute llama models correctly"):
        add_directory(directory)


def test_a_wrong_boundary_correction_is_detected(directory, monkeypatch):
    tiny.save_model(directory, "gpt2")
    softmax_class = softmaxes.Softmax
    combine_tiles = softmax_class._combine_tiles

    def reverse_groups(*arguments):
        result = combine_tiles(*arguments)
        return result._replace(group_probabilities=result.group_probabilities.flip(-1))

    monkeypatch.setattr(softmax_class, "_combine_tiles", reverse_groups)
    with pytest.raises(StimlabError, match="does not compute gpt2 models correctly"):
        add_directory(directory)


@pytest.mark.parametrize("field", ["attn_implementation", "_attn_implementation_internal"])
def test_a_stored_configuration_cannot_select_the_attention_kernel(directory, field):
    """An imported ensemble is untrusted, and the library would fetch a kernel that it names."""
    reference, _ = tiny.save_model(directory, "llama")
    ensemble = add_directory(directory)
    weights = ensemble.load_weights("model")
    config = json.loads(weights["config.json"].tobytes()) | {field: "unknown"}
    weights["config.json"] = np.frombuffer(json.dumps(config).encode(), np.uint8)
    network_class = type(load_on_cpu(ensemble))
    network = network_class(
        ensemble.manifest.architecture, weights, ensemble.load_tokenizer(), torch.device("cpu")
    )
    assert_surprisal_matches(network, reference, [[0, 40, 50]])
