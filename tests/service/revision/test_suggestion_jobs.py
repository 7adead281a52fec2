"""The job that scores the candidates is found again, is unlisted, and is never left behind."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sql

from stimlab.client import Client, Job
from stimlab.embedded import run_embedded_worker
from stimlab.service import accounts
from stimlab.service.db import schema
from stimlab.service.jobs import derived
from stimlab.service.settings import Settings

STIMULI = "item,sentence\n1,He opened the *door*.\n2,He had an *apple*.\n3,She saw the *king*.\n"
on_sqlite_only = pytest.mark.parametrize("database_url", [""])


@pytest.fixture
def settings(tmp_path, ensembles):
    for name in "a", "b":
        shutil.copytree(ensembles.root / "tiny", tmp_path / "ensembles" / name)
    return Settings(home=tmp_path, default_ensemble="a", max_user_jobs=1)


def score_source(api, headers=None, **options):
    """Return the id of a finished job. No worker is running afterwards."""
    job_id = api.submit(STIMULI, headers=headers, **options)
    with run_embedded_worker(api.backend):
        assert api.request("GET", f"/jobs/{job_id}?wait=60", headers=headers).json["progress"] == 1
    return job_id


def request_suggestions(api, job_id, headers=None, **options):
    return api.request("GET", f"/jobs/{job_id}/suggestions", headers=headers, query_string=options)


def count_rows(api, table):
    with api.backend.database.read() as connection:
        return connection.scalar(sql.select(sql.func.count()).select_from(table))


def test_requests_share_an_unlisted_job_that_is_deleted_with_its_source(api_without_worker):
    api = api_without_worker
    job_id = score_source(api)

    def request_kind(kind):
        return request_suggestions(type(api)(api.backend), job_id, kind=kind)

    with ThreadPoolExecutor() as executor:
        responses = list(executor.map(request_kind, ["plausible", "anomalous"] * 2))
    assert [response.status_code for response in responses] == [202] * 4
    assert len({response.json["job"]["id"] for response in responses}) == 1
    assert count_rows(api, schema.jobs) == 2
    assert [job["id"] for job in api.request("GET", "/jobs").json["jobs"]] == [job_id]
    assert api.request("GET", f"/jobs/{job_id}/suggestions.csv").status_code == 409

    api.request("DELETE", f"/jobs/{job_id}")
    for table in schema.jobs, schema.stimuli, schema.work_units, schema.job_metadata:
        assert count_rows(api, table) == 0


@on_sqlite_only
def test_cancellation_is_reported_once_and_then_retried(api_without_worker):
    api = api_without_worker
    job_id = score_source(api)
    api.request("POST", f"/jobs/{request_suggestions(api, job_id).json['job']['id']}/cancel")
    assert "was cancelled" in request_suggestions(api, job_id).json["detail"]
    assert request_suggestions(api, job_id).json["status"] == "queued"
    assert count_rows(api, schema.jobs) == 2


def test_interrupted_client_deletes_the_job(live_server, monkeypatch):
    def interrupt_wait(job):
        assert count_rows(live_server, schema.jobs) == 2
        raise KeyboardInterrupt

    with Client(live_server.url) as client:
        with run_embedded_worker(live_server.backend):
            job = client.submit(["He opened the *door*."]).wait()
        monkeypatch.setattr(Job, "wait", interrupt_wait)
        with pytest.raises(KeyboardInterrupt):
            job.suggest_targets()
    assert count_rows(live_server, schema.jobs) == 1


@on_sqlite_only
def test_oldest_finished_job_is_evicted(api, monkeypatch):
    monkeypatch.setattr(derived, "MAX_DERIVED_JOBS", 2)
    job_id = api.job(api.submit(STIMULI))["id"]
    derived_ids = [
        api.job(request_suggestions(api, job_id, items=item).json["job"]["id"])["id"]
        for item in "123"
    ]
    responses = (api.request("GET", f"/jobs/{derived_id}") for derived_id in derived_ids)
    assert [response.status_code for response in responses] == [404, 200, 200]


def test_job_belongs_to_the_owner_and_counts_toward_the_quota(api_without_worker):
    api = api_without_worker
    database = api.backend.database
    ana, ben = ({"Authorization": f"Bearer {accounts.add_user(database, name)}"} for name in "ab")
    job_id = score_source(api, ana)
    derived_id = request_suggestions(api, job_id, ana, items="1").json["job"]["id"]
    assert request_suggestions(api, job_id, ana, items="1").status_code == 202
    assert request_suggestions(api, job_id, ana, items="2").status_code == 429
    assert request_suggestions(api, job_id, ben, items="1").status_code == 404
    assert api.request("GET", f"/jobs/{derived_id}", headers=ben).status_code == 404
    assert accounts.list_users(database) == [("a", 1), ("b", 0)]
    accounts.remove_user(database, "a", delete_jobs=True)
    assert count_rows(api, schema.jobs) == 0


@on_sqlite_only
def test_one_of_several_ensembles_is_used_and_named(api_without_worker):
    api = api_without_worker
    job_id = score_source(api, ensemble="a,b")
    first = request_suggestions(api, job_id).json
    (warning,) = first["warnings"]
    second = request_suggestions(api, job_id, **warning["remedies"][0]["options"]).json
    for response, expected in (first, "a"), (second, "b"):
        assert response["ensemble"] == response["job"]["provenance"]["ensemble"] == expected
    assert second["warnings"] == []


@on_sqlite_only
def test_replaced_ensemble_is_refused(api_without_worker):
    api = api_without_worker
    job_id = score_source(api)
    with api.backend.database.write() as connection:
        provenance = connection.scalar(sql.select(schema.jobs.c.provenance))
        update = schema.jobs.update().values(provenance=provenance | {"ensemble_hash": "earlier"})
        connection.execute(update)
    assert "has changed since" in request_suggestions(api, job_id).json["detail"]
