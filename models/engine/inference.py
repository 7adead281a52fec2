"""Score a batch: from a network's outputs to the measures of each token."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from stimlab.models.engine.batch import Batch
from stimlab.models.engine.boundaries import compute_boundary_terms
from stimlab.models.engine.network import (
    HiddenStates,
    Network,
    Predictions,
    ScoringOptions,
    Similarity,
)
from stimlab.models.engine.softmax import ProgressCallback
from stimlab.models.engine.thread_pool import get_thread_count, map_parallel, run_single_threaded
from stimlab.models.sequences import Ints, Sequences

type Float32Array = NDArray[np.float32]

_DEFAULT_OPTIONS = ScoringOptions()
_MIN_PARALLEL_FLOPS_PER_TOKEN = 100_000  # below this, threads would only contend for the GIL
# The size of each operand in one step of the similarities.
_CPU_SIMILARITY_VALUES = 2**18
_GPU_SIMILARITY_VALUES = 2**26


class NonFiniteError(ArithmeticError):
    """A model returned NaN or infinity. The indices are within the network and the batch."""

    def __init__(self, measure: str, model_index: int, stimulus_index: int) -> None:
        super().__init__(f"model {model_index} returned NaN for {measure} in text {stimulus_index}")
        self.measure = measure
        self.model_index = model_index
        self.stimulus_index = stimulus_index


@dataclass(frozen=True)
class Scores:
    # Each is (stimulus tokens, models). "surprisal" is 0 for a first token, and "entropy" is that
    # after the token. "similarity" has a third axis: each layer for each kind of baseline.
    # The boundary correction adds "uncorrected_surprisal" and "core_end".
    measures: dict[str, Float32Array]
    vectors: Float32Array | None  # (vector positions, models, the layers' widths concatenated)
    predictions: Predictions | None  # on the device, for `rank_continuations`


@torch.inference_mode()
def score_batch(
    network: Network,
    batch: Batch,
    options: ScoringOptions = _DEFAULT_OPTIONS,
    progress_callback: ProgressCallback = lambda: None,
) -> Scores:
    """Compute all that `batch` requests in one forward pass."""
    if not network.is_data_parallel:
        scores = _score_part(network, batch, options, progress_callback)
    elif network.architecture.flops_per_token < _MIN_PARALLEL_FLOPS_PER_TOKEN:
        scores = run_single_threaded(
            lambda: _score_part(network, batch, options, progress_callback)
        )
    else:
        indices, parts = zip(*batch.split(get_thread_count(network.device)), strict=True)
        part_scores = map_parallel(
            lambda part: _score_part(network, part, options, progress_callback),
            parts,
            network.device,
        )
        scores = merge_scores(part_scores, batch, np.concatenate(indices))
    for measure, values in scores.measures.items():
        check_finite(measure, values, batch.stimuli)
    if scores.vectors is not None and batch.vector_positions is not None:
        check_finite("vectors", scores.vectors, batch.vector_positions)
    if scores.predictions is not None and batch.prediction_positions is not None:
        log_partition = scores.predictions.log_partition.cpu().numpy()
        check_finite("continuations", log_partition, batch.prediction_positions)
    return scores


@torch.inference_mode()
def compute_vectors(
    network: Network, texts: Sequences, positions: Ints, layer: int
) -> Float32Array:
    """Return the state of `layer` at one position in each text: (texts, models, width)."""
    states = network.compute_hidden_states(Batch(texts), [layer], lambda: None)
    vectors = _gather_vectors(network, states, texts.starts + positions)
    check_finite("vectors", vectors, Sequences(positions, np.ones_like(positions)))
    return vectors


def merge_scores(part_scores: Sequence[Scores], batch: Batch, stimulus_order: Ints) -> Scores:
    """Combine the scores of the parts of `batch`, whose stimuli are in `stimulus_order`."""

    def get_row_order(sequences: Sequences) -> Ints:
        return sequences.get_token_indices(stimulus_order).argsort()

    token_order = get_row_order(batch.stimuli)
    measures = {
        name: np.concatenate([part.measures[name] for part in part_scores])[token_order]
        for name in part_scores[0].measures
    }
    vectors = None
    if batch.vector_positions is not None:
        vectors = np.concatenate([part.vectors for part in part_scores if part.vectors is not None])
        vectors = vectors[get_row_order(batch.vector_positions)]
    predictions = None
    if batch.prediction_positions is not None:
        fields = zip(*(part.predictions for part in part_scores if part.predictions), strict=True)
        row_order = torch.from_numpy(get_row_order(batch.prediction_positions))
        predictions = Predictions(*(torch.cat(tensors)[row_order] for tensors in fields))
    return Scores(measures, vectors, predictions)


def check_finite(measure: str, values: Float32Array, sequences: Sequences) -> None:
    """Check `values` (rows, models, ...), which has a row for each element of `sequences`."""
    if not np.isfinite(values).all():
        row, model_index, *_ = np.argwhere(~np.isfinite(values))[0]
        stimulus_index = np.searchsorted(np.cumsum(sequences.lengths), row, side="right")
        raise NonFiniteError(measure, int(model_index), int(stimulus_index))


def _score_part(
    network: Network, batch: Batch, options: ScoringOptions, progress_callback: ProgressCallback
) -> Scores:
    layers: Sequence[int] = ()
    if batch.baselines or batch.vector_positions is not None:
        layers = options.layers or [network.architecture.layers]
    output = network.run_forward_pass(batch, layers, options.boundary_correction, progress_callback)
    # Rounding can make the surprisal of a near-certain token slightly negative.
    tensors = {"surprisal": output.surprisal.clamp(min=0), "entropy": output.entropy.clamp(min=0)}
    if output.group_probabilities is not None:
        terms = compute_boundary_terms(
            network, batch, output.group_probabilities, options.start_token
        )
        tensors["uncorrected_surprisal"] = tensors["surprisal"]
        tensors["surprisal"] = (output.surprisal + terms.correction).clamp(min=0)
        tensors["core_end"] = terms.core_end
    if batch.baselines:
        tensors["similarity"] = _compute_similarities(
            network, batch, output.hidden_states, options.similarity
        )
    vectors = None
    if batch.vector_positions is not None:
        token_indices = batch.get_token_indices(batch.vector_positions)
        vectors = _gather_vectors(network, output.hidden_states, token_indices)
    measures = {name: values.cpu().numpy() for name, values in tensors.items()}
    return Scores(measures, vectors, output.predictions)


def _gather_vectors(network: Network, states: HiddenStates, token_indices: Ints) -> Float32Array:
    rows = states.token_rows[network.to_tensor(token_indices)]
    return torch.cat([layer[rows] for layer in states.layers], -1).cpu().numpy()


def _compute_similarities(
    network: Network, batch: Batch, states: HiddenStates, similarity: Similarity
) -> Tensor:
    """Compare each token's state with the final state of each of its stimulus's baselines."""
    block_size = _CPU_SIMILARITY_VALUES if network.device.type == "cpu" else _GPU_SIMILARITY_VALUES
    unit_vectors = [_normalize_states(layer, similarity) for layer in states.layers]
    token_count = len(batch.stimuli.tokens)
    first_baseline_token = token_count
    columns = []
    for baselines in batch.baselines:
        last_tokens = first_baseline_token + np.cumsum(baselines.lengths) - 1
        last_tokens = np.repeat(last_tokens, batch.stimuli.lengths)
        baseline_rows = states.token_rows[network.to_tensor(last_tokens)]
        row_pairs = torch.stack([states.token_rows[:token_count], baseline_rows])
        for layer in unit_vectors:
            blocks = row_pairs.tensor_split(1 + token_count * layer[0].numel() // block_size, 1)
            products = [
                layer.index_select(0, left).mul_(layer.index_select(0, right)).sum(-1)
                for left, right in blocks
            ]
            columns.append(torch.cat(products).clamp(-1, 1))
        first_baseline_token += len(baselines.tokens)
    return torch.stack(columns, -1)


def _normalize_states(states: Tensor, similarity: Similarity) -> Tensor:
    """Return unit vectors whose dot products are the similarity."""
    if similarity == "pearson":
        states = states - states.mean(-1, keepdim=True)
    return torch.nn.functional.normalize(states, dim=-1, eps=1e-30)
