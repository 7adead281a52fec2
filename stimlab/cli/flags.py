"""Shared arguments and flags, and flags generated from the API's option models."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from stimlab.service.options import Options, Reading, Scoring

FileArgument = Annotated[
    Path, typer.Argument(help="CSV, TSV, plain text, XLSX, XLS, ODS, or a SyntaxGym suite.")
]
DeviceOption = Annotated[
    str | None, typer.Option(help="cpu, cuda or cuda:N. By default, a GPU if any.")
]
CardTextOption = Annotated[str | None, typer.Option(help="For the ensemble's card.")]
ServerOption = Annotated[
    str | None,
    typer.Option("--server", help="The URL of a server to run the job on. Set STIMLAB_TOKEN."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Write the API's JSON response.")]

_HELP_PANELS: dict[str, type[Options]] = {"Reading": Reading, "Scoring": Scoring}
_DEFAULT_HELP_PANEL = "Results"


def expand_option_models(command: Callable[..., None]) -> Callable[..., None]:
    """Replace each parameter of `command` that is an `Options` model with a flag for each field."""
    signature = inspect.signature(command)
    model_by_parameter: dict[str, type[Options]] = {}
    plain_parameters = []
    for name, parameter in signature.parameters.items():
        if isinstance(parameter.annotation, type) and issubclass(parameter.annotation, Options):
            model_by_parameter[name] = parameter.annotation
        else:
            plain_parameters.append(parameter)

    @wraps(command)
    def run_command(**values: Any) -> None:
        arguments = {parameter.name: values[parameter.name] for parameter in plain_parameters}
        for name, model in model_by_parameter.items():
            field_values = {field_name: values[field_name] for field_name in model.model_fields}
            arguments[name] = model.from_values(field_values)
        command(**arguments)

    # A field that two models share, such as `item`, gets one flag.
    flag_by_field = {
        field_name: _create_flag(model, field_name)
        for model in model_by_parameter.values()
        for field_name in model.model_fields
    }
    expanded_signature = signature.replace(parameters=[*plain_parameters, *flag_by_field.values()])
    run_command.__signature__ = expanded_signature  # type: ignore[attr-defined]
    return run_command


def _create_flag(model: type[Options], field_name: str) -> inspect.Parameter:
    field = model.model_fields[field_name]
    declarations = []
    if field.default is False:  # an explicit declaration suppresses the --no- form
        declarations.append(f"--{field_name.replace('_', '-')}")
    option = typer.Option(
        *declarations,
        help=field.description,
        show_default=bool(field.default),
        rich_help_panel=_get_help_panel(field_name),
    )
    # `layer` is a number or a keyword, and Typer does not support such unions.
    value_type = str | None if field_name == "layer" else field.annotation
    annotation = Annotated[value_type, option]  # type: ignore[valid-type]
    return inspect.Parameter(
        field_name, inspect.Parameter.KEYWORD_ONLY, default=field.default, annotation=annotation
    )


def _get_help_panel(field_name: str) -> str:
    for title, model in _HELP_PANELS.items():
        if field_name in model.model_fields:
            return title
    return _DEFAULT_HELP_PANEL
