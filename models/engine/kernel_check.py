"""Compare the Triton kernels on a device with the portable engine on the CPU."""

import numpy as np
import torch

from stimlab.models.engine.batch import Batch
from stimlab.models.engine.inference import score_batch
from stimlab.models.engine.recurrent import RecurrentNetwork
from stimlab.models.engine.stacked import StackedLSTM
from stimlab.models.manifest import RecurrentConfig
from stimlab.models.sequences import Sequences
from stimlab.models.store import Weights

# Every kernel runs, with several blocks and a partial last block along each axis. The logits are
# large enough that a single float16 product would exceed the tolerance.
_ARCHITECTURE = RecurrentConfig(
    "lstm", layers=2, embedding=40, hidden=72, output=40, vocabulary=2100
)
_STIMULUS_COUNT = 70
_MODEL_COUNT = 2
_TOLERANCE = 2e-4


def check_kernels(device: torch.device) -> None:
    """Raise an exception if a kernel fails to compile or to run, or if its result differs."""
    generator = np.random.default_rng(0)
    model_weights = [_generate_weights(generator) for _ in range(_MODEL_COUNT)]
    tokens = generator.integers(_ARCHITECTURE.vocabulary, size=(_STIMULUS_COUNT, 3))
    tokens[:, 0] = 0
    batch = Batch(
        Sequences.from_lists(list(tokens)), (Sequences.from_lists(list(tokens[::-1, :2])),)
    )

    stacked = StackedLSTM(_ARCHITECTURE, model_weights, _MODEL_COUNT, device)
    actual = score_batch(stacked, batch).measures
    for model_index, weights in enumerate(model_weights):
        portable = RecurrentNetwork(_ARCHITECTURE, weights, torch.device("cpu"))
        for measure, expected in score_batch(portable, batch).measures.items():
            error = np.abs(actual[measure][:, model_index] - expected[:, 0]).max()
            if not error <= _TOLERANCE:
                raise ArithmeticError(
                    f"{measure} differs from the CPU's by {error:.2g}; the limit is {_TOLERANCE}"
                )


def _generate_weights(generator: np.random.Generator) -> Weights:
    gate_count = 4 * _ARCHITECTURE.hidden
    shapes: dict[str, tuple[int, ...]] = {
        "embedding": (_ARCHITECTURE.vocabulary, _ARCHITECTURE.embedding),
        "projection": (_ARCHITECTURE.output, _ARCHITECTURE.hidden),
        "output_bias": (_ARCHITECTURE.vocabulary,),
    }
    for layer, input_width in enumerate([_ARCHITECTURE.embedding, _ARCHITECTURE.hidden]):
        shapes[f"weight_ih_l{layer}"] = (gate_count, input_width)
        shapes[f"weight_hh_l{layer}"] = (gate_count, _ARCHITECTURE.hidden)
        shapes[f"bias_ih_l{layer}"] = (gate_count,)
        shapes[f"bias_hh_l{layer}"] = (gate_count,)
    return {
        name: generator.normal(0, 0.5, shape).astype(np.float32) for name, shape in shapes.items()
    }
