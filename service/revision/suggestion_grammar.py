"""Infer from its neighbours a target's part of speech, and what its context requires."""

import re
from itertools import takewhile
from typing import Literal, NamedTuple, Self

from stimlab.models.tokenizers.text import fold_typography
from stimlab.service.options.suggestions import PartOfSpeech
from stimlab.service.revision.lexicon import (
    PART_OF_SPEECH_BY_TAG,
    VerbUse,
    find_tags,
    get_dominant_tag,
)

_TAG_LABELS = {
    "NN": "singular noun",
    "NNS": "plural noun",
    "VB": "base-form verb",
    "VBZ": "third-person verb",
    "VBD": "past-tense verb",
    "VBN": "past participle",
    "VBG": "-ing verb",
    "JJ": "adjective",
    "JJR": "comparative adjective",
    "JJS": "superlative adjective",
    "RB": "adverb",
    "RBR": "comparative adverb",
    "RBS": "superlative adverb",
}
_TOKEN = re.compile(r"\w+(?:['-]\w+)*|[.,;:!?]")
_CLAUSE_ENDS = set(".,;:!?")
_MAX_CONTEXT_LENGTH = 200  # in characters
_COUNT_DETERMINERS = {"a", "an", "another", "each", "either", "every", "neither", "one"}
_DETERMINERS = _COUNT_DETERMINERS | set("the my your his her its our their whose".split())
_AMBIGUOUS_DETERMINERS = set("this that any no which what".split())
_SUBJECTS = set("i you he she we they who".split())
_OBJECTS = set("me him us them it".split())
_COPULAS = set("am is are was were be been being".split())
_PERFECT_AUXILIARIES = set("has have had having".split())
_DEGREE_WORDS = set("very too so quite rather really extremely fairly".split())
_LINKING_VERBS = re.compile(r"(?:seem|look|sound|taste?|smell|feel)(?:s|ed)?|felt|bec[ao]mes?")
_MODIFIER_TAGS = {"JJ", "JJR", "JJS", "VBN", "VBG", "NN", "RB"}
_NOUN_TAGS = {"NN", "NNS"}
_ADJECTIVE_TAGS = {"JJ", "JJR", "JJS"}
_FINITE_TAGS = {"VB", "VBZ", "VBD"}


class Neighbours(NamedTuple):
    """The lower-case words and punctuation marks on each side of a target, nearest first."""

    before: list[str]
    after: list[str]

    @classmethod
    def from_texts(cls, before: str, after: str) -> Self:
        """Each side ends with a full stop, so that it is never empty."""
        before_tokens = _TOKEN.findall(fold_typography(before[-_MAX_CONTEXT_LENGTH:]).lower())
        after_tokens = _TOKEN.findall(fold_typography(after[:_MAX_CONTEXT_LENGTH]).lower())
        return cls([*reversed(before_tokens), "."], [*after_tokens, "."])

    @property
    def article(self) -> str | None:
        return self.before[0] if self.before[0] in ("a", "an") else None

    @property
    def governor(self) -> str:
        """The nearest earlier token that is not an adverb: a verb's subject or auxiliary."""
        return next(token for token in self.before if get_dominant_tag(token) != "RB")

    @property
    def precedes_noun(self) -> bool:
        return get_dominant_tag(self.after[0]) in _NOUN_TAGS


def infer_tags(
    word: str, neighbours: Neighbours, part_of_speech: PartOfSpeech | None
) -> frozenset[str]:
    """Return the tags that a replacement needs, or none if `word` is not a known content word.

    There are two if the context allows both the past tense and the past participle.
    """
    dominant_tag = get_dominant_tag(word)
    tags = find_tags(word) | ({dominant_tag} & PART_OF_SPEECH_BY_TAG.keys())
    if part_of_speech:
        tags = {tag for tag in tags if PART_OF_SPEECH_BY_TAG[tag] == part_of_speech}
    elif dominant_tag in ("CC", "DT", "IN", "MD", "PRP", "PRP$", "TO"):
        return frozenset()
    for expected_tags in _list_expected_tags(neighbours, dominant_tag):
        if tags & expected_tags:
            tags &= expected_tags
            break
    past_tags = tags & {"VBD", "VBN"}
    if dominant_tag in tags - past_tags:
        return frozenset([dominant_tag])
    return frozenset(past_tags or [tag for tag in _TAG_LABELS if tag in tags][:1])


def describe_tags(tags: frozenset[str]) -> str:
    return _TAG_LABELS[min(tags)]


def infer_noun_use(neighbours: Neighbours) -> Literal["count", "mass"] | None:
    """Return the kind of singular noun that the determiner, or its absence, requires."""
    if neighbours.precedes_noun:
        return None

    def is_modifier(token: str) -> bool:
        return token not in _DETERMINERS and get_dominant_tag(token) in _MODIFIER_TAGS

    determiner = neighbours.before[len(list(takewhile(is_modifier, neighbours.before)))]
    if determiner in _COUNT_DETERMINERS:
        return "count"
    return None if _is_determiner(determiner) or determiner in _AMBIGUOUS_DETERMINERS else "mass"


def infer_verb_use(neighbours: Neighbours, tags: frozenset[str]) -> VerbUse | None:
    """Return the use that a verb with no object needs. The model judges one that has an object."""
    following = neighbours.after[0]
    has_no_object = following in _CLAUSE_ENDS or get_dominant_tag(following) in ("CC", "IN", "RB")
    if PART_OF_SPEECH_BY_TAG[min(tags)] != "verb":
        return None
    if tags == {"VBN"} and neighbours.governor not in _PERFECT_AUXILIARIES:
        return "passive"
    return "active" if has_no_object else None


def _list_expected_tags(neighbours: Neighbours, dominant_tag: str) -> list[set[str]]:
    """Return the sets of tags that the context suggests, with the strongest evidence first."""
    previous = neighbours.before[0]
    following = neighbours.after[0]
    governor = neighbours.governor
    precedes_object = following in _DETERMINERS | _OBJECTS
    is_in_noun_phrase = _is_determiner(previous) or get_dominant_tag(previous) in _ADJECTIVE_TAGS
    is_attributive = neighbours.precedes_noun and dominant_tag not in _NOUN_TAGS
    takes_base_form = get_dominant_tag(governor) == "MD" or governor.endswith(("n't", "'ll"))
    rules = [
        (is_in_noun_phrase and is_attributive, _ADJECTIVE_TAGS | {"VBN", "VBG"}),
        (is_in_noun_phrase, _NOUN_TAGS),
        (previous in _DEGREE_WORDS and not precedes_object, {"JJ", "RB"}),
        (governor in _COPULAS, _ADJECTIVE_TAGS | {"VBN", "VBG"}),
        (bool(_LINKING_VERBS.fullmatch(governor)), _ADJECTIVE_TAGS),
        (governor in _PERFECT_AUXILIARIES, {"VBN"}),
        (takes_base_form or (governor == "to" and precedes_object), {"VB"}),
        (governor in _SUBJECTS, _FINITE_TAGS),
        (precedes_object and get_dominant_tag(previous) != "IN", _FINITE_TAGS | {"VBG"}),
    ]
    return [tags for applies, tags in rules if applies]


def _is_determiner(token: str) -> bool:
    return token in _DETERMINERS or token.endswith("'s")
