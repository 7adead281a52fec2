"""A model's analogue of priming: a gradient step on one prime, or on each text of a list.

The gradient of the output weights is as large as they are, but it is the product of two thin
matrices: the errors (tokens, vocabulary) and the states (tokens, width). Only those are stored.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, linear

from stimlab.models.engine.inference import Float32Array, check_finite
from stimlab.models.engine.kernels.cpu import Linear
from stimlab.models.engine.recurrent import dequantize_weights, get_layer_weights, run_torch_rnn
from stimlab.models.engine.softmax import ProgressCallback
from stimlab.models.engine.thread_pool import map_parallel
from stimlab.models.families import ADAPTATION_MAX_GRADIENT_NORM
from stimlab.models.manifest import RecurrentConfig
from stimlab.models.sequences import Ints, Sequences
from stimlab.models.store import Weights


class _WeightUpdate(NamedTuple):
    """The result of one gradient step on a prime."""

    input_tokens: Tensor  # the distinct tokens of the prime
    embedding_updates: Tensor  # the change in their embeddings through the input
    # The output weights change by errors.T @ states, and their bias by errors.sum(0).
    errors: Tensor
    states: Tensor
    recurrent_weights: list[Tensor]  # after the step, including any projection
    surprisal: Tensor  # of each token of the prime, before the step


class Adapter:
    """Holds a model's stored weights, which it never changes."""

    def __init__(
        self, architecture: RecurrentConfig, weights: Weights, device: torch.device
    ) -> None:
        self.architecture = architecture
        self._device = device
        self._tensors = dequantize_weights(weights, device)

    def compute_surprisal(
        self,
        stimuli: Sequences,
        primes: Sequences,
        learning_rate: float,
        progress_callback: ProgressCallback,
    ) -> Float32Array:
        """Return each token's surprisal (tokens, 1) after a step on its stimulus's prime."""
        model = self._frozen_model
        stimuli_by_prime = defaultdict[tuple[int, ...], list[int]](list)
        for index, prime in enumerate(np.split(primes.tokens, primes.starts[1:])):
            stimuli_by_prime[tuple(prime.tolist())].append(index)
        texts = self._split_texts(stimuli)
        surprisals = {}

        def adapt_to_prime(prime: tuple[int, ...]) -> None:
            update = model.compute_update(torch.tensor(prime, device=self._device), learning_rate)
            for index in stimuli_by_prime[prime]:
                surprisals[index] = model.score_text(update, texts[index])
                progress_callback()

        self._run_tasks(adapt_to_prime, list(stimuli_by_prime))
        return _join_surprisals(surprisals, stimuli)

    def compute_list_surprisal(
        self,
        stimuli: Sequences,
        list_indices: Ints,
        learning_rate: float,
        progress_callback: ProgressCallback,
    ) -> Float32Array:
        """Return each token's surprisal (tokens, 1) after steps on its list's earlier texts."""
        stimuli_by_list = defaultdict[int, list[int]](list)
        for index, list_index in enumerate(list_indices.tolist()):
            stimuli_by_list[list_index].append(index)
        # Participants who read the same texts in the same order share one computation.
        contents = [tokens.tobytes() for tokens in np.split(stimuli.tokens, stimuli.starts[1:])]
        equal_lists = defaultdict[tuple[bytes, ...], list[list[int]]](list)
        for indices in stimuli_by_list.values():
            equal_lists[tuple(contents[index] for index in indices)].append(indices)
        texts = self._split_texts(stimuli)
        surprisals: dict[int, Tensor] = {}

        def adapt_down_list(lists: list[list[int]]) -> None:
            tensors = {name: tensor.clone() for name, tensor in self._tensors.items()}
            model = _AdaptableModel(self.architecture, tensors, is_frozen=False)
            for indices in zip(*lists, strict=True):
                update = model.compute_update(texts[indices[0]], learning_rate)
                surprisals.update(dict.fromkeys(indices, update.surprisal))
                if len(update.surprisal) > 1:  # an empty text teaches nothing
                    model.apply_update(update)
                progress_callback()

        self._run_tasks(adapt_down_list, list(equal_lists.values()))
        return _join_surprisals(surprisals, stimuli)

    @cached_property
    def _frozen_model(self) -> "_AdaptableModel":
        return _AdaptableModel(self.architecture, self._tensors, is_frozen=True)

    def _split_texts(self, stimuli: Sequences) -> Sequence[Tensor]:
        tokens = torch.as_tensor(stimuli.tokens.astype(np.int64), device=self._device)
        return tuple(tokens.split(stimuli.lengths.tolist()))

    def _run_tasks[Task](self, function: Callable[[Task], None], tasks: list[Task]) -> None:
        def run_task(task: Task) -> None:
            with torch.inference_mode(False), torch.no_grad():
                function(task)

        with torch.backends.cudnn.flags(enabled=False):  # cuDNN would round to TF32
            if len(tasks) == 1:  # torch's intra-op threads share its products
                run_task(tasks[0])
            else:
                map_parallel(run_task, tasks, self._device)


class _AdaptableModel:
    """If `is_frozen`, its output weights are packed for faster products, and cannot be updated."""

    def __init__(
        self, architecture: RecurrentConfig, tensors: dict[str, Tensor], is_frozen: bool
    ) -> None:
        self._architecture = architecture
        self._embedding = tensors["embedding"]
        self._is_tied = "output" not in tensors
        self._output = tensors.get("output", self._embedding)
        self._output_bias = tensors["output_bias"]
        self._output_layer: Callable[[Tensor], Tensor] = self._compute_logits
        self._transposed_output_layer: Callable[[Tensor], Tensor] = partial(
            torch.mm, mat2=self._output
        )
        if is_frozen:
            self._output_layer = Linear(self._output, self._output_bias)
            self._transposed_output_layer = Linear(self._output.T)
        self._recurrent_weights = [
            weight
            for layer_index in range(architecture.layers)
            for weight in get_layer_weights(tensors, layer_index)
        ]
        if "projection" in tensors:
            self._recurrent_weights.append(tensors["projection"])

    def apply_update(self, update: _WeightUpdate) -> None:
        self._output.addmm_(update.errors.T, update.states)
        self._output_bias += update.errors.sum(0)
        self._embedding.index_add_(0, update.input_tokens, update.embedding_updates)
        self._recurrent_weights = update.recurrent_weights

    def compute_update(self, prime: Tensor, learning_rate: float) -> _WeightUpdate:
        leaves = [self._embedding[prime], *self._recurrent_weights]
        leaves = [tensor.detach().requires_grad_() for tensor in leaves]
        with torch.enable_grad():
            tracked_states = self._encode_embeddings(leaves[0], leaves[1:])
        states = tracked_states.detach()
        errors = self._output_layer(states).softmax(1)
        # The last target is the <eos> that the prime starts with.
        targets = (torch.arange(len(prime), device=prime.device), prime.roll(-1))
        surprisal = -errors[targets].log2().roll(1)
        surprisal[0] = 0
        errors[targets] -= 1
        errors /= len(prime)
        input_gradient, *gradients = torch.autograd.grad(
            tracked_states, leaves, self._transposed_output_layer(errors)
        )

        input_tokens, token_indices = prime.unique(return_inverse=True)
        embedding_gradient = input_gradient.new_zeros(len(input_tokens), input_gradient.shape[1])
        embedding_gradient.index_add_(0, token_indices, input_gradient)
        # With states.T = Q R, the gradient of the output weights has the norm of R @ errors.
        reduced_gradient = torch.linalg.qr(states.T, mode="r").R @ errors
        all_gradients = [reduced_gradient, errors.sum(0), embedding_gradient, *gradients]
        squared_norm = sum(map(_compute_squared_norm, all_gradients))
        if self._is_tied:
            output_gradient = errors[:, input_tokens].T @ states
            squared_norm += 2 * float((output_gradient * embedding_gradient).sum())
        clip_factor = min(1, ADAPTATION_MAX_GRADIENT_NORM / (math.sqrt(squared_norm) + 1e-6))
        step_size = -learning_rate * clip_factor
        recurrent_weights = [
            weight.add(gradient, alpha=step_size)
            for weight, gradient in zip(self._recurrent_weights, gradients, strict=True)
        ]
        return _WeightUpdate(
            input_tokens,
            step_size * embedding_gradient,
            errors.mul_(step_size),
            states,
            recurrent_weights,
            surprisal,
        )

    def score_text(self, update: _WeightUpdate, tokens: Tensor) -> Tensor:
        is_updated = (tokens[:, None] == update.input_tokens).float()
        inputs = self._embedding[tokens] + is_updated @ update.embedding_updates
        if self._is_tied:
            inputs += update.errors[:, tokens].T @ update.states
        states = self._encode_embeddings(inputs, update.recurrent_weights)[:-1]
        if not len(states):
            return states.new_zeros(1)
        logits = self._output_layer(states).add_(update.errors.sum(0))
        logits += torch.linalg.multi_dot([states, update.states.T, update.errors])
        if self._is_tied:
            logits[:, update.input_tokens] += states @ update.embedding_updates.T
        surprisal = cross_entropy(logits, tokens[1:], reduction="none") / math.log(2)
        return torch.cat([surprisal.new_zeros(1), surprisal])

    def _compute_logits(self, states: Tensor) -> Tensor:
        """With the operands exchanged, the kernel repacks the thin one and not the weights."""
        return Linear(states, prepack=False)(self._output).T.contiguous().add_(self._output_bias)

    def _encode_embeddings(self, inputs: Tensor, weights: Sequence[Tensor]) -> Tensor:
        """Map embeddings (tokens, width) to the softmax's input."""
        layer_count = self._architecture.layers
        zeros = inputs.new_zeros(layer_count, 1, self._architecture.hidden)
        outputs, *_ = run_torch_rnn(
            self._architecture.cell, inputs[:, None], (zeros, zeros), weights[: 4 * layer_count]
        )
        projection = weights[4 * layer_count :]
        return linear(outputs[:, 0], *projection) if projection else outputs[:, 0]


def _join_surprisals(surprisals: dict[int, Tensor], stimuli: Sequences) -> Float32Array:
    values = torch.cat([surprisals[index] for index in range(len(stimuli))])[:, None].cpu().numpy()
    check_finite("adapted_surprisal", values, stimuli)
    return values


def _compute_squared_norm(values: Tensor) -> float:
    """Torch's `norm` accumulates in one long float32 sum, which loses digits."""
    return float(values.flatten().dot(values.flatten()))
