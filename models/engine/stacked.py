"""The stacked engine: all LSTMs of an ensemble in the same Triton kernel launches."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from stimlab.models.engine.autoregressive import AutoregressiveNetwork
from stimlab.models.engine.fused import FusedSoftmax
from stimlab.models.engine.kernels import gpu
from stimlab.models.engine.recurrent import dequantize_weights, get_layer_weights
from stimlab.models.engine.softmax import EmbeddingTable, ProgressCallback
from stimlab.models.engine.tree import PrefixTree
from stimlab.models.manifest import RecurrentConfig
from stimlab.models.store import Weights

_DEPTHS_PER_CALLBACK = 512


class StackedLSTM(AutoregressiveNetwork):
    engine = "stacked"
    architecture: RecurrentConfig
    softmax: FusedSoftmax

    def __init__(
        self,
        architecture: RecurrentConfig,
        model_weights: Iterable[Weights],
        model_count: int,
        device: torch.device,
    ) -> None:
        """Copy `model_weights` to `device` one model at a time, so that none is held twice."""
        self.architecture = architecture
        self.model_count = model_count
        self.device = device
        size = architecture.vocabulary
        self.softmax = FusedSoftmax(model_count, size, architecture.output, device)
        # The embeddings have the layout of a layer's output: (tokens, models, 2, padded width).
        embedding_shape = (size, model_count, 2, gpu.pad_width(architecture.embedding))
        self._embedding = torch.empty(embedding_shape, dtype=torch.half, device=device)

        layers: list[list[gpu.LSTMWeights]] = [[] for _ in range(architecture.layers)]
        projections = []
        for model_index, weights in enumerate(model_weights):
            tensors = dequantize_weights(weights, device)
            self._embedding[:, model_index] = _to_pairs(tensors["embedding"])
            output = EmbeddingTable(tensors.get("output", tensors["embedding"]))
            self.softmax.set_model(model_index, output, tensors["output_bias"])
            for layer_index, layer in enumerate(layers):
                layer.append(_convert_layer(get_layer_weights(tensors, layer_index)))
            if "projection" in tensors:
                projections.append(tensors["projection"])
        self._layers = [
            gpu.LSTMWeights(*map(torch.stack, zip(*layer, strict=True))) for layer in layers
        ]
        self._projection = gpu.split_rows(torch.stack(projections)) if projections else None

    def encode_tree(
        self, tree: PrefixTree, layers: Sequence[int], progress_callback: ProgressCallback
    ) -> tuple[Tensor, list[Tensor]]:
        node_count = len(tree.tokens)
        # The parent of every root is one extra row of zeros.
        is_root = np.arange(node_count) < tree.depth_bounds[1]
        parents = self.to_tensor(np.where(is_root, node_count, tree.parents))
        padded_width = gpu.pad_width(self.architecture.hidden)
        cells = torch.zeros(node_count + 1, self.model_count, padded_width, device=self.device)

        inputs = self._embedding
        input_indices = self.to_tensor(tree.tokens)
        states = {}
        if 0 in layers:
            states[0] = gpu.join_pairs(inputs[input_indices], self.architecture.embedding)
        for layer, weights in enumerate(self._layers, 1):
            hidden = inputs.new_zeros(node_count + 1, self.model_count, 2, padded_width)
            for depth in range(0, len(tree.depth_bounds) - 1, _DEPTHS_PER_CALLBACK):
                bounds = tree.depth_bounds[depth : depth + _DEPTHS_PER_CALLBACK + 1]
                gpu.run_lstm_layer(weights, inputs, input_indices, parents, bounds, hidden, cells)
                progress_callback()
            if layer in layers or layer == len(self._layers):
                states[layer] = gpu.join_pairs(hidden[:-1], self.architecture.hidden)
            inputs = hidden
            input_indices = torch.arange(node_count, device=self.device)

        outputs = states[len(self._layers)]
        if self._projection is not None:
            bias = torch.zeros_like(self._projection.scales)
            outputs = gpu.apply_linear(outputs, self._projection, bias)
        return outputs, [states[layer] for layer in layers]


def _convert_layer(weights: list[Tensor]) -> gpu.LSTMWeights:
    input_weight, hidden_weight, input_bias, hidden_bias = map(gpu.interleave_gates, weights)
    return gpu.LSTMWeights(
        _to_pairs(input_weight), _to_pairs(hidden_weight), input_bias + hidden_bias
    )


def _to_pairs(values: Tensor) -> Tensor:
    return gpu.split_rows(values, rescale=False).pairs
