"""The Flask app factory."""

import json
import re
import threading
from importlib.resources import files
from typing import Any

from flask import Blueprint, Response
from flask_openapi import Info, OpenAPI

from stimlab import __version__
from stimlab.service.backend import Backend
from stimlab.service.health import Health, get_health
from stimlab.service.report.html import STATIC_DIRECTORY
from stimlab.service.web import admission, errors, security
from stimlab.service.web.api import (
    catalog,  # noqa: F401 (it adds its routes to `api`)
    replacement,  # noqa: F401 (it adds its routes to `api`)
    revision,  # noqa: F401 (it adds its routes to `api`)
    suggestions,  # noqa: F401 (it adds its routes to `api`)
)
from stimlab.service.web.api.views import api
from stimlab.service.web.context import BACKEND_EXTENSION, LONG_POLL_EXTENSION
from stimlab.service.web.pages.views import pages
from stimlab.service.web.responses import make_json_response

MAX_LONG_POLLS = 128
MAX_FORM_OVERHEAD_BYTES = 100_000  # the part of an upload that is not the file

# Schema names are public, and these classes have other names in Python.
_PUBLIC_SCHEMA_NAMES = {
    "RecurrentConfig": "Architecture",
    "TransformerConfig": "Transformer",
    "TokenizerConfig": "Convention",
}
_API_DESCRIPTION = """\
Surprisal, entropy and similarity for your stimuli, from ensembles of language models.

Submit a file with `POST /api/v1/jobs`, wait for it with `GET /api/v1/jobs/{job_id}?wait=60`,
and download `/api/v1/jobs/{job_id}/results.csv`."""


def create_app(backend: Backend, allow_remote: bool = False) -> OpenAPI:
    """Create the app. Set `allow_remote` if the server listens on a non-loopback address."""
    app = OpenAPI(
        __name__,
        info=Info(title="stimlab", version=__version__, description=_API_DESCRIPTION),
        security_schemes={"token": {"type": "http", "scheme": "bearer"}},
        validation_error_model=errors.Problem,
        validation_error_callback=errors.handle_validation_error,
        # The document needs no newer feature, and more tools support this version.
        openapi_extensions={"openapi": "3.1.0"},
        doc_ui=False,
    )
    app.config["MAX_CONTENT_LENGTH"] = backend.settings.max_file_bytes + MAX_FORM_OVERHEAD_BYTES
    app.config["ALLOW_REMOTE"] = allow_remote
    app.json.sort_keys = False  # type: ignore[attr-defined]
    app.extensions[BACKEND_EXTENSION] = backend
    app.extensions[LONG_POLL_EXTENSION] = threading.Semaphore(MAX_LONG_POLLS)
    app.extensions[admission.ADMISSION_EXTENSION] = admission.AdmissionControl(
        1e6 * backend.settings.request_memory_mb
    )
    app.teardown_request(admission.release_memory)
    app.before_request(security.check_host_and_origin)
    app.after_request(security.add_security_headers)
    app.register_error_handler(Exception, errors.handle_exception)
    app.register_api(api)
    app.register_blueprint(pages)
    app.register_blueprint(Blueprint("report", __name__, STATIC_DIRECTORY, "/static/report"))
    _add_documentation_routes(app)

    @app.get("/healthz", responses={200: Health, 503: Health}, operation_id="show_health")
    def show_health() -> Response:
        """The state of the database, the broker, the workers and the backlog."""
        health = get_health(backend)
        if health.status == "down":
            return make_json_response(health, 503, errors.RETRY_HEADERS)
        return make_json_response(health)

    return app


def _add_documentation_routes(app: OpenAPI) -> None:
    swagger_directory = str(files("flask_openapi_swagger") / "templates" / "swagger")
    app.register_blueprint(Blueprint("swagger", __name__, swagger_directory, "/static/swagger"))
    app.add_url_rule("/docs", "docs", lambda: app.send_static_file("docs.html"))
    app.add_url_rule("/openapi.json", "openapi", lambda: _build_openapi_document(app))


def _build_openapi_document(app: OpenAPI) -> Any:
    class_name_pattern = rf"\b(?:{'|'.join(_PUBLIC_SCHEMA_NAMES)})\b"
    document_json = re.sub(
        class_name_pattern, lambda match: _PUBLIC_SCHEMA_NAMES[match[0]], json.dumps(app.api_doc)
    )
    return json.loads(document_json)
