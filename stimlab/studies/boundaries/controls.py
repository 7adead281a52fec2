"""Analyses of Experiment 1 that are not in the paper.

The zero-state control measures how much of the recall task needs no memory. The linear probes
measure how much of the target the state contains, without a recall network or foils.
"""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.random import Generator

from stimlab.models.sequences import Floats, Ints
from stimlab.studies.boundaries import analysis, experiments
from stimlab.studies.boundaries.experiments import Experiment, Interruptions, Trials
from stimlab.studies.boundaries.grammar import VOCABULARY, Sentence
from stimlab.studies.boundaries.network import SimpleRecurrentNetwork
from stimlab.studies.outcome import Result

_FOLD_COUNT = 10
_ONE_HOT_CODES = np.eye(len(VOCABULARY))


def define_zero_state_control(experiment: Experiment) -> Experiment:
    """Return a word-probe `experiment` in which only the probe word's inputs are not zero."""

    def build_trials(
        network: SimpleRecurrentNetwork, corpus: list[Sentence], rng: Generator
    ) -> Trials:
        trials = experiment.build_trials(network, corpus, rng)
        word_code_size = network.word_codes.shape[1]
        trials.inputs[:, :-word_code_size] = 0
        return trials

    return experiment._replace(build_trials=build_trials)


def run_linear_probes(
    network: SimpleRecurrentNetwork, corpus: list[Sentence], replication_count: int, rng: Generator
) -> dict[str, pd.DataFrame]:
    """Return the held-out responses of each probe, by its name."""
    tables = defaultdict[str, list[pd.DataFrame]](list)
    for replication in range(1, replication_count + 1):
        interruptions = experiments.interrupt_sentence_pairs(
            network, corpus, rng, experiments.SENTENCE_BOUNDARY_DESIGN
        )
        trials = pd.DataFrame({"replication": replication, "boundary": interruptions.has_boundary})
        for name, predictions in _predict_targets(interruptions).items():
            tables[name].append(trials.assign(accuracy=predictions == interruptions.targets))
    return {name: pd.concat(responses) for name, responses in tables.items()}


def _predict_targets(interruptions: Interruptions) -> dict[str, Ints]:
    """Return each probe's held-out predictions, by its name.

    Like the recall network, the shared probe serves both conditions. It therefore also fails if a
    boundary only changes the target's encoding, whereas a separate probe for each does not.
    """
    prefixes, states, targets, has_boundary, _ = interruptions
    separate_predictions = np.empty_like(targets)
    for mask in (has_boundary, ~has_boundary):
        separate_predictions[mask] = predict_held_out_tokens(states[mask], targets[mask])
    # Without a boundary, the verb after the target reveals the target's grammatical number.
    following_codes = np.array([_ONE_HOT_CODES[prefix[-2:]].ravel() for prefix in prefixes])
    return {
        "shared probe": predict_held_out_tokens(states, targets),
        "separate probes": separate_predictions,
        "probe baseline": predict_held_out_tokens(following_codes, targets),
    }


def predict_held_out_tokens(features: Floats, tokens: Ints) -> Ints:
    """Predict each of `tokens` by a least-squares classifier that was fitted on the other folds.

    `features` is (trials, units), in random order. There is no penalty on the weights, because the
    state encodes earlier words in directions of very low variance.
    """
    inputs = np.c_[features, np.ones(len(features))]
    folds = np.arange(len(tokens)) * _FOLD_COUNT // len(tokens)
    predictions = np.empty_like(tokens)
    for fold in range(_FOLD_COUNT):
        is_training = folds != fold
        weights, *_ = np.linalg.lstsq(inputs[is_training], _ONE_HOT_CODES[tokens[is_training]])
        predictions[~is_training] = (inputs[~is_training] @ weights).argmax(1)
    return predictions


def analyze_controls(
    responses_by_name: Mapping[str, pd.DataFrame],
) -> tuple[list[Result], pd.DataFrame]:
    """Return the results, and a table of each replication's accuracy in each condition."""
    results = []
    tables = {}
    for name, responses in responses_by_name.items():
        groups = responses.groupby(["replication", "boundary"])
        tables[name] = groups.accuracy.agg(accuracy="mean", trials="size")
        accuracies = tables[name].accuracy.unstack().to_numpy()
        statistics, _ = analysis.analyze_table(accuracies[..., None], "accuracy")
        for label, value in statistics.items():
            results.append(Result(f"Added to Experiment 1, {name}: {label}", None, value))
    return results, pd.concat(tables, names=["analysis"]).reset_index()
