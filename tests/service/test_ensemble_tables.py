"""The table of a job with several ensembles, against a separate job for each."""

import pandas as pd
import pytest

from stimlab.models.importers.huggingface import add_transformers
from stimlab.service.db import job_metadata
from tests import tiny_transformers

NAMES = ["small-bert", "tiny", "small-gpt2"]
FILE = (
    "ensemble,sentence,baseline\n"
    "a,The chef saw *the dog* in the park.,a dog\n"
    "b,NA,a dog\n"
    "c,She *ran* home.,the onion\n"
)
OPTIONS = {"top_k": 2, "vectors": True, "layer": "all", "language": "en"}


@pytest.fixture(scope="module")
def jobs(shared_api, ensembles, tmp_path_factory):
    """The job of all ensembles, and each one's own job. Every stimulus has a page of its own."""
    for model_type in "bert", "gpt2":
        directory = tmp_path_factory.mktemp(model_type)
        tiny_transformers.save_model(directory, model_type)
        add_transformers(ensembles, f"small-{model_type}", [str(directory)])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(job_metadata, "_PAGE_BYTES", 300)
        joint = shared_api.submit(
            FILE, ensemble=", ".join(NAMES), adapt=True, start_token=False, **OPTIONS
        )
    own_options = {"tiny": {"adapt": True}, "small-gpt2": {"start_token": False}}
    separate = {
        name: shared_api.submit(FILE, ensemble=name, **own_options.get(name, {}), **OPTIONS)
        for name in NAMES
    }
    yield joint, separate
    ensembles.remove("small-bert")
    ensembles.remove("small-gpt2")


@pytest.mark.parametrize("average", [False, True])
@pytest.mark.parametrize("level", ["stimulus", "region", "word", "token", "continuation"])
def test_each_ensembles_rows_are_those_of_its_own_job(shared_api, jobs, level, average):
    joint, separate = jobs
    options = {"level": level, "average": average, "lags": int(level == "word")}
    table = shared_api.table(joint, **options)
    assert table.row.is_monotonic_increasing
    assert table.query("row == 1").ensemble.unique().tolist() == NAMES
    assert table.columns[table.columns.get_loc("ensemble") + 1] in ("model", "n_models")
    for name, job in separate.items():
        expected = shared_api.table(job, **options).rename(columns={"ensemble": "ensemble_input"})
        actual = table[table.ensemble == name].reset_index(drop=True)
        pd.testing.assert_frame_equal(actual[expected.columns], expected, check_dtype=False)
        assert actual.drop(columns=["ensemble", *expected.columns]).isna().all(axis=None)


def test_model_selects_models_or_whole_ensembles(shared_api, jobs):
    table = shared_api.table(jobs[0], model="model-1,small-gpt2", average=True)
    assert table.groupby("ensemble").n_models.first().to_dict() == {"small-gpt2": 1, "tiny": 1}
    assert "pseudo_surprisal" not in table


def test_each_ensemble_has_its_own_vectors(shared_api, jobs):
    joint, separate = jobs
    arrays = shared_api.vectors(joint)
    for name, job in separate.items():
        expected = shared_api.vectors(job)["vectors_layer1"]
        assert arrays[f"vectors_layer1_{name}"] == pytest.approx(expected, nan_ok=True)
