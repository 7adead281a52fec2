"""Choose how the engine runs a transformer, by comparing it with the library in float64."""

from dataclasses import replace
from functools import partial
from itertools import chain, product
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from stimlab.errors import StimlabError
from stimlab.models.engine.batch import Batch
from stimlab.models.engine.huggingface import enable_float64
from stimlab.models.engine.inference import score_batch
from stimlab.models.engine.network import ScoringOptions
from stimlab.models.engine.thread_pool import run_single_threaded
from stimlab.models.engine.transformer import TRANSFORMER_CLASSES
from stimlab.models.families import get_family
from stimlab.models.manifest import TransformerConfig
from stimlab.models.sequences import Floats, Sequences
from stimlab.models.store import Weights
from stimlab.models.tokenizers.subword import ENDS_TEXT, STARTS_WORD, SubwordTokenizer

# They share a prefix, so a model that ignores the tree's mask or its positions fails.
_TEXTS = ("The man saw it.", "The man saw a dog in the park.", "A dog ran home.")
# Prefixes use the tree's mask even if local attention is narrow, and show any look-ahead.
_PREFIX_LENGTH = 3
_FLOAT32_TOLERANCE_BITS = 0.0002
_FLOAT64_TOLERANCE_BITS = 0.001


class _Reference(NamedTuple):
    """The library's values in bits, for each token after a start token."""

    surprisal: Floats
    corrected_surprisal: Floats  # equal to `surprisal` where the correction does not apply


def select_computation(
    model: Any, architecture: TransformerConfig, weights: Weights, tokenizer: SubwordTokenizer
) -> TransformerConfig:
    """Return `architecture` with the fastest settings at which the engine matches `model`.

    `model` is left computing in float64.
    """
    texts = [tokenizer.encode_words(text.split())[: architecture.window - 1] for text in _TEXTS]
    enable_float64(model)
    batches = [texts]
    predict_tokens = partial(_predict_tokens, model, architecture, tokenizer)
    predictions = run_single_threaded(lambda: list(map(predict_tokens, texts)))
    if get_family(architecture).is_autoregressive:
        batches.append([text[:_PREFIX_LENGTH] for text in texts])
        predictions += [values[:_PREFIX_LENGTH] for values in predictions]
    references = [
        _compute_reference(values, architecture, tokenizer, text)
        for values, text in zip(predictions, chain(*batches), strict=True)
    ]
    expected = _Reference(*map(np.concatenate, zip(*references, strict=True)))
    if not np.isfinite(expected.corrected_surprisal).all():
        raise StimlabError("it returns NaN or infinite values, so its weights may be damaged.")

    for library_forward, float64 in product((False, True), repeat=2):
        candidate = replace(architecture, library_forward=library_forward, float64=float64)
        try:
            error_bits = _measure_error(candidate, weights, tokenizer, batches, expected)
        except Exception:  # a model can reject the tree's mask with any type of exception
            if library_forward:
                raise
            continue
        if error_bits <= (_FLOAT64_TOLERANCE_BITS if float64 else _FLOAT32_TOLERANCE_BITS):
            return candidate
    raise StimlabError(
        f"stimlab does not compute {architecture.kind} models correctly: its surprisal differs "
        f"from the transformers library's by {error_bits:.2g} bits, and the limit is "
        f"{_FLOAT64_TOLERANCE_BITS}."
    )


def _measure_error(
    architecture: TransformerConfig,
    weights: Weights,
    tokenizer: SubwordTokenizer,
    batches: list[list[list[int]]],
    expected: _Reference,
) -> float:
    """Return the engine's largest error in bits, without and with the boundary correction."""
    network = TRANSFORMER_CLASSES[architecture.family](
        architecture, weights, tokenizer, torch.device("cpu"), prepack=False
    )
    layers = range(architecture.layers + 1)

    def compute_surprisal(texts: list[list[int]], boundary_correction: bool) -> Floats:
        stimuli = Sequences.from_lists(texts)
        batch = Batch(stimuli, baselines=(stimuli,))  # so that the states of each layer are read
        options = ScoringOptions(layers, boundary_correction=boundary_correction)
        # Several threads could each get one text, which would not test the tree's mask.
        scores = run_single_threaded(lambda: score_batch(network, batch, options))
        return scores.measures["surprisal"][stimuli.get_positions_in_sequence() > 0, 0]

    actual = np.array(
        [
            np.concatenate([compute_surprisal(texts, is_corrected) for texts in batches])
            for is_corrected in (False, True)
        ]
    )
    return float(np.abs(actual - expected).max())


def _predict_tokens(
    model: Any, architecture: TransformerConfig, tokenizer: SubwordTokenizer, text: list[int]
) -> Tensor:
    """Return log probabilities (positions, vocabulary), from the position after the start token."""
    if get_family(architecture).is_autoregressive:
        logits: Tensor = model(torch.tensor([text]), use_cache=False).logits[0]
    else:
        rows = torch.arange(len(text) - 1)
        masked_copies = torch.tensor([*text, tokenizer.special_tokens.end]).repeat(len(rows), 1)
        masked_copies[rows, rows + 1] = tokenizer.special_tokens.mask
        logits = model(masked_copies).logits[rows, rows + 1]
    return logits.double().log_softmax(1)


def _compute_reference(
    log_probabilities: Tensor,
    architecture: TransformerConfig,
    tokenizer: SubwordTokenizer,
    text: list[int],
) -> _Reference:
    surprisal = -log_probabilities[range(len(text) - 1), text[1:]]
    corrected = surprisal
    if get_family(architecture).supports_boundary_correction and tokenizer.marks_spaces:
        corrected = surprisal + _compute_correction(log_probabilities, tokenizer, text)
    return _Reference(surprisal.numpy() / np.log(2), corrected.numpy() / np.log(2))


def _compute_correction(
    log_probabilities: Tensor, tokenizer: SubwordTokenizer, text: list[int]
) -> Tensor:
    """Return the nats that the boundary correction adds to each token after the start token."""
    groups = torch.from_numpy(tokenizer.get_token_groups(log_probabilities.shape[1]))
    has_space = groups == STARTS_WORD
    is_end = groups == ENDS_TEXT
    end_costs = -log_probabilities[:, has_space | is_end].logsumexp(1)
    end_costs[:-1] *= has_space[text[1:]]
    if not has_space[text[1]]:
        end_costs[0] = -log_probabilities[0, ~has_space].logsumexp(0)
    return end_costs.diff()
