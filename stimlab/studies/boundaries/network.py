"""The simple recurrent network: 24 words -> 10 -> 70, with 70 of context -> 10 -> 24 words.

Its weights are updated after each of about a million words. At this size torch's overhead would be
most of each step, so backpropagation is written in numpy.
"""

from collections.abc import Hashable, Iterable
from itertools import pairwise

import numpy as np
from numpy.random import Generator
from scipy.linalg.blas import dger
from scipy.special import expit

from stimlab.models.sequences import Floats, Ints
from stimlab.studies.boundaries.grammar import FULL_STOP_TOKEN, VOCABULARY

BOTTLENECK_SIZE = 10
_HIDDEN_SIZE = 70
_INITIAL_ACTIVATION = 0.5  # the output of a logistic unit whose input is 0
_PROBABILITY_TOLERANCE = 0.1


def initialize_weights(rng: Generator, *shape: int) -> Floats:
    """Return uniform weights (..., units, inputs), scaled so that no unit starts saturated."""
    limit = shape[-1] ** -0.5
    return rng.uniform(-limit, limit, shape)


class SimpleRecurrentNetwork:
    def __init__(self, rng: Generator, resets_context: bool) -> None:
        self.resets_context = resets_context  # after each full stop
        self.embedding = initialize_weights(rng, BOTTLENECK_SIZE, len(VOCABULARY)).T.copy()
        # Each layer's input ends in a constant 1, whose weights are the biases.
        shapes = [
            (_HIDDEN_SIZE, BOTTLENECK_SIZE + _HIDDEN_SIZE + 1),
            (BOTTLENECK_SIZE, _HIDDEN_SIZE + 1),
            (len(VOCABULARY), BOTTLENECK_SIZE + 1),
        ]
        self.weights = [initialize_weights(rng, *shape) for shape in shapes]
        self._layer_inputs = [np.ones(input_size) for _, input_size in shapes]
        # Views, so that each layer writes directly into the next layer's input.
        self._word_code = self._layer_inputs[0][:BOTTLENECK_SIZE]
        self._context = self._layer_inputs[0][BOTTLENECK_SIZE:-1]
        self._state = self._layer_inputs[1][:-1]
        self._output_bottleneck = self._layer_inputs[2][:-1]
        self._state[:] = _INITIAL_ACTIVATION

    @property
    def word_codes(self) -> Floats:
        """Each word's activations in the input bottleneck: (words, BOTTLENECK_SIZE)."""
        return np.asarray(expit(self.embedding))

    def run_sequence(self, tokens: Ints) -> tuple[Floats, Floats]:
        """Reset the state, and return the states (tokens, 70) and predictions (tokens, 24)."""
        self._state[:] = _INITIAL_ACTIVATION
        states = np.empty((len(tokens), _HIDDEN_SIZE))
        predictions = np.empty((len(tokens), len(VOCABULARY)))
        token_pairs = pairwise([FULL_STOP_TOKEN, *tokens.tolist()])
        for index, (previous_token, token) in enumerate(token_pairs):
            predictions[index] = self._forward(previous_token, token)
            states[index] = self._state
        return states, predictions

    def train_epoch(self, tokens: Ints, learning_rate: float) -> None:
        """Run SGD on each next word's cross-entropy, with no gradient through the context."""
        stream = tokens.tolist()
        reversed_layers = list(zip(self.weights, self._layer_inputs, strict=True))[::-1]
        token_triples = zip([FULL_STOP_TOKEN, *stream], stream, stream[1:], strict=False)
        for previous_token, token, next_token in token_triples:
            gradient = self._forward(previous_token, token)
            gradient[next_token] -= 1
            for weights, inputs in reversed_layers:
                input_gradient = gradient.dot(weights) * (inputs - inputs * inputs)
                # weights -= learning_rate * outer(gradient, inputs), in place and much faster.
                dger(-learning_rate, inputs, gradient, 1, 1, weights.T, 1, 1, 1)
                gradient = input_gradient[:-1]
            self.embedding[token] -= learning_rate * gradient[:BOTTLENECK_SIZE]

    def _forward(self, previous_token: int, token: int) -> Floats:
        if self.resets_context and previous_token == FULL_STOP_TOKEN:
            self._context[:] = _INITIAL_ACTIVATION
        else:
            self._context[:] = self._state
        # The second argument of expit is its output array.
        expit(self.embedding[token], self._word_code)
        expit(self.weights[0].dot(self._layer_inputs[0]), self._state)
        expit(self.weights[1].dot(self._layer_inputs[1]), self._output_bottleneck)
        prediction: Floats = expit(self.weights[2].dot(self._layer_inputs[2]))
        return prediction


def compute_prediction_accuracy(
    predictions: Floats, tokens: Ints, context_keys: Iterable[Hashable]
) -> float:
    """Return the share of `predictions` that are within 0.1 of every transition probability.

    The probabilities are counted in `tokens`, over positions with equal `context_keys`.
    """
    ids_by_key: dict[Hashable, int] = {}
    context_ids = np.array([ids_by_key.setdefault(key, len(ids_by_key)) for key in context_keys])
    context_ids = context_ids[:-1]  # the last token has no successor
    counts = np.zeros((len(ids_by_key), len(VOCABULARY)))
    np.add.at(counts, (context_ids, tokens[1:]), 1)
    probabilities = counts[context_ids] / counts[context_ids].sum(1, keepdims=True)
    is_close = np.abs(predictions[:-1] - probabilities) <= _PROBABILITY_TOLERANCE
    return float(is_close.all(1).mean())
