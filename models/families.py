"""What differs between families of models. This module does not import torch."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from stimlab.models.manifest import (
    ElmoConfig,
    ModelConfig,
    RecurrentConfig,
    TransformerConfig,
)
from stimlab.models.sequences import Ints
from stimlab.models.tokenizers.characters import CharacterConfig
from stimlab.models.tokenizers.subword import SpecialTokens
from stimlab.models.tokenizers.word import TokenizerConfig

# The setting of Davis & Altmann's program.
ADAPTATION_MAX_GRADIENT_NORM = 0.25

_CELL_NAMES = {"lstm": "LSTM", "gru": "GRU"}
_CONTRACTION_DESCRIPTIONS = {
    "n't": "split as did n't",
    "'t": "split as didn 't",
    "whole": "kept whole",
}


class ModelFamily[Config: ModelConfig, TokenizerSettings](ABC):
    """The defaults are those of an autoregressive model with no limit on its context."""

    # "module:function" in the engine. Its arguments are (ensemble, models, device, use_triton).
    network_loader: str
    # Whether a token is predicted from its left context alone. If not, there is no entropy, and
    # surprisal is pseudo-surprisal.
    is_autoregressive = True
    has_output_layer = True  # without one, a model gives only similarity and vectors
    supports_adaptation = False
    supports_boundary_correction = False
    has_optional_start_token = False
    reads_sentence_boundaries = False  # whether sentence splitting changes its numbers

    def can_stack_models(self, config: Config) -> bool:
        """Return whether the Triton kernels can run several such models together."""
        return False

    def get_window(self, config: Config) -> int | None:
        """Return the number of tokens beyond which a text is read in overlapping windows."""
        return None

    def get_max_token_count(self, config: Config, has_continuations: bool) -> int | None:
        """Return the number of tokens beyond which a text cannot be scored."""
        return None

    def count_forward_positions(self, token_counts: Ints, new_prefix_counts: Ints) -> Ints:
        """Return how many positions the network computes for each text, to estimate its cost."""
        return new_prefix_counts

    @abstractmethod
    def get_model_name(self, config: Config) -> str:
        """Return the words before "language model" in a methods paragraph."""

    @abstractmethod
    def describe_vocabulary(self, config: Config, card: Mapping[str, Any]) -> str:
        """Return the vocabulary's size and the models' origin, for a methods paragraph."""

    @abstractmethod
    def describe_input(
        self, tokenizer: TokenizerSettings, boundary_correction: bool, start_token: bool
    ) -> list[str]:
        """Return the sentences of a methods paragraph that say how text was read."""


class RecurrentFamily(ModelFamily[RecurrentConfig, TokenizerConfig]):
    network_loader = "recurrent:load_network"
    supports_adaptation = True
    reads_sentence_boundaries = True

    def can_stack_models(self, config: RecurrentConfig) -> bool:
        return config.cell == "lstm"

    def get_model_name(self, config: RecurrentConfig) -> str:
        return _CELL_NAMES.get(config.cell, "simple recurrent")

    def describe_vocabulary(self, config: RecurrentConfig, card: Mapping[str, Any]) -> str:
        corpus = card.get("corpus") or "[name the corpus]"
        corpus_names = ", ".join(corpus) if isinstance(corpus, list) else corpus
        return f"{config.vocabulary:,} words, trained on {corpus_names}"

    def describe_input(
        self, tokenizer: TokenizerConfig, boundary_correction: bool, start_token: bool
    ) -> list[str]:
        case = "lower-cased" if tokenizer.lowercase else "kept in its case"
        contractions = _CONTRACTION_DESCRIPTIONS[tokenizer.contractions]
        return [
            f"Text was {case}, punctuation was split off, and contractions were {contractions}.",
            "Each stimulus was read from a reset state, with <eos> before each sentence.",
        ]


class _TransformerFamily(ModelFamily[TransformerConfig, SpecialTokens]):
    def get_model_name(self, config: TransformerConfig) -> str:
        return f"{config.family} transformer"

    def describe_vocabulary(self, config: TransformerConfig, card: Mapping[str, Any]) -> str:
        return f"{config.vocabulary:,} sub-words, taken from {', '.join(card['sources'])}"


class CausalFamily(_TransformerFamily):
    network_loader = "transformer:load_network"
    supports_boundary_correction = True
    has_optional_start_token = True

    def get_window(self, config: TransformerConfig) -> int:
        return config.window

    def describe_input(
        self, tokenizer: SpecialTokens, boundary_correction: bool, start_token: bool
    ) -> list[str]:
        preposition = "with" if boundary_correction else "without"
        return [
            "Each stimulus was read after one start token."
            if start_token
            else "Each stimulus was read with no start token, so its first word was not scored.",
            f"A word's surprisal is the sum over its sub-words, {preposition} the word-boundary "
            "correction.",
        ]


class MaskedFamily(_TransformerFamily):
    network_loader = "transformer:load_network"
    is_autoregressive = False

    def get_max_token_count(self, config: TransformerConfig, has_continuations: bool) -> int:
        # The window also holds the end token, and the mask that a continuation may append.
        return config.window - (2 if has_continuations else 1)

    def count_forward_positions(self, token_counts: Ints, new_prefix_counts: Ints) -> Ints:
        return token_counts**2

    def describe_input(
        self, tokenizer: SpecialTokens, boundary_correction: bool, start_token: bool
    ) -> list[str]:
        return ["Surprisal is pseudo-surprisal, with a word's pieces unmasked from left to right."]


class ElmoFamily(ModelFamily[ElmoConfig, CharacterConfig]):
    network_loader = "elmo:load_network"
    is_autoregressive = False
    has_output_layer = False

    def count_forward_positions(self, token_counts: Ints, new_prefix_counts: Ints) -> Ints:
        return token_counts  # the backward direction shares no prefixes

    def get_model_name(self, config: ElmoConfig) -> str:
        return "ELMo"

    def describe_vocabulary(self, config: ElmoConfig, card: Mapping[str, Any]) -> str:
        return f"any size, built from characters, taken from {', '.join(card['imported_from'])}"

    def describe_input(
        self, tokenizer: CharacterConfig, boundary_correction: bool, start_token: bool
    ) -> list[str]:
        case = "lower-cased" if tokenizer.lowercase else "kept in its case"
        return [
            f"Text was {case}, and punctuation was split off.",
            "Each stimulus was read as one sentence from a zero state, and the states of both "
            "directions were joined.",
        ]


# By the `family` of an ensemble's architecture.
FAMILIES: dict[str, ModelFamily[Any, Any]] = {
    "recurrent": RecurrentFamily(),
    "causal": CausalFamily(),
    "masked": MaskedFamily(),
    "elmo": ElmoFamily(),
}


def get_family(config: ModelConfig) -> ModelFamily[Any, Any]:
    return FAMILIES[config.family]
