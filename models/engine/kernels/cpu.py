"""Matrix products for CPUs. This is the engine's only module that uses private torch operators."""

import logging
import os
from functools import cache

import torch
from torch import Tensor

_TYPICAL_ROW_COUNT = 512
_MIN_ONEDNN_WEIGHT_SIZE = 4096  # for a smaller weight, oneDNN's overhead per call dominates
_CPU_CAPABILITY = torch.backends.cpu.get_cpu_capability()
logger = logging.getLogger(__name__)


class Linear:
    """A linear layer whose weight is stored in the layout of the fastest available kernel.

    `has_many_rows` states that every call has hundreds of rows, which amortize MKL's repacking.
    `prepack` is worth its cost only if the layer is called many times.
    """

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None = None,
        has_many_rows: bool = False,
        prepack: bool = True,
    ) -> None:
        # With AVX-512, oneDNN is up to twice as fast as MKL. With AVX2 it wins only on few rows.
        prefers_onednn = _CPU_CAPABILITY == "AVX512" or not has_many_rows
        is_large = weight.numel() >= _MIN_ONEDNN_WEIGHT_SIZE
        is_supported = weight.is_cpu and weight.dtype == torch.float32
        self.uses_onednn = prefers_onednn and is_large and is_supported and is_onednn_usable()
        self.weight = _pack_weight(weight) if self.uses_onednn and prepack else weight
        self.bias = bias

    def __call__(self, inputs: Tensor) -> Tensor:
        """Map (..., input width) to (..., output width)."""
        if self.uses_onednn:
            return _apply_packed_weight(inputs, self.weight, self.bias)
        return torch.nn.functional.linear(inputs, self.weight, self.bias)


def has_native_bfloat16() -> bool:
    """Return whether the CPU has AVX-512 BF16, or False if this version of torch cannot tell."""
    if not hasattr(torch.cpu, "get_capabilities"):
        return False
    return bool(torch.cpu.get_capabilities().get("avx512_bf16", False))


@cache
def is_onednn_usable() -> bool:
    """Check once that torch's private oneDNN operators exist and agree with its public ones."""
    if _CPU_CAPABILITY not in ("AVX2", "AVX512"):
        return False
    # oneDNN and torch each cache the kernels of 1,024 shapes, and every batch has new shapes. In
    # a long job those take 2 GB, although creating a kernel takes only half a millisecond.
    for variable in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(variable, "32")
    generator = torch.Generator().manual_seed(0)
    inputs = torch.randn(5, 24, generator=generator)
    weight = torch.randn(40, 24, generator=generator)
    bias = torch.randn(40, generator=generator)
    expected = torch.nn.functional.linear(inputs, weight, bias)
    try:
        for stored_weight in (weight, _pack_weight(weight)):
            actual = _apply_packed_weight(inputs, stored_weight, bias)
            if not torch.allclose(actual, expected, rtol=0, atol=1e-4):
                raise RuntimeError("its result differs from torch.nn.functional.linear")
    except (AttributeError, RuntimeError) as error:
        logger.warning("oneDNN is not used, so matrix products may be slower: %s", error)
        return False
    logger.debug("oneDNN is used for matrix products")
    return True


# These are the operators that torch.compile emits for a frozen linear layer.
def _pack_weight(weight: Tensor) -> Tensor:
    packed: Tensor = torch.ops.mkldnn._reorder_linear_weight(
        weight.contiguous(), _TYPICAL_ROW_COUNT
    )
    return packed


def _apply_packed_weight(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    outputs: Tensor = torch.ops.mkldnn._linear_pointwise.default(
        inputs, weight, bias, "none", [], ""
    )
    return outputs
