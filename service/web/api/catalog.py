"""The routes that list the catalog, and install from it."""

from flask import Response, abort, current_app
from pydantic import BaseModel

from stimlab.models.catalog import get_catalog_entry
from stimlab.service.ensembles.catalog import Catalog, CatalogEnsemble, Installer
from stimlab.service.options import Options
from stimlab.service.web.api.views import api
from stimlab.service.web.context import get_backend, get_user_id
from stimlab.service.web.responses import make_json_response

_INSTALLER_EXTENSION = "installer"


class CatalogPath(BaseModel):
    name: str


@api.get("/catalog", responses={200: Catalog})
def show_catalog(query: Options) -> Response:
    """The ensembles that can be installed by name, and the progress of each installation."""
    entries = _get_installer().list_entries()
    return make_json_response(Catalog(can_install=_is_personal_server(), ensembles=entries))


@api.post("/catalog/<name>/install", responses={202: CatalogEnsemble})
def install_ensemble(path: CatalogPath, query: Options) -> Response:
    """Start to download and install an ensemble. A server with accounts refuses."""
    entry = get_catalog_entry(path.name)
    if not _is_personal_server():
        abort(
            403,
            "On a server with accounts, only its administrator installs ensembles, with "
            f"`stimlab ensembles add {entry.name}`.",
        )
    installer = _get_installer()
    installer.start_installation(entry)
    return make_json_response(installer.describe_entry(entry), 202)


def _is_personal_server() -> bool:
    """A server without accounts answers only the user who started it."""
    return get_user_id() is None


def _get_installer() -> Installer:
    installer: Installer = current_app.extensions.setdefault(
        _INSTALLER_EXTENSION, Installer(get_backend().settings.store)
    )
    return installer
