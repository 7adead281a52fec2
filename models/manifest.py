"""An ensemble's `manifest.json`. The names of all fields here are part of its format and hash."""

import hashlib
import json
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self

from stimlab.models.tokenizers.characters import CharacterConfig
from stimlab.models.tokenizers.subword import SpecialTokens
from stimlab.models.tokenizers.word import TokenizerConfig

FORMAT_VERSION = 1
MAX_WINDOW = 4096  # attention's memory is quadratic in the window
# A transformer's config.json is stored among its weights, so that the hash covers it.
CONFIG_KEY = "config.json"
Cell = Literal["lstm", "gru", "rnn_tanh", "rnn_relu"]
Family = Literal["causal", "masked"]
GATES: dict[Cell, int] = {"lstm": 4, "gru": 3, "rnn_tanh": 1, "rnn_relu": 1}


@dataclass(frozen=True)
class RecurrentConfig:
    cell: Cell
    layers: int
    embedding: int
    hidden: int
    output: int  # the softmax's input width: `hidden`, unless there is a projection
    vocabulary: int

    family = "recurrent"

    @property
    def flops_per_token(self) -> int:
        input_width = self.embedding + (2 * self.layers - 1) * self.hidden
        return 2 * (GATES[self.cell] * self.hidden * input_width + self.output * self.vocabulary)

    @property
    def loaded_bytes(self) -> int:
        """An upper bound: the engine keeps the output weights a second time, in tiles."""
        return 2 * self.flops_per_token + 4 * self.vocabulary * (self.embedding + self.output)

    def __str__(self) -> str:
        return (
            f"{self.layers} x {self.hidden} {self.cell.upper()}, "
            f"{self.embedding}-d embeddings, {self.vocabulary:,} words"
        )


@dataclass(frozen=True)
class TransformerConfig:
    family: Family
    kind: str  # the model type, such as gpt2 or bert
    layers: int
    embedding: int
    hidden: int
    vocabulary: int
    window: int  # in tokens
    parameters: int
    float64: bool = False  # if float32 would miss the accuracy of 0.001 bits
    # Whether the library's own layers run on plain batches, as the tree's mask does not fit.
    library_forward: bool = False

    @property
    def flops_per_token(self) -> int:
        return (8 if self.float64 else 2) * self.parameters  # float64 takes 4 times as long

    @property
    def loaded_bytes(self) -> int:
        return 4 * (self.parameters + self.vocabulary * self.hidden)

    def __str__(self) -> str:
        return (
            f"{self.layers} x {self.hidden} {self.family} transformer ({self.kind}), "
            f"{self.vocabulary:,} sub-words"
        )


@dataclass(frozen=True)
class ElmoConfig:
    family: Literal["elmo"]
    layers: int
    embedding: int  # this width and `hidden` are those of both directions together
    hidden: int
    cells: int  # of each LSTM, before its projection
    cell_clip: float
    projection_clip: float
    convolutions: int
    highways: int
    activation: Literal["relu", "tanh"]  # of the convolutions
    parameters: int

    vocabulary = 0  # there is no output layer

    @property
    def flops_per_token(self) -> int:
        return self.parameters // 2  # a token is a character, and a word has about four

    @property
    def loaded_bytes(self) -> int:
        return 4 * self.parameters

    @staticmethod
    def get_lstm_scope(direction: int, layer: int) -> str:
        """Return the prefix of the names of one LSTM's weights. Direction 0 reads forwards."""
        return f"RNN_{direction}/RNN/MultiRNNCell/Cell{layer}/LSTMCell"

    def __str__(self) -> str:
        return f"{self.layers} x {self.cells} ELMo, {self.hidden}-d states, no output layer"


# These are not `type` aliases, which would become schemas of their own in the OpenAPI document.
ModelConfig = RecurrentConfig | TransformerConfig | ElmoConfig
AnyTokenizerConfig = TokenizerConfig | SpecialTokens | CharacterConfig
# The classes of `architecture` and `tokenising` for each family.
_CONFIG_CLASSES: dict[str, tuple[type[ModelConfig], type[AnyTokenizerConfig]]] = {
    "recurrent": (RecurrentConfig, TokenizerConfig),
    "causal": (TransformerConfig, SpecialTokens),
    "masked": (TransformerConfig, SpecialTokens),
    "elmo": (ElmoConfig, CharacterConfig),
}


@dataclass(frozen=True)
class Manifest:
    architecture: ModelConfig
    tokenising: AnyTokenizerConfig
    vocabulary_sha256: str
    models: dict[str, str]  # name: SHA-256 of its file
    card: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def hash(self) -> str:
        """The SHA-256 of all that affects results, which excludes the card and the name."""
        content = self._to_dict() | {"card": None}
        return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()

    def replace_window(self, window: int) -> Self:
        """Return a copy with another `window`, but the same hash, by which jobs refer to it."""
        assert isinstance(self.architecture, TransformerConfig)
        manifest = replace(self, architecture=replace(self.architecture, window=window))
        vars(manifest)["hash"] = self.hash
        return manifest

    def to_json(self) -> str:
        return (
            json.dumps({"format": FORMAT_VERSION} | self._to_dict(), indent=2, ensure_ascii=False)
            + "\n"
        )

    @classmethod
    def from_json(cls, text: str) -> Self:
        fields = json.loads(text)
        if (version := fields.pop("format")) != FORMAT_VERSION:
            raise ValueError(f"it has format {version}, which needs a newer stimlab")
        family = fields["architecture"].get("family", RecurrentConfig.family)
        architecture_class, tokenizer_config_class = _CONFIG_CLASSES[family]
        fields["architecture"] = architecture_class(**fields["architecture"])
        fields["tokenising"] = tokenizer_config_class(**fields["tokenising"])
        return cls(**fields)

    def _to_dict(self) -> dict[str, Any]:
        """Omit `library_forward` at its default, so that version 0.1.0's hashes still hold."""
        fields = asdict(self)
        if fields["architecture"].get("library_forward") is False:
            del fields["architecture"]["library_forward"]
        return fields
