"""Extract a recurrent language model (`encoder`, `rnn` and `decoder`) from a checkpoint."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from stimlab.errors import StimlabError
from stimlab.models.importers.unpickler import PickleStub, SavedTensor, unpickle_checkpoint
from stimlab.models.manifest import GATES, Cell, RecurrentConfig
from stimlab.models.store import Weights

type Shapes = dict[str, tuple[int, ...]]

_FIRST_LAYER_KEY = "rnn.weight_ih_l0"
_REQUIRED_KEYS = {"encoder.weight", "decoder.weight", "rnn.weight_hh_l0"}
_STORED_NAMES = {
    "encoder.weight": "embedding",
    "decoder.weight": "output",
    "decoder.bias": "output_bias",
}
_INPUT_WEIGHT_PATTERN = re.compile(r"weight_ih_l\d+")
# The attributes in which a torch.nn.Module holds its members. A state_dict's keys omit them.
_MODULE_CONTAINERS = ("_parameters", "_buffers", "_modules")


def read_checkpoint(path: Path, cell: Cell | None = None) -> tuple[RecurrentConfig, Weights]:
    """`cell` is required only for a plain RNN's state_dict, which omits the nonlinearity."""
    try:
        entries = _select_model_entries(
            dict(_flatten_entries(unpickle_checkpoint(path), "", set()))
        )
        state_dict = {
            key: value.to_numpy()
            for key, value in entries.items()
            if isinstance(value, SavedTensor)
        }
    except OSError:
        raise
    except Exception as error:  # a damaged pickle can raise almost any exception
        cause = f" ({error})" if isinstance(error, ValueError | EOFError) and error.args else ""
        raise StimlabError(
            f"{path.name} is truncated, damaged or not a PyTorch checkpoint{cause}. "
            "Download or copy it again."
        ) from error
    if not state_dict.keys() >= _REQUIRED_KEYS:
        raise StimlabError(
            f"{path.name} does not contain exactly one recurrent language model. "
            "Use a checkpoint whose modules are named encoder, rnn and decoder."
        )
    weights = {
        _STORED_NAMES.get(key, key.removeprefix("rnn.")): array for key, array in state_dict.items()
    }
    saved_cell = entries.get("rnn.mode")
    declared_cell = str(saved_cell).lower() if saved_cell else cell
    architecture = _infer_architecture(path, weights, declared_cell)
    expected_shapes = _get_expected_shapes(architecture)
    for name, shape in expected_shapes.items():
        if "bias" in name:  # a network without biases is equivalent to one with zero biases
            weights.setdefault(name, np.zeros(shape, np.float32))
    validate_weights(
        path,
        weights,
        expected_shapes,
        "a left-to-right LSTM, GRU or plain RNN between an encoder and a decoder",
    )
    if np.array_equal(weights["output"], weights["embedding"]):
        del weights["output"]  # tied weights are stored once
    return architecture, weights


def _flatten_entries(value: Any, prefix: str, visited_ids: set[int]) -> Iterator[tuple[str, Any]]:
    """Yield the tensors and strings nested in `value`, with dotted keys as in a state_dict."""
    if isinstance(value, PickleStub):
        value = value.state
    if isinstance(value, SavedTensor | str):
        yield prefix.removesuffix("."), value
    elif isinstance(value, dict) and id(value) not in visited_ids:
        visited_ids.add(id(value))
        for key, child in value.items():
            child_prefix = prefix if key in _MODULE_CONTAINERS else f"{prefix}{key}."
            yield from _flatten_entries(child, child_prefix, visited_ids)


def _select_model_entries(entries: Mapping[str, Any]) -> dict[str, Any]:
    """Return the model's entries without its wrapper's prefix, or none unless it is unique."""
    prefixes = [
        key.removesuffix(_FIRST_LAYER_KEY) for key in entries if key.endswith(_FIRST_LAYER_KEY)
    ]
    if len(prefixes) != 1:
        return {}
    prefix = prefixes[0]
    return {
        key.removeprefix(prefix): value for key, value in entries.items() if key.startswith(prefix)
    }


def _infer_architecture(path: Path, weights: Weights, declared_cell: str | None) -> RecurrentConfig:
    embedding = weights["embedding"]
    hidden_weight = weights["weight_hh_l0"]
    if embedding.ndim != 2 or hidden_weight.ndim != 2:
        raise StimlabError(
            f"{path.name}: encoder.weight and rnn.weight_hh_l0 must be matrices, but their shapes "
            f"are {embedding.shape} and {hidden_weight.shape}."
        )
    vocabulary_size, embedding_size = embedding.shape
    gate_width, hidden_size = hidden_weight.shape
    matching_cells = [
        cell
        for cell, gate_count in GATES.items()
        if gate_count * hidden_size == gate_width and declared_cell in (None, cell)
    ]
    if len(matching_cells) > 1:
        raise StimlabError(
            f"{path.name} is a plain RNN, and does not record its nonlinearity. "
            "Specify --cell rnn_tanh or --cell rnn_relu."
        )
    if not matching_cells:
        cell_name = declared_cell.upper() if declared_cell else "LSTM, GRU or plain RNN"
        raise StimlabError(
            f"{path.name}: rnn.weight_hh_l0 has the shape {hidden_weight.shape}, which does not "
            f"fit a standard {cell_name}."
        )
    return RecurrentConfig(
        cell=matching_cells[0],
        layers=sum(1 for name in weights if _INPUT_WEIGHT_PATTERN.fullmatch(name)),
        embedding=embedding_size,
        hidden=hidden_size,
        output=hidden_size,
        vocabulary=vocabulary_size,
    )


def _get_expected_shapes(architecture: RecurrentConfig) -> Shapes:
    gate_width = GATES[architecture.cell] * architecture.hidden
    shapes: Shapes = {
        "embedding": (architecture.vocabulary, architecture.embedding),
        "output": (architecture.vocabulary, architecture.hidden),
        "output_bias": (architecture.vocabulary,),
    }
    for layer in range(architecture.layers):
        input_size = architecture.embedding if layer == 0 else architecture.hidden
        shapes[f"weight_ih_l{layer}"] = (gate_width, input_size)
        shapes[f"weight_hh_l{layer}"] = (gate_width, architecture.hidden)
        shapes[f"bias_ih_l{layer}"] = (gate_width,)
        shapes[f"bias_hh_l{layer}"] = (gate_width,)
    return shapes


def validate_weights(
    path: Path, weights: Weights, expected_shapes: Shapes, supported_model: str
) -> None:
    # Ignoring a tensor would silently give the results of a different network.
    if unexpected_names := sorted(weights.keys() - expected_shapes.keys()):
        raise StimlabError(
            f"{path.name} has weights that stimlab cannot run: {', '.join(unexpected_names[:5])}. "
            f"It supports {supported_model}."
        )
    for name, shape in expected_shapes.items():
        if name not in weights:
            raise StimlabError(f"{path.name}: the weight {name} is missing.")
        if weights[name].shape != shape:
            raise StimlabError(
                f"{path.name}: {name} has the shape {weights[name].shape}, but the model's other "
                f"sizes require {shape}."
            )
        if not np.isfinite(weights[name]).all():
            raise StimlabError(
                f"{path.name}: {name} contains NaN or infinite values, so its training may have "
                "diverged. Import the other models without it."
            )
