"""The production HTTP server, built on waitress."""

import inspect
import logging
import os
import sys
import threading
from functools import cached_property
from typing import Any

from waitress.channel import HTTPChannel
from waitress.server import create_server
from waitress.task import ErrorTask, WSGITask
from waitress.utilities import RequestEntityTooLarge

from stimlab.errors import StimlabError
from stimlab.service import accounts
from stimlab.service.backend import Backend
from stimlab.service.jobs.deletion import purge_jobs
from stimlab.service.settings import Settings
from stimlab.service.web import errors
from stimlab.service.web.admission import MAX_WAITING_REQUESTS
from stimlab.service.web.app import MAX_FORM_OVERHEAD_BYTES, MAX_LONG_POLLS, create_app
from stimlab.service.web.peer import find_peer_uid
from stimlab.service.web.security import IS_OWNER_KEY, is_loopback, list_public_hosts

# Long polls and requests that wait for memory can never occupy every thread.
_MAX_THREADS = MAX_LONG_POLLS + 2 * MAX_WAITING_REQUESTS + 32
_SWITCH_INTERVAL_SECONDS = 0.001

logger = logging.getLogger(__name__)


class Server:
    """Binds `host` and `port` on construction. `port=0` selects a free port, which `url` gives."""

    def __init__(self, backend: Backend, host: str, port: int) -> None:
        allow_remote = not is_loopback(host)
        if not accounts.list_users(backend.database):
            _check_private(host, backend.settings)
        backend.database.reserve_disk_space()
        purge_jobs(backend.database)  # the previous process may have been stopped in a deletion
        if host == "localhost":
            host = "127.0.0.1"
        # Waitress reads an oversized upload up to this size before the app rejects it, because
        # most clients miss a response that arrives while they are still sending.
        max_body_bytes = 4 * backend.settings.max_file_bytes + MAX_FORM_OVERHEAD_BYTES
        try:
            waitress_server: Any = create_server(
                create_app(backend, allow_remote),
                host=host,
                port=port,
                ident="stimlab",
                connection_limit=900,
                asyncore_use_poll=True,
                channel_request_lookahead=1,  # keep reading, to detect a disconnection
                max_request_body_size=max_body_bytes,
                # A slow client's download is buffered in a temporary file, and occupies no thread.
                outbuf_high_watermark=2**34,
                **_select_threading_options(),
            )
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", error)
            raise StimlabError(
                f"Cannot listen on {host}:{port} ({cause}). Choose another with --host or --port."
            ) from None
        # A host name with several addresses gives a MultiSocketServer, which has neither attribute.
        if hasattr(waitress_server, "effective_port"):
            waitress_server.channel_class = _create_channel_class(backend.settings.max_file_mb)
            port = waitress_server.effective_port
        self._waitress_server = waitress_server
        self.url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    def run(self) -> None:
        """Serve requests until KeyboardInterrupt or SystemExit is raised."""
        # A light request takes the GIL after each of its many system calls. Beside heavy requests,
        # it waits for at least one switch interval each time.
        sys.setswitchinterval(_SWITCH_INTERVAL_SECONDS)
        self._waitress_server.run()


def _check_private(host: str, settings: Settings) -> None:
    """Raise unless only this machine can reach the server, which has no accounts."""
    exposures = [f"STIMLAB_ALLOWED_HOSTS={name}" for name in list_public_hosts(settings)]
    if not is_loopback(host):
        exposures = [f"--host {host}"]
    if exposures:
        raise StimlabError(
            f"With {exposures[0]}, anyone who can reach this machine could read its jobs. "
            "Add a user first: stimlab users add NAME"
        )
    if sys.platform != "linux":
        logger.warning(
            "every user of this machine can read the server's jobs, until you add an account "
            "with `stimlab users add NAME`"
        )


class _ThreadPerRequestDispatcher:
    """A waitress task dispatcher that starts a thread for each request.

    Waitress's thread pool rotates through its threads, and each retains the memory that it used.
    """

    def __init__(self, max_threads: int) -> None:
        self._semaphore = threading.Semaphore(max_threads)

    def add_task(self, channel: HTTPChannel) -> None:
        threading.Thread(target=self._serve_request, args=[channel], daemon=True).start()

    def shutdown(self) -> None:
        """Wait for nothing: each request is one transaction, so interrupting it is safe."""

    def _serve_request(self, channel: HTTPChannel) -> None:
        with self._semaphore:
            channel.service()


def _select_threading_options() -> dict[str, Any]:
    """Use the private `_dispatcher` argument of `create_server` if it exists, or else `threads`."""
    if "_dispatcher" in inspect.signature(create_server).parameters:
        return {"_dispatcher": _ThreadPerRequestDispatcher(_MAX_THREADS)}
    logger.warning(
        "this version of waitress does not accept _dispatcher; falling back to threads=%d, "
        "which retains more memory",
        _MAX_THREADS,
    )
    return {"threads": _MAX_THREADS}


def _create_channel_class(max_file_mb: float) -> type[HTTPChannel]:
    """Return a channel class that identifies its peer, and sends errors as problem details."""

    class PeerTask(WSGITask):
        def get_environment(self) -> Any:
            channel: Any = self.channel
            environment = super().get_environment()
            environment[IS_OWNER_KEY] = lambda: channel.is_owner
            return environment

    class ProblemTask(ErrorTask):
        def execute(self) -> None:
            error: Any = self.request.error  # type: ignore[attr-defined]
            if isinstance(error, RequestEntityTooLarge):
                detail = errors.describe_file_size_limit(max_file_mb)
            else:
                detail = error.body
            status_line = f"{error.code} {error.reason}"
            headers = [("Content-Type", errors.PROBLEM_MEDIA_TYPE)]
            body = errors.Problem.from_status(error.code, detail).model_dump_json().encode()
            error.to_response = lambda *_: (status_line, headers, body)
            super().execute()

    class Channel(HTTPChannel):
        task_class = PeerTask
        error_task_class = ProblemTask

        @cached_property
        def is_owner(self) -> bool:
            """Whether the peer is the user who runs this process. Only Linux can tell."""
            if sys.platform != "linux":
                return True
            return self.socket is not None and find_peer_uid(self.socket) == os.geteuid()

    return Channel
