"""One Celery worker on one device. It runs the same in a thread and in a process of its own."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress

from celery.exceptions import WorkerShutdown

from stimlab.models.engine.loader import can_use_triton, describe_device, select_device
from stimlab.service.backend import Backend
from stimlab.service.broker import TASK
from stimlab.service.db.connection import UNAVAILABLE_ERRORS
from stimlab.service.jobs.queue import MissingEnsembleError
from stimlab.workers.heartbeat import HEARTBEATS_PER_LEASE, HeartbeatThread
from stimlab.workers.model_cache import ModelCache
from stimlab.workers.pipeline import Pipeline, log_unavailable_database

logger = logging.getLogger(__name__)


class Worker:
    def __init__(self, backend: Backend) -> None:
        settings = backend.settings
        device = select_device(settings.device)
        can_use_triton(device)  # compilation takes seconds, so it must not run under a job's lock
        self.device_name = describe_device(device)
        self.model_cache = ModelCache(settings.store, device, settings.model_memory_mb)
        self.heartbeat = HeartbeatThread(backend, self.device_name)
        self.stop_event = threading.Event()
        self._backend = backend
        self._pipeline = Pipeline(backend, self.model_cache, self.heartbeat, self.stop_event)

    def run(self, on_ready: Callable[[], None] = lambda: None) -> None:
        """Consume messages until `stop_event` is set and a message arrives."""
        celery = self._backend.broker.celery

        def score_job(job_id: str, sequence_number: int) -> None:
            self._handle_message(job_id, sequence_number)

        celery.task(name=TASK, shared=False, lazy=False)(score_job)
        celery.set_current()
        controller = celery.WorkController(
            pool="solo",
            concurrency=1,
            use_eventloop=False,  # so that it fetches no message while it is busy
            without_heartbeat=True,
            without_mingle=True,
            without_gossip=True,
        )
        self.heartbeat.start()
        try:
            on_ready()
            controller.start()
        finally:
            self._pipeline.close()
            with suppress(*UNAVAILABLE_ERRORS):
                self.heartbeat.stop()

    def _handle_message(self, job_id: str, sequence_number: int) -> None:
        try:
            if not self.stop_event.is_set():
                self._pipeline.process_message(job_id, sequence_number)
            elif job_id:
                self._backend.broker.send(job_id, sequence_number)  # for another worker
        except MissingEnsembleError:
            logger.warning("job %s: this worker lacks its ensemble", job_id)
            self.stop_event.wait(self._backend.settings.lease_seconds / HEARTBEATS_PER_LEASE)
        except UNAVAILABLE_ERRORS as error:  # a heartbeat sends the message again
            log_unavailable_database(job_id, error)
        if self.stop_event.is_set():
            raise WorkerShutdown(0)
