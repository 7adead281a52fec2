"""Replicate the paper: train the recurrent network, and run the experiments on its states."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from random import Random

import numpy as np
import pandas as pd

from stimlab.studies.boundaries import analysis, controls, experiments, grammar, plots
from stimlab.studies.boundaries.experiments import Experiment
from stimlab.studies.boundaries.grammar import Sentence
from stimlab.studies.boundaries.network import SimpleRecurrentNetwork, compute_prediction_accuracy
from stimlab.studies.boundaries.recall import ProgressCallback
from stimlab.studies.outcome import Result, StudyOutcome
from stimlab.terminal import create_progress_bars

# Each training phase's share of complex sentences, and its learning rate.
CURRICULUM = {0: 0.09, 0.25: 0.08, 0.5: 0.06, 0.75: 0.04}
_PAPER_SENTENCE_COUNTS = {4: 1264, 9: 716}  # by length in tokens
_NOTES = [
    "Each t is for no boundary minus boundary. A boundary effect is a positive t for accuracy and "
    "a negative t for error. An F has no direction, so read it with the means above it.",
    "The paper does not say how foils were drawn, so both ways are given. Any word: one that was "
    "not heard. Matched: another trial's target, so that the probe's class is less of a clue.",
    "False alarms of 1 mean that the recall networks say yes to every probe: two thirds are then "
    "correct, and the conditions cannot differ.",
    "As in the paper, the replications share one recurrent network, and are scored on the trials "
    "that they learnt. Another --seed trains another network, and can give other results.",
    "The zero-state control and the linear probes are not in the paper. The control repeats "
    "Experiment 1 with every state set to zero, so its accuracy needs no memory.",
    "The probes decode the target from held-out states, with one classifier for both conditions "
    "(shared) or one for each (separate). Their baseline reads only the two following tokens.",
    "The paper says that the network did worse without a reset, but gives 76% with one and 82% "
    "without. Its figures are taken to be the wrong way round.",
]


@dataclass(frozen=True)
class ReplicationConfig:
    sentences_per_phase: int = 10_000
    epochs_per_phase: int = 5
    replication_count: int = 30
    recall_epoch_counts: tuple[int, int, int] = (10, 25, 300)  # of experiments 1, 2 and 3


def replicate_paper(seed: int, config: ReplicationConfig = ReplicationConfig()) -> StudyOutcome:
    corpus_rng = Random(seed)
    corpora = [
        grammar.generate_corpus(config.sentences_per_phase, complex_share, corpus_rng)
        for complex_share in CURRICULUM
    ]
    final_corpus = corpora[-1]
    response_tables = []
    with create_progress_bars() as progress:

        def add_progress_bar(description: str) -> ProgressCallback:
            return partial(progress.advance, progress.add_task(description, total=1, note=""))

        network = SimpleRecurrentNetwork(np.random.default_rng(seed), resets_context=False)
        _train_network(network, corpora, config, add_progress_bar("Learning the grammar"))
        reset_network = SimpleRecurrentNetwork(np.random.default_rng(seed), resets_context=True)
        _train_network(reset_network, corpora, config, add_progress_bar("The same with a reset"))

        def run_experiment(experiment: Experiment, position: int, name: str) -> pd.DataFrame:
            progress_callback = add_progress_bar(name)
            rng = np.random.default_rng([seed, position])
            replications = [
                experiment.build_trials(network, final_corpus, rng)
                for _ in range(config.replication_count)
            ]
            epoch_count = config.recall_epoch_counts[experiment.number - 1]
            responses = experiments.run_replications(
                replications, experiment.questions, epoch_count, rng, progress_callback
            )
            return responses.assign(experiment=experiment.number, foils=experiment.foil_type)

        for position, experiment in enumerate(experiments.EXPERIMENTS, 1):
            name = analysis.format_experiment_name(experiment.number, experiment.foil_type)
            response_tables.append(run_experiment(experiment, position, name))
        # With its position, the control has the trials, weights and order of the first experiment.
        zero_state_experiment = controls.define_zero_state_control(experiments.EXPERIMENTS[0])
        zero_state_responses = run_experiment(zero_state_experiment, 1, "Zero-state control")

    probe_rng = np.random.default_rng([seed, len(experiments.EXPERIMENTS) + 1])
    probe_responses = controls.run_linear_probes(
        network, final_corpus, config.replication_count, probe_rng
    )
    control_results, control_means = controls.analyze_controls(
        {"zero-state control": zero_state_responses, **probe_responses}
    )
    factors = ["experiment", "foils", "question", "replication", "boundary", "distance", "answer"]
    cells = analysis.compute_cell_means(pd.concat(response_tables), factors)
    experiment_results, tests = analysis.analyze_experiments(cells)
    return StudyOutcome(
        title=f"Reilly: boundary effects in a simple recurrent network (seed {seed})",
        results=[
            *_summarize_training(final_corpus, network, reset_network),
            *experiment_results,
            *control_results,
        ],
        files={
            "replications.csv": cells,
            "tests.csv": tests,
            "controls.csv": control_means,
            "figure5.svg": plots.plot_error_by_distance(cells),
        },
        notes=_NOTES,
    )


def _train_network(
    network: SimpleRecurrentNetwork,
    corpora: list[list[Sentence]],
    config: ReplicationConfig,
    progress_callback: ProgressCallback,
) -> None:
    streams = list(map(grammar.encode_sentences, corpora))
    total_token_count = config.epochs_per_phase * sum(map(len, streams))
    for tokens, learning_rate in zip(streams, CURRICULUM.values(), strict=True):
        for _ in range(config.epochs_per_phase):
            network.train_epoch(tokens, learning_rate)
            progress_callback(len(tokens) / total_token_count)


def _summarize_training(
    corpus: list[Sentence], *networks: SimpleRecurrentNetwork
) -> Iterator[Result]:
    for length, paper_count in _PAPER_SENTENCE_COUNTS.items():
        sentence_count = sum(len(sentence) == length for sentence in corpus)
        yield Result(f"Sentences of {length} tokens", paper_count, sentence_count)
    tokens = grammar.encode_sentences(corpus)
    keys_by_context = {
        "sentence so far": [
            state for sentence in corpus for state in grammar.iterate_parser_states(sentence)
        ],
        "last word": tokens.tolist(),
    }
    for network in networks:
        variant = "with reset" if network.resets_context else "without reset"
        paper_accuracy = 0.82 if network.resets_context else 0.76
        _, predictions = network.run_sequence(tokens)
        for context, keys in keys_by_context.items():
            quantity = f"Prediction accuracy {variant}, given the {context}"
            accuracy = compute_prediction_accuracy(predictions, tokens, keys)
            yield Result(quantity, paper_accuracy, accuracy)
