"""The command line. Only the requested command is imported, so that --help starts quickly."""

import atexit
import gc
import io
import os
import sys
from pkgutil import resolve_name
from typing import Annotated, NoReturn

import typer

from stimlab import __version__
from stimlab.errors import Remedy, StimlabError, format_message
lazy from stimlab.service.db.connection import UNAVAILABLE_ERRORS
lazy from stimlab.terminal import print_message

# Each command's entry point, as module:attribute in this package, and its summary in --help.
_COMMANDS = {
    "score": ("score:run_score", "Score a stimulus file. No server is needed."),
    "check": ("check:run_check", "Show how a file is read, and which of its words are unknown."),
    "report": ("report:run_report", "Test whether conditions differ, and list items to review."),
    "rerun": ("rerun:run_rerun", "Score a bundle again, and check that every value agrees."),
    "suggest": ("suggest:run_suggest", "Suggest matched replacements for targets."),
    "select": ("revision:run_select", "Select the best-matched items of a larger pool."),
    "compare": ("revision:run_compare", "Show what changed between two versions of a file."),
    "lists": ("revision:run_lists", "Build Latin-square lists for an experiment."),
    "serve": ("serve:run_server", "Serve the pages and the API."),
    "worker": ("serve:run_worker", "Score a lab server's jobs on one device."),
    "selftest": ("selftest:run_selftest", "Check this machine's accuracy and speed."),
    "ensembles": ("ensembles:app", "List, import, add, train and remove models."),
    "users": ("users:app", "Add and remove accounts."),
    "study": ("studies:app", "Rerun a study of Davis & Altmann, or of Reilly."),
}
_GC_THRESHOLD = 200_000  # net allocations between garbage collections
_USAGE_EXIT_CODE = 2


def _create_app(arguments: list[str]) -> typer.Typer:
    """Register the command that `arguments` name, and a placeholder for every other command."""
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(_declare_global_options)
    requested_name = next((word for word in arguments if not word.startswith("-")), None)
    for name, (entry_point, summary) in _COMMANDS.items():
        if name != requested_name:
            app.command(name, help=summary)(lambda: None)
            continue
        command = resolve_name(f"{__name__}.{entry_point}")
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    return app


def _show_version(is_requested: bool) -> None:
    if is_requested:
        print(f"stimlab {__version__}")
        raise typer.Exit


def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Surprisal, entropy and similarity for your stimuli, from ensembles of language models."""


def main() -> None:
    # At the default threshold, garbage collection takes a quarter of torch's import time.
    gc.set_threshold(_GC_THRESHOLD)
    atexit.register(_skip_final_garbage_collection)
    if isinstance(sys.stdout, io.TextIOWrapper):  # in an ASCII locale, escape other characters
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app = _create_app(sys.argv[1:])
        sys.exit(app(prog_name="stimlab", standalone_mode=False))
    except typer.TyperException as error:
        message = error.format_message()
        if message and "\n" not in message:
            _exit_with_error(f"{message} Try --help.", _USAGE_EXIT_CODE)
        sys.exit(message or _USAGE_EXIT_CODE)
    except BrokenPipeError:  # as in `stimlab score FILE | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except StimlabError as error:
        _exit_with_error(format_message(error.message, error.remedies, Remedy.format_flags))
    except OSError as error:
        _exit_with_error(f"{error.filename}: {error.strerror}." if error.filename else f"{error}.")
    except Exception as error:
        # `except UNAVAILABLE_ERRORS` would import SQLAlchemy on every SystemExit.
        if not isinstance(error, UNAVAILABLE_ERRORS):
            raise
        _exit_with_error(f"The database is unavailable: {getattr(error, 'orig', error)}")


def _skip_final_garbage_collection() -> None:
    """The collection takes most of the exit time once torch is loaded."""
    # Triton, which transformers imports, would report its uncollected objects as leaks.
    if "triton" not in sys.modules:
        gc.freeze()


def _exit_with_error(message: str, exit_code: int = 1) -> NoReturn:
    print_message(f"Error: {message}")
    sys.exit(exit_code)
