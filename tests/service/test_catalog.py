"""Installing from the catalog, with a local server as the publisher."""

import shutil
from dataclasses import replace
from types import SimpleNamespace

import pytest
from filelock import FileLock

from stimlab.errors import ConflictError, StimlabError
from stimlab.models.catalog import CATALOG, CatalogEntry
from stimlab.models.importers import download
from stimlab.models.importers.catalog import install_entry
from stimlab.models.importers.ensemble import import_ensemble
from stimlab.models.store import Store
from tests import tiny_transformers
from tests.file_server import pin_files, serve_files
from tests.paths import CHECKPOINTS, VOCABULARY

MODEL_PATHS = sorted(CHECKPOINTS.glob("paper-style/model-[01].pt"))
FILES = {path.name: path.read_bytes() for path in MODEL_PATHS} | {"vocab": VOCABULARY.read_bytes()}
ENTRY = replace(CATALOG["davis-lstm"], files=pin_files(FILES))


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store")


@pytest.fixture
def publisher(monkeypatch):
    with serve_files(dict(FILES)) as server:
        monkeypatch.setattr(CatalogEntry, "base_url", server.url)
        monkeypatch.setattr(download, "_RETRY_SECONDS", 0)
        yield server


def list_files(store):
    return [path.name for path in store.root.iterdir()]


def interrupt_installation(store):
    def interrupt_download():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        install_entry(store, ENTRY, progress_callback=interrupt_download)
    return download.count_downloaded_bytes(store, ENTRY)


def test_lstms_install_as_they_import_although_connections_drop(store, publisher):
    publisher.max_response_bytes = 50_000
    ensemble = install_entry(store, ENTRY)
    assert list_files(store) == ["davis-lstm"]
    assert publisher.requests[:3] == [("model-0.pt", start) for start in (0, 50_000, 100_000)]
    assert (
        ensemble.manifest.hash == import_ensemble(store, "a", MODEL_PATHS, VOCABULARY).manifest.hash
    )
    assert ensemble.manifest.card["sources"] == [ENTRY.source]
    assert ensemble.manifest.card["language"] == "en"


def test_a_transformer_installs_under_its_repository_name(store, publisher, tmp_path):
    tiny_transformers.save_model(tmp_path / "model", "gpt2")
    publisher.files = {path.name: path.read_bytes() for path in (tmp_path / "model").iterdir()}
    entry = replace(CATALOG["smollm2"], files=pin_files(publisher.files))
    manifest = install_entry(store, entry).manifest
    assert list(manifest.models) == ["SmolLM2-135M"]
    assert manifest.card["sources"] == [entry.source]
    assert list_files(store) == ["smollm2"]


@pytest.mark.parametrize("supports_ranges", [True, False])
def test_an_interrupted_download_resumes(store, publisher, supports_ranges):
    byte_count = interrupt_installation(store)
    assert 0 < byte_count < len(FILES["model-0.pt"])
    assert store.list_names() == ["starter"]
    publisher.supports_ranges = supports_ranges
    install_entry(store, ENTRY).verify_files()
    assert publisher.requests[1] == ("model-0.pt", byte_count)
    assert list_files(store) == ["davis-lstm"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "HTTP status 404"),
        (FILES["vocab"][:-9], "incomplete"),
        (FILES["vocab"].upper(), "SHA-256"),
        (FILES["vocab"] * 99, "SHA-256"),
    ],
    ids=["missing", "short", "changed", "long"],
)
def test_a_failed_download_names_the_cause_and_leaves_no_files(store, publisher, content, cause):
    del publisher.files["vocab"]
    if content:
        publisher.files["vocab"] = content
    with pytest.raises(StimlabError, match=f"/vocab .*{cause}"):
        install_entry(store, ENTRY)
    assert list_files(store) == []


def test_a_concurrent_installation_is_refused_and_keeps_the_download(store, publisher):
    byte_count = interrupt_installation(store)
    lock = FileLock(download.get_download_directory(store, ENTRY) / ".lock")
    with lock, pytest.raises(ConflictError, match="Another process"):
        install_entry(store, ENTRY)
    assert download.count_downloaded_bytes(store, ENTRY) == byte_count


def test_a_full_disk_is_reported_before_the_download(store, publisher, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1_000_000))
    with pytest.raises(StimlabError, match=r"needs 2 MB .* 1 MB are free"):
        install_entry(store, ENTRY)
    assert publisher.requests == []
