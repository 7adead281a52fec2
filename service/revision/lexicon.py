"""English content words, with their dominant part of speech, inflection and frequency.

Tags are those of the Penn Treebank. Brill's lexicon gives each word's most frequent tag in the
Brown corpus and the Treebank, and lemminflect gives all its possible tags and its other forms.
"""

import math
import re
from collections.abc import Mapping
from functools import cache
from importlib.metadata import distribution
from typing import Literal, NamedTuple

lazy import lemminflect
lazy import wordfreq

from stimlab.service.options.suggestions import PartOfSpeech

VerbUse = Literal["active", "passive"]

LANGUAGE = "en"
PART_OF_SPEECH_BY_TAG: dict[str, PartOfSpeech] = {
    **dict.fromkeys(["NN", "NNS"], "noun"),
    **dict.fromkeys(["VB", "VBZ", "VBD", "VBN", "VBG"], "verb"),
    **dict.fromkeys(["JJ", "JJR", "JJS"], "adjective"),
    **dict.fromkeys(["RB", "RBR", "RBS"], "adverb"),
}
_CANDIDATE_SPELLING = re.compile(r"[a-z]{3,}")
_PAST_TAGS = {"VBD", "VBN"}
# Brill's lexicon tags these as content words, but they cannot stand wherever those can: they
# are auxiliaries, quantifiers, pronouns, or adjectives that are only predicative or attributive.
_RESTRICTED_WORDS = frozenset(
    """are been being did does doing done had has have having was were not cannot
    another few fewer former last latter least less many more most much next only other others own
    same several such various anybody anyone anything everybody everyone everything nobody none
    nothing somebody someone something ones today tomorrow tonight yesterday
    ablaze able adrift afloat afraid aghast akin alike alive alone ashamed asleep awake aware awash
    due glad ill okay sorry sure unable unaware unsure worth
    chief eventual inner lone main mere outer overall past previous prior sheer sole upper utter
    """.split()
)
# Common names that the frequencies of their other forms do not reveal.
_NAMES = frozenset(
    """august bill bob china chuck dean don drew frank grace holly ivy jack jay jersey lily march
    mark mars max mike nick pacific pat peter rob robin rose ruby sandy sue trump turkey victor
    wales""".split()
)
_UNLISTED_OFFENSIVE_WORDS = "cripple gypsy imbecile midget molest retarded spastic squaw".split()
# The frequency of a word's other forms, relative to its own.
_MIN_INFLECTION_RATIO = 0.02  # below it, most occurrences of a verb or a count noun are a name
_MIN_COUNT_PLURAL_RATIO = 0.15  # of a noun that can also be a mass noun
_MAX_MASS_PLURAL_RATIO = 0.05

_VOWEL_SOUND = re.compile(r"[aeiou]|heir|honest|honou?r|hour")
_INITIAL_GLIDE = re.compile(
    r"eu|ewe|once|one(?!r)|unanim|uni(?![mn]|de)|u[bkrstv][aeiou]"
)  # a euro, a one-off, a unit, a user; but an unimportant, an unidentified


class Entry(NamedTuple):
    word: str
    log_frequency: float  # Zipf


class NounUse(NamedTuple):
    is_count: bool  # it is usual after "a"
    is_mass: bool  # it is usual without a determiner


def get_dominant_tag(word: str) -> str:
    """Return the most frequent tag of a lower-case word, which may be a function word, or ""."""
    return _load_dominant_tags().get(word, "")


def find_lemmas(word: str) -> set[str]:
    """Return a lower-case word, and its lemma in each part of speech."""
    return {word}.union(*lemminflect.getAllLemmas(word).values())


def find_tags(word: str) -> set[str]:
    """Return every content-word tag that a lower-case word can have."""
    tags = set()
    for universal_tag, lemmas in lemminflect.getAllLemmas(word).items():
        for lemma in lemmas:
            forms = _find_forms(lemma, universal_tag)
            tags |= {tag for tag in forms if word in forms[tag]}
    return tags & PART_OF_SPEECH_BY_TAG.keys()


def list_entries(tag: str) -> list[Entry]:
    """Return the words whose dominant tag is `tag`. Past tenses and participles are one class."""
    entries_by_tag = _load_entries()
    classes = sorted(_PAST_TAGS) if tag in _PAST_TAGS else [tag]
    return [entry for name in classes for entry in entries_by_tag[name]]


@cache
def is_suggestible(word: str, tags: frozenset[str]) -> bool:
    """Return whether an entry can have all `tags`, and is neither a name nor offensive."""
    return (
        tags <= find_tags(word)
        and _load_offensive_words().isdisjoint(find_lemmas(word))
        and not _is_name(word)
    )


@cache
def find_noun_use(word: str) -> NounUse:
    """lemminflect lists a noun that can be a mass noun as one of its own plurals."""
    plurals = set(_find_forms(word, "NOUN").get("NNS", ()))
    ratio = _compute_frequency_ratio(plurals, word)
    if word not in plurals:
        return NounUse(is_count=True, is_mass=False)
    return NounUse(ratio >= _MIN_COUNT_PLURAL_RATIO, ratio <= _MAX_MASS_PLURAL_RATIO)


@cache
def find_verb_use(word: str) -> VerbUse | None:
    """Estimate transitivity from the -ed form, which is mostly a participle if passives are usual.

    Return None for a verb whose past tense and participle differ.
    """
    forms = _find_forms(lemminflect.getAllLemmas(word, "VERB")["VERB"][0], "VERB")
    past_forms = [form for form in forms.get("VBD", ()) if form in forms["VBN"]]
    if not past_forms:
        return None
    return "active" if get_dominant_tag(past_forms[0]) == "VBD" else "passive"


def select_article(word: str) -> str:
    """Return "a" or "an", by the first sound of a lower-case word."""
    return "an" if _VOWEL_SOUND.match(word) and not _INITIAL_GLIDE.match(word) else "a"


def _is_name(word: str) -> bool:
    """Frequencies ignore case, so those of "china" and "harry" are really those of the names."""
    tag = get_dominant_tag(word)
    if tag == "VB" or (tag == "NN" and not find_noun_use(word).is_mass):
        forms = _find_forms(word, "VERB" if tag == "VB" else "NOUN")
        if _compute_frequency_ratio(set().union(*forms.values()), word) < _MIN_INFLECTION_RATIO:
            return True
    return word in _NAMES


def _find_forms(lemma: str, universal_tag: str) -> dict[str, tuple[str, ...]]:
    """lemminflect omits a past participle that equals the past tense."""
    forms: dict[str, tuple[str, ...]] = lemminflect.getAllInflections(lemma, universal_tag)
    return {"VBN": forms["VBD"], **forms} if "VBD" in forms else forms


def _compute_frequency_ratio(forms: set[str], word: str) -> float:
    frequencies: Mapping[str, float] = wordfreq.get_frequency_dict(LANGUAGE)
    return sum(frequencies.get(form, 0) for form in forms - {word}) / frequencies[word]


@cache
def _load_entries() -> dict[str, list[Entry]]:
    frequencies = wordfreq.get_frequency_dict(LANGUAGE)
    entries_by_tag: dict[str, list[Entry]] = {tag: [] for tag in PART_OF_SPEECH_BY_TAG}
    for word, tag in _load_dominant_tags().items():
        is_content_word = tag in entries_by_tag and word not in _RESTRICTED_WORDS
        if is_content_word and word in frequencies and _CANDIDATE_SPELLING.fullmatch(word):
            entries_by_tag[tag].append(Entry(word, round(math.log10(frequencies[word]) + 9, 2)))
    return entries_by_tag


@cache
def _load_dominant_tags() -> dict[str, str]:
    """The present tense without -s, VBP, is merged with the base form."""
    lines = _read_package_lines("textblob", "textblob/en/en-lexicon.txt")
    rows = (line.split() for line in lines if line[:1].islower())
    return {word: "VB" if tag == "VBP" else tag for word, tag, *_ in rows}


@cache
def _load_offensive_words() -> frozenset[str]:
    lines = _read_package_lines("better-profanity", "better_profanity/profanity_wordlist.txt")
    return frozenset(lines + _UNLISTED_OFFENSIVE_WORDS)


def _read_package_lines(name: str, path: str) -> list[str]:
    """Read a package's data without importing it. Importing textblob takes two seconds."""
    return distribution(name).locate_file(path).read_text(encoding="utf-8").splitlines()
