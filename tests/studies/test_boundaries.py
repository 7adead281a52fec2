import re
from itertools import accumulate
from random import Random

import numpy as np
import pandas as pd
import pytest
import torch
from pytest import approx
from scipy import stats
from statsmodels.regression.linear_model import OLS
from statsmodels.tools import add_constant
from torch.nn.functional import binary_cross_entropy

from stimlab.errors import StimlabError
from stimlab.models.engine import loader
from stimlab.models.families import RecurrentFamily
from stimlab.service.report.plot_style import render_figure
from stimlab.service.stimuli.stimulus import Stimulus
from stimlab.studies import boundaries
from stimlab.studies.boundaries import (
    analysis,
    controls,
    experiments,
    grammar,
    held_out,
    natural,
    passages,
    replication,
)
from stimlab.studies.boundaries.network import SimpleRecurrentNetwork, compute_prediction_accuracy
from stimlab.studies.boundaries.recall import RecallNetworks

pytestmark = pytest.mark.usefixtures("use_tiny_ensemble")

# Upper case is singular. Verbs are transitive (T), optionally transitive (O) or intransitive (I).
WORDS_BY_TAG = {
    "P": "John Mary",
    "N": "boy girl cat dog",
    "n": "boys girls cats dogs",
    "T": "chases feeds",
    "t": "chase feed",
    "O": "sees hears",
    "o": "see hear",
    "I": "walks lives",
    "i": "walk live",
    "w": "who",
    ".": ".",
}
TAG_BY_WORD = {word: tag for tag, words in WORDS_BY_TAG.items() for word in words.split()}
# A noun with a complete relative clause reduces to a noun phrase: P if singular, p if plural.
REDUCTIONS = {
    "Nw([TO][PpNn](?!w)|O(?![PpNn])|I|[PN][TO]|[pn][to])": "P",
    "nw([to][PpNn](?!w)|o(?![PpNn])|i|[PN][TO]|[pn][to])": "p",
}


def tag_words(words):
    return "".join(TAG_BY_WORD[word] for word in words)


def is_grammatical(words):
    """Parse bottom-up, independently of the top-down generator."""
    tags = tag_words(words)
    previous_tags = None
    while tags != previous_tags:
        previous_tags = tags
        for clause, phrase in REDUCTIONS.items():
            tags = re.sub(clause, phrase, tags)
    return bool(re.fullmatch(r"([PN]([TO][PpNn]|[OI])|[pn]([to][PpNn]|[oi]))\.", tags))


def ignore_progress(_):
    pass


def get_values(results):
    return {result.quantity: result.computed_value for result in results}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="module")
def corpus():
    return grammar.generate_corpus(2000, 0.75, Random(0))


def test_generated_sentences_are_grammatical(corpus):
    assert all(map(is_grammatical, corpus))
    assert sum("who" in sentence for sentence in corpus) == 1500
    assert {word for sentence in corpus for word in sentence} == set(TAG_BY_WORD)
    assert sorted(grammar.VOCABULARY) == sorted(TAG_BY_WORD)
    assert max(sentence.count("who") for sentence in corpus) >= 4


def test_changing_the_number_of_any_generated_verb_is_ungrammatical(corpus):
    for sentence in corpus[:300]:
        for index, word in enumerate(sentence):
            if TAG_BY_WORD[word] in "TtOoIi":
                wrong_form = word[:-1] if TAG_BY_WORD[word].isupper() else word + "s"
                assert not is_grammatical([*sentence[:index], wrong_form, *sentence[index + 1 :]])


@pytest.mark.parametrize(
    ("valid", "invalid"),
    [
        ("boys chase Mary .", "boys chase ."),
        ("John walks .", "John walks dogs ."),
        ("John sees .", "John sees dogs dogs ."),
        ("John sees dogs .", "John see dogs ."),
        ("dog who cats chase sees .", "dog who cats chase girl sees ."),
        ("dog who cats hear sees .", "dog who cats live sees ."),
        ("dogs who feed John live .", "dogs who feed live ."),
        ("boy who walks lives .", "John who walks lives ."),
    ],
)
def test_corpus_has_each_valid_argument_structure_and_no_invalid_one(corpus, valid, invalid):
    structures = set(map(tag_words, corpus))
    assert tag_words(valid.split()) in structures
    assert tag_words(invalid.split()) not in structures
    assert not is_grammatical(invalid.split())


def test_parser_states_are_equal_only_if_the_continuations_are():
    def get_final_state(text):
        return list(grammar.iterate_parser_states(text.split()))[-1]

    assert get_final_state("boy who chases dogs") == get_final_state("cat who sees girls")
    assert get_final_state("boy who chases dogs") != get_final_state("boys who chase dogs")
    assert get_final_state("boy who Mary chases") != get_final_state("boy who chases")
    assert get_final_state("boy who dogs who walk chase") == get_final_state("cat who John sees")


def test_prediction_is_accurate_only_if_every_unit_is_within_tolerance():
    tokens = np.array([0, 1, 0, 2, 0])
    predictions = np.zeros((5, 24))
    predictions[0, 1:3] = (0.59, 0.41)
    predictions[2, 1:3] = (0.61, 0.45)
    predictions[[1, 3], 0] = 0.95
    assert compute_prediction_accuracy(predictions, tokens, tokens.tolist()) == 0.75


def apply_layer(weights, inputs):
    return (weights[:, :-1] @ inputs + weights[:, -1]).sigmoid()


@pytest.mark.parametrize("resets_context", [False, True])
def test_recurrent_network_training_matches_autograd(rng, resets_context):
    network = SimpleRecurrentNetwork(rng, resets_context)
    tokens = grammar.encode_sentences([["boy", "walks", "."]] * 2)
    parameters = [
        torch.tensor(array, requires_grad=True) for array in [network.embedding, *network.weights]
    ]
    initial_state = torch.full([70], 0.5, dtype=torch.float64)
    state = initial_state
    for step in range(5):
        context = initial_state if resets_context and step == 3 else state.detach()
        activations = [torch.cat([parameters[0][tokens[step]].sigmoid(), context])]
        for weights in parameters[1:]:
            activations.append(apply_layer(weights, activations[-1]))
        state = activations[1]
        target = torch.eye(24).double()[tokens[step + 1]]
        loss = binary_cross_entropy(activations[-1], target, reduction="sum")
        gradients = torch.autograd.grad(loss, parameters)
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.data -= 0.09 * gradient

    network.train_epoch(tokens, 0.09)
    for actual, expected in zip([network.embedding, *network.weights], parameters, strict=True):
        np.testing.assert_allclose(actual, expected.detach(), atol=1e-12)


def test_each_recall_network_matches_autograd(rng):
    networks = RecallNetworks(rng, network_count=2, input_size=5)
    inputs = rng.normal(size=(2, 1, 5))
    initial_weights = [weights.copy() for weights in networks.weights]
    networks.train(inputs, np.array([[[True]], [[False]]]), 4, ignore_progress)
    for index, target in enumerate(torch.eye(2)):
        parameters = [torch.tensor(array[index], requires_grad=True) for array in initial_weights]
        velocities = [0, 0]
        for _ in range(4):
            activations = torch.tensor(inputs[index, 0]).float()
            for weights in parameters:
                activations = apply_layer(weights, activations)
            loss = binary_cross_entropy(activations, target, reduction="sum")
            for layer, gradient in enumerate(torch.autograd.grad(loss, parameters)):
                velocities[layer] = 0.9 * velocities[layer] + gradient
                parameters[layer].data -= 0.01 * velocities[layer]
        for actual, expected in zip(networks.weights, parameters, strict=True):
            np.testing.assert_allclose(actual[index], expected.detach(), atol=1e-6)


class TokenHistoryStub:
    """A network whose state is the last nine tokens, most recent first."""

    word_codes = np.arange(24)[:, None]

    def run_sequence(self, tokens):
        return np.stack([np.roll(tokens, distance) for distance in range(9)], 1), None


@pytest.mark.parametrize("match_foils", [False, True])
@pytest.mark.parametrize(
    "design", [experiments.SENTENCE_BOUNDARY_DESIGN, experiments.CAPLAN_DESIGN]
)
def test_trial_labels_match_the_token_history(corpus, rng, design, match_foils):
    trials = experiments.build_word_probe_trials(
        TokenHistoryStub(), corpus, rng, design, match_foils
    )
    for (*history, probe), (is_target,), has_boundary, distance in zip(*trials, strict=True):
        assert has_boundary == (grammar.FULL_STOP_TOKEN in history[:distance])
        if is_target:
            assert probe == history[distance]
        else:
            assert probe not in history[:5]
        assert probe != grammar.FULL_STOP_TOKEN
    assert trials.answers[trials.has_boundary].mean() == trials.answers[~trials.has_boundary].mean()


class BoundaryResetStub:
    """A network whose state is the token at distance 2, or zero if a full stop followed it."""

    word_codes = np.eye(24)

    def run_sequence(self, tokens):
        follows_boundary = np.roll(tokens, 1) == grammar.FULL_STOP_TOKEN
        return np.where(follows_boundary[:, None], 0, self.word_codes[np.roll(tokens, 2)]), None


def test_experiment_1_detects_a_simulated_loss(corpus, rng):
    trials = experiments.build_word_probe_trials(
        BoundaryResetStub(), corpus, rng, experiments.SENTENCE_BOUNDARY_DESIGN, match_foils=True
    )
    responses = experiments.run_replications([trials], ["heard"], 150, rng, ignore_progress)
    within_sentence, across_boundary = responses.groupby("boundary").accuracy.mean()
    assert within_sentence > 0.9
    assert across_boundary < 0.8


def test_zero_state_control_keeps_the_probes_and_answers_of_its_experiment(corpus, rng):
    network = SimpleRecurrentNetwork(rng, resets_context=False)
    experiment = experiments.EXPERIMENTS[0]
    original = experiment.build_trials(network, corpus, np.random.default_rng(1))
    control_experiment = controls.define_zero_state_control(experiment)
    control = control_experiment.build_trials(network, corpus, np.random.default_rng(1))
    assert original.inputs[:, :70].all()
    assert not control.inputs[:, :70].any()
    np.testing.assert_array_equal(control.inputs[:, 70:], original.inputs[:, 70:])
    np.testing.assert_array_equal(control.answers, original.answers)


def test_linear_probe_matches_statsmodels_on_the_other_folds(rng):
    tokens = rng.integers(2, 6, 60)
    features = (rng.normal(size=(60, 20)) + np.eye(20)[tokens]) * np.logspace(-5, 0, 20) + 0.5
    design = add_constant(features)
    expected = []
    for test_indices in np.split(np.arange(60), 10):
        training_design = np.delete(design, test_indices, 0)
        scores = [
            OLS(np.delete(tokens == token, test_indices), training_design)
            .fit()
            .predict(design[test_indices])
            for token in range(6)
        ]
        expected.extend(np.argmax(scores, 0))
    np.testing.assert_array_equal(controls.predict_held_out_tokens(features, tokens), expected)


class BoundaryRecodingStub:
    """A network whose state is the token at distance 2, in other codes after a full stop."""

    def run_sequence(self, tokens):
        follows_boundary = np.roll(tokens, 1) == grammar.FULL_STOP_TOKEN
        return np.eye(24)[np.roll(tokens, 2) ^ follows_boundary], None


def run_probes(network, rng):
    """Return each probe's accuracy without a boundary and with one."""
    responses = controls.run_linear_probes(
        network, grammar.generate_corpus(8000, 0, Random(0)), 3, rng
    )
    values = get_values(controls.analyze_controls(responses)[0])
    return {
        name: [
            values[f"Added to Experiment 1, {name}: accuracy, {condition}"]
            for condition in ("no boundary", "boundary")
        ]
        for name in responses
    }


def test_linear_probes_detect_a_simulated_loss_and_their_baseline_reads_agreement(rng):
    accuracies = run_probes(BoundaryResetStub(), rng)
    # Each name is a quarter of all targets, and a third of the singular ones.
    assert accuracies["shared probe"] == approx([1, 1 / 4], abs=0.03)
    assert accuracies["separate probes"] == approx([1, 1 / 4], abs=0.03)
    assert accuracies["probe baseline"] == approx([3 / 4 / 3 + 1 / 4 / 4, 1 / 4], abs=0.03)


def test_only_the_shared_probe_is_affected_by_a_change_of_encoding(rng):
    accuracies = run_probes(BoundaryRecodingStub(), rng)
    assert accuracies["separate probes"] == [1, 1]
    assert np.mean(accuracies["shared probe"]) == approx(0.5, abs=0.05)


def simulate_cells(rng, effect, **levels):
    cells = pd.MultiIndex.from_product(levels.values(), names=list(levels)).to_frame(index=False)
    accuracies = 0.7 - effect * cells.boundary + rng.normal(0, 0.05, len(cells))
    return cells.assign(accuracy=accuracies, error=1 - accuracies, trials=10)


@pytest.mark.parametrize("effect", [0, 0.1])
def test_significance_tests_match_scipy_and_detect_only_the_simulated_effect(rng, effect):
    levels = {"replication": range(30), "boundary": [False, True], "answer": [False, True]}
    experiment_1 = simulate_cells(rng, effect, experiment=[1], distance=[2], **levels)
    experiment_3 = simulate_cells(rng, effect, experiment=[3], distance=[2, 3, 4], **levels)
    cells = pd.concat([experiment_1, experiment_3]).assign(foils="", question="heard")
    results, tests = analysis.analyze_experiments(cells)
    values = get_values(results)

    means = experiment_1.pivot_table("accuracy", "replication", "boundary")
    expected_t = stats.ttest_rel(means[False], means[True]).statistic
    assert values["Experiment 1: accuracy, t"] == approx(expected_t)
    assert values["Experiment 1: error, t"] == approx(-expected_t)
    targets = experiment_3[experiment_3.answer].accuracy.to_numpy().reshape(3, 30, 2)
    for name, weights in [("boundary", [2, 1, 1]), ("boundary x distance", [2, -1, -1])]:
        expected_t = stats.ttest_rel(*np.tensordot(weights, targets, 1).T).statistic
        assert values[f"Experiment 3: accuracy, F of {name}"] == approx(expected_t**2)
    assert list(tests.p < 0.01) == list((tests.effect == "boundary") & bool(effect))


@pytest.mark.parametrize("retention", [1, 0])
def test_held_out_probe_detects_only_a_simulated_loss(rng, monkeypatch, retention):
    """Each state encodes its target, which is scaled by `retention` after a boundary."""
    monkeypatch.setattr(held_out, "TRAINING_STEP_COUNT", 11_000)
    indices = np.arange(800)
    trials = pd.DataFrame({"passage": indices // 4, "boundary": indices % 2 == 1})
    trials = trials.assign(fold=trials.passage % 2, distance=3, token=0, foil=0)
    probes = rng.normal(size=(800, 2, 10))
    states = rng.normal(0, 0.3, (800, 30))
    states[:, :10] += probes[:, 0] * np.where(trials.boundary, retention, 1)[:, None]
    responses = held_out.cross_validate(trials, states, probes, rng, ignore_progress)
    values = get_values(natural.summarize_version("swapped", responses.assign(model=1, trials=1)))
    assert values["Swapped: accuracy, no boundary"] > 0.8
    if retention:
        assert values["Swapped: loss at a boundary, p"] > 0.05
    else:
        assert values["Swapped: loss at a boundary, 95% CI low"] > 0.2
        assert values["Swapped: accuracy, boundary"] == approx(0.5, abs=0.05)


def test_replication_is_seeded_and_its_results_match_its_table(capsys, monkeypatch):
    monkeypatch.setattr(replication, "CURRICULUM", {0.75: 0.04})
    config = replication.ReplicationConfig(1500, 1, 2, recall_epoch_counts=(1, 1, 1))
    outcome = replication.replicate_paper(1, config)
    repeated = replication.replicate_paper(1, config)
    cells = outcome.files["replications.csv"]
    assert outcome.results == repeated.results
    assert cells.equals(repeated.files["replications.csv"])

    values = get_values(outcome.results)
    lengths = list(map(len, grammar.generate_corpus(1500, 0.75, Random(1))))
    assert values["Sentences of 4 tokens"] == lengths.count(4)
    assert values["Sentences of 9 tokens"] == lengths.count(9)
    # After one epoch the conditions barely differ, so t and F may be undefined.
    for quantity, value in values.items():
        if not re.search(", (t$|F of)", quantity):
            assert value is not None, quantity
            assert np.isfinite(value), quantity
    for name, query in [
        ("Experiment 1, any-word foils", "experiment == 1 and foils == 'any-word'"),
        ("Experiment 1, matched foils", "experiment == 1 and foils == 'matched'"),
        ("Experiment 2, number", "question == 'plural'"),
        ("Experiment 2, human or animal", "question == 'human'"),
    ]:
        selected = cells.query(query)
        trials = selected.loc[selected.index.repeat(selected.trials)]
        errors = trials.groupby(["replication", "boundary"]).error.mean().unstack()
        assert values[f"{name}: error, no boundary"] == approx(errors[False].mean())
        assert values[f"{name}: error, boundary"] == approx(errors[True].mean())
    for name, rows in outcome.files["controls.csv"].groupby("analysis"):
        expected = rows[rows.boundary].accuracy.mean()
        assert values[f"Added to Experiment 1, {name}: accuracy, boundary"] == approx(expected)
    assert b"No boundary" in render_figure(outcome.files["figure5.svg"], "svg")
    assert not capsys.readouterr().out


def build_stimulus(*sentences):
    words = " ".join(sentences).split()
    ends = tuple(accumulate(len(sentence.split()) for sentence in sentences))
    return Stimulus(range(1), "", words, ends, [("all", len(words))], None, [])


def test_passages_skip_later_versions_of_a_sentence():
    stimuli = [
        build_stimulus("The chef will weigh the ripe mango today."),
        build_stimulus("A boy will weigh the ripe mango, too."),
        build_stimulus("It rained."),
        build_stimulus("Left over."),
        build_stimulus("One came.", "it rained", "Two went."),
    ]
    assert [" ".join(passage.words) for passage in passages.iterate_passages(stimuli)] == [
        "The chef will weigh the ripe mango today. It rained.",
        "One came. Two went.",
    ]


@pytest.fixture
def sentences(ensembles, rng):
    words = [word for word in ensembles.get("tiny").load_tokenizer().vocabulary if word.isalpha()]
    return [" ".join(rng.choice(words, 7)).capitalize() + "." for _ in range(80)]


def test_natural_trials_are_matched_and_their_vectors_match_torch_lstm(ensembles, sentences, rng):
    ensemble = ensembles.get("tiny")
    tokenizer = ensemble.load_tokenizer()
    all_passages = list(passages.iterate_passages([build_stimulus(*sentences)]))
    trials, tokens = passages.build_matched_trials(all_passages, tokenizer, rng)
    counts = pd.crosstab([trials.passage, trials.distance], trials.boundary)
    assert list(counts[True]) == list(counts[False])
    assert trials.groupby("passage").fold.nunique().max() == 1
    for _, cell in trials.groupby(["fold", "boundary", "distance"]):
        assert sorted(cell.token) == sorted(cell.foil)

    model = next(iter(ensemble.manifest.models))
    weights = {key: torch.tensor(value) for key, value in ensemble.load_weights(model).items()}
    config = ensemble.manifest.architecture
    lstm = torch.nn.LSTM(config.embedding, config.hidden, config.layers).requires_grad_(False)
    lstm.load_state_dict({key: weights[key] for key in lstm.state_dict()})
    network = loader.load_network(ensemble, [model], torch.device("cpu"))
    for sample in (trials[:60], passages.swap_targets(trials, rng)[:60]):
        states, probes = natural.compute_trial_vectors(network, sample, tokens)
        for trial, state, probe in zip(sample.itertuples(), states, probes, strict=True):
            first_words = sentences[2 * trial.passage][:-1].lower().split()
            second_words = sentences[2 * trial.passage + 1][:-1].lower().split()
            passage_tokens = tokenizer.encode(["<eos>", *first_words, ".", "<eos>", *second_words])
            prefix = passage_tokens[: trial.stop_index + 1]
            assert tokenizer.decode_token(prefix[-1 - trial.distance]) == trial.word
            assert trial.boundary == (tokenizer.eos in prefix[-trial.distance :])
            assert trial.foil not in prefix
            prefix[-1 - trial.distance] = trial.token
            assert state == approx(lstm(weights["embedding"][prefix])[0][-1].numpy(), abs=1e-4)
            assert (probe == weights["embedding"][[trial.token, trial.foil]].numpy()).all()


@pytest.fixture
def probe_sentences(tmp_path, monkeypatch):
    monkeypatch.setattr(natural, "MIN_PASSAGE_COUNT", 30)
    monkeypatch.setattr(held_out, "TRAINING_STEP_COUNT", 1)

    def probe_sentences(sentences):
        path = tmp_path / "sentences.txt"
        path.write_text("\n".join(sentences))
        return boundaries.run_study(0, "tiny", path, "cpu")

    return probe_sentences


def test_ensemble_probe_is_deterministic(probe_sentences, sentences):
    outcome = probe_sentences(sentences)
    assert outcome.results == probe_sentences(sentences).results
    assert np.isfinite([result.computed_value for result in outcome.results]).all()
    trials = outcome.files["trials.csv"]
    assert trials.model.nunique() == 3
    unswapped = trials[trials.version == "as written"].merge(outcome.files["passages.csv"])
    for trial in unswapped.itertuples():
        assert trial.answer == (trial.probe in re.findall(r"\w+", trial.text.lower()))
    assert "80 of the 80 sentences in sentences.txt" in outcome.notes[0]
    assert any("not reliably above chance" in note for note in outcome.notes)


def test_masked_model_is_rejected(probe_sentences, sentences, monkeypatch):
    monkeypatch.setattr(RecurrentFamily, "is_autoregressive", False)
    with pytest.raises(StimlabError, match='"tiny" is '):
        probe_sentences(sentences)


@pytest.mark.parametrize("lines", [["The boy saw the dog."] * 200, ["Zzyx qwop.", "Blorf vrep."]])
def test_file_without_usable_passages_is_rejected(probe_sentences, lines):
    with pytest.raises(StimlabError, match=r"sentences\.txt: it gives 0 usable pairs"):
        probe_sentences(lines)


def test_stimuli_and_device_require_an_ensemble(tmp_path):
    with pytest.raises(StimlabError, match="--stimuli needs --ensemble"):
        boundaries.run_study(0, None, tmp_path / "sentences.txt", None)
    with pytest.raises(StimlabError, match="--device needs --ensemble"):
        boundaries.run_study(0, None, None, "cpu")


def test_command_passes_its_flags_to_the_study(run_cli, monkeypatch):
    def report_arguments(**arguments):
        raise StimlabError(" ".join(f"{name}={arguments[name]}" for name in sorted(arguments)))

    monkeypatch.setattr(boundaries, "run_study", report_arguments)
    flags = "--seed 7 --ensemble tiny --stimuli a.txt --device cpu".split()
    captured = run_cli("study", "boundaries", *flags, status=1)
    assert "device=cpu ensemble=tiny seed=7 stimuli_path=a.txt" in captured.err
