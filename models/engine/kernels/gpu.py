"""Triton kernels that compute float32 products on float16 tensor cores.

Each value is stored as a pair of float16 numbers: the rounded value and the rounding residual.
Three products of such pairs keep 22 significant bits. One product would keep 11, which changes a
surprisal by more than 0.001 bits.

The order of every sum is fixed, so a row's result does not depend on the other rows of its batch.
"""

from itertools import pairwise
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

# Every configuration fits the 99 KB of shared memory of an sm_86 card.
_BLOCK_WIDTH = 32
_COMMON_CONFIG = {"block_width": _BLOCK_WIDTH, "enable_fp_fusion": True}
SPLIT_CONFIG = {"block_rows": 32, "block_width": 128, "num_warps": 4, "enable_fp_fusion": True}
LINEAR_CONFIG = _COMMON_CONFIG | {
    "block_rows": 128,
    "block_columns": 128,
    "num_warps": 8,
    "num_stages": 3,
}
LSTM_CONFIG = _COMMON_CONFIG | {
    "block_rows": 64,
    "block_units": 32,
    "num_warps": 4,
    "num_stages": 3,
}
SOFTMAX_CONFIG = _COMMON_CONFIG | {
    "block_rows": 128,
    "block_columns": 128,
    "num_warps": 4,
    "num_stages": 3,
}


class SplitTensor(NamedTuple):
    """A float32 tensor (..., width) whose value is `pairs.sum(-2) * scales[..., None]`."""

    pairs: Tensor  # float16 (..., 2, padded width)
    scales: Tensor  # float32 (...): powers of two that keep each row within float16's range


class LSTMWeights(NamedTuple):
    """One layer of every model, with the gates in the order of `interleave_gates`."""

    input_pairs: Tensor  # (models, gates, 2, padded input width)
    hidden_pairs: Tensor  # (models, gates, 2, padded hidden width)
    bias: Tensor  # (models, gates)


def pad_width(width: int) -> int:
    return triton.cdiv(width, _BLOCK_WIDTH) * _BLOCK_WIDTH  # type: ignore[no-any-return]


def split_rows(values: Tensor, rescale: bool = True) -> SplitTensor:
    """Convert float32 `values` (..., width). Without `rescale`, every scale is 1."""
    values = values.contiguous()
    *leading_shape, width = values.shape
    pairs = values.new_empty(*leading_shape, 2, pad_width(width), dtype=torch.float16)
    scales = values.new_empty(leading_shape)
    grid = (triton.cdiv(scales.numel(), SPLIT_CONFIG["block_rows"]),)
    with torch.cuda.device_of(values):
        split_kernel[grid](
            values, pairs, scales, scales.numel(), width, pairs.shape[-1], int(rescale),
            **SPLIT_CONFIG,
        )  # fmt: skip
    return SplitTensor(pairs, scales)


def join_pairs(pairs: Tensor, width: int) -> Tensor:
    """Return the float32 sums (..., width) of `pairs` (..., 2, padded width)."""
    return pairs[..., 0, :width].float().add_(pairs[..., 1, :width])


def interleave_gates(gates: Tensor) -> Tensor:
    """Reorder torch's (4 * hidden, ...) so that each unit's gates are adjacent, and pad it."""
    by_unit = gates.unflatten(0, (4, -1)).transpose(0, 1)
    padding = by_unit.new_zeros(pad_width(len(by_unit)) - len(by_unit), *by_unit.shape[1:])
    return torch.cat([by_unit, padding]).flatten(0, 1)


def apply_linear(
    inputs: Tensor, weight: SplitTensor, bias: Tensor, columns: slice = slice(None)
) -> Tensor:
    """Multiply `inputs` (rows, models, width) by `weight` (models, all columns, width).

    `bias` is (models, all columns), and the result is (rows, models, `columns`).
    """
    row_count, model_count, _ = inputs.shape
    first_column, end_column, _ = columns.indices(bias.shape[1])
    column_count = end_column - first_column
    outputs = inputs.new_empty(row_count, model_count, column_count)
    row_blocks = triton.cdiv(row_count, LINEAR_CONFIG["block_rows"])
    column_blocks = triton.cdiv(column_count, LINEAR_CONFIG["block_columns"])
    with torch.cuda.device_of(inputs):
        linear_kernel[row_blocks * column_blocks, 1, model_count](
            *split_rows(inputs), *weight, bias, outputs, row_count, column_count, first_column,
            bias.shape[1], weight.pairs.shape[-1], **LINEAR_CONFIG,
        )  # fmt: skip
    return outputs


def run_lstm_layer(
    weights: LSTMWeights,
    inputs: Tensor,
    input_indices: Tensor,
    parents: Tensor,
    depth_bounds: list[int],
    hidden: Tensor,
    cells: Tensor,
) -> None:
    """Write `hidden` and `cells` for the nodes within `depth_bounds`, with one launch per depth.

    A node reads `inputs[input_indices[node]]` and `hidden[parents[node]]`, which are unscaled
    pairs (models, 2, padded width), and `cells[parents[node]]`, which is (models, padded width).
    """
    _, model_count, hidden_width = cells.shape
    unit_blocks = hidden_width // LSTM_CONFIG["block_units"]
    with torch.cuda.device_of(cells):
        for first_node, end_node in pairwise(depth_bounds):
            row_blocks = -(-(end_node - first_node) // LSTM_CONFIG["block_rows"])
            lstm_kernel[row_blocks, unit_blocks, model_count](
                *weights, inputs, input_indices, parents, hidden, cells, inputs.shape[-1],
                hidden_width, first_node, end_node, **LSTM_CONFIG,
            )  # fmt: skip


def reduce_logits(states: Tensor, weight: SplitTensor, bias: Tensor, tile_bounds: Tensor) -> Tensor:
    """Reduce the base-2 logits of each vocabulary tile without writing them to memory.

    The shapes are those of `apply_linear`. The result is (3, rows, models, tiles): the maximum
    logit, and with d = logit - maximum, the sums of 2 ** d and of d * 2 ** d.
    """
    row_count, model_count, _ = states.shape
    tile_count = len(tile_bounds) - 1
    outputs = states.new_empty(3, row_count, model_count, tile_count)
    row_blocks = triton.cdiv(row_count, SOFTMAX_CONFIG["block_rows"])
    with torch.cuda.device_of(states):
        softmax_kernel[row_blocks, tile_count, model_count](
            *split_rows(states), *weight, bias, tile_bounds, outputs, row_count, bias.shape[1],
            weight.pairs.shape[-1], **SOFTMAX_CONFIG,
        )  # fmt: skip
    return outputs


@triton.jit(do_not_specialize=["row_count", "rescale"])
def split_kernel(
    values, pairs, scales, row_count, width, padded_width, rescale,
    block_rows: tl.constexpr, block_width: tl.constexpr,
):  # fmt: skip
    rows = tl.program_id(0).to(tl.int64) * block_rows + tl.arange(0, block_rows)
    is_row = (rows < row_count)[:, None]
    offsets = tl.arange(0, block_width)[None, :]
    sources = values + rows[:, None] * width + offsets
    destinations = pairs + rows[:, None] * 2 * padded_width + offsets

    scale = tl.full((block_rows,), 1, tl.float32)
    if rescale:
        maximum = tl.full((block_rows,), 1e-20, tl.float32)
        for start in range(0, width, block_width):
            block = tl.load(sources + start, is_row & (start + offsets < width), 0)
            maximum = tl.maximum(maximum, tl.max(tl.abs(block), 1))
        # The exponent bits alone are a power of two. The scaled maximum is in [1024, 2048).
        scale = (maximum.to(tl.int32, bitcast=True) & 0x7F800000).to(
            tl.float32, bitcast=True
        ) / 1024
    tl.store(scales + rows, scale, rows < row_count)

    for start in range(0, padded_width, block_width):
        block = tl.load(sources + start, is_row & (start + offsets < width), 0) / scale[:, None]
        _store_pairs(
            destinations + start, block, padded_width, is_row & (start + offsets < padded_width)
        )


@triton.jit(do_not_specialize=["row_count", "first_column", "model_stride"])
def linear_kernel(
    inputs, input_scales, weight, weight_scales, bias, outputs,
    row_count, column_count, first_column, model_stride, width,
    block_rows: tl.constexpr, block_columns: tl.constexpr, block_width: tl.constexpr,
):  # fmt: skip
    model = tl.program_id(2).to(tl.int64)
    column_blocks = tl.cdiv(column_count, block_columns)
    rows = tl.program_id(0) // column_blocks * block_rows + tl.arange(0, block_rows)
    columns = tl.program_id(0) % column_blocks * block_columns + tl.arange(0, block_columns)
    input_rows = tl.minimum(rows, row_count - 1).to(tl.int64) * tl.num_programs(2) + model
    weight_rows = model * model_stride + first_column + tl.minimum(columns, column_count - 1)

    products = tl.zeros((block_rows, block_columns), tl.float32)
    products = _add_products(
        products, inputs, input_rows, weight, weight_rows, width, block_width, True
    )
    products *= tl.load(input_scales + input_rows)[:, None]
    products *= tl.load(weight_scales + weight_rows)[None, :]
    products += tl.load(bias + weight_rows)[None, :]
    is_output = (rows < row_count)[:, None] & (columns < column_count)[None, :]
    tl.store(outputs + input_rows[:, None] * column_count + columns[None, :], products, is_output)


@triton.jit(do_not_specialize=["first_node", "end_node"])
def lstm_kernel(
    input_weight, hidden_weight, bias, inputs, input_indices, parents, hidden, cells,
    input_width, hidden_width, first_node, end_node,
    block_rows: tl.constexpr, block_units: tl.constexpr, block_width: tl.constexpr,
):  # fmt: skip
    model = tl.program_id(2).to(tl.int64)
    model_count = tl.num_programs(2)
    nodes = first_node + tl.program_id(0) * block_rows + tl.arange(0, block_rows)
    is_node = (nodes < end_node)[:, None]
    nodes = tl.minimum(nodes, end_node - 1)
    node_rows = nodes.to(tl.int64) * model_count + model
    input_rows = tl.load(input_indices + nodes) * model_count + model
    parent_rows = tl.load(parents + nodes) * model_count + model
    first_unit = tl.program_id(1) * block_units
    gate_rows = 4 * (model * hidden_width + first_unit) + tl.arange(0, 4 * block_units)

    gates = tl.zeros((block_rows, 4 * block_units), tl.float32)
    gates = _add_products(
        gates, inputs, input_rows, input_weight, gate_rows, input_width, block_width, False
    )
    gates = _add_products(
        gates, hidden, parent_rows, hidden_weight, gate_rows, hidden_width, block_width, False
    )
    gates += tl.load(bias + gate_rows)[None, :]
    even_gates, odd_gates = tl.split(tl.reshape(gates, (block_rows, block_units, 2, 2)))
    input_gate, candidate = tl.split(even_gates)
    forget_gate, output_gate = tl.split(odd_gates)

    units = (first_unit + tl.arange(0, block_units))[None, :]
    cell = tl.load(cells + parent_rows[:, None] * hidden_width + units)
    cell = tl.sigmoid(forget_gate) * cell + tl.sigmoid(input_gate) * _tanh(candidate)
    state = tl.sigmoid(output_gate) * _tanh(cell)
    tl.store(cells + node_rows[:, None] * hidden_width + units, cell, is_node)
    _store_pairs(
        hidden + node_rows[:, None] * 2 * hidden_width + units, state, hidden_width, is_node
    )


@triton.jit(do_not_specialize=["row_count", "model_stride"])
def softmax_kernel(
    states, state_scales, weight, weight_scales, bias, tile_bounds, outputs,
    row_count, model_stride, width,
    block_rows: tl.constexpr, block_columns: tl.constexpr, block_width: tl.constexpr,
):  # fmt: skip
    tile = tl.program_id(1)
    model = tl.program_id(2).to(tl.int64)
    rows = tl.program_id(0) * block_rows + tl.arange(0, block_rows)
    state_rows = tl.minimum(rows, row_count - 1).to(tl.int64) * tl.num_programs(2) + model
    state_scale = tl.load(state_scales + state_rows)[:, None]
    maximum = tl.full((block_rows,), -1e30, tl.float32)
    total = tl.zeros((block_rows,), tl.float32)
    moment = tl.zeros((block_rows,), tl.float32)

    end_column = tl.load(tile_bounds + tile + 1)
    for first_column in range(tl.load(tile_bounds + tile), end_column, block_columns):
        columns = first_column + tl.arange(0, block_columns)
        weight_rows = model * model_stride + tl.minimum(columns, end_column - 1)
        logits = tl.zeros((block_rows, block_columns), tl.float32)
        logits = _add_products(
            logits, states, state_rows, weight, weight_rows, width, block_width, False
        )
        logits = logits * state_scale * tl.load(weight_scales + weight_rows)[None, :]
        logits += tl.load(bias + weight_rows, columns < end_column, -1e30)[None, :]

        new_maximum = tl.maximum(maximum, tl.max(logits, 1))
        logits -= new_maximum[:, None]
        odds = tl.exp2(logits)
        shift = maximum - new_maximum
        decay = tl.exp2(shift)
        moment = (moment + shift * total) * decay + tl.sum(odds * logits, 1)
        total = total * decay + tl.sum(odds, 1)
        maximum = new_maximum

    stride = row_count.to(tl.int64) * tl.num_programs(2) * tl.num_programs(1)
    destinations = outputs + state_rows * tl.num_programs(1) + tile
    tl.store(destinations, maximum, rows < row_count)
    tl.store(destinations + stride, total, rows < row_count)
    tl.store(destinations + 2 * stride, moment, rows < row_count)


@triton.jit
def _add_products(
    total, left, left_rows, right, right_rows, width,
    block_width: tl.constexpr, round_to_nearest: tl.constexpr,
):  # fmt: skip
    """Add the dot products of `left[left_rows]` and `right[right_rows]`, which hold pairs.

    Tensor cores truncate as they accumulate, which biases a long sum. `round_to_nearest` adds
    each block's products to `total` outside the tensor core.
    """
    left = (left + left_rows * 2 * width)[:, None] + tl.arange(0, block_width)[None, :]
    right = (right + right_rows * 2 * width)[None, :] + tl.arange(0, block_width)[:, None]
    for start in range(0, width, block_width):
        left_high = tl.load(left + start)
        left_low = tl.load(left + width + start)
        right_high = tl.load(right + start)
        right_low = tl.load(right + width + start)
        if round_to_nearest:
            residual = tl.dot(left_high, right_low, tl.dot(left_low, right_high))
            total += tl.dot(left_high, right_high, residual)
        else:
            residual = tl.dot(left_high, right_low, tl.dot(left_low, right_high, total))
            total = tl.dot(left_high, right_high, residual)
    return total


@triton.jit
def _store_pairs(destinations, values, width, mask):
    high = values.to(tl.float16)
    tl.store(destinations, high, mask)
    tl.store(destinations + width, (values - high).to(tl.float16), mask)


@triton.jit
def _tanh(values):
    return 2 * tl.sigmoid(2 * values) - 1
