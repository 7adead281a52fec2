"""Trials from natural sentences, matched across a boundary and within a sentence."""

from collections.abc import Iterator
from itertools import accumulate, pairwise

import pandas as pd
from numpy.random import Generator

from stimlab.models.sequences import Sequences, concatenate_ranges
from stimlab.models.tokenizers.protocol import TextSettings, Tokenizer
from stimlab.service.stimuli.sentences import segment_stimulus
from stimlab.service.stimuli.stimulus import Stimulus
from stimlab.service.stimuli.tokens import TokenizedStimuli, strip_punctuation, tokenize_stimuli
from stimlab.studies.boundaries.recall import draw_foils

# In tokens. An LSTM reads a full stop and <eos> between sentences, so no shorter distance can
# cross a boundary.
_DISTANCES = (3, 4, 5, 6)
_FOLD_COUNT = 10
_NGRAM_SIZE = 5  # sentences that share an n-gram of this size are versions of one item
_MAX_SENTENCE_SHARE = 0.02  # a word in a greater share of the sentences counts as a function word


def iterate_passages(stimuli: list[Stimulus]) -> Iterator[Stimulus]:
    """Yield passages of two sentences, in file order, skipping later versions of a sentence."""
    previous_ngrams: set[tuple[str, ...]] = set()
    pending_sentences: list[list[str]] = []
    for stimulus in stimuli:
        if len(segment_stimulus(stimulus)) > 1:  # its sentences are paired with each other
            pending_sentences = []
        for start, end in pairwise([0, *accumulate(segment_stimulus(stimulus))]):
            sentence = stimulus.words[start:end]
            normalized_words = tuple(filter(None, map(_normalize_word, sentence)))
            ngram_starts = range(max(1, len(normalized_words) - _NGRAM_SIZE + 1))
            ngrams = {normalized_words[index : index + _NGRAM_SIZE] for index in ngram_starts}
            if normalized_words and previous_ngrams.isdisjoint(ngrams):
                pending_sentences.append(sentence)
            previous_ngrams |= ngrams
            if len(pending_sentences) == 2:
                words = pending_sentences[0] + pending_sentences[1]
                ends = (len(pending_sentences[0]),)
                yield Stimulus(
                    stimulus.row_indices, "", words, ends, [("all", len(words))], None, []
                )
                pending_sentences = []


def build_matched_trials(
    passages: list[Stimulus], tokenizer: Tokenizer, rng: Generator
) -> tuple[pd.DataFrame, Sequences]:
    """Return the trials, and the passages' tokens, to which `token_index` and `stop_index` refer.

    Every trial stops in the second sentence. Consecutive trials form pairs with the same passage
    and distance: first with the target in the second sentence, and then with it in the first.
    """
    tokenized = tokenize_stimuli(passages, tokenizer, TextSettings(), "en")
    words = _tabulate_words(tokenized)
    stop_words = words[words.is_known & ~words.boundary]
    stops = pd.DataFrame({"passage": stop_words.passage, "stop_index": stop_words.token_index})
    trials = words[words.is_eligible].merge(pd.DataFrame({"distance": _DISTANCES}), how="cross")
    trials["stop_index"] = trials.token_index + trials.distance
    trials = trials.merge(stops).sample(frac=1, random_state=rng)
    trials["pair"] = trials.groupby(["passage", "distance", "boundary"]).cumcount()
    trials = trials[trials.duplicated(["passage", "distance", "pair"], keep=False)]
    trials = trials.sort_values(["passage", "distance", "pair", "boundary"], ignore_index=True)
    trials["fold"] = pd.factorize(trials.passage)[0] % _FOLD_COUNT

    # A word that is a target anywhere cannot be a foil for a passage that contains it.
    occurrences = words[["passage", "word"]].merge(trials[["word", "token"]].drop_duplicates())
    tokens_by_passage = {
        passage: tokens.to_numpy() for passage, tokens in occurrences.groupby("passage").token
    }
    trials["foil"] = trials.token
    for _, fold in trials.groupby("fold"):
        cell_ids = (2 * fold.distance + fold.boundary).to_numpy()
        heard_tokens = [tokens_by_passage[passage] for passage in fold.passage]
        foils = draw_foils(fold.token.to_numpy(), heard_tokens, cell_ids, rng)
        trials.loc[fold.index, "foil"] = foils
    return trials.drop(columns=["is_known", "is_eligible", "pair"]), tokenized.token_arrays.tokens


def swap_targets(trials: pd.DataFrame, rng: Generator) -> pd.DataFrame:
    """Give both trials of a pair one of their two foils as the target, and the other as the foil.

    Both conditions then probe the same words, and the context favours neither answer.
    """
    foils = rng.permuted(trials.foil.to_numpy().reshape(-1, 2), axis=1).repeat(2, 0)
    return trials.assign(token=foils[:, 0], foil=foils[:, 1]).query("token != foil")


def build_prefixes(trials: pd.DataFrame, tokens: Sequences) -> Sequences:
    """Return each trial's passage up to `stop_index`, with its target at `token_index`."""
    lengths = trials.stop_index.to_numpy() + 1
    token_indices = concatenate_ranges(tokens.starts[trials.passage], lengths)
    prefixes = Sequences(tokens.tokens[token_indices], lengths)
    prefixes.tokens[prefixes.starts + trials.token_index] = trials.token
    return prefixes


def _tabulate_words(tokenized: TokenizedStimuli) -> pd.DataFrame:
    """Return a row per word. `boundary` marks first sentences, and `is_eligible` valid targets."""
    arrays = tokenized.token_arrays
    last_core_offsets = arrays.words["leading"] + arrays.words["core"] - 1
    words = pd.DataFrame(
        {
            "passage": arrays.word_stimuli,
            "word": list(map(_normalize_word, tokenized.words)),
            "token": arrays.tokens.tokens[arrays.word_starts + last_core_offsets],
            "token_index": arrays.words["start"] + last_core_offsets,
            "boundary": arrays.words["sentence"] == 1,
            "is_known": arrays.has_core & ~arrays.is_core_unknown,
        }
    )
    sentence_counts = words.drop_duplicates(["passage", "boundary", "word"]).word.value_counts()
    max_sentence_count = max(2, _MAX_SENTENCE_SHARE * 2 * len(arrays.word_counts))
    is_rare = words.word.map(sentence_counts) <= max_sentence_count
    is_unique_in_passage = ~words.duplicated(["passage", "word"], keep=False)
    # A single lower-case token has the same embedding wherever the word occurs.
    is_single_token = (last_core_offsets == 0) & words.word.str.isalpha()
    is_lowercase = words.word == list(map(strip_punctuation, tokenized.words))
    return words.assign(
        is_eligible=words.is_known & is_rare & is_unique_in_passage & is_single_token & is_lowercase
    )


def _normalize_word(word: str) -> str:
    return strip_punctuation(word).lower()
