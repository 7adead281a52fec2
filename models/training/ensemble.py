"""Train several seeds concurrently, and store them as one ensemble."""

import hashlib
import shutil
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from dataclasses import asdict
from typing import Any

import torch
from safetensors.numpy import load_file

from stimlab.models.store import Ensemble, Store
from stimlab.models.training.checkpoint import TrainingState
from stimlab.models.training.config import TrainingConfig
from stimlab.models.training.corpus import TOKENIZER_CONFIG, UNK_ID, Corpus, prepare_corpus
from stimlab.models.training.trainer import get_architecture, train_model


def train_ensemble(
    store: Store,
    name: str,
    sentences: Iterable[str],
    config: TrainingConfig,
    seeds: Sequence[int],
    card: Mapping[str, Any],
    device: torch.device,
    concurrency: int | None = None,
    progress_callback: Callable[[int, TrainingState], None] = lambda seed, state: None,
) -> Ensemble:
    """Train one model per seed. A call with the same `sentences` and `config` resumes the run."""
    store.check_name_available(name)
    corpus = prepare_corpus(sentences, config.vocabulary, config.shuffle_sentences)
    run_directory = store.root / ".training" / name / _compute_run_id(config, corpus)
    run_directory.mkdir(parents=True, exist_ok=True)
    weight_paths = {seed: run_directory / f"seed-{seed}.safetensors" for seed in seeds}

    thread_count = torch.get_num_threads()
    default_concurrency = thread_count if device.type == "cpu" else 1
    worker_count = min(len(seeds), concurrency or default_concurrency)
    stop_event = threading.Event()

    def train_seed(seed: int) -> TrainingState:
        def report_progress(state: TrainingState) -> None:
            if stop_event.is_set():
                raise CancelledError
            progress_callback(seed, state)

        torch.set_num_threads(max(1, thread_count // worker_count))
        torch.set_flush_denormal(True)
        return train_model(corpus, config, seed, weight_paths[seed], device, report_progress)

    with ThreadPoolExecutor(worker_count) as executor:
        futures = {weight_paths[seed].stem: executor.submit(train_seed, seed) for seed in seeds}
        try:
            for future in as_completed(futures.values()):
                future.result()
        finally:
            stop_event.set()
            torch.set_num_threads(thread_count)

    final_states = {model_name: future.result() for model_name, future in futures.items()}
    ensemble = store.add(
        name,
        get_architecture(config, corpus),
        TOKENIZER_CONFIG,
        corpus.vocabulary,
        ((path.stem, load_file(path)) for path in weight_paths.values()),
        {**card, **_describe_run(config, corpus, final_states)},
    )
    shutil.rmtree(run_directory.parent)
    return ensemble


def _compute_run_id(config: TrainingConfig, corpus: Corpus) -> str:
    """Return a hash of the inputs, so that a run with other inputs is never resumed by mistake."""
    digest = hashlib.sha256(f"({config.format_resume_key()}, {corpus.vocabulary!r})".encode())
    digest.update(corpus.training_tokens.tobytes())
    return digest.hexdigest()[:16]


def _describe_run(
    config: TrainingConfig, corpus: Corpus, final_states: Mapping[str, TrainingState]
) -> dict[str, Any]:
    """Return the fields that training adds to the ensemble's card."""
    passages = corpus.held_out_passages
    return {
        "recipe": asdict(config),
        "corpus_tokens": len(corpus.training_tokens),
        "held_out_tokens": len(passages.tokens) - len(passages),
        "held_out_unknown_share": round(float((passages.tokens == UNK_ID).mean()), 4),
        "tokens_read": {name: state.best_token_count for name, state in final_states.items()},
        "perplexity": {
            name: round(state.best_perplexity, 2) for name, state in final_states.items()
        },
    }
