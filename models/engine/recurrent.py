"""The portable engine for LSTMs, GRUs and Elman networks: one step per depth of a prefix tree."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

import torch
from torch import Tensor

from stimlab.models.engine.autoregressive import AutoregressiveNetwork
from stimlab.models.engine.kernels.cpu import Linear
from stimlab.models.engine.softmax import EmbeddingTable, ProgressCallback, TiledSoftmax
from stimlab.models.engine.thread_pool import map_parallel
from stimlab.models.engine.tree import PrefixTree
from stimlab.models.families import get_family
from stimlab.models.manifest import Cell, RecurrentConfig
from stimlab.models.store import Ensemble, Weights

type State = tuple[Tensor, ...]  # the hidden state (rows, hidden), then an LSTM's cell state

_BLOCK_NODES = 1024  # enough rows for an efficient product, and few enough to stay in the cache
_MIN_UNBRANCHED_STEPS = 32
_MINUS_ONE = torch.tensor(-1.0)


def _step_lstm(input_gates: Tensor, hidden_gates: Tensor, state: State) -> State:
    gates = hidden_gates.add_(input_gates)
    # tanh(x) is 2 sigmoid(2x) - 1. On AMD processors, torch's tanh takes ten times as long.
    # `_RecurrentLayer` has doubled the candidate's weights.
    input_gate, forget_gate, candidate, output_gate = gates.sigmoid_().chunk(4, 1)
    cell = (forget_gate * state[1]).addcmul_(input_gate, torch.add(_MINUS_ONE, candidate, alpha=2))
    return torch.add(_MINUS_ONE, (cell + cell).sigmoid_(), alpha=2).mul_(output_gate), cell


def _step_gru(input_gates: Tensor, hidden_gates: Tensor, state: State) -> State:
    input_reset, input_update, input_candidate = input_gates.chunk(3, 1)
    hidden_reset, hidden_update, hidden_candidate = hidden_gates.chunk(3, 1)
    reset_gate = (input_reset + hidden_reset).sigmoid_()
    update_gate = (input_update + hidden_update).sigmoid_()
    candidate = input_candidate.addcmul(reset_gate, hidden_candidate).tanh_()
    return (candidate.lerp_(state[0], update_gate),)


_STEP_FUNCTIONS: dict[Cell, Callable[[Tensor, Tensor, State], State]] = {
    "lstm": _step_lstm,
    "gru": _step_gru,
    "rnn_tanh": lambda inputs, hidden, _: (hidden.add_(inputs).tanh_(),),
    "rnn_relu": lambda inputs, hidden, _: (hidden.add_(inputs).relu_(),),
}


class RecurrentNetwork(AutoregressiveNetwork):
    architecture: RecurrentConfig

    def __init__(
        self, architecture: RecurrentConfig, weights: Weights, device: torch.device
    ) -> None:
        self.architecture = architecture
        self.device = device
        self.is_data_parallel = device.type == "cpu"
        stored = {name: torch.as_tensor(array, device=device) for name, array in weights.items()}
        self._embedding = EmbeddingTable(
            stored.pop("embedding"), stored.pop("embedding_scale", None)
        )
        output = EmbeddingTable(stored.pop("output")) if "output" in stored else self._embedding
        tensors = {name: tensor.float() for name, tensor in stored.items()}
        self._layers = [
            _RecurrentLayer(architecture.cell, get_layer_weights(tensors, index))
            for index in range(architecture.layers)
        ]
        projection = tensors.get("projection")
        self._projection = torch.nn.Identity() if projection is None else Linear(projection)
        self.softmax = TiledSoftmax(output, tensors["output_bias"])

    def encode_tree(
        self, tree: PrefixTree, layers: Sequence[int], progress_callback: ProgressCallback
    ) -> tuple[Tensor, list[Tensor]]:
        tokens = self.to_tensor(tree.tokens)
        parent_offsets = self.to_tensor(tree.get_parent_offsets())
        zeros = torch.zeros(1, self.architecture.hidden, device=self.device)
        states: list[State] = [(zeros, zeros)] * len(self._layers)
        block_outputs = []

        def encode_block(bounds: list[int]) -> Iterator[None]:
            """Run the depths within `bounds` through the layers, and yield before each layer."""
            nodes = slice(bounds[0], bounds[-1])
            activations = [self._embedding[tokens[nodes]]]
            steps = parent_offsets[nodes].split([end - start for start, end in pairwise(bounds)])
            is_unbranched = _is_unbranched(steps)
            for index, layer in enumerate(self._layers):
                yield
                run_layer = layer.run_unbranched if is_unbranched else layer.run_steps
                hidden, states[index] = run_layer(activations[-1], steps, states[index])
                activations.append(hidden)
            requested = [activations[layer] for layer in layers]
            block_outputs.append([self._projection(activations[-1]), *requested])

        # Each block runs one layer behind the previous one, so a long text uses a thread per layer.
        blocks = list(map(encode_block, _group_depths(tree.depth_bounds)))
        for newest in range(len(blocks) + len(self._layers)):
            active_blocks = blocks[max(0, newest - len(self._layers)) : newest + 1]
            map_parallel(lambda block: next(block, None), active_blocks, self.device)
            progress_callback()
        outputs, *layer_states = (
            torch.cat(values)[:, None] for values in zip(*block_outputs, strict=True)
        )
        return outputs, layer_states


class _RecurrentLayer:
    """Its methods take `inputs` (nodes, width), each depth's parent offsets, and the last state."""

    def __init__(self, cell: Cell, weights: list[Tensor]) -> None:
        self._cell = cell
        self._weights = weights
        if cell == "lstm":
            weights = [tensor.clone() for tensor in weights]
            for tensor in weights:
                tensor.chunk(4)[2].mul_(2)
        input_weight, hidden_weight, input_bias, hidden_bias = weights
        self._input_linear = Linear(input_weight, input_bias, has_many_rows=True)
        self._hidden_linear = Linear(hidden_weight, hidden_bias)

    def run_steps(
        self, inputs: Tensor, steps: Sequence[Tensor], state: State
    ) -> tuple[Tensor, State]:
        input_gates = self._input_linear(inputs).split(list(map(len, steps)))
        outputs = []
        for step_gates, parents in zip(input_gates, steps, strict=True):
            state = tuple(values.index_select(0, parents) for values in state)
            state = _STEP_FUNCTIONS[self._cell](step_gates, self._hidden_linear(state[0]), state)
            outputs.append(state[0])
        return torch.cat(outputs), state

    def run_unbranched(
        self, inputs: Tensor, steps: Sequence[Tensor], state: State
    ) -> tuple[Tensor, State]:
        """Where no sequence branches or ends, torch's own loop is three times as fast."""
        state = tuple(values[steps[0]][None] for values in state)
        sequences = inputs.unflatten(0, (len(steps), -1))
        outputs, *final_state = run_torch_rnn(self._cell, sequences, state, self._weights)
        return outputs.flatten(0, 1), tuple(values[0] for values in final_state)


def load_network(
    ensemble: Ensemble, models: Sequence[str], device: torch.device, use_triton: bool
) -> AutoregressiveNetwork:
    architecture = ensemble.manifest.architecture
    assert isinstance(architecture, RecurrentConfig)
    if use_triton and get_family(architecture).can_stack_models(architecture):
        from stimlab.models.engine.stacked import StackedLSTM

        return StackedLSTM(architecture, map(ensemble.load_weights, models), len(models), device)
    (model,) = models
    return RecurrentNetwork(architecture, ensemble.load_weights(model), device)


def dequantize_weights(weights: Weights, device: torch.device) -> dict[str, Tensor]:
    """Return float32 copies of `weights`, with the scales of int8 embeddings applied."""
    tensors = {name: torch.tensor(array, device=device).float() for name, array in weights.items()}
    if "embedding_scale" in tensors:
        tensors["embedding"] *= tensors.pop("embedding_scale")[:, None]
    return tensors


def get_layer_weights(tensors: dict[str, Tensor], layer_index: int) -> list[Tensor]:
    names = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
    return [tensors[f"{name}_l{layer_index}"] for name in names]


def run_torch_rnn(cell: Cell, inputs: Tensor, state: State, weights: Sequence[Tensor]) -> State:
    """Return the top layer's outputs and the final state.

    `inputs` is (steps, rows, width), and each tensor of `state` is (layers, rows, hidden).
    """
    outputs_and_state: State = getattr(torch, cell)(
        inputs,
        state if cell == "lstm" else state[0],
        weights,
        has_biases=True,
        num_layers=len(weights) // 4,
        dropout=0,
        train=torch.is_grad_enabled(),
        bidirectional=False,
        batch_first=False,
    )
    return outputs_and_state


def _is_unbranched(steps: Sequence[Tensor]) -> bool:
    # On a GPU, torch's loop would round to TF32.
    if len(steps) < _MIN_UNBRANCHED_STEPS or not steps[0].is_cpu:
        return False
    identity = torch.arange(len(steps[0]))
    return all(map(identity.equal, steps[1:]))


def _group_depths(depth_bounds: list[int]) -> Iterator[list[int]]:
    """Yield the bounds of blocks of depths, so that a narrow tree still has large products."""
    first = 0
    for last in range(1, len(depth_bounds)):
        is_full = depth_bounds[last] - depth_bounds[first] >= _BLOCK_NODES
        if is_full or last == len(depth_bounds) - 1:
            yield depth_bounds[first : last + 1]
            first = last
