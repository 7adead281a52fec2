import random
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch

from stimlab.errors import StimlabError
from stimlab.models.engine.kernels.cpu import has_native_bfloat16
from stimlab.models.store import Store
from stimlab.models.training import trainer
from stimlab.models.training.config import PRESETS
from stimlab.models.training.corpus import prepare_corpus
from stimlab.models.training.ensemble import train_ensemble
from stimlab.models.training.schedule import TrainingSchedule
from tests import oracle
from tests.devices import CUDA

CONFIG = replace(PRESETS["small"], embedding=16, hidden=24, epochs=2, learning_rate=0.01)


def generate_sentences(sentence_count, noun_count=20):
    """The noun determines the verb, so only one token in five is unpredictable."""
    nouns = random.Random(0).choices(range(noun_count), k=sentence_count)
    return [f"The noun{noun} verb{noun % 4}." for noun in nouns]


def run_training(directory, sentences, config=CONFIG, seeds=(1,), device="cpu", **options):
    return train_ensemble(
        Store(directory), "new", sentences, config, seeds, {}, torch.device(device), **options
    )


@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.parametrize("noun_count", [20, 1500], ids=["full softmax", "sampled softmax"])
def test_card_perplexity_is_near_the_optimum_and_matches_float64(tmp_path, noun_count, device):
    sentences = generate_sentences(12_000, noun_count)
    ensemble = run_training(tmp_path, sentences, device=device)
    card_perplexity = ensemble.manifest.card["perplexity"]["seed-1"]
    optimal_perplexity = noun_count ** (1 / 5)
    assert 0.97 < card_perplexity / optimal_perplexity < 1.4

    held_out = prepare_corpus(sentences, CONFIG.vocabulary, False).held_out_passages
    model = (ensemble.manifest.architecture, ensemble.load_weights("seed-1"))
    passages = np.split(held_out.tokens, held_out.starts[1:])
    surprisals = np.concatenate([oracle.read(*model, passage)[0][1:] for passage in passages])
    assert card_perplexity == pytest.approx(2 ** surprisals.mean(), abs=0.006)


def test_interrupted_run_resumes_to_identical_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "_CHECKPOINT_INTERVAL_SECONDS", 0)
    arguments = (generate_sentences(1500), replace(CONFIG, dropout=0.2), (1, 2))
    uninterrupted = run_training(tmp_path / "uninterrupted", *arguments)
    assert len(set(uninterrupted.manifest.models.values())) == 2

    def interrupt_training(seed, state):
        if state.batch_count == 3:
            raise InterruptedError

    directory = tmp_path / "interrupted"
    with pytest.raises(InterruptedError):
        run_training(directory, *arguments, progress_callback=interrupt_training)
    assert Store(directory).names() == ["starter"]

    batch_counts = []
    resumed = run_training(
        directory,
        *arguments,
        progress_callback=lambda seed, state: batch_counts.append(state.batch_count),
    )
    assert 3 in batch_counts
    assert batch_counts.count(0) < 2
    assert resumed.manifest.hash == uninterrupted.manifest.hash
    assert not list(directory.rglob("*.resume"))


def test_training_stops_early_and_keeps_the_best_weights(tmp_path):
    generator = random.Random(1)
    sentences = [" ".join(f"w{generator.randrange(150)}" for _ in range(8)) for _ in range(200)]
    token_counts = []
    ensemble = run_training(
        tmp_path,
        sentences,
        replace(CONFIG, epochs=200),
        progress_callback=lambda seed, state: token_counts.append(state.token_count),
    )
    card = ensemble.manifest.card
    assert card["tokens_read"]["seed-1"] < token_counts[-1] < 50 * card["corpus_tokens"]


def test_learning_rate_warms_up_and_decays_linearly():
    schedule = TrainingSchedule(
        batch_size=2, steps_per_batch=10, batches_per_epoch=50, batch_count=100
    )
    scales = [schedule.get_learning_rate_scale(step) for step in (0, 29, 59, 300, 650, 993)]
    assert scales == pytest.approx([1 / 60, 0.5, 1, 1, 0.5, 0.01])


def test_token_limit_is_rounded_up_to_whole_batches():
    schedule = TrainingSchedule.from_config(replace(CONFIG, tokens=100_000), 10_000_000)
    assert schedule.batch_size * schedule.sequence_length == 49_152
    assert schedule.batch_count == 3


def test_shuffling_preserves_sentences_and_the_held_out_set():
    sentences = [f"a{index} b{index}" for index in range(200)]
    ordered = prepare_corpus(sentences, 1000, shuffle_sentences=False)
    shuffled = prepare_corpus(sentences, 1000, shuffle_sentences=True)

    def decode_sentences(corpus):
        text = " ".join(corpus.vocabulary[token] for token in corpus.training_tokens)
        return [sentence.strip() for sentence in text.split("<eos>")[1:]]

    assert decode_sentences(ordered) != decode_sentences(shuffled)
    assert Counter(decode_sentences(ordered)) == Counter(decode_sentences(shuffled))
    assert len(decode_sentences(ordered)) == 190
    # Every word is unique, so held-out words are <unk> unless they leaked into the training set.
    assert set(ordered.held_out_passages.tokens) == {0, 1}
    assert set(shuffled.held_out_passages.tokens) == {0, 1}


def test_vocabulary_has_the_most_frequent_words():
    corpus = prepare_corpus(["B a a 12 a b c"] * 50, 5, False)
    assert corpus.vocabulary == ["<eos>", "<unk>", "<num>", "a", "b"]
    assert corpus.training_tokens[:8].tolist() == [0, 4, 3, 3, 2, 3, 4, 1]


def test_paper_preset_has_the_published_hyperparameters(tmp_path):
    config = replace(PRESETS["paper"], epochs=1)
    manifest = run_training(tmp_path, generate_sentences(60), config).manifest
    assert str(manifest.architecture).startswith("2 x 400 LSTM, 400-d embeddings")
    assert manifest.card["recipe"]["dropout"] == 0.2
    assert manifest.card["recipe"]["vocabulary"] == 50_000


def test_too_small_corpus_is_rejected(tmp_path):
    with pytest.raises(StimlabError, match="has 3 sentences"):
        run_training(tmp_path, generate_sentences(3))


def test_bfloat16_is_used_only_if_torch_reports_the_instructions(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True}, raising=False)
    assert has_native_bfloat16()
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"neon": True})
    assert not has_native_bfloat16()
    monkeypatch.delattr(torch.cpu, "get_capabilities")
    assert not has_native_bfloat16()
