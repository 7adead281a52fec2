"""Time function calls, and print the measurements."""

import time
from collections.abc import Callable
from statistics import median
from typing import Any


def time_call[Result](
    function: Callable[..., Result], *args: Any, **kwargs: Any
) -> tuple[float, Result]:
    """Return the call's duration in seconds, and its result."""
    start = time.perf_counter()
    result = function(*args, **kwargs)
    return time.perf_counter() - start, result


def seconds(function: Callable[..., object], *args: Any, **kwargs: Any) -> float:
    duration, _ = time_call(function, *args, **kwargs)
    return duration


def measure_median_duration(function: Callable[[], object], repeat_count: int = 3) -> float:
    return median(seconds(function) for _ in range(repeat_count))


def show(label: str, measurement: str) -> None:
    print(f"{label:<66} {measurement}", flush=True)
