"""The paper's three experiments. Each replication has its own trials and recall network."""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.random import Generator

from stimlab.models.sequences import Bools, Floats, Ints
from stimlab.studies.boundaries import grammar
from stimlab.studies.boundaries.grammar import Sentence
from stimlab.studies.boundaries.network import SimpleRecurrentNetwork
from stimlab.studies.boundaries.recall import ProgressCallback, RecallNetworks, draw_foils


class Trials(NamedTuple):
    inputs: Floats  # (trials, units)
    answers: Bools  # (trials, questions)
    has_boundary: Bools  # between the target and the interruption
    distances: Ints  # from the target to the interruption, in tokens: a full stop counts


class Interruptions(NamedTuple):
    """Pairs of sentences that were read up to an interruption. Each field is indexed by trial."""

    prefixes: list[Ints]  # the pair's tokens, up to and including the interruption
    states: Floats
    targets: Ints
    has_boundary: Bools
    distances: Ints


class WordProbeDesign(NamedTuple):
    """An experiment that interrupts a pair of sentences and asks whether a word was heard."""

    sentence_length: int
    cells: list[tuple[int, int]]  # the interruption's index in the pair, and the target's distance
    heard_window: int  # the greatest distance at which a word counts as heard


class Experiment(NamedTuple):
    number: int
    foil_type: str
    questions: list[str]
    build_trials: Callable[[SimpleRecurrentNetwork, list[Sentence], Generator], Trials]


# Experiment 1: in `N V N . N V N .`, stop at the third or fourth noun, and probe the previous one.
SENTENCE_BOUNDARY_DESIGN = WordProbeDesign(
    sentence_length=4, cells=[(4, 2), (6, 2)], heard_window=8
)
# Experiment 3: stop within four words of the first full stop, which is at index 8, and probe a word
# up to four tokens earlier.
CAPLAN_DESIGN = WordProbeDesign(
    sentence_length=9,
    cells=[
        (stop_index, distance)
        for stop_index, distance in product([4, 5, 6, 7, 9, 10, 11, 12], [1, 2, 3, 4])
        if stop_index - distance != 8
    ],
    heard_window=4,
)


def interrupt_sentence_pairs(
    network: SimpleRecurrentNetwork, corpus: list[Sentence], rng: Generator, design: WordProbeDesign
) -> Interruptions:
    """Pair sentences at random, and assign the pairs to the cells of `design` in rotation."""
    length = design.sentence_length
    sentences = rng.permutation(
        [grammar.encode_sentences([sentence]) for sentence in corpus if len(sentence) == length]
    )
    trials_per_cell = len(sentences) // (2 * len(design.cells))
    trial_indices = np.arange(trials_per_cell * len(design.cells))
    pairs = sentences[: 2 * len(trial_indices)].reshape(-1, 2 * length)
    stop_indices, distances = np.tile(design.cells, (trials_per_cell, 1)).T
    target_indices = stop_indices - distances
    all_states, _ = network.run_sequence(pairs.ravel())
    return Interruptions(
        prefixes=[pair[: index + 1] for pair, index in zip(pairs, stop_indices, strict=True)],
        states=all_states.reshape(*pairs.shape, -1)[trial_indices, stop_indices],
        targets=pairs[trial_indices, target_indices],
        has_boundary=(target_indices < length) & (stop_indices >= length),
        distances=distances,
    )


def build_word_probe_trials(
    network: SimpleRecurrentNetwork,
    corpus: list[Sentence],
    rng: Generator,
    design: WordProbeDesign,
    match_foils: bool,
) -> Trials:
    """Probe two thirds of the sentence pairs with their target, and the others with a foil.

    A foil is any word that was not heard or, with `match_foils`, another trial's target.
    """
    prefixes, states, targets, has_boundary, distances = interrupt_sentence_pairs(
        network, corpus, rng, design
    )
    # All cells have the same share of targets. Otherwise, always answering yes would be an effect.
    trials_per_cell = len(targets) // len(design.cells)
    repetitions, cell_indices = np.divmod(np.arange(len(targets)), len(design.cells))
    is_target = repetitions < round(trials_per_cell * 2 / 3)
    heard_tokens = [prefix[-1 - design.heard_window :] for prefix in prefixes]
    if match_foils:
        foils = draw_foils(targets, heard_tokens, cell_indices, rng)
    else:
        candidates = set(range(len(grammar.VOCABULARY))) - {grammar.FULL_STOP_TOKEN}
        foils = np.array([rng.choice(sorted(candidates - set(tokens))) for tokens in heard_tokens])
    inputs = np.hstack([states, network.word_codes[np.where(is_target, targets, foils)]])
    return Trials(inputs, is_target[:, None], has_boundary, distances)


def build_clause_boundary_trials(
    network: SimpleRecurrentNetwork, corpus: list[Sentence], rng: Generator
) -> Trials:
    """Experiment 2: after `N who N` or `N V N`, ask whether the first noun is plural and human."""
    states = []
    answers = []
    boundary_flags = []
    for first_noun, second_noun, has_boundary in product(
        grammar.NOUNS, grammar.NOUNS, (False, True)
    ):
        if has_boundary:
            verb = str(rng.choice(grammar.TRANSITIVE_VERBS))
            middle_word = grammar.inflect_verb(verb, first_noun)
        else:
            middle_word = "who"
        # In training, every sentence follows another one.
        previous_sentence = corpus[rng.integers(len(corpus))]
        tokens = grammar.encode_sentences(
            [previous_sentence, [first_noun, middle_word, second_noun]]
        )
        sequence_states, _ = network.run_sequence(tokens)
        states.append(sequence_states[-1])
        is_human = first_noun.removesuffix("s") in grammar.HUMAN_NOUNS
        answers.append([grammar.IS_PLURAL[first_noun], is_human])
        boundary_flags.append(has_boundary)
    distances = np.full(len(states), 2)
    return Trials(np.array(states), np.array(answers), np.array(boundary_flags), distances)


def _define_word_probe(number: int, design: WordProbeDesign, *, match_foils: bool) -> Experiment:
    build_trials = partial(build_word_probe_trials, design=design, match_foils=match_foils)
    return Experiment(number, "matched" if match_foils else "any-word", ["heard"], build_trials)


# An experiment's position in this list seeds its random generator.
EXPERIMENTS = [
    _define_word_probe(1, SENTENCE_BOUNDARY_DESIGN, match_foils=False),
    _define_word_probe(1, SENTENCE_BOUNDARY_DESIGN, match_foils=True),
    Experiment(2, "", ["plural", "human"], build_clause_boundary_trials),
    _define_word_probe(3, CAPLAN_DESIGN, match_foils=False),
    _define_word_probe(3, CAPLAN_DESIGN, match_foils=True),
]


def run_replications(
    replications: list[Trials],
    questions: list[str],
    epoch_count: int,
    rng: Generator,
    progress_callback: ProgressCallback,
) -> pd.DataFrame:
    """Train a recall network per replication, and return its responses to its training trials."""
    inputs, answers, has_boundary, distances = map(np.stack, zip(*replications, strict=True))
    networks = RecallNetworks(rng, len(inputs), inputs.shape[2], len(questions))
    networks.train(inputs, answers, epoch_count, progress_callback)
    scores = networks.score(inputs, answers)
    network_indices, trial_indices, question_indices = np.indices(answers.shape).reshape(3, -1)
    return pd.DataFrame(
        {
            "replication": network_indices + 1,
            "question": np.array(questions)[question_indices],
            "boundary": has_boundary[network_indices, trial_indices],
            "distance": distances[network_indices, trial_indices],
            "answer": answers.ravel(),
            "accuracy": scores.is_correct.ravel(),
            "error": scores.error.ravel(),
        }
    )
