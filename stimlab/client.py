"""A Python client for the HTTP API."""

import json
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

import httpx
lazy import pandas as pd

from stimlab import dataframes
from stimlab.dataframes import Stimuli
from stimlab.errors import JobFailedError, Remedy, StimlabError, UnavailableError
from stimlab.file_output import RESULT_FORMATS, get_output_format, write_output
from stimlab.installation import follow_installation
from stimlab.service.notices import Notice
from stimlab.service.options import (
    Download,
    JobOptions,
    resolve_download,
    split_options,
    to_form_values,
)
from stimlab.terminal import follow_job, is_unfinished
lazy from stimlab.embedded import open_temporary_backend, run_embedded_worker
lazy from stimlab.list_output import read_list_archive, write_list_files
lazy from stimlab.service.revision.suggestion_output import (
    SUGGESTION_COLUMNS,
    list_suggestion_notices,
    list_suggestion_rows,
)
lazy from stimlab.service.revision.suggestion_schemas import Suggestions
lazy from stimlab.service.settings import Settings
lazy from stimlab.service.stimuli.reader import read_stimuli
lazy from stimlab.service.web.app import create_app

_ERROR_CLASS_BY_STATUS: dict[int, type[StimlabError]] = {
    error_class.status: error_class
    for error_class in StimlabError.__subclasses__()
    if error_class.status != StimlabError.status
}
# A reverse proxy returns these while the server restarts.
_ERROR_CLASS_BY_STATUS[HTTPStatus.BAD_GATEWAY] = UnavailableError
_ERROR_CLASS_BY_STATUS[HTTPStatus.GATEWAY_TIMEOUT] = UnavailableError

_RECONNECT_TIMEOUT_SECONDS = 120  # how long `Job.wait` retries an unavailable server or database
_LONG_POLL_SECONDS = 1.0
_MIN_POLL_INTERVAL_SECONDS = 0.5
_JOBS_PER_PAGE = 1000


class Client:
    """A connection to the server at `url`. `token` defaults to STIMLAB_TOKEN."""

    def __init__(self, url: str = "http://127.0.0.1:8000", token: str | None = None) -> None:
        token = (token or os.environ.get("STIMLAB_TOKEN", "")).strip()
        self.url = url.rstrip("/")
        if not self.url.startswith(("http://", "https://")):
            raise StimlabError(f'"{url}" is not a server URL. Start it with https://.')
        self._http = httpx.Client(
            headers={"Authorization": f"Bearer {quote(token)}"} if token else {},
            timeout=httpx.Timeout(600, connect=10),
        )

    @classmethod
    @contextmanager
    def local(cls, device: str | None = None) -> Iterator[Self]:
        """Run the service in this process, without a port: `with Client.local() as client`.

        Its jobs are deleted when the block exits.
        """
        with (
            open_temporary_backend(Settings.load(device)) as backend,
            cls("http://localhost") as client,
        ):
            client._http.close()
            client._http = httpx.Client(transport=httpx.WSGITransport(create_app(backend)))
            with run_embedded_worker(backend):
                yield client

    @staticmethod
    def read(path: str | os.PathLike[str], **options: Any) -> pd.DataFrame:
        """Parse the file at `path` as a job would, without uploading it. Every cell is a string."""
        with dataframes.open_upload(path) as upload:
            job_options = JobOptions.from_values(options)
            table = read_stimuli(upload.name, upload.file, job_options, Settings.load()).table
        return pd.DataFrame(table.rows, columns=table.columns)

    def __repr__(self) -> str:
        return f"<stimlab.Client {self.url}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def submit(self, stimuli: Stimuli, **options: Any) -> Job:
        """Submit a file, a DataFrame or a list of sentences, with the options of `POST /jobs`."""
        return Job(self, self._upload_stimuli("/jobs", stimuli, options))

    def score(self, stimuli: Stimuli, *, progress: bool = True, **options: Any) -> pd.DataFrame:
        """Submit a job and return its results. `options` are those of `stimlab.score`."""
        job_options, download = split_options(options, Download)
        job = self.submit(stimuli, **job_options.get_explicit_values())
        job.wait(progress=progress)
        return job.results(**resolve_download(job_options, download).get_explicit_values())

    def check(self, stimuli: Stimuli, **options: Any) -> dict[str, Any]:
        """Return how `stimuli` are parsed and which words are unknown. Nothing is stored."""
        return self._upload_stimuli("/checks", stimuli, options)

    def job(self, job_id: str) -> Job:
        """Return the job whose id is `job_id`."""
        return Job(self, self._request_json("GET", f"/jobs/{quote(job_id, safe='')}"))

    def jobs(self) -> list[Job]:
        """Return the user's jobs, newest first."""
        jobs: list[Job] = []
        cursor = ""
        while cursor is not None:
            query = {"limit": _JOBS_PER_PAGE, "after": cursor}
            page = self._request_json("GET", "/jobs", params=query)
            jobs.extend(Job(self, state) for state in page["jobs"])
            cursor = page["next"]
        return jobs

    def ensembles(self) -> list[dict[str, Any]]:
        """Return a description of each ensemble on the server."""
        return list(self._request_json("GET", "/ensembles")["ensembles"])

    def list_catalog(self) -> list[dict[str, Any]]:
        """Return the ensembles that can be installed by name, with their sizes and licences."""
        return list(self._request_json("GET", "/catalog")["ensembles"])

    def install_ensemble(self, name: str, *, progress: bool = True) -> None:
        """Install an ensemble of the catalog on a personal server, and wait until it is ready."""
        self._request_json("POST", f"/catalog/{quote(name, safe='')}/install")
        follow_installation(name, self.list_catalog, progress)

    def _upload_stimuli(
        self, path: str, stimuli: Stimuli, options: Mapping[str, Any]
    ) -> dict[str, Any]:
        with dataframes.open_upload(stimuli) as upload:
            files = {"file": (upload.name, upload.file)}
            form_values = to_form_values({**upload.options, **options})
            return self._request_json("POST", path, files=files, data=form_values)

    def _request_json(self, method: str, path: str, **request_options: Any) -> dict[str, Any]:
        body = b"".join(self._stream_response(method, path, **request_options))
        try:
            return dict(json.loads(body or b"{}"))
        except ValueError, TypeError:
            raise StimlabError(
                f"{self.url} did not return a JSON object. Check that it is a stimlab server."
            ) from None

    def _stream_response(self, method: str, path: str, **request_options: Any) -> Iterator[bytes]:
        url = f"{self.url}/api/v1{path}"
        try:
            with self._http.stream(method, url, **request_options) as response:
                if not response.is_success:
                    response.read()
                    raise _create_error(response)
                try:
                    yield from response.iter_bytes()
                except httpx.TransportError as error:
                    raise UnavailableError(
                        f"The download from {self.url} was interrupted ({error}). Try again."
                    ) from None
        except (httpx.TransportError, httpx.InvalidURL) as error:
            raise UnavailableError(
                f"{self.url} cannot be reached ({error}). "
                "Check the URL, and that the server is running."
            ) from None


class Job:
    """A job on a server. `state` is the server's latest JSON description of it."""

    def __init__(self, client: Client, state: dict[str, Any]) -> None:
        self.client = client
        self.state = state
        self.id: str = state["id"]
        self._path = f"/jobs/{self.id}"

    def __repr__(self) -> str:
        return f"<stimlab.Job {self.id}: {self.state['file_name']}, {self.status}>"

    @property
    def status(self) -> str:
        return str(self.state["status"])

    @property
    def warnings(self) -> list[dict[str, Any]]:
        return list(self.state["warnings"])

    def refresh(self, wait: float = 0) -> Self:
        """Update `state`, after waiting up to `wait` seconds for the job to end."""
        self.state = self.client._request_json("GET", self._path, params={"wait": wait})
        return self

    def wait(self, timeout: float | None = None, progress: bool = True) -> Self:
        """Block until the job is done. An unavailable server is retried for two minutes.

        Raises JobFailedError if the job fails or is cancelled, and TimeoutError after `timeout`
        seconds. A timeout does not cancel the job.
        """
        last_response_time = time.monotonic()
        deadline = float("inf") if timeout is None else last_response_time + timeout

        def poll_state() -> dict[str, Any]:
            nonlocal last_response_time
            request_time = time.monotonic()
            remaining_seconds = max(0, deadline - request_time)
            try:
                self.refresh(wait=min(_LONG_POLL_SECONDS, remaining_seconds))
                last_response_time = time.monotonic()
            except UnavailableError:
                if request_time - last_response_time > _RECONNECT_TIMEOUT_SECONDS:
                    raise
            if is_unfinished(self.state):
                if remaining_seconds == 0:
                    raise TimeoutError(
                        f"Job {self.id} is still {self.status} after timeout={timeout} seconds."
                    )
                next_request_time = min(request_time + _MIN_POLL_INTERVAL_SECONDS, deadline)
                time.sleep(max(0, next_request_time - time.monotonic()))
            return self.state

        follow_job(poll_state, progress)
        return self

    def results(self, **options: Any) -> pd.DataFrame:
        """Wait for the job, and return its results.

        `options` are level, average, model, unknown, covariates and lags.
        """
        frame = dataframes.load_results(self.stream("results.parquet", **options), self.state)
        dataframes.emit_warnings(map(Notice.model_validate, self.warnings))
        return frame

    def continuations(self, **options: Any) -> pd.DataFrame:
        """Return the most probable continuations. The job must have been submitted with top_k."""
        return self.results(level="continuation", **options)

    def vectors(self, **options: Any) -> dict[str, Any]:
        """Return the hidden states. The job must have been submitted with vectors=True."""
        return dataframes.load_arrays(self.stream("vectors.npz", **options))

    def report(self, **options: Any) -> dict[str, Any]:
        """Return the report. `options` are factors, item, correlate, model, unknown, language."""
        return dict(json.loads(b"".join(self.stream("report", **options))))

    def save(self, path: str | os.PathLike[str], **options: Any) -> None:
        """Write the results (.csv, .xlsx, .parquet), the report (.html), .npz or a .zip bundle."""
        output_path = Path(path).expanduser()
        output_format = get_output_format(output_path, [*RESULT_FORMATS, "html"])
        resource_by_format = {"html": "report.html", "npz": "vectors.npz", "zip": "bundle.zip"}
        resource = resource_by_format.get(output_format, f"results.{output_format}")
        write_output(self.stream(resource, **options), output_path)

    def save_plot(self, plot: str, path: str | os.PathLike[str], **options: Any) -> None:
        """Write `plot` (means, words, items, correlation, ensembles or response) as .svg or .png.

        `options` are measure, region, ensemble and those of `report`.
        """
        output_path = Path(path).expanduser()
        output_format = get_output_format(output_path, ["svg", "png"])
        resource = f"plots/{quote(plot, safe='')}.{output_format}"
        write_output(self.stream(resource, **options), output_path)

    def save_file(self, path: str | os.PathLike[str]) -> None:
        """Write the stimulus file that the job was submitted with."""
        chunks = self.client._stream_response("GET", f"{self._path}/file")
        write_output(chunks, Path(path).expanduser())

    def suggest_targets(self, **options: Any) -> pd.DataFrame:
        """Return matched replacements for the targets. `options` are those of `stimlab suggest`.

        Each item without a suggestion causes a warning. The result's `attrs` name the ensemble.
        """
        suggestions = self.wait_for_suggestions(**options)
        frame = pd.DataFrame(list_suggestion_rows(suggestions), columns=SUGGESTION_COLUMNS)
        attributes: dict[Any, Any] = suggestions.model_dump(
            mode="json", exclude={"status", "job", "items"}
        )
        frame.attrs = attributes
        dataframes.emit_warnings(list_suggestion_notices(suggestions))
        return frame

    def wait_for_suggestions(self, **options: Any) -> Suggestions:
        """Return the API's response, once the server has scored the candidates."""
        while True:
            content = b"".join(self.stream("suggestions", **options))
            suggestions = Suggestions.model_validate_json(content)
            if suggestions.job is None or suggestions.status == "done":
                return suggestions
            candidate_job = Job(self.client, suggestions.job.model_dump(mode="json"))
            try:
                candidate_job.wait()
            except JobFailedError, KeyboardInterrupt, SystemExit:
                with suppress(StimlabError):
                    candidate_job.delete()
                raise

    def replace_targets(self, replacements: pd.DataFrame | list[dict[str, Any]]) -> Job:
        """Submit the job's file with new targets, and return the new job, which has that file.

        Each of `replacements` has an item, a condition and a word, as `suggest_targets` gives.
        """
        records = pd.DataFrame(replacements).filter(["item", "condition", "word"]).fillna("")
        body = {"replacements": records.astype(str).to_dict("records")}
        path = f"{self.wait()._path}/revisions"
        return Job(self.client, self.client._request_json("POST", path, json=body))

    def select_items(self, count: int, **options: Any) -> pd.DataFrame:
        """Return the file's rows for the `count` best-matched items. Every cell is a string.

        `options` are those of `stimlab select`. The result's `attrs` hold the balance.
        """
        selection = json.loads(b"".join(self.stream("selection", count=count, **options)))
        frame = pd.DataFrame(selection.pop("rows"), columns=selection.pop("columns"))
        frame.attrs = selection
        dataframes.emit_warnings(map(Notice.model_validate, selection["warnings"]))
        return frame

    def compare_with(self, old: Job | str, **options: Any) -> dict[str, Any]:
        """Return what changed since `old`, a job or its id. `options` are those of `report`."""
        old_job = (self.client.job(old) if isinstance(old, str) else old).wait()
        return dict(json.loads(b"".join(self.stream("comparison", old=old_job.id, **options))))

    def save_lists(
        self, directory: str | os.PathLike[str], fillers: Stimuli | None = None, **options: Any
    ) -> dict[str, Any]:
        """Write Latin-square lists, and return their summary, without waiting for the job.

        `options` are those of `stimlab lists`, of which format is required.
        """
        files = read_list_archive(self.stream_lists(fillers, **options))
        summary = write_list_files(files, Path(directory).expanduser())
        dataframes.emit_warnings(summary.warnings)
        return summary.model_dump(mode="json")

    def stream_lists(self, fillers: Stimuli | None = None, **options: Any) -> Iterator[bytes]:
        """Return the bytes of lists.zip."""
        path = f"{self._path}/lists.zip"
        values = to_form_values(options)
        if fillers is None:
            yield from self.client._stream_response("GET", path, params=values)
            return
        with dataframes.open_upload(fillers) as upload:
            files = {"fillers": (upload.name, upload.file)}
            yield from self.client._stream_response("POST", path, files=files, data=values)

    def get_design(self) -> dict[str, Any]:
        """Return the report options that are saved with the job."""
        return self.client._request_json("GET", f"{self._path}/design")

    def save_design(self, **options: Any) -> None:
        """Save `options` of `report` as the defaults of the job's reports, plots and downloads."""
        self.client._request_json("PUT", f"{self._path}/design", json=to_form_values(options))

    def stream(self, resource: str, **options: Any) -> Iterator[bytes]:
        """Wait for the job, and return the bytes of `resource`, such as "results.csv"."""
        if self.status != "done":
            self.wait()
        query = to_form_values(options)
        return self.client._stream_response("GET", f"{self._path}/{resource}", params=query)

    def cancel(self) -> None:
        """Stop the job, and discard its partial results."""
        self.state = self.client._request_json("POST", f"{self._path}/cancel")

    def delete(self) -> None:
        """Remove the job from the server, with its stimuli and results."""
        self.client._request_json("DELETE", self._path)


def _create_error(response: httpx.Response) -> StimlabError:
    error_class = _ERROR_CLASS_BY_STATUS.get(response.status_code, StimlabError)
    if response.headers.get("Content-Type", "").startswith("application/problem+json"):
        problem = response.json()
        remedies = [Remedy(**remedy) for remedy in problem.get("remedies", [])]
        return error_class(problem["detail"], *remedies)
    message = (
        f"The server returned HTTP {response.status_code} {response.reason_phrase}, "
        "which is not a stimlab response."
    )
    if response.has_redirect_location:
        message += f" It redirects to {response.headers['Location']}."
    return error_class(message)
