"""Replace targets in a job's file, and verify by reading it back that nothing else has changed."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from pathlib import PurePosixPath

from stimlab.errors import StimlabError
from stimlab.models.tokenizers.text import join_words
from stimlab.service.jobs.uploads import UploadedFile
from stimlab.service.notices import Notice, truncate_text
from stimlab.service.revision.cell_edits import (
    CellEdit,
    TargetText,
    apply_edits,
    find_edits,
    is_letter,
)
from stimlab.service.revision.text_editor import edit_text_file
from stimlab.service.revision.trials import read_upload
from stimlab.service.settings import Settings
from stimlab.service.stimuli.reader import StimulusFile
from stimlab.service.stimuli.stimulus import Stimulus
lazy from stimlab.service.revision import workbook_editor

_ADVICE = re.compile(r"\. [A-Z].*")  # that of a reading error is for editing the file
_CONVERSION_MESSAGE = (
    "Of workbooks, only XLSX can be edited. The revised file is an XLSX workbook with the values "
    "of the visible sheets, and without their formats and formulas."
)


@dataclass(frozen=True)
class TargetChange:
    label: str  # such as "row 3 (unexpected)"
    old: TargetText
    new: TargetText


@dataclass(frozen=True)
class Revision:
    upload: UploadedFile
    changes: dict[int, TargetChange]  # by stimulus index
    warnings: list[Notice]


def replace_targets(upload: UploadedFile, words: Mapping[int, str], settings: Settings) -> Revision:
    """`words` is keyed by stimulus index. Raise `StimlabError` unless only these targets change."""
    file = read_upload(upload, settings)
    changes = {}
    edits = set[CellEdit]()
    for index, word in sorted(words.items()):
        if not 0 <= index < len(file.stimuli):
            raise StimlabError(f"The job has no stimulus with the index {index}.")
        label = _label_stimulus(file, index)
        try:
            old = TargetText.from_stimulus(file.stimuli[index])
            new = old.replace_word(word)
            edits.update(find_edits(file, index, old, new.word) if new != old else [])
        except StimlabError as error:
            raise StimlabError(
                f"The target of {label} cannot be replaced: {error.message}"
            ) from None
        changes[index] = TargetChange(label, old, new)
    if not edits:
        return Revision(upload, changes, [])
    sorted_edits = sorted(edits)
    try:
        expected_rows = _apply_cell_edits(file, sorted_edits)
        revised_upload, warnings = _write_file(upload, file, sorted_edits, settings)
        revised_file = _read_revised_file(revised_upload, settings)
        _check_cells(file, revised_file, expected_rows)
        _check_stimuli(file, revised_file, changes)
    except StimlabError as error:
        raise type(error)(f"The file cannot be revised: {error.message}") from None
    return Revision(revised_upload, changes, warnings)


def _label_stimulus(file: StimulusFile, index: int) -> str:
    stimulus = file.stimuli[index]
    row = file.table.rows[stimulus.row_indices[0]]
    item = " ".join(row[column].strip() for column in file.layout.item_columns)
    names = [f"item {item}"] if item not in ("", str(stimulus.row_number)) else []
    details = truncate_text(", ".join(filter(None, [*names, file.get_condition(stimulus)])))
    return f"row {stimulus.row_number}" + (f" ({details})" if details else "")


def _apply_cell_edits(file: StimulusFile, edits: list[CellEdit]) -> list[list[str]]:
    rows = file.table.rows.copy()
    for (row_index, column), group in groupby(edits, lambda edit: (edit.row_index, edit.column)):
        spans = [(edit.start, edit.end, edit.text) for edit in group]
        if any(end > start for (_, end, _), (start, _, _) in pairwise(spans)):
            raise StimlabError(
                f'two versions in row {row_index + 1} share the column "'
                f'{file.table.columns[column]}", so they cannot have different words. Give each '
                "version a column of its own."
            )
        rows[row_index] = rows[row_index].copy()
        rows[row_index][column] = apply_edits(rows[row_index][column], spans)
    return rows


def _write_file(
    upload: UploadedFile, file: StimulusFile, edits: list[CellEdit], settings: Settings
) -> tuple[UploadedFile, list[Notice]]:
    table = file.table
    if table.source.format == "conllu":
        raise StimlabError(
            "CoNLL-U annotates each word, and a new word would have the old "
            "one's annotations. Edit the file itself."
        )
    if table.source.format != "workbook":
        return replace(upload, content=edit_text_file(upload.content, table, edits)), []
    warnings = []
    if not workbook_editor.is_xlsx(upload.content):
        content = workbook_editor.convert_to_xlsx(upload.name, upload.content, settings)
        upload = replace(upload, name=f"{PurePosixPath(upload.name).stem}.xlsx", content=content)
        warnings.append(Notice(code="converted", message=_CONVERSION_MESSAGE))
    content, notices = workbook_editor.edit_workbook(upload.content, table, edits)
    return replace(upload, content=content), warnings + notices


def _read_revised_file(upload: UploadedFile, settings: Settings) -> StimulusFile:
    try:
        return read_upload(upload, settings)
    except StimlabError as error:
        cause = _ADVICE.sub("", error.message)
        raise StimlabError(f"it could not be read back ({cause}). Choose another word.") from None


def _check_cells(old: StimulusFile, new: StimulusFile, expected_rows: list[list[str]]) -> None:
    if new.table.columns != old.table.columns or len(new.table.rows) != len(expected_rows):
        raise StimlabError("it would be read with other rows or columns. Choose another word.")
    for row_index, (row, expected) in enumerate(zip(new.table.rows, expected_rows, strict=True)):
        if row != expected:
            column = next(index for index, cell in enumerate(row) if cell != expected[index])
            raise StimlabError(
                f'{old.table.format_row_location(row_index)}, column "{old.table.columns[column]}" '
                f'would be read as "{truncate_text(row[column])}", and not as '
                f'"{truncate_text(expected[column])}". Edit the file itself.'
            )


def _check_stimuli(old: StimulusFile, new: StimulusFile, changes: dict[int, TargetChange]) -> None:
    if len(new.stimuli) != len(old.stimuli):
        raise StimlabError("it would have another number of stimuli. Choose another word.")
    for index, change in changes.items():
        stimulus = new.stimuli[index]
        text = join_words(stimulus.words)
        target = join_words(stimulus.words[slice(*stimulus.target or (0, 0))])
        if text != "".join(change.new):
            cause = f'would be read as "{truncate_text(text)}"'
        elif not target:
            cause = "would have no target"
        elif list(filter(is_letter, target)) != list(filter(is_letter, change.new.word)):
            cause = f'would have the target "{truncate_text(target)}"'
        elif _list_region_names(stimulus) != _list_region_names(old.stimuli[index]):
            cause = "would have other regions"
        else:
            continue
        raise StimlabError(
            f'with "{truncate_text(change.new.word)}", {change.label} {cause}. Choose another '
            "word, or edit the file itself."
        )
    for index, (old_stimulus, stimulus) in enumerate(zip(old.stimuli, new.stimuli, strict=True)):
        if index not in changes and stimulus != old_stimulus:
            raise StimlabError(
                f"{_label_stimulus(old, index)} would change too, because it shares a cell or "
                "its target with a revised stimulus. Edit the file itself."
            )


def _list_region_names(stimulus: Stimulus) -> list[str]:
    return [name for name, _ in stimulus.regions]
