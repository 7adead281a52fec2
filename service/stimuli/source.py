"""The origin of a file's cells, from which error messages build their locations."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from stimlab.errors import Remedy, StimlabError, TooLargeError
from stimlab.service.notices import Notice

MAX_CELLS = 20_000_000
MAX_COLUMNS = 16_384
# In characters. Text without spaces counts one word per this many, so the word limit applies to it.
MAX_WORD_LENGTH = 100

type Row = list[str]

# Keyed by `Source.format`. Each completes the phrase "read as".
FORMAT_NAMES = {
    "text": "text",
    "workbook": "a workbook",
    "suite": "a SyntaxGym suite",
    "json": "JSON",
    "javascript": "JavaScript",
    "ibex": "Ibex items",
    "linger": "Linger items",
    "conllu": "CoNLL-U",
    "experiment_builder": "an Experiment Builder data source",
}


@dataclass(frozen=True)
class Source:
    """A file or one sheet of it, and the settings with which it was parsed."""

    name: str
    format: str  # a key of `FORMAT_NAMES`
    encoding: str | None = None
    delimiter: str | None = None
    sheet: str | None = None  # a worksheet, or one of several tables in a script
    # What a line number counts. A bare "row" is a data row, as in warnings and results.
    line_unit: Literal["line", "spreadsheet row", "table line", "entry", "row"] = "line"

    @property
    def is_suite(self) -> bool:
        return self.format == "suite"

    def format_line(self, line_number: int) -> str:
        """Name a line as an editor or a spreadsheet shows it: `line 14`, `spreadsheet row 14`."""
        return f"{self.line_unit} {line_number}"

    def format_location(
        self, line_number: int | None = None, column_name: str | None = None
    ) -> str:
        """Format a location, such as `stimuli.csv, line 14, column "sentence"`."""
        parts = [self.name]
        if self.sheet:
            parts.append(f'sheet "{self.sheet}"')
        if line_number:
            parts.append(self.format_line(line_number))
        if column_name:
            parts.append(f'column "{column_name}"')
        return ", ".join(parts)

    def build_error(
        self,
        message: str,
        line_number: int | None = None,
        column_name: str | None = None,
        remedies: Iterable[Remedy] = (),
    ) -> StimlabError:
        """Build an error that prefixes `message` with its location."""
        return StimlabError(
            f"{self.format_location(line_number, column_name)}: {message}", *remedies
        )

    def build_size_error(self, cause: str, setting_name: str | None = None) -> TooLargeError:
        """Build the error for an exceeded limit, which `STIMLAB_<setting_name>` configures."""
        remedy = f"Split it, or raise STIMLAB_{setting_name}." if setting_name else "Split it."
        return TooLargeError(f"{self.format_location()}: {cause}. {remedy}")

    def build_work_limit_error(self, model_count: int, max_work: int) -> TooLargeError:
        """Build the error for a file whose token count times `model_count` exceeds `max_work`."""
        cause = (
            f"the file's token count times the ensemble's {model_count} models "
            f"is more than {max_work:,}"
        )
        return self.build_size_error(cause, "MAX_WORK")


@dataclass(frozen=True)
class Grid:
    """The non-blank rows of a file or a sheet, as text. Rows may differ in length."""

    source: Source
    rows: list[Row]
    line_numbers: list[int]  # where each row starts, as an editor or a spreadsheet numbers it
    predictions: tuple[str, ...] = ()  # the formulas of a SyntaxGym suite
    # Set if the format itself names the columns. Every row is then a data row.
    header: Row | None = None
    default_options: dict[str, str] = field(default_factory=dict)  # implied by the format
    notices: list[Notice] = field(default_factory=list)
