"""Marks for tests that need a GPU, or Triton's interpreter in place of one."""

import os

import pytest
import torch

HAS_GPU = torch.cuda.is_available()
IS_INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
TRITON_DEVICE = "cuda" if HAS_GPU and not IS_INTERPRETED else "cpu"

needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="there is no GPU")
# The interpreter is chosen when Triton is imported, so `make test` runs these in a second pytest.
needs_triton = [
    pytest.mark.triton,
    pytest.mark.skipif(not (HAS_GPU or IS_INTERPRETED), reason="it needs TRITON_INTERPRET=1"),
]
CUDA = pytest.param("cuda", marks=needs_gpu)
