"""The R scripts of Davis & Altmann's mixed models."""

from importlib.resources import files


def build_script(file_name: str) -> str:
    """Return a self-contained script: fit.R, followed by `file_name`."""
    directory = files(__package__)
    return "\n".join((directory / part).read_text("utf-8") for part in ("fit.R", file_name))
