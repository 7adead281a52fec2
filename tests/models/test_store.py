import pytest

from stimlab.errors import StimlabError
from stimlab.models.store import Store
from stimlab.models.tokenizers.word import TokenizerConfig
from tests import oracle

VOCABULARY = ["<eos>", "<unk>", *map(str, range(38))]


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path)


def add_ensemble(store, name, seed=0, lowercase=True, card=None):
    architecture, weights = oracle.random_model(seed)
    tokenizer_config = TokenizerConfig(lowercase=lowercase)
    models = [("model", weights)]
    return store.add(name, architecture, tokenizer_config, VOCABULARY, models, card or {})


def test_hash_depends_on_weights_and_tokenizer_but_not_on_name_or_card(store):
    original_hash = add_ensemble(store, "a").manifest.hash
    assert add_ensemble(store, "b", card={"description": "again"}).manifest.hash == original_hash
    assert add_ensemble(store, "c", seed=1).manifest.hash != original_hash
    assert add_ensemble(store, "d", lowercase=False).manifest.hash != original_hash


@pytest.mark.parametrize("name", ["../up", "a/b", ".hidden", "", "x" * 65, "starter", "Starter"])
def test_unsafe_or_duplicate_name_is_rejected(store, name):
    with pytest.raises(StimlabError, match="name"):
        add_ensemble(store, name)


def test_flipped_bit_in_weights_is_detected(store):
    ensemble = add_ensemble(store, "a")
    path = ensemble.directory / "model.safetensors"
    content = bytearray(path.read_bytes())
    content[-4] ^= 1
    path.write_bytes(content)
    with pytest.raises(StimlabError, match="missing or damaged"):
        ensemble.load_weights("model")


def test_damaged_ensemble_is_omitted_from_the_list_and_can_be_removed(store):
    (add_ensemble(store, "damaged").directory / "manifest.json").write_text("{")
    add_ensemble(store, "intact")
    assert [ensemble.name for ensemble in store.list_readable()] == ["intact", "starter"]
    store.remove("damaged")
    assert [path.name for path in store.root.iterdir()] == ["intact"]
    with pytest.raises(StimlabError, match="comes with stimlab"):
        store.remove("starter")
