"""Elman's grammar, in which a rule's alternatives are equally likely.

S  -> NP VP .            VP -> V (NP)
NP -> name | N | N RC    RC -> who VP | who NP V
"""

from collections.abc import Hashable, Iterator, Sequence
from itertools import chain, pairwise
from random import Random
from typing import NamedTuple

import numpy as np

from stimlab.models.sequences import Ints

type Sentence = list[str]

PROPER_NAMES = ["John", "Mary"]
HUMAN_NOUNS = ["boy", "girl"]
NOUNS = ["boy", "boys", "girl", "girls", "cat", "cats", "dog", "dogs"]
IS_PLURAL = {noun: noun.endswith("s") for noun in NOUNS}
OBJECT_PROBABILITIES = {"chase": 1, "feed": 1, "see": 0.5, "hear": 0.5, "walk": 0, "live": 0}
VERBS = list(OBJECT_PROBABILITIES)
TRANSITIVE_VERBS = [verb for verb in VERBS if OBJECT_PROBABILITIES[verb] > 0]
VOCABULARY = [".", "who", *PROPER_NAMES, *NOUNS, *VERBS, *(verb + "s" for verb in VERBS)]
FULL_STOP_TOKEN = VOCABULARY.index(".")


class _PendingSubject(NamedTuple):
    """A subject whose verb has not occurred yet."""

    is_plural: bool
    has_object_gap: bool


def generate_corpus(sentence_count: int, complex_share: float, rng: Random) -> list[Sentence]:
    """Return shuffled sentences, of which `complex_share` have at least one relative clause."""
    sentences = [
        _generate_sentence(index < sentence_count * complex_share, rng)
        for index in range(sentence_count)
    ]
    rng.shuffle(sentences)
    return sentences


def encode_sentences(sentences: Sequence[Sentence]) -> Ints:
    """Return the concatenated sentences as indices into VOCABULARY."""
    return np.array([VOCABULARY.index(word) for word in chain(*sentences)])


def inflect_verb(verb: str, subject: str) -> str:
    return verb if IS_PLURAL.get(subject) else verb + "s"


def iterate_parser_states(sentence: Sentence) -> Iterator[Hashable]:
    """After each word, yield a key that determines the distribution of the next word."""
    pending_subjects: list[_PendingSubject] = []
    # This affects the distribution because a corpus has a fixed share of complex sentences.
    has_relative_clause = False
    for previous_word, word in pairwise([".", *sentence]):
        category: Hashable
        if word in NOUNS or word in PROPER_NAMES:
            category = ("noun", IS_PLURAL.get(word))
            if previous_word in (".", "who"):
                is_plural = IS_PLURAL.get(word, False)
                pending_subjects.append(_PendingSubject(is_plural, previous_word == "who"))
        elif word == "who":
            category = ("who", IS_PLURAL[previous_word])
            has_relative_clause = True
        elif word == ".":
            category = word
            has_relative_clause = False
        else:
            has_object_gap = False
            if previous_word != "who":
                has_object_gap = pending_subjects.pop().has_object_gap
            probability = 0 if has_object_gap else OBJECT_PROBABILITIES[word.removesuffix("s")]
            category = ("verb", probability)
        yield category, has_relative_clause, *pending_subjects


def _generate_sentence(is_complex: bool, rng: Random) -> Sentence:
    while True:
        subject = _generate_noun_phrase(rng)
        words = [*subject, *_generate_verb_phrase(subject[0], rng), "."]
        if ("who" in words) == is_complex:
            return words


def _generate_noun_phrase(rng: Random) -> Sentence:
    rule = rng.choice(["name", "N", "N RC"])
    noun = rng.choice(NOUNS)
    if rule == "name":
        return [rng.choice(PROPER_NAMES)]
    if rule == "N":
        return [noun]
    if rng.random() < 0.5:
        return [noun, "who", *_generate_verb_phrase(noun, rng)]
    subject = _generate_noun_phrase(rng)  # `noun` is the object, so the verb is followed by a gap
    return [noun, "who", *subject, inflect_verb(rng.choice(TRANSITIVE_VERBS), subject[0])]


def _generate_verb_phrase(subject: str, rng: Random) -> Sentence:
    verb = rng.choice(VERBS)
    words = [inflect_verb(verb, subject)]
    if rng.random() < OBJECT_PROBABILITIES[verb]:
        words += _generate_noun_phrase(rng)
    return words
