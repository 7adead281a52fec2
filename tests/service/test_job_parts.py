"""The queue's guarantees for a job with several ensembles."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import sqlalchemy as sql

from stimlab.models.sequences import Sequences
from stimlab.service import accounts
from stimlab.service.db import schema
from stimlab.service.jobs import queue, recovery, shards
from stimlab.service.jobs.status import cancel_job, get_job_parts
from stimlab.service.settings import Settings
from tests.service.test_pipeline import ARCHITECTURE

STIMULI_CSV = "sentence\nThe man ran.\nThe zorp saw the king.\n"


@pytest.fixture
def settings(tmp_path, ensembles):
    for name in "a", "b", "c":
        shutil.copytree(ensembles.root / "tiny", tmp_path / "ensembles" / name)
    return Settings(home=tmp_path, default_ensemble="a,b,c")


@pytest.fixture
def messages(api_without_worker, monkeypatch):
    messages = []
    broker = api_without_worker.backend.broker
    monkeypatch.setattr(broker, "send", lambda *message, **_: messages.append(message))
    return messages


def claim_part(backend, message):
    return queue.claim_work_units(backend, *message, lambda *_: queue.ClaimPolicy(float("inf")))


def finish_part(backend, message):
    assert queue.complete_claim(backend, claim_part(backend, message), [], "cpu", "portable")


def count_rows(backend, table):
    with backend.database.read() as connection:
        return connection.scalar(sql.select(sql.func.count()).select_from(table))


def test_job_equals_separate_jobs_and_is_deleted_whole(api):
    job_id = api.submit(STIMULI_CSV, ensemble="a,starter")
    table = api.table(job_id, level="word")
    provenance = api.job(job_id)["provenance"]
    assert provenance["ensemble"] == provenance["options"]["ensemble"] == "a,starter"
    assert [job["id"] for job in api.request("GET", "/jobs").json["jobs"]] == [job_id]
    part_id = get_job_parts(api.backend, job_id, None)[1].id
    for method, path in [("GET", ""), ("GET", "/design"), ("POST", "/cancel"), ("DELETE", "")]:
        assert api.request(method, f"/jobs/{part_id}{path}").status_code == 404
    api.request("DELETE", f"/jobs/{job_id}")
    assert count_rows(api.backend, schema.jobs) == count_rows(api.backend, schema.results) == 0
    for index, name in enumerate(["a", "starter"]):
        single_id = api.submit(STIMULI_CSV, ensemble=name)
        actual = table[table.ensemble == name].drop(columns="ensemble").reset_index(drop=True)
        pd.testing.assert_frame_equal(actual, api.table(single_id, level="word"))
        assert provenance["ensembles"][index] == api.job(single_id)["provenance"]


def test_parts_run_in_order_and_the_job_ends_with_the_last(api_without_worker, messages):
    api = api_without_worker
    job_id = api.submit(STIMULI_CSV)
    states = []
    for part in get_job_parts(api.backend, job_id, None):
        assert messages == [(part.id, 0)]
        messages.clear()  # as if the broker had lost it
        recovery.resend_messages(api.backend, everything=True)
        assert api.http.get("/healthz").json["backlog"]["jobs"] == 1
        finish_part(api.backend, messages.pop())
        job = api.job(job_id, wait=0)
        states.append((job["status"], job["progress"], job["finished_at"] is not None))
    assert states == [("running", 0.3333, False), ("running", 0.6667, False), ("done", 1, True)]


def test_failure_of_one_part_names_its_ensemble_and_stops_the_others(api_without_worker, messages):
    backend = api_without_worker.backend
    job_id = api_without_worker.submit(STIMULI_CSV)
    first_claim = claim_part(backend, messages[0])
    queue.fail_claim(backend, claim_part(backend, messages[1]), "It broke.")
    job = api_without_worker.job(job_id, wait=0)
    assert (job["status"], job["error"]) == ("failed", 'Ensemble "b": It broke.')
    assert not recovery.renew_lease(backend, first_claim)
    assert count_rows(backend, schema.work_units) == 0


def test_job_counts_once_while_any_part_is_unfinished(api_without_worker, messages):
    api = api_without_worker
    api.backend.settings.max_user_jobs = 2
    headers = {"Authorization": f"Bearer {accounts.add_user(api.backend.database, 'ana')}"}
    job_id = api.submit(STIMULI_CSV, headers=headers)
    finish_part(api.backend, messages[0])
    api.submit(STIMULI_CSV, headers=headers)
    assert api.upload(STIMULI_CSV, headers=headers).status_code == 429
    response = api.request("POST", f"/jobs/{job_id}/cancel", headers=headers)
    assert response.json["status"] == "cancelled"
    accounts.remove_user(api.backend.database, "ana")
    assert count_rows(api.backend, schema.work_units) == 0


def test_upgrade_restarts_the_parts_that_are_done(api_without_worker, messages, monkeypatch):
    backend = api_without_worker.backend
    job_id = api_without_worker.submit(STIMULI_CSV)
    finish_part(backend, messages[0])
    for module in "queue", "versions":
        monkeypatch.setattr(f"stimlab.service.jobs.{module}.__version__", "99")
    claim_part(backend, messages[1])
    parts = get_job_parts(backend, job_id, None)
    assert [part.status for part in parts] == ["queued", "running", "queued"]
    assert {part.provenance.version for part in parts} == {"99"}
    assert messages[2] == (job_id, 1)


def test_concurrent_failures_and_cancellation_do_not_deadlock(api_without_worker, messages):
    backend = api_without_worker.backend
    for _ in range(5):
        job_id = api_without_worker.submit(STIMULI_CSV)
        claims = [claim_part(backend, messages.pop()) for _ in range(3)]
        with ThreadPoolExecutor() as executor:
            futures = [executor.submit(queue.fail_claim, backend, claim, "") for claim in claims]
            cancellation = executor.submit(cancel_job, backend, job_id)
        assert [future.exception() for future in futures] == [None] * 3
        expected_status = "failed" if cancellation.exception() else "cancelled"
        assert {part.status for part in get_job_parts(backend, job_id, None)} == {expected_status}


def test_each_list_lies_in_one_shard_with_its_copies(monkeypatch):
    monkeypatch.setattr(shards, "COST_PER_SECOND", 1)
    list_indices = np.tile(np.arange(20), 3)  # interleaved; list 10 + k repeats list k
    texts = Sequences.from_lists([[index % 10, index // 20] for index in range(60)])
    plan = shards.plan_shards(texts, [0] * 60, ARCHITECTURE, True, 1, list_indices)
    assert plan.stimulus_shards.tolist() == [0, 0, 0, 0, 1, 1, 1, 1, 2, 2] * 6
    assert len(plan.shard_costs) == 3


def test_plot_shows_the_requested_ensemble(shared_api):
    content = "item,condition,sentence\n" + "".join(
        f"{noun},{word},The {word} *{noun}* ran.\n"
        for noun in ("man", "king", "dog")
        for word in ("big", "old")
    )
    job_id = shared_api.submit(content, ensemble="tiny,starter")
    shared_api.job(job_id)
    responses = [
        shared_api.request("GET", f"/jobs/{job_id}/plots/{resource}")
        for resource in ("means.png", "means.png?ensemble=starter", "ensembles.png")
    ]
    assert [response.status_code for response in responses] == [200] * 3
    assert len({response.data for response in responses}) == 3
