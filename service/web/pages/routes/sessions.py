"""Signing in and out."""

import re

from flask import Response, make_response, request, url_for
from flask.typing import ResponseReturnValue
from werkzeug.utils import redirect

from stimlab.errors import UnauthorisedError
from stimlab.service import accounts
from stimlab.service.web.context import get_backend
from stimlab.service.web.pages.blueprint import pages
from stimlab.service.web.pages.renderer import render_template
from stimlab.service.web.security import SESSION_COOKIE

# Browsers read `//host` and `/\host` as another site, and ignore tabs and newlines in a URL.
_LOCAL_URL_PATTERN = re.compile(r"/(?!/)[^\\\x00-\x20]*")


@pages.route("/sign-in", methods=["GET", "POST"])
def sign_in() -> ResponseReturnValue:
    next_url = request.form.get("next", "")
    if not _LOCAL_URL_PATTERN.fullmatch(next_url):
        next_url = url_for(".show_job_form")
    if request.method == "GET":
        return render_template("sign_in.html", error_message=None, next_url=next_url)
    token = request.form.get("token", "").strip()
    try:
        session_id = accounts.create_session(get_backend().database, token)
    except UnauthorisedError:
        error_message = "That token is not valid. Paste the whole token."
        return render_template("sign_in.html", error_message=error_message, next_url=next_url), 401
    response = redirect(next_url, 303)
    response.set_cookie(
        SESSION_COOKIE,
        session_id,
        max_age=accounts.SESSION_LIFETIME_SECONDS,
        # Behind a TLS proxy, only the Origin header shows that the connection is encrypted.
        secure=request.is_secure or (request.origin or "").startswith("https:"),
        httponly=True,
        samesite="Lax",
    )
    return response


@pages.post("/sign-out")
def sign_out() -> Response:
    accounts.delete_session(get_backend().database, request.cookies.get(SESSION_COOKIE, ""))
    response = make_response("", 204)
    response.delete_cookie(SESSION_COOKIE)
    return response
