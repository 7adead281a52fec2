"""The expected values are facts of English, not of the packages that the lexicon reads."""

import pytest
import wordfreq

from stimlab.service.revision import lexicon
from stimlab.service.revision.suggestion_grammar import (
    Neighbours,
    describe_tags,
    infer_noun_use,
    infer_tags,
    infer_verb_use,
)


def parse_sentence(sentence):
    before, word, after = sentence.split("*")
    return word, Neighbours.from_texts(before, after)


@pytest.mark.parametrize(
    ("article", "words"),
    [
        ("a", "user unit euro ewe unanimous utensil uranium house cat yard"),
        ("an", "hour heir honest honorary uncle usher urban unimportant unidentified onerous egg"),
    ],
)
def test_article_follows_pronunciation(article, words):
    assert [word for word in words.split() if lexicon.select_article(word) != article] == []


@pytest.mark.parametrize(
    ("tag", "included", "excluded"),
    [
        ("NN", "house moon butter", "houses eat china smith whore cripple someone ox"),
        ("NNS", "children mice houses", "house eats bitches"),
        ("VB", "eat bring", "table ate harry peter have"),
        ("VBD", "ate walked", "eaten walk was"),
        ("VBN", "eaten walked", "ate been"),
        ("JJ", "white tall", "taller french asleep main other"),
    ],
)
def test_words_have_the_tag_as_their_dominant_one(tag, included, excluded):
    words = {entry.word for entry in lexicon.list_entries(tag)}
    words &= {*included.split(), *excluded.split()}
    suggestible_words = {word for word in words if lexicon.is_suggestible(word, frozenset([tag]))}
    assert suggestible_words == set(included.split())


def test_frequencies_equal_those_of_the_report():
    entries = lexicon.list_entries("NN")[::50]
    assert len(entries) > 100
    for word, log_frequency in entries:
        assert log_frequency == wordfreq.zipf_frequency(word, "en")


@pytest.mark.parametrize(
    ("sentence", "expected"),
    [
        ("She poured the *milk* slowly.", "singular noun"),
        ("He went to *milk* the cow.", "base-form verb"),
        ("He went to *school* early.", "singular noun"),
        ("She lost the *key*.", "singular noun"),
        ("It was a *key* decision.", "adjective"),
        ("He picked a *rose* for her.", "singular noun"),
        ("The sun *rose* at six.", "past-tense verb"),
        ("She watered the *plants*.", "plural noun"),
        ("She often *plants* roses.", "third-person verb"),
        ("They didn’t *water* it.", "base-form verb"),
        ("They had already *cut* it.", "past participle"),
        ("The nurse was very *kind*.", "adjective"),
        ("Ann's *watch* stopped.", "singular noun"),
        ("He is *taller* than me.", "comparative adjective"),
        ("She left *quietly*.", "adverb"),
    ],
)
def test_part_of_speech_depends_on_context(sentence, expected):
    assert describe_tags(infer_tags(*parse_sentence(sentence), None)) == expected


def test_ambiguous_past_form_needs_both_tags():
    assert infer_tags(*parse_sentence("The horse *raced* past the barn."), None) == {"VBD", "VBN"}


def test_part_of_speech_option_overrides_context():
    assert infer_tags(*parse_sentence("The old *man* the boats."), "verb") == {"VB"}


@pytest.mark.parametrize("word", ["the", "under", "blicket"])
def test_function_words_and_nonwords_have_no_tags(word):
    assert not infer_tags(*parse_sentence(f"He saw *{word}* it."), None)


@pytest.mark.parametrize(
    ("sentence", "expected"),
    [
        ("He saw a *cat*.", "count"),
        ("He saw a very old *cat*.", "count"),
        ("He cooks with *butter*.", "mass"),
        ("He wants some *butter*.", "mass"),
        ("He saw the old *cat*.", None),
        ("He saw Ann's *cat*.", None),
        ("He saw a *butter* knife.", None),
    ],
)
def test_determiner_selects_count_or_mass_nouns(sentence, expected):
    assert infer_noun_use(parse_sentence(sentence)[1]) == expected


def test_count_and_mass_nouns():
    for word in "furniture", "advice", "rice":
        assert lexicon.find_noun_use(word) == (False, True)
    for word in "chair", "child", "apple":
        assert lexicon.find_noun_use(word) == (True, False)


@pytest.mark.parametrize(
    ("sentence", "expected"),
    [
        ("It was *signed* by her.", "passive"),
        ("They *laughed* at him.", "active"),
        ("They have *arrived*.", "active"),
        ("They *signed* the letter.", None),
    ],
)
def test_verb_without_object_is_active_or_passive(sentence, expected):
    word, neighbours = parse_sentence(sentence)
    assert infer_verb_use(neighbours, infer_tags(word, neighbours, None)) == expected
