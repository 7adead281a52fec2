"""Follow a server's installation of an ensemble."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from stimlab.errors import StimlabError
from stimlab.terminal import create_progress_bars

_POLL_INTERVAL_SECONDS = 0.5


def follow_installation(
    name: str, fetch_catalog: Callable[[], Sequence[Mapping[str, Any]]], show_progress: bool
) -> None:
    """Return once the ensemble `name` is installed, or raise its installation's error."""
    with create_progress_bars(show_progress) as progress_bars:
        task_id = progress_bars.add_task(name, total=1, note="")
        while True:
            entry = next(entry for entry in fetch_catalog() if entry["name"] == name)
            if entry["status"] == "installed":
                return
            if entry["status"] in ("available", "failed"):
                raise StimlabError(entry["error"] or "The server restarted. Install it again.")
            progress_bars.update(task_id, completed=entry["progress"], note=entry["status"])
            time.sleep(_POLL_INTERVAL_SECONDS)
