"""The blueprint on which every page registers its routes, with authentication and error pages."""

from flask import Blueprint, request
from flask.typing import ResponseReturnValue

from stimlab.errors import UnauthorisedError
from stimlab.service.web import errors, security
from stimlab.service.web.pages.renderer import render_template

_PUBLIC_ENDPOINTS = ("pages.static", "pages.sign_in")

pages = Blueprint("pages", __name__, static_folder="static", static_url_path="/static/pages")


@pages.before_request
def _authenticate_request() -> None:
    if request.endpoint not in _PUBLIC_ENDPOINTS:
        security.authenticate_request()


@pages.errorhandler(Exception)
def _handle_exception(error: Exception) -> ResponseReturnValue:
    if request.headers.get("X-Fragment"):  # the page's script displays the error itself
        return errors.handle_exception(error)
    status_code, detail = errors.describe_exception(error)
    if isinstance(error, UnauthorisedError):
        next_url = request.script_root + request.full_path.removesuffix("?")
        page = render_template("sign_in.html", error_message=None, next_url=next_url)
        return page, status_code, errors.AUTHENTICATION_HEADERS
    headers = errors.RETRY_HEADERS if status_code == 503 else {}
    return render_template("error.html", error_message=detail), status_code, headers
