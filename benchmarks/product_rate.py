"""Measure the device's peak throughput for float32 matrix products."""

import time
from collections.abc import Callable

import torch
from torch import Tensor

from stimlab.models.engine.kernels.cpu import Linear

_SHAPES = [(1024, 400, 1024), (2048, 1024, 1024), (2048, 2048, 2048)]


def measure_product_rate(device: torch.device) -> float:
    """Return the best FLOP/s of torch's default kernel or oneDNN's, over several shapes."""
    rates = []
    for row_count, width, column_count in _SHAPES:
        inputs = torch.randn(row_count, width, device=device)
        weight = torch.randn(column_count, width, device=device)
        flops = 2 * row_count * width * column_count
        repeat_count = int((5e10 if device.type == "cpu" else 5e11) // flops) + 1
        for product in (Linear(weight), weight.T.__rmatmul__):
            rates.append(repeat_count * flops / _time_product(product, inputs, repeat_count))
    return max(rates)


def _time_product(product: Callable[[Tensor], Tensor], inputs: Tensor, repeat_count: int) -> float:
    start = time.perf_counter()
    for _ in range(repeat_count - 1):
        product(inputs)
    product(inputs)[0, 0].item()  # synchronizes with a GPU
    return time.perf_counter() - start
