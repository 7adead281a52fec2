"""The --server option."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from stimlab.errors import StimlabError
from stimlab.service.options import JobOptions
lazy from stimlab.client import Client, Job
lazy from stimlab.terminal import print_message


@contextmanager
def submit_remote_job(
    server_url: str, input_path: Path, options: JobOptions, device: str | None
) -> Iterator[Job]:
    """Submit a job, which stays on the server. It is cancelled if the block is interrupted."""
    if device:
        raise StimlabError(
            f"--device {device} cannot be combined with --server, because the server's workers "
            "have their own devices. Remove --device."
        )
    with Client(server_url) as client:
        job = client.submit(input_path, **options.get_explicit_values())
        print_message(f"The job is at {client.url}/jobs/{job.id}")
        try:
            yield job
        except KeyboardInterrupt, SystemExit:
            with suppress(StimlabError):
                job.cancel()
            raise
