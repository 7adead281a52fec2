"""The compatibility tests' only imports of internal modules and of tests/servers.py."""

import shutil
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import sqlalchemy as sql

from stimlab.service.settings import Settings
from tests.compatibility.snapshots import DATA_DIRECTORY
from tests.servers import LiveServer


@contextmanager
def start_server(home_directory, database_url):
    """Serve the fixture ensembles. Yield the `url` and a `start_worker` function."""
    ensembles_directory = home_directory / "ensembles"
    shutil.copytree(DATA_DIRECTORY / "ensembles", ensembles_directory)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STIMLAB_DATABASE_URL", database_url)
        patch.setenv("STIMLAB_DEVICE", "cpu")
        server = LiveServer(home_directory, SimpleNamespace(root=ensembles_directory))
    with server:
        yield SimpleNamespace(url=server.url, start_worker=server.start_worker)


def create_database(dialect, directory, request):
    """Return the URL of an empty "sqlite" or "postgresql" database."""
    if dialect == "sqlite":
        return f"sqlite:///{directory / 'stimlab.db'}"
    return request.getfixturevalue("postgresql").create_database()


@contextmanager
def connect_to_database(database_url):
    url = database_url.replace("postgresql:", "postgresql+psycopg:")
    with sql.create_engine(url, poolclass=sql.NullPool).begin() as connection:
        yield connection


def get_setting_defaults():
    """Return the default of each STIMLAB_* variable that `Settings` reads."""
    prefix = Settings.model_config["env_prefix"]
    defaults = {}
    for name, field in Settings.model_fields.items():
        variable = field.validation_alias or prefix + name
        defaults[variable.upper()] = field.get_default(call_default_factory=True)
    return defaults
