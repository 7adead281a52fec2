"""Test the Compose file without a Docker engine, by running its commands directly."""

import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest
import yaml

from tests.paths import ROOT
from tests.servers import PostgreSQL, find_free_port, find_program, wait_until


@pytest.fixture(scope="module")
def config():
    command = [find_program("docker-compose"), "--profile", "gpu", "config"]
    return subprocess.run(command, cwd=ROOT, check=True, capture_output=True, text=True).stdout


def test_only_the_api_is_published_and_every_server_has_a_health_check(config):
    services = yaml.safe_load(config)["services"]
    assert [name for name, service in services.items() if "ports" in service] == ["api"]
    assert "127.0.0.1" in str(services["api"]["ports"])
    assert services["gpu-worker"]["profiles"] == ["gpu"]
    for name in services.keys() - {"password"}:
        assert services[name]["restart"] == "unless-stopped"
        assert services[name]["healthcheck"]["test"]


def test_the_commands_and_environment_make_a_working_deployment(config, tmp_path):
    with ExitStack() as stack:
        postgresql = stack.enter_context(PostgreSQL())
        api_port = find_free_port()
        redis_port = find_free_port()
        find_program("redis-server")
        replacements = {  # only addresses and paths differ from those in the containers
            "5432": str(postgresql.port),
            "6379": str(redis_port),
            "8000": str(api_port),
            "/secrets/": f"{tmp_path}/",
            "/tmp/heartbeat": f"{tmp_path}/heartbeat",
            ": /ensembles": f": {tmp_path}/ensembles",
            "@postgres:": "@127.0.0.1:",
            "@redis:": "@127.0.0.1:",
            "redis-server": "redis-server --bind 127.0.0.1",
            "$$": "$",
        }
        for container_value, host_value in replacements.items():
            config = config.replace(container_value, host_value)
        services = yaml.safe_load(config)["services"]

        def start_service(name, command=None):
            service = services[name]
            search_path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
            process = subprocess.Popen(
                command or service.get("entrypoint", []) + service["command"],
                env=os.environ | search_path | service.get("environment", {}),
                cwd=tmp_path,
                stdout=subprocess.PIPE,
                text=True,
            )
            stack.enter_context(process)
            stack.callback(process.terminate)
            return process

        def is_healthy(name):
            check_type, *command = services[name]["healthcheck"]["test"]
            if check_type != "CMD":
                command = ["sh", "-c", *command]
            return start_service(name, command).wait() == 0

        start_service("password").wait()
        password = (tmp_path / "password").read_text()
        start_service("password").wait()
        assert len(password) == 48
        assert (tmp_path / "password").read_text() == password
        postgresql.require_password(password, services["postgres"]["environment"]["POSTGRES_USER"])
        assert not is_healthy("redis")
        start_service("redis")
        wait_until(lambda: is_healthy("redis") and is_healthy("postgres"))

        assert start_service("api").wait() == 1  # there is no user yet
        token = start_service("api", ["stimlab", "users", "add", "ana"]).communicate()[0].strip()
        assert not is_healthy("api")
        assert not is_healthy("worker")
        start_service("api")
        start_service("worker")
        http = stack.enter_context(
            httpx.Client(base_url=f"http://127.0.0.1:{api_port}", timeout=70)
        )
        wait_until(
            lambda: http.get("/healthz").json()["status"] == "ok",
            ignored_errors=httpx.TransportError,
        )
        wait_until(lambda: is_healthy("api") and is_healthy("worker"))

        assert http.get("/api/v1/jobs").status_code == 401
        http.headers["Authorization"] = f"Bearer {token}"
        job_path = http.post("/api/v1/jobs", files={"file": b"The boy ran."}).headers["Location"]
        assert http.get(f"{job_path}?wait=60").json()["status"] == "done"
        assert "surprisal" in http.get(f"{job_path}/results.csv").text
