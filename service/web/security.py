"""Request hooks: host and origin checks, authentication, CSRF protection and security headers."""

import ipaddress
from secrets import compare_digest
from urllib.parse import urlsplit

from flask import Response, abort, current_app, g, request

from stimlab.service import accounts
from stimlab.service.notices import truncate_text
from stimlab.service.settings import Settings
from stimlab.service.web.context import get_backend

SESSION_COOKIE = "stimlab_session"
IS_OWNER_KEY = "stimlab.is_owner"  # in the WSGI environment: a function that tests the peer
_SECURITY_HEADERS = {
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data:; style-src 'self' 'unsafe-inline'; "
        "frame-ancestors 'none'; form-action 'self'; base-uri 'none'"
    ),
}


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def check_host_and_origin() -> None:
    """Reject requests from other sites, since any page in a browser can send one to localhost.

    The Origin header reveals a cross-origin request, and the Host header reveals DNS rebinding.
    A server that allows remote clients cannot know its host names, but it requires a token, so it
    accepts any Host unless STIMLAB_ALLOWED_HOSTS is set.
    """
    allowed_hosts = get_backend().settings.allowed_host_names
    host = _parse_host_name(f"//{request.host}")
    accepts_any_host = current_app.config["ALLOW_REMOTE"] and not allowed_hosts
    if not (is_loopback(host) or host in allowed_hosts or accepts_any_host):
        abort(
            403,
            f'The host name "{truncate_text(host)}" is not allowed. If it is a name of this '
            "server, add it to STIMLAB_ALLOWED_HOSTS.",
        )
    origin = request.headers.get("Origin")
    if origin is None:
        return
    is_same_origin = origin.partition("://")[2].lower() == request.host.lower()
    if not is_same_origin and _parse_host_name(origin) not in allowed_hosts:
        abort(403, f'Requests from the origin "{truncate_text(origin)}" are not allowed.')


def authenticate_request() -> None:
    """Set `g.user_id` and `g.csrf_token` from the bearer token, or else the session cookie."""
    credentials = request.authorization
    token = credentials.token if credentials and credentials.type == "bearer" else None
    session_id = None if token else request.cookies.get(SESSION_COOKIE)
    g.user_id = accounts.authenticate_user(get_backend().database, token, session_id)
    g.csrf_token = accounts.derive_csrf_token(session_id) if session_id and g.user_id else ""
    if g.csrf_token and request.method not in ("GET", "HEAD"):
        submitted_token = request.headers.get("X-CSRF-Token", "")
        if not compare_digest(submitted_token.encode(), g.csrf_token.encode()):
            abort(403, "The request's CSRF token is missing or out of date. Reload the page.")
    if g.user_id is None:
        _check_anonymous_request()


def list_public_hosts(settings: Settings) -> list[str]:
    return [host for host in settings.allowed_host_names if not is_loopback(host)]


def _check_anonymous_request() -> None:
    """A server without accounts answers only the operating-system user who started it."""
    if current_app.config["ALLOW_REMOTE"] or list_public_hosts(get_backend().settings):
        abort(403, "This server has no accounts. Add one with `stimlab users add NAME`.")
    is_owner = request.environ.get(IS_OWNER_KEY, lambda: True)  # absent if there is no socket
    if not is_owner():
        abort(
            403,
            "This server has no accounts, so it answers only the user who started it. To share "
            "it, that user adds an account for each person with `stimlab users add NAME`.",
        )


def add_security_headers(response: Response) -> Response:
    response.headers.update(_SECURITY_HEADERS)
    if request.blueprint in ("api", "pages") and request.endpoint != "pages.static":
        response.cache_control.no_store = True
    return response


def _parse_host_name(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""
