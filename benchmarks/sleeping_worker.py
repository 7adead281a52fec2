"""A worker that sleeps instead of scoring, so that many can run on a small machine."""

import time
from typing import Any

import numpy as np

from stimlab import cli
from stimlab.models.engine.batch import Batch
from stimlab.service.jobs.shards import COST_PER_SECOND
from stimlab.workers.batches import BatchSpec
from stimlab.workers.scorer import BatchResult, Scorer

FLOPS_PER_TOKEN = 4.5e7  # approximately those of Davis & Altmann's network


def simulate_scoring(_scorer: Scorer, spec: BatchSpec, batch: Batch, *_: Any) -> BatchResult:
    values = np.ones((len(batch.stimuli.tokens), len(spec.models)), np.float32)
    time.sleep(values.size * FLOPS_PER_TOKEN / COST_PER_SECOND)
    return BatchResult({"surprisal": values, "entropy": values}, rankings=None, vectors=None)


if __name__ == "__main__":
    Scorer.run_models = simulate_scoring
    cli.main()
