"""Conversion of exceptions to RFC 9457 problem details (application/problem+json)."""

import logging
from http import HTTPStatus
from typing import Self

from flask import Response, jsonify, request
from pydantic import BaseModel, ValidationError
from werkzeug.exceptions import HTTPException, MethodNotAllowed

from stimlab.errors import Remedy, StimlabError
from stimlab.service.db.connection import UNAVAILABLE_ERRORS
from stimlab.service.db.disk_space import is_disk_full
from stimlab.service.options import describe_validation_error
from stimlab.service.web.context import get_backend

PROBLEM_MEDIA_TYPE = "application/problem+json"
AUTHENTICATION_HEADERS = {"WWW-Authenticate": "Bearer"}
RETRY_HEADERS = {"Retry-After": "5"}
_HEADERS_BY_STATUS_CODE = {401: AUTHENTICATION_HEADERS, 429: RETRY_HEADERS, 503: RETRY_HEADERS}

logger = logging.getLogger(__name__)


class Problem(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: str
    remedies: list[Remedy] = []

    @classmethod
    def from_status(cls, status_code: int, detail: str, *remedies: Remedy) -> Self:
        title = HTTPStatus(status_code).phrase
        return cls(title=title, status=status_code, detail=detail, remedies=list(remedies))


def make_problem_response(status_code: int, detail: str, *remedies: Remedy) -> Response:
    response = jsonify(Problem.from_status(status_code, detail, *remedies).model_dump())
    response.status_code = status_code
    response.mimetype = PROBLEM_MEDIA_TYPE
    response.headers.update(_HEADERS_BY_STATUS_CODE.get(status_code, {}))
    return response


def handle_validation_error(error: ValidationError) -> Response:
    return make_problem_response(422, describe_validation_error(error))


def handle_exception(error: Exception) -> Response:
    remedies = error.remedies if isinstance(error, StimlabError) else []
    response = make_problem_response(*describe_exception(error), *remedies)
    if isinstance(error, MethodNotAllowed):
        response.allow.update(error.valid_methods or ())
    return response


def describe_exception(error: Exception) -> tuple[int, str]:
    """Return the status code and the message for the user, and log a server-side failure."""
    if isinstance(error, StimlabError):
        return error.status, error.message
    if isinstance(error, HTTPException):
        if error.code == 404:
            return 404, "This URL does not exist. /docs lists the routes."
        if error.code == 413:
            return 413, describe_file_size_limit(get_backend().settings.max_file_mb)
        return error.code or 500, str(error.description)
    if is_disk_full(error):
        return 507, "The server's disk is full. Delete old jobs, or free some space."
    if isinstance(error, UNAVAILABLE_ERRORS):
        logger.warning("the database is unavailable (%s)", type(error).__name__)
        return 503, "The database is unavailable. Try again in a few seconds."
    logger.error("%s %s failed", request.method, request.url_rule, exc_info=error)
    return 500, "stimlab had an internal error. Please report it, with the server's log."


def describe_file_size_limit(max_file_mb: float) -> str:
    return f"The file is larger than {max_file_mb:g} MB. Split it, or raise STIMLAB_MAX_FILE_MB."
