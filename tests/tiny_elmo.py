"""A tiny ELMo with random weights in AllenNLP's format, and its forward pass in float64."""

import json
import shutil

import numpy as np
import pyfive
from scipy.special import expit

from tests.paths import ROOT

WEIGHTS_PATH = ROOT / "tests/data/tiny_elmo.hdf5"
OPTIONS = {
    "lstm": {
        "use_skip_connections": True,
        "n_layers": 2,
        "dim": 10,
        "projection_dim": 6,
        "cell_clip": 1,
        "proj_clip": 1.5,
    },
    "char_cnn": {
        "embedding": {"dim": 3},
        "filters": [[1, 4], [3, 5]],
        "n_highway": 1,
        "max_characters_per_token": 12,
        "activation": "tanh",
    },
}


def _get_scope(direction, layer):
    return f"RNN_{direction}/RNN/MultiRNNCell/Cell{layer}/LSTMCell"


def save_model(directory):
    """Write weights.hdf5 and options.json, and return the weights in float64."""
    shutil.copy(WEIGHTS_PATH, directory / "weights.hdf5")
    (directory / "options.json").write_text(json.dumps(OPTIONS))
    weights = {}
    with pyfive.File(WEIGHTS_PATH) as file:
        file.visititems(weights.__setitem__)
        return {
            name.lstrip("/"): node[...].astype(float)
            for name, node in weights.items()
            if isinstance(node, pyfive.Dataset)
        }


def compute_states(weights, words):
    """Return (3 layers, words, width) for one sentence."""
    spellings = [[256], *(list(word.encode()[:10]) for word in words), [257]]
    vectors = np.array([_encode_word(weights, spelling) for spelling in spellings])
    forward = _run_stack(weights, 0, vectors)
    backward = _run_stack(weights, 1, vectors[::-1])[:, ::-1]
    return np.concatenate([forward, backward], 2)[:, 1:-1]


def _encode_word(weights, spelling):
    characters = weights["char_embed"][[258, *spelling, 259, *[260] * (10 - len(spelling))]]
    features = []
    for index, (width, _) in enumerate(OPTIONS["char_cnn"]["filters"]):
        kernel = weights[f"CNN/W_cnn_{index}"][0]
        outputs = [
            np.tensordot(characters[start : start + width], kernel) for start in range(13 - width)
        ]
        features += list(np.tanh(np.max(outputs, 0) + weights[f"CNN/b_cnn_{index}"]))
    gate = expit(features @ weights["CNN_high_0/W_carry"] + weights["CNN_high_0/b_carry"])
    transformed = features @ weights["CNN_high_0/W_transform"] + weights["CNN_high_0/b_transform"]
    features = gate * transformed.clip(0) + (1 - gate) * features
    return features @ weights["CNN_proj/W_proj"] + weights["CNN_proj/b_proj"]


def _run_stack(weights, direction, vectors):
    layers = [vectors]
    for layer in range(2):
        scope = _get_scope(direction, layer)
        hidden = np.zeros(6)
        cell = np.zeros(10)
        outputs = []
        for vector in layers[-1]:
            gates = np.r_[vector, hidden] @ weights[f"{scope}/W_0"] + weights[f"{scope}/B"]
            input_gate, candidate, forget_gate, output_gate = np.split(gates, 4)
            cell = expit(forget_gate + 1) * cell + expit(input_gate) * np.tanh(candidate)
            cell = cell.clip(-1, 1)
            hidden = (expit(output_gate) * np.tanh(cell) @ weights[f"{scope}/W_P_0"]).clip(
                -1.5, 1.5
            )
            outputs.append(hidden + vector if layer else hidden)
        layers.append(outputs)
    return np.array(layers)
