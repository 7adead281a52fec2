"""Process claims in three overlapping stages: read a batch, score it, and store the results.

The calling thread only scores. One thread reads the next batch and formats the previous one, and
another commits the previous claim.
"""

import logging
import threading
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import fields
from functools import partial

import numpy as np

from stimlab.errors import NotFoundError, StimlabError
from stimlab.models.engine.batch import Batch
from stimlab.models.engine.loader import describe_device
from stimlab.models.engine.network import ScoringOptions
from stimlab.models.sequences import Floats
from stimlab.service.backend import Backend
from stimlab.service.db import serialization
from stimlab.service.db.bulk_insert import Rows
from stimlab.service.db.connection import UNAVAILABLE_ERRORS
from stimlab.service.db.disk_space import is_disk_full
from stimlab.service.db.job_metadata import JobMetadata
from stimlab.service.db.serialization import StimulusBatch
from stimlab.service.jobs import queue
from stimlab.service.jobs.queue import Claim, ClaimPolicy
from stimlab.service.options import ResolvedOptions
from stimlab.workers import batches
from stimlab.workers.batches import BatchSpec, JobDeletedError
from stimlab.workers.heartbeat import HeartbeatThread, Lease
from stimlab.workers.model_cache import ModelCache
from stimlab.workers.probes import build_probe_rows
from stimlab.workers.scorer import BatchResult, Scorer
from stimlab.workers.throughput import ThroughputEstimator

_NEXT_CLAIM_TIMEOUT_SECONDS = 0.05
logger = logging.getLogger(__name__)


class _InterruptedError(Exception):
    """The worker is stopping, or has lost its claim."""


class Pipeline:
    def __init__(
        self,
        backend: Backend,
        cache: ModelCache,
        heartbeat: HeartbeatThread,
        stop_event: threading.Event,
    ) -> None:
        self._backend = backend
        self._cache = cache
        self._heartbeat = heartbeat
        self._stop_event = stop_event
        self._throughput = ThroughputEstimator()
        self._converter = ThreadPoolExecutor(1, "stimlab-convert")
        self._writer = ThreadPoolExecutor(1, "stimlab-write")
        self._pending_commits: list[Future[None]] = []
        self._next_claim_event = threading.Event()

    def process_message(self, job_id: str, sequence_number: int) -> None:
        """Claim and score some of the job's units. They may be stored after this returns."""
        try:
            claim = queue.claim_work_units(self._backend, job_id, sequence_number, self._get_policy)
        finally:
            self._next_claim_event.set()
        if claim is None:
            return
        lease = self._heartbeat.add_lease(claim)
        # A retry overlaps with nothing, so that no other unit is blamed if it crashes the worker.
        if claim.is_retry:
            wait(self._pending_commits)
        with self._handle_errors(claim):
            row_futures, engine = self._score_claim(lease)
            wait(self._pending_commits)
            self._next_claim_event.clear()
            self._pending_commits = [
                self._writer.submit(self._commit_claim, claim, row_futures, engine)
            ]
        if claim.is_retry:
            wait(self._pending_commits)

    def close(self) -> None:
        """Wait until the scored results are stored."""
        self._writer.shutdown()
        self._converter.shutdown()

    def _get_policy(self, ensemble_hash: str, options: ResolvedOptions) -> ClaimPolicy | None:
        try:
            ensemble = self._cache.get_ensemble(ensemble_hash)
        except NotFoundError:
            return None
        is_stacked = len(self._cache.get_model_groups(ensemble)[0]) > 1
        return ClaimPolicy(
            max_cost=self._throughput.get_cost_per_second(ensemble_hash, options),
            whole_shards=is_stacked or options.has_probes,
        )

    def _score_claim(self, lease: Lease) -> tuple[list[Future[list[Rows]]], str]:
        """Return the future rows of each batch, and the name of the engine."""
        claim = lease.claim
        start_time = time.monotonic()
        ensemble = self._cache.get_ensemble(claim.ensemble_hash)
        max_cost = batches.get_max_batch_cost(
            ensemble.manifest.architecture,
            len(self._cache.get_model_groups(ensemble)[0]),
            self._cache.device,
        )
        specs = batches.plan_batches(claim.units, max_cost)
        read_batch = partial(batches.read_batch, self._backend.database, claim.job_id)
        next_batch = self._converter.submit(read_batch, specs[0])
        row_futures = []
        for index, spec in enumerate(specs):
            stimuli, batch = next_batch.result()
            if index + 1 < len(specs):
                next_batch = self._converter.submit(read_batch, specs[index + 1])
            options = _get_scoring_options(stimuli.metadata)
            progress_callback = partial(self._report_progress, lease)
            scorer = Scorer(self._cache, ensemble, options, claim.options.top_k, progress_callback)
            result = scorer.run_models(spec, batch, np.array(stimuli.file_rows))
            row_futures.append(
                self._converter.submit(_build_rows, claim, spec, stimuli, batch, result)
            )
        self._throughput.record_duration(claim, "scoring", time.monotonic() - start_time)
        return row_futures, scorer.engine

    def _commit_claim(
        self, claim: Claim, row_futures: list[Future[list[Rows]]], engine: str
    ) -> None:
        with self._handle_errors(claim):
            row_sets = [rows for future in row_futures for rows in future.result()]
            # A claim needs the lock that this transaction holds, so the next claim goes first.
            if not claim.is_last:
                self._next_claim_event.wait(_NEXT_CLAIM_TIMEOUT_SECONDS)
            start_time = time.monotonic()
            device_name = describe_device(self._cache.device)
            queue.complete_claim(self._backend, claim, row_sets, device_name, engine)
            self._throughput.record_duration(claim, "storing", time.monotonic() - start_time)
            self._heartbeat.remove_lease(claim)

    def _report_progress(self, lease: Lease) -> None:
        if lease.is_lost or self._stop_event.is_set():
            raise _InterruptedError
        lease.last_progress_time = time.monotonic()

    @contextmanager
    def _handle_errors(self, claim: Claim) -> Iterator[None]:
        """End `claim` if the body raises. No error of a job ends the worker."""
        try:
            yield
        except Exception as error:
            self._heartbeat.remove_lease(claim)
            try:
                self._abort_claim(claim, error)
            except UNAVAILABLE_ERRORS as database_error:  # the lease will expire
                log_unavailable_database(claim.job_id, database_error)
            except Exception:  # the writer thread would otherwise discard it
                logger.exception("job %s: its claim could not be ended", claim.job_id)

    def _abort_claim(self, claim: Claim, error: Exception) -> None:
        if isinstance(error, _InterruptedError | JobDeletedError):
            queue.release_claim(self._backend, claim)
        elif isinstance(error, StimlabError):
            queue.fail_claim(self._backend, claim, error.message)
        elif is_disk_full(error):
            message = "The database's disk is full. Free some space, and submit the file again."
            queue.fail_claim(self._backend, claim, message)
        elif isinstance(error, UNAVAILABLE_ERRORS):
            raise error
        else:
            logger.error("job %s: scoring failed", claim.job_id, exc_info=error)
            message = f"Scoring failed ({type(error).__name__}); see the log."
            queue.fail_claim(self._backend, claim, message)


def log_unavailable_database(job_id: str, error: Exception) -> None:
    logger.warning("job %s: the database is unavailable (%s)", job_id, type(error).__name__)


def _get_scoring_options(metadata: JobMetadata) -> ScoringOptions:
    """Copy each of the job's options that the engine has a field for."""
    values = metadata.options.model_dump(include={field.name for field in fields(ScoringOptions)})
    return ScoringOptions(layers=list(metadata.results.layer_widths), **values)


def _name_token_values(metadata: JobMetadata, arrays: Mapping[str, Floats]) -> dict[str, Floats]:
    """Give a name to each baseline and layer of the engine's arrays that have a third axis."""
    values = {}
    for source, array in arrays.items():
        if array.ndim == 2:
            values[source] = array
        else:
            names = dict.fromkeys(
                measure.value_name for measure in metadata.measures if measure.spec.source == source
            )
            values |= zip(names, np.moveaxis(array, 2, 0), strict=True)
    return values


def _build_rows(
    claim: Claim,
    spec: BatchSpec,
    stimuli: StimulusBatch,
    batch: Batch,
    result: BatchResult,
) -> list[Rows]:
    row_sets = []
    if spec.models:
        row_sets.append(
            serialization.build_result_rows(
                claim.job_id,
                spec.models,
                stimuli,
                _name_token_values(stimuli.metadata, result.measures),
            )
        )
    if spec.has_probes:
        row_sets.append(
            build_probe_rows(claim.job_id, stimuli, batch, result.rankings, result.vectors)
        )
    return row_sets
