"""A thread in every worker that renews its leases, and recovers the work that others have lost."""

import logging
import math
import threading
import time
import uuid
from dataclasses import dataclass, field

from stimlab.service.backend import Backend
from stimlab.service.db.connection import UNAVAILABLE_ERRORS
from stimlab.service.jobs import recovery
from stimlab.service.jobs.queue import Claim

HEARTBEATS_PER_LEASE = 15
_STALL_TIMEOUT_LEASES = 4  # a claim without progress for this long has hung, and is left to expire
logger = logging.getLogger(__name__)


@dataclass
class Lease:
    claim: Claim
    last_progress_time: float = field(default_factory=time.monotonic)
    is_lost: bool = False  # the job was cancelled or deleted, or another worker has the units


class HeartbeatThread(threading.Thread):
    def __init__(self, backend: Backend, device_name: str) -> None:
        super().__init__(name="stimlab-heartbeat", daemon=True)
        self.worker_id = uuid.uuid4().hex[:12]
        self._backend = backend
        self._device_name = device_name
        self._leases: dict[str, Lease] = {}  # by token: one being scored, and one being stored
        self._stop_event = threading.Event()

    def start(self) -> None:
        recovery.register_worker(self._backend, self.worker_id, self._device_name)
        super().start()

    def run(self) -> None:
        interval = self._backend.settings.lease_seconds / HEARTBEATS_PER_LEASE
        while not self._stop_event.wait(interval):
            try:
                self._send_heartbeat()
            except UNAVAILABLE_ERRORS as error:
                logger.warning("the database is unavailable (%s)", type(error).__name__)
            except Exception:  # without this thread, a worker would lose every long claim
                logger.exception("the heartbeat failed")

    def stop(self) -> None:
        self._stop_event.set()
        self.join()
        recovery.unregister_worker(self._backend, self.worker_id)

    def add_lease(self, claim: Claim) -> Lease:
        self._leases[claim.token] = Lease(claim)
        return self._leases[claim.token]

    def remove_lease(self, claim: Claim) -> None:
        self._leases.pop(claim.token, None)

    def _send_heartbeat(self) -> None:
        settings = self._backend.settings
        stall_timeout = _STALL_TIMEOUT_LEASES * settings.lease_seconds
        if self._backend.broker.is_embedded:  # no other worker could take over a stalled claim
            stall_timeout = math.inf
        for lease in self._list_live_leases(stall_timeout):
            lease.is_lost = not recovery.renew_lease(self._backend, lease.claim)
        recovery.register_worker(self._backend, self.worker_id, self._device_name)
        live_tokens = [lease.claim.token for lease in self._list_live_leases(stall_timeout)]
        recovery.release_expired_leases(self._backend, live_tokens=live_tokens)
        recovery.resend_messages(self._backend)
        self._backend.database.checkpoint_wal()
        if settings.heartbeat_file:
            settings.heartbeat_file.touch()

    def _list_live_leases(self, stall_timeout: float) -> list[Lease]:
        now = time.monotonic()
        leases = list(self._leases.values())  # other threads add and remove them
        return [lease for lease in leases if now - lease.last_progress_time < stall_timeout]
