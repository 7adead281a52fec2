"""stimlab serve and stimlab worker."""

from contextlib import ExitStack, closing
from typing import Annotated

import typer

from stimlab.cli.flags import DeviceOption
lazy from stimlab.embedded import run_embedded_worker
lazy from stimlab.service.backend import Backend
lazy from stimlab.service.settings import Settings
lazy from stimlab.service.web.server import Server
lazy from stimlab.terminal import exit_on_sigterm, print_message, start_logging
lazy from stimlab.workers.process import run_worker_process


def run_server(
    host: Annotated[
        str, typer.Option(help="An address other than loopback requires a user account.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 selects a free port.")] = 8000,
    device: DeviceOption = None,
) -> None:
    """Serve the pages and the API. It also scores jobs, unless STIMLAB_BROKER_URL is set."""
    start_logging()
    exit_on_sigterm(0)
    with ExitStack() as stack:
        backend = stack.enter_context(closing(Backend.open(Settings.load(device))))
        server = Server(backend, host, port)
        if backend.broker.is_embedded:
            stack.enter_context(run_embedded_worker(backend, preload_ensemble=True))
        print_message(f"stimlab is ready at {server.url} (open it in a browser). Ctrl-C stops it.")
        server.run()


def run_worker(device: DeviceOption = None) -> None:
    """Score a lab server's jobs on one device."""
    start_logging()
    run_worker_process(Settings.load(device))
