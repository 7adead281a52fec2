"""stimlab users."""

from contextlib import closing
from typing import Annotated

import typer

lazy from stimlab.service import accounts
lazy from stimlab.service.db.connection import Database
lazy from stimlab.service.settings import Settings
lazy from stimlab.terminal import print_message

app = typer.Typer(no_args_is_help=True, help="Accounts. Once one exists, the API needs a token.")


@app.command("add")
def add_user(
    name: str,
    adopt_jobs: Annotated[
        bool,
        typer.Option(
            "--adopt-jobs",
            help="Assign them the jobs that have no owner, and those of a removed user NAME.",
        ),
    ] = False,
) -> None:
    """Add a user, and print their token."""
    with _open_database() as database:
        _print_token(name, accounts.add_user(database, name, adopt_jobs))


@app.command("token")
def replace_token(name: str) -> None:
    """Print a new token for a user, and revoke the old one."""
    with _open_database() as database:
        _print_token(name, accounts.replace_token(database, name))


@app.command("list")
def list_users() -> None:
    """List the users."""
    with _open_database() as database:
        for name, job_count in accounts.list_users(database):
            print(f"{name}\t{job_count} {'job' if job_count == 1 else 'jobs'}")


@app.command("remove")
def remove_user(
    name: str,
    delete_jobs: Annotated[
        bool, typer.Option("--delete-jobs", help="Delete their stimuli and results too.")
    ] = False,
) -> None:
    """Revoke a user's token, and cancel their unfinished jobs."""
    with _open_database() as database:
        accounts.remove_user(database, name, delete_jobs)
    outcome = "deleted" if delete_jobs else "kept, but hidden"
    print_message(f'Removed "{name}". Their jobs are {outcome}.')


def _open_database() -> closing[Database]:
    return closing(Database.open(Settings.load()))


def _print_token(user_name: str, token: str) -> None:
    print_message(f'The token of "{user_name}" follows. It cannot be shown again.')
    print(token)
