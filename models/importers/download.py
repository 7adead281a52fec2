"""Download a pinned file, continuing from the bytes that are already on disk."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import httpx

from stimlab.errors import StimlabError
from stimlab.models.catalog import CatalogEntry, RemoteFile
from stimlab.models.store import Store, compute_checksum

_MAX_FAILURE_COUNT = 4  # of consecutive attempts that receive no new bytes
_RETRY_SECONDS = 1.0


def count_downloaded_bytes(store: Store, entry: CatalogEntry) -> int:
    directory = get_download_directory(store, entry)
    byte_count = 0
    for file in entry.files:
        with suppress(FileNotFoundError):
            byte_count += (directory / file.name).stat().st_size
    return byte_count


def get_download_directory(store: Store, entry: CatalogEntry) -> Path:
    return store.root / f".download-{entry.name}"


def download_file(
    url: str, file: RemoteFile, path: Path, progress_callback: Callable[[], None]
) -> None:
    """Complete `path` and verify it. `progress_callback` is called as it grows."""
    path.touch()
    failure_count = 0
    max_size = path.stat().st_size
    while path.stat().st_size < file.size:
        time.sleep(failure_count * _RETRY_SECONDS)
        try:
            _append_remainder(url, path, file.size, progress_callback)
            cause = "the response was incomplete"
        except httpx.HTTPStatusError as error:
            cause = f"HTTP status {error.response.status_code}"
        except httpx.HTTPError as error:
            cause = str(error) or type(error).__name__
        failure_count = 0 if path.stat().st_size > max_size else failure_count + 1
        max_size = max(max_size, path.stat().st_size)
        if failure_count == _MAX_FAILURE_COUNT:
            raise StimlabError(
                f"{url} could not be downloaded ({cause}). Check the connection, and try again."
            )
    if compute_checksum(path) != file.sha256:
        raise StimlabError(
            f"{url} does not have the expected SHA-256, so it was discarded. Try again. If this "
            "recurs, a proxy may be changing the file."
        )


def _append_remainder(
    url: str, path: Path, expected_size: int, progress_callback: Callable[[], None]
) -> None:
    # A range would refer to the compressed bytes, so the response must not be compressed.
    headers = {"Range": f"bytes={path.stat().st_size}-", "Accept-Encoding": "identity"}
    with httpx.stream("GET", url, headers=headers, follow_redirects=True, timeout=30) as response:
        response.raise_for_status()
        is_range = response.status_code == httpx.codes.PARTIAL_CONTENT
        with path.open("ab" if is_range else "wb") as output:
            for chunk in response.iter_bytes():
                output.write(chunk)
                progress_callback()
                if output.tell() > expected_size:  # it is another file, which may be endless
                    return
