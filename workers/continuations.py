"""The most probable whole words at a batch's targets, and each target's own rank."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stimlab.models.engine.batch import Batch
from stimlab.models.engine.continuations import Rankings, Targets
from stimlab.models.engine.word_search import Gap, Word
from stimlab.models.sequences import Floats, Ints, factorize
from stimlab.models.tokenizers.subword import SubwordTokenizer
from stimlab.models.tokenizers.word import WordTokenizer
from stimlab.service.stimuli.token_arrays import sum_ranges


class Continuations(NamedTuple):
    """Each is (probes, models + 1, ...). The last of the models is their mean. 0 means none."""

    words: NDArray[Any]  # (..., top_k) of str
    probabilities: Floats  # (..., top_k)
    target_ranks: Ints
    target_probabilities: Floats


def find_targets(batch: Batch, surprisal: Floats) -> Targets:
    """`surprisal` is (tokens, models), without the boundary correction."""
    assert batch.prediction_positions is not None
    assert batch.target_ends is not None
    starts = batch.get_token_indices(batch.prediction_positions)
    sizes = batch.target_ends.tokens - batch.prediction_positions.tokens
    probabilities = 2 ** -sum_ranges(surprisal.astype(np.float64), starts, sizes)
    probabilities[(sizes == 0) | (batch.prediction_positions.tokens == 0)] = 0
    first_tokens = batch.stimuli.tokens.take(starts, mode="clip")
    return Targets(np.where(sizes == 1, first_tokens, -1), probabilities)


def decode_rankings(
    rankings: Rankings, targets: Targets, tokenizer: WordTokenizer
) -> Continuations:
    whole_probabilities = _append_mean(targets.probabilities)
    return Continuations(
        np.array(tokenizer.vocabulary, object)[rankings.tokens],
        rankings.probabilities,
        np.where(whole_probabilities > 0, rankings.target_ranks, 0),
        np.where(targets.tokens[:, None] < 0, whole_probabilities, rankings.target_probabilities),
    )


def search_continuations(
    batch: Batch,
    targets: Targets,
    tokenizer: SubwordTokenizer,
    is_autoregressive: bool,
    top_k: int,
    search: Callable[[Sequence[Gap]], list[list[list[Word]]]],
) -> Continuations:
    """Run `search` once for each distinct context, which an item's versions usually share."""
    gaps, target_tokens = zip(*_iterate_gaps(batch, tokenizer, is_autoregressive), strict=True)
    # With start_token=false, nothing predicts a first word.
    distinct_gaps, _ = factorize([gap for gap in gaps if gap.before])
    rankings_by_gap = dict(zip(distinct_gaps, search(distinct_gaps), strict=True))
    target_probabilities = _append_mean(targets.probabilities)
    shape = target_probabilities.shape
    continuations = Continuations(
        np.full((*shape, top_k), "", object),
        np.zeros((*shape, top_k)),
        np.zeros(shape, np.int64),
        target_probabilities,
    )
    for probe, (gap, tokens) in enumerate(zip(gaps, target_tokens, strict=True)):
        for model, words in enumerate(rankings_by_gap.get(gap, [])):
            for index, word in enumerate(words):
                continuations.words[probe, model, index] = word.text
                continuations.probabilities[probe, model, index] = word.probabilities[model]
                if word.tokens == tokens:
                    continuations.target_ranks[probe, model] = index + 1
                    continuations.target_probabilities[probe, model] = word.probabilities[model]
    return continuations


def _iterate_gaps(
    batch: Batch, tokenizer: SubwordTokenizer, is_autoregressive: bool
) -> Iterator[tuple[Gap, tuple[int, ...]]]:
    """Yield each probe's gap, and the tokens of its target."""
    assert batch.prediction_positions is not None
    assert batch.target_ends is not None
    stimuli = batch.stimuli
    stimulus_indices = np.repeat(np.arange(len(stimuli)), batch.prediction_positions.lengths)
    bounds = zip(batch.prediction_positions.tokens, batch.target_ends.tokens, strict=True)
    for index, (start, end) in zip(stimulus_indices, bounds, strict=True):
        offset = stimuli.starts[index]
        tokens = tuple(stimuli.tokens[offset : offset + stimuli.lengths[index]].tolist())
        before = tokens[:start]
        target = tokens[start:end]
        # The first word, a word after an opening quote, and unspaced text have no space.
        is_first_word = before == (tokenizer.special_tokens.start,)
        is_unspaced = (
            batch.is_spaced is not None
            and not batch.is_spaced.tokens[offset + min(start, len(tokens) - 1)]
        )
        is_attached = bool(target) and tokenizer.token_texts[target[0]][:1].isalnum()
        needs_space = not (is_first_word or is_unspaced or is_attached)
        if is_first_word and not is_unspaced:
            needs_space = tokenizer.has_prefix_space
        after = () if is_autoregressive else tokens[end:]
        yield Gap(before, after, needs_space, is_unspaced), target


def _append_mean(probabilities: Floats) -> Floats:
    return np.column_stack([probabilities, probabilities.mean(1)])
