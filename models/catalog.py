"""The ensembles that can be installed by name. Every file is pinned by its size and SHA-256."""

import os
from dataclasses import dataclass
from typing import Literal, NamedTuple

from stimlab.errors import NotFoundError


class RemoteFile(NamedTuple):
    name: str
    size: int  # in bytes
    sha256: str


@dataclass(frozen=True)
class CatalogEntry:
    name: str
    description: str
    language: str | None  # None for a multilingual model
    licence: str
    # A transformer is on the Hugging Face Hub. LSTMs are in the directory models/ on GitHub.
    kind: Literal["transformer", "lstm"]
    repository: str
    revision: str
    files: tuple[RemoteFile, ...]

    @property
    def source(self) -> str:
        return f"{self.repository}@{self.revision}"

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    @property
    def base_url(self) -> str:
        if self.kind == "lstm":
            return f"https://raw.githubusercontent.com/{self.repository}/{self.revision}/models"
        hub_url = os.environ.get("HF_ENDPOINT", "https://huggingface.co").rstrip("/")
        return f"{hub_url}/{self.repository}/resolve/{self.revision}"


_ENTRIES = (
    CatalogEntry(
        name="gpt2",
        description="GPT-2 small, a widely used left-to-right transformer. 124M parameters.",
        language="en",
        licence="MIT",
        kind="transformer",
        repository="openai-community/gpt2",
        revision="607a30d783dfa663caf39e06633721c8d4cfcd7e",
        files=(
            RemoteFile(
                "config.json",
                665,
                "0daed7749b4f02b8f76240d5444551d7b08712dab4d0adb8239c56ba823bb7b4",
            ),
            RemoteFile(
                "model.safetensors",
                548_105_171,
                "248dfc3911869ec493c76e65bf2fcf7f615828b0254c12b473182f0f81d3a707",
            ),
            RemoteFile(
                "tokenizer.json",
                1_355_256,
                "8414cab924d8b9b33013f0d221c5862f365ee9be39c5c2bfae8a5a9e970478a6",
            ),
            RemoteFile(
                "tokenizer_config.json",
                26,
                "5e04eb606e3a1583530a42e36c2a6b6615c86f34fe77e44d9ddeb43ff940931f",
            ),
        ),
    ),
    CatalogEntry(
        name="smollm2",
        description="SmolLM2, a more recent left-to-right transformer. 135M parameters.",
        language="en",
        licence="Apache 2.0",
        kind="transformer",
        repository="HuggingFaceTB/SmolLM2-135M",
        revision="93efa2f097d58c2a74874c7e644dbc9b0cee75a2",
        files=(
            RemoteFile(
                "config.json",
                704,
                "1d556eab73b69c7f11f64c557a2f9c6f440bd4c6b89bb2584a6b498c92603843",
            ),
            RemoteFile(
                "model.safetensors",
                269_060_552,
                "80521b40281d6ce74e35c9282c22539e75aa0ac8578892b2a59955ef78d55da1",
            ),
            RemoteFile(
                "tokenizer.json",
                2_104_556,
                "9ca9acddb6525a194ec8ac7a87f24fbba7232a9a15ffa1af0c1224fcd888e47c",
            ),
            RemoteFile(
                "tokenizer_config.json",
                3_658,
                "4bb9af56a342753d39374f4016a16574cab299fe088e896f425ce3c433f61424",
            ),
        ),
    ),
    CatalogEntry(
        name="bert",
        description="BERT base, uncased. It reads both sides of a word: pseudo-surprisal.",
        language="en",
        licence="Apache 2.0",
        kind="transformer",
        repository="google-bert/bert-base-uncased",
        revision="86b5e0934494bd15c9632b12f734a8a67f723594",
        files=(
            RemoteFile(
                "config.json",
                570,
                "7160e1553ad2ca51d8c1cb066be533db31826e12d173824c1bb0cb1a4f187d20",
            ),
            RemoteFile(
                "model.safetensors",
                440_449_768,
                "68d45e234eb4a928074dfd868cead0219ab85354cc53d20e772753c6bb9169d3",
            ),
            RemoteFile(
                "tokenizer.json",
                466_062,
                "ce64fce797c24f68df90b40a3f74f579b336a493db14bd583fd520ea0d8c9a98",
            ),
            RemoteFile(
                "tokenizer_config.json",
                48,
                "a025160ef0431f1a392f6f050c1310f4c5d9fb6f275932dbccba73c4d214bf10",
            ),
        ),
    ),
    CatalogEntry(
        name="xlm-roberta",
        description="XLM-RoBERTa base, for 100 languages. Like BERT, it gives pseudo-surprisal.",
        language=None,
        licence="MIT",
        kind="transformer",
        repository="FacebookAI/xlm-roberta-base",
        revision="e73636d4f797dec63c3081bb6ed5c7b0bb3f2089",
        files=(
            RemoteFile(
                "config.json",
                615,
                "d66ed8cd4f2a93b358c245e50736fa389ed4f35c0bae7aad0b32abb20c62b579",
            ),
            RemoteFile(
                "model.safetensors",
                1_115_567_652,
                "6fd4797bc397c3b8b55d6bb5740366b57e6a3ce91c04c77f22aafc0c128e6feb",
            ),
            RemoteFile(
                "tokenizer.json",
                9_096_718,
                "a898ea75433890f6610f4e470b8ebeb0c21dce5c8dd61f892eb09eb5919d2e2c",
            ),
            RemoteFile(
                "tokenizer_config.json",
                25,
                "994f46754c5bf4014f1aa92d34b1374319c3a6b3f702105cd5b742beaecd18ce",
            ),
        ),
    ),
    CatalogEntry(
        name="davis-lstm",
        description="Five 2 x 400 LSTMs by Forrest Davis, from Davis & Altmann's program.",
        language="en",
        licence="none stated",
        kind="lstm",
        repository="forrestdavis/ExperimentNorming",
        revision="58957bf124363a7290c4bbebb3947fb41917dc78",
        files=(
            RemoteFile(
                "LSTM_400_80m_a_10-d0.2.pt",
                55_905_859,
                "90138a10061151dd79c7e8b8a465d87ddedb0e1f6bbf64075bbdb1c5ca0bf4e1",
            ),
            RemoteFile(
                "LSTM_400_80m_b_11-d0.2.pt",
                55_905_859,
                "8d752d5fb49de21adc22f5bb348d52a7138a7dc9ebd568d8c96c2a3acec48566",
            ),
            RemoteFile(
                "LSTM_400_80m_c_12-d0.2.pt",
                55_905_859,
                "3b7d5f775da2b2b54f37c7f89fab2db8d85246764feac3e406c755bc9a031db1",
            ),
            RemoteFile(
                "LSTM_400_80m_d_13-d0.2.pt",
                55_905_859,
                "013b5870410c078f4af14e156f2025c2d048762ca80bc33ddb24642d4e22a590",
            ),
            RemoteFile(
                "LSTM_400_80m_e_14-d0.2.pt",
                55_905_859,
                "27006940789c3fa800faf6bdabadb6d474b6689d826e2ba9638108181520ae61",
            ),
            RemoteFile(
                "vocab", 256_530, "b990aea47d1e92eab5e8fcc98b60db1e12b366fc692ae6acb505d02a0a47f2d7"
            ),
        ),
    ),
)
CATALOG = {entry.name: entry for entry in _ENTRIES}


def get_catalog_entry(name: str) -> CatalogEntry:
    if name not in CATALOG:
        raise NotFoundError(
            f'The catalog has no ensemble "{name[:64]}". Choose from: {", ".join(CATALOG)}.'
        )
    return CATALOG[name]
