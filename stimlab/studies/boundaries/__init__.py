"""Reilly, "Boundary effects in the linguistic representations of simple recurrent networks"."""

from pathlib import Path

from stimlab.errors import StimlabError
from stimlab.studies.outcome import StudyOutcome
lazy from stimlab.studies.boundaries.natural import probe_ensemble  # the only one to import torch
lazy from stimlab.studies.boundaries.replication import replicate_paper


def run_study(
    seed: int, ensemble: str | None, stimuli_path: Path | None, device: str | None
) -> StudyOutcome:
    """Run the paper's experiments or, with `ensemble`, their recall probe on its states."""
    if seed < 0:
        raise StimlabError(f"--seed {seed} is negative. Give an integer of 0 or more.")
    if ensemble is not None:
        return probe_ensemble(seed, ensemble, stimuli_path, device)
    if stimuli_path or device:
        flag = "--stimuli" if stimuli_path else "--device"
        raise StimlabError(
            f"{flag} needs --ensemble NAME. Without it, the study trains the paper's network on "
            "Elman's grammar, on the CPU."
        )
    return replicate_paper(seed)
