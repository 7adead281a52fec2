"""The batch shape, data order and learning rate schedule of a training run."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from stimlab.models.sequences import Ints
from stimlab.models.training.config import TrainingConfig

BPTT_LENGTH = 32  # the tokens per sequence in one step of backpropagation through time
_MAX_BATCH_SIZE = 48
_MAX_STEPS_PER_BATCH = 32
_MIN_STEPS_PER_EPOCH = 100
_MIN_BATCHES_PER_EPOCH = 8
_MAX_WARMUP_STEPS = 60
_DECAY_START_FRACTION = 0.3


@dataclass(frozen=True)
class TrainingSchedule:
    """Each sequence of a batch starts at a sentence with a zero state, as a stimulus does.

    A batch takes `steps_per_batch` optimizer steps, and the LSTM's state is carried between them.
    """

    batch_size: int
    steps_per_batch: int
    batches_per_epoch: int
    batch_count: int

    @classmethod
    def from_config(cls, config: TrainingConfig, corpus_token_count: int) -> Self:
        # A small corpus gets small batches, or an epoch would have too few steps to learn from.
        batch_size = corpus_token_count // (_MIN_STEPS_PER_EPOCH * BPTT_LENGTH)
        batch_size = min(_MAX_BATCH_SIZE, max(2, batch_size))
        steps_per_batch = corpus_token_count // (_MIN_BATCHES_PER_EPOCH * batch_size * BPTT_LENGTH)
        steps_per_batch = min(_MAX_STEPS_PER_BATCH, max(1, steps_per_batch))
        tokens_per_batch = batch_size * steps_per_batch * BPTT_LENGTH
        batches_per_epoch = max(1, corpus_token_count // tokens_per_batch)
        batch_count = batches_per_epoch * config.epochs
        if config.tokens:
            batch_count = min(batch_count, math.ceil(config.tokens / tokens_per_batch))
        return cls(batch_size, steps_per_batch, batches_per_epoch, batch_count)

    @property
    def sequence_length(self) -> int:
        return self.steps_per_batch * BPTT_LENGTH

    def get_learning_rate_scale(self, step: int) -> float:
        """Return a factor that warms up linearly, stays at 1, and then decays linearly to 0."""
        step_count = self.batch_count * self.steps_per_batch
        warmup_scale = (step + 1) / min(_MAX_WARMUP_STEPS, step_count / 10)
        decay_scale = (1 - step / step_count) / (1 - _DECAY_START_FRACTION)
        return min(1, warmup_scale, decay_scale)

    def sample_batch(
        self, tokens: Ints, sentence_starts: Ints, seed: int, batch_index: int
    ) -> Ints:
        """Return (sequence_length + 1, batch_size) tokens. The order depends on seed and epoch."""
        epoch, index_in_epoch = divmod(batch_index, self.batches_per_epoch)
        generator = np.random.default_rng([seed, epoch])
        sequence_order = generator.permutation(self.batches_per_epoch * self.batch_size)
        epoch_shift = generator.integers(len(tokens))
        epoch_offsets = (sequence_order * self.sequence_length + epoch_shift) % len(tokens)
        offsets = epoch_offsets.reshape(self.batches_per_epoch, self.batch_size)[index_in_epoch]
        starts = sentence_starts[np.searchsorted(sentence_starts, offsets, side="right") - 1]
        return tokens.take(starts + np.arange(self.sequence_length + 1)[:, None], mode="wrap")
