"""Rendering of the pages' templates, in an overlay of the report's Jinja environment."""

from pathlib import Path
from typing import Any

from flask import g, request, url_for
from jinja2 import FileSystemLoader

from stimlab.service import accounts
from stimlab.service.notices import format_list
from stimlab.service.report.html import ENVIRONMENT
from stimlab.service.web.context import get_backend

_ENVIRONMENT = ENVIRONMENT.overlay(loader=FileSystemLoader(Path(__file__).parent / "templates"))


def _get_user_name() -> str | None:
    user_id = g.get("user_id")
    return accounts.get_user_name(get_backend().database, user_id) if user_id else None


# An overlay shares these dictionaries with its parent, so they are replaced, not updated.
_ENVIRONMENT.filters = ENVIRONMENT.filters | {"format_list": format_list}
_ENVIRONMENT.globals = {
    **ENVIRONMENT.globals,
    "enumerate": enumerate,
    "get_user_name": _get_user_name,
    "url_for": url_for,
    "zip": zip,
}


def render_template(template_name: str, **context: Any) -> str:

    return _ENVIRONMENT.get_template(template_name).render(
        context,
        current_endpoint=request.endpoint,
        csrf_token=g.get("csrf_token", ""),
    )
