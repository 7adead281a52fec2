"""Continuations and vectors: their positions in a batch, and their rows in the database."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic_core import to_json

from stimlab.models.engine.batch import Batch
from stimlab.models.engine.inference import Float32Array
from stimlab.models.sequences import Floats, Sequences
from stimlab.service.db import schema, serialization
from stimlab.service.db.bulk_insert import Rows
from stimlab.service.db.serialization import StimulusBatch
from stimlab.workers.continuations import Continuations

_SIGNIFICANT_DIGITS = 6


def add_probe_positions(batch: Batch, stimuli: StimulusBatch) -> Batch:
    probes = stimuli.probes
    counts = np.bincount([probe.stimulus_index for probe in probes])
    if stimuli.metadata.options.top_k:
        positions = np.array([probe.prediction_position for probe in probes])
        ends = np.array([probe.target_end for probe in probes])
        batch = replace(
            batch,
            prediction_positions=Sequences(positions, counts),
            target_ends=Sequences(ends, counts),
        )
    if stimuli.metadata.options.vectors:
        positions = np.array([probe.vector_position for probe in probes])
        batch = replace(batch, vector_positions=Sequences(positions, counts))
    return batch


def build_probe_rows(
    job_id: str,
    stimuli: StimulusBatch,
    batch: Batch,
    continuations: Continuations | None,
    vectors: Float32Array | None,
) -> Rows:
    columns: dict[str, Any] = {"stimulus": stimuli.indices}
    if continuations is not None and batch.prediction_positions is not None:
        positions = batch.prediction_positions
        probes = _iterate_rankings(continuations)
        columns["continuations"] = [
            to_json(list(islice(probes, count))).decode() for count in positions.lengths.tolist()
        ]
    if vectors is not None and batch.vector_positions is not None:
        by_stimulus = np.split(vectors.astype("<f4", copy=False), batch.vector_positions.starts[1:])
        columns["vectors"] = [values.tobytes() for values in by_stimulus]
    return serialization.build_rows(schema.probe_results, job_id, **columns)


def _iterate_rankings(continuations: Continuations) -> Iterator[list[tuple[Any, ...]]]:
    """Yield each probe's (words, probabilities, target rank, target probability) by model."""
    fields = (
        continuations.words,
        _round_significant(continuations.probabilities),
        continuations.target_ranks,
        _round_significant(continuations.target_probabilities),
    )
    for probe_fields in zip(*fields, strict=True):
        yield list(zip(*(values.tolist() for values in probe_fields), strict=True))


def _round_significant(probabilities: Floats) -> NDArray[np.float64]:
    values = probabilities.astype(np.float64)
    scales = 10 ** (_SIGNIFICANT_DIGITS - 1 - np.floor(np.log10(values.clip(min=1e-290))))
    rounded: NDArray[np.float64] = np.round(values * scales) / scales
    return rounded
