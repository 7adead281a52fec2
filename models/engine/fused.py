"""Layers that run on the Triton kernels. Importing this module requires Triton."""

from collections.abc import Iterator

import torch
from torch import Tensor

from stimlab.models.engine.kernels import gpu
from stimlab.models.engine.softmax import (
    LOG2_E,
    EmbeddingTable,
    Normalization,
    ProgressCallback,
    Softmax,
    convert_bias,
)

_TILE_SIZE = 2048  # the columns of one Triton program
_LOGIT_COLUMN_COUNT = 4096  # in one step of `iterate_logits`


class FusedLinear:
    """One model's linear layer."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        self._weight = gpu.split_rows(weight[None])
        self._bias = weight.new_zeros(1, len(weight)) if bias is None else bias[None]

    def __call__(self, inputs: Tensor) -> Tensor:
        """Map (..., input width) to (..., output width)."""
        rows = inputs.reshape(-1, 1, inputs.shape[-1])
        return gpu.apply_linear(rows, self._weight, self._bias).view(*inputs.shape[:-1], -1)


class FusedSoftmax(Softmax):
    """The output layers of `model_count` models, whose logits stay in the GPU's registers."""

    def __init__(
        self,
        model_count: int,
        size: int,
        width: int,
        device: torch.device,
        token_groups: Tensor | None = None,
    ) -> None:
        """Allocate the weights. `set_model` fills them in, so that no model is held twice."""
        super().__init__(size, token_groups, _TILE_SIZE, device)
        self._width = width
        self._bias = torch.empty(model_count, size, device=device)
        pairs = self._bias.new_empty(model_count, size, 2, gpu.pad_width(width), dtype=torch.half)
        self._weight = gpu.SplitTensor(pairs, torch.empty_like(self._bias))
        self._device_tile_bounds = torch.tensor(self.tile_bounds, dtype=torch.int32, device=device)

    def set_model(self, model_index: int, weight: EmbeddingTable, bias: Tensor) -> None:
        rows = weight[self.column_tokens].sub_(weight.estimate_mean()).mul_(LOG2_E)
        for stacked, values in zip(self._weight, gpu.split_rows(rows), strict=True):
            stacked[model_index] = values
        self._bias[model_index] = convert_bias(bias)[self.column_tokens]

    def compute_token_logits(self, states: Tensor, tokens: Tensor) -> Tensor:
        columns = self.token_columns[tokens]
        rows = gpu.join_pairs(self._weight.pairs.transpose(0, 1)[columns], self._width)
        products = torch.mul(states, rows).contiguous().sum(-1)
        return products * self._weight.scales.T[columns] + self._bias.T[columns]

    def iterate_logits(self, states: Tensor) -> Iterator[tuple[slice, Tensor]]:
        size = self._bias.shape[1]
        for start in range(0, size, _LOGIT_COLUMN_COUNT):
            columns = slice(start, min(start + _LOGIT_COLUMN_COUNT, size))
            yield columns, gpu.apply_linear(states, self._weight, self._bias, columns)

    def normalize(self, states: Tensor, progress_callback: ProgressCallback) -> Normalization:
        maxima, totals, moments = gpu.reduce_logits(
            states, self._weight, self._bias, self._device_tile_bounds
        )
        progress_callback()
        maximum = maxima.amax(-1)
        shifts = maxima - maximum[..., None]
        decays = shifts.exp2()
        return self._combine_tiles(
            totals * decays, moments.addcmul(shifts, totals) * decays, maximum
        )
