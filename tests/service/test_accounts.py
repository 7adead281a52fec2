from dataclasses import replace

import pytest
import sqlalchemy as sql

from stimlab.embedded import run_embedded_worker
from stimlab.errors import StimlabError, UnauthorisedError
from stimlab.service import accounts
from stimlab.service.web.app import create_app

STIMULI_CSV = "sentence\nThe chef chopped the onion.\n"  # 7 tokens x 3 models
JOB_ROUTES = [("GET", ""), ("GET", "/results.csv"), ("POST", "/cancel"), ("DELETE", "")]


def build_bearer_headers(token):
    return {"Authorization": f"Bearer {token}"}


def create_user_headers(database, name, **options):
    return build_bearer_headers(accounts.add_user(database, name, **options))


@pytest.fixture
def database(api_without_worker):
    return api_without_worker.backend.database


def test_every_api_route_requires_a_token_once_a_user_exists(api_without_worker, database):
    api = api_without_worker
    job_id = api.submit(STIMULI_CSV)
    accounts.add_user(database, "ana")
    url_map = api.http.application.url_map
    rules = [rule for rule in url_map.iter_rules() if rule.rule.startswith("/api")]
    assert len(rules) >= 8
    for rule in rules:
        path = rule.rule.replace("<job_id>", job_id).replace("<format>", "csv")
        for method in rule.methods - {"OPTIONS"}:
            for headers in ({}, build_bearer_headers("wrong"), {"Authorization": "Basic YTpi"}):
                response = api.http.open(path, method=method, headers=headers)
                assert response.status_code == 401
                assert response.headers["WWW-Authenticate"] == "Bearer"
    assert api.http.get("/healthz").status_code == 200


def test_job_is_visible_only_to_its_owner(api, database):
    unowned_job_id = api.submit(STIMULI_CSV)
    owner_headers = create_user_headers(database, "ana")
    other_headers = create_user_headers(database, "ben")
    job_id = api.submit(STIMULI_CSV, headers=owner_headers)
    job = api.request("GET", f"/jobs/{job_id}?wait=60", headers=owner_headers).json
    assert job["status"] == "done"
    for method, suffix in JOB_ROUTES:
        for hidden_job_id in (job_id, unowned_job_id):
            response = api.request(method, f"/jobs/{hidden_job_id}{suffix}", headers=other_headers)
            assert response.status_code == 404
    assert api.request("GET", "/jobs", headers=other_headers).json["jobs"] == []
    response = api.request("GET", f"/jobs/{job_id}/results.csv", headers=owner_headers)
    assert response.status_code == 200


def test_token_is_stored_hashed_and_is_revoked_by_its_replacement(api_without_worker, database):
    api = api_without_worker
    old_token = accounts.add_user(database, "ana")
    with database.read() as connection:
        user_rows = connection.execute(sql.text("SELECT * FROM users")).all()
    assert old_token.removeprefix("stimlab_") not in str(user_rows)
    with pytest.raises(StimlabError, match="already"):
        accounts.add_user(database, "ana")
    job_id = api.submit(STIMULI_CSV, headers=build_bearer_headers(old_token))
    new_token = accounts.replace_token(database, "ana")
    for token, expected_status_code in [(old_token, 401), (new_token, 200)]:
        response = api.request("GET", f"/jobs/{job_id}", headers=build_bearer_headers(token))
        assert response.status_code == expected_status_code


def test_session_identifies_its_user_until_it_is_deleted_or_expires(database):
    tokens = [accounts.add_user(database, name) for name in ("ana", "ben")]
    session_ids = [accounts.create_session(database, token) for token in tokens]
    for token, session_id in zip(tokens, session_ids, strict=True):
        expected_user_id = accounts.authenticate_user(database, token)
        assert accounts.authenticate_user(database, None, session_id) == expected_user_id

    accounts.delete_session(database, session_ids[0])
    with pytest.raises(UnauthorisedError):
        accounts.authenticate_user(database, None, session_ids[0])
    with database.write() as connection:
        connection.execute(sql.text("UPDATE sessions SET expires_at = expires_at - 15 * 86400"))
    with pytest.raises(UnauthorisedError):
        accounts.authenticate_user(database, None, session_ids[1])


def test_removing_the_last_user_keeps_authentication_and_jobs(api_without_worker, database):
    api = api_without_worker
    removed_user_headers = create_user_headers(database, "ana")
    job_id = api.submit(STIMULI_CSV, headers=removed_user_headers)
    accounts.remove_user(database, "ana")
    for headers in ({}, removed_user_headers):
        assert api.request("GET", "/jobs", headers=headers).status_code == 401

    headers = create_user_headers(database, "ana")
    assert api.request("GET", f"/jobs/{job_id}", headers=headers).status_code == 404
    accounts.remove_user(database, "ana")
    headers = create_user_headers(database, "ana", adopt_jobs=True)
    assert api.request("GET", f"/jobs/{job_id}", headers=headers).json["status"] == "cancelled"
    assert accounts.list_users(database) == [("ana", 1)]


def test_remote_access_requires_a_user(api_without_worker, database):
    client = create_app(api_without_worker.backend, allow_remote=True).test_client()
    assert client.get("/api/v1/jobs").status_code == 403
    headers = create_user_headers(database, "ana") | {"Host": "gpu.lab.example"}
    assert client.get("/api/v1/jobs", headers=headers).status_code == 200


def test_quotas_apply_to_each_user_and_their_errors_give_the_remedy(api_without_worker, database):
    backend = api_without_worker.backend
    settings = backend.settings.model_copy(update={"max_user_jobs": 2, "max_user_work": 150})
    api = type(api_without_worker)(replace(backend, settings=settings))
    headers = create_user_headers(database, "ana")
    job_ids = [api.submit(STIMULI_CSV, headers=headers) for _ in range(2)]
    response = api.upload(STIMULI_CSV, headers=headers)
    assert response.status_code == 429
    assert "cancel one" in response.json["detail"]
    api.submit(STIMULI_CSV, headers=create_user_headers(database, "ben"))

    with run_embedded_worker(api.backend):
        for job_id in job_ids:
            api.request("GET", f"/jobs/{job_id}?wait=60", headers=headers)
    response = api.upload(STIMULI_CSV, headers=headers)
    assert response.status_code == 413
    assert "Delete older jobs" in response.json["detail"]
    api.request("DELETE", f"/jobs/{job_ids[0]}", headers=headers)
    api.submit(STIMULI_CSV, headers=headers)
