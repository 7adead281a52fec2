"""Similarity at the mean of an ELMo's layers, which is what Davis & Altmann's program compares.

The program averages the layers' vectors before it correlates them with the baseline's. That is not
the mean of the layers' similarities, so it is computed from a job's vectors.
"""

from itertools import batched

import numpy as np
import pandas as pd
from scipy.stats import pearsonr

from stimlab import Client, Job
from stimlab.models.sequences import Floats

_TEXTS_PER_JOB = 500  # a job's vectors include a similarity matrix, whose size is quadratic


def score_layer_mean(client: Client, job: Job, ensemble_name: str) -> pd.DataFrame:
    """Return the similarity of each stimulus of `job` to its baseline, with a row per model."""
    words = job.results(level="word", average=True).query("layer == 0")
    stimuli = job.results(average=True).query("layer == 0")
    stimuli = stimuli[["row", "item", "condition", "sentence", "baseline", "rating"]]
    # The job's words have no markup, so that each vector is at the end of its sentence.
    sentences = words.groupby("row").word.agg(" ".join)[stimuli.row]
    # As in a job, a baseline is read up to the core of its last word.
    baselines = stimuli.baseline.str.replace(r"\W+$", "", regex=True)
    vectors = _compute_mean_vectors(client, [*sentences, *baselines], ensemble_name)
    similarities = pearsonr(*np.split(vectors, 2), axis=2).statistic
    models = pd.DataFrame({"model": list(job.state["provenance"]["models"])})
    scores = stimuli.merge(models, how="cross")
    return scores.assign(similarity=similarities.ravel(), ensemble=ensemble_name)


def _compute_mean_vectors(client: Client, texts: list[str], ensemble_name: str) -> Floats:
    """Return the mean over layers, from 0, at each text's last word: (texts, models, units)."""
    means = []
    for batch in batched(texts, _TEXTS_PER_JOB, strict=False):
        job = client.submit(
            list(batch),
            ensemble=ensemble_name,
            layer="all",
            vectors=True,
            marks="none",
            literal=True,
        )
        arrays = job.wait().vectors()
        layers = [arrays[f"vectors_layer{layer}"] for layer in arrays["layer"]]
        means.append(np.mean(layers, 0, dtype=float))
    return np.concatenate(means)
