"""Operations that are vectorized or cached across all stimuli of a file."""

import gc

import numpy as np
import pytest

from stimlab.errors import StimlabError
from stimlab.models.sequences import Sequences, factorize
from stimlab.models.tokenizers.protocol import TextSettings
from stimlab.models.tokenizers.subword import SpecialTokens, SubwordTokenizer
from stimlab.service.stimuli.probes import find_probe_positions
from stimlab.service.stimuli.token_arrays import NO_TARGET
from tests import tiny_transformers


def test_relative_positions_are_computed_per_stimulus(read):
    job_input = read("sentence\nthe man ; *saw* ; the dog ; ran\nthe dog\n*the old* man\n")
    expected = [-2, -1, -1, 0, 1, 1, 2, 2, 3, NO_TARGET, NO_TARGET, 0, 0, 1]
    assert job_input.tokenized.token_arrays.words["relative"].tolist() == expected


def test_probe_positions_are_the_targets_or_the_last_word(read):
    job_input = read("sentence\nthe *old man* ran\nthe dog .\n*the* king *ran*\n")
    regions = ['["before","target","after"]', '["all"]', '["target1","after1","target2"]']
    probes = find_probe_positions(job_input.tokenized.token_arrays, regions)
    assert [probe[:4] for probe in probes] == [
        (0, "target", range(1, 3), 2),
        (1, "", range(0), 5),
        (2, "target1", range(7, 8), 7),
        (2, "target2", range(9, 10), 9),
    ]
    assert [probe.prediction_position for probe in probes] == [2, 4, 1, 3]
    assert [probe.target_end for probe in probes] == [4, 4, 2, 4]
    assert [probe.vector_position for probe in probes] == [3, 2, 1, 3]


def test_a_repeated_baseline_is_reported_in_every_row(read):
    job_input = read("sentence,baseline\n" + "the man ran,NA\nthe dog ran,a dog/cat\n" * 2)
    rows = {notice.code: notice.rows for notice in job_input.notices}
    assert rows["missing_value"] == [1, 3]
    assert rows["slashes"] == [2, 4]


def test_garbage_collection_resumes_after_a_rejected_file(read):
    with pytest.raises(StimlabError):
        read("sentence\nthe *man ran\n")
    assert gc.isenabled()


def test_batch_subword_encoding_matches_huggingface():
    reference = tiny_transformers.train_tokenizer("gpt2")
    definition = reference.backend_tokenizer.to_str()
    tokenizer = SubwordTokenizer(definition, SpecialTokens(start=0, end=1))
    # Each case is (input, reference input): punctuation attaches to the adjacent word.
    cases = [("The chef ran .", "The chef ran."), ("( a dog", "(a dog"), ("home", "home")] * 900
    texts = [text.split() for text, _ in cases]
    words, indices = factorize([word for text in texts for word in text])
    lengths = np.array(list(map(len, texts)))
    encoded = tokenizer.encode_texts(words, Sequences(indices, lengths), lengths, TextSettings())
    expected = [[0, *reference.encode(text, add_special_tokens=False)] for _, text in cases]
    assert encoded.tokens.tokens.tolist() == [token for ids in expected for token in ids]
    assert encoded.tokens.lengths.tolist() == list(map(len, expected))
    segments = ["The", " chef", " ran", ".", "(", "a", " dog", "home"]
    sizes = [len(reference.encode(segment, add_special_tokens=False)) for segment in segments]
    expected_counts = [
        [size, 0, size] if segment in ".(" else [0, size, size]
        for segment, size in zip(segments, sizes, strict=True)
    ]
    counts = np.column_stack([encoded.leading_counts, encoded.core_counts, encoded.token_counts])
    assert counts.tolist() == expected_counts * 900
