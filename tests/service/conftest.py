import io
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

from stimlab.embedded import run_embedded_worker
from stimlab.service.backend import Backend
from stimlab.service.options import JobOptions
from stimlab.service.settings import Settings
from stimlab.service.stimuli.preparation import prepare_job_input
from stimlab.service.web.app import create_app


class Api:
    """The API as a user calls it."""

    def __init__(self, backend):
        self.backend = backend
        self.http = create_app(backend).test_client()

    def request(self, method, path, **options):
        response = self.http.open(f"/api/v1{path}", method=method, buffered=True, **options)
        response.request.input_stream.close()  # a large upload is in a temporary file
        return response

    def upload(self, content, path="/jobs", name="stimuli.csv", headers=None, **options):
        content = content.encode() if isinstance(content, str) else content
        data = {"file": (io.BytesIO(content), name), **options}
        return self.request("POST", path, data=data, headers=headers)

    def submit(self, content, **options):
        response = self.upload(content, **options)
        assert response.status_code == 202, response.text
        return response.json["id"]

    def job(self, job_id, wait=60):
        return self.request("GET", f"/jobs/{job_id}?wait={wait}").json

    def download(self, job_id, file_format="csv", **options):
        self.job(job_id)
        return self.request("GET", f"/jobs/{job_id}/results.{file_format}", query_string=options)

    def table(self, job_id, **options):
        """Text stays text, and an empty measure is NaN."""
        response = self.download(job_id, "parquet", **options)
        assert response.status_code == 200, response.text
        return pd.read_parquet(io.BytesIO(response.data))

    def vectors(self, job_id):
        self.job(job_id)
        return dict(np.load(io.BytesIO(self.request("GET", f"/jobs/{job_id}/vectors.npz").data)))

    def score(self, content, level="stimulus", **options):
        return self.table(self.submit(content, **options), level=level, model="model-0")


@pytest.fixture
def settings(tmp_path, ensembles):
    return Settings(home=tmp_path, ensembles_dir=ensembles.root, default_ensemble="tiny")


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request):
    return (
        "" if request.param == "sqlite" else request.getfixturevalue("postgresql").create_database()
    )


@pytest.fixture
def api_without_worker(settings, database_url):
    """An API with no worker, on each database."""
    with closing(
        Backend.open(settings.model_copy(update={"database_url": database_url}))
    ) as backend:
        yield Api(backend)


@pytest.fixture
def api(api_without_worker):
    with run_embedded_worker(api_without_worker.backend):
        yield api_without_worker


@pytest.fixture(scope="module")
def shared_api(tmp_path_factory, ensembles):
    """One API for tests that only care about the numbers."""
    home = tmp_path_factory.mktemp("shared_api")
    settings = Settings(home=home, ensembles_dir=ensembles.root, default_ensemble="tiny")
    with closing(Backend.open(settings)) as backend, run_embedded_worker(backend):
        yield Api(backend)


@pytest.fixture
def read(settings):
    def read_file(content, name="stimuli.csv", limits=None, **options):
        content = content.encode() if isinstance(content, str) else content
        limited_settings = settings.model_copy(update=limits)
        return prepare_job_input(name, io.BytesIO(content), JobOptions(**options), limited_settings)

    return read_file
