"""After any fault in its processes, a job ends with exactly the results of a fault-free run."""

import os
import re
import shutil
import signal
import time

import httpx
import pytest

from tests.integration.processes import POISON_TOKEN_COUNT
from tests.servers import find_free_port, wait_until

_RECORD_CLAIMS_SQL = """
CREATE TABLE claims (position serial, job_id text);
CREATE RULE record_claim AS ON UPDATE TO jobs WHERE new.turn > old.turn
DO ALSO INSERT INTO claims (job_id) VALUES (new.id)
"""


def test_another_worker_finishes_the_job_of_a_killed_worker(cluster, expected_results):
    job_id, worker = cluster.start_paused_job()
    worker.kill()
    cluster.resume_scoring()
    cluster.start_worker()
    assert cluster.get_results(job_id) == expected_results
    assert re.search(rf"job {job_id}: \d+ units were freed", cluster.read_log())


def test_a_worker_suspended_past_its_lease_does_not_alter_the_results(cluster, expected_results):
    job_id, suspended_worker = cluster.start_paused_job()
    os.kill(suspended_worker.pid, signal.SIGSTOP)
    cluster.resume_scoring()
    other_worker = cluster.start_worker()
    assert cluster.get_results(job_id) == expected_results
    other_worker.kill()
    os.kill(suspended_worker.pid, signal.SIGCONT)
    assert cluster.run_job() == cluster.get_results(job_id) == expected_results


def test_a_hung_worker_loses_its_lease_although_its_heartbeat_continues(cluster, expected_results):
    (cluster.directory / "hang").touch()
    cluster.environment["STIMLAB_LEASE_SECONDS"] = "0.5"
    job_id, _ = cluster.start_paused_job()
    wait_until(lambda: cluster.count_rows("units", "expiries > 0"), timeout=30)
    # No other worker exists, so the hung worker's own heartbeat has expired the lease.
    assert len(wait_until(lambda: cluster.get_health()["workers"])) == 1
    cluster.resume_scoring()
    assert cluster.get_results(job_id) == expected_results


def test_a_new_job_precedes_the_next_claim_of_a_running_job(cluster_without_api, expected_results):
    cluster = cluster_without_api
    cluster.environment["STIMLAB_LEASE_SECONDS"] = "600"  # so that no message is resent
    cluster.start_api()
    running_job_id, _ = cluster.start_paused_job()
    new_job_id = cluster.submit_job("The chef.")
    cluster.execute_sql(_RECORD_CLAIMS_SQL)
    cluster.resume_scoring()
    assert cluster.get_results(running_job_id) == expected_results
    assert cluster.execute_sql("SELECT job_id FROM claims ORDER BY position")[0] == (new_job_id,)


def test_a_unit_that_makes_progress_may_outlast_its_lease(cluster, expected_results):
    job_id, _ = cluster.start_paused_job()
    time.sleep(3.5)
    assert cluster.count_rows("units", "expiries > 0") == 0
    cluster.resume_scoring()
    assert cluster.get_results(job_id) == expected_results


@pytest.mark.parametrize("is_busy", [True, False])
def test_sigterm_releases_the_claim_and_stops_the_worker(cluster, expected_results, is_busy):
    job_id, worker = cluster.start_paused_job()
    if not is_busy:
        cluster.resume_scoring()
        cluster.get_job(job_id)
    worker.terminate()
    worker.join(30)
    assert worker.exitcode == 0
    assert cluster.count_rows("units", "token IS NOT NULL OR expiries > 0") == 0
    assert cluster.get_health()["workers"] == []
    cluster.resume_scoring()
    cluster.start_worker()
    assert cluster.get_results(job_id) == expected_results


@pytest.mark.parametrize("fault", ["flush", "restart"])
def test_a_job_survives_the_loss_of_all_redis_data(cluster, expected_results, fault):
    job_id, _ = cluster.start_paused_job()
    if fault == "flush":
        cluster.redis.execute_command("FLUSHALL")
    else:
        cluster.redis.stop()
        cluster.redis.start()
    cluster.resume_scoring()
    assert cluster.get_results(job_id) == cluster.run_job() == expected_results


def test_a_job_is_accepted_while_redis_is_down(cluster, expected_results):
    cluster.start_worker()
    cluster.run_job()
    cluster.redis.stop()
    job_id = cluster.submit_job()
    health = cluster.get_health()
    assert health["status"] == "degraded"
    assert health["broker"] == "down"
    cluster.redis.start()
    assert cluster.get_results(job_id) == expected_results


def test_a_worker_keeps_consuming_after_a_failed_acknowledgement(cluster, expected_results):
    (cluster.directory / "fail-one-ack").touch()
    cluster.start_worker()
    assert cluster.run_job() == cluster.run_job() == expected_results


def test_a_job_survives_a_postgresql_restart(cluster, expected_results):
    job_id, _ = cluster.start_paused_job()
    cluster.postgresql.stop()
    try:
        cluster.resume_scoring()
        for path in (f"/api/v1/jobs/{job_id}", "/healthz"):
            response = cluster.http.get(path)
            assert response.status_code == 503
            assert response.headers["Retry-After"] == "5"
        wait_until(lambda: f"job {job_id}: the database is " in cluster.read_log())
    finally:
        cluster.postgresql.start()
    assert cluster.get_results(job_id) == expected_results


@pytest.mark.parametrize("is_embedded", [False, True])
def test_a_job_survives_an_api_crash(cluster_without_api, expected_results, is_embedded):
    cluster = cluster_without_api
    if is_embedded:
        cluster.environment |= {
            "STIMLAB_DATABASE_URL": "",
            "STIMLAB_BROKER_URL": "",
            "STIMLAB_HOME": str(cluster.directory),
            "STIMLAB_LEASE_SECONDS": "600",
        }
    cluster.pause_scoring()
    cluster.start_api()
    job_id = cluster.submit_job()
    cluster.wait_until_paused(cluster.api_process if is_embedded else cluster.start_worker())
    cluster.api_process.kill()
    cluster.api_process.join()
    cluster.resume_scoring()
    cluster.start_api()
    assert cluster.get_results(job_id) == expected_results


def test_processes_start_concurrently_on_an_empty_database(cluster_without_api, expected_results):
    cluster = cluster_without_api
    second_port = find_free_port()
    cluster.start_command("serve", "--port", str(second_port))
    cluster.start_worker()
    cluster.start_api()
    job_id = cluster.submit_job()
    job_url = f"http://127.0.0.1:{second_port}/api/v1/jobs/{job_id}?wait=60"
    job = wait_until(
        lambda: httpx.get(job_url, timeout=70).json(), ignored_errors=httpx.TransportError
    )
    assert job["status"] == "done"
    assert cluster.get_results(job_id) == expected_results


@pytest.mark.parametrize(
    ("method", "path_suffix", "expected_status"),
    [("POST", "/cancel", "cancelled"), ("DELETE", "", 404)],
)
def test_cancellation_interrupts_the_engine_and_the_worker_takes_the_next_job(
    cluster, expected_results, method, path_suffix, expected_status
):
    job_id, _ = cluster.start_paused_job()
    assert cluster.http.request(method, f"/api/v1/jobs/{job_id}{path_suffix}").is_success
    # Scoring is never resumed, so only an interruption can end the paused batch.
    assert cluster.run_job() == expected_results
    assert cluster.get_job(job_id)["status"] == expected_status
    assert cluster.count_rows("results", f"job_id = '{job_id}'") == 0
    assert cluster.count_rows("units") == 0


def test_a_unit_that_always_kills_its_worker_fails_only_its_job(cluster, expected_results):
    poison_job_id = cluster.submit_job("sentence\n" + "the " * (POISON_TOKEN_COUNT - 1))
    valid_job_id = cluster.submit_job()
    worker = cluster.start_worker()

    def restart_worker_and_get_error():
        nonlocal worker
        if not worker.is_alive():
            worker = cluster.start_worker()
        return cluster.get_job(poison_job_id, wait=0.1)["error"]

    assert "died or hung 3 times" in wait_until(restart_worker_and_get_error)
    restart_worker_and_get_error()
    assert cluster.get_results(valid_job_id) == expected_results


@pytest.mark.parametrize("fault", ["missing file", "flipped bit"])
def test_a_corrupt_model_fails_only_its_job(cluster, expected_results, fault):
    weights_path = cluster.ensembles_directory / "tiny/model-1.safetensors"
    original_bytes = shutil.move(weights_path, cluster.directory / "original").read_bytes()
    if fault == "flipped bit":
        corrupt_bytes = bytearray(original_bytes)
        corrupt_bytes[-9] ^= 1
        weights_path.write_bytes(corrupt_bytes)
    cluster.start_worker()
    assert "model-1.safetensors" in cluster.get_job(cluster.submit_job())["error"]
    weights_path.write_bytes(original_bytes)
    assert cluster.run_job() == expected_results


def test_health_reports_the_backlog_and_workers_and_the_log_has_no_secrets(cluster):
    cluster.start_command("users", "add", "ana").join()
    token = cluster.read_log().split()[-1]
    cluster.http.headers["Authorization"] = f"Bearer {token}"
    job_id = cluster.submit_job()
    assert cluster.get_job(job_id, wait=0)["warnings"][-1]["code"] == "no_worker"
    health = cluster.get_health()
    assert health["status"] == "degraded"
    assert health["backlog"]["jobs"] == 1

    def get_worker_devices():
        return [worker["device"] for worker in cluster.get_health()["workers"]]

    cluster.start_worker()
    cluster.start_worker()
    cluster.get_results(job_id)
    wait_until(lambda: get_worker_devices() == ["cpu", "cpu"])
    health = cluster.get_health()
    assert health["status"] == "ok"
    assert health["backlog"] == {"jobs": 0, "units": 0}

    wait_until(lambda: f"job {job_id}: done" in cluster.read_log())
    assert "confidence" not in cluster.read_log()  # a word of every stimulus
    assert cluster.read_log().count(token) == 1
