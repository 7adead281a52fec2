"""Read and validate a study's stimuli: the user's file or the model-written set."""

import csv
import re
from collections.abc import Mapping, Sequence
from importlib.resources import files
from itertools import product
from pathlib import Path

import pandas as pd

from stimlab import Client, StimlabError

type Factors = Mapping[str, Sequence[str]]  # each factor's levels, in order

MIN_ITEM_COUNT = 4  # with fewer, a correlation has no confidence interval
_MODEL_WRITTEN_NOTE = (
    "The stimuli are model-written, in the paper's frames. They have not been normed."
)
_DETERMINERS = "the|an?|another|his|her|its|their|my|our|your|this|that|these|those|some"
_VOWEL_SOUND_PATTERN = r"(?!uni|us[eu]|ut[eio]|ur[ai]|uk|eu|ew|one\b)[aeiou]|hour|heir|hono"


def read_model_written(file_name: str) -> list[dict[str, str]]:
    with (files(__package__) / "model_written" / file_name).open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def get_source_notes(stimuli_path: Path | None) -> list[str]:
    """Return the caveat on the model-written set, unless the user gave `stimuli_path`."""
    return [] if stimuli_path else [_MODEL_WRITTEN_NOTE]


def read_stimuli(path: Path, required_columns: Sequence[str]) -> pd.DataFrame:
    """Read a user's file, with lower-case column names and normalized whitespace."""
    table = Client.read(path).rename(columns=lambda name: name.strip().lower())
    if missing_columns := [name for name in required_columns if name not in table]:
        raise StimlabError(
            f"{path.name} has no column {missing_columns[0]}. This study needs "
            f"{', '.join(required_columns)}, and the file has {', '.join(table.columns)}."
        )
    if table.columns.has_duplicates:
        duplicate_name = table.columns[table.columns.duplicated()][0]
        raise StimlabError(f'{path.name} has two columns named "{duplicate_name}". Rename one.')
    return table.map(lambda cell: " ".join(cell.split()))


def parse_sentences(table: pd.DataFrame, pattern: str, mismatch_message: str) -> pd.DataFrame:
    """Return a column for each named group of `pattern`, which every sentence must match.

    Target and region markup is removed first, because each study adds its own.
    """
    sentences = table.sentence.str.replace(r"\*| [/|](?= )", "", regex=True)
    groups = sentences.str.extract(f"^{pattern}$", flags=re.IGNORECASE)
    mismatches = sentences[groups.isna().all(axis=1)]
    if not mismatches.empty:
        raise StimlabError(
            f'Row {mismatches.index[0] + 1}: "{mismatches.iloc[0][:200]}" {mismatch_message}'
        )
    return groups


def fill_baselines(table: pd.DataFrame) -> pd.DataFrame:
    """Set each empty baseline to "a" or "an" and the words after the last determiner."""
    if "baseline" not in table:
        table = table.assign(baseline="")
    nouns = parse_sentences(
        table[table.baseline == ""],
        rf".*[^.!?] (?:{_DETERMINERS}) (?P<noun>[^.!?]*\w)\W*",
        'does not end in a determiner and its noun. Give its baseline in a column "baseline".',
    ).noun
    baselines = nouns.map(_add_indefinite_article)
    return table.assign(baseline=baselines.reindex(table.index).fillna(table.baseline))


def _add_indefinite_article(noun: str) -> str:
    article = "an" if re.match(_VOWEL_SOUND_PATTERN, noun, re.IGNORECASE) else "a"
    return f"{article} {noun}"


def select_complete_items(table: pd.DataFrame, factors: Factors) -> tuple[pd.DataFrame, list[str]]:
    """Return the items that have a row in every cell of the design, and a note on the others.

    Items keep the file's order, and each item's rows are sorted in the order of `factors`.
    """
    table = table.assign(**{factor: table[factor].str.lower() for factor in factors})
    _validate_design(table, factors)
    cells = list(product(*factors.values()))
    sort_keys = {
        "item": pd.factorize(table["item"])[0],
        "cell": [cells.index(tuple(cell)) for cell in table[list(factors)].to_numpy()],
    }
    table = table.loc[pd.DataFrame(sort_keys, table.index).sort_values(["item", "cell"]).index]
    is_incomplete = table.groupby("item")["item"].transform("size") < len(cells)
    return exclude_items(table, is_incomplete, "lacking a condition")


def _validate_design(table: pd.DataFrame, factors: Factors) -> None:
    for factor, levels in factors.items():
        if set(table[factor]) != set(levels):
            actual_levels = ", ".join(f'"{level}"' for level in table[factor].unique()[:8])
            raise StimlabError(
                f"The levels of {factor} must be {' and '.join(levels)}, but the file has "
                f"{actual_levels}."
            )
    rows_without_item = table[table["item"] == ""]
    if not rows_without_item.empty:
        raise StimlabError(
            f'Row {rows_without_item.index[0] + 1}: column "item" is empty, so the row cannot be '
            "paired. Enter its item."
        )
    duplicates = table[table.duplicated(["item", *factors])]
    if not duplicates.empty:
        item, *cell = duplicates.iloc[0][["item", *factors]]
        raise StimlabError(
            f"Row {duplicates.index[0] + 1}: item {item} is in {' '.join(cell)} twice. "
            "Keep one of the rows."
        )


def exclude_items(
    table: pd.DataFrame, is_invalid: pd.Series[bool], reason: str, min_item_count: int = 1
) -> tuple[pd.DataFrame, list[str]]:
    """Return `table` without the items that have an invalid row, and a note that counts them."""
    remaining = table[~table["item"].isin(table["item"][is_invalid])]
    total_count = table["item"].nunique()
    remaining_count = remaining["item"].nunique()
    notes = []
    if remaining_count < total_count:
        notes.append(
            f"Left out {total_count - remaining_count} of {total_count} items, for {reason}."
        )
    if remaining_count < min_item_count:
        requirement = f"This study needs {min_item_count} or more items, not {remaining_count}."
        raise StimlabError(" ".join([*notes, requirement]))
    return remaining, notes
