"""Lay a prefix tree out as transformer rows, in which each node attends to its ancestors."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from stimlab.models.engine.tree import PrefixTree
from stimlab.models.sequences import Ints


class PackedRow(NamedTuple):
    """Nodes in depth-first order, so that their positions determine the attention mask."""

    nodes: Ints
    positions: Ints
    context_length: int  # the leading nodes whose outputs come from another row


def pack_tree(
    tree: PrefixTree,
    window: int,
    max_row_length: int,
    target_row_length: int,
    thread_count: int,
    start_token: int,
) -> list[PackedRow]:
    """Return rows that contain each node once outside their context.

    A row has about `target_row_length` nodes, or fewer if that gives each thread equal work. A row
    that is longer than `max_row_length` holds one text. A text that is longer than `window`
    continues in windows that overlap by half. If the text begins with `start_token`, so does each
    window, in place of its first token.
    """
    order = tree.sequences.argsort()
    ordered = tree.sequences.take(order)
    nodes = tree.token_nodes[tree.sequences.get_token_indices(order)]
    positions = ordered.get_positions_in_sequence()
    is_new = ordered.find_new_prefixes()
    is_packed = is_new & (positions < window)

    row_count = thread_count * math.ceil(is_packed.sum() / target_row_length / thread_count)
    new_counts = np.add.reduceat(is_packed.astype(np.int64), ordered.starts)
    shared_counts = np.minimum(ordered.lengths, window) - new_counts
    first_texts = list(
        _choose_first_texts(new_counts, shared_counts, is_packed.sum() / row_count, max_row_length)
    )
    starts = ordered.starts[first_texts].tolist()
    rows = []
    for text, start, end in zip(first_texts, starts, [*starts[1:], len(nodes)], strict=True):
        context_length = int(shared_counts[text])
        new_indices = start + np.flatnonzero(is_packed[start:end])
        indices = np.r_[start : start + context_length, new_indices]
        rows.append(PackedRow(nodes[indices], positions[indices], context_length))

    stride = window // 2
    for text in np.flatnonzero(ordered.lengths > window).tolist():
        text_end = ordered.starts[text] + ordered.lengths[text]
        for start in range(ordered.starts[text] + stride, text_end - window + stride, stride):
            indices = np.arange(start, min(start + window, text_end))
            context_length = max(window - stride, int(np.count_nonzero(~is_new[indices])))
            if ordered.tokens[ordered.starts[text]] == start_token:
                indices[0] = ordered.starts[text]
            if context_length < len(indices):
                rows.append(PackedRow(nodes[indices], np.arange(len(indices)), context_length))
    return rows


def _choose_first_texts(
    new_counts: Ints, shared_counts: Ints, target_new_count: float, max_row_length: int
) -> Iterator[int]:
    """Yield the sorted text that starts each row, given how many nodes it adds and repeats."""
    row_length = 0
    row_new_count = 0
    counts = zip(new_counts.tolist(), shared_counts.tolist(), strict=True)
    for text, (new_count, shared_count) in enumerate(counts):
        # A new row computes the shared prefix again, so a long prefix postpones the cut.
        is_full = row_new_count >= max(target_new_count, 4 * shared_count)
        if new_count and (text == 0 or is_full or row_length + new_count > max_row_length):
            yield text
            row_length = shared_count
            row_new_count = 0
        row_length += new_count
        row_new_count += new_count


def group_rows(rows: list[PackedRow], max_token_count: int) -> list[list[PackedRow]]:
    """Group rows of similar length into batches of at most `max_token_count` padded tokens."""
    groups: list[list[PackedRow]] = []
    for row in sorted(rows, key=lambda row: -len(row.nodes)):
        if not groups or (len(groups[-1]) + 1) * len(groups[-1][0].nodes) > max_token_count:
            groups.append([])
        groups[-1].append(row)
    return groups


def build_ancestor_mask(positions: Tensor) -> Tensor:
    """Map `positions` (rows, length) to (rows, length, length): whether i attends to j.

    In depth-first order, the subtree of j ends before the next node that is no deeper than j.
    """
    indices = torch.arange(positions.shape[1], device=positions.device)
    is_later = indices[:, None] > indices
    leaves_subtree = is_later & (positions[:, :, None] <= positions[:, None, :])
    return (leaves_subtree.cumsum(1, dtype=torch.int16) == 0) & ~is_later.T
