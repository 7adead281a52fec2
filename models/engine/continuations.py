"""Rank a word-level vocabulary at the predicted positions, for each model and for their mean."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from stimlab.models.engine.network import Network, Predictions
from stimlab.models.engine.softmax import ProgressCallback, Softmax
from stimlab.models.engine.thread_pool import get_thread_count, map_parallel
from stimlab.models.sequences import Bools, Floats, Ints

_MAX_PROBABILITY_COUNT = 2**26  # the ensemble's sums (positions, vocabulary) take at most 270 MB
_MAX_CPU_BLOCK_ROWS = 384


class Rankings(NamedTuple):
    """Each is (positions, models + 1, ...). The last of the models is their mean."""

    tokens: Ints  # (..., top_k), from the most probable
    probabilities: NDArray[np.float32]  # (..., top_k)
    target_ranks: Ints  # from 1
    target_probabilities: NDArray[np.float32]


class Targets(NamedTuple):
    tokens: Ints  # (positions,) the token of a target that is one token, and otherwise -1
    probabilities: Floats  # (positions, models) of the whole target


def get_max_position_count(vocabulary_size: int) -> int:
    """Return how many positions one call of `rank_continuations` should take."""
    return max(1, _MAX_PROBABILITY_COUNT // vocabulary_size)


@torch.inference_mode()
def rank_continuations(
    predictions: Iterable[tuple[Network, Predictions]],
    targets: Targets,
    is_candidate: Bools,
    top_k: int,
    progress_callback: ProgressCallback,
) -> Rankings:
    """Rank from the states of the scoring pass. The networks are used once, in sequence.

    A token that `is_candidate` excludes has the probability 0, so it is outranked by all others.
    """
    blocks: list[_PositionBlock] = []
    for network, (states, log_partition) in predictions:
        device = network.device
        blocks = blocks or _split_positions(network, targets, is_candidate, top_k)
        map_parallel(
            lambda block: block.add_models(network.softmax, states, log_partition),  # noqa: B023
            blocks,
            device,
        )
        progress_callback()
    results = map_parallel(_PositionBlock.add_mean, blocks, device)
    return Rankings(*(torch.cat(field).cpu().numpy() for field in zip(*results, strict=True)))


def _split_positions(
    network: Network, targets: Targets, is_candidate: Bools, top_k: int
) -> list["_PositionBlock"]:
    position_count = len(targets.tokens)
    block_count = get_thread_count(network.device)
    if network.device.type == "cpu":
        block_count *= 1 + position_count // (block_count * _MAX_CPU_BLOCK_ROWS)
    blocks = np.array_split(np.arange(position_count), min(block_count, position_count))
    excluded_tokens = network.to_tensor(np.flatnonzero(~is_candidate))
    excluded_columns = np.sort(network.softmax.token_columns[excluded_tokens].cpu().numpy())
    top_k = min(top_k, network.architecture.vocabulary)
    return [_PositionBlock(network, rows, targets, excluded_columns, top_k) for rows in blocks]


class _PositionBlock:
    """The positions that one thread ranks, with the sum of the models' probabilities so far."""

    def __init__(
        self, network: Network, rows: Ints, targets: Targets, excluded_columns: Ints, top_k: int
    ) -> None:
        self._rows = network.to_tensor(rows)
        tokens = network.to_tensor(targets.tokens[rows])
        self._target_columns = torch.where(tokens < 0, -1, network.softmax.token_columns[tokens])
        self._target_probabilities = torch.from_numpy(targets.probabilities[rows]).to(
            network.device, torch.float32
        )
        self._column_tokens = network.softmax.column_tokens
        self._excluded_columns = excluded_columns
        self._top_k = top_k
        self._model_count = 0
        self._sums: dict[slice, Tensor] = {}
        self._rankers: list[_StreamingRanker] = []

    def add_models(self, softmax: Softmax, states: Tensor, log_partition: Tensor) -> None:
        states = states[self._rows]
        log_partition = log_partition[self._rows]
        models = slice(self._model_count, self._model_count + states.shape[1])
        self._model_count = models.stop
        ranker = self._add_ranker(self._target_probabilities[:, models])
        for columns, logits in softmax.iterate_logits(states):
            probabilities = logits.sub_(log_partition[..., None]).exp2_()
            first, end = np.searchsorted(self._excluded_columns, [columns.start, columns.stop])
            if first < end:
                probabilities[..., self._excluded_columns[first:end] - columns.start] = 0
            for model_probabilities in probabilities.split(1, 1):
                if columns in self._sums:
                    self._sums[columns] += model_probabilities
                else:
                    self._sums[columns] = model_probabilities.clone()
            ranker.update(columns, probabilities)

    def add_mean(self) -> list[Tensor]:
        """Rank the mean of the models that were added, and return the fields of `Rankings`."""
        ranker = self._add_ranker(self._target_probabilities.mean(1, keepdim=True))
        for columns, sums in self._sums.items():
            ranker.update(columns, sums.div_(self._model_count))
        fields = zip(*(ranker.get_results() for ranker in self._rankers), strict=True)
        best_columns, *other_fields = (torch.cat(tensors, 1) for tensors in fields)
        return [self._column_tokens[best_columns], *other_fields]

    def _add_ranker(self, target_probabilities: Tensor) -> "_StreamingRanker":
        self._rankers.append(
            _StreamingRanker(self._target_columns, target_probabilities, self._top_k)
        )
        return self._rankers[-1]


class _StreamingRanker:
    """Tracks the top k and the target's rank, one cache-sized range of columns at a time."""

    def __init__(self, target_columns: Tensor, target_probabilities: Tensor, top_k: int) -> None:
        """`target_columns` is (positions,), and `target_probabilities` is (positions, models)."""
        self.target_probabilities = target_probabilities
        self._target_columns = target_columns[:, None].expand_as(target_probabilities).flatten()
        row_count = target_probabilities.numel()
        self._best_probabilities = target_probabilities.new_full((row_count, top_k), -1)
        self._best_columns = target_columns.new_zeros(row_count, top_k)
        self._greater_counts = target_probabilities.new_zeros(row_count)

    def update(self, columns: slice, probabilities: Tensor) -> None:
        """Consume `probabilities` (positions, models, columns), which is overwritten."""
        probabilities = probabilities.flatten(0, 1)
        top_k = self._best_columns.shape[1]
        # topk costs 25 times as much as amax, and most tiles change few rows' top k.
        rows = (probabilities.amax(1) > self._best_probabilities[:, -1]).nonzero()[:, 0]
        if len(rows):
            candidates = probabilities if len(rows) == len(probabilities) else probabilities[rows]
            values, offsets = candidates.topk(min(top_k, candidates.shape[1]))
            merged_values = torch.cat([self._best_probabilities[rows], values], 1)
            merged_columns = torch.cat([self._best_columns[rows], offsets + columns.start], 1)
            self._best_probabilities[rows], order = merged_values.topk(top_k)
            self._best_columns[rows] = merged_columns.gather(1, order)

        is_greater = probabilities.gt_(self.target_probabilities.reshape(-1, 1))
        # The target's probability comes from its surprisal, so it could exceed itself by rounding.
        offsets = self._target_columns - columns.start
        valid_offsets = offsets.clamp(0, is_greater.shape[1] - 1)
        self_counts = is_greater.gather(1, valid_offsets[:, None])[:, 0] * (
            offsets == valid_offsets
        )
        self._greater_counts += is_greater.sum(1) - self_counts

    def get_results(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the fields of `Rankings`, with columns in place of tokens."""
        shape = self.target_probabilities.shape
        # A target among the top k takes its rank and its probability from that list.
        is_target = self._best_columns == self._target_columns[:, None]
        is_listed = is_target.any(1)
        listed_probabilities = (self._best_probabilities * is_target).sum(1)
        listed_counts = (self._best_probabilities > listed_probabilities[:, None]).sum(1)
        ranks = 1 + torch.where(is_listed, listed_counts, self._greater_counts.long())
        probabilities = torch.where(
            is_listed, listed_probabilities, self.target_probabilities.flatten()
        )
        return (
            self._best_columns.unflatten(0, shape),
            self._best_probabilities.unflatten(0, shape),
            ranks.view(shape),
            probabilities.view(shape),
        )
