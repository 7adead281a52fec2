"""The word-boundary correction, which moves the cost of a space to the word that it ends."""

from typing import NamedTuple

import torch
from torch import Tensor

from stimlab.models.engine.batch import Batch
from stimlab.models.engine.network import Network
from stimlab.models.tokenizers.subword import (
    CONTINUES_WORD,
    ENDS_CORE,
    ENDS_TEXT,
    STARTS_WORD,
    TOKEN_GROUPS,
)


class BoundaryTerms(NamedTuple):
    """Each is (tokens, models), in bits."""

    correction: Tensor  # added to each token's surprisal
    # Added to a word's bare surprisal, for the last token of its core. It replaces the cost of a
    # space after that token, if there is one, with the cost of any end of the core.
    core_end: Tensor


def compute_boundary_terms(
    network: Network, batch: Batch, group_probabilities: Tensor, has_start_token: bool
) -> BoundaryTerms:
    """`group_probabilities` is (tokens, models, groups), for the token after each."""
    assert network.softmax.token_groups is not None
    groups = network.softmax.token_groups[network.to_tensor(batch.stimuli.tokens)][:, None]
    positions = network.to_tensor(batch.stimuli.get_positions_in_sequence())[:, None]
    # A vocabulary may lack the last groups.
    padding = len(TOKEN_GROUPS) - group_probabilities.shape[-1]
    probabilities = torch.nn.functional.pad(group_probabilities, (0, padding))

    is_spaced = torch.ones_like(positions, dtype=torch.bool)
    if batch.is_spaced is not None:
        is_spaced = network.to_tensor(batch.is_spaced.tokens)[:, None].bool()

    def compute_cost(*included_groups: int) -> Tensor:
        total = probabilities[..., [*included_groups, ENDS_TEXT]].sum(-1)
        return torch.where(is_spaced, -total.log2(), 0)

    space_cost = compute_cost(STARTS_WORD)
    starts_word = groups == STARTS_WORD
    is_first_word = (positions == 1) & has_start_token
    first_word_term = torch.where(
        is_first_word, compute_cost(CONTINUES_WORD, ENDS_CORE).roll(1, 0), 0
    )
    start_term = torch.where(starts_word, space_cost.roll(1, 0), first_word_term)
    ends_word = (starts_word | (positions == 0)).roll(-1, 0)
    end_term = torch.where(ends_word, space_cost, 0)
    return BoundaryTerms(
        torch.where(positions == 0, 0, end_term - start_term),
        compute_cost(STARTS_WORD, ENDS_CORE) - end_term,
    )
