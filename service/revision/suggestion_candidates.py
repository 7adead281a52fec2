"""Find the words that could replace one target, before any is scored."""

import math
from collections.abc import Callable, Collection
from typing import NamedTuple, Self

from stimlab.errors import Remedy
from stimlab.service.notices import truncate_text
from stimlab.service.options.suggestions import SuggestionOptions
from stimlab.service.report.observations import StimulusMetadata
from stimlab.service.results.covariates import compute_phrase_covariates
from stimlab.service.revision import lexicon
from stimlab.service.revision.lexicon import Entry
from stimlab.service.revision.suggestion_grammar import (
    Neighbours,
    describe_tags,
    infer_noun_use,
    infer_tags,
    infer_verb_use,
)
from stimlab.service.stimuli.tokens import strip_punctuation

MAX_CANDIDATES = 100  # for each item


class NoCandidateError(Exception):
    """A constraint has excluded an item's last candidates. This does not affect other items."""

    def __init__(self, reason: str, *remedies: Remedy) -> None:
        advice = f" Try {' or '.join(map(str, remedies))}." if remedies else ""
        self.reason = reason + advice
        self.remedies = list(remedies)
        super().__init__(self.reason)


class Slot(NamedTuple):
    """A stimulus's text, divided at its target. The target's punctuation is in the context."""

    before: str
    word: str
    after: str

    @classmethod
    def from_stimulus(cls, stimulus: StimulusMetadata) -> Self:
        word = strip_punctuation(stimulus.target).strip()
        start = stimulus.text.index(word, len(stimulus.prefix or ""))
        return cls(stimulus.text[:start], word, stimulus.text[start + len(word) :])

    @property
    def neighbours(self) -> Neighbours:
        return Neighbours.from_texts(self.before, self.after)

    def match_case(self, word: str) -> str:
        if len(self.word) > 1 and self.word.isupper():
            return word.upper()
        return word.capitalize() if self.word[:1].isupper() else word

    def truncate_after(self, word_count: int) -> Self:
        """Keep the target's own punctuation, and `word_count` words after it."""
        return self._replace(after=" ".join(self.after.split(" ")[: word_count + 1]))

    def build_sentence(self, word: str) -> str:
        return f"{self.before}{word}{self.after}"


class _Constraint(NamedTuple):
    is_met: Callable[[Entry], bool]
    description: str  # completes "None of the 12 words ..."
    remedies: tuple[Remedy, ...] = ()


def check_slots(slot: Slot, reference: Slot) -> None:
    for name, checked in (("stimulus", slot), ("reference", reference)):
        if not checked.word:
            raise NoCandidateError(f"The {name} has no target, or more than one.")
        is_word_part = checked.before[-1:].isalnum() or checked.after[:1].isalnum()
        if len(checked.word.split()) > 1 or is_word_part:
            raise NoCandidateError(
                f'The {name}\'s target, "{truncate_text(checked.word)}", is not one whole word.'
            )
    if "*" in slot.build_sentence(slot.word):
        raise NoCandidateError("The stimulus has a literal *, which would be read as a mark.")


def infer_reference_tags(reference: Slot, options: SuggestionOptions) -> frozenset[str]:
    tags = infer_tags(reference.word.lower(), reference.neighbours, options.part_of_speech)
    if not tags:
        classes = options.part_of_speech or "noun, verb, adjective or adverb"
        raise NoCandidateError(
            f'The lexicon has no {classes} "{truncate_text(reference.word)}", so the reference\'s '
            "part of speech cannot be matched."
        )
    return tags


def find_candidates(
    slot: Slot,
    reference: Slot,
    tags: frozenset[str],
    used_lemmas: Collection[str],
    options: SuggestionOptions,
) -> list[Entry]:
    """Return at most MAX_CANDIDATES words, with the closest to the reference first."""
    ((length, frequency),) = compute_phrase_covariates([reference.word], lexicon.LANGUAGE).tolist()
    if math.isnan(frequency):
        raise NoCandidateError(f'"{truncate_text(reference.word)}" has no frequency to match.')
    length_tolerance = options.length_tolerance
    frequency_tolerance = options.frequency_tolerance
    constraints = [
        _Constraint(
            lambda entry: abs(len(entry.word) - length) <= length_tolerance,
            f"has a length within {length_tolerance:g} of {length:g} characters",
            (Remedy({"length_tolerance": 2 * length_tolerance}),),
        ),
        _Constraint(
            lambda entry: round(abs(entry.log_frequency - frequency), 9) <= frequency_tolerance,
            f"has a frequency within {frequency_tolerance:g} of {frequency:g} Zipf",
        ),
        _Constraint(
            lambda entry: lexicon.is_suggestible(entry.word, tags),
            "has the right inflection, and is neither a name nor offensive",
        ),
        _Constraint(
            lambda entry: lexicon.find_lemmas(entry.word).isdisjoint(used_lemmas),
            "is absent from this item and from the file's targets",
        ),
        *_list_context_constraints(slot.neighbours, tags),
    ]
    entries = lexicon.list_entries(min(tags))
    for constraint in constraints:
        remaining_entries = list(filter(constraint.is_met, entries))
        if not remaining_entries:
            remedies = constraint.remedies or list_tolerance_remedies(options)
            subject = describe_remaining(len(entries), describe_tags(tags))
            raise NoCandidateError(f"{subject} {constraint.description}.", *remedies)
        entries = remaining_entries

    def compute_distance(entry: Entry) -> tuple[float, str]:
        length_distance = abs(len(entry.word) - length) / length_tolerance
        frequency_distance = abs(entry.log_frequency - frequency) / frequency_tolerance
        return length_distance + frequency_distance, entry.word

    return sorted(entries, key=compute_distance)[:MAX_CANDIDATES]


def describe_remaining(count: int, label: str) -> str:
    """Return the subject of a sentence whose predicate is a constraint."""
    return f"No remaining {label} (of {count:,})"


def list_tolerance_remedies(options: SuggestionOptions) -> tuple[Remedy, ...]:
    return (
        Remedy({"frequency_tolerance": 2 * options.frequency_tolerance}),
        Remedy({"length_tolerance": 2 * options.length_tolerance}),
    )


def _list_context_constraints(neighbours: Neighbours, tags: frozenset[str]) -> list[_Constraint]:
    constraints = []
    noun_use = infer_noun_use(neighbours) if "NN" in tags else None
    if noun_use == "count":
        constraints.append(
            _Constraint(
                lambda entry: lexicon.find_noun_use(entry.word).is_count,
                "is a count noun, as the determiner requires",
            )
        )
    if noun_use == "mass":
        constraints.append(
            _Constraint(
                lambda entry: lexicon.find_noun_use(entry.word).is_mass,
                "is a mass noun, which can stand without a determiner",
            )
        )
    verb_use = infer_verb_use(neighbours, tags)
    if verb_use:
        constraints.append(
            _Constraint(
                lambda entry: lexicon.find_verb_use(entry.word) in (verb_use, None),
                "is usual in the passive"
                if verb_use == "passive"
                else "is usual without an object",
            )
        )
    if article := neighbours.article:
        constraints.append(
            _Constraint(
                lambda entry: lexicon.select_article(entry.word) == article,
                f'can follow the article "{article}"',
            )
        )
    return constraints
