"""A prefix tree, so that each distinct prefix is computed once."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from stimlab.models.sequences import Ints, Sequences


@dataclass(frozen=True)
class PrefixTree:
    """Nodes are numbered by depth, so one step of a recurrent network is one slice of them."""

    tokens: Ints  # (nodes,) the last token of each prefix
    parents: Ints  # (nodes,) the prefix without that token; a root is its own parent
    depth_bounds: list[int]  # depth d has the nodes depth_bounds[d] : depth_bounds[d + 1]
    token_nodes: Ints  # the node of each token of `sequences`
    sequences: Sequences

    @classmethod
    def from_sequences(cls, sequences: Sequences) -> Self:
        order = sequences.argsort()
        ordered = sequences.take(order)
        depths = ordered.get_positions_in_sequence()
        is_new = ordered.find_new_prefixes()
        # Within a depth, a token that starts no new prefix belongs to the last one that did.
        depth_order = np.argsort(depths, kind="stable")
        ordered_nodes = np.empty_like(depth_order)
        ordered_nodes[depth_order] = np.cumsum(is_new[depth_order]) - 1
        first_occurrences = depth_order[is_new[depth_order]]

        token_nodes = np.empty_like(ordered_nodes)
        token_nodes[sequences.get_token_indices(order)] = ordered_nodes
        node_depths = depths[first_occurrences]
        parents = ordered_nodes[first_occurrences - (node_depths > 0)]
        depth_bounds = [0, *np.cumsum(np.bincount(node_depths)).tolist()]
        tokens = ordered.tokens[first_occurrences].astype(np.int64)
        return cls(tokens, parents, depth_bounds, token_nodes, sequences)

    def get_parent_offsets(self) -> Ints:
        """Return each node's parent as an index within the parent's depth, and 0 for a root."""
        first_nodes = np.repeat([0, *self.depth_bounds[:-2]], np.diff(self.depth_bounds))
        offsets: Ints = self.parents - first_nodes
        offsets[: self.depth_bounds[1]] = 0
        return offsets
