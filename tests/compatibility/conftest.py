import pytest


@pytest.fixture
def run_command(run_cli, monkeypatch, tmp_path):
    """Return a function that runs the CLI in this process and returns its standard output."""
    monkeypatch.setenv("STIMLAB_HOME", str(tmp_path))
    monkeypatch.setenv("STIMLAB_DEVICE", "cpu")
    return lambda *arguments: run_cli(*arguments).out
