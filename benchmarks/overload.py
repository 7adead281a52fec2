"""Many clients send the heaviest requests to one `stimlab serve` on loopback. It needs Linux.

It exits non-zero unless the server stays under 3 GB with its embedded worker, returns no 500, and
answers /healthz and a small job's status within a second.
"""

import argparse
import os
import random
import re
import signal
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import cycle, islice, product
from pathlib import Path
from statistics import median

import httpx

from benchmarks import materials
from benchmarks.harness import run_job, run_server
from benchmarks.timing import print_measurement, time_call
from stimlab.service.settings import Settings

MAX_GIGABYTES = 3
MAX_LATENCY_SECONDS = 1
ABORT_GIGABYTES = 6  # the server is killed here, so that a regression cannot exhaust the machine
PROBE_INTERVAL_SECONDS = 0.1
CONDITION_COUNT = 36
ITEM_COUNT = 3
REGION_COUNT = 200
ORDINARY_ROW_COUNT = 20_000

type Request = Callable[[float], httpx.Response]  # takes a timeout in seconds


def generate_largest_upload() -> bytes:
    """Return a file at the default limits on both its stimuli and its size."""
    settings = Settings.model_construct()
    generator = random.Random(0)
    sentence_length = settings.max_file_bytes // settings.max_stimuli - 3
    sentences = (
        " ".join(generator.choices(materials.WORDS, k=45))[:sentence_length].rpartition(" ")[0]
        for _ in range(settings.max_stimuli)
    )
    return ("sentence\n" + "".join(f"{sentence}.\n" for sentence in sentences)).encode()


def generate_wide_design() -> str:
    """Items share their sentences, in different conditions, which leaves fewer to score."""
    lines = ["item,condition,sentence\n"]
    for item, condition in product(range(ITEM_COUNT), range(CONDITION_COUNT)):
        generator = random.Random(item + condition)
        text = " / ".join(generator.choices(materials.WORDS, k=REGION_COUNT))
        lines.append(f"{item},c{condition},{text}\n")
    return "".join(lines)


def prepare_requests(http: httpx.Client) -> dict[str, Request]:
    upload = generate_largest_upload()
    wide_job_url = run_job(http, generate_wide_design())
    few_words = materials.WORDS[:5]  # so that most prefixes are shared, and scoring is quick
    ordinary_job_url = run_job(http, materials.generate_factorial(ORDINARY_ROW_COUNT, 0, few_words))

    def submit_upload(timeout: float) -> httpx.Response:
        response = http.post("/api/v1/jobs", files={"file": upload}, timeout=timeout)
        if response.status_code != 202:
            return response
        return http.delete(response.headers["Location"])  # which bounds the disk space

    def create_download(url: str) -> Request:
        def download_resource(timeout: float) -> httpx.Response:
            with http.stream("GET", url, timeout=timeout) as response:
                for _ in response.iter_raw():
                    pass
            return response

        return download_resource

    wide_label = f"{CONDITION_COUNT} conditions x {REGION_COUNT} regions"
    ordinary_label = f"{ORDINARY_ROW_COUNT:,} stimuli"
    return {
        f"upload of {len(upload) / 1e6:.0f} MB, and its deletion": submit_upload,
        f"report of {wide_label}": create_download(f"{wide_job_url}/report"),
        f"plot of {wide_label}": create_download(f"{wide_job_url}/plots/means.png"),
        f"HTML report of {ordinary_label}": create_download(f"{ordinary_job_url}/report.html"),
        f"XLSX of {ordinary_label}": create_download(f"{ordinary_job_url}/results.xlsx"),
    }


def run_client(request: Request, deadline: float) -> list[int]:
    """Repeat `request`, and return the status codes. The last one is abandoned at `deadline`."""
    status_codes = []
    while (timeout := deadline - time.monotonic()) > 0:
        with suppress(httpx.TimeoutException):
            response = request(timeout)
            status_codes.append(response.status_code)
            if response.is_error:
                time.sleep(int(response.headers.get("Retry-After", 1)))
    return status_codes


def read_peak_gigabytes(pid: int) -> float:
    [kibibytes] = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(kibibytes) * 1024 / 1e9


def measure_latencies(
    http: httpx.Client, urls: dict[str, str], pid: int, deadline: float
) -> dict[str, list[float]]:
    latencies = defaultdict(list)
    while time.monotonic() < deadline:
        for label, url in urls.items():
            duration, response = time_call(http.get, url)
            response.raise_for_status()
            latencies[label].append(duration)
        if read_peak_gigabytes(pid) > ABORT_GIGABYTES:
            os.kill(pid, signal.SIGKILL)
            sys.exit(f"The server passed {ABORT_GIGABYTES} GB.")
        time.sleep(PROBE_INTERVAL_SECONDS)
    return latencies


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--clients", type=int, default=20)
    arguments = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as home,
        run_server({"STIMLAB_HOME": home}) as (pid, http),
        ThreadPoolExecutor(arguments.clients) as executor,
    ):
        requests = prepare_requests(http)
        urls = {"/healthz": "/healthz", "status of a small job": run_job(http, "The man ran.")}
        deadline = time.monotonic() + arguments.seconds
        clients = [
            (label, executor.submit(run_client, requests[label], deadline))
            for label in islice(cycle(requests), arguments.clients)
        ]
        latencies = measure_latencies(http, urls, pid, deadline)
        status_codes = defaultdict[str, list[int]](list)
        for label, future in clients:
            status_codes[label] += future.result()
        peak_gigabytes = read_peak_gigabytes(pid)

    for label, codes in status_codes.items():
        counts = [f"{codes.count(code)} x {code}" for code in sorted(set(codes))]
        print_measurement(label, ", ".join(counts) or "none finished")
    for label, durations in latencies.items():
        print_measurement(label, f"median {median(durations):.3f} s, max {max(durations):.3f} s")
    print_measurement("peak memory of the server", f"{peak_gigabytes:.2f} GB")
    if (
        peak_gigabytes > MAX_GIGABYTES
        or any(500 in codes for codes in status_codes.values())
        or max(map(max, latencies.values())) > MAX_LATENCY_SECONDS
    ):
        sys.exit("A limit was exceeded.")


if __name__ == "__main__":
    main()
