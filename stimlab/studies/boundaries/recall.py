"""The recall probe, for both the simple recurrent network and ensembles."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.optimize import linear_sum_assignment
from scipy.special import expit

from stimlab.models.sequences import Bools, Floats, Ints
from stimlab.studies.boundaries.network import initialize_weights

type ProgressCallback = Callable[[float], None]  # takes the share of the work just completed

_HIDDEN_SIZE = 40
_LEARNING_RATE = 0.01
_MOMENTUM = 0.9
_HEARD_FOIL_PENALTY = 1e3


class RecallScores(NamedTuple):
    """Each field is (networks, trials, questions)."""

    is_correct: Bools
    error: Floats  # the mean squared error, a proxy for response time


class RecallNetworks:
    """A batch of independent networks, each with a yes unit and a no unit per question."""

    def __init__(
        self, rng: Generator, network_count: int, input_size: int, question_count: int = 1
    ) -> None:
        self._rng = rng
        # Each layer's input ends in a constant 1, whose weights are the biases.
        shapes = [(_HIDDEN_SIZE, input_size + 1), (2 * question_count, _HIDDEN_SIZE + 1)]
        self.weights = [
            initialize_weights(rng, network_count, *shape).astype(np.float32) for shape in shapes
        ]
        self._velocities = [np.zeros_like(weights) for weights in self.weights]

    def train(
        self, inputs: Floats, answers: Bools, epoch_count: int, progress_callback: ProgressCallback
    ) -> None:
        """Run SGD, one trial per step.

        `inputs` is (networks, trials, input size), and `answers` is (networks, trials, questions).
        """
        inputs = _append_bias_input(inputs)
        targets = _encode_answers(answers)
        network_indices, trial_indices = np.indices(inputs.shape[:2])
        for _ in range(epoch_count):
            # With one shared order, the last few trials would give every network the same bias.
            order = (network_indices, self._rng.permuted(trial_indices, axis=1))
            inputs = inputs[order]
            targets = targets[order]
            for step in range(inputs.shape[1]):
                self._update_weights(inputs[:, step, None], targets[:, step, None])
            progress_callback(1 / epoch_count)

    def score(self, inputs: Floats, answers: Bools) -> RecallScores:
        """Score each response. It is correct if only the unit of the answer is above 0.5."""
        _, outputs = self._forward(_append_bias_input(inputs))
        residuals = (outputs - _encode_answers(answers)).reshape(*answers.shape, 2).astype(float)
        is_correct = np.asarray((np.abs(residuals) < 0.5).all(-1))
        return RecallScores(is_correct, np.square(residuals).mean(-1))

    def _forward(self, inputs: Floats) -> tuple[Floats, Floats]:
        hidden = _append_bias_input(expit(inputs @ self.weights[0].mT))
        return hidden, expit(hidden @ self.weights[1].mT)

    def _update_weights(self, inputs: Floats, targets: Floats) -> None:
        """Take one momentum step on the cross-entropy. Both arrays are (networks, 1, units)."""
        hidden, outputs = self._forward(inputs)
        output_delta = _LEARNING_RATE * (targets - outputs)
        hidden_delta = (output_delta @ self.weights[1] * hidden * (1 - hidden))[..., :-1]
        deltas = (hidden_delta, output_delta)
        layers = zip(self.weights, self._velocities, deltas, (inputs, hidden), strict=True)
        for weights, velocity, delta, layer_inputs in layers:
            velocity *= _MOMENTUM
            velocity += np.einsum("ntu,nti->nui", delta, layer_inputs)
            weights += velocity


def draw_foils(targets: Ints, heard_tokens: Sequence[Ints], cell_ids: Ints, rng: Generator) -> Ints:
    """Return, for each trial, another trial's target that is not among its `heard_tokens`.

    The targets are permuted within each cell of the design. A word is therefore a foil as often as
    it is a target, and its frequency and class do not predict the answer.
    """
    is_heard = np.array([np.isin(targets, tokens) for tokens in heard_tokens])
    costs = rng.random(is_heard.shape) + _HEARD_FOIL_PENALTY * is_heard
    is_other_cell = cell_ids[:, None] != cell_ids
    trial_indices, assigned_indices = linear_sum_assignment(np.where(is_other_cell, np.inf, costs))
    # No permutation avoids a word that most trials have heard, such as "who".
    fallback_indices = (costs + is_other_cell).argmin(1)
    needs_fallback = is_heard[trial_indices, assigned_indices]
    return np.asarray(targets[np.where(needs_fallback, fallback_indices, assigned_indices)])


def _append_bias_input(values: Floats) -> Floats:
    return np.concatenate([values, np.ones_like(values[..., :1])], -1, dtype=np.float32)


def _encode_answers(answers: Bools) -> Floats:
    """One-hot encode (networks, trials, questions) as (networks, trials, 2 x questions)."""
    return np.stack([answers, ~answers], -1).reshape(*answers.shape[:2], -1).astype(np.float32)
