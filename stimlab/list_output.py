"""Write an experiment's lists to a directory."""

import io
import re
import zipfile
from collections.abc import Iterable
from pathlib import Path

from stimlab.errors import StimlabError
from stimlab.file_output import write_output
from stimlab.service.notices import format_list
from stimlab.service.revision.schemas import LIST_SUMMARY_FILE_NAME, ListSummary

_LIST_FILE_NAME = re.compile(r"lists\.csv|list_\d+\.(?:csv|json)")


def read_list_archive(chunks: Iterable[bytes]) -> dict[str, bytes]:
    """Only the expected names are read, so that no file is written outside the directory."""
    with zipfile.ZipFile(io.BytesIO(b"".join(chunks))) as archive:
        names = [*filter(_LIST_FILE_NAME.fullmatch, archive.namelist()), LIST_SUMMARY_FILE_NAME]
        return {name: archive.read(name) for name in names}


def write_list_files(files: dict[str, bytes], output_directory: Path) -> ListSummary:
    """Replace the lists that stimlab wrote to `output_directory` before, and no other file."""
    output_directory.mkdir(parents=True, exist_ok=True)
    existing_names = {path.name for path in output_directory.iterdir()}
    list_names = set(filter(_LIST_FILE_NAME.fullmatch, existing_names))
    if _has_list_summary(output_directory):
        conflicting_names = list_names - files.keys()
        cause = "earlier lists that these would not replace"
    else:
        conflicting_names = list_names | existing_names.intersection(files)
        cause = "files that stimlab did not write"
    if conflicting_names:
        raise StimlabError(
            f"{output_directory} has {cause}: {format_list(sorted(conflicting_names))}. "
            "Remove them, or use another directory."
        )
    for name, content in files.items():
        write_output([content], output_directory / name)
    return ListSummary.model_validate_json(files[LIST_SUMMARY_FILE_NAME])


def _has_list_summary(directory: Path) -> bool:
    try:
        ListSummary.model_validate_json((directory / LIST_SUMMARY_FILE_NAME).read_bytes())
    except FileNotFoundError, ValueError:
        return False
    return True
