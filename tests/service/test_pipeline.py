"""How a worker batches and overlaps its work."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import sqlalchemy as sql

from stimlab.embedded import run_embedded_worker
from stimlab.models.manifest import RecurrentConfig
from stimlab.models.sequences import Sequences
from stimlab.service.db import schema
from stimlab.service.jobs import queue, shards
from stimlab.service.jobs.queue import WorkUnit
from stimlab.workers import batches, scorer
from stimlab.workers.batches import BatchSpec
from tests.paths import REFERENCE
from tests.servers import wait_until

FILE = (REFERENCE / "stimuli.csv").read_text()
ARCHITECTURE = RecurrentConfig("lstm", 2, 400, 400, 400, 50_000)


@pytest.fixture
def many_shards(monkeypatch):
    monkeypatch.setattr(shards, "COST_PER_SECOND", 3e8)


@pytest.fixture
def blocked_commit(monkeypatch):
    """Give claims of one unit, an event that lets their commits proceed, and the scored batches."""
    monkeypatch.setattr(queue, "_MAX_UNITS_PER_CLAIM", 1)
    complete_claim = queue.complete_claim
    score_batch = scorer.score_batch
    commit_event = threading.Event()
    scored_batches = []

    def complete_after_event(*arguments):
        assert commit_event.wait(60)
        return complete_claim(*arguments)

    def record_batch(network, batch, *arguments):
        scored_batches.append(batch)
        return score_batch(network, batch, *arguments)

    monkeypatch.setattr(queue, "complete_claim", complete_after_event)
    monkeypatch.setattr(scorer, "score_batch", record_batch)
    yield commit_event, scored_batches
    commit_event.set()


def get_lease_ends(api):
    query = sql.select(schema.work_units.c.lease_ends_at).where(
        schema.work_units.c.token.is_not(None)
    )
    with api.backend.database.read() as connection:
        return connection.scalars(query).all()


def test_the_next_claim_is_scored_while_one_is_stored_and_both_stay_leased(
    api_without_worker, blocked_commit
):
    commit_event, scored_batches = blocked_commit
    api_without_worker.backend.settings.lease_seconds = 3
    with run_embedded_worker(api_without_worker.backend):
        job = api_without_worker.submit(FILE)
        wait_until(lambda: len(scored_batches) == 2)
        first_ends = get_lease_ends(api_without_worker)
        wait_until(lambda: min(get_lease_ends(api_without_worker)) > max(first_ends))
        assert (len(scored_batches), len(first_ends)) == (2, 2)  # the third claim waits
        commit_event.set()
        assert api_without_worker.job(job)["status"] == "done"


@pytest.mark.parametrize("retried_unit", [0, 1])
def test_a_retry_overlaps_with_no_other_claim(api_without_worker, blocked_commit, retried_unit):
    commit_event, scored_batches = blocked_commit
    api_without_worker.backend.settings.lease_seconds = 3
    job = api_without_worker.submit(FILE)
    with api_without_worker.backend.database.write() as connection:
        connection.execute(
            schema.work_units.update().filter_by(unit=retried_unit).values(expiry_count=1)
        )
    with run_embedded_worker(api_without_worker.backend):
        wait_until(lambda: scored_batches)
        first_ends = get_lease_ends(api_without_worker)
        wait_until(lambda: min(get_lease_ends(api_without_worker)) > max(first_ends) + 0.3)
        assert len(scored_batches) == 1
        commit_event.set()
        assert api_without_worker.job(job)["status"] == "done"


def test_a_worker_that_stops_first_stores_what_it_has_scored(api_without_worker, blocked_commit):
    commit_event, scored_batches = blocked_commit
    with ThreadPoolExecutor(1) as executor, run_embedded_worker(api_without_worker.backend):
        api_without_worker.submit(FILE)
        wait_until(lambda: len(scored_batches) == 2)
        executor.submit(lambda: commit_event.wait(0.3) or commit_event.set())
    with api_without_worker.backend.database.read() as connection:
        assert connection.scalar(sql.select(sql.func.count()).select_from(schema.results)) >= 24
    assert get_lease_ends(api_without_worker) == []


def test_an_error_while_storing_fails_its_job_alone(api, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(queue, "insert_rows", lambda *_: 1 / 0)
        assert "ZeroDivisionError" in api.job(api.submit(FILE))["error"]
    assert api.job(api.submit(FILE))["provenance"]["engine"] == "portable"


def test_continuations_and_vectors_need_no_second_forward_pass(api, blocked_commit, monkeypatch):
    commit_event, scored_batches = blocked_commit
    commit_event.set()
    monkeypatch.setattr(queue, "_MAX_UNITS_PER_CLAIM", 100)
    assert api.job(api.submit(FILE, top_k=3, vectors=True))["status"] == "done"
    assert len(scored_batches) == 3  # one for each model


def test_merged_shards_give_the_same_results(api, many_shards, monkeypatch):
    expected_job = api.submit(FILE, top_k=3, vectors=True)
    api.job(expected_job)
    merged_specs = []
    read_batch = batches.read_batch

    def record_spec(database, job_id, spec):
        merged_specs.append(spec)
        return read_batch(database, job_id, spec)

    monkeypatch.setattr(batches, "get_max_batch_cost", lambda *_: 1e18)
    monkeypatch.setattr(batches, "read_batch", record_spec)
    job = api.submit(FILE, top_k=3, vectors=True)
    for level in ("word", "continuation"):
        expected = api.table(expected_job, level=level)
        pd.testing.assert_frame_equal(api.table(job, level=level), expected, atol=1e-4)
    assert max(len(spec.shards) for spec in merged_specs) > 1


def test_only_shards_that_need_the_same_models_are_merged():
    models_by_shard = ["ab", "ab", "ab", "a", ["a", ""], [""]]
    units = [
        WorkUnit(0, model, shard, 1, 0)
        for shard, models in enumerate(models_by_shard)
        for model in models
    ]
    assert batches.plan_batches(units, max_cost=2) == [
        BatchSpec([0, 1], ["a", "b"], has_probes=False),
        BatchSpec([2], ["a", "b"], has_probes=False),
        BatchSpec([3], ["a"], has_probes=False),
        BatchSpec([4], ["a"], has_probes=True),
        BatchSpec([5], [], has_probes=True),
    ]


@pytest.mark.parametrize("sorted_by", ["item", "condition"])
def test_shards_follow_the_file_and_keep_an_items_conditions_together(sorted_by):
    generator = np.random.default_rng(0)
    item_count = 6000
    tokens = generator.integers(1, 5000, size=(item_count, 2, 12))
    tokens[:, 1, :6] = tokens[:, 0, :6]
    tokens[:, :, 0] = 0
    items = np.indices((item_count, 2))[0]
    if sorted_by == "condition":
        tokens = tokens.swapaxes(0, 1)
        items = items.T
    texts = Sequences.from_lists(list(tokens.reshape(-1, 12)))
    plan = shards.plan_shards(texts, [0] * len(texts), ARCHITECTURE, False, 1)

    by_item = plan.stimulus_shards[items.ravel().argsort(kind="stable")].reshape(item_count, 2)
    assert np.count_nonzero(by_item[:, 0] != by_item[:, 1]) < len(plan.shard_costs)
    partitions = np.array(plan.shard_partitions)[by_item[:, 0]]
    assert np.mean(partitions == np.arange(item_count) * 2 // 4096) > 0.99
    assert 0.9e11 < min(plan.shard_costs) <= max(plan.shard_costs) < 1.05e11
    units = list(shards.order_units(["a", "b"], plan.shard_partitions))
    shard_numbers = range(plan.stimulus_shards.max() + 1)
    assert sorted(units) == [(model, shard) for model in "ab" for shard in shard_numbers]
