"""The duration and peak memory (on Linux) of each feature through the CLI, HTTP and the client.

A CLI measurement includes start-up and scoring. HTTP and the client use a warm server, where
downloads, reports and pages are measured on a job that has already finished.
"""

import argparse
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import httpx

import stimlab
from benchmarks import materials
from benchmarks.costs import COST_BENCHMARKS
from benchmarks.harness import (
    ResourceUsage,
    download_resource,
    measure_command,
    run_job,
    run_server,
)
from benchmarks.timing import measure_duration, measure_median_duration
from stimlab.models.store import Store

INTERFACES = ("command", "http", "client")


@dataclass(frozen=True)
class Feature:
    resource: str  # the last segment of its URL under a job, or "check" or "pages"
    query: dict[str, Any] = field(default_factory=dict)
    job_options: dict[str, Any] | None = None  # if set, the measurement includes a new job
    command: str | None = None  # if it is neither `score` nor the name of the resource


FEATURES = {
    "check": Feature("check"),
    "score": Feature("results.csv", job_options={}),
    **{
        f"{level} csv": Feature("results.csv", {"level": level})
        for level in ("stimulus", "region", "word", "token")
    },
    "word parquet": Feature("results.parquet", {"level": "word"}),
    "region xlsx": Feature("results.xlsx", {"level": "region", "average": True}),
    "word average": Feature("results.csv", {"level": "word", "average": True}),
    "report": Feature("report", {"correlate": "rating"}),
    "report html": Feature("report.html"),
    "pages": Feature("pages"),
    "bundle": Feature("bundle.zip"),
    "selection": Feature("selection.csv", {"count": 3, "exclude": "none"}, command="select"),
    "lists": Feature("lists.zip", {"format": "pcibex"}, command="lists"),
    "top-k": Feature("continuations.csv", job_options={"top_k": 10}),
    "vectors": Feature("vectors.npz", job_options={"vectors": True}),
    "adaptation": Feature("results.csv", job_options={"adapt": True}),
    "suite": Feature("report", job_options={}),
}
_LARGE_FILE_FEATURES = [
    name for name in FEATURES if name.endswith(("check", "score", "csv", "parquet"))
]
_LARGE_FILE_ROW_COUNT = 10_000
_COLUMN_WIDTH = 19


@dataclass
class FeatureRunner:
    """Measures features with one ensemble and one server."""

    home: Path
    server_pid: int
    http: httpx.Client
    ensemble: str
    finished_job_url: str = ""  # a job of the CSV file with the default options

    def measure_feature(self, feature: Feature, path: Path, interface: str) -> ResourceUsage | None:
        """Return None if `interface` does not offer `feature`."""
        if feature.resource == "pages" and interface != "http":
            return None
        if interface == "command":
            return self._measure_cli(feature, path)
        needs_finished_job = feature.job_options is None and feature.resource != "check"
        if needs_finished_job and not self.finished_job_url:
            self._score_file(path)
        send_requests = self._call_http_api if interface == "http" else self._call_client
        return self._measure_server(partial(send_requests, feature, path))

    def _measure_cli(self, feature: Feature, path: Path) -> ResourceUsage:
        resource_name, _, extension = feature.resource.partition(".")
        options = {"ensemble": self.ensemble, **feature.query, **(feature.job_options or {})}
        if extension:
            options["output"] = self.home / f"out-{feature.resource}"
        if feature.command == "lists":  # it scores nothing
            del options["ensemble"]
        flags = [_format_flag(name, value) for name, value in options.items()]
        command = resource_name if resource_name in ("check", "report") else "score"
        return measure_command(self.home, feature.command or command, path, *flags)

    def _measure_server(self, send_requests: Callable[[], None]) -> ResourceUsage:
        Path(f"/proc/{self.server_pid}/clear_refs").write_text("5")  # resets the peak memory
        duration = measure_duration(send_requests)
        if duration < 1:
            duration = measure_median_duration(send_requests)
        status = Path(f"/proc/{self.server_pid}/status").read_text()
        return ResourceUsage(duration, int(status.partition("VmHWM:")[2].split()[0]))

    def _call_http_api(self, feature: Feature, path: Path) -> None:
        if feature.resource == "check":
            self.http.post(
                "/api/v1/checks",
                files={"file": path.read_bytes()},
                data={"ensemble": self.ensemble},
            ).raise_for_status()
        elif feature.resource == "pages":
            for tab in ("/report", "/findings", "/stimuli"):
                download_resource(self.http, self.finished_job_url.removeprefix("/api/v1") + tab)
        else:
            job_url = self.finished_job_url
            if feature.job_options is not None:
                job_url = self._score_file(path, **feature.job_options)
            query = httpx.QueryParams(feature.query)
            download_resource(self.http, f"{job_url}/{feature.resource}?{query}")

    def _call_client(self, feature: Feature, path: Path) -> None:
        with stimlab.Client(str(self.http.base_url)) as client:
            if feature.resource == "check":
                client.check(path, ensemble=self.ensemble)
                return
            if feature.job_options is None:
                job = client.job(self.finished_job_url.rpartition("/")[2])
            else:
                job = client.submit(path, ensemble=self.ensemble, **feature.job_options)
            resource_name, _, extension = feature.resource.partition(".")
            if feature.command:
                b"".join(job.stream(feature.resource, **feature.query))
            elif extension in ("xlsx", "html", "zip"):
                job.save(self.home / feature.resource, **feature.query)
            else:
                getattr(job, resource_name)(**feature.query)

    def _score_file(self, path: Path, **options: Any) -> str:
        job_url = run_job(self.http, path.read_text(), ensemble=self.ensemble, **options)
        if not options and path.suffix == ".csv":
            self.finished_job_url = job_url
        return job_url


def _format_flag(name: str, value: object) -> str:
    flag = f"--{name.replace('_', '-')}"
    return flag if value is True else f"{flag}={value}"


def _format_cell(usage: ResourceUsage | None) -> str:
    if usage is None:
        return "–".rjust(_COLUMN_WIDTH)
    return f"{usage.duration:8.2f} s {usage.peak_gigabytes:5.2f} GB"


def measure_features(
    home: Path, row_count: int, model_count: int, selected_names: list[str], interfaces: list[str]
) -> None:
    is_large_file = row_count >= _LARGE_FILE_ROW_COUNT
    content = materials.generate_minimal_pairs(row_count, seed=row_count)
    csv_path = home / "stimuli.csv"
    csv_path.write_text(content)
    suite_path = home / "suite.json"
    if not is_large_file:
        suite_path.write_text(materials.convert_to_suite(content))

    title = f"{row_count:,} rows, {model_count} models"
    print(f"\n{title:<26}", *(interface.rjust(_COLUMN_WIDTH) for interface in interfaces))
    ensemble = f"starter-{model_count}"
    with run_server({"STIMLAB_HOME": home, "STIMLAB_DEFAULT_ENSEMBLE": ensemble}) as (pid, http):
        runner = FeatureRunner(home, pid, http, ensemble)
        for name in _LARGE_FILE_FEATURES if is_large_file else FEATURES:
            if name not in selected_names:
                continue
            path = suite_path if name == "suite" else csv_path
            usages = [
                runner.measure_feature(FEATURES[name], path, interface) for interface in interfaces
            ]
            print(f"  {name:<24}", *map(_format_cell, usages), flush=True)


def main() -> None:
    all_names = [*FEATURES, *COST_BENCHMARKS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[10, 1000, 100_000])
    parser.add_argument("--models", type=int, nargs="+", default=[5, 25])
    parser.add_argument("--through", nargs="+", default=INTERFACES, choices=INTERFACES)
    parser.add_argument("--only", nargs="+", default=all_names, choices=all_names)
    parser.add_argument("--skip", nargs="+", default=[], choices=all_names)
    arguments = parser.parse_args()
    selected_names = [name for name in arguments.only if name not in arguments.skip]
    warnings.simplefilter("ignore", stimlab.StimlabWarning)
    with tempfile.TemporaryDirectory() as directory:
        home = Path(directory)
        for name in selected_names:
            if name in COST_BENCHMARKS:
                COST_BENCHMARKS[name](home)
        if FEATURES.keys().isdisjoint(selected_names):
            return
        for model_count in arguments.models:
            materials.add_starter_copies(Store(home / "ensembles"), model_count)
            for row_count in arguments.rows:
                if row_count < _LARGE_FILE_ROW_COUNT or model_count == min(arguments.models):
                    measure_features(
                        home, row_count, model_count, selected_names, arguments.through
                    )


if __name__ == "__main__":
    main()
