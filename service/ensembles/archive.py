"""An ensemble as a ZIP file. An archive is untrusted: only the files of its manifest are read."""

import io
import json
import shutil
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError
from safetensors import safe_open

from stimlab.errors import StimlabError
from stimlab.models.families import get_family
from stimlab.models.manifest import MAX_WINDOW, Manifest
from stimlab.models.store import MANIFEST_FILE, Ensemble, Store, compute_checksum

_MAX_MANIFEST_BYTES = 1_000_000
_MAX_COMPRESSION_RATIO = 20  # weights barely compress, and a vocabulary to about a quarter
_CHUNK_BYTES = 2**22


class _Card(BaseModel):
    """The types of the fields that stimlab reads."""

    description: str = ""
    licence: str = ""
    language: str | list[str] = ""
    corpus: str | list[str] = ""
    sources: list[str] = []
    imported_from: list[str] = []


class _ChunkBuffer(io.RawIOBase):
    """An unseekable file, so that `zipfile` writes an archive that can be streamed."""

    def __init__(self) -> None:
        self.chunks: list[bytes] = []

    def write(self, content: Any) -> int:
        self.chunks.append(bytes(content))
        return len(content)

    def take_content(self) -> bytes:
        content = b"".join(self.chunks)
        self.chunks.clear()
        return content


def write_archive(ensemble: Ensemble) -> Iterator[bytes]:
    """Yield an uncompressed archive. The same ensemble always gives the same bytes."""
    ensemble.verify_files()
    buffer = _ChunkBuffer()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in MANIFEST_FILE, *ensemble.checksums:
            with (
                (ensemble.directory / name).open("rb") as source,
                archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member,
            ):
                while chunk := source.read(_CHUNK_BYTES):
                    member.write(chunk)
                    yield buffer.take_content()
    yield buffer.take_content()


def import_archive(store: Store, name: str, path: Path, card: Mapping[str, Any]) -> Ensemble:
    """`card` replaces fields of the archive's card. The ensemble's hash does not change."""
    with path.open("rb") as file, store.stage_ensemble(name) as directory:
        try:
            with zipfile.ZipFile(file) as archive:
                manifest = _read_manifest(archive)
                ensemble = Ensemble(directory, replace(manifest, card=manifest.card | dict(card)))
                _extract_files(archive, ensemble, path.stat().st_size)
            _check_contents(ensemble)
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
            raise StimlabError(
                f"{path.name} cannot be imported: {error}. Export the ensemble again with "
                "`stimlab ensembles export`."
            ) from error
        (directory / MANIFEST_FILE).write_bytes(ensemble.manifest.to_json().encode())
    return store.get(name)


def _read_manifest(archive: zipfile.ZipFile) -> Manifest:
    if _get_member(archive, MANIFEST_FILE).file_size > _MAX_MANIFEST_BYTES:
        raise ValueError(f"its {MANIFEST_FILE} is larger than {_MAX_MANIFEST_BYTES:,} bytes")
    text = archive.read(MANIFEST_FILE).decode()
    try:
        manifest = Manifest.from_json(text)
        for section in manifest, manifest.architecture, manifest.tokenising:
            TypeAdapter(type(section)).validate_json(json.dumps(asdict(section)), strict=True)
        _Card.model_validate(manifest.card)
        family = get_family(manifest.architecture)
        family.describe_vocabulary(manifest.architecture, manifest.card)  # it needs some fields
    except (AttributeError, KeyError, TypeError, ValidationError) as error:
        raise ValueError(f"its {MANIFEST_FILE} does not describe an ensemble") from error
    if (
        window := family.get_window(manifest.architecture)
    ) is not None and not 1 < window <= MAX_WINDOW:
        raise ValueError(f"its window of {window:,} tokens is not between 2 and {MAX_WINDOW:,}")
    if not manifest.models:
        raise ValueError("it has no models")
    for model in manifest.models:
        if not model or not model.isprintable() or any(mark in model for mark in "/\\:"):
            raise ValueError(f"{model[:64]!r} is not a valid name for a model")
    return manifest


def _get_member(archive: zipfile.ZipFile, name: str) -> zipfile.ZipInfo:
    try:
        return archive.getinfo(name)
    except KeyError:
        raise ValueError(f"it has no {name}") from None


def _extract_files(archive: zipfile.ZipFile, ensemble: Ensemble, archive_bytes: int) -> None:
    """`zipfile` reads no more of a member than its declared size, which is checked here."""
    total_bytes = sum(_get_member(archive, name).file_size for name in ensemble.checksums)
    if total_bytes > _MAX_COMPRESSION_RATIO * archive_bytes:
        raise ValueError(f"it would expand to more than {_MAX_COMPRESSION_RATIO} times its size")
    if total_bytes > shutil.disk_usage(ensemble.directory).free:
        raise StimlabError(f"The ensemble needs {total_bytes / 1e6:,.0f} MB of free disk space.")
    for name, sha256 in ensemble.checksums.items():
        with archive.open(name) as member, (ensemble.directory / name).open("wb") as output:
            shutil.copyfileobj(member, output)
        if compute_checksum(ensemble.directory / name) != sha256:
            raise ValueError(f"its {name} does not have the SHA-256 in its manifest")


def _check_contents(ensemble: Ensemble) -> None:
    try:
        ensemble.load_tokenizer()
        for model in ensemble.manifest.models:
            safe_open(ensemble.directory / f"{model}.safetensors", "numpy")
    except Exception as error:  # the tokenizers library raises the base class
        raise ValueError("its vocabulary or its weights cannot be read") from error
