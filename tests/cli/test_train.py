import lzma

import pytest

from stimlab.cli.train import train_from_corpus
from stimlab.errors import StimlabError
from stimlab.models.store import Store

CORPUS = "The café opened. The chef left.\n".encode() * 40


@pytest.fixture
def train_on_file(tmp_path, monkeypatch):
    monkeypatch.setenv("STIMLAB_ENSEMBLES_DIR", str(tmp_path / "store"))

    def run_training(filename, content):
        path = tmp_path / filename
        path.write_bytes(content)
        train_from_corpus(
            filename, [path], seed_count=1, epochs=1, embedding=4, hidden=4, device="cpu"
        )
        return Store(tmp_path / "store").get(filename).manifest

    return run_training


def test_xz_corpus_gives_the_same_ensemble_as_plain_text(train_on_file):
    manifest = train_on_file("corpus.xz", lzma.compress(CORPUS))
    # 80 sentences of 5 tokens, including <eos>, of which 5% are held out.
    assert manifest.card["corpus_tokens"] == 380
    assert manifest.hash == train_on_file("corpus.txt", CORPUS).hash


@pytest.mark.parametrize(
    ("filename", "content"),
    [
        ("truncated.xz", lzma.compress(CORPUS)[:-20]),
        ("uncompressed.xz", CORPUS),
        ("latin-1.txt", CORPUS.decode().encode("latin-1")),
    ],
    ids=["truncated", "uncompressed", "latin-1"],
)
def test_unreadable_corpus_is_rejected(train_on_file, filename, content):
    with pytest.raises(StimlabError, match=f"{filename} is truncated, or is not UTF-8"):
        train_on_file(filename, content)
