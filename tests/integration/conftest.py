import shutil

import httpx
import pytest

from tests.integration.processes import start_command
from tests.servers import Redis, find_free_port, wait_until

NOUNS = "chef man woman king girl boy dog team".split()
STIMULI_CSV = "sentence,baseline\n" + "".join(
    f"The {subject} saw the *{target}* in confidence.,a {target}\n"
    for subject in NOUNS
    for target in NOUNS[:3]
)


class Cluster:
    """An API process and its worker processes, on PostgreSQL and Redis."""

    def __init__(self, directory, postgresql, redis, ensembles):
        self.directory = directory
        self.postgresql = postgresql
        self.redis = redis
        self.ensembles_directory = directory / "ensembles"
        shutil.copytree(ensembles.root / "tiny", self.ensembles_directory / "tiny")
        self._database_url = postgresql.create_database()
        self._port = find_free_port()
        self._processes = []
        self.http = httpx.Client(base_url=f"http://127.0.0.1:{self._port}", timeout=70)
        self.environment = {
            "STIMLAB_DATABASE_URL": self._database_url,
            "STIMLAB_BROKER_URL": redis.url,
            "STIMLAB_ENSEMBLES_DIR": str(self.ensembles_directory),
            "STIMLAB_DEFAULT_ENSEMBLE": "tiny",
            "STIMLAB_LEASE_SECONDS": "1.5",
        }

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.http.close()
        for process in self._processes:
            process.kill()
            process.join()

    def start_command(self, *arguments, **environment):
        process = start_command(arguments, self.environment | environment, self.directory)
        self._processes.append(process)
        return process

    def start_api(self):
        self.api_process = self.start_command("serve", "--port", str(self._port))
        wait_until(self.get_health, ignored_errors=httpx.TransportError)

    def start_worker(self, **environment):
        return self.start_command("worker", "--device", "cpu", **environment)

    def get_health(self):
        return self.http.get("/healthz").json()

    def submit_job(self, content=STIMULI_CSV):
        response = self.http.post("/api/v1/jobs", files={"file": content.encode()})
        assert response.status_code == 202, response.text
        return response.json()["id"]

    def get_job(self, job_id, wait=60):
        return self.http.get(f"/api/v1/jobs/{job_id}?wait={wait}").json()

    def get_results(self, job_id):
        assert self.get_job(job_id)["status"] == "done", self.read_log()
        return self.http.get(f"/api/v1/jobs/{job_id}/results.csv?level=token").text

    def run_job(self):
        return self.get_results(self.submit_job())

    def start_paused_job(self):
        """Submit a job, and return its id and a new worker that is paused while scoring it."""
        self.pause_scoring()
        job_id = self.submit_job()
        worker = self.start_worker()
        self.wait_until_paused(worker)
        return job_id, worker

    def pause_scoring(self):
        (self.directory / "pause").touch()

    def wait_until_paused(self, process):
        wait_until((self.directory / f"paused-{process.pid}").exists)

    def resume_scoring(self):
        (self.directory / "pause").unlink(missing_ok=True)

    def execute_sql(self, statement):
        return self.postgresql.execute_sql(statement, self._database_url)

    def count_rows(self, table, condition="true"):
        return self.execute_sql(f"SELECT count(*) FROM {table} WHERE {condition}")[0][0]

    def read_log(self):
        return (self.directory / "log").read_text()


class LocalServer:
    """A `stimlab serve` process with SQLite and its embedded worker."""

    def __init__(self, directory, ensembles, **environment):
        self.directory = directory
        self.port = find_free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.environment = {
            "STIMLAB_HOME": str(directory / "home"),
            "STIMLAB_ENSEMBLES_DIR": str(ensembles.root),
            "STIMLAB_DEFAULT_ENSEMBLE": "tiny",
            "STIMLAB_DEVICE": "cpu",
            **environment,
        }

    def __enter__(self):
        self.process = self.start_command("serve", "--port", str(self.port))
        self.http = httpx.Client(base_url=self.url, timeout=70)
        wait_until(lambda: self.http.get("/healthz"), ignored_errors=httpx.TransportError)
        return self

    def __exit__(self, *_):
        self.http.close()
        self.process.kill()
        self.process.join()

    def start_command(self, *arguments):
        return start_command(arguments, self.environment, self.directory)

    def run_command(self, *arguments):
        """Return the exit code."""
        process = self.start_command(*arguments)
        process.join(timeout=90)
        process.kill()
        return process.exitcode

    def run_job(self, content):
        """Return the path of the finished job."""
        response = self.http.post("/api/v1/jobs", files={"file": content.encode()})
        job_path = response.raise_for_status().headers["Location"]
        assert self.http.get(f"{job_path}?wait=60").json()["status"] == "done"
        return job_path

    def read_log(self):
        return (self.directory / "log").read_text()


@pytest.fixture
def cluster_without_api(tmp_path, postgresql, ensembles):
    with Redis() as redis, Cluster(tmp_path, postgresql, redis, ensembles) as cluster:
        yield cluster


@pytest.fixture
def cluster(cluster_without_api):
    cluster_without_api.start_api()
    return cluster_without_api


@pytest.fixture(scope="session")
def expected_results(tmp_path_factory, postgresql, ensembles):
    """The token-level CSV of STIMULI_CSV, from a run without faults."""
    directory = tmp_path_factory.mktemp("cluster")
    with Redis() as redis, Cluster(directory, postgresql, redis, ensembles) as cluster:
        cluster.start_api()
        cluster.start_worker()
        results = cluster.run_job()
    assert results.count("\n") == 1 + 24 * 8 * 3  # the header, and stimuli x tokens x models
    return results
