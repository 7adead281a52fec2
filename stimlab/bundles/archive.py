"""Read a bundle, which is untrusted. No member is extracted, and each is read up to a limit."""

import hashlib
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from pydantic import ValidationError

from stimlab.errors import StimlabError, TooLargeError
from stimlab.service.notices import truncate_text
from stimlab.service.report.bundle import MANIFEST_PATH, BundleManifest

# zipfile decompresses the other methods without a bound on memory.
_COMPRESSION_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_ENCRYPTED_FLAG = 0x1
_MAX_MANIFEST_BYTES = 10_000_000


class Archive:
    """A ZIP file. zipfile yields no more of a member than the size that it declares."""

    def __init__(self, zip_file: zipfile.ZipFile) -> None:
        self._zip_file = zip_file
        self.sizes = {member.filename: member.file_size for member in zip_file.infolist()}
        if len(self.sizes) < len(zip_file.infolist()):
            raise zipfile.BadZipFile("two members have the same path")
        for member in zip_file.infolist():
            if (
                member.compress_type not in _COMPRESSION_METHODS
                or member.flag_bits & _ENCRYPTED_FLAG
            ):
                raise zipfile.BadZipFile("a member is encrypted, or is not compressed with deflate")

    def open_member(self, path: str, max_bytes: int) -> IO[bytes]:
        if path not in self.sizes:
            raise StimlabError(f'The bundle has no "{truncate_text(path)}".')
        if self.sizes[path] > max_bytes:
            raise TooLargeError(
                f'The bundle\'s "{truncate_text(path)}" has {self.sizes[path]:,} bytes, and at '
                f"most {max_bytes:,} are expected."
            )
        return self._zip_file.open(path)

    def read_member(self, path: str, max_bytes: int) -> bytes:
        with self.open_member(path, max_bytes) as member:
            return member.read(max_bytes)

    def compute_sha256(self, path: str, max_bytes: int) -> str:
        with self.open_member(path, max_bytes) as member:
            return hashlib.file_digest(cast(zipfile.ZipExtFile, member), "sha256").hexdigest()

    def read_manifest(self) -> BundleManifest:
        content = self.read_member(MANIFEST_PATH, _MAX_MANIFEST_BYTES)
        try:
            return BundleManifest.model_validate_json(content)
        except ValidationError as error:
            details = error.errors()[0]
            field = truncate_text(".".join(map(str, details["loc"])) or "its JSON")
            raise StimlabError(
                f"The bundle's {MANIFEST_PATH} is not valid ({field}: {details['msg']}). It is "
                "damaged, or needs a newer stimlab."
            ) from None


@contextmanager
def open_archive(file: Path | IO[bytes], name: str) -> Iterator[Archive]:
    """Report damage as a StimlabError, also where the block finds it. `name` is for messages."""
    try:
        with zipfile.ZipFile(file) as zip_file:
            yield Archive(zip_file)
    except FileNotFoundError as error:
        raise StimlabError(f"{error.filename}: {error.strerror}.") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeError) as error:
        raise StimlabError(f"{name} is damaged, or is not a ZIP file ({error}).") from None
