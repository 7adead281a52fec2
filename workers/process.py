"""Run a worker as a separate process. Its supervisor (Docker, systemd) restarts it if it dies."""

import logging
import signal

from celery.worker import state

from stimlab.errors import StimlabError
from stimlab.service.backend import Backend
from stimlab.service.settings import Settings
from stimlab.workers.worker import Worker

logger = logging.getLogger(__name__)


def run_worker_process(settings: Settings) -> None:
    if not (settings.broker_url and settings.database_url):
        raise StimlabError(
            "A separate worker needs the server's STIMLAB_BROKER_URL and STIMLAB_DATABASE_URL. "
            "Without them, `stimlab serve` runs an embedded worker."
        )
    worker = Worker(Backend.open(settings))

    def request_stop(*_: object) -> None:
        worker.stop_event.set()
        state.should_stop = 0  # an exit code, which an idle Celery consumer polls

    def log_ready() -> None:
        logger.info("worker %s is ready on %s", worker.heartbeat.worker_id, worker.device_name)

    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, request_stop)
    worker.run(log_ready)
