"""Numerical kernels: private torch operators for CPUs, and Triton programs for GPUs."""

import os


def is_triton_interpreted() -> bool:
    """Return whether Triton runs its kernels in NumPy, which is how tests run them on a CPU."""
    return os.environ.get("TRITON_INTERPRET") == "1"
