"""A job's uploaded file and saved design, and the migration that adds them."""

import io
from contextlib import closing
from urllib.parse import quote

import pandas as pd
import pytest
import sqlalchemy as sql
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from stimlab.service import accounts
from stimlab.service.backend import Backend
from stimlab.service.db import schema
from stimlab.service.db.connection import Database
from stimlab.service.jobs import status
from stimlab.service.jobs.deletion import purge_jobs
from stimlab.service.jobs.uploads import UploadedFile, get_uploaded_file
from tests.service.conftest import Api

FACTORIAL_CSV = "item,size,color,sentence\n" + "".join(
    f"{item},{size},{color},The {size} {color} *{noun}* ran.\n"
    for item, noun in enumerate(["man", "king", "dog"])
    for size in ("big", "small")
    for color in ("red", "old")
)


def test_job_keeps_its_file_until_deleted(api_without_worker):
    api = api_without_worker
    content = "sentence\r\nThe café closed.\r\n".encode("utf-16")
    job_id = api.submit(content, name="data/my\0 list.csv", similarity="cosine")
    expected = UploadedFile("my list.csv", content, {"similarity": "cosine"})
    assert get_uploaded_file(api.backend, job_id, None) == expected
    response = api.request("GET", f"/jobs/{job_id}/file")
    assert response.data == content
    assert response.headers["Content-Disposition"] == 'attachment; filename="my list.csv"'
    api.request("DELETE", f"/jobs/{job_id}")
    with api.backend.database.read() as connection:
        assert connection.execute(schema.uploads.select()).all() == []


def test_file_and_design_belong_to_the_owner(api_without_worker):
    api = api_without_worker
    ana, ben = (
        {"Authorization": f"Bearer {accounts.add_user(api.backend.database, name)}"}
        for name in ("ana", "ben")
    )
    job_id = api.submit(FACTORIAL_CSV, headers=ana)
    for method, resource in [("GET", "file"), ("GET", "design"), ("PUT", "design")]:
        path = f"/jobs/{job_id}/{resource}"
        assert api.request(method, path, headers=ben, json={}).status_code == 404
        assert api.request(method, path, headers=ana, json={}).status_code == 200


def test_file_and_cancelled_job_count_in_quota(api_without_worker):
    api = api_without_worker
    headers = {"Authorization": f"Bearer {accounts.add_user(api.backend.database, 'ana')}"}
    api.backend.settings.max_user_work = 1500
    content = f"sentence,note\nThe man ran.,{'7' * 1000}\n"
    job_id = api.submit(content, headers=headers)
    api.request("POST", f"/jobs/{job_id}/cancel", headers=headers)
    assert api.upload(content, headers=headers).status_code == 413
    api.request("DELETE", f"/jobs/{job_id}", headers=headers)
    assert api.upload(content, headers=headers).status_code == 202


def test_saved_design_fills_in_omitted_options(shared_api):
    job_id = shared_api.submit(FACTORIAL_CSV)
    shared_api.job(job_id)

    def get_resource(resource, **query):
        response = shared_api.request("GET", f"/jobs/{job_id}/{resource}", query_string=query)
        assert response.status_code == 200, response.text
        return response.data

    def list_models(**query):
        return set(pd.read_csv(io.BytesIO(get_resource("results.csv", **query))).model)

    design = {"factors": "color,size", "model": "model-1"}
    resources = ["report", "plots/means.png"]
    expected = [get_resource(resource, **design) for resource in resources]
    assert shared_api.request("PUT", f"/jobs/{job_id}/design", json=design).json == design
    assert shared_api.request("GET", f"/jobs/{job_id}/design").json == design
    assert [get_resource(resource) for resource in resources] == expected
    assert list_models() == {"model-1"}
    assert list_models(model="model-2") == {"model-2"}
    assert list_models(model="") == {"model-0", "model-1", "model-2"}
    shared_api.request("PUT", f"/jobs/{job_id}/design", json={})
    assert len(list_models()) == 3


@pytest.mark.parametrize(
    "body", [{"json": {"level": "word"}}, {"json": [1]}, {"data": {"factors": "size"}}, {}]
)
def test_invalid_design_is_rejected(shared_api, body):
    job_id = shared_api.submit(FACTORIAL_CSV)
    assert shared_api.request("PUT", f"/jobs/{job_id}/design", **body).status_code == 422


def test_migration_from_revision_1(settings, database_url, monkeypatch):
    settings = settings.model_copy(update={"database_url": database_url})
    upgrade = command.upgrade
    with monkeypatch.context() as patch:
        patch.setattr(command, "upgrade", lambda config, _: upgrade(config, "1"))
        database = Database.open(settings)
    job = dict.fromkeys(["n_stimuli", "work", "cost", "cost_done", "created_at", "sent_at"], 0)
    job |= {"id": "a", "status": "cancelled", "file_name": "a.csv", "ensemble_hash": ""}
    job |= {"sequence_number": 0, "warnings": [], "provenance": {"models": ["x", "y", "z"]}}
    stimulus = dict.fromkeys(["text", "cells", "regions", "baselines"], "")
    stimulus |= {"stimulus": 0, "row": 1, "shard": 0, "tokens": bytes(4 * 7), "words": b""}
    unit = {"unit": 0, "model": "x", "shard": 0, "cost": 1, "expiry_count": 0, "token": "0f"}
    register_worker = schema.workers.insert().values(id="w", device="cpu", live_until=0)
    with closing(database):
        with database.write() as connection:
            connection.execute(schema.jobs.insert(), job)
            connection.execute(schema.stimuli.insert(), stimulus | {"job_id": "a"})
            connection.execute(schema.work_units.insert(), unit | {"job_id": "a"})
            connection.execute(register_worker)
        database.migrate()
        with database.read() as connection:
            assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []
            assert connection.scalar(sql.select(schema.jobs.c.work)) == 7 * 3
            assert connection.execute(sql.select(schema.work_units.c.token)).all() == [(None,)]
        for statement in register_worker, schema.work_units.update().values(token="0f"):
            with pytest.raises(sql.exc.IntegrityError), database.write() as connection:
                connection.execute(statement)
        with database.write() as connection:
            connection.execute(schema.jobs.delete())
            assert connection.execute(schema.work_units.select()).all() == []


def test_database_of_revision_1_shrinks_after_a_deletion(settings):
    path = settings.home / "stimlab.db"
    with closing(Database(settings)) as database:
        database.migrate()  # without the rewrite that `open` does
        assert database._read_pragma("auto_vacuum") == 0
    with closing(Backend.open(settings)) as backend:
        api = Api(backend)
        job_id = api.submit(f"sentence,note\nThe man ran.,{'7' * 100_000}\n" * 20)
        backend.database.checkpoint_wal()
        size = path.stat().st_size
        api.request("DELETE", f"/jobs/{job_id}")
        assert path.stat().st_size < size - 3_500_000
        assert b"7777" not in path.read_bytes()


def test_interrupted_deletion_hides_the_job_and_is_resumed(api_without_worker, monkeypatch):
    api = api_without_worker
    job_id = api.submit(FACTORIAL_CSV)
    with monkeypatch.context() as patch:
        patch.setattr(status, "purge_jobs", lambda _: None)
        api.request("DELETE", f"/jobs/{job_id}")
    assert api.request("GET", f"/jobs/{job_id}/file").status_code == 404
    assert api.request("GET", "/jobs").json["jobs"] == []
    purge_jobs(api.backend.database)
    with api.backend.database.read() as connection:
        assert connection.execute(schema.jobs.select()).all() == []


def test_missing_table_is_not_reported_as_temporary(api_without_worker):
    with api_without_worker.backend.database.write() as connection:
        schema.workers.drop(connection)
    response = api_without_worker.request("GET", "/jobs")
    assert response.status_code == 500
    assert "damaged" in response.json["detail"]
    assert "workers" in response.json["detail"]
    assert api_without_worker.http.get("/healthz").json["database"] == "down"


@pytest.mark.parametrize(
    ("file_name", "ascii_name", "full_name"),
    [
        ("实验.csv", "stimuli-word.csv", "实验-word.csv"),
        ("हिंदी सूची.csv", "stimuli-word.csv", "हिंदी_सूची-word.csv"),
        ("café.csv", "cafe-word.csv", "café-word.csv"),
    ],
)
def test_download_has_a_name_in_every_client(shared_api, file_name, ascii_name, full_name):
    job_id = shared_api.submit("The man ran.", name=file_name)
    header = shared_api.download(job_id, level="word").headers["Content-Disposition"]
    assert header == f"attachment; filename={ascii_name}; filename*=UTF-8''{quote(full_name)}"


@pytest.mark.parametrize("chunk_size", [1, 7])
def test_report_in_chunks_equals_report_in_one_piece(shared_api, monkeypatch, chunk_size):
    job_id = shared_api.submit(FACTORIAL_CSV)
    shared_api.job(job_id)
    expected = shared_api.request("GET", f"/jobs/{job_id}/report").json
    assert len(expected["contrasts"]) > chunk_size
    monkeypatch.setattr("stimlab.service.results.json_chunks._ENTRIES_PER_CHUNK", chunk_size)
    assert shared_api.request("GET", f"/jobs/{job_id}/report").json == expected
