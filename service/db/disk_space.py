"""Keep enough space beside a SQLite database that jobs can be deleted when the disk is full.

A deletion first writes to the write-ahead log, and so needs space before it frees any.
"""

import errno
import os
import shutil
from pathlib import Path

_RESERVE_BYTES = 8_000_000
_STARTUP_BYTES = 500_000


def is_disk_full(error: BaseException) -> bool:
    cause = getattr(error, "orig", error)
    return (
        getattr(cause, "sqlite_errorname", "") in ("SQLITE_FULL", "SQLITE_IOERR_WRITE")
        or getattr(cause, "sqlstate", "") == "53100"
        or getattr(cause, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
    )


class DiskSpace:
    def __init__(self, database_path: Path) -> None:
        self._database_path = database_path
        self._reserve_path = Path(f"{database_path}-reserve")

    def check_growth(self, database_bytes: int) -> None:
        """Raise unless the file can grow to `database_bytes`. A log can be emptied only into it."""
        growth_bytes = max(0, database_bytes - self._database_path.stat().st_size)
        if self._get_free_bytes() < growth_bytes + _RESERVE_BYTES:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(self._database_path))

    def create_reserve(self) -> None:
        """Occupy some space, in case another program fills the disk."""
        if self._get_free_bytes() > 2 * _RESERVE_BYTES:
            with self._reserve_path.open("ab") as file:
                # Random, because a file system may compress zeros.
                file.write(os.urandom(max(0, _RESERVE_BYTES - file.tell())))

    def release_reserve(self) -> None:
        self._reserve_path.unlink(missing_ok=True)

    def release_startup_space(self) -> None:
        """On a full disk, release what a process needs to start. A deletion needs the rest."""
        if self._get_free_bytes() < _STARTUP_BYTES and self._reserve_path.exists():
            size = self._reserve_path.stat().st_size
            os.truncate(self._reserve_path, max(0, size - _STARTUP_BYTES))

    def _get_free_bytes(self) -> int:
        return shutil.disk_usage(self._database_path.parent).free
