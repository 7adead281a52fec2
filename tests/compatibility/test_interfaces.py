"""The CLI, the Python API, the environment variables and the SQL schema."""

import inspect
from annotationlib import Format, type_repr

import pytest
import sqlalchemy as sql
import typer
from platformdirs import user_data_path

import stimlab
from tests.compatibility.application import (
    connect_to_database,
    create_database,
    get_setting_defaults,
)
from tests.compatibility.snapshots import assert_matches_snapshot

PARAMETER_ATTRIBUTES = ["required", "is_flag", "multiple", "hidden", "envvar", "rich_help_panel"]
PUBLIC_SPECIAL_METHODS = ["__init__", "__enter__", "__exit__"]


def describe_parameter(parameter):
    annotation = parameter.type_descriptor.annotation
    description = {"type": type_repr(annotation), "default": parameter.default}
    for attribute in PARAMETER_ATTRIBUTES:
        if getattr(parameter, attribute, None):
            description[attribute] = getattr(parameter, attribute)
    constraints = {"min": None, "max": None, "exists": False, "file_okay": True, "dir_okay": True}
    for constraint, default in constraints.items():
        value = getattr(parameter.type_descriptor.parameter_info, constraint)
        if value != default:
            description[constraint] = value
    return description


def describe_command(command):
    """Options are keyed by their flags, because their Python identifiers are not public."""
    description = {"arguments": [], "options": {}}
    for parameter in command.params:
        details = describe_parameter(parameter)
        if parameter.param_type_name == "argument":
            description["arguments"].append({"name": parameter.display_name_raw, **details})
        else:
            description["options"][" ".join(parameter.opts + parameter.secondary_opts)] = details
    if subcommands := getattr(command, "commands", None):
        description["commands"] = {
            name: describe_command(subcommand) for name, subcommand in subcommands.items()
        }
    return description


def test_cli_matches_snapshot(run_command, monkeypatch):
    # The CLI loads only the command that is named, so capture the application once for each.
    applications = []
    monkeypatch.setattr(typer.Typer, "__call__", lambda app, **_: applications.append(app))

    def describe_application(*arguments):
        run_command(*arguments)
        return describe_command(typer.main.get_command(applications.pop()))

    description = describe_application()
    for name in description["commands"]:
        description["commands"][name] = describe_application(name)["commands"][name]
    assert_matches_snapshot("cli", description)


def format_signature(function):
    """Omit annotations, which name internal type aliases."""
    signature = inspect.signature(function, annotation_format=Format.STRING)
    parameters = [
        parameter.replace(annotation=parameter.empty) for parameter in signature.parameters.values()
    ]
    return str(inspect.Signature(parameters))


def describe_members(instance):
    members = {}
    for name in dir(instance):
        if name.startswith("_") and name not in PUBLIC_SPECIAL_METHODS:
            continue
        member = getattr(instance, name)
        if not callable(member):
            members[name] = "attribute"
            continue
        descriptor = inspect.getattr_static(instance, name)
        kind = "method"
        if isinstance(descriptor, classmethod | staticmethod):
            kind = type(descriptor).__name__
        members[name] = kind + format_signature(member)
    return members


def test_python_api_matches_snapshot():
    description = {"__all__": sorted(stimlab.__all__), "functions": {}, "exceptions": {}}
    for name in sorted(stimlab.__all__):
        member = getattr(stimlab, name)
        if not inspect.isclass(member):
            description["functions"][name] = format_signature(member)
        elif issubclass(member, Exception):
            description["exceptions"][name] = {
                "bases": [base.__name__ for base in member.__bases__],
                "status": getattr(member, "status", None),
            }
    with stimlab.Client() as client:
        job = stimlab.Job(client, {"id": "0", "status": "queued", "warnings": []})
        description["Client"] = describe_members(client)
        description["Job"] = describe_members(job)
    assert_matches_snapshot("python_api", description)


def test_environment_variables_match_snapshot():
    """STIMLAB_TOKEN, which only the client reads, is covered by test_stored_jobs.py."""
    defaults = get_setting_defaults()
    assert defaults["STIMLAB_HOME"] == user_data_path("stimlab", appauthor=False)
    defaults["STIMLAB_HOME"] = "<user data directory>/stimlab"
    assert_matches_snapshot("environment_variables", defaults)


def describe_table(inspector, table):
    columns = {}
    for column in inspector.get_columns(table):
        definition = column["type"].compile(inspector.dialect)
        if not column["nullable"]:
            definition += " NOT NULL"
        if column["default"] is not None:
            definition += f" DEFAULT {column['default']}"
        columns[column["name"]] = definition
    primary_key = inspector.get_pk_constraint(table)
    return {
        "columns": columns,
        "primary_key": {primary_key["name"]: primary_key["constrained_columns"]},
        "foreign_keys": {
            key["name"]: {
                "columns": key["constrained_columns"],
                "references": {key["referred_table"]: key["referred_columns"]},
                "on_delete": key["options"].get("ondelete"),
            }
            for key in inspector.get_foreign_keys(table)
        },
        "unique_constraints": {
            constraint["name"]: constraint["column_names"]
            for constraint in inspector.get_unique_constraints(table)
        },
        "indexes": {
            index["name"]: {"columns": index["column_names"], "unique": bool(index["unique"])}
            for index in inspector.get_indexes(table)
        },
    }


@pytest.mark.parametrize("dialect", ["sqlite", "postgresql"])
def test_sql_schema_matches_snapshot(dialect, run_command, monkeypatch, tmp_path, request):
    database_url = create_database(dialect, tmp_path, request)
    monkeypatch.setenv("STIMLAB_DATABASE_URL", database_url)
    run_command("users", "list")  # migrates the database
    with connect_to_database(database_url) as connection:
        inspector = sql.inspect(connection)
        table_names = sorted(inspector.get_table_names())
        schema = {table: describe_table(inspector, table) for table in table_names}
    assert_matches_snapshot(f"sql_schema_{dialect}", schema)
