"""`study layers` on ELMo, against a forward pass in float64."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats

from stimlab.models.importers.elmo import import_elmo
from stimlab.models.store import Store
from stimlab.studies import layer_mean
from tests import tiny_elmo
from tests.paths import EXTERNAL_DATA, needs_external_data

NOUNS = "rope plate box shirt candle door book hat".split()
VERBS = {"minimal": "hold", "substantial": "break"}
CELLS = [(noun, condition) for noun in NOUNS for condition in VERBS]
RATINGS = np.random.default_rng(0).normal(size=len(CELLS))


@pytest.fixture
def store(monkeypatch, tmp_path):
    monkeypatch.setenv("STIMLAB_HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    return Store(tmp_path / "ensembles")


def build_rated_pairs():
    """The sentences have a marked target that is not their last word, and are out of order."""
    table = pd.DataFrame(CELLS, columns=["item", "condition"])
    table["sentence"] = "Ann will *" + table.condition.map(VERBS) + "* the " + table["item"] + "."
    table["baseline"] = "a " + table["item"] + "."
    # The last two columns have the names of result columns.
    return table.assign(rating=RATINGS, layer="top", similarity=3).sample(frac=1, random_state=0)


def compute_expected_similarities(weights):
    similarities = []
    for noun, condition in CELLS:
        words = ["Ann", "will", VERBS[condition], "the", noun, "."]
        vector = tiny_elmo.compute_states(weights, words)[:, -2].mean(0)
        baseline_vector = tiny_elmo.compute_states(weights, ["a", noun])[:, -1].mean(0)
        similarities.append(np.corrcoef(vector, baseline_vector)[0, 1])
    return np.array(similarities)


def test_layer_mean_matches_float64_for_each_elmo_and_for_all(
    run_study, store, tmp_path, monkeypatch
):
    monkeypatch.setattr(layer_mean, "_TEXTS_PER_JOB", 20)
    weights = tiny_elmo.save_model(tmp_path)
    other_weights = {name: -values for name, values in weights.items()}
    shutil.copy(tiny_elmo.WEIGHTS_PATH.with_stem("tiny_elmo_negated"), "other.hdf5")
    paths = [Path("weights.hdf5"), Path("other.hdf5")]
    import_elmo(store, "one", paths[:1], Path("options.json"))
    import_elmo(store, "two", paths, Path("options.json"))

    values = run_study("layers", build_rated_pairs())
    first = compute_expected_similarities(weights)
    second = compute_expected_similarities(other_weights)
    for name, models in [
        ("one", [first]),
        ("two", [first, second]),
        ("All ELMos", [first, first, second]),
    ]:
        expected = stats.pearsonr(np.diff(RATINGS)[::2], np.diff(np.mean(models, 0))[::2])
        actual = [values[f"{name}, mean of the layers: {field}"] for field in "rp"]
        assert actual == approx([expected.statistic, expected.pvalue], abs=1e-3)
    scores = pd.read_csv("out/layer_mean_scores.csv").query("model == 'other'")
    similarities = scores.set_index(["item", "condition"]).similarity[CELLS]
    assert similarities.to_numpy() == approx(second, abs=1e-5)
    assert "Mean" in Path("out/layers.svg").read_text()


@pytest.mark.parametrize("study", ["event-order", "continuations"])
def test_other_studies_reject_elmo_and_name_the_layers_study(run_cli, store, tmp_path, study):
    tiny_elmo.save_model(tmp_path)
    import_elmo(store, "elmo", [Path("weights.hdf5")], Path("options.json"))
    assert "stimlab study layers" in run_cli("study", study, "--ensemble", "elmo", status=1).err


@needs_external_data
def test_allennlp_fixture_runs_on_the_published_ratings(run_study, store):
    directory = EXTERNAL_DATA / "elmo"
    import_elmo(store, "elmo", [directory / "lm_weights.hdf5"], directory / "options.json")
    ratings_path = EXTERNAL_DATA / "stimuli/state-change/state_change_long.csv"
    values = run_study("layers", None, "--stimuli", ratings_path)

    scores = pd.read_csv("out/layer_mean_scores.csv")
    pairs = scores.pivot_table(["rating", "similarity"], "item", "condition").swaplevel(axis=1)
    differences = pairs.substantial - pairs.minimal
    assert len(differences) == values["elmo: pairs"] == 98
    expected = stats.pearsonr(differences.rating, differences.similarity).statistic
    assert values["elmo, mean of the layers: r"] == approx(expected)
