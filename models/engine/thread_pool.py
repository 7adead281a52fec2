"""Distribute independent tasks over CPU threads that each run single-threaded torch operators.

Torch's intra-op threads synchronize after every operator. While another process occupies one core,
the other threads spin, and scoring takes several times as long.
"""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache

import torch

from stimlab.models.engine.kernels import is_triton_interpreted

_pool_thread = threading.local()  # has `pool_size` only in the threads of a pool


def get_thread_count(device: torch.device) -> int:
    if device.type != "cpu" or is_triton_interpreted():  # the interpreter is not thread-safe
        return 1
    return int(getattr(_pool_thread, "pool_size", 0) or torch.get_num_threads())


def map_parallel[Argument, Result](
    function: Callable[[Argument], Result], arguments: Sequence[Argument], device: torch.device
) -> list[Result]:
    """Apply `function` to each argument in inference mode. Nested calls use the idle threads."""
    thread_count = get_thread_count(device)
    pending = enumerate(arguments)
    results: dict[int, Result] = {}

    @torch.inference_mode()
    def process_pending() -> None:
        for index, argument in pending:
            results[index] = function(argument)

    caller_participates = thread_count == 1 or hasattr(_pool_thread, "pool_size")
    task_count = min(thread_count, len(arguments)) - int(caller_participates)
    futures = [_get_pool(thread_count).submit(process_pending) for _ in range(task_count)]
    try:
        if caller_participates:
            process_pending()
            futures = [future for future in futures if not future.cancel()]
        wait(futures)
    finally:
        for _ in pending:  # after an exception or Ctrl-C, no further task starts
            pass
    for future in futures:
        future.result()
    return [results[index] for index in range(len(arguments))]


def run_single_threaded[Result](function: Callable[[], Result]) -> Result:
    """Call `function` in inference mode, without intra-op threads or nested parallelism."""
    return _get_pool(1).submit(torch.inference_mode()(function)).result()


@cache
def _get_pool(thread_count: int) -> ThreadPoolExecutor:
    default_thread_count = torch.get_num_threads()
    barrier = threading.Barrier(thread_count)

    def initialize_thread(_: int) -> None:
        torch.get_num_threads()  # torch initializes a thread lazily, which would undo the next call
        torch.set_num_threads(1)
        _pool_thread.pool_size = thread_count
        barrier.wait()

    pool = ThreadPoolExecutor(thread_count, "stimlab-compute")
    list(pool.map(initialize_thread, range(thread_count)))
    torch.set_num_threads(default_thread_count)  # the last call sets the default for later threads
    return pool
