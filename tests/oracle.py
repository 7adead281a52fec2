"""A float64 reference implementation of recurrent language models, independent of the engine."""

import numpy as np

from stimlab.models.manifest import GATES, RecurrentConfig


def random_model(seed, cell="lstm", layers=2, embedding=7, hidden=9, words=40, output=None):
    """Return a configuration and random weights. `output` adds a projection to that width."""
    generator = np.random.default_rng(seed)
    gate_width = GATES[cell] * hidden
    output_size = output or hidden
    shapes = {"embedding": (words, embedding), "output_bias": (words,)}
    if output_size != embedding:
        shapes["output"] = (words, output_size)
    if output:
        shapes["projection"] = (output, hidden)
    for layer in range(layers):
        shapes[f"weight_ih_l{layer}"] = (gate_width, embedding if layer == 0 else hidden)
        shapes[f"weight_hh_l{layer}"] = (gate_width, hidden)
        shapes[f"bias_ih_l{layer}"] = (gate_width,)
        shapes[f"bias_hh_l{layer}"] = (gate_width,)
    weights = {}
    for name, shape in shapes.items():
        scale = 0.6 / np.sqrt(shape[1]) if name.startswith("weight") else 1
        weights[name] = generator.normal(0, scale, shape).astype(np.float32)
    return RecurrentConfig(cell, layers, embedding, hidden, output_size, words), weights


def read(architecture, weights, tokens):
    """Return each token's surprisal, the entropy after it, and states (tokens, layers, hidden)."""
    return _run_model(architecture, weights, tokens)[:3]


def predict_next(architecture, weights, tokens):
    """Return the probability of every token after `tokens`."""
    return 2 ** _run_model(architecture, weights, tokens)[3]


def similarity(first_vector, second_vector, metric="pearson"):
    if metric == "pearson":
        return np.corrcoef(first_vector, second_vector)[0, 1]
    dot_product = first_vector @ second_vector
    return dot_product / np.linalg.norm(first_vector) / np.linalg.norm(second_vector)


def _run_model(architecture, stored_weights, tokens):
    weights = {name: array.astype(np.float64) for name, array in stored_weights.items()}
    embedding = weights["embedding"] * weights.get("embedding_scale", np.ones(1))[:, None]
    hidden_states = np.zeros((architecture.layers, architecture.hidden))
    cell_states = np.zeros_like(hidden_states)
    surprisals = []
    entropies = []
    state_history = []
    log_probabilities = None
    for token in tokens:
        surprisals.append(0 if log_probabilities is None else -log_probabilities[token])
        activations = embedding[token]
        for layer in range(architecture.layers):
            hidden_states[layer], cell_states[layer] = _step_cell(
                architecture.cell,
                weights[f"weight_ih_l{layer}"] @ activations + weights[f"bias_ih_l{layer}"],
                weights[f"weight_hh_l{layer}"] @ hidden_states[layer]
                + weights[f"bias_hh_l{layer}"],
                hidden_states[layer],
                cell_states[layer],
            )
            activations = hidden_states[layer]
        if "projection" in weights:
            activations = weights["projection"] @ activations
        logits = weights.get("output", embedding) @ activations + weights["output_bias"]
        log_probabilities = (logits - np.logaddexp.reduce(logits)) / np.log(2)
        entropies.append(-(2**log_probabilities * log_probabilities).sum())
        state_history.append(hidden_states.copy())
    return np.array(surprisals), np.array(entropies), np.array(state_history), log_probabilities


def _step_cell(cell, input_gates, hidden_gates, hidden_state, cell_state):
    """Return the next hidden state and cell state. Only an LSTM uses the cell state."""
    if cell == "lstm":
        input_gate, forget_gate, candidate, output_gate = np.split(input_gates + hidden_gates, 4)
        cell_state = _sigmoid(forget_gate) * cell_state + _sigmoid(input_gate) * np.tanh(candidate)
        return _sigmoid(output_gate) * np.tanh(cell_state), cell_state
    if cell == "gru":
        input_reset, input_update, input_candidate = np.split(input_gates, 3)
        hidden_reset, hidden_update, hidden_candidate = np.split(hidden_gates, 3)
        reset_gate = _sigmoid(input_reset + hidden_reset)
        update_gate = _sigmoid(input_update + hidden_update)
        candidate = np.tanh(input_candidate + reset_gate * hidden_candidate)
        return (1 - update_gate) * candidate + update_gate * hidden_state, cell_state
    if cell == "rnn_tanh":
        return np.tanh(input_gates + hidden_gates), cell_state
    return np.maximum(input_gates + hidden_gates, 0), cell_state


def _sigmoid(values):
    return 1 / (1 + np.exp(-values))
