"""The waitress server, on a loopback port that each test binds."""

import json
import threading
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
import waitress.server
from waitress import wasyncore

from stimlab.errors import StimlabError
from stimlab.service.backend import Backend
from stimlab.service.web import server as server_module
from stimlab.service.web.server import Server


@pytest.fixture
def backend(settings):
    with closing(Backend.open(settings.model_copy(update={"max_file_mb": 0.5}))) as backend:
        yield backend


@contextmanager
def run_server(backend):
    server = Server(backend, "localhost", 0)
    waitress_server = server._waitress_server
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    try:
        yield server
    finally:
        waitress_server.task_dispatcher.shutdown()
        # The event loop runs this callback, and exits when it has no sockets left.
        waitress_server.trigger.pull_trigger(lambda: wasyncore.close_all(waitress_server._map))
        thread.join()


def send_request(server, method, path, headers=None):
    """Send no body, whatever `headers` declare. Return the response and its JSON body."""
    with closing(HTTPConnection(urlsplit(server.url).netloc, timeout=60)) as connection:
        connection.request(method, path, headers=headers or {})
        response = connection.getresponse()
        return response, json.load(response)


def record_request_threads(monkeypatch):
    """Return a list that receives the thread of each request."""
    threads = []
    create_app = server_module.create_app

    def create_recording_app(*arguments):
        app = create_app(*arguments)
        app.before_request(lambda: threads.append(threading.current_thread()))
        return app

    monkeypatch.setattr(server_module, "create_app", create_recording_app)
    return threads


def test_errors_from_waitress_are_problem_details(backend):
    with run_server(backend) as server:
        for headers, status_code, expected_detail in [
            ({"Content-Length": "1000000000"}, 413, "larger than 0.5 MB"),
            ({"Content-Length": "many"}, 400, "Content-Length"),
            ({"Transfer-Encoding": "gzip"}, 501, "Transfer-Encoding"),
        ]:
            response, problem = send_request(server, "POST", "/api/v1/jobs", headers)
            assert response.status == problem["status"] == status_code
            assert response.headers["Content-Type"] == "application/problem+json"
            assert expected_detail in problem["detail"]


def test_each_request_runs_in_a_thread_that_then_exits(backend, monkeypatch, caplog):
    threads = record_request_threads(monkeypatch)
    with run_server(backend) as server:
        response, _ = send_request(server, "GET", "/api/v1/jobs")
        assert response.status == 200
        [thread] = threads
        thread.join(timeout=20)
        assert not thread.is_alive()
    assert "falling back" not in caplog.text


def test_server_falls_back_to_a_thread_pool_without_the_private_argument(
    backend, monkeypatch, caplog
):
    def create_server_without_dispatcher(application, **adjustments):
        assert "_dispatcher" not in adjustments
        return waitress.server.create_server(application, **adjustments)

    monkeypatch.setattr(server_module, "create_server", create_server_without_dispatcher)
    with run_server(backend) as server:
        _, job_list = send_request(server, "GET", "/api/v1/jobs")
        assert job_list["jobs"] == []
        # 128 long polls, 256 requests that wait for memory, and 32 others.
        assert server._waitress_server.adj.threads == 416
    assert "falling back to threads=416" in caplog.text


def test_listening_on_all_interfaces_requires_a_user(backend, monkeypatch):
    monkeypatch.setattr(server_module, "create_server", lambda *_, **__: pytest.fail("it listens"))
    with pytest.raises(StimlabError, match="users add"):
        Server(backend, "0.0.0.0", 0)
