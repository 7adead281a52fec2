"""Run stimlab's commands and servers as subprocesses, and call the HTTP API."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import httpx

from stimlab.service.settings import Settings

type Environment = Mapping[str, object]

# A process inherits its parent's peak memory, so this small script is each command's parent.
_MEASUREMENT_SCRIPT = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class ResourceUsage(NamedTuple):
    duration: float  # in seconds
    peak_kibibytes: float

    @property
    def peak_gigabytes(self) -> float:
        return self.peak_kibibytes * 1024 / 1e9


def measure_command(home: Path, *arguments: object, program: str = "-mstimlab") -> ResourceUsage:
    """Run `python PROGRAM ARGUMENTS` with STIMLAB_HOME set to `home`."""
    process = subprocess.run(
        [sys.executable, "-c", _MEASUREMENT_SCRIPT, sys.executable, program, *map(str, arguments)],
        env=os.environ | {"STIMLAB_HOME": str(home)},
        capture_output=True,
    )
    assert process.returncode == 0, process.stderr
    return ResourceUsage(*map(float, process.stdout.split()))


@contextmanager
def run_process(
    arguments: list[str],
    environment: Environment,
    module: str = "stimlab",
    checkout: Path | None = None,
) -> Iterator[tuple[int, str]]:
    """Wait until the command logs that it is ready, and yield its process id and its log.

    If `checkout` is set, the command runs the code in that directory.
    """
    variables = {
        name: value for name, value in os.environ.items() if not name.startswith("STIMLAB_")
    }
    variables |= {name: str(value) for name, value in environment.items()}
    with tempfile.NamedTemporaryFile("w+") as log_file:
        command = [sys.executable, "-m", module, *arguments]
        process = subprocess.Popen(command, env=variables, stderr=log_file, cwd=checkout)
        try:
            while "ready" not in (log_text := Path(log_file.name).read_text()):
                assert process.poll() is None, log_text
                time.sleep(0.05)
            yield process.pid, log_text
        finally:
            process.terminate()
            process.wait()


@contextmanager
def run_server(
    environment: Environment, checkout: Path | None = None
) -> Iterator[tuple[int, httpx.Client]]:
    """Yield the process id of `stimlab serve`, and a client for it."""
    with run_process(["serve", "--port", "0"], environment, checkout=checkout) as (pid, log_text):
        url = log_text.partition("ready at ")[2].split()[0]
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=None)
        with httpx.Client(base_url=url, timeout=600, limits=limits, trust_env=False) as http:
            yield pid, http


@contextmanager
def run_temporary_server() -> Iterator[httpx.Client]:
    """Serve the user's ensembles with a temporary database."""
    with tempfile.TemporaryDirectory() as home:
        environment = {"STIMLAB_HOME": home, "STIMLAB_ENSEMBLES_DIR": Settings().store.root}
        with run_server(environment) as (_, http):
            yield http


def submit_job(http: httpx.Client, content: str, **options: Any) -> str:
    """Return the new job's URL."""
    response = http.post("/api/v1/jobs", files={"file": content.encode()}, data=options)
    return response.raise_for_status().headers["Location"]


def wait_for_job(http: httpx.Client, job_url: str) -> None:
    while (status := http.get(f"{job_url}?wait=60").raise_for_status().json()["status"]) != "done":
        assert status in ("queued", "running"), status


def run_job(http: httpx.Client, content: str, **options: Any) -> str:
    """Return the job's URL once it has finished."""
    job_url = submit_job(http, content, **options)
    wait_for_job(http, job_url)
    return job_url


def download_resource(http: httpx.Client, url: str) -> int:
    """Stream the response without keeping it, and return its line count."""
    with http.stream("GET", url) as response:
        return sum(chunk.count(b"\n") for chunk in response.raise_for_status().iter_bytes())


def score_to_csv(http: httpx.Client, content: str, **options: Any) -> bytes:
    job_url = run_job(http, content, **options)
    return http.get(f"{job_url}/results.csv").raise_for_status().content
