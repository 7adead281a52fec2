"""ELMo: convolutions over each word's characters, and a stack of LSTMs for each direction.

The weights have their names in AllenNLP's HDF5 files, where a matrix is (inputs, outputs).
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from stimlab.models.engine.batch import Batch
from stimlab.models.engine.kernels.cpu import Linear
from stimlab.models.engine.network import HiddenStates, Network, NetworkOutput
from stimlab.models.engine.softmax import ProgressCallback
from stimlab.models.engine.tree import PrefixTree
from stimlab.models.manifest import ElmoConfig
from stimlab.models.sequences import Ints, Sequences, factorize
from stimlab.models.store import Ensemble, Weights
from stimlab.models.tokenizers.characters import CharacterConfig, decode_words, find_word_ends

# The ids after those of the 256 bytes.
_SENTENCE_START, _SENTENCE_END, _WORD_START, _WORD_END, _PADDING = range(256, 261)
_WORDS_PER_BLOCK = 128  # the convolutions' outputs take up to 200 kB for each word


class ElmoNetwork(Network):
    is_data_parallel = True
    architecture: ElmoConfig

    def __init__(
        self, architecture: ElmoConfig, weights: Weights, max_word_bytes: int, device: torch.device
    ) -> None:
        self.architecture = architecture
        self.device = device
        self._max_word_bytes = max_word_bytes
        tensors = {name: torch.from_numpy(array).to(device) for name, array in weights.items()}
        self._word_encoder = _WordEncoder(architecture, tensors)
        self._stacks = [
            [
                _LstmLayer(architecture, tensors, direction, layer)
                for layer in range(architecture.layers)
            ]
            for direction in range(2)
        ]

    def run_forward_pass(
        self,
        batch: Batch,
        layers: Sequence[int],
        boundary_correction: bool,
        progress_callback: ProgressCallback,
    ) -> NetworkOutput:
        """There is no output layer, so surprisal and entropy are zeros, which no job reports."""
        zeros = torch.zeros(len(batch.stimuli.tokens), 1, device=self.device)
        return NetworkOutput(
            zeros, zeros, self.compute_hidden_states(batch, layers, progress_callback), None
        )

    def compute_hidden_states(
        self, batch: Batch, layers: Sequence[int], progress_callback: ProgressCallback
    ) -> HiddenStates:
        """Each character's token has the state of its word."""
        words, sentences, token_rows = _group_words(batch.texts)
        character_ids = self.to_tensor(self._build_character_ids(words))
        word_vectors = torch.cat(
            list(map(self._word_encoder, character_ids.split(_WORDS_PER_BLOCK)))
        )
        forward = self._run_stack(0, sentences, word_vectors, progress_callback)
        reversed_sentences = Sequences(sentences.tokens[::-1], sentences.lengths[::-1])
        backward = self._run_stack(1, reversed_sentences, word_vectors, progress_callback)
        states = [
            torch.cat([forward[layer], backward[layer].flip(0)], 1)[:, None] for layer in layers
        ]
        return HiddenStates(states, self.to_tensor(token_rows))

    def _build_character_ids(self, words: list[str]) -> Ints:
        """Return (2 + words, characters), where the first two rows are the sentence's marks."""
        spellings: list[Sequence[int]] = [[_SENTENCE_START], [_SENTENCE_END]]
        spellings += [word.encode()[: self._max_word_bytes] for word in words]
        ids = np.full((len(spellings), self._max_word_bytes + 2), _PADDING)
        for row, spelling in zip(ids, spellings, strict=True):
            row[: len(spelling) + 2] = [_WORD_START, *spelling, _WORD_END]
        return ids

    def _run_stack(
        self,
        direction: int,
        sentences: Sequences,
        word_vectors: Tensor,
        progress_callback: ProgressCallback,
    ) -> list[Tensor]:
        """Return each layer's states (words of `sentences`, width), from layer 0."""
        tree = PrefixTree.from_sequences(sentences)
        parent_offsets = self.to_tensor(tree.get_parent_offsets())
        states = [word_vectors[self.to_tensor(tree.tokens)]]
        for layer_index, layer in enumerate(self._stacks[direction]):
            outputs = layer(states[-1], parent_offsets, tree.depth_bounds, progress_callback)
            states.append(outputs + states[-1] if layer_index else outputs)  # a skip connection
        nodes = self.to_tensor(tree.token_nodes)
        return [values[nodes] for values in states]


class _WordEncoder:
    def __init__(self, architecture: ElmoConfig, tensors: dict[str, Tensor]) -> None:
        def build_linear(scope: str, suffix: str) -> Linear:
            return Linear(
                tensors[f"{scope}/W_{suffix}"].flatten(0, -2).T, tensors[f"{scope}/b_{suffix}"]
            )

        self._embedding = tensors["char_embed"]
        self._activation = torch.relu if architecture.activation == "relu" else torch.tanh
        self._convolutions = [
            (tensors[f"CNN/W_cnn_{index}"].shape[1], build_linear("CNN", f"cnn_{index}"))
            for index in range(architecture.convolutions)
        ]
        self._highways = [
            (
                build_linear(f"CNN_high_{index}", "carry"),
                build_linear(f"CNN_high_{index}", "transform"),
            )
            for index in range(architecture.highways)
        ]
        self._projection = build_linear("CNN_proj", "proj")

    def __call__(self, character_ids: Tensor) -> Tensor:
        """Map (words, characters) to (words, width)."""
        characters = self._embedding[character_ids]
        maxima = [
            linear(characters.unfold(1, width, 1).mT.flatten(2)).amax(1)
            for width, linear in self._convolutions
        ]
        features = self._activation(torch.cat(maxima, 1))
        for gate, transform in self._highways:
            features = features.lerp(transform(features).relu(), gate(features).sigmoid())
        return self._projection(features)


class _LstmLayer:
    def __init__(
        self, architecture: ElmoConfig, tensors: dict[str, Tensor], direction: int, layer: int
    ) -> None:
        scope = architecture.get_lstm_scope(direction, layer)
        self._architecture = architecture
        self._gates = Linear(tensors[f"{scope}/W_0"].T, tensors[f"{scope}/B"])
        self._projection = Linear(tensors[f"{scope}/W_P_0"].T)

    def __call__(
        self,
        inputs: Tensor,
        parent_offsets: Tensor,
        depth_bounds: list[int],
        progress_callback: ProgressCallback,
    ) -> Tensor:
        """Map a prefix tree's `inputs` (nodes, width) to its outputs, one depth at a time."""
        cell_clip = self._architecture.cell_clip
        projection_clip = self._architecture.projection_clip
        hidden = inputs.new_zeros(1, inputs.shape[1])
        cell = inputs.new_zeros(1, self._architecture.cells)
        outputs = []
        for start, end in pairwise(depth_bounds):
            parents = parent_offsets[start:end]
            gates = self._gates(torch.cat([inputs[start:end], hidden[parents]], 1))
            input_gate, candidate, forget_gate, output_gate = gates.chunk(4, 1)
            cell = (forget_gate + 1).sigmoid() * cell[parents]  # the stored bias lacks this 1
            cell = (cell + input_gate.sigmoid() * candidate.tanh()).clamp(-cell_clip, cell_clip)
            hidden = self._projection(output_gate.sigmoid() * cell.tanh())
            hidden = hidden.clamp(-projection_clip, projection_clip)
            outputs.append(hidden)
            progress_callback()
        return torch.cat(outputs)


def _group_words(texts: Sequences) -> tuple[list[str], Sequences, Ints]:
    """Return the distinct words, the texts as words, and each token's index among those.

    In the texts, 0 and 1 are the marks around a sentence, and 2 is the first distinct word.
    """
    word_ends = find_word_ends(texts.tokens)
    token_words = np.searchsorted(word_ends, np.arange(len(texts.tokens)), side="right")
    first_words = token_words[texts.starts]
    word_counts = np.diff(first_words, append=len(word_ends))
    words, word_ids = factorize(decode_words(texts.tokens))
    word_ids += 2
    word_ids[first_words] = 0
    sentences = Sequences(np.insert(word_ids, first_words + word_counts, 1), word_counts + 1)
    return words, sentences, token_words + np.repeat(np.arange(len(texts)), texts.lengths)


def load_network(
    ensemble: Ensemble, models: Sequence[str], device: torch.device, use_triton: bool
) -> Network:
    (model,) = models
    architecture = ensemble.manifest.architecture
    tokenizer_config = ensemble.manifest.tokenising
    assert isinstance(architecture, ElmoConfig)
    assert isinstance(tokenizer_config, CharacterConfig)
    weights = ensemble.load_weights(model)
    return ElmoNetwork(architecture, weights, tokenizer_config.max_word_bytes, device)
