"""The five LSTMs of forrestdavis/ExperimentNorming, against the output published with them.

The models have no licence, so these tests run only where they are installed as `davis-lstm`.
"""

import pandas as pd
import pytest
from pytest import approx

import stimlab
from stimlab.service.settings import Settings
from tests.paths import EXTERNAL_DATA, needs_external_data

# Read at collection, before a fixture hides the developer's STIMLAB_* variables.
ENSEMBLES_DIRECTORY = Settings().store.root

pytestmark = [
    needs_external_data,
    pytest.mark.skipif(
        not (ENSEMBLES_DIRECTORY / "davis-lstm").is_dir(), reason="davis-lstm is not installed"
    ),
]


def test_similarities_match_the_published_ones(monkeypatch):
    monkeypatch.setenv("STIMLAB_ENSEMBLES_DIR", str(ENSEMBLES_DIRECTORY))
    path = EXTERNAL_DATA / "stimuli/state-change/published/normed_avg_RSA_Analysis_2.csv"
    published = pd.read_csv(path)
    # The file has columns for each word except determiners, and pads shorter sentences with -1.
    by_word = published.filter(like="_sim_avg")
    expected = by_word.mask(by_word == -1).ffill(axis=1).iloc[:, -1]
    stimuli = pd.DataFrame({"sentence": published.SENTS_1, "baseline": published.SENTS_0})

    similarities = stimlab.score(stimuli, ensemble="davis-lstm").groupby("row").similarity
    assert similarities.count().tolist() == [5] * 68
    assert similarities.mean().tolist() == approx(expected.tolist(), abs=1e-6)
