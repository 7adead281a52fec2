from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
CHECKPOINTS = ROOT / "tests/data/checkpoints"
VOCABULARY = CHECKPOINTS / "paper-style/vocab.txt"
REFERENCE = ROOT / "tests/data/reference"
# Third-party stimuli and vocabularies, which this repository may not redistribute.
EXTERNAL_DATA = ROOT.parent / "shared/data"

needs_external_data = pytest.mark.skipif(not EXTERNAL_DATA.is_dir(), reason="../shared is absent")
