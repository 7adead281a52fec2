"""Run a native parser in a subprocess, so that no input can crash or exhaust the server.

As a script, this takes a memory limit in bytes, the parser's path and the parser's arguments.
"""

import runpy
import sys
from collections.abc import Iterable
from pathlib import Path
lazy import resource  # not available on Windows
lazy import subprocess

MIN_BASE_BYTES = 50_000_000
_TIMEOUT_SECONDS = 120
_MEMORY_FACTOR = 18  # of the file size limit, or of `MIN_BASE_BYTES` if that is larger


class ParserError(Exception):
    """The subprocess failed. The argument is its standard error."""


def run_parser(
    script_name: str, data: bytes, arguments: Iterable[int], max_file_bytes: int
) -> bytes:
    """Pipe `data` through a script of this directory.

    Raise `MemoryError` or `TimeoutError` if it exceeds a limit, or else `ParserError` if it fails.
    """
    max_memory_bytes = _MEMORY_FACTOR * max(max_file_bytes, MIN_BASE_BYTES)
    script_path = Path(__file__).with_name(script_name)
    command = [sys.executable, "-P", __file__, max_memory_bytes, script_path, *arguments]
    try:
        process = subprocess.run(
            list(map(str, command)), input=data, capture_output=True, timeout=_TIMEOUT_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise TimeoutError from None
    if process.returncode == 0:
        return process.stdout
    stderr = process.stderr.decode(errors="replace")
    if any(phrase in stderr.lower() for phrase in ("memory", "cell limit", "failed to allocate")):
        raise MemoryError
    raise ParserError(stderr)


def _limit_memory(max_bytes: int) -> None:
    """On Linux, limit the address space, and disable the core dump that an abort would write."""
    if sys.platform == "linux":
        _, hard_limit = resource.getrlimit(resource.RLIMIT_AS)
        if hard_limit != resource.RLIM_INFINITY:
            max_bytes = min(max_bytes, hard_limit)
        resource.setrlimit(resource.RLIMIT_AS, (max_bytes, hard_limit))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


if __name__ == "__main__":
    _limit_memory(int(sys.argv[1]))
    del sys.argv[:2]
    runpy.run_path(sys.argv[0], run_name="__main__")
