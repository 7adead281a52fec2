import os
import pickle
import shutil
import tracemalloc
from collections import OrderedDict

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from stimlab.errors import StimlabError
from stimlab.models.engine.batch import Batch
from stimlab.models.engine.inference import score_batch
from stimlab.models.engine.recurrent import RecurrentNetwork
from stimlab.models.importers.checkpoint import read_checkpoint
from stimlab.models.importers.ensemble import import_ensemble
from stimlab.models.importers.vocabulary import infer_tokenizer_config
from stimlab.models.sequences import Sequences
from stimlab.models.store import Store
from stimlab.models.tokenizers.word import WordTokenizer
from tests.paths import CHECKPOINTS, VOCABULARY

MODEL_PATH = CHECKPOINTS / "paper-style/model-0.pt"
OTHER_FORMATS_DIRECTORY = CHECKPOINTS / "other-forms"


class LanguageModel(torch.nn.Module):
    def __init__(self, rnn, vocabulary_size=30):
        super().__init__()
        self.encoder = torch.nn.Embedding(vocabulary_size, rnn.input_size)
        self.rnn = rnn
        self.decoder = torch.nn.Linear(rnn.hidden_size, vocabulary_size)


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store")


@pytest.fixture
def save_checkpoint(tmp_path):
    def write_file(content, use_zip_format=True):
        path = tmp_path / "model.pt"
        torch.save(content, path, _use_new_zipfile_serialization=use_zip_format)
        return path

    return write_file


@pytest.mark.parametrize(
    "format_name", ["data-parallel", "cuda-tagged", "zip-whole-object", "state-dict"]
)
def test_every_checkpoint_format_gives_the_same_weights(format_name):
    expected = torch.load(OTHER_FORMATS_DIRECTORY / "state-dict.pt", weights_only=True)
    _, weights = read_checkpoint(OTHER_FORMATS_DIRECTORY / f"{format_name}.pt")
    np.testing.assert_equal(weights, read_checkpoint(MODEL_PATH)[1])
    np.testing.assert_equal(weights["weight_hh_l1"], expected["rnn.weight_hh_l1"].numpy())


@pytest.mark.parametrize("use_zip_format", [True, False])
@pytest.mark.parametrize(
    ("build_rnn", "dtype"),
    [
        (lambda: torch.nn.LSTM(5, 6, 11), torch.float32),
        (lambda: torch.nn.GRU(5, 6, 1, bias=False), torch.float16),
        (lambda: torch.nn.RNN(5, 6, 3, nonlinearity="relu"), torch.bfloat16),
        (lambda: torch.nn.RNN(5, 6, 2), torch.float64),
    ],
)
def test_imported_model_matches_torch(save_checkpoint, build_rnn, dtype, use_zip_format):
    torch.manual_seed(0)
    model = LanguageModel(build_rnn()).to(dtype)
    tokens = torch.tensor([3, 1, 4, 1, 5])
    path = save_checkpoint({"model": model, "epoch": 3}, use_zip_format)
    network = RecurrentNetwork(*read_checkpoint(path), torch.device("cpu"))
    actual = score_batch(network, Batch(Sequences.from_lists([tokens]))).measures["surprisal"]
    model.double().requires_grad_(False)
    log_probabilities = model.decoder(model.rnn(model.encoder(tokens))[0]).log_softmax(1) / np.log(
        2
    )
    np.testing.assert_allclose(actual[1:, 0], -log_probabilities[range(4), tokens[1:]], atol=1e-4)


def test_torch_03_checkpoint_gives_the_weights_that_torch_loads(save_checkpoint, monkeypatch):
    """Torch 0.3 pickled a Parameter as a call of its class, with a tuple for its state."""

    def reduce_like_torch_03(tensor, protocol):
        if isinstance(tensor, torch.nn.Parameter):
            return torch.nn.Parameter, (tensor.data,), (True, False, OrderedDict())
        layout = (tensor.storage_offset(), tuple(tensor.shape), tensor.stride())
        return torch._utils._rebuild_tensor, (tensor._typed_storage(), *layout)

    model = LanguageModel(torch.nn.LSTM(6, 6, 2))
    model.decoder.weight = model.encoder.weight
    with monkeypatch.context() as patch:
        patch.setattr(torch.Tensor, "__reduce_ex__", reduce_like_torch_03)
        patch.setattr(torch.nn.Parameter, "__reduce_ex__", reduce_like_torch_03)
        path = save_checkpoint(model, use_zip_format=False)
    assert b"torch.nn.parameter\nParameter" in path.read_bytes()
    expected = torch.load(path, weights_only=False).requires_grad_(False)
    _, weights = read_checkpoint(path)
    assert "output" not in weights
    np.testing.assert_equal(weights["embedding"], expected.encoder.weight.numpy())
    for name, parameter in expected.rnn.named_parameters():
        np.testing.assert_equal(weights[name], parameter.numpy())


def test_a_listed_number_is_read_as_num_as_in_neural_complexity():
    vocabulary = ["<eos>", "<unk>", "<num>", "7", "days"]
    tokenizer = WordTokenizer(vocabulary, infer_tokenizer_config(vocabulary, {}))
    assert tokenizer.split("7").core == ["<num>"]


def test_damaged_length_or_offset_is_rejected_without_a_large_allocation(save_checkpoint, tmp_path):
    archive = bytearray(save_checkpoint({"epoch": 3}).read_bytes())
    offset = archive.index(b"PK\x06\x06") + 48  # the field for the central directory's offset
    archive[offset : offset + 4] = b"\xff\xff\xff\x7f"
    huge_memo_index = b"\x80\x02Nr\x00\x00\x00\x02."
    huge_bytearray = b"\x96" + (10**8).to_bytes(8, "little")
    for content in (archive, huge_memo_index, huge_bytearray):
        (tmp_path / "damaged.pt").write_bytes(content)
        tracemalloc.start()
        with pytest.raises(StimlabError, match="damaged"):
            read_checkpoint(tmp_path / "damaged.pt")
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak_bytes < 10e6


def test_checkpoint_with_optimizer_state_is_read(save_checkpoint):
    model = LanguageModel(torch.nn.LSTM(5, 6))
    state = {
        "state_dict": model.state_dict(),
        "adam": torch.optim.Adam(model.parameters()).state_dict(),
    }
    assert read_checkpoint(save_checkpoint(state))[0].hidden == 6


def test_plain_rnn_state_dict_requires_the_cell_type(save_checkpoint):
    path = save_checkpoint(LanguageModel(torch.nn.RNN(5, 6)).state_dict())
    with pytest.raises(StimlabError, match="--cell rnn_tanh or --cell rnn_relu"):
        read_checkpoint(path)
    assert read_checkpoint(path, "rnn_relu")[0].cell == "rnn_relu"


@pytest.mark.parametrize("use_zip_format", [True, False])
def test_code_in_a_checkpoint_is_not_executed(save_checkpoint, tmp_path, use_zip_format):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "executed"),)

    model = LanguageModel(torch.nn.LSTM(5, 6))
    model.extra = Payload()
    assert read_checkpoint(save_checkpoint(model, use_zip_format))[0].hidden == 6
    (tmp_path / "bare.pt").write_bytes(pickle.dumps(Payload()))
    with pytest.raises(StimlabError, match="not a PyTorch checkpoint"):
        read_checkpoint(tmp_path / "bare.pt")
    assert not (tmp_path / "executed").exists()


def test_model_with_unsupported_modules_is_rejected(save_checkpoint):
    model = LanguageModel(torch.nn.LSTM(5, 6))
    model.norm = torch.nn.LayerNorm(6)
    with pytest.raises(StimlabError, match=r"cannot run: norm\.bias"):
        read_checkpoint(save_checkpoint(model))
    with pytest.raises(StimlabError, match="reverse"):
        read_checkpoint(save_checkpoint(LanguageModel(torch.nn.LSTM(5, 6, bidirectional=True))))
    with pytest.raises(StimlabError, match="encoder, rnn and decoder"):
        read_checkpoint(save_checkpoint(torch.nn.Linear(2, 2)))


def test_model_with_nan_weights_is_rejected(save_checkpoint):
    model = LanguageModel(torch.nn.LSTM(5, 6))
    model.decoder.bias.data[3] = torch.nan
    with pytest.raises(StimlabError, match="NaN"):
        read_checkpoint(save_checkpoint(model))


@given(
    path=st.sampled_from([MODEL_PATH, OTHER_FORMATS_DIRECTORY / "state-dict.pt"]),
    fraction=st.floats(0, 0.9999),
)
def test_file_truncated_at_any_offset_is_rejected(tmp_path, path, fraction):
    content = path.read_bytes()
    (tmp_path / "partial.pt").write_bytes(content[: int(len(content) * fraction**3)])
    with pytest.raises(StimlabError, match=r"partial\.pt is truncated"):
        read_checkpoint(tmp_path / "partial.pt")


def test_failed_import_reports_the_cause_and_leaves_no_files(store, tmp_path):
    (tmp_path / "short.txt").write_text("<eos>\n<unk>\n")
    (tmp_path / "partial.pt").write_bytes(MODEL_PATH.read_bytes()[:-9])
    (tmp_path / "empty").mkdir()
    for paths, vocabulary_path, message_pattern in [
        ([MODEL_PATH], tmp_path / "short.txt", "2 distinct words.*2,000"),
        ([MODEL_PATH, OTHER_FORMATS_DIRECTORY / "gru.pt"], VOCABULARY, "do not match.*LSTM.*GRU"),
        ([MODEL_PATH, tmp_path / "partial.pt"], VOCABULARY, "truncated"),
        ([MODEL_PATH, MODEL_PATH.parent], VOCABULARY, 'named "model-0"'),
        ([tmp_path / "empty"], VOCABULARY, "no checkpoint"),
    ]:
        with pytest.raises(StimlabError, match=message_pattern):
            import_ensemble(store, "new", paths, vocabulary_path)
        assert not list(store.root.glob("*"))


def test_models_in_a_directory_are_named_after_their_files_in_natural_order(store, tmp_path):
    for name in ("m-10.pt", "m-2.pt", "._m-2.pt", "notes.txt"):
        shutil.copy(MODEL_PATH, tmp_path / name)
    ensemble = import_ensemble(store, "new", [tmp_path], VOCABULARY)
    assert list(ensemble.manifest.models) == ["m-2", "m-10"]


def test_bom_and_crlf_do_not_change_a_vocabulary(store, tmp_path):
    path = tmp_path / "vocabulary.txt"
    path.write_text(VOCABULARY.read_text() + "\n", "utf-8-sig", newline="\r\n")
    actual = import_ensemble(store, "windows", [MODEL_PATH], path)
    expected = import_ensemble(store, "unix", [MODEL_PATH], VOCABULARY)
    assert actual.manifest.hash == expected.manifest.hash
    assert actual.load_tokenizer().eos == 1998
