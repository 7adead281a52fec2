"""Cross-validate the recall probe on one model's states, with a recall network per fold."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator
from numpy.typing import NDArray

from stimlab.models.sequences import Bools, Floats
from stimlab.studies.boundaries.network import BOTTLENECK_SIZE
from stimlab.studies.boundaries.recall import ProgressCallback, RecallNetworks

# A recall network stays at chance for its first several thousand trials. With a fixed number of
# epochs, a small file would seem to show that nothing is remembered.
TRAINING_STEP_COUNT = 90_000
_MIN_SCALE = 1e-12


def cross_validate(
    trials: pd.DataFrame,
    states: Floats,
    probes: Floats,
    rng: Generator,
    progress_callback: ProgressCallback,
) -> pd.DataFrame:
    """Return the responses to each trial's target and foil, from the network that held it out.

    `states` is (trials, units), and `probes` is (trials, target and foil, embedding size).
    """
    folds = trials.fold.to_numpy()
    training_masks = [folds != fold for fold in range(folds.max() + 1)]
    fold_count = len(training_masks)
    inputs = np.stack([_project_inputs(states, probes, mask) for mask in training_masks])
    is_target = np.broadcast_to([[True], [False]], (*inputs.shape[:3], 1))

    # The networks are trained as one batch, so all need the same number of trials.
    training_size = min(mask.sum() for mask in training_masks)
    training_trials = np.array(
        [rng.permutation(np.flatnonzero(mask))[:training_size] for mask in training_masks]
    )
    training_index = (np.arange(fold_count)[:, None], training_trials)
    epoch_count = max(1, round(TRAINING_STEP_COUNT / (2 * training_size)))
    networks = RecallNetworks(rng, fold_count, inputs.shape[3])
    networks.train(
        _flatten_probes(inputs[training_index]),
        _flatten_probes(is_target[training_index]),
        epoch_count,
        progress_callback,
    )

    scores = networks.score(_flatten_probes(inputs), _flatten_probes(is_target))
    held_out_index = (folds.repeat(2), np.arange(2 * len(trials)), 0)
    return pd.DataFrame(
        {
            "passage": trials.passage.to_numpy().repeat(2),
            "boundary": trials.boundary.to_numpy().repeat(2),
            "distance": trials.distance.to_numpy().repeat(2),
            "probe": trials[["token", "foil"]].to_numpy().ravel(),
            "answer": is_target[0].ravel(),
            "accuracy": scores.is_correct[held_out_index].astype(int),
            "error": scores.error[held_out_index],
        }
    )


def _project_inputs(states: Floats, probes: Floats, is_training: Bools) -> Floats:
    """Return a recall network's inputs: (trials, target and foil, 2 x BOTTLENECK_SIZE).

    A few thousand yes-or-no answers cannot train it to match hundreds of units. So, like the
    paper's words, state and probe pass through a bottleneck: the directions in which the states and
    targets of the training trials correlate most (canonical correlation).
    """
    states = _whiten_vectors(states, states[is_training])
    probes = _whiten_vectors(probes, probes[is_training, 0])
    cross_covariance = states[is_training].T @ probes[is_training, 0]
    state_directions, _, probe_directions = np.linalg.svd(cross_covariance, full_matrices=False)
    states = states @ state_directions[:, :BOTTLENECK_SIZE]
    probes = probes @ probe_directions[:BOTTLENECK_SIZE].T
    inputs = np.concatenate([states[:, None].repeat(2, 1), probes], 2)
    return np.asarray(inputs / inputs[is_training, 0].std(0).clip(min=_MIN_SCALE))


def _whiten_vectors(vectors: Floats, sample: Floats) -> Floats:
    """Whiten (..., width) by the correlations in `sample` (rows, width), with a ridge of 1."""
    # Units are standardized first, since three of GPT-2's hold most of its variance.
    center = sample.mean(0)
    scale = sample.std(0).clip(min=_MIN_SCALE)
    eigenvalues, eigenvectors = np.linalg.eigh(np.cov(((sample - center) / scale).T))
    whitening = (eigenvectors / np.sqrt(eigenvalues + 1) / scale[:, None]).astype(vectors.dtype)
    centered = (vectors - center).reshape(-1, len(eigenvectors))
    return np.asarray((centered @ whitening).reshape(vectors.shape))


def _flatten_probes(values: NDArray[Any]) -> NDArray[Any]:
    """Reshape (networks, trials, target and foil, width) to (networks, 2 x trials, width)."""
    return values.reshape(len(values), -1, values.shape[3])
