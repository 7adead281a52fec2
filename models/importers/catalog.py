"""Install an ensemble of the catalog from its publisher."""

import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from stimlab.errors import ConflictError, StimlabError
from stimlab.models.catalog import CatalogEntry
from stimlab.models.importers.download import (
    count_downloaded_bytes,
    download_file,
    get_download_directory,
)
from stimlab.models.importers.ensemble import import_ensemble
from stimlab.models.store import Ensemble, Store

_DISK_SPACE_FACTOR = 3  # the download, and its weights as float32, which may be twice as large


def install_entry(
    store: Store,
    entry: CatalogEntry,
    card: Mapping[str, Any] | None = None,
    progress_callback: Callable[[], None] = lambda: None,
) -> Ensemble:
    """A failure removes the download. An interruption keeps it, and the next call resumes it."""
    store.check_name_available(entry.name)
    directory = get_download_directory(store, entry)
    directory.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(directory / ".lock", blocking=False):
            _check_disk_space(store, entry)
            for file in entry.files:
                url = f"{entry.base_url}/{file.name}"
                download_file(url, file, directory / file.name, progress_callback)
            ensemble = _import_files(store, entry, directory, card or {})
    except Timeout:
        raise ConflictError(f'Another process is installing "{entry.name}". Wait for it.') from None
    except Exception:
        shutil.rmtree(directory, ignore_errors=True)
        raise
    shutil.rmtree(directory)
    return ensemble


def _check_disk_space(store: Store, entry: CatalogEntry) -> None:
    required_bytes = _DISK_SPACE_FACTOR * entry.size - count_downloaded_bytes(store, entry)
    if (free_bytes := shutil.disk_usage(store.root).free) < required_bytes:
        raise StimlabError(
            f'Installing "{entry.name}" needs {required_bytes / 1e6:,.0f} MB in {store.root}, but '
            f"{free_bytes / 1e6:,.0f} MB are free."
        )


def _import_files(
    store: Store, entry: CatalogEntry, directory: Path, card: Mapping[str, Any]
) -> Ensemble:
    defaults = {
        "description": entry.description,
        "licence": entry.licence,
        "language": entry.language,
    }
    card = {name: value for name, value in defaults.items() if value} | dict(card)
    if entry.kind == "lstm":
        card["sources"] = [entry.source]
        return import_ensemble(store, entry.name, [directory], directory / "vocab", card=card)
    from stimlab.models.importers.huggingface import add_directories  # it imports torch

    return add_directories(store, entry.name, {entry.source: directory}, card)
