"""Write results to a file or to standard output."""

import os
import secrets
import shutil
import stat
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from stimlab.errors import StimlabError

RESULT_FORMATS = ("csv", "xlsx", "parquet", "npz", "zip")


def get_output_format(
    output_path: Path | None, formats: Sequence[str], input_path: Path | None = None
) -> str:
    """Validate `output_path`, and return its extension, or `formats[0]` if it has none.

    Call this before scoring, so that an invalid path wastes no computation.
    """
    if output_path is None:
        return formats[0]
    exists = output_path.exists()
    if exists and input_path and input_path.exists() and output_path.samefile(input_path):
        raise StimlabError(f"The results would overwrite {input_path}. Give -o another name.")
    is_writable = os.access(output_path if exists else output_path.parent, os.W_OK)
    if output_path.is_dir() or not output_path.parent.is_dir() or not is_writable:
        raise StimlabError(
            f"{output_path} is not a writable file. "
            "Check that its directory exists and that you may write to it."
        )
    output_format = output_path.suffix.removeprefix(".").lower() or formats[0]
    if output_format not in formats:
        raise StimlabError(
            f"{output_path}: this output cannot be saved as .{output_format}. "
            f"Use .{' or .'.join(formats)}."
        )
    return output_format


def write_output(chunks: Iterable[bytes], output_path: Path | None) -> None:
    """Write `chunks` to `output_path`, or to standard output if it is None.

    A regular file is replaced atomically, so that a failure never leaves a truncated table.
    """
    if output_path is None:
        sys.stdout.buffer.writelines(chunks)
        sys.stdout.buffer.flush()
    elif output_path.exists() and not output_path.is_file():  # a pipe or a device
        _write_file(chunks, output_path)
    else:
        resolved_path = output_path.resolve()
        temporary_path = resolved_path.with_name(f".{output_path.name}.{secrets.token_hex(4)}")
        try:
            _create_replacement(temporary_path, resolved_path)
            _write_file(chunks, temporary_path)
            temporary_path.replace(resolved_path)
        finally:
            temporary_path.unlink(missing_ok=True)


def _create_replacement(path: Path, original_path: Path) -> None:
    """Create an empty file that nobody can read who cannot read `original_path`."""
    if not original_path.exists():
        path.touch(exist_ok=False)
        return
    path.touch(0o600, exist_ok=False)
    original = original_path.stat()
    mode = stat.S_IMODE(original.st_mode)
    if path.stat().st_gid != original.st_gid:
        try:
            os.chown(path, -1, original.st_gid)
        except PermissionError:
            path.chmod(mode & ~stat.S_IRWXG)
            return
    shutil.copystat(original_path, path)  # the mode, and any access control list


def _write_file(chunks: Iterable[bytes], path: Path) -> None:
    with path.open("wb") as file:
        file.writelines(chunks)
