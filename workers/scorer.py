"""Run an ensemble's models on one batch, and recover if the device runs out of memory."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import torch

from stimlab.errors import StimlabError
from stimlab.models.engine.batch import Batch
from stimlab.models.engine.continuations import (
    Rankings,
    Targets,
    get_max_position_count,
    rank_continuations,
)
from stimlab.models.engine.inference import (
    Float32Array,
    NonFiniteError,
    Scores,
    merge_scores,
    score_batch,
)
from stimlab.models.engine.network import EngineName, Predictions, ScoringOptions
from stimlab.models.engine.softmax import ProgressCallback
from stimlab.models.engine.word_search import Gap, Word, search_words
from stimlab.models.families import get_family
from stimlab.models.sequences import Bools, Ints
from stimlab.models.store import Ensemble
from stimlab.models.tokenizers.word import WordTokenizer
from stimlab.workers.batches import BatchSpec
from stimlab.workers.continuations import (
    Continuations,
    decode_rankings,
    find_targets,
    search_continuations,
)
from stimlab.workers.model_cache import ModelCache, ModelGroup

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class BatchResult:
    measures: dict[str, Float32Array]  # as `Scores.measures`, for `BatchSpec.models`
    rankings: Continuations | None
    vectors: Float32Array | None  # (probes, all models, width)


class _StackTooLargeError(Exception):
    """The device cannot run a group of models together, but may be able to run each alone."""


@dataclass
class Scorer:
    """Scores the batches of one claim."""

    cache: ModelCache
    ensemble: Ensemble
    options: ScoringOptions
    top_k: int
    progress_callback: ProgressCallback
    engine: EngineName = "portable"  # that of the network that ran last

    def run_models(self, spec: BatchSpec, batch: Batch, file_rows: Ints) -> BatchResult:
        """`file_rows` has each stimulus's row number, for error messages."""
        groups = [
            group
            for group in self.cache.get_model_groups(self.ensemble)
            if spec.has_probes or not set(group).isdisjoint(spec.models)
        ]
        try:
            scores = {group: self._score_group(group, spec, batch, file_rows) for group in groups}
        except _StackTooLargeError:
            scores = {}
        if not scores:  # outside the handler, whose traceback would keep the stack in memory
            logger.warning('the models of "%s" do not fit together', self.ensemble.name)
            self.cache.disable_stacking(self.ensemble)
            return self.run_models(spec, batch, file_rows)

        if batch.list_indices is not None:  # a list cannot be halved, as `_score_group` may do
            for group, result in scores.items():
                result.measures["adapted_surprisal"] = self._adapt_group(
                    group, spec, batch, file_rows
                )

        models = [model for group in groups for model in group]
        model_indices = np.array(list(map(models.index, spec.models)), np.int64)
        measures = {
            name: np.concatenate([result.measures[name] for result in scores.values()], 1).take(
                model_indices, 1
            )
            for name in scores[groups[0]].measures
        }
        vectors = [result.vectors for result in scores.values() if result.vectors is not None]
        return BatchResult(
            measures,
            self._find_continuations(scores, batch),
            np.concatenate(vectors, 1) if vectors else None,
        )

    def _score_group(
        self, group: ModelGroup, spec: BatchSpec, batch: Batch, file_rows: Ints
    ) -> Scores:
        """If memory runs out, evict the other models and halve the batch."""
        scored_batch = batch
        if batch.prediction_positions is not None and not isinstance(
            self.ensemble.load_tokenizer(), WordTokenizer
        ):
            scored_batch = replace(
                batch, prediction_positions=None
            )  # the search has its own passes
        try:
            with _wrap_model_errors(group, file_rows):
                network = self.cache.get_network(self.ensemble, group)
                self.engine = network.engine
                scores = score_batch(network, scored_batch, self.options, self.progress_callback)
            if batch.primes is not None:
                scores.measures["adapted_surprisal"] = self._adapt_group(
                    group, spec, batch, file_rows
                )
            return scores
        except (MemoryError, RuntimeError) as error:
            if not _is_out_of_memory(error):
                raise
        stimulus_count = len(batch.stimuli)
        logger.warning("out of memory with a batch of %d stimuli", stimulus_count)
        has_evicted = self.cache.evict_except(self.ensemble, group)
        if stimulus_count == 1 and len(group) > 1:
            raise _StackTooLargeError
        if stimulus_count == 1 and not has_evicted:
            raise StimlabError(f"{self.cache.device} has too little memory for even one stimulus.")
        order = np.arange(stimulus_count)
        halves = [
            self._score_group(group, spec, batch.take(indices), file_rows[indices])
            for indices in np.array_split(order, min(2, stimulus_count))
        ]
        return merge_scores(halves, batch, order)

    def _adapt_group(
        self, group: ModelGroup, spec: BatchSpec, batch: Batch, file_rows: Ints
    ) -> Float32Array:
        """Return the adapted surprisal (tokens, models), which is NaN for unrequested models."""
        surprisal = np.full((len(batch.stimuli.tokens), len(group)), np.nan, np.float32)
        for index, model in enumerate(group):
            if model in spec.models:
                with _wrap_model_errors((model,), file_rows):
                    surprisal[:, index, None] = self._adapt_model(model, batch)
        return surprisal

    def _adapt_model(self, model: str, batch: Batch) -> Float32Array:
        adapter = self.cache.get_adapter(self.ensemble, model)
        learning_rate = self.options.learning_rate
        if batch.list_indices is not None:
            return adapter.compute_list_surprisal(
                batch.stimuli, batch.list_indices, learning_rate, self.progress_callback
            )
        assert batch.primes is not None
        return adapter.compute_surprisal(
            batch.stimuli, batch.primes, learning_rate, self.progress_callback
        )

    def _find_continuations(
        self, scores: dict[ModelGroup, Scores], batch: Batch
    ) -> Continuations | None:
        if batch.prediction_positions is None:
            return None
        surprisals = [
            result.measures.get("uncorrected_surprisal", result.measures["surprisal"])
            for result in scores.values()
        ]
        targets = find_targets(batch, np.concatenate(surprisals, 1))
        tokenizer = self.ensemble.load_tokenizer()
        if isinstance(tokenizer, WordTokenizer):
            rankings = self._rank_vocabulary(scores, targets, tokenizer.is_whole_word)
            return decode_rankings(rankings, targets, tokenizer)

        def search_gaps(gaps: Sequence[Gap]) -> list[list[list[Word]]]:
            networks = [self.cache.get_network(self.ensemble, group) for group in scores]
            return search_words(networks, tokenizer, gaps, self.top_k, self.progress_callback)

        architecture = self.ensemble.manifest.architecture
        is_autoregressive = get_family(architecture).is_autoregressive
        top_k = min(self.top_k, architecture.vocabulary)
        return search_continuations(
            batch, targets, tokenizer, is_autoregressive, top_k, search_gaps
        )

    def _rank_vocabulary(
        self, scores: dict[ModelGroup, Scores], targets: Targets, is_candidate: Bools
    ) -> Rankings:
        chunk_size = get_max_position_count(self.ensemble.manifest.architecture.vocabulary)
        chunks = []
        start = 0
        while start < len(targets.tokens):
            rows = slice(start, start + chunk_size)
            chunk_targets = Targets(targets.tokens[rows], targets.probabilities[rows])
            predictions = (
                (
                    self.cache.get_network(self.ensemble, group),
                    Predictions(*(values[rows] for values in result.predictions or ())),
                )
                for group, result in scores.items()
            )
            try:
                chunks.append(
                    rank_continuations(
                        predictions, chunk_targets, is_candidate, self.top_k, self.progress_callback
                    )
                )
                start = rows.stop
            except (MemoryError, RuntimeError) as error:
                chunk_size = len(chunk_targets.tokens) // 2
                if not _is_out_of_memory(error) or chunk_size == 0:
                    raise
        return Rankings(*map(np.concatenate, zip(*chunks, strict=True)))


@contextmanager
def _wrap_model_errors(group: ModelGroup, file_rows: Ints) -> Iterator[None]:
    try:
        yield
    except NonFiniteError as error:
        raise StimlabError(
            f'Model "{group[error.model_index]}" returned NaN for {error.measure} at row '
            f"{file_rows[error.stimulus_index]}. Its weights may be faulty."
        ) from error
    except (StimlabError, OSError) as error:
        subject = f'Model "{group[0]}"' if len(group) == 1 else "The ensemble"
        raise StimlabError(f"{subject} could not be run: {error}") from error


def _is_out_of_memory(error: Exception) -> bool:
    is_typed = isinstance(error, MemoryError | torch.OutOfMemoryError)
    return is_typed or "can't allocate memory" in str(error)
