"""Embedded mode: a Celery worker in a thread of this process, with an in-memory broker."""

import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from stimlab.errors import StimlabError
from stimlab.service.backend import Backend
from stimlab.service.jobs import recovery
from stimlab.service.settings import Settings
lazy from stimlab.workers.worker import Worker


@contextmanager
def run_embedded_worker(backend: Backend, preload_ensemble: bool = False) -> Iterator[None]:
    """Run a worker until the block exits. `preload_ensemble` loads the default ones first."""
    worker = Worker(backend)
    startup = Future[None]()

    def finish_startup() -> None:
        # The previous process's messages and leases ended with it, so skip their timeouts.
        recovery.release_expired_leases(backend, everything=backend.database.is_sqlite)
        recovery.resend_messages(backend, everything=True)
        if preload_ensemble:
            for name in backend.settings.default_ensemble.split(","):
                with suppress(StimlabError):  # the first job that needs it reports the error
                    worker.model_cache.preload_ensemble(name.strip())
        startup.set_result(None)

    def run_worker() -> None:
        try:
            worker.run(finish_startup)
        except Exception as error:
            startup.set_exception(error)

    thread = threading.Thread(target=run_worker, name="stimlab-worker", daemon=True)
    thread.start()
    try:
        startup.result()
        yield
    finally:
        worker.stop_event.set()
        backend.broker.send("", 0)  # the worker checks `stop_event` when it receives a message
        thread.join()


@contextmanager
def open_temporary_backend(settings: Settings) -> Iterator[Backend]:
    """Open a backend whose database is deleted when the block exits."""
    with (
        tempfile.TemporaryDirectory(prefix="stimlab-") as directory,
        closing(Backend.open_temporary(settings, Path(directory))) as backend,
    ):
        yield backend
