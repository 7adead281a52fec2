"""Workers whose version or database is not the server's."""

import io

import pandas as pd

from stimlab import __version__
from tests.integration.conftest import LocalServer
from tests.servers import wait_until


def test_earlier_worker_leaves_a_job_alone(cluster, expected_results):
    cluster.start_worker(TEST_VERSION="0.1.9")
    assert wait_until(lambda: cluster.get_health()["workers"])[0]["version"] == "0.1.9"
    assert cluster.get_health()["status"] == "degraded"
    job_id = cluster.submit_job()
    job = cluster.get_job(job_id, wait=1.5)  # three times the delay before a message is resent
    assert job["status"] == "queued"
    assert "the workers run 0.1.9" in job["warnings"][-1]["message"]
    cluster.start_worker()
    assert cluster.get_results(job_id) == expected_results
    provenance = cluster.get_job(job_id)["provenance"]
    assert (provenance["version"], provenance["submitted_version"]) == (__version__, None)


def test_later_worker_scores_all_of_a_half_done_job_again(cluster, expected_results):
    job_id, _ = cluster.start_paused_job()
    wait_until(lambda: cluster.count_rows("results"))
    cluster.execute_sql("UPDATE results SET surprisal = -1")
    cluster.start_worker(TEST_VERSION="99.0")
    wait_until(lambda: cluster.get_job(job_id, wait=0)["provenance"]["version"] == "99.0")
    cluster.resume_scoring()
    actual, expected = (
        pd.read_csv(io.StringIO(text)) for text in (cluster.get_results(job_id), expected_results)
    )
    pd.testing.assert_frame_equal(actual, expected, atol=1e-5)
    assert cluster.count_rows("results", "surprisal = -1") == 0
    assert cluster.get_job(job_id)["provenance"]["submitted_version"] == __version__


def test_worker_of_another_database_consumes_no_message(cluster):
    cluster.start_worker(STIMLAB_DATABASE_URL=f"sqlite:///{cluster.directory / 'other.db'}")
    wait_until(lambda: "is ready on" in cluster.read_log())
    cluster.get_job(cluster.submit_job(), wait=1.5)
    [queue_name] = cluster.redis.execute_command("KEYS", "stimlab-*")
    assert cluster.redis.execute_command("LLEN", queue_name) == 1


def test_worker_without_database_url_does_not_start(cluster_without_api, ensembles):
    cluster = cluster_without_api
    local = LocalServer(cluster.directory, ensembles, STIMLAB_BROKER_URL=cluster.redis.url)
    assert local.run_command("worker") == 1
    assert "STIMLAB_DATABASE_URL" in local.read_log()
