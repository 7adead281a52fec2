"""The OpenAPI document, and the columns, arrays and JSON fields of newly submitted jobs."""

import io
from collections import defaultdict
from itertools import product

import httpx
import pyarrow.parquet as pq
import pytest

import stimlab
from tests.compatibility.application import start_server
from tests.compatibility.snapshots import (
    DATA_DIRECTORY,
    SCENARIOS,
    assert_matches_snapshot,
    remove_text_fields,
)

SUBMISSIONS = SCENARIOS | {
    "default_options": {"file": "primes.csv", "job_options": {}},
    "column_conflicts": {"file": "column_conflicts.csv", "job_options": {}},
}
LEVELS = ["stimulus", "region", "word", "token", "continuation"]
COVARIATE_OPTIONS = [{}, {"covariates": True}, {"lags": 2}]


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with (
        start_server(tmp_path_factory.mktemp("formats"), database_url="") as server,
        stimlab.Client(server.url) as client,
    ):
        server.start_worker()
        yield client


@pytest.fixture(scope="module")
def jobs(client):
    submitted_jobs = {
        name: client.submit(DATA_DIRECTORY / "stimuli" / case["file"], **case["job_options"])
        for name, case in SUBMISSIONS.items()
    }
    return {name: job.wait(timeout=120, progress=False) for name, job in submitted_jobs.items()}


def test_openapi_document_matches_snapshot(client):
    document = httpx.get(f"{client.url}/openapi.json").json()
    assert document["info"].pop("version") == stimlab.__version__
    assert_matches_snapshot("openapi", remove_text_fields(document, {"description", "summary"}))


def test_ensemble_hashes_match_snapshot(client):
    hashes = {ensemble["name"]: ensemble["hash"] for ensemble in client.ensembles()}
    assert_matches_snapshot("ensemble_hashes", hashes)


def describe_columns(job, options):
    try:
        content = b"".join(job.stream("results.parquet", **options))
    except stimlab.StimlabError as error:
        return f"HTTP {error.status}"
    return " ".join(f"{field.name}:{field.type}" for field in pq.read_schema(io.BytesIO(content)))


@pytest.mark.parametrize("name", SUBMISSIONS)
def test_result_columns_match_snapshot(jobs, name):
    columns = {}
    for level, average, covariate_options in product(LEVELS, [False, True], COVARIATE_OPTIONS):
        if covariate_options and level not in ("region", "word") and name != "baselines":
            continue  # one job is enough to pin how the other levels treat these options
        options = {"level": level, "average": average, **covariate_options}
        columns[str(httpx.QueryParams(options))] = describe_columns(jobs[name], options)
    assert_matches_snapshot(f"result_columns/{name}", columns)


def test_vector_arrays_match_snapshot(jobs):
    descriptions = {}
    for name, case in SUBMISSIONS.items():
        if case["job_options"].get("vectors"):
            arrays = jobs[name].vectors()
            descriptions[name] = {
                key: f"{array.dtype} {array.shape}" for key, array in arrays.items()
            }
    assert_matches_snapshot("vector_arrays", descriptions)


def describe_fields(*responses):
    """Return the types that occur at each field path in `responses`."""
    types_by_path = defaultdict(set)

    def collect_types(value, path):
        if isinstance(value, dict) and value:
            for key, child in value.items():
                collect_types(child, f"{path}.{key}".lstrip("."))
        elif isinstance(value, list):
            types_by_path[path].add("list")
            for child in value:
                collect_types(child, f"{path}[]")
        else:
            types_by_path[path].add("null" if value is None else type(value).__name__)

    for response in responses:
        collect_types(response, "")
    return {path: " | ".join(sorted(types)) for path, types in sorted(types_by_path.items())}


def test_json_fields_match_snapshot(client, jobs):
    checks = []
    reports = []
    for name, case in SCENARIOS.items():
        stimuli_path = DATA_DIRECTORY / "stimuli" / case["file"]
        checks.append(client.check(stimuli_path, **case["job_options"]))
        reports.append(jobs[name].report(**case["report_options"]))
    with httpx.Client(base_url=client.url) as http:
        fields = {
            "job": describe_fields(*(job.state for job in jobs.values())),
            "job_list": describe_fields(http.get("/api/v1/jobs?limit=1").json() | {"jobs": []}),
            "check": describe_fields(*checks),
            "report": describe_fields(*reports),
            "ensembles": describe_fields(http.get("/api/v1/ensembles").json()),
            "health": describe_fields(http.get("/healthz").json()),
            "error": describe_fields(http.get("/api/v1/jobs/0").json()),
        }
    assert_matches_snapshot("json_fields", fields)
