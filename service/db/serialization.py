"""Convert stimuli and results to database rows and back."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, repeat
from operator import itemgetter
from typing import Any

import numpy as np
import sqlalchemy as sql
from numpy.lib.recfunctions import require_fields
from numpy.typing import NDArray
from pydantic_core import to_json

from stimlab.models.sequences import Floats, Ints, Sequences, concatenate_ranges, factorize
from stimlab.models.tokenizers.protocol import compute_flags
from stimlab.models.tokenizers.text import NO_SPACE, join_words
from stimlab.service.db import schema
from stimlab.service.db.bulk_insert import Rows
from stimlab.service.db.job_metadata import JobMetadata
from stimlab.service.measures.aggregation import TokenScores
from stimlab.service.stimuli.job_input import JobInput
from stimlab.service.stimuli.probes import ProbePosition, find_probe_positions
from stimlab.service.stimuli.stimulus import CELL_WORD_SEPARATOR
from stimlab.service.stimuli.token_arrays import WORD_DTYPE, TokenArrays
from stimlab.service.stimuli.tokens import Baseline

_SCORING_COLUMNS = ("stimulus", "row", "tokens", "words", "regions", "baselines")
_TEXT_COLUMNS = ("text", "cells")
_WORD_DTYPE_WITHOUT_FLAGS = np.dtype(WORD_DTYPE.descr[:-1])


@dataclass(frozen=True)
class StimulusBatch:
    """Stimuli from the database, in file order. Each column is decoded on first use."""

    metadata: JobMetadata
    _columns: dict[str, Sequence[Any]]

    @property
    def indices(self) -> Sequence[int]:
        """Each stimulus's index within the job."""
        return self._columns["stimulus"]

    @property
    def file_rows(self) -> Sequence[int]:
        return self._columns["row"]

    @property
    def texts(self) -> Sequence[str]:
        return self._columns["text"]

    @property
    def baseline_keys(self) -> Sequence[str]:
        """Equal for stimuli whose baselines and primes have the same tokens."""
        return self._columns["baselines"]

    @cached_property
    def token_arrays(self) -> TokenArrays:
        tokens = Sequences(*_join_blobs(self._columns["tokens"], np.dtype("<i4")))
        if self.metadata.version < 3:
            old_words, word_counts = _join_blobs(self._columns["words"], _WORD_DTYPE_WITHOUT_FLAGS)
            words = require_fields(old_words, WORD_DTYPE)
            words["flags"] = compute_flags(words["size"], words["core"])
        else:
            words, word_counts = _join_blobs(self._columns["words"], WORD_DTYPE)
        return TokenArrays(tokens, words, word_counts, self.metadata.model_info.unknown_token)

    @cached_property
    def words(self) -> list[str]:
        """The text of each word of all stimuli, parallel to `token_arrays.words`."""
        if not any(NO_SPACE in text for text in self.texts):
            return self.stored_words
        return [join_words(word.split(" ")) for word in self.stored_words]

    @cached_property
    def stored_words(self) -> list[str]:
        """The same, with the NO_SPACE prefixes that `join_words` needs."""
        words = " ".join(self.texts).split(" ")
        if self.metadata.columns.varying is None:
            return words
        return [word.replace(CELL_WORD_SEPARATOR, " ") for word in words]

    @cached_property
    def cells(self) -> list[list[list[str]]]:
        """Each stimulus's rows of the file."""
        return _decode_json(self._columns["cells"])

    @cached_property
    def word_rows(self) -> Ints:
        """The number of the file's row that holds each word."""
        arrays = self.token_arrays
        if self.metadata.columns.is_reordered:
            return np.array([int(row[-1]) for rows in self.cells for row in rows])
        first_rows = np.array(self.file_rows)
        if self.metadata.columns.varying is None:
            return np.repeat(first_rows, arrays.word_counts)
        return concatenate_ranges(first_rows, arrays.word_counts)

    @cached_property
    def region_names(self) -> list[list[str]]:
        return _decode_json(self._columns["regions"])

    @cached_property
    def baselines(self) -> list[Sequence[Baseline]]:
        """For each kind of baseline, that of each stimulus."""
        return self._baselines_and_primes[: len(self.metadata.results.baselines)]

    @cached_property
    def primes(self) -> Sequence[Baseline] | None:
        """Each stimulus's prime, if the job adapts and the file has a prime column."""
        return next(iter(self._baselines_and_primes[len(self.baselines) :]), None)

    @cached_property
    def probes(self) -> list[ProbePosition]:
        return find_probe_positions(self.token_arrays, self._columns["regions"])

    def attach_values(self, values: Mapping[str, Floats], keep_unknown: bool) -> TokenScores:
        return TokenScores(
            self.metadata.measures,
            values,
            self.token_arrays,
            self.baselines,
            self.primes,
            keep_unknown,
        )

    @cached_property
    def _baselines_and_primes(self) -> list[Sequence[Baseline]]:
        decoded = {
            key: [Baseline(*fields) for fields in json.loads(key)]
            for key in set(self.baseline_keys)
        }
        return list(zip(*map(decoded.__getitem__, self.baseline_keys), strict=True))


def build_rows(table: sql.Table, job_id: str, **columns: Iterable[Any]) -> Rows:
    return Rows(table, ["job_id", *columns], zip(repeat(job_id), *columns.values(), strict=False))


def build_stimulus_rows(job_id: str, job_input: JobInput, shards: Ints) -> Rows:
    tokenized = job_input.tokenized
    arrays = tokenized.token_arrays
    stimuli = job_input.file.stimuli
    layouts, layout_indices = factorize([tuple(stimulus.regions) for stimulus in stimuli])
    regions = list(_encode_json([name for name, _ in layout] for layout in layouts))
    baselines = list(_encode_json(tokenized.baseline_sets))
    return build_rows(
        schema.stimuli,
        job_id,
        stimulus=range(len(stimuli)),
        row=[stimulus.row_number for stimulus in stimuli],
        shard=shards.tolist(),
        text=(" ".join(stimulus.words) for stimulus in stimuli),
        cells=_encode_json(job_input.iterate_cells()),
        regions=map(regions.__getitem__, layout_indices.tolist()),
        baselines=map(baselines.__getitem__, tokenized.baseline_set_indices.tolist()),
        tokens=_split_blobs(arrays.tokens.tokens.astype("<i4"), arrays.tokens.lengths),
        words=_split_blobs(arrays.words, arrays.word_counts),
    )


def read_stimulus_batch(
    connection: sql.Connection,
    metadata: JobMetadata,
    condition: sql.ColumnElement[bool],
    with_text: bool,
) -> StimulusBatch | None:
    """Return None if no stimulus meets `condition`. `words` and `cells` need `with_text`."""
    names = _SCORING_COLUMNS + _TEXT_COLUMNS if with_text else _SCORING_COLUMNS
    query = sql.select(*(schema.stimuli.c[name] for name in names)).where(condition)
    # With ORDER BY, a planner may scan the whole job by its primary key to find a few shards.
    rows = sorted(connection.execute(query).all(), key=itemgetter(0))
    if not rows:
        return None
    return StimulusBatch(metadata, dict(zip(names, zip(*rows, strict=True), strict=True)))


def build_result_rows(
    job_id: str, models: Sequence[str], batch: StimulusBatch, values: Mapping[str, Floats]
) -> Rows:
    """Return the rows in primary key order. Each of `values` is (tokens, models)."""
    arrays = batch.token_arrays
    model_order = sorted(range(len(models)), key=models.__getitem__)
    scores = batch.attach_values(values, keep_unknown=False)
    totals = scores.aggregate_spans(arrays.first_words, arrays.word_counts)
    # A measure that has several layers is stored for the last of them, which is the top layer.
    stored_measures = {
        measure.column: measure.name
        for measure in batch.metadata.measures
        if measure.column in schema.results.c
    }
    measure_columns = {
        column: totals[name][:, model_order].ravel().tolist()
        for column, name in stored_measures.items()
    }
    value_names = batch.metadata.results.value_names
    stacked = np.stack([values[name] for name in value_names], -1).astype("<f4", "C", copy=False)
    records = stacked.view(f"V{4 * len(value_names)}")[..., 0]
    ordered_records = np.empty(records.size, records.dtype)
    ordered_records[_compute_blob_indices(arrays.tokens, models, sorted(models))] = records
    blobs = _split_blobs(ordered_records, np.repeat(arrays.tokens.lengths, len(models)))
    return build_rows(
        schema.results,
        job_id,
        stimulus=np.repeat(batch.indices, len(models)).tolist(),
        model=sorted(models) * len(batch.indices),
        per_token=list(blobs),
        **measure_columns,
    )


def read_token_values(
    connection: sql.Connection, job_id: str, batch: StimulusBatch, models: Sequence[str]
) -> dict[str, Floats] | None:
    """Return each value (tokens, models) of consecutive stimuli, or None if any row is missing."""
    results = schema.results.c
    conditions = [results.job_id == job_id]
    if len(models) < len(batch.metadata.model_info.models):
        conditions.append(results.model.in_(models))
    # The order of the models depends on the database's collation, so it is read once.
    model_query = sql.select(results.model).where(*conditions, results.stimulus == batch.indices[0])
    stored_models = connection.scalars(model_query.order_by(results.model)).all()
    blob_query = (
        sql.select(results.per_token)
        .where(*conditions, results.stimulus.between(batch.indices[0], batch.indices[-1]))
        .order_by(results.stimulus, results.model)
    )
    blobs = connection.scalars(blob_query).all()
    if len(blobs) != len(batch.indices) * len(models):
        return None
    value_names = batch.metadata.results.value_names
    records = np.frombuffer(b"".join(blobs), "<f4").reshape(-1, len(value_names))
    indices = _compute_blob_indices(batch.token_arrays.tokens, models, stored_models)
    return {name: records[:, column][indices] for column, name in enumerate(value_names)}


def _compute_blob_indices(
    tokens: Sequences, models: Sequence[str], stored_models: Sequence[str]
) -> Ints:
    """Return the (tokens, models) index of each token's record in the concatenated blobs.

    The blobs are ordered by stimulus, and then as `stored_models`.
    """
    ranks = np.array([stored_models.index(model) for model in models])
    indices: Ints = np.repeat(tokens.lengths, tokens.lengths)[:, None] * ranks
    indices += concatenate_ranges(tokens.starts * len(models), tokens.lengths)[:, None]
    return indices


def _encode_json(values: Iterable[object]) -> Iterator[str]:
    return map(bytes.decode, map(to_json, values))


def _decode_json(documents: Iterable[str]) -> list[Any]:
    values: list[Any] = json.loads(f"[{','.join(documents)}]")
    return values


def _split_blobs(array: NDArray[Any], lengths: Ints) -> Iterator[bytearray]:
    """Split a contiguous, one-dimensional array. sqlite3 binds a bytearray faster than bytes."""
    content = bytearray(array.view(np.uint8).data)
    ends = (np.cumsum(lengths) * array.itemsize).tolist()
    return (content[start:end] for start, end in pairwise([0, *ends]))


def _join_blobs(blobs: Sequence[bytes], dtype: np.dtype[Any]) -> tuple[NDArray[Any], Ints]:
    lengths = np.fromiter(map(len, blobs), np.int64, len(blobs)) // dtype.itemsize
    return np.frombuffer(b"".join(blobs), dtype), lengths
