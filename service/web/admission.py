"""Admit heavy requests against a memory budget. The rest wait in order, or get status 503."""

import threading
import time
from collections import deque
from collections.abc import Callable

from flask import current_app, g, request
from werkzeug.exceptions import ClientDisconnected

from stimlab.errors import UnavailableError

ADMISSION_EXTENSION = "admission"
MAX_WAITING_REQUESTS = 128  # for each of the two budgets
# More threads than this would add no throughput, and would keep the GIL from light requests.
_MAX_RUNNING_REQUESTS = 3
_WAIT_TIMEOUT_SECONDS = 120
_POLL_SECONDS = 0.25
_SMALL_REQUEST_SHARE = 0.15  # of the memory, so that small requests never wait for large ones
_BUSY_MESSAGE = (
    "The server is busy with other uploads, reports and downloads (STIMLAB_REQUEST_MEMORY_MB). "
    "Try again in a moment."
)


class MemoryBudget:
    """A first-in, first-out semaphore of bytes. A request above `max_bytes` runs alone."""

    def __init__(self, max_bytes: float) -> None:
        self._max_bytes = max_bytes
        self._reservations: list[float] = []
        self._waiters = deque[object]()
        self._condition = threading.Condition()

    def acquire(self, byte_count: float, check_cancelled: Callable[[], None]) -> None:
        """Wait until `byte_count` fits. `check_cancelled` raises to end the wait."""
        waiter = object()
        deadline = time.monotonic() + _WAIT_TIMEOUT_SECONDS
        with self._condition:
            if len(self._waiters) >= MAX_WAITING_REQUESTS:
                raise UnavailableError(_BUSY_MESSAGE)
            self._waiters.append(waiter)
            try:
                while not (self._waiters[0] is waiter and self._has_capacity(byte_count)):
                    if time.monotonic() > deadline:
                        raise UnavailableError(_BUSY_MESSAGE)
                    self._condition.wait(_POLL_SECONDS)
                    check_cancelled()
                self._reservations.append(byte_count)
            finally:
                self._waiters.remove(waiter)
                self._condition.notify_all()

    def release(self, byte_count: float) -> None:
        with self._condition:
            self._reservations.remove(byte_count)
            self._condition.notify_all()

    def _has_capacity(self, byte_count: float) -> bool:
        return not self._reservations or (
            len(self._reservations) < _MAX_RUNNING_REQUESTS
            and sum(self._reservations) + byte_count <= self._max_bytes
        )


class AdmissionControl:
    """Separate budgets for small and for large requests, which together have `max_bytes`."""

    def __init__(self, max_bytes: float) -> None:
        small_bytes = _SMALL_REQUEST_SHARE * max_bytes
        self._max_small_request_bytes = small_bytes / _MAX_RUNNING_REQUESTS
        self._small_budget = MemoryBudget(small_bytes)
        self._large_budget = MemoryBudget(max_bytes - small_bytes)

    def select_budget(self, byte_count: float) -> MemoryBudget:
        is_small = byte_count <= self._max_small_request_bytes
        return self._small_budget if is_small else self._large_budget


def reserve_memory(byte_count: float) -> None:
    """Wait until the request may use `byte_count` in all, which it then holds until it ends."""
    if "reserved_bytes" in g and byte_count <= g.reserved_bytes:
        return
    release_memory()  # two requests that each waited for more would deadlock
    _select_budget(byte_count).acquire(byte_count, check_client_connected)
    g.reserved_bytes = byte_count


def release_memory(_: BaseException | None = None) -> None:
    if (byte_count := g.pop("reserved_bytes", None)) is not None:
        _select_budget(byte_count).release(byte_count)


def is_client_disconnected() -> bool:
    is_disconnected = request.environ.get("waitress.client_disconnected", lambda: False)
    return bool(is_disconnected())


def check_client_connected() -> None:
    """End a request whose response nobody would receive."""
    if is_client_disconnected():
        raise ClientDisconnected


def _select_budget(byte_count: float) -> MemoryBudget:
    admission: AdmissionControl = current_app.extensions[ADMISSION_EXTENSION]
    return admission.select_budget(byte_count)
