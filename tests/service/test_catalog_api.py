"""The catalog through the API, which installs in a subprocess."""

from contextlib import closing

import httpx
import pytest

import stimlab
from stimlab.errors import NotFoundError, StimlabError
from stimlab.models.catalog import CATALOG
from stimlab.service import accounts
from stimlab.service.backend import Backend
from stimlab.service.settings import Settings
from stimlab.service.web.app import create_app
from tests.file_server import serve_files


@pytest.fixture
def backend(tmp_path):
    with closing(Backend.open(Settings(home=tmp_path))) as backend:
        yield backend


@pytest.fixture
def publisher(monkeypatch):
    with serve_files({"config.json": bytes(665)}) as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        yield server


def test_a_failed_installation_gives_the_commands_error(backend, publisher):
    with stimlab.Client("http://localhost") as client:
        client._http = httpx.Client(transport=httpx.WSGITransport(create_app(backend)))
        assert {entry["status"] for entry in client.list_catalog()} == {"available"}
        assert publisher.requests == []
        with pytest.raises(StimlabError, match=r"^http\S+/config.json does not have the expected"):
            client.install_ensemble("gpt2")
        assert client.list_catalog()[0]["status"] == "failed"
        with pytest.raises(NotFoundError, match="Choose from: gpt2, smollm2"):
            client.install_ensemble("--help")
    assert list(backend.settings.store.root.iterdir()) == []


def test_a_server_with_accounts_lists_the_catalog_but_does_not_install(backend, publisher):
    headers = {"Authorization": f"Bearer {accounts.add_user(backend.database, 'ada')}"}
    http = create_app(backend).test_client()
    catalog = http.get("/api/v1/catalog", headers=headers).json
    assert not catalog["can_install"]
    assert [entry["name"] for entry in catalog["ensembles"]] == list(CATALOG)
    response = http.post("/api/v1/catalog/gpt2/install", headers=headers)
    assert response.status_code == 403
    assert "stimlab ensembles add gpt2" in response.json["detail"]
    assert publisher.requests == []


def test_the_english_left_to_right_ensembles_have_validation_figures(backend):
    http = create_app(backend).test_client()
    entries = http.get("/api/v1/catalog").json["ensembles"]
    entries += http.get("/api/v1/ensembles").json["ensembles"]
    validated_names = {entry["name"] for entry in entries if entry["validation"]}
    assert validated_names == {"starter", "gpt2", "smollm2", "davis-lstm"}
