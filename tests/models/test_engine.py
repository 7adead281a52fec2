"""These tests need only torch, numpy, safetensors and pytest, so they also run in GPU images."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np
import pytest
import torch

from stimlab.errors import StimlabError
from stimlab.models.engine import batch as batch_module
from stimlab.models.engine import inference, recurrent
from stimlab.models.engine.adaptation import Adapter
from stimlab.models.engine.batch import Batch
from stimlab.models.engine.continuations import Targets, rank_continuations
from stimlab.models.engine.inference import NonFiniteError, score_batch
from stimlab.models.engine.kernels import cpu
from stimlab.models.engine.loader import load_ensemble, select_device
from stimlab.models.engine.network import ScoringOptions
from stimlab.models.engine.plain import PlainLSTM, adapt_down_list
from stimlab.models.engine.recurrent import RecurrentNetwork
from stimlab.models.engine.tree import PrefixTree
from stimlab.models.sequences import Sequences
from stimlab.models.store import BUNDLED_DIRECTORY, Store
from tests import oracle
from tests.devices import CUDA, TRITON_DEVICE, needs_triton

STACKED = pytest.param(f"{TRITON_DEVICE} stacked", marks=needs_triton)


@pytest.fixture(params=["cpu", "cpu without oneDNN", CUDA, STACKED])
def build_network(request, monkeypatch):
    """Return a function that builds a network whose last model has `weights`."""
    monkeypatch.setattr(cpu, "_MIN_ONEDNN_WEIGHT_SIZE", 0)
    if "without" in request.param:
        monkeypatch.setattr(cpu, "is_onednn_usable", lambda: False)
    device = torch.device(request.param.split()[0])

    def construct_network(architecture, weights):
        if "stacked" not in request.param:
            return RecurrentNetwork(architecture, weights, device)
        if device.type == "cpu" and request.node.get_closest_marker("slow_in_interpreter"):
            pytest.skip("it would take minutes in Triton's interpreter")
        if architecture.cell != "lstm":
            pytest.skip("only LSTMs are stacked")
        from stimlab.models.engine.stacked import StackedLSTM

        other_weights = {name: np.nan_to_num(array[::-1]) for name, array in weights.items()}
        return StackedLSTM(architecture, [other_weights, weights], 2, device)

    return construct_network


def generate_sequences(seed, count, longest=9, words=40):
    """Most sequences share a prefix with an earlier one, as the conditions of an item do."""
    generator = np.random.default_rng(seed)
    sequences = [[0]]
    while len(sequences) < count:
        prefix = sequences[generator.integers(len(sequences))][: generator.integers(longest)]
        suffix = generator.integers(words, size=generator.integers(4)).tolist()
        sequences.append(prefix + suffix or [1])
    return sequences


def assert_matches_float64(
    model, build_network, stimuli, baselines=(), layer=None, similarity="pearson"
):
    batch = Batch(Sequences.from_lists(stimuli), tuple(map(Sequences.from_lists, baselines)))
    options = ScoringOptions([layer] if layer else [], similarity)
    measures = score_batch(build_network(*model), batch, options).measures
    layer_index = (layer or 0) - 1
    for index, start in enumerate(batch.stimuli.starts):
        actual = {
            name: array[start:][: len(stimuli[index]), -1] for name, array in measures.items()
        }
        surprisal, entropy, states = oracle.compute_measures(*model, stimuli[index])
        np.testing.assert_allclose(actual["surprisal"], surprisal, atol=1e-3, rtol=0)
        np.testing.assert_allclose(actual["entropy"], entropy, atol=1e-3, rtol=0)
        for column, texts in enumerate(baselines):
            baseline_state = oracle.compute_measures(*model, texts[index])[2][-1, layer_index]
            expected = [
                oracle.compute_similarity(state[layer_index], baseline_state, similarity)
                for state in states
            ]
            np.testing.assert_allclose(actual["similarity"][:, column], expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("cell", ["lstm", "gru", "rnn_tanh", "rnn_relu"])
@pytest.mark.parametrize("seed", range(6))
def test_random_models_match_float64(build_network, cell, seed):
    vocabulary_size = [40, 1024, 2500][seed // 2]
    model = oracle.create_random_model(
        seed,
        cell,
        layers=1 + seed % 3,
        embedding=[7, 16][seed % 2],
        hidden=16,
        words=vocabulary_size,
        output=[None, None, 7][seed % 3],
    )
    stimuli, *baselines = (
        generate_sequences([seed, index], 25, words=vocabulary_size) for index in range(3)
    )
    layer = [None, 1, 2][seed % 3]
    metric = ["pearson", "cosine"][seed % 2]
    assert_matches_float64(model, build_network, stimuli, baselines, layer, metric)


@pytest.mark.slow_in_interpreter
def test_long_sequence_batched_with_short_ones_matches_float64(build_network):
    story = np.random.default_rng(0).integers(40, size=2200).tolist()
    stimuli = [story, *([0, *pair] for pair in product(range(40), repeat=2)), story[:1500]]
    assert_matches_float64(oracle.create_random_model(0), build_network, stimuli)


@pytest.fixture
def three_threads(monkeypatch):
    monkeypatch.setattr(inference, "_MIN_PARALLEL_FLOPS_PER_TOKEN", 0)
    original_thread_count = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(original_thread_count)


@pytest.mark.slow_in_interpreter
@pytest.mark.parametrize("cell", ["lstm", "gru", "rnn_tanh", "rnn_relu"])
def test_long_sequences_that_branch_late_match_float64(
    build_network, cell, three_threads, monkeypatch
):
    monkeypatch.setattr(recurrent, "_BLOCK_NODES", 120)
    first, second = np.random.default_rng(0).integers(40, size=(2, 400)).tolist()
    stimuli = [first, second[:150], first[:200] + second[:130], second[:60] + first[:90]]
    assert_matches_float64(
        oracle.create_random_model(0, cell, hidden=24),
        build_network,
        stimuli,
        [[second] * 4],
        layer=1,
    )
    # With a single sequence, each layer runs on its own thread.
    assert_matches_float64(oracle.create_random_model(0, cell, layers=3), build_network, [first])


def test_batch_is_split_across_threads_and_an_exception_propagates(
    build_network, three_threads, monkeypatch
):
    monkeypatch.setattr(batch_module, "_MIN_PREFIXES_PER_PART", 4)
    model = oracle.create_random_model(0, words=2500)
    stimuli, baselines = (generate_sequences(seed, 60, words=2500) for seed in range(2))
    batch = Batch(Sequences.from_lists(stimuli))
    assert len(batch.split(3)) == 3
    with pytest.raises(ZeroDivisionError):
        score_batch(build_network(*model), batch, progress_callback=lambda: 1 / 0)
    assert_matches_float64(model, build_network, stimuli, [baselines])
    with ThreadPoolExecutor(1) as executor:
        assert executor.submit(torch.get_num_threads).result() == 3


@pytest.mark.parametrize("top_k", [1, 10])
def test_continuations_and_vectors_match_float64(build_network, three_threads, monkeypatch, top_k):
    monkeypatch.setattr(batch_module, "_MIN_PREFIXES_PER_PART", 4)
    architecture, weights = oracle.create_random_model(0, words=2500)
    networks = [
        build_network(architecture, weights),
        build_network(*oracle.create_random_model(1, words=2500)),
    ]
    stimuli = generate_sequences(0, 30, words=2500)
    generator = np.random.default_rng(0)
    positions = [generator.integers(len(text), size=1 + len(text) % 2) for text in stimuli]
    batch = Batch(
        Sequences.from_lists(stimuli),
        prediction_positions=Sequences.from_lists([indices + 1 for indices in positions]),
        vector_positions=Sequences.from_lists(positions),
    )
    prefixes = [
        text[: index + 1]
        for text, indices in zip(stimuli, positions, strict=True)
        for index in indices
    ]
    expected = np.array(
        [oracle.predict_next_token(architecture, weights, text) for text in prefixes]
    )
    expected_tokens = np.argsort(-expected)
    # Some targets are among the top k, and the others are anywhere in the vocabulary.
    target_ranks = np.where(
        np.arange(len(prefixes)) % 2, generator.integers(2500, size=len(prefixes)), 0
    )
    targets = expected_tokens[range(len(prefixes)), target_ranks]

    scores = [score_batch(network, batch, ScoringOptions([1, 2])) for network in networks]
    predictions = zip(networks, (result.predictions for result in scores), strict=True)
    model_count = sum(network.model_count for network in networks)
    target_probabilities = np.tile(expected[range(len(prefixes)), targets][:, None], model_count)
    is_candidate = np.ones(2500, bool)
    rankings = rank_continuations(
        predictions, Targets(targets, target_probabilities), is_candidate, top_k, lambda: None
    )

    model_index = networks[0].model_count - 1
    states = [
        oracle.compute_measures(architecture, weights, text)[2][-1].ravel() for text in prefixes
    ]
    np.testing.assert_allclose(scores[0].vectors[:, model_index], states, atol=1e-5)
    assert rankings.tokens[:, model_index].tolist() == expected_tokens[:, :top_k].tolist()
    np.testing.assert_allclose(
        rankings.probabilities[:, model_index], -np.sort(-expected)[:, :top_k], rtol=1e-4
    )
    assert rankings.target_ranks[:, model_index].tolist() == (1 + target_ranks).tolist()
    np.testing.assert_allclose(
        rankings.target_probabilities[:, model_index],
        expected[range(len(prefixes)), targets],
        rtol=1e-4,
    )
    mean = rankings.probabilities[:, :-1, 0].mean(1)
    assert (rankings.probabilities[:, -1, 0] <= mean * 1.0001).all()


@pytest.mark.slow_in_interpreter
@pytest.mark.parametrize("shift", [100, -100, 1000])
def test_measures_are_invariant_to_a_constant_output_bias(build_network, shift):
    architecture, weights = oracle.create_random_model(1, words=3000)
    shifted = weights | {"output_bias": weights["output_bias"] + shift}
    batch = Batch(Sequences.from_lists(generate_sequences(1, 30)))
    expected = score_batch(build_network(architecture, weights), batch).measures
    for name, actual in score_batch(build_network(architecture, shifted), batch).measures.items():
        np.testing.assert_allclose(actual, expected[name], atol=1e-3, rtol=0)


@pytest.mark.parametrize(("scale", "shift"), [(60, 0), (1, 80), (1, -80)])
def test_logits_that_overflow_or_underflow_exp_match_float64(build_network, scale, shift):
    architecture, weights = oracle.create_random_model(2, words=3000)
    weights["output"] = weights["output"] * scale + shift
    assert_matches_float64((architecture, weights), build_network, generate_sequences(2, 40))


def test_int8_embeddings_are_scaled_by_row(build_network):
    architecture, weights = oracle.create_random_model(3, embedding=7, output=7)
    weights["embedding"] = (weights["embedding"] * 30).astype(np.int8)
    weights["embedding_scale"] = np.linspace(0.01, 0.05, 40).astype(np.float16)
    assert_matches_float64((architecture, weights), build_network, generate_sequences(3, 20))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # from NumPy, in Triton's interpreter
def test_nan_raises_with_the_model_and_stimulus_index(build_network):
    architecture, weights = oracle.create_random_model(4)
    weights["embedding"][5] = np.nan
    network = build_network(architecture, weights)
    with pytest.raises(NonFiniteError) as error_info:
        score_batch(network, Batch(Sequences.from_lists([[0, 1], [0, 5], [0, 2]])))
    assert error_info.value.model_index == network.model_count - 1
    assert error_info.value.stimulus_index == 1


@pytest.mark.parametrize("seed", range(20))
def test_prefix_tree_has_one_node_per_distinct_prefix(seed):
    sequences = generate_sequences(seed, 40, words=[2, 300, 70_000][seed % 3])
    tree = PrefixTree.from_sequences(Sequences.from_lists(sequences))

    def get_prefix(node):
        parent = tree.parents[node]
        ancestors = () if parent == node else get_prefix(parent)
        return (*ancestors, tree.tokens[node])

    prefixes = [tuple(tokens[: index + 1]) for tokens in sequences for index in range(len(tokens))]
    assert [get_prefix(node) for node in tree.token_nodes] == prefixes
    assert len(tree.tokens) == len(set(prefixes))


@pytest.mark.parametrize("device", ["cpu", CUDA])
def test_starter_matches_float64_on_high_probability_text(device):
    """Trained models concentrate probability on few words, so rounding errors do not cancel."""
    starter = Store(BUNDLED_DIRECTORY).get("starter")
    text = "<eos> she flew from sri lanka to buenos aires , hong kong and kuala lumpur . " * 3
    tokens = starter.load_tokenizer().encode(text.split())
    network = load_ensemble(starter, torch.device(device))[-1]
    assert network.engine == {"cpu": "portable", "cuda": "stacked"}[device]
    actual = score_batch(network, Batch(Sequences.from_lists([tokens]))).measures
    architecture = starter.manifest.architecture
    surprisal, entropy, _ = oracle.compute_measures(
        architecture, starter.load_weights("seed-5"), tokens
    )
    np.testing.assert_allclose(actual["surprisal"][:, -1], surprisal, atol=2e-4, rtol=0)
    np.testing.assert_allclose(actual["entropy"][:, -1], entropy, atol=2e-4, rtol=0)


@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.parametrize(
    ("cell", "embedding", "output"), [("lstm", 3, 3), ("lstm", 3, None), ("gru", 4, None)]
)
def test_adaptation_matches_one_clipped_gradient_step_in_float64(device, cell, embedding, output):
    architecture, weights = oracle.create_random_model(5, cell, 2, embedding, 4, 6, output)
    weights = {name: array.astype(float) for name, array in weights.items()}
    prime = [0, 3, 1, 3, 4]
    other_text = [0, 5, 3, 2]

    def compute_loss(name, index, offset):
        """Return the prime's mean loss in nats, with `offset` added to one weight."""
        perturbed = weights[name].copy()
        perturbed[index] += offset
        surprisals = oracle.compute_measures(
            architecture, weights | {name: perturbed}, [*prime, 0]
        )[0]
        return surprisals.sum() * np.log(2) / len(prime)

    def estimate_gradient(name):
        differences = [
            compute_loss(name, index, 1e-6) - compute_loss(name, index, -1e-6)
            for index in np.ndindex(weights[name].shape)
        ]
        return np.reshape(differences, weights[name].shape) / 2e-6

    gradients = {name: estimate_gradient(name) for name in weights}
    gradient_norm = np.sqrt(sum(np.square(gradient).sum() for gradient in gradients.values()))
    step_size = 20 * min(1, 0.25 / gradient_norm)
    adapted_weights = {name: array - step_size * gradients[name] for name, array in weights.items()}
    texts = [other_text, [0], prime]
    expected = [oracle.compute_measures(architecture, adapted_weights, text)[0] for text in texts]

    adapter = Adapter(architecture, weights, torch.device(device))
    primes = Sequences.from_lists([prime, [0], prime])
    actual = adapter.compute_surprisal(Sequences.from_lists(texts), primes, 20, lambda: None)[:, 0]
    np.testing.assert_allclose(actual, np.concatenate(expected), atol=1e-4)


@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.parametrize(("embedding", "output"), [(9, None), (7, None), (7, 7)])
def test_adaptation_down_lists_matches_a_plain_loop_in_float64(device, embedding, output):
    architecture, weights = oracle.create_random_model(3, embedding=embedding, output=output)
    generator = np.random.default_rng(0)
    texts = [[0, *generator.integers(1, 40, generator.integers(2, 9))] for _ in range(20)]
    lists = [texts, texts[::-1], texts]
    expected = [
        adapt_down_list(PlainLSTM(architecture, weights).double(), Sequences.from_lists(ordered), 1)
        for ordered in lists
    ]
    # The lists' rows are interleaved, and the last list begins with an empty text.
    rows = [
        (2, [0]),
        *((index, ordered[row]) for row in range(20) for index, ordered in enumerate(lists)),
    ]
    list_indices = np.array([index for index, _ in rows])
    stimuli = Sequences.from_lists([text for _, text in rows])
    adapter = Adapter(architecture, weights, torch.device(device))
    actual = adapter.compute_list_surprisal(stimuli, list_indices, 1, lambda: None)[1:, 0]
    token_lists = np.repeat(list_indices, stimuli.lengths)[1:]
    for index, expected_surprisal in enumerate(expected):
        np.testing.assert_allclose(actual[token_lists == index], expected_surprisal, atol=1e-4)


VARYING_SHAPES_SCRIPT = """
import pathlib, torch
from stimlab.models.engine.kernels.cpu import Linear
linear = Linear(torch.ones(256, 64))
inputs = torch.ones(1000, 64)
for row_count in range(1000, 0, -1):
    linear(inputs[:row_count])
    if row_count in (900, 1):
        print(pathlib.Path("/proc/self/status").read_text().split("RssAnon:")[1].split()[0])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_memory_does_not_grow_with_the_number_of_input_shapes():
    output = subprocess.check_output([sys.executable, "-c", VARYING_SHAPES_SCRIPT])
    initial_kilobytes, final_kilobytes = map(int, output.split())
    assert final_kilobytes - initial_kilobytes < 40_000


def test_gpu_is_selected_if_available(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert select_device().type == "cuda"
    assert select_device("cuda:1").index == 1
    with pytest.raises(StimlabError, match="cpu, cuda, cuda:0, cuda:1"):
        select_device("cuda:2")
