import re
import shutil
import time
from concurrent import futures
from contextlib import closing
from dataclasses import replace

import pytest
import sqlalchemy as sql
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from werkzeug.http import parse_options_header

from stimlab import __version__
from stimlab.embedded import run_embedded_worker
from stimlab.errors import NotFoundError, StimlabError
from stimlab.models.store import Store
from stimlab.service import accounts
from stimlab.service.backend import Backend
from stimlab.service.db import job_metadata
from stimlab.service.db.schema import metadata
from stimlab.service.ensembles import remove_ensemble
from stimlab.service.options import Download, JobOptions
from stimlab.service.results.reader import ResultReader
from stimlab.service.results.table import ResultTable
from stimlab.service.web import app
from tests.service.conftest import Api

STIMULI_CSV = "item,sentence\n1,The chef chopped the onion.\n2,The boy will crush the box.\n"
JOB_ROUTES = [("GET", ""), ("GET", "/results.csv"), ("POST", "/cancel"), ("DELETE", "")]


def count_stored_rows(api):
    tables = [
        table for table in metadata.tables.values() if table.name not in ("workers", "installation")
    ]
    count_query = sql.select(sql.func.count())
    with api.backend.database.read() as connection:
        return sum(connection.scalar(count_query.select_from(table)) for table in tables)


def execute_sql(api, statement, **parameters):
    with api.backend.database.write() as connection:
        connection.execute(sql.text(statement), parameters)


def assert_problem(response, status_code, expected_detail):
    assert (response.status_code, response.mimetype) == (status_code, "application/problem+json")
    assert response.json["status"] == status_code
    assert expected_detail in response.json["detail"]


def override_settings(api, **overrides):
    """Return a client of a new app that shares the database of `api`."""
    settings = api.backend.settings.model_copy(update=overrides)
    return type(api)(replace(api.backend, settings=settings))


def test_submitted_job_finishes_with_provenance_and_results(api, ensembles):
    response = api.upload(STIMULI_CSV, similarity="cosine")
    assert response.status_code == 202
    job = api.http.get(f"{response.location}?wait=60").json
    expected = {"status": "done", "progress": 1, "eta_seconds": 0, "n_stimuli": 2, "error": None}
    assert {name: job[name] for name in expected} == expected
    provenance = job["provenance"]
    assert provenance["version"] == __version__
    assert provenance["ensemble_hash"] == ensembles.get("tiny").manifest.hash
    assert provenance["device"].startswith(("cpu", "cuda"))
    assert {"similarity": "cosine", "layer": 2}.items() <= provenance["options"].items()

    table = api.table(job["id"])
    assert table.row.tolist() == [1, 1, 1, 2, 2, 2]
    with api.backend.database.read() as connection:
        query = "SELECT surprisal FROM results ORDER BY stimulus, model"
        stored_surprisals = connection.scalars(sql.text(query)).all()
    assert stored_surprisals == pytest.approx(table.surprisal.tolist(), abs=1e-6)


def test_queued_job_has_no_results_and_warns_that_no_worker_is_running(api_without_worker):
    api = api_without_worker
    job_id = api.submit(STIMULI_CSV)
    job = api.job(job_id, wait=0.05)
    assert (job["status"], job["warnings"][0]["code"]) == ("queued", "no_worker")
    assert_problem(api.request("GET", f"/jobs/{job_id}/results.csv"), 409, "still queued")
    health = api.http.get("/healthz").json
    assert (health["status"], health["backlog"]) == ("degraded", {"jobs": 1, "units": 3})
    with run_embedded_worker(api.backend):
        job = api.job(job_id)
        assert (job["status"], job["warnings"]) == ("done", [])
        assert api.http.get("/healthz").json["status"] == "ok"


def test_eta_extrapolates_elapsed_time_while_a_worker_is_running(api_without_worker):
    api = api_without_worker
    job_id = api.submit(STIMULI_CSV)
    assert api.job(job_id, wait=0)["eta_seconds"] is None

    # One fifth took a day, so the rest takes four days. The test's own duration is negligible.
    day_seconds = 86_400
    update = "UPDATE jobs SET status = 'running', cost_done = cost / 5, started_at = :started_at"
    execute_sql(api, update, started_at=time.time() - day_seconds)
    assert api.job(job_id, wait=0)["eta_seconds"] is None

    insert = "INSERT INTO workers VALUES ('worker', 'cpu', :live_until, '99')"
    execute_sql(api, insert, live_until=time.time() + day_seconds)
    job = api.job(job_id, wait=0)
    assert job["progress"] == 0.2
    assert job["eta_seconds"] == pytest.approx(4 * day_seconds, rel=0.01)


def test_long_poll_past_the_limit_returns_immediately_and_cancelling_ends_the_others(
    api_without_worker, monkeypatch
):
    monkeypatch.setattr(app, "MAX_LONG_POLLS", 2)
    api = override_settings(api_without_worker)

    def poll_status(job_id):
        client = api.http.application.test_client()
        return client.get(f"/api/v1/jobs/{job_id}?wait=60").json["status"]

    # The second iteration fails unless the first has released the semaphore.
    for _ in range(2):
        job_id = api.submit(STIMULI_CSV)
        with futures.ThreadPoolExecutor(3) as executor:
            polls = [executor.submit(poll_status, job_id) for _ in range(3)]
            futures.wait(polls, timeout=20, return_when=futures.FIRST_COMPLETED)
            api.request("POST", f"/jobs/{job_id}/cancel")
        assert sorted(poll.result() for poll in polls) == ["cancelled", "cancelled", "queued"]


def test_cancelled_job_has_no_results_and_finished_job_cannot_be_cancelled(api_without_worker):
    api = api_without_worker
    cancelled_id = api.submit(STIMULI_CSV)
    assert api.request("POST", f"/jobs/{cancelled_id}/cancel").json["status"] == "cancelled"
    with run_embedded_worker(api.backend):
        finished_id = api.job(api.submit(STIMULI_CSV))["id"]
    assert_problem(api.download(cancelled_id), 409, "cancelled")
    assert_problem(api.request("POST", f"/jobs/{finished_id}/cancel"), 409, "already ended")


def test_deleting_a_job_erases_its_data(api):
    job_id = api.job(api.submit("sentence\nThe unpublishable chef."))["id"]
    assert api.request("DELETE", f"/jobs/{job_id}").status_code == 204
    assert count_stored_rows(api) == 0
    for database_file in api.backend.settings.home.glob("stimlab.db*"):
        assert b"unpublishable" not in database_file.read_bytes()
    for method, suffix in JOB_ROUTES:
        assert_problem(api.request(method, f"/jobs/{job_id}{suffix}"), 404, "no job")


def test_download_raises_if_its_job_is_deleted_between_pages(api, monkeypatch):
    monkeypatch.setattr(job_metadata, "_PAGE_BYTES", 10)
    job_id = api.job(api.submit(STIMULI_CSV))["id"]
    reader = ResultReader.open(api.backend, job_id, None, Download())
    chunks = ResultTable(reader, Download()).iterate_chunks()
    next(chunks)
    api.request("DELETE", f"/jobs/{job_id}")
    with pytest.raises(NotFoundError):
        next(chunks)


@pytest.mark.parametrize(
    ("file_name", "expected"),
    [
        ("pilot.csv", "pilot-word-average.csv"),
        ("Übung 1; 語.csv", "Übung_1_語-word-average.csv"),
        ("().csv", "stimuli-word-average.csv"),
    ],
)
def test_download_is_named_after_the_uploaded_file(shared_api, file_name, expected):
    job_id = shared_api.submit(STIMULI_CSV, name=file_name)
    header = shared_api.download(job_id, level="word", average=True).headers["Content-Disposition"]
    assert header.isascii()
    assert parse_options_header(header) == ("attachment", {"filename": expected})


def test_jobs_are_paginated_newest_first(api_without_worker):
    api = api_without_worker
    submitted_ids = [api.submit(STIMULI_CSV) for _ in range(5)]
    listed_ids = []
    cursor = ""
    while cursor is not None:
        page = api.request("GET", "/jobs", query_string={"limit": 2, "after": cursor}).json
        listed_ids += [job["id"] for job in page["jobs"]]
        cursor = page["next"]
    assert listed_ids == submitted_ids[::-1]
    assert_problem(api.request("GET", "/jobs?after=x"), 422, "after=x")


def test_invalid_upload_reports_the_cause_and_stores_nothing(api_without_worker):
    api = api_without_worker
    for content, options, expected_detail in [
        ("", {}, "empty"),
        ("sentence\n", {}, "empty"),
        ("item,rt\n1,300\n", {}, "no text column"),
        (
            "sentence\nOk.\nThe *blend the mango.",
            {},
            'line 3, column "sentence": the * before "blend"',
        ),
        (STIMULI_CSV, {"ensemble": "nope"}, 'no ensemble "nope"'),
        (STIMULI_CSV, {"ensemble": "../tiny"}, "no ensemble"),
        (STIMULI_CSV, {"simlarity": "cosine"}, 'Did you mean "similarity"?'),
        (STIMULI_CSV, {"unknown": "score"}, "when you download"),
        (STIMULI_CSV, {"similarity": "jaccard"}, "'pearson' or 'cosine'"),
        (STIMULI_CSV, {"layer": "3"}, "layers 1 to 2"),
        (STIMULI_CSV, {"layer": ["1", "2"]}, "2 times"),
        (STIMULI_CSV, {"text": "nope"}, "the columns are item, sentence"),
        (STIMULI_CSV, {"text": "a\0"}, "null character"),
    ]:
        for path in ("/jobs", "/checks"):
            assert_problem(api.upload(content, path, **options), 422, expected_detail)
    assert_problem(api.request("POST", "/jobs"), 422, "no file")
    assert_problem(api.request("POST", "/jobs", data={"file": "a.csv"}), 422, "file=@")
    assert_problem(api.upload(STIMULI_CSV, "/jobs?nope=1"), 422, 'no option "nope"')
    assert count_stored_rows(api) == 0


def test_invalid_requests_return_problem_details(api):
    job_id = api.submit(STIMULI_CSV)
    assert_problem(api.download(job_id, level="phrase"), 422, "level=phrase")
    assert_problem(api.download(job_id, model="nope"), 422, "only model-0")
    assert_problem(api.download(job_id, ensemble="tiny"), 422, "when you submit")
    assert_problem(api.download(job_id, "pdf"), 422, "'csv'")
    assert_problem(api.request("GET", f"/jobs/{job_id}?wait=nan"), 422, "wait")
    assert_problem(api.request("GET", "/jobs/%00"), 404, "no job")
    assert_problem(api.request("GET", "/nope"), 404, "/docs")
    assert_problem(api.request("PUT", "/jobs"), 405, "method")


def test_upload_accepts_query_string_options_and_blank_fields(api):
    job = api.upload(STIMULI_CSV, "/jobs?similarity=cosine", layer="", sheet="").json
    assert api.job(job["id"])["provenance"]["options"]["similarity"] == "cosine"


@pytest.mark.parametrize(
    ("setting", "insufficient_limit", "sufficient_limit"),
    [
        ("max_file_mb", (len(STIMULI_CSV) - 1) / 1e6, (len(STIMULI_CSV) + 0.5) / 1e6),
        ("max_stimuli", 1, 2),
        ("max_words", 5, 6),
        ("max_work", 44, 45),
    ],
)
def test_input_just_over_a_limit_is_rejected(
    api_without_worker, setting, insufficient_limit, sufficient_limit
):
    api = override_settings(api_without_worker, **{setting: insufficient_limit})
    assert_problem(api.upload(STIMULI_CSV), 413, f"STIMLAB_{setting.upper()}")
    assert count_stored_rows(api) == 0
    api = override_settings(api_without_worker, **{setting: sufficient_limit})
    assert api.upload(STIMULI_CSV).status_code == 202


@pytest.mark.parametrize(
    ("headers", "expected_status_code"),
    [
        ({"Host": "localhost:8000", "Origin": "http://localhost:8000"}, 200),
        ({"Host": "[::1]:8000"}, 200),
        ({"Host": "lab.example", "Origin": "https://lab.example"}, 200),
        ({"Host": "other.example"}, 403),
        ({"Host": "localhost.other.example"}, 403),
        ({"Origin": "https://other.example"}, 403),
        ({"Host": "localhost:8000", "Origin": "http://localhost:9000"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_host_and_origin_must_be_allowed(settings, headers, expected_status_code):
    with closing(
        Backend.open(settings.model_copy(update={"allowed_hosts": "lab.example"}))
    ) as backend:
        api = Api(backend)
        assert api.request("GET", "/jobs", headers=headers).status_code == 403  # without accounts
        headers = headers | {
            "Authorization": f"Bearer {accounts.add_user(backend.database, 'ana')}"
        }
        assert api.request("GET", "/jobs", headers=headers).status_code == expected_status_code
        assert (
            api.upload(STIMULI_CSV, "/checks", headers=headers).status_code == expected_status_code
        )


def test_ensemble_can_be_removed_only_after_its_jobs_finish(api_without_worker, tmp_path):
    ensembles_directory = tmp_path / "copied_ensembles"
    shared_directory = api_without_worker.backend.settings.ensembles_dir
    shutil.copytree(shared_directory / "tiny", ensembles_directory / "tiny")
    api = override_settings(api_without_worker, ensembles_dir=ensembles_directory)
    backend = api.backend
    job_id = api.submit(STIMULI_CSV)
    with pytest.raises(StimlabError, match=job_id):
        remove_ensemble(backend.settings, backend.database, "tiny")
    with run_embedded_worker(backend):
        expected = api.download(job_id, level="token")
    assert expected.status_code == 200
    remove_ensemble(backend.settings, backend.database, "tiny")
    assert Store(ensembles_directory).list_names() == ["starter"]
    assert api.download(job_id, level="token").data == expected.data


def test_ensembles_are_listed_with_their_cards(shared_api):
    response = shared_api.request("GET", "/ensembles")
    ensembles = {ensemble["name"]: ensemble for ensemble in response.json["ensembles"]}
    assert ensembles["tiny"]["models"] == ["model-0", "model-1", "model-2"]
    assert (ensembles["tiny"]["default"], ensembles["starter"]["default"]) == (True, False)
    assert len(ensembles["starter"]["card"]["perplexity"]) == 5


def test_openapi_document_has_every_route_and_option(shared_api):
    document = shared_api.http.get("/openapi.json").json
    api_paths = {
        rule.rule.replace("<", "{").replace(">", "}")
        for rule in shared_api.http.application.url_map.iter_rules()
        if rule.rule.startswith("/api")
    }
    assert api_paths | {"/healthz"} == set(document["paths"])
    upload_fields = document["components"]["schemas"]["Upload"]["properties"]
    assert set(upload_fields) == {"file", *JobOptions.model_fields}
    assert all(field["description"] for field in upload_fields.values())


def test_docs_page_loads_only_local_assets(shared_api):
    html = shared_api.http.get("/docs", buffered=True).text
    assert "://" not in html
    asset_paths = re.findall(r'="(static/[^"]+)"', html)
    assert len(asset_paths) == 3
    for asset_path in asset_paths:
        assert shared_api.http.get(f"/{asset_path}", buffered=True).status_code == 200


def test_check_describes_how_the_file_was_read(api_without_worker):
    api = api_without_worker
    content = (
        "Item;Condition;Sentence\n1;a;The *zorp* left. He sat.\n1;b;The *chef* left.\n2;a;A zorp.\n"
    )
    check = api.upload(content.encode("utf-16"), "/checks").json
    assert (check["file"]["encoding"], check["file"]["delimiter"]) == ("utf-16", "semicolon")
    assert (check["columns"]["text"], check["columns"]["item"]) == ([["Sentence"]], ["Item"])
    stimulus = check["stimuli"][0]
    assert (stimulus["sentences"], stimulus["target"]) == (["The zorp left.", "He sat."], "zorp")
    assert check["unknown_words"] == [
        {"word": "zorp", "count": 2, "rows": [1, 3], "by_condition": {"a": 2}}
    ]
    assert check["unknown_by_condition"] == {"a": 2, "b": 0}
    assert count_stored_rows(api) == 0
    *input_warnings, no_worker_warning = api.upload(content).json["warnings"]
    assert no_worker_warning["code"] == "no_worker"
    assert input_warnings == check["warnings"]


def test_migrations_create_the_declared_schema(api_without_worker):
    with api_without_worker.backend.database.read() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []
        inspector = sql.inspect(connection)
        for name, table in metadata.tables.items():
            primary_key = inspector.get_pk_constraint(name)["constrained_columns"]
            assert primary_key == [column.name for column in table.primary_key]
