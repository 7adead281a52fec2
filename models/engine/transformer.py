"""Causal and masked transformers."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from stimlab.models.engine import packing
from stimlab.models.engine.autoregressive import AutoregressiveNetwork
from stimlab.models.engine.batch import Batch
from stimlab.models.engine.huggingface import HeadlessModel, LinearFactory
from stimlab.models.engine.kernels.cpu import Linear
from stimlab.models.engine.network import HiddenStates, Network, NetworkOutput
from stimlab.models.engine.softmax import EmbeddingTable, ProgressCallback, TiledSoftmax
from stimlab.models.engine.thread_pool import get_thread_count, map_parallel
from stimlab.models.engine.transformed_softmax import TransformedSoftmax
from stimlab.models.engine.tree import PrefixTree
from stimlab.models.families import get_family
from stimlab.models.manifest import Family, TransformerConfig
from stimlab.models.sequences import Ints, Sequences
from stimlab.models.store import Ensemble, Weights
from stimlab.models.tokenizers.subword import SubwordTokenizer

# A CPU runs one unpadded row at a time, which must be long enough for efficient products. A GPU
# runs many rows at once, so they can be short, which makes attention cheap.
_CPU_ROW_LENGTH = 384
_GPU_ROW_LENGTH = 128
_CPU_MASKED_BATCH_TOKENS = 1024
_GPU_BATCH_TOKENS = 16_384
# The configuration fields that limit a layer's attention. The tree's mask would override the limit,
# or, in GPT-Neo, the limit would be measured along the row.
_LOCAL_ATTENTION_FIELDS = ("sliding_window", "attention_chunk_size", "window_size")


class _TransformerNetwork(Network):
    architecture: TransformerConfig

    def __init__(
        self,
        architecture: TransformerConfig,
        weights: Weights,
        tokenizer: SubwordTokenizer,
        device: torch.device,
        use_triton: bool = False,
        prepack: bool = True,
    ) -> None:
        """`prepack` copies the linear layers' weights into the CPU kernels' faster layout."""
        self.architecture = architecture
        self.device = device
        self._special_tokens = tokenizer.special_tokens
        token_groups = None
        if get_family(architecture).supports_boundary_correction and tokenizer.marks_spaces:
            token_groups = self.to_tensor(tokenizer.get_token_groups(architecture.vocabulary))

        make_linear: LinearFactory = partial(Linear, has_many_rows=True, prepack=prepack)
        if use_triton:
            from stimlab.models.engine.fused import FusedLinear, FusedSoftmax

            self.engine = "fused"
            make_linear = FusedLinear
        self._model = HeadlessModel(architecture, weights, device, make_linear)
        weight = self._model.output_weight
        bias = self._model.output_bias
        if transform := self._model.logit_transform:
            self.softmax = TransformedSoftmax(weight, bias, transform, token_groups)
        elif use_triton:
            softmax = FusedSoftmax(1, len(weight), weight.shape[1], device, token_groups)
            softmax.set_model(0, EmbeddingTable(weight), bias)
            self.softmax = softmax
        else:
            self.softmax = TiledSoftmax(EmbeddingTable(weight), bias, token_groups)


class CausalTransformer(_TransformerNetwork, AutoregressiveNetwork):
    def encode_tree(
        self, tree: PrefixTree, layers: Sequence[int], progress_callback: ProgressCallback
    ) -> tuple[Tensor, list[Tensor]]:
        is_cpu = self.device.type == "cpu"
        row_length = _CPU_ROW_LENGTH if is_cpu else _GPU_ROW_LENGTH
        thread_count = get_thread_count(self.device)
        rows = packing.pack_tree(
            tree,
            self.architecture.window,
            self._max_tree_length,
            row_length,
            thread_count,
            self._special_tokens.start,
        )
        tree_rows = [row for row in rows if self._uses_tree_mask(row)]
        plain_rows = [row for row in rows if not self._uses_tree_mask(row)]
        groups = [
            *packing.group_rows(plain_rows, _CPU_ROW_LENGTH if is_cpu else _GPU_BATCH_TOKENS),
            *packing.group_rows(tree_rows, 0 if is_cpu else _GPU_BATCH_TOKENS),
        ]

        def encode_group(group: list[packing.PackedRow]) -> list[Tensor]:
            outputs = self._encode_rows(tree, group, layers)
            progress_callback()
            return outputs

        if len(groups) < thread_count:  # torch's intra-op threads share each row
            results = list(map(encode_group, groups))
        else:
            results = map_parallel(encode_group, groups, self.device)
        nodes = [row.nodes[row.context_length :] for group in groups for row in group]
        order = self.to_tensor(np.concatenate(nodes).argsort())
        outputs, *layer_states = (torch.cat(parts)[order] for parts in zip(*results, strict=True))
        return outputs, layer_states

    @cached_property
    def _max_tree_length(self) -> int:
        """The length beyond which a row holds one text, and the library builds its mask."""
        if self.architecture.library_forward:
            return 0
        limits = [getattr(self._model.config, name, None) for name in _LOCAL_ATTENTION_FIELDS]
        return min([self.architecture.window, *filter(None, limits)])

    def _uses_tree_mask(self, row: packing.PackedRow) -> bool:
        return len(row.nodes) <= self._max_tree_length

    def _encode_rows(
        self, tree: PrefixTree, rows: list[packing.PackedRow], layers: Sequence[int]
    ) -> list[Tensor]:
        """Return the outputs of `encode_tokens` for the nodes outside each row's context."""
        shape = (len(rows), max(len(row.nodes) for row in rows))
        tokens = np.zeros(shape, np.int64)
        positions = np.zeros(shape, np.int64)  # padding is a root, so no node attends to it
        is_output = np.zeros(shape, bool)
        for index, row in enumerate(rows):
            tokens[index, : len(row.nodes)] = tree.tokens[row.nodes]
            positions[index, : len(row.nodes)] = row.positions
            is_output[index, row.context_length : len(row.nodes)] = True
        inputs = {}
        if self._uses_tree_mask(rows[0]):  # a plain row needs no mask: its padding is at its end
            inputs["position_ids"] = self.to_tensor(positions)
            is_visible = packing.build_ancestor_mask(inputs["position_ids"])[:, None]
            mask = torch.where(is_visible, 0, torch.finfo(torch.float32).min)
            inputs["attention_mask"] = mask.to(self._model.dtype)
        outputs = self._model.encode_tokens(
            self.to_tensor(tokens), layers, use_cache=False, **inputs
        )
        output_indices = self.to_tensor(np.flatnonzero(is_output))
        return [values.flatten(0, 1)[output_indices] for values in outputs]


class MaskedTransformer(_TransformerNetwork):
    """Attends to the whole text, so each token needs its own pass in which it is masked."""

    def run_forward_pass(
        self,
        batch: Batch,
        layers: Sequence[int],
        boundary_correction: bool,
        progress_callback: ProgressCallback,
    ) -> NetworkOutput:
        stimuli = batch.stimuli
        positions = stimuli.get_positions_in_sequence()
        scored_tokens = np.flatnonzero(positions)
        stimulus_indices = np.repeat(np.arange(len(stimuli)), stimuli.lengths - 1)
        mask_starts = positions[scored_tokens]
        mask_lengths = np.ones_like(mask_starts)
        if batch.remaining_subwords is not None:
            mask_lengths += batch.remaining_subwords.tokens[scored_tokens]
        surprisal = torch.zeros(len(positions), 1, device=self.device)
        if len(scored_tokens):
            states = self._encode_masked(
                stimuli.take(stimulus_indices), mask_starts, mask_lengths, progress_callback
            )
            log_partition = self.softmax.normalize(states, progress_callback).log_partition
            tokens = self.to_tensor(stimuli.tokens[scored_tokens])
            logits = self.softmax.compute_token_logits(states, tokens)
            surprisal[self.to_tensor(scored_tokens)] = log_partition - logits
        hidden_states = self.compute_hidden_states(batch, layers, progress_callback)
        return NetworkOutput(surprisal, torch.zeros_like(surprisal), hidden_states, None)

    def compute_hidden_states(
        self, batch: Batch, layers: Sequence[int], progress_callback: ProgressCallback
    ) -> HiddenStates:
        if not layers:
            return HiddenStates([], self.to_tensor(np.zeros(0, np.int64)))
        results = []
        token_indices = []
        for text_indices, tokens in self._group_by_length(batch.texts):
            _, *states = self._model.encode_tokens(tokens, layers)
            results.append([values[:, :-1].flatten(0, 1) for values in states])
            token_indices.append(batch.texts.get_token_indices(text_indices))
            progress_callback()
        layer_states = [torch.cat(parts) for parts in zip(*results, strict=True)]
        return HiddenStates(layer_states, self.to_tensor(np.concatenate(token_indices).argsort()))

    def encode_gaps(
        self, texts: Sequences, positions: Ints, progress_callback: ProgressCallback
    ) -> Tensor:
        return self._encode_masked(texts, positions, np.ones_like(positions), progress_callback)

    def _encode_masked(
        self,
        texts: Sequences,
        mask_starts: Ints,
        mask_lengths: Ints,
        progress_callback: ProgressCallback,
    ) -> Tensor:
        """Return the softmax's input at each text's first mask."""
        outputs = []
        order = []
        for text_indices, tokens in self._group_by_length(texts):
            starts = self.to_tensor(mask_starts[text_indices])
            ends = starts + self.to_tensor(mask_lengths[text_indices])
            columns = torch.arange(tokens.shape[1], device=self.device)
            is_masked = (starts[:, None] <= columns) & (columns < ends[:, None])
            (states,) = self._model.encode_tokens(
                tokens.masked_fill(is_masked, self._special_tokens.mask), ()
            )
            outputs.append(states[torch.arange(len(starts), device=self.device), starts])
            order.append(text_indices)
            progress_callback()
        return torch.cat(outputs)[self.to_tensor(np.concatenate(order).argsort())]

    def _group_by_length(self, texts: Sequences) -> Iterator[tuple[Ints, Tensor]]:
        """Yield batches that need no padding: their indices, and their tokens with an end token."""
        is_cpu = self.device.type == "cpu"
        max_token_count = _CPU_MASKED_BATCH_TOKENS if is_cpu else _GPU_BATCH_TOKENS
        for length in np.unique(texts.lengths):
            indices = np.flatnonzero(texts.lengths == length)
            batch_count = min(len(indices), math.ceil(len(indices) * length / max_token_count))
            for batch_indices in np.array_split(indices, batch_count):
                tokens = texts.take(batch_indices).tokens.reshape(len(batch_indices), length)
                tokens = np.insert(tokens, length, self._special_tokens.end, 1)
                yield batch_indices, self.to_tensor(tokens)


TRANSFORMER_CLASSES: dict[Family, type[CausalTransformer | MaskedTransformer]] = {
    "causal": CausalTransformer,
    "masked": MaskedTransformer,
}


def load_network(
    ensemble: Ensemble, models: Sequence[str], device: torch.device, use_triton: bool
) -> Network:
    (model,) = models
    architecture = ensemble.manifest.architecture
    tokenizer = ensemble.load_tokenizer()
    assert isinstance(architecture, TransformerConfig)
    assert isinstance(tokenizer, SubwordTokenizer)
    network_class = TRANSFORMER_CLASSES[architecture.family]
    return network_class(architecture, ensemble.load_weights(model), tokenizer, device, use_triton)
