"""Shared fixtures.

The engine's tests load this file under Python 3.12 and without the service's libraries, so each
fixture imports what it needs.
"""

import os
import sys
from importlib.util import find_spec

import pytest

# The test models are tiny, so extra threads would only contend on a busy machine.
os.environ.setdefault("OMP_NUM_THREADS", "1")

if find_spec("hypothesis"):
    from hypothesis import HealthCheck, settings

    settings.register_profile(
        "quick",
        derandomize=True,
        deadline=None,
        database=None,
        max_examples=int(os.environ.get("EXAMPLES", 100)),
        suppress_health_check=list(HealthCheck),
    )
    settings.load_profile("quick")


@pytest.fixture(autouse=True, scope="session")
def _isolate_settings(tmp_path_factory):
    """Hide the developer's STIMLAB_* variables and data directory."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith("STIMLAB_"):
                patch.delenv(name)
        patch.setenv("STIMLAB_HOME", str(tmp_path_factory.mktemp("home")))
        yield


@pytest.fixture(scope="session")
def ensembles(tmp_path_factory):
    """A store that holds the reference models as the ensemble `tiny`."""
    from stimlab.models.importers.ensemble import import_ensemble
    from stimlab.models.store import Store
    from tests.paths import CHECKPOINTS, VOCABULARY

    store = Store(tmp_path_factory.mktemp("ensembles"))
    import_ensemble(store, "tiny", [CHECKPOINTS / "paper-style"], VOCABULARY)
    return store


@pytest.fixture
def use_tiny_ensemble(monkeypatch, ensembles, tmp_path):
    """Make `tiny` the default ensemble, and `tmp_path` the working directory."""
    monkeypatch.setenv("STIMLAB_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("STIMLAB_ENSEMBLES_DIR", str(ensembles.root))
    monkeypatch.setenv("STIMLAB_DEFAULT_ENSEMBLE", "tiny")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run_cli(monkeypatch, capfd):
    """Return a function that runs the CLI in this process and returns its (stdout, stderr)."""
    from stimlab import cli

    monkeypatch.setattr("signal.signal", lambda *_: None)

    def run_cli(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["stimlab", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            cli.main()
        captured = capfd.readouterr()
        assert (exit_info.value.code or 0) == status, captured.err
        return captured

    return run_cli


@pytest.fixture
def live_server(tmp_path, ensembles):
    from tests.servers import LiveServer

    with LiveServer(tmp_path / "server", ensembles) as server:
        yield server


@pytest.fixture(scope="session")
def postgresql():
    from tests.servers import PostgreSQL

    with PostgreSQL() as server:
        yield server
