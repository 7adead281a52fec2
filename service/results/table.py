"""A job's results as a long table, in chunks."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain

import numpy as np
import pyarrow as pa

from stimlab.errors import StimlabError
from stimlab.models.sequences import Floats, Ints, compute_starts, concatenate_ranges
from stimlab.models.tokenizers.text import join_words
from stimlab.service.db.job_metadata import JobMetadata
from stimlab.service.measures.registry import SURPRISAL
from stimlab.service.options import Download
from stimlab.service.results import arrow, covariates
from stimlab.service.results.continuations import build_continuation_columns, select_rankings
from stimlab.service.results.merging import Block, merge_blocks
from stimlab.service.results.reader import ResultReader, select_language, select_models_by_part
from stimlab.service.results.spans import Column, Page, Spans, TextColumn

_DECIMALS = 6
_SORTED_CHUNK_ROWS = 20_000


class ResultTable:
    def __init__(self, reader: ResultReader, options: Download) -> None:
        self.reader = reader
        self.metadata = reader.metadata
        self.options = options
        _validate_download(self.metadata, options)
        self.row_count = sum(
            _count_part_rows(part.metadata, part.models, options) for part in reader.parts
        )

    def iterate_chunks(self, escape: arrow.EscapeFunction | None = None) -> Iterator[pa.Table]:
        """`escape` is applied to each distinct text once, before it is repeated on its rows."""
        chunks = self._iterate_page_chunks(escape)
        if not (self.metadata.columns.is_reordered and self.options.level in ("word", "token")):
            return chunks
        # The file's order interleaves the pages.
        table = pa.concat_tables(chunks).sort_by("row")
        starts = range(0, len(table), _SORTED_CHUNK_ROWS)
        return (table.slice(start, _SORTED_CHUNK_ROWS) for start in starts)

    def _iterate_page_chunks(self, escape: arrow.EscapeFunction | None) -> Iterator[pa.Table]:
        parts = self.reader.parts
        for pages in zip(*(part.iterate_pages() for part in parts), strict=True):
            blocks = list(map(self._build_block, parts, pages, strict=True))
            first_words, columns = blocks[0]
            if self.reader.ensemble_readers:
                names = [part.metadata.options.ensemble for part in parts]
                first_words, columns = merge_blocks(
                    names, blocks, pages[0].token_arrays.word_stimuli
                )
            yield from arrow.build_tables(
                {**self._build_input_columns(pages[0], first_words), **columns}, escape
            )

    def _build_block(self, reader: ResultReader, page: Page) -> Block:
        if self.options.level == "continuation":
            return build_continuation_columns(reader, page, self.options.average)
        return self._build_span_columns(reader, page, page.get_spans(self.options.level))

    def _build_span_columns(self, reader: ResultReader, page: Page, spans: Spans) -> Block:
        options = self.options
        models = reader.models
        layers = reader.metadata.table_layers
        measures = dict(spans.measures)
        if options.covariates or options.lags:
            measures |= covariates.compute_span_covariates(
                page, spans.first_words, options.lags, reader.language
            )
        layer_count = len(layers) or 1
        model_count = 1 if options.average else len(models)
        span_stimuli = page.token_arrays.word_stimuli[spans.first_words]
        row_spans, row_repeats = _order_rows(span_stimuli, model_count * layer_count)
        row_models, row_layers = np.divmod(row_repeats, layer_count)

        columns: dict[str, Column | Floats] = {}
        if options.average:
            columns["n_models"] = np.full(len(row_spans), len(models))
        else:
            columns["model"] = TextColumn(models, row_models)
        if layers:
            columns["layer"] = np.array(layers)[row_layers]
        columns |= {name: column[row_spans] for name, column in spans.leading_columns.items()}
        for name, values in _stack_layers(measures, reader.metadata, options.average).items():
            model_indices = row_models if values.shape[1] > 1 else 0
            layer_indices = row_layers if values.shape[2] > 1 else 0
            # Adding 0 turns -0 into 0.
            columns[name] = values[row_spans, model_indices, layer_indices].round(_DECIMALS) + 0.0
        columns |= {name: column[row_spans] for name, column in spans.trailing_columns.items()}
        return spans.first_words[row_spans], columns

    def _build_input_columns(self, page: Page, first_words: Ints) -> dict[str, Column]:
        layout = self.metadata.columns
        row_stimuli = page.token_arrays.word_stimuli[first_words]
        is_word_level = self.options.level in ("word", "token")
        cells = page.stimuli.cells
        file_rows = np.array(page.stimuli.file_rows)[row_stimuli]
        cell_indices = row_stimuli
        omitted_columns = set(layout.scored if is_word_level else ())
        if layout.varying is not None and is_word_level:  # each word has its own row of the file
            file_rows = page.stimuli.word_rows[first_words]
            cell_indices = first_words
        elif layout.varying is not None:
            omitted_columns = set(layout.varying) - set(layout.scored)
            cells = [rows[:1] for rows in cells]
            for (row,), text in zip(cells, page.stimuli.texts, strict=True):
                row[layout.scored[0]] = join_words(text.split())
        columns: dict[str, Column] = {"row": file_rows}
        values_by_column = zip(*chain.from_iterable(cells), strict=True)
        for index, (name, values) in enumerate(zip(layout.names, values_by_column, strict=False)):
            if index not in omitted_columns:
                columns[name] = TextColumn(list(values), cell_indices)
        return columns


def count_result_rows(metadata: JobMetadata, options: Download) -> int:
    """Also raise if `options` do not suit the job, so that this is known before scoring."""
    _validate_download(metadata, options)
    selections = zip(
        metadata.parts, select_models_by_part(metadata.parts, options.model), strict=True
    )
    return sum(_count_part_rows(part, models, options) for part, models in selections if models)


def _validate_download(metadata: JobMetadata, options: Download) -> None:
    if options.covariates or options.lags:
        if options.level not in ("word", "region"):
            raise StimlabError("covariates and lags need level=word or level=region.")
        select_language(metadata, options)


def _count_part_rows(metadata: JobMetadata, models: list[str], options: Download) -> int:
    if options.lags:
        metadata.get_measure(SURPRISAL)  # raises if the models have none
    if options.level != "continuation":
        model_count = 1 if options.average else len(models)
        layer_count = len(metadata.table_layers) or 1
        return metadata.results.span_counts[options.level] * model_count * layer_count
    if not metadata.options.top_k:
        raise StimlabError("This job has no continuations. Submit the file with top_k=10.")
    top_k = min(metadata.options.top_k, metadata.model_info.architecture.vocabulary)
    ranking_count = len(select_rankings(metadata, models, options.average))
    return metadata.results.probe_count * ranking_count * top_k


def _stack_layers(
    measures: dict[str, Floats], metadata: JobMetadata, average: bool
) -> dict[str, Floats]:
    """Return each column as (spans, models or 1, layers or 1). `average` adds the models' SD."""
    column_names = {measure.name: measure.column for measure in metadata.measures}
    layers_by_column = defaultdict(list)
    for name, values in measures.items():
        layers_by_column[column_names.get(name, name)].append(values)
    columns = {}
    for name, layers in layers_by_column.items():
        values = np.stack(layers, -1).reshape(len(layers[0]), -1, len(layers))
        columns[name] = values.mean(1, keepdims=True) if average else values
        has_model_axis = layers[0].ndim > 1
        if average and has_model_axis:
            has_variance = values.shape[1] > 1
            columns[f"{name}_sd"] = (
                values.std(1, ddof=1, keepdims=True)
                if has_variance
                else np.full_like(values, np.nan)
            )
    return columns


def _order_rows(span_stimuli: Ints, repeat_count: int) -> tuple[Ints, Ints]:
    """Return each row's span and repeat index, ordered by stimulus, then repeat, then span."""
    span_counts = np.bincount(span_stimuli)
    sizes = np.repeat(span_counts, repeat_count)
    spans = concatenate_ranges(np.repeat(compute_starts(span_counts), repeat_count), sizes)
    return spans, np.repeat(np.tile(np.arange(repeat_count), len(span_counts)), sizes)
