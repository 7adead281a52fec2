"""Lab mode under load, with a temporary PostgreSQL and Redis. It needs the dev extra."""

import argparse
import os
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import httpx

from benchmarks import materials
from benchmarks.harness import (
    Environment,
    download_resource,
    run_process,
    run_server,
    score_to_csv,
    submit_job,
    wait_for_job,
)
from benchmarks.sleeping_worker import FLOPS_PER_TOKEN
from benchmarks.timing import seconds, show, time_call
from stimlab.models.store import Store
from stimlab.service.jobs.shards import COST_PER_SECOND
from tests.servers import PostgreSQL, Redis

MODEL_COUNT = 5  # in both the starter and the "paper" ensemble
CLIENT_COUNT = 50
SMALL_JOB_COUNT = 1000
LARGE_JOB_ROW_COUNT = 200_000
SCALING_WARMUP_ROW_COUNT = 200
SCALING_ROW_COUNTS = (2000, 2001, 2002)
SLEEPING_WORKER_COUNT = 16
SLEEPING_ROW_COUNT = 20_000


@dataclass(frozen=True)
class Deployment:
    """A running API server without workers."""

    http: httpx.Client
    environment: Environment
    postgresql: PostgreSQL
    redis: Redis


@contextmanager
def run_workers(
    worker_count: int, environment: Environment, module: str = "stimlab"
) -> Iterator[list[int]]:
    """Start single-threaded workers concurrently, and yield their process ids."""
    worker_environment = {**environment, "OMP_NUM_THREADS": 1}
    contexts = [run_process(["worker"], worker_environment, module) for _ in range(worker_count)]
    with ExitStack() as stack, ThreadPoolExecutor(worker_count) as executor:
        yield [pid for pid, _ in executor.map(stack.enter_context, contexts)]


def get_cpu_seconds(pid: int) -> float:
    """Return the CPU time of a process and its descendants. Linux only."""
    stat_fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    clock_ticks = sum(map(int, stat_fields[11:15]))  # utime, stime, cutime and cstime
    child_pids = map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())
    return clock_ticks / os.sysconf("SC_CLK_TCK") + sum(map(get_cpu_seconds, child_pids))


def format_latencies(latencies: list[float]) -> str:
    return f"median {median(latencies):.1f} s, longest {max(latencies):.1f} s"


def format_ratios(ratios: list[float]) -> str:
    return f"{median(ratios):.2f} times ({', '.join(f'{ratio:.2f}' for ratio in ratios)})"


def measure_concurrent_clients(deployment: Deployment) -> None:
    def time_small_job(seed: int) -> float:
        latency, results = time_call(score_to_csv, deployment.http, materials.factorial(4, seed))
        assert results.count(b"\n") == 1 + 4 * MODEL_COUNT
        return latency

    with run_workers(2, deployment.environment), ThreadPoolExecutor(CLIENT_COUNT) as executor:
        duration, latencies = time_call(
            lambda: list(executor.map(time_small_job, range(SMALL_JOB_COUNT)))
        )
    show(
        f"{CLIENT_COUNT} clients, {SMALL_JOB_COUNT:,} small jobs, all complete",
        f"{duration:.0f} s, {SMALL_JOB_COUNT / duration:.0f} jobs per second",
    )
    show("  from upload to CSV", format_latencies(latencies))


def measure_fairness(deployment: Deployment) -> None:
    """Measure the latency of small jobs while a large job occupies the only worker."""
    http = deployment.http
    with run_workers(1, deployment.environment):
        duration, job_url = time_call(submit_job, http, materials.factorial(LARGE_JOB_ROW_COUNT))
        show(f"Submitting {LARGE_JOB_ROW_COUNT:,} rows", f"{duration:.0f} s")
        sentence = "The chef will blend the mango."
        latencies = [seconds(score_to_csv, http, sentence) for _ in range(20)]
        assert http.get(job_url).json()["status"] == "running"
        show("  one sentence queued behind them, 20 times", format_latencies(latencies))
        http.delete(job_url).raise_for_status()


def time_job(http: httpx.Client, worker_pids: list[int], content: str) -> tuple[float, float]:
    """Return the job's duration, and the mean number of cores that the workers used."""
    initial_cpu_seconds = sum(map(get_cpu_seconds, worker_pids))
    duration = seconds(score_to_csv, http, content)
    cpu_seconds = sum(map(get_cpu_seconds, worker_pids)) - initial_cpu_seconds
    return duration, cpu_seconds / duration


def measure_worker_scaling(deployment: Deployment) -> None:
    """Alternate between two deployments, so that drift in the machine's speed affects both."""
    second_environment = {
        **deployment.environment,
        "STIMLAB_DATABASE_URL": deployment.postgresql.create_database(),
        "STIMLAB_BROKER_URL": deployment.redis.url.removesuffix("0") + "1",  # Redis database 1
    }
    speedups = []
    core_ratios = []
    with (
        run_workers(1, deployment.environment) as single_pids,
        run_workers(2, second_environment) as pair_pids,
        run_server(second_environment) as (_, second_http),
    ):
        for row_count in (SCALING_WARMUP_ROW_COUNT, *SCALING_ROW_COUNTS):
            content = materials.unrelated(row_count, seed=row_count)
            single_duration, single_cores = time_job(deployment.http, single_pids, content)
            pair_duration, pair_cores = time_job(second_http, pair_pids, content)
            speedups.append(single_duration / pair_duration)
            core_ratios.append(pair_cores / single_cores)
    # Contention between cores lowers the speedup, but not the ratio of busy cores.
    show("Two single-threaded workers against one", format_ratios(speedups[1:]))
    show("  in busy cores", format_ratios(core_ratios[1:]))


def measure_queue_throughput(deployment: Deployment) -> None:
    http = deployment.http
    postgresql_pid = deployment.postgresql.process.pid
    redis_pid = deployment.redis.process.pid
    with run_workers(SLEEPING_WORKER_COUNT, deployment.environment, "benchmarks.sleeping_worker"):
        job_url = submit_job(http, materials.unrelated(SLEEPING_ROW_COUNT), ensemble="paper")
        initial_postgresql_seconds = get_cpu_seconds(postgresql_pid)
        initial_redis_seconds = get_cpu_seconds(redis_pid)
        wait_for_job(http, job_url)
        postgresql_seconds = get_cpu_seconds(postgresql_pid) - initial_postgresql_seconds
        redis_seconds = get_cpu_seconds(redis_pid) - initial_redis_seconds
    [(token_count, duration)] = deployment.postgresql.run(
        "SELECT work, finished_at - started_at FROM jobs ORDER BY created_at DESC LIMIT 1",
        str(deployment.environment["STIMLAB_DATABASE_URL"]),
    )
    ideal_duration = token_count * FLOPS_PER_TOKEN / COST_PER_SECOND / SLEEPING_WORKER_COUNT
    result_count = http.get(job_url).json()["n_stimuli"] * MODEL_COUNT
    show(
        f"{SLEEPING_WORKER_COUNT} workers that sleep instead of scoring",
        f"{ideal_duration / duration:.0%} efficient, over {duration:.0f} s",
    )
    show("  results stored", f"{result_count / duration:,.0f} per second")
    show("  PostgreSQL's share of one core", f"{postgresql_seconds / duration:.0%}")
    show("  Redis's share of one core", f"{redis_seconds / duration:.1%}")
    csv_url = f"{job_url}/results.csv?level=word"
    downloads = [time_call(download_resource, http, csv_url) for _ in range(3)]
    line_rate = median(
        line_count / download_duration for download_duration, line_count in downloads
    )
    show("  the word-level CSV of that job", f"{line_rate:,.0f} lines per second")


PARTS = {
    "clients": measure_concurrent_clients,
    "fairness": measure_fairness,
    "scaling": measure_worker_scaling,
    "sleeping": measure_queue_throughput,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=PARTS, help="default: all")
    arguments = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as home,
        PostgreSQL(durable=True) as postgresql,
        Redis() as redis,
    ):
        materials.random_ensemble(Store(Path(home, "ensembles")), "paper", MODEL_COUNT)
        environment = {
            "STIMLAB_HOME": home,
            "STIMLAB_DATABASE_URL": postgresql.create_database(),
            "STIMLAB_BROKER_URL": redis.url,
        }
        with run_server(environment) as (_, http):
            for name in arguments.parts or PARTS:
                PARTS[name](Deployment(http, environment, postgresql, redis))


if __name__ == "__main__":
    main()
