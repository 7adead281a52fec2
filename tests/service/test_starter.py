import io

import pandas as pd
import pytest

from stimlab.models.store import BUNDLED_DIRECTORY, Store
from tests.paths import EXTERNAL_DATA, ROOT, needs_external_data

STARTER = Store(BUNDLED_DIRECTORY).get("starter")


def test_the_starter_has_five_valid_and_different_models_within_50_megabytes():
    assert len(set(STARTER.manifest.models.values())) == 5
    assert all(STARTER.load_weights(model) for model in STARTER.manifest.models)
    assert sum(file.stat().st_size for file in STARTER.directory.iterdir()) < 50e6


@pytest.mark.parametrize(
    ("example", "difficult_condition"),
    [("predictability", "unexpected"), ("garden-path", "ambiguous")],
)
def test_the_starter_finds_the_effects_that_readers_show(shared_api, example, difficult_condition):
    job = shared_api.submit((ROOT / f"examples/{example}.csv").read_bytes(), ensemble="starter")
    targets = shared_api.table(job, level="region").query("region == 'target'")
    means = (
        targets.groupby(["model", targets.condition == difficult_condition])
        .bare_surprisal.mean()
        .unstack()
    )
    assert (means[True] > means[False] + 2).all()
    assert shared_api.job(job)["warnings"] == []


@needs_external_data
def test_the_starter_agrees_with_a_published_lstm(shared_api):
    content = (EXTERNAL_DATA / "stimuli/sap/lstm/items_filler.lstm.csv").read_bytes()
    job = shared_api.submit(content, ensemble="starter", group="Sentence")
    words = pd.read_csv(io.BytesIO(shared_api.download(job, level="word", average=True).data))
    assert words.surprisal.corr(words.sum_surprisal_base2) > 0.8
