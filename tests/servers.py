"""Real servers that the tests start for their own use, on free loopback ports."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
import uuid
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import psycopg
import pytest
import redis
from werkzeug.serving import make_server

from stimlab.embedded import run_embedded_worker
from stimlab.service.backend import Backend
from stimlab.service.settings import Settings
from stimlab.service.web.app import create_app

_MAX_DATABASES = 2


def find_free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def wait_until(condition, timeout=90, ignored_errors=()):
    """Call `condition` until it returns a truthy value, and return that value."""
    deadline = time.monotonic() + timeout
    while True:
        with suppress(ignored_errors):
            if value := condition():
                return value
        assert time.monotonic() < deadline, f"the condition was still false after {timeout} s"
        time.sleep(0.02)


def find_program(name):
    """Return the path of the program `name`. If it is missing, skip the test, or fail it in CI."""
    if path := shutil.which(name):
        return path
    if debian_paths := sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}")):
        return str(debian_paths[-1])
    end_test = pytest.fail if os.environ.get("CI") else pytest.skip
    return end_test(f"{name} is not installed")


def run_r_script(working_directory, script):
    command = [find_program("Rscript"), "-e", script]
    return subprocess.check_output(command, cwd=working_directory, text=True)


class ServerProcess:
    """A server with a temporary data directory. A subclass's `start` sets `process`."""

    stop_signal = signal.SIGTERM

    def __enter__(self):
        self.port = find_free_port()
        self.directory = Path(tempfile.mkdtemp(prefix="stimlab-test-"))
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.directory)

    def stop(self):
        self.process.send_signal(self.stop_signal)
        self.process.wait()


class PostgreSQL(ServerProcess):
    stop_signal = signal.SIGINT  # a fast shutdown, which drops every connection

    def __init__(self, durable=False):
        self._durable = durable
        self._database_names = []

    def start(self):
        user = "postgres" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
        process_options = {
            "user": user,
            "cwd": "/",
            "stdout": subprocess.DEVNULL,
            "stderr": subprocess.DEVNULL,
        }
        if not (self.directory / "PG_VERSION").exists():
            command = [find_program("initdb"), "-U", "stimlab", "-A", "trust", "-E", "UTF8", "-N"]
            shutil.chown(self.directory, user or os.geteuid())
            subprocess.run([*command, self.directory], check=True, **process_options)
        command = [find_program("postgres"), "-D", self.directory, f"--fsync={self._durable}"]
        command += ["-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        self.process = subprocess.Popen(command, **process_options)
        wait_until(lambda: self.execute_sql("SELECT 1"), ignored_errors=psycopg.OperationalError)

    def get_url(self, database_name="postgres"):
        return f"postgresql://stimlab@127.0.0.1:{self.port}/{database_name}"

    def execute_sql(self, statement, database_url=None):
        """Execute `statement`, and return its rows if it has any."""
        with psycopg.connect(database_url or self.get_url(), autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def create_database(self):
        """Return the URL of a new database."""
        name = f"test_{uuid.uuid4().hex}"
        self.execute_sql(f"CREATE DATABASE {name}")
        self._database_names.append(name)
        # Deleting a database is fast only before its files are flushed to disk.
        if len(self._database_names) > _MAX_DATABASES:
            self.execute_sql(f"DROP DATABASE {self._database_names.pop(0)} WITH (FORCE)")
        return self.get_url(name)

    def require_password(self, password, database_name):
        """Configure the server as the official Docker image does."""
        self.execute_sql(f"CREATE DATABASE {database_name}")
        self.execute_sql(f"ALTER USER stimlab PASSWORD '{password}'")
        (self.directory / "pg_hba.conf").write_text("host all all 127.0.0.1/32 scram-sha-256")
        self.execute_sql("SELECT pg_reload_conf()")


class Redis(ServerProcess):
    def start(self):
        command = [find_program("redis-server"), "--save", ""]
        command += ["--bind", "127.0.0.1", "--port", str(self.port)]
        self.process = subprocess.Popen(command, cwd=self.directory, stdout=subprocess.DEVNULL)
        wait_until(lambda: self.execute_command("PING"), ignored_errors=redis.RedisError)

    @property
    def url(self):
        return f"redis://127.0.0.1:{self.port}/0"

    def execute_command(self, *arguments):
        with redis.Redis.from_url(self.url) as client:
            return client.execute_command(*arguments)


class LiveServer(ExitStack):
    """The application on a socket, served from a thread. It starts without a worker."""

    def __init__(self, home_directory, ensembles):
        super().__init__()
        settings = Settings(
            home=home_directory, ensembles_dir=ensembles.root, default_ensemble="tiny"
        )
        self.backend = self.enter_context(closing(Backend.open(settings)))
        self._app = create_app(self.backend)
        self._port = 0
        self.start_listening()
        self.callback(self.stop_listening)
        self.url = f"http://127.0.0.1:{self._port}"

    def start_listening(self):
        """After `stop_listening`, this binds the same port again."""
        self._server = make_server("127.0.0.1", self._port, self._app, threaded=True)
        self._port = self._server.port
        self._thread = threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True)
        self._thread.start()

    def stop_listening(self):
        self._server.shutdown()
        self._thread.join()  # it closes the socket

    def start_worker(self):
        """Start a worker, and return the server's URL."""
        self.enter_context(run_embedded_worker(self.backend))
        return self.url
