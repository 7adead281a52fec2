from itertools import chain

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stimlab.errors import StimlabError
from stimlab.models.importers.vocabulary import infer_tokenizer_config, read_vocabulary
from stimlab.models.tokenizers.word import TokenizerConfig, WordTokenizer, split_word
from tests.paths import EXTERNAL_DATA, needs_external_data

COMMON_TOKENS = "<eos> <unk> <num> the . , \" ' - 's did well known 3 5 1 000 no mr and or / u.s."
WIKITEXT_VOCABULARY = f"{COMMON_TOKENS} 't didn o 'clock @-@ @.@ @,@ mr. no. — ...".split()
TREEBANK_VOCABULARY = (
    f"{COMMON_TOKENS} n't ca well-known so-called and/or 1,000 o'clock -- ... ’s".split()
)


def tokenize_sentence(vocabulary, sentence):
    """Return the vocabulary entries that encode `sentence`, with the inferred configuration."""
    tokenizer = WordTokenizer(vocabulary, infer_tokenizer_config(vocabulary, {}))
    words = sentence.split()
    tokens = []
    for index, word in enumerate(words):
        tokens += chain(*tokenizer.split(word, final=index == len(words) - 1))
    return " ".join(vocabulary[token_id] for token_id in tokenizer.encode(tokens))


# The text, and its expected tokens with each vocabulary. None skips the second.
CASES = [
    ("didn't", "didn 't", "did n't"),
    ("DIDN’T", "didn 't", "did n't"),
    ("“The”", '" the "', '" the "'),
    ("the’s", "the 's", "the 's"),
    ("o'clock", "o 'clock", "o'clock"),
    ("well-known", "well @-@ known", "well-known"),
    ("well‑known,", "well @-@ known ,", "well-known ,"),
    ("3.5", "<num> @.@ <num>", "<num>"),
    ("1,000.", "<num> @,@ <num> .", "1,000 ."),
    ("987654", "<num>", "<num>"),
    ("and/or", "and / or", "and/or"),
    ("Mr. No.", "mr. no .", None),
    ("the—the", "the — the", None),
    ("the--the…", "the — the ...", None),
    ("the 's", "the 's", "the 's"),
    ("zorpish", "<unk>", "<unk>"),
]


@pytest.mark.parametrize(("text", "expected_wikitext", "expected_treebank"), CASES)
def test_tokenization_is_inferred_from_the_vocabulary(text, expected_wikitext, expected_treebank):
    assert tokenize_sentence(WIKITEXT_VOCABULARY, text) == expected_wikitext
    assert (
        expected_treebank is None
        or tokenize_sentence(TREEBANK_VOCABULARY, text) == expected_treebank
    )


@needs_external_data
@pytest.mark.parametrize(("name", "column"), [("wikitext103", 1), ("small-models", 2)])
def test_tokenization_is_inferred_from_real_vocabularies(name, column):
    vocabulary = read_vocabulary(EXTERNAL_DATA / f"vocabularies/{name}.txt")
    cases = [case for case in CASES if case[column]]
    assert [tokenize_sentence(vocabulary, case[0]) for case in cases] == [
        case[column] for case in cases
    ]


def test_punctuation_falls_back_to_the_spelling_in_the_vocabulary():
    assert tokenize_sentence(TREEBANK_VOCABULARY, "the—the") == "the -- the"
    assert tokenize_sentence(["<eos>", "<unk>", "no", "``", "''"], '"no"') == "`` no ''"


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        ('"Why?"', (['"'], ["why"], ["?", '"'])),
        ("shouldn't've", ([], ["should", "n't", "'ve"], [])),
        ("boys'", ([], ["boys"], ["'"])),
        ("U.S.,", ([], ["u.s."], [","])),
        ("$5.", (["$"], ["<num>"], ["."])),
        ("ﬁne", ([], ["fine"], [])),
        ("cafe\u0301", ([], ["café"], [])),
        ("हिन्दी।", ([], ["हिन्दी"], ["।"])),
        ("?!", (["?", "!"], [], [])),
        ("<eos>", (["<"], ["eos"], [">"])),
    ],
)
def test_core_excludes_leading_and_trailing_punctuation(word, expected):
    assert split_word(word, TokenizerConfig()) == expected


def test_cased_vocabulary_preserves_case():
    assert tokenize_sentence(["<eos>", "<unk>", "The", "the"], "The the THE") == "The the <unk>"


def test_overrides_replace_inferred_fields():
    assert infer_tokenizer_config(
        WIKITEXT_VOCABULARY, {"numbers": "all", "hyphens": "split"}
    ) == TokenizerConfig(contractions="'t", hyphens="split", decimals="@.@", numbers="all")
    with pytest.raises(StimlabError, match="--eos"):
        infer_tokenizer_config(["a", "<unk>"], {})


@given(st.text("abn't.,-\"19?é", min_size=1, max_size=12))
def test_splitting_preserves_letters_and_digits(word):
    tokens = [*chain(*split_word(word, TokenizerConfig(numbers="none")))]
    assert all(tokens)
    assert [*filter(str.isalnum, "".join(tokens))] == [*filter(str.isalnum, word)]
