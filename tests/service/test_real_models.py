"""Published models, against values from a float64 pass through the library.

These tests download the models. CI=1 runs those of GPT-2, and ALL_MODELS=1 also those of SmolLM2.
"""

import os

import pandas as pd
import pytest
from pytest import approx

from stimlab.models.importers.huggingface import add_transformers
from tests.paths import REFERENCE


def add_for_module(ensembles, name, source, variable):
    if not os.environ.get(variable):
        pytest.skip(f"it downloads {source}; set {variable}=1 to run it")
    yield add_transformers(ensembles, name, [source])
    ensembles.remove(name)


@pytest.fixture(scope="module")
def gpt2(ensembles):
    yield from add_for_module(ensembles, "gpt2", "openai-community/gpt2", "CI")


@pytest.fixture(scope="module")
def smollm2(ensembles):
    yield from add_for_module(ensembles, "smollm2", "HuggingFaceTB/SmolLM2-135M", "ALL_MODELS")


@pytest.fixture
def score(shared_api):
    def score_texts(ensemble, texts, level="stimulus", **options):
        content = pd.DataFrame({"sentence": texts}).to_csv(index=False)
        job = shared_api.submit(content, ensemble=ensemble.name, **options)
        return shared_api.table(job, level=level, average=True)

    return score_texts


def test_gpt2(gpt2, score):
    """One test, so that only one pytest worker adds the model."""
    assert len(gpt2.manifest.card["sources"][0].partition("@")[2]) == 40
    expected = pd.read_csv(REFERENCE / "gpt2_expected.csv", keep_default_na=False)
    sentences = expected.drop_duplicates("item").sentence
    for option, column in (True, "surprisal"), (False, "surprisal_raw"):
        actual = score(gpt2, sentences, "word", boundary_correction=option).surprisal
        assert actual.tolist() == approx(expected[column].tolist(), abs=1e-3)

    texts = [f"He spread the bread with *butter*{ending}" for ending in (" now.", ", now.", ".")]
    plain, *others = score(gpt2, texts, "word").query("is_target").bare_surprisal
    assert others == approx([plain, plain], abs=1e-3)

    texts = ["While the cook rested , the soup did n't boil .", "他每天早上喝*咖啡*。"]
    assert score(gpt2, texts).surprisal.tolist() == approx([74.67, 116.95], abs=0.005)

    words = score(gpt2, ["I asked him, but he *didn't* answer."], "continuation", top_k=10)
    assert words.word[words.target_rank[0] - 1] == "didn't"
    assert not {"didn", "wouldn", "wasn", "couldn"} & set(words.word)


def test_smollm2(smollm2, score):
    raw = {"boundary_correction": False}
    regions = score(smollm2, ["老师|昨天|买了|一本书。"], "region")
    assert regions.surprisal.iloc[-1] == approx(10.87, abs=0.005)
    assert score(smollm2, ["เขาทำงาน"]).surprisal[0] == approx(39.52, abs=0.005)
    words = score(smollm2, ["It grew to 10⁶ cells."], "word", **raw)
    assert words.surprisal[3] == approx(26.41, abs=0.005)
    texts = ["A week has *7* days.", "A week has *9* days."]
    targets = score(smollm2, texts, "continuation", top_k=1).target_probability
    assert targets.tolist() == approx([0.000705, 0.000108], abs=1e-6)
