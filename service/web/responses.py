"""Builders of JSON responses and file downloads."""

import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import PurePosixPath
from tempfile import SpooledTemporaryFile
from urllib.parse import quote

from flask import Response, request
from pydantic import BaseModel
from werkzeug.http import dump_options_header
from werkzeug.wsgi import wrap_file

from stimlab.service.results.json_chunks import iterate_json_chunks
from stimlab.service.web.admission import check_client_connected

_MAX_IN_MEMORY_BYTES = 1_000_000
_DEFAULT_STEM = "stimuli"


def make_json_response(
    body: BaseModel, status_code: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    response = _make_buffered_response(iterate_json_chunks(body), "application/json")
    response.status_code = status_code
    response.headers.update(headers or {})
    return response


def make_download_response(
    content: str | bytes | Iterator[bytes], media_type: str, download_name: str
) -> Response:
    """Return an attachment. An iterator is abandoned if the client disconnects."""
    if not isinstance(content, Iterator):
        content = iter([content.encode() if isinstance(content, str) else content])

    def iterate_while_connected() -> Iterator[bytes]:
        for chunk in content:
            check_client_connected()
            yield chunk

    response = _make_buffered_response(iterate_while_connected(), media_type)
    response.headers["Content-Disposition"] = _build_content_disposition(download_name)
    return response


def _make_buffered_response(chunks: Iterator[bytes], media_type: str) -> Response:
    """Return a response with a Content-Length, by which any client detects a truncated one.

    Chunked framing is not enough: HTTP/1.0 has none, and a proxy may use that on either side. The
    whole body is therefore written first, to a temporary file if it is large.
    """
    with ExitStack() as cleanup:
        file = cleanup.enter_context(SpooledTemporaryFile(_MAX_IN_MEMORY_BYTES))
        for chunk in chunks:
            file.write(chunk)
        byte_count = file.tell()
        file.seek(0)
        if byte_count <= _MAX_IN_MEMORY_BYTES:
            return Response(file.read(), mimetype=media_type)
        cleanup.pop_all()  # the server closes the file
    body = wrap_file(request.environ, file)
    headers = {"Content-Length": str(byte_count)}
    return Response(body, headers=headers, mimetype=media_type, direct_passthrough=True)


def name_download(input_file_name: str, suffix: str) -> str:
    return f"{_sanitize_name(PurePosixPath(input_file_name).stem)}-{_sanitize_name(suffix)}"


def _sanitize_name(name: str) -> str:
    """Keep letters, digits and combining marks, which are the vowels of Hindi and Thai."""
    characters = (
        character if unicodedata.category(character)[0] in "LMN" or character in "._-" else " "
        for character in name
    )
    return "_".join("".join(characters).split()).strip("._-") or _DEFAULT_STEM


def _build_content_disposition(download_name: str) -> str:
    """`filename` is for clients that ignore `filename*`, such as curl."""
    if download_name.isascii():
        return dump_options_header("attachment", {"filename": download_name})
    ascii_name = unicodedata.normalize("NFKD", download_name).encode("ascii", "ignore").decode()
    if not ascii_name[:1].isalnum():
        ascii_name = _DEFAULT_STEM + ascii_name.lstrip("_ ")
    encoded_name = f"UTF-8''{quote(download_name, safe='')}"
    return dump_options_header("attachment", {"filename": ascii_name, "filename*": encoded_name})
