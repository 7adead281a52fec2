"""Convert paths, DataFrames and lists of sentences to uploads, and downloads to DataFrames."""

import csv
import io
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

lazy import numpy as np
lazy import pandas as pd

from stimlab.errors import Remedy, StimlabError, StimlabWarning
from stimlab.service.notices import Notice

type Stimuli = str | os.PathLike[str] | pd.DataFrame | pd.Series | Sequence[str]

# The reader skips blank rows. This column makes a DataFrame's blank rows non-blank, so that the
# results stay aligned with the input.
_ROW_INDEX_COLUMN = "stimlab_row"


class Upload(NamedTuple):
    name: str
    file: IO[bytes]
    options: dict[str, Any]  # reading options that are known, and so need no detection


@contextmanager
def open_upload(stimuli: Stimuli) -> Iterator[Upload]:
    """Open `stimuli` if it is a path, and otherwise serialize it as CSV in memory."""
    if not isinstance(stimuli, str | os.PathLike):
        csv_options = {"header": True, "delimiter": "comma", "encoding": "utf-8"}
        yield Upload("stimuli.csv", io.BytesIO(_encode_csv(stimuli)), csv_options)
        return
    path = Path(stimuli).expanduser()
    try:
        file = path.open("rb")
    except OSError as error:
        message = f"{path}: {error.strerror}."
        if isinstance(stimuli, str) and " " in stimuli:
            message += " A string is read as a path. To score a sentence, pass it in a list."
        raise StimlabError(message) from None
    with file:
        yield Upload(path.name, file, {})


def _encode_csv(stimuli: pd.DataFrame | pd.Series | Sequence[str]) -> bytes:
    frame = stimuli if isinstance(stimuli, pd.DataFrame) else pd.DataFrame({"sentence": stimuli})
    if any(name and name not in frame for name in frame.index.names):
        frame = frame.reset_index()
    if frame.columns.nlevels > 1:
        raise StimlabError(
            f"The DataFrame's columns have {frame.columns.nlevels} levels (a MultiIndex). "
            "Give each column a single name."
        )
    frame = frame.convert_dtypes()  # otherwise integers beside a missing value become 1.0, 2.0
    is_blank_cell = frame.astype("string").fillna("").map(str.strip) == ""
    if is_blank_cell.all(axis=1).any():
        frame = frame.assign(**{_ROW_INDEX_COLUMN: range(len(frame))})
    return frame.to_csv(index=False, quoting=csv.QUOTE_ALL).encode(errors="replace")


def load_results(parquet_chunks: Iterable[bytes], job_state: Mapping[str, Any]) -> pd.DataFrame:
    """Parse a Parquet download, and put the job's provenance and warnings in its `attrs`."""
    frame = pd.read_parquet(io.BytesIO(b"".join(parquet_chunks)))
    frame = frame.drop(columns=_ROW_INDEX_COLUMN, errors="ignore")
    frame.attrs = {"provenance": job_state["provenance"], "warnings": job_state["warnings"]}
    return frame


def load_arrays(npz_chunks: Iterable[bytes]) -> dict[str, Any]:
    return dict(np.load(io.BytesIO(b"".join(npz_chunks))))


def emit_warnings(notices: Iterable[Notice]) -> None:
    """Issue each notice as a StimlabWarning, attributed to the caller's caller."""
    for notice in notices:
        warnings.warn(notice.format_message(Remedy.format_keywords), StimlabWarning, stacklevel=3)
