"""Claims, leases and heartbeats, in one process. tests/integration uses real processes."""

import shutil
import threading
from contextlib import closing

import pytest
import sqlalchemy as sql
import torch

from stimlab.embedded import run_embedded_worker
from stimlab.models.store import Store
from stimlab.service.backend import Backend
from stimlab.service.db.schema import jobs, work_units
from stimlab.service.jobs import queue, recovery
from stimlab.service.jobs.status import get_job
from stimlab.service.jobs.submission import submit_job
from stimlab.service.options import JobOptions
from stimlab.service.settings import Settings
from stimlab.stimulus_input import read_job_input
from stimlab.workers import heartbeat, scorer
from stimlab.workers.model_cache import ModelCache
from tests.servers import wait_until


@pytest.fixture
def backend(tmp_path, ensembles):
    settings = Settings(
        home=tmp_path, ensembles_dir=ensembles.root, default_ensemble="tiny", lease_seconds=3
    )
    with closing(Backend.open(settings)) as backend:
        yield backend


@pytest.fixture
def job_id(backend):
    """A job with three units: one for each model."""
    return submit_job(backend, read_job_input(["The man ran."], JobOptions(), backend.settings))


@pytest.fixture
def sent_messages(backend, job_id, monkeypatch):
    """The messages that are sent after the job's submission."""
    messages = []
    monkeypatch.setattr(backend.broker, "send", lambda *message, **_: messages.append(message))
    return messages


def claim_units(backend, job_id, sequence_number):
    """Claim as many units as the queue allows."""
    policy = queue.ClaimPolicy(max_cost=float("inf"))
    return queue.claim_work_units(backend, job_id, sequence_number, lambda *_: policy)


def execute_update(backend, statement):
    with backend.database.write() as connection:
        connection.execute(statement)


def test_releasing_a_claim_sends_a_message_that_can_claim_its_units(backend, job_id, sent_messages):
    claim = claim_units(backend, job_id, 0)
    queue.release_claim(backend, claim)
    assert sent_messages == [(job_id, 1)]
    assert claim_units(backend, job_id, 1).units == claim.units


def test_a_claim_stops_before_a_unit_whose_lease_has_expired(backend, job_id):
    execute_update(backend, work_units.update().filter_by(model="model-1").values(expiry_count=1))
    claims = [claim_units(backend, job_id, sequence_number) for sequence_number in range(3)]
    assert [unit.model for unit in claims[0].units] == ["model-0"]
    assert [unit.model for unit in claims[1].units] == ["model-1"]
    assert [unit.model for unit in claims[2].units] == ["model-2"]


def test_no_message_is_resent_for_a_job_whose_units_are_all_claimed(backend, job_id, sent_messages):
    """Only two messages are resent per heartbeat, and jobs that are waiting need them."""
    claim_units(backend, job_id, 0)
    execute_update(backend, jobs.update().values(sent_at=0))
    recovery.resend_messages(backend)
    assert sent_messages == []


def test_a_claim_resets_the_timeout_for_a_missing_ensemble(backend, job_id):
    execute_update(backend, jobs.update().values(ensemble_missing_since=1))
    queue.release_claim(backend, claim_units(backend, job_id, 0))
    with pytest.raises(queue.MissingEnsembleError):
        queue.claim_work_units(backend, job_id, 1, lambda *_: None)
    assert get_job(backend, job_id).status == "running"


def test_heartbeats_continue_after_an_unexpected_error(backend, monkeypatch):
    attempts = []

    def raise_error(_):
        attempts.append(None)
        raise ZeroDivisionError

    monkeypatch.setattr(recovery, "resend_messages", raise_error)
    backend.settings.lease_seconds = 0.15
    thread = heartbeat.HeartbeatThread(backend, "cpu")
    thread.start()
    wait_until(lambda: len(attempts) > 1 or not thread.is_alive())
    thread.stop()
    assert len(attempts) > 1


def test_a_lease_is_renewed_past_the_stall_timeout_while_there_is_progress(
    backend, job_id, monkeypatch
):
    monkeypatch.setattr(heartbeat, "_STALL_TIMEOUT_LEASES", 0.1)  # 0.3 seconds
    score_batch = scorer.score_batch
    resume_event = threading.Event()

    def report_progress_until_resumed(network, batch, options, progress_callback):
        while not resume_event.wait(0.01):
            progress_callback()
        return score_batch(network, batch, options, progress_callback)

    def get_lease_end():
        with backend.database.read() as connection:
            return connection.scalar(sql.select(sql.func.max(work_units.c.lease_ends_at))) or 0

    monkeypatch.setattr(scorer, "score_batch", report_progress_until_resumed)
    with run_embedded_worker(backend):
        first_lease_end = wait_until(get_lease_end)
        wait_until(lambda: get_lease_end() > first_lease_end + 1, timeout=30)
        resume_event.set()
        assert get_job(backend, job_id, wait=60).status == "done"


def test_a_delayed_worker_does_not_expire_its_own_lease(backend, job_id, monkeypatch, caplog):
    thread = heartbeat.HeartbeatThread(backend, "cpu")
    lease = thread.add_lease(claim_units(backend, job_id, 0))
    lease.last_progress_time -= 3600
    backend.settings.lease_seconds = -1  # a renewed lease has expired by the next statement
    thread._send_heartbeat()
    assert queue.complete_claim(backend, lease.claim, [], "cpu", "portable")
    assert "freed" not in caplog.text


def test_adaptation_finds_a_renamed_ensemble_whose_name_is_reused(tmp_path, ensembles):
    store = Store(tmp_path / "ensembles")
    shutil.copytree(ensembles.root / "tiny", store.root / "study")
    cache = ModelCache(store, torch.device("cpu"), None)
    ensemble_hash = store.get("study").manifest.hash
    cache.get_ensemble(ensemble_hash)
    (store.root / "study").rename(store.root / "renamed")
    (store.root / "study").symlink_to(store.get("starter").directory)
    ensemble = cache.get_ensemble(ensemble_hash)
    assert ensemble.name == "renamed"
    cache.get_adapter(ensemble, "model-0")
