"""Plain PyTorch: the baseline for speed, and in float64 the self-test's reference for accuracy."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from stimlab.models.engine.recurrent import dequantize_weights
from stimlab.models.families import ADAPTATION_MAX_GRADIENT_NORM
from stimlab.models.manifest import RecurrentConfig
from stimlab.models.sequences import Sequences
from stimlab.models.store import Ensemble, Weights


class PlainLSTM(nn.Module):
    def __init__(self, architecture: RecurrentConfig, weights: Weights) -> None:
        super().__init__()
        tensors = dequantize_weights(weights, torch.device("cpu"))
        self.embedding = nn.Parameter(tensors.pop("embedding"))
        self.output = nn.Parameter(tensors.pop("output")) if "output" in tensors else self.embedding
        self.output_bias = nn.Parameter(tensors.pop("output_bias"))
        projection = tensors.pop("projection", None)
        self.projection = None if projection is None else nn.Parameter(projection)
        sizes = (architecture.embedding, architecture.hidden, architecture.layers)
        self.lstm = nn.LSTM(*sizes, batch_first=True)
        self.lstm.load_state_dict(tensors)

    def forward(self, tokens: Tensor) -> Tensor:
        """Map `tokens` (rows, length) to logits (rows, length, vocabulary)."""
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):  # TF32 is too inaccurate
            states, _ = self.lstm(self.embedding[tokens])
        if self.projection is not None:
            states = nn.functional.linear(states, self.projection)
        return nn.functional.linear(states, self.output, self.output_bias)


def load_plain_lstms(
    ensemble: Ensemble, device: torch.device, dtype: torch.dtype = torch.float32
) -> list[nn.Module]:
    architecture = ensemble.manifest.architecture
    assert isinstance(architecture, RecurrentConfig)
    return [
        PlainLSTM(architecture, ensemble.load_weights(model)).to(device, dtype)
        for model in ensemble.manifest.models
    ]


@torch.inference_mode()
def score_padded_batches(
    models: Sequence[nn.Module], stimuli: Sequences, batch_size: int
) -> dict[str, np.ndarray]:
    """Return "surprisal" and "entropy" (tokens, models), by a full log_softmax of each batch."""
    device = next(models[0].parameters()).device
    results = []
    for start in range(0, len(stimuli), batch_size):
        batch = stimuli.take(np.arange(start, min(start + batch_size, len(stimuli))))
        is_token = np.arange(batch.lengths.max()) < batch.lengths[:, None]
        padded_tokens = np.zeros(is_token.shape, np.int64)
        padded_tokens[is_token] = batch.tokens
        tokens = torch.from_numpy(padded_tokens).to(device)
        values = torch.stack([_score_padded_batch(model, tokens) for model in models], -1)
        results.append(values.cpu().numpy()[:, is_token])
    surprisal, entropy = np.concatenate(results, 1) / math.log(2)
    return {"surprisal": surprisal, "entropy": entropy}


def _score_padded_batch(model: nn.Module, tokens: Tensor) -> Tensor:
    log_probabilities = model(tokens).log_softmax(-1)
    entropy = -(log_probabilities.exp() * log_probabilities).sum(-1)
    surprisal = -log_probabilities[:, :-1].gather(2, tokens[:, 1:, None])[..., 0]
    return torch.stack([nn.functional.pad(surprisal, (1, 0)), entropy])


def adapt_down_list(model: nn.Module, texts: Sequences, learning_rate: float) -> np.ndarray:
    """Return each token's surprisal before a step on its text. This changes `model`."""
    parameters = list(model.parameters())
    optimizer = torch.optim.SGD(parameters, learning_rate)
    results = []
    for text in np.split(texts.tokens.astype(np.int64), texts.starts[1:]):
        tokens = torch.from_numpy(text).to(parameters[0].device)
        # The last target is the <eos> that the text starts with.
        losses = nn.functional.cross_entropy(
            model(tokens[None])[0], tokens.roll(-1), reduction="none"
        )
        optimizer.zero_grad()
        losses.mean().backward()
        nn.utils.clip_grad_norm_(parameters, ADAPTATION_MAX_GRADIENT_NORM)
        optimizer.step()
        results += [0, *losses[:-1].tolist()]
    return np.array(results) / math.log(2)
