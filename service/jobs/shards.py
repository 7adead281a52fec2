"""Divide a job into work units: one model on one shard of stimuli, about a second on one core."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import batched, groupby

import numpy as np

from stimlab.models.families import get_family
from stimlab.models.manifest import ModelConfig
from stimlab.models.sequences import Floats, Ints, Sequences, compute_starts
from stimlab.service.db.bulk_insert import Rows
from stimlab.service.db.schema import PROBE_UNIT_MODEL, work_units

# Costs are in floating-point operations, or the number that would take the same time.
COST_PER_SECOND = 1e11
_PREFIX_OVERHEAD = 5e6
_TOKEN_COST = 6e5
_STEP_COST = 4e7
_ADAPTATION_PREFIX_COUNT = 500  # updating every weight takes as long as this many prefixes
# With continuations or vectors, one worker runs all models on a shard, for at most this long.
_MAX_PROBE_SHARD_SECONDS = 12
# A list runs on one thread. Other workers can still take the shard's other models.
_MIN_LISTS_PER_SHARD = 4
_STIMULI_PER_PARTITION = 4096
_MAX_UNITS_PER_BLOCK = 1000  # within what one claim reads


@dataclass(frozen=True)
class ShardPlan:
    stimulus_shards: Ints
    shard_costs: list[float]  # for one model
    shard_partitions: list[int]


def list_unit_models(models: Sequence[str], has_probes: bool) -> list[str]:
    return [*models, PROBE_UNIT_MODEL] if has_probes else list(models)


def build_unit_rows(
    job_id: str, models: Sequence[str], shard_costs: Sequence[float], partitions: Sequence[int]
) -> Rows:
    values = (
        (job_id, number, model, shard, shard_costs[shard], 0)
        for number, (model, shard) in enumerate(order_units(models, partitions))
    )
    return Rows(work_units, ["job_id", "unit", "model", "shard", "cost", "expiry_count"], values)


def order_units(models: Sequence[str], partitions: Sequence[int]) -> Iterator[tuple[str, int]]:
    """Yield each unit's model and shard, in the order in which they should be claimed.

    Within a block of shards the order is by model, so that a worker with memory for only one
    model rarely reloads it, while a worker that stacks models finds all of them nearby.
    """
    block_size = max(1, _MAX_UNITS_PER_BLOCK // len(models))
    for _, shards in groupby(range(len(partitions)), partitions.__getitem__):
        for block in batched(shards, block_size, strict=False):
            yield from ((model, shard) for model in models for shard in block)


def estimate_prefix_cost(architecture: ModelConfig) -> float:
    return architecture.flops_per_token + _PREFIX_OVERHEAD


def plan_shards(
    tokens: Sequences,
    baseline_lengths: Sequence[int] | Ints,
    architecture: ModelConfig,
    adapt: bool,
    models_per_claim: int,
    list_indices: Ints | None = None,
) -> ShardPlan:
    """Keep stimuli that share a prefix together. `models_per_claim` must run on one worker.

    With `list_indices`, the stimuli of each list stay together instead.
    """
    order = tokens.argsort()
    ordered = tokens.take(order)
    prefix_counts: Ints = np.add.reduceat(
        ordered.find_new_prefixes().astype(np.int64), ordered.starts
    )
    partitions = _assign_partitions(order, ordered.lengths, prefix_counts)

    token_counts = ordered.lengths + np.asarray(baseline_lengths)[order]
    prefix_counts = get_family(architecture).count_forward_positions(ordered.lengths, prefix_counts)
    if adapt:
        prefix_counts = prefix_counts + 4 * token_counts + _ADAPTATION_PREFIX_COUNT
    costs = prefix_counts * estimate_prefix_cost(architecture) + token_counts * _TOKEN_COST

    max_cost = COST_PER_SECOND * min(1, _MAX_PROBE_SHARD_SECONDS / models_per_claim)
    if list_indices is not None:
        return _plan_list_shards(tokens, costs[order.argsort()], list_indices, max_cost)

    partition_order = np.argsort(partitions, kind="stable")
    order = order[partition_order]
    costs = costs[partition_order]
    partitions = partitions[partition_order]
    # The shards of a partition have equal costs. A stimulus belongs to the shard of its midpoint.
    partition_costs = np.bincount(partitions, costs)
    shard_counts = np.ceil(partition_costs / max_cost).astype(np.int64)
    midpoints = np.cumsum(costs) - costs / 2
    offsets = midpoints - (np.cumsum(partition_costs) - partition_costs)[partitions]
    local_shards = offsets * shard_counts[partitions] // partition_costs[partitions]
    _, shard_starts, ordered_shards = np.unique(
        compute_starts(shard_counts)[partitions] + local_shards,
        return_index=True,
        return_inverse=True,
    )

    stimulus_shards = np.empty_like(order)
    stimulus_shards[order] = ordered_shards
    step_counts = np.maximum.reduceat(tokens.lengths[order], shard_starts)
    shard_costs = np.add.reduceat(costs, shard_starts) + step_counts * _STEP_COST
    return ShardPlan(stimulus_shards, shard_costs.tolist(), partitions[shard_starts].tolist())


def _plan_list_shards(
    tokens: Sequences, costs: Floats, list_indices: Ints, max_cost: float
) -> ShardPlan:
    """Pack whole lists into shards. Identical lists share one, where they are scored once."""
    order = np.argsort(list_indices, kind="stable")
    copies_by_content = defaultdict[tuple[bytes, bytes], list[Ints]](list)
    for stimulus_indices in np.split(order, np.flatnonzero(np.diff(list_indices[order])) + 1):
        texts = tokens.take(stimulus_indices)
        copies_by_content[texts.tokens.tobytes(), texts.lengths.tobytes()].append(stimulus_indices)
    stimulus_shards = np.empty_like(order)
    shard_costs = [0.0]
    list_count = 0  # of distinct lists in the last shard
    for copies in copies_by_content.values():
        if shard_costs[-1] >= max_cost and list_count >= _MIN_LISTS_PER_SHARD:
            shard_costs.append(0.0)
            list_count = 0
        stimulus_shards[np.concatenate(copies)] = len(shard_costs) - 1
        shard_costs[-1] += float(costs[copies[0]].sum())
        list_count += 1
    return ShardPlan(stimulus_shards, shard_costs, [0] * len(shard_costs))


def _assign_partitions(order: Ints, lengths: Ints, prefix_counts: Ints) -> Ints:
    """Partition the sorted stimuli by their file order, so that results arrive near key order.

    Stimuli that share a third of their tokens form a cluster, which stays in one partition
    wherever its members are in the file.
    """
    starts_cluster = 3 * (lengths - prefix_counts) < lengths
    cluster_starts = np.flatnonzero(starts_cluster)
    cluster_sizes = np.diff(cluster_starts, append=len(order))
    file_order = np.minimum.reduceat(order, cluster_starts).argsort()
    cluster_partitions = np.empty_like(file_order)
    cluster_partitions[file_order] = (
        compute_starts(cluster_sizes[file_order]) // _STIMULI_PER_PARTITION
    )
    return np.repeat(cluster_partitions, cluster_sizes)
