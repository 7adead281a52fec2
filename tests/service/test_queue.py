"""The rules of the queue, a step at a time. tests/integration puts real processes through them."""

import shutil
from contextlib import closing
from dataclasses import replace

import pandas as pd
import pytest
import sqlalchemy as sql
import torch

from stimlab.embedded import run_embedded_worker
from stimlab.models.tokenizers.word import TokenizerConfig
from stimlab.service.backend import Backend
from stimlab.service.db import schema
from stimlab.service.jobs import queue, recovery, shards
from stimlab.workers import model_cache
from stimlab.workers import scorer as scorer_module
from stimlab.workers.model_cache import ModelCache
from tests import oracle
from tests.paths import REFERENCE

FILE = (REFERENCE / "stimuli.csv").read_text()


@pytest.fixture
def sent_messages(api_without_worker, monkeypatch):
    messages = []
    monkeypatch.setattr(
        api_without_worker.backend.broker, "send", lambda *message, **_: messages.append(message)
    )
    return messages


def claim_units(api, message, max_cost=0, whole_shards=False):
    policy = queue.ClaimPolicy(max_cost, whole_shards)
    return queue.claim_work_units(api.backend, *message, lambda *_: policy)


def move_into_past(api, table, column):
    with api.backend.database.write() as connection:
        connection.execute(table.update().values({column: table.c[column] - 1000}))


def test_a_message_is_consumed_once_and_followed_by_another_while_units_remain(
    api_without_worker, sent_messages
):
    job = api_without_worker.submit(FILE)
    assert [unit.model for unit in claim_units(api_without_worker, sent_messages[0]).units] == [
        "model-0"
    ]
    assert claim_units(api_without_worker, sent_messages[0]) is None
    assert [
        unit.model
        for unit in claim_units(api_without_worker, sent_messages[1], max_cost=1e18).units
    ] == [
        "model-1",
        "model-2",
    ]
    assert sent_messages == [(job, 0), (job, 1)]


def test_a_worker_that_stacks_models_claims_whole_shards(
    api_without_worker, sent_messages, monkeypatch
):
    monkeypatch.setattr(shards, "COST_PER_SECOND", 1e8)
    api_without_worker.submit(FILE)
    assert [
        (unit.shard, unit.model)
        for unit in claim_units(api_without_worker, sent_messages[-1]).units
    ] == [(0, "model-0")]
    first, second = (
        claim_units(api_without_worker, sent_messages[-1], whole_shards=True) for _ in range(2)
    )
    for shard, claim in enumerate([first, second], 1):
        assert [(unit.shard, unit.model) for unit in claim.units] == [
            (shard, f"model-{index}") for index in range(3)
        ]
    assert queue.complete_claim(api_without_worker.backend, second, [], "cuda", "stacked")
    assert recovery.renew_lease(
        api_without_worker.backend, first
    )  # its units lie between those of the second


def test_an_idle_job_gets_the_same_message_again(api_without_worker, sent_messages):
    jobs = [api_without_worker.submit(FILE) for _ in range(3)]
    sent_messages.clear()
    recovery.resend_messages(api_without_worker.backend)
    assert sent_messages == []
    move_into_past(api_without_worker, schema.jobs, "sent_at")
    for _ in range(3):
        recovery.resend_messages(api_without_worker.backend)
    assert sent_messages == [(job, 0) for job in jobs]


def test_a_worker_whose_lease_expired_can_neither_finish_nor_fail_the_job(
    api_without_worker, sent_messages
):
    job = api_without_worker.submit(FILE)
    expired_claim = claim_units(api_without_worker, sent_messages[-1], max_cost=1e18)
    recovery.release_expired_leases(api_without_worker.backend)
    assert recovery.renew_lease(api_without_worker.backend, expired_claim)
    move_into_past(api_without_worker, schema.work_units, "lease_ends_at")
    recovery.release_expired_leases(api_without_worker.backend)
    assert (
        len(claim_units(api_without_worker, sent_messages[-1], max_cost=1e18).units) == 1
    )  # a retried unit is claimed alone
    assert not recovery.renew_lease(api_without_worker.backend, expired_claim)
    assert not queue.complete_claim(
        api_without_worker.backend, expired_claim, [], "cpu", "portable"
    )
    queue.fail_claim(api_without_worker.backend, expired_claim, "too late")
    assert api_without_worker.job(job, wait=0)["status"] == "running"


def test_the_third_expiry_fails_the_job_but_releasing_a_claim_never_does(
    api_without_worker, sent_messages
):
    job = api_without_worker.submit(FILE)
    for _ in range(5):
        queue.release_claim(
            api_without_worker.backend, claim_units(api_without_worker, sent_messages[-1])
        )
    for _ in range(3):
        assert claim_units(api_without_worker, sent_messages[-1])
        move_into_past(api_without_worker, schema.work_units, "lease_ends_at")
        recovery.release_expired_leases(api_without_worker.backend)
    assert "3 times" in api_without_worker.job(job, wait=0)["error"]


def test_a_job_says_when_workers_lack_its_ensemble_and_in_the_end_fails(
    api_without_worker, sent_messages
):
    job = api_without_worker.submit(FILE)
    for status in ("queued", "failed"):
        with pytest.raises(queue.MissingEnsembleError):
            queue.claim_work_units(api_without_worker.backend, *sent_messages[-1], lambda *_: None)
        job_status = api_without_worker.job(job, wait=0)
        assert job_status["status"] == status
        assert '"tiny"' in (job_status["error"] or job_status["warnings"][-1]["message"])
        move_into_past(api_without_worker, schema.jobs, "ensemble_missing_since")


def test_a_small_job_does_not_wait_for_a_large_one_to_end(
    api_without_worker, sent_messages, monkeypatch
):
    monkeypatch.setattr(shards, "COST_PER_SECOND", 1e8)
    large = api_without_worker.submit(FILE)
    small = api_without_worker.submit("sentence\nThe chef.")
    job_order = [claim_units(api_without_worker, sent_messages.pop(0)).job_id for _ in range(6)]
    assert job_order == [large, small] * 3


def copy_ensemble_store(api, tmp_path):
    shutil.copytree(api.backend.settings.ensembles_dir / "tiny", tmp_path / "ensembles/tiny")
    settings = api.backend.settings.model_copy(update={"ensembles_dir": tmp_path / "ensembles"})
    return type(api)(replace(api.backend, settings=settings))


def test_a_nan_fails_its_job_alone(api_without_worker, tmp_path):
    api = copy_ensemble_store(api_without_worker, tmp_path)
    architecture, weights = oracle.create_random_model(0)
    weights["output_bias"][3] = float("nan")
    words = ["<eos>", "<unk>", "<num>", *map(str, range(37))]
    api.backend.settings.store.add(
        "nan", architecture, TokenizerConfig(), words, [("m", weights)], {}
    )
    with run_embedded_worker(api.backend):
        faulty_job = api.submit(FILE, ensemble="nan")
        valid_job = api.submit(FILE)
        assert (
            'Model "m" returned NaN for surprisal at row 1.'
            in api.download(faulty_job).json["detail"]
        )
        assert api.job(valid_job)["status"] == "done"


def test_running_out_of_memory_halves_the_batch(api, monkeypatch):
    options = {"top_k": 3, "vectors": True}
    expected_job = api.submit(FILE, **options)
    api.job(expected_job)
    score_batch = scorer_module.score_batch
    rank_continuations = scorer_module.rank_continuations
    max_size = 5

    def score_small_batch(network, batch, *arguments):
        if len(batch.stimuli) > max_size:
            raise torch.OutOfMemoryError
        return score_batch(network, batch, *arguments)

    def rank_few_positions(predictions, targets, *arguments):
        if len(targets.tokens) > max_size:
            raise torch.OutOfMemoryError
        return rank_continuations(predictions, targets, *arguments)

    monkeypatch.setattr(scorer_module, "score_batch", score_small_batch)
    monkeypatch.setattr(scorer_module, "rank_continuations", rank_few_positions)
    job = api.submit(FILE, **options)
    for level in ("word", "continuation"):
        expected = api.table(expected_job, level=level)
        pd.testing.assert_frame_equal(api.table(job, level=level), expected, atol=1e-4)
    expected = api.vectors(expected_job)["vectors"]
    assert api.vectors(job)["vectors"] == pytest.approx(expected, abs=1e-5, nan_ok=True)
    max_size = 0
    assert "too little memory" in api.job(api.submit(FILE))["error"]


def test_an_ensemble_that_exceeds_the_memory_limit_reloads_only_the_excess(ensembles, monkeypatch):
    tiny = ensembles.get("tiny")
    memory_mb = 2.5e-6 * tiny.manifest.architecture.loaded_bytes
    cache = ModelCache(ensembles, torch.device("cpu"), memory_mb)
    loaded_models = []
    load_network = model_cache.load_network

    def record_load(ensemble, models, device):
        loaded_models.extend(models)
        return load_network(ensemble, models, device)

    monkeypatch.setattr(model_cache, "load_network", record_load)
    for index in [0, 1, 2] * 2:
        cache.get_network(tiny, (f"model-{index}",))
    assert loaded_models == ["model-0", "model-1", "model-2", "model-1"]


def test_a_full_disk_fails_the_job_with_a_message_and_the_next_one_runs(shared_api, tmp_path):
    settings = shared_api.backend.settings.model_copy(update={"home": tmp_path})
    with closing(Backend.open(settings)) as backend:
        api = type(shared_api)(backend)
        job = api.submit(FILE + FILE.partition("\n")[2] * 40)
        with backend.database.read() as connection:
            free_page_count = 163_840 // connection.exec_driver_sql("PRAGMA page_size").scalar()
            pages = connection.exec_driver_sql("PRAGMA page_count").scalar() + free_page_count

        # SQLite gives the same error at its page limit as on a full disk.
        @sql.event.listens_for(backend.database.engine, "checkout")
        def limit_page_count(connection, *_):
            connection.execute(f"PRAGMA max_page_count = {pages}")

        with run_embedded_worker(backend):
            assert "disk is full" in api.job(job)["error"]
            assert api.upload(FILE + FILE.partition("\n")[2] * 40).status_code == 507
            assert api.job(api.submit(FILE))["status"] == "done"
