"""stimlab rerun."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from stimlab.cli.flags import DeviceOption
lazy from stimlab.bundles.rerun import rerun
lazy from stimlab.terminal import exit_on_sigterm, strip_control_characters


def run_rerun(
    bundle_path: Annotated[
        Path, typer.Argument(metavar="BUNDLE", help="A .zip file from `stimlab score -o NAME.zip`.")
    ],
    as_json: Annotated[bool, typer.Option("--json", help="Write the outcome as JSON.")] = False,
    device: DeviceOption = None,
) -> None:
    """Score a bundle's file again. It exits with status 1 unless every value agrees."""
    exit_on_sigterm()
    outcome = rerun(bundle_path, device=device)
    for line in [json.dumps(outcome)] if as_json else _format_outcome(outcome):
        print(strip_control_characters(line))
    if not outcome["agrees"]:
        raise typer.Exit(1)


def _format_outcome(outcome: dict[str, Any]) -> Iterator[str]:
    for path in outcome["changed_files"]:
        yield f"{path} has been changed or removed since the bundle was written."
    if difference_count := outcome["n_differences"]:
        yield f"The rerun differs in {difference_count:,} of {outcome['n_values']:,} values:"
        yield from (f"  {difference}" for difference in outcome["differences"])
    else:
        yield f"All {outcome['n_values']:,} values agree with the bundle."
    if outcome["changed_versions"]:
        yield "These differ between the two runs:"
        yield from (f"  {version}" for version in outcome["changed_versions"])
    elif difference_count:
        yield "Both runs have the same ensembles, versions and device."
