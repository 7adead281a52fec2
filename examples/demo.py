"""Start the service, then upload stimuli, poll the job and download its results over HTTP."""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

import httpx
import pandas as pd

STIMULI_PATH = Path(__file__).with_name("predictability.csv")
RESULTS_PATH = Path("demo-results.csv")


def score_stimuli(http: httpx.Client) -> str:
    """Submit the stimuli, wait for the job, and return its URL path."""
    print(f"Uploading {STIMULI_PATH.name}")
    files = {"file": (STIMULI_PATH.name, STIMULI_PATH.read_bytes())}
    job_path = http.post("/api/v1/jobs", files=files).raise_for_status().headers["Location"]
    while True:
        job = http.get(job_path, params={"wait": 5}).json()
        if job["status"] not in ("queued", "running"):
            return job_path
        print(f"  {job['progress']:.0%}")


def show_results(http: httpx.Client, job_path: str) -> None:
    response = http.get(f"{job_path}/results.csv", params={"level": "region"}).raise_for_status()
    RESULTS_PATH.write_bytes(response.content)

    targets = pd.read_csv(RESULTS_PATH).query("region == 'target'")
    by_stimulus = targets.groupby(["item", "condition", "sentence"])
    surprisals = by_stimulus.bare_surprisal.agg(["mean", "std"]).reset_index()
    print(f"\nSurprisal at the target, in bits: mean ± SD of {targets.model.nunique()} LSTMs\n")
    for row in surprisals.head(8).itertuples():
        print(f"  {row.mean:5.1f} ± {row.std:.1f}  {row.sentence}")
    report = http.get(f"{job_path}/report").json()
    print("", *report["summary"], sep="\n")
    print(f"\nEvery item and model is in {RESULTS_PATH}. For your own stimuli, run: make serve")


def read_server_url(log_lines: Iterable[str]) -> str:
    """Echo the server's log until it gives the URL."""
    for line in log_lines:
        if match := re.search(r"ready at (\S+)", line):
            return match[1]
        print(line, end="", file=sys.stderr)
    sys.exit("The service did not start.")


def main() -> None:
    command = [sys.executable, "-m", "stimlab", "serve", "--port", "0"]
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith("STIMLAB_")
    }
    with (
        tempfile.TemporaryDirectory() as home_directory,
        subprocess.Popen(
            command,
            env=environment | {"STIMLAB_HOME": home_directory},
            stderr=subprocess.PIPE,
            text=True,
        ) as server,
    ):
        try:
            url = read_server_url(server.stderr or ())
            print(f"Started the service at {url}")
            with httpx.Client(base_url=url, timeout=60, trust_env=False) as http:
                show_results(http, score_stimuli(http))
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
