"""Measure the engine's accuracy and speed on one device, with the starter ensemble."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np
import torch

from stimlab.models.engine.batch import Batch
from stimlab.models.engine.inference import NonFiniteError, score_batch
from stimlab.models.engine.loader import load_ensemble
from stimlab.models.engine.network import EngineName, Network
from stimlab.models.engine.plain import load_plain_lstms, score_padded_batches
from stimlab.models.sequences import Sequences
from stimlab.models.store import BUNDLED_DIRECTORY, Store
from stimlab.models.tokenizers.word import WordTokenizer

TOLERANCE_BITS = 0.001
# Rounding errors are largest where a model is confident, as it is of these names' second halves.
_SENTENCES = (
    "<eos> she flew from sri lanka to buenos aires , hong kong and kuala lumpur .",
    "<eos> once upon a time , the president of the united states lived in new york .",
    "<eos> the horse raced past the barn fell . <eos> nobody knew why it had fallen .",
)
_CPU_ITEM_COUNT = 48
_GPU_ITEM_COUNT = 150


@dataclass(frozen=True)
class SelfTestResult:
    engine: EngineName
    max_error_bits: float  # in surprisal or entropy; infinite if the engine returned NaN
    model_count: int  # this and the following fields describe the timing
    stimulus_count: int
    seconds: float
    plain_seconds: float  # at `plain_batch_size`, the fastest of those tried
    plain_batch_size: int

    @property
    def is_accurate(self) -> bool:
        return self.max_error_bits <= TOLERANCE_BITS


def run_selftest(device: torch.device) -> SelfTestResult:
    ensemble = Store(BUNDLED_DIRECTORY).get("starter")
    tokenizer = ensemble.load_tokenizer()
    assert isinstance(tokenizer, WordTokenizer)
    networks = load_ensemble(ensemble, device)

    sentences = Sequences.from_lists([tokenizer.encode(text.split()) for text in _SENTENCES])
    stimuli = sentences + _generate_design(tokenizer, 2)
    reference_models = load_plain_lstms(ensemble, torch.device("cpu"), torch.float64)
    expected = score_padded_batches(reference_models, stimuli, 4)
    actual = _score_stimuli(networks, stimuli)
    errors = np.stack([np.abs(actual[name] - expected[name]) for name in expected])

    is_cpu = device.type == "cpu"
    design = _generate_design(tokenizer, _CPU_ITEM_COUNT if is_cpu else _GPU_ITEM_COUNT)
    # One network keeps a slow CPU within a minute. A stacked network holds all models.
    plain_models = load_plain_lstms(ensemble, device)[: networks[0].model_count]
    plain_seconds, plain_batch_size = min(
        (_time_call(partial(score_padded_batches, plain_models, design, batch_size)), batch_size)
        for batch_size in ([32] if is_cpu else [32, 150, len(design)])
    )
    return SelfTestResult(
        engine=networks[0].engine,
        model_count=len(plain_models),
        max_error_bits=float(errors.max()),
        stimulus_count=len(design),
        seconds=_time_call(partial(_score_stimuli, networks[:1], design)),
        plain_seconds=plain_seconds,
        plain_batch_size=plain_batch_size,
    )


def _score_stimuli(networks: list[Network], stimuli: Sequences) -> dict[str, np.ndarray]:
    batch = Batch(stimuli)
    try:
        results = [score_batch(network, batch).measures for network in networks]
    except NonFiniteError:
        return dict.fromkeys(["surprisal", "entropy"], np.array(np.inf))
    return {name: np.concatenate([result[name] for result in results], 1) for name in results[0]}


def _generate_design(tokenizer: WordTokenizer, item_count: int) -> Sequences:
    """Return a 2 x 2 design of random words, whose conditions share their first sentence."""
    generator = np.random.default_rng(0)
    texts = []
    for _ in range(item_count):
        agent, first_verb, noun, second_verb = map(
            tokenizer.decode_token, generator.integers(200, 6000, 4).tolist()
        )
        for connective, determiner in product(["and then", "but first"], ["the", "another"]):
            text = (
                f"<eos> the {agent} will {first_verb} the {noun} . "
                f"<eos> {connective} , she will {second_verb} {determiner} {noun} ."
            )
            texts.append(tokenizer.encode(text.split()))
    return Sequences.from_lists(texts)


def _time_call(function: Callable[[], object]) -> float:
    """Return the shortest of up to five calls, which stop once they have taken two seconds."""
    durations: list[float] = []
    while len(durations) < 5 and sum(durations) < 2:
        start = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start)
    return min(durations)
