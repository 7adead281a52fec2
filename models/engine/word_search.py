"""Find the most probable whole words at a position, for models whose tokens are sub-words.

A word's probability is the product over its tokens, so a prefix bounds every word that extends it.
The search is best-first, and each round runs the models once on the prefixes of all positions.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from stimlab.models.engine.network import Network
from stimlab.models.engine.softmax import ProgressCallback
from stimlab.models.families import get_family
from stimlab.models.sequences import Floats, Sequences
from stimlab.models.tokenizers.subword import INCOMPLETE_CHARACTER, SubwordTokenizer
from stimlab.models.tokenizers.text import is_punctuation

type Tokens = tuple[int, ...]

END_OF_TEXT = "<eos>"
MIN_END_PROBABILITY = 0.25  # letters are a word if the model ends them with this probability
_APOSTROPHES = ("'", "’")
_MAX_ROUNDS = 16
_MAX_PROBABILITY_COUNT = 2**24  # of one step, for all models


class Gap(NamedTuple):
    """A position to fill. Only a masked model reads the tokens `after` it."""

    before: Tokens
    after: Tokens
    needs_space: bool  # whether a word here must begin with a space
    is_unspaced: bool  # whether the script has no spaces, so that any whole characters are a word


class Word(NamedTuple):
    text: str
    tokens: Tokens
    probabilities: Floats  # for each model, and their mean


class _TokenClasses(NamedTuple):
    """Each is (vocabulary,), with 1 for a member."""

    first_after_space: Tensor
    first: Tensor
    extension: Tensor
    boundary: Tensor


@torch.inference_mode()
def search_words(
    networks: Sequence[Network],
    tokenizer: SubwordTokenizer,
    gaps: Sequence[Gap],
    top_k: int,
    progress_callback: ProgressCallback,
) -> list[list[list[Word]]]:
    """Return, for each gap, the best words of each model and of their mean.

    A list is shorter than `top_k` if the search could not rule out a better word for the next rank.
    """
    architecture = networks[0].architecture
    classes = _classify_tokens(tokenizer, architecture.vocabulary, networks[0].device)
    can_extend = get_family(architecture).is_autoregressive
    searches = [_Search(gap, tokenizer, top_k, can_extend) for gap in gaps]
    for search in searches:
        search.frontier[()] = np.ones(len(networks) + 1)
    for _ in range(_MAX_ROUNDS):
        prefixes = [(search, tokens) for search in searches for tokens in search.select_prefixes()]
        if not prefixes:
            break
        for rows, probabilities in _predict_tokens(networks, prefixes, progress_callback):
            _expand_prefixes(prefixes[rows], probabilities, classes, child_count=4 * top_k + 20)
    return [search.list_words(len(networks) + 1) for search in searches]


@dataclass
class _Search:
    gap: Gap
    tokenizer: SubwordTokenizer
    top_k: int
    can_extend: bool
    frontier: dict[Tokens, Floats] = field(default_factory=dict)  # prefixes yet to be expanded
    words: dict[str, Word] = field(default_factory=dict)
    discarded_bound: float = 0  # the highest probability of a prefix that was not kept

    def select_prefixes(self) -> list[Tokens]:
        """Return the prefixes that could change a top k, and some more, which saves rounds."""
        prefixes = list(self.frontier)
        if not prefixes:
            return []
        entries = [*self.frontier.values(), *(word.probabilities for word in self.words.values())]
        order = np.argsort(-np.array(entries), axis=0, kind="stable")
        if (order[: self.top_k] >= len(prefixes)).all():
            return []
        indices = np.unique(order[: math.ceil(1.3 * self.top_k) + 1])
        return [prefixes[index] for index in indices[indices < len(prefixes)]]

    def add_child(self, tokens: Tokens, probabilities: Floats) -> None:
        """Letters are a word only once the model has ended them. Punctuation is complete."""
        needs_end = (
            self.can_extend and not self.gap.is_unspaced and self._starts_with_letter(tokens)
        )
        is_complete = not needs_end and self.add_word(tokens, probabilities)
        if self.can_extend and not is_complete:
            self.frontier[tokens] = probabilities

    def add_word(self, tokens: Tokens, probabilities: Floats) -> bool:
        """Return False if `tokens` do not end with a whole character of a word."""
        text = self._decode_word(tokens)
        if not text or INCOMPLETE_CHARACTER in text:
            return False
        if text.endswith(_APOSTROPHES) and not is_punctuation(text):
            return False
        # Of several tokenizations, the most probable is nearly always the tokenizer's own.
        if text not in self.words or probabilities[-1] > self.words[text].probabilities[-1]:
            self.words[text] = Word(text, tokens, probabilities)
        return True

    def list_words(self, ranking_count: int) -> list[list[Word]]:
        rankings = []
        for index in range(ranking_count):
            bound = max(
                [self.discarded_bound, *(values[index] for values in self.frontier.values())]
            )
            words = [word for word in self.words.values() if word.probabilities[index] >= bound]
            words.sort(key=lambda word: -word.probabilities[index])
            rankings.append(words[: self.top_k])
        return rankings

    def _starts_with_letter(self, tokens: Tokens) -> bool:
        text = self.tokenizer.token_texts[tokens[0]].strip()
        if text[:1] in ("", INCOMPLETE_CHARACTER) and len(tokens) > 1:
            text = self._decode_word(tokens)
        return not is_punctuation(text)

    def _decode_word(self, tokens: Tokens) -> str:
        if tokens == (self.tokenizer.special_tokens.end,):
            return END_OF_TEXT
        if len(tokens) == 1:
            return self.tokenizer.token_texts[tokens[0]].strip()
        return self.tokenizer.decode_tokens(tokens).strip()


def _predict_tokens(
    networks: Sequence[Network],
    prefixes: Sequence[tuple[_Search, Tokens]],
    progress_callback: ProgressCallback,
) -> Iterator[tuple[slice, Tensor]]:
    """Yield ranges of `prefixes`, with next-token probabilities (rows, models, vocabulary)."""
    chunk_size = max(
        1, _MAX_PROBABILITY_COUNT // (len(networks) * networks[0].architecture.vocabulary)
    )
    texts = Sequences.from_lists(
        [(*search.gap.before, *tokens, 0, *search.gap.after) for search, tokens in prefixes]
    )
    positions = np.array([len(search.gap.before) + len(tokens) for search, tokens in prefixes])
    states = [network.encode_gaps(texts, positions, progress_callback) for network in networks]
    for start in range(0, len(prefixes), chunk_size):
        rows = slice(start, start + chunk_size)
        distributions = []
        for network, network_states in zip(networks, states, strict=True):
            softmax = network.softmax
            logits = torch.cat(
                [tile for _, tile in softmax.iterate_logits(network_states[rows])], -1
            )
            distributions.append(logits.mul_(math.log(2)).softmax(-1)[..., softmax.token_columns])
        progress_callback()
        yield rows, torch.cat(distributions, 1)


def _expand_prefixes(
    prefixes: Sequence[tuple[_Search, Tokens]],
    probabilities: Tensor,
    classes: _TokenClasses,
    child_count: int,
) -> None:
    """Replace each prefix with its best children, and record it if it is a word."""
    end_probabilities = (probabilities @ classes.boundary).mean(1).tolist()
    prefix_probabilities = np.array([search.frontier.pop(tokens) for search, tokens in prefixes])
    probabilities *= probabilities.new_tensor(prefix_probabilities[:, :-1, None])
    scores = probabilities.amax(1)
    for row, (search, tokens) in zip(scores, prefixes, strict=True):
        if tokens:
            row *= classes.extension
        else:
            row *= classes.first_after_space if search.gap.needs_space else classes.first
    best_scores, best_tokens = scores.topk(min(child_count, scores.shape[1]))
    indices = best_tokens[:, None].expand(-1, probabilities.shape[1], -1)
    by_model = probabilities.gather(2, indices).transpose(1, 2).double()
    child_probabilities = torch.cat([by_model, by_model.mean(2, keepdim=True)], 2).cpu().numpy()

    for index, (search, tokens) in enumerate(prefixes):
        if tokens and end_probabilities[index] >= MIN_END_PROBABILITY:
            search.add_word(tokens, prefix_probabilities[index])
        child_scores = best_scores[index].tolist()
        search.discarded_bound = max(search.discarded_bound, child_scores[-1])
        children = zip(
            child_scores, best_tokens[index].tolist(), child_probabilities[index], strict=True
        )
        for score, token, values in children:
            if score <= search.discarded_bound:
                break
            search.add_child((*tokens, token), values)


@lru_cache(maxsize=4)
def _classify_tokens(
    tokenizer: SubwordTokenizer, vocabulary_size: int, device: torch.device
) -> _TokenClasses:
    members = np.zeros((vocabulary_size, len(_TokenClasses._fields)), np.float32)
    members[: len(tokenizer.token_texts)] = list(map(_classify_text, tokenizer.token_texts))
    members[tokenizer.special_tokens.end] = (True, True, False, True)
    return _TokenClasses(*torch.from_numpy(members.T.copy()).to(device))


def _classify_text(text: str) -> tuple[bool, bool, bool, bool]:
    """Return the fields of `_TokenClasses` for one token. A special token has no text."""
    if not text:
        return False, False, False, False
    body = text.removeprefix(" ")
    if any(map(str.isspace, body)):
        return False, False, False, True
    has_space = body != text
    is_letters = body[:1] in ("", INCOMPLETE_CHARACTER) or not is_punctuation(body[0])
    is_mark = not is_letters and is_punctuation(body)
    # An apostrophe does not end a word, or "didn" would be one.
    is_extension = not has_space and (
        is_letters or text in _APOSTROPHES or (text.startswith(_APOSTROPHES) and not is_mark)
    )
    return (
        is_mark or (is_letters and has_space),
        is_mark or is_letters,
        is_extension,
        not is_extension,
    )
