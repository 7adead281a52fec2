"""An interrupted `stimlab ensembles train` run resumes from its stored checkpoint."""

import json
import shutil

from tests.compatibility.snapshots import DATA_DIRECTORY, assert_matches_snapshot

TRAINING_FLAGS = "--seeds 1 --embedding 6 --hidden 8 --epochs 4 --dropout 0.1".split()
PERPLEXITY_TOLERANCE = {"abs_tol": 0.015}  # the card rounds it to two decimal places


def test_interrupted_training_resumes(run_command, tmp_path):
    """The checkpoint has non-default initial weights, so a restart gives another perplexity."""
    fixture_directory = DATA_DIRECTORY / "training"
    checkpoint_directory = tmp_path / "ensembles" / ".training" / "resumed"
    shutil.copytree(fixture_directory / "interrupted", checkpoint_directory)

    run_command("ensembles", "train", "resumed", fixture_directory / "corpus.txt", *TRAINING_FLAGS)

    ensembles = json.loads(run_command("ensembles", "list", "--json"))["ensembles"]
    cards = {ensemble["name"]: ensemble["card"] for ensemble in ensembles}
    assert_matches_snapshot(
        "resumed_training_card",
        cards["resumed"],
        get_tolerance=lambda path: PERPLEXITY_TOLERANCE if "perplexity" in path else {},
        allow_added_fields=True,
    )
    assert not checkpoint_directory.exists()
