"""`Job.wait` while the server is down."""

import pytest

import stimlab
import stimlab.client


class FakeClock:
    """Replaces the `time` module. Sleeping advances it, and runs the next event that is due."""

    def __init__(self):
        self.now = 0
        self.events = []  # (time, function), in chronological order

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds
        assert self.now < 1000, "the client never stopped waiting"
        if self.events and self.events[0][0] <= self.now:
            _, run_event = self.events.pop(0)
            run_event()


@pytest.fixture
def clock(monkeypatch):
    clock = FakeClock()
    monkeypatch.setattr(stimlab.client, "time", clock)
    return clock


@pytest.fixture
def disconnected_job(live_server):
    with stimlab.Client(live_server.url) as client:
        job = client.submit(["The man is old."])
        live_server.stop_listening()
        yield job


def test_wait_reconnects_after_each_outage_of_under_two_minutes(
    live_server, disconnected_job, clock
):
    clock.events = [
        (110, live_server.start_listening),
        (110.5, live_server.stop_listening),
        (220, live_server.start_worker),
        (221, live_server.start_listening),
    ]
    assert disconnected_job.wait().status == "done"
    assert disconnected_job.results().sentence.unique().tolist() == ["The man is old."]


def test_wait_raises_after_an_outage_of_two_minutes(disconnected_job, clock):
    with pytest.raises(stimlab.UnavailableError, match="cannot be reached"):
        disconnected_job.wait()
    assert clock.now == pytest.approx(120, abs=1)


def test_the_timeout_applies_during_an_outage(disconnected_job, clock):
    with pytest.raises(TimeoutError, match="still queued"):
        disconnected_job.wait(timeout=5.2)
    assert clock.now == pytest.approx(5.2)
