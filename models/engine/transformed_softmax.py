"""The output layer of a model that transforms its logits, as by a soft cap or a scale."""

from collections.abc import Callable, Iterator
from itertools import pairwise

import torch
from torch import Tensor

from stimlab.models.engine.softmax import LOG2_E, Normalization, ProgressCallback, Softmax
from stimlab.models.engine.thread_pool import map_parallel

_BLOCK_ROWS = 1024
_CPU_TILE_SIZE = 1024
_GPU_TILE_SIZE = 16_384


class TransformedSoftmax(Softmax):
    """Applies an elementwise `transform` to the logits, in nats, before they are normalized.

    Unlike `TiledSoftmax`, it cannot center the weights, because `transform` may be nonlinear.
    """

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor,
        transform: Callable[[Tensor], Tensor],
        token_groups: Tensor | None,
    ) -> None:
        tile_size = _CPU_TILE_SIZE if bias.is_cpu else _GPU_TILE_SIZE
        super().__init__(len(bias), token_groups, tile_size, bias.device)
        self._weight = weight
        self._bias = bias
        self._transform = transform
        self._tile_columns = [slice(*bounds) for bounds in pairwise(self.tile_bounds)]

    def compute_token_logits(self, states: Tensor, tokens: Tensor) -> Tensor:
        logits = (states * self._weight[tokens, None]).sum(-1) + self._bias[tokens, None]
        return self._transform(logits) * LOG2_E

    def iterate_logits(self, states: Tensor) -> Iterator[tuple[slice, Tensor]]:
        for columns in self._tile_columns:
            yield columns, self._compute_logits(states, columns)

    def normalize(self, states: Tensor, progress_callback: ProgressCallback) -> Normalization:
        results = []
        for rows in states.split(_BLOCK_ROWS):
            results.append(self._normalize_rows(rows))
            progress_callback()
        return Normalization(*map(torch.cat, zip(*results, strict=True)))

    def _normalize_rows(self, states: Tensor) -> Normalization:
        def reduce_tile(columns: slice) -> Tensor:
            logits = self._compute_logits(states, columns)
            maximum = logits.amax(-1)
            odds = logits.sub_(maximum[..., None]).exp2()
            return torch.stack([maximum, odds.sum(-1), odds.mul_(logits).sum(-1)])

        tiles = map_parallel(reduce_tile, self._tile_columns, states.device)
        maxima, totals, moments = torch.stack(tiles, -1)
        maximum = maxima.amax(-1)
        shifts = maxima - maximum[..., None]
        decays = shifts.exp2()
        return self._combine_tiles(
            totals * decays, moments.addcmul(shifts, totals) * decays, maximum
        )

    def _compute_logits(self, states: Tensor, columns: slice) -> Tensor:
        tokens = self.column_tokens[columns]
        logits = torch.nn.functional.linear(states, self._weight[tokens], self._bias[tokens])
        return self._transform(logits) * LOG2_E
