"""A selection as a CSV file, and its balance as a table. This needs no job."""

from itertools import chain

from stimlab.errors import Remedy
from stimlab.service.csv_escape import find_formulas
from stimlab.service.notices import Notice, format_list
from stimlab.service.report.formatting import format_number
from stimlab.service.revision.csv_writer import encode_spreadsheet_csv
from stimlab.service.revision.schemas import ItemSelection

BALANCE_HEADINGS = ["Variable", "Condition", "Whole pool", "Selected", "Tolerance"]
_DECIMALS = 3


def write_selection_csv(selection: ItemSelection, verbatim: bool) -> bytes:
    return encode_spreadsheet_csv([selection.columns, *selection.rows], verbatim)


def diagnose_selection_csv(selection: ItemSelection, verbatim: bool) -> list[Notice]:
    """The apostrophe would be scored, and shown to participants, if the file were used again."""
    formulas = find_formulas(chain(selection.columns, *selection.rows))
    if verbatim or not formulas:
        return []
    remedy = Remedy({"verbatim": True})
    message = (
        "So that a spreadsheet does not run them as formulas, the CSV file has a ' before: "
        f"{format_list(sorted(formulas), 3)}. To score the file or build lists, set {remedy}."
    )
    return [Notice(code="escaped_formulas", message=message, remedies=[remedy])]


def format_balance_rows(selection: ItemSelection) -> list[list[str]]:
    """Return rows for BALANCE_HEADINGS: each variable's means, then their largest difference."""
    rows = []
    for entry in selection.balance:
        for index, (condition, mean) in enumerate(entry.before.means.items()):
            means = (format_number(m, _DECIMALS) for m in (mean, entry.after.means[condition]))
            rows.append(["" if index else entry.variable, condition, *means, ""])
        numbers = entry.before.difference, entry.after.difference, entry.tolerance
        rows.append(["", "Largest difference", *(format_number(n, _DECIMALS) for n in numbers)])
    return rows
