"""A job's measures as one array, aligned by region or by word position across stimuli."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from stimlab.models.sequences import Bools, Floats, Ints
from stimlab.models.tokenizers.text import join_words
from stimlab.service.db.result_columns import COVARIATES
from stimlab.service.measures.registry import MAIN_MEASURE, Aggregation, Measure, MeasureSpec
from stimlab.service.report.cost import check_value_count
from stimlab.service.report.regions import (
    TARGET_KEY,
    WHOLE_STIMULUS,
    RegionNamer,
    Span,
)
from stimlab.service.results.covariates import compute_phrase_covariates
from stimlab.service.results.reader import ResultReader
from stimlab.service.results.spans import Page

_POSITIONS_AROUND_TARGET = range(-8, 9)
_POSITIONS_WITHOUT_TARGET = range(1, 25)


class StimulusMetadata(NamedTuple):
    row: int
    cells: list[str]  # of its first row in the file
    text: str
    prefix: str | None  # the words before the target, or None if there is no target
    target: str
    unknown_words: str
    baseline_key: Hashable
    position: int  # the number of the target's first word, or else of the last word

    @classmethod
    def from_words(
        cls,
        row: int,
        cells: list[str],
        words: list[str],
        target: slice | None,
        baseline_key: Hashable,
        unknown_words: str = "",
    ) -> Self:
        return cls(
            row=row,
            cells=cells,
            text=join_words(words),
            prefix=join_words(words[: target.start]) if target else None,
            target=join_words(words[target]) if target else "",
            unknown_words=unknown_words,
            baseline_key=baseline_key,
            position=target.start + 1 if target else len(words),
        )

    @property
    def content_key(self) -> Hashable:
        """Stimuli with equal keys have equal measures."""
        return self.text, self.prefix, self.target, self.baseline_key


@dataclass(frozen=True)
class Observations:
    ensemble: str
    main_measure: str  # that of the summary, the flags and the default plots
    stimuli: list[StimulusMetadata]
    regions: list[str]
    focus: str  # the target's region, or WHOLE_STIMULUS if there is no target
    measures: dict[str, Measure]  # by name
    values: Floats  # (stimuli, regions, measures, models)
    has_region: Bools  # (stimuli, regions)

    @classmethod
    def from_reader(cls, reader: ResultReader) -> Self:
        main_measure = reader.metadata.main_measure.name
        measures = {measure.name: measure for measure in reader.metadata.measures}
        collector = _SpanCollector[str](reader, list(measures))
        namer = RegionNamer()
        stimuli: list[StimulusMetadata] = []
        for page in reader.iterate_pages():
            stimulus_spans = namer.add_page(page)
            collector.add_page(page, stimulus_spans)
            stimuli.extend(_read_stimulus_metadata(page, stimulus_spans))
        regions = namer.build_names()
        values, has_region = collector.build_arrays(regions.keys)
        return cls(
            ensemble=reader.metadata.options.ensemble,
            main_measure=main_measure,
            stimuli=stimuli,
            regions=regions.names,
            focus=regions.focus,
            measures=measures,
            values=values,
            has_region=has_region,
        )

    def select_regions(self, names: Collection[str]) -> Self:
        indices = [index for index, name in enumerate(self.regions) if name in names]
        if len(indices) == len(self.regions):
            return self
        return replace(
            self,
            regions=[self.regions[index] for index in indices],
            values=self.values[:, indices],
            has_region=self.has_region[:, indices],
        )

    def select_measure(self, name: str) -> Self:
        values = self.get_measure_values(name)[:, :, None]
        return replace(self, main_measure=name, measures={name: self.measures[name]}, values=values)

    @property
    def has_surprisal(self) -> bool:
        return self.measures[self.main_measure].spec is MAIN_MEASURE

    def get_measure_name(self, spec: MeasureSpec) -> str:
        return next(name for name, measure in self.measures.items() if measure.spec is spec)

    def get_measure_values(self, measure: str) -> Floats:
        """Return a (stimuli, regions, models) view."""
        return self.values[:, :, list(self.measures).index(measure)]

    def get_values(self, region: str, measure: str) -> Floats:
        """Return a (stimuli, models) view."""
        return self.get_measure_values(measure)[:, self.regions.index(region)]

    def is_tested(self, region: str, measure: str) -> bool:
        """Return whether the report tests `measure` at `region`.

        A sum that includes punctuation is tested for the whole stimulus only, because a comma in
        one condition would appear as an effect in its region.
        """
        includes_punctuation = self.measures[measure].spec.aggregation is Aggregation.SUM
        return region == WHOLE_STIMULUS or not includes_punctuation


def get_measure_key(measure: Measure) -> Hashable:
    """Return a key that a measure shares with its counterparts in other ensembles."""
    return measure.spec.name, measure.baseline_index, measure.layer


def share_missing_values(parts: Sequence[Observations]) -> None:
    """Remove each value that another ensemble lacks, so that all are tested on the same items."""
    if len(parts) == 1:
        return
    views_by_measure = defaultdict(list)
    for part in parts:
        for name, measure in part.measures.items():
            views_by_measure[get_measure_key(measure)].append(part.get_measure_values(name))
    for views in views_by_measure.values():
        is_missing = np.any([np.isnan(view).any(2) for view in views], 0)
        for view in views:
            view[is_missing] = np.nan


def read_region_covariates(reader: ResultReader, observations: Observations) -> Floats:
    """Return (stimuli, regions, covariates): each region's length and log frequency."""
    region_indices = {name: index for index, name in enumerate(observations.regions)}
    region_indices[TARGET_KEY] = region_indices[observations.focus]
    covariates = np.full((*observations.has_region.shape, len(COVARIATES)), np.nan)
    namer = RegionNamer()
    for page in reader.iterate_pages():
        entries = [
            (stimulus_index, region_indices[key], *span)
            for stimulus_index, spans in zip(
                page.stimuli.indices, namer.add_page(page), strict=True
            )
            for key, span in spans.items()
            if key in region_indices
        ]
        rows, columns, starts, sizes = np.array(entries, int).reshape(-1, 4).T
        texts = page.get_span_texts(starts, sizes)
        covariates[rows, columns] = compute_phrase_covariates(texts, reader.language)
    return covariates


class WordObservations(NamedTuple):
    positions: list[int]  # relative to the target, or from 1 if there is no target
    majority_words: list[str]  # the word that most stimuli have at each position, or ""
    values: Floats  # (stimuli, positions, models)


def read_word_observations(reader: ResultReader, measure: str) -> WordObservations:
    has_target = reader.metadata.results.has_target
    window = _POSITIONS_AROUND_TARGET if has_target else _POSITIONS_WITHOUT_TARGET
    collector = _SpanCollector[int](reader, [measure])
    word_counts = defaultdict[int, Counter[str]](Counter)
    for page in reader.iterate_pages():
        arrays = page.token_arrays
        if has_target:
            word_positions = arrays.words["relative"]
        else:
            word_positions = np.ma.filled(page.word_numbers, 0)
        starts, sizes = page.group_words(word_positions)
        is_in_window = np.isin(word_positions[starts], window)
        starts = starts[is_in_window]
        sizes = sizes[is_in_window]
        stimulus_spans: list[dict[int, Span]] = [{} for _ in arrays.word_counts]
        for start, size, position, text in zip(
            starts.tolist(),
            sizes.tolist(),
            word_positions[starts].tolist(),
            page.get_span_texts(starts, sizes),
            strict=True,
        ):
            stimulus_spans[arrays.word_stimuli[start]][position] = (start, size)
            word_counts[position][text] += 1
        collector.add_page(page, stimulus_spans)
    positions = sorted(word_counts)
    majority_words = [_find_majority_word(word_counts[position]) for position in positions]
    values, _ = collector.build_arrays(positions)
    return WordObservations(positions, majority_words, values[:, :, 0])


def _find_majority_word(counts: Counter[str]) -> str:
    """Return the word that is more than half of two or more occurrences, or ""."""
    ((word, count),) = counts.most_common(1)
    return word if count > 1 and 2 * count > counts.total() else ""


class _SpanCollector[Key: Hashable]:
    """Accumulates the measures of spans across pages. Spans with one key form one column."""

    def __init__(self, reader: ResultReader, measures: list[str]) -> None:
        self._reader = reader
        self._measures = measures
        self._key_ids: dict[Key, int] = {}
        # Stimulus indices, key IDs, and (spans, measures, models).
        self._chunks: list[tuple[Ints, Ints, Floats]] = []

    def add_page(self, page: Page, stimulus_spans: list[dict[Key, Span]]) -> None:
        key_ids = [
            self._key_ids.setdefault(key, len(self._key_ids))
            for spans in stimulus_spans
            for key in spans
        ]
        check_value_count(self._reader.metadata, len(self._key_ids), self._reader.models)
        bounds = [span for spans in stimulus_spans for span in spans.values()]
        starts, sizes = np.array(bounds, int).reshape(-1, 2).T
        values_by_measure = page.scores.aggregate_spans(starts, sizes)
        values = np.stack([values_by_measure[measure] for measure in self._measures], 1)
        stimulus_indices = np.array(page.stimuli.indices)[page.token_arrays.word_stimuli[starts]]
        self._chunks.append((stimulus_indices, np.array(key_ids, int), values))

    def build_arrays(self, keys: Sequence[Key]) -> tuple[Floats, Bools]:
        """Return (stimuli, keys, measures, models), and whether each stimulus has each key.

        Chunks are released as they are copied, to limit peak memory.
        """
        shape = (self._reader.job.n_stimuli, len(keys))
        has_key = np.zeros(shape, bool)
        values = np.full((*shape, len(self._measures), len(self._reader.models)), np.nan)
        column_by_key = {key: column for column, key in enumerate(keys)}
        column_by_id = np.array([column_by_key.get(key, -1) for key in self._key_ids])
        while self._chunks:
            stimulus_indices, key_ids, chunk_values = self._chunks.pop()
            columns = column_by_id[key_ids].astype(int)
            is_selected = columns >= 0
            values[stimulus_indices[is_selected], columns[is_selected]] = chunk_values[is_selected]
            has_key[stimulus_indices[is_selected], columns[is_selected]] = True
        return values, has_key


def _read_stimulus_metadata(
    page: Page, stimulus_spans: list[dict[str, Span]]
) -> Iterator[StimulusMetadata]:
    stimuli = page.stimuli
    unknown_words = page.list_unknown_words(page.token_arrays.first_words)
    for index, spans in enumerate(stimulus_spans):
        first_word, word_count = spans[WHOLE_STIMULUS]
        target = None
        if TARGET_KEY in spans:
            start, size = spans[TARGET_KEY]
            target = slice(start - first_word, start - first_word + size)
        yield StimulusMetadata.from_words(
            row=stimuli.file_rows[index],
            cells=stimuli.cells[index][0],
            words=stimuli.stored_words[first_word : first_word + word_count],
            target=target,
            baseline_key=stimuli.baseline_keys[index],
            unknown_words=unknown_words.values[unknown_words.indices[index]],
        )
