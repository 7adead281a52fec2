"""The catalog's state on this machine, and installations that a personal server starts."""

import os
import subprocess
import sys
import threading
from typing import Literal

from pydantic import BaseModel

from stimlab.models.catalog import CATALOG, CatalogEntry
from stimlab.models.importers.download import count_downloaded_bytes
from stimlab.models.store import Store
from stimlab.service.ensembles.validation import Validation, find_source_validation

_ERROR_PREFIX = "Error: "  # of the command's last line, when it fails

Status = Literal["available", "downloading", "verifying", "installed", "failed"]


class CatalogEnsemble(BaseModel):
    name: str
    description: str
    source: str
    size_bytes: int  # of the download
    language: str | None  # None if it is multilingual
    licence: str
    validation: Validation | None
    status: Status
    progress: float  # the share that has been downloaded
    error: str | None


class Catalog(BaseModel):
    can_install: bool
    ensembles: list[CatalogEnsemble]


class Installer:
    """Runs `stimlab ensembles add` in a subprocess, so that the server never imports torch."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._running_names: set[str] = set()
        self._errors: dict[str, str] = {}

    def start_installation(self, entry: CatalogEntry) -> None:
        """Do nothing if `entry` is installed, or is being installed."""
        with self._lock:
            if entry.name in self._running_names or entry.name in self._store.list_names():
                return
            self._running_names.add(entry.name)
            self._errors.pop(entry.name, None)
        threading.Thread(target=self._run_command, args=[entry.name], daemon=True).start()

    def list_entries(self) -> list[CatalogEnsemble]:
        return list(map(self.describe_entry, CATALOG.values()))

    def describe_entry(self, entry: CatalogEntry) -> CatalogEnsemble:
        with self._lock:
            is_running = entry.name in self._running_names
            error = self._errors.get(entry.name)
        progress = min(1, count_downloaded_bytes(self._store, entry) / entry.size)
        status: Status = "failed" if error else "available"
        if entry.name in self._store.list_names():
            status = "installed"
            progress = 1
        elif is_running:
            status = "downloading" if progress < 1 else "verifying"
        return CatalogEnsemble(
            name=entry.name,
            description=entry.description,
            source=entry.source,
            size_bytes=entry.size,
            language=entry.language,
            licence=entry.licence,
            validation=find_source_validation(entry.source),
            status=status,
            progress=progress,
            error=error if status == "failed" else None,
        )

    def _run_command(self, name: str) -> None:
        error = None
        try:
            subprocess.run(
                # -P: a researcher's own modules in the working directory must not be imported.
                [sys.executable, "-P", "-m", "stimlab", "ensembles", "add", name],
                env=os.environ | {"STIMLAB_ENSEMBLES_DIR": str(self._store.root)},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                check=True,
            )
        except subprocess.CalledProcessError as failure:
            _, prefix, message = f"\n{failure.stderr}".rpartition(f"\n{_ERROR_PREFIX}")
            error = message.strip()
            if not prefix:
                error = (
                    f"The installation ended with exit code {failure.returncode}. Run "
                    f"`stimlab ensembles add {name}` to see why."
                )
        except OSError as failure:
            error = f"The installation could not start: {failure}."
        with self._lock:
            self._running_names.remove(name)
            if error:
                self._errors[name] = error
