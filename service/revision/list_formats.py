"""Write lists as the files that PCIbex, PsychoPy and jsPsych load."""

import builtins
import json
import keyword
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from stimlab.service.csv_escape import find_formulas
from stimlab.service.db.result_columns import rename_conflicting_columns
from stimlab.service.notices import Notice, format_list
from stimlab.service.options.revision import ListFormat
from stimlab.service.revision.csv_writer import encode_csv
from stimlab.service.revision.trials import Trial

type Value = str | int | None
type Record = dict[str, Value]
type ListFiles = tuple[dict[str, bytes], list[Notice]]

_TEXT_COLUMNS = ("item", "condition", "sentence", "target", "marked_sentence")
_HTML = re.compile(r"<[a-zA-Z/!?]|&#?\w+;")
# PCIbex takes the last column with such a name as the one that assigns rows to participants.
_PCIBEX_GROUP_COLUMN = re.compile(r"group|list", re.IGNORECASE)

# A Builder script assigns each column to a global variable, which would replace one of these.
_PSYCHOPY_GLOBALS = {
    *keyword.kwlist,
    *dir(builtins),
    *"""average buttons clock colors component constants core cos currentLoop data deg2rad dlg
    event expInfo expName filename frameN gui hardware keyboard layout level linspace log log10
    logging normal np os pi plugins prefs psychopy randchoice randint random self shuffle sin
    sound sqrt std sys t tan thisExp trial trials visual win x y""".split(),
}
# pandas, which PsychoPy reads with, takes these as missing values or as booleans.
_PANDAS_CONSTANT = re.compile(
    r"#?N/A(?: N/A)?|#?NA|<NA>|n/a|NULL|null|None|-?1\.#(?:IND|QNAN)|(?i:true|false)"
)
_INTEGER = re.compile(r"0|[1-9][0-9]{0,14}")
_DECIMAL = re.compile(r"\s*[-+]?(?:(?:0|[1-9][0-9]*)(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?\s*")
_DATA_CONSTANT = re.compile(r"NA|NaN|(?i:true|false)")  # as R and Excel write them
_ZERO_WIDTH_SPACE = "\u200b"


class _ListTables(NamedTuple):
    """The trials of each list, with the same columns."""

    lists: list[list[Record]]
    notices: list[Notice]


def format_lists(lists: list[list[Trial]], list_format: ListFormat) -> ListFiles:
    writers = {"pcibex": _write_pcibex, "psychopy": _write_psychopy, "jspsych": _write_jspsych}
    return writers[list_format](lists)


def _write_pcibex(lists: list[list[Trial]]) -> ListFiles:
    def rename_column(name: str) -> str:
        return f"{name}_input" if _PCIBEX_GROUP_COLUMN.fullmatch(name) else name

    tables = _build_tables(lists, rename_column)
    records = [
        {"group": label, **record}
        for label, table in zip(_build_list_labels(len(lists)), tables.lists, strict=True)
        for record in table
    ]
    notices = [*tables.notices, *_find_html(lists, "PCIbex"), *_find_formulas(records)]
    return {"lists.csv": _encode_records(records)}, notices


def _write_psychopy(lists: list[list[Trial]]) -> ListFiles:
    tables = _build_tables(lists, _convert_to_variable_name)
    files = {}
    protected_cells: dict[str, None] = {}
    for label, records in zip(_build_list_labels(len(lists)), tables.lists, strict=True):
        for record in records:
            for column, cell in record.items():
                if isinstance(cell, str):
                    record[column] = _protect_from_psychopy(cell, column)
                    if record[column] != cell:
                        protected_cells[cell] = None
        files[f"list_{label}.csv"] = _encode_records(records)
    notices = [*tables.notices, *_find_formulas(chain(*tables.lists))]
    if protected_cells:
        message = (
            "PsychoPy would read these cells as code, numbers, missing values or line breaks, so "
            f"each has a zero-width space (U+200B) added: {format_list(protected_cells)}."
        )
        notices.append(Notice(code="protected_cells", message=message))
    return files, notices


def _write_jspsych(lists: list[list[Trial]]) -> ListFiles:
    tables = _build_tables(lists, str)
    files = {}
    for label, records in zip(_build_list_labels(len(lists)), tables.lists, strict=True):
        lines = (json.dumps(record, ensure_ascii=False) for record in records)
        files[f"list_{label}.json"] = f"[\n{',\n'.join(lines)}\n]\n".encode()
    return files, [*tables.notices, *_find_html(lists, "jsPsych")]


def _build_list_labels(list_count: int) -> list[str]:
    """The numbers are padded, because PCIbex and file managers sort them as strings."""
    return [str(number).zfill(len(str(list_count))) for number in range(1, list_count + 1)]


def _build_tables(lists: list[list[Trial]], rename_column: Callable[[str], str]) -> _ListTables:
    trials = list(chain(*lists))
    has_marks = any(trial.marked_sentence != trial.sentence for trial in trials)

    def build_record(trial: Trial, list_number: int, trial_number: int) -> Record:
        return {
            "list_number": list_number,
            "trial_number": trial_number,
            "item": trial.item,
            "condition": trial.condition,
            "is_filler": int(trial.is_filler),
            "sentence": trial.sentence,
            "target": trial.target,
            "target_position": trial.target_position,
            **({"marked_sentence": trial.marked_sentence} if has_marks else {}),
        }

    # The experimental items' columns come first, whatever the order of the trials.
    ordered_trials = sorted(trials, key=lambda trial: trial.is_filler)
    other_columns = [
        column
        for column in dict.fromkeys(chain.from_iterable(trial.cells for trial in ordered_trials))
        if not _is_redundant(column, trials)
    ]
    taken_names = set(build_record(trials[0], 1, 1))
    unchanged_names = {column for column in other_columns if rename_column(column) == column}
    names = {}
    for column in other_columns:
        name = rename_column(column)
        reserved_names = taken_names if name == column else taken_names | unchanged_names
        if name in reserved_names:
            (name,) = rename_conflicting_columns([name], reserved_names | unchanged_names)
        names[column] = name
        taken_names.add(name)
    tables = [
        [
            build_record(trial, list_number, trial_number)
            | {name: trial.cells.get(column, "") for column, name in names.items()}
            for trial_number, trial in enumerate(list_trials, 1)
        ]
        for list_number, list_trials in enumerate(lists, 1)
    ]
    notices = []
    if renamed := [f"{column} to {name}" for column, name in names.items() if name != column]:
        message = (
            f"Columns with a reserved or invalid name were renamed: {format_list(renamed, 20)}."
        )
        notices.append(Notice(code="renamed_columns", message=message))
    return _ListTables(tables, notices)


def _is_redundant(column: str, trials: list[Trial]) -> bool:
    """Return whether the lists' own column of that name has every value of the file's `column`."""
    name = column.casefold()
    return name in ("item", "condition", "target", "target_position") and all(
        trial.cells.get(column, "").strip() in ("", str(getattr(trial, name))) for trial in trials
    )


def _convert_to_variable_name(column: str) -> str:
    name = re.sub(r"\W+", "_", column)
    if not name.isidentifier():
        name = re.sub(r"\W+", "_", name, flags=re.ASCII)
    if not name[0].isalpha():
        name = f"column_{name.lstrip('_')}"
    return f"{name}_input" if name in _PSYCHOPY_GLOBALS else name


def _protect_from_psychopy(cell: str, column: str) -> str:
    """Add a zero-width space where `importConditions` would not return the text of `cell`.

    Plain numbers, booleans and NA keep their meaning, except in the columns that hold text.
    """
    cell = cell.replace("\\n", f"\\{_ZERO_WIDTH_SPACE}n")
    if column in ("item", "condition") and _INTEGER.fullmatch(cell):
        return cell
    if column not in _TEXT_COLUMNS and (_DECIMAL.fullmatch(cell) or _DATA_CONSTANT.fullmatch(cell)):
        return cell
    is_list = cell.startswith("[") and cell.endswith("]")
    if is_list or _PANDAS_CONSTANT.fullmatch(cell) or _is_float(cell.replace(",", ".")):
        return cell + _ZERO_WIDTH_SPACE
    return cell


def _is_float(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def _encode_records(records: list[Record]) -> bytes:
    return encode_csv([list(records[0]), *(record.values() for record in records)])


def _find_html(lists: list[list[Trial]], program_name: str) -> Iterator[Notice]:
    """Escaping would be wrong for the controllers and plugins that display plain text."""
    sentences = dict.fromkeys(trial.sentence for trial in chain(*lists))
    if matches := list(filter(_HTML.search, sentences)):
        message = (
            f"Where {program_name} displays text as HTML, the experiment must escape the < or & "
            f"in: {format_list(matches, 3)}"
        )
        yield Notice(code="html", message=message)


def _find_formulas(records: Iterable[Record]) -> Iterator[Notice]:
    """The usual apostrophe before a formula would be displayed to the participants."""
    cells = {cell for record in records for cell in record.values() if isinstance(cell, str)}
    if formulas := find_formulas(cells):
        message = (
            "Do not open the lists in a spreadsheet, which would run these cells as formulas: "
            f"{format_list(sorted(formulas), 3)}"
        )
        yield Notice(code="formulas", message=message)
