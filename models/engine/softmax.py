"""The output layer: a softmax that is reduced tile by tile, so that no row of logits is stored.

Logits are in base 2, because exp2 is cheaper than exp and the results are in bits.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from stimlab.models.engine.kernels.cpu import Linear
from stimlab.models.engine.thread_pool import map_parallel

type ProgressCallback = Callable[[], None]  # called as work advances; it may raise to cancel it

LOG2_E = math.log2(math.e)
# (rows, tokens) of a tile. A CPU's stays in its cache, and a GPU's amortizes the kernel launches.
_CPU_TILE_SHAPE = (256, 1024)
_GPU_TILE_SHAPE = (8192, 8192)
_ROW_BLOCKS_PER_PASS = 16
# float32 reaches 2 ** 127, but entropy is a difference of logits and loses digits as they grow.
_MAX_UNSHIFTED_LOG_PARTITION = 40


@dataclass(frozen=True)
class EmbeddingTable:
    """One row per token, in its stored type. int8 rows have one scale each."""

    values: Tensor
    scales: Tensor | None = None

    def __getitem__(self, tokens: Tensor | slice) -> Tensor:
        rows = self.values[tokens].float()
        return rows if self.scales is None else rows * self.scales[tokens, None]

    def estimate_mean(self) -> Tensor:
        """Return a vector to subtract from every row: it changes no probability, only rounding."""
        return self[:: 1 + len(self.values) // 1000].mean(0)


class Normalization(NamedTuple):
    log_partition: Tensor  # (rows, models)
    entropy: Tensor  # (rows, models)
    group_probabilities: Tensor  # (rows, models, groups)


def convert_bias(bias: Tensor) -> Tensor:
    """Return `bias` in bits, without the constant offset that would only cost precision."""
    return (bias.double().log_softmax(0) * LOG2_E).float()


class Softmax(ABC):
    """The output layers of a network's models. Every `states` is (rows, models, width).

    `token_groups` assigns each token to a group whose total probability is needed. The columns of
    the logits are sorted by group, so that each tile lies within one group.
    """

    def __init__(
        self, size: int, token_groups: Tensor | None, max_tile_size: int, device: torch.device
    ) -> None:
        self.token_groups = token_groups
        if token_groups is None:
            token_groups = torch.zeros(size, dtype=torch.long, device=device)
        self.column_tokens = token_groups.argsort(stable=True)
        self.token_columns = self.column_tokens.argsort()
        group_bounds = pairwise([0, *accumulate(token_groups.bincount().tolist())])
        tile_starts = [
            first for start, end in group_bounds for first in range(start, end, max_tile_size)
        ]
        self.tile_bounds = [*tile_starts, size]
        tile_groups = token_groups[self.column_tokens[tile_starts]]
        self._group_membership = torch.nn.functional.one_hot(tile_groups).T.float()

    @abstractmethod
    def compute_token_logits(self, states: Tensor, tokens: Tensor) -> Tensor:
        """Return each row's logit for its entry of `tokens`: (rows, models)."""

    @abstractmethod
    def normalize(self, states: Tensor, progress_callback: ProgressCallback) -> Normalization:
        """Reduce each row's logits over the vocabulary."""

    @abstractmethod
    def iterate_logits(self, states: Tensor) -> Iterator[tuple[slice, Tensor]]:
        """Yield consecutive ranges of columns, with their logits (rows, models, columns)."""

    def _combine_tiles(self, totals: Tensor, moments: Tensor, shift: Tensor) -> Normalization:
        """Combine the sums (rows, models, tiles) of 2**d and d * 2**d, for d = logit - shift."""
        total = totals.sum(-1)
        shifted_log_partition = total.log2()
        entropy = shifted_log_partition - moments.sum(-1) / total
        group_totals = (totals[..., None, :] * self._group_membership).sum(-1)
        return Normalization(
            shifted_log_partition + shift, entropy, group_totals / total[..., None]
        )


class TiledSoftmax(Softmax):
    """One model's output layer, in torch operators that run on any device."""

    def __init__(
        self, weight: EmbeddingTable, bias: Tensor, token_groups: Tensor | None = None
    ) -> None:
        tile_rows, tile_size = _CPU_TILE_SHAPE if bias.is_cpu else _GPU_TILE_SHAPE
        self._block_rows = tile_rows * max(1, tile_size // len(bias))
        super().__init__(len(bias), token_groups, tile_size, bias.device)
        self._weight = weight
        self._mean_row = weight.estimate_mean()
        self._bias = convert_bias(bias)
        self._tile_columns = [slice(*bounds) for bounds in pairwise(self.tile_bounds)]
        # Dequantizing int8 rows at each use costs 1% of a pass, and saves most of a model's memory.
        self._tiles: list[Linear] = []
        if weight.scales is None or not bias.is_cpu:
            self._tiles = self._map_tiles(lambda index: self._build_tile(index, prepack=True))

    def compute_token_logits(self, states: Tensor, tokens: Tensor) -> Tensor:
        rows = self._weight[tokens] - self._mean_row
        return (states * rows[:, None]).sum(-1) * LOG2_E + self._bias[tokens, None]

    def iterate_logits(self, states: Tensor) -> Iterator[tuple[slice, Tensor]]:
        scaled_states = states * LOG2_E
        for index, columns in enumerate(self._tile_columns):
            yield columns, self._get_tile(index)(scaled_states)

    def normalize(self, states: Tensor, progress_callback: ProgressCallback) -> Normalization:
        results = []
        for rows in _split_evenly(states[:, 0] * LOG2_E, self._block_rows * _ROW_BLOCKS_PER_PASS):
            results.append(self._normalize_rows(rows))
            progress_callback()
        return Normalization(*map(torch.cat, zip(*results, strict=True)))

    def _normalize_rows(self, states: Tensor) -> Normalization:
        # A trained model's logits are small, so the usual extra passes that find and subtract
        # each row's maximum are spent only on the rows that need them.
        result = self._reduce_logits(states)
        is_safe = result.log_partition.abs() < _MAX_UNSHIFTED_LOG_PARTITION
        needs_shift = ~(is_safe & result.entropy.isfinite())[:, 0]
        if needs_shift.any():
            rows = states[needs_shift]
            tile_maxima = self._map_tiles(lambda index: self._get_tile(index)(rows).amax(1))
            shifted = self._reduce_logits(rows, torch.stack(tile_maxima, 1).amax(1, keepdim=True))
            for values, shifted_values in zip(result, shifted, strict=True):
                values[needs_shift] = shifted_values
        return result

    def _reduce_logits(self, states: Tensor, shift: Tensor | None = None) -> Normalization:
        """Normalize `states` (rows, width), after subtracting `shift` (rows, 1) from the logits."""
        offsets = states.new_zeros(len(states), 1) if shift is None else shift
        blocks = [_split_evenly(values, self._block_rows) for values in (states, offsets)]

        def reduce_tile(index: int) -> Tensor:
            tile = self._get_tile(index)
            totals = []
            moments = []
            for block_states, block_offsets in zip(*blocks, strict=True):
                logits = tile(block_states)
                if shift is not None:
                    logits -= block_offsets
                odds = logits.exp2()
                totals.append(odds.sum(1))
                moments.append(odds.mul_(logits).sum(1))
            return torch.cat(totals + moments)

        totals, moments = torch.stack(self._map_tiles(reduce_tile), 1)[:, None].chunk(2)
        return self._combine_tiles(totals, moments, offsets)

    def _map_tiles[Result](self, function: Callable[[int], Result]) -> list[Result]:
        return map_parallel(function, range(len(self._tile_columns)), self._bias.device)

    def _get_tile(self, index: int) -> Linear:
        return self._tiles[index] if self._tiles else self._build_tile(index, prepack=False)

    def _build_tile(self, index: int, prepack: bool) -> Linear:
        tokens = self.column_tokens[self._tile_columns[index]]
        weight = self._weight[tokens].sub_(self._mean_row)
        return Linear(weight, self._bias[tokens], has_many_rows=True, prepack=prepack)


def _split_evenly(rows: Tensor, max_row_count: int) -> tuple[Tensor, ...]:
    return tuple(rows.tensor_split(math.ceil(len(rows) / max_row_count)))
