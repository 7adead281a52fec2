"""The interface that every model family implements."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from stimlab.models.engine.batch import Batch
from stimlab.models.engine.softmax import ProgressCallback, Softmax
from stimlab.models.manifest import (
    ModelConfig,
)
from stimlab.models.sequences import Ints, Sequences

Similarity = Literal["pearson", "cosine"]
EngineName = Literal["portable", "stacked", "fused"]


@dataclass(frozen=True)
class ScoringOptions:
    layers: Sequence[int] = ()  # 0 is the word embeddings; the default is the top layer
    similarity: Similarity = "pearson"
    boundary_correction: bool = True
    learning_rate: float = 20  # of adaptation
    start_token: bool = True  # whether each text begins with one


class HiddenStates(NamedTuple):
    layers: list[Tensor]  # each (rows, models, width)
    token_rows: Tensor  # the row of each token of `Batch.texts`


class Predictions(NamedTuple):
    """What determines the distribution at each of `Batch.prediction_positions`."""

    states: Tensor  # (positions, models, width): the softmax's input
    log_partition: Tensor  # (positions, models), in bits


class NetworkOutput(NamedTuple):
    surprisal: Tensor  # (stimulus tokens, models); 0 for a first token, which is not predicted
    entropy: Tensor  # (stimulus tokens, models), after each token
    hidden_states: HiddenStates
    predictions: Predictions | None
    # (stimulus tokens, models, groups), after each token, if the boundary correction applies.
    group_probabilities: Tensor | None = None


class Network(ABC):
    """One model, or several models of one architecture that are computed together."""

    engine: EngineName = "portable"
    model_count = 1
    is_data_parallel = False  # whether each CPU thread should score its own part of a batch
    architecture: ModelConfig
    device: torch.device
    softmax: Softmax

    @abstractmethod
    def run_forward_pass(
        self,
        batch: Batch,
        layers: Sequence[int],
        boundary_correction: bool,
        progress_callback: ProgressCallback,
    ) -> NetworkOutput:
        """Score the stimuli of `batch`, and return the states of `layers` for all its texts."""

    @abstractmethod
    def compute_hidden_states(
        self, batch: Batch, layers: Sequence[int], progress_callback: ProgressCallback
    ) -> HiddenStates:
        """Return the states of `layers` without the cost of the softmax."""

    def encode_gaps(
        self, texts: Sequences, positions: Ints, progress_callback: ProgressCallback
    ) -> Tensor:
        """Return the softmax's input (texts, models, width) for one position of each text.

        The token at that position is ignored.
        """
        raise NotImplementedError

    def to_tensor(self, indices: Ints) -> Tensor:
        return torch.from_numpy(np.array(indices, np.int64)).to(self.device, non_blocking=True)
