"""Heavy requests wait for memory, and abandoned ones stop. The server is a real waitress."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.parse import urlsplit

import httpx
import pytest

from stimlab.embedded import run_embedded_worker
from stimlab.service.backend import Backend
from stimlab.service.results import xlsx
from stimlab.service.web import admission, context
from stimlab.service.web import server as server_module
from tests.servers import wait_until
from tests.service.conftest import Api
from tests.service.test_server import run_server

SMALL_CSV = "sentence\nThe man ran.\n"
LARGE_CSV = f"sentence,note\nThe man ran.,{'7' * 20_000}\n"  # two of them exceed 1 MB to read


@pytest.fixture
def backend(settings):
    with closing(Backend.open(settings.model_copy(update={"request_memory_mb": 1}))) as backend:
        yield backend


def send_without_reading(server, path):
    url = urlsplit(server.url)
    connection = socket.create_connection((url.hostname, url.port))
    connection.sendall(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
    return connection


@pytest.mark.parametrize("path", ["/api/v1/jobs", "/api/v1/checks", "/jobs"])
def test_large_upload_waits_for_memory_and_small_one_does_not(backend, monkeypatch, path):
    prepare_job_input = context.prepare_job_input
    started_event = threading.Event()
    resume_event = threading.Event()

    def prepare_when_resumed(name, *arguments):
        if name == "paused.csv":
            started_event.set()
            resume_event.wait(60)
        return prepare_job_input(name, *arguments)

    monkeypatch.setattr(context, "prepare_job_input", prepare_when_resumed)
    with run_server(backend) as server, ThreadPoolExecutor() as executor:

        def upload_file(content, name="stimuli.csv"):
            return httpx.post(server.url + path, files={"file": (name, content)}, timeout=60)

        first = executor.submit(upload_file, LARGE_CSV, "paused.csv")
        assert started_event.wait(60)
        try:
            with monkeypatch.context() as patch:
                patch.setattr(admission, "_WAIT_TIMEOUT_SECONDS", 0.1)
                refused = upload_file(LARGE_CSV)
            second = executor.submit(upload_file, LARGE_CSV)
            assert upload_file(SMALL_CSV).is_success
            assert not second.done()
        finally:
            resume_event.set()
        assert refused.status_code == 503
        assert path == "/jobs" or refused.headers["Retry-After"] == "5"
        assert first.result().is_success
        assert second.result().is_success


def test_memory_is_released_after_an_error(backend, monkeypatch):
    monkeypatch.setattr(admission, "_WAIT_TIMEOUT_SECONDS", 0)
    api = Api(backend)
    assert [api.upload(LARGE_CSV, text="absent").status_code for _ in range(2)] == [422, 422]


def test_waiting_requests_are_admitted_in_order():
    budget = admission.MemoryBudget(10)
    budget.acquire(6, lambda: None)
    admitted_sizes = []

    def use_memory(byte_count, waiting_event):
        budget.acquire(byte_count, waiting_event.set)
        admitted_sizes.append(byte_count)
        budget.release(byte_count)

    with ThreadPoolExecutor() as executor:
        for byte_count in 25, 1:  # the second fits, but would starve the first
            waiting_event = threading.Event()
            executor.submit(use_memory, byte_count, waiting_event)
            waiting_event.wait(10)
        budget.release(6)
    assert admitted_sizes == [25, 1]


def test_disconnected_long_poll_frees_its_slot(backend, monkeypatch):
    semaphore = threading.Semaphore(1)
    create_app = server_module.create_app

    def create_app_with_one_slot(*arguments):
        app = create_app(*arguments)
        app.extensions[context.LONG_POLL_EXTENSION] = semaphore
        return app

    monkeypatch.setattr(server_module, "create_app", create_app_with_one_slot)
    job_id = Api(backend).submit(SMALL_CSV)
    with run_server(backend) as server:
        with send_without_reading(server, f"/api/v1/jobs/{job_id}?wait=300"):
            wait_until(lambda: semaphore._value == 0)
        assert semaphore.acquire(timeout=20)


def test_abandoned_workbook_is_not_finished(backend, monkeypatch):
    api = Api(backend)
    job_id = api.submit("sentence\n" + "the man ran home " * 200)
    with run_embedded_worker(backend):
        api.job(job_id)
    iterate_rows = xlsx._iterate_rows
    written_rows = []
    request_threads = []

    def iterate_rows_after_disconnection(chunk):
        request_threads.append(threading.current_thread())
        wait_until(admission.is_client_disconnected)
        for row in iterate_rows(chunk):
            written_rows.append(row)
            yield row

    monkeypatch.setattr(xlsx, "_iterate_rows", iterate_rows_after_disconnection)
    with run_server(backend) as server:
        with send_without_reading(server, f"/api/v1/jobs/{job_id}/results.xlsx?level=word"):
            [thread] = wait_until(lambda: request_threads)
        thread.join(60)
    assert len(written_rows) == xlsx._ROWS_PER_STEP < 800 * 3
