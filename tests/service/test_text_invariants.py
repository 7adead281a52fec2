"""The model reads the text that the researcher wrote, for each kind of tokenizer and script.

The texts are seeded random sentences of model-written words. The reference is the library's own
forward pass in float64.
"""

import random
import unicodedata
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import tokenizers
import torch
import transformers
from pytest import approx

from stimlab.models.engine import word_search
from stimlab.models.importers.huggingface import add_transformers
from tests import tiny_transformers

LEXICONS = {
    "latin": "the cook did not boil soup dog dogs café it ran well".split(),
    "arabic": "الولد قرأ كتاب في البيت می\u200cخواهم هذا".split(),
    "chinese": "他 每天 早上 喝 咖啡 老师 买了 一本书".split(),
    "thai": "เขา ทำงาน ที่ บ้าน กิน ข้าว น้ำ".split(),
}
SEPARATORS = {"latin": " ", "arabic": " ", "chinese": "", "thai": ""}
TOKENIZER_KINDS = ["byte-level", "sentencepiece", "wordpiece"]
SPECIAL_TOKENS = ["<unk>", "<go>", "<stop>"]
OTHER_TEXT = ["He didn't say, \"no.\" It's (10⁶) ，？ x²; 7 9 !", "She didn't go.\""]

each_script = pytest.mark.parametrize("script", LEXICONS)
each_spaced_script = pytest.mark.parametrize("script", ["latin", "arabic"])


def generate_sentences(script, count, seed=0):
    generator = random.Random(seed)
    return [generator.choices(LEXICONS[script], k=generator.randint(3, 5)) for _ in range(count)]


def train_tokenizer(kind):
    corpus = OTHER_TEXT * 30
    for script, separator in SEPARATORS.items():
        corpus += [separator.join(words) + "." for words in generate_sentences(script, 60, seed=1)]
    if kind == "byte-level":
        backend = tokenizers.ByteLevelBPETokenizer()
        backend.train_from_iterator(corpus, 400, 2, False, SPECIAL_TOKENS)
    elif kind == "sentencepiece":
        backend = tokenizers.SentencePieceBPETokenizer()
        backend.normalizer = None
        backend.train_from_iterator(corpus, 210, special_tokens=SPECIAL_TOKENS, show_progress=False)
    else:
        backend = tokenizers.BertWordPieceTokenizer(unk_token="<unk>", lowercase=False)
        backend.train_from_iterator(corpus, 230, special_tokens=SPECIAL_TOKENS, show_progress=False)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend._tokenizer, unk_token="<unk>", bos_token="<go>", eos_token="<stop>"
    )


@dataclass
class Subject:
    """A stored ensemble, and the same model in float64."""

    api: object
    kind: str
    model: object
    tokenizer: object

    def submit(self, texts, **options):
        frame = texts if isinstance(texts, pd.DataFrame) else pd.DataFrame({"sentence": texts})
        options = {"ensemble": self.kind, "language": "en"} | options
        return self.api.submit(frame.to_csv(index=False), **options)

    def score(self, texts, level="word", **options):
        return self.api.table(self.submit(texts, **options), level=level)

    def encode(self, text):
        return self.tokenizer.encode(text, add_special_tokens=False)

    def predict_tokens(self, ids):
        """Return the probabilities (positions, vocabulary)."""
        return self.model(torch.tensor([ids])).logits[0].softmax(1).numpy()

    def compute_surprisals(self, ids):
        return -np.log2(self.predict_tokens(ids)[range(len(ids) - 1), ids[1:]])

    def compute_total(self, text):
        return self.compute_surprisals([self.tokenizer.bos_token_id, *self.encode(text)]).sum()

    def list_pieces(self):
        return self.tokenizer.convert_ids_to_tokens(range(len(self.tokenizer)))


@pytest.fixture(scope="module", params=TOKENIZER_KINDS)
def subject(request, shared_api, ensembles, tmp_path_factory):
    directory = tmp_path_factory.mktemp(request.param)
    tokenizer = train_tokenizer(request.param)
    model, _ = tiny_transformers.save_model(
        directory, "gpt2", model_tokenizer=tokenizer, max_position_embeddings=128
    )
    add_transformers(ensembles, request.param, [str(directory)])
    yield Subject(shared_api, request.param, model, tokenizer)
    ensembles.remove(request.param)


@each_script
def test_markup_changes_no_total(subject, script):
    separator = SEPARATORS[script]
    generator = random.Random(0)
    rows = []
    for words in generate_sentences(script, 15):
        index = generator.randrange(1, len(words) - 1)
        before = separator.join(words[:index])
        after = separator.join(words[index + 1 :]) + "."
        rows.append(
            {
                "plain": separator.join(words) + ".",
                "marked": separator.join([before, f"*{words[index]}*", after]),
                "barred": "|".join(words) + "|.",
                "padded": " | ".join(words) + ".",
                "a": before,
                "b": words[index],
                "c": after,
            }
        )
    frame = pd.DataFrame(rows)
    expected = list(map(subject.compute_total, frame.plain))
    texts = ["plain", "marked", "barred", "padded", "a+b+c"]
    raw = subject.score(frame, "stimulus", text=",".join(texts), boundary_correction=False)
    assert raw.surprisal.tolist() == approx(np.repeat(expected, len(texts)), abs=1e-3)
    corrected = subject.score(frame, "stimulus", text=",".join(texts))
    assert corrected.groupby("row").surprisal.agg(np.ptp).max() < 1e-3

    regions = subject.score(frame.marked.rename("sentence").to_frame(), "region")
    assert regions.query("is_target").region_text.tolist() == frame.b.tolist()
    assert regions.query("region == 'before'").region_text.tolist() == frame.a.tolist()


@each_script
def test_bare_surprisal_does_not_depend_on_what_follows(subject, script):
    separator = SEPARATORS[script]
    endings = ["", ".", ",", "!", "?", f"{separator}{LEXICONS[script][0]}", ", it ran."]
    texts = []
    for words in generate_sentences(script, 15):
        prefix = separator.join(words)
        ids = subject.encode(prefix)
        marked = separator.join([*words[:-1], f"*{words[-1]}*"])
        # An ending that merges with the core into one token is the stated exception.
        texts += [
            (prefix, marked + ending)
            for ending in endings
            if subject.encode(prefix + ending)[: len(ids)] == ids
        ]
    frame = pd.DataFrame(texts, columns=["prefix", "sentence"])
    targets = subject.score(frame, text="sentence").query("is_target").groupby("prefix")
    assert targets.size().min() > 2
    assert targets.bare_surprisal.agg(np.ptp).max() < 1e-3


@each_spaced_script
def test_the_end_of_a_core_is_whitespace_punctuation_or_the_end_of_the_text(subject, script):
    pieces = subject.list_pieces()
    starts_word = np.array([piece[0] in "Ġ▁" for piece in pieces])
    is_end = np.array(pieces) == "<stop>"
    characters = [subject.tokenizer.decode([token])[:1] or " " for token in range(len(pieces))]
    ends_core = np.array(
        [
            piece.startswith(("âĢ", "ãĢ"))
            or character.isspace()
            or (unicodedata.category(character)[0] in "PS" and character != "\ufffd")
            for piece, character in zip(pieces, characters, strict=True)
        ]
    ) & ~np.isin(pieces, SPECIAL_TOKENS)
    sentences = generate_sentences(script, 10)
    expected = []
    for words in sentences:
        ids = [subject.tokenizer.bos_token_id, *subject.encode(" ".join(words))]
        start = len(subject.encode(" ".join(words[:-1])))
        probabilities = subject.predict_tokens(ids)
        expected.append(subject.compute_surprisals(ids)[start:].sum())
        if subject.kind != "wordpiece":  # it marks no spaces, so it has no correction
            expected[-1] += np.log2(probabilities[start, starts_word | is_end].sum())
            expected[-1] -= np.log2(probabilities[-1, starts_word | is_end | ends_core].sum())
    actual = subject.score([" ".join(words) for words in sentences]).groupby("row").last()
    assert actual.bare_surprisal.tolist() == approx(expected, abs=1e-3)


@each_spaced_script
def test_a_token_that_spans_two_words_affects_no_other_word(subject, script):
    attached = []
    detached = []
    for first, second, *rest in generate_sentences(script, 10):
        attached.append(f'{first} didn\'t {second} "go." {" ".join(rest)}')
        detached.append(f'{first} did n\'t {second} "go . " {" ".join(rest)}')
    expected = subject.score(attached)
    actual = subject.score(detached)
    assert actual.surprisal.notna().all()
    assert actual.groupby("row").surprisal.sum().tolist() == approx(
        expected.groupby("row").surprisal.sum().tolist(), abs=1e-3
    )
    for measure in "surprisal", "bare_surprisal", "entropy":
        values = [
            table[table.word.isin(LEXICONS[script]) & (table.word != "did")][measure].tolist()
            for table in (actual, expected)
        ]
        assert values[0] == approx(values[1], abs=1e-3)


def test_a_word_within_the_previous_token_has_no_surprisal_of_its_own(subject):
    if subject.kind == "wordpiece":
        pytest.skip("its tokens never span two Chinese characters")
    word = next(
        word
        for word in LEXICONS["chinese"][1:]
        if len(subject.encode(word)) == len(subject.encode(word[0]))
    )
    whole = subject.score([word]).iloc[0]
    first, second = subject.score([f"{word[0]}|{word[1:]}"]).itertuples()
    assert (first.surprisal, second.surprisal, second.bare_surprisal) == approx(
        (whole.surprisal, 0, 0)
    )
    assert (second.word_index, second.word, second.entropy) == (2, word[1:], approx(whole.entropy))


@each_script
def test_the_tokenizer_gets_the_typed_text_in_nfc(subject, script):
    generator = random.Random(0)
    texts = [
        SEPARATORS[script].join(words) + generator.choice([" 10⁶", "，？", " x²"])
        for words in generate_sentences(script, 12)
    ]
    decomposed = [unicodedata.normalize("NFD", text) for text in texts]
    actual = subject.score(decomposed, "stimulus", boundary_correction=False)
    assert actual.surprisal.tolist() == approx(list(map(subject.compute_total, texts)), abs=1e-3)
    check = subject.api.upload(
        "\n".join(decomposed), "/checks", "a.txt", ensemble=subject.kind, language="en"
    )
    assert [stimulus["model_input"] for stimulus in check.json["stimuli"]] == texts[:10]


@each_script
def test_the_correction_applies_only_where_spaces_separate_words(subject, script):
    texts = [SEPARATORS[script].join(words) + "." for words in generate_sentences(script, 10)]
    corrected = subject.score(texts, "stimulus")
    raw = subject.score(texts, "stimulus", boundary_correction=False)
    for measure in "surprisal", "bare_surprisal":
        difference = (corrected[measure] - raw[measure]).abs()
        if SEPARATORS[script] and subject.kind != "wordpiece":
            assert difference.median() > 0.1
        else:
            assert difference.max() < 1e-5


@pytest.mark.parametrize("boundary_correction", [False, True])
def test_without_a_start_token_the_first_word_is_empty(subject, boundary_correction):
    text = "café the cook ran"
    job = subject.submit([text, "NA"], start_token=False, boundary_correction=boundary_correction)
    words = subject.api.table(job, level="word").query("row == 1")
    assert words.iloc[0][["surprisal", "bare_surprisal", "entropy_before", "entropy"]].isna().all()
    ids = subject.encode(text)
    start = len(subject.encode("café")) - 1
    expected = subject.compute_surprisals(ids)[start:].sum()
    if boundary_correction and subject.kind != "wordpiece":
        is_boundary = [piece[0] in "Ġ▁" or piece == "<stop>" for piece in subject.list_pieces()]
        boundary_costs = -np.log2(subject.predict_tokens(ids)[:, is_boundary].sum(1))
        expected += boundary_costs[-1] - boundary_costs[start]
    totals = subject.api.table(job)
    assert (totals.n_words[0], totals.surprisal[0]) == (4, approx(expected, abs=1e-3))
    assert words.surprisal.sum() == approx(expected, abs=1e-3)
    assert np.isnan(totals.surprisal[1])


def test_continuations_are_the_best_words_of_an_exhaustive_search(subject, monkeypatch):
    # A random byte-level model seldom ends a word, because most of its tokens continue one.
    min_end_probability = 0.12 if subject.kind == "byte-level" else 0.25
    monkeypatch.setattr(word_search, "MIN_END_PROBABILITY", min_end_probability)
    pieces = subject.list_pieces()
    context = [subject.tokenizer.bos_token_id, *subject.encode("the cook")]
    anchor = subject.tokenizer.decode(context[1:])
    texts = [
        subject.tokenizer.decode([*context[1:], token])[len(anchor) :]
        for token in range(len(pieces))
    ]
    is_ordinary = ~np.isin(pieces, SPECIAL_TOKENS)

    def is_mark(text):
        return "\ufffd" not in text and all(unicodedata.category(c)[0] in "PS" for c in text)

    extends = is_ordinary & [
        not any(map(str.isspace, text))
        and ((text[0] == "'" and (text == "'" or not is_mark(text))) or not is_mark(text[0]))
        for text in texts
    ]
    ends_word = (is_ordinary & ~extends) | (np.array(pieces) == "<stop>")
    first = subject.predict_tokens(context)[-1]
    expected = {"<eos>": first[subject.tokenizer.eos_token_id]}

    def add_words(tokens, probability):
        """Visit every continuation whose probability could be among the best."""
        text = subject.tokenizer.decode(tokens).strip()
        following = subject.predict_tokens(context + tokens)[-1]
        if (
            following[ends_word].sum() >= min_end_probability
            and text
            and "\ufffd" not in text
            and text[-1] != "'"
        ):
            expected[text] = max(probability, expected.get(text, 0))
        for token in np.flatnonzero(extends & (probability * following > 2e-4)):
            add_words([*tokens, token], probability * following[token])

    for token in np.flatnonzero(is_ordinary & (first > 2e-4)):
        body = texts[token].removeprefix(" ")
        if body and is_mark(body):
            expected[body] = max(first[token], expected.get(body, 0))
        elif texts[token].startswith(" ") and not is_mark(body[:1] or "a"):
            add_words([token], first[token])
    best = pd.Series(expected).nlargest(22)
    assert best.min() > 2e-4

    target = next(word for word in best.index if word.isalpha())
    stimuli = ["the cook *boil soup* it", f"the cook *{target}* it"]
    table = subject.api.table(subject.submit(stimuli, top_k=22), level="continuation", average=True)
    rare, listed = (rows for _, rows in table.groupby("row"))
    assert rare.word.tolist() == best.index.tolist()
    assert rare.probability.tolist() == approx(best.tolist(), rel=1e-3)
    ids = [context[0], *subject.encode("the cook boil soup")]
    whole_target = 2 ** -subject.compute_surprisals(ids)[len(context) - 1 :].sum()
    assert rare.target_probability.iloc[0] == approx(whole_target, rel=1e-3)
    assert rare.target_rank.isna().all()
    assert set(listed.target_rank) == {1 + best.index.get_loc(target)}
