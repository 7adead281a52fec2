"""A job's language, and what depends on it. The sentences are model-written."""

import numpy as np
import pytest
import wordfreq
from pytest import approx
from tokenizers import Tokenizer, models, pre_tokenizers

from stimlab.models.tokenizers.protocol import TextSettings
from stimlab.models.tokenizers.spacing import build_segments
from stimlab.models.tokenizers.subword import SpecialTokens, SubwordTokenizer
from stimlab.models.tokenizers.word import TokenizerConfig, WordTokenizer
from stimlab.service.stimuli import frequencies
from stimlab.service.stimuli.sentences import find_sentence_lengths

GERMAN = "sentence\nDie Katze schläft.\nDer Bauer melkt die Kuh im Stall.\nEr kam am 3. Mai.\n"


def get_warnings(api, job):
    return {warning["code"]: warning["message"] for warning in api.job(job)["warnings"]}


def test_the_detected_language_gives_the_frequencies_and_is_reported(shared_api):
    job = shared_api.submit(GERMAN, ensemble="starter")
    words = shared_api.table(job, level="word", covariates=True, average=True)
    assert words.log_frequency[:3].tolist() == [7.48, 4.49, 4.13]
    assert (
        'German, but "starter" was trained on English' in get_warnings(shared_api, job)["language"]
    )
    assert "The German stimuli" in shared_api.request("GET", f"/jobs/{job}/report").json["methods"]
    assert shared_api.upload(GERMAN, "/checks").json["language"] == "de"

    words = shared_api.table(job, level="word", covariates=True, average=True, language="English")
    assert words.log_frequency[0] == wordfreq.zipf_frequency("die", "en")


@pytest.mark.parametrize("text", ["blick wug dax fep", "Mary saw Bill.", "12 + 7"])
def test_an_unsure_detection_gives_the_language_of_the_ensemble(shared_api, text):
    assert shared_api.upload(f"sentence\n{text}\n", "/checks").json["language"] == "en"


def test_only_a_given_language_changes_what_an_lstm_reads(shared_api):
    def count_sentences(content, **options):
        stimuli = shared_api.upload(content, "/checks", **options).json["stimuli"]
        return stimuli[-1]["model_input"].count("<eos>")

    assert count_sentences(GERMAN) == count_sentences("sentence\nEr kam am 3. Mai.\n") == 2
    assert count_sentences(GERMAN, language="de-CH") == 1
    assert "is not a language" in shared_api.upload(GERMAN, language="xyzzy").json["detail"]


@pytest.mark.parametrize(
    ("language", "sentences"),
    [
        ("de", ["Er kam am 3. Mai.", "Es gab Äpfel bzw. Birnen.", "Er war der 3. Mann."]),
        ("de", ["Es waren 3.", "Dann ging er."]),
        ("it", ["Il dott. Rossi è qui.", "Lui dorme."]),
        ("es", ["La Sra. García vino.", "Luego salió."]),
        ("fr", ["M. Dupont est là.", "Il dort."]),
        ("hi", ["वह आया।", "वह गया।"]),
        ("ar", ["هل جاء؟", "نعم جاء."]),
    ],
)
def test_sentences_are_split_by_the_rules_of_their_language(language, sentences):
    expected = [len(sentence.split()) for sentence in sentences]
    assert find_sentence_lengths(" ".join(sentences).split(), language) == expected


def test_a_word_that_is_not_listed_gets_no_frequency_from_its_parts():
    assert wordfreq.zipf_frequency("the-of", "en") > 7
    assert np.isnan(frequencies.find_frequencies("the-of", "en")).all()
    assert frequencies.find_frequencies("didn't", "en") == [wordfreq.zipf_frequency("didn't", "en")]


@pytest.mark.filterwarnings("ignore")  # jieba's import warns
def test_chinese_has_frequencies_with_its_segmenter(shared_api):
    job = shared_api.submit("sentence\n他每天早上喝*咖啡*。\n")
    target = shared_api.table(job, level="region", covariates=True).query("is_target").iloc[0]
    assert (target.length, target.log_frequency) == (
        2,
        approx(wordfreq.zipf_frequency("咖啡", "zh")),
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [("เขาทำงานที่บ้าน", "no word frequencies for Thai"), ("猫が寝ている。", "wordfreq[mecab]")],
)
def test_missing_frequencies_are_empty_with_a_message(shared_api, monkeypatch, text, cause):
    monkeypatch.setattr(frequencies, "find_spec", lambda name: None)
    job = shared_api.submit(f"sentence\n{text}\n")
    assert cause in get_warnings(shared_api, job)["frequencies"]
    assert shared_api.table(job, level="word", covariates=True).log_frequency.isna().all()


@pytest.mark.parametrize(
    ("language", "typed", "expected"),
    [
        ("en", "The boy 's dog did n't run , I 'm sure .", "The boy's dog didn't run, I'm sure."),
        ("en", "Hij werkt 's avonds en ziet 'm .", "Hij werkt 's avonds en ziet 'm."),
        ("nl", "Dat is 's lands wijs", "Dat is 's lands wijs"),
        ("fr", "Tu viens ? Oui .", "Tu viens ? Oui."),
    ],
)
def test_detached_marks_are_attached_where_the_language_attaches_them(language, typed, expected):
    assert "".join(build_segments(typed.split(), language)) == expected


def test_a_typed_special_token_is_text_for_a_unigram_model():
    pieces = ["<unk>", "<s>", "<mask>", *"▁<mask>"]
    backend = Tokenizer(models.Unigram([(piece, -3.0 * (len(piece) == 1)) for piece in pieces], 0))
    backend.pre_tokenizer = pre_tokenizers.Metaspace()
    backend.add_special_tokens(pieces[:3])
    tokenizer = SubwordTokenizer(backend.to_str(), SpecialTokens(1, 1, 2, 0))
    assert [pieces[token] for token in tokenizer.encode_words(["<mask>"])] == ["<s>", *"▁<mask>"]


@pytest.mark.parametrize("contractions", ["n't", "'t", "whole"])
@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("l' uomo", "l' uomo"),
        ("L’uomo,", "l' uomo ,"),
        ("(dell'uomo)", "( dell' uomo )"),
        ("'uomo'", "' uomo '"),
        ("می\u200cروم میروم", "می\u200cروم میروم"),
        ("ｕｏｍｏ", "uomo"),
    ],
)
def test_an_lstm_reads_the_forms_that_its_vocabulary_lists(contractions, typed, expected):
    vocabulary = "<eos> <unk> l l' dell' uomo ' , ( ) میروم می\u200cروم".split()
    tokenizer = WordTokenizer(vocabulary, TokenizerConfig(contractions=contractions))
    tokens = [token for word in typed.split() for part in tokenizer.split(word) for token in part]
    assert tokenizer.format_input([], tokenizer.encode(tokens), TextSettings()) == expected


def test_the_methods_paragraph_mentions_numbers_only_if_there_were_any(shared_api):
    def get_methods(text):
        job = shared_api.submit(f"sentence\n{text}\n", ensemble="starter")
        shared_api.job(job)
        return shared_api.request("GET", f"/jobs/{job}/report").json["methods"]

    with_numbers = get_methods("She saw 12 dogs.")
    assert "numbers were read as one class" in with_numbers
    assert "All words" not in with_numbers
    assert "one class" not in get_methods("She saw dogs.")
