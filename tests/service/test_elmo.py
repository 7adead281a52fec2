"""ELMo, from its import to a job's results, against float64 and AllenNLP's expected vectors."""

import json

import numpy as np
import pyfive
import pytest
import torch
from pytest import approx

from stimlab.errors import StimlabError
from stimlab.models.engine.inference import compute_vectors
from stimlab.models.engine.loader import load_network
from stimlab.models.importers.elmo import import_elmo
from stimlab.models.sequences import Sequences
from stimlab.models.store import Store
from stimlab.models.tokenizers.characters import START_TOKEN, find_word_ends, split_characters
from tests import tiny_elmo
from tests.paths import EXTERNAL_DATA, needs_external_data


def import_directory(store, directory, weights_name="weights.hdf5"):
    return import_elmo(store, "tiny-elmo", [directory / weights_name], directory / "options.json")


@pytest.fixture(scope="module")
def weights(tmp_path_factory, ensembles):
    directory = tmp_path_factory.mktemp("elmo")
    weights = tiny_elmo.save_model(directory)
    import_directory(ensembles, directory)
    yield weights
    ensembles.remove("tiny-elmo")


def compute_word_vectors(ensemble, sentences, layer):
    """Return (words of all `sentences`, width), where each sentence is a list of ELMo's words."""
    network = load_network(ensemble, list(ensemble.manifest.models), torch.device("cpu"))
    encode = ensemble.load_tokenizer().encode
    texts = [np.array([START_TOKEN, *encode(split_characters(words))]) for words in sentences]
    positions = np.concatenate([find_word_ends(text)[1:] - 1 for text in texts])
    copies = Sequences.from_lists(texts).take(np.repeat(range(len(texts)), [*map(len, sentences)]))
    return compute_vectors(network, copies, positions, layer)[:, 0]


@needs_external_data
def test_vectors_match_allennlp(tmp_path):
    """Only the first sentence of each of AllenNLP's lists starts from a zero state."""
    directory = EXTERNAL_DATA / "elmo"
    ensemble = import_directory(Store(tmp_path), directory, "lm_weights.hdf5")
    for index, sentences in enumerate(json.loads((directory / "sentences.json").read_text())):
        with pyfive.File(directory / f"lm_embeddings_{index}.hdf5") as file:
            expected = np.concatenate(file["0"][:], 1)
        actual = compute_word_vectors(ensemble, [sentences[0].split()], layer=2)
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5)

    words = np.array((directory / "vocab_test.txt").read_text().split())
    is_word = ~np.isin(words, ["<S>", "</S>"])
    with pyfive.File(directory / "elmo_token_embeddings.hdf5") as file:
        expected = np.tile(file["embedding"][:][is_word], 2)
    actual = compute_word_vectors(ensemble, [[word] for word in words[is_word]], layer=0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize("layer", range(3))
def test_vectors_match_float64(ensembles, weights, layer):
    """Sentences share prefixes and suffixes, and long words are cut, even within a character."""
    generator = np.random.default_rng(layer)
    words = ["a", "dog", "Zoë", "🙂", "internationalization", "中文中文", "."]
    sentences = [generator.choice(words, length).tolist() for length in [1, 1, 2, 9, *[3] * 12]]
    expected = [tiny_elmo.compute_states(weights, sentence)[layer] for sentence in sentences]
    actual = compute_word_vectors(ensembles.get("tiny-elmo"), sentences, layer)
    np.testing.assert_allclose(actual, np.concatenate(expected), rtol=0, atol=1e-5)


def test_a_job_gives_similarity_and_vectors_only(shared_api, weights):
    content = 'sentence,baseline\n"She didn’t *chop*, he said. Go!",an onion.\nShe *ran*,\n'
    job = shared_api.submit(content, ensemble="tiny-elmo", layer="all", vectors=True)
    words = ["She", "didn", "'t", "chop", ",", "he", "said", ".", "Go", "!"]
    states = tiny_elmo.compute_states(weights, words)[:, words.index("chop")]
    baseline_states = tiny_elmo.compute_states(weights, ["an", "onion"])[:, -1]
    expected = [np.corrcoef(*pair)[0, 1] for pair in zip(states, baseline_states, strict=True)]

    targets = shared_api.table(job, level="region").query("region == 'target'")
    assert targets.similarity.tolist() == approx([*expected, *[np.nan] * 3], abs=1e-5, nan_ok=True)
    assert shared_api.vectors(job)["vectors_layer1"][0, 0] == approx(states[1], abs=1e-5)
    for level in "stimulus", "region", "word", "token":
        columns = shared_api.table(job, level=level).columns
        assert not [name for name in columns if "surprisal" in name or "entropy" in name]
    assert "ELMo models do not give" in shared_api.download(job, level="word", lags=1).text


def test_a_job_with_only_vectors_has_tables(shared_api, weights):
    job = shared_api.submit("sentence\nShe *ran* home\n", ensemble="tiny-elmo", vectors=True)
    expected = tiny_elmo.compute_states(weights, ["She", "ran", "home"])[2, 1]
    assert shared_api.vectors(job)["vectors"][0, 0] == approx(expected, abs=1e-5)
    assert shared_api.table(job, level="word").word.tolist() == ["She", "ran", "home"]


def test_a_failed_import_names_the_cause_and_leaves_no_files(tmp_path):
    tiny_elmo.save_model(tmp_path)
    store = Store(tmp_path / "store")
    (tmp_path / "partial.hdf5").write_bytes((tmp_path / "weights.hdf5").read_bytes()[:5000])
    with pytest.raises(StimlabError, match=r"partial\.hdf5 is truncated"):
        import_directory(store, tmp_path, "partial.hdf5")
    for changes, cause in [
        ({"dim": 11}, "has the shape"),
        ({"n_layers": 1}, "cannot run: RNN_0"),
        ({"use_skip_connections": False}, "use_skip_connections must be true"),
    ]:
        options = tiny_elmo.OPTIONS | {"lstm": tiny_elmo.OPTIONS["lstm"] | changes}
        (tmp_path / "options.json").write_text(json.dumps(options))
        with pytest.raises(StimlabError, match=cause):
            import_directory(store, tmp_path)
    assert not list(store.root.glob("*"))
