"""Whole jobs on the stacked engine: on a GPU, or else in Triton's interpreter."""

import numpy as np
import torch
from pytest import approx

from stimlab.workers import scorer as scorer_module
from tests import oracle
from tests.devices import needs_triton

pytestmark = needs_triton

TEXTS = ["the man saw the king", "the man is old", "it is a game"]
FILE = (
    "sentence,baseline\nThe man saw the *king*,a man\nThe man is *old*,a man\nIt is a *game*,a man"
)


def assert_matches_float64(api, job, ensemble):
    architecture = ensemble.manifest.architecture
    words = api.table(job, level="word")
    continuations = api.table(job, level="continuation")
    vectors = api.vectors(job)["vectors"]
    baseline = ensemble.load_tokenizer().encode(["<eos>", "a", "man"])
    for index, text in enumerate(TEXTS):
        tokens = ensemble.load_tokenizer().encode(["<eos>", *text.split()])
        distributions = {}
        for model_index, model in enumerate(ensemble.manifest.models):
            weights = ensemble.load_weights(model)
            surprisal, entropy, states = oracle.compute_measures(architecture, weights, tokens)
            baseline_state = oracle.compute_measures(architecture, weights, baseline)[2][-1, -1]
            similarity = [oracle.compute_similarity(state[-1], baseline_state) for state in states]
            actual = words[(words.row == index + 1) & (words.model == model)]
            assert actual.surprisal.to_numpy() == approx(surprisal[1:], abs=1e-4)
            assert actual.entropy.to_numpy() == approx(entropy[1:], abs=1e-4)
            assert actual.similarity.to_numpy() == approx(similarity[1:], abs=1e-4)
            assert vectors[index, model_index] == approx(states[-1, -1], abs=1e-5)
            distributions[model] = oracle.predict_next_token(architecture, weights, tokens[:-1])
        distributions["ensemble"] = np.mean(list(distributions.values()), 0)
        for model, expected in distributions.items():
            actual = continuations[
                (continuations.row == index + 1) & (continuations.model == model)
            ]
            expected[ensemble.load_tokenizer().unknown_token] = 0  # it is no continuation
            best_tokens = np.argsort(-expected)[:3]
            assert actual.word.tolist() == list(
                map(ensemble.load_tokenizer().decode_token, best_tokens)
            )
            assert actual.probability.to_numpy() == approx(expected[best_tokens], rel=1e-4)
            assert set(actual.target_rank) == {1 + (expected > expected[tokens[-1]]).sum()}


def test_a_job_matches_float64_and_its_provenance_names_the_engine(shared_api, ensembles):
    job = shared_api.submit(FILE, top_k=3, vectors=True, adapt=True)
    assert shared_api.job(job)["provenance"]["engine"] == "stacked"
    assert_matches_float64(shared_api, job, ensembles.get("tiny"))
    stimuli = shared_api.table(job)
    assert (stimuli.adapted_surprisal < stimuli.surprisal).all()


def test_models_that_do_not_fit_together_run_one_at_a_time(shared_api, ensembles, monkeypatch):
    score_batch = scorer_module.score_batch

    def score_one_model(network, *arguments):
        if network.model_count > 1:
            raise torch.OutOfMemoryError
        return score_batch(network, *arguments)

    monkeypatch.setattr(scorer_module, "score_batch", score_one_model)
    assert_matches_float64(
        shared_api, shared_api.submit(FILE, top_k=3, vectors=True), ensembles.get("tiny")
    )
