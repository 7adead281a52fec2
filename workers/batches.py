"""Group a claim's units into batches that suit the device, and read them from the database."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from stimlab.models.engine.batch import Batch
from stimlab.models.manifest import ModelConfig
from stimlab.models.sequences import Sequences
from stimlab.service.db import serialization
from stimlab.service.db.connection import Database
from stimlab.service.db.job_metadata import JobMetadata
from stimlab.service.db.schema import stimuli as stimuli_table
from stimlab.service.db.serialization import StimulusBatch
from stimlab.service.jobs.queue import WorkUnit
from stimlab.service.jobs.shards import estimate_prefix_cost
from stimlab.service.stimuli.adaptation_lists import index_lists
from stimlab.service.stimuli.tokens import Baseline
from stimlab.workers.probes import add_probe_positions

_MAX_GPU_PREFIX_COUNT = 32_768  # a larger batch is no faster, and overlaps less with SQL
_BYTES_PER_STATE_VALUE = 64  # all copies and temporaries of one hidden unit at one prefix


class JobDeletedError(Exception):
    """The job was deleted after its units were claimed."""


@dataclass(frozen=True)
class BatchSpec:
    shards: list[int]
    models: list[str]  # those whose results are stored
    has_probes: bool  # whether continuations and vectors are stored, which need all models


def get_max_batch_cost(
    architecture: ModelConfig,
    stacked_model_count: int,
    device: torch.device,
) -> float:
    """Return one model's cost of a batch whose activations fill a quarter of a GPU at most.

    A CPU never merges shards: it would gain no speed, and its rounding depends on the batch.
    """
    if device.type != "cuda":
        return 0
    max_bytes = torch.cuda.get_device_properties(device).total_memory / 4
    bytes_per_prefix = stacked_model_count * architecture.hidden * _BYTES_PER_STATE_VALUE
    prefix_count = min(_MAX_GPU_PREFIX_COUNT, max_bytes / bytes_per_prefix)
    return float(prefix_count * estimate_prefix_cost(architecture))


def plan_batches(units: Sequence[WorkUnit], max_cost: float) -> list[BatchSpec]:
    """Merge consecutive shards that need the same models, up to `max_cost` for one model."""
    units_by_shard = defaultdict[int, list[WorkUnit]](list)
    for unit in units:
        units_by_shard[unit.shard].append(unit)
    specs: list[BatchSpec] = []
    batch_cost = 0.0
    for shard, shard_units in units_by_shard.items():
        models = [unit.model for unit in shard_units if not unit.is_probe]
        spec = BatchSpec([], models, has_probes=len(models) < len(shard_units))
        shard_cost = shard_units[0].cost
        if not specs or replace(specs[-1], shards=[]) != spec or batch_cost + shard_cost > max_cost:
            specs.append(spec)
            batch_cost = 0
        specs[-1].shards.append(shard)
        batch_cost += shard_cost
    return specs


def read_batch(database: Database, job_id: str, spec: BatchSpec) -> tuple[StimulusBatch, Batch]:
    is_in_batch = (stimuli_table.c.job_id == job_id) & stimuli_table.c.shard.in_(spec.shards)
    with database.read() as connection:
        if (metadata := JobMetadata.read(connection, job_id)) is None:
            raise JobDeletedError
        needs_cells = metadata.columns.lists is not None
        stimuli = serialization.read_stimulus_batch(
            connection, metadata, is_in_batch, with_text=needs_cells
        )
    if stimuli is None:
        raise JobDeletedError
    batch = _build_batch(stimuli)
    return stimuli, add_probe_positions(batch, stimuli) if spec.has_probes else batch


def _build_batch(stimuli: StimulusBatch) -> Batch:
    tokens = stimuli.token_arrays.tokens

    def to_sequences(texts: Sequence[Baseline]) -> Sequences:
        # An empty baseline or prime is replaced by any one token. Its value is never reported.
        return Sequences.from_lists([text.tokens or tokens.tokens[:1] for text in texts])

    primes = None
    if stimuli.metadata.options.adapt:
        primes = to_sequences(stimuli.primes) if stimuli.primes else tokens
    remaining_subwords = None
    if not stimuli.metadata.model_info.family.is_autoregressive:
        remaining_subwords = Sequences(
            stimuli.token_arrays.count_remaining_subwords(), tokens.lengths
        )
    is_spaced = None
    if stimuli.metadata.results.has_unspaced_text:
        is_spaced = Sequences(stimuli.token_arrays.find_spaced_tokens().astype(int), tokens.lengths)
    baselines = tuple(map(to_sequences, stimuli.baselines))
    list_indices = None
    if (list_columns := stimuli.metadata.columns.lists) is not None:
        list_indices = index_lists([rows[0] for rows in stimuli.cells], list_columns)
    return Batch(
        tokens, baselines, primes, remaining_subwords, is_spaced, list_indices=list_indices
    )
