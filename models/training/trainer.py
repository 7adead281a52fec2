"""Train one model. A run that resumes from a checkpoint gives the same weights."""

import math
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import save_file
from torch import Tensor

from stimlab.errors import StimlabError
from stimlab.models.engine.batch import Batch
from stimlab.models.engine.inference import NonFiniteError, score_batch
from stimlab.models.engine.recurrent import RecurrentNetwork
from stimlab.models.manifest import RecurrentConfig
from stimlab.models.sequences import Sequences
from stimlab.models.store import Weights
from stimlab.models.training.checkpoint import TrainingState, restore_checkpoint, save_checkpoint
from stimlab.models.training.config import TrainingConfig
from stimlab.models.training.corpus import EOS_ID, Corpus
from stimlab.models.training.network import LayerStates, TrainableLSTM
from stimlab.models.training.schedule import BPTT_LENGTH, TrainingSchedule

_MAX_NON_IMPROVING_EPOCHS = 3
_CHECKPOINT_INTERVAL_SECONDS = 20
_EVALUATION_BATCH_SIZE = 32


def get_architecture(config: TrainingConfig, corpus: Corpus) -> RecurrentConfig:
    return RecurrentConfig(
        cell="lstm",
        layers=config.layers,
        embedding=config.embedding,
        hidden=config.hidden,
        output=config.embedding,
        vocabulary=len(corpus.vocabulary),
    )


def train_model(
    corpus: Corpus,
    config: TrainingConfig,
    seed: int,
    weights_path: Path,
    device: torch.device,
    progress_callback: Callable[[TrainingState], None],
) -> TrainingState:
    """Write the best weights to `weights_path`, and a checkpoint to the same directory."""
    tokens = corpus.training_tokens
    token_counts = torch.tensor(np.bincount(tokens, minlength=len(corpus.vocabulary))).float()
    network = TrainableLSTM(config, token_counts, torch.Generator().manual_seed(seed)).to(device)
    optimizer = torch.optim.Adam(network.parameters(), betas=(0.9, 0.99), fused=True)
    schedule = TrainingSchedule.from_config(config, len(tokens))
    checkpoint_path = weights_path.with_suffix(".resume")
    if checkpoint_path.exists():
        state = restore_checkpoint(checkpoint_path, network, optimizer)
    else:
        state = TrainingState()

    sentence_starts = np.flatnonzero(tokens == EOS_ID)
    saved_at = time.monotonic()
    progress_callback(state)
    while state.progress < 1:
        batch = schedule.sample_batch(tokens, sentence_starts, seed, state.batch_count)
        _train_batch(network, optimizer, schedule, torch.tensor(batch).long().to(device), state)

        is_last_batch = state.batch_count == schedule.batch_count
        is_epoch_end = is_last_batch or state.batch_count % schedule.batches_per_epoch == 0
        if is_epoch_end:
            weights = network.export_weights()
            exported_network = RecurrentNetwork(get_architecture(config, corpus), weights, device)
            perplexity = _compute_perplexity(exported_network, corpus.held_out_passages)
            _record_evaluation(state, perplexity, weights, weights_path)
        should_stop_early = state.non_improving_epoch_count == _MAX_NON_IMPROVING_EPOCHS
        state.progress = 1 if should_stop_early else state.batch_count / schedule.batch_count
        if is_epoch_end or time.monotonic() - saved_at > _CHECKPOINT_INTERVAL_SECONDS:
            save_checkpoint(checkpoint_path, network, optimizer, state)
            saved_at = time.monotonic()
        progress_callback(state)
    return state


def _train_batch(
    network: TrainableLSTM,
    optimizer: torch.optim.Optimizer,
    schedule: TrainingSchedule,
    batch: Tensor,
    state: TrainingState,
) -> None:
    """Train on `batch` (sequence length + 1, batch size), and update `state`."""
    layer_states: LayerStates = [None] * len(network.layers)
    first_step = state.batch_count * schedule.steps_per_batch
    losses = []
    for step, window in enumerate(batch.unfold(0, BPTT_LENGTH + 1, BPTT_LENGTH), first_step):
        # Each epoch without an improvement halves the learning rate.
        scale = schedule.get_learning_rate_scale(step) / 2**state.non_improving_epoch_count
        losses.append(network.train_step(window.T.contiguous(), layer_states, optimizer, scale))
    state.batch_count += 1
    state.token_count += schedule.sequence_length * schedule.batch_size
    state.loss = torch.stack(losses).mean().item()
    if not math.isfinite(state.loss):
        raise StimlabError(
            f"Training diverged: the loss is {state.loss} after {state.token_count:,} tokens. "
            "Train again with another --preset or a smaller --hidden."
        )


def _record_evaluation(
    state: TrainingState, perplexity: float, weights: Weights, weights_path: Path
) -> None:
    """Update `state`, and save `weights` atomically if `perplexity` is the best so far."""
    if perplexity < state.best_perplexity:
        state.best_perplexity = perplexity
        state.best_token_count = state.token_count
        temporary_path = weights_path.with_suffix(".partial")
        save_file(weights, temporary_path)
        temporary_path.replace(weights_path)
    else:
        state.non_improving_epoch_count += 1


def _compute_perplexity(network: RecurrentNetwork, passages: Sequences) -> float:
    """Use the full softmax, over every token except the initial <eos> of each passage."""
    batch_count = math.ceil(len(passages) / _EVALUATION_BATCH_SIZE)
    batch_indices = np.array_split(np.arange(len(passages)), batch_count)
    try:
        results = [score_batch(network, Batch(passages.take(indices))) for indices in batch_indices]
    except NonFiniteError as error:
        raise StimlabError(
            "Training diverged: the model returns NaN on the held-out text. "
            "Train again with another --preset or a smaller --hidden."
        ) from error
    total_bits = sum(result.measures["surprisal"].sum(dtype=float) for result in results)
    predicted_token_count = len(passages.tokens) - len(passages)
    return float(2 ** (total_bits / predicted_token_count))
