"""The `stimlab study` commands."""

import json
import math
import os
import warnings
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated, Any

import typer
lazy import pandas as pd
lazy import pyarrow as pa
lazy from matplotlib.figure import Figure
lazy from rich.box import SIMPLE_HEAD
lazy from rich.table import Table

from stimlab import file_output
from stimlab.cli.flags import DeviceOption
from stimlab.errors import StimlabError, StimlabWarning
from stimlab.studies.outcome import Result, StudyOutcome
lazy from stimlab import terminal
lazy from stimlab.service.csv_escape import escape_formulas
lazy from stimlab.service.report.plot_style import render_figure

app = typer.Typer(no_args_is_help=True, help="Rerun a study of the papers that stimlab comes from.")

SeedOption = Annotated[int, typer.Option(min=0, help="The same seed gives the same output.")]
OutputDirectoryOption = Annotated[
    Path | None,
    typer.Option(
        "--output", "-o", help="A directory for tables and plots. By default, study-NAME."
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the results as JSON.")]

# The public names of the fields of `Result`: in results.csv, in JSON and in the printed table.
_RESULT_COLUMNS = ("quantity", "paper", "ours")

_ONE_ENSEMBLE_HELP = "By default, starter or STIMLAB_DEFAULT_ENSEMBLE."
_ENSEMBLE_LIST_HELP = "One, or several with commas between them. By default, {}."
_RATINGS_HELP = "Required: a file of item, condition, sentence and rating."
_CUSTOM_STIMULI_HELP = "Instead of the model-written set, a file of {}."


@dataclass(frozen=True)
class _StudyCommand:
    name: str
    entry_point: str  # "module:function" in stimlab.studies, imported only when the command runs
    summary: str
    ensemble_help: str
    stimuli_help: str
    has_seed: bool = False


_STUDY_COMMANDS = (
    _StudyCommand(
        name="state-change",
        entry_point="state_change:run_study",
        summary="Davis & Altmann: Study 1: similarity against people's ratings of change.",
        ensemble_help=_ONE_ENSEMBLE_HELP,
        stimuli_help=_RATINGS_HELP,
    ),
    _StudyCommand(
        name="event-order",
        entry_point="event_order:run_study",
        summary="Davis & Altmann: Study 2: Then or First, and the or another.",
        ensemble_help=_ONE_ENSEMBLE_HELP,
        stimuli_help=_CUSTOM_STIMULI_HELP.format("item and sentence"),
    ),
    _StudyCommand(
        name="propagation",
        entry_point="propagation:run_study",
        summary="Davis & Altmann: Study 3: how far the subject's representation propagates.",
        ensemble_help=_ONE_ENSEMBLE_HELP,
        stimuli_help=_CUSTOM_STIMULI_HELP.format("sentences"),
    ),
    _StudyCommand(
        name="referential-context",
        entry_point="referential_context:run_study",
        summary='Davis & Altmann: "killed by" after one referent or two.',
        ensemble_help=_ENSEMBLE_LIST_HELP.format("starter"),
        stimuli_help=_CUSTOM_STIMULI_HELP.format(
            "item, referents, clause and sentence, or the directory of the original items"
        ),
    ),
    _StudyCommand(
        name="continuations",
        entry_point="continuations:run_study",
        summary="Davis & Altmann: the big, small and banana probe.",
        ensemble_help=_ENSEMBLE_LIST_HELP.format("starter and gpt2"),
        stimuli_help=_CUSTOM_STIMULI_HELP.format("item, context and sentence"),
    ),
    _StudyCommand(
        name="layers",
        entry_point="layers:run_study",
        summary="Davis & Altmann: Study 1 layer by layer.",
        ensemble_help=_ENSEMBLE_LIST_HELP.format("gpt2, bert, roberta and every ELMo"),
        stimuli_help=_RATINGS_HELP,
    ),
    _StudyCommand(
        name="boundaries",
        entry_point="boundaries:run_study",
        summary="Reilly: whether a network loses words at the end of a sentence or clause.",
        ensemble_help="Probe this ensemble's states, not those of Elman's network.",
        stimuli_help="With --ensemble, a file of sentences to probe.",
        has_seed=True,
    ),
)


def _register_command(command: _StudyCommand) -> None:
    """Add `command` to `app`. Typer derives the flags from the callback's signature."""
    ensemble_option = typer.Option(help=command.ensemble_help)
    stimuli_option = typer.Option(help=command.stimuli_help)

    def run_unseeded(
        ensemble: Annotated[str | None, ensemble_option] = None,
        stimuli: Annotated[Path | None, stimuli_option] = None,
        output: OutputDirectoryOption = None,
        as_json: JsonOption = False,
        device: DeviceOption = None,
    ) -> None:
        _run_command(command, output, as_json, stimuli, ensemble=ensemble, device=device)

    def run_seeded(
        seed: SeedOption = 0,
        ensemble: Annotated[str | None, ensemble_option] = None,
        stimuli: Annotated[Path | None, stimuli_option] = None,
        output: OutputDirectoryOption = None,
        as_json: JsonOption = False,
        device: DeviceOption = None,
    ) -> None:
        _run_command(command, output, as_json, stimuli, seed=seed, ensemble=ensemble, device=device)

    app.command(command.name, help=command.summary)(
        run_seeded if command.has_seed else run_unseeded
    )


for _command in _STUDY_COMMANDS:
    _register_command(_command)


def _run_command(
    command: _StudyCommand,
    output_directory: Path | None,
    as_json: bool,
    stimuli_path: Path | None,
    **options: Any,
) -> None:
    terminal.exit_on_sigterm()
    output_directory = (output_directory or Path(f"study-{command.name}")).expanduser()
    _check_writable(output_directory)  # before the study runs, so that no computation is wasted
    run_study = resolve_name(f"stimlab.studies.{command.entry_point}")
    with warnings.catch_warnings(record=True) as caught_warnings:
        warnings.simplefilter("always", StimlabWarning)
        outcome: StudyOutcome = run_study(stimuli_path=stimuli_path, **options)
    terminal.print_warnings(dict.fromkeys(str(warning.message) for warning in caught_warnings))

    results = [
        Result(quantity, _to_finite_float(paper_value), _to_finite_float(computed_value))
        for quantity, paper_value, computed_value in outcome.results
    ]
    file_names = _write_files(outcome, results, output_directory, stimuli_path)
    if as_json:
        rows = [dict(zip(_RESULT_COLUMNS, result, strict=True)) for result in results]
        document = {"title": outcome.title, "results": rows, "notes": outcome.notes}
        print(json.dumps(document, indent=2))
    else:
        _print_results(outcome.title, results)
    for note in [*outcome.notes, f"Wrote {', '.join(file_names)} to {output_directory}."]:
        terminal.stderr_console.print(terminal.strip_control_characters(note), soft_wrap=False)


def _check_writable(directory: Path) -> None:
    ancestors = [directory, *directory.absolute().parents]
    nearest_existing = next(path for path in ancestors if path.exists())
    if not nearest_existing.is_dir() or not os.access(nearest_existing, os.W_OK):
        raise StimlabError(f"{directory} is not a writable directory. Give -o another path.")


def _to_finite_float(value: float | None) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None


def _write_files(
    outcome: StudyOutcome, results: list[Result], directory: Path, stimuli_path: Path | None
) -> list[str]:
    """Write the results, the study's files and its notes. Return the files' names."""
    contents = {
        "results.csv": pd.DataFrame(results, columns=list(_RESULT_COLUMNS)),
        **outcome.files,
        "notes.txt": "".join(f"{line}\n" for line in [outcome.title, *outcome.notes]),
    }
    directory.mkdir(parents=True, exist_ok=True)
    paths = [directory / name for name in contents]
    input_path = stimuli_path.expanduser() if stimuli_path else None
    # Validate every path first, so that an error does not leave the files of two different runs.
    for path in paths:
        file_output.get_output_format(path, [path.suffix[1:].lower()], input_path)
    for path in paths:
        file_output.write_output([_serialize_content(contents[path.name], path.suffix[1:])], path)
    return list(contents)


def _serialize_content(content: pd.DataFrame | Figure | str, extension: str) -> bytes:
    if isinstance(content, pd.DataFrame):
        return _format_csv(content).encode()
    if isinstance(content, str):
        return content.encode()
    return render_figure(content, extension)


def _format_csv(table: pd.DataFrame) -> str:
    """Return CSV for Excel: formulas are escaped, and non-ASCII text has a byte order mark."""
    columns = {name: _escape_text_cells(table[name].tolist()) for name in table.columns}
    header = _escape_text_cells(list(columns))
    text = pd.DataFrame(columns).to_csv(header=header, index=False, lineterminator="\n")
    return text if text.isascii() else f"\ufeff{text}"


def _escape_text_cells(cells: list[Any]) -> list[Any]:
    """Escape the strings among `cells`, and leave numbers and missing values unchanged."""
    texts = pa.array([cell for cell in cells if isinstance(cell, str)], pa.string())
    escaped_texts = iter(escape_formulas(texts).to_pylist())
    return [next(escaped_texts) if isinstance(cell, str) else cell for cell in cells]


def _print_results(title: str, results: list[Result]) -> None:
    quantity_heading, *value_headings = _RESULT_COLUMNS
    table = Table(box=SIMPLE_HEAD, show_edge=False)
    table.add_column(quantity_heading, overflow="fold")
    for heading in value_headings:
        table.add_column(heading, justify="right", no_wrap=True)
    for quantity, *values in results:
        table.add_row(terminal.strip_control_characters(quantity), *map(_format_value, values))
    terminal.stdout_console.print(terminal.strip_control_characters(title), "", table, "", sep="\n")


def _format_value(value: float | None) -> str:
    if value is None:
        return "–"
    return f"{value:.1f}".removesuffix(".0") if abs(value) >= 100 else f"{value:z.3g}"
