"""Terminal output. Only results go to standard output, so that they can be piped."""

import logging
import re
import signal
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from stimlab.errors import JobFailedError, Remedy
lazy from stimlab.service.notices import Notice

SIGTERM_EXIT_CODE = 128 + signal.SIGTERM  # the shell's convention

# Markup is disabled because messages quote the user's text.
stderr_console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
stdout_console = Console(markup=False, emoji=False, highlight=False)


def strip_control_characters(text: str) -> str:
    """Replace line breaks, and other characters that a terminal would interpret, with spaces."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", text)


def print_message(message: str) -> None:
    stderr_console.print(strip_control_characters(message))


def print_warnings(messages: Iterable[str]) -> None:
    for message in messages:
        stderr_console.print(strip_control_characters(f"Warning: {message}"), style="yellow")


def print_notices(notices: Iterable[Notice]) -> None:
    print_warnings(notice.format_message(Remedy.format_flags) for notice in notices)


def is_unfinished(job_state: Mapping[str, Any]) -> bool:
    return job_state["status"] in ("queued", "running")


def follow_job(poll_state: Callable[[], Mapping[str, Any]], show_progress: bool = True) -> None:
    """Call `poll_state` until the job ends. Raise JobFailedError unless its status is "done"."""
    with create_progress_bars(show_progress) as progress_bars:
        task_id = progress_bars.add_task("Scoring", total=1, note="")
        while is_unfinished(job_state := poll_state()):
            if any(warning["code"] == "no_worker" for warning in job_state["warnings"]):
                note = "no worker is running"
            else:
                note = f"{job_state['n_stimuli']:,} stimuli"
            progress_bars.update(task_id, completed=job_state["progress"], note=note)
    if job_state["status"] != "done":
        raise JobFailedError(job_state["error"] or "The job was cancelled.")


def create_progress_bars(enabled: bool = True) -> Progress:
    """Each task needs a `note` field. The bars are drawn only in a terminal or a notebook."""
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.fields[note]}", markup=False),
        console=stderr_console,
        transient=True,
        redirect_stdout=False,
        disable=not (enabled and (stderr_console.is_terminal or stderr_console.is_jupyter)),
        speed_estimate_period=120,
    )


def start_logging() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("stimlab").setLevel(logging.INFO)


def exit_on_sigterm(exit_code: int = SIGTERM_EXIT_CODE) -> None:
    """Raise SystemExit on SIGTERM and SIGHUP, to release claims and delete temporary files."""
    handle_termination(lambda: sys.exit(exit_code))


def handle_termination(handler: Callable[[], object]) -> None:
    """Call `handler` on SIGTERM, and on SIGHUP unless that is ignored, as it is under nohup."""

    def handle_hangup(*_: object) -> None:
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # both the shell and the kernel may send it
        handler()

    signal.signal(signal.SIGTERM, lambda *_: handler())
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, handle_hangup)
